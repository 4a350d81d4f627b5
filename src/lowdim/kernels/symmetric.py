"""Products of a symmetric matrix with a few vectors, which are the rows of `x` and of `y`.

Both kernels are bound by memory, so they read the matrix once for several vectors. The dense one
reads a single triangle, and uses each entry for its mirror image too.
"""

from typing import Any

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import (
    address,
    element,
    lane,
    lane_sum,
    lanes,
    load,
    load_first,
    multiply_add,
    prefetch,
    splat,
    store_first,
)
from lowdim.kernels.tiles import Array

PANEL_ROWS = 4
_LOOK_AHEAD = 64


@inner
def _both_ways(a: Any, sums: Any, weights: Any, xs: Any, ys: Any) -> Any:
    """Use a stretch of one row for that row's two sums, and as a column for two products."""
    sums = multiply_add(a, xs[0], sums[0]), multiply_add(a, xs[1], sums[1])
    return sums, (multiply_add(a, weights[0], ys[0]), multiply_add(a, weights[1], ys[1]))


@inner
def _panel(
    rows: Array, r: int, i: int, low: int, high: int, x: Array, y: Array, v: int, step: int
) -> None:
    """Apply `rows[r:r + 4, low:high]`, rows i on of the matrix, and its mirror to two vectors."""
    s0 = s1 = s2 = s3 = splat(0, x), splat(0, x)
    w0, w1 = (x[v, i], x[v + 1, i]), (x[v, i + 1], x[v + 1, i + 1])
    w2, w3 = (x[v, i + 2], x[v + 1, i + 2]), (x[v, i + 3], x[v + 1, i + 3])
    ahead = address(rows) + (r + step) * rows.strides[0]
    for j in range(low, high, lanes(x)):
        left = high - j
        for k in range(PANEL_ROWS):
            prefetch(ahead + k * rows.strides[0] + j * rows.itemsize)
        xs = load_first(x, (v, j), x, left), load_first(x, (v + 1, j), x, left)
        ys = load_first(y, (v, j), x, left), load_first(y, (v + 1, j), x, left)
        s0, ys = _both_ways(load_first(rows, (r, j), x, left), s0, w0, xs, ys)
        s1, ys = _both_ways(load_first(rows, (r + 1, j), x, left), s1, w1, xs, ys)
        s2, ys = _both_ways(load_first(rows, (r + 2, j), x, left), s2, w2, xs, ys)
        s3, ys = _both_ways(load_first(rows, (r + 3, j), x, left), s3, w3, xs, ys)
        store_first(y, (v, j), ys[0], left)
        store_first(y, (v + 1, j), ys[1], left)
    for k, sums in enumerate((s0, s1, s2, s3)):
        y[v, i + k] += lane_sum(sums[0])
        y[v + 1, i + k] += lane_sum(sums[1])


@kernel
def add_triangle_product(
    rows: Array, first: int, x: Array, y: Array, upper: bool, backwards: bool
) -> None:
    """Add to `y` the part of the product that comes from one triangle's rows from `first` on.

    Each of `rows` is contiguous, and `x` and `y` have an even number of rows. Going
    `backwards` every other time starts on the rows that are still in cache.
    """
    n = rows.shape[1]
    last = (len(rows) - 1) // PANEL_ROWS * PANEL_ROWS
    step = -PANEL_ROWS if backwards else PANEL_ROWS
    for r in range(last, -1, step) if backwards else range(0, last + 1, step):
        top, height = first + r, min(PANEL_ROWS, len(rows) - r)
        low, high = (top + height, n) if upper else (0, top)
        if height == PANEL_ROWS:
            for v in range(0, len(x), 2):
                _panel(rows, r, top, low, high, x, y, v, step)
            low, high = top, top + height
        else:
            low, high = min(low, top), max(high, top + height)
        for i in range(top, top + height):  # what the panel left
            for j in range(i, high) if upper else range(low, i + 1):
                entry = element(rows, (i - first, j))
                for v in range(len(x)):
                    y[v, i] += entry * x[v, j]
                    if j != i:
                        y[v, j] += entry * x[v, i]


@kernel
def interleave(x: Array, start: int, stop: int, packed: Array) -> None:
    """Set `packed[start:stop]` to entries of the rows of `x`, so that one cache line serves all."""
    for j in range(start, stop):
        for v in range(len(x)):
            packed[np.uintp(j), v] = x[v, np.uintp(j)]


@kernel
def sparse_product(matrix: Any, start: int, stop: int, packed: Array, y: Array, like: Any) -> None:
    """Set `y[:, start:stop]` for a CSR `matrix = (indptr, indices, data)`.

    `packed` comes from `interleave`, and is as wide as the tuple `like` is long.
    """
    indptr, indices, data = matrix
    last = np.uintp(len(indices) - 1)
    for i in range(start, stop):
        sums = splat(0, like)
        for k in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            ahead = indices[min(k + np.uintp(_LOOK_AHEAD), last)]
            prefetch(address(packed) + ahead * packed.strides[0])
            sums = multiply_add(load(packed, (indices[k], 0), like), data[k], sums)
        for v in range(min(lanes(like), len(y))):
            y[v, np.uintp(i)] = lane(sums, v)
