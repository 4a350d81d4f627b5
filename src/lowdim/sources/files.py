"""Shards that are matrices in binary files, as they would lie in memory.

Files are read, not mapped, so resident memory is one buffer and a shrinking file is an error
rather than a crash.
"""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lowdim.sources import direct
from lowdim.sources.remote import REQUEST_BYTES
from lowdim.sources.shard import (
    Array,
    Columns,
    Shard,
    Spans,
    check_dtype,
    check_matrix,
    kept_width,
    pick,
)

Take = Callable[[int, int], Array]
_READ_AHEAD = 32 * 2**20
_STAGE_BYTES = 2**18  # of whole columns, read at once; within what a sweep allows each thread
CALL_BYTES = 2**13  # reading this many more costs as much as another call
MOST_COLUMNS = 2**31 - 1
_MOST_EMPTY_COLUMNS = 2**24  # of a file with no rows, whose size vouches for nothing


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    column_major: bool
    offset: int


class StoredShard(Shard):
    """A shard in a file, which must not change once it has been scanned."""

    path: Path

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path.absolute(), name
        status = self.path.stat()
        self._version, self._inode = (status.st_size, status.st_mtime_ns), status.st_ino

    def __getstate__(self) -> dict[str, Any]:
        """Another machine may give the same file another number."""
        return self.__dict__ | {"_inode": None}

    def _check_unchanged(self) -> None:
        status = self.path.stat()
        is_same = self._inode in (None, status.st_ino)
        if not is_same or (status.st_size, status.st_mtime_ns) != self._version:
            raise OSError(f"{self.name} changed after it was scanned; scan it again")


def open_unbuffered(path: Any) -> IO[bytes]:
    return io.FileIO(path) if isinstance(path, Path) else path.open("rb").detach()


class FileShard(StoredShard):
    slices_columns = True
    _bypasses_cache = False

    def __init__(self, path: Path, name: str, layout: Layout) -> None:
        check_dtype(layout.dtype, name)
        check_matrix(layout.shape, name, "Say how to read it, as in scan(..., shape=(-1, width)).")
        most = MOST_COLUMNS if layout.shape[0] else _MOST_EMPTY_COLUMNS
        if layout.shape[1] > most:
            raise ValueError(f"{name} claims {layout.shape[1]:,} columns; the limit is {most:,}")
        super().__init__(path, name)
        self._is_remote = not isinstance(path, Path)
        self.shape, self.dtype = (layout.shape[0], layout.shape[1]), layout.dtype
        self.column_major = layout.column_major and self.shape[1] > 1
        self._offset = layout.offset

    def _data_path(self) -> Path:
        return self.path

    def bypass_cache(self) -> None:
        """For data larger than memory, where the layout allows it."""
        is_aligned = self._offset % self.dtype.itemsize == 0
        if type(self) is FileShard and is_aligned and not (self._is_remote or self.column_major):
            self._bypasses_cache, self.reader_bytes = True, direct.BUFFERS * direct.piece_bytes()
            self._piece_bytes = direct.piece_bytes()

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        self._check_unchanged()
        with open_unbuffered(self._data_path()) as file:
            read = self._column_blocks if self.column_major else self._row_blocks
            if not self.column_major and self._skips_much(columns):
                read = self._slab_blocks
            yield from read(file, spans, columns)
        self._check_unchanged()

    @contextlib.contextmanager
    def cursor(self) -> Iterator[Take]:
        """Yield a function that reads any rows of a row-major shard into a new array."""

        def take(start: int, stop: int) -> Array:
            rows = np.empty((stop - start, self.shape[1]), self.dtype)
            if rows.size:
                self._read(file, self._offset + start * self.shape[1] * rows.itemsize, rows)
            return rows

        self._check_unchanged()
        with open_unbuffered(self._data_path()) as file:
            yield take
        self._check_unchanged()

    def _row_blocks(self, file: IO[bytes], spans: Spans, columns: Columns) -> Iterator[Array]:
        row_bytes = self.shape[1] * self.dtype.itemsize
        reads_on = spans.starts.step == spans.length and len(spans.starts) > 1
        is_long = reads_on and len(spans.starts) > direct.BUFFERS
        if self._bypasses_cache and is_long and (uncached := direct.open_direct(self.path)):
            with uncached:
                yield from self._uncached_blocks(uncached, spans, columns)
            return
        buffer = np.empty((spans.length, self.shape[1]), self.dtype)
        advised, end = 0, self._offset + spans.starts.stop * row_bytes
        for span in spans:
            position = self._offset + span.start * row_bytes
            if reads_on and advised < min(position + _READ_AHEAD, end):
                advised = max(advised, position)
                _advise(file, advised, min(_READ_AHEAD, end - advised))
                advised += _READ_AHEAD
            self._read(file, position, buffer[: len(span)])
            yield pick(buffer[: len(span)], columns)

    def _uncached_blocks(self, file: io.FileIO, spans: Spans, columns: Columns) -> Iterator[Array]:
        row_bytes = self.shape[1] * self.dtype.itemsize
        start, stop = (
            self._offset + i * row_bytes for i in (spans.starts.start, spans.starts.stop)
        )
        step = max(self._piece_bytes // (spans.length * row_bytes), 1) * spans.length * row_bytes
        with contextlib.closing(direct.pieces(file, start, stop, step, self.name)) as pieces:
            for piece in pieces:
                rows = piece.view(self.dtype).reshape(-1, self.shape[1])
                for first in range(0, len(rows), spans.length):
                    yield pick(rows[first : first + spans.length], columns)

    def _skips_much(self, columns: Any) -> bool:
        """Whether a slice leaves out so much of each row that a read for each row pays."""
        kept = kept_width(self.shape[1], columns) if isinstance(columns, slice) else self.shape[1]
        return (self.shape[1] - kept) * self.dtype.itemsize > (
            REQUEST_BYTES if self._is_remote else 2**15
        )

    def row_bytes(self, columns: Any) -> int:
        copies = 3 if self._is_remote else 1  # an answer comes in pieces, which are joined
        if self._skips_much(columns):
            return copies * kept_width(self.shape[1], columns) * self.dtype.itemsize
        return (direct.BUFFERS if self._bypasses_cache else copies) * super().row_bytes(columns)

    def _slab_blocks(self, file: IO[bytes], spans: Spans, columns: Any) -> Iterator[Array]:
        kept, size = range(self.shape[1])[columns], self.dtype.itemsize
        buffer = np.empty((spans.length, len(kept)), self.dtype)
        for span in spans:
            for i, row in zip(span, buffer, strict=False):
                self._read(file, self._offset + (i * self.shape[1] + kept.start) * size, row)
            yield buffer[: len(span)]

    def _column_blocks(self, file: IO[bytes], spans: Spans, columns: Columns) -> Iterator[Array]:
        size = self.dtype.itemsize
        if isinstance(columns, slice) and spans.length == self.shape[0] and len(spans.starts) == 1:
            kept = range(self.shape[1])[columns]  # whole columns, side by side in the file
            whole = np.empty((len(kept), self.shape[0]), self.dtype)
            self._read(file, self._offset + kept.start * self.shape[0] * size, whole)
            yield whole.T
            return
        numbers = np.arange(self.shape[1])[columns]
        if self.shape[0] * self.shape[1] * size <= _STAGE_BYTES:
            stored = np.empty(self.shape[::-1], self.dtype)
            self._read(file, self._offset, stored)
            for span in spans:
                yield stored[columns, span.start : span.stop].T
            return
        # An odd number of cache lines a column keeps the columns in different cache sets.
        length = (-(-spans.length * size // 64) | 1) * 64 // size
        buffer = np.empty((len(numbers), length), self.dtype)
        for span in spans:
            self._read_columns(file, numbers, span.start, buffer[:, : len(span)])
            yield buffer[:, : len(span)].T

    def _read_columns(self, file: IO[bytes], numbers: Array, first: int, target: Array) -> None:
        """Fill each row of `target` from row `first` of a column."""
        height, size = self.shape[0], self.dtype.itemsize
        at_once = _STAGE_BYTES // (height * size)
        unwanted = (np.ptp(numbers) + 1) * height - target.size
        if at_once < 16 or unwanted * size > CALL_BYTES * len(numbers):
            starts = self._offset + (numbers.astype(np.int64) * height + first) * size
            for start, column in zip(starts.tolist(), target, strict=True):
                self._read(file, start, column)
            return
        stage = np.empty((at_once, height), self.dtype)
        order = np.argsort(numbers, kind="stable")
        rising = numbers[order]
        end, is_run = int(rising[-1]) + 1, (np.diff(numbers) == 1).all()
        for left in range(int(rising[0]), end, at_once):
            self._read(file, self._offset + left * height * size, stage[: end - left])
            inside = order[slice(*np.searchsorted(rising, (left, left + at_once)))]
            wanted = stage[:, first : first + target.shape[1]]
            if is_run:  # spares a copy
                target[left - int(rising[0]) :][:at_once] = wanted[: len(inside)]
            else:
                target[inside] = wanted[numbers[inside] - left]

    def _read(self, file: IO[bytes], position: int, target: Array) -> None:
        file.seek(position)
        remaining = target.view(np.uint8).data.cast("B")
        while remaining.nbytes:
            count = file.readinto(remaining)  # type: ignore[attr-defined]
            if not count:
                raise OSError(f"{self.name} shrank while it was read: it ends at {file.tell()}")
            remaining = remaining[count:]


def _advise(file: IO[bytes], position: int, size: int) -> None:
    """Have the system read ahead while we compute."""
    if hasattr(os, "posix_fadvise") and isinstance(file, io.FileIO):
        os.posix_fadvise(file.fileno(), position, size, os.POSIX_FADV_WILLNEED)
