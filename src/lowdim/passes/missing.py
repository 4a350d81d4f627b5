"""Missing values, which stand for their column's mean."""

import functools
import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from numba import from_dtype, types

from lowdim.kernels import columns as kernels
from lowdim.kernels._compile import compile_for, strided
from lowdim.kernels.tiles import kernel_dtype
from lowdim.passes.columns import Columns, is_column_major, with_contiguous_rows
from lowdim.sources import Source
from lowdim.sources.shard import Array, Shard, Spans, working_dtype

_MISSING = ("error", "mean")


def check_missing(missing: Any, missing_value: Any) -> None:
    if not isinstance(missing, str) or missing not in _MISSING:
        raise ValueError(f"missing must be one of {_MISSING}, not {missing!r}")
    if missing_value is None:
        return
    if not isinstance(missing_value, numbers.Real) or math.isinf(missing_value):
        raise ValueError(f"missing_value must be a finite number or NaN, not {missing_value!r}")
    if missing == "error" and not math.isnan(missing_value):
        raise ValueError(f"missing_value={missing_value!r} needs missing='mean'")


def missing_code(missing: Any, missing_value: Any, source: Source) -> float | None:
    """What is missing beside NaN, which may be NaN again. None if nothing may be missing."""
    check_missing(missing, missing_value)
    if missing == "error":
        return None
    stated = math.nan if missing_value is None else float(missing_value)
    if source.missing_code is not None:
        if not math.isnan(stated) and stated != source.missing_code:
            raise ValueError(
                f"{source.name} marks missing values itself; drop missing_value={missing_value!r}"
            )
        return float(source.missing_code)
    if stated == 0 and source.is_sparse:
        raise ValueError(
            "missing_value=0 would fill every gap of a sparse matrix; store NaN instead"
        )
    if source.dtype.kind != "f":
        return None if math.isnan(stated) else stated
    with np.errstate(over="ignore"):
        stored = float(source.dtype.type(stated))
        for shard in source.shards:
            own = float(shard.dtype.type(stated)) if shard.dtype.kind == "f" else stored
            if math.isfinite(own) and own != stored:
                raise ValueError(
                    f"missing_value={missing_value!r} rounds to {own!r} in the {shard.dtype} of "
                    f"{shard.name}, unlike in the other shards. Save them all in one dtype."
                )
    return stored if math.isfinite(stored) else math.nan


def is_missing(values: Array, code: float) -> Array:
    return np.isnan(values) | (values == code)


def filled(source: Source, means: Array, code: float | None, exact: bool = False) -> Source:
    """`source` with `means` for its missing values: in float64 if `exact`, or if it needs that."""
    if code is None:
        return source
    dtype = np.dtype(np.float64) if exact else working_dtype(source.dtype)
    stored = source.spread(means)
    return source.wrapped(lambda shard: _FilledShard(shard, stored, code, dtype))


def has_large_offsets(columns: Columns) -> bool:
    """Whether float32 would round some means by a noticeable share of the spread."""
    return bool((columns.are_offset(1e3) & (columns.squares > 0)).any())


def fill_errors(columns: Columns, weight: float, dtype: np.dtype[Any]) -> Array:
    """The length of what each column gains if its means are filled in as `dtype`."""
    slips = abs(columns.mean.astype(dtype) - columns.mean)
    return slips * np.sqrt((weight - columns.weights).clip(0))


class _FilledShard(Shard):
    def __init__(self, inner: Shard, means: Array, code: float, dtype: np.dtype[Any]) -> None:
        self.inner, self._means, self._code, self.dtype = inner, means, code, dtype
        self.name, self.shape, self.path = inner.name, inner.shape, inner.path
        self.column_names, self.in_memory = inner.column_names, inner.in_memory
        self.column_major, self.slices_columns = inner.column_major, inner.slices_columns
        self.sparse, self.reader_bytes = inner.sparse, inner.reader_bytes

    def blocks(self, spans: Spans, columns: Any) -> Iterator[Array]:
        means = np.ascontiguousarray(self._means[columns])
        buffer = np.empty(spans.length * len(means), self.dtype)
        for rows in self.inner.blocks(spans, columns):
            if not rows.dtype.isnative or rows.itemsize > 8:
                rows = rows.astype(self.dtype)
            turned = is_column_major(rows)
            rows = rows.T if turned else rows
            out = buffer[: rows.size].reshape(rows.shape)
            kernel = _fill_kernel(rows.dtype, self.dtype)
            kernel(with_contiguous_rows(rows), means, turned, self._code, out)
            yield out.T if turned else out

    def sparse_blocks(self, spans: Spans, columns: Any) -> Iterator[Any]:
        means = self._means[columns]
        for rows in self.inner.sparse_blocks(spans, columns):
            data = rows.data.astype(self.dtype)
            holes = np.flatnonzero(is_missing(data, self._code))
            data[holes] = means[rows.indices[holes]]
            yield scipy.sparse.csr_array((data, rows.indices, rows.indptr), rows.shape)

    def row_bytes(self, columns: Any) -> int:
        return self.inner.row_bytes(columns) + len(self._means[columns]) * self.dtype.itemsize

    def sparse_row_bytes(self) -> int:
        return self.inner.sparse_row_bytes() + 3 * self.row_entries() * self.dtype.itemsize

    def row_entries(self) -> int:
        return self.inner.row_entries()

    def entries(self) -> int:
        return self.inner.entries()


@functools.cache
def _fill_kernel(stored: np.dtype[Any], made: np.dtype[Any]) -> Any:
    rows, means, out = strided(kernel_dtype(stored)), strided(np.float64, 1), from_dtype(made)
    return compile_for(kernels.fill_missing, rows, means, types.boolean, types.float64, out[:, ::1])
