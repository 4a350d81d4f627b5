"""Shards whose rows pass through a user's function as they are read."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse

from lowdim.sources.arrays import check_unmasked
from lowdim.sources.shard import (
    Array,
    Columns,
    Shard,
    Spans,
    check_dtype,
    kept_width,
    pick,
    working_dtype,
)
from lowdim.sources.sparse import canonical_rows, checked_sparse, pick_sparse

_PROBE_ROWS = 8
# The function's copy of a block, its result, and room for the temporaries of a line of NumPy.
_COPIES = 4


class FunctionShard(Shard):
    inner: Shard

    def __init__(self, columns: Columns, given: np.dtype[Any], fn: Callable[[Any], Any]) -> None:
        self._columns, self._given, self._fn = columns, working_dtype(given), fn

    @classmethod
    def probe(
        cls, shard: Shard, columns: Columns, given: np.dtype[Any], fn: Callable[[Any], Any]
    ) -> Self:
        """Try `fn` on the first rows of `shard`, to learn what it makes."""
        if not callable(fn):
            raise TypeError(f"map takes a function of a block of rows, not {type(fn).__name__}")
        if not shard.shape[0]:
            raise ValueError(f"{shard.name} has no rows to try the function on")
        model = cls(columns, given, fn)
        model.inner, model.name = shard, shard.name
        count = min(shard.shape[0], _PROBE_ROWS)
        (result,) = model._results(Spans(range(0, count, count), count))
        check_dtype(result.dtype, f"the function's result for {shard.name}")
        model.shape, model.dtype = (shard.shape[0], result.shape[1]), result.dtype
        model.sparse = scipy.sparse.issparse(result)
        return model

    def over(self, shard: Shard) -> Self:
        """The same function over another shard of the source."""
        mapped = copy.copy(self)
        mapped.inner, mapped.name, mapped.path = shard, f"{shard.name} (mapped)", shard.path
        mapped.shape = shard.shape[0], self.shape[1]
        mapped.in_memory, mapped.column_major = shard.in_memory, shard.column_major
        return mapped

    @property
    def reader_bytes(self) -> int:  # type: ignore[override]
        return self.inner.reader_bytes  # which may follow the budget in force

    def _results(self, spans: Spans) -> Iterator[Any]:
        read = self.inner.sparse_blocks if self.inner.sparse else self.inner.blocks
        for rows, span in zip(read(spans, self._columns), spans, strict=True):
            place = f"the function's result for rows {span.start} to {span.stop} of {self.name}"
            result = self._fn(rows.astype(self._given))
            if not scipy.sparse.issparse(result):
                check_unmasked(result, place)
                result = np.asarray(result)
            if result.ndim != 2 or result.shape[0] != len(span):
                raise ValueError(
                    f"{place} has shape {result.shape}; it must be 2-D, with {len(span)} rows"
                )
            if scipy.sparse.issparse(result):
                result = canonical_rows(checked_sparse(result, place))
            yield result

    def _checked_results(self, spans: Spans) -> Iterator[Any]:
        for result, span in zip(self._results(spans), spans, strict=True):
            if result.shape[1] != self.shape[1] or not np.can_cast(result.dtype, self.dtype):
                raise ValueError(
                    f"the function made {self.shape[1]} columns of {self.dtype} at first, but "
                    f"{result.shape[1]} of {result.dtype} at row {span.start} of {self.name}"
                )
            yield result.astype(self.dtype, copy=False)

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        for result in self._checked_results(spans):
            sparse = scipy.sparse.issparse(result)
            yield pick_sparse(result, columns).toarray() if sparse else pick(result, columns)

    def sparse_blocks(self, spans: Spans, columns: Columns) -> Iterator[Any]:
        for result in self._checked_results(spans):
            yield pick_sparse(canonical_rows(result), columns)

    def _input_row_bytes(self) -> int:
        if self.inner.sparse:
            copies = _COPIES * self.inner.row_entries() * (self._given.itemsize + 8)
            return self.inner.sparse_row_bytes() + copies
        width = kept_width(self.inner.shape[1], self._columns)
        return self.inner.row_bytes(self._columns) + _COPIES * width * self._given.itemsize

    def row_bytes(self, columns: Columns) -> int:
        return self._input_row_bytes() + 2 * super().row_bytes(columns)

    def sparse_row_bytes(self) -> int:
        return self._input_row_bytes() + super().sparse_row_bytes()

    def row_entries(self) -> int:
        return min(self.inner.row_entries(), self.shape[1])

    def entries(self) -> int:
        return int(self.inner.entries() * min(self.shape[1] / self.inner.shape[1], 1))
