"""What the formats that are decoded a piece at a time have in common."""

import abc
import contextlib
import contextvars
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from lowdim._config import settings
from lowdim.sources.files import FileShard, Layout, StoredShard
from lowdim.sources.formats import blaming
from lowdim.sources.scratch import Unpacked
from lowdim.sources.shard import Array, Columns, Spans, kept_width

T = TypeVar("T")
PieceAt = Callable[[int], tuple[int, Array]]  # a row -> the first row of its piece, and the piece
Tile = tuple[int, int, Array]  # its first row, its first column, and its values
_NOTHING = np.empty(0)


def piece_bytes() -> int:
    """Enough to hide a library's cost for each call, and little of the budget."""
    return min(settings().memory // 64, 2**22)


def allowance() -> int:
    """The most that one reader should hold, where there is another way."""
    return settings().memory // 3


def ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """The same items. If threads are allowed, another makes the next while the caller uses one."""
    if settings().thread_count() == 1:
        yield from items
        return
    context = contextvars.copy_context()

    def following() -> T | None:
        return context.run(next, items, None)

    with contextlib.closing(items), ThreadPoolExecutor(1) as pool:
        coming = pool.submit(following)
        while (item := coming.result()) is not None:
            coming = pool.submit(following)
            yield item


class Cursor:
    """Cuts ranges of rows out of pieces. Read in order, each piece is decoded once."""

    def __init__(self, piece_at: PieceAt) -> None:
        self._piece_at, self._first, self._piece = piece_at, 0, _NOTHING

    def _part(self, start: int, stop: int) -> Array:
        if not self._first <= start < self._first + len(self._piece):
            self._piece = _NOTHING
            self._first, self._piece = self._piece_at(start)
        return self._piece[start - self._first : stop - self._first]

    def take(self, start: int, stop: int) -> Array:
        part = self._part(start, stop)
        if len(part) == stop - start:
            return part
        rows, done = np.empty_like(part, shape=(stop - start, *part.shape[1:])), 0
        while True:
            if not len(part):
                raise EOFError(f"it ends at row {start + done}")
            rows[done : done + len(part)] = part
            done += len(part)
            if done == len(rows):
                return rows
            del part
            part = self._part(start + done, stop)


class LibraryShard(StoredShard):
    """A shard that another library decodes."""

    library_errors: tuple[type[Exception], ...] = (OSError, EOFError, ValueError)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        self._check_unchanged()
        try:
            with blaming(self.name, *self.library_errors):
                yield
        except Exception:
            self._check_unchanged()  # which would be the cause
            raise
        self._check_unchanged()


class DecodedShard(LibraryShard):
    """Dense rows from pieces.

    Where a piece with all the chosen columns would not fit the budget, the matrix is unpacked
    once to a temporary file, in tiles that do.
    """

    _tiles_are_tall = True

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(path, name)
        self._unpacked = Unpacked()

    @abc.abstractmethod
    def _pieces(self, columns: Columns) -> contextlib.AbstractContextManager[PieceAt]: ...

    @abc.abstractmethod
    def _decoding_bytes(self, width: int) -> int:
        """What a reader of so many neighbouring columns holds."""

    @abc.abstractmethod
    def _narrowest(self) -> int:
        """The fewest columns that can be decoded without the others."""

    def _width_decoded(self, columns: Columns) -> int:
        return kept_width(self.shape[1], columns)

    def _limit(self) -> int:
        return max(allowance(), self._decoding_bytes(self._narrowest()))

    @property
    def reader_bytes(self) -> int:  # type: ignore[override]
        return min(self._decoding_bytes(self.shape[1]), self._limit())

    def row_bytes(self, columns: Columns) -> int:
        kept = kept_width(self.shape[1], columns)
        whole = 0 if self._tiles_are_tall or self._is_direct(columns) else self.shape[1]
        return (2 * kept + whole) * self.dtype.itemsize

    def _is_direct(self, columns: Columns) -> bool:
        return self._decoding_bytes(self._width_decoded(columns)) <= self._limit()

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        stop = spans.starts.stop
        if self._is_direct(columns) or (spans.roomy and self.room_wanted(columns)):
            with self._reading(), self._pieces(columns) as piece_at:
                cursor = Cursor(piece_at)
                for span in spans:
                    yield cursor.take(span.start, span.stop)
        elif self._unpacked.is_empty and self._is_short_head(stop):
            head = np.empty((stop, self.shape[1]), self.dtype, "F")
            for top, left, tile in self._tiles(stop):
                head[top : top + len(tile), left : left + tile.shape[1]] = tile[: stop - top]
            for span in spans:
                yield head[span.start : span.stop, columns]
        else:
            self._check_unchanged()
            layout = Layout(self.shape, self.dtype, self._tiles_are_tall, 0)
            copy = FileShard(self._unpacked.path(self._unpack), self.name, layout)
            yield from copy.blocks(spans, columns)
            self._check_unchanged()

    def _is_short_head(self, rows: int) -> bool:
        """Whether the first rows, as for a sample, are too few to unpack the rest for."""
        return False

    def _tiles(self, rows: int) -> Generator[Tile, None, None]:
        """Those that hold the first `rows`."""
        p, width = self.shape[1], self._narrowest()
        while 2 * width < p and self._decoding_bytes(2 * width) <= allowance() // 2:
            width *= 2
        for left in range(0, p, width):
            with self._reading(), self._pieces(slice(left, min(left + width, p))) as piece_at:
                row = 0
                while row < rows:
                    row, piece = piece_at(row)
                    yield row, left, piece
                    row += len(piece)

    def _unpack(self, file: IO[bytes]) -> Generator[None, None, None]:
        with contextlib.closing(ahead(self._tiles(self.shape[0]))) as tiles:
            for tile in tiles:
                self._write_tile(file, *tile)
                del tile  # the budget has room for two, and the next is under way
                yield

    def _write_tile(self, file: IO[bytes], top: int, left: int, values: Array) -> None:
        length = self.shape[1]
        if self._tiles_are_tall:
            top, left, values, length = left, top, values.T, self.shape[0]
        for i, line in enumerate(values, top):
            file.seek((i * length + left) * self.dtype.itemsize)
            file.write(np.ascontiguousarray(line, self.dtype).data)
