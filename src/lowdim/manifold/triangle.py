"""A matrix of distances kept as one triangle, and its classical scaling."""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lowdim._config import settings
from lowdim.kernels import panels
from lowdim.kernels._signs import fix_signs
from lowdim.kernels.panels import WIDTH
from lowdim.kernels.tiles import aligned_zeros
from lowdim.linalg import ConvergenceWarning
from lowdim.linalg.lanczos import Goal
from lowdim.linalg.operators import Operator
from lowdim.linalg.top import find_ritz_pairs
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

_THREAD_ENTRIES = 2e5  # fewer do not repay a hand-over between threads
_TOL, _FLOOR, _MAX_ITER = 1e-10, 2e-13, 10_000
_NULL = 1e-12  # an eigenvalue below this share of the matrix's norm is rounding
SIGN_TIE = 1e-9


class Scaling(NamedTuple):
    """Coordinates, as rows, and the map `weights @ distances**2 + offset` that gives them."""

    coordinates: Array
    weights: Array
    offset: Array
    mean_squares: Array  # of each point's distances


class Triangle:
    """The layout is that of `kernels/panels.py`."""

    def __init__(self, size: int) -> None:
        self.size, self.firsts = size, range(0, size, WIDTH)
        self._padded = len(self.firsts) * WIDTH
        self.entries = aligned_zeros(_rows_before(self._padded) * WIDTH, np.float64)
        self.entries = self.entries.reshape(-1, WIDTH)

    @staticmethod
    def memory(size: int, n_components: int) -> int:
        """The bytes for the triangle and for its scaling."""
        padded = -(-size // WIDTH) * WIDTH
        vectors = min(8 * n_components + 60, 5 * size)
        vectors += settings().thread_count() * min(n_components + 2, size)
        return 8 * (_rows_before(padded) * WIDTH + vectors * padded)

    def panel(self, first: int) -> Array:
        start = _rows_before(first)
        return self.entries[start : start + min(first + WIDTH, self.size)]

    def squared_product(self, team: Team, x: Array) -> Array:
        """`x @ D**2`, where the square is taken entry by entry."""
        x = self._pad(x)

        def add(first: int, y: Array) -> None:
            panels.add_squared_product(self.panel(first), first, x, y, first)

        return self._sum(team, x.shape, add)[:, : self.size]

    def scale(self, team: Team, n_components: int) -> Scaling:
        """Classical scaling, from the algebraically largest eigenvalues of -J D**2 J / 2."""
        goal = Goal(n_components, False, _TOL, _FLOOR, _MAX_ITER)
        no_guesses, random = np.empty((0, self.size)), np.random.default_rng(0)
        ritz = find_ritz_pairs(_InnerProducts(self, team), goal, "auto", no_guesses, random)
        if ritz.n_iter >= _MAX_ITER:
            message = f"the eigensolver had not converged after {_MAX_ITER:,} products"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        vectors = _centred(ritz.vectors)
        fix_signs(vectors, SIGN_TIE)
        is_real = ritz.values[:, None] > _NULL * ritz.norm
        roots = np.sqrt(np.where(is_real, ritz.values[:, None], 1))
        weights = np.where(is_real, vectors / roots / -2, 0)
        means = self.squared_product(team, np.ones((1, self.size)))[0] / self.size
        return Scaling(np.where(is_real, vectors * roots, 0), weights, -weights @ means, means)

    def misfit(self, team: Team, coordinates: Array, scaling: Scaling) -> tuple[Array, float]:
        """The residual variance of `coordinates` by dimension, and the error of `scaling`."""
        n, padded = self.size, self._pad(coordinates)
        numbers = np.arange(self._padded, dtype=np.float64)
        numbers[n:] = -1

        def add(first: int, sums: Array) -> None:
            part = np.zeros(sums.shape)  # short sums keep rounding small
            panels.add_fit_sums(self.panel(first), first, padded, numbers[first:], part)
            sums += part

        sums = self._sum(team, (3 * len(padded) + 3, WIDTH), add).sum(axis=1)
        means = sums / (n * (n - 1) / 2)
        (d, dd, _), (e, ee, de) = means[:3], means[3:].reshape(-1, 3).T
        varies, also_varies = dd - d * d > _NULL * dd, ee - e * e > _NULL * ee
        spreads = np.where(varies & also_varies, (dd - d * d) * (ee - e * e), np.inf)
        # Equal distances have no correlation: they are matched by equal ones, or not at all.
        residual = np.where(varies | also_varies, 1 - (de - d * e) ** 2 / spreads, 0)

        rows = scaling.mean_squares
        squared_norm = (2 * sums[2] - 2 * n * (rows @ rows) + rows.sum() ** 2) / 4
        kept = ((scaling.coordinates**2).sum(axis=1) ** 2).sum()
        return residual.clip(0, 1), float(np.sqrt(max(squared_norm - kept, 0)) / n)

    def _pad(self, rows: Array) -> Array:
        padded = aligned_zeros(len(rows) * self._padded, np.float64).reshape(len(rows), -1)
        padded[:, : self.size] = rows
        return padded

    def _sum(self, team: Team, shape: tuple[int, ...], add: Callable[[int, Array], None]) -> Array:
        """Call `add(first, total)` on each panel."""
        count = int(min(max(self.entries.size / _THREAD_ENTRIES, 1), settings().thread_count()))

        def lane(firsts: Iterator[int]) -> Array:
            total = np.zeros(shape)
            for first in firsts:
                add(first, total)
            return total

        return np.sum(team.deal(count, self.firsts, lane), axis=0)


def _rows_before(first: int) -> int:
    return first * (first // WIDTH + 1) // 2


def _centred(rows: Array) -> Array:
    return rows - rows.mean(axis=1, keepdims=True)


class _InnerProducts(Operator):
    """-J D**2 J / 2, where J subtracts the mean. It is never formed."""

    dtype = np.dtype(np.float64)
    free_width = 2

    def __init__(self, distances: Triangle, team: Team) -> None:
        self._distances, self.size, self.team = distances, distances.size, team

    def multiply(self, x: Array, out: Array) -> None:
        out[...] = _centred(self._distances.squared_product(self.team, _centred(x))) / -2

    def _fault(self) -> Exception:
        return ValueError("the squared distances overflow float64; scale them down")
