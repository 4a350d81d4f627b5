"""The Isomap estimator."""

import copy
from typing import Any, Self

import numpy as np

from lowdim._config import settings
from lowdim._model import saved_array
from lowdim._sklearn import Transformer
from lowdim.manifold.fitting import Chart, Sizes, fit_chart
from lowdim.manifold.graph import graph_from_edges
from lowdim.manifold.inputs import checked_count, finite_blocks
from lowdim.manifold.landmarks import BLOCK_SHARE
from lowdim.passes.affine import USE_A_FILE
from lowdim.passes.lazy import lazily
from lowdim.passes.streams import map_stream
from lowdim.passes.sweep import blame_block, progress, require_memory
from lowdim.passes.threads import Team
from lowdim.sources import Source, as_source, as_stream
from lowdim.sources.dask_shards import is_dask
from lowdim.sources.outputs import make_output
from lowdim.sources.shard import Array, working_dtype

_DISCONNECTED = ("raise", "bridge")
_MOST_ARCS = 2**31 - 1  # SciPy's graph routines count in int32
_EXACT_BLOCK_ROWS = 4096


class Isomap(Transformer):
    """Coordinates that keep distances along a curved surface.

    Each point is joined to its nearest neighbours, and the lengths of shortest paths in that graph
    go to classical scaling. See Tenenbaum, de Silva and Langford, "A global geometric framework for
    nonlinear dimensionality reduction" (2000). All arithmetic that reaches the result is float64.

    Parameters
    ----------
    n_neighbors : int
        Two points are joined if either is among the other's `n_neighbors` nearest.
    n_components : int
    n_landmarks : int, optional
        Measure paths only from this many random points, and place the rest by triangulation.
        Default: from all points, which takes 4 n^2 bytes.
    disconnected : {"raise", "bridge"}
        If the graph falls into pieces: raise an error, or join them by the shortest edges that can.
    random_state : int
        Seeds the choice of landmarks.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        Centred, uncorrelated columns by descending variance, each with its largest entry positive.
    residual_variance_ : ndarray of shape (n_components,)
        Entry d is 1 - r^2 between the geodesics and the distances in the first d + 1 columns, over
        all pairs of points, or of landmarks. It stops falling at the surface's dimension.
    landmarks_ : ndarray or None
        The rows that served as landmarks.
    dist_matrix_ : ndarray of shape (n_samples or n_landmarks, n_samples)
        The geodesics, which are found anew on each use.
    n_features_in_ : int
    """

    def __init__(
        self,
        n_neighbors: int = 10,
        n_components: int = 2,
        *,
        n_landmarks: int | None = None,
        disconnected: str = "raise",
        random_state: int | None = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.n_landmarks = n_landmarks
        self.disconnected = disconnected
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`: an array, data frame, path, glob or `Source`."""
        source = as_source(X)
        sizes = self._checked_sizes(source)
        _require_room(sizes)
        fit = fit_chart(source, sizes, self.disconnected == "bridge", self.random_state)
        unit, dtype = fit.chart.unit, working_dtype(source.dtype)
        if not _fits(fit.embedding, unit, dtype):
            blame_block(source, 0, source.read(0, len(source)))
        self._set_features(sizes.p, source.column_names)
        self._inputs = frozenset(source.paths)
        self._chart, self._error = fit.chart, fit.error * unit * unit
        self._coordinates = np.ascontiguousarray(fit.embedding * unit)
        self.embedding_ = self._coordinates.astype(dtype, copy=False)
        self.residual_variance_ = fit.residual_variance
        return self

    def fit_transform(self, X: Any, y: Any = None, *, out: Any = None, dtype: Any = None) -> Any:
        """Fit, then return a copy of `embedding_`. The options are those of `transform`."""
        source = as_source(X)
        shape = len(source), self._checked_sizes(source).n_components
        names = self._output_names(shape[1])
        output = make_output(out, shape, dtype, working_dtype(source.dtype), source, names)
        fitted = copy.copy(self).fit(source)
        if not _fits(fitted._coordinates, 1.0, output.dtype):
            blame_block(source, 0, source.read(0, len(source)))
        with output.opened():
            output.write(0, fitted._coordinates)
        self.__dict__ = fitted.__dict__
        return self._contain(output.result(), X) if out is None else output.result()

    def transform(self, X: Any, *, out: Any = None, dtype: Any = None) -> Any:
        """Place the rows of `X`, in order, by their paths through their nearest fitted points.

        Parameters
        ----------
        out : path or ndarray, optional
            An `.npy` file to write, which is returned memory-mapped, or an array to fill.
        dtype : dtype, optional
            Default: float32 where that holds the input exactly, and otherwise float64.
        """
        if out is None and is_dask(X):
            return lazily(self.transform, X, dtype=dtype)
        if stream := as_stream(X):
            placed = map_stream(
                stream,
                lambda part: self._placed(self._match_source(part), None, np.float64),
                out,
                dtype,
                list(self.get_feature_names_out()),
            )
        else:
            placed = self._placed(self._match_source(X), out, dtype)
        return self._contain(placed, X) if out is None else placed

    def _placed(self, source: Source, out: Any, dtype: Any) -> Any:
        chart, shape = self._chart, (len(source), self._output_count())
        names = self._output_names(shape[1])
        output = make_output(out, shape, dtype, working_dtype(source.dtype), source, names)
        if output.is_new and not source.in_memory:
            size = shape[0] * shape[1] * output.dtype.itemsize
            require_memory(size, f"A result of shape {shape}", USE_A_FILE)
        step = _block_rows(chart.sizes)
        bar = progress(source, "transform", len(source) > step)
        with output.opened(), Team() as team, bar as advance:
            for first, rows in finite_blocks(source, step):
                if max(rows.max(), -rows.min()) > chart.reach:
                    blame_block(source, first, rows)
                placed = chart.place(team, rows / chart.unit)
                if not _fits(placed, chart.unit, output.dtype):
                    blame_block(source, first, rows)
                output.write(first, placed * chart.unit)
                advance(rows.size * source.dtype.itemsize)
        return output.result()

    def reconstruction_error(self) -> float:
        """As in scikit-learn: |K(geodesics) - K(embedded distances)| / n, over any landmarks.

        K(D) is -D**2 / 2 with its rows and columns centred, and the norm is Frobenius's.
        """
        self._check_fitted()
        return self._error

    @property
    def landmarks_(self) -> Array | None:
        self._check_fitted()
        chart = self._chart
        return chart.rows[chart.landmarks] if len(chart.landmarks) else None

    @property
    def dist_matrix_(self) -> Array:
        self._check_fitted()
        chart, n = self._chart, self._chart.sizes.n
        count = len(chart.landmarks) or n
        require_memory(8 * count * n, f"A matrix of {count:,} x {n:,} geodesics")
        with Team() as team:
            return chart.distances(team)

    def _output_count(self) -> int:
        return self._chart.sizes.n_components

    def _checked_sizes(self, source: Source) -> Sizes:
        n, p = source.shape
        n_neighbors = checked_count("n_neighbors", self.n_neighbors)
        k, n_landmarks = checked_count("n_components", self.n_components), 0
        if self.n_landmarks is not None:
            n_landmarks = checked_count(f"n_landmarks for {k} components", self.n_landmarks, k + 1)
        if self.disconnected not in _DISCONNECTED:
            raise ValueError(
                f"disconnected must be one of {_DISCONNECTED}, not {self.disconnected!r}"
            )
        if self.random_state is not None:
            checked_count("random_state", self.random_state, 0)
        if n < max(k, 2):
            raise ValueError(
                f"Isomap with n_components={k} needs at least {max(k, 2)} rows, but found {n} "
                f"sample(s) in {source.name}"
            )
        return Sizes(n, p, min(n_neighbors, n - 1), k, n_landmarks if n_landmarks < n else 0)

    def _state(self) -> dict[str, Any]:
        chart = self._chart
        return {
            "points": _narrowed(chart.points),
            "unit": chart.unit,
            "rows": chart.rows.astype(np.int32),
            "edges": chart.graph.edges(),
            "landmarks": chart.landmarks.astype(np.int32),
            "n_neighbors": chart.sizes.n_neighbors,
            "weights": chart.weights,
            "offset": chart.offset,
            "embedding": self.embedding_,
            "residual_variance": self.residual_variance_,
            "error": self._error,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        n, p, k = len(state["points"]), self.n_features_in_, len(state["offset"])
        points, unit = saved_array(state, "points", (n, p)), float(state["unit"])
        rows, edges = _saved_vertices(state, "rows", n, 1), _saved_vertices(state, "edges", n, 2)
        landmarks = _saved_vertices(state, "landmarks", n, 1).astype(np.uint32)
        sizes = Sizes(n, p, int(state["n_neighbors"]), k, len(landmarks))
        if not (0 < sizes.n_neighbors < n and 0 < unit < np.inf and np.isfinite(points).all()):
            raise ValueError("n_neighbors, unit or points is out of range")
        if len(edges) != 2 or (edges[0] == edges[1]).any() or len(np.unique(rows)) != n:
            raise ValueError("edges should pair distinct points, and rows should list each once")
        with Team() as team:
            graph = graph_from_edges(team, points, edges)
        if graph.pieces().any():
            raise ValueError("edges should connect all points")
        self._chart = Chart(sizes, points, unit, rows.astype(np.intp), graph, landmarks)
        self._chart.weights = saved_array(state, "weights", (k, len(landmarks) or n))
        self._chart.offset = saved_array(state, "offset", (k,))
        self._coordinates = saved_array(state, "embedding", (n, k))
        self.embedding_ = self._coordinates.astype(state["embedding"].dtype, copy=False)
        self.residual_variance_ = saved_array(state, "residual_variance", (k,))
        self._error = float(state["error"])


def _require_room(sizes: Sizes) -> None:
    if sizes.n_landmarks:
        job, remedy = f"Isomap of {sizes.n:,} points with {sizes.n_landmarks:,} landmarks", ""
    else:
        job = f"Exact Isomap of {sizes.n:,} points"
        remedy = "Pass n_landmarks, such as n_landmarks=200, whose memory grows only as the rows. "
    if 8 * sizes.n * sizes.p > settings().memory / 4:
        remedy += f"The {sizes.p:,} columns take much of it, so PCA could reduce them first. "
    require_memory(sizes.memory(), job, remedy)
    if 2 * sizes.n * sizes.n_neighbors > _MOST_ARCS:
        raise ValueError(f"{job} has too many edges: rows times n_neighbors must be below 2^30")


def _block_rows(sizes: Sizes) -> int:
    """Long blocks for landmarks, since each block may have to repeat their searches."""
    row_bytes = 16 * sizes.p + 12 * sizes.n_neighbors + 48 * sizes.n_components
    affordable = max(settings().memory // BLOCK_SHARE // row_bytes, 1)
    return affordable if sizes.n_landmarks else min(affordable, _EXACT_BLOCK_ROWS)


def _fits(values: Array, unit: float, dtype: np.dtype[Any]) -> bool:
    return float(abs(values).max()) * unit <= float(np.finfo(dtype).max)


def _narrowed(values: Array) -> Array:
    """In the smallest floating-point type that holds them exactly."""
    with np.errstate(over="ignore"):
        for dtype in np.float16, np.float32:
            if ((narrow := values.astype(dtype)) == values).all():
                return narrow
    return values


def _saved_vertices(state: dict[str, Any], key: str, n: int, ndim: int) -> Array:
    array = state[key]
    is_integer = isinstance(array, np.ndarray) and array.dtype.kind == "i"
    if not is_integer or array.ndim != ndim or ((array < 0) | (array >= n)).any():
        raise ValueError(f"{key} should be a {ndim}-D array of integers below {n}")
    return array.astype(np.int32)
