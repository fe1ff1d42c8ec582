"""`faceleaf import` and `faceleaf search`, against one real worker."""

import csv
import io
import json
import time
from itertools import count

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from faceleaf.client import Client
from faceleaf.client.pacing import Pace
from tests.harness import random_faces, wait_for

MODEL = ("--model", "m1")
_seeds = count(1)


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(dim=16, model="m1", max_distance=0.01, min_quality=0.5)
    gallery.serve()
    return gallery


def fresh(count):
    return random_faces(count, seed=next(_seeds))


def json_lines(faces):
    return "".join(json.dumps(face, default=np.ndarray.tolist) + "\n" for face in faces)


def found(gallery, *arguments, status=0):
    answers = json.loads(gallery.run("search", *arguments, "--json", status=status).stdout)
    return {answer["query"]: [match["id"] for match in answer["matches"]] for answer in answers}


def test_faces_can_be_found_when_import_returns_and_a_second_import_adds_nothing(gallery, tmp_path):
    vectors, before = fresh(1500), len(gallery.stored())
    np.savez(path := tmp_path / "a.npz", vectors=vectors, id=[f"a{row}" for row in range(1500)], person=range(1500))
    for counts in ("new: 1,500; changed: 0; unchanged: 0", "new: 0; changed: 0; unchanged: 1,500"):
        assert gallery.run("import", path, *MODEL).stdout == f"faces imported: 1,500\n{counts}\n"
        stored = gallery.stored()
        assert len(stored) == before + 1500
    assert stored["a7"][0].person == "7"
    np.save(queries := tmp_path / "queries.npy", vectors[[1499, 0]])
    assert found(gallery, queries, *MODEL) == {"1": ["a1499"], "2": ["a0"]}


def test_files_without_ids_neither_overwrite_each_other_nor_pile_up(gallery, tmp_path):
    first, second, before = fresh(20), fresh(30), len(gallery.stored())
    first[5] = first[4]
    for folder, vectors in (("monday", first), ("tuesday", second)):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "faces.npy", vectors)
        gallery.run("import", tmp_path / folder / "faces.npy", *MODEL)
    assert len(gallery.stored()) == before + 50

    parquet.write_table(pa.table({"embedding": first[::-1].tolist()}), reordered := tmp_path / "other.parquet")
    gallery.run("import", reordered, tmp_path / "monday" / "faces.npy", *MODEL)
    assert len(gallery.stored()) == before + 50


def test_each_bad_row_is_reported_with_its_cause_whoever_finds_it(gallery, saved):
    v = fresh(10)
    faces = [
        {"id": "b-good", "vector": v[0]},
        {"id": "b-short", "vector": v[1][:3]},
        {"id": "b-zero", "vector": v[2] * 0},
        {"id": "b-blurred", "vector": v[3], "quality": 0.1},
        {"id": "b-other", "vector": v[4], "model": "m2"},
        {"id": "b-good", "vector": v[5]},
        {"id": "b" * 300, "vector": v[6]},
        {"id": "b-seconds", "vector": v[7], "seen_at": 1_700_000_000},
        {"id": "b-expired", "vector": v[8], "expires_at": "2020-01-01T00:00:00Z"},
        {"id": "b-good", "vector": v[0]},
        {"id": "b-last", "vector": v[9]},
    ]
    causes = ["3 numbers", "zeros", "minimum", "'m2'", "earlier row", "300 characters", "seconds", "has passed"]
    path = saved("b.jsonl", json_lines(faces))
    result = gallery.run("import", path, *MODEL, status=3)
    assert result.stdout.splitlines()[0] == "faces imported: 2; rows that repeat another: 1; bad rows left out: 8"
    lines = [line for line in result.stderr.splitlines() if line.startswith("b.jsonl")]
    for row, cause, line in zip(range(2, 10), causes, lines, strict=True):
        assert line.startswith(f"b.jsonl, row {row}: ") and cause in line
    stored = gallery.stored()
    assert {face_id for face_id in stored if face_id.startswith(("b-", "b" * 30))} == {"b-good", "b-last"}
    assert found(gallery, saved("q.jsonl", json_lines([v[0]])), *MODEL) == {"1": ["b-good"]}

    report = json.loads(gallery.run("import", path, *MODEL, "--json", status=3).stdout)
    assert (report["faces"], [bad["row"] for bad in report["bad_rows"]]) == (2, list(range(2, 10)))
    listed = csv.DictReader(io.StringIO(gallery.run("import", path, *MODEL, "--csv", status=3).stdout))
    assert [bad["cause"] for bad in listed] == [bad["cause"] for bad in report["bad_rows"]]


def test_a_fault_in_every_row_takes_one_line(gallery, tmp_path):
    np.save(path := tmp_path / "c.npy", fresh(100))
    result = gallery.run("import", path, status=3)
    assert "c.npy, rows 1 to 100: the gallery is for the model 'm1'" in result.stderr
    assert result.stderr.count("--model") == 1


def test_a_dry_run_stores_nothing_and_flags_add_to_each_face(gallery, saved):
    path = saved("d.jsonl", json_lines([{"id": "007", "vector": fresh(1)[0], "tags": {"site": "north"}}]))
    flags = *MODEL, "--id-prefix", "d/", "--tag", "shift=late"
    assert gallery.run("import", path, *flags, "--dry-run").stdout == "faces fit to import: 1\n"
    assert "d/007" not in gallery.stored()
    gallery.run("import", path, *flags)
    assert gallery.stored()["d/007"][0].tags == {"site": "north", "shift": "late"}


def test_a_file_that_breaks_off_keeps_its_first_rows_and_says_so(gallery, tmp_path):
    np.save(path := tmp_path / "e.npy", fresh(5000))
    path.write_bytes(path.read_bytes()[:-100])
    before = len(gallery.stored())
    result = gallery.run("import", path, *MODEL, status=1)
    assert "cut short" in result.stderr and "at least 4,096 faces" in result.stderr
    assert len(gallery.stored()) == before + 4096


def test_import_waits_for_each_window_and_tells_the_pace_how_long(gallery, tmp_path, monkeypatch):
    waits, backlog, publish, sync = [], [0], Client.publish, Client.sync

    def counted_publish(self, events, **options):
        events = list(events)
        backlog[-1] += len(events)
        publish(self, events, **options)

    def slow_sync(self, timeout):
        time.sleep(0.1)
        rejections = sync(self, timeout)
        backlog.append(0)
        return rejections

    monkeypatch.setattr(Client, "publish", counted_publish)
    monkeypatch.setattr(Client, "sync", slow_sync)
    monkeypatch.setattr(Pace, "waited", lambda _, seconds: waits.append(seconds))
    np.save(path := tmp_path / "f.npy", fresh(1000))
    gallery.run("import", path, *MODEL)
    assert backlog == [256, 256, 256, 232, 0]
    assert len(waits) == 4 and min(waits) >= 0.1


@pytest.mark.parametrize("rows_a_second", [2_000, 20_000, 1_000_000])
@pytest.mark.parametrize("round_trip", [0.005, 0.4])
def test_the_pace_settles_where_the_lag_is_under_any_max_staleness(rows_a_second, round_trip):
    pace = Pace(round_trip)
    for _ in range(20):
        lag = pace.rows / rows_a_second
        assert lag < 0.5
        pace.waited(round_trip + lag)
    assert pace.rows >= min(rows_a_second / 5, 32_768)


def test_without_a_worker_import_says_so_and_sends_nothing(new_gallery, tmp_path):
    idle = new_gallery().create()
    np.save(path := tmp_path / "g.npy", fresh(3))
    assert "faceleaf serve" in idle.run("import", path, "--timeout", 0.2, status=1).stderr
    assert not idle.records(idle.topics.events)


@pytest.fixture(scope="module")
def lookalikes(gallery, tmp_path_factory):
    """Four faces in order of their distance from the first."""
    base, step = fresh(2)
    details = [
        {"person": "ann", "camera": "door", "seen_at": "2024-03-05T09:00:00Z", "tags": {"site": "north"}},
        {"person": "ann", "camera": "gate", "seen_at": "2024-03-05T23:30:00Z"},
        {"person": "=cmd()\x1b[2J", "camera": "door", "seen_at": "2024-03-06T09:00:00Z", "ref": "a.jpg"},
        {},
    ]
    faces = [{"id": f"s{n}", "vector": base + 0.02 * n * step, **each} for n, each in enumerate(details)]
    (path := tmp_path_factory.mktemp("search") / "s.jsonl").write_text(json_lines(faces))
    gallery.run("import", path, *MODEL)
    return base


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--recall 0.999", "0123"),
        ("-k 2 --exact", "01"),
        ("--max-distance 0.00001", "0"),
        ("--min-similarity 0.99999", "0"),
        ("--by person", "02"),
        ("--camera gate --camera yard", "1"),
        ("--person ann --leaves 1000", "01"),
        ("--unnamed", "3"),
        ("--named --tag site=north", "0"),
        ("--since 2024-03-05T12:00:00Z --until 1709769600000", "12"),
        ("--since 2024-03-03", "012"),
        ("--until 2024-03-05 --timezone UTC", "01"),
        ("--until 2024-03-05 --timezone Europe/Paris", "0"),
    ],
)
def test_search_options_and_filters(gallery, lookalikes, flags, expected):
    assert found(gallery, "--id", "s0", *flags.split()) == {"s0": [f"s{n}" for n in expected]}


def test_no_cut_off(gallery, lookalikes):
    assert len(found(gallery, "--id", "s0", "--max-distance", "inf", "-k", 4, "--camera", "door")["s0"]) == 2
    (answer,) = json.loads(gallery.run("search", "--id", "s0", "--max-distance", "inf", "--json").stdout)
    assert answer["max_distance"] is None


def test_every_query_appears_in_each_output_and_text_stays_text(gallery, lookalikes, saved):
    queries = [{"id": "007", "vector": lookalikes}, {"id": "bad", "vector": [1]}, {"id": "x", "vector": -lookalikes}]
    arguments = "search", saved("q.jsonl", json_lines(queries)), *MODEL
    table = gallery.run(*arguments, status=3)
    assert "q.jsonl, row 2: " in table.stderr
    assert "\x1b" not in table.stdout and "(no match within distance 0.01)" in table.stdout.splitlines()[-1]

    rows = list(csv.DictReader(io.StringIO(gallery.run(*arguments, "--csv", status=3).stdout)))
    assert [(row["query"], row["id"]) for row in rows] == [*(("007", f"s{n}") for n in range(4)), ("x", "")]
    assert (rows[2]["person"], rows[2]["seen_at"]) == ("'=cmd()\\x1b[2J", "2024-03-06T09:00:00Z")

    answers = json.loads(gallery.run(*arguments, "--json", status=3).stdout)
    assert answers[0]["matches"][2]["person"] == "=cmd()\x1b[2J"
    assert (answers[1]["query"], answers[1]["matches"], answers[1]["max_distance"]) == ("x", [], 0.01)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "give a file"),
        ("--id nobody", "no face has the id 'nobody'"),
        ("--id s0 --after 0:999999999 --timeout 2", "`after`"),
        ("--id s0 --sheet out.png", "needs a photo"),
        ("--id s0 --tag site", "KEY=VALUE"),
        ("--id s0 --since 05/03/2024", "ISO 8601"),
        ("--id s0 --since 2025-01-01T00:00Z --until 2024-01-01T00:00Z", "later than"),
        ("--id s0 --max-distance 0.1 --min-similarity 0.9", "only one"),
        ("--id s0 --max-distance nan", "max_distance"),
        ("--id s0 --min-similarity nan", "min_similarity"),
        ("--id s0 --timezone Mars", "zone's name"),
        ("--id s0 --encoding base64", "not an encoding"),
        ("--id s0 --column colour=x", "not one of"),
    ],
)
def test_mistakes_are_named(gallery, lookalikes, flags, cause):
    result = gallery.run("search", *flags.split(), status=None)
    assert result.exit_code in (1, 2) and not result.stdout
    assert cause in result.stderr or ("--after" in flags and "no reply" in result.stderr)


def test_a_gallery_without_a_model_is_warned_of_and_no_command_drops_the_model_that_a_file_names(new_gallery, tmp_path):
    loose, strict, create = new_gallery(), new_gallery(), ("create", "--dim", 16, "--metric", "l2", "--max-distance", 1)
    assert "--model" not in strict.run(*create, *MODEL).stderr
    assert "without --model" in loose.run(*create).stderr
    loose.serve()
    (face,) = fresh(1)
    (plain := tmp_path / "plain.jsonl").write_text(json_lines([{"id": "a", "person": "Ann", "vector": face}]))
    (mixed := tmp_path / "mixed.jsonl").write_text(json_lines({"vector": face, "model": name} for name in ("m1", "m2")))
    loose.run("import", plain, *MODEL)
    wait_for(lambda: "'m2'" in loose.run("search", plain, "--model", "m2", status=None).stderr)

    for command in (["search"], ["verify", "Ann"], ["exclusions", "find"], ["calibrate", "--probes"]):
        for file in ([plain, "--model", "m2"], [mixed]):
            assert "the model 'm1', and this one is from 'm2'" in loose.run(*command, *file, status=1).stderr
    assert found(loose, plain) == found(loose, plain, *MODEL) == {"a": ["a"]}
