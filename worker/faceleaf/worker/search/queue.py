"""The queue in which jobs wait for their turn. It is all that orders work under overload."""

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
_MOST_LATE = 256  # jobs that one `take` refuses, so that it stays short
_NO_TIME = Failure.of(Overloaded("the request's time ran out behind others; raise `timeout_ms` or retry"))


class DeadlineQueue:
    """Gives out jobs with the earliest deadline first. Whoever adds jobs must keep within the room of `memory`."""

    def __init__(self, memory: RequestMemory) -> None:
        self.memory = Allowance(memory)
        self._heap: list[tuple[float, int, Job]] = []
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._heap)

    def __iter__(self) -> Iterator[Job]:
        return (job for _, _, job in self._heap)

    def add(self, jobs: Sequence[Job], now: float) -> None:
        for job in jobs:
            job.start_by = now + _START_WITHIN * (job.answer_by - now)
            heappush(self._heap, (job.answer_by, next(self._arrivals), job))
        self.memory.add(sum([job.held_bytes for job in jobs]))

    def put_back(self, job: Job) -> None:
        """A job that has started may go on until its deadline."""
        job.has_started = True
        self.add([job], job.answer_by)

    def take(self, cost: int, now: float) -> tuple[list[Job], list[Job]]:
        """Returns the next jobs, of about this cost in all, and those that it refused because they are too late."""
        taken: list[Job] = []
        late: list[Job] = []
        while self._heap and cost > 0 and len(late) < _MOST_LATE:
            job = heappop(self._heap)[2]
            if now < job.start_by:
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
