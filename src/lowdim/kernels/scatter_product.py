"""Products with a scatter matrix that is never formed: M' F M V, from one read of each row of M.

M is a block of the data less its means, with 0 where a value is missing, and F is the diagonal
matrix of `factors`. A `centring` is `(shift, by_row, has_holes, code)`. `shift` holds the means
as high and low parts in two rows, one for each of the block's columns or, if `by_row`, its rows.
"""

from typing import Any, NamedTuple

import numpy as np

from lowdim.kernels._compile import inner, kernel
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
from lowdim.kernels.tiles import Array, aligned_zeros, new_tile, upcoming

TILE_ROWS = 96  # read twice, so that they should fit the last cache
_CHUNK_COLUMNS = 384
_LOOK_AHEAD = 24


class Scratch(NamedTuple):
    by_rows: Array  # a chunk of M
    by_strips: Array  # the same, as the right-hand factor of a product
    chunk_scores: Array
    scores: Array  # M V
    weighted: Array  # (F M V)'
    chunk_result: Array


def new_scratch(width: int, dtype: Any) -> Scratch:
    """For products with `width` vectors, a whole number of registers."""
    return Scratch(
        new_tile(TILE_ROWS, _CHUNK_COLUMNS, dtype, False),
        new_tile(TILE_ROWS, _CHUNK_COLUMNS, dtype, True),
        new_tile(TILE_ROWS, width, dtype, False),
        aligned_zeros(TILE_ROWS * width, np.float64).reshape(TILE_ROWS, width),
        new_tile(width + 8, TILE_ROWS, dtype, False),
        new_tile(width + 8, _CHUNK_COLUMNS, dtype, False),
    )


@inner
def _centred(rows: Array, r: int, j: int, centring: Any) -> Any:
    shift, by_row, has_holes, code = centring
    left = rows.shape[1] - j
    values = load_first(rows, (r, j), shift, left)
    if by_row:
        gaps = values - shift[0, r] - shift[1, r]
    else:
        gaps = values - load_first(shift, (0, j), shift, left)
        gaps = gaps - load_first(shift, (1, j), shift, left)
    if has_holes:
        gaps = unless_missing(values, code, gaps, 0.0)
        gaps = where(splat(np.inf, shift) > abs(gaps), gaps, 0)  # in a row of weight 0
    return gaps


@inner
def _fill(rows: Array, start: int, count: int, left: int, centring: Any, tile: Array) -> None:
    strips = min(tile.shape[1], -((left - rows.shape[1]) // lanes(tile)))
    for r in range(count):
        for strip in range(strips):
            j = left + strip * lanes(tile)
            store(tile, (r, strip, 0), _centred(rows, start + r, j, centring))


@kernel
def centre(rows: Array, centring: Any, down: Array, across: Array, out: Array) -> None:
    """Set `out` to M, with its rows scaled by `down` and its columns by `across`."""
    p = rows.shape[1]
    for r in range(len(rows)):
        for j in range(0, p, lanes(centring[0])):
            gaps = _centred(rows, r, j, centring)
            store_first(out, (r, j), gaps * load_first(across, j, gaps, p - j) * down[r], p - j)


@kernel
def add_dense_product(
    rows: Array, centring: Any, factors: Array, vectors: Array, out: Array, scratch: Any
) -> None:
    """Add (M' F M V)' to the float64 `out`. `vectors` is V as a strip-major tile."""
    work, p, width = Scratch(*scratch), rows.shape[1], len(out)
    step = lanes(vectors)
    pieces = 2 * -(-p // _CHUNK_COLUMNS)
    for start in range(0, len(rows), TILE_ROWS):
        count = min(TILE_ROWS, len(rows) - start)
        location, size = upcoming(rows, start + count, count)
        size //= pieces
        for left in range(0, p, _CHUNK_COLUMNS):
            _fill(rows, start, count, left, centring, work.by_rows)
            chunk = vectors[left : left + _CHUNK_COLUMNS]
            multiply(work.by_rows, count, chunk, work.chunk_scores, (location, size))
            location += size
            for r in range(count):
                for strip in range(vectors.shape[1]):
                    part = widen(load(work.chunk_scores, (r, strip, 0), vectors))
                    if left:
                        part = part + load(work.scores, (r, strip * step), part)
                    store(work.scores, (r, strip * step), part)
        for r in range(count):
            factor = factors[start + r] if len(factors) else 1.0
            for v in range(width):
                work.weighted[v, r // step, r % step] = work.scores[r, v] * factor if factor else 0
        for left in range(0, p, _CHUNK_COLUMNS):
            _fill(rows, start, count, left, centring, work.by_strips)
            strips = -(-min(_CHUNK_COLUMNS, p - left) // step)
            chunk = work.by_strips[:count, :strips]
            multiply(work.weighted, width, chunk, work.chunk_result, (location, size))
            location += size
            for v in range(width):
                for strip in range(strips):
                    j = left + strip * step
                    part = widen(load(work.chunk_result, (v, strip, 0), vectors))
                    store_first(out, (v, j), part + load_first(out, (v, j), part, p - j), p - j)


@kernel
def add_sparse_product(
    matrix: Any, factors: Array, vectors: Array, offset: Array, out: Array, like: Any
) -> None:
    """Add S' F M V to `out`, where M = S - 1 c' and S is the CSR `(indptr, indices, data)`.

    `vectors` is V, with a row for each column, as wide as the tuple `like`, and `offset` is V'c.
    `out` has one row more, which gains 1' F M V.
    """
    indptr, indices, data = matrix
    last, total = np.uintp(len(indices) - 1), load(out, (len(vectors), 0), like)
    for i in range(len(indptr) - 1):
        factor = factors[i] if len(factors) else 1.0
        if factor == 0:
            continue
        scores = 0.0 - load(offset, 0, like)
        for k in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            ahead = indices[min(k + np.uintp(_LOOK_AHEAD), last)]
            prefetch(address(vectors) + ahead * out.strides[0])
            prefetch(address(out) + indices[k] * out.strides[0])
            scores = multiply_add(load(vectors, (indices[k], 0), like), data[k], scores)
        scores = scores * factor
        total = total + scores
        for k in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            place = indices[k], 0
            store(out, place, multiply_add(scores, data[k], load(out, place, like)))
    store(out, (len(vectors), 0), total)
