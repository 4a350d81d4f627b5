"""The layout of a file, from its `.npy` header or from the user, checked against its size."""

import functools
import io
import math
import tokenize
from pathlib import Path
from typing import IO

import numpy as np

from lowdim.sources.files import FileShard, Layout, open_unbuffered
from lowdim.sources.shard import Shard

_LONGEST_HEADER = 10_012  # NumPy's own limit, and the bytes before it


def parse_header(file: IO[bytes], name: str) -> Layout:
    # NumPy would set aside however many bytes the header claims for itself.
    head = file.read(_LONGEST_HEADER)
    start = 10 if head[6:8] == b"\1\0" else 12  # after the magic, the version and the length
    try:
        return _layout_in(head[: start + int.from_bytes(head[8:start], "little")])
    except (
        ValueError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError,
        tokenize.TokenError,
    ) as error:  # fmt: skip
        raise ValueError(f"{name} is not a valid .npy file: {error}") from None


@functools.lru_cache(64)  # shards mostly have the same header, which NumPy compiles as Python
def _layout_in(header: bytes) -> Layout:
    npy, stream = np.lib.format, io.BytesIO(header)
    is_old = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
    shape, column_major, dtype = read(stream)
    return Layout(shape, dtype, column_major, stream.tell())


def read_npy_header(file: IO[bytes], size: int, name: str) -> Layout:
    """Parse the header of an `.npy` stream of `size` bytes, and check that the data fills it."""
    layout = parse_header(file, name)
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


def reshaped(layout: Layout, shape: tuple[int, int] | None, size: int, name: str) -> Layout:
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
    return FileShard(path, str(path), reshaped(layout, shape, path.stat().st_size, str(path)))


def npy_shard(path: Path, shape: tuple[int, int] | None) -> Shard:
    name, size = str(path), path.stat().st_size
    with open_unbuffered(path) if isinstance(path, Path) else path.open("rb") as file:
        layout = read_npy_header(file, size, name)
    return FileShard(path, name, reshaped(layout, shape, size, name))


def is_npy(path: Path, offset: int) -> bool:
    if path.name.lower().endswith(".npy"):
        return True
    with path.open("rb") as file:
        return not offset and file.read(6) == np.lib.format.MAGIC_PREFIX
