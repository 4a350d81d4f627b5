"""The PCA estimator."""

import copy
import warnings
from typing import Any, Self

import numpy as np

from lowdim._accumulator import Accumulator, as_rows, weighted_parts
from lowdim._model import not_fitted, saved_array
from lowdim._sklearn import Transformer
from lowdim.covariance import StreamingCovariance
from lowdim.decomposition.moments_route import fit_instantly, is_accurate
from lowdim.decomposition.projector import Projector
from lowdim.decomposition.request import Request, make_request
from lowdim.decomposition.routes import fit_data
from lowdim.decomposition.sides import Data
from lowdim.decomposition.spectrum import Spectrum
from lowdim.decomposition.sums import (
    Finished,
    MomentSums,
    Sums,
    require_solve_memory,
    restore_sums,
    start_sums,
)
from lowdim.linalg import ConvergenceWarning
from lowdim.passes.affine import (
    FLOAT64,
    USE_A_FILE,
    precision_for,
    working_dtype,
)
from lowdim.passes.checkpoint import current_checkpoint
from lowdim.passes.lazy import lazily
from lowdim.passes.missing import filled, missing_code
from lowdim.passes.moments import is_instant
from lowdim.passes.slabs import find_columns
from lowdim.passes.streams import map_stream
from lowdim.passes.sweep import require_memory
from lowdim.passes.weights import Weights
from lowdim.sources import Source, as_source, as_stream
from lowdim.sources.dask_shards import is_dask
from lowdim.sources.outputs import StrPath, make_output
from lowdim.sources.scan import as_named_source
from lowdim.sources.shard import Array
from lowdim.sources.stream import ONE_PASS_ONLY, Stream


class PCA(Transformer):
    """Principal component analysis of all rows, for data of any length and width.

    Every explained variance agrees with a float64 SVD of the centred data: to 1e-5 relative for
    input of 32 bits or fewer, and to 1e-9 for float64. Each component's largest loading is
    positive.

    Parameters
    ----------
    n_components : int, float or None
        How many components to keep, or the fraction of the variance that they must pass.
        Default: all, which is the smaller of the numbers of rows and columns.
    standardize : bool
        Divide each column by its standard deviation (ddof=1). A constant column becomes 0.
    whiten : bool
        Give the scores unit variance. A component with no variance gets zero scores.
    solver : {"auto", "covariance", "gram", "lanczos", "jacobi", "power", "sketch"}
        The route: through the covariance matrix, through the products of the rows, or by Lanczos
        on the data itself. "auto" takes the cheapest that fits the budget. "jacobi" and "power"
        solve the covariance matrix in those ways. All meet the same accuracy, except "sketch",
        which reads wide data once and reports its `error_bound_`.
    tol : float, optional
        The relative error allowed in each variance, in place of the figures above.
    random_state : int
        Seeds the solvers that start from random vectors.
    missing : {"error", "mean"}
        Refuse missing values, or have each stand for its column's mean, here and in `transform`.
    missing_value : float, optional
        A code that is missing too, beside NaN, such as -1.
    sketch_size : int, optional
        The directions that "sketch" keeps. Default: twice `n_components`, and at least 64.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
    mean_, scale_ : ndarray of shape (n_features,)
        Rows are taken as `(X - mean_) / scale_`.
    noise_variance_ : float
        The mean variance of the components left out.
    n_components_, n_samples_, n_samples_seen_, n_features_in_ : int
    solver_ : str
    n_passes_ : int
        How often the data was read.
    residuals_ : ndarray of shape (n_components,)
        For "lanczos", the length of `C v - variance * v`, where C is the covariance matrix. For
        the direct routes, the likely rounding error in each variance.
    error_bound_ : float
        For "sketch", the most that any variance is too small by.
    """

    _solution: Projector | None  # None until it is needed
    _sums: Sums

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        standardize: bool = False,
        whiten: bool = False,
        solver: str = "auto",
        tol: float | None = None,
        random_state: int | None = 0,
        missing: str = "error",
        missing_value: float | None = None,
        sketch_size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.whiten = whiten
        self.solver = solver
        self.tol = tol
        self.random_state = random_state
        self.missing = missing
        self.missing_value = missing_value
        self.sketch_size = sketch_size

    def fit(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, checkpoint: StrPath | None = None
    ) -> Self:
        """Find the components of `X`: an array, sparse matrix, frame, path, `Source` or Dask array.

        Weights count as repeats, and a row of weight 0 is left out. An iterator of blocks is
        taken as by `partial_fit`. `checkpoint` is a folder in which progress is kept, and from
        which an interrupted fit resumes. It is removed when the fit succeeds.
        """
        if checkpoint is not None:
            with self._checkpointing(checkpoint):
                return self.fit(X, sample_weight=sample_weight)
        if sample_weight is None and is_instant(X) and self._fit_instantly(X):
            return self
        if stream := as_stream(X):
            return self._fit_stream(stream, sample_weight)
        source = as_source(X)
        is_frame = sample_weight is None and source.column_names and is_instant(source.array)
        if is_frame and self._fit_instantly(source.array, source.column_names):
            return self
        weights = Weights(sample_weight, len(source))
        if progress := current_checkpoint():
            progress.vouch_for(source, weights)
        rows, weight = weights.totals(len(source))
        request = make_request(self, source.shape[1], source.dtype, rows, weight)
        if shortage := _shortage(request, weight - 1):
            raise ValueError(f"{shortage} in {source.name}")
        code = self._missing_code(source)
        readable = source if code is None else source.admitting_missing()
        data = Data(readable, weights, code, request.standardize, rows, weight)
        if self.solver == "sketch":
            self._fit_sketch(data)
        else:
            spectrum, solver, n_passes, moments = fit_data(data, request)
            sums: Sums
            if moments and self.missing == "error":
                sums = MomentSums(Accumulator(moments, source.dtype), len(source) - rows)
            else:
                why = "that filled missing values" if self.missing == "mean" else f"by {solver!r}"
                sums = Finished(rows, weight, source.dtype, why)
            self._adopt(sums, spectrum, n_passes, solver=solver)
        self._set_features(source.shape[1], source.column_names)
        self._inputs = frozenset(source.paths)
        return self

    def _fit_instantly(self, X: Any, names: list[str] | None = None) -> bool:
        n, p = X.shape
        if self.solver != "auto" or self.missing != "error" or n <= p:
            return False
        if fit := fit_instantly(X, make_request(self, p, X.dtype, n, n)):
            self._adopt(MomentSums(Accumulator(fit.moments, X.dtype)), fit.spectrum, 1)
            self._set_features(p, names)
            self._inputs = frozenset()
        return bool(fit)

    def _fit_sketch(self, data: Data) -> None:
        source, sums = data.source, start_sums(self, data.source)
        if data.code is not None:
            columns = find_columns(source, data.weights, data.code)
            source = filled(source, columns.mean, data.code, exact=True)
        sums.add(source, data.weights, None)
        self._adopt(sums, None, 1 if data.code is None else 2)

    def _fit_stream(self, stream: Stream, sample_weight: Any) -> Self:
        if self.solver in ("gram", "lanczos"):
            raise TypeError(f"X {ONE_PASS_ONLY}")
        fresh = type(self)(**self.get_params()).partial_fit(stream, sample_weight=sample_weight)
        try:
            spectrum = fresh._solved()
        except AttributeError as error:
            raise ValueError(str(error)) from None
        if self.solver != "sketch" and not is_accurate(spectrum, fresh._request(), strict=False):
            message = (
                f"variances may be off by {spectrum.errors.max():.1e}, since the smallest need a "
                "second pass. Save the blocks to files, and fit those."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._adopt(fresh._sums, spectrum, 1)
        self._set_features(fresh.n_features_in_, getattr(fresh, "feature_names_in_", None))
        self._inputs = fresh._inputs
        return self

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Add rows, or one 1-D row. The components are found when they are next used.

        The result is that of `fit` on all rows so far, with one limit: rows are seen once, so a
        variance may be off by about 1e-14 of the largest, which for float64 is more than `fit`
        allows below 1e-5 of the largest. Data too wide for a covariance matrix needs
        `solver="sketch"`.
        """
        if self._is_fitted() and self._sums.try_buffering(X, sample_weight):
            self._solution = None
            return self
        if stream := as_stream(X):
            grown = copy.copy(self)
            for part, weights in weighted_parts(stream, sample_weight):
                grown.partial_fit(part, sample_weight=weights)
            self.__dict__ = grown.__dict__
            return self
        is_first = not self._is_fitted()
        source = as_source(as_rows(X)) if is_first else self._match_source(as_rows(X))
        sums = start_sums(self, source) if is_first else self._sums
        code = self._missing_code(source)
        if len(source):
            readable = source if code is None else source.admitting_missing()
            sums.add(readable, Weights(sample_weight, len(source)), code)
            self._solution = None
        if is_first:
            self._adopt(sums, None, 1)
            self._set_features(source.shape[1], source.column_names)
        self._inputs |= frozenset(source.paths)
        return self

    @classmethod
    def from_covariance(
        cls, stream: StreamingCovariance, n_components: int | float | None = None, **params: Any
    ) -> Self:
        """The PCA of a `StreamingCovariance` as it is now, with its weights, ddof and half-life."""
        if not isinstance(stream, StreamingCovariance):
            raise TypeError(f"stream must be a StreamingCovariance, not {type(stream).__name__}")
        sums, pca = stream._fitted_sums(), cls(n_components, **params)
        if pca.solver in ("gram", "lanczos", "sketch"):
            raise ValueError(f"solver={pca.solver!r} needs the rows, and not their covariance")
        require_solve_memory(sums.n_features)
        pca._set_features(sums.n_features, getattr(stream, "feature_names_in_", None))
        pca._inputs = stream._inputs
        sums.divisor(stream.ddof)
        accumulator = Accumulator(sums.current(), sums.dtype, sums.decay)
        pca._adopt(MomentSums(accumulator), None, 1, stream.ddof)
        pca._solved()
        return pca

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        out: Any = None,
        dtype: Any = None,
        checkpoint: StrPath | None = None,
    ) -> Any:
        """Fit, then return the scores of `X` as `transform` does."""
        if checkpoint is not None:
            with self._checkpointing(checkpoint):
                return self.fit_transform(X, sample_weight=sample_weight, out=out, dtype=dtype)
        if out is None and is_dask(X):
            return self.fit(X, sample_weight=sample_weight).transform(X, dtype=dtype)
        source = as_source(X)
        if not isinstance(out, np.ndarray):  # refuse a bad output before the long part
            made = make_output(out, (len(source), 1), dtype, working_dtype(source.dtype), source)
            if out is None and not source.in_memory and isinstance(self.n_components, int):
                size = len(source) * min(self.n_components, *source.shape) * made.dtype.itemsize
                require_memory(size, "An array of the scores", USE_A_FILE)
        fitted = copy.copy(self).fit(source, sample_weight=sample_weight)
        scores = fitted._scores(source, out, dtype)
        self.__dict__ = fitted.__dict__
        return self._contain(scores, X) if out is None else scores

    def transform(self, X: Any, *, out: Any = None, dtype: Any = None) -> Any:
        """The scores of the rows of `X`, in order.

        Parameters
        ----------
        out : path or ndarray, optional
            An array to fill, or a file to write. An `.npy` is returned memory-mapped.
        dtype : dtype, optional
            Default: float32 where that holds the input exactly, and otherwise float64.
        """
        if out is None and dtype is None and type(X) is np.ndarray and X.ndim == 2:
            is_plain = self.missing_value is None
            scores = self._projector().instant_scores(X, self.whiten) if is_plain else None
            if scores is not None:
                return self._contain(scores, X)
        if out is None and is_dask(X):
            return lazily(self.transform, X, dtype=dtype)
        if stream := as_stream(X):
            self._check_fitted()
            scores = map_stream(
                stream,
                lambda part: self._scores(self._match_source(part), None, FLOAT64),
                out,
                dtype,
                list(self.get_feature_names_out()),
            )
        else:
            scores = self._scores(self._match_source(X), out, dtype)
        return self._contain(scores, X) if out is None else scores

    def inverse_transform(self, X: Any, *, out: Any = None, dtype: Any = None) -> Array:
        """Rebuild rows, in the data's units, from their scores `X`.

        Options are as for `transform`. The default dtype also holds the data that was fitted.
        """
        if out is None and is_dask(X):
            return lazily(self.inverse_transform, X, dtype=dtype)
        source, count = as_named_source(X, list(self.get_feature_names_out())), self.n_components_
        if source.shape[1] != count:
            raise ValueError(f"{source.name} has {source.shape[1]} columns for {count} components")
        real = precision_for(np.promote_types(source.dtype, self._sums.dtype), out, dtype)
        names = list(getattr(self, "feature_names_in_", ())) or None
        return self._projector().rebuilt(source, self.whiten, real, out, dtype, names)

    def reconstruction_error(self, X: Any, *, out: Any = None) -> Array:
        """Each row's squared distance, in the data's units, from its rebuilt self."""
        if out is None and is_dask(X):
            return lazily(self.reconstruction_error, X)
        source = self._match_source(X)
        return self._projector().errors(source, self._missing_code(source), out)

    @property
    def components_(self) -> Array:
        return _read_only(self._solved().components)

    @property
    def explained_variance_(self) -> Array:
        return _read_only(self._solved().variances)

    @property
    def explained_variance_ratio_(self) -> Array:
        return self._solved().variances / (self._solved().total_variance or 1.0)

    @property
    def singular_values_(self) -> Array:
        return np.sqrt(self._solved().variances * self._sums.divisor(self._ddof))

    @property
    def mean_(self) -> Array:
        return _read_only(self._solved().mean)

    @property
    def scale_(self) -> Array:
        return _read_only(self._solved().scale)

    @property
    def residuals_(self) -> Array:
        return _read_only(self._solved().errors)

    @property
    def error_bound_(self) -> float:
        self._check_fitted()
        if self.solver_ != "sketch":
            raise AttributeError("only solver='sketch' has an error_bound_; see residuals_")
        return float(self._solved().errors[0])

    @property
    def noise_variance_(self) -> float:
        spectrum = self._solved()
        left = self._request().most - self.n_components_
        rest = spectrum.total_variance - float(spectrum.variances.sum())
        return max(rest, 0.0) / left if left > 0 else 0.0

    @property
    def n_components_(self) -> int:
        return len(self._solved().variances)

    @property
    def n_samples_(self) -> int:
        self._check_fitted()
        return self._sums.rows

    n_samples_seen_ = n_samples_

    def _output_count(self) -> int:
        return self.n_components_

    def _missing_code(self, source: Source) -> float | None:
        return missing_code(self.missing, self.missing_value, source)

    def _scores(self, source: Source, out: Any, dtype: Any) -> Any:
        code, names = self._missing_code(source), list(self.get_feature_names_out())
        return self._projector().scores(source, self.whiten, code, out, dtype, names)

    def _request(self) -> Request:
        sums = self._sums
        return make_request(
            self, self.n_features_in_, sums.dtype, sums.rows, sums.weight, self._ddof
        )

    def _adopt(
        self,
        sums: Sums,
        spectrum: Spectrum | None,
        n_passes: int,
        ddof: float = 1,
        solver: str | None = None,
    ) -> None:
        self._sums, self._ddof = sums, ddof
        self._solution = Projector(spectrum) if spectrum else None
        self.solver_ = solver or ("covariance" if self.solver == "auto" else self.solver)
        self.n_passes_ = n_passes

    def _projector(self) -> Projector:
        if (projector := self.__dict__.get("_solution")) is None:
            self._check_fitted()
            request = self._request()
            if shortage := _shortage(request, self._sums.divisor(self._ddof)):
                raise not_fitted(f"{shortage} so far")
            projector = self._solution = Projector(self._sums.spectrum(request))
        return projector

    def _solved(self) -> Spectrum:
        return self._projector().spectrum

    def __getstate__(self) -> dict[str, Any]:
        """Copies get their own sums."""
        state = self.__dict__.copy()
        if self._is_fitted():
            state["_sums"] = copy.copy(self._sums)
        return state

    def _state(self) -> dict[str, Any]:
        state = self._sums.state() | {"ddof": self._ddof, "n_passes": self.n_passes_}
        state["solver"] = self.solver_
        try:
            return state | self._solved()._asdict()
        except AttributeError:  # too few rows so far, which more calls of partial_fit will mend
            return state

    def _restore(self, state: dict[str, Any]) -> None:
        p, spectrum = self.n_features_in_, None
        if "variances" in state:
            k = len(state["variances"])
            shapes = {"components": (k, p), "mean": (p,), "scale": (p,)}
            shapes |= dict.fromkeys(["variances", "errors", "noise"], (k,))
            arrays = {key: saved_array(state, key, shape) for key, shape in shapes.items()}
            spectrum = Spectrum(total_variance=float(state["total_variance"]), **arrays)
        how = int(state["n_passes"]), float(state["ddof"]), state.get("solver")
        self._adopt(restore_sums(state, p), spectrum, *how)


def _read_only(array: Array) -> Array:
    """Edits would not reach the maps that were packed from it."""
    view = array.view()
    view.flags.writeable = False
    return view


def _shortage(request: Request, divisor: float) -> str | None:
    needed = max(request.n_components if isinstance(request.n_components, int) else 0, 2)
    if request.rows < 2 or (
        isinstance(request.n_components, int) and needed > max(request.most, 2)
    ):
        return (
            f"PCA with n_components={request.n_components} needs at least {needed} rows whose "
            f"weight is not zero, but found {request.rows} sample(s)"
        )
    if divisor <= 0:
        return (
            "weights count as repeats, so they must add up to more than 1. Multiply shares by the "
            f"number of rows, which is {request.rows}"
        )
    return None
