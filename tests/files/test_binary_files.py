"""NumPy's formats and Parquet, and what all formats share."""

import json
import tracemalloc
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from faceleaf.demo import faces as demo_faces
from faceleaf.errors import BadInput
from faceleaf.files import Reading, load_faces, read_faces

VECTORS = np.array([[0.5, -0.25, 1.0], [-1.5, 0.125, 2.0]])
MOMENT, MOMENT_MS = datetime(2024, 3, 5, 14, 30), 1709649000000


def write(path, vectors):
    """The same vectors in the format that the name says."""
    if path.suffix == ".npy":
        np.save(path, vectors)
    elif path.suffix == ".npz":
        np.savez_compressed(path, vectors=vectors)
    elif path.suffix == ".parquet":
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        parquet.write_table(pa.table({"vector": column}), path)
    else:
        form = json.dumps if path.suffix == ".jsonl" else lambda vector: ",".join(map(str, vector))
        path.write_text("".join(form(vector) + "\n" for vector in vectors.tolist()))
    return path


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "longdouble"])
@pytest.mark.parametrize("order", "CF")
def test_any_float_type_in_either_order(tmp_path, name, dtype, order):
    faces = load_faces(write(tmp_path / name, VECTORS.astype(dtype, order)), 3)
    assert faces.vectors.dtype == np.float32 and faces.vectors.tolist() == VECTORS.tolist()


def test_one_vector_alone_and_vectors_nested_as_models_give_them(tmp_path):
    assert load_faces(write(tmp_path / "a.npy", VECTORS[0]), 3).vectors.tolist() == VECTORS[:1].tolist()
    for order in "CF":
        nested = np.array(VECTORS[:, None], order=order)
        assert load_faces(write(tmp_path / "a.npy", nested), 3).vectors.tolist() == VECTORS.tolist()


def test_the_fields_of_an_npz(tmp_path):
    times = np.array([MOMENT, "NaT"], "datetime64[ns]")
    arrays = {"id": [b"007", b"008"], "person": [12.0, np.nan], "seen_at": times, "model": "m1", "extra": [1]}
    np.savez(path := tmp_path / "a.npz", embeddings=VECTORS, **arrays)
    faces = load_faces(path, 3, Reading(timezone=UTC))
    assert faces.fields == [
        {"id": "007", "person": "12", "seen_at": MOMENT_MS, "model": "m1"},
        {"id": "008", "model": "m1"},
    ]
    assert "'extra'" in faces.notes[0]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"vectors": VECTORS, "person": np.array(["a", None])}, "Python objects"),
        ({"vectors": VECTORS, "person": ["a"]}, "there are 2 vectors"),
        ({"vectors": VECTORS.T}, "transpose"),
        ({"vectors": np.ones((2, 3, 3))}, "not pictures"),
        ({"vectors": VECTORS + 1j}, "not real numbers"),
        ({"vectors": VECTORS[:0]}, "no faces"),
        ({"x": VECTORS, "y": VECTORS}, "--column vector=NAME"),
    ],
)
def test_a_faulty_npz_is_named(tmp_path, arrays, cause):
    np.savez(path := tmp_path / "a.npz", **arrays)
    with pytest.raises(BadInput, match=cause):
        load_faces(path, 3)


@pytest.mark.parametrize(
    "columns",
    [
        {"vector": VECTORS.tolist()},
        {"Embedding": pa.array(VECTORS.tolist(), pa.large_list(pa.float32()))},
        {"vector": pa.FixedSizeListArray.from_arrays(VECTORS.astype("f2").ravel(), 3)},
        {"vector": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)},
        {"vector": [vector.astype("<f4").tobytes() for vector in VECTORS]},
        {"f2": VECTORS[:, 2].astype(int), "f0": VECTORS[:, 0].astype("f2"), "f1": VECTORS[:, 1]},
    ],
)
def test_parquet(tmp_path, columns):
    fields = {
        "id": ["007", "008"],
        "person": pa.array(["NA", None]).dictionary_encode(),
        "seen_at": pa.array([MOMENT.replace(tzinfo=UTC), None], pa.timestamp("ns", "Asia/Tokyo")),
        "tags": pa.array([[("site", "north")], []], pa.map_(pa.string(), pa.string())),
        "__index_level_0__": [5, 6],
    }
    parquet.write_table(pa.table(fields | columns), path := tmp_path / "a.parquet")
    faces = load_faces(path, 3)
    assert (faces.bad, faces.notes, faces.vectors.tolist()) == ([], [], VECTORS.tolist())
    assert faces.fields == [
        {"id": "007", "person": "NA", "seen_at": MOMENT_MS, "tags": {"site": "north"}},
        {"id": "008"},
    ]


def test_bad_rows_of_a_parquet_file(tmp_path):
    column = [[1, 2, 3], None, [1, None, 3], [1, 2], [4, 5, 6]]
    parquet.write_table(pa.table({"vector": column}), path := tmp_path / "a.parquet")
    faces = load_faces(path, 3)
    assert (faces.rows, [bad.row for bad in faces.bad]) == ([1, 5], [2, 3, 4])


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.parquet"])
def test_a_damaged_file_gives_a_message_or_faces_but_never_a_crash(tmp_path, name):
    whole = write(path := tmp_path / name, VECTORS).read_bytes()
    for end in range(0, len(whole), 7):
        path.write_bytes(whole[:end])
        with pytest.raises(BadInput, match=name):
            load_faces(path, 3)
    refused = 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x5B]) + whole[place + 1 :])
        try:
            load_faces(path, 3)
        except BadInput:
            refused += 1
    assert refused > len(whole) // 10


def test_every_format_gives_the_same_faces_and_ids_in_batches(tmp_path):
    # So wide that the JSON reader's first window is a small part of its file.
    vectors = np.random.default_rng(0).standard_normal((5000, 32), np.float32)
    ids = set()
    for name in ("a.npy", "a.npz", "a.parquet", "a.csv", "a.jsonl"):
        batches = list(read_faces(write(tmp_path / name, vectors), 32))
        assert [len(batch) for batch in batches] == [4096, 904]
        assert 0.5 < batches[0].done < batches[1].done == 1
        assert [row for batch in batches for row in batch.rows] == list(range(1, 5001))
        assert np.array_equal(np.concatenate([batch.vectors for batch in batches]), vectors)
        ids |= {face_id for batch in batches for face_id in batch.ids}
    assert len(ids) == 5000


def test_memory_does_not_grow_with_the_file(tmp_path):
    np.savez(path := tmp_path / "a.npz", vectors=np.ones((16_000, 1024), np.float32))
    tracemalloc.start()
    try:
        assert sum(map(len, read_faces(path, 1024))) == 16_000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_the_demo_reads_any_format_and_refuses_bad_rows(saved):
    rows = "".join(f"00{n // 2};{n},5;1\n" for n in range(12))
    faces = demo_faces.from_file(saved("a.csv", "Person;v0;v1\n" + rows), "cosine")
    assert (faces.people[:3], faces.vectors[2].tolist()) == (["000", "000", "001"], [2.5, 1])
    with pytest.raises(BadInput, match=r"row 14: .*zeros"):
        demo_faces.from_file(saved("a.csv", "Person;v0;v1\n" + rows + ";0;0\n"), "cosine")
