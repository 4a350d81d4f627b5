"""A lazy matrix made of shards."""

import collections
import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.sources.arrays import ArrayShard, FrameShard
from lowdim.sources.choice import as_slice_if_possible, column_numbers
from lowdim.sources.extras import require
from lowdim.sources.mapped import FunctionShard
from lowdim.sources.shard import Array, Columns, Shard, Spans
from lowdim.sources.sparse import SparseShard

_ALL = slice(None)
SLAB_READ_BYTES = 2**22
FILL_REMEDY = "PCA and the regressions fill it with missing='mean'; Source.map gets it as NaN."


class Source:
    """A matrix that is read in blocks of rows. `lowdim.scan` makes one.

    Attributes
    ----------
    shape : tuple of int
        The rows of all shards, and the chosen columns.
    dtype : numpy.dtype
        The type of the blocks: the shards' common type, in native byte order.
    column_names : list of str or None
    label_names : list of str
        The columns beside the matrix, such as names and dates. Parquet and CSV outputs get them.
    missing_code : int or None
        The value that stands for "missing" in this format: -1 in a PLINK `.bed`.
    """

    _admits_missing = False

    def __init__(self, shards: Sequence[Shard], columns: Any = None) -> None:
        first = shards[0]
        for shard in shards[1:]:
            _check_alike(shard, first)
        self.label_names = list(stored_shard(first).label_names)
        self.missing_code = first.missing_code
        self.shards = tuple(shards)
        self._ends = list(itertools.accumulate(shard.shape[0] for shard in shards))
        self._columns: Columns = _ALL
        self._numbers: Any = range(first.shape[1])
        self.column_names = first.column_names
        if columns is not None:
            self._numbers = column_numbers(columns, first)
            self._columns = as_slice_if_possible(self._numbers)
            if first.column_names:
                self.column_names = [first.column_names[j] for j in self._numbers]
        for shard in shards:
            if bad := [j for j in shard.not_numeric if j in self._numbers]:
                raise ValueError(shard.why_not_numeric(bad[0]))
        self.shape = self._ends[-1], len(self._numbers)
        common = np.result_type(*{shard.dtype for shard in shards})
        self.dtype = np.dtype(np.float64) if common.itemsize > 8 else common.newbyteorder("=")
        self.in_memory = all(shard.in_memory for shard in shards)
        self.is_sparse = all(shard.sparse for shard in shards)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        more = f" and {len(self.shards) - 1} more" if len(self.shards) > 1 else ""
        more += f"; labels {self.label_names}" if self.label_names else ""
        return f"<Source {self.shape[0]:,} x {self.shape[1]:,} {self.dtype}: {self.name}{more}>"

    @property
    def name(self) -> str:
        return self.shards[0].name

    @property
    def paths(self) -> list[Path]:
        """The local files that are read."""
        found = (p for shard in self.shards for p in (shard.path, *stored_shard(shard).companions))
        return [path for path in found if isinstance(path, Path)]

    def label_batches(self) -> Iterator[Any]:
        """Yield the label columns of all rows, in order, as Arrow record batches."""
        for shard in self.shards if self.label_names else ():
            yield from stored_shard(shard).labels()

    def read_labels(self) -> dict[str, Array]:
        """Each label column by name, whole and in memory."""
        if not self.label_names:
            return {}
        require("pyarrow", "arrow", "Reading labels")
        refuse_repeats(self.label_names, self.name, "read_labels")
        parts: dict[str, list[Any]] = {name: [] for name in self.label_names}
        for batch in self.label_batches():
            for name, column in zip(self.label_names, batch.columns, strict=True):
                parts[name].append(column)
        return {name: _joined(part) for name, part in parts.items()}

    def select(self, columns: Any) -> "Source":
        """Some of the columns, by a slice, a mask or their positions here."""
        numbers = self._numbers
        if isinstance(numbers, range):
            numbers = np.arange(len(numbers))
        source = Source(self.shards, numbers[columns])
        source._admits_missing = self._admits_missing
        return source

    def wrapped(self, wrap: Callable[[Shard], Shard]) -> "Source":
        """The same columns of other shards, which are as wide as these."""
        whole = isinstance(self._numbers, range)
        return Source(list(map(wrap, self.shards)), None if whole else self._numbers)

    def spread(self, values: Array) -> Array:
        """A value for each chosen column, at its place among the stored ones."""
        stored = np.zeros(self.shards[0].shape[1])
        stored[self._columns] = values
        return stored

    def admitting_missing(self) -> "Source":
        """A source whose blocks may hold the `missing_code`, for a reader that deals with it."""
        source = copy.copy(self)
        source._admits_missing = True
        return source

    def map(self, fn: Callable[[Any], Any]) -> "Source":
        """The source whose rows are `fn(block)`, worked out afresh as they are read.

        `fn` gets its own copy of a block of rows, as floats that hold the values exactly: a NumPy
        array, or a `scipy.sparse.csr_array` if the source is sparse. It returns as many rows,
        dense or sparse, of any fixed width. Each must depend on its own input row alone. `fn` is
        called from several threads, and once now, on the first rows. A `missing_code` reaches it
        as NaN.
        """
        if self.missing_code is not None and callable(fn):
            fn = functools.partial(_with_nan_for, self.missing_code, fn)
        longest = max(self.shards, key=lambda shard: shard.shape[0])
        model = FunctionShard.probe(longest, self._columns, self.dtype, fn)
        return Source([model.over(shard) for shard in self.shards])

    @property
    def array(self) -> Array | None:
        """The whole matrix, if it is one array in memory."""
        shard: Any = self.shards[0]
        is_plain = len(self.shards) == 1 and type(shard) in (ArrayShard, FrameShard)
        return shard.array if is_plain and self._columns is _ALL else None

    @property
    def by_columns(self) -> bool:
        """Whether the blocks' columns, rather than their rows, are likely to be contiguous."""
        array = getattr(self.shards[0], "array", None)
        if isinstance(array, np.ndarray):
            return abs(array.strides[0]) < abs(array.strides[1])
        return self.shards[0].column_major

    def row_bytes(self, sparse: bool = False) -> int:
        """The memory that one reader needs for each row of its blocks."""
        if sparse:
            return min(len(self.shards), 2) * max(shard.sparse_row_bytes() for shard in self.shards)
        converted = 2 * self.shape[1] * self.dtype.itemsize
        # While one shard's first block is read, the last block of the one before is still held.
        return min(len(self.shards), 2) * max(
            shard.row_bytes(self._columns) + converted * (shard.dtype != self.dtype)
            for shard in self.shards
        )

    def room_wanted(self) -> int:
        """The further memory with which one reader would need no temporary copy of a file."""
        return max(shard.room_wanted(self._columns) for shard in self.shards)

    def blocks(
        self,
        block_rows: int,
        start: int = 0,
        stop: int | None = None,
        every: int | None = None,
        sparse: bool = False,
        roomy: bool = False,
    ) -> Iterator[tuple[int, Array]]:
        """Yield `(first_row, rows)` for blocks of at most `block_rows`, from `start` to `stop`.

        A block is valid until the next one, and must not be changed. With `every`, blocks start
        that many rows apart, which gives a sample. With `sparse`, a source that `is_sparse` gives
        CSR arrays. With `roomy`, the reader may take the `room_wanted`.
        """
        stop = len(self) if stop is None else stop
        step = every or block_rows
        for shard, end in zip(self.shards, self._ends, strict=True):
            base = end - shard.shape[0]
            low, high = max(start, base), min(stop, end)
            if every:
                low += (start - low) % every
            if low >= high:
                continue
            spans = Spans(range(low - base, high - base, step), block_rows, roomy)
            read = shard.sparse_blocks if sparse else shard.blocks
            for rows, span in zip(read(spans, self._columns), spans, strict=True):
                self._refuse_missing(rows, base + span.start, 0)
                yield base + span.start, rows.astype(self.dtype, copy=False)

    def sample(self, block_rows: int, count: int) -> Iterator[tuple[int, Array]]:
        """About `count` blocks: evenly spread, or the first ones where that would cost a pass."""
        if all(stored_shard(shard).seeks for shard in self.shards):
            return self.blocks(block_rows, every=len(self) // count)
        return self.blocks(block_rows, stop=min(block_rows * count, len(self)))

    def _refuse_missing(self, block: Array, first_row: int, first_column: int) -> None:
        code = self.missing_code
        if code is not None and not self._admits_missing and (holes := block == code).any():
            row, column = np.unravel_index(holes.argmax(), holes.shape)
            place = self.describe(first_row + int(row), first_column + int(column))
            raise ValueError(f"found a missing value in {place}. {FILL_REMEDY}")

    @property
    def slices_columns(self) -> bool:
        """Whether a `slab` costs only its share to read."""
        return all(shard.slices_columns for shard in self.shards)

    def slab(self, start: int, stop: int) -> Array:
        """All rows of the columns from `start` to `stop`. It must not be changed."""
        n, numbers = len(self), self._numbers[start:stop]
        columns = (
            slice(start, stop) if isinstance(numbers, range) else as_slice_if_possible(numbers)
        )
        slab, first = None, 0
        for shard in self.shards:
            height = shard.shape[0]
            cheap = shard.row_bytes(columns) <= 2 * len(numbers) * self.dtype.itemsize
            step = height if cheap else SLAB_READ_BYTES // shard.row_bytes(columns)
            step = max(height if shard.slices_columns and shard.column_major else step, 1)
            blocks = shard.blocks(Spans(range(0, height, step), step), columns) if height else ()
            for rows in blocks:
                if len(rows) == n and rows.dtype == self.dtype:
                    slab = rows
                else:
                    if slab is None:
                        order: Any = "F" if self.by_columns else "C"
                        slab = np.empty((n, len(numbers)), self.dtype, order)
                    slab[first : first + len(rows)] = rows
                first += len(rows)
        assert slab is not None
        self._refuse_missing(slab, 0, start)
        return slab

    def entries(self) -> float:
        """About how many entries of the chosen columns are stored."""
        share = self.shape[1] / self.shards[0].shape[1]
        return share * sum(shard.entries() for shard in self.shards)

    def read(self, start: int, count: int) -> Array:
        """Some rows, as a new float64 array."""
        values = np.empty((count, self.shape[1]))
        for first, rows in self.blocks(
            max(2**20 // (self.row_bytes() + 1), 1), start, start + count
        ):
            values[first - start : first - start + len(rows)] = rows
        return values

    def describe(self, row: int, column: int) -> str:
        """Where an entry is stored, for error messages."""
        index = int(np.searchsorted(self._ends, row, side="right"))
        shard = self.shards[index]
        label = repr(self.column_names[column]) if self.column_names else self._numbers[column]
        return f"{shard.name}, row {row - self._ends[index] + shard.shape[0]}, column {label}"


def _check_alike(shard: Shard, first: Shard) -> None:
    if shard.shape[1] != first.shape[1]:
        raise ValueError(
            f"{shard.name} has {shard.shape[1]} columns, but {first.name} has {first.shape[1]}"
        )
    if shard.column_names != first.column_names:
        raise ValueError(f"{shard.name} and {first.name} name their columns differently")
    if shard.missing_code != first.missing_code:
        raise ValueError(f"{shard.name} and {first.name} mark missing values differently")
    if (theirs := list(stored_shard(shard).label_names)) != list(stored_shard(first).label_names):
        raise ValueError(
            f"{shard.name} has the label columns {theirs}, but {first.name} has "
            f"{list(stored_shard(first).label_names)}"
        )


def _joined(columns: list[Any]) -> Array:
    """Arrow arrays as one. Nulls make floats of integers, unless that would round an ID."""
    values = np.concatenate([c.to_numpy(zero_copy_only=False) for c in columns] or [np.empty(0)])
    has_integers = any("int" in str(column.type) for column in columns)
    if has_integers and values.dtype.kind == "f" and (abs(values) >= 2**53).any():
        return np.array([value for column in columns for value in column.to_pylist()], object)
    return values


def refuse_repeats(names: Sequence[str], origin: str, user: str) -> None:
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(
            f"{origin} has several columns named {twice[0]!r}, which {user} cannot tell apart"
        )


def stored_shard(shard: Shard) -> Shard:
    """The shard under any that wrap it as their `inner`, and keep its rows."""
    return stored_shard(shard.inner) if hasattr(shard, "inner") else shard


def _with_nan_for(code: int, fn: Callable[[Any], Any], rows: Array) -> Any:
    rows[rows == code] = np.nan
    return fn(rows)


def sparse_matrix(source: Source) -> Any:
    """The SciPy sparse matrix that `source` stands for, or None."""
    shard, *others = source.shards
    if others or not isinstance(shard, SparseShard):
        return None
    whole = isinstance(source._columns, slice) and source.shape == shard.shape
    return shard.matrix if whole else shard.matrix[:, source._columns]
