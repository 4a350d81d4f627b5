"""The elastic net on the columns themselves, for working sets too large for a Gram matrix.

Cyclic coordinate descent keeps the residual, and is extrapolated every few sweeps as in Bertrand
and Massias, "Anderson acceleration of coordinate descent" (2021).

`data` is either a 2-D array with one column of X in each row, or the tuple
`(indptr, indices, values, means, unit)` of sparse columns x_j that stand for
x_j - means[j] * unit, where `unit` has length 1. They are never centred in memory: the residual is
kept only up to a multiple of `unit`, and its last element holds that multiple.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from lowdim.kernels._blas import blas
from lowdim.kernels._compile import inner, kernel
from lowdim.kernels.moments import Floats
from lowdim.kernels.penalty import NORM, Penalty, coordinate_minimum, duality_gap, penalty_value
from lowdim.kernels.projection import centred_dot

_posv = blas("posv", "lapack")
_LOWER = ord("L")
_DEPTH = 4  # sweeps between extrapolations


class History(NamedTuple):
    """The latest iterates, and scratch."""

    coefs: Floats
    residuals: Floats
    gradient: Floats
    system: Floats
    info: Any


@register_jitable
def new_history(n_rows: int, n_columns: int) -> History:
    coefs, residuals = np.zeros((_DEPTH + 1, n_columns)), np.zeros((_DEPTH + 2, n_rows + 1))
    system = np.zeros((_DEPTH + 1, _DEPTH))
    return History(coefs, residuals, np.zeros(n_columns), system, np.zeros(1, np.int32))


def _dot(data: Any, j: int, residual: Floats) -> float:
    """Column j times the residual."""
    raise NotImplementedError("only for kernels")


def _subtract(data: Any, j: int, amount: float, residual: Floats) -> None:
    """Take `amount` times column j from the residual."""
    raise NotImplementedError("only for kernels")


@overload(_dot, strict=False)
def _typed_dot(data: Any, j: Any, residual: Any) -> Any:
    def dense(data: Any, j: int, residual: Floats) -> float:
        return centred_dot(data[j], None, residual)

    def sparse(data: Any, j: int, residual: Floats) -> float:
        indptr, indices, values, means, _ = data
        k, stop, one = np.uintp(indptr[j]), np.uintp(indptr[j + 1]), np.uintp(1)
        even = odd = 0.0
        while k + one < stop:
            even += values[k] * residual[np.uintp(indices[k])]
            odd += values[k + one] * residual[np.uintp(indices[k + one])]
            k += one + one
        if k < stop:
            even += values[k] * residual[np.uintp(indices[k])]
        return even + odd - means[j] * residual[-1]

    return dense if isinstance(data, types.Array) else sparse


@overload(_subtract, strict=False)
def _typed_subtract(data: Any, j: Any, amount: Any, residual: Any) -> Any:
    def dense(data: Any, j: int, amount: float, residual: Floats) -> None:
        column = data[j]
        for i in range(len(column)):
            residual[i] -= amount * column[i]

    def sparse(data: Any, j: int, amount: float, residual: Floats) -> None:
        indptr, indices, values, means, _ = data
        for k in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
            residual[np.uintp(indices[k])] -= amount * values[k]
        residual[-1] -= amount * means[j]

    return dense if isinstance(data, types.Array) else sparse


@inner
def _squared(residual: Floats) -> float:
    return max(centred_dot(residual[:-1], None, residual) - residual[-1] ** 2, 0.0)


@kernel
def set_residual(data: Any, y: Floats, coef: Floats, residual: Floats) -> None:
    """`residual` is one longer than `y`, which is orthogonal to a sparse design's `unit`."""
    for i in range(len(y)):
        residual[i] = y[i]
    residual[-1] = 0.0
    for j in range(len(coef)):
        if coef[j] != 0:
            _subtract(data, j, coef[j], residual)


@inner
def _sweep(
    data: Any,
    columns: Floats,
    penalty: Penalty,
    coef: Floats,
    residual: Floats,
    everything: bool,
) -> float:
    """Update the coefficients that are not zero, or all. Returns the largest change in the fit."""
    largest = 0.0
    for j in range(len(coef)):
        if everything or coef[j] != 0:
            value = coordinate_minimum(j, coef[j], _dot(data, j, residual), columns, penalty)
            if value != coef[j]:
                _subtract(data, j, value - coef[j], residual)
                largest = max(largest, abs(value - coef[j]) * columns[NORM, j])
                coef[j] = value
    return largest


@inner
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inner
def _mix(weights: Floats, iterates: Floats) -> None:
    """Put the weighted sum of the later iterates in place of the first."""
    for i in range(iterates.shape[1]):
        total = 0.0
        for k in range(_DEPTH):
            total += weights[k] * iterates[k + 1, i]
        iterates[0, i] = total


@inner
def _extrapolate(
    columns: Floats, penalty: Penalty, coef: Floats, residual: Floats, history: History
) -> None:
    """Take the mix of the iterates whose moves cancel best, if its objective is lower."""
    coefs, system, weights = history.coefs, history.system, history.system[_DEPTH]
    for a in range(_DEPTH):
        weights[a] = 1.0
        for b in range(a, _DEPTH):
            total = 0.0
            for j in range(len(coef)):
                moves = (coefs[a + 1, j] - coefs[a, j]) * (coefs[b + 1, j] - coefs[b, j])
                total += moves * columns[NORM, j] ** 2
            system[a, b] = total * (1 + 1e-10 * (a == b))
    _posv((_LOWER, _DEPTH, 1, system, _DEPTH, weights, _DEPTH, history.info))
    total = 0.0
    for a in range(_DEPTH):
        total += weights[a]
    for a in range(_DEPTH):
        weights[a] /= total
    _mix(weights, coefs)
    _mix(weights, history.residuals)
    allowed = history.info[0] == 0
    for j in range(len(coef)):
        allowed &= not (penalty.positive and coefs[0, j] < 0)
    mixed = _squared(history.residuals[0]) / 2 + penalty_value(coefs[0], columns, penalty)
    if allowed and mixed < _squared(residual) / 2 + penalty_value(coef, columns, penalty):
        _copy(coefs[0], coef)
        _copy(history.residuals[0], residual)


@kernel
def solve_on_columns(
    data: Any,
    y: Floats,
    y_squared: float,
    columns: Floats,
    penalty: Penalty,
    coef: Floats,
    history: History,
    target: float,
    most_sweeps: int,
) -> tuple[float, int]:
    """Improve `coef` in place until the duality gap meets `target`. Returns it and the sweeps."""
    residual, gradient = history.residuals[_DEPTH + 1], history.gradient
    set_residual(data, y, coef, residual)
    # A gap costs a sweep, so it is taken only when the moves have shrunk as far as it needs to.
    everything, stored, gap_per_move = True, 0, 0.1 * y_squared**0.5
    for sweeps in range(1, most_sweeps + 1):
        if stored > _DEPTH:
            _extrapolate(columns, penalty, coef, residual, history)
            stored = 0
        move = _sweep(data, columns, penalty, coef, residual, everything)
        _copy(coef, history.coefs[stored])
        _copy(residual, history.residuals[stored])
        stored, everything = stored + 1, False
        if move * gap_per_move <= target or sweeps % 25 == 0 or sweeps == most_sweeps:
            for j in range(len(coef)):
                gradient[j] = _dot(data, j, residual)
            gap = duality_gap(coef, gradient, columns, penalty, _squared(residual), y_squared)
            if gap <= target or sweeps == most_sweeps:
                return gap, sweeps
            everything, gap_per_move = True, min(gap / move, 30 * gap_per_move) if move else 0.0
    return np.inf, 0
