"""A vector on the wire: an array of numbers, or little-endian float32 bytes (base64 in JSON)."""

import base64
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from faceleaf import limits
from faceleaf.errors import BadVector
from faceleaf.protocol.explain import kind_of

FLOAT = np.dtype("<f4")
_OTHER_WIDTHS = {8: "float64", 2: "float16"}


def to_bytes(vector: ArrayLike | bytes) -> bytes:
    """What a caller holds, as it goes on the wire."""
    if isinstance(vector, bytes):
        return vector
    try:
        with np.errstate(over="ignore"):
            numbers = np.asarray(vector, FLOAT)
    except (TypeError, ValueError, OverflowError):
        raise BadVector("`vector` must be an array of numbers") from None
    if numbers.ndim == 0 or numbers.size != numbers.shape[-1]:
        raise BadVector(f"`vector` must be one vector, not an array of shape {numbers.shape}")
    return numbers.tobytes()


def read(vector: Any, dim: int) -> bytes:
    """The float32 bytes of a message's `vector`, which must have `dim` numbers. Their values are not checked yet."""
    if isinstance(vector, list):
        return _from_numbers(vector, dim)
    if isinstance(vector, str):
        try:
            vector = base64.b64decode(vector, validate=True)
        except ValueError:
            raise BadVector("`vector` is text, but not base64") from None
    if not isinstance(vector, bytes):
        raise BadVector(f"`vector` must be an array of numbers, or float32 bytes, but is {kind_of(vector)}")
    if len(vector) == dim * FLOAT.itemsize:
        return vector
    if not vector:
        raise BadVector("`vector` is empty")
    other = next((kind for width, kind in _OTHER_WIDTHS.items() if width * dim == len(vector)), None)
    hint = f"; if they are {other}, convert them to float32" if other else ""
    size = f"{len(vector):,} bytes" + ("" if len(vector) % 4 else f" ({len(vector) // 4:,} float32 numbers)")
    raise BadVector(f"`vector` has {size}, but the gallery's dimension is {dim}, which takes {dim * 4:,} bytes{hint}")


def checked(vector: Any, dim: int, metric: str) -> bytes:
    """`read` for a single vector, with the check of its values."""
    packed = read(vector, dim)
    if fault := faults(stack([packed], dim), metric).get(0):
        raise fault
    return packed


def stack(vectors: Sequence[bytes], dim: int) -> NDArray[np.float32]:
    return np.frombuffer(b"".join(vectors), FLOAT).reshape(len(vectors), dim)


def faults(vectors: NDArray[np.float32], metric: str) -> dict[int, BadVector]:
    """Why rows cannot be used, by row. One pass over a whole batch."""
    with np.errstate(invalid="ignore"):
        scale = np.abs(vectors).max(axis=1)
        usable = _plausible(scale) if metric == "cosine" else _plausible(scale) | (scale == 0)
        return {int(row): _diagnose(vectors[row]) for row in np.flatnonzero(~usable)}


def _plausible(scale: NDArray[np.float32]) -> NDArray[np.bool_]:
    return (scale >= limits.SMALLEST_SCALE) & (scale <= limits.LARGEST_SCALE)


def _diagnose(vector: NDArray[np.float32]) -> BadVector:
    if not vector.any():
        return BadVector("`vector` is all zeros, which has no cosine distance to anything")
    swapped = np.abs(vector.byteswap())
    if _plausible(swapped.max()) and _plausible(swapped[swapped > 0].min()):
        return BadVector("`vector` has the wrong byte order: it looks big-endian, and must be little-endian float32")
    if not np.isfinite(vector).all():
        return BadVector("`vector` holds NaN or Inf (infinity)")
    return BadVector(
        f"the largest number in `vector` must be between {limits.SMALLEST_SCALE:g} and {limits.LARGEST_SCALE:g} "
        "in size; if it was sent as bytes, check that the byte order is little-endian"
    )


def _from_numbers(numbers: list[Any], dim: int) -> bytes:
    if numbers and isinstance(numbers[0], list):
        if len(numbers) > 1:
            raise BadVector(f"`vector` holds {len(numbers)} vectors; send one a message")
        numbers = numbers[0]
    if not numbers:
        raise BadVector("`vector` is empty")
    if len(numbers) != dim:
        raise BadVector(f"`vector` has {len(numbers):,} numbers, but the gallery's dimension is {dim}")
    try:
        return to_bytes(msgspec.convert(numbers, list[float]))
    except (msgspec.ValidationError, UnicodeEncodeError):
        odd = next((at for at, number in enumerate(numbers) if type(number) not in (int, float)), None)
    if odd is None:
        raise BadVector("`vector` holds a number that is too large")
    hint = " (JSON writers may turn NaN into null)" if numbers[odd] is None else ""
    raise BadVector(f"`vector` must hold only numbers, but entry {odd + 1} is {kind_of(numbers[odd])}{hint}")
