"""A record of requests, from being read to being answered."""

from msgspec import Struct

from faceleaf import limits
from faceleaf.errors import FaceleafError, Overloaded, TooLarge
from faceleaf.kafka import Record
from faceleaf.protocol import codec
from faceleaf.protocol.replies import Answer, Failure
from faceleaf.protocol.requests import Request

REPLY_TOO_LARGE = Failure.of(TooLarge("the reply is too large for Kafka; lower `k` or `limit`, or split the array"))
NO_ROOM = Failure.of(Overloaded("the worker has more requests than it can answer in time; retry later, or add workers"))


class Job(Struct, eq=False, gc=False):
    """One record's requests, and the answers that they have so far. All of them go back in one reply."""

    record: Record
    read_at: float  # monotonic, like the other times
    answers: list[Answer | None]
    open: dict[int, Request]  # by place: those without an answer yet
    is_array: bool = False
    answer_by: float = 0.0  # the last moment at which a reply reaches the least patient caller
    abandoned_at: float = 0.0  # nobody waits any more
    start_by: float = 0.0  # if it has not started by then, it is refused
    cost: int = 0  # roughly, in plain searches
    has_started: bool = False  # it is a long job, and some of its requests are answered
    sets_freshness: bool = False  # a request has `after` or `max_staleness_ms`
    held_bytes: int = 0
    reply_bytes: int = 0
    as_json: bool | None = None  # None: as the record is
    requests: dict[int, Request] | None = None  # all that were open at first, if a slice answers them
    merge_by: float = 0.0  # the `answer_by` of the merged reply

    def settle(self, place: int, answer: Answer) -> None:
        """Gives up as soon as the reply cannot fit, so that no more of it is computed or held."""
        if self.reply_bytes > limits.MAX_RECORD_BYTES:
            return
        self.answers[place] = answer
        self.open.pop(place, None)
        if self.is_array and not isinstance(answer, Failure):
            self.reply_bytes += len(codec.encode(answer))
            if self.reply_bytes > limits.MAX_RECORD_BYTES:
                self.answers[:] = [REPLY_TOO_LARGE] * len(self.answers)
                self.open.clear()

    def fail(self, error: FaceleafError | Failure) -> None:
        failure = error if isinstance(error, Failure) else Failure.of(error)
        for place in self.open:
            self.answers[place] = failure
        self.open.clear()

    def reply(self, room: int = limits.MAX_RECORD_BYTES) -> bytes:
        """The answers in the request's encoding, or errors in their place if they take over `room` bytes."""
        value = self._encoded()
        return value if len(value) <= room else self.reply_only(REPLY_TOO_LARGE)

    def reply_only(self, failure: Failure) -> bytes:
        self.answers[:] = [failure] * len(self.answers)
        return self._encoded()

    def _encoded(self) -> bytes:
        as_json = codec.is_json(self.record.value) if self.as_json is None else self.as_json
        return codec.encode(self.answers if self.is_array else self.answers[0], as_json)
