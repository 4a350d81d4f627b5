"""Map every row of a source to an array or a file."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, types

from lowdim._config import settings
from lowdim.kernels import affine
from lowdim.kernels._compile import compile_for, strided
from lowdim.kernels._cpu import VECTOR_BYTES
from lowdim.kernels.column_tiles import new_column_tile
from lowdim.kernels.tiles import as_kernel_input, has_contiguous_columns, kernel_dtype, new_tile
from lowdim.passes.sparse import minus_row
from lowdim.passes.sweep import Blocks, Cost, blame_block, plan_sweep, require_memory, sweep
from lowdim.sources import Source
from lowdim.sources.outputs import ArrayOutput, make_output
from lowdim.sources.shard import Array, working_dtype

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
USE_A_FILE = "Pass out='result.npy' to write to a file instead. "


def is_kernel_dtype(dtype: np.dtype[Any]) -> bool:
    """Whether kernels read it as it is, with no source to convert it."""
    return dtype.char in "dfe?bBhHiIlLqQ" and dtype.isnative


def precision_for(data: np.dtype[Any], out: Any, dtype: Any) -> np.dtype[Any]:
    """The precision that does justice both to `data` and to the output that was asked for."""
    asked = out.dtype if isinstance(out, np.ndarray) else dtype
    return FLOAT64 if asked is not None and np.dtype(asked).itemsize > 4 else working_dtype(data)


def precision_of(matrix: Array, wanted: np.dtype[Any]) -> np.dtype[Any]:
    """float64 if the factors lie out of float32's range, though the results may not."""
    in_range = wanted != FLOAT32 or 1e-30 < max(matrix.max(), -matrix.min()) < 1e30
    return wanted if in_range else FLOAT64


@functools.cache
def _map_kernel(by_columns: bool, stored: np.dtype[Any], working: np.dtype[Any]) -> Any:
    real, rows = from_dtype(working), strided(kernel_dtype(stored))
    vector, tile = real[::1], real[:, :, :]
    function = affine.map_columns if by_columns else affine.map_rows
    return compile_for(function, rows, vector, tile, vector, real[:, ::1], tile, tile)


@functools.cache
def _round_trip_kernel(stored: np.dtype[Any], working: np.dtype[Any]) -> Any:
    real, rows = from_dtype(working), strided(kernel_dtype(stored))
    vector, tile, errors = real[::1], real[:, :, :], types.float64[:, ::1]
    maps = types.Tuple([vector, tile, vector]), types.Tuple([tile, vector])
    return compile_for(affine.round_trip_errors, rows, *maps, errors, types.UniTuple(tile, 3))


def tiled(matrix: Array, dtype: np.dtype[Any]) -> Array:
    """`matrix` as the right-hand factor of the kernels' products."""
    tile = new_tile(len(matrix), matrix.shape[1], dtype, True)
    width = tile.shape[2]
    for strip in range(tile.shape[1]):
        columns = matrix[:, strip * width : (strip + 1) * width]
        tile[:, strip, : columns.shape[1]] = columns
    return tile


def _padded(vector: Array, dtype: np.dtype[Any]) -> Array:
    padded = np.zeros(len(vector) + 16, dtype)
    padded[: len(vector)] = vector
    return padded


class AffineMap:
    """`(rows - centre) @ matrix + offset`, packed for the kernels in the precision `dtype`."""

    def __init__(self, centre: Array, matrix: Array, offset: Array, dtype: np.dtype[Any]) -> None:
        self.shape, self.result_dtype = matrix.shape, dtype
        self.dtype = dtype = precision_of(matrix, dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # shows up in the results
            self._shift, self._factor = _padded(centre, dtype), tiled(matrix, dtype)
            self._unshifted = centre - self._shift[: len(centre)]
            self._bias = _padded(offset - np.einsum("i,ij", self._unshifted, matrix), dtype)
        self._idle_scratch: list[list[tuple[Array, ...]]] = [[], []]  # each thread borrows its own
        registers, outputs = len(matrix) * dtype.itemsize / VECTOR_BYTES, matrix.shape[1]
        # Whether column tiles are the faster, for rows stored by rows and by columns.
        self._suits_columns = outputs <= 4 / math.ceil(registers) and registers <= 2, outputs <= 12
        scratch = affine.TILE_ROWS * (2 * self.shape[0] + self.shape[1] + 96) * dtype.itemsize
        self.cost = Cost(matrix.size, lane_bytes=scratch, shared_bytes=self._factor.nbytes)

    def __getstate__(self) -> dict[str, Any]:
        """The packing suits only this CPU."""
        matrix = self._factor.reshape(len(self._factor), -1)[: self.shape[0], : self.shape[1]]
        return self.__dict__ | {"_factor": matrix, "_idle_scratch": [[], []]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_factor": tiled(state["_factor"], state["dtype"])}

    def apply(self, rows: Array, out: Array) -> bool:
        """Write the map of `rows` to the C-ordered `out`. False if it is not finite."""
        by_columns = len(rows) >= 64 and self._suits_columns[has_contiguous_columns(rows)]
        idle = self._idle_scratch[by_columns]
        try:
            scratch = idle.pop()
        except IndexError:
            scratch = self._new_column_scratch() if by_columns else self._new_scratch(*self.shape)
        kernel = _map_kernel(by_columns, rows.dtype, self.dtype)
        finite = kernel(as_kernel_input(rows), self._shift, self._factor, self._bias, out, *scratch)
        idle.append(scratch)
        return finite

    def _new_column_scratch(self) -> tuple[Array, ...]:
        return tuple(new_column_tile(width, self.dtype) for width in (1, self.shape[1]))

    def _new_scratch(self, *widths: int) -> tuple[Array, ...]:
        return tuple(affine.new_scratch(width, self.dtype) for width in widths)

    def map(self, source: Source, out: Any, dtype: Any, label: str, names: Any = None) -> Any:
        shape = len(source), self.shape[1]
        if dtype is None and not isinstance(out, np.ndarray):
            dtype = self.result_dtype
        return map_source(
            source, self.apply, self.dtype, shape, self.cost, out, dtype, label, names
        )

    def round_trip_errors(self, source: Source, back: Array, out: Any) -> Array:
        """Each row's squared distance from `map(row) @ back + centre`."""
        factor, bias = tiled(back, self.dtype), _padded(self._unshifted, self.dtype)
        kernel = _round_trip_kernel(source.dtype, self.dtype)

        def apply(rows: Array, errors: Array) -> bool:
            forward = self._shift, self._factor, self._bias
            scratch = self._new_scratch(*self.shape, self.shape[0])
            return kernel(as_kernel_input(rows), forward, (factor, bias), errors, scratch)

        cost = Cost(
            2 * back.size, self.cost.lane_bytes, shared_bytes=2 * factor.nbytes + back.nbytes
        )
        return map_source(
            source, apply, FLOAT64, (len(source),), cost, out, None, "errors", ["error"]
        )


class SparseAffineMap:
    """`(rows - centre) @ matrix` for CSR blocks, which only `shift` is subtracted from."""

    def __init__(self, centre: Array, matrix: Array, shift: Array) -> None:
        self._matrix, self._shift = np.ascontiguousarray(matrix), shift
        self._bias = (shift - centre) @ matrix

    def apply(self, rows: Any, out: Array) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            np.add(minus_row(rows, self._shift) @ self._matrix, self._bias, out=out)
        return bool(np.isfinite(out).all())

    def map(self, source: Source, out: Any, dtype: Any, names: Any) -> Any:
        width, made = self._matrix.shape[1], precision_for(source.dtype, out, dtype)
        work = 8 * width * source.entries() / max(len(source), 1)
        row_bytes = 16 * width + 40 * np.count_nonzero(self._shift)
        cost = Cost(work, 0, int(row_bytes), self._matrix.nbytes, block_rows=4096, sparse=True)
        shape = len(source), width
        return map_source(source, self.apply, made, shape, cost, out, dtype, "transform", names)


def copy_source(source: Source, shape: tuple[int, ...], out: Any, dtype: Any, names: Any) -> Any:
    """Write float64 results that are ready to an output."""

    def copy(rows: Array, result: Array) -> bool:
        result[...] = rows
        return bool(np.isfinite(result).all())

    return map_source(source, copy, FLOAT64, shape, Cost(0), out, dtype, "write", names)


def map_source(
    source: Source,
    apply: Callable[[Array, Array], bool],
    made: np.dtype[Any],
    shape: tuple[int, ...],
    cost: Cost,
    out: Any,
    dtype: Any,
    label: str,
    names: Any = None,
) -> Any:
    """Sweep with `apply(rows, result)`, whose result has the dtype `made`, into an output.

    `names` head the columns of a Parquet or CSV output.
    """
    output = make_output(out, shape, dtype, made, source, names)
    width = shape[1] if len(shape) == 2 else 1
    direct = output if isinstance(output, ArrayOutput) and output.takes_directly(made) else None
    # Someone whose input is in memory expects the result there too, whatever its size.
    counted = output.is_new and not source.in_memory
    result_bytes = counted * len(source) * width * output.dtype.itemsize
    cost = cost._replace(
        row_work=cost.row_work + 32 * width,
        lane_bytes=cost.lane_bytes + output.writer_bytes,
        row_bytes=cost.row_bytes
        + (0 if direct else width * (made.itemsize + output.dtype.itemsize)),
        shared_bytes=cost.shared_bytes + result_bytes,
    )
    remedy = USE_A_FILE if 4 * result_bytes > settings().memory else ""
    require_memory(output.closing_bytes, f"Writing {width:,} columns in this format")
    plan = plan_sweep(source, cost, f"A result of shape {shape}", remedy)

    def lane(blocks: Blocks) -> None:
        buffer = np.empty((0 if direct else plan.block_rows, width), made)
        for first, rows in blocks:
            count = rows.shape[0]
            result = direct.window(first, count) if direct else buffer[:count]
            if not apply(rows, result):
                blame_block(source, first, rows)
            if not direct:
                try:
                    with np.errstate(over="raise"):
                        output.write(first, result)
                except FloatingPointError:
                    blame_block(source, first, rows)

    with output.opened():
        sweep(source, plan, lane, label)
    return output.result()
