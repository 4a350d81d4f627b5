"""One thread's share of a product with a scatter matrix, from dense or sparse blocks."""

import functools
from typing import Any

import numpy as np
from numba import from_dtype, typeof, types

from lowdim.kernels import scatter_product as kernels
from lowdim.kernels._compile import compile_for, strided
from lowdim.kernels._cpu import VECTOR_BYTES
from lowdim.kernels.tiles import aligned_zeros, kernel_dtype
from lowdim.passes.affine import tiled
from lowdim.passes.columns import Columns, is_column_major, with_contiguous_rows
from lowdim.passes.sparse import csr_arrays, csr_type
from lowdim.sources.shard import Array

TILE_ROWS = kernels.TILE_ROWS
_VECTOR = strided(np.float64, 1)
SPARSE_WIDTH = 8  # a cache line
_LIKE = (0.0,) * SPARSE_WIDTH

Centring = tuple[Array, bool, bool, float]


def centring(
    columns: Columns, dtype: np.dtype[Any], by_row: bool, code: float | None, weighted: bool
) -> Centring:
    """As `kernels.scatter_product` takes it. A row of weight 0 may hold anything."""
    with np.errstate(over="ignore", invalid="ignore"):
        high = columns.mean.astype(dtype)
        shift = np.array([high, columns.mean - high + columns.mean_low], dtype)
    return shift, by_row, weighted or code is not None, np.nan if code is None else code


def centred(rows: Array, how: Centring, down: Array, across: Array) -> Array:
    """A new block of the centred `rows`, scaled by row and by column, in the same layout."""
    if is_column_major(rows):
        return centred(rows.T, (how[0], not how[1], *how[2:]), across, down).T
    out = np.empty(rows.shape, how[0].dtype)
    kernel = _centre_kernel(rows.dtype, out.dtype)
    kernel(with_contiguous_rows(rows), how, down, across.astype(out.dtype), out)
    return out


def pack_dense(vectors: Array, dtype: np.dtype[Any]) -> Array:
    """Vectors, given as rows, in the form that `DenseProduct` takes."""
    with np.errstate(over="ignore"):
        return tiled(vectors.T, dtype)


class DenseProduct:
    """`sums` grows to (M' F M V)', as blocks of M are added."""

    def __init__(self, packed: Array, count: int) -> None:
        # A copy that came from another process has lost its layout, and may be for another CPU.
        is_tile = packed.strides[0] <= packed.strides[1] and packed[0, 0].nbytes == VECTOR_BYTES
        self._packed = packed if is_tile else tiled(packed.reshape(len(packed), -1), packed.dtype)
        self._scratch = tuple(kernels.new_scratch(self._packed[0].size, packed.dtype))
        self.sums = np.zeros((count, len(packed)))

    def add(self, rows: Array, how: Centring, factors: Array) -> None:
        kernel = _dense_kernel(rows.dtype, self._packed.dtype)
        kernel(with_contiguous_rows(rows), how, factors, self._packed, self.sums, self._scratch)


def pack_sparse(vectors: Array) -> Array:
    """Vectors, given as rows, interleaved in groups that fill registers: `[group, entry, lane]`."""
    count, size = vectors.shape
    width, groups = SPARSE_WIDTH, -(-count // SPARSE_WIDTH)
    packed = aligned_zeros(groups * size * width, np.float64).reshape(groups, size, width)
    for group, first in zip(packed, range(0, count, width), strict=True):
        group[:, : count - first] = vectors[first : first + width].T
    return packed


class SparseProduct:
    """As `DenseProduct`, for M = S - 1 c' with sparse blocks of S. `offsets` are V'c, packed."""

    def __init__(self, packed: Array, offsets: Array) -> None:
        groups, size, width = packed.shape
        self._packed, self._offsets = packed, offsets
        self.sums = aligned_zeros(packed.size + groups * width, np.float64)
        self.sums = self.sums.reshape(groups, size + 1, width)

    def add(self, rows: Any, factors: Array) -> None:
        arrays = csr_arrays(rows)
        kernel = _sparse_kernel(csr_type(arrays))
        for vectors, offset, sums in zip(self._packed, self._offsets, self.sums, strict=True):
            kernel(arrays, factors, vectors, offset, sums, _LIKE)


def unpack_sparse(sums: Array, centre: Array, out: Array) -> None:
    """From the `sums` of a `SparseProduct`, set `out` to (M' F M V)'."""
    width = sums.shape[2]
    for i, row in enumerate(out):
        column = sums[i // width, :, i % width]
        np.subtract(column[:-1], column[-1] * centre, out=row)


def _centring_type(dtype: np.dtype[Any]) -> Any:
    return types.Tuple([strided(dtype), types.boolean, types.boolean, types.float64])


@functools.cache
def _centre_kernel(stored: np.dtype[Any], made: np.dtype[Any]) -> Any:
    rows, out = strided(kernel_dtype(stored)), from_dtype(made)[:, ::1]
    return compile_for(kernels.centre, rows, _centring_type(made), _VECTOR, strided(made, 1), out)


@functools.cache
def _dense_kernel(stored: np.dtype[Any], working: np.dtype[Any]) -> Any:
    tile, matrix = from_dtype(working)[:, :, :], types.float64[:, ::1]
    scratch = types.Tuple([tile, tile, tile, matrix, tile, tile])
    rows, how = strided(kernel_dtype(stored)), _centring_type(working)
    vectors = strided(working, 3)
    return compile_for(kernels.add_dense_product, rows, how, _VECTOR, vectors, matrix, scratch)


@functools.cache
def _sparse_kernel(matrix: Any) -> Any:
    vectors, sums, like = strided(np.float64), types.float64[:, ::1], typeof(_LIKE)
    vectors = vectors.copy(layout="C")
    return compile_for(kernels.add_sparse_product, matrix, _VECTOR, vectors, _VECTOR, sums, like)
