"""What the linear models share: fitting, streaming, prediction and saving."""

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from lowdim._accumulator import weighted_parts
from lowdim._model import not_fitted, saved_array
from lowdim._sklearn import Regressor, warn_of_column_vector
from lowdim.kernels.moments import moments_shape
from lowdim.linear_model.dataset import Dataset, make_dataset, with_targets
from lowdim.linear_model.folds import InTurn, Stretches, fold_count, make_folds
from lowdim.linear_model.params import check_params
from lowdim.linear_model.prediction import predictions, r_squared
from lowdim.linear_model.tall import Statistics, gather_statistics
from lowdim.linear_model.tall_or_wide import Results, TallOrWide
from lowdim.passes.lazy import lazily
from lowdim.passes.missing import check_missing, filled, missing_code
from lowdim.passes.summary import Moments
from lowdim.passes.threads import solver_threads
from lowdim.sources import Source
from lowdim.sources.dask_shards import is_dask
from lowdim.sources.outputs import StrPath
from lowdim.sources.scan import as_named_source, as_stream
from lowdim.sources.shard import Array
from lowdim.sources.stream import ONE_PASS_ONLY, Stream

_BY_TARGET = ("coef_", "intercept_", "dual_gap_", "n_iter_")


class LinearModel(Regressor, TallOrWide):
    coef_: Array
    intercept_: Any
    fit_intercept: bool
    missing = "error"
    missing_value: float | None = None
    _means: Array | None = None  # what stands for missing values
    _statistics: Statistics | None = None
    _result_names: tuple[str, ...] | None = ()  # None while a solve is pending

    def _check_params(self) -> None:
        check_params(self.__dict__)
        check_missing(self.missing, self.missing_value)

    def _check_data(self, data: Dataset) -> None:
        """Refuse, before the first pass, parameters that do not suit the data."""

    def _can_stream(self) -> bool:
        cv = self._cv()
        return self.missing != "mean" and (cv is None or isinstance(cv, numbers.Integral))

    def _cv(self) -> Any:
        """The `cv` argument, or None if this fit needs no folds."""
        return None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        checkpoint: StrPath | None = None,
    ) -> Self:
        """Fit to `X`: an array, sparse matrix, data frame, path or `Source`.

        `y` is an array, a path, or the name or number of a column of `X`. Weights count as
        repeats. `groups` goes to a splitter that was given as `cv`. `checkpoint` is a folder in
        which progress is kept, and from which an interrupted fit resumes.
        """
        if checkpoint is not None:
            with self._checkpointing(checkpoint):
                return self.fit(X, y, sample_weight, groups=groups)
        if stream := as_stream(X):
            return self._fit_stream(stream, y, sample_weight)
        data = self._dataset(X, y, sample_weight)
        if data.n == 0:
            raise ValueError(f"{data.X.name} has 0 sample(s), but at least 1 is required")
        cv = self._cv()
        folds = Stretches(data.n, 1) if cv is None else make_folds(cv, data, groups)
        data.vouch(folds)
        if self.missing == "mean":  # even if nothing here can be missing, later rows may be
            code = self._missing_code(data.X)
            data.fill_with_means(math.nan if code is None else code, self._prefers_exact)
        results, statistics = self._solve_by_shape(data, folds)
        self._begin(data, statistics)
        self._adopt(results)
        return self

    def _fit_stream(self, stream: Stream, y: Any, sample_weight: Any) -> Self:
        if not self._can_stream():
            raise TypeError(f"X {ONE_PASS_ONLY}")
        fresh = type(self)(**self.get_params())
        for part, targets, weights in with_targets(weighted_parts(stream, sample_weight), y):
            fresh._partial_fit(part, targets, weights)
        fresh.coef_  # noqa: B018  (solves now, so that an error shows here)
        self.__dict__ = fresh.__dict__
        return self

    @property
    def partial_fit(self) -> Callable[..., Self]:
        """`partial_fit(X, y, sample_weight=None)` adds rows to the model.

        The model is that of all rows so far, and is solved when it is next used. Cross-validation
        deals the rows to its folds in turn, so this method exists only if `cv` is a count. It
        cannot fill missing values.
        """
        if not self._can_stream():
            raise AttributeError("partial_fit")
        return self._partial_fit

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, count = self._dataset(X, y, sample_weight), fold_count(self._cv()) or 1
        earlier = self._statistics
        if self._is_fitted():
            self._check_source(data.X)
            if earlier is None or len(earlier.groups) != count or not earlier.is_partition:
                raise ValueError(
                    "this model was fitted without the moments that partial_fit extends; "
                    "use partial_fit for the first rows too"
                )
            if data.joined.shape[1] != earlier.groups[0].n_features:
                raise ValueError(f"y has {data.n_targets} target(s), unlike the earlier rows")
        seen = sum(group.count for group in earlier.groups) if earlier else 0
        later = gather_statistics(data, InTurn(count, seen), self._prefers_exact)
        if earlier:
            self._statistics = earlier.plus(later)
            self._inputs |= data.paths
        else:
            self._begin(data, later)
        self._forget_results()
        self._result_names = None
        return self

    def predict(self, X: Any, *, out: Any = None, dtype: Any = None) -> Any:
        """Predictions for the rows of `X`, in order. `out` and `dtype` are as in `PCA.transform`.

        The default dtype is float64. If the target was a column of the fitted `X`, this `X` may
        have it or not.
        """
        if out is None and is_dask(X):
            return lazily(self.predict, X, dtype=dtype)
        source = self._features(X)
        if self._means is not None:
            source = filled(source, self._means, self._missing_code(source), exact=True)
        return predictions(source, self.coef_, self.intercept_, out, dtype)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², averaged over the targets."""
        coef = np.atleast_2d(self.coef_)
        data = Dataset(X, y, sample_weight, self._match_source)
        if data.n_targets != len(coef):
            raise ValueError(f"y has {data.n_targets} target(s), but the model has {len(coef)}")
        if self._means is not None:
            data.fill(self._means, self._missing_code(data.X))
        return r_squared(data, coef, self.intercept_)

    def _missing_code(self, source: Source) -> float | None:
        return missing_code("mean", self.missing_value, source)

    def _dataset(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        self._check_params()
        data = make_dataset(X, y, sample_weight)
        if not self._several_targets and not data.is_flat:
            if data.n_targets > 1:
                raise ValueError(f"{type(self).__name__} takes one target, not {data.n_targets}")
            warn_of_column_vector()
            data.is_flat = True
        self._check_data(data)
        return data

    def _features(self, X: Any) -> Source:
        self._check_fitted()
        targets, known = self._target_columns, self.__dict__.get("feature_names_in_")
        source = as_named_source(X, None if known is None else list(known))
        by_name = known is not None and source.column_names
        if targets and not by_name and source.shape[1] == self.n_features_in_ + len(targets):
            source = source.select(np.delete(np.arange(source.shape[1]), targets))
        self._check_source(source)
        return source

    def _begin(self, data: Dataset, statistics: Statistics | None) -> None:
        self._set_features(data.p, data.names)
        self._statistics, self._inputs, self.n_passes_ = statistics, data.paths, data.n_passes
        self._target_columns, self._is_flat = data.target_columns, data.is_flat
        self._means = data.means

    def _forget_results(self) -> None:
        for name in self._result_names or ():
            self.__dict__.pop(name, None)

    def _adopt(self, results: Results) -> None:
        if self._is_flat:
            for name in _BY_TARGET:
                if (value := results.get(name)) is not None:
                    results[name] = value.item(0) if value.ndim == 1 else value[0]
        self._forget_results()
        for name, value in results.items():
            self.__dict__[name] = value.item() if isinstance(value, np.generic) else value
        self._result_names = tuple(results)

    def __getattr__(self, name: str) -> Any:
        """Solve for the rows of `partial_fit` when a result is first asked for."""
        if name.endswith("_") and not name.startswith("_") and name != "feature_names_in_":
            self._check_fitted()
            if self._result_names is None and self._statistics:
                with solver_threads(self.n_features_in_):
                    try:
                        self._check_params()
                        self._adopt(self._solve_tall(self._statistics, None))
                    except ValueError as error:
                        raise not_fitted(f"the rows so far cannot be fitted: {error}") from None
                return getattr(self, name)
        if name == "partial_fit":
            raise AttributeError(
                "partial_fit needs cv to be a number of folds, and missing='error'"
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _state(self) -> dict[str, Any]:
        hasattr(self, "coef_")  # solves, if there are rows enough
        state = {name: self.__dict__[name] for name in self._result_names or ()}
        state |= {
            "results": self._result_names,
            "n_passes": self.n_passes_,
            "target_columns": self._target_columns,
            "is_flat": self._is_flat,
        }
        if self._means is not None:
            state["means"] = self._means
        if statistics := self._statistics:
            state |= {f"group{k}": group.array for k, group in enumerate(statistics.groups)}
            state["statistics"] = {
                "groups": len(statistics.groups),
                "columns": statistics.groups[0].n_features,
                "is_partition": statistics.is_partition,
                "epsilon": statistics.epsilon,
                "exact": statistics.exact,
            }
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        names = state["results"]
        self._result_names = None if names is None else tuple(names)
        self.__dict__.update({name: state[name] for name in names or () if name.endswith("_")})
        if names is not None:
            targets = np.shape(state["coef_"])[:-1][:1]
            self.coef_ = saved_array(state, "coef_", (*targets, self.n_features_in_))
            intercept = np.asarray(self.__dict__["intercept_"])
            if intercept.dtype.kind != "f" or intercept.shape != targets:
                raise ValueError(f"intercept_ should be numbers of shape {targets}")
        elif not state["statistics"]:
            raise ValueError("it should hold results or statistics")
        self.n_passes_, self._is_flat = state["n_passes"], state["is_flat"]
        self._target_columns = list(map(operator.index, state["target_columns"]))
        if "means" in state:
            self._means = saved_array(state, "means", (self.n_features_in_,))
        if saved := state.get("statistics"):
            shape = moments_shape(saved["columns"])
            groups = [
                Moments(saved_array(state, f"group{k}", shape)) for k in range(saved["groups"])
            ]
            self._statistics = Statistics(
                groups, saved["is_partition"], self.n_features_in_, saved["epsilon"], saved["exact"]
            )
