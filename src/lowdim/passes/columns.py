"""The weight, mean and spread of each column, for data that is wide, sparse or incomplete."""

import functools
from typing import Any, Self

import numpy as np
from numba import types

from lowdim.kernels import columns as layout
from lowdim.kernels._compile import compile_for, strided
from lowdim.kernels._double_double import two_sum
from lowdim.kernels.columns import MEAN, MEAN_LOW, SQUARES, WEIGHT
from lowdim.kernels.tiles import as_kernel_input, kernel_dtype
from lowdim.passes.sparse import csr_arrays, csr_type
from lowdim.passes.sweep import Blocks, Cost, NotRepresentable, blame_block, fold, plan_sweep
from lowdim.passes.weights import ONES, Weights
from lowdim.sources import Source
from lowdim.sources.shard import Array

BYTES_A_COLUMN = 256  # the totals, and the temporaries of pooling them
_VECTOR = strided(np.float64, 1)


class Columns:
    """Totals as `kernels.columns` lays them out. A missing value has no weight."""

    def __init__(self, totals: Array) -> None:
        self.totals = totals
        self.weights, self.squares = totals[WEIGHT], totals[SQUARES]
        self.mean, self.mean_low = totals[MEAN], totals[MEAN_LOW]

    @classmethod
    def empty(cls, count: int) -> Self:
        return cls(np.zeros((SQUARES + 1, count)))

    def gap_to(self, other: "Columns") -> Array:
        """The other's mean less ours, with no rounding from their size."""
        return (other.mean - self.mean) + (other.mean_low - self.mean_low)

    @np.errstate(over="ignore", invalid="ignore")
    def pooled(self, other: "Columns") -> Self:
        weights, gap = self.weights + other.weights, self.gap_to(other)
        share = other.weights / np.where(weights > 0, weights, 1)
        # From the heavier side, so that an empty one changes nothing.
        theirs = share > 0.5
        step = np.where(theirs, other.mean_low + (share - 1) * gap, self.mean_low + share * gap)
        mean = two_sum.py_func(np.where(theirs, other.mean, self.mean), step)
        squares = self.squares + other.squares + self.weights * share * gap * gap
        return type(self)(np.array([weights, *mean, squares]))

    def scale(self, standardize: bool, divisor: float) -> Array:
        """What each centred column is divided by."""
        return np.sqrt(np.where((self.squares > 0) & standardize, self.squares / divisor, 1.0))

    def scaled_variances(self, standardize: bool, divisor: float) -> Array:
        return self.squares / divisor / self.scale(standardize, divisor) ** 2

    def are_offset(self, deviations: float) -> Array:
        """Which means lie more than so many deviations from zero."""
        return abs(self.mean) * np.sqrt(self.weights) > deviations * np.sqrt(self.squares)

    def check_finite(self) -> None:
        with np.errstate(over="ignore"):
            if not np.isfinite(self.squares.sum()):
                raise NotRepresentable("the sums of squares overflow float64; rescale the data")

    def check(self, source: Source) -> Self:
        """A column with no values counts as zeros, unless all are like that."""
        self.check_finite()
        if not self.weights.any():
            raise ValueError(f"every value of {source.name} is missing, or has a weight of 0")
        return self


class Tally:
    """One thread's `Columns` in the making. `code` is None unless values may be missing."""

    def __init__(self, count: int, code: float | None) -> None:
        self._skips = code is not None, code or 0.0
        self._dense = Columns.empty(count)
        self._stored: Array | None = None
        self._rows, self._weight = 0, 0.0

    def add(self, block: Any, weights: Array) -> bool:
        """Add a dense or CSR block, and tell whether it was finite."""
        if isinstance(block, np.ndarray):
            self._add_dense(block, weights)
            return bool(np.isfinite(self._dense.squares).all())
        if self._stored is None:
            self._stored = np.zeros((block.shape[1], 8))  # a cache line each
        arrays = csr_arrays(block)
        _entry_kernel(csr_type(arrays))(self._stored, arrays, weights, *self._skips)
        self._rows += int(np.count_nonzero(weights)) if len(weights) else block.shape[0]
        self._weight += weights.sum() if len(weights) else block.shape[0]
        return bool(np.isfinite(self._stored[:, SQUARES]).all())

    def add_or_blame(self, source: Source, first: int, block: Any, weights: Array) -> None:
        if not self.add(block, weights):
            blame_block(source, first, block, weights, nan_is_missing=self._skips[0])

    def _add_dense(self, rows: Array, weights: Array) -> None:
        function = layout.add_rows
        if is_column_major(rows):
            function, rows = layout.add_columns, rows.T
            weights = weights if len(weights) else np.ones(rows.shape[1])
        kernel = _dense_kernel(function, rows.dtype)
        kernel(self._dense.totals, with_contiguous_rows(rows), weights, *self._skips)

    def result(self) -> Columns:
        if self._stored is None:
            return self._dense
        stored, zeros = self._stored.T, self._dense
        absent = self._weight - stored[WEIGHT] - stored[layout.STORED_MISSING]
        zeros.weights[:] = absent.clip(0) * (stored[layout.STORED] < self._rows)
        return Columns(stored[: SQUARES + 1]).pooled(zeros)


def large_means(columns: Columns) -> Array:
    """The means that sparse code must subtract outright, and 0 for the rest.

    Centring by a correction would cancel in these columns. They are all but full anyway.
    """
    return np.where(columns.are_offset(10), columns.mean, 0.0)


def is_column_major(rows: Array) -> bool:
    return rows.strides[0] == rows.itemsize != rows.strides[1]


def with_contiguous_rows(rows: Array) -> Array:
    """A block as the kernels for contiguous rows take it."""
    return as_kernel_input(rows if rows.strides[1] == rows.itemsize else np.ascontiguousarray(rows))


def pool_totals(earlier: Array, later: Array) -> Array:
    return Columns(earlier).pooled(Columns(later)).totals


def gather_columns(source: Source, weights: Weights = ONES, code: float | None = None) -> Columns:
    """Read `source` once. Raises ValueError at an entry that is neither finite nor missing."""
    p = source.shape[1]
    # Each block ends with a visit to every column.
    cost = Cost(0, BYTES_A_COLUMN * p, 16, block_rows=p * source.is_sparse, sparse=source.is_sparse)
    plan = plan_sweep(source, cost, f"The means of {p:,} columns")

    def lane(blocks: Blocks) -> Array:
        tally = Tally(p, code)
        for first, rows in blocks:
            tally.add_or_blame(source, first, rows, weights.block(first, rows.shape[0]))
        return tally.result().totals

    return Columns(fold(source, plan, lane, pool_totals, "means"))


@functools.cache
def _dense_kernel(function: Any, stored: np.dtype[Any]) -> Any:
    rows = strided(kernel_dtype(stored))
    return compile_for(function, types.float64[:, ::1], rows, _VECTOR, types.boolean, types.float64)


@functools.cache
def _entry_kernel(matrix: Any) -> Any:
    flags = types.boolean, types.float64
    return compile_for(layout.add_entries, types.float64[:, ::1], matrix, _VECTOR, *flags)
