"""Shards that are matrices in binary files: raw, `.npy`, and members of `.npz`.

Files are read, not mapped, so resident memory is one buffer and a shrinking file is an error
rather than a crash.
"""

import contextlib
import io
import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lowdim.sources import direct
from lowdim.sources.remote import REQUEST_BYTES
from lowdim.sources.scratch import Unpacked
from lowdim.sources.shard import Array, Columns, Shard, Spans, check_dtype, check_matrix, pick

Take = Callable[[int, int], Array]
_READ_AHEAD = 32 * 2**20
ZIP_ERRORS = (
    zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError,
    UnicodeError, struct.error, OverflowError,
)  # fmt: skip
_LONGEST_HEADER = 10_012  # NumPy's own limit, and the bytes before it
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
        is_long = spans.starts.step == spans.length and len(spans.starts) > direct.BUFFERS
        if self._bypasses_cache and is_long and (uncached := direct.open_direct(self.path)):
            with uncached:
                yield from self._uncached_blocks(uncached, spans, columns)
            return
        buffer = np.empty((spans.length, self.shape[1]), self.dtype)
        advised, end = 0, self._offset + spans.starts.stop * row_bytes
        for span in spans:
            position = self._offset + span.start * row_bytes
            if spans.starts.step == spans.length and advised < min(position + _READ_AHEAD, end):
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
        kept = len(range(self.shape[1])[columns]) if isinstance(columns, slice) else self.shape[1]
        return (self.shape[1] - kept) * self.dtype.itemsize > (
            REQUEST_BYTES if self._is_remote else 2**15
        )

    def row_bytes(self, columns: Any) -> int:
        copies = 3 if self._is_remote else 1  # an answer comes in pieces, which are joined
        if self._skips_much(columns):
            return copies * len(range(self.shape[1])[columns]) * self.dtype.itemsize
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
        starts = [
            self._offset + j * self.shape[0] * size for j in np.arange(self.shape[1])[columns]
        ]
        # An odd number of cache lines a column keeps the columns in different cache sets.
        length = (-(-spans.length * size // 64) | 1) * 64 // size
        buffer = np.empty((len(starts), length), self.dtype)
        for span in spans:
            for start, column in zip(starts, buffer[:, : len(span)], strict=True):
                self._read(file, int(start) + span.start * size, column)
            yield buffer[:, : len(span)].T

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


class MemberShard(FileShard):
    """An array in an `.npz`. Its first use checks its CRC, and unpacks it if it is compressed."""

    unpacks = True

    def __init__(self, path: Path, name: str, layout: Layout, member: zipfile.ZipInfo) -> None:
        super().__init__(path, name, layout)
        self._member, self._unpacked = member, Unpacked()
        self._is_stored = member.compress_type == zipfile.ZIP_STORED

    def _data_path(self) -> Path:
        copy = self._unpacked.path(self._unpack)
        return self.path if self._is_stored else copy

    def _unpack(self, copy: IO[bytes]) -> Generator[None, None, None]:
        with open_zip(self.path) as archive, archive.open(self._member.filename) as member:
            while piece := member.read(2**18):
                if not self._is_stored:
                    copy.write(piece)
                yield


@contextlib.contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            size = file.seek(0, os.SEEK_END)
            for member in archive.infolist():
                if not 0 <= member.header_offset <= size - member.compress_size:
                    raise zipfile.BadZipFile(f"{member.filename} lies outside the file")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise zipfile.BadZipFile(f"{member.filename} is not packed as NumPy packs")
                # Deflate shrinks nothing to less than a 1,032nd.
                if member.file_size > member.compress_size * (1032 if member.compress_type else 1):
                    raise zipfile.BadZipFile(f"{member.filename} claims more bytes than it has")
            yield archive
    except ZIP_ERRORS as error:
        raise ValueError(f"{path} is damaged or is not an .npz file: {error}") from None


def read_arrays(path: Path) -> dict[str, Array]:
    """Every array of an `.npz` that we wrote. They take no more memory than the file's size."""
    size = path.stat().st_size
    with open_zip(path) as archive:
        if (claimed := sum(member.file_size for member in archive.infolist())) > size:
            raise ValueError(
                f"{path} is damaged or was compressed: its {size:,} bytes claim to hold {claimed:,}"
            )
        names = archive.namelist()
        return {name.removesuffix(".npy"): read_member(archive, name, path) for name in names}


def read_member(archive: zipfile.ZipFile, member: str, path: Path) -> Array:
    with archive.open(member) as file:
        read_npy_header(file, archive.getinfo(member).file_size, f"{path}[{member}]")
        file.seek(0)
        try:
            return np.lib.format.read_array(file)
        except ValueError as error:
            raise ValueError(f"{path}[{member}] is damaged: {error}") from None


def _parse_header(file: IO[bytes], name: str) -> Layout:
    # NumPy would set aside however many bytes the header claims for itself.
    npy, head = np.lib.format, io.BytesIO(file.read(_LONGEST_HEADER))
    try:
        old = npy.read_magic(head) == (1, 0)
        header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(head)
    except (
        ValueError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError,
        tokenize.TokenError,
    ) as error:  # fmt: skip
        raise ValueError(f"{name} is not a valid .npy file: {error}") from None
    return Layout(header[0], header[2], header[1], head.tell())


def read_npy_header(file: IO[bytes], size: int, name: str) -> Layout:
    """Parse the header of an `.npy` stream of `size` bytes, and check that the data fills it."""
    layout = _parse_header(file, name)
    if layout.dtype.hasobject:
        raise ValueError(f"{name} holds pickled Python objects, which lowdim never loads")
    _check_size(layout, size, name)
    return layout


def _check_size(layout: Layout, size: int, name: str) -> None:
    expected = layout.offset + math.prod(layout.shape) * layout.dtype.itemsize
    if expected != size or min(layout.shape, default=0) < 0:
        raise ValueError(
            f"{name} should have {expected:,} bytes for shape {layout.shape} of {layout.dtype}, "
            f"but has {size:,}" + (": it may be truncated" if size < expected else "")
        )


def _reshaped(layout: Layout, shape: tuple[int, int] | None, size: int, name: str) -> Layout:
    if shape is None:
        return layout
    if len(layout.shape) > 1 and shape[1] not in [
        math.prod(layout.shape[i:]) for i in range(1, len(layout.shape))
    ]:
        raise ValueError(f"{name} has shape {layout.shape}, so its rows are not {shape[1]} wide")
    if len(layout.shape) > 2 and layout.column_major:
        raise ValueError(f"{name} is in Fortran order, so it cannot be read with another shape")
    rows, width = shape
    if rows == -1:
        rows = max(-(-(size - layout.offset) // (width * layout.dtype.itemsize)), 0)
    layout = layout._replace(shape=(rows, width))
    _check_size(layout, size, name)
    return layout


def raw_shard(path: Path, layout: Layout, shape: tuple[int, int]) -> Shard:
    return FileShard(path, str(path), _reshaped(layout, shape, path.stat().st_size, str(path)))


def npy_shard(path: Path, shape: tuple[int, int] | None) -> Shard:
    name, size = str(path), path.stat().st_size
    with path.open("rb") as file:
        return FileShard(
            path, name, _reshaped(read_npy_header(file, size, name), shape, size, name)
        )


def npz_shard(path: Path, key: str | None, shape: tuple[int, int] | None) -> FileShard:
    with open_zip(path) as archive:
        members = {
            m.filename.removesuffix(".npy"): m
            for m in archive.infolist()
            if m.filename.endswith(".npy")
        }

        def header(key: str) -> Layout:
            with archive.open(members[key]) as file:
                return read_npy_header(file, members[key].file_size, f"{path}[{key}]")

        def shape_of(key: str) -> tuple[int, ...]:
            with archive.open(members[key]) as file:
                return _parse_header(file, f"{path}[{key}]").shape

        if key is None:
            arrays = [key for key in members if len(shape_of(key)) > 1]
            matrices = arrays if len(members) > 1 else list(members)
            if len(matrices) != 1:
                shown = matrices or list(members)
                raise ValueError(
                    f"{path} holds {len(matrices)} matrices; pick one of {shown} with key"
                )
            key = matrices[0]
        elif key not in members:
            raise ValueError(f"{path} has no array {key!r}; it holds {list(members)}")
        member, name = members[key], f"{path}[{key}]"
        layout = _reshaped(header(key), shape, member.file_size, name)
    if member.compress_type == zipfile.ZIP_STORED:
        with path.open("rb") as file:
            # A member's 30-byte local header ends with the lengths of the two fields after it.
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        layout = layout._replace(offset=start + layout.offset)
    return MemberShard(path, name, layout, member)
