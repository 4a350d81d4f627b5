"""Gauss-Jordan elimination of a scatter matrix in double-double arithmetic.

Normal equations square the condition number, but with 31 digits to spend they beat a float64 QR.
A table has the shape (2, q + 1, q): high and low parts of the scatter, then of the mean.
"""

import math
from typing import Any

from lowdim.kernels import _double_double as dd
from lowdim.kernels._compile import kernel
from lowdim.kernels._simd import lanes, load_first, splat, store_first
from lowdim.kernels.moments import (
    FLOOR,
    MEAN,
    MEAN_LOW,
    SCATTER,
    TOTALS,
    WEIGHT,
    Floats,
    feature_count,
)


@kernel
def fill_table(moments: Floats, ridge: Floats, table: Floats) -> None:
    """Unpack the moments, with `ridge` added to the first diagonal entries."""
    q = feature_count(moments)
    for i in range(q):
        for j in range(i, q):
            entry = moments[SCATTER + i, j], moments[SCATTER + q - i, j - i]
            if i == j and i < len(ridge):
                entry = dd.add(entry, (ridge[i], 0.0))
            table[0, i, j], table[1, i, j] = table[0, j, i], table[1, j, i] = entry
        table[0, q, i], table[1, q, i] = moments[MEAN, i], moments[MEAN_LOW, i]


@kernel
def set_floors(moments: Floats, rounding: float, epsilon: float, floor: Floats) -> None:
    """For each column, the sum of squares that is only rounding. It is 0 for a constant one.

    `rounding` is the precision of the sums, and `epsilon` that of the input.
    """
    q = len(floor)
    for j in range(q):
        squares = moments[SCATTER + j, j] if moments[SCATTER + j, j] > moments[FLOOR, j] else 0.0
        # What rounding the input to its dtype could have added to a dependent column.
        stored = (epsilon * moments[MEAN, j]) ** 2 * moments[TOTALS, WEIGHT] + epsilon**2 * squares
        computed = 4 * (q + 4) * min(epsilon, 2.0**-23) ** 2 * squares
        least = max(rounding * q * squares, min(stored + computed, 1e-3 * squares))
        floor[j] = max(least, 5e-324) if squares else 0.0


@kernel
def eliminate_some(
    table: Floats, floor: Floats, order: Any, factor: Floats, done: int, most: int
) -> int:
    """Go on from `done` pivots to at most `most`, and return their number.

    The candidates are the entries of `order` from `done` on, and each pivot is moved to its place
    there. It is the one furthest above its floor. `factor` gains the rows of a Cholesky factor.
    """
    for step in range(done, most):
        best, margin = -1, 1.0
        for place in range(step, len(order)):
            j = order[place]
            if floor[j] > 0 and table[0, j, j] / floor[j] > margin:
                best, margin = place, table[0, j, j] / floor[j]
        if best < 0:
            return step
        k = order[best]
        for place in range(best, step, -1):  # the rest keep their order, so the first wins a tie
            order[place] = order[place - 1]
        order[step] = k
        for j in range(len(floor)):
            factor[step, j] = table[0, k, j] / math.sqrt(table[0, k, k])
        eliminate(table, k)
    return most


@kernel
def eliminate(table: Floats, k: int) -> None:
    """Scale row k to a unit pivot, and clear column k from every other row.

    Each pivot row then holds the coefficients of its column in the regression of every other
    column on the pivots, and the last row holds the intercepts.
    """
    q, high, low = table.shape[2], table[0], table[1]
    pivot = high[k, k], low[k, k]
    for j in range(q):
        high[k, j], low[k, j] = dd.divide((high[k, j], low[k, j]), pivot)
    for i in range(q + 1):
        if i == k or high[i, k] == 0:
            continue
        factor = splat(-high[i, k], high), splat(-low[i, k], high)
        for j in range(0, q, lanes(high)):
            left = q - j
            row = load_first(high, (k, j), high, left), load_first(low, (k, j), high, left)
            entry = load_first(high, (i, j), high, left), load_first(low, (i, j), high, left)
            entry = dd.add(entry, dd.multiply(row, factor))
            store_first(high, (i, j), entry[0], left)
            store_first(low, (i, j), entry[1], left)
        high[i, k] = low[i, k] = 0.0
