"""`.fvecs`, `.bvecs` and `.ivecs`: each row is its length, as an int32, and then its values."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lowdim.sources.files import FileShard, Layout
from lowdim.sources.formats import Options
from lowdim.sources.shard import Array, Columns, Shard, Spans, pick

_DTYPES = {"fvecs": "<f4", "bvecs": "u1", "ivecs": "<i4"}


class VecsShard(Shard):
    def __init__(self, path: Path) -> None:
        self.dtype, size = np.dtype(_DTYPES[path.name.lower()[-5:]]), path.stat().st_size
        with path.open("rb") as file:
            width = int.from_bytes(file.read(4), "little", signed=True)
        row_bytes = 4 + width * self.dtype.itemsize
        if width <= 0 or size % row_bytes:
            raise ValueError(
                f"{path} starts with a row of {width:,} values, but its {size:,} bytes are not a "
                "whole number of such rows: it may be truncated"
            )
        layout = Layout((size // row_bytes, row_bytes), np.dtype(np.uint8), False, 0)
        self._bytes = FileShard(path, str(path), layout)
        self.name, self.path, self.shape = str(path), self._bytes.path, (size // row_bytes, width)

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        for rows, span in zip(self._bytes.blocks(spans, slice(None)), spans, strict=True):
            lengths = rows[:, :4].view("<i4")[:, 0]
            if (wrong := np.flatnonzero(lengths != self.shape[1])).size:
                raise ValueError(
                    f"{self.name}, row {span[wrong[0]]} has {lengths[wrong[0]]} values, but the "
                    f"first has {self.shape[1]}"
                )
            yield pick(rows[:, 4:].view(self.dtype), columns)

    def row_bytes(self, columns: Columns) -> int:
        return super().row_bytes(columns) + 8


def open_shard(path: Path, options: Options) -> Shard:
    return VecsShard(path)
