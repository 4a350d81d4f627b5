"""One sweep over a source: each thread takes one stretch of rows, a block at a time.

The stretches and blocks depend only on the source and the settings, never on timing, so results
repeat to the bit. A long fold goes in rounds of stretches, between which a checkpoint can be saved.
"""

import bisect
import contextlib
import ctypes
import functools
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from lowdim._config import format_bytes, settings
from lowdim.passes import cluster
from lowdim.passes.checkpoint import current_checkpoint, using
from lowdim.passes.threads import Cancelled, run_lanes
from lowdim.sources import Source
from lowdim.sources.remote import REQUEST_BYTES, RemotePath
from lowdim.sources.shard import Array
from lowdim.sources.source import stored_shard

T = TypeVar("T")
Blocks = Iterator[tuple[int, Array]]

# Work is counted in multiply-adds; moving one element costs about as much as this many.
_ELEMENT_WORK = 32
_DECODE_WORK = 300  # of one element of a compressed format
_THREAD_WORK = 3e7  # less does not repay starting a thread
_BLOCK_WORK = 4e9  # short enough for Ctrl-C and the progress bar
_READ_BYTES = 2**19  # a read of this size is still in cache when it is used
_COLUMN_READ_BYTES = 2**17
# A stretch takes some seconds, and far longer than making and merging its result.
_STRETCH_BYTES, _STRETCH_WORK, _WORK_A_RESULT_BYTE = 2**30, 2e11, 1000
FEWEST_ROWS = 48
_LEAST_BLOCK_ROOM = 4 * _READ_BYTES  # that a reader given more memory must leave
_SLACK = 2**20  # for each thread's stack and small allocations
_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class Cost(NamedTuple):
    """What a sweep needs beside the blocks that it reads."""

    row_work: float  # multiply-adds for each row
    lane_bytes: int = 0  # for each thread
    row_bytes: int = 0  # for each row of a thread's block
    shared_bytes: int = 0
    block_rows: int = 0  # shorter blocks are slower
    sparse: bool = False  # whether the blocks are to be CSR arrays


class Plan(NamedTuple):
    lanes: int
    block_rows: int
    sparse: bool = False
    stretches: int = 1  # how many a fold would best be cut into
    rounds: int = 1  # of a fold on this machine
    roomy: bool = False  # whether each reader has the room that its source wants


def require_memory(needed: int, job: str, remedy: str = "") -> None:
    """Refuse a job that cannot fit the budget."""
    budget = settings().memory
    if needed > budget:
        amount = format_bytes(needed)
        raise MemoryError(
            f"{job} needs {amount} of memory, but the budget is {format_bytes(budget)}. "
            f'{remedy}Raise the budget with lowdim.config(memory="{amount}") or --memory.'
        )


def return_freed_memory(source: Source) -> None:
    """Before a pass over a large file, since glibc would keep what the last one freed resident."""
    if _TRIM and not source.in_memory and 64 * source.entries() > settings().memory:
        _TRIM(0)


def plan_sweep(source: Source, cost: Cost, job: str, remedy: str = "") -> Plan:
    """Choose as many threads and as long blocks as pay off and fit the budget."""
    rows, width = source.shape
    if cost.sparse:
        width = int(source.entries() / max(rows, 1)) + 1
    row_work = cost.row_work + _ELEMENT_WORK * width
    row_bytes = cost.row_bytes + (source.row_bytes(True) if cost.sparse else source.row_bytes())
    lane_bytes = cost.lane_bytes + _SLACK + max(shard.reader_bytes for shard in source.shards)
    smallest_lane = lane_bytes + min(rows, FEWEST_ROWS) * row_bytes
    require_memory(cost.shared_bytes + smallest_lane, job, remedy)

    current = settings()
    available = current.memory - cost.shared_bytes
    room = source.room_wanted() if row_work < _DECODE_WORK * width else 0
    roomy = 0 < room <= available - smallest_lane - cost.lane_bytes - _LEAST_BLOCK_ROOM
    if roomy:
        lane_bytes, smallest_lane = lane_bytes + room, smallest_lane + room
    lanes = max(min(int(rows * row_work / _THREAD_WORK), available // smallest_lane, rows), 1)
    if lanes > 1:
        lanes = min(lanes, current.thread_count())
        if row_work < _DECODE_WORK * width:
            lanes = min(lanes, sum(shard.most_readers() for shard in source.shards))

    stretches = _stretch_count(rows * width * source.dtype.itemsize, rows * row_work, cost)
    stretches, rounds = max(min(stretches, rows), 1), 1
    if stretches > lanes:
        # Later rounds need room for the result of the earlier ones.
        fewer = min(lanes, (available - cost.lane_bytes) // smallest_lane)
        if 4 * fewer >= 3 * lanes or current_checkpoint():
            require_memory(cost.shared_bytes + cost.lane_bytes + smallest_lane, job, remedy)
            lanes, available, rounds = fewer, available - cost.lane_bytes, -(-stretches // fewer)

    block_rows = int(_BLOCK_WORK / row_work)
    if row_bytes:
        if not roomy and any(shard.column_major for shard in source.shards):
            ideal = _COLUMN_READ_BYTES // source.dtype.itemsize
        else:
            ideal = _READ_BYTES // (source.dtype.itemsize * width)
        if isinstance(source.shards[0].path, RemotePath):
            ideal *= REQUEST_BYTES // _READ_BYTES
        block_rows = min(block_rows, ideal)
    block_rows = max(block_rows, cost.block_rows, FEWEST_ROWS)
    if row_bytes:
        block_rows = min(block_rows, (available // lanes - lane_bytes) // row_bytes)
    if block_rows > 240:
        block_rows -= block_rows % 240  # whole tiles
    block_rows = max(min(block_rows, -(-rows // lanes)), 1)
    return Plan(lanes, block_rows, cost.sparse, stretches, rounds, roomy)


def plan_one_lane(source: Source, block_rows: int) -> Plan:
    """For a fold whose lane shares each block among threads of its own."""
    size = source.entries() * source.dtype.itemsize
    return Plan(1, block_rows, stretches=math.ceil(size / _STRETCH_BYTES))


def _stretch_count(size: float, work: float, cost: Cost) -> int:
    wanted = max(size / _STRETCH_BYTES, work / _STRETCH_WORK)
    return math.ceil(min(wanted, work / (_WORK_A_RESULT_BYTE * cost.lane_bytes + 1)))


def sweep(source: Source, plan: Plan, lane: Callable[[Blocks], T], label: str) -> list[T]:
    """Call `lane` on each stretch's `(first_row, rows)` blocks. Returns the results in order.

    The lanes run in this process, so they may write to an output. Other work belongs in `fold`.
    """
    if _is_brief(source, plan):
        return [lane(source.blocks(plan.block_rows, sparse=plan.sparse))]
    return_freed_memory(source)
    with progress(source, label, _has_several_blocks(source, plan)) as advance:
        return _run_here(source, plan, lane, _even_edges(len(source), plan.lanes), advance)


def fold(
    source: Source, plan: Plan, lane: Callable[[Blocks], T], merge: Callable[[T, T], T], label: str
) -> T:
    """A sweep whose results are joined by `merge(earlier, later)`, which may change `earlier`.

    `lane` must return arrays, or tuples of them, and change nothing else: it may run on a Dask
    worker, any number of times, or not at all if a checkpoint has its result.
    """
    if _is_brief(source, plan) and not current_checkpoint():
        return lane(source.blocks(plan.block_rows, sparse=plan.sparse))
    on_dask = cluster.runs_on_dask(source)
    rounds = _dask_rounds(source, plan) if on_dask else _local_rounds(source, plan)
    checkpoint = current_checkpoint()
    entry = checkpoint and checkpoint.entry(source, lane, merge, plan, rounds)
    total: Any
    done, total = entry.load(len(rounds)) if entry else (0, None)

    def absorb(result: T) -> None:
        nonlocal done, total
        done, total = done + 1, merge(total, result) if done else result
        if entry:
            entry.save(done, total, is_last=done == len(rounds))

    def absorb_from_dask(result: T) -> None:
        advance((rounds[done][-1] - rounds[done][0]) * row_bytes)
        absorb(result)

    row_bytes = source.shape[1] * source.dtype.itemsize
    with progress(source, label, _has_several_blocks(source, plan)) as advance, using(None):
        advance(rounds[done - 1][-1] * row_bytes if done else 0)
        if not on_dask:
            for edges in rounds[done:]:
                return_freed_memory(source)
                absorb(functools.reduce(merge, _run_here(source, plan, lane, edges, advance)))
        elif done < len(rounds):
            run = functools.partial(_run_stretch, source, plan, lane)
            job = cluster.Job(run, merge, settings().memory)
            cluster.run_rounds(job, source, rounds[done:], absorb_from_dask)
    return total


def _is_brief(source: Source, plan: Plan) -> bool:
    """Whether it is one block in memory, which needs no threads, cluster or progress bar."""
    return source.in_memory and len(source) <= plan.block_rows and not settings().progress


def _has_several_blocks(source: Source, plan: Plan) -> bool:
    return len(source) > plan.lanes * plan.block_rows or len(source.shards) > 1


def _even_edges(rows: int, count: int) -> list[int]:
    return [rows * i // count for i in range(count + 1)]


def _stretch_edges(source: Source, count: int, on_dask: bool = False) -> list[int]:
    """As even as they can be without two stretches having to decode the same rows."""
    edges = _even_edges(len(source), count)
    ends = list(itertools.accumulate((shard.shape[0] for shard in source.shards), initial=0))
    for i, edge in enumerate(edges[:-1]):
        index = bisect.bisect_right(ends, edge) - 1
        shard, base = stored_shard(source.shards[index]), ends[index]
        edges[i] = base if on_dask and shard.unpacks else base + shard.start_before(edge - base)
    return sorted(set(edges))


def _in_rounds(edges: list[int], length: int) -> list[list[int]]:
    return [edges[i : i + length + 1] for i in range(0, len(edges) - 1, length)]


def _local_rounds(source: Source, plan: Plan) -> list[list[int]]:
    """The edges of each round's stretches, one stretch for each thread."""
    if plan.rounds == 1:
        return [_even_edges(len(source), plan.lanes)]
    return _in_rounds(_stretch_edges(source, plan.rounds * plan.lanes), plan.lanes)


def _dask_rounds(source: Source, plan: Plan) -> list[list[int]]:
    count = max(plan.stretches, len(source.shards), cluster.FEWEST_TASKS)
    count = min(count, cluster.MOST_TASKS)
    edges = cluster.chunk_edges(source) or _stretch_edges(source, count, on_dask=True)
    return _in_rounds(edges, cluster.round_length(len(edges) - 1))


def _run_stretch(
    source: Source, plan: Plan, lane: Callable[[Blocks], T], start: int, stop: int
) -> T:
    return _run_here(source, plan, lane, [start, stop], lambda _: None)[0]


def _run_here(
    source: Source,
    plan: Plan,
    lane: Callable[[Blocks], T],
    edges: list[int],
    advance: Callable[[int], Any],
) -> list[T]:
    def blocks(index: int, failed: threading.Event) -> Blocks:
        start, stop = edges[index : index + 2]
        stretch = source.blocks(plan.block_rows, start, stop, sparse=plan.sparse, roomy=plan.roomy)
        for first, rows in stretch:
            if failed.is_set():
                raise Cancelled
            yield first, rows
            advance(rows.shape[0] * rows.shape[1] * rows.dtype.itemsize)

    def run(index: int, failed: threading.Event) -> T:
        with contextlib.closing(blocks(index, failed)) as stretch:  # type: ignore[type-var]
            return lane(stretch)

    return run_lanes(len(edges) - 1, run)


@contextlib.contextmanager
def progress(source: Source, label: str, several_blocks: bool) -> Iterator[Callable[[int], Any]]:
    """Yield the function that reports bytes done, to a bar if one is wanted."""
    wanted = settings().progress
    if not (wanted or (wanted is None and several_blocks and sys.stderr and sys.stderr.isatty())):
        yield lambda _: None
        return
    from tqdm import tqdm

    size = source.shape[0] * source.shape[1] * source.dtype.itemsize
    lock = threading.Lock()
    with tqdm(desc=label, total=size, unit="B", unit_scale=True, delay=0 if wanted else 1) as bar:

        def advance(count: int) -> None:
            with lock:
                bar.update(count)

        yield advance


class NotRepresentable(ValueError):
    """Finite input gave a result too large for its floating-point type."""


def blame_block(
    source: Source,
    first: int,
    rows: Array,
    weights: Array | None = None,
    nan_is_missing: bool = False,
) -> NoReturn:
    """Raise the error for a block that gave a result that is not finite."""
    step = max(2**16 // rows.shape[1], 1)
    largest = 0.0, 0, 0
    for start in range(0, rows.shape[0], step):
        piece: Any = rows[start : start + step].astype(np.float64)
        piece = piece if isinstance(piece, np.ndarray) else piece.toarray()
        if nan_is_missing:
            piece[np.isnan(piece)] = 0
        if weights is not None and len(weights):
            piece[weights[start : start + step] == 0] = 0
        sizes = np.where(np.isfinite(piece), abs(piece), np.inf)
        row, column = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
        if sizes[row, column] == np.inf:
            value = "NaN" if np.isnan(piece[row, column]) else "infinity"
            raise ValueError(f"found {value} in {source.describe(first + start + row, column)}")
        largest = max(largest, (sizes[row, column], first + start + row, column))
    raise NotRepresentable(
        f"the result overflows; values reach {largest[0]:.3g} in {source.describe(*largest[1:])}. "
        "Rescale the data, or use a wider dtype."
    )
