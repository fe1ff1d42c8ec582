"""Files as vector databases, face libraries, pandas and `print` write them."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from faceleaf.errors import BadInput
from faceleaf.files import Reading, load_faces

A, B, C = [0.5, -0.25, 1.0], [-1.5, 0.125, 2.0], [0.75, 0.5, -1.0]
PAIRS = ("a", "ann", A), ("b", "bo", B)
FIELDS = [{"id": "a", "person": "ann"}, {"id": "b", "person": "bo"}]
ROWS = [{"id": face_id, "person": person, "vector": vector} for face_id, person, vector in PAIRS]


def read(path, dim=3, **columns):
    faces = load_faces(path, dim, Reading(columns))
    assert faces.bad == []
    return faces.vectors.tolist(), faces.fields


def each(shape):
    return [shape(*pair) for pair in PAIRS]


EXPORTS = {
    "under a key": {"count": 2, "rows": ROWS},
    "numbers as text": {"rows": [row | {"vector": list(map(str, row["vector"]))} for row in ROWS]},
    "Qdrant": {"result": {"points": each(lambda i, p, v: {"id": i, "payload": {"person": p}, "vector": v})}, "time": 1},
    "named vector": each(lambda i, p, v: {"id": i, "person": p, "vector": {"face": v}}),
    "Pinecone": {"vectors": {i: {"id": i, "values": v, "metadata": {"person": p}} for i, p, v in PAIRS}},
    "Pinecone upsert": {"vectors": each(lambda i, p, v: {"id": i, "values": v, "metadata": {"person": p}})},
    "Elasticsearch": {"hits": {"hits": each(lambda i, p, v: {"_id": i, "_source": {"person": p, "face_vector": v}})}},
    "Weaviate": {"data": {"Get": {"Face": each(lambda i, p, v: {"person": p, "_additional": {"id": i, "vector": v}})}}},
    "Chroma": {"ids": ["a", "b"], "embeddings": [A, B], "metadatas": each(lambda i, p, v: {"person": p}), "uris": None},
    "MongoDB": each(lambda i, p, v: {"_id": {"$oid": i}, "person": p, "embedding": v}),
    "Float32Array": each(lambda i, p, v: {"id": i, "person": p, "descriptor": dict(enumerate(v))}),
    "faces of each person": each(lambda i, p, v: {"id": 7, "person": p, "faces": [{"id": i, "embedding": v}]}),
    "pandas columns": {name: {"4": ROWS[0][name], "9": ROWS[1][name]} for name in ROWS[0]},
    "pandas index": dict(enumerate(ROWS)),
    "pandas split": {"columns": list(ROWS[0]), "index": [0, 1], "data": PAIRS},
    "numbered fields": {"data": each(lambda i, p, v: {"id": i, "person": p, "v0": v[0], "v1": v[1], "v2": v[2]})},
    "Debezium": [{"op": "c", "before": None, "after": row, "source": {}} for row in ROWS],
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_faces(saved, name):
    compact = json.dumps(EXPORTS[name])
    for text in (compact, json.dumps(EXPORTS[name], indent=1), compact.replace("[", "[\n", 1)):
        assert read(saved("a.json", text)) == ([A, B], FIELDS)


def test_documents_in_a_row_as_jq_prints_them(saved):
    assert read(saved("a.json", "\n".join(json.dumps(row, indent=2) for row in ROWS))) == ([A, B], FIELDS)


def test_a_nested_field_is_chosen_by_its_path_in_every_format(saved, tmp_path):
    rows = each(lambda i, p, v: {"id": i, "vector": v, "info": {"who": {"name": p}}})
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    cells = "".join(f'{i},"{v}","{{""who"": {{""name"": ""{p}""}}}}"\n' for i, p, v in PAIRS)
    lines = "\n".join(map(json.dumps, rows))
    paths = (
        saved("a.json", json.dumps({"rows": rows})),
        saved("a.jsonl", lines),
        saved("a.csv", "id,vector,info\n" + cells),
    )
    for path in (*paths, tmp_path / "a.parquet"):
        assert read(path, person="info.who.name") == ([A, B], FIELDS)
    assert "'info.who.name'" in load_faces(paths[0], 3).notes[0]


@pytest.mark.parametrize(
    ("document", "columns"),
    [
        ({"ann": [A, B], "bo": [C]}, {}),
        ({"ann": [A, B], "bo": C}, {"person": "key"}),
        ({"version": 2, "embeddings": {"ann": [A, B], "bo": C}}, {}),
        ({"ann": [{"embedding": A}, {"embedding": B}], "bo": [{"embedding": C}]}, {}),
        ({"ann": {"encodings": [A, B]}, "bo": {"encodings": [C]}}, {"person": "key"}),
        ([{"label": "ann", "descriptors": [A, B]}, {"label": "bo", "descriptors": [C]}], {"person": "label"}),
        ([{"person": "ann", "vector": [A, B]}, {"person": "bo", "vector": C}], {}),
        ({"names": ["ann", "ann", "bo"], "encodings": [A, B, C]}, {"person": "names"}),
    ],
)
def test_several_vectors_for_one_name(saved, document, columns):
    people = [{"person": person} for person in ("ann", "ann", "bo")]
    assert read(saved("a.json", json.dumps(document)), **columns) == ([A, B, C], people)


def test_the_vectors_of_one_row_get_ids_of_their_own(saved, tmp_path):
    parquet.write_table(pa.table({"id": ["x"], "person": ["ann"], "vector": [[A, B]]}), tmp_path / "a.parquet")
    for path in (saved("a.csv", f'id,person,vector\nx,ann,"{[A, B]}"\n'), tmp_path / "a.parquet"):
        assert read(path) == ([A, B], [{"id": "x-1", "person": "ann"}, {"id": "x-2", "person": "ann"}])


def test_keys_can_be_ids(saved):
    assert read(saved("a.json", json.dumps({"a": A, "b": B})), id="key") == ([A, B], [{"id": "a"}, {"id": "b"}])


def test_a_bad_entry_of_a_document_is_known_by_its_place(saved):
    faces = load_faces(saved("a.json", json.dumps({"rows": [ROWS[0], {"id": "c"}, ROWS[1]]})), 3)
    assert (faces.rows, [bad.row for bad in faces.bad]) == ([1, 3], [2])


def test_columns_of_different_lengths_are_not_paired(saved):
    (bad,) = load_faces(saved("a.json", json.dumps({"ids": ["a"], "embeddings": [A, B]})), 3).bad
    assert "'ids' has 1 entries for 2 vectors" in bad.cause


def test_a_deleted_row_is_not_a_face(saved):
    lines = json.dumps(ROWS[0] | {"__deleted": "false"}), json.dumps(ROWS[1] | {"__deleted": "true"})
    table = f'vector,__deleted\n"{A}",false\n"{B}",true\n'
    for path in (saved("a.jsonl", "\n".join(lines)), saved("a.csv", table)):
        faces = load_faces(path, 3)
        assert faces.vectors.tolist() == [A] and "deleted" in faces.bad[0].cause


@pytest.mark.parametrize(
    "text",
    [
        "[array([ 0.5 , -0.25,  1.  ])]",
        "[array([ 0.5 , -0.25,\n        1.  ], dtype=float32)]",
        "(array([[ 0.5 , -0.25,  1.  ]], shape=(1, 3)),)",
        "tensor([[ 0.5000, -0.2500,  1.0000]], device='cuda:0', grad_fn=<DivBackward0>)",
        "[tensor(0.5000), tensor(-0.2500), tensor(1., dtype=torch.float64)]",
        "<tf.Tensor: shape=(3,), dtype=float32, numpy=array([ 0.5 , -0.25,  1.  ], dtype=float32)>",
        "tf.Tensor([ 0.5  -0.25  1.  ], shape=(3,), dtype=float32)",
        "array('f', [0.5, -0.25, 1.0])",
        "DenseVector([0.5, -0.25, 1.0])",
        "Float32Array(3) [ 0.5, -0.25, 1 ]",
        "[{'embedding': [0.5, -0.25, 1.0], 'facial_area': {'x': 4}, 'face_confidence': 0.9}]",
        "['0.5', '-0.25', '1.0']",
        "[[ 0.5 ]\n [-0.25]\n [ 1.  ]]",
        "(0.5, -0.25, 1.0)",
        "c(0.5, -0.25, 1)",
        "{0.5,-0.25,1}",
        "0.5\n-0.25\n1",
    ],
)
def test_a_printed_vector(saved, text):
    assert read(saved("a.csv", f'person,face_encoding\nann,"{text}"\n')) == ([A], [{"person": "ann"}])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"[array({A}), array({B})]", "2 vectors, perhaps of several people"),
        (f"[0.3, {A}]", "outside its brackets"),
        (f"[{A}, 0.3]", "outside its brackets"),
        ("[]", "empty"),
    ],
)
def test_a_printed_cell_that_is_not_one_vector(saved, text, cause):
    (bad,) = load_faces(saved("a.csv", f'person,encodings\nann,"{text}"\n'), 3).bad
    assert cause in bad.cause


@pytest.mark.parametrize(
    "text", [f"{A}\n\n,,\n{B}\n", str(np.array([A, B])), f"array({A})\narray({B},\n dtype=float32)"]
)
def test_a_file_of_printed_vectors(saved, text):
    assert read(saved("a.txt", text)) == ([A, B], [{}, {}])


@pytest.mark.parametrize(
    "text",
    [
        "# one face\n5.0e-01\n-2.5e-01\n1.0e+00\n",
        "0,5\r\n-0,25\r\n1\r\n",
        "embedding\n0.5\n-0.25\n1\n",
        "0\n0.5\n-0.25\n1\n",
        ",0\n0,0.5\n1,-0.25\n2,1.0\n",
    ],
)
def test_one_vector_down_a_column(saved, text):
    assert read(saved("a.txt", text)) == ([A], [{}])
    with pytest.raises(BadInput, match=r"one column of \d numbers, but the gallery's dimension is 5"):
        load_faces(saved("a.txt", text), 5)


def test_an_array_that_is_one_column(tmp_path):
    np.save(tmp_path / "a.npy", np.array(A)[:, None])
    assert read(tmp_path / "a.npy") == ([A], [{}])


@pytest.mark.parametrize("dim", [3, None])
@pytest.mark.parametrize("cell", [lambda vector: f'"{vector}"', lambda vector: " ".join(map(str, vector))])
@pytest.mark.parametrize(("header", "starts"), [(",id", ("0,1", "1,2")), ("photo,id", ("f0,f1", "f1,f2"))])
def test_cells_that_count_up_are_not_the_header(saved, header, starts, cell, dim):
    text = f"{header},embedding\n{starts[0]},{cell(A)}\n{starts[1]},{cell(B)}\n"
    assert read(saved("a.csv", text), dim) == ([A, B], [{"id": start.split(",")[1]} for start in starts])


def test_the_whole_file_decides_whether_a_column_was_turned_into_floats(saved):
    cameras = ["2.0"] * 5000 + ["2.1"]
    path = saved("a.csv", "person,camera,v0,v1\n" + "".join(f"12.0,{camera},0.5,1\n" for camera in cameras))
    faces = load_faces(path)
    assert (faces.column("camera"), set(faces.column("person"))) == (cameras, {"12"})


def test_a_key_becomes_a_name_only_where_it_can_be_one(saved):
    assert read(saved("a.json", json.dumps({"data": [A, B]}))) == ([A, B], [{}, {}])
    assert "'ann' as people" in load_faces(saved("a.json", json.dumps({"ann": A})), 3).notes[0]
    faces = load_faces(saved("a.jsonl", f'{{"feat": {A}}}\n{{"feat": {B}}}\n'), 3)
    assert len(faces) == 0 and "--column vector=NAME" in faces.bad[0].cause


def test_a_heading_in_capitals_still_watches(saved):
    path = saved("a.csv", f'Vector,Tag.Watchlist,Tag.Site\n"{A}",Staff,North\n')
    assert read(path)[1] == [{"tags": {"watchlist": "Staff", "Site": "North"}}]


PHOTOS = [["db/ann/1.jpg", A], ["db/bo/1.PNG", B]]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(PHOTOS),
        json.dumps(PHOTOS, indent=1),
        json.dumps({"model": None, "representations": PHOTOS}),
        json.dumps([[vector, path] for path, vector in PHOTOS]),
        json.dumps([[*pair, 10, 20, 96, 96] for pair in PHOTOS]),
        "\n".join(map(json.dumps, PHOTOS)),
    ],
)
def test_a_photos_path_beside_a_vector_is_its_ref(saved, text):
    assert read(saved("a.json", text)) == ([A, B], [{"ref": path} for path, _ in PHOTOS])


def test_other_cells_beside_a_vector_are_columns_to_choose_from(saved):
    path = saved("a.json", json.dumps(PAIRS))
    assert read(path) == ([A, B], [{}, {}])
    assert "ignored 'key', 'key2'" in load_faces(path, 3).notes[0]
    assert read(path, id="key", person="key2") == ([A, B], FIELDS)
    assert read(saved("one.json", json.dumps(["ann", A])), person="key") == ([A], [{"person": "ann"}])


PSQL = """\
 id | person |    embedding
----+--------+------------------
 a  | ann    | [0.5,-0.25,1]
 b  | bo     | [-1.5,0.125,2]
(2 rows)

"""
MYSQL = """\
+----+--------+------------------+
| id | person | embedding        |
+----+--------+------------------+
| a  | ann    | [0.5, -0.25, 1]  |
| b  | bo     | [-1.5, 0.125, 2] |
+----+--------+------------------+
2 rows in set (0.00 sec)
"""
PRINTED_TABLES = {
    "psql": PSQL,
    "psql in German": PSQL.replace("rows", "Zeilen"),
    "psql unaligned": "id|person|embedding\na|ann|{0.5,-0.25,1}\nb|bo|{-1.5,0.125,2}\n(2 rows)\n",
    "MySQL": MYSQL,
    "Markdown": "| id | person | vector |\n|:---|---|---:|\n" + "".join(MYSQL.splitlines(keepends=True)[3:5]),
}


@pytest.mark.parametrize("name", PRINTED_TABLES)
def test_a_table_that_a_database_shell_printed(saved, name):
    assert read(saved("a.txt", PRINTED_TABLES[name])) == ([A, B], FIELDS)


def test_a_printed_table_of_one_column(saved):
    text = "   embedding\n---------------\n [0.5,-0.25,1]\n [-1.5,0.125,2]\n(2 rows)\n"
    assert read(saved("a.txt", text)) == ([A, B], [{}, {}])
