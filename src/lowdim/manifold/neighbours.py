"""Exact nearest neighbours: by a k-d tree, or by matrix products where a tree cannot prune."""

import abc

import numpy as np

from lowdim._config import settings
from lowdim.kernels import neighbours
from lowdim.passes.threads import Team, stop_if_cancelled
from lowdim.sources.shard import Array

_TREE_COLUMNS = 5  # up to here a tree always wins
_TILE_QUERIES, _TILE_POINTS = 256, 8192
_PROBES, _PROBE_NEIGHBOURS = 64, 16
_ALL = slice(None)


class Index(abc.ABC):
    """Finds neighbours among `points`, which are float64 and spread over about one unit."""

    _block_rows: int

    def __init__(self, points: Array) -> None:
        self.points = points

    def query(self, team: Team, queries: Array, count: int) -> tuple[Array, Array]:
        """Each query's `count` nearest points, nearest first, and their distances."""
        nearest = np.empty((len(queries), count), np.uint32)
        distances = np.empty(nearest.shape)

        def task(start: int) -> None:
            part = slice(start, start + self._block_rows)
            nearest[part], distances[part] = self._query_block(queries[part], count)

        team.map(task, range(0, len(queries), self._block_rows))
        return nearest, distances

    @abc.abstractmethod
    def _query_block(self, queries: Array, count: int) -> tuple[Array, Array]: ...


class TreeIndex(Index):
    def __init__(self, points: Array) -> None:
        from scipy.spatial import cKDTree

        super().__init__(points)
        self._tree = cKDTree(points)
        self._block_rows = max(2**12 // points.shape[1], 16)

    @property
    def leaf_order(self) -> Array:
        """An order of the points in which those that are close mostly come together."""
        return self._tree.indices

    def _query_block(self, queries: Array, count: int) -> tuple[Array, Array]:
        # A tree cannot split the copies of a point, so each of them would measure all the others.
        is_new = np.ones(len(queries), bool)
        (queries[1:] != queries[:-1]).any(axis=1, out=is_new[1:])
        asked, answers = (_ALL, _ALL) if is_new.all() else (is_new, is_new.cumsum() - 1)
        distances, nearest = self._tree.query(queries[asked], count)
        return nearest.reshape(-1, count)[answers], distances.reshape(-1, count)[answers]


class ProductIndex(Index):
    _block_rows = _TILE_QUERIES

    def __init__(self, points: Array) -> None:
        super().__init__(points)
        self._centre = points.mean(axis=0)
        self._rough, self._norms = np.empty(points.shape, np.float32), np.empty(len(points))
        for start in range(0, len(points), _TILE_QUERIES):
            part = slice(start, start + _TILE_QUERIES)
            self._rough[part], self._norms[part] = self._shorten(points[part])

    def _shorten(self, rows: Array) -> tuple[Array, Array]:
        """Centred rows in float32, and their squared norms, raised to cover underflow."""
        centred = rows - self._centre
        norms = np.einsum("ij,ij->i", centred, centred) + 1e-25
        if norms.max() > 1e40:  # from so far away, every point is within the slack anyway
            centred[norms > 1e40] = 0
        return centred.astype(np.float32), norms

    def _query_block(self, queries: Array, count: int) -> tuple[Array, Array]:
        (n, p), (rough, norms) = self.points.shape, self._shorten(queries)
        slack = 1.1 * (p + 8) * 2.0**-24
        squares = np.full((len(queries), count), np.inf)
        nearest = np.zeros(squares.shape, np.uint32)
        spare = np.empty(count), np.empty(count, np.uint32)
        for first in range(0, n, _TILE_POINTS):
            stop_if_cancelled()
            products = rough @ self._rough[first : first + _TILE_POINTS].T
            tile = self.points, self._norms, first, products
            neighbours.keep_nearest(queries, norms, *tile, slack, squares, nearest, spare)
        return nearest, np.sqrt(squares)


def index_memory(n: int, p: int) -> int:
    """The bytes for an index of either kind, with its threads' tiles."""
    if p <= _TREE_COLUMNS:
        return 32 * n
    tile = min(n, _TILE_QUERIES) * (8 * min(n, _TILE_POINTS) + 12 * p)
    return n * (4 * p + 32) + min(settings().thread_count(), -(-n // _TILE_QUERIES)) * tile


def build_index(team: Team, points: Array) -> Index:
    """The index that is faster for these points."""
    n, p = points.shape
    if p <= _TREE_COLUMNS:
        return TreeIndex(points)
    products = ProductIndex(points)

    def tree_wins(dimension: float) -> bool:  # in rough nanoseconds for a query
        return 100 * p * 1.6 ** min(dimension, p, 100) < n * (0.3 + p / 100)

    if tree_wins(1) and tree_wins(_intrinsic_dimension(team, products)):
        return TreeIndex(points)
    return products


def _intrinsic_dimension(team: Team, index: Index) -> float:
    """From how fast neighbours' distances grow, as in Levina and Bickel (2004)."""
    probes = np.ascontiguousarray(index.points[:: len(index.points) // _PROBES])
    distances = index.query(team, probes, _PROBE_NEIGHBOURS + 1)[1][:, 1:]
    distances = distances[distances[:, 0] > 0]
    growth = np.log(distances[:, -1:] / distances[:, :-1])
    return growth.size / growth.sum() if growth.any() else np.inf
