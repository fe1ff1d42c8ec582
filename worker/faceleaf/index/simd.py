"""Vector instructions for the kernels, as portable LLVM code. Nothing here checks bounds: places are flat offsets."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from faceleaf.index.compiling import kernel
from faceleaf.index.widths import BLOCK, GROUP_BYTES, LANES, LINE, QUERIES_TOGETHER, STEPS

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BYTES, _HALF_BYTES = ir.VectorType(_I8, BLOCK), ir.VectorType(_I8, 16)
_WORDS, _LINE = ir.VectorType(_I32, LANES), ir.VectorType(_I8, LINE)
_SCORES = ir.VectorType(_I16, BLOCK)
_SHUFFLES = (("avx512bw", 64, "llvm.x86.avx512.pshuf.b.512"), ("avx2", 32, "llvm.x86.avx2.pshuf.b"))


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(context, builder, *values)` callable from kernels. An array arrives as the address of its data."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
            ]
            emitted = emit(context, builder, *values)
            return context.get_dummy_value() if result is types.none else emitted

        def typed(_: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **options)


def _address(builder: Any, data: Any, place: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [place]), kind.as_pointer())


def _pick(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(places))(places))


def _spread(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _I32(0))
    return _pick(builder, one, one, [0] * count)


class _Lanes(types.Type):  # type: ignore[misc]
    """Sixteen float32 numbers, with +, - and *."""


Lanes = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _define_operator(operation: Any, name: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: Lanes if left == right == Lanes else None)
    lower_builtin(operation, _Lanes, _Lanes)(
        lambda _, builder, __, values: getattr(builder, name)(*values, flags=("contract",))
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@_instruction(Lanes)
def load(_: Any, builder: Any, floats: Any, place: Any) -> Any:
    return builder.load(_address(builder, floats, place, _FLOATS), align=4)


@_instruction(Lanes)
def load_scaled(_: Any, builder: Any, shorts: Any, place: Any, scale: Any) -> Any:
    """16-bit integers times `scale`. Like `square`, it is never fused with an addition."""
    whole = builder.load(_address(builder, shorts, place, ir.VectorType(_I16, LANES)), align=2)
    return builder.fmul(builder.sitofp(whole, _FLOATS), scale)


@_instruction(types.none)
def store(_: Any, builder: Any, floats: Any, place: Any, lanes: Any) -> None:
    builder.store(lanes, _address(builder, floats, place, _FLOATS), align=4)


@_instruction(types.none)
def store_bytes(_: Any, builder: Any, octets: Any, place: Any, lanes: Any) -> None:
    """Round numbers that are not negative, and cap them at 255."""
    halved_up, top = builder.fadd(lanes, _FLOATS([0.5] * LANES)), _FLOATS([255.0] * LANES)
    capped = builder.select(builder.fcmp_ordered("<", halved_up, top), halved_up, top)
    whole = builder.trunc(builder.fptosi(capped, ir.VectorType(_I32, LANES)), _HALF_BYTES)
    builder.store(whole, _address(builder, octets, place, _HALF_BYTES), align=1)


@_instruction(Lanes)
def splat(_: Any, builder: Any, number: Any) -> Any:
    return _spread(builder, builder.fptrunc(number, ir.FloatType()), LANES)


@_instruction(Lanes)
def absolute(_: Any, builder: Any, lanes: Any) -> Any:
    return _call(builder, "llvm.fabs.v16f32", _FLOATS, lanes)


@_instruction(Lanes)
def root(_: Any, builder: Any, lanes: Any) -> Any:
    return _call(builder, "llvm.sqrt.v16f32", _FLOATS, lanes)


@_instruction(Lanes)
def square(_: Any, builder: Any, lanes: Any) -> Any:
    """Unlike `*`, never fused with an addition, so every processor rounds it alike."""
    return builder.fmul(lanes, lanes)


@_instruction(Lanes)
def hadamard(_: Any, builder: Any, lanes: Any) -> Any:
    """The Walsh-Hadamard transform of the 16 numbers, which makes them 4 times as long."""
    for bit in (1, 2, 4, 8):
        partners = _pick(builder, lanes, lanes, [lane ^ bit for lane in range(LANES)])
        signs = _FLOATS([-1.0 if lane & bit else 1.0 for lane in range(LANES)])
        lanes = builder.fadd(partners, builder.fmul(lanes, signs, flags=("contract",)), flags=("contract",))
    return lanes


@_instruction(types.float32)
def total(_: Any, builder: Any, lanes: Any) -> Any:
    """Halves are added until one number is left: a fixed order, which `portable` follows too."""
    while half := lanes.type.count // 2:
        low, high = (_pick(builder, lanes, lanes, [*range(start, start + half)]) for start in (0, half))
        lanes = builder.fadd(low, high)
    return builder.extract_element(lanes, _I32(0))


@_instruction(types.float32)
def least(_: Any, builder: Any, lanes: Any) -> Any:
    return _call(builder, "llvm.vector.reduce.fmin.v16f32", ir.FloatType(), lanes, fastmath=("nnan", "nsz"))


@_instruction(types.int64)
def at_most(_: Any, builder: Any, lanes: Any, limit: Any) -> Any:
    """One bit a lane."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", lanes, _spread(builder, limit, LANES)), _I16), _I64)


@_instruction(types.int64)
def lowest_bit(_: Any, builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.false_bit)


@_instruction(types.int64)
def bit_count(_: Any, builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_instruction(types.int64)
def bits_of(_: Any, builder: Any, number: Any) -> Any:
    """A float32's bits, which sort as the number does if it is not negative."""
    return builder.zext(builder.bitcast(number, _I32), _I64)


@_instruction(types.float32)
def float_of(_: Any, builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, _I32), ir.FloatType())


@_instruction(types.none)
def prefetch(_: Any, builder: Any, data: Any, place: Any) -> None:
    _prefetch(builder, data, place)


def _prefetch(builder: Any, data: Any, place: Any) -> None:
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), _address(builder, data, place, _I8), _I32(0), _I32(3), _I32(1))


def _has(context: Any, feature: str) -> bool:
    """Numba compiles for the processor that it runs on, and keeps a cache for each."""
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _blocks_together(context: Any) -> int:
    """Two blocks fill an AVX-512 register. With narrower registers, a second one gains nothing."""
    return 2 if _has(context, "avx512bw") else 1


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        both = [*range(2 * parts[0].type.count)]
        parts = [_pick(builder, first, second, both) for first, second in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _split(builder: Any, vector: Any, width: int) -> list[Any]:
    return [_pick(builder, vector, vector, [*range(at, at + width)]) for at in range(0, vector.type.count, width)]


def _look_up(context: Any, builder: Any, table: Any, nibbles: Any) -> Any:
    for feature, width, name in _SHUFFLES:
        if _has(context, feature) and width <= nibbles.type.count:
            repeated = _pick(builder, table, table, [*range(16)] * (width // 16))
            parts = [_call(builder, name, part.type, repeated, part) for part in _split(builder, nibbles, width)]
            return _joined(builder, parts)
    # LLVM knows this pattern as one instruction on ARM (`tbl`) and on older x86 (`pshufb`).
    parts = []
    for places in _split(builder, nibbles, 16):
        found = _HALF_BYTES(ir.Undefined)
        for lane in map(_I32, range(16)):
            entry = builder.extract_element(table, builder.extract_element(places, lane))
            found = builder.insert_element(found, entry, lane)
        parts.append(found)
    return _joined(builder, parts)


def _add_byte(
    context: Any, builder: Any, blocks: list[Any], tables: list[Any], first: Any, at: int, sums: list[Any]
) -> None:
    """Add the two entries that one byte of each code selects to each table's sums, which saturate at 255.

    The byte's column and its two tables both lie `at` bytes past `first`, which starts a line.
    """
    place = builder.add(first, _I64(at))
    codes = _joined(builder, [builder.load(_address(builder, block, place, _BYTES), align=1) for block in blocks])
    halves = builder.and_(codes, codes.type(15)), builder.lshr(codes, codes.type(4))
    add = f"llvm.uadd.sat.v{codes.type.count}i8"
    for half, nibbles in enumerate(halves):
        line, within = divmod(at + 16 * half, LINE)
        for table, slot in zip(tables, sums, strict=True):
            if _has(context, "avx512vbmi") and codes.type == _LINE:
                # One load serves four tables. Repeating each across a register would take as long as its look-up.
                four, places = _load_line(builder, table, first, _I64(line)), builder.or_(nibbles, _LINE(within))
                found = _call(builder, "llvm.x86.avx512.permvar.qi.512", _LINE, four, places)
            else:
                entries = _address(builder, table, builder.add(place, _I64(16 * half)), _HALF_BYTES)
                found = _look_up(context, builder, builder.load(entries, align=1), nibbles)
            builder.store(_call(builder, add, codes.type, builder.load(slot), found), slot)


def _score(
    context: Any, builder: Any, blocks: list[Any], tables: list[Any], groups: Any, coming: list[Any]
) -> list[list[Any]]:
    """For each of `blocks`, its 32 scores under each of `tables`. They share the unpacking and the loads.

    A block holds byte 0 of its 32 codes, then byte 1, and so on. A byte's halves index two tables of 16 entries.
    """
    octets, words = ir.VectorType(_I8, BLOCK * len(blocks)), ir.VectorType(_I16, BLOCK * len(blocks) // 2)
    totals = [[cgutils.alloca_once_value(builder, words(None)) for _ in ("all", "odd")] for _ in tables]
    sums = [cgutils.alloca_once(builder, octets) for _ in tables]
    # Unrolling a whole group gains a few percent, but the portable look-up is slow to compile so many times.
    stride = GROUP_BYTES * BLOCK if _has(context, "avx2") else LINE
    with cgutils.for_range(builder, groups) as group:
        for slot in sums:
            builder.store(octets(None), slot)
        with cgutils.for_range(builder, _I64(GROUP_BYTES * BLOCK // stride)) as part:
            first = builder.mul(group.index, _I64(GROUP_BYTES * BLOCK))
            first = builder.add(first, builder.mul(part.index, _I64(stride)))
            for at in range(0, stride, BLOCK):
                for later in coming if at % LINE == 0 else []:
                    _prefetch(builder, later, builder.add(first, _I64(at)))
                _add_byte(context, builder, blocks, tables, first, at, sums)
        for pair, its_sums in zip(totals, sums, strict=True):
            paired = builder.bitcast(builder.load(its_sums), words)
            for slot, widened in zip(pair, (paired, builder.lshr(paired, words(8))), strict=True):
                builder.store(builder.add(builder.load(slot), widened), slot)
    scores = []
    for pair in totals:
        mixed, odd = map(builder.load, pair)
        even = builder.sub(mixed, builder.shl(odd, words(8)))
        parts = zip(_split(builder, even, BLOCK // 2), _split(builder, odd, BLOCK // 2), strict=True)
        scores.append([_joined(builder, [*part]) for part in parts])
    return [[*its] for its in zip(*scores, strict=True)]


def _within(builder: Any, found: Any, cut: Any) -> Any:
    passing = builder.icmp_signed("<=", found, _spread(builder, builder.trunc(cut, _I16), BLOCK))
    return builder.zext(builder.bitcast(passing, _I32), _I64)


@_instruction(types.int64)
def scores_within(_: Any, builder: Any, scores: Any, place: Any, cut: Any) -> Any:
    """One bit for each of 32 scores that is at most `cut`."""
    return _within(builder, builder.load(_address(builder, scores, place, _SCORES), align=2), cut)


@_instruction(types.none)
def lower_scores(_: Any, builder: Any, lowest: Any, scores: Any, place: Any) -> None:
    """Lower each of the 32 in `lowest` to its counterpart in `scores`, where that is less."""
    target, source = _address(builder, lowest, _I64(0), _SCORES), _address(builder, scores, place, _SCORES)
    both = (builder.load(address, align=2) for address in (target, source))
    builder.store(_call(builder, f"llvm.smin.v{BLOCK}i16", _SCORES, *both), target, align=2)


@_instruction(types.none)
def score_block(context: Any, builder: Any, *values: Any) -> None:
    """Store a block's 32 scores."""
    codes, code_place, tables, table_place, groups, scores, score_place = values
    block, table = builder.gep(codes, [code_place]), builder.gep(tables, [table_place])
    found = _score(context, builder, [block], [table], groups, [])[0][0]
    builder.store(found, _address(builder, scores, score_place, _SCORES), align=2)


@_instruction(types.int64)
def score_run(context: Any, builder: Any, *values: Any) -> Any:
    """Score `count` blocks from `first` for a tuple of queries. Returns the rows filled in `passing` and `scores`.

    A row is a block in which a query has a score within its cut: `query << 8 | block`.
    Meanwhile `coming` is prefetched, from `cursor` on and `step` further for each block, both in 1/`STEPS` of an entry.
    """
    codes, first, count, groups, coming, cursor, step, tables, queries, cuts, scores, passing = values
    size, queries = builder.mul(groups, _I64(GROUP_BYTES * BLOCK)), cgutils.unpack_tuple(builder, queries)
    its_tables = [builder.gep(tables, [builder.mul(query, size)]) for query in queries]
    its_cuts = [builder.load(builder.gep(cuts, [query])) for query in queries]
    together = _blocks_together(context)
    filled, last = cgutils.alloca_once_value(builder, _I64(0)), builder.sub(count, _I64(1))
    with cgutils.for_range_slice(builder, _I64(0), count, _I64(together)) as (start, _):
        numbers = [builder.add(start, _I64(offset)) for offset in range(together)]
        present = [builder.icmp_signed("<", number, count) for number in numbers]
        numbers = [builder.select(there, number, last) for there, number in zip(present, numbers, strict=True)]
        blocks = [builder.gep(codes, [builder.mul(builder.add(first, number), size)]) for number in numbers]
        entries = [builder.udiv(builder.add(cursor, builder.mul(number, step)), _I64(STEPS)) for number in numbers]
        later = [builder.gep(codes, [builder.load(builder.gep(coming, [entry]))]) for entry in entries]
        found = _score(context, builder, blocks, its_tables, groups, later)
        for number, there, its_scores in zip(numbers, present, found, strict=True):
            for query, cut, own in zip(queries, its_cuts, its_scores, strict=True):
                row = builder.load(filled)
                builder.store(own, _address(builder, scores, builder.mul(row, _I64(BLOCK)), _SCORES), align=2)
                builder.store(builder.or_(builder.shl(query, _I64(8)), number), builder.gep(passing, [row]))
                kept = builder.and_(there, builder.icmp_unsigned("!=", _within(builder, own, cut), _I64(0)))
                builder.store(builder.add(row, builder.zext(kept, _I64)), filled)
    return builder.load(filled)


def _add_products(context: Any, builder: Any, sums: Any, small: Any, signed: Any) -> Any:
    """Add to each of 16 sums the products of its four bytes in `small`, which are 0 to 127, and in `signed`."""
    if _has(context, "avx512vnni"):
        return _call(builder, "llvm.x86.avx512.vpdpbusd.512", _WORDS, sums, small, signed)
    if _has(context, "avx2"):
        pairs, words, parts = ir.VectorType(_I16, 16), ir.VectorType(_I32, 8), []
        for halves in zip(_split(builder, small, 32), _split(builder, signed, 32), strict=True):
            paired = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", pairs, *halves)
            parts.append(_call(builder, "llvm.x86.avx2.pmadd.wd", words, paired, pairs(1)))
        return builder.add(sums, _joined(builder, parts))
    pairs = ir.VectorType(_I16, LINE // 2)
    small, signed = builder.bitcast(small, pairs), builder.bitcast(signed, pairs)
    low = builder.mul(builder.and_(small, pairs(255)), builder.ashr(builder.shl(signed, pairs(8)), pairs(8)))
    high = builder.mul(builder.lshr(small, pairs(8)), builder.ashr(signed, pairs(8)))
    paired = builder.bitcast(builder.add(low, high), _WORDS)
    halves = builder.ashr(builder.shl(paired, _WORDS(16)), _WORDS(16)), builder.ashr(paired, _WORDS(16))
    return builder.add(sums, builder.add(*halves))


def _load_line(builder: Any, octets: Any, start: Any, line: Any) -> Any:
    return builder.load(_address(builder, octets, builder.add(start, builder.mul(line, _I64(LINE))), _LINE), align=1)


@_instruction(types.int64)
def two_bit_product(context: Any, builder: Any, codes: Any, place: Any, lines: Any, weights: Any) -> Any:
    """The product of `weights` and a code of two bits a number. A line's lowest bits are its first 64 numbers."""
    slot = cgutils.alloca_once_value(builder, _WORDS(None))
    with cgutils.for_range(builder, lines) as line:
        packed, sums = _load_line(builder, codes, place, line.index), builder.load(slot)
        for plane in range(4):
            numbers = builder.and_(builder.lshr(packed, _LINE(2 * plane)), _LINE(3))
            its_weights = _load_line(builder, weights, _I64(plane * LINE), builder.mul(line.index, _I64(4)))
            sums = _add_products(context, builder, sums, numbers, its_weights)
        builder.store(sums, slot)
    return builder.sext(_call(builder, "llvm.vector.reduce.add.v16i32", _I32, builder.load(slot)), _I64)


@_instruction(types.none)
def byte_products(context: Any, builder: Any, *values: Any) -> None:
    """Store the products of 16 vectors with `QUERIES_TOGETHER` queries, as a row of floats for each query.

    A line of `faces` holds four numbers of each vector, and `queries` holds four numbers of each query in turn.
    """
    faces, place, lines, queries, query_place, products = values
    words = builder.bitcast(builder.gep(queries, [query_place]), _I32.as_pointer())
    together = QUERIES_TOGETHER if _has(context, "avx512vnni") else 4  # as many sums as the registers hold
    for first in range(0, QUERIES_TOGETHER, together):
        slots = {query: cgutils.alloca_once_value(builder, _WORDS(None)) for query in range(first, first + together)}
        with cgutils.for_range(builder, lines) as line:
            numbers = _load_line(builder, faces, place, line.index)
            its_words = builder.gep(words, [builder.mul(line.index, _I64(QUERIES_TOGETHER))])
            for query, slot in slots.items():
                word = builder.load(builder.gep(its_words, [_I64(query)]), align=1)
                repeated = builder.bitcast(_spread(builder, word, LANES), _LINE)
                builder.store(_add_products(context, builder, builder.load(slot), numbers, repeated), slot)
        for query, slot in slots.items():
            row = _address(builder, products, _I64(query * LANES), _FLOATS)
            builder.store(builder.sitofp(builder.load(slot), _FLOATS), row, align=4)


@kernel
def column_of(place: int) -> int:
    """Where in its block the code at `place` lies. Widening even and odd bytes apart puts the scores back in order."""
    return 2 * (place & 15) + ((place >> 4) & 1)
