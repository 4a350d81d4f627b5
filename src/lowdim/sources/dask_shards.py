"""Dask arrays and data frames as shards.

A task on a worker is handed the chunks that it will read. Any other reader has them computed and
sent to it.
"""

import contextlib
import contextvars
import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from lowdim._config import settings
from lowdim.sources.arrays import check_unmasked, object_shard
from lowdim.sources.shard import (
    RESHAPE,
    Array,
    Columns,
    Shard,
    Spans,
    check_dtype,
    check_matrix,
    pick,
)
from lowdim.sources.sparse import checked_sparse

_BAND_BYTES = 2**28  # chunks that lie side by side are joined up to this size
_SAMPLE_BYTES = 2**24
_FIRST_ROWS = 2**13
SMALL_BYTES = 2**23  # fetching so little costs less than a task for each chunk


class Window(NamedTuple):
    """A rectangle of the Dask array with this name."""

    name: str
    rows: range
    columns: range


Pieces = Sequence[tuple[Window, Any]]
_at_hand: contextvars.ContextVar[Pieces] = contextvars.ContextVar("lowdim_chunks", default=())


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


@contextlib.contextmanager
def holding(pieces: Pieces) -> Iterator[None]:
    """Have this thread read from these chunks."""
    token = _at_hand.set([(window, _checked(window, chunk)) for window, chunk in pieces])
    try:
        yield
    finally:
        _at_hand.reset(token)


def _checked(window: Window, chunk: Any) -> Any:
    place = f"the chunk at row {window.rows.start} of {window.name}"
    check_unmasked(chunk, place)
    is_sparse = scipy.sparse.issparse(chunk)
    chunk = checked_sparse(chunk, place).tocsr() if is_sparse else np.asarray(chunk)
    if chunk.shape != (shape := (len(window.rows), len(window.columns))):
        raise ValueError(
            f"{place} should have shape {shape}, but has {chunk.shape}; the input may have changed"
        )
    return chunk


def in_bands(array: Any, axis: int = 0) -> Any:
    """`array` in chunks that are cut along `axis` alone."""
    across = 1 - axis
    if array.numblocks[across] == 1:
        return array
    # An unknown length is NaN, and such chunks can be joined but not cut.
    is_large = max(array.chunks[axis]) * array.shape[across] * array.itemsize > _BAND_BYTES
    return array.rechunk({across: -1} | ({axis: "auto"} if is_large else {}), method="tasks")


class DaskShard(Shard):
    """`is_beside` marks targets or weights, which are asked for a few rows at a time."""

    slices_columns = True

    def __init__(self, array: Any, name: str, is_beside: bool = False) -> None:
        check_dtype(array.dtype, name)
        check_matrix(array.shape, name, RESHAPE)
        if math.isnan(array.size):
            import dask

            with dask.config.set({"scheduler": settings().client} if settings().client else {}):
                array = array.copy().compute_chunk_sizes()
        self.name, self.dtype, self.key = name, array.dtype, array.name
        self.shape = int(array.shape[0]), int(array.shape[1])
        self.collection, self._is_beside = array, is_beside
        self.seeks = array.numblocks[0] > 256
        self._last: dict[int, Pieces] = {}  # by thread

    def for_workers(self) -> dict[str, Any]:
        """The attributes without the graph, which is the scheduler's to run."""
        return self.__dict__ | {"collection": None, "_last": {}}

    def bands(self, axis: int = 0) -> tuple[Any, list[Window]]:
        """The array in chunks that span the other axis, and where each lies."""
        array = in_bands(self.collection, axis)
        rows, columns = (_ranges(lengths) for lengths in array.chunks)
        return array, [Window(self.key, *place) for place in itertools.product(rows, columns)]

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        wanted = range(self.shape[1])
        if isinstance(columns, slice):
            wanted, columns = wanted[columns], slice(None)
        elif len(columns):
            wanted = range(int(columns.min()), int(columns.max()) + 1)
            columns = columns - wanted.start
        if handed := [piece for piece in _at_hand.get() if piece[0].name == self.key]:
            held: Iterator[Pieces] = itertools.repeat(handed)
        elif spans.starts.step > spans.length and len(spans.starts) > 1:
            held = self._fetch_samples(spans, wanted)
        else:
            held = self._fetch_in_order(spans, wanted)
        for span, pieces in zip(spans, held, strict=False):
            yield pick(self._cut(pieces, span, wanted), columns)

    def row_bytes(self, columns: Columns) -> int:
        return 2 * super().row_bytes(columns)

    def _cut(self, pieces: Pieces, rows: range, columns: range) -> Array:
        parts = []
        for window, chunk in pieces:
            down, across = _overlap(window.rows, rows), _overlap(window.columns, columns)
            if down.start < down.stop and across.start < across.stop:
                part = chunk[down, across]
                parts.append(part if isinstance(part, np.ndarray) else part.toarray())
        axis = 0 if parts[0].shape[1] == len(columns) else 1
        block = parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
        assert block.shape == (len(rows), len(columns))
        if not np.can_cast(block.dtype, self.dtype, "same_kind"):
            raise ValueError(
                f"{self.name} claims to hold {self.dtype}, but its row {rows.start} is in a chunk "
                f"of {block.dtype}"
            )
        return block.astype(self.dtype, copy=False)

    def _fetch(self, stretches: Sequence[range], columns: range) -> Pieces:
        import dask

        array = self.collection[:, columns.start : columns.stop]
        parts = [array[rows.start : rows.stop] for rows in stretches]
        windows = [Window(self.key, rows, columns) for rows in stretches]
        chunks = dask.compute(*parts, scheduler=settings().client)
        return [(w, _checked(w, chunk)) for w, chunk in zip(windows, chunks, strict=True)]

    def _fetch_samples(self, spans: Spans, columns: range) -> Iterator[Pieces]:
        """The pieces for each span. Many spans share one trip to the scheduler."""
        count = _SAMPLE_BYTES // (spans.length * len(columns) * self.dtype.itemsize) + 1
        waiting = iter(spans)
        while batch := list(itertools.islice(waiting, count)):
            yield from ([piece] for piece in self._fetch(batch, columns))

    def _fetch_in_order(self, spans: Spans, columns: range) -> Iterator[Pieces]:
        """The pieces for each span. They end where chunks do, so that each is computed once."""
        edges, thread = np.cumsum(self.collection.chunks[0]), threading.get_ident()
        pieces = [piece for piece in self._last.get(thread, ()) if piece[0].columns == columns]
        limit = spans.starts.stop
        if self._is_beside:  # a second visit shows that this is a pass, not a sample
            limit = self.shape[0] if pieces else limit + _FIRST_ROWS
        for span in spans:
            pieces = [piece for piece in pieces if piece[0].rows.stop > span.start]
            if pieces and pieces[0][0].rows.start > span.start:
                pieces = []
            reached = pieces[-1][0].rows.stop if pieces else span.start
            if reached < span.stop:
                stop = min(int(edges[edges.searchsorted(span.stop)]), limit)
                pieces += self._fetch([range(reached, stop)], columns)
            if self._is_beside:
                if len(self._last) > settings().thread_count():  # some have ended
                    self._last.clear()
                self._last[thread] = list(pieces)
            yield pieces


def _ranges(lengths: Sequence[int]) -> list[range]:
    edges = itertools.accumulate(map(int, lengths), initial=0)
    return [range(*pair) for pair in itertools.pairwise(edges)]


def _overlap(held: range, wanted: range) -> slice:
    """Where `wanted` lies within `held`."""
    return slice(max(wanted.start - held.start, 0), min(wanted.stop, held.stop) - held.start)


class DaskFrameShard(DaskShard):
    """A Dask data frame, whose partitions are read as pandas frames are."""

    def __init__(self, frame: Any, name: str, is_beside: bool = False) -> None:
        model = object_shard(frame._meta_nonempty, name)
        self.column_names, self.not_numeric = model.column_names, model.not_numeric
        self.label_names, self._frame = model.label_names, frame
        meta = np.empty((0, model.shape[1]), model.dtype)
        numbers = frame.map_partitions(_numbers_of, name, tuple(model.not_numeric), meta=meta)
        super().__init__(numbers, name, is_beside)

    def for_workers(self) -> dict[str, Any]:
        return super().for_workers() | {"_frame": None}

    def labels(self) -> Iterator[Any]:
        for part in self._frame.to_delayed():
            yield from object_shard(part.compute(scheduler=settings().client), self.name).labels()


def _numbers_of(partition: Any, name: str, not_numeric: Sequence[int]) -> Array:
    shard: Any = object_shard(partition, name)
    if unexpected := [j for j in shard.not_numeric if j not in not_numeric]:
        raise ValueError(shard.why_not_numeric(unexpected[0]))
    return shard.array


def fetched_if_small(data: Any) -> Any:
    """A small, dense Dask array as a NumPy array. Anything else stays as it is."""
    is_dense = is_dask(data) and type(getattr(data, "_meta", None)) is np.ndarray
    if not (is_dense and data.ndim == 2 and 0 < data.nbytes <= _small_bytes()):
        return data
    graph = data.__dask_graph__()  # holds the chunks themselves, if they were persisted here
    chunks = [[graph.get(key) for key in row] for row in data.__dask_keys__()]
    if all(type(chunk) is np.ndarray for row in chunks for chunk in row):
        array = np.concatenate([np.hstack(row) if len(row) > 1 else row[0] for row in chunks])
    else:
        array = data.compute(scheduler=settings().client)
    # If it is not what it claims to be, the reader of chunks will name the one at fault.
    is_as_claimed = array.shape == data.shape and np.can_cast(array.dtype, data.dtype, "same_kind")
    return array.astype(data.dtype, copy=False) if is_as_claimed else data


def _small_bytes() -> int:
    return min(SMALL_BYTES, settings().memory // 16)


def dask_shard(data: Any, name: str, is_beside: bool = False) -> Shard:
    """Chunks of unknown length are computed once now, to count their rows."""
    if is_beside and data.ndim == 1:
        data = data.to_frame() if hasattr(data, "to_frame") else data[:, None]
    if hasattr(data, "columns"):
        return DaskFrameShard(data, name, is_beside)
    if not hasattr(data, "chunks"):
        raise TypeError(f"{name} must be a Dask array or data frame, not {type(data).__name__}")
    return DaskShard(data, name, is_beside)
