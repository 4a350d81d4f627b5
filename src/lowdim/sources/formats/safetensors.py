"""safetensors: the length of a JSON header, the header, and then plain tensors.

The format's own library would map the file, and has no bfloat16 for NumPy.
"""

import json
import math
import operator
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lowdim.sources.files import FileShard, Layout
from lowdim.sources.formats import Options, blaming, choose_array, flat_shape
from lowdim.sources.shard import Array, Columns, Shard, Spans

_LONGEST_HEADER = 100_000_000  # the format's limit
_DTYPES = {"BOOL": "?", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)
}


class BFloat16Shard(Shard):
    """A bfloat16 is the upper half of a float32."""

    dtype = np.dtype(np.float32)
    slices_columns = True

    def __init__(self, halves: FileShard) -> None:
        self._halves = halves
        self.name, self.path, self.shape = halves.name, halves.path, halves.shape

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        buffer = None
        for rows in self._halves.blocks(spans, columns):
            if buffer is None:
                buffer = np.empty((spans.length, rows.shape[1]), np.uint32)
            yield np.left_shift(rows, 16, out=buffer[: len(rows)], dtype=np.uint32).view(np.float32)

    def row_bytes(self, columns: Columns) -> int:
        return 3 * self._halves.row_bytes(columns)


def open_shard(path: Path, options: Options) -> Shard:
    size = path.stat().st_size
    with blaming(path, ValueError, KeyError, TypeError, AttributeError), path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        if start > min(size, _LONGEST_HEADER):
            raise ValueError("it does not start with a safetensors header")
        tensors = json.loads(file.read(start - 8))
        tensors.pop("__metadata__", None)
        end = start + max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
        if end != size:
            raise ValueError(f"{path} should have {end:,} bytes for its tensors, but has {size:,}")
        shapes = {key: tuple(map(operator.index, tensors[key]["shape"])) for key in sorted(tensors)}
        key = choose_array(path, options.key, shapes)
        name, kind = f"{path}[{key}]", tensors[key]["dtype"]
        if kind not in _DTYPES:
            raise ValueError(f"{name} has dtype {kind}; lowdim reads {', '.join(_DTYPES)}")
        shape = shapes[key]
        low, high = map(operator.index, tensors[key]["data_offsets"])
        dtype = np.dtype(_DTYPES[kind])
        if min(low, *shape, 0) < 0 or high - low != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name} has {high - low:,} bytes, which is not {shape} of {kind}")
        shape = flat_shape(shape, options.shape, name)
    shard = FileShard(path, name, Layout(shape, dtype, False, start + low))
    return BFloat16Shard(shard) if kind == "BF16" else shard
