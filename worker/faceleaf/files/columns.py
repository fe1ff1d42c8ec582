"""Which of a file's columns hold the vector and each field."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from faceleaf.errors import BadField, BadVector
from faceleaf.files.batch import FIELDS, Reading

_OTHER_NAMES = {
    "vector": ("vectors", "embedding", "embeddings", "encoding", "encodings", "descriptor", "descriptors", "features"),
    "id": ("ids", "faceid"),
    "person": ("persons", "personid"),
    "camera": ("cameras", "cameraid"),
}
_INDEX = re.compile(r"(index|unnamed\d+|indexlevel\d+)?")
_NUMBERED = re.compile(r"(\D*?)(\d{1,5})")
_FRACTION = re.compile(r"\d[.,]\d")
_TAG = re.compile(r"\s*tags?[.:](.+)", re.IGNORECASE)
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Columns:
    """Places in a row. The vector is in `vector`, or else spread over `numbers`."""

    vector: int | None
    numbers: Sequence[int]
    fields: dict[str, int]  # a column of one tag is under "tags.KEY"
    unknown: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        if not self.unknown:
            return []
        return [f"ignored {listed(self.unknown)}; to use one, give for example --column person=NAME"]

    def check_dim(self, dim: int | None) -> None:
        if self.vector is None and dim not in (None, len(self.numbers)):
            raise BadVector(f"it has {len(self.numbers)} columns of numbers, but the gallery's dimension is {dim}")


def find_columns(names: Sequence[str], dim: int | None, reading: Reading) -> Columns:
    keys = [_key(name) for name in names]
    chosen = {_key(name) for name in reading.columns.values()}
    found = {}
    for field in ("vector", *FIELDS, "op"):
        if field in reading.columns:
            spellings = [[_key(reading.columns[field])]]
        else:
            usual = ([_key(field)], _OTHER_NAMES.get(field, ()))
            spellings = [[key for key in group if key not in chosen] for group in usual]
        places = next(filter(None, ([at for at, key in enumerate(keys) if key in group] for group in spellings)), [])
        if len(places) > 1:
            both = listed([names[at] for at in places])
            raise BadField(f"{both} could each be `{field}`; remove one, or give --column {field}=NAME")
        if places:
            found[field] = places[0]
    found |= {f"tags.{tag[1].strip()}": at for at, name in enumerate(names) if (tag := _TAG.fullmatch(name))}

    used = set(found.values())
    vector = found.pop("vector", None)
    numbers = [] if vector is not None else _numbered(names, used, dim, reading.columns.get("vector"))
    used.update(numbers)
    for field, name in reading.columns.items():
        if field != "vector" and field not in found:
            raise BadField(f"found no column {name!r} among {listed(names)}")
    unknown = [name for at, name in enumerate(names) if at not in used and not _INDEX.fullmatch(keys[at])]
    wanted = {field: at for field, at in found.items() if field.partition(".")[0] in (*reading.fields, "op")}
    return Columns(vector, numbers, wanted, unknown)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(repr(name[:40]) for name in names[:_NAMES_SHOWN]) + more or "no columns"


def _key(name: str) -> str:
    """`Seen At`, `seenAt` and `seen_at` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _numbered(names: Sequence[str], used: set[int], dim: int | None, stem: str | None) -> list[int]:
    """The columns v0, v1, ... in the order of their numbers, since tools sort them as v0, v1, v10."""
    families: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for at, name in enumerate(names):
        key = _key(name)
        is_name = at not in used and not _FRACTION.search(name) and not _INDEX.fullmatch(key)
        if is_name and (match := _NUMBERED.fullmatch(key)) and (stem is None or match[1] == _key(stem)):
            families[match[1]].append((int(match[2]), at))

    def fit(family: list[tuple[int, int]]) -> tuple[bool, int]:
        return len(family) == dim, len(family)

    ranked = sorted((sorted(family) for family in families.values() if len(family) > 1), key=fit, reverse=True)
    if not ranked:
        raise BadField(
            f"found no vector among {listed(names)}: name its column `vector`, number its columns (v0, v1, ...), "
            "or give --column vector=NAME"
        )
    best = ranked[0]
    first, last = names[best[0][1]], names[best[-1][1]]
    if len(ranked) > 1 and fit(ranked[1]) == fit(best):
        other = names[ranked[1][0][1]]
        raise BadField(f"the vector could start at {first!r} or {other!r}; give its stem as --column vector=STEM")
    for expected, (number, _) in enumerate(best, min(best[0][0], 1)):
        if number != expected:
            fault = f"lack number {expected}" if number > expected else f"have number {number} twice"
            raise BadField(f"the columns {first!r} to {last!r} {fault}")
    return [at for _, at in best]
