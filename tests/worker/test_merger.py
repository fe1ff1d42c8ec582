"""When a merged reply or an error is due, on a simulated clock."""

import time
from math import nan
from types import SimpleNamespace

import msgspec
import pytest

from faceleaf.errors import Stale
from faceleaf.kafka import Record
from faceleaf.protocol.gallery import Topics
from faceleaf.protocol.replies import Failure, Match, Reply
from faceleaf.query.merging import Asked
from faceleaf.store.slices import Slice
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.request_memory import RequestMemory
from faceleaf.worker.slices.merging import MergeHandler, Merger
from faceleaf.worker.slices.partials import Partial, PartialAnswer

STALE = Failure.of(Stale("slice 2/2: behind"))


def reply(*ids):
    return Reply([Match(face_id, 0.1) for face_id in ids], None, 1)


def add(merger, number, answer, offset=0, key=b"request", slices=2):
    part = PartialAnswer(type(answer).__name__, msgspec.Raw(msgspec.msgpack.encode(answer)), Asked(10))
    partial = Partial(key, [], number, slices, 0, 5, False, False, [part])
    return merger.add(Record("partials", 0, offset, 0, b"run", b"", []), partial, now=0)


def merger_that_sees(absent=(), is_whole=True, another_set_serves=False, looked_at=1):
    view = {"absent": frozenset(absent), "is_whole": is_whole, "another_set_serves": another_set_serves}
    return Merger(2, SimpleNamespace(looked_at=looked_at, **view), RequestMemory())


def errors(merger, now):
    return [job.answers[0].error.message for _, job in merger.errors_due(now)]


def test_only_every_slice_of_this_set_makes_a_reply_and_only_once():
    merger = merger_that_sees()
    assert not add(merger, 1, reply("a"), offset=3) and not add(merger, 1, reply("a"), offset=4)
    assert not add(merger, 2, reply("x"), slices=3) and not add(merger, 1, reply(), offset=6, key=b"next")
    assert merger.first_offsets() == {0: 3}
    _, job = add(merger, 2, reply("a", "b"))
    assert [match.id for match in job.answers[0].matches] == ["a", "b"]
    assert not add(merger, 2, reply("b")) and merger.first_offsets() == {0: 6}


def test_a_silent_slice_is_named_at_the_deadline():
    add(merger := merger_that_sees(), 1, reply("a"))
    assert errors(merger, 4.9) == []
    assert errors(merger, 5) == ["slice 2/2 did not answer in time; its worker may be gone or overloaded"]


@pytest.mark.parametrize(("looked_at", "count"), [(0, 0), (1, 1)])
def test_an_absent_slice_is_named_once_the_registry_was_read_afresh(looked_at, count):
    add(merger := merger_that_sees([2], is_whole=False, looked_at=looked_at), 1, reply("a"))
    assert (len(errors(merger, 1)), merger.needs_view) == (count, not count)


@pytest.mark.parametrize(
    ("is_whole", "another_set_serves", "at_once", "at_the_deadline"),
    [(True, False, 1, 0), (True, True, 0, 1), (False, True, 0, 0)],
)
def test_an_error_gives_way_to_another_set(is_whole, another_set_serves, at_once, at_the_deadline):
    merger = merger_that_sees(is_whole=is_whole, another_set_serves=another_set_serves)
    assert not add(merger, 1, reply("a")) and not add(merger, 2, STALE)
    assert (len(errors(merger, 1)), len(errors(merger, 5)), bool(merger)) == (at_once, at_the_deadline, False)


def packed(number, answers=None, time_left=0.0, is_array=False):
    if answers is None:
        answers = [["Reply", reply(f"of-{number}"), Asked(10)]]
    return msgspec.msgpack.encode([[b"among", [], number, 2, 0.0, time_left, is_array, False, answers]])


@pytest.mark.parametrize(
    "poison",
    [
        None,
        packed(2).replace(b"Reply", b"Repl\xff"),
        packed(2, []),
        packed(2, [], is_array=True),
        packed(2, [["Failure", 7, Asked()]]),
        packed(2, time_left=nan),
        packed(3),
    ],
)
def test_a_poison_partial_ends_no_worker_and_stands_for_no_slice(poison):
    sent = []
    gallery = SimpleNamespace(topics=Topics("site"), fleet=Fleet(slice=Slice(1, 2)), metrics=Metrics())
    view = SimpleNamespace(looked_at=0, absent=frozenset(), is_whole=True, another_set_serves=False)
    replier = SimpleNamespace(send=lambda jobs: sent.extend((job.record.key, job.reply()) for job in jobs))
    handler = MergeHandler(None, gallery, view, replier)
    handler.open()
    values = [poison and poison.replace(b"among", b"alone"), packed(1), poison, packed(2)]
    handler.submit({0: [Record("site.partials", 0, at, 0, b"run", value, []) for at, value in enumerate(values)]})
    handler.poll(time.monotonic())
    assert [match["id"] for match in msgspec.msgpack.decode(dict(sent)[b"among"])["matches"]] == ["of-1", "of-2"]
    assert handler.committable() == {0: 4}
