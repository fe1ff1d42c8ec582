"""The queue in which jobs wait for their turn."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import count

from faceleaf.errors import Overloaded
from faceleaf.protocol.replies import Failure
from faceleaf.worker.request_memory import Allowance, RequestMemory
from faceleaf.worker.search.jobs import Job

# A job must start within this share of the time that it has left. Without a margin, an overloaded worker would start
# every job at the last moment, and finish none in time.
_START_WITHIN = 0.7
_WORK_SECONDS = 0.5  # that a full queue takes to answer, which is enough to bridge a pause of the consumer
_LEAST_BYTES = 4 * 2**20  # that it may hold however slow the answers are, so that urgent jobs can overtake
_DECAY = 0.95  # of the measured speed, with each batch
_MOST_LATE = 256  # jobs that one `take` refuses, so that it stays short
_NO_TIME = Failure.of(Overloaded("the request's time ran out behind others; raise `timeout_ms` or retry"))


class DeadlineQueue:
    """Gives out jobs in the order of their deadlines to start. Whoever adds jobs must keep within its room."""

    def __init__(self, memory: RequestMemory) -> None:
        self.memory = Allowance(memory)
        self._heap: list[tuple[float, int, Job]] = []
        self._arrivals = count()
        self._answered_bytes = self._answered_cost = 0.0
        self._answering_seconds = 1e-3  # any small start will do

    def __len__(self) -> int:
        return len(self._heap)

    def __iter__(self) -> Iterator[Job]:
        return (job for _, _, job in self._heap)

    @property
    def room(self) -> int:
        """The bytes of jobs that are worth reading now. More would use too much memory, or only grow old here."""
        answerable = int(_WORK_SECONDS * self._answered_bytes / self._answering_seconds)
        return min(self.memory.room, max(answerable, _LEAST_BYTES) - self.memory.held_bytes)

    def cost_within(self, seconds: float) -> int:
        """How much it can answer in that time."""
        return int(seconds * self._answered_cost / self._answering_seconds)

    def note_answered(self, jobs: Sequence[Job], seconds: float) -> None:
        self._answered_cost = _DECAY * self._answered_cost + sum([job.cost for job in jobs])
        self._answered_bytes = _DECAY * self._answered_bytes + sum([job.held_bytes for job in jobs])
        self._answering_seconds = _DECAY * self._answering_seconds + seconds

    def add(self, jobs: Sequence[Job], now: float) -> None:
        for job in jobs:
            job.start_by = now + _START_WITHIN * (job.answer_by - now)
            heappush(self._heap, (job.start_by, next(self._arrivals), job))
        self.memory.add(sum([job.held_bytes for job in jobs]))

    def put_back(self, job: Job) -> None:
        """The job gets its old place again."""
        heappush(self._heap, (job.start_by, -next(self._arrivals), job))
        self.memory.add(job.held_bytes)

    def take(self, cost: int, now: float) -> tuple[list[Job], list[Job]]:
        """Returns the next jobs, of about this cost in all, and those that it refused because they are too late."""
        taken: list[Job] = []
        late: list[Job] = []
        while self._heap and cost > 0 and len(late) < _MOST_LATE:
            job = heappop(self._heap)[2]
            if now < (job.answer_by if job.has_started else job.start_by):
                taken.append(job)
                cost -= job.cost
            else:
                job.fail(_NO_TIME)
                late.append(job)
        self.memory.add(-sum([job.held_bytes for job in taken + late]))
        return taken, late

    def clear(self) -> None:
        self._heap.clear()
        self.memory.clear()
