"""Mean and covariance of a stream of rows."""

import math
import numbers
from typing import Any, Self

import numpy as np

from lowdim._model import Model, not_fitted, saved_array
from lowdim.kernels.moments import (
    ROUNDING,
    are_moderate,
    clear_scatter,
    damaged_column,
    moments_shape,
)
from lowdim.passes.moments import (
    NO_WEIGHTS,
    Method,
    add_row_by_row,
    gather_moments,
    moments_bytes,
    plan_moments,
)
from lowdim.passes.summary import Moments
from lowdim.passes.sweep import blame_block
from lowdim.sources import Source, as_source
from lowdim.sources.shard import Array

_BUFFER_ROWS = 240
# Updates of so few products take well under a millisecond in double-double.
_ROW_BY_ROW_PRODUCTS = 2**18
_EPSILON = {"e": 2.0**-10, "f": 2.0**-23}
_FLOAT64_EPSILON = 2.0**-52


class StreamingCovariance(Model):
    """The mean, covariance and correlation of rows that are each seen once.

    The result does not depend, beyond float64 rounding, on the data's offset or on how the rows
    are split among calls, threads or merged accumulators. A failed call changes nothing.

    Parameters
    ----------
    ddof : float
        The scatter is divided by the total weight minus `ddof`. Weights count as repeats.
    halflife : float, optional
        The number of later rows that halve a row's weight. With `ddof=1`, the covariance is that
        of pandas' `ewm(halflife=...)`.

    Attributes
    ----------
    mean_, variance_ : ndarray of shape (n_features,)
    covariance_, correlation_ : ndarray of shape (n_features, n_features)
        A constant column has correlation 0 with the others.
    n_samples_seen_ : int
    total_weight_ : float
    """

    _epsilon: float  # the relative precision of the coarsest input

    def __init__(self, *, ddof: float = 1, halflife: float | None = None) -> None:
        self.ddof = ddof
        self.halflife = halflife

    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Forget all rows so far, and add those of `X`."""
        source = as_source(X)
        fresh = StreamingCovariance(**self.get_params()).partial_fit(
            source, sample_weight=sample_weight
        )
        self._begin(source, fresh._current())
        return self

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Add the rows of `X`. A 1-D `X` is one row, and a row of weight 0 is left out."""
        if self._is_fitted() and self._try_buffering(X, sample_weight):
            return self
        source = as_source(as_rows(X))
        weights = _checked_weights(sample_weight, len(source))
        if not self._is_fitted():
            self._begin(source, self._summarise(source, weights, sliding=False))
            return self
        self._check_source(source)
        self._pool(self._summarise(source, weights, self._sliding))
        self._note_input(source)
        return self

    def merge(self, other: "StreamingCovariance") -> Self:
        """Add the rows that `other` has seen. With a half-life, they count as the later ones."""
        if not isinstance(other, StreamingCovariance):
            raise TypeError(f"can only merge a StreamingCovariance, not {type(other).__name__}")
        if other.halflife != self.halflife:
            raise ValueError(
                f"cannot merge halflife={other.halflife} into halflife={self.halflife}"
            )
        if not other._is_fitted():
            return self
        names = getattr(other, "feature_names_in_", None)
        if self._is_fitted():
            self._check_features(other.n_features_in_, names, "other")
            self._pool(other._current())
        else:
            self._set_features(other.n_features_in_, names)
            self._reset(other._current())
        self._epsilon = max(self._epsilon, other._epsilon)
        self._inputs |= other._inputs
        return self

    def remove(self, X: Any, *, sample_weight: Any = None) -> Self:
        """Take back rows that were added, with the weights that they were added with."""
        if self.halflife is not None:
            raise ValueError("rows cannot be removed with a halflife, since their ages are unknown")
        source = as_source(as_rows(X))
        self._check_source(source)
        weights = _checked_weights(sample_weight, len(source))
        moments = self._current().copy()
        weight = float(weights.sum(dtype=np.float64)) if len(weights) else len(source)
        if len(source) > moments.count or weight > moments.weight * (1 + 1e-9):
            raise ValueError(
                f"cannot remove {len(source)} rows of weight {weight:g} from {moments.count} rows "
                f"of weight {moments.weight:g}"
            )
        plan = plan_moments(source, Method(row_by_row=True))
        for first, rows in source.blocks(plan.block_rows):
            shares = np.asarray(weights[first : first + len(rows)], np.float64)
            if not add_row_by_row(moments, rows, shares, sign=-1.0):
                blame_block(source, first, rows, shares)
        self._commit(_checked_after_removal(moments))
        self._sliding = True
        return self

    @property
    def n_samples_seen_(self) -> int:
        self._check_fitted()
        return self._moments.count + self._buffered

    @property
    def total_weight_(self) -> float:
        return self._current().weight

    @property
    def mean_(self) -> Array:
        if not self._current().weight:
            raise not_fitted("there is no mean yet: no row has been added with a positive weight")
        return self._current().mean()

    @property
    def variance_(self) -> Array:
        return self._current().diagonal() / self._divisor()

    @property
    def covariance_(self) -> Array:
        return self._current().scatter(self._divisor())

    @property
    def correlation_(self) -> Array:
        matrix = self.covariance_
        deviations = np.sqrt(matrix.diagonal())
        deviations[deviations == 0] = 1
        matrix /= np.outer(deviations, deviations)
        np.fill_diagonal(matrix, 1)
        return np.clip(matrix, -1, 1, out=matrix)

    def _divisor(self) -> float:
        moments = self._current()
        divisor = moments.divisor(self.ddof)
        if not divisor:
            raise not_fitted(
                f"a covariance with ddof={self.ddof} needs more than {moments.count} sample(s) of "
                f"total weight {moments.weight:g}. Weights count as repeats; if they are shares, "
                "use ddof=0."
            )
        return divisor

    def _decay(self) -> float:
        """Check the parameters, and return what each row multiplies the earlier weights by."""
        if not (isinstance(self.ddof, numbers.Real) and 0 <= self.ddof < math.inf):
            raise ValueError(f"ddof must be a number that is not negative, not {self.ddof!r}")
        if self.halflife is None:
            return 1.0
        if not (isinstance(self.halflife, numbers.Real) and self.halflife > 0):
            raise ValueError(f"halflife must be a positive number of rows, not {self.halflife!r}")
        return 0.5 ** (1 / float(self.halflife))

    def _goes_row_by_row(self, shape: tuple[int, ...], sliding: bool) -> bool:
        small = shape[0] * shape[1] ** 2 <= _ROW_BY_ROW_PRODUCTS
        return self.halflife is None and (sliding or small)

    def _summarise(self, source: Source, weights: Array, sliding: bool) -> Moments:
        method = Method(
            row_by_row=self._goes_row_by_row(source.shape, sliding), decay=self._decay()
        )
        plan = plan_moments(source, method, moments_bytes(source.shape[1]) * self._is_fitted())
        return gather_moments(source, method, plan, weights)

    # `_moments` is never changed in place, so that it can be shared and a failure leaves it whole.
    # Rows wait in `_buffer`. Reading works out `_settled`, the two together, and the next update
    # adopts it; so threads can read at once.

    def _begin(self, source: Source, moments: Moments) -> None:
        self._set_features(source.shape[1], source.column_names)
        self._reset(moments)
        self._note_input(source)

    def _reset(self, moments: Moments) -> None:
        self._commit(moments)
        self._buffer: Array | None = None
        self._sliding = False
        self._epsilon = _FLOAT64_EPSILON
        self._inputs = frozenset()

    def _note_input(self, source: Source) -> None:
        self._epsilon = max(self._epsilon, input_epsilon(source))
        self._inputs |= frozenset(source.paths)

    def _commit(self, moments: Moments) -> None:
        self._moments, self._buffered = moments, 0
        self._settled: Moments | None = moments

    def _pool(self, later: Moments) -> None:
        self._commit(self._pooled(self._current(), later))

    def _pooled(self, earlier: Moments, later: Moments) -> Moments:
        pooled = earlier.copy()
        pooled.append(later, self._decay())
        pooled.check_finite()
        return pooled

    def _current(self) -> Moments:
        """The moments of all rows so far."""
        self._check_fitted()
        if self._settled is None:
            assert self._buffer is not None
            rows, weights = self._buffer[: self._buffered, :-1], self._buffer[: self._buffered, -1]
            if self._goes_row_by_row(rows.shape, self._sliding):
                settled = self._moments.copy()
                add_row_by_row(settled, rows, weights)
            else:
                settled = self._pooled(
                    self._moments, self._summarise(as_source(rows), weights, False)
                )
            self._settled = settled
        return self._settled

    def _try_buffering(self, X: Any, weight: Any) -> bool:
        """Take a few plain rows in microseconds. False if they need the checks of a full pass."""
        if type(X) is not np.ndarray or not 1 <= X.ndim <= 2 or X.dtype.kind not in "fiub":
            return False
        count = len(X) if X.ndim == 2 else 1
        if X.shape[-1] != self.n_features_in_ or not 0 < count <= _BUFFER_ROWS // 4:
            return False
        if self._buffer is None:
            self._buffer = np.empty((_BUFFER_ROWS, self.n_features_in_ + 1))  # weights come last
        if self._settled is not None or self._buffered + count > _BUFFER_ROWS:
            self._commit(self._current())
        start, stop = self._buffered, self._buffered + count
        self._buffer[start:stop, :-1] = X
        self._buffer[start:stop, -1] = 1.0 if weight is None else _checked_weights(weight, count)
        if not are_moderate(self._buffer, start, stop):
            return False
        self._settled, self._buffered = None, stop
        self._epsilon = max(self._epsilon, _EPSILON.get(X.dtype.char, 0))
        return True

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles get settled moments, and no share in the buffer."""
        state = self.__dict__.copy()
        if self._is_fitted():
            moments = self._current()
            state.update(_moments=moments, _settled=moments, _buffered=0, _buffer=None)
        return state

    def _state(self) -> dict[str, Any]:
        return {
            "moments": self._current().array,
            "epsilon": self._epsilon,
            "sliding": self._sliding,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._decay()
        self._reset(Moments(saved_array(state, "moments", moments_shape(self.n_features_in_))))
        self._epsilon, self._sliding = float(state["epsilon"]), bool(state["sliding"])


def input_epsilon(source: Source) -> float:
    """The relative precision of the coarsest shard."""
    return max(_EPSILON.get(shard.dtype.char, _FLOAT64_EPSILON) for shard in source.shards)


def as_rows(X: Any) -> Any:
    """Make one row into a matrix."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], numbers.Number):
        return [X]
    if isinstance(X, np.ndarray):
        return X[None] if X.ndim == 1 else X
    is_series = hasattr(X, "to_frame") and hasattr(X, "index")
    return X.to_frame().T if is_series else X


def _checked_weights(sample_weight: Any, rows: int) -> Array:
    if sample_weight is None:
        return NO_WEIGHTS
    weights = np.asarray(sample_weight)
    if weights.dtype.kind not in "fiub" or weights.shape not in [(), (rows,)]:
        raise ValueError(
            f"sample_weight must be {rows} numbers, one for each row, but has shape "
            f"{weights.shape} and dtype {weights.dtype}"
        )
    if weights.size and not 0 <= weights.min() <= weights.max() < np.inf:
        row = int(np.argmin((weights >= 0) & (weights < np.inf)))
        raise ValueError(
            f"sample_weight must be finite and not negative; row {row} has {weights.flat[row]}"
        )
    return weights if weights.ndim else np.broadcast_to(weights, rows)


def _checked_after_removal(moments: Moments) -> Moments:
    if moments.count == 0:
        return Moments.empty(moments.n_features)
    if moments.count == 1:
        clear_scatter(moments.array)
    column = damaged_column(moments.array)
    if column < 0:
        return moments
    if moments.array[ROUNDING, column] == 0:
        raise ValueError(f"these rows were never added: column {column} gets a negative variance")
    raise ValueError(
        f"removing these rows leaves no reliable variance in column {column}: they were never "
        "added, or they held nearly all of it. Call fit on the rows that remain."
    )
