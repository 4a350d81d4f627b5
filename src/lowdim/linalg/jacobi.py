"""Jacobi's method for one matrix or a batch, across vector lanes and threads."""

import functools
import threading
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, typeof

from lowdim._config import settings
from lowdim.kernels import jacobi
from lowdim.kernels._compile import compile_for, strided
from lowdim.kernels._cpu import VECTOR_BYTES
from lowdim.kernels.jacobi_rotations import layout_of, rotate_rounds
from lowdim.kernels.tiles import aligned_zeros
from lowdim.passes.threads import Cancelled, run_lanes
from lowdim.sources.arrays import check_unmasked
from lowdim.sources.shard import Array, check_dtype

# Work is counted in d^3 for each matrix, plus this for its fixed costs.
_MATRIX_WORK = 20
_THREAD_WORK, _CALL_WORK = 2e5, 1e7
# A rotation waits on square roots, so several registers of matrices go side by side.
_REGISTERS = 4
# One solve of more rows is so long that Python drives it, to hear Ctrl-C.
_LARGE = 128


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def jacobi_eigh(A: Any, *, vectors: bool = True, out: Any = None) -> Any:
    """Eigenvalues and eigenvectors of one symmetric matrix, or of each in a batch.

    Far faster than LAPACK on batches of small matrices. A positive definite matrix keeps relative
    accuracy in its small eigenvalues, however its rows and columns are scaled.

    Parameters
    ----------
    A : array of shape (..., d, d)
        float32 and float16 are solved in float32, and other types in float64.
    vectors : bool
        If False, only the eigenvalues are found and returned.
    out : tuple of two arrays, or one array if `vectors` is False
        Receives the results.

    Returns
    -------
    eigenvalues : ndarray of shape (..., d), ascending
    eigenvectors : ndarray of shape (..., d, d), in columns, each with its largest entry positive
    """
    A = as_real_array(A, "A")
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise ValueError(f"A must have shape (..., d, d), but has shape {A.shape}")
    real = np.dtype(np.float32 if A.dtype.char in "ef" else np.float64)
    results = _checked_out(out, A, real, vectors)
    if A.size:
        d = A.shape[-1]
        direct = [r if r.flags.c_contiguous else np.empty(r.shape, real) for r in results]
        columns = direct[1].reshape(-1, d, d) if vectors else np.empty((0, d, d), real)
        _solve(A.reshape(-1, d, d), direct[0].reshape(-1, d), columns, A.shape[:-2])
        for result, made in zip(results, direct, strict=True):
            if made is not result:
                result[...] = made
    return EighResult(*results) if vectors else results[0]


def as_real_array(values: Any, name: str) -> Array:
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} must be dense; use toarray()")
    check_unmasked(values, name)
    array = np.asarray(values)
    check_dtype(array.dtype, name)
    return array


def _checked_out(out: Any, A: Array, real: np.dtype[Any], vectors: bool) -> list[Array]:
    shapes = [A.shape[:-1], A.shape][: 1 + vectors]
    if out is None:
        return [np.empty(shape, real) for shape in shapes]
    arrays = list(out) if isinstance(out, tuple | list) else [out]
    found = [(a.shape, a.dtype, a.flags.writeable) for a in arrays if isinstance(a, np.ndarray)]
    if len(arrays) != len(shapes) or found != [(shape, real, True) for shape in shapes]:
        raise ValueError(
            f"out must be writable {real} array(s) of shape {' and '.join(map(str, shapes))}"
        )
    if any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in [A, *arrays[:i]]):
        raise ValueError("the arrays of out must not share memory with A or with each other")
    return arrays


@functools.cache
def _batch_kernel(real: np.dtype[Any], lanes: int) -> tuple[Any, tuple[Any, ...]]:
    kind, like = from_dtype(real), (real.type(0),) * lanes
    signature = strided(real, 3), kind[:, ::1], kind[:, :, ::1], kind[::1], typeof(like)
    return compile_for(jacobi.solve_batch, *signature), like


def _solve(matrices: Array, values: Array, columns: Array, batch_shape: tuple[int, ...]) -> None:
    (count, d), real = values.shape, values.dtype
    lanes = VECTOR_BYTES // real.itemsize * _REGISTERS
    if 4 * count <= lanes or d > _LARGE:
        lanes = 1
    each = d**3 + _MATRIX_WORK
    groups = -(-count // lanes)
    threads = max(min(int(count * each / _THREAD_WORK), groups), 1)
    threads = threads if threads == 1 else min(threads, settings().thread_count())
    step = 1 if d > _LARGE else lanes * max(int(_CALL_WORK / each / lanes), 1)

    def lane(index: int, failed: threading.Event) -> None:
        work = aligned_zeros(layout_of(d, lanes).size * lanes, real)
        start, stop = (lanes * (groups * i // threads) for i in (index, index + 1))
        for first in range(start, stop, step):
            part = slice(first, min(first + step, stop))
            arrays = matrices[part].astype(real, copy=False), values[part], columns[part], work
            if d > _LARGE:
                status, place = _solve_large(*arrays, failed), 0
            else:
                kernel, like = _batch_kernel(real, lanes)
                status, place = kernel(*arrays, like)
            if status != jacobi.SOLVED:
                raise _fault(status, matrices[first + place], first + place, batch_shape)
            if failed.is_set():
                raise Cancelled

    run_lanes(threads, lane)


def _solve_large(
    matrix: Array, values: Array, columns: Array, work: Array, failed: threading.Event
) -> int:
    d, like = values.shape[1], (work[0],)
    jacobi.begin(matrix, 0, work, like)
    if status := jacobi.first_fault(work, d, like)[0]:
        return status
    for _ in range(jacobi.MOST_SWEEPS):
        rotated = False
        for turn in range(d):
            if failed.is_set():
                raise Cancelled
            rotated |= rotate_rounds(work, d, turn, turn + 1, columns.size > 0, like)
        if not rotated:
            jacobi.finish(work, 0, values, columns, like)
            return jacobi.SOLVED if np.isfinite(values).all() else jacobi.OVERFLOW
    return jacobi.NOT_CONVERGED


def _fault(status: int, matrix: Array, index: int, batch_shape: tuple[int, ...]) -> Exception:
    place = ", ".join(map(str, np.unravel_index(index, batch_shape)))
    name = f"A[{place}]" if batch_shape else "A"
    if status == jacobi.NOT_CONVERGED:
        return np.linalg.LinAlgError(f"Jacobi's method did not converge, from {name} on")
    if status == jacobi.OVERFLOW:
        return ValueError(f"the eigenvalues of {name} overflow its dtype; scale it down")
    return matrix_fault(name, matrix, matrix.T)


def matrix_fault(
    name: str, part: Array, mirror: Array, row: int = 0, column: int = 0
) -> ValueError:
    """The error for a part of a matrix, at (row, column), that differs from its mirror image."""
    part, mirror = part.astype(np.float64), mirror.astype(np.float64)
    for values, top, left in (part, row, column), (mirror.T, column, row):
        if not np.isfinite(values).all():
            i, j = np.argwhere(~np.isfinite(values))[0]
            return ValueError(
                f"{name} is not finite: entry ({top + i}, {left + j}) is {values[i, j]}"
            )
    i, j = np.unravel_index(np.argmax(abs(part / 2 - mirror / 2)), part.shape)
    return ValueError(
        f"{name} is not symmetric: entry ({row + i}, {column + j}) is {part[i, j]} and entry "
        f"({column + j}, {row + i}) is {mirror[i, j]}. If that is rounding, pass (A + A.T) / 2."
    )
