"""X with no more rows than columns, weighted, centred and scaled a slab of columns at a time."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas

from lowdim._config import settings
from lowdim.linear_model.dataset import Dataset
from lowdim.passes import scatter
from lowdim.passes.affine import FLOAT64
from lowdim.passes.columns import Columns
from lowdim.passes.slabs import slab_columns
from lowdim.passes.sweep import require_memory, return_freed_memory
from lowdim.passes.threads import blas_threads
from lowdim.sources.shard import Array


class WideRows:
    """The rows of positive weight. A pass fills in `x_mean`, `scale` and `norms`."""

    def __init__(
        self, data: Dataset, weights: Array, fit_intercept: bool, standardize: bool
    ) -> None:
        self.data, self._all_weights, self._kept = data, weights, np.flatnonzero(weights)
        self.n = n = len(self._kept)
        if not n:
            raise ValueError("the sample weights must not all be zero")
        self.weights, self.roots = weights[self._kept], np.sqrt(weights[self._kept])
        self.fit_intercept, self._standardize = fit_intercept, standardize
        held = 8 * (8 * n * n + 4 * data.p)
        require_memory(2 * held + 2**20, f"A regression on {n:,} rows and {data.p:,} columns")
        self._width = max((settings().memory // 2 - held // 2) // (64 * data.n + 256), 1)
        self.x_mean, self.scale, self.norms = np.zeros(data.p), np.ones(data.p), np.zeros(data.p)
        y = data.targets[self._kept]
        origin = y[np.argmax(self.weights)]  # so that a constant's mean is exact
        self.y_mean = (origin + self.weights @ (y - origin) / self.weights.sum()) * fit_intercept
        self.y = (y - self.y_mean) * self.roots[:, None]
        self._only_slab: Array | None = None

    def slabs(self) -> Iterator[tuple[slice, Array]]:
        data = self.data
        if self._only_slab is not None:
            yield slice(None), self._only_slab
            return
        data.n_passes += 1
        return_freed_memory(data.X)
        for start in range(0, data.p, self._width):
            part = slice(start, min(start + self._width, data.p))
            slab = self._prepared(part, data.X.slab(part.start, part.stop))
            if self._width >= data.p:
                self._only_slab = slab
            yield part, slab

    def _prepared(self, part: slice, slab: Array) -> Array:
        columns = slab_columns(self.data.X, part.start, slab, self._all_weights, None)
        self.scale[part], squares = (
            columns.scale(self._standardize, self.weights.sum()),
            columns.squares,
        )
        if not self.fit_intercept:
            squares = squares + columns.weights * columns.mean**2
            columns = Columns.empty(slab.shape[1])
        self.x_mean[part], self.norms[part] = columns.mean, np.sqrt(squares) / self.scale[part]
        how = scatter.centring(columns, FLOAT64, False, None, False)
        rows = slab if self.n == len(slab) else slab[self._kept]
        return scatter.centred(rows, how, self.roots, 1 / self.scale[part])

    def gram(self) -> Array:
        """The upper triangle of X X', in Fortran order.

        Centring leaves no variance along the weights' roots, so that direction is given some.
        """
        gram, work = np.zeros((self.n, self.n), order="F"), self.n**2 * self.data.p
        with blas_threads(settings().thread_count() if work > 1e8 else 1):
            for _, slab in self.slabs():
                turned = slab.flags.c_contiguous
                blas.dsyrk(1.0, slab.T if turned else slab, 1.0, gram, turned, overwrite_c=True)
        if self.fit_intercept:
            share = gram.trace() / self.n / self.weights.sum()
            blas.dsyr(share, self.roots, a=gram, overwrite_a=True)
        return gram
