"""Each column's weight, mean and sum of squared deviations, leaving out missing values.

They live in a float64 array with one column for each of the data's. Empty `weights` stand for
ones. With `skips`, a value is missing if it is NaN or equals `code`, which may itself be NaN.
"""

from typing import Any

import numpy as np

from lowdim.kernels import _double_double as dd
from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import (
    address,
    any_lane,
    lane,
    lane_sum,
    lanes,
    load_first,
    multiply_add,
    prefetch,
    splat,
    store_first,
    where,
)
from lowdim.kernels.tiles import CACHE_LINE, Array

WEIGHT, MEAN, MEAN_LOW, SQUARES = range(4)
# Sparse columns also count their stored entries, and the weight of those that are missing.
STORED, STORED_MISSING = 4, 5

_WIDE, _SCALAR = (0.0,) * 16, (0.0,)
_RUN_ROWS = 16  # as many streams as the hardware prefetches
_LOOK_AHEAD = 512
_MOST_SHIFTS = 3
_CANCELLATION = 1e3


@inner
def unless_missing(values: Any, code: float, present: Any, missing: Any) -> Any:
    if code == code:
        return where(abs(values - code) > 0, present, missing)
    return where(abs(values) > -1, present, missing)


@inner
def _add(sums: Any, values: Any, weights: Any, shift: Any, skips: bool, code: float) -> Any:
    if skips:
        weights = unless_missing(values, code, weights, 0.0)
    gaps = where(weights > 0, values - shift, 0)
    weighted = gaps * weights
    return sums[0] + weights, sums[1] + weighted, multiply_add(weighted, gaps, sums[2])


@inner
def _pool(totals: Array, j: int, shift: Any, sums: Any, is_last_try: bool) -> Any:
    """Pool with sums about `shift`, unless that cancels. Returns that, and a better shift."""
    left = totals.shape[1] - j
    before = load_first(totals, (WEIGHT, j), shift, left)
    offset = load_first(totals, (MEAN, j), shift, left) - shift
    offset = where(before > 0, offset + load_first(totals, (MEAN_LOW, j), shift, left), 0)
    weight = before + sums[0]
    pooled = (before * offset + sums[1]) / where(weight > 0, weight, 1)
    raw = load_first(totals, (SQUARES, j), shift, left) + before * offset * offset + sums[2]
    squares = raw - weight * pooled * pooled
    high, low = dd.two_sum(shift, pooled)
    if not is_last_try and any_lane(raw > squares * _CANCELLATION):
        return False, high
    store_first(totals, (WEIGHT, j), weight, left)
    store_first(totals, (MEAN, j), high, left)
    store_first(totals, (MEAN_LOW, j), low, left)
    store_first(totals, (SQUARES, j), abs(squares), left)
    return True, high


@kernel
def add_rows(totals: Array, rows: Array, weights: Array, skips: bool, code: float) -> None:
    """Add a block whose rows are contiguous."""
    p, zero = rows.shape[1], splat(0, _WIDE)
    for start in range(0, len(rows), _RUN_ROWS):
        for j in range(0, p, lanes(_WIDE)):
            shift = load_first(totals, (MEAN, j), _WIDE, p - j)
            ahead = address(rows) + j * rows.itemsize + _LOOK_AHEAD
            for attempt in range(_MOST_SHIFTS + 1):
                sums = zero, zero, zero
                for r in range(start, min(start + _RUN_ROWS, len(rows))):
                    weight = splat(weights[r] if len(weights) else 1.0, _WIDE)
                    values = load_first(rows, (r, j), _WIDE, p - j)
                    for line in range(0, lanes(_WIDE) * rows.itemsize, CACHE_LINE):
                        prefetch(ahead + r * rows.strides[0] + line)
                    sums = _add(sums, values, weight, shift, skips, code)
                done, shift = _pool(totals, j, shift, sums, attempt == _MOST_SHIFTS)
                if done:
                    break


@kernel
def add_columns(totals: Array, columns: Array, weights: Array, skips: bool, code: float) -> None:
    """As `add_rows`, for a block given as its contiguous `columns`. Here weights are needed."""
    n, zero = columns.shape[1], splat(0, _WIDE)
    for j in range(len(columns)):
        shift = splat(totals[MEAN, j], _SCALAR)
        for attempt in range(_MOST_SHIFTS + 1):
            sums, origin = (zero, zero, zero), lane(shift, 0)
            for r in range(0, n, lanes(_WIDE)):
                values = load_first(columns, (j, r), _WIDE, n - r)
                sums = _add(sums, values, load_first(weights, r, _WIDE, n - r), origin, skips, code)
            whole = (
                splat(lane_sum(sums[0]), _SCALAR),
                splat(lane_sum(sums[1]), _SCALAR),
                splat(lane_sum(sums[2]), _SCALAR),
            )
            done, shift = _pool(totals, j, shift, whole, attempt == _MOST_SHIFTS)
            if done:
                break


@kernel
def add_entries(totals: Array, matrix: Any, weights: Array, skips: bool, code: float) -> None:
    """Add the stored entries of a CSR `matrix = (indptr, indices, data)`, by Welford's update.

    Here `totals` has a row for each column, and MEAN stays the column's first value.
    """
    indptr, indices, data = matrix
    for i in range(len(indptr) - 1):
        weight = weights[i] if len(weights) else 1.0
        if weight == 0:
            continue
        for k in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            j, value = np.uintp(indices[k]), np.float64(data[k])
            totals[j, STORED] += 1
            if skips and (value != value or value == code):
                totals[j, STORED_MISSING] += weight
                continue
            before = totals[j, WEIGHT]
            if before == 0:
                totals[j, MEAN] = value
            gap = value - totals[j, MEAN] - totals[j, MEAN_LOW]
            step = gap * (weight / (before + weight))
            totals[j, WEIGHT] = before + weight
            totals[j, MEAN_LOW] += step
            totals[j, SQUARES] += before * step * gap


@kernel
def fill_missing(rows: Array, means: Array, by_row: bool, code: float, out: Array) -> None:
    """Copy the contiguous `rows`, with the column's mean, or the row's, for each missing value."""
    p = rows.shape[1]
    for r in range(len(rows)):
        for j in range(0, p, lanes(out)):
            values = load_first(rows, (r, j), out, p - j)
            fill = splat(means[r], out) if by_row else load_first(means, j, out, p - j)
            store_first(out, (r, j), unless_missing(values, code, values, fill), p - j)
