"""The SVD of a training set's X, and how to find it from the moments of tall data.

Least squares, ridge and principal-component regression differ only in how they weigh its terms.
"""

import abc
import operator

import numpy as np
import scipy.linalg

from lowdim.linalg.top import leading_eigenpairs
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.tall import ROUNDING, Sample
from lowdim.passes.sweep import Blocks, Cost, fold, plan_sweep
from lowdim.passes.threads import blas_threads
from lowdim.sources.shard import Array


class Decomposition(abc.ABC):
    """Of the weighted, centred and scaled X = U S V', without the terms that are only rounding."""

    singular: Array
    projected: Array  # U'y: terms by targets
    total: float  # the sum of all squared singular values
    x_mean: Array
    y_mean: Array

    @abc.abstractmethod
    def _combine(self, terms: Array) -> Array:
        """`terms @ V'`, in the data's units."""

    @abc.abstractmethod
    def leave_one_out(self, alphas: Array) -> tuple[Array, Array]:
        """For each ridge penalty, the mean squared error of leaving out one row, and its spread."""

    def models(self, shares: Array) -> tuple[Array, Array]:
        """The coefficients and intercepts that keep these shares (models, terms) of each term."""
        terms = (shares / self.singular)[:, None] * self.projected.T
        models, targets, rank = terms.shape
        coefs = self._combine(terms.reshape(models * targets, rank)).reshape(models, targets, -1)
        return coefs, self.y_mean - coefs @ self.x_mean

    def ridge_shares(self, alphas: Array) -> Array:
        return self.singular**2 / (self.singular**2 + alphas[:, None])


def error_sums(weights: Array, errors: Array) -> Array:
    """For each column of `errors`: the count of rows, and their sums of w, w e and w e^2."""
    ones = np.ones(errors.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(
            [len(errors) * ones, weights.sum() * ones, weights @ errors, weights @ errors**2]
        )


def mean_and_error(sums: Array) -> tuple[Array, Array]:
    """From `error_sums`, the mean error and its standard error."""
    rows, weight, first, second = sums
    with np.errstate(invalid="ignore"):
        mean = first / weight
        return mean, np.sqrt((second / weight - mean**2).clip(0) / np.maximum(rows - 1, 1))


def is_graded(sizes: Array) -> bool:
    return bool(sizes.max(initial=0) > 1e4 * sizes[sizes > 0].min(initial=np.inf))


def graded_svd(matrix: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """A thin SVD. If the data's columns differ much in size, by Jacobi, which keeps small terms."""
    if not matrix.size or not is_graded(sizes):
        return np.linalg.svd(matrix, full_matrices=False)
    if len(matrix) < matrix.shape[1]:
        right, singular, left = graded_svd(matrix.T, sizes)
        return left.T, singular, right.T
    singular, left, right, work, _, failed = scipy.linalg.lapack.dgejsv(
        matrix, joba=2, jobr=0, jobp=0
    )
    if failed:
        raise np.linalg.LinAlgError("the SVD did not converge")
    return left, singular * (work[0] / work[1]), right.T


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
