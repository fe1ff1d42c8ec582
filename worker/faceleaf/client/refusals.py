"""Finding a client's own writes in `G.rejected`."""

from collections.abc import Sequence
from threading import Lock

from faceleaf.client.callers import Unreported
from faceleaf.client.core import Core
from faceleaf.client.feeds import Repeats, Tail, read_entry
from faceleaf.errors import FaceleafError
from faceleaf.protocol import codec
from faceleaf.protocol.events import Rejection
from faceleaf.protocol.replies import Fault

_CLOCK_SKEW_MS = 60_000  # between the brokers that stamp an event and its rejection


class Refusals:
    """Sorts the rejections of one client's writes by caller. A write's correlation id names both."""

    def __init__(self, core: Core) -> None:
        self.unreported = Unreported[Rejection]()
        self._core = core
        self._lock = Lock()
        self._tail: Tail | None = None  # opened on first use, so that a camera needs no right to read
        self._repeats = Repeats()
        core.on_close(self._close)

    def _close(self) -> None:
        with self._lock:
            if self._tail:
                self._tail.close()
                self._tail = None

    def collect(self, first_append_ms: int) -> None:
        """Adds all that Kafka holds now to `unreported`. It blocks."""
        core, token = self._core, self._core.token
        with self._lock:
            if self._tail is None:
                since_ms = first_append_ms - _CLOCK_SKEW_MS
                self._tail = Tail(core.cluster(), core.topics.rejected, since_ms, mostly_idle=True)
            for record in self._tail.until_end():
                correlation = dict(record.headers).get(codec.CORRELATION_ID) or b""
                rejection = read_entry(record.value, Rejection) if correlation.startswith(token) else None
                if rejection and self._repeats.is_new(record.value):
                    self.unreported.add(int.from_bytes(correlation[len(token) :]), rejection)


def refusal_error(rejections: Sequence[Rejection]) -> FaceleafError:
    """Of the first one's type."""
    first = rejections[0]
    which = "a write" if first.id is None else f"the write of {first.id!r}"
    others = f", and {len(rejections) - 1:,} more that `faceleaf rejected` shows" if len(rejections) > 1 else ""
    return Fault(first.code, f"the gallery refused {which} ({first.message}){others}").exception()
