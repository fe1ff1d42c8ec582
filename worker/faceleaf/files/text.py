"""A text file, plain or gzipped."""

import gzip
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import TextIOWrapper
from pathlib import Path

from faceleaf.errors import Malformed, TooLarge

LONGEST_LINE = 2**26  # characters; also of a JSON value that has to be read whole


class Lines(ExitStack):
    """Iterates over a file's lines, and knows what share of it has been read."""

    def __init__(self, path: Path, encoding: str) -> None:
        super().__init__()
        self._size = path.stat().st_size
        self._stored = self.enter_context(path.open("rb"))
        unpacked = gzip.GzipFile(fileobj=self._stored) if path.suffix.lower() == ".gz" else self._stored
        self._text = self.enter_context(TextIOWrapper(unpacked, encoding, newline=""))

    @property
    def done(self) -> float:
        return self._stored.tell() / max(self._size, 1)

    def __iter__(self) -> Iterator[str]:
        with self._decoding():
            while line := self._text.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise TooLarge(f"a line has over {LONGEST_LINE:,} characters; write one face a line")
                yield line

    def read(self, characters: int) -> str:
        with self._decoding():
            return self._text.read(characters)

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise Malformed(
                f"it is not {self._text.encoding.upper().removesuffix('-SIG')} text; save it as UTF-8, "
                "or give its encoding, such as --encoding cp1252 or --encoding utf-16"
            ) from None
