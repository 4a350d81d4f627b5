"""Shards that are Python objects: arrays, memory maps, data frames and anything sliceable."""

import decimal
import mmap
import numbers
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from lowdim.sources.shard import (
    RESHAPE,
    Array,
    Columns,
    Shard,
    Spans,
    check_dtype,
    check_matrix,
    copied_width,
    pick,
)
from lowdim.sources.sparse import SparseShard

# One page fault may map this much of a file.
_HUGE_PAGE = 2 * 2**20


class ArrayShard(Shard):
    in_memory = slices_columns = True

    def __init__(self, array: Any, name: str) -> None:
        check_dtype(array.dtype, name)
        check_matrix(array.shape, name, RESHAPE)
        self.array, self.name = array, name
        self.shape, self.dtype = tuple(array.shape), array.dtype

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        for span in spans:
            yield pick(self.array[span.start : span.stop], columns)

    def row_bytes(self, columns: Columns) -> int:
        return self.dtype.itemsize * copied_width(columns)


class Mapping:
    """The shared file mapping behind an array, whose pages can be given back after use."""

    def __init__(self, pages: mmap.mmap) -> None:
        self._pages = pages
        self._address = np.frombuffer(pages, np.uint8).ctypes.data

    def release(self, view: Array) -> None:
        """Drop the pages under `view` from resident memory. The file keeps their content."""
        low, high = np.lib.array_utils.byte_bounds(view)
        start = max(low // _HUGE_PAGE * _HUGE_PAGE - self._address, 0)
        stop = min(-(-high // _HUGE_PAGE) * _HUGE_PAGE - self._address, len(self._pages))
        if start < stop:
            self._pages.madvise(mmap.MADV_DONTNEED, start, stop - start)

    def copy(self, source: Array, target: Array, mapped: Array) -> None:
        """Copy a block to or from the `mapped` one of the two, with few pages resident at once."""
        if abs(mapped.strides[1]) > abs(mapped.strides[0]):
            source, target, mapped = source.T, target.T, mapped.T
        step = max(_HUGE_PAGE // max(abs(mapped.strides[0]), 1), 1)
        for start in range(0, len(mapped), step):
            target[start : start + step] = source[start : start + step]
            self.release(mapped[start : start + step])

    # A piece, and the huge page that it may reach into at each end.
    resident_bytes = 3 * _HUGE_PAGE


def find_mapping(array: Array) -> tuple[Path | None, Mapping | None]:
    """The file that `array` maps, and its mapping if that can be released."""
    owner: Any = array
    while hasattr(owner, "base") and not isinstance(owner.base, mmap.mmap):
        owner = owner.base
    if not isinstance(owner, np.memmap):
        return None, None
    path = Path(owner.filename) if owner.filename else None
    # Releasing a copy-on-write mapping would discard the user's changes.
    releasable = owner.mode != "c" and hasattr(mmap, "MADV_DONTNEED")
    return path, Mapping(owner.base) if releasable else None  # type: ignore[arg-type]


class MappedShard(ArrayShard):
    in_memory = False
    reader_bytes = Mapping.resident_bytes

    def __init__(self, array: Array, name: str, mapping: Mapping) -> None:
        super().__init__(array, name)
        self._mapping = mapping
        self.column_major = abs(array.strides[1]) > abs(array.strides[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayShard, (np.asarray(self.array), self.name), {"path": self.path}

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        if self.column_major:
            buffer = np.empty((self.shape[1], spans.length), self.dtype).T
        for span in spans:
            rows = self.array[span.start : span.stop]
            if self.column_major:
                self._mapping.copy(rows, buffer[: len(span)], mapped=rows)
                yield pick(buffer[: len(span)], columns)
            else:
                yield pick(rows, columns)
                self._mapping.release(rows)

    def row_bytes(self, columns: Columns) -> int:
        whole = self.shape[1] * self.dtype.itemsize
        return max(whole, abs(self.array.strides[0])) + super().row_bytes(columns)


class SliceableShard(ArrayShard):
    """Any object with `shape`, `dtype` and row slicing. It need not be safe under threads."""

    in_memory = slices_columns = False

    def __init__(self, array: Any, name: str) -> None:
        super().__init__(array, name)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SliceableShard, (self.array, self.name)

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        for span in spans:
            with self._lock:
                rows = np.asarray(self.array[span.start : span.stop], self.dtype)
            if rows.shape != (len(span), self.shape[1]):
                raise ValueError(
                    f"{self.name} has shape {self.shape}, but its rows {span.start} to "
                    f"{span.stop} came back with shape {rows.shape}"
                )
            yield pick(rows, columns)

    def row_bytes(self, columns: Columns) -> int:
        return 2 * self.shape[1] * self.dtype.itemsize + super().row_bytes(columns)


def check_unmasked(data: Any, name: str) -> None:
    """`numpy.asarray` would drop a mask, and count the values under it."""
    if type(data) is not np.ndarray:
        parts = data if isinstance(data, list | tuple) else [data]
        if any(hasattr(part, "mask") and np.ma.is_masked(part) for part in parts):
            raise ValueError(f"{name} has masked entries; fill them or drop their rows")


def object_shard(data: Any, name: str) -> Shard:
    """Wrap an object without copying it, where its type allows that."""
    if not isinstance(data, np.ndarray):
        if scipy.sparse.issparse(data):
            return SparseShard(data, name)
        if hasattr(data, "columns") and hasattr(data, "to_numpy"):
            return _frame_shard(data, name)
        if isinstance(getattr(data, "dtype", None), np.dtype) and hasattr(data, "shape"):
            return SliceableShard(data, name)
    check_unmasked(data, name)
    array = np.asarray(data)
    if array.ndim == 0:
        raise TypeError(f"{name} must be a matrix, a path or a Source, not {type(data).__name__}")
    if array.dtype.kind == "O":
        array = array.astype(np.float64)
    path, mapping = find_mapping(array)
    name = str(path or name)
    check_matrix(array.shape, name, RESHAPE)
    shard = MappedShard(array, name, mapping) if mapping else ArrayShard(array, name)
    shard.path = path
    return shard


def _frame_shard(frame: Any, name: str) -> Shard:
    """A pandas or Polars frame: a view where its columns share a type, and otherwise a copy."""
    labels, not_numeric = list(frame.columns), []
    array = frame.to_numpy() if len(set(frame.dtypes)) <= 1 else None
    if array is None or array.dtype.kind not in "fiub":
        columns = [getattr(frame, "iloc", frame)[:, j].to_numpy() for j in range(len(labels))]
        numeric = {
            j: c for j, c in enumerate(columns) if c.dtype.kind in "fiub" or _holds_numbers(c)
        }
        not_numeric = [j for j in range(len(columns)) if j not in numeric]
        kinds = {np.dtype(float) if c.dtype.kind == "O" else c.dtype for c in numeric.values()}
        array = np.zeros(frame.shape, np.result_type(bool, *kinds), order="F")
        for j, column in numeric.items():
            array[:, j] = column
    shard = FrameShard(array, name)
    shard.not_numeric = not_numeric
    if all(isinstance(label, str) for label in labels):
        shard.column_names = labels
    shard.label_names = [str(labels[j]) for j in not_numeric]
    shard.label_columns = [getattr(frame, "iloc", frame)[:, j] for j in not_numeric]
    index = getattr(frame, "index", None)
    for level, title in enumerate(getattr(index, "names", ())):
        values = frame.index.get_level_values(level)
        if (title is not None or values.dtype.kind not in "iu") and title not in labels:
            shard.label_names.insert(level, f"Unnamed: {level}" if title is None else str(title))
            shard.label_columns.insert(level, values)
    return shard


class FrameShard(ArrayShard):
    """Its labels are the columns that are not numeric, and an index that is more than a count."""

    label_names: list[str]
    label_columns: list[Any]

    def labels(self) -> Iterator[Any]:
        import pyarrow as pa

        def converted(column: Any) -> Any:
            if hasattr(column, "to_arrow"):
                return column.to_arrow()
            try:
                return pa.array(column)
            except (pa.ArrowInvalid, pa.ArrowTypeError):  # objects of several types
                return pa.array(column.astype("string"))

        yield from pa.table(list(map(converted, self.label_columns)), self.label_names).to_batches()


def _holds_numbers(column: Array) -> bool:
    numeric = numbers.Real, decimal.Decimal, type(None)
    return column.dtype.kind == "O" and all(isinstance(value, numeric) for value in column)
