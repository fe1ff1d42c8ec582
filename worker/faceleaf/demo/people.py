"""The invented people of the demo's site. Each has a drawn face, and generated vectors that owe nothing to it."""

import io
import random
from dataclasses import dataclass
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

DIM = 128

_SKINS = ("#f6d7bd", "#f1c9a5", "#d9a273", "#a86f47", "#82553a")
_HAIRS = ("#2b2320", "#4a3024", "#6b4226", "#a5532b", "#c9973f", "#8d8d8d")
_SHIRTS = ("#3f6c9e", "#a5484a", "#4d8061", "#75589a", "#c98a2d", "#3d4650")
_INK = "#2b2320"
_CANVAS = 448  # it is halved in the end, which smooths the edges
_SHOWN = (24, 16, 424, 416)  # so that a tilted frame shows no corner of the canvas


@dataclass(frozen=True)
class Person:
    """`name` is known to the site only if the person is enrolled."""

    name: str
    resembles: "Person | None" = None

    def vector(self, rng: np.random.Generator, noise: float) -> NDArray[np.float32]:
        return (self._identity() + noise * rng.standard_normal(DIM)).astype(np.float32)

    def picture(self, background: str, frame: random.Random | None = None) -> bytes:
        """A look-alike has the same head in other clothes."""
        return drawn_face((self.resembles or self).name, background, clothes=self.name, frame=frame)

    def _identity(self) -> NDArray[np.float64]:
        own = np.random.default_rng(crc32(self.name.encode())).standard_normal(DIM)
        return own if self.resembles is None else 0.8 * self.resembles._identity() + 0.6 * own


def drawn_face(
    seed: str | int, background: str = "#dfe6ea", clothes: str = "", frame: random.Random | None = None
) -> bytes:
    """A JPEG. The same seed draws the same face. A camera's `frame` tilts and shifts it a little."""
    chance = random.Random(seed)
    skin, hair = chance.choice(_SKINS), chance.choice(_HAIRS)
    cheek, eyes = chance.randint(104, 124), chance.randint(40, 52)
    image = Image.new("RGB", (_CANVAS, _CANVAS), background)
    pen = ImageDraw.Draw(image)
    pen.ellipse((cheek - 22, 40, _CANVAS - cheek + 22, chance.choice((250, 290, 430))), hair)
    pen.ellipse((50, 360, 398, 640), random.Random(f"{seed}{clothes}").choice(_SHIRTS))
    pen.ellipse((cheek, 84, _CANVAS - cheek, 372), skin)
    parting = chance.choice((-14, 0, 14))
    pen.chord((cheek - 6, 60, _CANVAS - cheek + 6, 260), 180 + parting, 360 + parting, hair)
    has_glasses = chance.random() < 0.3
    for x in (224 - eyes, 224 + eyes):
        pen.ellipse((x - 11, 213, x + 11, 235), _INK)
        if has_glasses:
            pen.ellipse((x - 34, 192, x + 34, 256), outline=_INK, width=6)
        else:
            pen.arc((x - 26, 188, x + 26, 222), 215, 325, hair, 7)
    if has_glasses:
        pen.line((258 - eyes, 220, 190 + eyes, 220), _INK, 6)
    pen.arc((210, 240, 238, 272), 20, 160, "#5a2c25", 4)
    pen.arc((186, 262, 262, 316), 30, 150, "#5a2c25", 8)
    if frame:
        shift = frame.randint(-16, 16), frame.randint(0, 20)
        image = image.rotate(frame.uniform(-9, 9), Image.Resampling.BILINEAR, translate=shift, fillcolor=background)
    image.crop(_SHOWN).reduce(2).save(jpeg := io.BytesIO(), "JPEG", quality=75, optimize=True)
    return jpeg.getvalue()


def _named(*names: str) -> list[Person]:
    return [Person(name) for name in names]


BANNED = _named("Dario Pebblewick", "Mirela Quillfeather", "Tobiah Ashgrove", "Noémie Larkspur")
GUESTS = _named("Anouk Fernhollow", "Idris Wintermere", "Zoë Thistlewood")
STAFF = [
    *_named("Amara Oakhurst", "Bastien Mossgrove", "Chiyo Brightwater", "Corvin Blackthorn", "Elif Marrowby"),
    *_named("Farid Hollowell", "Greta Nettlefold", "Inés Willowmere", "Kofi Ravensdale", "Priya Stonebrook"),
    STAFF_LOOKALIKE := Person("Emeric Pebblewick", resembles=BANNED[0]),
]
UNLISTED = _named("Lucan Birchby", "Odile Cloverdale", "Ravi Emberton", "Sunniva Dovecote")
# Nobody has enrolled these.
COURIER = Person("the courier", resembles=BANNED[2])
VISITORS = _named(*(f"visitor {number}" for number in range(8)))
