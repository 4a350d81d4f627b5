"""Shards that are Python objects: arrays, memory maps, data frames and anything sliceable."""

import decimal
import itertools
import mmap
import numbers
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from lowdim.sources.pages import copy_mapped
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
_PIECE = 2**20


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
    """The file mapping behind an array, whose pages can be given back after use."""

    def __init__(self, owner: Any) -> None:
        self._pages, self._offset = (
            owner.base,
            owner.offset - owner.offset % mmap.ALLOCATIONGRANULARITY,
        )
        self._address = np.frombuffer(self._pages, np.uint8).ctypes.data
        self.name = str(owner.filename or "a memory-mapped file")
        # Releasing a copy-on-write mapping would discard the user's changes.
        self.is_releasable = owner.mode != "c" and hasattr(mmap, "MADV_DONTNEED")

    def position(self, view: Array) -> int:
        """Where in the file the first element lies."""
        return int(self._offset + view.ctypes.data - self._address)

    def release(self, view: Array) -> None:
        """Drop the pages under `view` from resident memory. The file keeps their content."""
        low, high = np.lib.array_utils.byte_bounds(view)
        start = max(low // _HUGE_PAGE * _HUGE_PAGE - self._address, 0)
        stop = min(-(-high // _HUGE_PAGE) * _HUGE_PAGE - self._address, len(self._pages))
        if start < stop and self.is_releasable:
            self._pages.madvise(mmap.MADV_DONTNEED, start, stop - start)

    def copy(self, source: Array, target: Array, mapped: Array) -> None:
        """Copy a block to or from the `mapped` one of the two, with few pages resident at once."""
        is_read = mapped is source
        if self._pages.size() < self._offset + len(self._pages):
            raise OSError(f"{self.name} shrank after it was mapped; open it again")
        if abs(mapped.strides[1]) > abs(mapped.strides[0]) and mapped.shape[1] > 1:
            source, target, mapped = source.T, target.T, mapped.T
        step = max(_PIECE // max(abs(mapped.strides[0]), 1), 1)
        width = max(_PIECE // max(abs(mapped.strides[1]), 1), 1)
        for top, left in itertools.product(
            range(0, len(mapped), step), range(0, mapped.shape[1], width)
        ):
            piece = slice(top, top + step), slice(left, left + width)
            if is_read:
                copy_mapped(source[piece], target[piece], self.name)
            else:
                target[piece] = source[piece]
            self.release(mapped[piece])

    # A piece, the huge page that it may reach into at each end, and a copy of the piece.
    resident_bytes = 2 * _HUGE_PAGE + 2 * _PIECE


def find_mapping(array: Array) -> tuple[Path | None, Mapping | None]:
    """The file that `array` maps, and its mapping."""
    owner: Any = array
    while hasattr(owner, "base") and not isinstance(owner.base, mmap.mmap):
        owner = owner.base
    if not isinstance(owner, np.memmap):
        return None, None
    return Path(owner.filename) if owner.filename else None, Mapping(owner)


class MappedShard(ArrayShard):
    """Blocks are copied out, as from any file, so that a change to the file is an error."""

    def __init__(self, array: Array, name: str, path: Path | None, mapping: Mapping) -> None:
        super().__init__(array, name)
        self.path, self._mapping, self.in_memory = path, mapping, not mapping.is_releasable
        self.reader_bytes = Mapping.resident_bytes
        self.column_major = abs(array.strides[1]) > abs(array.strides[0])
        self._version = self._current_version()

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayShard, (np.asarray(self.array), self.name), {"path": self.path}

    def _current_version(self) -> tuple[int, ...]:
        try:
            status = self.path.stat() if self.path else None
        except FileNotFoundError:
            return ()
        return (status.st_ino, status.st_size, status.st_mtime_ns) if status else ()

    def _check_unchanged(self) -> None:
        """Another file under the same name does not touch the one that is mapped."""
        now = self._current_version()
        if now[:1] == self._version[:1] and now != self._version:
            raise OSError(f"{self.name} changed after it was scanned; scan it again")

    def identity(self) -> tuple[Any, ...] | None:
        """What fixes the values, if a file does."""
        if self.in_memory or not self._version:
            return None
        layout = self._mapping.position(self.array), self.shape, self.array.strides, self.dtype
        return self.path, self._version[1:], layout

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        array = np.asarray(self.array)
        if isinstance(columns, slice):
            array, columns = array[:, columns], slice(None)
        order: Any = "F" if self.column_major else "C"
        buffer = np.empty((spans.length, array.shape[1]), self.dtype, order)
        self._check_unchanged()
        for span in spans:
            rows = array[span.start : span.stop]
            self._mapping.copy(rows, buffer[: len(span)], mapped=rows)
            yield pick(buffer[: len(span)], columns)
        self._check_unchanged()

    def row_bytes(self, columns: Columns) -> int:
        copied = len(range(self.shape[1])[columns]) if isinstance(columns, slice) else self.shape[1]
        return copied * self.dtype.itemsize + super().row_bytes(columns)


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
    return MappedShard(array, name, path, mapping) if mapping else ArrayShard(array, name)


def _frame_shard(frame: Any, name: str) -> Shard:
    """A pandas or Polars frame: a view where its columns share a type, and otherwise a copy."""
    labels, not_numeric, dtypes = np.asarray(frame.columns, object).tolist(), [], []
    # Listing the types takes longer than a small fit, so pandas is first asked for what it knows.
    has_one_type = getattr(frame, "_is_homogeneous_type", False) or len(set(frame.dtypes)) <= 1
    array = frame.to_numpy() if has_one_type else None
    if array is None or array.dtype.kind not in "fiub":
        columns = [getattr(frame, "iloc", frame)[:, j].to_numpy() for j in range(len(labels))]
        numeric = {
            j: c for j, c in enumerate(columns) if c.dtype.kind in "fiub" or _holds_numbers(c)
        }
        not_numeric = [j for j in range(len(columns)) if j not in numeric]
        kinds = {np.dtype(float) if c.dtype.kind == "O" else c.dtype for c in numeric.values()}
        array = np.zeros(frame.shape, np.result_type(bool, *kinds), order="F")
        dtypes = [c.dtype if c.dtype.kind in "fiub" else array.dtype for c in columns]
        for j, column in numeric.items():
            array[:, j] = column
    shard = FrameShard(array, name)
    shard.not_numeric, shard.column_dtypes = not_numeric, dtypes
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
