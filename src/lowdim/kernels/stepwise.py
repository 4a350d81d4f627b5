"""Add, drop and swap the columns of a regression, from a Gram matrix's rows.

This is the sweep operator (Goodnight, 1979), kept only for the rows of the k columns in the model,
so that a move costs k q for q columns. The target is the last column. A table is a tuple of:

    slopes   (k, q)  each column's coefficients in its regression on the model's columns
    inverse  (k, k)  the inverse of the model's Gram matrix
    left     (q,)    each column's residual sum of squares
    shared   (q,)    the product of each column's residual with the target's
    floors   (q,)    the sum of squares that is only rounding, in each column
    members  (k,)    the model's columns

The first axes may be longer than k.
"""

from typing import Any

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import any_lane, lanes, load_first, multiply_add, store_first, where
from lowdim.kernels.moments import Floats


@inner
def _add_multiple(target: Floats, factor: float, source: Floats, count: int) -> None:
    for j in range(0, count, lanes(target)):
        old = load_first(target, j, target, count - j)
        new = multiply_add(load_first(source, j, target, count - j), factor, old)
        store_first(target, j, new, count - j)


@kernel
def is_independent(table: Any, k: int, j: int, without: int) -> bool:
    """Whether more than rounding is left of column j, if the member at `without` (or -1) goes."""
    slopes, inverse, left, _, floors, members = table
    share = slopes[without, j] / inverse[without, without] if without >= 0 else 0.0
    noise = floors[j]
    for i in range(k):
        noise += floors[members[i]] * (slopes[i, j] - share * inverse[without, i]) ** 2
    return left[j] + share * slopes[without, j] > noise


@kernel
def add_column(table: Any, k: int, j: int, products: Floats) -> None:
    """Make column j, whose row of the Gram matrix is `products`, member k."""
    slopes, inverse, left, shared, _, members = table
    q, new, pivot, overlap = len(left), slopes[k], left[j], shared[j]
    for c in range(q):
        new[c] = products[c]
    for i in range(k):
        _add_multiple(new, -products[members[i]], slopes[i], q)
    new[j], new[q - 1] = pivot, overlap
    for i in range(k):
        new[members[i]] = 0.0
    for c in range(q):
        slope = new[c] / pivot
        left[c] -= slope * new[c]
        shared[c] -= slope * overlap
        new[c] = slope
    for i in range(k):
        inverse[k, i] = inverse[i, k] = -slopes[i, j] / pivot
    inverse[k, k], members[k] = 1 / pivot, j
    for i in range(k):
        slope = slopes[i, j]
        _add_multiple(inverse[i], -slope, inverse[k], k)
        _add_multiple(slopes[i], -slope, new, q)


@kernel
def drop_member(table: Any, k: int, position: int) -> None:
    """Remove one of the k members. The last takes its place."""
    slopes, inverse, left, shared, _, members = table
    q, old, pivot = len(left), slopes[position], inverse[position, position]
    for i in range(k):
        if i != position:
            factor = -inverse[position, i] / pivot
            _add_multiple(slopes[i], factor, old, q)
            _add_multiple(inverse[i], factor, inverse[position], k)
    target, last = old[q - 1], slopes[k - 1]
    for c in range(q):
        share = old[c] / pivot
        left[c] += share * old[c]
        shared[c] += share * target
        old[c] = last[c]
    for i in range(k):
        inverse[position, i] = inverse[k - 1, i]
    for i in range(k):
        inverse[i, position] = inverse[i, k - 1]
    members[position] = members[k - 1]


@kernel
def best_entrant(table: Any, k: int, tie: float) -> int:
    """The column that lowers the RSS most, or -1. The first wins a difference within `tie`."""
    _, _, left, shared, floors, _ = table
    best, gain = -1, -1.0
    for j in range(len(left) - 1):
        square = shared[j] * shared[j]
        if left[j] > floors[j] and square > gain * left[j] and is_independent(table, k, j, -1):
            best, gain = j, min(square / left[j], max(left[len(left) - 1], 0.0)) + tie
            if gain >= left[len(left) - 1] + tie:
                break
    return best


@kernel
def cheapest_member(table: Any, first: int, k: int, tie: float) -> tuple[int, float]:
    """The position, from `first` on, whose loss raises the RSS least, and by how much."""
    slopes, inverse, left, _, _, _ = table
    best, least = -1, 0.0
    for i in range(k - 1, first - 1, -1):
        cost = slopes[i, len(left) - 1] ** 2 / inverse[i, i]
        if best < 0 or cost < least - tie:
            best, least = i, cost
    return best, least


@kernel
def best_swap(table: Any, first: int, k: int, tie: float) -> tuple[int, int]:
    """The position, from `first` on, and the column to put there that lower the RSS most.

    Both are -1 if no swap gains more than `tie`.
    """
    slopes, inverse, left, shared, floors, _ = table
    p = len(left) - 1
    position, entrant, gain = -1, -1, tie
    for i in range(first, k):
        row, scale = slopes[i], 1 / inverse[i, i]
        pull = row[p] * scale
        cost = row[p] * pull
        for start in range(0, p, lanes(left)):
            count = p - start
            slope = load_first(row, start, left, count)
            rest = multiply_add(slope * scale, slope, load_first(left, start, left, count))
            overlap = multiply_add(slope, pull, load_first(shared, start, left, count))
            excess = overlap * overlap - rest * (cost + gain)
            if not any_lane(where(rest > load_first(floors, start, left, count), excess, 0) > 0):
                continue
            for j in range(start, min(start + lanes(left), p)):
                square = left[j] + row[j] * row[j] * scale
                change = min((shared[j] + row[j] * pull) ** 2 / square - cost, left[p])
                if change > gain and is_independent(table, k, j, i):
                    position, entrant, gain = i, j, change + tie
    return position, entrant


@kernel
def largest_inflation(table: Any, k: int) -> float:
    """The largest diagonal entry of the inverse, in proportion to which moves lose digits."""
    inverse, largest = table[1], 1.0
    for i in range(k):
        largest = max(largest, inverse[i, i])
    return largest
