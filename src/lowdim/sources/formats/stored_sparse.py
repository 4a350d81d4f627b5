"""A CSR matrix whose three vectors stay in their file."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import scipy.sparse

from lowdim.sources.formats.pieces import LibraryShard
from lowdim.sources.shard import Array, Columns, Spans, SparseRowsShard, check_dtype
from lowdim.sources.sparse import canonical_rows, checked_sparse, pick_sparse

PARTS = "data", "indices", "indptr"
_POINTERS = 2**16  # checked at a time


class Vector(Protocol):
    """A shard of one column, with a function that reads any range of it."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]

    @property
    def reader_bytes(self) -> int: ...

    def cursor(self) -> contextlib.AbstractContextManager[Callable[[int, int], Array]]: ...


class StoredSparseShard(SparseRowsShard, LibraryShard):
    def __init__(self, path: Path, name: str, shape: Any, vectors: Sequence[Vector]) -> None:
        super().__init__(path, name)
        self._vectors = data, indices, pointers = vectors
        check_dtype(data.dtype, name)
        shape = np.asarray(shape)
        self._require(
            shape.shape == (2,) and shape.dtype.kind in "iu" and shape.min() >= 0,
            f"its shape is {shape}",
        )
        self.shape = int(shape[0]), int(shape[1])
        # SciPy has no sparse float16.
        self.dtype = np.dtype("f4") if data.dtype.char == "e" else data.dtype.newbyteorder("=")
        self._require(
            indices.dtype.kind in "iu" and pointers.dtype.kind in "iu", "indices must be integers"
        )
        self._require(
            pointers.shape == (self.shape[0] + 1, 1) and data.shape == indices.shape,
            "the lengths of data, indices and indptr disagree with its shape",
        )
        self._check_pointers()

    def _require(self, condition: Any, problem: str) -> None:
        if not condition:
            raise ValueError(f"{self.name} is a malformed sparse matrix: {problem}")

    def _check_pointers(self) -> None:
        self._longest = self._entries = 0
        with self._vectors[2].cursor() as take:
            self._require(take(0, 1)[0, 0] == 0, "indptr must start with 0")
            for start in range(0, self.shape[0], _POINTERS):
                ends = take(start, min(start + _POINTERS, self.shape[0]) + 1)[:, 0]
                self._require((ends[1:] >= ends[:-1]).all(), "indptr must not decrease")
                self._longest = max(self._longest, int(np.diff(ends).max()))
                self._entries = int(ends[-1])
        self._require(self._entries <= self._vectors[0].shape[0], "indptr points past the data")

    @property
    def reader_bytes(self) -> int:  # type: ignore[override]
        return sum(vector.reader_bytes for vector in self._vectors)

    def row_entries(self) -> int:
        return self._longest

    def entries(self) -> int:
        return self._entries

    def sparse_blocks(self, spans: Spans, columns: Columns) -> Iterator[Any]:
        with self._reading(), contextlib.ExitStack() as stack:
            data, indices, pointers = (stack.enter_context(v.cursor()) for v in self._vectors)
            for span in spans:
                ends = pointers(span.start, span.stop + 1)[:, 0].astype(np.int64)
                low, high = int(ends[0]), int(ends[-1])
                values = data(low, high)[:, 0].astype(self.dtype, copy=False)
                parts = values, indices(low, high)[:, 0], ends - low
                rows = scipy.sparse.csr_array(parts, (len(span), self.shape[1]))
                place = f"the part of {self.name} from row {span.start}"
                yield pick_sparse(canonical_rows(checked_sparse(rows, place)), columns)
