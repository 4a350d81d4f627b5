"""The elastic net on a Gram matrix: coordinate descent finds the signs, and Newton steps finish.

Each round lets greedy coordinate descent bring in columns. With the signs fixed the objective is a
quadratic, which a Cholesky factor of the active columns solves exactly. A step stops where a
coefficient reaches zero, and that column leaves the factor. Every move lowers the objective, and
the number of rounds hardly depends on how correlated the columns are.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from lowdim.kernels._blas import blas
from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import lanes, load_first, multiply_add, store_first
from lowdim.kernels.moments import Floats
from lowdim.kernels.penalty import (
    L1_FACTOR,
    L2_FACTOR,
    NORM,
    Penalty,
    coordinate_minimum,
    duality_gap,
    gradient_noise,
    objective_noise,
    penalty_value,
    pull,
)

_trsv, _potrf = blas("trsv"), blas("potrf", "lapack")
# To Fortran, our row-major upper triangle is a lower one.
_LOWER, _PLAIN, _TRANSPOSED = ord("L"), ord("N"), ord("T")
_DEPENDENT = 1e-12  # a column with no more than this share of its square left is in the span
_MOST_ENTRANTS = 100
_COUNT, _INFO = range(2)


class Factor(NamedTuple):
    """R with R'R = the active columns' Gram matrix plus their ridge terms, and scratch."""

    triangle: Floats
    order: Any  # the column at each position
    is_active: Any
    counters: Any
    ridge: Floats  # one element: the l2 that it was made for
    gradient: Floats
    slope: Floats
    step: Floats
    best: Floats


@register_jitable
def new_factor(size: int) -> Factor:
    vectors = np.zeros((4, size))
    order, is_active = np.zeros(size, np.intp), np.zeros(size, np.bool_)
    triangle, counters = np.empty((size, (size + 7 >> 3 | 1) << 3)), np.zeros(2, np.int32)
    return Factor(
        triangle,
        order,
        is_active,
        counters,
        np.zeros(1),
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
    )


@inner
def _solve_triangle(factor: Factor, vector: Floats, operation: int) -> None:
    R = factor.triangle
    _trsv((_LOWER, operation, _PLAIN, factor.counters[_COUNT], R, R.shape[1], vector, 1))


@inner
def _drop(factor: Factor, position: int) -> None:
    """Delete a column. Givens rotations fold its row into those below, which move up."""
    R, count, width = factor.triangle, factor.counters[_COUNT] - 1, lanes(factor.triangle)
    spill = factor.step
    for j in range(position, count):
        spill[j] = R[position, j + 1]
    for i in range(position):
        for j in range(position, count, width):
            store_first(R, (i, j), load_first(R, (i, j + 1), R, count - j), count - j)
    for i in range(position, count):
        length = math.hypot(R[i + 1, i + 1], spill[i])
        cosine, sine = R[i + 1, i + 1] / length, spill[i] / length
        for j in range(i, count, width):
            x, y = load_first(R, (i + 1, j + 1), R, count - j), load_first(spill, j, R, count - j)
            store_first(R, (i, j), multiply_add(x, cosine, y * sine), count - j)
            store_first(spill, j, multiply_add(y, cosine, x * -sine), count - j)
    factor.is_active[factor.order[position]] = False
    for i in range(position, count):
        factor.order[i], factor.slope[i] = factor.order[i + 1], factor.slope[i + 1]
    factor.counters[_COUNT] = count


@inner
def _descent(j: int, coef: Floats, factor: Factor, columns: Floats, penalty: Penalty) -> float:
    """Minus the objective's derivative in a coefficient that is not zero."""
    ridge = penalty.l2 * columns[L2_FACTOR, j] * coef[j]
    return factor.gradient[j] - ridge - math.copysign(penalty.l1 * columns[L1_FACTOR, j], coef[j])


@inner
def _advance(
    coef: Floats, factor: Factor, columns: Floats, penalty: Penalty, longest: float
) -> tuple[float, int]:
    """Move along `factor.step` until a sign would change. Returns how far, and that position."""
    length, blocking = longest, -1
    for i in range(factor.counters[_COUNT]):
        j = factor.order[i]
        is_signed = penalty.positive or penalty.l1 * columns[L1_FACTOR, j] > 0
        if is_signed and coef[j] * factor.step[i] < 0 and -coef[j] / factor.step[i] <= length:
            length, blocking = -coef[j] / factor.step[i], i
    if length < np.inf:
        for i in range(factor.counters[_COUNT]):
            j = factor.order[i]
            moved = coef[j] + length * factor.step[i]
            is_signed = penalty.positive or penalty.l1 * columns[L1_FACTOR, j] > 0
            coef[j] = 0.0 if i == blocking or (is_signed and moved * coef[j] < 0) else moved
    return length, blocking


@inner
def _drop_zeros(coef: Floats, factor: Factor) -> None:
    for i in range(factor.counters[_COUNT] - 1, -1, -1):
        if coef[factor.order[i]] == 0:
            _drop(factor, i)


@inner
def _append(
    j: int, gram: Floats, coef: Floats, factor: Factor, columns: Floats, penalty: Penalty
) -> None:
    """Add a column. One in the others' span trades weight with them until some column is out."""
    column = factor.step
    while coef[j] != 0:
        count = factor.counters[_COUNT]
        for i in range(count):
            column[i] = gram[j, factor.order[i]]
        _solve_triangle(factor, column, _PLAIN)
        whole = left = gram[j, j] + penalty.l2 * columns[L2_FACTOR, j]
        for i in range(count):
            left -= column[i] ** 2
        if left > _DEPENDENT * whole:
            for i in range(count):
                factor.triangle[i, count] = column[i]
            factor.triangle[count, count] = math.sqrt(left)
            factor.order[count], factor.is_active[j] = j, True
            factor.counters[_COUNT] += 1
            return
        # The trade leaves the fit as it is, so the objective is linear along it.
        _solve_triangle(factor, column, _TRANSPOSED)
        gain = _descent(j, coef, factor, columns, penalty)
        dearest = penalty.l1 * columns[L1_FACTOR, j] / columns[NORM, j]
        for i in range(count):
            k = factor.order[i]
            gain -= column[i] * _descent(k, coef, factor, columns, penalty)
            dearest = max(dearest, penalty.l1 * columns[L1_FACTOR, k] / columns[NORM, k])
        # A gain that is nothing beside the penalties is rounding.
        grows = (
            dearest > 0 and gain * math.copysign(1.0, coef[j]) > 1e-8 * dearest * columns[NORM, j]
        )
        direction = math.copysign(1.0, coef[j] if grows else -coef[j])
        for i in range(count):
            column[i] *= -direction
        length, blocking = _advance(
            coef, factor, columns, penalty, np.inf if grows else abs(coef[j])
        )
        if length == np.inf:  # nothing gives way, so the gain was rounding
            for i in range(count):
                column[i] = -column[i]
            direction = -direction
            length, blocking = _advance(coef, factor, columns, penalty, abs(coef[j]))
        coef[j] = coef[j] + direction * length if blocking >= 0 else 0.0
        _drop_zeros(coef, factor)


@inner
def _refactor(
    gram: Floats, coef: Floats, factor: Factor, columns: Floats, penalty: Penalty
) -> None:
    """Factor the whole support at once, or leave the factor empty if it is dependent."""
    R, order, count = factor.triangle, factor.order, 0
    for i in range(factor.counters[_COUNT]):  # the longest-serving first: they leave least often
        if coef[order[i]] != 0:
            order[count] = order[i]
            count += 1
    for j in range(len(coef)):
        if coef[j] != 0 and not factor.is_active[j]:
            order[count] = j
            count += 1
        factor.is_active[j] = False
    for i in range(count):
        row = gram[order[i]]
        for k in range(i, count):
            R[np.uintp(i), np.uintp(k)] = row[np.uintp(order[np.uintp(k)])]
        R[i, i] += penalty.l2 * columns[L2_FACTOR, order[i]]
    _potrf((_LOWER, count, R, R.shape[1], factor.counters[_INFO:]))
    independent = factor.counters[_INFO] == 0
    for i in range(count):
        independent &= R[i, i] ** 2 > _DEPENDENT * gram[order[i], order[i]]
    factor.counters[_COUNT], factor.ridge[0] = count if independent else 0, penalty.l2
    for i in range(factor.counters[_COUNT]):
        factor.is_active[order[i]] = True


@inner
def _match_support(
    gram: Floats, coef: Floats, factor: Factor, columns: Floats, penalty: Penalty
) -> None:
    changes = 0
    for j in range(len(coef)):
        changes += (coef[j] != 0) != factor.is_active[j]
    if penalty.l2 != factor.ridge[0] or changes > 8 + factor.counters[_COUNT] // 8:
        _refactor(gram, coef, factor, columns, penalty)
    _drop_zeros(coef, factor)
    for j in range(len(coef)):
        if coef[j] != 0 and not factor.is_active[j]:
            _append(j, gram, coef, factor, columns, penalty)


@inner
def _newton(coef: Floats, factor: Factor, columns: Floats, penalty: Penalty) -> None:
    """Minimise over the active columns, dropping those that reach zero on the way."""
    for i in range(factor.counters[_COUNT]):
        factor.slope[i] = _descent(factor.order[i], coef, factor, columns, penalty)
    blocking = 0
    while blocking >= 0:
        for i in range(factor.counters[_COUNT]):
            factor.step[i] = factor.slope[i]
        _solve_triangle(factor, factor.step, _PLAIN)
        _solve_triangle(factor, factor.step, _TRANSPOSED)
        length, blocking = _advance(coef, factor, columns, penalty, 1.0)
        for i in range(factor.counters[_COUNT]):
            factor.slope[i] *= 1 - length
        _drop_zeros(coef, factor)


@inner
def _subtract_rows(gradient: Floats, gram: Floats, i: int, a: float, k: int, b: float) -> None:
    size = len(gradient)
    for j in range(0, size, lanes(gram)):
        total = load_first(gradient, j, gram, size - j)
        total = multiply_add(load_first(gram, (i, j), gram, size - j), -a, total)
        total = multiply_add(load_first(gram, (k, j), gram, size - j), -b, total)
        store_first(gradient, j, total, size - j)


@kernel
def set_gradient(
    gram: Floats, linear: Floats, y_squared: float, coef: Floats, gradient: Floats
) -> float:
    """Set `gradient` to `linear - gram @ coef`, and return the squared residual."""
    for j in range(len(coef)):
        gradient[j] = linear[j]
    held = -1
    for j in range(len(coef)):
        if coef[j] != 0:
            if held >= 0:
                _subtract_rows(gradient, gram, held, coef[held], j, coef[j])
            held = j if held < 0 else -1
    if held >= 0:
        _subtract_rows(gradient, gram, held, coef[held], held, 0.0)
    r_squared = y_squared
    for j in range(len(coef)):
        r_squared -= coef[j] * (linear[j] + gradient[j])
    return max(r_squared, 0.0)


@inner
def _bring_in(
    gram: Floats, coef: Floats, gradient: Floats, columns: Floats, penalty: Penalty, noise: float
) -> int:
    """Greedy coordinate descent on the coefficients at zero. Returns how many left it."""
    for entrants in range(_MOST_ENTRANTS):
        best, keenest = -1, noise
        for j in range(len(coef)):
            excess = pull(gradient[j], penalty) - penalty.l1 * columns[L1_FACTOR, j]
            if excess > keenest * columns[NORM, j] and coef[j] == 0 and columns[NORM, j] > 0:
                best, keenest = j, excess / columns[NORM, j]
        if best < 0:
            return entrants
        coef[best] = coordinate_minimum(best, 0.0, gradient[best], columns, penalty)
        _subtract_rows(gradient, gram, best, coef[best], best, 0.0)
    return _MOST_ENTRANTS


@kernel
def solve_on_gram(
    gram: Floats,
    linear: Floats,
    y_squared: float,
    columns: Floats,
    penalty: Penalty,
    coef: Floats,
    factor: Factor,
    target: float,
    most_rounds: int,
) -> tuple[float, int]:
    """Improve `coef` in place, for `gram` = X'X with contiguous rows and `linear` = X'y.

    Returns the duality gap and the rounds used. A round costs so little that it goes on past
    `target` while columns wait to enter. Fewer than `most_rounds` means that it can do no better.
    """
    gradient, objective, gap = factor.gradient, np.inf, np.inf
    set_gradient(gram, linear, y_squared, coef, gradient)
    for rounds in range(1, most_rounds + 1):
        _match_support(gram, coef, factor, columns, penalty)
        _newton(coef, factor, columns, penalty)
        r_squared = set_gradient(gram, linear, y_squared, coef, gradient)
        last, objective = objective, r_squared / 2 + penalty_value(coef, columns, penalty)
        objective += objective_noise(coef, columns, y_squared)
        if not objective <= last + 1e-10 * y_squared:  # rounding has taken over
            for j in range(len(coef)):
                coef[j] = factor.best[j]
            set_gradient(gram, linear, y_squared, coef, gradient)
            return gap, rounds
        last_gap, gap = gap, duality_gap(coef, gradient, columns, penalty, r_squared, y_squared)
        if rounds == most_rounds or (objective >= last and gap >= last_gap):
            return gap, rounds
        for j in range(len(coef)):
            factor.best[j] = coef[j]
        noise = gradient_noise(coef, columns, y_squared)
        if _bring_in(gram, coef, gradient, columns, penalty, noise) == 0 and gap <= target:
            return gap, rounds
    return gap, 0
