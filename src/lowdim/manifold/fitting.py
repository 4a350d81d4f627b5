"""From points to a `Chart`: Isomap's three steps, and the placing of new points."""

from typing import Any, NamedTuple

import numpy as np

from lowdim.kernels._signs import fix_signs
from lowdim.manifold.exact import Hierarchy
from lowdim.manifold.graph import Graph, connected_graph, first_copies, graph_memory
from lowdim.manifold.inputs import finite_blocks, unit_for
from lowdim.manifold.landmarks import Landmarks
from lowdim.manifold.neighbours import Index, TreeIndex, build_index, index_memory
from lowdim.manifold.stages import stage
from lowdim.manifold.triangle import SIGN_TIE, Triangle
from lowdim.passes.threads import Team
from lowdim.sources import Source
from lowdim.sources.shard import Array

_SLACK = 2**21
_FARTHEST = 1e100  # in units of the points' spread, so that squared distances stay in range


class Sizes(NamedTuple):
    n: int
    p: int
    n_neighbors: int
    n_components: int
    n_landmarks: int  # 0 for the exact method

    def memory(self) -> int:
        """The bytes that a fit needs."""
        n, k = self.n, self.n_components
        graph = graph_memory(n, self.n_neighbors)
        if self.n_landmarks:
            # Two copies of the points stand while they are sorted or bridged.
            building = graph + 8 * n * self.p
            rest = max(building, self.beside_graph() + graph * 7 // 8 + Landmarks.lane_memory(n, k))
        else:
            rest = graph + Hierarchy.memory(n, self.n_neighbors) + Triangle.memory(n, k)
        return self.for_points() + rest

    def for_points(self) -> int:
        return 8 * self.n * (self.p + 1) + index_memory(self.n, self.p) + _SLACK

    def beside_graph(self) -> int:
        """For the landmarks' scaling, and for every point's coordinates."""
        count, k = self.n_landmarks, self.n_components
        return 8 * count**2 + Triangle.memory(count, k) + self.n * (16 * k + 20)


class Chart:
    """Points in units of `unit`, their graph, and the map from their geodesics to coordinates.

    Vertex v is row `rows[v]` of the input. Coordinates are `weights @ distances**2 + offset`, for
    the distances from the vertices `landmarks`, or from all vertices if there are no landmarks.
    """

    weights: Array
    offset: Array
    # Built on first use, and left out of copies.
    _index: Index | None = None
    _geodesics: Hierarchy | Landmarks | None = None

    def __init__(
        self, sizes: Sizes, points: Array, unit: float, rows: Array, graph: Graph, landmarks: Array
    ) -> None:
        self.sizes, self.points, self.unit, self.rows = sizes, points, unit, rows
        self.graph, self.landmarks = graph, landmarks

    @property
    def geodesics(self) -> Hierarchy | Landmarks:
        if self._geodesics is None and len(self.landmarks):
            graph = sum(array.nbytes for array in self.graph)
            reserved = self.sizes.for_points() + graph + self.sizes.beside_graph()
            # A quarter more, for what the allocator keeps from building the graph.
            self._geodesics = Landmarks(self.graph, self.landmarks, reserved * 5 // 4)
        if self._geodesics is None:
            self._geodesics = Hierarchy(self.graph)
        return self._geodesics

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_index": None, "_geodesics": None}

    @property
    def reach(self) -> float:
        """The largest value that a new point may hold, in the input's units."""
        return (float(abs(self.points[0]).max()) + _FARTHEST) * self.unit

    def distances(self, team: Team) -> Array:
        """The geodesics from each landmark, or from each row, to all rows, in the input's units."""
        vertices = np.argsort(self.rows)
        matrix = self.geodesics.matrix(team, vertices)
        matrix *= self.unit
        return matrix

    def place(self, team: Team, points: Array) -> Array:
        """The coordinates of new points, whose paths start with a step to a nearest neighbour."""
        self._index = self._index or build_index(team, self.points)
        seeds, gaps = self._index.query(team, points, self.sizes.n_neighbors)
        gaps[gaps[:, 0] == 0, 1:] = np.inf  # a fitted point keeps its own paths, even among ties
        return self.geodesics.weighted_squares(team, seeds, gaps, self.weights) + self.offset


class Fit(NamedTuple):
    chart: Chart
    embedding: Array  # by input row, in the chart's unit
    residual_variance: Array
    error: float


def fit_chart(source: Source, sizes: Sizes, may_bridge: bool, seed: int | None) -> Fit:
    n = sizes.n
    [(_, points)] = finite_blocks(source, n)
    highest, lowest = points.max(axis=0), points.min(axis=0)
    size = max(highest.max(), -lowest.min())
    spread = (highest / 2 - lowest / 2).max() or max(size, 1.0)
    unit = unit_for(max(spread, size * 1e-290))
    points /= unit
    with Team() as team:
        index, rows = build_index(team, points), np.arange(n)
        if isinstance(index, TreeIndex):  # with neighbours close in memory, searches stay in cache
            rows = index.leaf_order.astype(np.intp)
            points = points[rows]
            del index
            index = TreeIndex(points)
        with stage(source, "neighbours") as report:
            graph = connected_graph(team, index, sizes.n_neighbors, may_bridge, report)
        landmarks = _draw_landmarks(graph, rows, sizes.n_landmarks, seed)
        chart = Chart(sizes, points, unit, rows, graph, landmarks)
        chart._index = index
        if isinstance(geodesics := chart.geodesics, Hierarchy):
            coordinates, misfit = _embed_exactly(team, source, chart, geodesics)
        else:
            coordinates, misfit = _embed_by_landmarks(team, source, chart, geodesics)

    embedding = np.empty((sizes.n_components, n))
    embedding[:, rows] = coordinates[:, first_copies(graph)]
    del coordinates
    unsigned = embedding.copy()
    fix_signs(embedding, SIGN_TIE)
    signs = np.where(np.einsum("ij,ij->i", embedding, unsigned) < 0, -1.0, 1.0)
    chart.weights, chart.offset = chart.weights * signs[:, None], chart.offset * signs
    return Fit(chart, embedding.T, *misfit)


def _draw_landmarks(graph: Graph, rows: Array, count: int, seed: int | None) -> Array:
    """Random vertices in the order of their rows, at as many different places as can be."""
    if not count:
        return np.empty(0, np.uint32)
    n, random = graph.size, np.random.default_rng(seed)
    vertices = np.empty(n, np.uint32)
    vertices[rows] = np.arange(n)
    drawn, places = vertices[random.choice(n, count, replace=False)], first_copies(graph)
    taken, firsts = np.unique(places[drawn], return_index=True)
    if len(taken) < count:
        free = np.setdiff1d(places, taken)
        wasted = np.delete(np.arange(count), firsts)[: len(free)]
        drawn[wasted] = random.choice(free, len(wasted), replace=False)
    return drawn[np.argsort(rows[drawn])]


def _embed_exactly(
    team: Team, source: Source, chart: Chart, hierarchy: Hierarchy
) -> tuple[Array, Any]:
    with stage(source, "geodesics") as report:
        distances = hierarchy.triangle(team, report)
    scaling = distances.scale(team, chart.sizes.n_components)
    chart.weights, chart.offset = scaling.weights[:, hierarchy.numbers], scaling.offset
    misfit = distances.misfit(team, scaling.coordinates, scaling)
    return scaling.coordinates[:, hierarchy.numbers], misfit


def _embed_by_landmarks(
    team: Team, source: Source, chart: Chart, landmarks: Landmarks
) -> tuple[Array, Any]:
    n, k = chart.sizes.n, chart.sizes.n_components
    with stage(source, "geodesics") as report:
        distances = landmarks.triangle(team, k, report)
    scaling = distances.scale(team, k)
    everyone = np.arange(n, dtype=np.uint32)[:, None], np.zeros((n, 1))
    with stage(source, "placing") as report:
        placed = landmarks.weighted_squares(team, *everyone, scaling.weights, report)
    landmarks.drop_partial_table()

    # Turn to the principal axes of all points, which the landmarks' own only estimate.
    mean, rank = placed.mean(axis=0), int(scaling.weights.any(axis=1).sum())
    placed -= mean
    axes = np.eye(k)
    axes[:rank, :rank] = np.linalg.eigh((placed.T @ placed)[:rank, :rank])[1].T[::-1]
    chart.weights, chart.offset = axes @ scaling.weights, -axes @ mean
    coordinates = axes @ placed.T
    return coordinates, distances.misfit(team, coordinates[:, chart.landmarks], scaling)
