"""Add, drop and swap the columns of a regression, from a Gram matrix's rows.

Residuals come from a Cholesky factor, which Givens rotations keep triangular, so they are as
accurate as the Gram matrix allows. Drops and swaps are priced from the model's rows of the sweep
operator (Goodnight, 1979). For k of q columns, a move costs about 2 k q, and pricing every swap
3 k q. The target is the last column.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import any_lane, lanes, load_first, multiply_add, store_first, where
from lowdim.kernels.moments import Floats


class Table(NamedTuple):
    """A model of k columns. The first four have room for at least k + 1."""

    members: Any
    factor: Floats  # each column's coordinates on the members, made orthonormal in turn
    slopes: Floats  # each column's coefficients in its regression on the members
    inverse: Floats  # of the members' Gram matrix
    left: Floats  # each column's residual sum of squares
    shared: Floats  # the product of each column's residual with the target's
    floors: Floats  # the sum of squares that is only rounding, in each column


def new_table(rows: int, floors: Floats) -> Table:
    q, members, inverse = len(floors), np.zeros(rows, np.intp), np.zeros((rows, rows))
    factor, slopes = np.zeros((rows, q)), np.zeros((rows, q))
    return Table(members, factor, slopes, inverse, np.zeros(q), np.zeros(q), floors)


@inner
def _combine(out: Floats, base: Floats, multiple: float, other: Floats, count: int) -> None:
    for j in range(0, count, lanes(out)):
        a, b = load_first(base, j, out, count - j), load_first(other, j, out, count - j)
        store_first(out, j, multiply_add(b, multiple, a), count - j)


@inner
def _account(table: Table, coordinates: Floats, sign: float) -> None:
    """Give a row of the factor back to the residuals, or with `sign` -1 take it from them."""
    left, q = table.left, len(coordinates)
    _combine(table.shared, table.shared, sign * coordinates[q - 1], coordinates, q)
    for c in range(q):
        left[c] += sign * coordinates[c] * coordinates[c]


@kernel
def is_independent(table: Table, k: int, j: int, without: int) -> bool:
    """Whether more than rounding is left of column j, if the member at `without` (or -1) goes."""
    slopes, inverse, floors = table.slopes, table.inverse, table.floors
    share = slopes[without, j] / inverse[without, without] if without >= 0 else 0.0
    noise = floors[j]
    for i in range(k):
        noise += floors[table.members[i]] * (slopes[i, j] - share * inverse[without, i]) ** 2
    return table.left[j] + share * slopes[without, j] > noise


@kernel
def add_column(table: Table, k: int, j: int, products: Floats) -> None:
    """Make column j, whose products with all columns but the target are given, member k."""
    members, factor, slopes, inverse, left, shared, _ = table
    q, new, pivot = len(left), factor[k], left[j]
    _combine(new, products, 0.0, products, q - 1)
    for i in range(k):
        _combine(new, new, -factor[i, j], factor[i], q - 1)
    new[j], new[q - 1] = pivot, shared[j]
    for i in range(k):
        new[members[i]] = 0.0
    own, root = slopes[k], math.sqrt(pivot)
    for c in range(q):
        own[c] = new[c] / pivot
        new[c] = own[c] * root
    _account(table, new, -1.0)
    for i in range(k):
        inverse[k, i] = inverse[i, k] = -slopes[i, j] / pivot
    inverse[k, k], members[k] = 1 / pivot, j
    for i in range(k):
        slope = slopes[i, j]
        _combine(inverse[i], inverse[i], -slope, inverse[k], k)
        _combine(slopes[i], slopes[i], -slope, own, q)


@kernel
def drop_member(table: Table, k: int, position: int) -> None:
    """Remove one of the k members. Those after it move up."""
    members, factor, slopes, inverse, left, _, _ = table
    q, pivot = len(left), inverse[position, position]
    _combine(slopes[k], slopes[position], 0.0, slopes[position], q)
    _combine(inverse[k], inverse[position], 0.0, inverse[position], k)
    for i in range(k - 1):
        source = i + (i >= position)
        multiple, row = -inverse[k, source] / pivot, inverse[i]
        _combine(slopes[i], slopes[source], multiple, slopes[k], q)
        _combine(row, inverse[source], multiple, inverse[k], k)
        for c in range(position, k - 1):
            row[c] = row[c + 1]
    for i in range(position, k - 1):
        members[i] = j = members[i + 1]
        upper, lower = factor[i], factor[i + 1]
        length = math.hypot(upper[j], lower[j])
        cosine, sine = upper[j] / length, lower[j] / length
        for c in range(0, q, lanes(left)):
            a, b = load_first(upper, c, left, q - c), load_first(lower, c, left, q - c)
            store_first(upper, c, multiply_add(a, cosine, b * sine), q - c)
            store_first(lower, c, multiply_add(b, cosine, a * -sine), q - c)
        lower[j] = 0.0
    _account(table, factor[k - 1], 1.0)


@kernel
def best_entrant(table: Table, k: int, tie: float) -> int:
    """The column that lowers the RSS most, or -1. The first wins a difference within `tie`."""
    left, shared, floors = table.left, table.shared, table.floors
    best, gain = -1, -1.0
    for j in range(len(left) - 1):
        square = shared[j] * shared[j]
        if left[j] > floors[j] and square > gain * left[j] and is_independent(table, k, j, -1):
            best, gain = j, min(square / left[j], max(left[len(left) - 1], 0.0)) + tie
            if gain >= left[len(left) - 1] + tie:
                break
    return best


@kernel
def cheapest_member(table: Table, first: int, k: int, tie: float) -> tuple[int, float]:
    """The position, from `first` on, whose loss raises the RSS least, and by how much."""
    slopes, inverse, left = table.slopes, table.inverse, table.left
    best, least = -1, 0.0
    for i in range(k - 1, first - 1, -1):
        cost = slopes[i, len(left) - 1] ** 2 / inverse[i, i]
        if best < 0 or cost < least - tie:
            best, least = i, cost
    return best, least


@kernel
def best_swap(table: Table, first: int, k: int, tie: float) -> tuple[int, int]:
    """The position, from `first` on, and the column to put there that lower the RSS most.

    Both are -1 if no swap gains more than `tie`.
    """
    _, _, slopes, inverse, left, shared, floors = table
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
def largest_inflation(table: Table, k: int) -> float:
    """The largest diagonal entry of the inverse, in proportion to which moves lose digits."""
    inverse, largest = table.inverse, 1.0
    for i in range(k):
        largest = max(largest, inverse[i, i])
    return largest
