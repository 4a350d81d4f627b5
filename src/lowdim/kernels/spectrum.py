"""The steps around the eigensolver of a PCA, which in NumPy would take most of a small job's time.

`columns` is a float64 array whose rows are named below.
"""

import math

import numpy as np

from lowdim.kernels._compile import kernel
from lowdim.kernels._signs import fix_signs
from lowdim.kernels._simd import lane_sum, lanes, load_first, multiply_add, splat
from lowdim.kernels.moments import FLOOR, MEAN, ROUNDING, SCATTER, Floats

CENTRE, SCALE, VARIANCE, ERROR = range(4)  # the variance, and its likely error, after scaling
EPSILON, SINGLE_EPSILON = 2.0**-52, 2.0**-23


@kernel
def describe_columns(
    moments: Floats, divisor: float, standardize: bool, columns: Floats
) -> tuple[float, int]:
    """Fill `columns`, taking products as float64. Returns the total variance and how many vary."""
    total, varying = 0.0, 0
    for j in range(columns.shape[1]):
        square = moments[SCATTER + j, j]
        variance = square / divisor if square > moments[FLOOR, j] else 0.0
        scale = math.sqrt(variance) if standardize and variance > 0 else 1.0
        columns[CENTRE, j], columns[SCALE, j] = moments[MEAN, j], scale
        columns[VARIANCE, j] = variance / scale**2
        columns[ERROR, j] = (moments[ROUNDING, j] + moments[FLOOR, j]) / scale**2 / divisor
        total, varying = total + columns[VARIANCE, j], varying + (variance > 0)
    return total, varying


@kernel
def mix(components: Floats, values: Floats, factor: float, out: Floats) -> None:
    """Set `out` to `factor * components**2 @ values`."""
    p = components.shape[1]
    for i in range(len(components)):
        total = splat(0, components)
        for j in range(0, p, lanes(components)):
            entries = load_first(components, (i, j), total, p - j)
            total = multiply_add(entries * entries, load_first(values, j, total, p - j), total)
        out[i] = factor * lane_sum(total)


@kernel
def find_noise(
    components: Floats, columns: Floats, errors: Floats, largest: float, epsilon: float, out: Floats
) -> None:
    """Give the components their signs, and find the variance below which each is only rounding.

    `epsilon` is the precision of the input. The row ERROR of `columns` is overwritten.
    """
    fix_signs(components, 1e-5 if epsilon > EPSILON else 1e-9)
    # Rounding the input to its dtype adds this much variance to each column.
    share = epsilon**2 / 8 + (4 * min(epsilon, SINGLE_EPSILON)) ** 2
    for j in range(columns.shape[1]):
        offset = epsilon * columns[CENTRE, j] / columns[SCALE, j] if columns[VARIANCE, j] else 0.0
        columns[ERROR, j] = offset**2 / 8 + share * columns[VARIANCE, j]
    for i in range(len(components)):
        row, result = components[i : i + 1], out[i : i + 1]
        mix(row, columns[ERROR], 1.0, result)
        grain = out[i]
        # It explains only a component in which the columns all but cancel.
        mix(row, columns[VARIANCE], 1e-3, result)
        out[i] = errors[i] + min(grain, out[i]) + (8 * EPSILON) ** 2 * largest


@kernel
def are_within(errors: Floats, values: Floats, tol: float) -> bool:
    within = np.bool_(True)
    for i in range(len(errors)):
        within &= errors[i] <= tol * values[i]
    return bool(within)
