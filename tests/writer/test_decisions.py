"""What each event does to stored faces and watchlists. Expected values are written out, and the model must agree."""

import msgpack
import pytest

from faceleaf.store.people import blocks_of
from tests.fixtures import stored_keys
from tests.store.feed import Feed, vector_of


@pytest.fixture
def feed(redis):
    feed = Feed(redis, shards=2)
    yield feed
    feed.assert_as_model()


def face(face_id, of=None, frame=0, watchlist=None, **fields):
    tags = {"tags": {"watchlist": watchlist}} if watchlist else {}
    return {"id": face_id, "vector": vector_of(of or face_id, frame), **tags, **fields}


def op(kind, **fields):
    return {"op": kind, **fields}


def all_bytes(redis, feed):
    return msgpack.packb(list(stored_keys.commands(redis, feed.store.gallery)))


@pytest.mark.parametrize("frame", [0, 1], ids=["run again", "a better frame"])
def test_a_visit_that_is_sent_again_keeps_its_name_and_its_watch(feed, frame):
    feed.run(face("visit"), op("watch", id="visit", watchlist="banned"), op("label", id="visit", person="Ann"))
    assert feed.run(face("visit", frame=frame, ref="new")) == []
    stored = feed.faces()["visit"]
    assert (stored.person, stored.ref, stored.vector) == ("Ann", "new", vector_of("visit", frame))
    assert feed.watched() == {("person", "Ann"): ["banned"]}


@pytest.mark.parametrize(
    "decision",
    [
        op("label", id="t1", person="Ann"),
        op("rename", person="Sent", to="Ann"),
        op("watch", id="t1", watchlist="x"),
        op("watch", person="Sent", watchlist="x"),
    ],
)
@pytest.mark.parametrize("person", [{}, {"person": "Sent"}])
def test_a_stranger_cannot_take_an_id_that_carries_a_decision(feed, decision, person):
    feed.run(face("t1", person="Sent"), decision)
    before = feed.faces(), feed.watched()
    assert feed.run(face("t1", of="stranger", **person)) == ["conflict"]
    assert (feed.faces(), feed.watched()) == before


@pytest.mark.parametrize(("way", "name"), [({"replace": True}, None), ({"person": "Bob"}, "Bob")])
def test_a_stranger_who_is_meant_to_take_the_id_inherits_nothing(feed, way, name):
    feed.run(face("t1"), op("watch", id="t1", watchlist="x"), op("label", id="t1", person="Ann"))
    assert feed.run(face("t1", of="stranger", **way)) == []
    assert (feed.names(), feed.watched()) == ({"t1": name}, {})


def test_an_id_without_a_decision_is_simply_replaced(feed):
    assert feed.run(face("a", person="Ann", watchlist="x"), face("a", of="stranger")) == []
    assert (feed.names(), feed.watched()) == ({"a": None}, {})


def test_with_no_threshold_any_other_vector_conflicts(redis):
    feed = Feed(redis, max_distance=None)
    feed.run(face("a"), op("label", id="a", person="Ann"))
    assert feed.run(face("a"), face("a", frame=1)) == ["conflict"]


@pytest.mark.parametrize(("metric", "threshold"), [("cosine", 0.3), ("l1", 2.0)])
def test_the_gallerys_own_metric_tells_a_frame_from_a_stranger(redis, metric, threshold):
    feed = Feed(redis, metric=metric, max_distance=threshold)
    feed.run(face("a"), op("label", id="a", person="Ann"))
    assert (feed.run(face("a", frame=200)), feed.run(face("a", of="stranger"))) == ([], ["conflict"])


def test_an_import_that_is_run_again_undoes_nothing(feed):
    rows = [face(key, person=name, watchlist="staff") for key, name in [("a", "Jhon"), ("b", "Bea"), ("c", "Cy")]]
    feed.run(*rows, op("rename", person="Jhon", to="John"), op("unwatch", person="Bea", watchlist="staff"))
    feed.run(op("label", id="c", person=None), *rows)
    assert feed.names() == {"a": "John", "b": "Bea", "c": None}
    assert feed.watched() == {("person", "John"): ["staff"], ("person", "Cy"): ["staff"]}


def test_an_upsert_withdraws_only_what_an_upsert_set(feed):
    feed.run(face("a", person="Ann", watchlist="x"), face("b", person="Ann", watchlist="x"))
    feed.run(op("watch", person="Ann", watchlist="y"), face("a", person="Ann"))
    assert feed.watched() == {("person", "Ann"): ["x", "y"]}, "b's tag still holds"
    feed.run(face("b", person="Ann", watchlist="y"), face("b", person="Ann"), face("a"))
    assert (feed.names(), feed.watched()) == ({"a": None, "b": "Ann"}, {("person", "Ann"): ["y"]})


def test_a_name_that_is_corrected_in_the_file_takes_its_tag_along(feed):
    feed.run(face("a", person="Jhon", watchlist="x"), face("a", person="John", watchlist="x"))
    assert (feed.names(), feed.watched()) == ({"a": "John"}, {("person", "John"): ["x"]})


def test_a_watch_stays_with_the_person_and_outlasts_their_last_face(feed):
    feed.run(face("a", person="Ann"), op("watch", id="a", watchlist="x"), op("label", id="a", person="Bob"))
    assert feed.watched() == {("person", "Ann"): ["x"]}
    feed.run(face("c", person="Cy", watchlist="y"), op("delete", id="c"), op("erase", person="Ann"))
    assert feed.watched() == {("person", "Cy"): ["y"]}


def test_a_watch_on_an_unnamed_face_covers_whoever_it_is_labelled_as(feed):
    feed.run(face("a"), op("watch", id="a", watchlist="x"), op("label", id="a", person="Ann"))
    feed.run(op("label", id="a", person="Bob"))
    assert feed.watched() == {("person", "Bob"): ["x"]}
    feed.run(face("b", person="Bob"), op("watch", id="b", watchlist="y"), op("unwatch", id="b", watchlist="x"))
    assert feed.watched() == {("person", "Bob"): ["y"]}
    assert feed.run(op("watch", id="a"), op("unwatch", id="a")) == ["bad_field"]
    assert feed.watched() == {}


def test_a_rename_merges_people_and_their_watches(feed):
    feed.run(face("a", person="Ann", watchlist="x"), face("b", person="Anne", watchlist="y"))
    feed.run(op("rename", person="Anne", to="Ann"))
    assert (feed.names(), feed.watched()) == ({"a": "Ann", "b": "Ann"}, {("person", "Ann"): ["x", "y"]})


def test_an_update_changes_only_the_fields_that_it_names(feed):
    feed.run(face("a", person="Ann", ref="old", camera="door", tags={"k": "v"}))
    feed.run(op("update", id="a", tags={"n": "m", "watchlist": "x"}, clear=["ref"]), op("update", id="b", ref="r"))
    ((key, stored),) = feed.faces().items()
    assert (key, stored.person, stored.camera, stored.ref, stored.tags) == ("a", "Ann", "door", None, {"n": "m"})
    assert feed.watched() == {("person", "Ann"): ["x"]}


def test_an_erased_face_stays_out_until_it_is_readmitted(feed):
    feed.run(face("a", person="Ann"), face("visit"), face("visit", frame=1), face("named"))
    feed.run(op("label", id="named", person="Bob"), op("erase", person="Ann", similar=["visit", "named"]))
    assert feed.names() == {"named": "Bob"}
    again = [face("a", person="Ann"), face("b", of="a"), face("a", frame=1, person="Ann"), face("visit")]
    assert feed.run(*again, face("visit", frame=1)) == ["erased"] * 5
    assert feed.run(face("new", person="Ann"), face("a", person="Ann", readmit=True), op("delete", id="a")) == []
    assert feed.run(face("a", person="Ann")) == []
    assert feed.names() == {"named": "Bob", "new": "Ann", "a": "Ann"}
    assert {record.lifted for record in feed.erasures} == {False, True}


@pytest.mark.parametrize("new_name", ["Bob", None])
def test_an_erased_name_does_not_stay_on_a_face_that_was_mistaken_for_that_person(feed, redis, new_name):
    imported = face("a", person="Annabel"), face("mistaken", person="Annabel", watchlist="staff")
    feed.run(*imported, op("label", id="mistaken", person=new_name), op("erase", person="Annabel"))
    assert feed.run(*imported) == ["erased"]
    assert feed.names() == {"mistaken": new_name}
    assert b"Annabel" not in all_bytes(redis, feed)


def test_a_rename_leaves_the_old_name_nowhere_and_an_erasure_still_refuses_it(feed, redis):
    feed.run(face("a", person="Annabel"), op("rename", person="Annabel", to="Beatrix"))
    assert (b"Annabel" in all_bytes(redis, feed), b"Beatrix" in all_bytes(redis, feed)) == (False, True)
    assert feed.run(op("erase", person="Beatrix"), face("a", frame=1, person="Annabel")) == ["erased"]


def test_an_erasure_refuses_a_face_that_follows_it_in_the_same_commit(feed):
    feed.run(face("a", person="Ann"))
    assert feed.run(op("erase", person="Ann"), face("again", of="a"), face("b")) == ["erased"]
    assert feed.names() == {"b": None}


def test_a_further_photo_does_not_bring_back_a_watch_that_was_lifted(feed):
    photos = [face(key, person="Ann", watchlist="banned") for key in "ab"]
    feed.run(photos[0], op("unwatch", person="Ann"), *photos)
    feed.run(op("delete", id="a"), face("c", person="Ann", watchlist="banned"))
    assert feed.watched() == {}
    feed.run(face("d", person="Ann", watchlist="staff"), op("watch", person="Ann", watchlist="banned"))
    assert feed.watched() == {("person", "Ann"): ["staff", "banned"]}


def test_an_update_outlasts_an_unchanged_row_and_not_a_changed_one(feed):
    row, later = face("a", person="Ann", ref="sent", camera="door"), 9 * 10**13
    feed.run(row, op("update", id="a", ref="updated", expires_at=later, tags={"k": "v"}, clear=["camera"]), row)
    stored = feed.faces()["a"]
    assert (stored.ref, stored.expires_at, stored.tags, stored.camera) == ("updated", later, {"k": "v"}, None)
    feed.run(row | {"ref": "corrected"})
    assert (feed.faces()["a"].ref, feed.faces()["a"].expires_at) == ("corrected", later)
    feed.run(row | {"replace": True})
    assert (feed.faces()["a"].camera, feed.faces()["a"].expires_at) == ("door", None)


def test_an_unchanged_import_changes_nothing(feed):
    rows = [face("a", person="Ann", watchlist="staff"), face("b"), face("c", person="Jhon", ref="r")]
    feed.run(*rows, op("rename", person="Jhon", to="John"))
    readers, before = feed.store.readers(), feed.faces()
    feed.run(*rows)
    assert [len(reader.changes().block) for reader in readers] == [0, 0]
    feed.run(rows[2] | {"ref": "another"})
    assert (sum(state.changes for state in feed.store.states()), feed.faces()["a"]) == (3, before["a"])


def test_a_watch_with_no_list_keeps_its_meaning_only_if_it_was_sent_before_format_3(redis):
    feed = Feed(redis)
    feed.run(op("watch", person="Ann", watchlist="x"), op("watch", person="Bob", watchlist="x"))
    feed.format_3_since = feed.time + 2
    assert feed.run(op("watch", person="Ann", watchlist=None), op("watch", person="Bob")) == ["bad_field"]
    assert feed.watched() == {("person", "Bob"): ["x"]}


def test_a_second_model_is_refused_by_any_writer_unless_it_was_sent_before_format_3(redis):
    feed = Feed(redis)
    feed.format_3_since = feed.time + 3
    assert feed.run(face("a", model="old"), face("b", model="older"), face("c", model="new")) == []
    feed.take_over()
    assert feed.run(face("d", model="old"), face("e", model="new"), face("f")) == ["wrong_model"]
    assert set(feed.faces()) == set("abcef")


def test_a_readmission_that_is_refused_lifts_nothing(feed):
    feed.run(face("a", person="Ann"), op("erase", person="Ann"), face("b"), op("label", id="b", person="Bob"))
    assert feed.run(face("b", of="a", readmit=True), face("c", of="a")) == ["conflict", "erased"]


def test_a_person_with_more_faces_than_one_page_is_renamed_and_erased_whole(feed):
    feed.run(*(face(f"f{number}", person="Ann") for number in range(2300)), face("other", person="Bob"))
    feed.run(op("rename", person="Ann", to="Anna"))
    assert sum(map(len, blocks_of(feed.store, "Anna"))) == 2300
    feed.run(op("erase", person="Anna"))
    assert feed.names() == {"other": "Bob"}
