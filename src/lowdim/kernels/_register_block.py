"""The innermost matrix products: a block of sums held in vector registers.

Operands are tiles, indexed `[row, strip, lane]` (see `tiles.py`), and strip-major unless said
otherwise. A block has BLOCK_ROWS rows and a few strips. It is given as the tuple
`(row, strip, strips, depth, ahead, stride)`: its place, its width, the length of its sums, and an
address to prefetch from, `stride` bytes further at each step, so that the next tile arrives from
memory at no cost. To prefetch pieces of several rows instead, the tuple goes on with
`(position, pace, piece)`: `stride` is then between rows, which the position counts in fixed point.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lowdim.kernels._cpu import BLOCK_ROWS, BLOCK_VECTORS, PAIRED_VECTORS, VECTOR_BYTES
from lowdim.kernels._simd import (
    I32,
    I64,
    broadcast,
    call,
    convert,
    emit_prefetch,
    locate,
    suffix,
    vector_like,
)

_BLOCK = types.UniTuple(types.intp, 6)
FRACTION_BITS = 24


class _Operand:
    """An array inside generated code, addressed relative to one of its elements."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any, *origin: Any) -> None:
        self.context, self.builder = context, builder
        self.kind, self.array, self.origin = kind, array, origin

    def pointer(self, *offsets: Any, along: Any = 0) -> Any:
        """`along` counts further elements on an axis that is known to be contiguous."""
        pairs = zip(self.origin, offsets, strict=True)
        index = [self.builder.add(_as_index(a), _as_index(b)) for a, b in pairs]
        pointer = locate(self.context, self.builder, self.kind, self.array, index)
        return self.builder.gep(pointer, [_as_index(along)])

    def vector_pointer(self, count: int, *offsets: Any, along: Any = 0) -> Any:
        pointer = self.pointer(*offsets, along=along)
        vector = ir.VectorType(pointer.type.pointee, count)
        return self.builder.bitcast(pointer, vector.as_pointer())

    def load(self, count: int, *offsets: Any, along: Any = 0) -> Any:
        return self.builder.load(self.vector_pointer(count, *offsets, along=along), align=1)

    def repeat(self, count: int, *offsets: Any, along: Any = 0) -> Any:
        value = self.builder.load(self.pointer(*offsets, along=along))
        return broadcast(self.builder, value, count)


def _as_index(value: Any) -> Any:
    return I64(value) if isinstance(value, int) else value


def _multiply_add(builder: Any, left: Any, right: Any, total: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{suffix(total.type)}", total.type, left, right, total)


def _multiply_bytes(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """Four bytes a lane. The instruction takes one side as signed, so flip its top bits."""
    signed = builder.xor(right, right.type(-0x7F7F7F80))
    name = f"llvm.x86.avx512.vpdpbusd.{8 * VECTOR_BYTES}"
    return call(builder, name, total.type, total, left, signed)


def _multiply_words(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """Two 16-bit integers a lane. All three only look like floats."""
    words = ir.VectorType(I32, VECTOR_BYTES // 4)
    operands = (builder.bitcast(value, words) for value in (total, left, right))
    name = f"llvm.x86.avx512.vpdpwssd.{8 * VECTOR_BYTES}"
    return builder.bitcast(call(builder, name, words, *operands), total.type)


def _emit_look_ahead(builder: Any, step: Any, ahead: Any, stride: Any, *pieces: Any) -> None:
    if pieces:
        start, pace, piece = pieces
        position = builder.add(start, builder.mul(step, pace))
        step = builder.lshr(position, I64(FRACTION_BITS))
        fraction = builder.and_(position, I64(2**FRACTION_BITS - 1))
        ahead = builder.add(ahead, builder.lshr(builder.mul(fraction, piece), I64(FRACTION_BITS)))
    wanted = builder.add(ahead, builder.mul(step, stride))
    emit_prefetch(builder, builder.inttoptr(wanted, cgutils.voidptr_t))


def _emit_block(
    block: list[Any],
    left: Callable[[Any, int], Any],
    right: _Operand,
    finish: Callable[[int, int, Any], None],
    accumulate: Callable[..., Any] = _multiply_add,
    paired: bool = False,
) -> None:
    """Emit `finish(r, v, sum of left(t, r) * right[t, v] over t)` for each width of block."""
    builder = right.builder
    strips, depth = block[2:4]
    vector = right.context.get_value_type(vector_like(right.kind))
    count, span = vector.count, 3 if paired else 1
    right.pointer(builder.sub(depth, I64(1)), 0, 0)  # where bounds are checked, checks the depth
    for width in range(1, (PAIRED_VECTORS if paired else BLOCK_VECTORS) + 1):
        with builder.if_then(builder.icmp_signed("==", strips, I64(width))):
            sums = [
                [cgutils.alloca_once_value(builder, vector(None)) for _ in range(width)]
                for _ in range(BLOCK_ROWS)
            ]
            with cgutils.for_range_slice(builder, I64(0), depth, I64(span)) as (first, step):
                _emit_look_ahead(builder, step, *block[4:])
                times = [builder.add(first, I64(k)) for k in range(span)]
                rights = [
                    [right.load(count, 0, v, 0, along=builder.mul(t, I64(count))) for t in times]
                    for v in range(width)
                ]
                for r, row in enumerate(sums):
                    x = [left(t, r) for t in times]
                    for slot, y in zip(row, rights, strict=True):
                        # In the other order, LLVM moves the sums between registers and spills.
                        total = accumulate(builder, x[-1], y[-1], builder.load(slot))
                        if paired:
                            factors = builder.fadd(x[0], y[1]), builder.fadd(x[1], y[0])
                            total = _multiply_add(builder, *factors, total)
                        builder.store(total, slot)
            for r, row in enumerate(sums):
                for v, slot in enumerate(row):
                    finish(r, v, builder.load(slot))


def _gram_block(context: Any, builder: Any, signature: Any, args: Any) -> None:
    """The last argument is one unit for all sums, or an array of one for each column."""
    tile, paired = signature.args[0], len(args) > 4
    has_units = isinstance(signature.args[-1], types.Array)
    in_words = has_units and not paired and tile.dtype == types.float32
    count = vector_like(tile).lanes
    block = cgutils.unpack_tuple(builder, args[2])
    i, strip = block[:2]
    j = builder.mul(strip, I64(count))

    def operand(position: int, *origin: Any) -> _Operand:
        return _Operand(context, builder, signature.args[position], args[position], *origin)

    columns = operand(0, 0, builder.udiv(i, I64(count)), builder.urem(i, I64(count)))
    gram = operand(1, i, j)
    for r in range(BLOCK_ROWS):
        for line in range(0, (PAIRED_VECTORS if paired else BLOCK_VECTORS) * count, 8):
            emit_prefetch(builder, gram.pointer(r, 0, along=line))

    def finish(r: int, v: int, total: Any) -> None:
        if paired:
            terms = operand(3, i).repeat(count, r), operand(3, j).load(count, v * count)
            total = builder.fsub(total, builder.fadd(*terms))
        if in_words:
            total = builder.bitcast(total, ir.VectorType(I32, count))
        summed = types.int32 if in_words else tile.dtype
        total = convert(context, builder, total, summed, types.float64)
        before = gram.load(count, r, v * count)
        if has_units:
            total = builder.fmul(total, operand(-1, j).load(count, v * count))
            total = _multiply_add(builder, total, operand(-1, i).repeat(count, r), before)
        else:
            total = _multiply_add(builder, total, broadcast(builder, args[3], count), before)
        builder.store(total, gram.vector_pointer(count, r, v * count), align=1)

    def left(t: Any, r: int) -> Any:
        return columns.repeat(count, 0, 0, 0, along=builder.add(builder.mul(t, I64(count)), I64(r)))

    accumulate = _multiply_bytes if tile.dtype == types.int32 else _multiply_add
    accumulate = _multiply_words if in_words else accumulate
    _emit_block(block, left, operand(0, 0, strip, 0), finish, accumulate, paired)


@intrinsic
def add_gram_block(_: Any, tile: Any, gram: Any, block: Any, unit: Any) -> Any:
    """Add one block of `unit * tile.T @ tile` to the float64 `gram`.

    An int32 tile holds four unsigned bytes a lane, and yields sums of a * (b - 128). With an array
    of a unit for each column, a float32 tile holds what `pack_words` makes.
    """
    return types.void(tile, gram, _BLOCK, unit), _gram_block


@intrinsic
def add_paired_gram_block(_: Any, tile: Any, gram: Any, block: Any, terms: Any, units: Any) -> Any:
    """As `add_gram_block`, three rows a step, by the identity in `products.py`."""
    return types.void(tile, gram, _BLOCK, terms, units), _gram_block


@intrinsic
def store_product_block(_: Any, tile: Any, factor: Any, out: Any, block: Any) -> Any:
    """Write one block of `tile @ factor` to the tile `out`. `tile` is row-major."""
    count = vector_like(tile).lanes

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        block = cgutils.unpack_tuple(builder, args[3])
        row, strip = block[:2]
        rows = _Operand(context, builder, tile, args[0], row, 0, 0)
        right = _Operand(context, builder, factor, args[1], 0, strip, 0)
        result = _Operand(context, builder, out, args[2], row, strip, 0)

        def left(t: Any, r: int) -> Any:
            return rows.repeat(count, r, 0, 0, along=t)

        def finish(r: int, v: int, total: Any) -> None:
            builder.store(total, result.vector_pointer(count, r, v, 0), align=1)

        _emit_block(block, left, right, finish)

    return types.void(tile, factor, out, types.UniTuple(types.intp, 9)), codegen
