"""Mean and covariance of a stream of rows."""

import copy
import math
import numbers
from typing import Any, Self

import numpy as np

from lowdim._accumulator import Accumulator, as_rows, weighted_parts
from lowdim._model import Model
from lowdim.passes.checkpoint import current_checkpoint
from lowdim.passes.weights import Weights
from lowdim.sources import as_source, as_stream
from lowdim.sources.outputs import StrPath
from lowdim.sources.shard import Array
from lowdim.sources.stream import Stream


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

    _sums: Accumulator

    def __init__(self, *, ddof: float = 1, halflife: float | None = None) -> None:
        self.ddof = ddof
        self.halflife = halflife

    def fit(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, checkpoint: StrPath | None = None
    ) -> Self:
        """Forget all rows so far, and add those of `X`. `checkpoint` is as in `PCA.fit`."""
        if checkpoint is not None:
            with self._checkpointing(checkpoint):
                return self.fit(X, sample_weight=sample_weight)
        if stream := as_stream(X):
            self.__dict__ = self._from_stream(stream, sample_weight).__dict__
            return self
        source = as_source(X)
        weights = Weights(sample_weight, len(source))
        if progress := current_checkpoint():
            progress.vouch_for(source, weights)
        self._sums = Accumulator.start(source, weights, self._decay(), removable=True)
        self._set_features(source.shape[1], source.column_names)
        self._inputs = frozenset(source.paths)
        return self

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Add the rows of `X`. A 1-D `X` is one row, and a row of weight 0 is left out."""
        if not self._is_fitted():
            return self.fit(as_rows(X), sample_weight=sample_weight)
        if not self._sums.try_buffering(X, sample_weight):
            if stream := as_stream(X):
                return self.merge(self._from_stream(stream, sample_weight))
            source = as_source(as_rows(X))
            self._check_source(source)
            self._sums.add(source, Weights(sample_weight, len(source)))
            self._inputs |= frozenset(source.paths)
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
            self._sums.merge(other._sums)
        else:
            self._sums = copy.copy(other._sums)
            self._set_features(other.n_features_in_, names)
        self._inputs |= other._inputs
        return self

    def remove(self, X: Any, *, sample_weight: Any = None) -> Self:
        """Take back rows that were added, with the weights that they were added with."""
        if self._fitted_sums().decay != 1:
            raise ValueError("rows cannot be removed with a halflife, since their ages are unknown")
        source = as_source(as_rows(X))
        self._check_source(source)
        self._sums.remove(source, Weights(sample_weight, len(source)))
        return self

    @property
    def n_samples_seen_(self) -> int:
        return self._fitted_sums().count

    @property
    def total_weight_(self) -> float:
        return self._fitted_sums().current().weight

    @property
    def mean_(self) -> Array:
        return self._fitted_sums().weighed().mean()

    @property
    def variance_(self) -> Array:
        return self._fitted_sums().current().diagonal() / self._sums.divisor(self.ddof)

    @property
    def covariance_(self) -> Array:
        return self._fitted_sums().current().scatter(self._sums.divisor(self.ddof))

    @property
    def correlation_(self) -> Array:
        matrix = self.covariance_
        deviations = np.sqrt(matrix.diagonal())
        deviations[deviations == 0] = 1
        matrix /= np.outer(deviations, deviations)
        np.fill_diagonal(matrix, 1)
        return np.clip(matrix, -1, 1, out=matrix)

    def _from_stream(self, stream: Stream, sample_weight: Any) -> Self:
        fresh = type(self)(**self.get_params())
        for part, weights in weighted_parts(stream, sample_weight):
            fresh.partial_fit(part, sample_weight=weights)
        return fresh

    def _fitted_sums(self) -> Accumulator:
        self._check_fitted()
        return self._sums

    def _decay(self) -> float:
        """Check the parameters, and return what each row multiplies the earlier weights by."""
        if not (isinstance(self.ddof, numbers.Real) and 0 <= self.ddof < math.inf):
            raise ValueError(f"ddof must be a number that is not negative, not {self.ddof!r}")
        if self.halflife is None:
            return 1.0
        if not (isinstance(self.halflife, numbers.Real) and self.halflife > 0):
            raise ValueError(f"halflife must be a positive number of rows, not {self.halflife!r}")
        return 0.5 ** (1 / float(self.halflife))

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets sums of its own."""
        return self.__dict__ | ({"_sums": copy.copy(self._sums)} if self._is_fitted() else {})

    def _state(self) -> dict[str, Any]:
        return self._sums.state()

    def _restore(self, state: dict[str, Any]) -> None:
        self._decay()
        self._sums = Accumulator.restore(state, self.n_features_in_)
