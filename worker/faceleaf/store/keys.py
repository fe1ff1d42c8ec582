"""The names of a gallery's keys. A shard's keys share a hash tag, so one script can reach them on a Cluster."""

SHARD_KEYS = (
    "state",
    "ids",
    "faces",
    "free",
    "people",
    "deadlines",
    "tombstones",
    "watches",
    "watch_changes",
    "watch_removals",
    "watch_ends",
    "erasures",
    "thumbnails",
    "prepared",
    "pause",
    "log",
)


def key(gallery: str, name: str, shard: int = 0) -> str:
    """What belongs to the whole gallery lives with shard 0."""
    return f"faceleaf:{{{gallery}:{shard}}}:{name}"


def shard_key(gallery: str, name: str, shard: int) -> str:
    """The prefix keeps these apart from the keys of format 1, which a migration copies."""
    return key(gallery, f"v2:{name}", shard)


def shard_keys(gallery: str, shard: int) -> dict[str, str]:
    return {name: shard_key(gallery, name, shard) for name in SHARD_KEYS}


def pattern(gallery: str) -> str:
    """Matches every key of this gallery and none of another."""
    return f"faceleaf:{{{gallery}:*"
