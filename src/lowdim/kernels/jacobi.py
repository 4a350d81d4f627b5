"""Eigenvalues and eigenvectors of symmetric matrices by cyclic Jacobi rotations.

A pair (p, q) is rotated while |a_pq| > eps * sqrt(|a_pp a_qq|). With that relative test, a positive
definite D H D keeps the relative accuracy that the condition of H allows in all its eigenvalues,
however the diagonal D is graded (Demmel and Veselic, "Jacobi's method is more accurate than QR",
1992). Pairs are taken by p + q modulo d, so that neighbours are independent and overlap in the CPU.

The same code solves one matrix, or one in each lane of a vector. `like` is a tuple whose length
and type give the lanes, and each entry of `work` is one such vector.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from lowdim.kernels._compile import allocating_kernel, inner, kernel
from lowdim.kernels._signs import fix_sign
from lowdim.kernels._simd import (
    any_lane,
    binade,
    lane,
    lanes,
    load,
    multiply_add,
    splat,
    square_root,
    store,
    where,
    with_sign,
)
from lowdim.kernels.projection import require_floats
from lowdim.kernels.tiles import Array

MOST_SWEEPS = 60
SOLVED, NOT_FINITE, NOT_SYMMETRIC, NOT_CONVERGED, OVERFLOW = range(5)


class Eigh(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array
    converged: bool


class _Limits(NamedTuple):
    epsilon: float
    top: float  # matrices are scaled to this size, which leaves their squares the widest range
    bottom: float  # the least entry whose square does not underflow
    smallest: float
    asymmetry: float
    tie: float
    small_angle: float  # the square of one whose fourth power is rounding


@inner
def _limits(work: Array) -> _Limits:
    if work.itemsize == 4:
        return _Limits(2.0**-24, 2.0**48, 2.0**-62, 2.0**-126, 1e-5, 1e-5, 2.0**-12)
    return _Limits(2.0**-53, 2.0**490, 2.0**-510, 2.0**-1022, 1e-10, 1e-9, 2.0**-27)


# `work` holds the matrix, the eigenvectors as rows, two spare rows, the scale and the asymmetry.


@register_jitable
def _matrix_row(d: int, i: int) -> int:
    return i * (d | 1)  # an odd stride keeps a column out of one cache set


@register_jitable
def _vector_row(d: int, i: int) -> int:
    return _matrix_row(d, d) + i * ((d + 3) & -4)  # padded, so that one matrix turns four at a time


@register_jitable
def work_entries(d: int) -> int:
    return _vector_row(d, d + 2) + 2


@inner
def _get(work: Array, entry: int, like: Any) -> Any:
    return load(work, entry * lanes(like), like)


@inner
def _put(work: Array, entry: int, value: Any) -> None:
    store(work, entry * lanes(value), value)


@kernel
def begin(matrices: Array, start: int, work: Array, like: Any) -> None:
    """Load the symmetric parts of the matrices from `start` on, scaled, into the lanes."""
    d, width, limits = matrices.shape[1], lanes(like), _limits(work)
    stride = _matrix_row(d, 1)
    last = np.uintp(len(matrices) - 1)
    for i in range(d):
        for j in range(d):
            for slot in range(width):
                n = min(np.uintp(start + slot), last)
                work[np.uintp((i * stride + j) * width + slot)] = matrices[n, i, j]
    zero = largest = asymmetry = splat(0, like)
    for i in range(d):
        for j in range(d):
            size = binade(_get(work, i * stride + j, like))
            largest = where(size > largest, size, largest)
        for k in range(_vector_row(d, i), _vector_row(d, i + 1)):
            _put(work, k, zero)
        _put(work, _vector_row(d, i) + i, zero + 1)
    largest = where(largest > limits.smallest, largest, limits.smallest)
    shrink = 1 / largest
    for i in range(d):
        for j in range(i, d):
            upper = _get(work, i * stride + j, like) * shrink
            lower = _get(work, j * stride + i, like) * shrink
            asymmetry = where(abs(upper - lower) > asymmetry, abs(upper - lower), asymmetry)
            _put(work, i * stride + j, (upper + lower) * (limits.top / 2))
    _put(work, work_entries(d) - 2, largest)
    _put(work, work_entries(d) - 1, asymmetry)


@inner
def _turn(work: Array, first: int, second: int, cosine: Any, sine: Any) -> None:
    """Rotate the two vectors that start at these elements."""
    x, y = load(work, first, cosine), load(work, second, cosine)
    store(work, first, multiply_add(y, sine * -1, cosine * x))
    store(work, second, multiply_add(x, sine, cosine * y))


@inner
def _choose_rotation(work: Array, d: int, p: int, q: int, like: Any) -> bool:
    """Zero a_pq, for p < q, in the lanes where it is not negligible. False if there are none.

    The cosine and the sine go to entries p and q of the first spare row.
    """
    limits, spare = _limits(work), _vector_row(d, d)
    pp, qq, pq = _matrix_row(d, p) + p, _matrix_row(d, q) + q, _matrix_row(d, p) + q
    app, aqq, apq = _get(work, pp, like), _get(work, qq, like), _get(work, pq, like)
    square = apq * apq
    active = square > multiply_add(abs(app * aqq), limits.epsilon**2, limits.bottom**2)
    if not any_lane(active):
        _put(work, spare + q, splat(0, like))
        return False
    half_gap = (aqq - app) * 0.5
    rise = where(active, apq * with_sign(1, half_gap), 0)
    if lanes(like) == 1 and any_lane(half_gap * half_gap * limits.small_angle > square):
        # Two terms of each series are exact for so small an angle, and spare the wait for roots.
        angle = apq / (aqq - app)
        squared = angle * angle
        cosine, sine = 1 - squared * 0.5, multiply_add(squared * -1.5, angle, angle)
        shift = multiply_add(squared * -1, angle, angle) * apq
    else:
        # The tangent is rise / run. Idle lanes get 0 / 1, which changes no bit.
        run = abs(half_gap) + square_root(multiply_add(half_gap, half_gap, square))
        run = where(active, run, 1)
        squared = multiply_add(run, run, rise * rise)
        length, inverse = square_root(squared), 1 / squared  # neither waits for the other
        cosine, sine, shift = run * inverse * length, rise * inverse * length, rise / run * apq
    _put(work, spare + p, cosine)
    _put(work, spare + q, sine)
    _put(work, pp, app - shift)
    _put(work, qq, aqq + shift)
    _put(work, pq, where(active, 0, apq))
    return True


@inner
def _apply_rotation(work: Array, d: int, p: int, q: int, with_vectors: bool, like: Any) -> None:
    width, spare = lanes(like), _vector_row(d, d)
    cosine, sine = _get(work, spare + p, like), _get(work, spare + q, like)
    if not any_lane(abs(sine) > 0):
        return
    for other in range(d - 2):
        k = other + (other >= p)
        k += k >= q
        first, second = _matrix_row(d, min(k, p)) + max(k, p), _matrix_row(d, min(k, q)) + max(k, q)
        _turn(work, first * width, second * width, cosine, sine)
    if with_vectors:
        first, second = _vector_row(d, p), _vector_row(d, q)
        if width == 1:
            four = like[0], like[0], like[0], like[0]
            cosines, sines = splat(lane(cosine, 0), four), splat(lane(sine, 0), four)
            for k in range(0, d, 4):
                _turn(work, first + k, second + k, cosines, sines)
        else:
            for k in range(d):
                _turn(work, (first + k) * width, (second + k) * width, cosine, sine)


@kernel
def rotate_rounds(
    work: Array, d: int, first: int, stop: int, with_vectors: bool, like: Any
) -> bool:
    """Do some of a sweep's `d` rounds. False if nothing needed rotating."""
    rotated = False
    for total in range(first, stop):
        # The round's pairs sum to `total` or to `total + d`.
        below = (total + 1) >> 1
        pairs = below + ((d - total - 1) >> 1)
        needed = False
        for pair in range(pairs):
            p = pair if pair < below else total + 1 + pair - below
            needed |= _choose_rotation(work, d, p, total - p + d * (pair >= below), like)
        if needed:
            for pair in range(pairs):
                p = pair if pair < below else total + 1 + pair - below
                _apply_rotation(work, d, p, total - p + d * (pair >= below), with_vectors, like)
        rotated |= needed
    return rotated


@kernel
def finish(work: Array, start: int, values: Array, vectors: Array, like: Any) -> None:
    """Write the lanes' ascending eigenvalues and, unless `vectors` is empty, their columns."""
    d, width, limits = values.shape[1], lanes(like), _limits(work)
    stride = _matrix_row(d, 1)
    ranks = _vector_row(d, d + 1)
    for i in range(d):
        value, rank = _get(work, i * stride + i, like), splat(0, like)
        for j in range(i):
            rank = where(_get(work, j * stride + j, like) > value, rank, rank + 1)
        for j in range(i + 1, d):
            rank = where(value > _get(work, j * stride + j, like), rank + 1, rank)
        _put(work, ranks + i, rank)
        if vectors.size:
            fix_sign(work, _vector_row(d, i), d, limits.tie, like)
    scale = _get(work, work_entries(d) - 2, like)
    for i in range(d):
        _put(work, i * stride + i, _get(work, i * stride + i, like) * (1 / limits.top) * scale)
    count = min(width, len(values) - start)
    for i in range(d):
        places = work[(ranks + i) * width :]
        for slot in range(count):
            value = work[np.uintp((i * stride + i) * width + slot)]
            values[np.uintp(start + slot), np.uintp(np.intp(places[slot]))] = value
        for k in range(d if vectors.size else 0):
            for slot in range(count):
                entry = work[np.uintp((_vector_row(d, i) + k) * width + slot)]
                vectors[np.uintp(start + slot), k, np.uintp(np.intp(places[slot]))] = entry


@kernel
def first_fault(work: Array, d: int, like: Any) -> tuple[int, int]:
    """After `begin`: what is wrong with the first faulty matrix, and its lane."""
    width = lanes(like)
    base = (work_entries(d) - 2) * width
    for slot in range(width):
        if work[base + slot] == np.inf:
            return NOT_FINITE, slot
        if work[base + width + slot] > _limits(work).asymmetry:
            return NOT_SYMMETRIC, slot
    return SOLVED, 0


@inner
def _converge(work: Array, d: int, with_vectors: bool, like: Any) -> bool:
    for _ in range(MOST_SWEEPS):
        if not rotate_rounds(work, d, np.intp(0), d, with_vectors, like):
            return True
    return False


@kernel
def solve_batch(
    matrices: Array, values: Array, vectors: Array, work: Array, like: Any
) -> tuple[int, int]:
    """Solve a stack of matrices up to the first fault. Returns the status and its index."""
    d = matrices.shape[1]
    for start in range(0, len(matrices), lanes(like)):
        begin(matrices, start, work, like)
        status, slot = first_fault(work, d, like)
        if status != SOLVED:
            return status, start + slot
        if not _converge(work, d, vectors.size > 0, like):
            return NOT_CONVERGED, start
        finish(work, start, values, vectors, like)
        for n in range(start, min(start + lanes(like), len(values))):
            if values[n, 0] == -np.inf or values[n, d - 1] == np.inf:
                return OVERFLOW, n
    return SOLVED, 0


@kernel
def jacobi_work_size(d: int) -> int:
    """The length of the `work` array that `jacobi_eigh_into` needs for a d x d matrix."""
    return work_entries(d)


@kernel
def jacobi_eigh_into(A: Array, eigenvalues: Array, eigenvectors: Array, work: Array) -> bool:
    """`jacobi_eigh` into the caller's arrays, of shapes (d,) and (d, d). Returns `converged`.

    `eigenvectors` may be `A` itself, or empty if they are not wanted. `work` is a contiguous 1-D
    array of `jacobi_work_size(d)` elements, whose dtype, float32 or float64, sets the precision.
    """
    d = len(A)
    if A.shape[1] != d:
        raise ValueError("jacobi_eigh: A must be square")
    if len(eigenvalues) != d or (eigenvectors.size and eigenvectors.shape != (d, d)):
        raise ValueError("jacobi_eigh: eigenvalues must have shape (d,), and eigenvectors (d, d)")
    if len(work) < work_entries(d) or work.strides[0] != work.itemsize:
        raise ValueError("jacobi_eigh: work must be contiguous and jacobi_work_size(d) long")
    require_floats(eigenvalues)
    require_floats(eigenvectors)
    like, start = (work[0],), np.intp(0)
    begin(A[None], start, work, like)
    # A constant size is compiled apart, with its loops unrolled. These are the sizes of geometry.
    if d == 3:
        converged = _converge(work, 3, eigenvectors.size > 0, like)
    elif d == 6:
        converged = _converge(work, 6, eigenvectors.size > 0, like)
    else:
        converged = _converge(work, d, eigenvectors.size > 0, like)
    if first_fault(work, d, like)[0] == NOT_FINITE:
        eigenvalues.fill(np.nan)
        eigenvectors.fill(np.nan)
        return False
    finish(work, start, eigenvalues[None], eigenvectors[None], like)
    return converged


def real_dtype(array: Array) -> Any:
    """float32 for a float32 array, and float64 for any other."""
    return np.float32 if array.dtype == np.float32 else np.float64


@overload(real_dtype, strict=False)
def _real_dtype(array: Any) -> Any:
    result = np.float32 if array.dtype == types.float32 else np.float64
    return lambda array: result


@allocating_kernel
def jacobi_eigh(A: Array) -> Eigh:
    """Ascending eigenvalues, and eigenvectors in columns, of the symmetric part of one matrix.

    The precision is float32 for float32 input, and otherwise float64. If `A` is not finite, the
    results are NaN and `converged` is False.
    """
    d, real = len(A), real_dtype(A)
    both = np.empty((d + 1, d), real)  # an allocation costs a small matrix a tenth of its time
    values, vectors = both[d], both[:d]
    converged = jacobi_eigh_into(A, values, vectors, np.empty(work_entries(d), real))
    return Eigh(values, vectors, converged)
