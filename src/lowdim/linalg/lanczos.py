"""Block Lanczos with full reorthogonalisation and thick restarts.

See Wu and Simon, "Thick-restart Lanczos method for large symmetric eigenvalue problems" (2000).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lowdim.linalg.basis import combine, orthonormalize_last
from lowdim.linalg.operators import Product
from lowdim.sources.shard import Array

_CALL_WORK = 2e5  # Python's share of a step, in multiply-adds


class Goal(NamedTuple):
    k: int
    by_magnitude: bool
    tol: float
    floor: float  # a residual of this share of the matrix's norm is rounding
    max_iter: int

    def order(self, values: Array) -> Array:
        """Indices from the most wanted value on. A positive one wins a tie in magnitude."""
        merit = abs(values) * (1 + self.floor * np.sign(values)) if self.by_magnitude else values
        return np.argsort(-merit, kind="stable")

    def allowed(self, values: Array, norm: float) -> Array:
        return self.tol * abs(values) + self.floor * norm


class Ritz(NamedTuple):
    values: Array
    vectors: Array  # rows
    norm: float  # the largest magnitude seen, which estimates the matrix's norm
    n_iter: int
    is_complete: bool = True  # False if a repeated value may have copies that were not sought


class Krylov:
    """An orthonormal basis V and the matrix T = V A V', grown a block at a time."""

    def __init__(
        self, operator: Product, start: Array, capacity: int, random: np.random.Generator
    ) -> None:
        self._operator, self._random = operator, random
        self.width, self.count, self.capacity = len(start), 0, capacity
        self._vectors = np.empty((capacity + self.width, operator.size))
        self._projected = np.zeros((capacity, capacity))
        self._vectors[: self.width] = start
        orthonormalize_last(operator.team, self._vectors[: self.width], self.width, random)
        self._restarted = False
        self.n_iter = 0
        self.asymmetry = 0.0  # the largest seen in T, which measures the products' rounding

    @property
    def is_full(self) -> bool:
        return self.count + self.width > self.capacity

    def grow(self) -> None:
        old, new, width = self.count, self.count + self.width, self.width
        self._operator.multiply(self._vectors[old:new], self._vectors[new : new + width])
        recent = 0 if self._restarted else 2 * width
        coefficients = orthonormalize_last(
            self._operator.team, self._vectors[: new + width], width, self._random, recent
        )
        self._projected[old:new, :new], self._leak = coefficients[:, :new], coefficients[:, new:]
        self.count, self._restarted, self.n_iter = new, False, self.n_iter + 1
        corner = coefficients[:, old:new]
        self.asymmetry = max(self.asymmetry, abs(corner - corner.T).max())

    def ritz(self) -> tuple[Array, Array, Array]:
        """Ascending Ritz values, their vectors' coordinates as rows, and their residuals."""
        values, columns = np.linalg.eigh(self._projected[: self.count, : self.count], "L")
        residuals = np.linalg.norm(columns[-self.width :].T @ self._leak, axis=1)
        return values, columns.T, residuals

    def restart(self, values: Array, coordinates: Array) -> Array:
        """Shrink the basis to these Ritz pairs, and return their vectors."""
        kept, vectors = len(values), self._vectors
        combine(self._operator.team, coordinates, vectors[: self.count], vectors[:kept])
        vectors[kept : kept + self.width] = vectors[self.count : self.count + self.width]
        self._projected[:kept, :kept] = np.diag(values)
        self.count, self._restarted = kept, True
        return vectors[:kept]

    def steps(
        self, k: int, rank: Callable[[Array], Array], max_iter: int, work: float = 0
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Grow and restart for ever, and now and then yield `ritz`, in the order that `rank` gives.

        `work` is what a product costs beyond a sweep over the basis, for each entry of a vector.
        """
        next_check = 0
        while True:
            self.grow()
            if self.count < k or not (self.is_full or self.n_iter >= min(next_check, max_iter)):
                continue
            # Checks cost time, and so do the steps taken after convergence. This balances the two.
            step_cost = _CALL_WORK + self.width * self._operator.size * (self.count + work)
            check_cost = _CALL_WORK + 500 * self.count**2 + 2 * self.count**3
            next_check = self.n_iter + int((self.n_iter * check_cost / step_cost) ** 0.5)
            values, coordinates, residuals = self.ritz()
            order = rank(values)
            yield values[order], coordinates[order], residuals[order]
            if self.is_full:
                kept = order[: min(k + (self.capacity - k) * 2 // 5, self.capacity - self.width)]
                self.restart(values[kept], coordinates[kept])


def lanczos(
    operator: Product, goal: Goal, start: Array, capacity: int, random: np.random.Generator
) -> Ritz:
    """The wanted Ritz pairs. A repeated eigenvalue is found at most `len(start)` times."""
    krylov, k, norm = Krylov(operator, start, capacity, random), goal.k, 0.0

    def rank(values: Array) -> Array:
        order = goal.order(values)
        return _with_both_ends(order, k) if goal.by_magnitude else order

    for values, coordinates, residuals in krylov.steps(k, rank, goal.max_iter, operator.work):
        norm = max(norm, abs(values).max())
        settled = residuals <= 0.9 * goal.allowed(values, norm) - 0.8 * goal.floor * norm
        done = settled[:k].all()
        if goal.by_magnitude:
            # An end of the spectrum that is still moving could yet overtake the last value.
            ends = [values.argmin(), values.argmax()]
            done &= (settled | (abs(values) + residuals < abs(values[k - 1])))[ends].all()
        if done or krylov.n_iter >= goal.max_iter:
            vectors = krylov.restart(values[:k], coordinates[:k]).copy()
            break
    return Ritz(values[:k], vectors, norm, krylov.n_iter)


def _with_both_ends(order: Array, k: int) -> Array:
    """Move the extreme Ritz values up behind the wanted ones, so that restarts keep them."""
    is_end = (order[k:] == 0) | (order[k:] == len(order) - 1)
    return np.concatenate([order[:k], order[k:][is_end], order[k:][~is_end]])
