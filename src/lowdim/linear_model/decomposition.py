"""The SVD of a training set's X, from its moments if it is tall and from its rows if it is wide.

Least squares, ridge and principal-component regression differ only in how they weigh its terms.
"""

import abc
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg

from lowdim._config import settings
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.tall import ROUNDING, Sample, input_epsilon
from lowdim.passes.sweep import Blocks, Cost, blame_block, plan_sweep, require_memory, sweep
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


def _mean_and_error(sums: Array, rows: int) -> tuple[Array, Array]:
    """From the sums of w, w e and w e^2 over rows, the mean of e and its standard error."""
    with np.errstate(invalid="ignore"):
        mean = sums[1] / sums[0]
        return mean, np.sqrt((sums[2] / sums[0] - mean**2).clip(0) / max(rows - 1, 1))


def _error_sums(weights: Array, errors: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(
            [np.full(errors.shape[1], weights.sum()), weights @ errors, weights @ errors**2]
        )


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
        values, vectors = scipy.linalg.eigh(matrix.T, driver="evd", overwrite_a=True)
        values, vectors = values[::-1], vectors.T[::-1]
        self.total = float(values.sum())
        if len(live) and max(values[:terms][-1], 0) + ridge > 1e8 * ROUNDING * values[0]:
            kept = values > ROUNDING * values[0]
            self.singular, axes = np.sqrt(values[kept]), vectors[kept] / scale[live]
            self.projected = axes @ sample.scatter[live, p:] / self.singular[:, None]
        else:
            del matrix, vectors
            factor = sample.eliminated(np.empty(0)).factor if len(live) else sample.scatter[:0]
            left, self.singular, axes = np.linalg.svd(
                factor[:, live] / scale[live], full_matrices=False
            )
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
            sums = np.zeros((3, len(alphas)))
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
                sums += _error_sums(weights, squares)
            return sums

        with blas_threads(1):
            sums = sweep(
                data.joined, plan_sweep(data.joined, cost, "Leave-one-out"), lane, "errors"
            )
        data.n_passes += 1
        return _mean_and_error(np.sum(sums, axis=0), data.n)


class WideDecomposition(Decomposition):
    """By a QR factorisation of X', a slab of columns at a time, which does not square it."""

    def __init__(
        self, data: Dataset, weights: Array, fit_intercept: bool, standardize: bool
    ) -> None:
        self._data, self._rows = data, np.flatnonzero(weights)
        n = len(self._rows)
        if not n:
            raise ValueError("the sample weights must not all be zero")
        self._weights, self._roots = weights[self._rows], np.sqrt(weights[self._rows])
        self._fit_intercept, self._standardize = fit_intercept, standardize
        held = 8 * (8 * n * n + 4 * data.p)
        require_memory(2 * held + 2**20, f"A regression on {n:,} rows and {data.p:,} columns")
        self._slab_width = max((settings().memory // 2 - held // 2) // (48 * data.n), 1)
        self.x_mean, self._scale = np.zeros(data.p), np.ones(data.p)
        self.y_mean, y = self._centred(data.targets[self._rows])

        triangle: Any = np.zeros((0, n))
        self._only_slab = None
        for _, slab in self._slabs():
            triangle = np.linalg.qr(np.vstack([triangle, slab.T]), mode="r")
        self._only_slab = slab if slab.shape[1] == data.p else None
        # Centring uses up the direction of the weights' roots.
        others = scipy.linalg.null_space(self._roots[None]) if fit_intercept else np.eye(n)
        _, singular, axes = np.linalg.svd(triangle @ others)
        self._left = others @ axes.T
        self.total = float(singular @ singular)
        offset = self._weights.sum() * np.sum((self.x_mean / self._scale) ** 2)
        noise = (
            input_epsilon(data) ** 2 * (self.total + offset / n)
            + (4 * 2.0**-52) ** 2 * n * self.total
        )
        self.singular = singular[singular**2 > min(noise, 1e-10 * self.total)]
        self._y_terms = self._left.T @ (y * self._roots[:, None])
        self.projected = self._y_terms[: len(self.singular)]

    def _centred(self, values: Array) -> tuple[Array, Array]:
        """The mean that the model removes, and what is left."""
        mean = (
            _weighted_mean(values, self._weights)
            if self._fit_intercept
            else np.zeros(values.shape[1])
        )
        return mean, values - mean

    def _slabs(self) -> Iterator[tuple[slice, Array]]:
        """The weighted, centred and scaled columns."""
        data = self._data
        if self._only_slab is not None:
            yield slice(None), self._only_slab
            return
        data.n_passes += 1
        for start in range(0, data.p, self._slab_width):
            part = slice(start, start + self._slab_width)
            source = data.X.select(part)
            slab = np.empty(source.shape)
            for first, rows in source.blocks(max(2**20 // (source.row_bytes() + 1), 1)):
                slab[first : first + len(rows)] = rows
            kept = slab[self._rows]
            if not max(kept.max(), -kept.min()) < 1e150:
                blame_block(source, 0, slab, np.isin(np.arange(data.n), self._rows))
            self.x_mean[part], slab = self._centred(kept)
            if self._standardize:
                centred = (
                    slab if self._fit_intercept else kept - _weighted_mean(kept, self._weights)
                )
                deviations = np.sqrt(self._weights @ centred**2 / self._weights.sum())
                self._scale[part] = np.where(deviations > 0, deviations, 1.0)
                slab /= self._scale[part]
            slab *= self._roots[:, None]
            yield part, slab

    def _combine(self, terms: Array) -> Array:
        require_memory(32 * len(terms) * self._data.p, f"{len(terms):,} models of this width")
        duals = (terms / self.singular) @ self._left[:, : len(self.singular)].T
        coefs = np.empty((len(terms), self._data.p))
        for part, slab in self._slabs():
            coefs[:, part] = duals @ slab / self._scale[part]
        return coefs

    def leave_one_out(self, alphas: Array) -> tuple[Array, Array]:
        squares = np.zeros(self._left.shape[1])
        squares[: len(self.singular)] = self.singular**2
        if len(self.singular) < len(squares):  # the limit as the penalty goes to zero
            alphas = np.maximum(alphas, 1e-10 * self.singular[-1] ** 2 if len(self.singular) else 1)
        inverse = 1 / (squares[:, None] + alphas)
        residuals = np.einsum("ik,ka,kt->iat", self._left, inverse, self._y_terms, optimize=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = (residuals**2).mean(axis=2) / (self._left**2 @ inverse) ** 2
        return _mean_and_error(
            _error_sums(self._weights, errors / self._weights[:, None]), len(errors)
        )


def _weighted_mean(values: Array, weights: Array) -> Array:
    """About the heaviest row, so that a constant column's mean is exact."""
    origin = values[np.argmax(weights)]
    return origin + weights @ (values - origin) / weights.sum()
