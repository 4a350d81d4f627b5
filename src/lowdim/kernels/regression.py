"""The elastic net for users' compiled loops, with scikit-learn's objective and no intercept:

    |y - X b|^2 / 2n  +  alpha * l1_ratio * |b|_1  +  alpha * (1 - l1_ratio) * |b|^2 / 2.

Both forms stop when the duality gap is within tol * y'y / n.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lowdim.kernels._compile import allocating_kernel, inner, kernel
from lowdim.kernels.active_set import new_factor, solve_on_gram
from lowdim.kernels.coordinate_descent import new_history, solve_on_columns
from lowdim.kernels.moments import Floats
from lowdim.kernels.penalty import L1_FACTOR, L2_FACTOR, NORM, Penalty
from lowdim.kernels.projection import centred_dot, require_floats
from lowdim.kernels.tiles import Array


class Solution(NamedTuple):
    coef: Floats
    gap: float
    n_iter: int
    converged: bool


@inner
def _penalty(alpha: float, l1_ratio: float, rows: float, positive: bool) -> Penalty:
    if not (0 <= alpha < np.inf and 0 <= l1_ratio <= 1):
        raise ValueError("elastic_net: alpha must not be negative, and l1_ratio must be in [0, 1]")
    return Penalty(rows * alpha * l1_ratio, rows * alpha * (1 - l1_ratio), bool(positive))


@inner
def _describe_column(j: int, square: float, columns: Floats, coef: Floats, positive: bool) -> None:
    if not (0 <= square < np.inf and abs(coef[j]) < np.inf):
        raise ValueError("elastic_net: the data and the starting coefficients must be finite")
    columns[NORM, j], columns[L1_FACTOR, j], columns[L2_FACTOR, j] = math.sqrt(square), 1.0, 1.0
    if square == 0 or (positive and coef[j] < 0):
        coef[j] = 0.0


@allocating_kernel
def elastic_net_workspace(n_samples: int, n_features: int) -> Any:
    """Scratch for `elastic_net_into`. Each thread needs its own."""
    return np.zeros((3, n_features)), new_history(n_samples, n_features)


@kernel
def elastic_net_into(
    X: Array,
    y: Array,
    coef: Floats,
    work: Any,
    alpha: float,
    l1_ratio: float = 1.0,
    positive: bool = False,
    tol: float = 1e-7,
    max_iter: int = 10_000,
) -> tuple[float, int, bool]:
    """`elastic_net` from the start in the float64 `coef`. Returns (gap, n_iter, converged)."""
    (n, p), (columns, history) = X.shape, work
    if len(y) != n or len(coef) != p or coef.itemsize != 8 or n == 0:
        raise ValueError("elastic_net: y must have X's rows, and the float64 coef its columns")
    if columns.shape[1] != p or history.residuals.shape[1] != n + 1:
        raise ValueError("elastic_net: work must come from elastic_net_workspace(*X.shape)")
    require_floats(coef)
    penalty, y_squared = _penalty(alpha, l1_ratio, n, positive), centred_dot(y, None, y)
    for j in range(p):
        square = centred_dot(X[:, j], None, X[:, j]) + 0 * y_squared
        _describe_column(j, square, columns, coef, positive)
    target = tol * y_squared
    gap, sweeps = solve_on_columns(
        X.T, y, y_squared, columns, penalty, coef, history, target, max_iter
    )
    return gap / n, sweeps, gap <= target


@allocating_kernel
def elastic_net(
    X: Array,
    y: Array,
    alpha: float,
    l1_ratio: float = 1.0,
    positive: bool = False,
    tol: float = 1e-7,
    max_iter: int = 10_000,
) -> Solution:
    """Accelerated coordinate descent on the columns of `X`, fastest in Fortran order."""
    coef, work = np.zeros(X.shape[1]), elastic_net_workspace(len(X), X.shape[1])
    gap, n_iter, converged = elastic_net_into(
        X, y, coef, work, alpha, l1_ratio, positive, tol, max_iter
    )
    return Solution(coef, gap, n_iter, converged)


@allocating_kernel
def elastic_net_gram_workspace(n_features: int) -> Any:
    """Scratch for `elastic_net_gram_into`. Each thread needs its own."""
    return np.zeros((3, n_features)), np.zeros((n_features, n_features)), new_factor(n_features)


@kernel
def elastic_net_gram_into(
    gram: Array,
    Xy: Array,
    yy: float,
    coef: Floats,
    work: Any,
    alpha: float,
    l1_ratio: float = 1.0,
    positive: bool = False,
    tol: float = 1e-7,
    max_iter: int = 10_000,
) -> tuple[float, int, bool]:
    """`elastic_net_gram` from the start in the float64 `coef`. Returns (gap, n_iter, converged)."""
    p, (columns, packed, factor) = len(coef), work
    if gram.shape != (p, p) or len(Xy) != p or coef.itemsize != 8:
        raise ValueError("elastic_net: gram must be p x p, and Xy and the float64 coef p long")
    if len(packed) != p:
        raise ValueError("elastic_net: work must come from elastic_net_gram_workspace(p)")
    require_floats(coef)
    penalty = _penalty(alpha, l1_ratio, 1.0, positive)
    for i in range(p):
        probe = 0.0 * Xy[i] + 0.0 * yy
        for j in range(p):
            packed[i, j] = gram[i, j]
            probe += 0.0 * packed[i, j]
        _describe_column(i, packed[i, i] + probe, columns, coef, positive)
    factor.ridge[0] = np.nan  # the factor that is there belongs to another matrix
    target = tol * yy
    gap, rounds = solve_on_gram(packed, Xy, yy, columns, penalty, coef, factor, target, max_iter)
    return gap, rounds, gap <= target


@allocating_kernel
def elastic_net_gram(
    gram: Array,
    Xy: Array,
    yy: float,
    alpha: float,
    l1_ratio: float = 1.0,
    positive: bool = False,
    tol: float = 1e-7,
    max_iter: int = 10_000,
) -> Solution:
    """Solve exactly from `gram` = X'X / n, `Xy` = X'y / n and `yy` = y'y / n, or covariances."""
    coef, work = np.zeros(len(Xy)), elastic_net_gram_workspace(len(Xy))
    gap, n_iter, converged = elastic_net_gram_into(
        gram, Xy, yy, coef, work, alpha, l1_ratio, positive, tol, max_iter
    )
    return Solution(coef, gap, n_iter, converged)
