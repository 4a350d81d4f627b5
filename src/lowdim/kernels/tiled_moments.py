"""Moments of many rows at the speed of a matrix product.

Rows are taken in runs. Each tile of a run is shifted, multiplied by its own transpose in
registers, and flushed into a float64 Gram matrix, which then joins the moments.

The shift is the mean so far, or the run's own mean when the run outweighs all before it. Either
way the shifted sums of squares are at most twice what the run adds to the scatter, so nothing
cancels, whatever the offset, drift or outliers.

Data with few distinct values would round the same way in every float32 tile. So each such tile is
scaled by its own dither, which makes its errors independent, and they average out.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from lowdim.kernels import _double_double as dd
from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._cpu import BLOCK_ROWS, INTEGER_PRODUCTS, REGISTER_BLOCKS
from lowdim.kernels._simd import (
    address,
    element,
    lanes,
    load,
    load_first,
    multiply_add,
    splat,
    store,
    store_first,
    widen,
)
from lowdim.kernels.column_tiles import (
    DEPTH,
    add_column_gram,
    fill_columns,
    is_column_major,
    new_column_tile,
    weigh_and_sum_columns,
)
from lowdim.kernels.moments import (
    COUNT,
    DELTA,
    DELTA_LOW,
    DRIFT,
    FADED,
    MEAN,
    ROUNDING,
    SCATTER,
    TOTALS,
    WEIGHT,
    Floats,
    add_to_scatter,
    feature_count,
    pool_means,
)
from lowdim.kernels.products import (
    WORD_NORM,
    add_gram,
    add_paired_gram,
    balance_strip,
    pairs_pay,
    round_strip,
)
from lowdim.kernels.tiles import Array, aligned_zeros, fill_tile, new_tile, upcoming

# A multiple of 3 and of every lane count. So many products of bytes sum exactly in float32.
TILE_ROWS = 240
RUN_ROWS = 64 * 4 * TILE_ROWS
# Up to these widths, column tiles are faster: for rows stored by rows, and by columns.
_NARROW_ROWS, NARROW_COLUMNS = 12, 36
_FIRST_RUN_ROWS = 16 * TILE_ROWS
TILE_ROUNDING = 16 * 2.0**-52
_SCRAMBLE = (5**0.5 - 1) / 2 / TILE_ROWS  # golden-ratio steps spread the tiles' dithers evenly
_NONE, _PLAIN, _PAIRED, _WORDS = range(4)
# How float32 tiles are multiplied: as they are, as whole numbers, or rounded to 16-bit integers.
FLOATS, WHOLE, ROUNDED = range(3)


def single_error(rows: int) -> float:
    """The usual error, relative to its columns' sizes, of a sum of float32 tile products."""
    return 2.3e-7 * math.sqrt(TILE_ROWS / max(rows, TILE_ROWS))


def rounded_error(rows: int) -> float:
    """The same for `ROUNDED` tiles, whose entries are each off by the root of 1/6 units."""
    return 2 * math.sqrt(TILE_ROWS / 6 / rows) / WORD_NORM


class Workspace(NamedTuple):
    """Scratch for one thread."""

    tile: Array
    spare: Array  # for BLAS, a tile's product
    shift: Array
    gram: Floats
    sums: Floats
    squares: Floats
    terms: Array  # for paired or rounded products
    units: Floats
    columns: Floats  # a column tile, unless there are too many or `tile` is not float64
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
    is_narrow = tile.itemsize == 8 and n_features <= NARROW_COLUMNS and tile_rows > 1
    columns = new_column_tile((n_features + 1) * is_narrow, np.float64)  # one for the weights
    vectors = wide[0], wide[1], narrow[1], wide[2]
    return Workspace(tile, spare, narrow[0], gram, *vectors, columns, n_features)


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
def _ready_strip(work: Workspace, count: int, strip: int, product: int, dither: float) -> None:
    tile = work.tile
    if product == _PAIRED:
        balance_strip(tile, count, strip, dither, work.terms, work.units)
    elif product == _WORDS:
        round_strip(tile, count, strip, dither, work.terms, work.units)
    elif dither != 1:
        for r in range(count):
            store(tile, (r, strip, 0), load(tile, (r, strip, 0), tile) * dither)


@inner
def _float_product(work: Workspace) -> int:
    return _PAIRED if pairs_pay(work.tile) else _PLAIN


@inner
def _is_ordinary(work: Workspace, count: int, moments: Floats) -> bool:
    """Whether the tile's columns are about as large as those before. Outliers round coarsely."""
    total, share = 0.0, count / moments[TOTALS, WEIGHT]
    for j in range(work.n_features):
        if work.units[j] != 0:
            total += (work.units[j] / (share * moments[SCATTER + j, j])) ** 2
    return total < 1.5 * work.n_features


@inner
def _sweep_columns(
    rows: Array, beside: Floats, weights: Floats, start: int, stop: int, work: Workspace, full: bool
) -> None:
    p, given, tile, zero = work.n_features, rows.shape[1], work.columns, np.intp(0)
    for first in range(start, stop, DEPTH):
        count = min(DEPTH, stop - first)
        fill_columns(rows, first, count, zero, given, work.shift, tile, zero)
        fill_columns(beside, first, count, zero, p - given, work.shift, tile, given)
        weigh_and_sum_columns(tile, p, count, weights, first, work.sums)
        if full:
            piece = DEPTH * rows.itemsize
            stride = rows.strides[1] if is_column_major(rows) else piece
            ahead = address(rows) + (first + count) * rows.strides[0], given, stride, piece
            add_column_gram(tile, p, count, work.gram, ahead)


@inner
def _sweep(
    moments: Floats,
    rows: Array,
    beside: Floats,
    weights: Floats,
    start: int,
    stop: int,
    work: Workspace,
    wanted: int,
    seed: float,
) -> None:
    """Find the sums, the squares and, if asked, the Gram matrix of the shifted rows.

    A negative `seed` turns dithering off.
    """
    for j in range(len(work.sums)):
        work.sums[j] = work.squares[j] = 0.0
    if len(work.columns) and (work.n_features <= _NARROW_ROWS or is_column_major(rows)):
        _sweep_columns(rows, beside, weights, start, stop, work, wanted != _NONE)
        return
    step = len(work.tile)
    for first in range(start, stop, step):
        count = min(step, stop - first)
        fill_tile(rows, first, count, work.shift, work.tile)
        for j in range(rows.shape[1], work.n_features):
            strip, lane = divmod(j, lanes(work.tile))
            for r in range(count):
                work.tile[r, strip, lane] = beside[first + r, j - rows.shape[1]] - work.shift[j]
        dither = np.float64(np.float32(1 + (seed + first) * _SCRAMBLE % 1)) if seed >= 0 else 1.0
        for strip in range(work.tile.shape[1]):
            _weigh_and_sum(work, count, weights, first, strip)
            if wanted != _WORDS:  # while the strip is in the first cache
                _ready_strip(work, count, strip, wanted, dither)
        product = wanted
        if wanted == _WORDS:
            product = _WORDS if _is_ordinary(work, count, moments) else _float_product(work)
            for strip in range(work.tile.shape[1]):
                _ready_strip(work, count, strip, product, dither)
        ahead = upcoming(rows, first + step, step)
        if product == _PAIRED:
            add_paired_gram(work.tile, count, work.gram, work.terms, work.units, ahead)
        elif product == _PLAIN:
            add_gram(work.tile, count, 1 / dither**2, work.gram, work.spare, ahead)
        elif product == _WORDS:  # noqa: SIM102  (Numba prunes only a plain constant)
            if INTEGER_PRODUCTS:
                add_gram(work.tile, -(-count // 2), work.units, work.gram, work.spare, ahead)


@inner
def absorb(moments: Floats, work: Workspace, weight: float) -> None:
    """Move a run, given by its Gram matrix and sums about the shift, into the moments."""
    p, gram, sums = feature_count(moments), work.gram, work.sums
    for j in range(p):
        pair = dd.two_sum(np.float64(work.shift[j]), sums[j] / weight)
        moments[DELTA, j], moments[DELTA_LOW, j] = pair
    factor = pool_means(moments, (weight, 0.0))[0]
    moments[TOTALS, FADED] += weight
    zero = splat(0, moments)
    for i in range(p):
        offset, pull = sums[i] / weight, factor * moments[DELTA, i]
        moments[ROUNDING, i] += TILE_ROUNDING * (gram[i, i] + pull * moments[DELTA, i])
        if work.tile.itemsize < 8:
            moments[DRIFT, i] += gram[i, i] - work.squares[i]
        for j in range(i, p, lanes(moments)):
            centred = load_first(gram, (i, j), gram, p - j) - offset * load_first(
                sums, j, gram, p - j
            )
            term = multiply_add(load_first(moments, (DELTA, j), gram, p - j), pull, centred)
            add_to_scatter(moments, i, j, (term, zero))
            store_first(gram, (i, j), zero, p - j)


@inner
def is_finite_run(work: Workspace, p: int) -> bool:
    """Whether the run's sums are finite, which stands in for a scan of the data."""
    probe = 0.0
    for j in range(p):
        probe += 0.0 * work.gram[j, j]
    return probe == 0


@kernel
def add_rows(
    moments: Floats, rows: Array, beside: Floats, weights: Floats, scratch: Any, mode: int
) -> bool:
    """Add `rows` to `moments` through float tiles. Empty `weights` stand for ones.

    If the moments have more columns than `rows`, the rest come from `beside`.
    `scratch` is a Workspace or a tuple of its fields. The mode `WHOLE` keeps the shift a whole
    number, which makes the products of small integers exact.
    Returns False, leaving `moments` and `scratch` unusable, if a value or a product is not finite.
    """
    work = Workspace(*scratch)
    p, shift = feature_count(moments), work.shift
    whole = mode == WHOLE
    product = _PLAIN if whole else _WORDS if mode == ROUNDED else _float_product(work)
    seed = moments[TOTALS, COUNT] if work.tile.itemsize == 4 and not whole else -1.0
    stop = 0
    while stop < len(rows):
        # Runs double in length, so that only a short first one needs its own mean.
        start, seen = stop, int(moments[TOTALS, COUNT]) + stop
        stop = min(start + min(max(seen, _FIRST_RUN_ROWS), RUN_ROWS), len(rows))
        weight, heaviest = float(stop - start), start
        if len(weights):
            weight = 0.0
            for r in range(start, stop):
                weight += weights[r]
                if weights[r] > weights[heaviest]:
                    heaviest = r
        if weight == 0:
            continue
        own_mean = weight > moments[TOTALS, WEIGHT]
        if own_mean:
            for j in range(p):
                extra = j - rows.shape[1]
                shift[j] = element(rows, (heaviest, j)) if extra < 0 else beside[heaviest, extra]
            _sweep(moments, rows, beside, weights, start, stop, work, np.intp(_NONE), -1.0)
        for j in range(p):
            mean = shift[j] + work.sums[j] / weight if own_mean else moments[MEAN, j]
            shift[j] = np.rint(mean) if whole else mean
        _sweep(moments, rows, beside, weights, start, stop, work, product, seed)
        if not is_finite_run(work, p):
            return False
        absorb(moments, work, weight)
    moments[TOTALS, COUNT] += len(rows)
    return True


@inner
def _pack_bytes(stage: Array, count: int, work: Workspace, row: int) -> None:
    """Pack four staged rows into each row of the tile from `row` on, and add up the columns."""
    tile = work.tile
    for strip in range(tile.shape[1]):
        sums = splat(0, tile)
        for quad in range(-(-count // 4)):
            packed = splat(0, tile)
            for k in range(4):
                values = load(stage, (4 * quad + k, strip, 0), tile)
                if 4 * quad + k < count:
                    packed, sums = packed * 256 + values, sums + values
            store(tile, (row + quad, strip, 0), packed)
        j, wide = strip * lanes(tile), widen(sums)
        store(work.sums, j, load(work.sums, j, wide) + wide)


@inner
def _recentre_bytes(work: Workspace, p: int, count: int) -> None:
    """Turn sums of a * (b - 128) into exact products about the whole numbers nearest the mean."""
    gram, sums, centres = work.gram, work.sums, work.squares
    for j in range(p):
        centres[j] = np.rint(sums[j] / count)
        sums[j] -= count * centres[j]
        work.shift[j] += np.int32(centres[j])
    for i in range(p):
        total = sums[i] + count * centres[i]
        for j in range(i, p, lanes(gram)):
            change = total * (128.0 - load_first(centres, j, gram, p - j))
            change = change - centres[i] * load_first(sums, j, gram, p - j)
            store_first(gram, (i, j), load_first(gram, (i, j), gram, p - j) + change, p - j)
    for j in range(p):
        work.squares[j] = gram[j, j]


@kernel
def add_byte_rows(moments: Floats, rows: Array, scratch: Any, stage: Array, lowest: int) -> None:
    """Add 8-bit `rows`, whose type starts at `lowest`, by exact integer products."""
    work = Workspace(*scratch)
    p, step = feature_count(moments), 4 * len(work.tile)
    for start in range(0, len(rows), RUN_ROWS):
        stop = min(start + RUN_ROWS, len(rows))
        for j in range(p):
            work.shift[j], work.sums[j] = lowest, 0.0
        for first in range(start, stop, step):
            count = min(step, stop - first)
            for done in range(0, count, len(stage)):
                staged = min(len(stage), count - done)
                fill_tile(rows, first + done, staged, work.shift, stage)
                _pack_bytes(stage, staged, work, done // 4)
            ahead = upcoming(rows, first + step, step)
            add_gram(work.tile, -(-count // 4), 1.0, work.gram, work.spare, ahead)
        _recentre_bytes(work, p, stop - start)
        absorb(moments, work, float(stop - start))
    moments[TOTALS, COUNT] += len(rows)
