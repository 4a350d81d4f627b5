"""The eigenpair of largest magnitude of a symmetric matrix, by power iteration with momentum.

    x_next ~ A x - beta x_previous,    beta = (r |A x|)^2 / 4,

where r estimates |lambda_2 / lambda_1| from the fall of the residual (Austin, Pollock and Zhu,
"Dynamically accelerating the power iteration with momentum", 2024). The recurrence favours large
magnitudes for any r up to 1, so a poor estimate costs only time. It stops when
|A x - lambda x| <= tol |lambda|, and cannot converge if lambda_1 = -lambda_2.

A step is handed the product, so that compiled and Python loops drive the same code.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lowdim.kernels._compile import allocating_kernel, inner, kernel
from lowdim.kernels._signs import fix_sign
from lowdim.kernels.projection import centred_dot, require_floats
from lowdim.kernels.tiles import Array

# Rows of the work array.
ITERATE, PRODUCT, _PREVIOUS = range(3)


class Eigenpair(NamedTuple):
    eigenvalue: float
    eigenvector: Array
    residual: float
    n_iter: int
    converged: bool


@inner
def _length(x: Array, y: Array, factor: float) -> float:
    """|x - factor * y|, safe from overflow and underflow."""
    total = largest = 0.0
    for i in range(len(x)):
        entry = x[i] - factor * y[i]
        total += entry * entry
        largest = max(largest, abs(entry))
    if 1e-140 < largest < 1e140 or largest == 0:
        return math.sqrt(total)
    total = 0.0
    for i in range(len(x)):
        total += ((x[i] - factor * y[i]) / largest) ** 2
    return largest * math.sqrt(total)


@inner
def _scale(x: Array, divisor: float) -> None:
    for i in range(len(x)):
        x[i] /= divisor


@kernel
def start_noise(tol: float, d: int) -> float:
    """How much noise to mix into a warm start, so that a larger eigenvalue cannot hide from it.

    One that is larger by more than about sqrt(tol) then leaves a residual above `tol`.
    """
    return min(math.sqrt(max(tol, 1e-14) * d), 0.1)


@kernel
def power_begin(start: Array, tol: float, work: Array) -> None:
    """Set the first iterate: `start`, or a fixed pseudo-random vector if that is all zeros."""
    x, d = work[ITERATE], len(start)
    for i in range(d):
        x[i], work[_PREVIOUS, i] = start[i], 0.0
    size = _length(x, x, 0.0)
    noise = start_noise(tol, d) / math.sqrt(d) if size > 0 else 1.0
    state = np.uint64(1)
    for i in range(d):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        uniform = (state >> np.uint64(11)) * 2.0**-52 - 1
        x[i] = (x[i] / size if size > 0 else 0.0) + noise * uniform
    _scale(x, _length(x, x, 0.0))


@kernel
def power_step(
    work: Array, step: int, last_residual: float, tol: float, is_last: bool
) -> tuple[float, float, bool]:
    """Given the product, return the iterate's eigenvalue, its residual and whether to stop.

    If not, move to the next iterate.
    """
    x, y, previous = work[ITERATE], work[PRODUCT], work[_PREVIOUS]
    value = 0.0
    for i in range(len(x)):
        value += x[i] * y[i]
    residual = _length(y, x, value)
    if is_last or not residual > tol * abs(value):
        fix_sign(x, 0, len(x), 1e-9, (0.0,))
        return value, residual, True
    fall = min(residual / last_residual, 1.0) if step > 1 else 0.0
    ratio = fall if step == 2 else 2 * fall / (1 + fall * fall)
    second = ratio * math.hypot(value, residual)
    for i in range(len(x)):
        y[i] -= second * (second * previous[i]) / 4
    size = _length(y, y, 0.0)
    for i in range(len(x)):
        x[i], previous[i] = y[i] / size, x[i] / size
    return value, residual, False


@kernel
def power_iteration_into(
    A: Array, vector: Array, work: Array, tol: float = 1e-10, max_iter: int = 10_000
) -> tuple[float, float, int, bool]:
    """`power_iteration` in the caller's arrays. Returns (eigenvalue, residual, n_iter, converged).

    `vector` holds a warm start or zeros, and receives the eigenvector. `work` is a C-ordered
    float64 array of shape (3, d).
    """
    d = len(A)
    if A.shape[1] != d or d == 0:
        raise ValueError("power_iteration: A must be square and not empty")
    if len(vector) != d or work.shape != (3, d) or work.strides[1] != 8 or work.itemsize != 8:
        raise ValueError("power_iteration: needs a vector of shape (d,) and float64 work of (3, d)")
    require_floats(vector)
    require_floats(work)
    power_begin(vector, tol, work)
    value, residual, step, done = 0.0, 0.0, 0, False
    while not done:
        for i in range(d):
            work[PRODUCT, i] = centred_dot(A[i], None, work[ITERATE])
        value, residual, done = power_step(work, step, residual, tol, step + 1 >= max_iter)
        step += 1
    for i in range(d):
        vector[i] = work[ITERATE, i]
    return value, residual, step, residual <= tol * abs(value) < np.inf


@allocating_kernel
def power_iteration(A: Any, tol: float = 1e-10, max_iter: int = 10_000) -> Eigenpair:
    """The eigenpair of largest magnitude of one symmetric matrix, in float64."""
    vector = np.zeros(len(A))
    value, residual, n_iter, converged = power_iteration_into(
        A, vector, np.empty((3, len(A))), tol, max_iter
    )
    return Eigenpair(value, vector, residual, n_iter, converged)
