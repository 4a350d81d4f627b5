"""Models that choose among ways to weigh one SVD: ridge by cross-validation, and PCR."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lowdim._config import settings
from lowdim.linear_model.base import LinearModel
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.decomposition import Decomposition
from lowdim.linear_model.folds import Folds, choose, summarise
from lowdim.linear_model.holdout import holdout_errors, split_weights
from lowdim.linear_model.least_squares import solve_ridge, solve_wide_ridge
from lowdim.linear_model.params import check, checked_vector, is_count
from lowdim.linear_model.tall import Statistics
from lowdim.linear_model.tall_decomposition import TallDecomposition
from lowdim.linear_model.tall_or_wide import Results
from lowdim.linear_model.wide_decomposition import WideDecomposition
from lowdim.linear_model.wide_rows import WideRows
from lowdim.passes.threads import solver_threads
from lowdim.sources.shard import Array

Shares = Callable[[Decomposition], Array]


class _SpectralModel(LinearModel):
    _wakes_blas_at = 1000
    standardize: bool
    rule: str

    def _tall_errors(self, statistics: Statistics, shares: Shares, **accuracy: Any) -> Array:
        """Candidates by splits."""
        errors = []
        for train, test in statistics.splits(self.fit_intercept):
            svd = TallDecomposition(train, self.standardize, None, **accuracy)
            errors.append(test.mean_squared_errors(*svd.models(shares(svd))))
        return np.transpose(errors)

    def _wide_errors(self, data: Dataset, folds: Folds, shares: Shares) -> Array:
        errors = []
        for split in range(folds.n_splits):
            train, test = split_weights(data, folds, split)
            svd = self._wide(data, train)
            candidates = shares(svd)
            step = max(settings().memory // (96 * data.p * data.n_targets), 1)
            batches = (
                svd.models(candidates[k : k + step]) for k in range(0, len(candidates), step)
            )
            errors.append(
                np.concatenate(
                    [holdout_errors(data, [(test, slice(None), *models)])[0] for models in batches]
                )
            )
        return np.transpose(errors)

    def _wide(self, data: Dataset, weights: Array) -> WideDecomposition:
        return WideDecomposition(WideRows(data, weights, self.fit_intercept, self.standardize))


class RidgeCV(_SpectralModel):
    """Ridge regression with the penalty chosen by cross-validation.

    Parameters
    ----------
    alphas : array
        The penalties to try, as in `Ridge`. Zero is allowed.
    cv : None, int, labels, splitter or list of splits
        None is exact leave-one-out, for which `standardize` uses the deviations of all rows.
    rule : {"min", "1se"}
        The least error, or the largest penalty within one standard error of it.

    Attributes
    ----------
    alpha_, best_score_ : float
        The penalty chosen, and minus its mean squared error.
    cv_mean_, cv_se_ : ndarray of shape (n_alphas,)
        The mean squared errors, and their standard errors.
    mse_path_ : ndarray of shape (n_alphas, n_splits), unless `cv` is None
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        cv: Any = None,
        rule: str = "min",
        missing: str = "error",
        missing_value: float | None = None,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.cv = cv
        self.rule = rule
        self.missing = missing
        self.missing_value = missing_value

    def _check_params(self) -> None:
        super()._check_params()
        self._alphas()

    def _alphas(self) -> Array:
        return checked_vector("alphas", self.alphas)

    def _cv(self) -> Any:
        return self.cv

    def _can_stream(self) -> bool:
        return self.cv is not None and super()._can_stream()

    def _shares(self, svd: Decomposition) -> Array:
        return svd.ridge_shares(self._alphas())

    def _solve_tall(self, statistics: Statistics, data: Dataset | None) -> Results:
        whole, least = statistics.whole(self.fit_intercept), self._alphas().min()
        if self.cv is None:
            svd = TallDecomposition(whole, self.standardize, data, ridge=least)
            results = self._choice(*svd.leave_one_out(self._alphas()))
        else:
            errors = self._tall_errors(statistics, self._shares, ridge=least)
            results = self._choice(*summarise(errors)) | {"mse_path_": errors}
        return results | solve_ridge(whole, results["alpha_"], self.standardize, data)

    def _solve_wide(self, data: Dataset, folds: Folds) -> Results:
        if data.n < 2:
            raise ValueError("cross-validation needs more than 1 sample")
        with solver_threads(data.n):
            errors = None if self.cv is None else self._wide_errors(data, folds, self._shares)
            svd = self._wide(data, data.row_weights)
            if errors is None:
                results = self._choice(*svd.leave_one_out(self._alphas()))
            else:
                results = self._choice(*summarise(errors)) | {"mse_path_": errors}
            return results | solve_wide_ridge(svd, results["alpha_"])

    def _choice(self, mean: Array, error: Array) -> Results:
        alphas = self._alphas()
        best = choose(mean, error, alphas, self.rule)
        return {
            "alpha_": alphas[best],
            "best_score_": -mean[best],
            "cv_mean_": mean,
            "cv_se_": error,
        }


class PCR(_SpectralModel):
    """Least squares on the leading principal components of X.

    Parameters
    ----------
    n_components : int or "cv"
        "cv" tries every count from 1 to `max_components`. The components, and the deviations for
        `standardize`, are found inside each fold.
    cv, rule
        As in `LassoCV`. "1se" takes the fewest components within one standard error of the best.

    Attributes
    ----------
    n_components_ : int
        The count used, which is never more than the rank of X.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
    mse_path_, cv_mean_, cv_se_ : ndarray
        With "cv", the errors for 1, 2, ... components.
    """

    def __init__(
        self,
        n_components: int | str = "cv",
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        max_components: int | None = None,
        cv: Any = 5,
        rule: str = "min",
        missing: str = "error",
        missing_value: float | None = None,
    ) -> None:
        self.n_components = n_components
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.max_components = max_components
        self.cv = cv
        self.rule = rule
        self.missing = missing
        self.missing_value = missing_value

    def _check_params(self) -> None:
        super()._check_params()
        count, most = self.n_components, self.max_components
        check("n_components", count, is_count(count) or count == "cv", "a positive integer or 'cv'")
        check("max_components", most, most is None or is_count(most), "a positive integer or None")

    def _cv(self) -> Any:
        return None if self.n_components != "cv" else 5 if self.cv is None else self.cv

    def _counts(self, n: int, p: int) -> Array:
        if self.n_components == "cv":
            return np.arange(1, max(min(n - 1, p, self.max_components or p), 1) + 1)
        if int(self.n_components) > p:
            raise ValueError(f"n_components={self.n_components} is more than the {p} feature(s)")
        return np.array([self.n_components])

    def _solve_tall(self, statistics: Statistics, data: Dataset | None) -> Results:
        whole = statistics.whole(self.fit_intercept)
        counts, errors = self._counts(whole.count, whole.p), None
        if self.n_components == "cv":
            errors = self._tall_errors(
                statistics, lambda svd: _leading(svd, counts), terms=counts[-1]
            )
        return self._results(
            TallDecomposition(whole, self.standardize, None, terms=counts[-1]), counts, errors
        )

    def _solve_wide(self, data: Dataset, folds: Folds) -> Results:
        counts, errors = self._counts(data.n, data.p), None
        with solver_threads(data.n):
            if self.n_components == "cv":
                errors = self._wide_errors(data, folds, lambda svd: _leading(svd, counts))
            return self._results(self._wide(data, data.row_weights), counts, errors)

    def _results(self, svd: Decomposition, counts: Array, errors: Array | None) -> Results:
        results, count = {}, counts[0]
        if errors is not None:
            mean, error = summarise(errors)
            results = {"mse_path_": errors, "cv_mean_": mean, "cv_se_": error}
            count = counts[choose(mean, error, -counts, self.rule)]
        coefs, intercepts = svd.models(_leading(svd, np.array([count])))
        ratios = svd.singular[:count] ** 2 / svd.total
        return results | {
            "coef_": coefs[0],
            "intercept_": intercepts[0],
            "n_components_": len(ratios),
            "explained_variance_ratio_": ratios,
        }


def _leading(svd: Decomposition, counts: Array) -> Array:
    return np.arange(len(svd.singular)) < counts[:, None]
