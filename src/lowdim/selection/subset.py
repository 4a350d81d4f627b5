"""The SubsetSelector estimator."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowdim._config import settings
from lowdim.linear_model.base import LinearModel
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.folds import Folds
from lowdim.linear_model.holdout import split_weights
from lowdim.linear_model.params import check, is_count, is_number
from lowdim.linear_model.tall import Statistics, statistics_bytes
from lowdim.linear_model.tall_or_wide import Results
from lowdim.passes.moments import moments_bytes
from lowdim.passes.sweep import require_memory
from lowdim.passes.threads import blas_threads
from lowdim.selection.base import Selector, column_labels, kept_columns, support_mask
from lowdim.selection.criteria import CRITERIA
from lowdim.selection.gram import LazyGram, WholeGram
from lowdim.selection.planner import Outcome, Planner, Request
from lowdim.selection.refit import refit
from lowdim.selection.validation import Models
from lowdim.sources.shard import Array

METHODS = ("best", "forward", "backward", "stepwise")
_FEW_COLUMNS = 300  # their moments cost little, however few the rows


class SubsetSelector(LinearModel, Selector):
    """Choose the columns of a least-squares model with an intercept.

    Parameters
    ----------
    method : {"stepwise", "best", "forward", "backward"}
        How the subset of each size is found. "best" is exact. "stepwise" adds the best column,
        then swaps and drops columns while that lowers the RSS.
    criterion : {"bic", "ebic", "aic", "cp", "adjr2", "cv"}
        How the size is chosen. "bic" becomes the extended BIC if the columns could fit the rows
        exactly.
    n_features : int, optional
        A fixed size, kept columns included. Forward selection by "cv" then adds the column of
        least test error at each step.
    max_features : int, optional
        The largest size on the path. Default: `n_features`, or else all sizes; but with over 100
        columns, forward and stepwise stop 20 or more sizes past the best.
    keep : list of str or int, or a mask, optional
        Columns that are in every model.
    cv : int, labels, splitter or splits
        The folds for "cv", as in `LassoCV`.
    time_limit : float, optional
        Seconds after which "best" settles for what it has found.

    Attributes
    ----------
    support_ : ndarray of bool
    coef_ : ndarray of shape (n_features_in_,)
        Zero for the columns left out.
    intercept_ : float
    n_features_ : int
        The chosen size.
    path_ : dict
        Equal-length columns, with a row for each size: "size", "columns" (tuples of names, or of
        positions if there are no distinct names), "rss", "r2", "adjr2", "cp", "aic", "bic", "ebic"
        and, if they were asked for, "cv" and its standard error "cv_se".
    criterion_ : str
        The key of `path_` that was in force.
    optimal_ : bool
        Whether every subset on the path is proved to be the best of its size.
    n_passes_ : int
    """

    method: str
    criterion: str
    n_features: int | None
    max_features: int | None
    keep: Any
    cv: Any
    time_limit: float | None
    path_: dict[str, Any]
    _several_targets = False

    def __init__(
        self,
        method: str = "stepwise",
        *,
        criterion: str = "bic",
        n_features: int | None = None,
        max_features: int | None = None,
        keep: Any = None,
        cv: Any = 5,
        time_limit: float | None = None,
    ) -> None:
        self._keep_params(locals())

    def _check_params(self) -> None:
        check("method", self.method, self.method in METHODS, f"one of {METHODS}")
        check("criterion", self.criterion, self.criterion in CRITERIA, f"one of {CRITERIA}")
        for name in ("n_features", "max_features"):
            value = getattr(self, name)
            check(name, value, value is None or is_count(value), "a positive integer or None")
        limit = self.time_limit
        is_valid = limit is None or limit == math.inf or is_number(limit, 1e-300, math.inf)
        check("time_limit", limit, is_valid, "a positive number of seconds or None")
        if self.n_features and self.max_features and self.n_features > self.max_features:
            raise ValueError(
                f"n_features={self.n_features} is more than max_features={self.max_features}"
            )

    def _check_data(self, data: Dataset) -> None:
        kept = len(kept_columns(self.keep, data.names, data.p))
        if self.n_features and self.n_features > data.p:
            raise ValueError(f"n_features={self.n_features} is more than the {data.p} feature(s)")
        for name in ("n_features", "max_features"):
            if (getattr(self, name) or kept) < kept:
                raise ValueError(
                    f"{name}={getattr(self, name)} counts the kept columns, and keep has {kept}"
                )

    def _cv(self) -> Any:
        return self.cv if self.criterion == "cv" else None

    def _request(self, names: Any, p: int) -> Request:
        sizes = self.n_features, self.max_features
        keep = kept_columns(self.keep, names, p)
        return Request(self.method, self.criterion, keep, *sizes, self.time_limit)

    def _is_tall(self, data: Dataset, folds: Folds) -> bool:
        needed = statistics_bytes(data, folds)
        if self._request(data.names, data.p).ranks_by_test_error:
            needed += 2 * folds.n_splits * moments_bytes(data.p)
            remedy = "With max_features in place of n_features it needs less. "
            require_memory(needed, f"Ranking {data.p:,} columns by test error", remedy)
            return True
        if self.method in ("best", "backward") or self.criterion == "cp":
            remedy = "method='stepwise', by any criterion but 'cp', needs less. "
            require_memory(needed, f"This search of {data.p:,} columns", remedy)
            return True
        fits = needed + 2**23 <= settings().memory
        return data.p <= 32 or (fits and (data.p <= _FEW_COLUMNS or data.n > data.p + 1))

    def _solve_tall(self, statistics: Statistics, data: Dataset | None) -> Results:
        def splits() -> Iterator[Any]:
            for train, test in statistics.splits(fit_intercept=True):
                errors = functools.partial(Models.errors_on_moments, test=test)
                yield WholeGram(train, statistics.epsilon), errors

        names = data.names if data else self.__dict__.get("feature_names_in_")
        gram = WholeGram(statistics.whole(fit_intercept=True), statistics.epsilon)
        self._check_weight(gram.weight, sum(group.count for group in statistics.groups))
        outcome = Planner(self._request(names, gram.p), gram).run(splits, statistics)
        return _results(outcome, gram.mean, names, statistics, data)

    def _solve_wide(self, data: Dataset, folds: Folds) -> Results:
        def splits() -> Iterator[Any]:
            gram.forget_rows()
            for split in range(folds.n_splits):
                train, test = split_weights(data, folds, split)
                errors = functools.partial(Models.errors_on_rows, data=data, weights=test)
                yield LazyGram(data, train), errors

        names = data.names
        with blas_threads(1):
            gram = LazyGram(data, data.row_weights)
            self._check_weight(gram.weight, data.n)
            outcome = Planner(self._request(names, data.p), gram).run(splits, None)
            return _results(outcome, gram.mean, names, None, data)

    def _check_weight(self, weight: float, rows: int) -> None:
        if weight < 1.5 and self.n_features is None and (self.criterion != "cv" or rows < 2):
            advice = " Weights count as repeats, so scale them to sum to the rows." * (rows > 1)
            raise ValueError(f"a size cannot be chosen from {weight:g} sample(s).{advice}")

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        if "support_" in state:
            state["support_"] = self.get_support(indices=True).tolist()
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        if "support_" in state:
            self.support_ = support_mask(state["support_"], self.n_features_in_)
            self.path_ = {
                key: list(map(tuple, column)) if key == "columns" else np.array(column)
                for key, column in dict(state["path_"]).items()
            }


def _results(
    outcome: Outcome, mean: Array, names: Any, statistics: Statistics | None, data: Dataset | None
) -> Results:
    p, chosen = len(mean) - 1, outcome.subsets[outcome.chosen]
    coef, intercept = np.zeros(p), mean[-1]
    if len(chosen):
        coef[chosen], intercept = refit(np.array(chosen), statistics, data)
    labels = column_labels(names, p)
    path = {
        "size": np.array([len(columns) for columns in outcome.subsets]),
        "columns": [tuple([labels[j] for j in columns]) for columns in outcome.subsets],
    }
    return {
        "coef_": coef[None],
        "intercept_": np.array([intercept]),
        "support_": support_mask(chosen, p),
        "n_features_": len(chosen),
        "path_": path | outcome.table,
        "criterion_": outcome.criterion,
        "optimal_": outcome.is_proved,
    }
