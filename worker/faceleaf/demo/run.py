"""Streams the faces in, searches through an automatic rebuild, and measures both."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from faceleaf.admin.status import Status
from faceleaf.client import Client
from faceleaf.demo.faces import Faces
from faceleaf.demo.narration import Narrator
from faceleaf.demo.stage import LONGEST_WAIT_SECONDS, Stage
from faceleaf.errors import Unavailable
from faceleaf.protocol.replies import Reply
from faceleaf.store.rebuild_trigger import DUE_AFTER_REST

_FIRST_SHARE = 0.75  # the rest is more than the default rebuild fraction of this
_LOOK_EVERY = 50  # searches
_STORING = "the worker to store the faces"


@dataclass(frozen=True)
class Search:
    query: int
    seconds: float
    reply: Reply


@dataclass(frozen=True)
class Run:
    faces_a_second: float
    searches: list[Search]
    batched_a_second: float


def run(stage: Stage, gallery: Faces, queries: Faces, narrator: Narrator) -> Run:
    """A face's id is its row in `gallery`."""

    def is_built(status: Status) -> bool:
        narrator.waiting_for = (awaited := awaited_of_index(status)) or "the worker to load the new index"
        return awaited is None

    total = len(gallery.people)
    first = int(total * _FIRST_SHARE)
    with Client(settings=stage.settings, timeout=60) as client:
        with narrator.step(f"Streaming {first:,} faces through Kafka, and waiting for their index", _STORING):
            client.describe()
            seconds = _stream(client, gallery, range(first))
            built = stage.wait_until(is_built, "the first index").generation
            stage.wait_until(lambda _: client.describe().generation == built, "the worker to load the index")

        with narrator.step(
            f"Streaming {total - first:,} more, and searching while the index rebuilds itself", _STORING
        ):
            seconds += _stream(client, gallery, range(first, total))
            searches = _search_through_rebuild(stage, client, queries, is_built)
            narrator.waiting_for, started = "the searches in arrays", time.perf_counter()
            client.search_many(queries.vectors)
            return Run(total / seconds, searches, len(queries.people) / (time.perf_counter() - started))


def _search_through_rebuild(
    stage: Stage, client: Client, queries: Faces, is_built: Callable[[Status], bool]
) -> list[Search]:
    searches: list[Search] = []
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    while time.monotonic() < deadline:
        query, started = len(searches) % len(queries.people), time.perf_counter()
        reply = client.search(queries.vectors[query])
        searches.append(Search(query, time.perf_counter() - started, reply))
        if len(searches) >= len(queries.people) and len(searches) % _LOOK_EVERY == 0:
            status = stage.status()
            if is_built(status) and reply.generation == status.generation:
                return searches
    raise Unavailable(f"gave up waiting for the rebuild after {LONGEST_WAIT_SECONDS} s")


def _stream(client: Client, faces: Faces, rows: range) -> float:
    """Seconds until the last of them can be found."""
    started = time.perf_counter()
    for first in range(0, len(rows), 10_000):  # so that the backlog stays within `max_staleness`
        part = rows[first : first + 10_000]
        client.publish({"id": row, "vector": faces.vectors[row], "person": faces.people[row]} for row in part)
        client.describe()
    return time.perf_counter() - started


def awaited_of_index(status: Status) -> str | None:
    """In words. None once no rebuild is due or running."""
    if status.rebuilding:
        return "the rebuild to end"
    if status.rebuild_progress == DUE_AFTER_REST:
        return "the next rebuild, since a worker rests for three times as long as the last one took"
    return "the rebuild to start" if status.rebuild_progress >= 1 else None
