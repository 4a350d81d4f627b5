"""Least squares, plain or with one ridge penalty."""

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from lowdim.linear_model.base import LinearModel, Results
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.folds import Folds
from lowdim.linear_model.inference import Inference, infer
from lowdim.linear_model.tall import Elimination, Sample, Statistics
from lowdim.linear_model.wide_decomposition import WideDecomposition
from lowdim.passes.threads import solver_threads
from lowdim.sources.shard import Array

# Float64 normal equations lose the digits of their condition number: at most this many.
_MOST_CONDITION = 1e5


class LinearRegression(LinearModel):
    """Least squares for one or several targets, on data of any length.

    Ill-conditioned data is summed and solved in double-double arithmetic, which is more accurate
    than a QR factorisation. Dependent columns give the solution of least norm.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int
        The rank of the centred X.
    n_passes_ : int
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        missing: str = "error",
        missing_value: float | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.missing_value = missing_value

    @property
    def inference_(self) -> Inference | None:
        """The standard errors and tests that `summary` prints, such as `.coef_se` and `.coef_p`.

        None with a penalty, or with too few rows.
        """
        self._check_fitted()
        return infer(self)

    def _penalty(self) -> tuple[float, bool]:
        return 0.0, False

    def _solve_tall(self, statistics: Statistics, data: Dataset | None) -> Results:
        return solve_ridge(statistics.whole(self.fit_intercept), *self._penalty())

    def _solve_wide(self, data: Dataset, folds: Folds) -> Results:
        alpha, standardize = self._penalty()
        with solver_threads(data.n):
            svd = WideDecomposition(data, data.row_weights, self.fit_intercept, standardize)
            return solve_wide_ridge(svd, alpha)


class Ridge(LinearRegression):
    """Minimise `|y - X b|^2 + alpha |b|^2`, as `LinearRegression` does without the penalty.

    With `standardize`, the penalty applies to columns of unit deviation (ddof=0). Coefficients
    come back in the data's units.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        missing: str = "error",
        missing_value: float | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.missing = missing
        self.missing_value = missing_value

    def _penalty(self) -> tuple[float, bool]:
        return float(self.alpha), self.standardize


def solve_wide_ridge(svd: WideDecomposition, alpha: float) -> Results:
    coefs, intercepts = svd.models(svd.ridge_shares(np.array([alpha])))
    return {"coef_": coefs[0], "intercept_": intercepts[0]} | _rank(alpha, len(svd.singular))


def _rank(alpha: float, rank: int) -> Results:
    return {} if alpha else {"rank_": rank}


def solve_ridge(sample: Sample, alpha: float, standardize: bool) -> Results:
    p, scale = sample.p, sample.scale(standardize)
    ridge = alpha * scale**2
    if not (sample.is_exact and p <= 200) and (solved := _by_cholesky(sample, ridge)):
        coef, rank = solved
        return {"coef_": coef, "intercept_": sample.intercepts(coef)} | _rank(alpha, rank)

    reduced = sample.eliminated(ridge)
    if len(reduced.pivots) == p:
        results = {"coef_": reduced.table[:p, p:].T.copy(), "intercept_": reduced.table[-1, p:]}
        return results | _rank(alpha, p)
    coef = np.zeros((p, len(sample.mean) - p))
    coef[reduced.pivots] = reduced.table[reduced.pivots, p:]
    slide = _slide_to_least_norm(sample, reduced, coef, scale)
    results = {
        "coef_": (coef - slide).T.copy(),
        "intercept_": reduced.table[-1, p:] + sample.mean[:p] @ slide,
    }
    return results | _rank(alpha, len(reduced.pivots))


def _slide_to_least_norm(sample: Sample, reduced: Elimination, coef: Array, scale: Array) -> Array:
    """The part of `coef` that lies along the dependences among the columns."""
    p, pivots, squares = sample.p, reduced.pivots, sample.scatter.diagonal()
    dependent = np.setdiff1d(np.flatnonzero(squares[:p]), pivots)
    if not len(dependent):
        return np.zeros_like(coef)
    null, noise = np.zeros((p, len(dependent))), reduced.floor[dependent]
    null[pivots] = -reduced.table[np.ix_(pivots, dependent)]
    # A small column's share in a large one's rounding is no part of the dependence.
    null[null**2 * squares[:p, None] <= 100 * noise] = 0
    null[dependent] = np.eye(len(dependent))
    axes, triangle = np.linalg.qr(null * scale[:, None])
    amounts = scipy.linalg.solve_triangular(triangle, axes.T @ (coef * scale[:, None]))
    harm = ((reduced.factor[:, :p] @ null @ amounts) ** 2).sum(axis=0) + noise @ amounts**2
    return null @ amounts * (harm <= 1e-3 * squares[p:])  # the fit comes before the norm


def _by_cholesky(sample: Sample, ridge: Array) -> tuple[Array, int] | None:
    """The coefficients and the rank, if the scaled normal equations are well conditioned."""
    p, scatter = sample.p, sample.scatter
    live = np.flatnonzero(scatter.diagonal()[:p])
    coef = np.zeros((len(scatter) - p, p))
    if not len(live):
        return coef, 0
    sizes = np.sqrt(scatter.diagonal()[live] + ridge[live])
    matrix = scatter[np.ix_(live, live)] / np.outer(sizes, sizes)
    np.fill_diagonal(matrix, 1)
    norm = abs(matrix).sum(axis=0).max()
    factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
    if failed or lapack.dpocon(factor, norm)[0] * _MOST_CONDITION < 1:
        return None
    coef[:, live] = lapack.dpotrs(factor, scatter[live, p:] / sizes[:, None])[0].T / sizes
    return coef, len(live)
