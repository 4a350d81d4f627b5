"""The SVD of tall X, from its moments."""

import operator

import numpy as np

from lowdim.linalg.top import leading_eigenpairs
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.decomposition import Decomposition, error_sums, graded_svd, mean_and_error
from lowdim.linear_model.tall import ROUNDING, Sample
from lowdim.passes.sweep import Blocks, Cost, fold, plan_sweep
from lowdim.passes.threads import blas_threads
from lowdim.sources.shard import Array


class TallDecomposition(Decomposition):
    def __init__(
        self,
        sample: Sample,
        standardize: bool,
        data: Dataset | None,
        ridge: float = 0,
        terms: int | None = None,
    ) -> None:
        """Accurate for penalties from `ridge` up, or for the first `terms` terms."""
        p, scale = sample.p, sample.scale(standardize)
        self._sample, self._data = sample, data
        self.x_mean, self.y_mean = sample.mean[:p], sample.mean[p:]
        live = np.flatnonzero(sample.scatter.diagonal()[:p])
        matrix = sample.scatter[np.ix_(live, live)] / np.outer(scale[live], scale[live])
        self.total = float(matrix.trace())
        values, vectors = leading_eigenpairs(matrix, min(terms or p, len(live)))
        if len(live) and max(values[:terms][-1], 0) + ridge > 1e8 * ROUNDING * values[0]:
            kept = values > ROUNDING * values[0]
            self.singular, axes = np.sqrt(values[kept]), vectors[kept] / scale[live]
            self.projected = axes @ sample.scatter[live, p:] / self.singular[:, None]
        else:
            del matrix, vectors
            factor = sample.eliminated(np.empty(0)).factor if len(live) else sample.scatter[:0]
            scaled = factor[:, live] / scale[live]
            left, self.singular, axes = graded_svd(scaled, np.linalg.norm(scaled, axis=0))
            self.projected, axes = left.T @ factor[:, p:], axes / scale[live]
        self._axes = np.zeros((len(axes), p))
        self._axes[:, live] = axes

    def _combine(self, terms: Array) -> Array:
        return terms @ self._axes

    def leave_one_out(self, alphas: Array) -> tuple[Array, Array]:
        data, p, t = self._data, len(self.x_mean), len(self.y_mean)
        assert data is not None
        inverse = 1 / (self.singular[:, None] ** 2 + alphas)
        fits = (inverse[:, :, None] * (self.singular[:, None] * self.projected)[:, None]).reshape(
            len(inverse), len(alphas) * t
        )
        base = 1 / self._sample.weight if self._sample.has_intercept else 0.0
        row_bytes = 8 * (3 * p + 4 * len(alphas) * (t + 1))
        cost = Cost(
            p * (p + len(alphas) * (t + 1)),
            row_bytes=row_bytes,
            shared_bytes=40 * p * p,
            block_rows=480,
        )

        def lane(blocks: Blocks) -> Array:
            sums = np.zeros((4, len(alphas)))
            for first, rows in blocks:
                weights = data.weights.block(first, len(rows))
                if len(weights):
                    rows, weights = rows[weights > 0], weights[weights > 0]
                else:
                    weights = np.ones(len(rows))
                scores = (rows[:, :p] - self.x_mean) @ self._axes.T
                errors = (rows[:, None, p:] - self.y_mean) - (scores @ fits).reshape(
                    len(rows), len(alphas), t
                )
                free = 1 - weights[:, None] * (base + np.square(scores, out=scores) @ inverse)
                # A row that decides its own fit has no leave-one-out error that can be trusted.
                squares = (errors**2).mean(axis=2) / np.where(free > 1e-10, free, np.nan) ** 2
                sums += error_sums(weights, squares)
            return sums

        with blas_threads(1):
            plan = plan_sweep(data.joined, cost, "Leave-one-out")
            sums = fold(data.joined, plan, lane, operator.add, "errors")
        data.n_passes += 1
        return mean_and_error(sums)
