"""What every kind of storage provides."""

import abc
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = slice | NDArray[np.intp]
RESHAPE = "Reshape your data: X.reshape(1, -1) is one row, and X.reshape(-1, 1) one column."


@dataclasses.dataclass
class Spans:
    """Ranges of rows: at most `length` from each of `starts`, and none past `starts.stop`."""

    starts: range
    length: int
    roomy: bool = False  # whether the reader may take its shard's `room_wanted`

    def __post_init__(self) -> None:
        self.length = min(self.length, self.starts.stop - self.starts.start)

    def __iter__(self) -> Iterator[range]:
        return (range(start, min(start + self.length, self.starts.stop)) for start in self.starts)


class Shard(abc.ABC):
    """One stored matrix that can be read in blocks of rows, by several threads at once."""

    name: str  # for error messages
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    path: Path | None = None  # the file that holds it, which no output may replace
    column_names: list[str] | None = None
    column_dtypes: Sequence[np.dtype[Any]] = ()  # of a table, whose blocks have their common one
    not_numeric: Sequence[int] = ()  # columns that must not be chosen
    label_names: Sequence[str] = ()  # columns beside the matrix, which go to tables that we write
    missing_code: int | None = None  # the value that the format itself says means "missing"
    companions: Sequence[Path] = ()  # other files that are read
    seeks = True  # whether a few rows from the middle cost little beside the whole
    unpacks = False  # whether a process goes through all of it before reading any
    in_memory = False
    column_major = False  # then long blocks read faster
    slices_columns = False  # whether a slice of the columns costs only its share to read
    sparse = False  # whether it has `sparse_blocks`
    reader_bytes = 0  # what one reader keeps resident beside its block

    @abc.abstractmethod
    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        """Yield the chosen columns of each span of rows. A block is valid until the next one."""

    def start_before(self, row: int) -> int:
        """Where a reader that starts at `row` has to start decoding."""
        return row

    def most_readers(self) -> int:
        """How many threads can read stretches of it, each at no more than its share of the cost."""
        return self.shape[0]

    def room_wanted(self, columns: Columns) -> int:
        """The memory beyond `reader_bytes` with which a reader would need no temporary copy."""
        return 0

    def labels(self) -> Iterator[Any]:
        """Yield the label columns of all rows, in order, as Arrow record batches."""
        raise NotImplementedError

    def column_dtype(self, column: int) -> np.dtype[Any]:
        return self.column_dtypes[column] if self.column_dtypes else self.dtype

    def holds_integers(self, column: int) -> bool:
        return self.column_dtype(column).kind in "iu"

    def why_not_numeric(self, column: int) -> str:
        label = self.column_names[column] if self.column_names else column
        return (
            f"column {label!r} of {self.name} is not numeric; drop it, or choose the others with "
            "scan(..., columns=)"
        )

    def row_bytes(self, columns: Columns) -> int:
        """The memory that a reader needs for each row of its blocks."""
        return self.dtype.itemsize * (self.shape[1] + copied_width(columns))

    def sparse_blocks(self, spans: Spans, columns: Columns) -> Iterator[Any]:
        """As `blocks`, but CSR arrays with checked, sorted indices and no duplicates."""
        raise NotImplementedError

    def row_entries(self) -> int:
        """The most entries that a row of `sparse_blocks` holds."""
        return self.shape[1]

    def entries(self) -> int:
        """About how many entries are stored."""
        return self.shape[0] * self.row_entries()

    def sparse_row_bytes(self) -> int:
        """As `row_bytes`, for `sparse_blocks`: two blocks, and what picking columns copies."""
        return 3 * (self.row_entries() * (self.dtype.itemsize + 8) + 8)


class SparseRowsShard(Shard):
    """A shard that stores sparse rows, and makes them dense for those who ask."""

    sparse = True

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        return (rows.toarray() for rows in self.sparse_blocks(spans, columns))

    def row_bytes(self, columns: Columns) -> int:
        return (
            2 * kept_width(self.shape[1], columns) * self.dtype.itemsize + self.sparse_row_bytes()
        )


def epsilon_of(dtype: np.dtype[Any]) -> float:
    """The relative precision of values of this type, once they are float64."""
    return {"e": 2.0**-10, "f": 2.0**-23}.get(dtype.char, 2.0**-52)


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 where it holds every value of `dtype` exactly, and otherwise float64."""
    return np.dtype(np.float32 if dtype.itemsize <= 2 or dtype.char == "f" else np.float64)


def kept_width(width: int, columns: Columns) -> int:
    return len(range(width)[columns] if isinstance(columns, slice) else columns)


def copied_width(columns: Columns) -> int:
    """The elements a row that `pick` holds: none for a view, else those of two blocks."""
    return 0 if isinstance(columns, slice) else 2 * len(columns)


def pick(rows: Array, columns: Columns) -> Array:
    if isinstance(columns, slice) or not rows.flags.c_contiguous:
        return rows[:, columns]
    return rows.take(columns, axis=1)


def check_dtype(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {dtype}")
    if dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold numbers, but has dtype {dtype}")


def check_matrix(shape: tuple[int, ...], name: str, remedy: str) -> None:
    if len(shape) != 2:
        raise ValueError(f"{name} must be 2-D, rows by columns, but has shape {shape}. {remedy}")
