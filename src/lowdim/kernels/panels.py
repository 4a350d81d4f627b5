"""Distances in panels: each row holds one vertex's distances from `WIDTH` sources, as a vector.

A symmetric matrix is kept as a triangle of panels, one after another. Panel q has the columns from
`q * WIDTH` on, and the rows from 0 to the end of its diagonal block, which is stored whole.
"""

from typing import Any

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import (
    any_lane,
    lane_sum,
    load,
    multiply_add,
    splat,
    square_root,
    store,
    where,
)
from lowdim.kernels.tiles import Array

WIDTH = 32
_LANES = (0.0,) * WIDTH


@inner
def _row(array: Array, v: Any) -> Any:
    return load(array, (v, 0), _LANES)


@inner
def _minimum(a: Any, b: Any) -> Any:
    return where(a > b, b, a)


@inner
def _through_neighbours(graph: Any, panel: Array, v: int) -> Any:
    offsets, heads, lengths = graph
    best = _row(panel, v)
    for arc in range(np.uintp(offsets[v]), np.uintp(offsets[v + 1])):
        best = _minimum(best, _row(panel, heads[arc]) + lengths[arc])
    return best


@kernel
def spread(graph: Any, core: int, seeds: Array, gaps: Array, panel: Array, flags: Array) -> int:
    """Fill `panel` with shortest distances in a contracted graph. Returns the arcs it followed.

    Source j lies `gaps[j]` from the vertices `seeds[j]`. The first `core` vertices have arcs among
    themselves, and each later one has arcs only to earlier ones. A shortest path then climbs to
    earlier vertices, crosses the core and descends, so the panel may stop anywhere past the core
    and the seeds. See Delling et al., "PHAST: hardware-accelerated shortest path trees" (2011).
    """
    offsets, heads, lengths = graph
    for v in range(len(panel)):
        store(panel, (v, 0), splat(np.inf, _LANES))
        flags[v] = v < core
    for j in range(WIDTH):
        source = min(j, len(seeds) - 1)  # spare lanes repeat the last, and so stay finite
        for slot in range(seeds.shape[1]):
            v = seeds[source, slot]
            panel[v, j], flags[v] = min(panel[v, j], gaps[source, slot]), True
    followed = offsets[len(panel)] - offsets[core]

    for v in range(len(panel) - 1, core - 1, -1):
        if flags[v]:
            here = _row(panel, v)
            followed += offsets[v + 1] - offsets[v]
            for arc in range(np.uintp(offsets[v]), np.uintp(offsets[v + 1])):
                head = heads[arc]
                store(panel, (head, 0), _minimum(_row(panel, head), here + lengths[arc]))
                flags[head] = True

    # Bellman-Ford, in alternate directions, over vertices with a neighbour that has changed.
    changed, backwards = True, False
    while changed:
        changed = False
        for step in range(core):
            v = core - 1 - step if backwards else step
            if flags[v]:
                best, flags[v] = _through_neighbours(graph, panel, v), False
                followed += offsets[v + 1] - offsets[v]
                if any_lane(_row(panel, v) > best):
                    store(panel, (v, 0), best)
                    changed = True
                    for arc in range(np.uintp(offsets[v]), np.uintp(offsets[v + 1])):
                        flags[heads[arc]] = True
        backwards = not backwards

    for v in range(core, len(panel)):
        store(panel, (v, 0), _through_neighbours(graph, panel, v))
    return followed


@kernel
def add_squared_product(panel: Array, first: int, x: Array, y: Array, mirrored: int) -> None:
    """Add the product of the panel's squared entries with each row of `x` to that row of `y`.

    The panel's columns are `first` on. Its first `mirrored` rows stand for their transpose too.
    """
    for a in range(0, len(x), 2):
        b = min(a + 1, len(x) - 1)
        across_a, across_b = load(x, (a, first), _LANES), load(x, (b, first), _LANES)
        down_a = down_b = splat(0, _LANES)
        for v in range(np.uintp(len(panel))):
            squares = _row(panel, v) * _row(panel, v)
            down_a = multiply_add(squares, x[a, v], down_a)
            down_b = multiply_add(squares, x[b, v], down_b)
            if v < mirrored:
                sum_a = y[a, v] + lane_sum(squares * across_a)
                sum_b = y[b, v] + lane_sum(squares * across_b)
                y[a, v], y[b, v] = sum_a, sum_b
        down_a, down_b = down_a + load(y, (a, first), _LANES), down_b + load(y, (b, first), _LANES)
        store(y, (a, first), down_a)
        store(y, (b, first), down_b)


@inner
def _add(sums: Array, row: int, a: Any, b: Any) -> None:
    store(sums, (row, 0), multiply_add(a, b, _row(sums, row)))


@kernel
def add_fit_sums(panel: Array, first: int, coordinates: Array, columns: Array, sums: Array) -> None:
    """Add, lane by lane, sums over the entries d that lie above the diagonal.

    Rows 0 to 2 of `sums` get d, d^2 and d^4. Each later three get e, e^2 and d e, for the distance
    e in one more row of `coordinates`. `columns` numbers the lanes, with -1 for spare ones.
    """
    numbers = load(columns, 0, _LANES)
    for v in range(len(panel)):
        counted = where(numbers > v, splat(1, _LANES), 0)
        d, square = _row(panel, v) * counted, splat(0, _LANES)
        _add(sums, 0, d, counted)
        _add(sums, 1, d, d)
        _add(sums, 2, d * d, d * d)
        for c in range(len(coordinates)):
            gap = (load(coordinates, (c, first), _LANES) - coordinates[c, v]) * counted
            square = multiply_add(gap, gap, square)
            e = square_root(square)
            _add(sums, 3 * c + 3, e, counted)
            _add(sums, 3 * c + 4, square, counted)
            _add(sums, 3 * c + 5, e, d)


@kernel
def pack_rows(rows: Array, first: int, triangle: Array) -> tuple[float, int, int]:
    """Store the rows from `first` on of a symmetric matrix, whose earlier rows are stored.

    Returns the largest difference between an entry and its mirror image, and its row and column.
    """
    worst = 0.0, 0, 0
    for start in range(0, rows.shape[1], WIDTH):
        for i in range(first, first + len(rows)):
            corner = i - i % WIDTH
            for j in range(start, min(start + WIDTH, rows.shape[1])):
                entry = rows[i - first, j]
                if j >= i:
                    triangle[start * (start // WIDTH + 1) // 2 + i, j - start] = entry
                    continue
                mirror = triangle[corner * (corner // WIDTH + 1) // 2 + j, i - corner]
                if abs(entry - mirror) > worst[0]:
                    worst = abs(entry - mirror), i, j
                if start == corner:
                    triangle[corner * (corner // WIDTH + 1) // 2 + i, j - start] = mirror
    return worst
