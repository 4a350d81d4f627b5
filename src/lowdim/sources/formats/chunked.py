"""Arrays in a tree of groups, as HDF5 and Zarr keep them, read along their chunks."""

import abc
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.sources.formats.packing import find_packing
from lowdim.sources.formats.pieces import Cursor, DecodedShard, PieceAt, piece_bytes
from lowdim.sources.shard import Array, Columns, Shard, check_dtype, pick

Read = Callable[[tuple[slice, ...]], Array]


class Tree(abc.ABC):
    """What differs between the two libraries. It holds nothing open."""

    errors: tuple[type[Exception], ...]
    chunk_copies: int  # of each chunk of a read, that the library holds beside the result

    def __init__(self, path: Path) -> None:
        self.path, self.name = path.absolute(), str(path)

    @abc.abstractmethod
    def root(self) -> contextlib.AbstractContextManager[Any]: ...

    @abc.abstractmethod
    def children(self, group: Any) -> Iterator[tuple[str, Any]]: ...

    @abc.abstractmethod
    def reader(self, key: str) -> contextlib.AbstractContextManager[Read]:
        """Yield a function that reads a region of an array, with text as `str`."""

    def chunks_at_once(self, array: Any) -> int:
        """How many the library decodes at a time."""
        return 1

    @abc.abstractmethod
    def watch(self, key: str, array: Any) -> None:
        """Make sure that a later change to an array will be noticed."""

    def plain_shard(self, array: Any, like: Shard) -> Shard | None:
        """A faster shard, if the array lies in the file just as it would in memory."""
        return None


class ChunkedShard(DecodedShard):
    """An array whose first axis is the rows. Further axes are flattened; a vector is one column."""

    def __init__(self, tree: Tree, key: str, array: Any) -> None:
        super().__init__(tree.path, f"{tree.name}[{key}]" if key else tree.name)
        self._tree, self._key, self._rank = tree, key, len(array.shape)
        self.library_errors, self.dtype = tree.errors, np.dtype(array.dtype)
        check_dtype(self.dtype, self.name)
        self.packing = find_packing(array)
        self.dtype = self.packing.dtype if self.packing else self.dtype
        tree.watch(key, array)
        n, p = self.shape = array.shape[0], math.prod(array.shape[1:])
        rows, *widths = array.chunks or (1,)
        # The columns of a flattened chunk are not neighbours, so such rows are read whole.
        self._chunk = rows, width = rows, widths[0] if len(widths) == 1 else max(p, 1)
        self._tiles_are_tall = rows >= width
        self._busy_bytes = (
            tree.chunks_at_once(array) * math.prod(array.chunks or (width,)) * self.dtype.itemsize
        )
        self.slices_columns = 4 * width <= p
        self.column_major = self.slices_columns and 2 * rows >= n
        self.seeks = n > 256 * self._piece_rows(p)

    def start_before(self, row: int) -> int:
        return row - row % self._chunk[0]

    def _narrowest(self) -> int:
        return min(self._chunk[1], self.shape[1])

    def _runs(self, columns: Columns) -> list[slice]:
        """Ranges of columns that hold the chosen ones, and touch no chunk that has none."""
        if isinstance(columns, slice):
            return [slice(*columns.indices(self.shape[1])[:2])]
        chosen = np.unique(columns)
        gaps = np.flatnonzero(np.diff(chosen // self._chunk[1]) > 1) + 1
        return [slice(int(run[0]), int(run[-1]) + 1) for run in np.split(chosen, gaps)]

    def _width_decoded(self, columns: Columns) -> int:
        width = self._chunk[1]
        chunks = sum(-(-run.stop // width) - run.start // width for run in self._runs(columns))
        picked = 0 if isinstance(columns, slice) else len(columns)
        return min(max(chunks * width, picked), self.shape[1])

    def _piece_rows(self, width: int) -> int:
        band = self._chunk[0] * max(width, 1) * self.dtype.itemsize
        return self._chunk[0] * max(piece_bytes() // band, 1)

    def _decoding_bytes(self, width: int) -> int:
        rows, size = self._piece_rows(width), self.dtype.itemsize
        piece = min(rows, max(self.shape[0], self._chunk[0])) * width * size
        busy = min(self._busy_bytes, max(piece, self._chunk[0] * self._chunk[1] * size))
        # The caller's block may still lie in the piece before.
        return (3 if self.packing else 2) * piece + self._tree.chunk_copies * busy

    @contextlib.contextmanager
    def _pieces(self, columns: Columns) -> Iterator[PieceAt]:
        runs, step = self._runs(columns), self._piece_rows(self._width_decoded(columns))

        def piece_at(read: Read, row: int) -> tuple[int, Array]:
            first = row - row % self._chunk[0]
            rows = slice(first, min(first + step, self.shape[0]))
            if self._rank != 2:
                whole = read((rows, *[slice(None)] * (self._rank - 1)))
                return first, pick(whole.reshape(rows.stop - first, -1), columns)
            if isinstance(columns, slice):
                return first, read((rows, *runs))
            piece = np.empty((rows.stop - first, len(columns)), self.dtype)
            for run in runs:
                inside = np.flatnonzero((run.start <= columns) & (columns < run.stop))
                piece[:, inside] = read((rows, run))[:, columns[inside] - run.start]
            return first, piece

        with self._tree.reader(self._key) as read:
            undo = self.packing.undo if self.packing else np.asarray
            yield functools.partial(piece_at, lambda region: undo(read(region)))

    @contextlib.contextmanager
    def cursor(self) -> Iterator[Callable[[int, int], Array]]:
        with self._reading(), self._pieces(slice(None)) as piece_at:
            cursor, nothing = Cursor(piece_at), np.empty((0, self.shape[1]), self.dtype)
            yield lambda start, stop: cursor.take(start, stop) if start < stop else nothing
