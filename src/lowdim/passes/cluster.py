"""Run the lanes of a fold as Dask tasks, next to their data, and merge their results in a tree.

The tasks and the tree depend on the source alone. So the bits are the same on any cluster, and
whichever workers die.
"""

import bisect
import contextlib
import copy
import functools
import importlib
import io
import itertools
import math
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core.dispatcher import Dispatcher

from lowdim._config import on_one_thread, settings
from lowdim.passes.threads import blas_threads
from lowdim.sources import Source
from lowdim.sources.arrays import ArrayShard
from lowdim.sources.dask_shards import DaskShard, Window, holding
from lowdim.sources.shard import Shard
from lowdim.sources.source import stored_shard

FEWEST_TASKS, MOST_TASKS = 12, 16_384
# A round's result goes to the caller, so that a checkpoint can keep it and no worker can lose it.
_MOST_ROUNDS, _SHORTEST_ROUND = 64, 16
# A job of this size travels inside each task, which leaves the scheduler free to place the task.
_SMALL_JOB_BYTES = 2**16


class Job(NamedTuple):
    run: Callable[[int, int], Any]  # the result for a stretch of rows
    merge: Callable[[Any, Any], Any]
    memory: int


class Band(NamedTuple):
    """A chunk, and the rows of the fold that need it."""

    rows: range
    window: Window
    key: Any


class Feed(NamedTuple):
    """A Dask array that lanes read."""

    array: Any
    bands: list[Band]

    def needed(self, start: int, stop: int) -> list[Band]:
        low = bisect.bisect_right(self.bands, start, key=lambda band: band.rows.stop)
        high = bisect.bisect_left(self.bands, stop, key=lambda band: band.rows.start)
        return [band for band in self.bands[low:high] if band.rows]


def runs_on_dask(source: Source) -> bool:
    """Dask arrays do, and files if there is a client. What this process holds is read here."""
    shards = list(_storage(source))
    if any(isinstance(shard, DaskShard) for shard in shards):
        return all(isinstance(shard, DaskShard) for shard in shards) and bool(_feeds(source))
    are_files = all(shard.path and not isinstance(shard, ArrayShard) for shard in shards)
    return are_files and settings().client is not None and len(source) > 0


def _storage(source: Source) -> Iterator[Shard]:
    for shard in map(stored_shard, source.shards):
        yield from _storage(shard.source) if hasattr(shard, "source") else [shard]


def turned_from(source: Source) -> Source | None:
    """The source whose columns are the rows of this one, if there is one."""
    return getattr(source.shards[0], "source", None)


def _feeds(source: Source) -> list[Feed]:
    if (real := turned_from(source)) is not None:
        numbers = np.asarray(real._numbers)
        if not all(shard.slices_columns for shard in real.shards) or (np.diff(numbers) < 0).any():
            return []
        return [
            _feed(shard, 1, lambda w: numbers.searchsorted([w.columns.start, w.columns.stop]))
            for shard in map(stored_shard, real.shards)
            if isinstance(shard, DaskShard) and shard.shape[0]
        ]
    feeds, base = [], 0
    for shard in map(stored_shard, source.shards):
        if isinstance(shard, DaskShard) and shard.shape[0]:
            feeds.append(_feed(shard, 0, lambda w, at=base: (at + w.rows.start, at + w.rows.stop)))
        base += shard.shape[0]
    return feeds


def _feed(shard: DaskShard, axis: int, rows_of: Callable[..., Any]) -> Feed:
    array, windows = shard.bands(axis)
    rows = [range(*map(int, rows_of(window))) for window in windows]
    return Feed(array, list(map(Band, rows, windows, itertools.chain(*array.__dask_keys__()))))


def chunk_edges(source: Source) -> list[int] | None:
    """Where the source's chunks begin and end, if it has any."""
    ends = {band.rows.stop for feed in _feeds(source) for band in feed.bands}
    return sorted({0, *ends}) if ends else None


def round_length(tasks: int) -> int:
    return max(math.ceil(tasks / _MOST_ROUNDS), _SHORTEST_ROUND)


def sources_in(value: Any, seen: set[int]) -> Iterator[Source]:
    """Those that one of our own closures or objects can reach, such as targets and weights."""
    if id(value) in seen or isinstance(value, Shard | type):
        return
    seen.add(id(value))
    if isinstance(value, Source):
        yield value
    parts: list[Any] = []
    if isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif str(getattr(value, "__module__", "")).startswith("lowdim."):
        parts = [getattr(value, "__self__", None), *getattr(value, "__dict__", {}).values()]
        for cell in getattr(value, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # an empty cell
                parts.append(cell.cell_contents)
    for part in parts:
        yield from sources_in(part, seen)


def _client() -> Any:
    """The configured client, or else Dask's default one, if there is one."""
    import dask.base

    return settings().client or getattr(dask.base.get_scheduler(), "__self__", None)


def run_rounds(
    job: Job, source: Source, rounds: Sequence[Sequence[int]], absorb: Callable[[Any], None]
) -> None:
    """Hand `absorb` each round's merged result, in order. A round is the edges of its stretches."""
    import dask.threaded
    from dask.optimization import cull
    from dask.task_spec import Task, TaskRef

    reached = [source]
    if turned_from(source) is None:
        reached += [other for other in sources_in(job.run, set()) if len(other) == len(source)]
    feeds = {(f.array.name, f.bands[0].rows.start): f for s in reached for f in _feeds(s)}.values()
    graph: dict[Any, Any] = {}
    for feed in feeds:
        array = feed.array
        graph.update(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
    client, token = _client(), uuid.uuid4().hex
    parcel = _send(job, client) if client else Parcel(job)

    def tree(edges: Sequence[int]) -> Any:
        """Add the tasks for these stretches, and return the key of their merged result."""
        if len(edges) == 2:
            key = f"lowdim-lane-{token}", *edges
            bands = [band for feed in feeds for band in feed.needed(*edges)]
            stretch = _Stretch(edges[0], edges[1], [band.window for band in bands])
            graph[key] = Task(key, stretch, parcel, *(TaskRef(band.key) for band in bands))
        else:
            key, middle = (f"lowdim-merge-{token}", edges[0], edges[-1]), len(edges) // 2
            halves = TaskRef(tree(edges[: middle + 1])), TaskRef(tree(edges[middle:]))
            graph[key] = Task(key, _merge, parcel, *halves)
        return key

    tops = [tree(edges) for edges in rounds]
    if not client:
        last: Any = None
        for top in tops:
            key = f"lowdim-absorb-{token}", *top[1:]
            after: list[Any] = [TaskRef(last)] if last else []
            graph[last := key] = Task(key, lambda result, *_: absorb(result), TaskRef(top), *after)
        dask.threaded.get(graph, last, num_workers=settings().thread_count())
        return
    if not isinstance(parcel, Parcel):
        graph[parcel.key] = parcel
    futures = []
    try:
        for index, top in enumerate(tops):
            futures += client.get(cull(graph, [top])[0], [top], sync=False, priority=-index)
        while futures:
            absorb(copy.deepcopy(futures[0].result()))  # what arrives may be read-only
            futures.pop(0).release()
    finally:
        for future in futures:
            future.release()


class _Stretch:
    def __init__(self, start: int, stop: int, windows: list[Window]) -> None:
        self._rows, self._windows = (start, stop), windows

    def __call__(self, parcel: "Parcel", *chunks: Any) -> Any:
        job, pieces = parcel.content, list(zip(self._windows, chunks, strict=True))
        with on_one_thread(job.memory), blas_threads(1), holding(pieces):
            return job.run(*self._rows)


def _merge(parcel: "Parcel", earlier: Any, later: Any) -> Any:
    """On copies, since Dask may run a task again with the same arguments."""
    with blas_threads(1):
        return parcel.content.merge(*copy.deepcopy((earlier, later)))


class Parcel:
    """An object that is pickled once, and unpickled only where it is used."""

    def __init__(self, content: Any = None, packed: bytes | None = None) -> None:
        self.__dict__.update({"content": content} if packed is None else {"packed": packed})
        self._token = uuid.uuid4().hex

    @functools.cached_property
    def content(self) -> Any:
        return pickle.loads(self.packed)

    @functools.cached_property
    def packed(self) -> bytes:
        return _pack(self.content)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (None, self.packed), {"_token": self._token}

    def __dask_tokenize__(self) -> str:
        return self._token


def _send(job: Job, client: Any) -> Any:
    """A parcel, or the future of a large one, which each worker then fetches once."""
    import dask

    parcel = Parcel(job)
    if len(parcel.packed) <= _SMALL_JOB_BYTES:
        return parcel
    # Unlike scattered data, a task's argument outlives every worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        return client.submit(_unchanged, parcel, key=f"lowdim-job-{uuid.uuid4().hex}")


def _unchanged(parcel: Parcel) -> Parcel:
    return parcel


def _pack(content: Any) -> bytes:
    import cloudpickle

    class Packer(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, DaskShard):
                return object.__new__, (type(value),), value.for_workers()
            if isinstance(value, Dispatcher):
                # Numba would send a kernel's code, and each worker would compile it afresh.
                place = value.py_func.__module__, value.py_func.__name__
                if place[0].startswith("lowdim.") and _look_up(*place) is value:
                    return _look_up, place
            return super().reducer_override(value)

    Packer(file := io.BytesIO(), protocol=5).dump(content)
    return file.getvalue()


def _look_up(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name, None)
