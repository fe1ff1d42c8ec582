"""Where the models come from, and the PCA extractor's file."""

import hashlib
import os
import subprocess
import sys

import cv2
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from faceleaf.errors import BadInput, FaceleafError, SetupError
from faceleaf.vision import ModelChoice, NetworkInput
from faceleaf.vision.extractors import unit
from faceleaf.vision.models import SFACE, YUNET, Models, load
from faceleaf.vision.pca import Eigenfaces, grey_pixels
from faceleaf.vision.photos import read_photo
from tests.vision.networks import mean_colour, random_features, save_network
from tests.vision.scenes import photo, serving

FETCH_TWICE = """
from faceleaf.vision.models import Models
Models().detector, Models().detector
try:
    Models().sface
except Exception as error:
    print(error)
"""


def test_models_are_fetched_by_name_once_and_a_refusal_names_the_way_out(models, tmp_path):
    weights, fetched = models.paths()[0].read_bytes(), []

    class Hub:
        def do_HEAD(self):
            if self.path != "/{}/resolve/main/{}.onnx".format(*YUNET):
                self.send_error(403)
                return
            self.send_response(200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(weights).hexdigest())
            self.send_header("Content-Length", len(weights))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if YUNET[1] in self.path:
                fetched.append(self.wfile.write(weights))

    with serving(Hub) as address:
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://{address}", "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
        run = subprocess.run([sys.executable, "-c", FETCH_TWICE], env=env, capture_output=True, text=True, check=True)
    assert len(fetched) == 1
    assert SFACE[0] in run.stdout
    assert "--models" in run.stdout


def test_a_folder_without_good_models_is_explained(tmp_path):
    with pytest.raises(SetupError, match=f"holds no {YUNET[1]}"):
        _ = Models(tmp_path).detector
    for _, stem in (YUNET, SFACE):
        (tmp_path / f"{stem}.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    for name in ("detector", "sface"):
        with pytest.raises(SetupError, match="Git LFS pointer"):
            getattr(Models(tmp_path), name)


def test_the_worker_and_the_help_need_no_opencv():
    script = """
import sys
sys.modules.update(cv2=None, huggingface_hub=None, pi_heif=None)
import faceleaf.worker.worker
from faceleaf.cli.app import main
main(["--help"], standalone_mode=False)
main(["pca", ".", "out.npz"])
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "enroll" in run.stdout
    assert "need the vision extra" in run.stderr


@pytest.fixture(scope="module")
def pictures():
    return np.random.default_rng(0).integers(256, size=(130, 112, 112, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def extractor(pictures):
    return Eigenfaces.fit([grey_pixels(picture) for picture in pictures], 120)


def test_a_saved_extractor_gives_the_same_vectors_under_the_same_name(extractor, pictures, tmp_path):
    extractor.save(tmp_path / "pca.npz")
    loaded = Eigenfaces.load(tmp_path / "pca.npz")
    assert (loaded.dim, loaded.model) == (120, extractor.model)
    assert (loaded.embed(pictures[0]) == extractor.embed(pictures[0])).all()
    assert Eigenfaces.fit([grey_pixels(picture) for picture in pictures[1:]], 120).model != extractor.model
    with pytest.raises(FileExistsError):
        extractor.save(tmp_path / "pca.npz")


def test_chosen_pixels_are_enough_for_the_components(pictures):
    faces = np.repeat([grey_pixels(picture)[:4] for picture in pictures[:30]], 56 * 14, axis=1)
    extractor = Eigenfaces.fit(faces + np.random.default_rng(0).normal(size=faces.shape), 20, "auto")
    assert extractor.dim == len(extractor.pixels) == 20


def test_a_damaged_or_foreign_extractor_is_refused(extractor, tmp_path):
    good, bad = tmp_path / "good.npz", tmp_path / "bad.npz"
    extractor.save(good)
    with np.load(good) as file:
        arrays = dict(file)

    def lone_array():
        with bad.open("wb") as file:
            np.save(file, arrays["mean"])

    for spoil in (
        lambda: bad.write_bytes(b""),
        lambda: bad.write_bytes(good.read_bytes()[:-100]),
        lambda: np.savez(bad, **arrays | {"mean": arrays["mean"] + 1}),
        lambda: np.savez(bad, **arrays | {"mean": arrays["mean"].astype(object)}),  # pickled
        lambda: np.savez(bad, vectors=arrays["components"]),
        lone_array,
    ):
        spoil()
        with pytest.raises(BadInput, match=r"bad\.npz is not an extractor"):
            Eigenfaces.load(bad)


def test_the_built_in_models_give_the_vectors_that_opencv_stored(models):
    yunet, sface = map(str, models.paths())
    detector, recognizer = (
        cv2.FaceDetectorYN.create(yunet, "", (250, 250), 0.75),
        cv2.FaceRecognizerSF.create(sface, ""),
    )
    for person in range(5):
        rows = sorted(detector.detect(read_photo(photo(person)))[1], key=lambda row: row[0])
        for face, row in zip(models.detector.in_photo(photo(person)), rows, strict=True):
            assert face.landmarks == pytest.approx(row[4:14:2] + 1j * row[5:14:2], abs=0.01)
            assert models.sface.embed(face.aligned) == pytest.approx(
                unit(recognizer.feature(face.aligned)[0]), abs=1e-4
            )


def own(models_folder, path, **choices):
    return load(ModelChoice(models_folder, path, **choices))[1]


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"shape": (1, 160, 160, 3), "axes": (1, 2)},
        {"shape": (1, 3, 112, 96)},
        {"shape": ("batch", 3, "height", "width")},
        {"kind": TensorProto.DOUBLE},
    ],
    ids=str,
)
def test_any_network_is_fed_as_arcface_unless_told_otherwise(layout, models_folder, tmp_path):
    network, orange = mean_colour(tmp_path / "own.onnx", **layout), np.full((112, 112, 3), (0, 51, 255), np.uint8)
    usual = own(models_folder, network)
    told = own(models_folder, network, takes=NetworkInput("bgr", 0, 255), raw=True)
    assert usual.embed(orange) == pytest.approx(unit(np.array([1, -0.6, -1])), abs=1e-3)
    assert told.embed(orange) == pytest.approx([0, 0.2, 1], abs=1e-3)
    assert usual.dim == 3 and usual.model.startswith("onnx3-") and usual.model != told.model
    assert own(models_folder, network, name="ours").model == "ours"


def test_a_network_gives_what_onnx_runtime_gives_for_its_file(pictures, models_folder, tmp_path):
    network = random_features(tmp_path / "own.onnx")
    values = (pictures[:1, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) - 127.5) / 127.5
    ((expected,),) = onnxruntime.InferenceSession(network).run(None, {"face": values})
    assert own(models_folder, network, raw=True).embed(pictures[0]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_bytes(b""), "as an ONNX network"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda path: path.write_bytes(random_features(path).read_bytes()[:500]), "cut short"),
        (lambda path: mean_colour(path, (1, 128), (1,)), "not a picture"),
        (lambda path: mean_colour(path, axes=(1,)), "its output has the shape"),
        (lambda path: mean_colour(path, axes=(1, 2, 3)), "its output has the shape"),
        (lambda path: mean_colour(path, (8, 3, 112, 112)), "fails on a picture of one face"),
        (lambda path: save_network(path, [helper.make_node("Add", "ab", ["vector"])], inputs="ab"), "2 inputs"),
    ],
)
def test_a_file_that_is_no_embedding_network_is_refused(make, cause, models_folder, tmp_path):
    make(tmp_path / "own.onnx")
    with pytest.raises(FaceleafError, match=rf"own\.onnx.*{cause}"):
        own(models_folder, tmp_path / "own.onnx")


def test_a_detector_is_no_extractor_and_a_provider_must_be_installed(models, models_folder):
    with pytest.raises(BadInput, match="not a face embedding network"):
        own(models_folder, models.paths()[0])
    assert Models(models_folder, "CPU").detector
    with pytest.raises(SetupError, match=r"no provider abacus here, only .*cpu"):
        _ = Models(models_folder, "abacus").detector
