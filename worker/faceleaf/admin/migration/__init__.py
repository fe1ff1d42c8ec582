"""The formats of earlier releases: reading them from Redis and from snapshots, and migrating a gallery."""
