"""A JSON document, read through a window so that an array of any length is never in memory whole.

It stands on the standard library's decoder, since streaming parsers such as ijson refuse the NaN that Python writes
for a missing value.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from faceleaf.errors import Malformed, TooLarge
from faceleaf.files.text import LONGEST_LINE

WINDOW = 2**20  # characters that are read at a time
TOO_DEEP = "not valid JSON: a number is too long, or lists are nested too deeply"
_LONGEST_TOKEN = 64  # a fault this near the window's end may be only a number or a word that the window cuts
_BLANKS = re.compile(r"\s*")
_ARRAY_OF_ROWS = re.compile(r"\[\s*[\[{]")
_decode = json.JSONDecoder().raw_decode


class Document:
    """One JSON value, or several in a row as jq prints them. `read` gives the text that follows `start`."""

    def __init__(self, start: str, read: Callable[[int], str]) -> None:
        self._text, self._at = start, 0
        self._read = read
        self._lines_dropped = self._columns_dropped = 0  # before the window, for the place of a fault

    def values(self) -> Iterator[tuple[Any, bool]]:
        """Each value, and whether it is an entry: an outermost array of objects or lists comes an entry at a time."""
        while self._next_character():
            if not _ARRAY_OF_ROWS.match(self._text, self._at):
                yield self._value(), False
                continue
            mark = "["
            while mark != "]":
                self._at += 1
                yield self._value(), True
                if (mark := self._next_character()) not in (",", "]"):
                    raise self._fault(json.JSONDecodeError("Expecting ',' delimiter", self._text, self._at))
            self._at += 1

    def _next_character(self) -> str:
        """Moves past blanks to it. Empty at the end of the file."""
        while True:
            if blanks := _BLANKS.match(self._text, self._at):
                self._at = blanks.end()
            if len(self._text) - self._at > _LONGEST_TOKEN or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        self._next_character()
        while True:
            try:
                value, self._at = _decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                may_be_cut = error.pos > len(self._text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if not (may_be_cut and self._read_more()):
                    raise self._fault(error) from None
            except (ValueError, RecursionError):
                raise Malformed(TOO_DEEP) from None

    def _read_more(self) -> bool:
        """Drops what was read, and at least doubles the rest, so that a long value is decoded only a few times."""
        if (unread := len(self._text) - self._at) >= LONGEST_LINE:
            raise TooLarge(
                f"it has a JSON value of over {LONGEST_LINE:,} characters; write one face a line, or one array of faces"
            )
        if not (more := self._read(min(max(WINDOW, unread), LONGEST_LINE - unread))):
            return False
        if lines := self._text.count("\n", 0, self._at):
            self._lines_dropped, self._columns_dropped = self._lines_dropped + lines, 0
        self._columns_dropped += self._at - 1 - self._text.rfind("\n", 0, self._at)
        self._text, self._at = self._text[self._at :] + more, 0
        return True

    def _fault(self, error: json.JSONDecodeError) -> Malformed:
        column = error.colno + (self._columns_dropped if error.lineno == 1 else 0)
        return Malformed(f"not valid JSON: {error.msg} (line {self._lines_dropped + error.lineno}, character {column})")
