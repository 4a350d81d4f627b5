"""Passes over slabs of whole columns, for files that store their columns one after another."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lowdim._config import settings
from lowdim.passes import scatter
from lowdim.passes.affine import copy_source
from lowdim.passes.cluster import runs_on_dask
from lowdim.passes.columns import BYTES_A_COLUMN, Columns, Tally, gather_columns
from lowdim.passes.sweep import Blocks, Cost, Plan, blame_block, fold, plan_sweep
from lowdim.passes.threads import blas_threads
from lowdim.passes.weights import Weights
from lowdim.sources import Source
from lowdim.sources.arrays import ArrayShard
from lowdim.sources.shard import Array, Shard
from lowdim.sources.spilled import Spilled, can_spill
from lowdim.sources.transposed import Transposed

_SLAB_BYTES = 2**22
_MOST_REREADS = 6  # about the cost of writing a copy and reading that


def reads_best_in_slabs(source: Source, numbers_a_row: int = 8) -> bool:
    """Whether blocks of rows would be short, and there is room for some numbers for each row."""
    n, p = source.shape
    if source.in_memory or not (source.by_columns and source.slices_columns) or p < 1000:
        return False
    return 0 < 8 * n * (numbers_a_row + 100) * 4 <= settings().memory


def plan_slabs(source: Source, cost: Cost, job: str) -> tuple[Source, Plan]:
    """The transposed source, and a plan whose blocks are slabs that stay in cache."""
    turned = Source([Transposed(source)])
    plan = plan_sweep(turned, cost._replace(block_rows=240), job)
    width = max(_SLAB_BYTES // (len(source) * source.dtype.itemsize), 96)
    return turned, plan._replace(block_rows=min(plan.block_rows, width))


def spilled_if_reread(source: Source, slabs: int) -> Source:
    """The source to take so many slabs from, since some read all their columns for each one."""
    if source.slices_columns or slabs <= _MOST_REREADS or runs_on_dask(source):
        return source
    return Spilled(source) if can_spill(source) else source


def blame_slab(source: Source, first: int, slab: Array, *how: Any) -> None:
    """As `blame_block`, for the slab that starts at column `first`."""
    blame_block(source.select(slice(first, first + slab.shape[1])), 0, slab, *how)


def slab_columns(
    source: Source, first: int, slab: Array, weights: Array, code: float | None
) -> Columns:
    tally = Tally(slab.shape[1], code)
    if not tally.add(slab, weights):
        blame_slab(source, first, slab, weights, code is not None)
    return tally.result()


def side_by_side(earlier: Array, later: Array) -> Array:
    return np.hstack([earlier, later])


def add_to(earlier: Array, later: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        earlier += later
    return earlier


def find_columns(source: Source, weights: Weights, code: float | None) -> Columns:
    """As `gather_columns`, in the order that suits the storage."""
    if not reads_best_in_slabs(source):
        return gather_columns(source, weights, code).check(source)
    shares = weights.block(0, len(source))
    cost = Cost(0, shared_bytes=BYTES_A_COLUMN // 2 * source.shape[1])

    def lane(blocks: Blocks) -> Array:
        parts = (slab_columns(source, first, rows.T, shares, code) for first, rows in blocks)
        return np.hstack([part.totals for part in parts])

    turned, plan = plan_slabs(source, cost, f"The means of {source.shape[1]:,} columns")
    return Columns(fold(turned, plan, lane, side_by_side, "means")).check(source)


def slab_product(source: Source, centre: Array, matrix: Array, dtype: np.dtype[Any]) -> Array:
    """`(source - centre) @ matrix` in float64, from products in `dtype`."""
    (n, p), width = source.shape, matrix.shape[1]
    ones, columns = np.ones(n), Columns.empty(p)
    columns.mean[:] = centre
    shift = scatter.centring(columns, dtype, False, None, False)[0]

    def lane(blocks: Blocks) -> Array:
        total = np.zeros((width, n))
        for first, rows in blocks:
            part = slice(first, first + len(rows))
            how = shift[:, part], False, False, 0.0
            centred = scatter.centred(rows.T, how, ones, np.ones(len(rows)))
            with np.errstate(all="ignore"):
                total += matrix[part].T.astype(dtype) @ centred.T
                if not np.isfinite(total[0]).all():
                    blame_slab(source, first, rows.T)
        return total

    cost = Cost(n * width, 16 * n * width, 2 * n * dtype.itemsize, matrix.nbytes + 48 * p)
    turned, plan = plan_slabs(source, cost, f"A result of shape {(n, width)}")
    with blas_threads(1):
        return fold(turned, plan, lane, add_to, "transform").T


def write_beside(source: Source, values: Array, out: Any, dtype: Any, names: Any) -> Any:
    """Send `values`, which belong to the rows of `source`, to an output with its labels."""

    def parts() -> Iterator[Shard]:
        first, table = 0, values.reshape(len(values), -1)
        for shard in source.shards:
            part: Any = ArrayShard(table[first : first + shard.shape[0]], shard.name)
            part.inner, part.path, first = shard, shard.path, first + shard.shape[0]
            yield part

    return copy_source(Source(list(parts())), values.shape, out, dtype, names)
