"""The one writer of a gallery. `writer.Writer.step` follows an event from Kafka to Redis."""
