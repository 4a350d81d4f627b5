"""X with no more rows than columns, weighted, centred and scaled a slab of columns at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import blas

from lowdim._config import settings
from lowdim.linear_model.dataset import Dataset, centre_targets
from lowdim.passes import scatter
from lowdim.passes.affine import FLOAT64
from lowdim.passes.cluster import runs_on_dask
from lowdim.passes.columns import Columns
from lowdim.passes.slabs import add_to, side_by_side, slab_columns, spilled_if_reread
from lowdim.passes.sweep import Blocks, fold, plan_one_lane, require_memory
from lowdim.passes.threads import blas_threads
from lowdim.sources import Source
from lowdim.sources.shard import Array
from lowdim.sources.transposed import Transposed

T = TypeVar("T")
Slabs = Iterator[tuple[slice, Array]]


class WideRows:
    """The rows of positive weight. A pass fills in `x_mean`, `scale` and `norms`."""

    def __init__(
        self, data: Dataset, weights: Array, fit_intercept: bool, standardize: bool
    ) -> None:
        self.data, kept = data, np.flatnonzero(weights)
        self.n = n = len(kept)
        self.weights, self.roots = weights[kept], np.sqrt(weights[kept])
        self.fit_intercept = fit_intercept
        self._prepare = _Preparation(data.X, weights, kept, fit_intercept, standardize)
        held = 8 * (8 * n * n + 7 * data.p)
        require_memory(2 * held + 2**20, f"A regression on {n:,} rows and {data.p:,} columns")
        self._width = max((settings().memory // 2 - held // 2) // (64 * data.n + 256), 1)
        self._slab_source = spilled_if_reread(data.X, 2 * data.p // self._width)
        self._facts = np.zeros((3, data.p))
        self.x_mean, self.scale, self.norms = self._facts
        self.y_mean, y = centre_targets(data.targets[kept], self.weights, fit_intercept)
        self.y = y * self.roots[:, None]
        self._only_slab: Array | None = None

    def fold(self, lane: Callable[[Slabs], T], merge: Callable[[T, T], T], label: str) -> T:
        """As `sweep.fold`, over the prepared slabs. If one holds all of X, it is read only once."""
        X, prepare = self.data.X, self._prepare
        if self._only_slab is None:
            self.data.n_passes += 1
            if self._width >= self.data.p and not runs_on_dask(X):
                self._only_slab, self._facts[:] = prepare(0, X.slab(0, self.data.p))
        if self._only_slab is not None:
            return lane(iter([(slice(None), self._only_slab)]))

        def with_facts(blocks: Blocks) -> tuple[T, Array]:
            found = []

            def slabs() -> Slabs:
                for first, columns in blocks:
                    slab, facts = prepare(first, columns.T)
                    found.append(facts)
                    yield slice(first, first + len(columns)), slab

            return lane(slabs()), np.hstack(found)

        def merge_both(earlier: tuple[T, Array], later: tuple[T, Array]) -> tuple[T, Array]:
            return merge(earlier[0], later[0]), side_by_side(earlier[1], later[1])

        turned = Source([Transposed(self._slab_source)])
        plan = plan_one_lane(turned, self._width)
        plan = plan._replace(rounds=plan.stretches)
        result, self._facts[:] = fold(turned, plan, with_facts, merge_both, label)
        return result

    def gram(self) -> Array:
        """The upper triangle of X X', in Fortran order.

        Centring leaves no variance along the weights' roots, so that direction is given some.
        """
        n = self.n

        def lane(slabs: Slabs) -> Array:
            total = np.zeros((n, n), order="F")
            for _, slab in slabs:
                turned = slab.flags.c_contiguous
                blas.dsyrk(1.0, slab.T if turned else slab, 1.0, total, turned, overwrite_c=True)
            return total

        with blas_threads(settings().thread_count() if n * n * self.data.p > 1e8 else 1):
            gram = np.asfortranarray(self.fold(lane, add_to, "gram"))
        if self.fit_intercept:
            share = gram.trace() / self.n / self.weights.sum()
            blas.dsyr(share, self.roots, a=gram, overwrite_a=True)
        return gram


class _Preparation(NamedTuple):
    X: Source
    weights: Array  # of all rows
    kept: Array
    fit_intercept: bool
    standardize: bool

    def __call__(self, first: int, slab: Array) -> tuple[Array, Array]:
        """The slab that starts at column `first`, and its columns' means, scales and norms."""
        columns = slab_columns(self.X, first, slab, self.weights, None)
        weights = self.weights[self.kept]
        scale, squares = columns.scale(self.standardize, weights.sum()), columns.squares
        if not self.fit_intercept:
            squares = squares + columns.weights * columns.mean**2
            columns = Columns.empty(slab.shape[1])
        facts = np.array([columns.mean, scale, np.sqrt(squares) / scale])
        how = scatter.centring(columns, FLOAT64, False, None, False)
        rows = slab if len(weights) == len(slab) else slab[self.kept]
        return scatter.centred(rows, how, np.sqrt(weights), 1 / scale), facts
