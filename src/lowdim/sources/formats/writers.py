"""Outputs that are written from the first row to the last: what they share, and Zarr."""

import abc
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowdim._config import settings
from lowdim.sources.extras import require
from lowdim.sources.shard import Array

Pieces = Callable[[], Iterator[Array]]  # each call starts from the first row
_COPIES = 8  # of a piece, while it is transposed, encoded and compressed


class Typed(NamedTuple):
    """In place of a table's names, where each column returns to a dtype that holds its values."""

    names: Sequence[str]
    dtypes: Sequence[np.dtype[Any]]


class Writer(abc.ABC):
    """Making one refuses what would otherwise fail only after the pass."""

    piece_bytes: int

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self.piece_bytes = min(self.piece_bytes, settings().memory // (2 * _COPIES))
        self.piece_rows = max(min(self.piece_bytes // row_bytes, shape[0], 2**18), 1)
        self.memory = _COPIES * self.piece_rows * row_bytes

    @abc.abstractmethod
    def write(self, draft: Any, pieces: Pieces) -> None: ...


class ZarrWriter(Writer):
    piece_bytes = 2**22

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], path: Path) -> None:
        super().__init__(shape, dtype)
        zarr = require("zarr", "zarr", f"Writing {path}")
        if path.exists():
            try:
                zarr.open_array(path, mode="r")
            except (OSError, ValueError):
                raise ValueError(f"the output {path} exists and is not a Zarr array") from None

    def write(self, draft: Path, pieces: Pieces) -> None:
        import zarr

        chunks = self.piece_rows, *self.shape[1:]
        array = zarr.create_array(draft, shape=self.shape, dtype=self.dtype, chunks=chunks)
        for start, rows in zip(range(0, self.shape[0], self.piece_rows), pieces(), strict=False):
            array[start : start + len(rows)] = rows
