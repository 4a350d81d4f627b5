"""Least squares, plain or with one ridge penalty."""

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from lowdim.linear_model.base import LinearModel
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.folds import Folds
from lowdim.linear_model.inference import Inference, infer
from lowdim.linear_model.tall import Elimination, Sample, Statistics
from lowdim.linear_model.tall_or_wide import Results
from lowdim.linear_model.wide_decomposition import WideDecomposition
from lowdim.linear_model.wide_rows import WideRows
from lowdim.passes.slabs import add_to, side_by_side
from lowdim.passes.sweep import Blocks, Cost, fold, plan_sweep
from lowdim.passes.threads import blas_threads, solver_threads
from lowdim.sources.shard import Array

# Float64 normal equations lose the digits of their condition number: at most this many.
_MOST_CONDITION = 1e5
_MOST_REFINED_CONDITION, _REFINED_COLUMNS = 1e11, 50
_FAINT_PIVOT = 1e-18  # a smaller share of a column's squares has under 14 digits in double-double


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
        return solve_ridge(statistics.whole(self.fit_intercept), *self._penalty(), data)

    def _solve_wide(self, data: Dataset, folds: Folds) -> Results:
        alpha, standardize = self._penalty()
        with solver_threads(data.n):
            rows = WideRows(data, data.row_weights, self.fit_intercept, standardize)
            return _by_dual_cholesky(rows, alpha) or solve_wide_ridge(
                WideDecomposition(rows, try_gram=False), alpha
            )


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


def solve_ridge(
    sample: Sample, alpha: float, standardize: bool, data: Dataset | None = None
) -> Results:
    """`data` holds the rows of `sample`, if they can be read again."""
    p, scale = sample.p, sample.scale(standardize)
    ridge = alpha * scale**2
    if not (sample.is_exact and p <= 200) and (solved := _by_cholesky(sample, ridge, data)):
        coef, rank = solved
        return {"coef_": coef, "intercept_": sample.intercepts(coef)} | _rank(alpha, rank)

    reduced = sample.eliminated(ridge)
    # A penalty that is all but lost in the sums cannot share a fit among dependent columns.
    is_faint = alpha > 0 and sample.last_pivot_share(reduced) < _FAINT_PIVOT
    if len(reduced.pivots) == p and not is_faint:
        results = {"coef_": reduced.table[:p, p:].T.copy(), "intercept_": reduced.table[-1, p:]}
        return results | _rank(alpha, p)
    coef = np.zeros((p, len(sample.mean) - p))
    coef[reduced.pivots] = reduced.table[reduced.pivots, p:]
    unpenalised = sample.eliminated(np.empty(0)) if is_faint else reduced
    slide = _slide_to_least_norm(sample, unpenalised, coef, scale)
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


def _factor(matrix: Array, norm: float) -> tuple[Array, float]:
    """From the upper triangle, the Cholesky factor in its place, and the condition number."""
    factor, failed = lapack.dpotrf(matrix, overwrite_a=True, clean=False)
    return factor, np.inf if failed else 1 / max(lapack.dpocon(factor, norm)[0], 1e-300)


def _by_cholesky(sample: Sample, ridge: Array, data: Dataset | None) -> tuple[Array, int] | None:
    """The coefficients and the rank, if the scaled normal equations are well enough conditioned."""
    p, scatter = sample.p, sample.scatter
    squares, coef = scatter.diagonal()[:p], np.zeros((len(scatter) - p, p))
    if not (rank := int(np.count_nonzero(squares))):
        return coef, 0
    # A constant column gets a unit diagonal entry, and nothing else.
    inverse = (squares > 0) / np.sqrt(np.where(squares > 0, squares + ridge, 1))
    matrix = scatter[:p, :p] * inverse
    matrix *= inverse[:, None]
    matrix.flat[:: p + 1] = 1
    factor, condition = _factor(matrix.T, lapack.dlange("1", matrix.T))

    def solved(right: Array) -> Array:
        return lapack.dpotrs(factor, (right * inverse).T)[0].T * inverse

    if condition <= _MOST_CONDITION:
        return solved(scatter[p:, :p]), rank
    # With many columns, correcting against the rows costs far less than double-double sums.
    if data is None or p < _REFINED_COLUMNS or condition > _MOST_REFINED_CONDITION:
        return None
    if (factor.diagonal() ** 2 <= 100 * sample.floors()[:p] * inverse**2).any():
        return None  # a column may be dependent, within the rounding of the input
    coef = solved(scatter[p:, :p])
    for _ in range(2):
        step = solved(_gradient(data, sample.mean, sample.mean_low, coef) - ridge * coef)
        coef += step
        sizes = [abs(part * np.sqrt(squares)).max(axis=1) for part in (step, coef)]
        if (sizes[0] <= 1e-6 * sizes[1]).all():  # what is left is about the square of that
            return coef, rank
    return None


def _gradient(data: Dataset, mean: Array, low: Array, coef: Array) -> Array:
    """r'WX for the residuals r of the centred rows, in one pass."""
    p, t = data.p, len(coef)

    def lane(blocks: Blocks) -> Array:
        total = np.zeros((t, p))
        for first, rows in blocks:
            weights, rows = data.weights.block(first, len(rows)), rows - mean - low
            if len(weights):
                rows = rows[weights > 0] * np.sqrt(weights[weights > 0, None])
            total += (rows[:, p:].T - coef @ rows[:, :p].T) @ rows[:, :p]
        return total

    cost = Cost(2 * coef.size, row_bytes=32 * (p + t), shared_bytes=40 * p * p)
    data.n_passes += 1
    with blas_threads(1):
        return fold(data.joined, plan_sweep(data.joined, cost, "Refining"), lane, add_to, "refine")


def _by_dual_cholesky(rows: WideRows, alpha: float) -> Results | None:
    """The coefficients are X'(X X' + alpha I)^-1 y, if that matrix is well conditioned."""
    gram = rows.gram()
    gram.flat[:: rows.n + 1] += alpha
    sums = abs(gram)
    factor, condition = _factor(gram, (sums.sum(0) + sums.sum(1) - sums.diagonal()).max())
    if condition > 10 * _MOST_CONDITION:
        return None
    duals = lapack.dpotrs(factor, rows.y)[0].T
    coef = rows.fold(lambda slabs: np.hstack([duals @ x for _, x in slabs]), side_by_side, "coefs")
    coef /= rows.scale
    results = {"coef_": coef, "intercept_": rows.y_mean - coef @ rows.x_mean}
    return results | _rank(alpha, rows.n - rows.fit_intercept)
