"""Correlations that are accurate enough to compare with a threshold, whole or by panels."""

import abc

import numpy as np

from lowdim._config import settings
from lowdim.passes.affine import FLOAT32
from lowdim.passes.moments import Method, find_moments, moments_bytes
from lowdim.passes.sweep import NotRepresentable
from lowdim.selection.products import Products, plan_products
from lowdim.sources import Source
from lowdim.sources.shard import Array, Columns, working_dtype

# Bounds the error of a correlation from float32 tiles, even if a few rows make up the whole sum.
_SINGLE_ERROR = 4e-5
# Rounding a value to float32 stays within that, if its mean is within so many deviations of zero.
_MOST_OFFSET = 100
_SINGLE_WORK = 2e8  # less is instant in either precision
_HEAD_ROWS = 64
_LONGEST_PANEL = 1024  # more rows multiply no faster, and delay Ctrl-C


class Correlations(abc.ABC):
    norms: Array  # the roots of the centred sums of squares
    panel: int  # how many rows to ask for at once
    n_passes: int

    @abc.abstractmethod
    def sizes(self, chosen: Array, others: Columns) -> Array:
        """The absolute correlations of some columns with others; 0 for a constant column."""

    def count_partners(self, limit: float) -> Array:
        """For each column, how many others it is more like than `limit`."""
        p = len(self.norms)
        counts = np.zeros(p, np.intp)
        for start in range(0, p, self.panel):
            panel = np.arange(start, min(start + self.panel, p))
            passes = self.sizes(panel, slice(start, None)) > limit
            passes.flat[:: p - start + 1] = False
            if passes.any():
                passes[:, : len(panel)] = np.triu(passes[:, : len(panel)], 1)
                counts[panel] += np.count_nonzero(passes, axis=1)
                counts[start:] += np.count_nonzero(passes, axis=0)
        return counts


def correlations_of(source: Source, threshold: float) -> Correlations:
    n, p = source.shape
    is_sparse_and_wide = p > 500 and source.is_sparse and 50 * source.entries() < n * p
    fits = 5 * moments_bytes(p) + 8000 * p + 2**23 <= settings().memory
    if p <= 64 or (fits and not is_sparse_and_wide and p < 16 * n):
        return _Whole(source, threshold)
    return _ByPanels(source)


class _ByPanels(Correlations):
    def __init__(self, source: Source) -> None:
        p, memory = source.shape[1], settings().memory
        # Each thread holds two panels or, if sparse, four; the caller holds two more.
        panels = 2 + (4 if source.is_sparse else 2) * settings().thread_count()
        self.panel = min(max(memory // 3 // (8 * p * panels), 1), _LONGEST_PANEL)
        held = 16 * p * (self.panel + 8)
        plan_products(source, self.panel, held)
        self._products = Products(source, held)
        self.norms = self._products.norms
        self.n_passes = self._products.n_passes

    def sizes(self, chosen: Array, others: Columns) -> Array:
        self.n_passes += 1
        result = self._products.correlations(chosen, others)
        return np.abs(result, out=result)


class _Whole(Correlations):
    """From one pass of moments, in float32 where they serve, with close calls redone in float64."""

    def __init__(self, source: Source, threshold: float) -> None:
        n, p = source.shape
        self.panel, self.n_passes = max(2**16 // p, 1), 0
        pays = source.dtype.itemsize > 1 and p > 16 and n * p * p > _SINGLE_WORK
        if not (pays and self._try_single(source, threshold)):
            self._matrix, self.norms, _ = self._gather(source, Method())

    def sizes(self, chosen: Array, others: Columns) -> Array:
        return self._matrix[chosen][:, others]

    def _gather(self, source: Source, method: Method, held: int = 0) -> tuple[Array, Array, Array]:
        """The absolute correlations, the norms and the means."""
        self.n_passes += 1
        moments = find_moments(source, method, held + moments_bytes(source.shape[1]))
        matrix, norms = moments.scatter(), np.sqrt(moments.diagonal())
        scales = 1 / np.where(norms > 0, norms, np.inf)
        matrix *= scales
        matrix *= scales[:, None]
        return np.abs(matrix, out=matrix), norms, moments.mean()

    def _try_single(self, source: Source, threshold: float) -> bool:
        head = source.read(0, min(len(source), _HEAD_ROWS))
        with np.errstate(all="ignore"):
            varying = (head != head[0]).any(axis=0)
            if (varying & ~_suit_single(source, head.mean(axis=0), head.std(axis=0))).any():
                return False
        try:
            matrix, norms, mean = self._gather(source, Method(single=True))
        except NotRepresentable:
            return False
        unsuited = ~_suit_single(source, mean, norms / np.sqrt(len(source)))
        if (unsuited & (norms > 0)).any():
            return False
        is_close = (matrix > threshold - _SINGLE_ERROR) & (matrix < threshold + _SINGLE_ERROR)
        np.fill_diagonal(is_close, False)
        # A column that looks constant may vary by less than float32 shows.
        doubtful = np.flatnonzero(is_close.any(axis=1) | unsuited)
        del is_close
        if len(doubtful):
            exact, exact_norms, _ = self._gather(source.select(doubtful), Method(), matrix.nbytes)
            if exact_norms[unsuited[doubtful]].any():
                return False
            matrix[np.ix_(doubtful, doubtful)] = exact
        self._matrix, self.norms = matrix, norms
        return True


def _suit_single(source: Source, mean: Array, deviations: Array) -> Array:
    """For each column, whether its values and their squares keep their accuracy in float32."""
    is_near = abs(mean) <= _MOST_OFFSET * deviations
    is_held_exactly = working_dtype(source.dtype) == FLOAT32
    return (is_near | is_held_exactly) & (deviations > 1e-12) & (deviations < 1e12)
