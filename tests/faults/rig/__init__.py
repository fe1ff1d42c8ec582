"""The fault suite's equipment: Redis set-ups, a proxy, traps in real workers, traffic, and the model that judges it."""
