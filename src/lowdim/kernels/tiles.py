"""Tiles: a few rows of data, converted and shifted into cache.

A tile is indexed `[row, strip, lane]`: column j is lane `j % lanes` of strip `j // lanes`, and
the lanes past the last column are zero. Its strides make it row-major or strip-major.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from lowdim.kernels._compile import inner
from lowdim.kernels._cpu import REGISTER_BLOCKS, VECTOR_BYTES
from lowdim.kernels._simd import (
    FLAG,
    HALF,
    address,
    element,
    lanes,
    load,
    load_first,
    prefetch,
    store,
    store_first,
    transpose_square,
)

Array = NDArray[Any]
CACHE_LINE = 64
_GROUP_ROWS = 16
_STAND_INS = {"e": HALF, "?": FLAG}


def kernel_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type as which kernels read `dtype`: float16 and bool have stand-ins."""
    return _STAND_INS.get(dtype.char, dtype)


def as_kernel_input(rows: Array) -> Array:
    return rows.view(kernel_dtype(rows.dtype)) if rows.dtype.char in _STAND_INS else rows


@register_jitable
def aligned_zeros(size: int, dtype: Any) -> Array:
    flat = np.zeros(size + CACHE_LINE, dtype)
    start = np.intp(CACHE_LINE - flat.ctypes.data % CACHE_LINE) // flat.itemsize
    return flat[start : start + size]


@register_jitable
def new_tile(rows: int, columns: int, dtype: Any, strip_major: bool) -> Array:
    """A zeroed tile. Strip-major order, which register blocks read fastest, needs them."""
    width = VECTOR_BYTES // np.empty(0, dtype).itemsize
    strips = -(-columns // width)
    # Odd strides keep a tile's rows or strips from sharing cache sets.
    if strip_major and REGISTER_BLOCKS:
        flat = aligned_zeros(strips * (rows | 1) * width, dtype)
        return flat.reshape(strips, rows | 1, width).transpose(1, 0, 2)[:rows]
    flat = aligned_zeros(rows * (strips | 1) * width, dtype)
    return flat.reshape(rows, strips | 1, width)[:, :strips]


@register_jitable
def has_contiguous_columns(rows: Array) -> bool:
    return rows.strides[0] == rows.itemsize


@inner
def fill_tile(rows: Array, start: int, count: int, shift: Array, tile: Array) -> None:
    """Set the first `count` rows of `tile` to `rows[start:start + count] - shift`.

    `shift` is padded with zeros to whole strips, and the tile's length is a multiple of `lanes`.
    """
    columns, width = rows.shape[1], lanes(tile)
    strips = -(-columns // width)
    if rows.strides[1] == rows.itemsize:
        for group in range(0, count, _GROUP_ROWS):
            for strip in range(strips):
                j = strip * width
                origin = load(shift, j, tile)
                for r in range(group, min(group + _GROUP_ROWS, count)):
                    values = load_first(rows, (start + r, j), tile, columns - j)
                    store(tile, (r, strip, 0), values - origin)
    elif has_contiguous_columns(rows):
        _fill_from_columns(rows, start, count, shift, tile)
    else:
        for r in range(count):
            for j in range(columns):
                tile[r, j // width, j % width] = element(rows, (start + r, j)) - shift[j]


@inner
def _fill_from_columns(rows: Array, start: int, count: int, shift: Array, tile: Array) -> None:
    columns, width = rows.shape[1], lanes(tile)
    strips = -(-columns // width)
    for strip in range(strips):
        # What is read next: the following strip, or the first strip of the following rows.
        ahead = address(rows) + start * rows.itemsize
        if strip + 1 < strips:
            ahead += (strip + 1) * width * rows.strides[1]
        else:
            ahead += count * rows.itemsize
        for r in range(0, count, width):
            for lane in range(width):
                j = min(strip * width + lane, columns - 1)
                prefetch(ahead + lane * rows.strides[1] + r * rows.itemsize)
                values = load_first(rows, (start + r, j), tile, count - r) - shift[j]
                if strip * width + lane >= columns:
                    values = load_first(rows, (start + r, j), tile, 0)
                store(tile, (r + lane, strip, 0), values)
            transpose_square(tile, (r, strip, 0), 1)


@inner
def write_in_order(flat: Array, index: int, values: Any) -> None:
    """Store a vector whose spare lanes later calls will overwrite, since masked stores are slow."""
    if index + lanes(values) <= len(flat):
        store(flat, index, values)
    else:
        store_first(flat, index, values, len(flat) - index)


@inner
def patch(rows: Array, start: int, count: int, left: int, width: int) -> tuple[int, int, int, int]:
    """Some columns of some rows, for `multiply` to prefetch: none unless rows are contiguous."""
    count = min(count, len(rows) - start) if rows.strides[1] == rows.itemsize else 0
    location = address(rows) + start * rows.strides[0] + left * rows.itemsize
    piece = min(width, rows.shape[1] - left) * rows.itemsize
    return location, max(count, 0), rows.strides[0], piece


@inner
def upcoming(rows: Array, start: int, count: int) -> tuple[int, int]:
    """The address and the size of the rows to prefetch: none unless they are packed closely."""
    size = count * rows.strides[0]
    packed = rows.shape[1] * rows.itemsize
    if not packed <= rows.strides[0] <= 2 * packed or start >= len(rows):
        return address(rows), 0
    return address(rows) + start * rows.strides[0], size
