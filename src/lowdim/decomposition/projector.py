"""Rows to scores and back, for a fitted spectrum, by the pass that suits each source."""

from typing import Any

import numpy as np

from lowdim.decomposition.spectrum import Spectrum
from lowdim.passes.affine import (
    FLOAT64,
    AffineMap,
    SparseAffineMap,
    is_kernel_dtype,
    precision_for,
    precision_of,
)
from lowdim.passes.missing import filled
from lowdim.passes.moments import is_thinly_filled
from lowdim.passes.slabs import reads_best_in_slabs, slab_product, write_beside
from lowdim.sources import Source
from lowdim.sources.shard import Array, working_dtype

# A transform of so few multiply-adds needs no threads, budget or progress bar.
_INSTANT_WORK = 2**21


class Projector:
    """It keeps the maps that it packs. `code` is what is missing, as `missing_code` gives it."""

    def __init__(self, spectrum: Spectrum) -> None:
        self.spectrum = spectrum
        self._maps: dict[tuple[np.dtype[Any], bool], AffineMap] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Projector, (self.spectrum,)

    def scores(
        self, source: Source, whiten: bool, code: float | None, out: Any, dtype: Any, names: Any
    ) -> Any:
        real, mean = precision_for(source.dtype, out, dtype), self.spectrum.mean
        if dtype is None and not isinstance(out, np.ndarray):
            dtype = working_dtype(source.dtype)
        source = self._filled(source, code, real == FLOAT64)
        if is_thinly_filled(source):
            sparse = SparseAffineMap(mean, self._matrix(whiten), self._large_means())
            return sparse.map(source, out, dtype, names)
        real = np.promote_types(real, working_dtype(source.dtype))
        if reads_best_in_slabs(source, 3 * len(names)):
            matrix = self._matrix(whiten)
            scores = slab_product(source, mean, matrix, precision_of(matrix, real))
            return write_beside(source, scores, out, dtype, names)
        return self._forward(real, whiten).map(source, out, dtype, "transform", names)

    def instant_scores(self, X: Array, whiten: bool) -> Array | None:
        """The scores of a few plain rows, or None if they need the checks of a full pass."""
        (n, p), dtype = X.shape, X.dtype
        k, width = self.spectrum.components.shape
        if p != width or n * p * (k + 32) > _INSTANT_WORK:
            return None
        if (forward := self._maps.get((dtype, whiten))) is None:
            if not is_kernel_dtype(dtype):
                return None
            forward = self._maps[dtype, whiten] = self._forward(dtype, whiten)
        scores = np.empty((n, k), forward.dtype)
        return (
            scores if forward.dtype == forward.result_dtype and forward.apply(X, scores) else None
        )

    def rebuilt(
        self, source: Source, whiten: bool, real: np.dtype[Any], out: Any, dtype: Any, names: Any
    ) -> Any:
        spectrum = self.spectrum
        back = spectrum.components * spectrum.scale
        if whiten:
            back *= np.sqrt(spectrum.variances)[:, None]
        rebuild = AffineMap(np.zeros(len(back)), back, spectrum.mean, real)
        return rebuild.map(source, out, dtype, "rebuild", names)

    def errors(self, source: Source, code: float | None, out: Any) -> Array:
        source, back = self._filled(source, code), self.spectrum.components * self.spectrum.scale
        return self._forward(source.dtype, whiten=False).round_trip_errors(source, back, out)

    def _filled(self, source: Source, code: float | None, exact: bool = False) -> Source:
        if code is None:
            return source
        return filled(source, self.spectrum.mean, code, exact or bool(self._large_means().any()))

    def _large_means(self) -> Array:
        """The means that are a thousand times the deviation of a usual column, or else 0."""
        spectrum = self.spectrum
        spread = np.sqrt(spectrum.total_variance / len(spectrum.mean)) * spectrum.scale
        return np.where(abs(spectrum.mean) > 1e3 * spread, spectrum.mean, 0.0)

    def _matrix(self, whiten: bool) -> Array:
        spectrum = self.spectrum
        matrix = spectrum.components.T / spectrum.scale[:, None]
        if whiten:
            null = spectrum.variances <= spectrum.noise
            matrix /= np.sqrt(np.where(null, np.inf, spectrum.variances))
        return matrix

    def _forward(self, dtype: np.dtype[Any], whiten: bool) -> AffineMap:
        """The map from rows of `dtype` to scores."""
        key = working_dtype(dtype), whiten
        if key not in self._maps:
            matrix = self._matrix(whiten)
            offset = np.zeros(matrix.shape[1])
            self._maps[key] = AffineMap(self.spectrum.mean, matrix, offset, key[0])
        return self._maps[key]
