"""The names of a gallery's keys. A shard's keys share a hash tag, so one script can reach them on a Cluster."""

SHARD_KEYS = ("state", "slots", "faces", "free", "people", "deadlines", "marks", "pending", "holds", "log")


def key(gallery: str, name: str, shard: int = 0) -> str:
    """What belongs to the whole gallery lives with shard 0."""
    return f"faceleaf:{{{gallery}:{shard}}}:{name}"


def pattern(gallery: str) -> str:
    """Matches every key of this gallery and none of another."""
    return f"faceleaf:{{{gallery}:*"
