"""Eigenvalues and eigenvectors of symmetric matrices by cyclic Jacobi rotations.

The same code solves one matrix, or one in each lane of a vector. This file checks and scales the
matrices, and sorts the results. `jacobi_rotations.py` has the method, `work` and `like`.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from lowdim.kernels._compile import allocating_kernel, inner, kernel
from lowdim.kernels._signs import fix_sign
from lowdim.kernels._simd import (
    address,
    binade,
    lanes,
    splat,
    where,
)
from lowdim.kernels.jacobi_rotations import get, layout_of, limits_of, put, rotate_rounds
from lowdim.kernels.projection import require_floats
from lowdim.kernels.tiles import CACHE_LINE, Array

MOST_SWEEPS = 60
SOLVED, NOT_FINITE, NOT_SYMMETRIC, NOT_CONVERGED, OVERFLOW = range(5)


class Eigh(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array
    converged: bool


@kernel
def begin(matrices: Array, start: int, work: Array, like: Any) -> None:
    """Load the symmetric parts of the matrices from `start` on, scaled, into the lanes."""
    d, width, limits = matrices.shape[1], lanes(like), limits_of(work)
    at = layout_of(d, width)
    stride, last = at.stride, np.uintp(len(matrices) - 1)
    for i in range(d):
        for j in range(d):
            for slot in range(width):
                n = min(np.uintp(start + slot), last)
                work[np.uintp((i * stride + j) * width + slot)] = matrices[n, i, j]
    zero = largest = asymmetry = splat(0, like)
    for i in range(d):
        for j in range(d):
            size = binade(get(work, i * stride + j, like))
            largest = where(size > largest, size, largest)
        row = at.vectors + i * at.vector_stride
        for k in range(row, row + at.vector_stride):
            put(work, k, zero)
        put(work, row + i, zero + 1)
    largest = where(largest > limits.smallest, largest, limits.smallest)
    shrink = 1 / largest
    for i in range(d):
        for j in range(i, d):
            upper = get(work, i * stride + j, like) * shrink
            lower = get(work, j * stride + i, like) * shrink
            asymmetry = where(abs(upper - lower) > asymmetry, abs(upper - lower), asymmetry)
            put(work, i * stride + j, (upper + lower) * (limits.top / 2))
            if at.by_rows:
                work[j * stride + i] = work[i * stride + j]
    put(work, at.scale, largest)
    put(work, at.scale + 1, asymmetry)


@kernel
def finish(work: Array, start: int, values: Array, vectors: Array, like: Any) -> None:
    """Write the lanes' ascending eigenvalues and, unless `vectors` is empty, their columns."""
    d, width, limits = values.shape[1], lanes(like), limits_of(work)
    at = layout_of(d, width)
    stride, ranks = at.stride, at.spare
    for i in range(d):
        value, rank = get(work, i * stride + i, like), splat(0, like)
        for j in range(i):
            rank = where(get(work, j * stride + j, like) > value, rank, rank + 1)
        for j in range(i + 1, d):
            rank = where(value > get(work, j * stride + j, like), rank + 1, rank)
        put(work, ranks + i, rank)
        if vectors.size:
            fix_sign(work, at.vectors + i * at.vector_stride, d, limits.tie, like)
    scale = get(work, at.scale, like)
    for i in range(d):
        put(work, i * stride + i, get(work, i * stride + i, like) * (1 / limits.top) * scale)
    count = min(width, len(values) - start)
    for i in range(d):
        places = work[(ranks + i) * width :]
        for slot in range(count):
            value = work[np.uintp((i * stride + i) * width + slot)]
            values[np.uintp(start + slot), np.uintp(np.intp(places[slot]))] = value
        for k in range(d if vectors.size else 0):
            for slot in range(count):
                entry = work[np.uintp((at.vectors + i * at.vector_stride + k) * width + slot)]
                vectors[np.uintp(start + slot), k, np.uintp(np.intp(places[slot]))] = entry


@kernel
def first_fault(work: Array, d: int, like: Any) -> tuple[int, int]:
    """After `begin`: what is wrong with the first faulty matrix, and its lane."""
    width = lanes(like)
    base = layout_of(d, width).scale * width
    for slot in range(width):
        if work[base + slot] == np.inf:
            return NOT_FINITE, slot
        if work[base + width + slot] > limits_of(work).asymmetry:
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


@register_jitable
def work_entries(d: int) -> int:
    """For one matrix, with room to start a large one on a cache line."""
    at = layout_of(d, 1)
    return at.size + 16 * at.by_rows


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
    work = work[-address(work) % CACHE_LINE // work.itemsize * layout_of(d, 1).by_rows :]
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
