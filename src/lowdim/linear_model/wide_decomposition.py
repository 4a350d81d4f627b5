"""The SVD of X with no more rows than columns.

It comes from X X' if that is well conditioned, and otherwise from a QR factorisation of X'.
"""

import functools

import numpy as np
import scipy.linalg

from lowdim.linear_model.decomposition import (
    Decomposition,
    error_sums,
    graded_svd,
    is_graded,
    mean_and_error,
)
from lowdim.linear_model.wide_rows import Slabs, WideRows
from lowdim.passes.slabs import add_to, side_by_side
from lowdim.sources.shard import Array, epsilon_of

_MOST_REFINEMENTS = 20
_MOST_CONDITION = 3e6  # of X X', for its eigenvalues to serve


class WideDecomposition(Decomposition):
    def __init__(self, rows: WideRows, try_gram: bool = True) -> None:
        self._rows, self.x_mean, self.y_mean = rows, rows.x_mean, rows.y_mean
        if not (try_gram and rows.n > 16 and self._from_gram()):
            self._from_triangle()
        self._y_terms = self._left.T @ rows.y
        self.projected = self._y_terms[: len(self.singular)]

    def _from_gram(self) -> bool:
        rows, gram = self._rows, self._rows.gram()
        if rows.fit_intercept:  # makes the direction that centring uses up the last eigenvector
            share = 2 * gram.trace() / rows.weights.sum()
            scipy.linalg.blas.dsyr(share, rows.roots, a=gram, overwrite_a=True)
        values, vectors = scipy.linalg.eigh(gram, lower=False, driver="evd", overwrite_a=True)
        if not values[0] * _MOST_CONDITION > values[-1]:
            return False
        kept = slice(rows.n - 1 - rows.fit_intercept, None, -1)
        self._left, self.total = vectors[:, kept].copy(), float(values[kept].sum())
        self.singular = np.sqrt(values[kept])
        return True

    def _from_triangle(self) -> None:
        rows = self._rows
        ones, norms, others = np.ones(len(self.x_mean)), rows.norms, np.eye(rows.n)
        if rows.fit_intercept:  # centring uses up the direction that this reflection puts first
            axis = rows.roots / np.linalg.norm(rows.roots) + others[0]
            others = others[:, 1:] - np.outer(axis, axis[1:] / axis[0])
        _, singular, axes = graded_svd(self._triangle(ones) @ others, norms)
        self._left, self.total = others @ axes.T, float(singular @ singular)
        rank = self._rank(singular, ones)
        if rank < len(singular) and is_graded(norms):  # large columns may hide small ones
            sizes = np.where(norms > 0, norms, 1.0)
            rank = self._rank(scipy.linalg.svdvals(self._triangle(sizes) @ others), sizes)
        self.singular = singular[:rank]

    def _triangle(self, divisors: Array) -> Array:
        """A square R with R'R = X X', for the columns over `divisors`."""
        n = self._rows.n

        def lane(slabs: Slabs) -> Array:
            triangle = np.zeros((n, n))
            for part, slab in slabs:
                triangle = _triangle_of(triangle, (slab / divisors[part]).T)
            return triangle

        return self._rows.fold(lane, _triangle_of, "QR")

    def _rank(self, singular: Array, divisors: Array) -> int:
        """How many singular values stand above the rounding of the input and of the QR."""
        rows, n, total = self._rows, self._rows.n, singular @ singular
        offset = rows.weights.sum() * np.sum((self.x_mean / rows.scale / divisors) ** 2)
        noise = epsilon_of(rows.data.dtype) ** 2 * (total + offset / n) + 2.0**-100 * n * total
        return int((singular**2 > min(noise, 1e-10 * total)).sum())

    def _combine(self, terms: Array) -> Array:
        """V' is S^-1 U'X, whose rounding can spoil the fit, so what it misses is added again."""
        left = self._left[:, : len(self.singular)]
        wanted = terms * self.singular  # the fitted values, along U
        missing, steps = wanted, []
        sizes, miss = np.linalg.norm(wanted, axis=1) + 1e-300, np.inf
        for _ in range(_MOST_REFINEMENTS):
            steps.append((missing / self.singular / self.singular) @ left.T)
            coefs, fitted = self._rows.fold(
                functools.partial(_coefs_and_fit, steps), _join, "coefs"
            )
            missing = wanted - fitted @ left
            last, miss = miss, np.max(np.linalg.norm(missing, axis=1) / sizes)
            if miss <= 1e-10 or last / 2 < miss <= 1e-6 or miss > 1e40:
                break
        if not miss <= 1e-6:
            raise ValueError(
                "X is too ill-conditioned to solve with fewer rows than columns; its column sizes "
                f"run up to {self._rows.norms.max():.1e}. Rescale them, or use standardize=True."
            )
        coefs /= self._rows.scale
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
        weights = self._rows.weights
        return mean_and_error(error_sums(weights, errors / weights[:, None]))


def _triangle_of(upper: Array, lower: Array) -> Array:
    stack = np.vstack([upper, lower])
    sizes = np.linalg.norm(stack, axis=1)
    if is_graded(sizes):  # small rows keep their accuracy only if the large ones go first
        stack = stack[np.argsort(-sizes)]
    return np.asarray(np.linalg.qr(stack, mode="r"))


def _coefs_and_fit(steps: list[Array], slabs: Slabs) -> tuple[Array, Array]:
    """The steps are not added up first, since rounding would lose the later ones."""
    parts, fitted = [], np.zeros(steps[0].shape)
    for _, slab in slabs:
        parts.append(functools.reduce(add_to, (duals @ slab for duals in steps)))
        fitted += parts[-1] @ slab.T
    return np.hstack(parts), fitted


def _join(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
    return side_by_side(earlier[0], later[0]), add_to(earlier[1], later[1])
