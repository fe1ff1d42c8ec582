"""Photos as people really save them."""

import io
import struct
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from faceleaf.errors import BadInput, TooLarge
from faceleaf.vision.cameras import Zone
from faceleaf.vision.cameras.finder import Finder
from faceleaf.vision.cameras.sources import Frame
from faceleaf.vision.photos import read_photo
from tests.vision.scenes import photo, portrait, side_by_side

# How a camera stores the picture that each EXIF orientation sets upright.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def cut_out(image):
    """Another face lies under the transparent part."""
    scene = side_by_side(image, portrait(2)).convert("RGBA")
    scene.putalpha(ImageOps.pad(Image.new("L", image.size, 255), scene.size, centering=(0, 0)))
    return scene


ODD_PHOTOS = {
    "UPPER.JPG": lambda image: image,
    "grey.jpg": lambda image: image.convert("L"),
    "cmyk.jpg": lambda image: image.convert("CMYK"),
    "grey-alpha.png": lambda image: image.convert("LA"),
    "16-bit.png": lambda image: Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257),
    "palette.gif": lambda image: image.quantize(),
    "cut-out.png": cut_out,
    "web.webp": lambda image: image,
    "web.avif": lambda image: image,
    "scan.tiff": lambda image: image,
    "Zoë 王.bmp": lambda image: image,
    "sideways.jpg": lambda image: image.rotate(90, expand=True),
    "upside-down.jpg": lambda image: image.rotate(180),
    "tilted.jpg": lambda image: image.rotate(20, Image.Resampling.BICUBIC, expand=True),
    "close-up.jpg": lambda image: image.resize((2100, 2700)),
    "far-off.jpg": lambda image: ImageOps.expand(image, (900, 600), "grey"),
}


@pytest.mark.parametrize("name", ODD_PHOTOS)
def test_an_odd_photo_gives_the_plain_ones_face(name, models, tmp_path):
    portrait(1).save(tmp_path / "plain.png")
    ODD_PHOTOS[name](portrait(1)).save(tmp_path / name)
    (plain,), (odd,) = (models.detector.in_photo(tmp_path / each) for each in ("plain.png", name))
    assert models.sface.embed(plain.aligned) @ models.sface.embed(odd.aligned) > 0.8


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_exif_orientation_is_applied(suffix, tmp_path):
    upright = portrait(1)
    for orientation, turn in STORED_AS.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        upright.transpose(turn).save(tmp_path / f"photo.{suffix}", exif=exif)
        assert np.abs(read_photo(tmp_path / f"photo.{suffix}")[..., ::-1] - np.asarray(upright, int)).mean() < 4


def test_a_phones_heic_is_turned_once():
    """The file holds a 64×32 gradient, black at the top, with orientation 6."""
    picture = read_photo(Path(__file__).with_name("gradient.heic"))
    assert picture.shape == (64, 32, 3)
    assert picture[:, -1].max() < 30 < 220 < picture[:, 0].min()


def test_the_content_counts_not_the_extension(tmp_path):
    portrait(1).save(tmp_path / "really-png.jpg", "PNG")
    assert (read_photo(tmp_path / "really-png.jpg")[..., ::-1] == np.asarray(portrait(1))).all()


def test_several_faces_come_from_left_to_right(models, tmp_path):
    side_by_side(portrait(1), portrait(2), portrait(3)).save(tmp_path / "group.png")
    group = [models.sface.embed(face.aligned) for face in models.detector.in_photo(tmp_path / "group.png")]
    alone = [models.detector.in_picture(np.asarray(portrait(person))[..., ::-1])[0] for person in (1, 2, 3)]
    assert (np.array(group) @ np.array([models.sface.embed(face.aligned) for face in alone]).T).diagonal().min() > 0.85


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"<html>Sign in</html>", "not a photo"),
        (lambda: photo(1).read_bytes()[:3000], "cut short"),
        (lambda: png(Image.new("RGB", (300, 200), "green")), "no face"),
        (lambda: png(Image.new("RGB", (1, 1))), "no face"),
        (lambda: png(Image.new("RGB", (5000, 1))), "no face"),
        (lambda: png(Image.new("RGB", (2, 50_000))), "no face"),
    ],
)
def test_a_useless_photo_is_named_with_the_cause(content, cause, models, tmp_path):
    (tmp_path / "anna.jpg").write_bytes(content())
    with pytest.raises(BadInput, match=rf"anna\.jpg: .*{cause}"):
        models.detector.in_photo(tmp_path / "anna.jpg")


def test_a_huge_photo_is_refused_before_it_is_decoded(tmp_path):
    content = bytearray(png(Image.new("L", (1, 1))))
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(TooLarge, match=r"huge\.png.*250,000,000"):
        read_photo(tmp_path / "huge.png")


def crowd(size, widths, models):
    """Returns a picture with a face of each width, and where their centres are. Some lie where tiles meet."""
    scene, centres = Image.new("RGB", size, "grey"), []
    for person, width in enumerate(widths, 1):
        (face,) = models.detector.in_picture(np.asarray(portrait(person))[..., ::-1])
        small = ImageOps.scale(portrait(person), width / face.width)
        corner = (1050 + 600 * (person - 1)) % (size[0] - 200), 1230 * person % (size[1] - 200)
        scene.paste(small, corner)
        centres.append(np.add(corner, centre(face.box) * width / face.width))
    return scene, centres


def centre(box):
    return np.array([box.x + box.width / 2, box.y + box.height / 2])


def test_small_faces_in_a_large_photo_are_each_found_once(models, tmp_path):
    scene, centres = crowd((6000, 4000), [40, 44, 48, 52, 56, 60, 40, 300], models)
    scene.save(tmp_path / "crowd.jpg", quality=92)
    faces = sorted(models.detector.in_photo(tmp_path / "crowd.jpg"), key=lambda face: face.box.x)
    assert len(faces) == len(centres)
    assert np.abs(np.array([centre(face.box) for face in faces]) - sorted(centres, key=tuple)).max() < 15


def test_a_camera_finds_its_narrowest_face_in_a_large_frame(models):
    scene, centres = crowd((3840, 1440), [32, 34, 36], models)
    faces = Finder(models.detector, 28, 0, Zone(), print).faces_in(Frame(0, av.VideoFrame.from_image(scene)), [])
    assert np.abs(np.array(sorted((centre(face.box) for face in faces), key=tuple)) - centres).max() < 8


@pytest.mark.parametrize("turn", [90, 180, 270])
def test_the_box_is_where_the_face_lies_in_the_file(turn, models, tmp_path):
    scene = ImageOps.expand(portrait(1), (10, 20, 200, 90), "grey")
    x, y, width, height = map(round, models.detector.in_picture(np.asarray(scene)[..., ::-1])[0].box)
    marked = Image.new("L", scene.size)
    marked.paste(255, (x, y, x + width, y + height))
    scene.rotate(turn, expand=True).save(tmp_path / "turned.png")
    (face,) = models.detector.in_photo(tmp_path / "turned.png")
    corners = face.box.x, face.box.y, face.box.x + face.box.width, face.box.y + face.box.height
    assert corners == pytest.approx(marked.rotate(turn, expand=True).getbbox(), abs=2)
