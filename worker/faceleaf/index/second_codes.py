"""The second code of each face, which rules out most of a scan's candidates at an eighth of a vector's cost.

As in RaBitQ, a centred vector is rotated at random, and each of its numbers is rounded to two bits. The rotation makes
the error of a product about normal, with a known spread, whatever the model. So nothing is trained or calibrated.

A code's last four bytes hold the upper halves of two floats, in place of 16 numbers: the vector's length, and the
factor that makes its product with its own code right.
"""

import numpy as np

from faceleaf.index.arrays import Bytes, Floats, Growing, Rows, SignedBytes, Stored
from faceleaf.index.compiling import helper, kernel
from faceleaf.index.exact import compare_some, replace_largest
from faceleaf.index.portable import EMPTY, ROW_BITS
from faceleaf.index.simd import bits_of, float_of, hadamard, load, prefetch, splat, store, total, two_bit_product
from faceleaf.index.widths import LANES, LINE

_NUMBERS_A_LINE = 4 * LINE
_TAIL_BYTES = 4
_KEPT_VARIANCE = 0.88  # of a normal number, when it is rounded to four levels that are one deviation apart
_WEIGHT_STEPS = 24  # to a deviation of a query's numbers, so that a byte holds five deviations
_CODES_AHEAD = 24
_LEADERS = 3  # times `k` candidates are compared first, to learn how near the answer lies
_FEW = 16  # more candidates than the leaders, which cost less to compare than to rule out

SecondArrays = tuple[Floats, Floats, Bytes]  # the middle, the rotation's signs, and the codes by row


class SecondCodes:
    """Holds a second code for each row. Unless `is_used` it holds none, and rules nothing out."""

    def __init__(self, middle: Floats, is_used: bool) -> None:
        width = max(_NUMBERS_A_LINE, 1 << (len(middle) - 1).bit_length())
        self._middle, self._is_used = middle, is_used
        self._signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (2, width)) / np.float32(
            width**0.5
        )
        self._codes, self._end = Growing((width // 4,), np.uint8), 0

    @property
    def arrays(self) -> SecondArrays:
        return self._middle, self._signs, self._codes.array

    @property
    def nbytes(self) -> int:
        return self._codes.array[: self._end].nbytes

    def add(self, rows: Rows, prepared: Floats) -> None:
        if self._is_used:
            self._end = max(self._end, int(rows.max()) + 1)
            self._codes.reserve(self._end)
            _encode(prepared, rows, self.arrays)

    def remove(self, rows: Rows) -> None:
        if self._is_used:
            self._codes.array[rows] = 0


@kernel
def shortlist(
    queries: Floats, second: SecondArrays, vectors: Stored, rows: Rows, ends: Rows, wanted: tuple[int, float, float]
) -> Rows:
    """Keep the candidates that may be in the answer, at the start of `rows`. Returns where each query's now end.

    `wanted` is `k`, the largest gap, and how many deviations of its error an estimate is given.
    """
    (k, limit, sigmas), new_ends, start, kept = wanted, ends.copy(), 0, 0
    if not len(second[2]):
        return new_ends
    nearest = np.full((len(queries), k), EMPTY)
    for query in range(len(queries)):
        own, start = rows[start : ends[query]], ends[query]
        if len(own) > _LEADERS * k + _FEW:
            bounds = _least_gaps(queries, query, second, own, sigmas)
            count = _keep_within(own, bounds, len(own), limit)
            if count > _LEADERS * k + _FEW:
                leaders = _lowest(own, bounds, count, _LEADERS * k)
                compare_some(queries, query, vectors, leaders, leaders, False, nearest)
                count = _keep_within(own, bounds, count, np.float64(float_of(nearest[query, 0] >> 32)))
            own = own[:count]
        for row in own:
            rows[kept] = row
            kept += 1
        new_ends[query] = kept
    return new_ends


@kernel
def _least_gaps(queries: Floats, query: int, second: SecondArrays, rows: Rows, sigmas: float) -> Floats:
    """For each of `rows`, its estimated gap to the query less `sigmas` deviations of the error."""
    codes, width = second[2], second[1].shape[1]
    size, bounds = codes.shape[1], np.empty(len(rows), np.float32)
    for row in rows[:_CODES_AHEAD]:
        _prefetch_code(codes, row)
    rotated, weights = np.empty(width, np.float32), np.empty(width, np.int8)
    length = _rotate(queries, query, second, rotated)
    step = max(length / np.sqrt(width) / _WEIGHT_STEPS, 1e-30)
    middle_product = np.float32(1.5 * _weigh(rotated, np.float32(1 / step), weights))
    error = np.sqrt((1 / (_KEPT_VARIANCE * (1 - _TAIL_BYTES / size)) - 1) / width)
    square, slack, twice_step = np.float32(length**2), np.float32(2 * sigmas * error * length), np.float32(2 * step)
    tails = codes.reshape(-1).view(np.uint32)
    for at in range(len(rows)):
        _prefetch_code(codes, rows[np.uint64(min(at + _CODES_AHEAD, len(rows) - 1))])
        place = rows[at] * size
        product = np.float32(two_bit_product(codes, place, size // LINE, weights)) - middle_product
        tail = np.int64(tails[np.uint64((place + size >> 2) - 1)])
        its_length, factor = float_of(tail << 16), float_of(tail >> 16 << 16)
        bounds[at] = square + its_length * (its_length - slack) - factor * (twice_step * product)
    return bounds


@helper
def _prefetch_code(codes: Bytes, row: int) -> None:
    for line in range(codes.shape[1] // LINE):
        prefetch(codes, row * codes.shape[1] + line * LINE)


@helper
def _weigh(rotated: Floats, scale: np.float32, weights: SignedBytes) -> int:
    """Round a query to bytes, with zeros where a code has its tail. Returns their sum."""
    for at in range(len(rotated)):
        weights[at] = np.int32(np.rint(min(max(rotated[at] * scale, np.float32(-127)), np.float32(127))))
    for end in range(len(weights), len(weights) - _NUMBERS_A_LINE, -LINE):
        weights[end - _TAIL_BYTES : end] = 0
    weight = 0
    for at in range(len(weights)):
        weight += weights[at]
    return weight


@helper
def _keep_within(rows: Rows, bounds: Floats, count: int, limit: float) -> int:
    kept = 0
    for at in range(count):
        rows[np.uint64(kept)], bounds[np.uint64(kept)] = rows[at], bounds[at]
        kept += not bounds[at] > limit
    return kept


@kernel
def _lowest(rows: Rows, bounds: Floats, count: int, wanted: int) -> Rows:
    heap = np.full((1, wanted), EMPTY)
    for at in range(count):
        key = bits_of(max(bounds[at], np.float32(0))) << 32 | rows[at]
        if key < heap[0, 0]:
            replace_largest(heap, 0, key, wanted)
    for at in range(wanted):
        heap[0, at] &= ROW_BITS
    lowest: Rows = heap[0]
    return lowest


@kernel
def _encode(prepared: Floats, rows: Rows, second: SecondArrays) -> None:
    codes, width = second[2], second[1].shape[1]
    rotated, levels = np.empty(width, np.float32), np.empty(width, np.uint8)
    for face in range(len(rows)):
        length, code = _rotate(prepared, face, second, rotated), codes[rows[face]]
        for end in range(width, width - _NUMBERS_A_LINE, -LINE):
            rotated[end - _TAIL_BYTES : end] = 0
        step, sums = np.float32(length / np.sqrt(width)), splat(0.0)
        for at in range(width):
            levels[at] = (rotated[at] > -step) + (rotated[at] > 0) + (rotated[at] > step)
            rotated[at] *= np.float32(levels[at]) - np.float32(1.5)
        for at in range(0, width, LANES):
            sums = sums + load(rotated, at)
        for line in range(width // _NUMBERS_A_LINE):
            planes, packed = levels[line * _NUMBERS_A_LINE :], code[line * LINE :]
            for at in range(LINE):
                low, high = planes[at] | planes[at + LINE] << 2, planes[at + 2 * LINE] | planes[at + 3 * LINE] << 2
                packed[at] = low | high << 4
        # The length is rounded down and the factor up, so that a near face only seems nearer.
        factor = np.float32(length * length / max(total(sums), 1e-30))
        code.view(np.uint32)[-1] = bits_of(np.float32(length)) >> 16 | (bits_of(factor) >> 16) + 1 << 16


@helper
def _rotate(vectors: Floats, row: int, second: SecondArrays, rotated: Floats) -> float:
    """Centre a vector, then twice flip its signs at random and take its Walsh-Hadamard transform. Gives its length."""
    (middle, signs, _), dim, width, squares = second, vectors.shape[1], len(rotated), splat(0.0)
    for at in range(0, width, LANES):
        centred = load(vectors, row * dim + at) - load(middle, at) if at < dim else splat(0.0)
        store(rotated, at, centred)
        squares = squares + centred * centred
    for turn in range(len(signs)):
        for at in range(0, width, LANES):
            store(rotated, at, hadamard(load(rotated, at) * load(signs, turn * width + at)))
        apart = LANES
        while apart < width:
            for pair in range(0, width // 2, LANES):
                at = pair + (pair & -apart)
                first, other = load(rotated, at), load(rotated, at + apart)
                store(rotated, at, first + other)
                store(rotated, at + apart, first - other)
            apart *= 2
    return float(np.sqrt(np.float64(total(squares))))
