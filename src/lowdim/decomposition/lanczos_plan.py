"""The side, the block and the basis with which Lanczos fits the budget."""

from typing import NamedTuple

from lowdim._config import settings
from lowdim.decomposition.request import Request
from lowdim.decomposition.sides import ByColumns, ByRows, BySparseRows, Data, Side
from lowdim.decomposition.wide import first_precision
from lowdim.passes.affine import FLOAT64
from lowdim.passes.columns import BYTES_A_COLUMN
from lowdim.passes.scatter import SPARSE_WIDTH, TILE_ROWS
from lowdim.passes.sweep import require_memory

_FIRST_COUNT = 12  # for a fraction of the variance


class Sizes(NamedTuple):
    width: int  # of a block
    capacity: int  # of the basis
    held_bytes: int = 0  # during a pass


def choose_side(data: Data, request: Request) -> Side:
    """The side that reads the data in its stored order, unless its vectors are far too long."""
    source, dtype = data.source, first_precision(data, request)
    n, p = source.shape
    if source.is_sparse:
        return BySparseRows(data, FLOAT64)
    if source.slices_columns:
        longest = max(settings().memory // (8 * (4 * first_count(request) + 128)), 1)
        if (n <= 4 * p and n <= max(longest, p)) if source.by_columns else (n <= longest < p):
            return ByColumns(data, dtype)
    return ByRows(data, dtype)


def first_count(request: Request) -> int:
    if isinstance(request.n_components, float):
        return min(max(_FIRST_COUNT, request.fewest), request.most)
    return request.limit


def block_width(side: Side, k: int, reading_is_dear: bool) -> int:
    """Narrow blocks need the fewest products, and wide ones the fewest passes."""
    if reading_is_dear:
        return min(-(-(k + k // 4 + 12) // 16) * 16, 256)
    if isinstance(side, BySparseRows):
        return SPARSE_WIDTH
    return 16 if k <= 24 or side.dtype == FLOAT64 else 32


def plan_lanczos(side: Side, k: int, width: int) -> Sizes:
    """The sizes that fit the budget, with a narrower block if need be. Refuses if none does."""
    source, size = side.data.source, side.size

    def wanted(width: int) -> int:
        return min(max(k + 10 * width, 2 * k + 4 * width, 64), size - width)

    if source.in_memory:
        return Sizes(width, wanted(width))
    if isinstance(side, ByColumns):
        side.components_plan(k)
    reading = (
        3 * size * source.dtype.itemsize if isinstance(side, ByColumns) else source.row_bytes()
    )
    reading = source.row_bytes(True) if source.is_sparse else reading
    reading = TILE_ROWS * reading + max(shard.reader_bytes for shard in source.shards) + 2**23
    fixed = BYTES_A_COLUMN // 2 * source.shape[1]
    for lanes, blocks in [(settings().thread_count(), 4), (1, 2)]:
        for trial in [width >> shift for shift in range(9) if width >> shift >= min(width, 8)]:
            # The next block, the start and its packed copy; the result, and what is locked.
            besides = fixed + 8 * size * (3 * trial + 2 * k)
            passing = lanes * (side.lane_bytes(trial) + reading)
            capacity = min((settings().memory - besides - passing) // (8 * size), wanted(trial))
            if capacity >= min(k + blocks * trial, wanted(trial)):
                return Sizes(trial, capacity, besides + 8 * size * capacity)
    needed = besides + passing + 8 * size * min(k + 2 * trial, wanted(trial))
    require_memory(needed, f"Finding {k:,} components of {source.shape[1]:,} columns")
    raise AssertionError
