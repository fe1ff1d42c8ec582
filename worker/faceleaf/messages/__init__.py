"""The wire contract as code: what a message may hold, and why one is refused."""
