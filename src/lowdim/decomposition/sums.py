"""What a PCA keeps of the rows that it has seen, so that `partial_fit` can add more.

A failed call changes nothing, and a copy shares nothing that may change.
"""

import abc
import copy
import functools
import warnings
from typing import Any, Self

import numpy as np

from lowdim._accumulator import Accumulator
from lowdim._model import saved_array
from lowdim.decomposition.moments_route import is_accurate, solve_memory
from lowdim.decomposition.request import Request, make_request, sketch_size
from lowdim.decomposition.sketch import Sketch, sketch_bytes
from lowdim.decomposition.spectrum import Spectrum, solve
from lowdim.linalg import ConvergenceWarning
from lowdim.passes.columns import gather_columns
from lowdim.passes.missing import is_missing
from lowdim.passes.moments import moments_bytes
from lowdim.passes.summary import Moments
from lowdim.passes.sweep import require_memory
from lowdim.passes.threads import solver_threads
from lowdim.passes.weights import Weights
from lowdim.sources import Source
from lowdim.sources.shard import Array


class Sums(abc.ABC):
    dtype: np.dtype[Any]  # holds every value seen
    rows: int  # those with a positive weight
    weight: float

    def divisor(self, ddof: float) -> float:
        return self.weight - ddof

    def try_buffering(self, X: Any, weight: Any) -> bool:
        """As `Accumulator.try_buffering`."""
        return False

    @abc.abstractmethod
    def add(self, source: Source, weights: Weights, code: float | None) -> None: ...

    @abc.abstractmethod
    def spectrum(self, request: Request) -> Spectrum: ...

    @abc.abstractmethod
    def state(self) -> dict[str, Any]: ...


class Finished(Sums):
    """The totals alone, after a fit that needed to see all rows at once."""

    def __init__(self, rows: int, weight: float, dtype: np.dtype[Any], why: str) -> None:
        self.rows, self.weight, self.dtype, self._why = rows, weight, dtype, why

    def add(self, source: Source, weights: Weights, code: float | None) -> None:
        raise ValueError(
            f"rows cannot be added after a fit {self._why}. Use partial_fit from the first rows "
            "on, with solver='covariance' or, for data too wide for that, solver='sketch'."
        )

    def spectrum(self, request: Request) -> Spectrum:
        raise ValueError("the components are missing")

    def state(self) -> dict[str, Any]:
        totals = {"rows": self.rows, "weight": self.weight, "dtype": self.dtype.name}
        return totals | {"finished": self._why}


class MomentSums(Sums):
    def __init__(self, accumulator: Accumulator, left_out: int = 0) -> None:
        self._accumulator, self._left_out = accumulator, left_out

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self._accumulator.dtype

    @property
    def rows(self) -> int:  # type: ignore[override]
        return self._accumulator.count - self._left_out

    @property
    def weight(self) -> float:  # type: ignore[override]
        return self._accumulator.current().weight

    def divisor(self, ddof: float) -> float:
        return self._accumulator.current().divisor(ddof)

    def try_buffering(self, X: Any, weight: Any) -> bool:
        if weight is not None and not np.all(weight):
            return False
        return self._accumulator.try_buffering(X, weight)

    def add(self, source: Source, weights: Weights, code: float | None) -> None:
        left_out = len(source) - weights.totals(len(source))[0]
        self._accumulator.add(source, weights)
        self._left_out += left_out

    def _moments(self) -> Moments:
        return self._accumulator.current()

    def spectrum(self, request: Request) -> Spectrum:
        moments = self._moments()
        with solver_threads(moments.n_features):
            spectrum = solve(moments, request)
        if moments.has_single_products and not is_accurate(spectrum, request, strict=True):
            message = "fit used float32 products, too coarse for these components; fit again"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return spectrum

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"_accumulator": copy.copy(self._accumulator)}
        return twin

    def state(self) -> dict[str, Any]:
        return self._accumulator.state() | {"left_out": self._left_out}


class IncompleteSums(MomentSums):
    """Moments of `[X - origin, holes]`, with zeros in the holes.

    Filling the holes is a linear map of those columns, so it can wait for the final means. A
    column's origin is the mean of its first values, and NaN until then.
    """

    def __init__(
        self, accumulator: Accumulator, left_out: int, origin: Array, given: np.dtype[Any]
    ) -> None:
        super().__init__(accumulator, left_out)
        self._origin, self._given = origin, given

    @classmethod
    def empty(cls, n_features: int, dtype: np.dtype[Any]) -> Self:
        accumulator = Accumulator(Moments.empty(2 * n_features), np.dtype(np.float64))
        return cls(accumulator, 0, np.full(n_features, np.nan), dtype)

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self._given

    def try_buffering(self, X: Any, weight: Any) -> bool:
        return False

    def add(self, source: Source, weights: Weights, code: float | None) -> None:
        origin, code = self._origin, np.nan if code is None else code
        if np.isnan(origin).any():
            columns = gather_columns(source, weights, code)
            origin = np.where(np.isnan(origin) & (columns.weights > 0), columns.mean, origin)
        widen = functools.partial(_beside_holes, origin=np.nan_to_num(origin), code=code)
        super().add(source.map(widen), weights, None)
        self._origin, self._given = origin, np.promote_types(self._given, source.dtype)

    def _moments(self) -> Moments:
        both, p = self._accumulator.current(), len(self._origin)
        mean, scatter = both.mean(), both.scatter()
        offset = mean[:p] / np.where(mean[p:] < 1, 1 - mean[p:], 1)
        scatter = scatter[:p] + offset[:, None] * scatter[p:]
        scatter = scatter[:, :p] + scatter[:, p:] * offset
        return Moments.from_scatter(both, np.nan_to_num(self._origin), offset, scatter)

    def state(self) -> dict[str, Any]:
        origin = np.array([np.nan_to_num(self._origin), np.isnan(self._origin)], np.float64)
        return super().state() | {"origin": origin, "given": self._given.name}


def _beside_holes(rows: Any, origin: Array, code: float) -> Array:
    rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
    holes = is_missing(rows, code)
    return np.hstack([np.where(holes, 0.0, rows - origin), holes])


class SketchSums(Sums):
    def __init__(self, sketch: Sketch, dtype: np.dtype[Any]) -> None:
        self._sketch, self.dtype = sketch, dtype
        self.rows, self.weight = sketch.rows, sketch.weight

    def add(self, source: Source, weights: Weights, code: float | None) -> None:
        self._sketch = sketch = self._sketch.added(source, weights, code)
        self.rows, self.weight = sketch.rows, sketch.weight
        self.dtype = np.promote_types(self.dtype, source.dtype)

    def spectrum(self, request: Request) -> Spectrum:
        return self._sketch.spectrum(request)

    def state(self) -> dict[str, Any]:
        return self._sketch.state() | {"dtype": self.dtype.name}


def require_solve_memory(n_features: int, remedy: str = "") -> None:
    needed = solve_memory(n_features, may_rotate=False)
    require_memory(needed, f"The covariance matrix of {n_features:,} columns", remedy)


def start_sums(pca: Any, source: Source) -> Sums:
    """Empty sums that suit the parameters, for rows like those of `source`."""
    p = source.shape[1]
    make_request(pca, p, source.dtype, 0, 0.0)
    if pca.solver == "sketch":
        size = min(sketch_size(pca), p)
        require_memory(sketch_bytes(size, p), f"A sketch of {size} directions in {p:,} columns")
        return SketchSums(Sketch.empty(size, p), source.dtype)
    if pca.solver in ("gram", "lanczos"):
        raise ValueError(
            f"solver={pca.solver!r} reads the rows more than once, so it needs fit. "
            "For partial_fit use 'covariance' or 'sketch'."
        )
    remedy = "Rows that are seen only once can go into solver='sketch' instead. "
    require_solve_memory(p, remedy)
    if pca.missing == "error":
        return MomentSums(Accumulator(Moments.empty(p), source.dtype))
    require_memory(4 * moments_bytes(2 * p), f"Filling {p:,} columns in one pass", remedy)
    return IncompleteSums.empty(p, source.dtype)


def restore_sums(state: dict[str, Any], p: int) -> Sums:
    dtype, left_out = np.dtype(state["dtype"]), int(state.get("left_out", 0))
    if "finished" in state:
        if "variances" not in state:
            raise KeyError("variances")
        return Finished(int(state["rows"]), float(state["weight"]), dtype, str(state["finished"]))
    if "directions" in state:
        return SketchSums(Sketch.restore(state, p), dtype)
    if "origin" in state:
        origin, unseen = saved_array(state, "origin", (2, p))
        origin, given = np.where(unseen, np.nan, origin), np.dtype(state["given"])
        return IncompleteSums(Accumulator.restore(state, 2 * p), left_out, origin, given)
    return MomentSums(Accumulator.restore(state, p), left_out)
