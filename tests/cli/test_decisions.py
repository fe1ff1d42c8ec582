"""Names, watches and erasures made with the commands hold against old data that is sent again."""

import io
import json
import os
import stat
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import pytest
from kafka.admin import ConfigResource, ConfigResourceType

from faceleaf import errors, limits
from faceleaf.jobs.editing import current_client
from faceleaf.jobs.freshness import current_store
from faceleaf.kafka import partition_for
from faceleaf.store.people import blocks_of
from tests.harness import random_faces, wait_for

DIM = 64
_seeds = count()


def new_faces(number=1):
    return random_faces(number, DIM, next(_seeds))


def frames(face, number):
    return face + 0.1 * new_faces(number)


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(DIM, max_distance=0.3)
    gallery.serve()
    return gallery


@pytest.fixture(scope="module")
def client(gallery):
    return gallery.client()


@pytest.fixture
def file_of(tmp_path):
    def write(*rows):
        path = tmp_path / f"{next(_seeds)}.jsonl"
        path.write_text("".join(json.dumps(row, default=np.ndarray.tolist) + "\n" for row in rows))
        return path

    return write


def as_json(gallery, *arguments, **options):
    return json.loads(gallery.run(*arguments, "--json", **options).stdout)


def imported(gallery, *arguments, status=0):
    report = as_json(gallery, "import", *arguments, status=status)
    return [report[name] for name in ("new", "changed", "unchanged", "erased")]


def standing(client, *ids):
    client.catch_up()
    return {face.id: (face.person, face.watchlists) for face, _ in client.stored(ids).values()}


def store_visitor(client, name, visits=2):
    """One named face, `name`, and unnamed ones that match it, `name 1` and so on."""
    own, *others = frames(new_faces()[0], visits + 1)
    client.upsert(name, own, person=name, ref=f"s3://{name}")
    client.publish({"id": f"{name} {number}", "vector": frame} for number, frame in enumerate(others, 1))
    assert client.sync() == []
    return [name, *(f"{name} {number}" for number in range(1, visits + 1))], [own, *others]


def test_an_import_run_again_undoes_no_decision_and_counts_what_changed(gallery, client, file_of):
    rows = [{"id": name, "vector": new_faces()[0], "person": name} for name in ("Jon", "Kim", "Lee")]
    flags = "--tag", "watchlist=staff"
    assert imported(gallery, file_of(*rows), *flags) == [3, 0, 0, 0]
    gallery.run("label", "Jon", "--person", "John")
    gallery.run("watchlist", "remove", "Kim")
    decided = standing(client, "Jon", "Kim", "Lee")
    assert (decided["Jon"][0], decided["Kim"], decided["Lee"]) == ("John", ("Kim", []), ("Lee", ["staff"]))
    assert "new: 0; changed: 0; unchanged: 3" in gallery.run("import", file_of(*rows), *flags).stdout
    assert standing(client, *decided) == decided

    rows[0]["vector"], rows[1]["ref"] = frames(rows[0]["vector"], 1)[0], "s3://kim"
    assert imported(gallery, file_of(*rows), *flags) == [0, 2, 1, 0]
    assert standing(client, *decided) == decided

    stranger = file_of(rows[0] | {"vector": new_faces()[0]})
    assert "--replace" in gallery.run("import", stranger, *flags, status=3).stderr
    assert standing(client, "Jon")["Jon"][0] == "John"
    assert imported(gallery, stranger, "--replace") == [0, 1, 0, 0]
    assert standing(client, "Jon")["Jon"][0] == "Jon"


def test_an_erased_person_stays_out_of_an_import_until_readmitted(gallery, client, file_of):
    path = file_of(*({"id": name, "vector": new_faces()[0], "person": name} for name in ("Gone", "Stays")))
    gallery.run("import", path)
    gallery.run("erase", "Gone")
    assert imported(gallery, path) == [0, 0, 1, 1]
    assert standing(client, "Gone") == {}
    for flags in (["--since", "1h"], ["--since", "1970-01-01", "--timezone", "UTC"]):
        assert "erased: " in next(
            line for line in gallery.run("rejected", *flags, "--seconds", 0).stdout.splitlines() if "id Gone," in line
        )
    assert imported(gallery, path, "--readmit") == [1, 0, 1, 0]
    assert imported(gallery, path) == [0, 0, 2, 0]


def test_a_watch_covers_later_faces_and_outlives_them(gallery, client):
    first, later = new_faces(2)
    client.upsert("ban-1", first, person="Banned")
    client.flush()
    for name in ("door", "shop"):
        gallery.run("watchlist", "add", "Banned", "--list", name)
    client.upsert("ban-2", later, person="Banned")
    client.sync()
    alerts = client.alerts(seconds=90)
    client.sight("frame", later, camera="gate")
    seen = [next(alerts).match for _ in range(2)]
    assert {(match.id, match.tags["watchlist"]) for match in seen} == {("ban-2", "door"), ("ban-2", "shop")}
    assert "similarity 1.0000" in gallery.run("alerts", "--since", "1h", "--count", 1).stdout

    def shown():
        rows = as_json(gallery, "watchlist", "show")
        return [(row["watchlist"], row["id"]) for row in rows if row["person"] == "Banned"]

    assert "nobody is on a list" in gallery.run("watchlist", "remove", "Banned", "--list", "dor", status=1).stderr
    gallery.run("watchlist", "remove", "Banned", "--list", "door")
    assert shown() == [("shop", "ban-1"), ("shop", "ban-2")]
    gallery.run("delete", "ban-1", "ban-2")
    assert shown() == [("shop", None)]
    receipt = as_json(gallery, "erase", "Banned")
    assert (receipt["faces"], receipt["watchlists"], shown()) == ([], ["shop"], [])
    assert "no face has the name" in gallery.run("watchlist", "add", "Banned", status=1).stderr


def test_the_client_watches_by_face_or_by_name(client):
    client.publish(
        {"id": f"w{at}", "vector": face, "person": (at and "Wes") or None} for at, face in enumerate(new_faces(3))
    )
    client.watch("w0", "a")
    client.watch("w1", "a")
    client.watch(person="Wes", watchlist="b")
    assert standing(client, "w0", "w2") == {"w0": (None, ["a"]), "w2": ("Wes", ["a", "b"])}
    watched = {(each.person, each.id): each.watchlists for each in client.watchlists()}
    assert (watched[None, "w0"], watched["Wes", None]) == (["a"], ["a", "b"])
    client.unwatch("w2", "a")
    client.unwatch("w0")
    assert standing(client, "w0", "w1") == {"w0": (None, []), "w1": ("Wes", ["b"])}
    client.unwatch(person="Wes")
    assert standing(client, "w1") == {"w1": ("Wes", [])}
    with pytest.raises(errors.BadField, match="either"):
        client.watch("w1", person="Wes")
    with pytest.raises(errors.BadField, match="send `unwatch`"):
        client.watch("w1", None)


def test_rename_merges_and_update_changes_fields(gallery, client):
    for name, face in zip(("Rob", "Robert"), new_faces(2), strict=True):
        client.upsert(name, face, person=name, camera="door", ref="old")
    client.watch(person="Rob")
    client.update("Rob", ref="new", clear=["camera"])
    client.flush()
    assert "merged with the 1" in gallery.run("rename", "Rob", "Robert").stdout
    gallery.run("update", "Robert", "--tag", "site=north", "--clear", "ref")
    assert as_json(gallery, "people", "--prefix", "Rob") == [
        {"person": "Robert", "faces": 2, "watchlists": ["default"]}
    ]
    listed = as_json(gallery, "people", "Robert")
    assert [(row["camera"], row["ref"], row["tags"].get("site")) for row in listed] == [
        (None, "new", None),
        ("door", None, "north"),
    ]
    assert "no face has the name" in gallery.run("rename", "Rob", "Bob", status=1).stderr
    assert "needs one of" in gallery.run("update", "Rob", status=1).stderr


def test_verify_says_yes_no_or_unknown(gallery, client, file_of):
    _, (_, same) = store_visitor(client, "Vera", 1)
    (other,) = new_faces()
    yes, no = client.verify("Vera", same), client.verify("Vera", other)
    assert (bool(yes), bool(no), yes.id, no.id) == (True, False, "Vera", "Vera")
    assert yes.distance < yes.max_distance == 0.3 < no.distance
    assert (yes.similarity, yes.min_similarity) == pytest.approx((1 - yes.distance, 0.7), abs=1e-6)
    assert not client.verify("Vera", same, min_similarity=0.99999)
    assert " yes " in gallery.run("verify", "Vera", file_of(same)).stdout
    assert [row["verified"] for row in as_json(gallery, "verify", "Vera", file_of(same, other), status=4)] == [
        True,
        False,
    ]
    gallery.run("verify", "Vera", file_of(other), "--min-similarity", -1)
    assert "no face has the name" in gallery.run("verify", "Vero", file_of(same), status=1).stderr


def test_a_persons_export_holds_all_about_them_and_nothing_else(gallery, client, tmp_path):
    _, (own, visit) = store_visitor(client, "Zoë", 1)
    client.watch(person="Zoë", watchlist="vip")
    client.sync()
    alerts = client.alerts(seconds=90)
    client.sight("zoe-seen", visit, camera="lobby")
    next(alerts)
    gallery.run("people", "Zoe\u0308", "--export", path := tmp_path / "zoe.json")
    data = json.loads(path.read_bytes())
    (face,) = data["faces"]
    assert (data["person"], data["watchlists"], face["ref"]) == ("Zoë", ["vip"], "s3://Zoë")
    assert np.array_equal(np.float32(face["vector"]), own)
    assert [alert["sighting"]["camera"] for alert in data["alerts"]] == ["lobby"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_persons_export_has_no_alert_about_whoever_had_that_id_before(gallery, client, tmp_path):
    def alert_on(vector, sighting):
        alerts = client.alerts(seconds=60)
        client.sight(sighting, vector)
        next(alert for alert in alerts if alert.sighting.id == sighting)

    earlier, later = new_faces(2)
    client.apply([{"id": "track 7", "vector": earlier, "person": "Earlier", "tags": {"watchlist": "banned"}}])
    alert_on(earlier, "of the earlier")
    client.apply([{"id": "track 7", "vector": later, "replace": True, "tags": {"watchlist": "unknown"}}])
    alert_on(later, "of the later")
    gallery.run("label", "track 7", "--person", "Later")
    gallery.run("people", "Later", "--export", path := tmp_path / "later.json")
    assert [alert["sighting"]["id"] for alert in json.loads(path.read_text())["alerts"]] == ["of the later"]


def test_erase_with_nobody_to_ask_stops_if_unnamed_visits_match(gallery, client):
    ids, _ = store_visitor(client, "Una")
    refusal = gallery.run("erase", "Una", "--yes", status=1)
    assert "--similar" in refusal.stderr and "--named-only" in refusal.stderr and not refusal.stdout
    assert "neither y nor n" in gallery.run("erase", "Una", "--similar", input="Next Name\n", status=1).stderr
    assert list(standing(client, *ids)) == ids
    gallery.run("erase", "Una", "--named-only")
    assert list(standing(client, *ids)) == ids[1:]


def test_erase_asks_at_a_terminal(gallery, client, monkeypatch):
    ids, _ = store_visitor(client, "Tess")
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda stream: stream.name == "<stdin>")
    assert "Also erase these 2 unnamed faces?" in gallery.run("erase", "Tess", input="y\n").stderr
    assert standing(client, *ids) == {}


@pytest.mark.parametrize("is_terminal", [True, False])
def test_input_that_ends_while_erase_asks_erases_nothing(gallery, client, is_terminal):
    ids, _ = store_visitor(client, person := f"Cora {is_terminal}")
    ours, theirs = os.openpty() if is_terminal else os.pipe()[::-1]
    command = [sys.executable, "-m", "faceleaf", "erase", person, "--similar"]
    with subprocess.Popen(command, stdin=theirs, stderr=subprocess.PIPE, env=os.environ | gallery.env) as erase:
        os.close(theirs)
        with os.fdopen(ours, "wb", buffering=0) as keyboard:
            shown = b""
            while b"[y/N]" not in shown:
                more = erase.stderr.read1()
                assert more, shown
                shown += more
            if is_terminal:
                keyboard.write(b"\x04")
                erase.wait(60)
        assert erase.wait(60) == 1
    assert list(standing(client, *ids)) == ids


def test_a_face_that_is_labelled_while_erase_asks_is_kept(gallery, client):
    ids, (_, taken, _) = store_visitor(client, "Mia")

    class SlowAnswer(io.BytesIO):
        def read1(self, size):
            client.label("Mia 2", "Maya")
            client.flush()
            return super().read1(size)

    receipt = as_json(gallery, "erase", "Mia", "--similar", input=SlowAnswer(b"y\n"))
    assert ([face["id"] for face in receipt["faces"]], receipt["kept"]) == (ids[:2], ["Mia 2"])
    assert standing(client, *ids) == {"Mia 2": ("Maya", [])}
    client.upsert("again", taken)
    assert [rejection.code for rejection in client.sync()] == ["erased"]


def test_erase_takes_more_similar_faces_than_a_reply_holds_and_gives_a_receipt(gallery, client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_K", 3)
    monkeypatch.setattr("faceleaf.jobs.erasure._IDS_AN_EVENT", 2)
    ids, _ = store_visitor(client, "Often", 5)
    before = datetime.now(UTC)
    receipt = as_json(gallery, "erase", "Often", "--similar")
    assert (sorted(face["id"] for face in receipt["faces"]), standing(client, *ids)) == (ids, {})
    assert (receipt["faces"][0]["ref"], receipt["faces"][1]["similarity"] > 0.7) == ("s3://Often", True)
    assert before <= (erased_at := datetime.fromisoformat(receipt["erased_at"])) <= datetime.now(UTC)
    until = {copy["place"]: copy["until"] for copy in receipt["remaining"]}
    assert datetime.fromisoformat(until[gallery.topics.events]) - erased_at == timedelta(hours=210, minutes=5)
    assert until["exports"] is None and "index" not in until  # so few faces train none


def test_search_says_that_a_name_is_unknown(gallery, client):
    client.upsert("known", new_faces()[0], person="Known", camera="lobby-2")
    client.sync()
    for flag, name in (("--person", "Known"), ("--camera", "lobby-2")):
        assert f"unknown {flag[2:]} 'typo'" in gallery.run("search", "--id", "known", flag, "typo", status=1).stderr
        mixed = gallery.run("search", "--id", "known", flag, "typo", flag, name, "--max-staleness-ms", 20_000)
        assert ("'typo'" in mixed.stderr, name in mixed.stderr, "Known" in mixed.stdout) == (True, False, True)
    assert "unknown tag a=b" in gallery.run("search", "--id", "known", "--tag", "a=b").stderr


@pytest.mark.parametrize("command", ["delete", "erase"])
def test_a_face_stored_by_a_broker_whose_clock_is_ahead_is_gone_when_the_command_succeeds(gallery, client, command):
    topic, name = gallery.topics.events, f"ahead {command}"
    partition = next(each for each in (1, 2) if each != partition_for(name.encode(), 3))

    def set_clock(kind):
        def is_set():
            sent = gallery.producer.send(topic, b"[]", partition=partition, timestamp_ms=past).get(60)
            return (sent.timestamp == past) == (kind == "CreateTime")

        past, change = int(time.time() - 60) * 1000, {"message.timestamp.type": kind}
        gallery.kafka_admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, change)])
        wait_for(is_set)

    set_clock("CreateTime")
    ahead_ms = int(time.time() * 1000) + 1500
    gallery.send({"id": name, "vector": new_faces()[0].tobytes(), "person": name}, partition, timestamp_ms=ahead_ms)
    set_clock("LogAppendTime")
    gallery.run(command, name)
    assert standing(client, name) == {}


def test_readers_of_the_gallery_wait_for_ingest_or_fail_as_stale(gallery, new_gallery, monkeypatch):
    with current_client(gallery.settings) as client:
        client.upsert("fresh", new_faces()[0], person="Fresh")
        client.watch(person="Fresh", watchlist="latest")
        client.flush()
        assert [face.id for block in blocks_of(current_store(gallery.settings), "Fresh") for face in block.faces()] == [
            "fresh"
        ]
        assert "latest" in gallery.run("watchlist", "show").stdout

    idle = new_gallery().create(partitions=1)
    assert current_store(idle.settings).settings.dim == 16
    idle.send({"op": "watch", "person": "p", "watchlist": "x"})
    with pytest.raises(errors.Stale, match="1 records"):
        current_store(idle.settings, patience=0.1)
    monkeypatch.setattr("faceleaf.jobs.editing._TIMEOUT_SECONDS", 0.1)
    assert "faceleaf serve" in idle.run("watchlist", "show", status=1).stderr
