"""Exact nearest neighbours, screened by float32 inner products.

|q - x|^2 = |q|^2 + |x|^2 - 2 q'x, and rounding moves that by at most `slack * (|q|^2 + |x|^2)`.
Only points that this bound cannot rule out are measured, by their differences in float64.
"""

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import any_lane, lane, lane_sum, load_first, multiply_add, splat
from lowdim.kernels.tiles import Array

_WIDTH = 16
_LANES = (0.0,) * _WIDTH


@inner
def _squared_distance(a: Array, i: int, b: Array, j: int) -> float:
    total, p = splat(0, _LANES), a.shape[1]
    for c in range(0, p, _WIDTH):
        gap = load_first(a, (i, c), _LANES, p - c) - load_first(b, (j, c), _LANES, p - c)
        total = multiply_add(gap, gap, total)
    return lane_sum(total)


@inner
def _insert(values: Array, items: Array, value: float, item: int) -> None:
    """Put a value that beats the last of the ascending `values` in its place, behind any tie."""
    slot = len(values) - 1
    while slot > 0 and values[slot - 1] > value:
        values[slot], items[slot] = values[slot - 1], items[slot - 1]
        slot -= 1
    values[slot], items[slot] = value, item


@kernel
def keep_nearest(
    queries: Array,
    query_norms: Array,
    points: Array,
    norms: Array,
    first: int,
    products: Array,
    slack: float,
    squares: Array,
    nearest: Array,
    spare: tuple[Array, Array],
) -> None:
    """Update each query's `nearest` points and their ascending `squares` from a tile of points.

    `products[i, j]` is the rough inner product of query i and point `first + j`, and the norms
    are squared. `spare` is like one row of `squares` and one of `nearest`.
    """
    count, last = products.shape[1], squares.shape[1] - 1
    bounds, unused = spare
    for i in range(len(queries)):
        for slot in range(last + 1):
            bounds[slot] = squares[i, slot]
        # The first round bounds the last neighbour's distance, so that the second measures few.
        for measure in range(2):
            factor = 1 - slack if measure else 1 + slack
            for start in range(0, count, _WIDTH):
                left = count - start
                sizes = (load_first(norms, first + start, _LANES, left) + query_norms[i]) * factor
                rough = multiply_add(load_first(products, (i, start), _LANES, left), -2, sizes)
                if not any_lane(splat(bounds[last], rough) > rough):
                    continue
                for j in range(min(left, _WIDTH)):
                    if lane(rough, j) >= bounds[last]:
                        continue
                    if not measure:
                        _insert(bounds, unused, lane(rough, j), 0)
                        continue
                    square = _squared_distance(queries, i, points, first + start + j)
                    if square < squares[i, last]:
                        _insert(squares[i], nearest[i], square, first + start + j)


@kernel
def measure_arcs(points: Array, start: int, stop: int, graph: tuple[Array, Array, Array]) -> None:
    """Set the lengths of the arcs that leave the vertices from `start` to `stop`."""
    offsets, heads, lengths = graph
    for v in range(start, stop):
        for arc in range(offsets[v], offsets[v + 1]):
            lengths[arc] = np.sqrt(_squared_distance(points, v, points, np.intp(heads[arc])))
