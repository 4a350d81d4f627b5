"""Products of tiles: by register blocks on x86 with AVX2 or later, and by BLAS elsewhere.

Where the CPU has adders to spare, Gram matrices pass the multiply-add limit by Winograd's
identity ("A new algorithm for inner product", 1968), applied to two rows of every three:

    x0 y0 + x1 y1 = (x0 + y1)(x1 + y0) - x0 x1 - y0 y1.

The last two terms belong to single columns and are summed once. The identity is accurate only
for columns of like size, so each tile's columns are first scaled by powers of two.

Where the CPU multiplies 16-bit integers, a float32 tile can be rounded to those, at twice the rate.
"""

import math
from typing import Any

import numpy as np

from lowdim.kernels._compile import inner
from lowdim.kernels._cpu import (
    BLOCK_ROWS,
    BLOCK_VECTORS,
    PAIRED_VECTORS,
    REGISTER_BLOCKS,
    SPARE_ADDERS,
)
from lowdim.kernels._register_block import (
    FRACTION_BITS,
    add_gram_block,
    add_paired_gram_block,
    store_product_block,
)
from lowdim.kernels._simd import lanes, load, multiply_add, pack_words, splat, store, where, widen
from lowdim.kernels.tiles import Array

# No sum of products passes 2^31 if no column is longer than this, by the Cauchy-Schwarz inequality.
WORD_NORM, _WORD_LARGEST = 46_000.0, 32_700.0
_LARGEST_SCALE = 1e38
# A cycle of evenly spaced values, shuffled. Its start is repeated so that a vector can wrap around.
_CYCLE, _ROW_STEP = 1024, 17
_SHUFFLE = np.random.default_rng(0).permutation(_CYCLE)
_NOISE = np.resize((_SHUFFLE + 0.5) / _CYCLE - 0.5, _CYCLE + 2 * _ROW_STEP).astype(np.float32)


@inner
def _gram_blocks(tile: Array, gram: Array, panel: int, steps: int, ahead: Any) -> Any:
    """Lay out the upper triangle in panels of strips, counted from the right.

    Returns where the first, narrow panel stops, and the prefetch stride that spreads `ahead`
    over all blocks.
    """
    strips = tile.shape[1]
    first_stop = (strips - 1) % panel + 1
    blocks = 0
    for stop in range(first_stop, strips + 1, panel):
        blocks += min(stop * lanes(tile), len(gram)) // BLOCK_ROWS
    return first_stop, -(-ahead[1] // (blocks * steps))


@inner
def pairs_pay(tile: Array) -> bool:
    return SPARE_ADDERS and tile.shape[1] > 3


@inner
def balance_strip(
    tile: Array, count: int, strip: int, dither: float, terms: Array, units: Array
) -> None:
    """Ready a strip for `add_paired_gram`. `units` comes in holding its sums of squares.

    The scales are powers of two times `dither`, which is from 1 to 2.
    """
    first = strip * lanes(tile)
    limit = 125 if tile.itemsize == 4 else 1022
    for j in range(first, first + lanes(tile)):
        bits: Any = np.float64(units[j]).view(np.int64)
        exponent = max(-limit, min(((bits >> 52 & 2047) - 1023) >> 1, limit))
        terms[j] = np.int64((1023 - exponent) << 52).view(np.float64) * dither
        units[j] = (
            np.int64((1023 + exponent) << 52).view(np.float64) / dither if units[j] != 0 else 0.0
        )
    scale, total = load(terms, first, tile), splat(0, tile)
    for r in range(count, count + (-count) % 3):
        store(tile, (r, strip, 0), total)
    for r in range(0, count, 3):
        a, b = load(tile, (r, strip, 0), tile) * scale, load(tile, (r + 1, strip, 0), tile) * scale
        store(tile, (r, strip, 0), a)
        store(tile, (r + 1, strip, 0), b)
        store(tile, (r + 2, strip, 0), load(tile, (r + 2, strip, 0), tile) * scale)
        total = multiply_add(a, b, total)
    store(terms, first, total)


@inner
def round_strip(
    tile: Array, count: int, strip: int, dither: float, scales: Array, units: Array
) -> None:
    """Pack a strip's rows, by pairs, into its first half. `units` is as in `balance_strip`.

    Noise of one unit goes in before the rounding, so that equal values round independently.
    Each strip enters the cycle at random, and rows do not overlap in it. Otherwise slow signals
    would meet the same noise in every column, and err by more than `solve` allows for.
    """
    first, zero = strip * lanes(tile), splat(0, tile)
    if count % 2:
        store(tile, (count, strip, 0), zero)
    largest = other = zero
    for r in range(0, count, 2):
        a, b = abs(load(tile, (r, strip, 0), tile)), abs(load(tile, (r + 1, strip, 0), tile))
        largest, other = where(a > largest, a, largest), where(b > other, b, other)
    store(scales, first, where(other > largest, other, largest))
    for j in range(first, first + lanes(tile)):
        scale = min(WORD_NORM / math.sqrt(units[j]), _WORD_LARGEST / scales[j], _LARGEST_SCALE)
        scales[j] = scale * (1.02 - 0.02 * dither)
        units[j] = 1 / np.float64(scales[j]) + 0.0 * units[j] if units[j] != 0 else 0.0
    scale, entry = load(scales, first, tile), _SHUFFLE[(int(_CYCLE * dither) + strip) % _CYCLE]
    for r in range(0, count, 2):
        at = (entry + r * _ROW_STEP) & (_CYCLE - 1)
        noise = load(_NOISE, at, tile), load(_NOISE, at + _ROW_STEP, tile)
        a = multiply_add(load(tile, (r, strip, 0), tile), scale, noise[0])
        b = multiply_add(load(tile, (r + 1, strip, 0), tile), scale, noise[1])
        store(tile, (r // 2, strip, 0), pack_words(a, b))


@inner
def remove_rounding_bias(gram: Array, columns: int, count: int, units: Array) -> None:
    """Rounding adds 1/6 of a squared unit a row, which unlike its other errors does not cancel."""
    for j in range(columns):
        if units[j] > 2 / _LARGEST_SCALE:  # or else the values may be far below one unit
            gram[j, j] -= count / 6 * units[j] ** 2


@inner
def add_paired_gram(
    tile: Array, depth: int, gram: Array, terms: Array, units: Array, ahead: Any
) -> None:
    """As `add_gram`, for a tile whose strips went through `balance_strip`."""
    if SPARE_ADDERS:
        location, steps = ahead[0], -(-depth // 3)
        first_stop, stride = _gram_blocks(tile, gram, PAIRED_VECTORS, steps, ahead)
        for stop in range(first_stop, tile.shape[1] + 1, PAIRED_VECTORS):
            for i in range(0, min(stop * lanes(tile), len(gram)), BLOCK_ROWS):
                strip = max(stop - PAIRED_VECTORS, i // lanes(tile))
                block = i, strip, stop - strip, depth, location, stride
                add_paired_gram_block(tile, gram, block, terms, units)
                location += steps * stride


if REGISTER_BLOCKS:

    @inner
    def add_gram(tile: Array, depth: int, unit: Any, gram: Array, spare: Array, ahead: Any) -> None:
        """Add the upper triangle of `unit * tile[:depth].T @ tile[:depth]` to `gram`.

        Entries just below the diagonal change too. `ahead` comes from `upcoming`. After
        `round_strip`, `unit` is its array `units`.
        """
        location = ahead[0]
        first_stop, stride = _gram_blocks(tile, gram, BLOCK_VECTORS, depth, ahead)
        for stop in range(first_stop, tile.shape[1] + 1, BLOCK_VECTORS):
            for i in range(0, min(stop * lanes(tile), len(gram)), BLOCK_ROWS):
                strip = max(stop - BLOCK_VECTORS, i // lanes(tile))
                add_gram_block(tile, gram, (i, strip, stop - strip, depth, location, stride), unit)
                location += depth * stride

    @inner
    def multiply(tile: Array, count: int, factor: Array, out: Array, ahead: Any) -> None:
        """Set `out[:count]` to `tile[:count] @ factor`, for a row-major `tile`.

        `ahead` is what to prefetch meanwhile: `(address, rows, bytes between rows, bytes of each)`.
        """
        (depth, strips), (location, rows, stride, piece) = factor.shape[:2], ahead
        panels = -(-strips // BLOCK_VECTORS)
        position, pace = 0, (rows << FRACTION_BITS) // (panels * -(-count // BLOCK_ROWS) * depth)
        for panel in range(panels):
            # Of even widths, since a panel of one strip is bound by its loads.
            strip = panel * strips // panels
            width = (panel + 1) * strips // panels - strip
            for r in range(0, count, BLOCK_ROWS):
                block = r, strip, width, depth, location, stride, position, pace, piece
                store_product_block(tile, factor, out, block)
                position += depth * pace

else:
    from lowdim.kernels._blas import blas

    # BLAS is column-major, so it sees the transpose of each row-major tile.
    _syrk, _gemm = blas("syrk"), blas("gemm")
    _LOWER, _PLAIN = ord("L"), ord("N")

    @inner
    def _leading(tile: Array) -> int:
        return max(tile.strides[0] // tile.itemsize, tile.shape[1] * tile.shape[2])

    @inner
    def add_gram(
        tile: Array, depth: int, unit: float, gram: Array, spare: Array, ahead: Any
    ) -> None:
        size, width = len(spare), lanes(tile)
        _syrk((_LOWER, _PLAIN, size, depth, 1.0, tile, _leading(tile), 0.0, spare, size))
        for i in range(len(gram)):
            for j in range(i - i % width, size, width):
                product = widen(load(spare, (i, j), tile))
                store(gram, (i, j), multiply_add(product, unit, load(gram, (i, j), product)))

    @inner
    def multiply(tile: Array, count: int, factor: Array, out: Array, ahead: Any) -> None:
        columns, depth = factor.shape[1] * factor.shape[2], len(factor)
        _gemm((
            _PLAIN, _PLAIN, columns, count, depth,
            1.0, factor, _leading(factor), tile, _leading(tile),
            0.0, out, _leading(out),
        ))  # fmt: skip
