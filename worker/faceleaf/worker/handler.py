"""The contract between the consumer loop and its three users: ingest, search and alerts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol

from faceleaf.kafka import Record
from faceleaf.worker.outbox import Outbox

IDLE_SECONDS = 1.0


class Partitions(Protocol):
    """A handler's control over its own topic's partitions. Only for the loop's thread, and not during a rebalance.

    A rebalance calls `assign`, `committable` and `revoke`, which may therefore use only `owned`.
    """

    @property
    def owned(self) -> list[int]: ...

    def position(self, partition: int) -> int | None:
        """The offset after all that was submitted, and after transaction markers and aborted records, if known."""

    def end(self, partition: int) -> int | None:
        """The high watermark, as of the last fetch."""

    def seek(self, partition: int, offset: int) -> None: ...

    def pause(self, partitions: Iterable[int]) -> None: ...

    def resume(self, partitions: Iterable[int]) -> None: ...


class Handler(ABC):
    """What is done with one topic's records. `ConsumerLoop` calls every method, and never two at once.

    Raising Unavailable, NoGallery or Stale gives up the topic's partitions, and the loop starts again with `open`.
    """

    topic: str
    group: str  # this and the next five are alike for all handlers on one loop
    from_committed = True  # False: a start offset that Kafka lacks is an error, not a reason to read from the oldest
    is_elected = False  # True: it reads what `partitions_to_read` says, from the starts that `assign` gives
    fetch_bytes = 8 * 2**20
    partition_bytes = 2**20
    fetch_wait = 0.5  # delays no record, but a seek or a resume may wait this long
    partitions: Partitions  # set after `open`
    outbox: Outbox

    def wants_partitions(self) -> bool:
        """While this is false the loop leaves the topic to others, after a `drain`. Asked at least once a second."""
        return True

    def open(self) -> None:  # noqa: B027
        """Before the topic is subscribed to. Forget whatever an earlier membership left unfinished."""

    def partitions_to_read(self, given: list[int]) -> list[int]:
        """From the partitions that the group has given this worker. Asked about once a second, if `is_elected`."""
        return given

    def assign(self, partitions: list[int]) -> dict[int, int]:
        """These are added, unpaused. Returns where to read them from; the group's offsets decide for any left out."""
        return {}

    def revoke(self, partitions: list[int]) -> None:  # noqa: B027
        """These go to another worker, after a last commit. The others are kept."""

    @abstractmethod
    def submit(self, polled: dict[int, list[Record]]) -> None:
        """New records, in order within each partition."""

    def poll(self, now: float) -> float:
        """Do work that is due: after each `submit`, and about once a second. Returns the seconds until it is due."""
        return IDLE_SECONDS

    @abstractmethod
    def committable(self) -> dict[int, int]:
        """By partition, the offset below which nothing needs reading again, once the outbox is confirmed."""

    def drain(self) -> None:  # noqa: B027
        """Finish the work in hand, within a few seconds. The last commit follows."""

    def close(self) -> None:  # noqa: B027
        """After each `open`, however the work ended. Let go of what others could use."""
