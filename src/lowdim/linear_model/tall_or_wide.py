"""The choice between the moments of tall data and passes over wide data."""

from typing import Any

from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.folds import Folds
from lowdim.linear_model.tall import NeedsExactMoments, Statistics, gather_statistics
from lowdim.passes.threads import solver_threads

Results = dict[str, Any]
# So few products cost no more in double-double than the checks that float64 needs.
_EXACT_PRODUCTS = 2**16


class TallOrWide:
    """Subclasses solve from moments, or from wide data, and return their attributes by name.

    `coef_` comes back as (targets, p) and `intercept_` as (targets,).
    """

    _prefers_exact = True  # whether ill-conditioning is this model's concern
    _wakes_blas_at = 2500  # columns, for a solve no dearer than a Cholesky factor

    def _is_tall(self, data: Dataset, folds: Folds) -> bool:
        return data.n > data.p + 1

    def _solve_tall(self, statistics: Statistics, data: Dataset | None) -> Results:
        """`data` is there for `fit`, and not for a stream."""
        raise NotImplementedError

    def _solve_wide(self, data: Dataset, folds: Folds) -> Results:
        raise NotImplementedError

    def _solve_by_shape(self, data: Dataset, folds: Folds) -> tuple[Results, Statistics | None]:
        """The results, and the moments if they came from those."""
        if not self._is_tall(data, folds):
            return self._solve_wide(data, folds), None
        exact = self._prefers_exact and data.n * (data.p**2 + 128) <= _EXACT_PRODUCTS
        with solver_threads(data.p, self._wakes_blas_at):
            try:
                statistics = gather_statistics(data, folds, exact)
                results = self._solve_tall(statistics._replace(can_be_redone=not exact), data)
                return results, statistics
            except NeedsExactMoments:
                del statistics  # the second sums are gathered outside the handler, with these gone
            statistics = gather_statistics(data, folds, exact=True)
            return self._solve_tall(statistics, data), statistics
