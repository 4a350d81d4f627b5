"""Python's view of the array of moments that the kernels fill."""

from typing import Self

import numpy as np

from lowdim.kernels import moments as layout
from lowdim.kernels import tiled_moments
from lowdim.kernels.moments import COUNT, FADED, SCATTER, TOTALS, WEIGHT
from lowdim.kernels.tile_sweeps import single_error
from lowdim.passes.sweep import NotRepresentable
from lowdim.sources.shard import Array


class Moments:
    """The count, weight, mean and scatter of some rows, laid out as `kernels.moments` says."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.n_features = layout.feature_count(array)

    @classmethod
    def empty(cls, n_features: int) -> Self:
        return cls(np.zeros(layout.moments_shape(n_features)))

    @classmethod
    def from_scatter(cls, like: "Moments", centre: Array, offset: Array, scatter: Array) -> Self:
        """The totals of `like`, with the mean `centre + offset` and another scatter matrix."""
        moments, p = cls.empty(len(centre)), len(centre)
        array = moments.array
        array[TOTALS, : FADED + 1] = like.array[TOTALS, : FADED + 1]
        array[layout.MEAN, :p] = centre + offset
        array[layout.MEAN_LOW, :p] = offset - (array[layout.MEAN, :p] - centre)
        array[layout.ROUNDING, :p] = tiled_moments.TILE_ROUNDING * scatter.diagonal()
        for i in range(p):
            array[SCATTER + i, i:p] = scatter[i, i:]
        return moments

    def copy(self) -> Self:
        return type(self)(self.array.copy())

    @property
    def count(self) -> int:
        return int(self.array[TOTALS, COUNT])

    @property
    def weight(self) -> float:
        return float(self.array[TOTALS, WEIGHT])

    @property
    def has_single_products(self) -> bool:
        return bool(np.count_nonzero(self.array[layout.DRIFT]))

    def divisor(self, ddof: float) -> float:
        return float(layout.divisor(self.array, ddof))

    def mean(self) -> Array:
        return self.array[layout.MEAN, : self.n_features].copy()

    def scatter(self, divisor: float = 1.0) -> Array:
        out = np.empty((self.n_features, self.n_features))
        layout.read_scatter(self.array, divisor, out)
        return out

    def diagonal(self) -> Array:
        diagonal = self.array[SCATTER:-1].diagonal()
        return np.where(diagonal > self.array[layout.FLOOR, : self.n_features], diagonal, 0.0)

    def rounding(self) -> Array:
        """The likely size of the rounding error in each diagonal entry of the scatter."""
        modelled, floor, drift = self.array[layout.ROUNDING : SCATTER, : self.n_features]
        if drift.any():
            # One column's measured error may be small by luck, so take at least the typical one.
            diagonal, drift = self.diagonal(), abs(drift)
            shares = drift[diagonal > 0] / diagonal[diagonal > 0]
            typical = np.sqrt(np.mean(shares**2)) if shares.size else 0.0
            typical = max(typical, single_error(self.count))
            drift = 3 * np.maximum(drift, typical * diagonal)
        return modelled + floor + drift

    def append(self, later: "Moments", decay: float = 1.0) -> None:
        """Pool with the rows of `later`, each of which multiplies our weights by `decay`."""
        if decay != 1:
            layout.fade(self.array, decay**later.count)
        layout.pool_moments(self.array, later.array)

    def check_finite(self) -> None:
        if not layout.is_finite(self.array):
            raise NotRepresentable("the sums of squares overflow float64; rescale the data")

    def check_underflow(self) -> None:
        """A column whose float32 products vanished would pass for a constant one."""
        lost = -self.array[layout.DRIFT, : self.n_features]
        if (lost > self.diagonal()).any():
            raise NotRepresentable("the products underflow float32")
