"""The photos in a folder, and whose they are."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from faceleaf.vision import is_photo

Report = Callable[[str], None]

_SYSTEM_NAMES = frozenset({"thumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "$recycle.bin"})


def photos_under(path: Path, report: Report, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """In order of name. Links are followed; hidden and system files are passed over in silence, others reported."""
    if not path.is_dir():
        if not path.is_file():
            report(f"{path}: a broken link, or not a regular file")
        elif not is_photo(path):
            report(f"{path}: not named like a photo")
        else:
            yield path
    elif (real := path.resolve()) not in above:
        try:
            entries = sorted(path.iterdir())
        except OSError as error:
            report(f"{path}: {error.strerror}")
            return
        for entry in filter(_is_visible, entries):
            yield from photos_under(entry, report, above | {real})


def photos_by_person(folder: Path, report: Report) -> dict[str, list[Path]]:
    """Each subfolder is a person."""
    people: dict[str, list[Path]] = defaultdict(list)
    for entry in filter(_is_visible, sorted(folder.iterdir())):
        if entry.is_dir():
            # macOS spells an accent as a separate character, unlike a keyboard.
            people[unicodedata.normalize("NFC", entry.name)] += photos_under(
                entry, report, frozenset([folder.resolve()])
            )
        else:
            report(f"{entry}: not in a person's folder")
    return people


def _is_visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name.lower() not in _SYSTEM_NAMES
