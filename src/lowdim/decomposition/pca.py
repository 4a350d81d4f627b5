"""The PCA estimator."""

import copy
import numbers
import warnings
from typing import Any, Self

import numpy as np

from lowdim._accumulator import Accumulator, as_rows
from lowdim._model import not_fitted, saved_array
from lowdim._sklearn import Transformer
from lowdim.covariance import StreamingCovariance
from lowdim.decomposition.moments_route import (
    fit_moments,
    is_accurate,
    solve_memory,
)
from lowdim.decomposition.spectrum import EPSILON, Request, Spectrum, solve
from lowdim.linalg import ConvergenceWarning
from lowdim.passes.affine import AffineMap, precision_for, working_dtype
from lowdim.passes.lazy import lazily
from lowdim.passes.sweep import require_memory
from lowdim.passes.threads import solver_threads
from lowdim.passes.weights import ONES
from lowdim.sources import Source, as_source
from lowdim.sources.dask_shards import is_dask
from lowdim.sources.outputs import StrPath, make_output
from lowdim.sources.shard import Array

_SOLVERS = ("auto", "covariance", "jacobi", "power")
# A transform of so few multiply-adds needs no threads, budget or progress bar.
_INSTANT_WORK = 2**21


class PCA(Transformer):
    """Principal component analysis of all rows, for data of any length.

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
    solver : {"auto", "covariance", "jacobi", "power"}
        How the covariance matrix is solved: by Lanczos or LAPACK, whichever is faster, or by
        Jacobi rotations, or by block power iteration. All meet the same accuracy.
    tol : float, optional
        The relative error allowed in each variance, in place of the figures above.
    random_state : int
        Seeds the solvers that start from random vectors.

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
    """

    # The spectrum, with the maps that have been packed from it. None until it is needed.
    _solution: tuple[Spectrum, dict[Any, AffineMap]] | None

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        standardize: bool = False,
        whiten: bool = False,
        solver: str = "auto",
        tol: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.whiten = whiten
        self.solver = solver
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, checkpoint: StrPath | None = None) -> Self:
        """Find the components of `X`: an array, data frame, path, glob, `Source` or Dask array.

        `checkpoint` is a folder in which progress is kept, and from which an interrupted fit
        resumes. It is removed when the fit succeeds.
        """
        if checkpoint is not None:
            with self._checkpointing(checkpoint):
                return self.fit(X)
        source = as_source(X)
        n, p = source.shape
        request = self._request(p, source.dtype)
        if shortage := _shortage(request, n):
            raise ValueError(f"{shortage} in {source.name}")
        fit = fit_moments(source, request)
        self._set_features(p, source.column_names)
        self._inputs = frozenset(source.paths)
        self._adopt(Accumulator(fit.moments, source.dtype), fit.spectrum, fit.n_passes)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows, or one 1-D row. The components are found when they are next used.

        The result is that of `fit` on all rows so far, with one limit: rows are seen once, so a
        variance may be off by about 1e-14 of the largest, which for float64 is more than `fit`
        allows below 1e-5 of the largest.
        """
        if self._is_fitted() and self._sums.try_buffering(X):
            self._solution = None
            return self
        source = as_source(as_rows(X))
        p = source.shape[1]
        if not self._is_fitted():
            self._request(p, source.dtype)
            _require_solve_memory(p)
            self._adopt(Accumulator.start(source, ONES, 1.0, removable=False), None, 1)
            self._set_features(p, source.column_names)
        else:
            self._check_source(source)
            if len(source):
                self._sums.add(source, ONES)
                self._solution = None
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
        _require_solve_memory(sums.n_features)
        pca._set_features(sums.n_features, getattr(stream, "feature_names_in_", None))
        pca._inputs = stream._inputs
        pca._adopt(Accumulator(sums.current(), sums.dtype, sums.decay), None, 1, stream.ddof)
        pca._solved()
        return pca

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        out: Any = None,
        dtype: Any = None,
        checkpoint: StrPath | None = None,
    ) -> Any:
        """Fit, then return the scores of `X` as `transform` does."""
        if checkpoint is not None:
            with self._checkpointing(checkpoint):
                return self.fit_transform(X, out=out, dtype=dtype)
        if out is None and is_dask(X):
            return self.fit(X).transform(X, dtype=dtype)
        source = as_source(X)
        if not isinstance(out, np.ndarray):  # refuse a bad path before the long part
            make_output(out, (len(source), 1), dtype, working_dtype(source.dtype), source)
        fitted = copy.copy(self).fit(source)
        scores = fitted._scores(source, out, dtype)
        self.__dict__ = fitted.__dict__
        return self._contain(scores, X) if out is None else scores

    def transform(self, X: Any, *, out: Any = None, dtype: Any = None) -> Any:
        """The scores of the rows of `X`, in order.

        Parameters
        ----------
        out : path or ndarray, optional
            An `.npy` file to write, which is returned memory-mapped, or an array to fill.
        dtype : dtype, optional
            Default: float32 where that holds the input exactly, and otherwise float64.
        """
        if out is None and dtype is None and type(X) is np.ndarray and X.ndim == 2:
            scores = self._transform_instantly(X)
            if scores is not None:
                return self._contain(scores, X)
        if out is None and is_dask(X):
            return lazily(self.transform, X, dtype=dtype)
        source = self._match_source(X)
        scores = self._scores(source, out, dtype)
        return self._contain(scores, X) if out is None else scores

    def inverse_transform(self, X: Any, *, out: Any = None, dtype: Any = None) -> Array:
        """Rebuild rows, in the data's units, from their scores `X`.

        Options are as for `transform`. The default dtype also holds the data that was fitted.
        """
        if out is None and is_dask(X):
            return lazily(self.inverse_transform, X, dtype=dtype)
        source, spectrum = as_source(X), self._solved()
        count = len(spectrum.variances)
        if source.shape[1] != count:
            raise ValueError(f"{source.name} has {source.shape[1]} columns for {count} components")
        back = spectrum.components * spectrum.scale
        if self.whiten:
            back *= np.sqrt(spectrum.variances)[:, None]
        real = precision_for(np.promote_types(source.dtype, self._sums.dtype), out, dtype)
        rebuild = AffineMap(np.zeros(count), back, spectrum.mean, real)
        return rebuild.map(source, out, dtype, "rebuild", getattr(self, "feature_names_in_", None))

    def reconstruction_error(self, X: Any, *, out: Any = None) -> Array:
        """Each row's squared distance, in the data's units, from its rebuilt self."""
        if out is None and is_dask(X):
            return lazily(self.reconstruction_error, X)
        source = self._match_source(X)
        back = self._solved().components * self._solved().scale
        return self._forward(source.dtype, whiten=False).round_trip_errors(source, back, out)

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
    def noise_variance_(self) -> float:
        spectrum = self._solved()
        left = min(self.n_samples_, self.n_features_in_) - self.n_components_
        rest = spectrum.total_variance - float(spectrum.variances.sum())
        return max(rest, 0.0) / left if left else 0.0

    @property
    def n_components_(self) -> int:
        return len(self._solved().variances)

    @property
    def n_samples_(self) -> int:
        self._check_fitted()
        return self._sums.count

    n_samples_seen_ = n_samples_

    def _output_count(self) -> int:
        return self.n_components_

    def _scores(self, source: Source, out: Any, dtype: Any) -> Array:
        forward = self._forward(precision_for(source.dtype, out, dtype))
        return forward.map(source, out, dtype, "transform", list(self.get_feature_names_out()))

    def _request(self, n_features: int, data: np.dtype[Any], ddof: float = 1) -> Request:
        """Check the parameters."""
        asked: Any = self.n_components
        if isinstance(asked, numbers.Integral) and not isinstance(asked, bool) and int(asked) >= 1:
            asked = int(asked)
            if asked > n_features:
                raise ValueError(f"n_components={asked} is more than the {n_features} feature(s)")
        elif isinstance(asked, numbers.Real) and 0 < float(asked) < 1:
            asked = float(asked)
        elif asked is not None:
            raise ValueError(
                "n_components must be a positive integer, a fraction between 0 and 1, or None, "
                f"not {asked!r}"
            )
        for name in ("standardize", "whiten"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.solver not in _SOLVERS:
            raise ValueError(f"solver must be one of {_SOLVERS}, not {self.solver!r}")
        if self.tol is not None and not (isinstance(self.tol, numbers.Real) and 0 < self.tol < 1):
            raise ValueError(f"tol must be between 0 and 1, not {self.tol!r}")
        seed = self.random_state
        if seed is not None and not (isinstance(seed, numbers.Integral) and int(seed) >= 0):
            raise ValueError(f"random_state must be a non-negative integer or None, not {seed!r}")
        narrow = data.itemsize <= 4
        epsilon = float(np.finfo(data).eps) if data.kind == "f" else EPSILON
        tol = self.tol or (1e-5 if narrow else 1e-9)
        return Request(
            asked,
            bool(self.standardize),
            tol,
            epsilon,
            narrow,
            self.solver,
            self.random_state,
            ddof,
        )

    def _adopt(
        self, sums: Accumulator, spectrum: Spectrum | None, n_passes: int, ddof: float = 1
    ) -> None:
        self._sums, self._ddof = sums, ddof
        self._solution = spectrum and (spectrum, {})
        self.solver_ = "covariance" if self.solver == "auto" else self.solver
        self.n_passes_ = n_passes

    def _solved(self) -> Spectrum:
        self._check_fitted()
        if self._solution is None:
            request = self._request(self.n_features_in_, self._sums.dtype, self._ddof)
            if shortage := _shortage(request, self._sums.count):
                raise not_fitted(f"{shortage} so far")
            self._sums.divisor(self._ddof)
            moments = self._sums.current()
            with solver_threads(self.n_features_in_):
                spectrum = solve(moments, request)
            if moments.has_single_products and not is_accurate(spectrum, request, strict=True):
                message = "fit used float32 products, too coarse for these components; fit again"
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
            self._solution = spectrum, {}
        return self._solution[0]

    def _forward(self, dtype: np.dtype[Any], whiten: bool | None = None) -> AffineMap:
        """The map from rows of `dtype` to scores."""
        spectrum = self._solved()
        assert self._solution
        key = working_dtype(dtype), self.whiten if whiten is None else whiten
        if (forward := self._solution[1].get(key)) is None:
            matrix = spectrum.components.T / spectrum.scale[:, None]
            if key[1]:
                null = spectrum.variances <= spectrum.noise
                matrix /= np.sqrt(np.where(null, np.inf, spectrum.variances))
            forward = AffineMap(spectrum.mean, matrix, np.zeros(matrix.shape[1]), key[0])
            self._solution[1][key] = forward
        return forward

    def _transform_instantly(self, X: Array) -> Array | None:
        """The scores of a few plain rows, or None if they need the checks of a full pass."""
        dtype = X.dtype
        if dtype.char not in "dfe?bBhHiIlLqQ" or not dtype.isnative:
            return None
        forward = self._forward(dtype)
        if X.shape[1] != forward.shape[0] or X.size * (forward.shape[1] + 32) > _INSTANT_WORK:
            return None
        if forward.dtype != forward.result_dtype:
            return None
        scores = np.empty((len(X), forward.shape[1]), forward.dtype)
        return scores if forward.apply(X, scores) else None

    def __getstate__(self) -> dict[str, Any]:
        """Copies get their own sums, and no packed maps, which suit only this CPU."""
        state = self.__dict__.copy()
        if self._is_fitted():
            state["_sums"] = copy.copy(self._sums)
            state["_solution"] = self._solution and (self._solution[0], {})
        return state

    def _state(self) -> dict[str, Any]:
        state = self._sums.state() | {"ddof": self._ddof, "n_passes": self.n_passes_}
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
        self._adopt(
            Accumulator.restore(state, p), spectrum, int(state["n_passes"]), float(state["ddof"])
        )


def _require_solve_memory(n_features: int) -> None:
    require_memory(solve_memory(n_features, may_rotate=False), f"PCA of {n_features:,} columns")


def _read_only(array: Array) -> Array:
    """Edits would not reach the maps that were packed from it."""
    view = array.view()
    view.flags.writeable = False
    return view


def _shortage(request: Request, rows: int) -> str | None:
    needed = max(request.n_components if isinstance(request.n_components, int) else 0, 2)
    if rows >= needed:
        return None
    return (
        f"PCA with n_components={request.n_components} needs at least {needed} rows, but found "
        f"{rows} sample(s)"
    )
