"""The elastic-net objective, and the duality gap that certifies a solution.

    minimise  |y - X b|^2 / 2  +  sum_j (l1 f1_j |b_j|  +  l2 f2_j b_j^2 / 2),  perhaps with b >= 0.

X and y are taken as already divided by the root of the number of rows. `gradient` always means
X'(y - X b). The factors f1 and f2 carry both the user's penalty factors and standardisation.
"""

import math
from typing import NamedTuple

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels.moments import Floats

# Rows of the array `columns`, which describes each column of X.
NORM, L1_FACTOR, L2_FACTOR = range(3)


class Penalty(NamedTuple):
    l1: float
    l2: float
    positive: bool


@inner
def pull(gradient: float, penalty: Penalty) -> float:
    """How hard a coefficient at zero is drawn in a direction that it may take."""
    return gradient if penalty.positive else abs(gradient)


@inner
def coordinate_minimum(
    j: int, value: float, gradient: float, columns: Floats, penalty: Penalty
) -> float:
    """The best coefficient j when the others stay fixed."""
    square = columns[NORM, j] ** 2
    target = gradient + square * value
    excess = pull(target, penalty) - penalty.l1 * columns[L1_FACTOR, j]
    if excess <= 0 or square == 0:
        return 0.0
    return math.copysign(excess, target) / (square + penalty.l2 * columns[L2_FACTOR, j])


@inner
def penalty_value(coef: Floats, columns: Floats, penalty: Penalty) -> float:
    total = 0.0
    for j in range(len(coef)):
        size = abs(coef[j])
        if size > 0:
            l2 = penalty.l2 * columns[L2_FACTOR, j]
            total += size * (penalty.l1 * columns[L1_FACTOR, j] + l2 * size / 2)
    return total


@inner
def _reach(coef: Floats, columns: Floats) -> float:
    """How large the terms of X b are before they cancel."""
    reach = 0.0
    for j in range(len(coef)):
        reach += abs(coef[j]) * columns[NORM, j]
    return reach


@inner
def gradient_noise(coef: Floats, columns: Floats, y_squared: float) -> float:
    """The rounding that we forgive in a gradient entry, for each unit of its column's norm."""
    size = math.sqrt(y_squared)
    return 1e-13 * size + 4e-15 * min(_reach(coef, columns), 1e4 * size)


@inner
def objective_noise(coef: Floats, columns: Floats, y_squared: float) -> float:
    """The objective's rounding, once coefficients cancel so much that it counts."""
    return 1e-16 * max(_reach(coef, columns) ** 2 - 1e4 * y_squared, 0.0)


@kernel
def duality_gap(
    coef: Floats,
    gradient: Floats,
    columns: Floats,
    penalty: Penalty,
    r_squared: float,
    y_squared: float,
) -> float:
    """A bound on how far the objective is above its minimum, given the squared residual.

    As in scikit-learn, the residual is shrunk until it is feasible for the lasso's dual, with the
    ridge term as extra rows. A pure ridge penalty takes it as it is.
    """
    noise = gradient_noise(coef, columns, y_squared)
    doubt = objective_noise(coef, columns, y_squared)
    shrink, ridge, absolute, aligned, unshrunk = 1.0, 0.0, 0.0, 0.0, 0.0
    for j in range(len(coef)):
        b, g, slack = coef[j], gradient[j], noise * columns[NORM, j]
        l1 = penalty.l1 * columns[L1_FACTOR, j]
        excess = pull(g, penalty) - slack - l1
        if b == 0 and (excess <= 0 or columns[NORM, j] == 0):
            continue
        l2 = penalty.l2 * columns[L2_FACTOR, j]
        drawn = pull(g - l2 * b, penalty) - slack
        if drawn * shrink > l1:
            shrink = l1 / drawn
        ridge += l2 * b * b
        absolute += l1 * abs(b)
        aligned += b * g
        if excess > 0:
            unshrunk += excess * excess / (2 * l2)
    if penalty.l1 == 0 and unshrunk < np.inf:
        return max(unshrunk + ridge / 2 - aligned, 0.0) + doubt
    shrunk = (1 - shrink) ** 2 * (r_squared + ridge) / 2 + absolute - shrink * (aligned - ridge)
    return max(shrunk, 0.0) + doubt


@kernel
def raise_scores(scores: Floats, gradient: Floats, columns: Floats, penalty: Penalty) -> None:
    """Raise each score to how far its column is past entering the model: positive if it should."""
    for j in range(len(scores)):
        excess = pull(gradient[j], penalty) - penalty.l1 * columns[L1_FACTOR, j]
        score = excess / (columns[NORM, j] * (penalty.l1 or 1.0)) if columns[NORM, j] else -np.inf
        scores[j] = max(scores[j], score)
