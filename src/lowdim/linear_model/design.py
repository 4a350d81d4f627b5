"""Wide X, dense or sparse, as working-set methods see it: a few columns, and products with all.

A design serves several problems at once, so that one pass over X advances them all.
"""

import abc
from typing import Any

import numpy as np

from lowdim._config import settings
from lowdim.linear_model.dataset import Dataset, centre_targets
from lowdim.linear_model.subproblem import OnDenseColumns, Options, Subproblem
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

THREAD_ENTRIES = 2**18


class Problem:
    """One target on one training set, whose weights sum to 1."""

    # A design fills these in.
    x_mean: Array
    x_offset: Array  # the mean less the design's shift, with no rounding from their size
    columns: Array
    gradient: Array  # at zero coefficients

    def __init__(self, weights: Array, y: Array, fit_intercept: bool) -> None:
        self.y_mean, y = centre_targets(y, weights, fit_intercept)
        self.weights = weights / weights.sum()
        self.roots = np.sqrt(self.weights)
        self.y = y * self.roots
        self.y_squared = float(self.y @ self.y)


Restriction = tuple[Problem, Array]  # a problem, and its working set


class Design(abc.ABC):
    needs_gram_room = True  # whether working sets should stay small enough for a Gram matrix
    row_cost: float  # of a product with one row, in dense entries

    def __init__(self, data: Dataset, options: Options, team: Team) -> None:
        self.data, self.options, self.team = data, options, team

    @abc.abstractmethod
    def describe(self, problems: list[Problem]) -> None:
        """Find each problem's column means and norms, and its gradient at zero."""

    @abc.abstractmethod
    def restrict(
        self, wanted: list[Restriction], exact: list[bool], memory: int
    ) -> list[Subproblem]:
        """Each problem on its working set, in `memory` bytes; on a Gram matrix if `exact`."""

    @abc.abstractmethod
    def gradients(self, wanted: list[Restriction], coefs: list[Array]) -> tuple[Array, Array]:
        """For each row of each problem's `coefs`, X'r over all columns, and r'r.

        `wanted` is that of the last call of `restrict`.
        """

    def on_all_columns(self, problem: Problem) -> OnDenseColumns | None:
        """The whole problem, for coordinate descent, if it is small enough for that to pay."""
        return None

    def _add_gram(self, gram: Array, values: Array, is_first: bool) -> None:
        n, size = values.shape
        if n > 8 * size:  # by stretches of rows
            pieces = np.array_split(values, settings().thread_count())
            total = sum(
                self.team.map(lambda piece: piece.T @ piece, pieces, values.size > THREAD_ENTRIES)
            )
            gram[...] = total if is_first else gram + total
            return

        def panel(top: int) -> None:
            rows, rest = slice(top, top + 128), slice(top, None)
            product = values[:, rows].T @ values[:, rest]
            gram[rows, rest] = product if is_first else gram[rows, rest] + product
            gram[top + 128 :, rows] = gram[rows, top + 128 :].T

        self.team.map(panel, range(0, size, 128), n * size * size > 2e7)

    def _fill_in(
        self, problem: Problem, shift: Any, sums: Array, squares: Array, products: Array
    ) -> None:
        """From the weighted sums of x - shift, of its square, and of its product with y."""
        variances = squares - sums**2
        variances[variances <= 1e-13 * squares] = 0
        mean, deviations = shift + sums, np.sqrt(variances)
        if self.options.fit_intercept:
            problem.x_mean, problem.x_offset, norms = mean, sums, deviations
            problem.gradient = products - sums * (problem.roots @ problem.y)
        else:
            problem.x_mean = problem.x_offset = np.zeros(len(mean))
            norms = np.sqrt(variances + mean**2)
            problem.gradient = products + shift * (problem.roots @ problem.y)
        problem.columns = self.options.columns(norms, np.where(deviations > 0, deviations, 1.0))


def gram_bytes(size: int) -> int:
    return 16 * size * size
