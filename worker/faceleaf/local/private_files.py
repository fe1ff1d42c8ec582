"""Files that only their owner may read."""

import os
from pathlib import Path


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


def write_private(path: Path, text: str) -> None:
    with open(path, "w", encoding="utf-8", opener=open_private) as file:
        os.fchmod(file.fileno(), 0o600)  # it may have been there before
        file.write(text)
