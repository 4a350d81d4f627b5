"""Centred, mergeable moments: the count, weight, mean and scatter matrix of some rows.

They live in one C-ordered float64 array, all zeros when empty. The mean and the scatter are
double-double numbers, so that no offset costs accuracy and a removed row leaves no trace.
Sets of rows combine by the pairwise formula of Chan, Golub and LeVeque (1979):

    S = S_a + S_b + w_a w_b / (w_a + w_b) * d d',    d = mean_b - mean_a.

This layout is part of the saved format.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from lowdim.kernels import _double_double as dd
from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import lanes, load_first, splat, store_first

Floats = NDArray[np.float64]

# Rows of the array.
TOTALS = 0
MEAN, MEAN_LOW = 1, 2
DELTA, DELTA_LOW = 3, 4  # scratch: the d of the formula
LAST, STEP = 5, 6  # the latest row added singly, and the least change seen from one to the next
ROUNDING = 7  # bounds the error that float64 tiles left in each diagonal entry
FLOOR = 8  # the same for double-double arithmetic
DRIFT = 9  # the measured error that float32 tiles left in each diagonal entry
# S[i, j] for j >= i is at [SCATTER + i, j]. Its low part fills the other triangle, upside down.
SCATTER = 10

# Entries of the TOTALS row.
COUNT, WEIGHT, WEIGHT_LOW = 0, 1, 2
FADED = 3  # the sum of weight * decay^2, which the unbiased divisor needs

_PAIR_EPSILON = 2.0**-102


@register_jitable
def moments_shape(n_features: int) -> tuple[int, int]:
    """The shape of the float64 array that holds the moments of `n_features` columns."""
    return SCATTER + n_features + 1, max(n_features, FADED + 1)


@register_jitable
def feature_count(moments: Floats) -> int:
    return len(moments) - SCATTER - 1


@inner
def load_pair(moments: Floats, row: int, j: int) -> Any:
    """A vector of double-double numbers from two neighbouring rows."""
    left = feature_count(moments) - j
    high = load_first(moments, (row, j), moments, left)
    return high, load_first(moments, (row + 1, j), moments, left)


@inner
def store_pair(moments: Floats, row: int, j: int, pair: Any) -> None:
    left = feature_count(moments) - j
    store_first(moments, (row, j), pair[0], left)
    store_first(moments, (row + 1, j), pair[1], left)


@inner
def _load_scatter(moments: Floats, i: int, j: int) -> Any:
    p = feature_count(moments)
    high = load_first(moments, (SCATTER + i, j), moments, p - j)
    return high, load_first(moments, (SCATTER + p - i, j - i), moments, p - j)


@inner
def add_to_scatter(moments: Floats, i: int, j: int, pair: Any) -> None:
    """Add a vector of double-double numbers to S[i, j:]."""
    p = feature_count(moments)
    high, low = dd.add(_load_scatter(moments, i, j), pair)
    store_first(moments, (SCATTER + i, j), high, p - j)
    store_first(moments, (SCATTER + p - i, j - i), low, p - j)


@inner
def pool_means(moments: Floats, weight: Any) -> Any:
    """Pool with rows of the given weight whose mean is in DELTA, which then becomes d.

    Returns the factor of d d'. Weights are double-double, and negative for removal.
    """
    before = moments[TOTALS, WEIGHT], moments[TOTALS, WEIGHT_LOW]
    after = dd.add(before, weight)
    share = dd.divide(weight, after)
    shares = splat(share[0], moments), splat(share[1], moments)
    for j in range(0, feature_count(moments), lanes(moments)):
        mean = load_pair(moments, MEAN, j)
        delta = dd.add(load_pair(moments, DELTA, j), (0.0 - mean[0], 0.0 - mean[1]))
        store_pair(moments, DELTA, j, delta)
        store_pair(moments, MEAN, j, dd.add(mean, dd.multiply(delta, shares)))
    moments[TOTALS, WEIGHT], moments[TOTALS, WEIGHT_LOW] = after
    return dd.multiply(before, share)


@inner
def _pool(moments: Floats, weight: Any) -> None:
    """Pool the means as `pool_means`, and add the d d' term to the scatter."""
    factor = pool_means(moments, weight)
    if factor[0] != 0:
        _add_outer(moments, factor)


@kernel
def uncentre(moments: Floats) -> None:
    """Make the scatter that about the origin, and the mean zero."""
    for j in range(feature_count(moments)):
        moments[DELTA, j], moments[DELTA_LOW, j] = moments[MEAN, j], moments[MEAN_LOW, j]
        moments[MEAN, j] = moments[MEAN_LOW, j] = 0.0
    _add_outer(moments, (moments[TOTALS, WEIGHT], moments[TOTALS, WEIGHT_LOW]))


@inner
def _add_outer(moments: Floats, factor: Any) -> None:
    p = feature_count(moments)
    # The mean is rounded once for each row at most, however heavy the rows are.
    roundings = min(moments[TOTALS, WEIGHT], moments[TOTALS, COUNT] + 1)
    for i in range(p):
        delta = moments[DELTA, i]
        high, low = dd.multiply((delta, moments[DELTA_LOW, i]), factor)
        reach = abs(delta) + abs(moments[MEAN, i]) * roundings
        moments[FLOOR, i] += _PAIR_EPSILON * abs(moments[SCATTER + i, i])
        moments[FLOOR, i] += _PAIR_EPSILON * abs(high) * reach
        scaled = splat(high, moments), splat(low, moments)
        for j in range(i, p, lanes(moments)):
            add_to_scatter(moments, i, j, dd.multiply(load_pair(moments, DELTA, j), scaled))


@inner
def _clear_scatter(moments: Floats) -> None:
    for i in range(LAST, len(moments)):
        for j in range(moments.shape[1]):
            moments[i, j] = 0.0


@inner
def _note_step(moments: Floats, j: int, step: float) -> None:
    if step > 0 and not 0 < moments[STEP, j] < step:
        moments[STEP, j] = step


@inner
def _note_last(moments: Floats, j: int, value: float) -> None:
    if moments[TOTALS, WEIGHT] > 0:
        _note_step(moments, j, abs(value - moments[LAST, j]))
    moments[LAST, j] = value


@inner
def pool_row(moments: Floats, row: Any, weight: float) -> None:
    """Add one row, or remove it if `weight` is negative. The caller keeps the count."""
    if weight == 0:
        return
    if moments[TOTALS, WEIGHT] + weight <= 2.0**-50 * -weight:
        moments[TOTALS, WEIGHT] = moments[TOTALS, WEIGHT_LOW] = moments[TOTALS, FADED] = 0.0
        _clear_scatter(moments)
        return
    for j in range(feature_count(moments)):
        moments[DELTA, j], moments[DELTA_LOW, j] = row[j], 0.0
        if weight > 0:
            _note_last(moments, j, moments[DELTA, j])
    _pool(moments, (weight, 0.0))
    moments[TOTALS, FADED] += weight


@kernel
def pool_rows(moments: Floats, rows: Any, weights: Floats, sign: float) -> None:
    """Add (`sign` 1) or remove (-1) rows one by one. Empty `weights` stand for ones."""
    for r in range(len(rows)):
        pool_row(moments, rows[r], sign * weights[r] if len(weights) else sign)
        moments[TOTALS, COUNT] += sign


@kernel
def pool_moments(moments: Floats, other: Floats) -> None:
    """Add the rows that `other` summarises."""
    p = feature_count(moments)
    moments[TOTALS, COUNT] += other[TOTALS, COUNT]
    if other[TOTALS, WEIGHT] == 0:
        return
    moments[TOTALS, FADED] += other[TOTALS, FADED]
    for i in range(p):
        moments[DELTA, i], moments[DELTA_LOW, i] = other[MEAN, i], other[MEAN_LOW, i]
        _note_last(moments, i, other[LAST, i])
        _note_step(moments, i, other[STEP, i])
        for row in range(ROUNDING, SCATTER):
            moments[row, i] += other[row, i]
        for j in range(i, p, lanes(moments)):
            add_to_scatter(moments, i, j, _load_scatter(other, i, j))
    _pool(moments, (other[TOTALS, WEIGHT], other[TOTALS, WEIGHT_LOW]))


@kernel
def fade(moments: Floats, factor: float) -> None:
    """Multiply the weight of every row so far by `factor`."""
    moments[TOTALS, WEIGHT] *= factor
    moments[TOTALS, WEIGHT_LOW] *= factor
    moments[TOTALS, FADED] *= factor * factor
    for i in range(ROUNDING, len(moments)):
        for j in range(moments.shape[1]):
            moments[i, j] *= factor


@register_jitable
def divisor(moments: Floats, ddof: float) -> float:
    """What turns the scatter into a covariance. Unfaded, the weight less `ddof`, or else 0."""
    weight = moments[TOTALS, WEIGHT]
    result = weight - ddof * moments[TOTALS, FADED] / weight if weight > 0 else 0.0
    return result if result > 1e-12 * weight else 0.0


@kernel
def read_scatter(moments: Floats, denominator: float, out: Floats) -> None:
    """Write the whole scatter matrix over `denominator`, with zeros for constant columns."""
    p = feature_count(moments)
    block = 32  # mirrored in blocks, to stay in cache
    for top in range(0, p, block):
        bottom = min(top + block, p)
        for i in range(top, bottom):
            given, row = moments[SCATTER + i, i:p], out[i, i:]
            for j in range(len(row)):
                row[j] = given[j] / denominator
        for j in range(top, p):
            column, mirror = out[top : min(bottom, j), j], out[j, top:]
            for i in range(len(column)):
                mirror[i] = column[i]
    for i in range(p):
        if moments[SCATTER + i, i] <= moments[FLOOR, i]:
            for j in range(p):
                out[i, j] = out[j, i] = 0.0


@kernel
def is_finite(moments: Floats) -> bool:
    probe = 0.0
    for i in range(feature_count(moments)):
        probe += 0.0 * moments[MEAN, i] + 0.0 * moments[SCATTER + i, i]
    return probe == 0


@kernel
def settle(moments: Floats) -> int:
    """After a removal, make columns that have become constant exactly so.

    Returns the first column whose variance is negative or unreliable, or -1. A variance lost in
    rounding is zero only if the least step that the column ever took would have shown.
    """
    p, weight = feature_count(moments), moments[TOTALS, WEIGHT]
    for i in range(p):
        scatter, floor = moments[SCATTER + i, i], moments[FLOOR, i]
        if scatter >= 1e6 * (floor + moments[ROUNDING, i]):
            continue
        least = moments[STEP, i] ** 2 / 4 * min(weight / moments[TOTALS, COUNT], 1.0)
        if moments[ROUNDING, i] > 0 or not abs(scatter) <= floor <= least:
            return i
        for j in range(p):
            top, right = min(i, j), max(i, j)
            moments[SCATTER + top, right] = moments[SCATTER + p - top, right - top] = 0.0
        if moments[MEAN, i] ** 2 * weight <= floor:
            moments[MEAN, i] = 0.0
        moments[MEAN_LOW, i] = moments[FLOOR, i] = 0.0
    return -1


@kernel
def are_moderate(rows: Floats, start: int, stop: int) -> bool:
    """Whether some rows are finite, and so small that no sum of their squares overflows."""
    moderate = True
    for r in range(start, stop):
        for j in range(rows.shape[1]):
            moderate &= abs(rows[r, j]) < 1e100
    return moderate
