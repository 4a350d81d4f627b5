"""The SVD of a training set's X, whether that is tall or wide.

Least squares, ridge and principal-component regression differ only in how they weigh its terms.
"""

import abc

import numpy as np
import scipy.linalg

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
