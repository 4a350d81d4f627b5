"""The rounds of Jacobi's method, on the work array that `jacobi.py` fills and reads out.

A pair (p, q) is rotated while |a_pq| > eps * sqrt(|a_pp a_qq|). With that relative test, a positive
definite D H D keeps the relative accuracy that the condition of H allows in all its eigenvalues,
however the diagonal D is graded (Demmel and Veselic, "Jacobi's method is more accurate than QR",
1992). A round takes the pairs with one p + q modulo d, which are independent of each other.

`like` is a tuple whose length and type give the lanes, and each entry of `work` is one such vector,
with a matrix in each lane. A lone matrix of some size fills the registers with its rows instead.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import (
    any_lane,
    lane,
    lanes,
    load,
    load_first,
    multiply_add,
    splat,
    square_root,
    store,
    transpose_square,
    where,
    with_sign,
)
from lowdim.kernels.tiles import Array

_BY_ROWS = 11  # from this size on


class Limits(NamedTuple):
    epsilon: float
    top: float  # matrices are scaled to this size, which leaves their squares the widest range
    bottom: float  # the least entry whose square does not underflow
    smallest: float
    asymmetry: float
    tie: float
    small_angle: float  # the square of one whose fourth power is rounding


@inner
def limits_of(work: Array) -> Limits:
    if work.itemsize == 4:
        return Limits(2.0**-24, 2.0**48, 2.0**-62, 2.0**-126, 1e-5, 1e-5, 2.0**-12)
    return Limits(2.0**-53, 2.0**490, 2.0**-510, 2.0**-1022, 1e-10, 1e-9, 2.0**-27)


class Layout(NamedTuple):
    """Where things lie in `work`, in entries. The matrix comes first."""

    by_rows: bool  # then both triangles are kept, and not just the upper one
    stride: int
    vectors: int  # the eigenvectors, as rows
    vector_stride: int
    spare: int  # rows of that stride
    scale: int  # then the asymmetry
    size: int


@register_jitable
def layout_of(d: int, width: int) -> Layout:
    by_rows = width == 1 and d >= _BY_ROWS
    # Odd strides keep a column out of one cache set. Rows are padded to be turned by vectors.
    height, stride, vector_stride, spare_rows = d, d | 1, (d + 3) & -4, 2
    if by_rows:
        height, stride = (d + 15) & -16, ((d + 15) >> 4 | 1) << 4
        vector_stride, spare_rows = stride, height + 5
    spare = height * stride + d * vector_stride
    scale = spare + spare_rows * vector_stride
    return Layout(by_rows, stride, height * stride, vector_stride, spare, scale, scale + 2)


@inner
def get(work: Array, entry: int, like: Any) -> Any:
    return load(work, entry * lanes(like), like)


@inner
def put(work: Array, entry: int, value: Any) -> None:
    store(work, entry * lanes(value), value)


@inner
def _turned(x: Any, y: Any, cosine: Any, sine: Any) -> tuple[Any, Any]:
    return multiply_add(y, sine * -1, cosine * x), multiply_add(x, sine, cosine * y)


@inner
def _turn(work: Array, first: int, second: int, cosine: Any, sine: Any) -> None:
    """Rotate the two vectors that start at these elements."""
    x, y = _turned(load(work, first, cosine), load(work, second, cosine), cosine, sine)
    store(work, first, x)
    store(work, second, y)


@inner
def _is_active(app: Any, aqq: Any, apq: Any, limits: Limits) -> Any:
    return apq * apq > multiply_add(abs(app * aqq), limits.epsilon**2, limits.bottom**2)


@inner
def _rotation(app: Any, aqq: Any, apq: Any, active: Any, limits: Limits) -> tuple[Any, Any, Any]:
    """The cosine and the sine that zero a_pq in the `active` lanes, and what a_pp loses to a_qq."""
    square, half_gap = apq * apq, (aqq - app) * 0.5
    if lanes(apq) == 1 and any_lane(half_gap * half_gap * limits.small_angle > square):
        # Two terms of each series are exact for so small an angle, and spare the wait for roots.
        angle = apq / (aqq - app)
        squared = angle * angle
        shift = multiply_add(squared * -1, angle, angle) * apq
        return 1 - squared * 0.5, multiply_add(squared * -1.5, angle, angle), shift
    # The tangent is rise / run. Idle lanes get 0 / 1, which changes no bit.
    rise = where(active, apq * with_sign(1, half_gap), 0)
    run = where(active, abs(half_gap) + square_root(multiply_add(half_gap, half_gap, square)), 1)
    squared = multiply_add(run, run, rise * rise)
    length, inverse = square_root(squared), 1 / squared  # neither waits for the other
    return run * inverse * length, rise * inverse * length, rise / run * apq


@inner
def _pair_count(d: int, total: int) -> int:
    return ((total + 1) >> 1) + ((d - total - 1) >> 1)


@inner
def _pair(d: int, total: int, index: int) -> tuple[int, int]:
    """One of the p < q that sum to `total` or to `total + d`."""
    below = (total + 1) >> 1
    p = index if index < below else total + 1 + index - below
    return p, total - p + d * (index >= below)


@inner
def _choose_rotation(work: Array, at: Layout, p: int, q: int, like: Any) -> bool:
    """Zero a_pq in the lanes where it is not negligible. False if there are none.

    The cosine and the sine go to entries p and q of the first spare row.
    """
    pp, qq, pq = p * at.stride + p, q * at.stride + q, p * at.stride + q
    app, aqq, apq = get(work, pp, like), get(work, qq, like), get(work, pq, like)
    active = _is_active(app, aqq, apq, limits_of(work))
    if not any_lane(active):
        put(work, at.spare + q, splat(0, like))
        return False
    cosine, sine, shift = _rotation(app, aqq, apq, active, limits_of(work))
    put(work, at.spare + p, cosine)
    put(work, at.spare + q, sine)
    put(work, pp, app - shift)
    put(work, qq, aqq + shift)
    put(work, pq, where(active, 0, apq))
    return True


@inner
def _apply_rotation(work: Array, d: int, p: int, q: int, with_vectors: bool, like: Any) -> None:
    width, at = lanes(like), layout_of(d, lanes(like))
    cosine, sine = get(work, at.spare + p, like), get(work, at.spare + q, like)
    if not any_lane(abs(sine) > 0):
        return
    for other in range(d - 2):
        k = other + (other >= p)
        k += k >= q
        first, second = min(k, p) * at.stride + max(k, p), min(k, q) * at.stride + max(k, q)
        _turn(work, first * width, second * width, cosine, sine)
    if with_vectors:
        first, second = at.vectors + p * at.vector_stride, at.vectors + q * at.vector_stride
        if width == 1:
            four = like[0], like[0], like[0], like[0]
            cosines, sines = splat(lane(cosine, 0), four), splat(lane(sine, 0), four)
            for k in range(0, d, 4):
                _turn(work, first + k, second + k, cosines, sines)
        else:
            for k in range(d):
                _turn(work, (first + k) * width, (second + k) * width, cosine, sine)


@inner
def _choose_round(work: Array, d: int, total: int) -> bool:
    """Fill five spare rows with the pairs' cosines, sines, and new a_pp, a_qq and a_pq."""
    at, pairs, needed = layout_of(d, 1), _pair_count(d, total), False
    cosines, sines, lows, highs, links = _spare_rows(at)
    for i in range(pairs):
        p, q = _pair(d, total, i)
        work[np.uintp(lows + i)] = work[np.uintp(p * at.stride + p)]
        work[np.uintp(highs + i)] = work[np.uintp(q * at.stride + q)]
        upper, lower = work[np.uintp(p * at.stride + q)], work[np.uintp(q * at.stride + p)]
        work[np.uintp(links + i)] = (upper + lower) / 2  # they differ by rounding
    for i in range(0, pairs, lanes(work)):
        app, aqq = (
            load_first(work, lows + i, work, pairs - i),
            load_first(work, highs + i, work, pairs - i),
        )
        apq = load_first(work, links + i, work, pairs - i)
        active = _is_active(app, aqq, apq, limits_of(work))
        cosine, sine, shift = _rotation(app, aqq, apq, active, limits_of(work))
        # The series keeps the many small rotations of a large matrix orthogonal to the last bit.
        is_large = sine * sine > limits_of(work).small_angle
        store(work, cosines + i, where(is_large, cosine, 1 - sine * sine * 0.5))
        store(work, sines + i, sine)
        store(work, lows + i, app - shift)
        store(work, highs + i, aqq + shift)
        store(work, links + i, where(active, 0, apq))
        needed |= any_lane(active)
    return needed


@inner
def _spare_rows(at: Layout) -> tuple[int, ...]:
    first, step = at.spare, at.stride
    return first, first + step, first + 2 * step, first + 3 * step, first + 4 * step


@inner
def _apply_round(work: Array, d: int, total: int, with_vectors: bool) -> None:
    """J'AJ is J'(J'A)', so that only rows are turned. The transposition goes by squares."""
    at, pairs, step = layout_of(d, 1), _pair_count(d, total), lanes(work)
    cosines, sines, lows, highs, links = _spare_rows(at)
    stride, other = at.stride, at.spare + 5 * at.stride
    # An index without a partner is paired with itself.
    alone = total >> 1, (total + d) >> 1
    is_alone = total % 2 == 0, (total + d) % 2 == 0 and total + d < 2 * d - 1
    for i in range(pairs):
        (p, q), cosine, sine = (
            _pair(d, total, i),
            work[np.uintp(cosines + i)],
            work[np.uintp(sines + i)],
        )
        to_p, to_q = other + _swapped(p, stride, step), other + _swapped(q, stride, step)
        for j in range(0, d, step):
            x, y = load(work, p * stride + j, work), load(work, q * stride + j, work)
            x, y = _turned(x, y, splat(cosine, work), splat(sine, work))
            store(work, to_p + j * stride, x)
            store(work, to_q + j * stride, y)
            if with_vectors:
                first, second = at.vectors + p * stride + j, at.vectors + q * stride + j
                _turn(work, first, second, splat(cosine, work), splat(sine, work))
    for k in range(2):
        for j in range(0, d * is_alone[k], step):
            place = other + _swapped(alone[k], stride, step) + j * stride
            store(work, place, load(work, alone[k] * stride + j, work))
    for row in range(0, d, step):
        for j in range(0, d, step):
            transpose_square(work, other + row * stride + j, stride)
    for k in range(2):
        for j in range(alone[k] * stride, alone[k] * stride + d * is_alone[k], step):
            store(work, j, load(work, other + j, work))
    for i in range(pairs):
        (p, q), cosine, sine = (
            _pair(d, total, i),
            work[np.uintp(cosines + i)],
            work[np.uintp(sines + i)],
        )
        for j in range(0, d, step):
            x, y = (
                load(work, other + p * stride + j, work),
                load(work, other + q * stride + j, work),
            )
            x, y = _turned(x, y, splat(cosine, work), splat(sine, work))
            store(work, p * stride + j, x)
            store(work, q * stride + j, y)
        work[np.uintp(p * stride + p)] = work[np.uintp(lows + i)]
        work[np.uintp(q * stride + q)] = work[np.uintp(highs + i)]
        work[np.uintp(p * stride + q)] = work[np.uintp(q * stride + p)] = work[np.uintp(links + i)]


@inner
def _swapped(row: int, stride: int, step: int) -> int:
    """Where a row starts once each square has changed places with its mirror image."""
    return (row & step - 1) * stride + (row & -step)


@kernel
def rotate_rounds(
    work: Array, d: int, first: int, stop: int, with_vectors: bool, like: Any
) -> bool:
    """Do some of a sweep's `d` rounds. False if nothing needed rotating."""
    rotated, at = False, layout_of(d, lanes(like))
    for total in range(first, stop):
        if at.by_rows:
            needed = _choose_round(work, np.intp(d), total)
            if needed:
                _apply_round(work, np.intp(d), total, with_vectors)
        else:
            needed = False
            for i in range(_pair_count(d, total)):
                p, q = _pair(d, total, i)
                needed |= _choose_rotation(work, at, p, q, like)
            for i in range(_pair_count(d, total) * needed):
                p, q = _pair(d, total, i)
                _apply_rotation(work, d, p, q, with_vectors, like)
        rotated |= needed
    return rotated
