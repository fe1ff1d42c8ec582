"""The writer's work grows no faster than the job, and a commit does not grow at all. These tests count, not time."""

import pytest

from faceleaf.store import view, working_set
from faceleaf.store.watches import WatchReader
from tests.store.feed import Feed, vector_of


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(view, "PAGE", 20)


def test_a_backlog_of_interleaved_partitions_takes_few_commits(redis):
    feed, partitions, vector = Feed(redis), range(12), vector_of("a")
    feed.events = {partition: [] for partition in partitions}
    for number in range(6000):
        feed.append(number % len(partitions), "upsert", id=f"f{number}", vector=vector)
    feed.finish()
    assert [(state.faces, state.commits < 10) for state in feed.store.states()] == [(6000, True)]


def test_a_tag_is_taken_off_a_persons_faces_without_reading_all_of_them_for_each(redis, monkeypatch):
    feed, count, looks = Feed(redis), 1500, []
    rows = [{"id": f"f{number}", "vector": vector_of("ann"), "person": "Ann"} for number in range(count)]
    feed.model.apply = lambda _: None  # it is the model that would be slow
    feed.run(*(row | {"tags": {"watchlist": "staff"}} for row in rows))
    monkeypatch.setattr(view, "PAGE", 200)
    unpack = working_set.unpack_face
    monkeypatch.setattr(working_set, "unpack_face", lambda record: looks.append(0) or unpack(record))
    feed.run(*rows[:-1])
    assert feed.watched() == {("person", "Ann"): ["staff"]}
    feed.run(rows[-1])
    assert feed.watched() == {}
    assert len(looks) < 20 * count


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize(
    "event", [{"op": "rename", "to": "Anna"}, {"op": "erase"}, {"op": "unwatch"}], ids=lambda event: event["op"]
)
def test_a_person_with_many_faces_takes_small_commits_that_any_writer_resumes(redis, small_pages, shards, event):
    feed = Feed(redis, shards)
    tagged = {"person": "Ann", "tags": {"watchlist": "x"}}
    feed.run(*({"id": f"f{number}", "vector": vector_of(f"f{number}")} | tagged for number in range(150)))
    feed.append(1, **event, person="Ann")
    feed.append(2, "upsert", id="later", vector=vector_of("later"), **tagged)
    readers, sizes = feed.store.readers(), []
    while not any(state.visible.get(1) for state in feed.store.states()):
        assert "later" not in feed.faces()
        feed.take_over()
        feed.read()
        assert feed.step()
        sizes.append(sum(len((block := reader.changes().block).rows) + len(block.vacant) for reader in readers))
    assert (sum(sizes), max(sizes) <= 20) == (151, True)
    feed.assert_as_model()


def test_a_reader_of_watches_hears_only_of_the_person_who_changed(redis):
    feed = Feed(redis)
    feed.run(*({"op": "watch", "person": f"p{number}", "watchlist": "x"} for number in range(50)))
    (reader := WatchReader(feed.store)).changes()
    feed.run({"op": "unwatch", "person": "p1"}, {"op": "rename", "person": "p2", "to": "q"})
    whole, people = reader.changes()
    assert (whole, {name: len(its) for name, its in people.items()}) == (False, {"p1": 0, "p2": 0, "q": 1})
