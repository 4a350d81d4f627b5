"""The one sign rule: a vector's largest entry is positive, and the first wins a tie."""

from typing import Any

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import (
    lane,
    lanes,
    load,
    load_first,
    splat,
    store,
    store_first,
    where,
    with_sign,
)
from lowdim.kernels.tiles import Array


@inner
def fix_sign(values: Array, first: int, count: int, tie: float, like: Any) -> None:
    """Apply the rule to `count` entries of `values` from `first`, each a vector of lanes.

    Entries within the relative distance `tie` of the largest tie with it.
    """
    width = lanes(like)
    largest = leader = splat(0, like)
    for k in range(first, first + count):
        size = abs(load(values, k * width, like))
        largest = where(size > largest, size, largest)
    for k in range(first + count - 1, first - 1, -1):
        entry = load(values, k * width, like)
        leader = where(abs(entry) > largest * (1 - tie), entry, leader)
    sign = with_sign(1, leader)
    for k in range(first, first + count):
        store(values, k * width, load(values, k * width, like) * sign + 0)  # + 0 clears a -0.0


@kernel
def fix_signs(rows: Array, tie: float) -> None:
    """Apply the rule to each row of a C-ordered float64 matrix."""
    p = rows.shape[1]
    for i in range(len(rows)):
        sizes = splat(0, rows)
        for j in range(0, p, lanes(rows)):
            size = abs(load_first(rows, (i, j), rows, p - j))
            sizes = where(size > sizes, size, sizes)
        largest, first = 0.0, 0
        for k in range(lanes(rows)):
            largest = max(largest, lane(sizes, k))
        while first + 1 < p and not abs(rows[i, first]) > largest * (1 - tie):
            first += 1
        sign = -1.0 if rows[i, first] < 0 else 1.0
        for j in range(0, p, lanes(rows)):
            store_first(rows, (i, j), load_first(rows, (i, j), rows, p - j) * sign + 0, p - j)
