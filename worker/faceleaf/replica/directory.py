"""Names in alphabetical order, and finding them by their words or their watchlists."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import chain, islice
from operator import attrgetter
from threading import Lock
from typing import Self

import numpy as np
from cachetools import LRUCache
from msgspec import Struct
from numpy.typing import NDArray

from faceleaf.protocol.requests import ListNames
from faceleaf.protocol.words import spelling_of, words_of

Mask = NDArray[np.bool_]

_FACE, _NAME = "\0", "\1"  # both sort before the space between two words
_MOST_WORDS = 32  # by which one name is found
_FILTERS_KEPT = 32
# Entering a change takes about as long as sorting this many names anew.
_NAMES_A_CHANGE = 64
_LEAST_BACKLOG = 256
_CHANGES_A_STEP = 8


def position_of(person: str | None, face_id: str | None = None) -> str:
    """Positions sort alphabetically, whatever the case or accents. Faces without a name come first, by id."""
    return f"{_FACE}{face_id}" if person is None else f"{' '.join(words_of(person))}{_NAME}{person}"


class Listed(Struct, gc=False):
    """A person, or a watched face without a name."""

    position: str
    watchlists: Sequence[str]
    faces: int = 0
    is_counted: bool = True  # false if another slice counts this person
    until: dict[str, int] | None = None  # by list, for the watches that end by themselves

    @property
    def person(self) -> str | None:
        return None if self.position[0] == _FACE else self.position.partition(_NAME)[2]

    @property
    def face_id(self) -> str | None:
        return self.position[1:] if self.position[0] == _FACE else None

    @property
    def words(self) -> list[str]:
        return [] if self.position[0] == _FACE else self.position.partition(_NAME)[0].split()[:_MOST_WORDS]


Terms = Callable[[Listed], Sequence[str]]
Describer = Callable[[Collection[int] | None], Mapping[int, Listed]]

_position = attrgetter("position")
_words: Terms = attrgetter("words")
_watchlists: Terms = attrgetter("watchlists")


def _joined_words(entry: Listed) -> list[str]:
    """Two or three neighbouring words as one, so that "vandenberg" finds "Jan van den Berg"."""
    words = entry.words
    return ["".join(words[at : at + count]) for count in (2, 3) for at in range(len(words) - count + 1)]


def _name(entry: Listed) -> list[str]:
    return [] if (person := entry.person) is None else [person]


def _spelling(entry: Listed) -> list[str]:
    return list(map(spelling_of, _name(entry)))


class _TermIndex:
    """All the entries' terms of one kind, in order. It keeps no text: a term is its entry's rank, and its number."""

    def __init__(self, entries: list[Listed], terms_of: Terms) -> None:
        self._entries, self._terms_of = entries, terms_of
        each = list(map(terms_of, entries))
        terms, counts = list(chain.from_iterable(each)), np.array(list(map(len, each)), np.int64)
        order = np.array(sorted(range(len(terms)), key=terms.__getitem__), np.int64)
        ranks = np.arange(len(entries)).repeat(counts)[order]
        self._ranks = array("q", ranks.tobytes())
        self._numbers = array("i", (order - (counts.cumsum() - counts)[ranks]).astype(np.int32).tobytes())

    def mask(self, text: str, is_start: bool) -> Mask:
        """By rank, which entries have this term, or with `is_start` one that starts so."""

        def compared(place: int) -> str:
            return self._term(place)[: len(text) if is_start else None]

        places, mask = range(len(self._ranks)), np.zeros(len(self._entries), bool)
        first, end = bisect_left(places, text, key=compared), bisect_right(places, text, key=compared)
        mask[np.frombuffer(self._ranks, np.int64)[first:end]] = True
        return mask

    def add(self, rank: int) -> None:
        """Call it once the entry is at `rank`."""
        self._move_ranks(rank, 1)
        for number, term in enumerate(self._terms_of(self._entries[rank])):
            place = bisect_left(range(len(self._ranks)), term, key=self._term)
            self._ranks.insert(place, rank)
            self._numbers.insert(place, number)

    def remove(self, rank: int) -> None:
        for place in np.flatnonzero(np.frombuffer(self._ranks, np.int64) == rank)[::-1].tolist():
            del self._ranks[place], self._numbers[place]
        self._move_ranks(rank, -1)

    def _move_ranks(self, first: int, step: int) -> None:
        ranks = np.frombuffer(self._ranks, np.int64)
        ranks += (ranks >= first).view(np.int8) * np.int8(step)

    def _term(self, place: int) -> str:
        number: int = self._numbers[place]
        return self._terms_of(self._entries[self._ranks[place]])[number]


class Directory:
    """Entries in the order of their positions. An entry's *rank* is its place in that order.

    It is built when it is first read, and so is the index for each kind of filter. From then on the replica's writer
    notes whose entries may have changed, and enters those changes a few at a time. A reader enters any that are left.
    """

    def __init__(self) -> None:
        self._reading = Lock()
        self._changed: set[int] | None = None  # None until it is built
        self._masks = LRUCache[tuple[Terms, str, bool], Mask](_FILTERS_KEPT)
        self._selections = LRUCache[tuple[str | None, ...], tuple[bytes, int]](_FILTERS_KEPT)
        self._fill({})

    @property
    def is_built(self) -> bool:
        return self._changed is not None

    def note(self, keys: Iterable[int]) -> None:
        if self._changed is not None:
            self._changed.update(keys)
            if len(self._changed) > max(_LEAST_BACKLOG, len(self._entries) // _NAMES_A_CHANGE):
                self._changed = None
                self._fill({})

    @contextmanager
    def current(self, describe: Describer) -> Iterator[Self]:
        """`describe` gives the entries that exist among some keys, or among all for None."""
        with self._reading:
            if self._changed is None:
                self._changed = set()  # first, so that the writer notes what happens meanwhile
                try:
                    self._fill(describe(None))
                except BaseException:
                    self._changed = None
                    raise
            self._enter(self._changed, describe)
            yield self

    def enter_some(self, describe: Describer) -> bool:
        """For the writer, which must not be held up for long. True if changes are left that it could enter now."""
        if not self._changed or not self._reading.acquire(blocking=False):
            return False
        try:
            self._enter(self._changed or set(), describe, _CHANGES_A_STEP)
            return bool(self._changed)
        finally:
            self._reading.release()

    def _enter(self, changed: set[int], describe: Describer, most: int | None = None) -> None:
        if keys := list(islice(changed, most)):
            entries = describe(keys)
            for key in keys:
                self._set(key, entries.get(key))
                changed.remove(key)

    def find(self, wanted: ListNames, after: str | None) -> tuple[Iterator[Listed], int]:
        """The entries that pass the request's filters, beyond the position `after`; and how many pass in all."""
        first = 0 if after is None else bisect_right(self._entries, after, key=_position)
        if (key := (wanted.query, wanted.like, wanted.prefix, wanted.watchlist)) not in self._selections:
            passing = reduce(np.logical_and, self._masks_for(wanted), np.ones(len(self._entries), bool))
            counted = passing & np.frombuffer(self._counted, bool)
            self._selections[key] = passing.tobytes(), int(np.count_nonzero(counted))
        marks, total = self._selections[key]
        return self._marked(marks, first), total

    def forget_filters(self) -> None:
        """The entries that pass recent filters are remembered by rank, until ranks change."""
        self._masks.clear()
        self._selections.clear()

    def _marked(self, marks: bytes, rank: int) -> Iterator[Listed]:
        while (rank := marks.find(1, rank)) >= 0:
            yield self._entries[rank]
            rank += 1

    def _masks_for(self, wanted: ListNames) -> Iterator[Mask]:
        if wanted.watchlist is not None:
            yield self._mask(_watchlists, wanted.watchlist)
        if wanted.prefix:
            yield self._mask(_name, wanted.prefix, is_start=True)
        if wanted.like is not None:
            yield self._mask(_spelling, spelling_of(wanted.like))
        if wanted.query and not wanted.query.isspace():
            words = words_of(wanted.query)
            # The words are also tried as one, so that "de vries" finds "DeVries".
            as_one = self._with_word("".join(words)) if words else self._mask(_name, wanted.query, is_start=True)
            yield as_one | reduce(np.logical_and, map(self._with_word, set(words))) if words[1:] else as_one

    def _with_word(self, word: str) -> Mask:
        return self._mask(_words, word, is_start=True) | self._mask(_joined_words, word)

    def _mask(self, terms_of: Terms, text: str, is_start: bool = False) -> Mask:
        if terms_of not in self._indexes:
            self._indexes[terms_of] = _TermIndex(self._entries, terms_of)
        if (key := (terms_of, text, is_start)) not in self._masks:
            self._masks[key] = self._indexes[terms_of].mask(text, is_start)
        return self._masks[key]

    def _fill(self, entries: Mapping[int, Listed]) -> None:
        self._keys = array("Q", sorted(entries, key=lambda key: entries[key].position))
        self._entries = list(map(entries.__getitem__, self._keys))
        self._counted = bytearray(entry.is_counted for entry in self._entries)
        self._indexes: dict[Terms, _TermIndex] = {}
        self.forget_filters()
        self.list_sizes = Counter(chain.from_iterable(map(_watchlists, self._entries)))

    def _set(self, key: int, entry: Listed | None) -> None:
        for rank in np.flatnonzero(np.frombuffer(self._keys, np.uint64) == key).tolist():
            old = self._entries[rank]
            if entry and (entry.position, entry.watchlists) == (old.position, old.watchlists):
                self._entries[rank], self._counted[rank] = entry, entry.is_counted
                if entry.is_counted != old.is_counted:
                    self.forget_filters()
                return
            self._remove(rank)
        if entry:
            self._add(key, entry)

    def _add(self, key: int, entry: Listed) -> None:
        rank = bisect_left(self._entries, entry.position, key=_position)
        self._entries.insert(rank, entry)
        self._keys.insert(rank, key)
        self._counted.insert(rank, entry.is_counted)
        for index in self._indexes.values():
            index.add(rank)
        self.list_sizes.update(entry.watchlists)
        self.forget_filters()

    def _remove(self, rank: int) -> None:
        self.list_sizes -= Counter(self._entries[rank].watchlists)
        del self._entries[rank], self._keys[rank], self._counted[rank]
        for index in self._indexes.values():
            index.remove(rank)
        self.forget_filters()
