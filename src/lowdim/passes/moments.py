"""The moments of a source, in one pass."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from lowdim._config import settings
from lowdim.kernels import moments as layout
from lowdim.kernels._compile import compile_for, strided
from lowdim.kernels._cpu import INTEGER_PRODUCTS, REGISTER_BLOCKS
from lowdim.kernels.byte_moments import add_byte_rows
from lowdim.kernels.column_tiles import new_column_tile
from lowdim.kernels.sparse_moments import add_sparse_rows
from lowdim.kernels.tile_sweeps import TILE_ROWS, new_workspace
from lowdim.kernels.tiled_moments import add_rows
from lowdim.kernels.tiles import as_kernel_input, has_contiguous_columns, kernel_dtype, new_tile
from lowdim.passes.affine import FLOAT32, FLOAT64, AffineMap, is_kernel_dtype
from lowdim.passes.columns import Tally, large_means
from lowdim.passes.sparse import csr_arrays, csr_type, minus_row
from lowdim.passes.summary import Moments
from lowdim.passes.sweep import FEWEST_ROWS, Blocks, Cost, Plan, blame_block, fold, plan_sweep
from lowdim.passes.weights import NO_WEIGHTS, ONES, Weights
from lowdim.sources import Source
from lowdim.sources.arrays import Mapping, find_mapping
from lowdim.sources.shard import Array
from lowdim.sources.transposed import Transposed

_PACKED_BYTES = np.dtype(np.int32)
_STAGE_ROWS = 16
# Up to these widths, column tiles are faster: for rows stored by rows, and by columns.
_NARROW_ROWS, NARROW_COLUMNS = 12, 36
_NOTHING = np.empty((0, 0))
_INSTANT_COLUMNS, _INSTANT_WORK = 64, 6e7
# Making scratch would take much of a small job's time, so that for few columns is kept.
_KEPT_COLUMNS, _MOST_KEPT = 128, 8
_idle_scratch: dict[tuple[int, np.dtype[Any]], list[tuple[Any, ...]]] = {}
_MOST_FILLED = 0.12
_SPARSE_BLOCK_ROWS, _SORTED_ENTRIES = 2**15, 2**19
_SCRATCH_ROWS = 2 * TILE_ROWS  # a tile, with room for the least that a rotation needs

Adder = Callable[[Moments, Array, Array], bool]


class Method(NamedTuple):
    """How rows become moments. The default is float64 products, or exact ones for 8-bit rows."""

    single: bool = False  # float32 products, whose rounding error the moments record
    rotation: AffineMap | None = None  # applied to the rows first
    row_by_row: bool = False  # double-double products, which removal can undo
    weighted: bool = False
    groups: int = 1  # how many sets of moments the rows are shared among
    decay: float = 1.0  # what each row multiplies the weights before it by
    sparse: bool = False  # float64 products of the stored entries alone
    rounded: bool = False  # with `single`: the tiles are rounded to 16-bit integers


def is_thinly_filled(source: Source) -> bool:
    """Whether `Method(sparse=True)` is the faster."""
    n, p = source.shape
    return source.is_sparse and source.entries() < _MOST_FILLED * n * p and n * p > 2**16


def moments_bytes(n_features: int) -> int:
    return 8 * (n_features + 24) ** 2


def is_instant(X: Any) -> bool:
    """Whether `X` is a plain array so small that it needs no threads, budget or progress bar."""
    if type(X) is not np.ndarray or X.ndim != 2 or not is_kernel_dtype(X.dtype):
        return False
    n, p = X.shape
    is_small = p <= _INSTANT_COLUMNS and 0 < n * p * (p + 32) <= _INSTANT_WORK
    is_plain = X.base is None or not find_mapping(X)[1]
    return is_small and is_plain and not settings().progress


def instant_moments(X: Array, beside: Array = _NOTHING) -> Moments | None:
    """The moments of an array that `is_instant`, and of float64 columns beside it, if finite."""
    p = X.shape[1] + beside.shape[1]
    moments = Moments.empty(p)
    is_finite = tile_adder(p, X.dtype, FLOAT64)(moments, X, NO_WEIGHTS, beside)
    return moments if is_finite and layout.is_finite(moments.array) else None


def find_moments(
    source: Source, method: Method, held_bytes: int, weights: Weights = ONES
) -> Moments:
    """Plan a pass and make it."""
    array: Any = source.array
    if method == Method() and is_instant(array) and (moments := instant_moments(array)):
        return moments
    return gather_moments(source, method, plan_moments(source, method, held_bytes), weights)


def plan_moments(source: Source, method: Method, shared_bytes: int = 0) -> Plan:
    """Plan a pass, or refuse it. `shared_bytes` is what the caller holds meanwhile."""
    p = source.shape[1]
    matrices = method.groups + (1 if REGISTER_BLOCKS else 2)
    cost = Cost(
        row_work=p * p * (16 if method.row_by_row else 0.5 if method.single else 1),
        lane_bytes=matrices * moments_bytes(p) + 8 * _SCRATCH_ROWS * (p + 32),
        shared_bytes=shared_bytes,
        # Each block ends with a visit to all p^2 sums.
        block_rows=0 if method.row_by_row else min(16 * p, 8192),
    )
    if method.sparse:
        work = 32 * (source.entries() / max(len(source), 1)) ** 2
        lane_bytes = (
            cost.lane_bytes + 8 * _SORTED_ENTRIES + method.weighted * Mapping.resident_bytes
        )
        cost = Cost(work, lane_bytes, 96, shared_bytes, _SPARSE_BLOCK_ROWS, sparse=True)
    elif method.rotation:
        # The smallest rotated block comes out of the scratch, so a planned fit can always rotate.
        lane_bytes = cost.lane_bytes - 8 * p * FEWEST_ROWS
        cost = cost._replace(row_work=3 * cost.row_work, row_bytes=8 * p, lane_bytes=lane_bytes)
    elif method.row_by_row or method.weighted or method.decay != 1:
        lane_bytes = cost.lane_bytes + method.weighted * Mapping.resident_bytes
        cost = cost._replace(row_bytes=8 * p * method.row_by_row + 48, lane_bytes=lane_bytes)
    if method.groups > 1:
        cost = cost._replace(row_bytes=cost.row_bytes + 8 * p + 32)
    if isinstance(source.shards[0], Transposed):
        return plan_sweep(source, cost, f"The Gram matrix of {p:,} rows")
    return plan_sweep(source, cost, f"The covariance matrix of {p:,} columns")


def gather_moments(source: Source, method: Method, plan: Plan, weights: Weights = ONES) -> Moments:
    """Read `source` once. Raises ValueError at an entry that is not finite."""

    def lane(blocks: Blocks) -> Array:
        return fold_blocks(source, blocks, method, plan.block_rows, weights).array

    merge = functools.partial(merge_moments, decay=method.decay)
    total = Moments(fold(source, plan, lane, merge, "moments"))
    total.check_finite()
    return total


def merge_moments(earlier: Array, later: Array, decay: float = 1.0) -> Array:
    """Pool the arrays of two `Moments`, into `earlier`."""
    Moments(earlier).append(Moments(later), decay)
    return earlier


def fold_blocks(
    source: Source, blocks: Blocks, method: Method, block_rows: int, weights: Weights = ONES
) -> Moments:
    """The moments of some of the source's blocks, on this thread."""
    moments = Moments.empty(source.shape[1])
    add = new_adder(source, method, block_rows, weighted=weights.given or method.decay != 1)
    for first, rows in blocks:
        shares = given = weights.block(first, rows.shape[0])
        if method.decay != 1:
            ages = method.decay ** np.arange(len(rows) - 1, -1, -1)
            # Never zero, which would hide a NaN.
            ages = np.maximum(ages, 1e-200)
            shares = given * ages if len(given) else ages
            layout.fade(moments.array, method.decay ** len(rows))
        if not add(moments, rows, shares):
            blame_block(source, first, rows, given)
        if method.decay != 1:
            moments.array[layout.TOTALS, layout.FADED] += (shares * (ages - 1)).sum()
    return moments


def new_adder(source: Source, method: Method, block_rows: int, weighted: bool) -> Adder:
    """One thread's function that adds a block with its weights, and tells if it was finite."""
    p, stored = source.shape[1], source.dtype
    if method.row_by_row:
        return add_row_by_row
    if method.sparse:
        return _sparse_adder(p)
    if rotation := method.rotation:
        add_rotated, buffer = tile_adder(p, FLOAT64, FLOAT64), np.empty((block_rows, p))

        def rotate_and_add(moments: Moments, rows: Array, weights: Array) -> bool:
            rotated = buffer[: len(rows)]
            return rotation.apply(rows, rotated) and add_rotated(moments, rotated, weights)

        return rotate_and_add
    if stored.itemsize == 1 and not weighted:
        return _byte_adder(p, stored) if INTEGER_PRODUCTS else tile_adder(p, stored, FLOAT32)
    return tile_adder(p, stored, FLOAT32 if method.single else FLOAT64, method.rounded)


def add_row_by_row(moments: Moments, rows: Array, weights: Array, sign: float = 1.0) -> bool:
    _row_kernel()(moments.array, np.asarray(rows, np.float64), weights, sign)
    return layout.is_finite(moments.array)


def tile_adder(
    p: int, stored: np.dtype[Any], tile: np.dtype[Any], rounded: bool = False
) -> Callable[..., bool]:
    """An `Adder` that also takes float64 columns `beside` the rows."""
    if len(_idle_scratch) > _MOST_KEPT:
        _idle_scratch.clear()
    idle = _idle_scratch.setdefault((p, tile), []) if p <= _KEPT_COLUMNS else []
    own: list[tuple[Any, ...]] = []
    whole, rounded = stored.itemsize == 1 and tile == FLOAT32, rounded and INTEGER_PRODUCTS
    is_narrow = tile == FLOAT64 and p <= NARROW_COLUMNS

    def add(moments: Moments, rows: Array, weights: Array, beside: Array = _NOTHING) -> bool:
        try:
            scratch = (own or idle).pop()
        except IndexError:
            scratch = tuple(new_workspace(p, tile)), new_column_tile((p + 1) * is_narrow, FLOAT64)
        by_columns = is_narrow and (p <= _NARROW_ROWS or has_contiguous_columns(rows))
        kernel, sums = _tile_kernel(stored, tile, by_columns, rounded), moments.array
        options = scratch[1] if by_columns else NO_WEIGHTS, sums if rounded else None
        finite = kernel(sums, as_kernel_input(rows), beside, weights, scratch[0], whole, *options)
        if finite:  # or else it is spoilt
            keeper = own if idle else idle  # one outlives the job, and other threads' go with it
            keeper.append(scratch)
        return finite

    return add


def _byte_adder(p: int, stored: np.dtype[Any]) -> Adder:
    kernel, scratch = _byte_kernel(stored), tuple(new_workspace(p, _PACKED_BYTES))
    stage, lowest = new_tile(_STAGE_ROWS, p, _PACKED_BYTES, True), -128 * (stored.kind == "i")

    def add(moments: Moments, rows: Array, weights: Array) -> bool:
        kernel(moments.array, as_kernel_input(rows), scratch, stage, lowest)
        return True

    return add


def _sparse_adder(p: int) -> Adder:
    work = new_workspace(p, FLOAT64, 1)
    starts, order = np.empty(p + 2, np.int64), np.empty((max(_SORTED_ENTRIES, p), 2), np.uint32)

    def add(moments: Moments, rows: Any, weights: Array) -> bool:
        tally = Tally(p, None)
        if not tally.add(rows, weights):
            return False
        work.shift[:p] = large_means(tally.result())
        arrays = csr_arrays(minus_row(rows, work.shift[:p]))
        return _sparse_kernel(csr_type(arrays))(
            moments.array, arrays, weights, tuple(work), starts, order
        )

    return add


_MOMENTS, _WEIGHTS = types.float64[:, ::1], strided(FLOAT64, 1)


@functools.cache
def _row_kernel() -> Any:
    return compile_for(layout.pool_rows, _MOMENTS, strided(FLOAT64), _WEIGHTS, types.float64)


def _workspace_type(tile: np.dtype[Any]) -> Any:
    tile_type, *fields = map(typeof, new_workspace(1, tile))
    return types.Tuple([tile_type.copy(layout="A"), *fields])


@functools.cache
def _sparse_kernel(matrix: Any) -> Any:
    scratch = _workspace_type(FLOAT64), types.int64[::1], types.uint32[:, ::1]
    return compile_for(add_sparse_rows, _MOMENTS, matrix, _WEIGHTS, *scratch)


@functools.cache
def _byte_kernel(stored: np.dtype[Any]) -> Any:
    scratch, rows = _workspace_type(_PACKED_BYTES), strided(kernel_dtype(stored))
    return compile_for(add_byte_rows, _MOMENTS, rows, scratch, scratch[0], types.intp)


@functools.cache
def _tile_kernel(
    stored: np.dtype[Any], tile: np.dtype[Any], by_columns: bool, rounded: bool
) -> Any:
    run = strided(kernel_dtype(stored)), strided(FLOAT64), _WEIGHTS
    options = (
        types.float64[:, :, :] if by_columns else _WEIGHTS,
        _MOMENTS if rounded else types.none,
    )
    return compile_for(add_rows, _MOMENTS, *run, _workspace_type(tile), types.boolean, *options)
