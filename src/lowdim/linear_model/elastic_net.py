"""The lasso and the elastic net, at one penalty or by cross-validation."""

from typing import Any

import numpy as np

from lowdim.linear_model.base import LinearModel
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.folds import Folds, choose, summarise
from lowdim.linear_model.params import check, check_grid, checked_vector, is_number, make_options
from lowdim.linear_model.routes import (
    Route,
    TallRoute,
    WideRoute,
    suits_moments,
    warn_if_unconverged,
)
from lowdim.linear_model.subproblem import Options, Path
from lowdim.linear_model.tall import Statistics
from lowdim.linear_model.tall_or_wide import Results
from lowdim.passes.threads import Team


class _Penalised(LinearModel):
    _prefers_exact = False  # a duality gap is relative to y'y, which float64 sums resolve
    standardize: bool
    penalty_factor: Any
    positive: bool
    tol: float
    max_iter: int

    def _solve(self, route: Route, p: int) -> Results:
        raise NotImplementedError

    def _options(self, p: int) -> Options:
        return make_options(
            p,
            self.fit_intercept,
            self.standardize,
            self.penalty_factor,
            self.positive,
            self.tol,
            self.max_iter,
        )

    def _check_data(self, data: Dataset) -> None:
        if self.penalty_factor is not None:
            self._options(data.p)

    def _is_tall(self, data: Dataset, folds: Folds) -> bool:
        return suits_moments(data, folds, is_path=folds.n_splits > 0)

    def _solve_tall(self, statistics: Statistics, data: Dataset | None) -> Results:
        with Team(hold_blas=statistics.p > 32) as team:
            return self._solve(
                TallRoute(statistics, self._options(statistics.p), team), statistics.p
            )

    def _solve_wide(self, data: Dataset, folds: Folds) -> Results:
        with Team() as team:
            return self._solve(WideRoute(data, folds, self._options(data.p), team), data.p)


def _at_one_penalty(paths: list[Path], p: int) -> Results:
    parts = [(path.dense(p), path.intercepts, path.gaps, path.n_iter) for path in paths]
    joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(["coef_", "intercept_", "dual_gap_", "n_iter_"], joined, strict=True))


class ElasticNet(_Penalised):
    """Minimise, to a certified duality gap,

        |y - X b|^2 / 2n + alpha * sum_j f_j (l1_ratio |b_j| + (1 - l1_ratio) b_j^2 / 2).

    Parameters
    ----------
    standardize : bool
        Penalise columns of unit deviation (ddof=0). Coefficients come back in the data's units.
    penalty_factor : array of shape (n_features,), optional
        The f_j, used as they are. 0 leaves a column unpenalised.
    positive : bool
        Keep the coefficients from going negative.
    tol : float
        Stop when the duality gap is within `tol * y'y / n`, for the centred y.
    warm_start : bool
        Start from the last fit's coefficients.
    missing, missing_value
        As in `PCA`, for X. The means are those of all rows, in cross-validation too.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_, dual_gap_, n_iter_ : one for each target
    n_passes_ : int
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        tol: float = 1e-7,
        max_iter: int = 10_000,
        warm_start: bool = False,
        missing: str = "error",
        missing_value: float | None = None,
    ) -> None:
        self._keep_params(locals())

    alpha: float
    l1_ratio: float
    warm_start: bool

    def _check_params(self) -> None:
        super()._check_params()
        check("l1_ratio", self.l1_ratio, is_number(self.l1_ratio, 0, 1), "from 0 to 1")

    def _solve(self, route: Route, p: int) -> Results:
        starts = np.atleast_2d(self.__dict__.get("coef_", [])) if self.warm_start else None
        if starts is not None and starts.shape != (route.n_targets, p):
            starts = None
        paths = route.paths(np.array([self.alpha], float), self.l1_ratio, starts)
        warn_if_unconverged(paths)
        return _at_one_penalty(paths, p)


class Lasso(ElasticNet):
    """`ElasticNet` with `l1_ratio=1`: minimise `|y - X b|^2 / 2n + alpha |b|_1`."""

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        tol: float = 1e-7,
        max_iter: int = 10_000,
        warm_start: bool = False,
        missing: str = "error",
        missing_value: float | None = None,
    ) -> None:
        self._keep_params(locals())


class ElasticNetCV(_Penalised):
    """`ElasticNet` with the penalty, and perhaps `l1_ratio`, chosen by cross-validation.

    Parameters
    ----------
    l1_ratio : float or list
    alphas, eps
        As in `enet_path`.
    cv : int, labels, splitter or list of splits
        A count cuts the rows into consecutive folds. Standardising happens inside each fold.
    rule : {"min", "1se"}
        The least error, or the largest penalty within one standard error of it.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
    alphas_, cv_mean_, cv_se_ : ndarray of shape (n_alphas,)
        The penalties, their mean squared errors, and the standard errors of those.
    mse_path_ : ndarray of shape (n_alphas, n_splits)
        With several values of `l1_ratio`, these four have a first axis for them.
    """

    _several_targets = False

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        cv: Any = 5,
        rule: str = "min",
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        tol: float = 1e-7,
        max_iter: int = 10_000,
        missing: str = "error",
        missing_value: float | None = None,
    ) -> None:
        self._keep_params(locals())

    l1_ratio: Any
    eps: float
    alphas: Any
    cv: Any
    rule: str

    def _check_params(self) -> None:
        super()._check_params()
        check_grid(self.alphas, self.eps, checked_vector("l1_ratio", self.l1_ratio, high=1).min())

    def _cv(self) -> Any:
        return 5 if self.cv is None else self.cv

    def _solve(self, route: Route, p: int) -> Results:
        ratios = checked_vector("l1_ratio", self.l1_ratio, high=1)
        grids = np.array([route.grid(self.alphas, self.eps, ratio) for ratio in ratios])
        paths, tables = [], []
        for ratio, grid in zip(ratios, grids, strict=True):
            outcomes = [
                (path._replace(coefs=grid[:0]), errors)
                for path, errors in route.errors(grid, ratio)
            ]
            paths += [path for path, _ in outcomes]
            tables.append(np.transpose([errors for _, errors in outcomes]))
        errors = np.array(tables)
        mean, error = summarise(errors)
        row = int(np.argmin(np.nan_to_num(mean, nan=np.inf).min(axis=1)))
        alpha = grids[row, choose(mean[row], error[row], grids[row], self.rule)]
        final = route.paths(np.array([alpha]), ratios[row])
        warn_if_unconverged(paths + final)
        curves = {"alphas_": grids, "mse_path_": errors, "cv_mean_": mean, "cv_se_": error}
        if len(ratios) == 1:
            curves = {name: curve[0] for name, curve in curves.items()}
        return curves | _at_one_penalty(final, p) | {"alpha_": alpha, "l1_ratio_": ratios[row]}


class LassoCV(ElasticNetCV):
    """`ElasticNetCV` with `l1_ratio=1`."""

    l1_ratio = 1.0

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        cv: Any = 5,
        rule: str = "min",
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        tol: float = 1e-7,
        max_iter: int = 10_000,
        missing: str = "error",
        missing_value: float | None = None,
    ) -> None:
        self._keep_params(locals())
