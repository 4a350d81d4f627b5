"""Products with a scatter matrix that is never formed: M' F M V, from one read of each row of M.

M is a block of the data less its means, with 0 where a value is missing, and F is the diagonal
matrix of `factors`. A `centring` is `(shift, by_row, has_holes, code)`. `shift` holds the means
as high and low parts in two rows, one for each of the block's columns or, if `by_row`, its rows.
"""

from typing import Any, NamedTuple

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._cpu import BLOCK_VECTORS, REGISTER_BLOCKS, VECTOR_BYTES
from lowdim.kernels._simd import (
    address,
    lanes,
    load,
    load_first,
    multiply_add,
    prefetch,
    splat,
    store,
    store_first,
    where,
    widen,
)
from lowdim.kernels.columns import unless_missing
from lowdim.kernels.products import multiply
from lowdim.kernels.tiles import CACHE_LINE, Array, aligned_zeros, new_tile, patch

# Rows are taken in bands, each read twice, and a band in patches, each of which is prefetched
# while the one before is multiplied. A patch is converted in pieces that fit the first cache.
TILE_ROWS = 192
_PATCH_COLUMNS, _PATCH_BYTES = 768, 1536
_PIECE_ROWS = 8 if REGISTER_BLOCKS else TILE_ROWS
_PIECE_STRIPS = BLOCK_VECTORS if REGISTER_BLOCKS else 48
_CACHED_NUMBERS = 2**16


class Scratch(NamedTuple):
    by_rows: Array  # a piece of M
    by_strips: Array  # another, as the right-hand factor of a product
    piece_scores: Array
    scores: Array  # M V
    weighted: Array  # (F M V)'
    piece_result: Array


def new_scratch(width: int, dtype: Any) -> Scratch:
    """For products with `width` vectors, a whole number of registers."""
    columns = _PIECE_STRIPS * VECTOR_BYTES // np.dtype(dtype).itemsize
    return Scratch(
        new_tile(_PIECE_ROWS, _PATCH_COLUMNS, dtype, False),
        new_tile(TILE_ROWS, columns, dtype, True),
        new_tile(_PIECE_ROWS, width, dtype, False),
        aligned_zeros(TILE_ROWS * width, np.float64).reshape(TILE_ROWS, width),
        new_tile(width + 8, TILE_ROWS, dtype, False),
        new_tile(width + 8, columns, dtype, False),
    )


@inner
def _without_holes(values: Any, gaps: Any, code: float) -> Any:
    gaps = unless_missing(values, code, gaps, 0.0)
    return where(splat(np.inf, gaps) > abs(gaps), gaps, 0)  # in a row of weight 0


@inner
def _fill(
    rows: Array, start: int, count: int, left: int, strips: int, how: Any, tile: Array
) -> None:
    shift, by_row, has_holes, code = how
    for strip in range(strips):
        j = left + strip * lanes(tile)
        rest = rows.shape[1] - j
        if by_row:
            for r in range(count):
                values = load_first(rows, (start + r, j), tile, rest)
                row = np.uintp(start + r)
                gaps = values - shift[0, row] - shift[1, row]
                store(
                    tile, (r, strip, 0), _without_holes(values, gaps, code) if has_holes else gaps
                )
        else:
            high, low = load_first(shift, (0, j), tile, rest), load_first(shift, (1, j), tile, rest)
            for r in range(count):
                values = load_first(rows, (start + r, j), tile, rest)
                gaps = values - high - low
                store(
                    tile, (r, strip, 0), _without_holes(values, gaps, code) if has_holes else gaps
                )


@kernel
def centre(rows: Array, centring: Any, down: Array, across: Array, out: Array) -> None:
    """Set `out` to M, with its rows scaled by `down` and its columns by `across`."""
    p, (shift, by_row, has_holes, code) = rows.shape[1], centring
    for r in range(len(rows)):
        factor = splat(down[r], shift)
        for j in range(0, p, lanes(shift)):
            values = load_first(rows, (r, j), shift, p - j)
            if by_row:
                gaps = values - shift[0, r] - shift[1, r]
            else:
                gaps = values - load_first(shift, (0, j), shift, p - j)
                gaps = gaps - load_first(shift, (1, j), shift, p - j)
            gaps = _without_holes(values, gaps, code) if has_holes else gaps
            store_first(out, (r, j), gaps * load_first(across, j, gaps, p - j) * factor, p - j)


@inner
def _patch_columns(rows: Array, tile: Array) -> int:
    return min(_PATCH_BYTES // rows.itemsize, _PATCH_COLUMNS * 4 // tile.itemsize)


@inner
def _find_scores(rows: Array, start: int, count: int, how: Any, vectors: Array, work: Any) -> None:
    p, step, across = rows.shape[1], lanes(vectors), _patch_columns(rows, vectors)
    for left in range(0, p, across):
        factor, following = vectors[left : left + across], left + across if left + across < p else 0
        for top in range(0, count, _PIECE_ROWS):
            height = min(_PIECE_ROWS, count - top)
            _fill(rows, start + top, height, left, -(-len(factor) // step), how, work.by_rows)
            ahead = patch(rows, start + top, height, following, across)
            multiply(work.by_rows, height, factor, work.piece_scores, ahead)
            for r in range(height):
                for strip in range(vectors.shape[1]):
                    part = widen(load(work.piece_scores, (r, strip, 0), vectors))
                    if left:
                        part = part + load(work.scores, (top + r, strip * step), part)
                    store(work.scores, (top + r, strip * step), part)


@inner
def _add_back(rows: Array, start: int, count: int, how: Any, out: Array, work: Any) -> None:
    tile, p = work.by_strips, rows.shape[1]
    step, across = lanes(tile), _patch_columns(rows, tile)
    piece = step * tile.shape[1]
    for left in range(0, p, across):
        stop = min(left + across, p)
        below, following = (start, stop) if stop < p else (start + count, 0)
        share = -(-TILE_ROWS // -(-(stop - left) // piece))
        for first in range(left, stop, piece):
            strips = -(-min(piece, stop - first) // step)
            _fill(rows, start, count, first, strips, how, tile)
            ahead = patch(rows, below + (first - left) // piece * share, share, following, across)
            for v in range(len(out)):
                for line in range(0, 8 * piece, CACHE_LINE):
                    prefetch(address(out) + v * out.strides[0] + 8 * (first + piece) + line)
            multiply(work.weighted, len(out), tile[:count, :strips], work.piece_result, ahead)
            for v in range(len(out)):
                for strip in range(strips):
                    j = first + strip * step
                    part = widen(load(work.piece_result, (v, strip, 0), tile))
                    store_first(out, (v, j), part + load_first(out, (v, j), part, p - j), p - j)


@kernel
def add_dense_product(
    rows: Array, centring: Any, factors: Array, vectors: Array, out: Array, scratch: Any
) -> None:
    """Add (M' F M V)' to the float64 `out`. `vectors` is V as a strip-major tile."""
    work, step = Scratch(*scratch), lanes(vectors)
    for start in range(0, len(rows), TILE_ROWS):
        count = min(TILE_ROWS, len(rows) - start)
        _find_scores(rows, start, count, centring, vectors, work)
        for r in range(count):
            factor = factors[start + r] if len(factors) else 1.0
            for v in range(len(out)):
                work.weighted[v, r // step, r % step] = work.scores[r, v] * factor if factor else 0
        _add_back(rows, start, count, centring, out, work)


@kernel
def add_sparse_product(
    matrix: Any, factors: Array, vectors: Array, offset: Array, out: Array, like: Any
) -> None:
    """Add S' F M V to `out`, where M = S - 1 c' and S is the CSR `(indptr, indices, data)`.

    `vectors` is V, with a row for each column, as wide as the tuple `like`, and `offset` is V'c.
    `out` has one row more, which gains 1' F M V.
    """
    indptr, indices, data = matrix
    total, one, two = load(out, (len(vectors), 0), like), np.uintp(1), np.uintp(2)
    last, is_large = np.uintp(len(indices) - 1), vectors.size > _CACHED_NUMBERS
    for i in range(len(indptr) - 1):
        factor = factors[i] if len(factors) else 1.0
        if factor == 0:
            continue
        start, stop = np.uintp(indptr[i]), np.uintp(indptr[i + 1])
        scores, others, k = 0.0 - load(offset, 0, like), splat(0, like), start
        while k + one < stop:  # two chains, to hide the additions' latency
            a, b = np.uintp(indices[k]), np.uintp(indices[k + one])
            if is_large:
                prefetch(address(out) + a * out.strides[0])
                prefetch(address(out) + b * out.strides[0])
            scores = multiply_add(load(vectors, (a, 0), like), data[k], scores)
            others = multiply_add(load(vectors, (b, 0), like), data[k + one], others)
            k += two
        if k < stop:
            others = multiply_add(load(vectors, (indices[k], 0), like), data[k], others)
        scores = (scores + others) * factor
        total = total + scores
        for at in range(start, stop):
            if is_large:  # for the next row
                ahead = indices[min(np.uintp(at) + stop - start, last)]
                prefetch(address(vectors) + ahead * out.strides[0])
            place = indices[at], 0
            store(out, place, multiply_add(scores, data[at], load(out, place, like)))
    store(out, (len(vectors), 0), total)
