"""A symmetric matrix in any form, as a size and a product. Vectors are float64 rows."""

import abc
import bisect
import functools
import itertools
import threading
from typing import Any

import numpy as np
import scipy.sparse
from numba import types

from lowdim._config import settings
from lowdim.kernels import symmetric
from lowdim.kernels._compile import compile_for, strided
from lowdim.kernels.tiles import kernel_dtype
from lowdim.linalg.jacobi import matrix_fault
from lowdim.passes.columns import with_contiguous_rows
from lowdim.passes.sweep import Cost, plan_sweep
from lowdim.passes.threads import Cancelled, Team
from lowdim.sources import Source, as_source
from lowdim.sources.arrays import ArrayShard, MappedShard
from lowdim.sources.shard import Array, check_dtype
from lowdim.sources.sparse import checked_sparse

EPSILON = 2.0**-52
_THREAD_ENTRIES = 3e5  # fewer do not repay a hand-over between threads
_CALL_ENTRIES = 2**24


class Product(abc.ABC):
    """All that an iteration needs."""

    size: int
    team: Team
    work = 0.0  # of a product, for each entry of a vector, if that is known

    @abc.abstractmethod
    def multiply(self, x: Array, out: Array) -> None:
        """Set each row of `out` to the matrix times that row of `x`."""

    def to_array(self) -> Array:
        matrix = np.empty((self.size, self.size))
        self.multiply(np.eye(self.size), matrix)
        return matrix


class Operator(Product):
    """A user's matrix, which has to be checked."""

    dtype: np.dtype[Any]
    epsilon = EPSILON  # the relative precision of a product
    free_width = 1  # how many vectors a product takes at no extra cost
    in_memory = True

    def multiply_and_check(self, x: Array, out: Array) -> None:
        """As `multiply`, for two or more generic rows. Raises unless A is finite and symmetric."""
        self.multiply(x, out)
        size = abs(out).max()
        if not np.isfinite(size):
            raise self._fault()
        # x'Ay = y'Ax, and both are about as large as one entry of Ax times the length of y.
        forms = x[:2] @ (out[:2] / (size or 1)).T
        if abs(forms[0, 1] - forms[1, 0]) > self._asymmetry() * np.linalg.norm(x[0]):
            raise self._fault()

    def _asymmetry(self) -> float:
        """The relative asymmetry that counts as rounding."""
        return {"e": 1e-3, "f": 1e-5}.get(self.dtype.char, 1e-10)

    @abc.abstractmethod
    def _fault(self) -> Exception:
        """Look for the entry that failed the check."""


def as_operator(A: Any, team: Team) -> Operator:
    if scipy.sparse.issparse(A):
        operator: Operator = SparseOperator(A)
    elif hasattr(A, "matvec"):
        operator = UserOperator(A)
    else:
        operator = DenseOperator(A)
    operator.team = team
    return operator


def _checked_size(shape: tuple[int, ...]) -> int:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise ValueError(f"A must be square and not empty, but has shape {shape}")
    return shape[0]


@functools.cache
def _triangle_kernel(stored: np.dtype[Any]) -> Any:
    arguments = strided(kernel_dtype(stored)), types.intp, *[types.float64[:, ::1]] * 2
    return compile_for(symmetric.add_triangle_product, *arguments, types.boolean, types.boolean)


class DenseOperator(Operator):
    """An array, a memory map or a file. Products read only the upper triangle."""

    def __init__(self, A: Any) -> None:
        self._transposed = isinstance(A, np.ndarray) and A.ndim == 2 and A.strides[0] < A.strides[1]
        if isinstance(A, np.ndarray):
            _checked_size(A.shape)
        self._source = as_source(A.T if self._transposed else A, "A")
        self.size, self.dtype = _checked_size(self._source.shape), self._source.dtype
        is_small = isinstance(A, np.ndarray) and 2 * A.nbytes < settings().memory
        if is_small and isinstance(self._source.shards[0], MappedShard):
            # A memory map that fits the budget may as well be read once.
            ((_, array),) = self._source.blocks(self.size)
            self._source = Source([ArrayShard(array, self._source.name)])
        self.in_memory = self._source.in_memory
        self._backwards, self.work = False, self.size / 2 if self.in_memory else 4 * self.size
        self.free_width = 2 if self.in_memory else 8
        self._threads = int(
            min(max(self.size**2 / 2 / _THREAD_ENTRIES, 1), settings().thread_count())
        )
        self._block_rows = max(_CALL_ENTRIES // self.size // 4, 1) * 4
        self._whole = None  # a small matrix, as the kernel takes it
        if self.in_memory and self._threads == 1 and self._block_rows >= self.size:
            self._whole = with_contiguous_rows(self._source.slab(0, self.size))
        if not self.in_memory:
            cost = Cost(
                self.size,
                row_bytes=self.size * self.dtype.itemsize,
                shared_bytes=settings().memory // 2,
            )
            self._threads, self._block_rows = plan_sweep(self._source, cost, "A product with A")[:2]

    def multiply(self, x: Array, out: Array, upper: bool = True) -> None:
        n, kernel = self.size, _triangle_kernel(self.dtype)
        self._backwards = not self._backwards
        even = np.vstack([x, x[:1]]) if len(x) % 2 else x
        if self._whole is not None:
            part = np.zeros(even.shape)
            kernel(self._whole, 0, even, part, upper, self._backwards)
            out[...] = part[: len(x)]
            return
        # Equal areas of the triangle, or equal rows when whole rows have to be read.
        shares = [i / self._threads for i in range(self._threads)]
        if self.in_memory:
            shares = [1 - (1 - share) ** 0.5 if upper else share**0.5 for share in shares]
        edges = [*(int(share * n) // 4 * 4 for share in shares), n]

        def lane(index: int, failed: threading.Event) -> Array:
            part = np.zeros(even.shape)
            for first, rows in self._source.blocks(
                self._block_rows, edges[index], edges[index + 1]
            ):
                if failed.is_set():
                    raise Cancelled
                kernel(with_contiguous_rows(rows), first, even, part, upper, self._backwards)
            return part[: len(x)]

        out[...], *others = self.team.run(self._threads, lane)
        for other in others:
            out += other

    def multiply_and_check(self, x: Array, out: Array) -> None:
        mirrored = np.empty_like(out[:2])
        with np.errstate(all="ignore"):
            self.multiply(x, out)
            self.multiply(x[:2], mirrored, upper=False)
            if not abs(mirrored - out[:2]).max() <= self._asymmetry() * abs(out).max() < np.inf:
                raise self._fault()

    def _part(self, top: int, left: int, size: int) -> Array:
        blocks = self._source.blocks(self._block_rows, top, min(top + size, self.size))
        return np.vstack([rows[:, left : left + size].astype(np.float64) for _, rows in blocks])

    def _fault(self) -> Exception:
        side, worst = 1024, (0.0, 0, 0)
        for top, left in itertools.combinations_with_replacement(range(0, self.size, side), 2):
            gap = abs(self._part(top, left, side) / 2 - self._part(left, top, side).T / 2).max()
            worst = max(worst, (gap if np.isfinite(gap) else np.inf, top, left))
        gap, top, left = worst
        if gap == 0:
            return ValueError("products with A overflow float64; scale it down")
        part, mirror = self._part(top, left, side), self._part(left, top, side).T
        if self._transposed:
            part, mirror = mirror, part
        return matrix_fault(self._source.name, part, mirror, top, left)

    def to_array(self) -> Array:
        return self._part(0, 0, self.size)  # LAPACK too reads only the upper triangle


class SparseRows:
    """A CSR matrix `(indptr, indices, data)` of any shape, whose rows are shared among threads."""

    def __init__(self, arrays: tuple[Array, ...], n_columns: int) -> None:
        self._arrays, indptr, n_rows = arrays, arrays[0], len(arrays[0]) - 1
        entries = int(indptr[-1])
        threads = int(
            min(max(4 * (entries + n_rows) / _THREAD_ENTRIES, 1), settings().thread_count())
        )

        def work_before(row: int) -> int:
            return int(indptr[row]) + 4 * row

        shares = [k * work_before(n_rows) // threads for k in range(1, threads)]
        inner = [bisect.bisect_left(range(n_rows), share, key=work_before) for share in shares]
        self._row_edges = [0, *inner, n_rows]
        self._column_edges = [k * n_columns // threads for k in range(threads + 1)]
        self._packed: dict[int, Array] = {}

    def multiply(self, x: Array, out: Array, team: Team) -> None:
        """Set each row of `out` to the matrix times that row of `x`."""
        for first in range(0, len(x), 8):
            self._multiply_group(x[first : first + 8], out[first : first + 8], team)

    def _multiply_group(self, x: Array, out: Array, team: Team) -> None:
        width, rows, columns = len(x) if len(x) <= 2 else 8, self._row_edges, self._column_edges
        if width not in self._packed:
            self._packed = {width: np.zeros((columns[-1], width))}
        packed, like = self._packed[width], (0.0,) * width

        def pack(index: int, _: threading.Event) -> None:
            symmetric.interleave(x, columns[index], columns[index + 1], packed)

        def gather(index: int, _: threading.Event) -> None:
            symmetric.sparse_product(self._arrays, *rows[index : index + 2], packed, out, like)

        team.run(len(rows) - 1, pack)
        team.run(len(rows) - 1, gather)


class SparseOperator(Operator):
    def __init__(self, A: Any) -> None:
        self.size, self.dtype = _checked_size(A.shape), A.dtype
        check_dtype(A.dtype, "A")
        self._transposed, A = A.format == "csc", checked_sparse(A, "A")
        data = A.data if A.dtype.char == "f" else A.data.astype(np.float64, copy=False)
        self._arrays = tuple(map(np.ascontiguousarray, (A.indptr, A.indices, data)))
        self._rows = SparseRows(self._arrays, self.size)

    def multiply(self, x: Array, out: Array) -> None:
        self._rows.multiply(x, out, self.team)

    def _fault(self) -> Exception:
        form = scipy.sparse.csc_array if self._transposed else scipy.sparse.csr_array
        A = form(self._arrays[::-1], shape=(self.size, self.size), copy=True)
        gaps = (A / 2 - A.T / 2).tocoo()
        if not gaps.data.any():
            return ValueError("products with A overflow float64; scale it down")
        worst = np.argmax(np.nan_to_num(abs(gaps.data), nan=np.inf))
        i, j = int(gaps.row[worst]), int(gaps.col[worst])
        return matrix_fault("A", np.array([[A[i, j]]]), np.array([[A[j, i]]]), i, j)


class UserOperator(Operator):
    """A `LinearOperator`, or any object with `shape` and `matvec`."""

    def __init__(self, A: Any) -> None:
        from scipy.sparse.linalg import aslinearoperator

        self.size = _checked_size(A.shape)
        self._operator = aslinearoperator(A)
        self.dtype = np.dtype(self._operator.dtype)
        check_dtype(self.dtype, "A")
        if self.dtype.char in "ef":
            self.epsilon = 2.0**-23

    def multiply(self, x: Array, out: Array) -> None:
        with self.team.blas_as_found():
            if len(x) > 2 and not self._multiplies_one_at_a_time():
                out[...] = self._operator.matmat(x.T.copy()).T
            else:
                for row, result in zip(x, out, strict=True):
                    result[...] = self._operator.matvec(row.copy())
        if not np.isfinite(out).all():
            raise ValueError("the operator A returned a value that is not finite")

    def _multiplies_one_at_a_time(self) -> bool:
        """Then SciPy would hand `matvec` columns of shape (n, 1), which few functions expect."""
        return getattr(self._operator, "_CustomLinearOperator__matmat_impl", True) is None

    def _fault(self) -> Exception:
        return ValueError("the operator A is not symmetric: x'Ay differs from y'Ax")
