"""The SVD of X with no more rows than columns, by a QR factorisation of X' in slabs of columns."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from lowdim._config import settings
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.decomposition import (
    Decomposition,
    error_sums,
    graded_svd,
    is_graded,
    mean_and_error,
)
from lowdim.linear_model.tall import input_epsilon
from lowdim.passes.sweep import blame_block, require_memory, return_freed_memory
from lowdim.sources.shard import Array

_MOST_REFINEMENTS = 20


class WideDecomposition(Decomposition):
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
        self._slab_width = max((settings().memory // 2 - held // 2) // (64 * data.n), 1)
        self.x_mean, self._scale = np.zeros(data.p), np.ones(data.p)
        self.y_mean, y = self._centred(data.targets[self._rows])

        self._norms = np.zeros(data.p)
        self._only_slab: Array | None = None
        # Centring uses up the direction of the weights' roots.
        others = scipy.linalg.null_space(self._roots[None]) if fit_intercept else np.eye(n)
        factor = self._triangle(np.ones(data.p)) @ others
        _, singular, axes = graded_svd(factor, self._norms)
        self._left, self.total = others @ axes.T, float(singular @ singular)
        rank = self._rank(singular, np.ones(data.p))
        if rank < len(singular) and is_graded(self._norms):  # large columns may hide small ones
            sizes = np.where(self._norms > 0, self._norms, 1.0)
            rank = self._rank(scipy.linalg.svdvals(self._triangle(sizes) @ others), sizes)
        self.singular = singular[:rank]
        self._y_terms = self._left.T @ (y * self._roots[:, None])
        self.projected = self._y_terms[: len(self.singular)]

    def _triangle(self, divisors: Array) -> Array:
        """A square R with R'R = X X', for the columns over `divisors`."""
        triangle = np.zeros((len(self._rows),) * 2)
        for part, slab in self._slabs():
            stack = np.vstack([triangle, (slab / divisors[part]).T])
            sizes = np.linalg.norm(stack, axis=1)
            if is_graded(sizes):  # small rows keep their accuracy only if the large ones go first
                stack = stack[np.argsort(-sizes)]
            triangle = np.asarray(np.linalg.qr(stack, mode="r"))
        return triangle

    def _rank(self, singular: Array, divisors: Array) -> int:
        """How many singular values stand above the rounding of the input and of the QR."""
        n, total = len(self._rows), singular @ singular
        offset = self._weights.sum() * np.sum((self.x_mean / self._scale / divisors) ** 2)
        noise = input_epsilon(self._data) ** 2 * (total + offset / n) + 2.0**-100 * n * total
        return int((singular**2 > min(noise, 1e-10 * total)).sum())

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
        return_freed_memory(data.X)
        for start in range(0, data.p, self._slab_width):
            part = slice(start, start + self._slab_width)
            source = data.X.select(part)
            slab = source.read(0, data.n)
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
            self._norms[part] = np.linalg.norm(slab, axis=0)
            if self._slab_width >= data.p:
                self._only_slab = slab
            yield part, slab

    def _combine(self, terms: Array) -> Array:
        """V' is S^-1 U'X, whose rounding can spoil the fit, so what it misses is added again."""
        left = self._left[:, : len(self.singular)]
        wanted = terms * self.singular  # the fitted values, along U
        missing, coefs = wanted, np.zeros((len(terms), self._data.p))
        sizes, miss = np.linalg.norm(wanted, axis=1) + 1e-300, np.inf
        for _ in range(_MOST_REFINEMENTS):
            duals, fitted = (
                (missing / self.singular / self.singular) @ left.T,
                np.zeros((len(terms), len(left))),
            )
            for part, slab in self._slabs():
                coefs[:, part] += duals @ slab
                fitted += coefs[:, part] @ slab.T
            missing = wanted - fitted @ left
            last, miss = miss, np.max(np.linalg.norm(missing, axis=1) / sizes)
            if miss <= 1e-10 or last / 2 < miss <= 1e-6 or miss > 1e40:
                break
        if not miss <= 1e-6:
            raise ValueError(
                "X is too ill-conditioned to solve with fewer rows than columns; its column sizes "
                f"run up to {self._norms.max():.1e}. Rescale them, or use standardize=True."
            )
        coefs /= self._scale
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
        return mean_and_error(error_sums(self._weights, errors / self._weights[:, None]))


def _weighted_mean(values: Array, weights: Array) -> Array:
    """About the heaviest row, so that a constant column's mean is exact."""
    origin = values[np.argmax(weights)]
    return origin + weights @ (values - origin) / weights.sum()
