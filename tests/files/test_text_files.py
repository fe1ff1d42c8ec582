"""CSV, TSV and JSON as people really save them: each gives the clean file's faces, or a message with the cause."""

import base64
import gzip
import json
import re
import unicodedata
from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from faceleaf.errors import BadInput, TooLarge
from faceleaf.files import Reading, json_document, json_files, load_faces, read_faces

HEADER = "id,person,seen_at,v0,v1,v2\n"
ROWS = "007,José Núñez,2024-03-05T14:30:00Z,0.5,-0.25,1.0\n008,,2024-03-16T09:00:00Z,-1.5,0.125,2.0\n"
CLEAN = HEADER + ROWS
VECTORS = [[0.5, -0.25, 1.0], [-1.5, 0.125, 2.0]]
FIELDS = [{"id": "007", "person": "José Núñez", "seen_at": 1709649000000}, {"id": "008", "seen_at": 1710579600000}]
FACES = [{**fields, "vector": vector} for fields, vector in zip(FIELDS, VECTORS, strict=True)]
JSON_LINES = "".join(json.dumps(face) + "\n" for face in FACES)


def with_list_column(printed):
    rows = (line.rsplit(",", 3)[0] for line in ROWS.splitlines())
    cells = (f'{row},"{printed(np.array(vector, np.float32))}"\n' for row, vector in zip(rows, VECTORS, strict=True))
    return "id,person,seen_at,embedding\n" + "".join(cells)


SAME_AS_CLEAN = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas.csv": CLEAN.replace(",", ";").replace(".", ","),
    "mark and CRLF.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac.csv": CLEAN.replace("\n", "\r"),
    "header case.csv": "ID,Person,Seen At,V0,V1,V2\n" + ROWS,
    "header spaces.csv": HEADER.replace(",", " ,") + ROWS,
    "spaces after commas.csv": CLEAN.replace(",", ", "),
    "index column.csv": "," + HEADER + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS.splitlines())),
    "empty rows.csv": "\n" + HEADER + ",,,,,\n\n" + ROWS + "  \n,,,,,\n",
    "title.csv": "sep=,\nFace embeddings, March 2024\nExported,2024-04-01\n\n" + CLEAN,
    "trailing separator.csv": HEADER + ROWS.replace("\n", ",\n"),
    "joined.csv": CLEAN.replace("008", HEADER + "008"),
    "plain numbers as names.csv": "id,person,seen_at,0,1,2\n" + ROWS,
    "columns out of order.csv": re.sub(r"(?m),([^,]*),([^,\n]*)$", r",\2,\1", CLEAN),
    "kept as text.csv": CLEAN.replace("007", '="007"'),
    "decomposed accents.csv": unicodedata.normalize("NFD", CLEAN).replace(" ", "\xa0"),
    "minus sign.csv": CLEAN.replace(",-", ",\u2212"),
    "offset.csv": CLEAN.replace("T14:30:00Z", " 20:00:00+05:30").replace("2024-03-16", "2024/03/16"),
    "epoch.csv": CLEAN.replace("2024-03-05T14:30:00Z", "1709649000000.0"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "JSON list.csv": with_list_column(np.ndarray.tolist),
    "NumPy print.csv": with_list_column(str),
    "NumPy repr.csv": with_list_column(repr),
    "NumPy scalars.csv": with_list_column(list),
    "base64.csv": with_list_column(lambda vector: base64.b64encode(vector).decode()),
    "lines.jsonl": JSON_LINES,
    "mark and empty lines.ndjson": "\ufeff\n" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "document.json": json.dumps(FACES, indent=2),
    "one-line document.jsonl": json.dumps(FACES),
    "nulls.jsonl": JSON_LINES.replace('"008"', '"008", "person": null, "quality": NaN'),
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
@pytest.mark.parametrize("dim", [3, None])
def test_gives_the_clean_files_faces(saved, name, dim):
    faces = load_faces(saved(name, SAME_AS_CLEAN[name]), dim)
    assert (faces.bad, faces.vectors.tolist(), faces.fields) == ([], VECTORS, FIELDS)


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-0.25,1\n-1.5,0.125,2\n",
        "0,5;-0,25;1\n-1,5;0,125;2\n",
        "# from savetxt\n5.0e-01 -2.5e-01 1.0e+00\n-1.5e+00 1.25e-01 2.0e+00\n",
        "0,1,2\n0.5,-0.25,1\n-1.5,0.125,2\n",
        ",0,1,2\n0,0.5,-0.25,1\n1,-1.5,0.125,2\n",
        "v0 v1 v2\n0.5 -0.25 1\n-1.5 0.125 2\n",
    ],
)
def test_nothing_but_vectors(saved, text):
    faces = load_faces(saved("bare.txt", text), 3)
    assert (faces.bad, faces.vectors.tolist(), faces.fields) == ([], VECTORS, [{}, {}])


@pytest.mark.parametrize("first", ["0.5,n/a,1", "0.5,,1", "0.5,1"])
def test_a_bad_first_row_without_a_header_is_one_bad_row(saved, first):
    faces = load_faces(saved("bare.csv", f"{first}\n0.5,-0.25,1\n-1.5,0.125,2\n"), 3)
    assert ([bad.row for bad in faces.bad], faces.vectors.tolist()) == ([1], VECTORS)


@pytest.mark.parametrize(
    ("old", "new", "reading"),
    [
        ("14:30:00Z", "15:30:00", Reading(timezone=ZoneInfo("Europe/Paris"))),
        ("2024-03-05T14:30:00Z", "05/03/2024 14:30", Reading(timezone=UTC, time_format="%d/%m/%Y %H:%M")),
        ("008,,", "008,NA,", Reading(missing=["NA"])),
        ("008,,", "008,-1,", Reading(missing=["-1"])),
    ],
)
def test_what_is_ambiguous_needs_a_flag(saved, old, new, reading):
    path = saved("a.csv", CLEAN.replace(old, new))
    (bad,) = load_faces(path).bad
    assert re.search("--(timezone|time-format|missing)", bad.cause)
    assert load_faces(path, reading=reading).fields == FIELDS


def test_another_encoding_needs_a_flag(saved):
    for encoding in ("cp1252", "utf-16"):
        path = saved("a.csv", CLEAN.encode(encoding))
        with pytest.raises(BadInput, match="--encoding"):
            load_faces(path)
        assert load_faces(path, reading=Reading(encoding=encoding)).fields == FIELDS


def test_an_unknown_column_is_noted_and_can_be_chosen(saved):
    path = saved("a.csv", CLEAN.replace("person", "Employee"))
    assert "'Employee'" in load_faces(path).notes[0]
    assert load_faces(path, reading=Reading({"person": "employee"})).fields == FIELDS
    assert load_faces(path, reading=Reading({"person": "id"})).fields[1] == {"person": "008", "seen_at": 1710579600000}


@pytest.mark.parametrize(
    ("people", "expected"),
    [(["12.0", "", "7.0"], ["12", None, "7"]), (["2.0", "2.1", "2.10"],) * 2, (["007", "1e5", "TRUE"],) * 2],
)
def test_names_stay_text_unless_a_whole_column_was_turned_into_floats(saved, people, expected):
    path = saved("a.csv", "person,v0,v1\n" + "".join(f"{person},0.5,1\n" for person in people))
    assert load_faces(path).column("person") == expected


def test_a_name_in_the_last_batch_is_read_like_those_before(saved):
    cameras = ["2.0", "2.1"] * 2048 + ["2.0"]
    path = saved("a.csv", "camera,v0,v1\n" + "".join(f"{camera},0.5,1\n" for camera in cameras))
    assert load_faces(path).column("camera") == cameras


@pytest.mark.parametrize("cell", ['"{""site"": ""north"", ""floor"": 2}"', "site=north;floor=2"])
def test_tags(saved, cell):
    faces = load_faces(saved("a.csv", f"tags,tag.shift,v0,v1\n{cell},late,0.5,1\n"))
    assert faces.fields == [{"tags": {"site": "north", "floor": "2", "shift": "late"}}]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("9,x,,0.5,oops,1", "number 2 of the vector is 'oops'"),
        ("9,x,,0.5,,1", "number 2 of the vector is empty"),
        ("9,x,,0.5,nan,1", "NaN"),
        ("9,x,,0.5,1e300,1", "Inf"),
        ('9,x,,0.5,"1,250",1', "group thousands"),
        ("9,x,,0.5,1", "6 columns, and this row 5"),
        ("9,Lee, Ann,,0.5,1,1", "needs quotation marks"),
        ('9,"x"y,,0.5,1,1', "quotation mark"),
        (",x,,0.5,1,1", "`id` is empty"),
        ("1.23457E+15,x,,0.5,1,1", "spreadsheet has rounded"),
        ("9,x,1709649000,0.5,1,1", "seconds"),
        ("9,x,45356.6,0.5,1,1", "count of days"),
        ("9,x,2024-10-27 02:30,0.5,1,1", "clocks changed"),
        ("Total,,,0.5,1,1", "totals"),
    ],
)
def test_a_bad_row_names_its_line_and_spoils_no_other(saved, row, cause):
    path = saved("a.csv", CLEAN.replace("008", f"\n{row}\n008"))
    faces = load_faces(path, 3, Reading(timezone=ZoneInfo("Europe/Paris")))
    assert (faces.rows, faces.fields, faces.vectors.tolist()) == ([2, 5], FIELDS, VECTORS)
    assert [bad.row for bad in faces.bad] == [4] and cause in faces.bad[0].cause


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "9", "vector": [1, 2', "not valid JSON"),
        ('{"id": "9"}', "found no vector"),
        ('{"vector": [1, 2, null]}', "number 3"),
        ('{"vector": [1, 2, true]}', "number 3"),
        ('{"vector": [[1, 2, 3], [4, 5, 6]]}', "2 vectors"),
        ('{"vector": "[0.1 0.2 ... 0.9]"}', "cut short"),
        ('{"vector": [1, 2, 3], "id": 1.5}', "float"),
        ('{"vector": [1, 2, 3], "quality": Infinity}', "`quality` is inf"),
        ('{"vector": [1, 2, 3], "op": "delete"}', "only faces to add"),
        ("[" * 100_000, "nested too deeply"),
        ("12", "object or list"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_json_line_spoils_no_other(saved, line, cause):
    faces = load_faces(saved("a.jsonl", JSON_LINES.replace("\n", f"\n{line}\n", 1)), 3)
    assert (faces.rows, faces.fields) == ([1, 3], FIELDS)
    assert [bad.row for bad in faces.bad] == [2] and cause in faces.bad[0].cause


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", HEADER, "no faces"),
        ("a.csv", ROWS, "no header"),
        ("a.csv", "id,person\n1,ann\n", "no vector"),
        ("a.csv", "v0,v1\n0.5,1\n", "2 columns of numbers, but the gallery's dimension is 3"),
        ("a.csv", "v0,v1,v3\n0.5,1,1\n", "lack number 2"),
        ("a.csv", "ID,id,v0,v1,v2\na,b,0.5,1,1\n", "could each be `id`"),
        ("a.csv", "0,1,2\n5,6,7\n", "a header or a vector"),
        ("a.csv.gz", CLEAN, "damaged"),
        ("a.json", json.dumps(FACES, indent=2)[:-5], "not valid JSON"),
        ("a.xlsx", "PK", "save the sheet as CSV"),
    ],
)
def test_a_fault_of_the_whole_file_is_named(saved, name, content, cause):
    with pytest.raises(BadInput, match=f"^{name}: .*{cause}"):
        load_faces(saved(name, content), 3)


@pytest.fixture(params=[70, 97, 256])
def small_window(request, monkeypatch):
    """So that a window ends inside every kind of token, and a small file is past the limit on one value."""
    for module in json_document, json_files:
        monkeypatch.setattr(module, "WINDOW", request.param)
    monkeypatch.setattr(json_document, "LONGEST_LINE", 1000)


MANY = [{"id": f'"{row}" é' + "x" * (row % 90), "vector": [row, 1e-5, -0.5], "quality": np.nan} for row in range(300)]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_may_be_longer_than_what_is_held_at_once(saved, small_window, indent):
    faces = load_faces(saved("a.json", json.dumps(MANY, indent=indent)), 3)
    assert (faces.ids, faces.bad) == ([face["id"] for face in MANY], [])
    assert faces.vectors[:, 0].tolist() == list(range(300))
    with pytest.raises(TooLarge, match="one array of faces"):
        load_faces(saved("a.json", json.dumps({"rows": MANY}, indent=indent)), 3)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("damage", [("[250", "[x"), ("NaN", "NaN}{")])
def test_a_fault_deep_in_a_json_array_is_placed_as_in_the_whole_text(saved, small_window, indent, damage):
    text = json.dumps(MANY, indent=indent).replace("[\n      250", "[250")
    text = damage[1].join(text.rsplit(damage[0], 1))
    with pytest.raises(json.JSONDecodeError) as whole:
        json.loads(text)
    with pytest.raises(BadInput, match=rf"line {whole.value.lineno}, character {whole.value.colno}\)"):
        load_faces(saved("a.json", text), 3)


def test_the_first_faces_of_a_json_array_come_before_its_end_is_read(saved):
    path = saved("a.json", json.dumps([{"vector": [0.123456789] * 512}] * 2000))
    assert next(read_faces(path, 512)).done < 0.7
