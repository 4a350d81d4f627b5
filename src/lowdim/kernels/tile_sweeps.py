"""The sums and the Gram matrix of a run of shifted rows, a tile at a time.

Data with few distinct values would round the same way in every float32 tile. So each such tile is
scaled by its own dither, which makes its errors independent, and they average out.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from lowdim.kernels._compile import inner
from lowdim.kernels._cpu import BLOCK_ROWS, REGISTER_BLOCKS
from lowdim.kernels._simd import (
    address,
    lanes,
    load,
    multiply_add,
    splat,
    store,
    widen,
)
from lowdim.kernels.column_tiles import (
    DEPTH,
    add_column_gram,
    fill_columns,
    weigh_and_sum_columns,
)
from lowdim.kernels.moments import (
    SCATTER,
    TOTALS,
    WEIGHT,
    Floats,
)
from lowdim.kernels.products import (
    WORD_NORM,
    add_gram,
    add_paired_gram,
    balance_strip,
    pairs_pay,
    remove_rounding_bias,
    round_strip,
)
from lowdim.kernels.tiles import (
    Array,
    aligned_zeros,
    fill_tile,
    has_contiguous_columns,
    new_tile,
    upcoming,
)

# A multiple of 3 and of every lane count. So many products of bytes sum exactly in float32.
TILE_ROWS = 240
_SCRAMBLE = (5**0.5 - 1) / 2 / TILE_ROWS  # golden-ratio steps spread the tiles' dithers evenly


def single_error(rows: int) -> float:
    """The usual error, relative to its columns' sizes, of a sum of float32 tile products."""
    return 2.3e-7 * math.sqrt(TILE_ROWS / max(rows, TILE_ROWS))


def rounded_error(rows: int) -> float:
    """The same for tiles rounded to 16 bits, whose entries err by the root of 1/6 units."""
    return 2 * math.sqrt(TILE_ROWS / 6 / rows) / WORD_NORM


class Run(NamedTuple):
    rows: Array
    beside: Floats  # more columns, if the workspace has more than `rows`
    weights: Floats  # empty for ones
    start: int
    stop: int


class Workspace(NamedTuple):
    """Scratch for one thread."""

    tile: Array
    spare: Array  # for BLAS, a tile's product
    shift: Array
    gram: Floats
    sums: Floats
    squares: Floats
    terms: Array  # for paired or rounded products
    units: Floats  # the tile's sums of squares, which those products replace by their scales
    n_features: int


@register_jitable
def new_workspace(n_features: int, dtype: Any, tile_rows: int = TILE_ROWS) -> Workspace:
    """Scratch whose tiles hold `dtype`: float32, float64, or int32 for packed bytes."""
    tile = new_tile(tile_rows, n_features, dtype, True)
    padded = tile.shape[1] * tile.shape[2]
    height = -(-n_features // BLOCK_ROWS) * BLOCK_ROWS
    gram = aligned_zeros(height * (padded + 8), np.float64).reshape(height, padded + 8)
    side = 0 if REGISTER_BLOCKS else padded
    spare = np.zeros((side, side), dtype)
    narrow = aligned_zeros(2 * padded, dtype).reshape(2, padded)
    wide = aligned_zeros(3 * padded, np.float64).reshape(3, padded)
    return Workspace(tile, spare, narrow[0], gram, wide[0], wide[1], narrow[1], wide[2], n_features)


@inner
def _weigh_and_sum(work: Workspace, count: int, weights: Floats, start: int, strip: int) -> None:
    """Scale a strip's rows by their weights' roots, and add up its columns in float64."""
    tile = work.tile
    zero = splat(0, tile)
    sums = squares = other_sums = other_squares = widen(zero)
    if len(weights):
        for r in range(count):
            root = math.sqrt(weights[start + r])
            values = load(tile, (r, strip, 0), tile) * root if root > 0 else zero
            store(tile, (r, strip, 0), values)
            sums = multiply_add(widen(values), root, sums)
            squares = multiply_add(widen(values), widen(values), squares)
    else:
        for r in range(0, count, 2):  # two chains, to hide the additions' latency
            a = load(tile, (r, strip, 0), sums)
            b = load(tile, (r + 1, strip, 0), sums) if r + 1 < count else widen(zero)
            sums, squares = sums + a, multiply_add(a, a, squares)
            other_sums, other_squares = other_sums + b, multiply_add(b, b, other_squares)
    j = strip * lanes(tile)
    store(work.sums, j, load(work.sums, j, sums) + (sums + other_sums))
    squares = squares + other_squares
    store(work.squares, j, load(work.squares, j, sums) + squares)
    store(work.units, j, squares)


@inner
def _ready_strip(work: Workspace, count: int, strip: int, paired: bool, dither: float) -> None:
    tile = work.tile
    if paired:
        balance_strip(tile, count, strip, dither, work.terms, work.units)
    elif dither != 1:
        for r in range(count):
            store(tile, (r, strip, 0), load(tile, (r, strip, 0), tile) * dither)


@inner
def _is_ordinary(work: Workspace, count: int, moments: Floats) -> bool:
    """Whether the tile's columns are about as large as those before. Outliers round coarsely."""
    total, share = 0.0, count / moments[TOTALS, WEIGHT]
    for j in range(work.n_features):
        if work.units[j] != 0:
            total += (work.units[j] / (share * moments[SCATTER + j, j])) ** 2
    return total < 1.5 * work.n_features


@inner
def sweep_rows(run: Run, work: Workspace, multiplies: bool, seed: float, earlier: Any) -> None:
    """Add to the sums, the squares and, if it `multiplies`, the Gram matrix of the shifted rows.

    A negative `seed` turns dithering off. Given the `earlier` moments in place of None, float32
    tiles that are like those are rounded to 16-bit integers.
    """
    rows, step, strips = run.rows, len(work.tile), work.tile.shape[1]
    paired = multiplies and pairs_pay(work.tile) and (seed >= 0 or work.tile.itemsize == 8)
    for first in range(run.start, run.stop, step):
        count, ahead = min(step, run.stop - first), upcoming(rows, first + step, step)
        fill_tile(rows, first, count, work.shift, work.tile)
        for j in range(rows.shape[1], work.n_features):
            strip, lane = divmod(j, lanes(work.tile))
            for r in range(count):
                work.tile[r, strip, lane] = run.beside[first + r, j - rows.shape[1]] - work.shift[j]
        drawn = np.float64(np.float32(1 + (seed + first) * _SCRAMBLE % 1))
        dither = drawn if multiplies and seed >= 0 else 1.0
        for strip in range(strips):
            _weigh_and_sum(work, count, run.weights, first, strip)
            if earlier is None:  # while the strip is in the first cache
                _ready_strip(work, count, strip, paired, dither)
        if not multiplies:
            continue
        if earlier is not None:
            if _is_ordinary(work, count, earlier):
                for strip in range(strips):
                    round_strip(work.tile, count, strip, dither, work.terms, work.units)
                add_gram(work.tile, -(-count // 2), work.units, work.gram, work.spare, ahead)
                remove_rounding_bias(work.gram, work.n_features, count, work.units)
                continue
            for strip in range(strips):
                _ready_strip(work, count, strip, paired, dither)
        if paired:
            add_paired_gram(work.tile, count, work.gram, work.terms, work.units, ahead)
        else:
            add_gram(work.tile, count, 1 / dither**2, work.gram, work.spare, ahead)


@inner
def sweep_columns(run: Run, work: Workspace, multiplies: bool, tile: Floats) -> None:
    """As `sweep_rows`, through a column tile that has a spare column for the weights."""
    rows, p, given, zero = run.rows, work.n_features, run.rows.shape[1], np.intp(0)
    piece = DEPTH * rows.itemsize
    stride = rows.strides[1] if has_contiguous_columns(rows) else piece
    for first in range(run.start, run.stop, DEPTH):
        count = min(DEPTH, run.stop - first)
        fill_columns(rows, first, count, zero, given, work.shift, tile, zero)
        fill_columns(run.beside, first, count, zero, p - given, work.shift, tile, given)
        weigh_and_sum_columns(tile, p, count, run.weights, first, work.sums)
        if multiplies:
            ahead = address(rows) + (first + count) * rows.strides[0], given, stride, piece
            add_column_gram(tile, p, count, work.gram, ahead)
