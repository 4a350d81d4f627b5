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


@dataclasses.dataclass
class Spans:
    """Ranges of rows: at most `length` from each of `starts`, and none past `starts.stop`."""

    starts: range
    length: int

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
    not_numeric: Sequence[int] = ()  # columns that must not be chosen
    in_memory = False
    column_major = False  # then long blocks read faster
    reader_bytes = 0  # what one reader keeps resident beside its block

    @abc.abstractmethod
    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        """Yield the chosen columns of each span of rows. A block is valid until the next one."""

    def row_bytes(self, columns: Columns) -> int:
        """The memory that a reader needs for each row of its blocks."""
        return self.dtype.itemsize * (self.shape[1] + copied_width(columns))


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
