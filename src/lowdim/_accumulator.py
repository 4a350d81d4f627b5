"""Moments that grow, and shrink, over many calls."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from lowdim._model import not_fitted, saved_array
from lowdim.kernels.moments import FLOOR, ROUNDING, SCATTER, are_moderate, moments_shape, settle
from lowdim.passes.moments import (
    Method,
    add_row_by_row,
    find_moments,
    fold_blocks,
    is_thinly_filled,
    moments_bytes,
    plan_moments,
)
from lowdim.passes.summary import Moments
from lowdim.passes.sweep import blame_block
from lowdim.passes.weights import Weights
from lowdim.sources import Source, as_source
from lowdim.sources.shard import Array
from lowdim.sources.stream import Stream

_BUFFER_ROWS = 240
# Updates of so few products are faster row by row than in tiles.
_ROW_BY_ROW_PRODUCTS = 2**16
_HISTORY_VALUES = 2**20
# Below this, the weights of a faded stream near underflow.
_LEAST_FADED_WEIGHT = 1e-150


class Accumulator:
    """The state behind `StreamingCovariance` and `partial_fit`. A failed call changes nothing.

    `_moments` is never changed in place, so it can be shared. Single rows wait in `_buffer`.
    Reading works out `_settled`, the two together, and only the next update adopts it, so threads
    can read at once.

    Tiles are fast but cannot be undone exactly. So a copy of the first few megabytes of rows is
    kept in `_history`, and the first removal sums them again in double-double.
    """

    _settled: Moments | None
    _buffered: int

    def __init__(self, moments: Moments, dtype: np.dtype[Any], decay: float = 1.0) -> None:
        self.n_features, self.decay = moments.n_features, decay
        self.dtype = dtype  # holds every value seen
        self._commit(moments)
        self._buffer: Array | None = None
        self._sliding = False
        self._history: list[tuple[Array, Array]] | None = None
        self._history_values = 0

    @classmethod
    def start(cls, source: Source, weights: Weights, decay: float, removable: bool) -> Self:
        moments = _summarise(source, weights, decay, sliding=False, held_bytes=0)
        accumulator = cls(moments, source.dtype, decay)
        if removable and decay == 1:
            accumulator._history = []
            accumulator._remember_source(source, weights)
        return accumulator

    @property
    def count(self) -> int:
        return self._moments.count + self._buffered

    def current(self) -> Moments:
        """The moments of all rows so far."""
        if self._settled is None:
            rows, weights = self._buffered_rows()
            if _goes_row_by_row(rows.shape, self.decay, self._sliding):
                settled = self._moments.copy()
                add_row_by_row(settled, rows, weights)
            else:
                blocks, method = iter([(0, rows)]), Method(decay=self.decay)
                later = fold_blocks(as_source(rows), blocks, method, 0, Weights(weights, len(rows)))
                settled = self._pooled(self._moments, later)
            self._settled = settled
        return self._settled

    def weighed(self) -> Moments:
        """As `current`, but raises if they have no mean."""
        moments = self.current()
        if moments.weight <= (_LEAST_FADED_WEIGHT if self.decay != 1 else 0):
            raise not_fitted("there is no mean: no row has a positive weight, or all have faded")
        return moments

    def divisor(self, ddof: float) -> float:
        moments = self.weighed()
        if divisor := moments.divisor(ddof):
            return divisor
        raise not_fitted(
            f"a covariance with ddof={ddof} needs more weight than {moments.weight:g}, from "
            f"{moments.count} sample(s). Weights count as repeats; if they are shares, use ddof=0."
        )

    def try_buffering(self, X: Any, weight: Any = None) -> bool:
        """Take a few plain rows in microseconds. False if they need the checks of a full pass."""
        if type(X) is not np.ndarray or not 1 <= X.ndim <= 2 or X.dtype.kind not in "fiub":
            return False
        count = len(X) if X.ndim == 2 else 1
        if X.shape[-1] != self.n_features or not 0 < count <= _BUFFER_ROWS // 4 or X.itemsize > 8:
            return False
        if self._buffer is None:
            self._buffer = np.empty((_BUFFER_ROWS, self.n_features + 1))  # weights come last
        if self._settled is not None or self._buffered + count > _BUFFER_ROWS:
            self._flush()
        start, stop = self._buffered, self._buffered + count
        self._buffer[start:stop, :-1] = X
        self._buffer[start:stop, -1] = (
            1.0 if weight is None else Weights(weight, count).block(0, count)
        )
        if not are_moderate(self._buffer, start, stop):
            return False
        self._settled, self._buffered = None, stop
        self.dtype = np.promote_types(self.dtype, X.dtype)
        return True

    def add(self, source: Source, weights: Weights) -> None:
        if len(source):
            later = _summarise(
                source, weights, self.decay, self._sliding, moments_bytes(self.n_features)
            )
            self._flush()
            self._commit(self._pooled(self._moments, later))
            self.dtype = np.promote_types(self.dtype, source.dtype)
            self._remember_source(source, weights)

    def merge(self, other: "Accumulator") -> None:
        other = copy.copy(other)
        self._flush()
        self._commit(self._pooled(self._moments, other._moments))
        self.dtype = np.promote_types(self.dtype, other.dtype)
        if other._history is None:
            self._history = None
        for rows, weights in other._history or []:
            self._remember(rows, weights)

    def remove(self, source: Source, weights: Weights) -> None:
        self._flush()
        if len(source) > self.count:
            raise ValueError(f"cannot remove {len(source)} rows from {self.count}")
        moments = self._moments.copy()
        if self._history and moments.array[ROUNDING].any():
            moments = Moments.empty(self.n_features)
            for block in self._history:
                add_row_by_row(moments, *block)
        whole = left = moments.weight
        for first, rows in source.blocks(plan_moments(source, Method(row_by_row=True)).block_rows):
            shares = weights.block(first, len(rows))
            left -= shares.sum() if len(shares) else len(rows)
            if not add_row_by_row(moments, rows, shares, sign=-1.0):
                blame_block(source, first, rows, shares)
        if left < -1e-9 * whole or (moments.count == 0 and left > 1e-9 * whole):
            raise ValueError(
                f"removing these rows leaves {moments.count} rows of weight {left:g}; give each "
                "row the weight that it was added with"
            )
        self._commit(_checked_after_removal(moments))
        self._sliding, self._history = True, None

    def _commit(self, moments: Moments) -> None:
        self._moments, self._buffered = moments, 0
        self._settled = moments

    def _flush(self) -> None:
        if self._buffered:
            settled = self.current()
            self._remember(*self._buffered_rows())
            self._commit(settled)

    def _buffered_rows(self) -> tuple[Array, Array]:
        assert self._buffer is not None
        return self._buffer[: self._buffered, :-1], self._buffer[: self._buffered, -1]

    def _pooled(self, earlier: Moments, later: Moments) -> Moments:
        pooled = earlier.copy()
        pooled.append(later, self.decay)
        pooled.check_finite()
        return pooled

    def _remember_source(self, source: Source, weights: Weights) -> None:
        if not source.in_memory or len(source) * self.n_features > _HISTORY_VALUES:
            self._history = None
        if self._history is not None:
            for first, rows in source.blocks(max(len(source), 1)):
                self._remember(rows, weights.block(first, len(rows)))

    def _remember(self, rows: Array, weights: Array) -> None:
        self._history_values += rows.size + weights.size + 64  # the last for the objects
        if self._history_values > _HISTORY_VALUES:
            self._history = None
        if self._history is not None:
            self._history.append((rows.copy("K"), weights.copy()))

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles get settled moments, and no share in the buffer."""
        moments, history = self.current(), self._history
        if history is not None:
            waiting = [self._buffered_rows()] if self._buffered else []
            history = history + [(rows.copy(), weights.copy()) for rows, weights in waiting]
        changes = {"_moments": moments, "_settled": moments, "_buffered": 0, "_buffer": None}
        return self.__dict__ | changes | {"_history": history}

    def state(self) -> dict[str, Any]:
        scalars = {"dtype": self.dtype.name, "decay": self.decay, "sliding": self._sliding}
        return scalars | {"moments": self.current().array}

    @classmethod
    def restore(cls, state: dict[str, Any], n_features: int) -> Self:
        moments = Moments(saved_array(state, "moments", moments_shape(n_features)))
        accumulator = cls(moments, np.dtype(state["dtype"]), float(state["decay"]))
        accumulator._sliding = bool(state["sliding"])
        return accumulator


def as_rows(X: Any) -> Any:
    """Make one row into a matrix."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], int | float | np.number | np.bool_):
        return [X]
    if isinstance(X, np.ndarray):
        return X[None] if X.ndim == 1 else X
    is_series = hasattr(X, "to_frame") and hasattr(X, "index")
    return X.to_frame().T if is_series else X


def weighted_parts(stream: Stream, sample_weight: Any) -> Iterator[tuple[Source, Any]]:
    """Each block of a stream, with its share of the weights."""
    weights, first = np.asarray(sample_weight), 0
    for part in stream:
        yield part, weights[first : first + len(part)] if weights.ndim else sample_weight
        first += len(part)
    Weights(sample_weight, first)  # checks their number


def _goes_row_by_row(shape: tuple[int, ...], decay: float, sliding: bool) -> bool:
    return decay == 1 and (sliding or shape[0] * shape[1] ** 2 <= _ROW_BY_ROW_PRODUCTS)


def _summarise(
    source: Source, weights: Weights, decay: float, sliding: bool, held_bytes: int
) -> Moments:
    row_by_row = _goes_row_by_row(source.shape, decay, sliding)
    sparse = decay == 1 and not row_by_row and is_thinly_filled(source)
    method = Method(row_by_row=row_by_row, decay=decay, weighted=weights.given, sparse=sparse)
    return find_moments(source, method, held_bytes, weights)


def _checked_after_removal(moments: Moments) -> Moments:
    if moments.count == 0:
        return Moments.empty(moments.n_features)
    column = settle(moments.array)
    if column < 0:
        return moments
    array = moments.array
    if array[SCATTER + column, column] < -array[ROUNDING, column] - array[FLOOR, column]:
        raise ValueError(f"these rows were never added: column {column} gets a negative variance")
    raise ValueError(
        f"removing these rows leaves no reliable variance in column {column}, since they held "
        "nearly all of it. Call fit on the rows that remain."
    )
