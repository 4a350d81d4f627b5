"""Geodesics from a few landmarks, in memory that need not grow with their number.

See de Silva and Tenenbaum, "Global versus local methods in nonlinear dimensionality reduction"
(2002).
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from lowdim._config import settings
from lowdim.kernels import dijkstra, panels
from lowdim.manifold.graph import Graph
from lowdim.manifold.stages import Report, silent
from lowdim.manifold.triangle import Triangle
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

T = TypeVar("T")

BLOCK_SHARE = 8  # one part in this many of the budget is left for a block of new points
_BUCKETS_PER_ARC = 12  # an arc of the mean length spans this many
_RING_SHARE = 32  # a bucket has room for one vertex in this many
_THREAD_ARCS = 1e6  # following fewer does not repay a thread
_CALL_LOOKUPS = 2**24


class Searcher:
    """One thread's space for searches."""

    def __init__(self, graph: Graph, width: float) -> None:
        n, self._arrays, self._width = graph.size, tuple(graph), width
        ring = np.empty((dijkstra.BUCKETS, n // _RING_SHARE + 1), np.uint32)
        counts = np.empty(dijkstra.BUCKETS, np.int64)
        self._work = np.empty(n, np.int32), np.empty(n, np.uint32), ring, counts
        self._distances = np.empty(n)

    def search(self, seeds: Array, gaps: Array, out: Array | None = None) -> Array:
        """The distances of a point that lies `gaps` from `seeds`, valid until the next search."""
        out = self._distances if out is None else out
        dijkstra.search(self._arrays, seeds, gaps, self._width, out, self._work)
        return out


class Landmarks:
    """The `vertices` of a graph that serve as landmarks.

    As many of their rows of distances are held as the budget allows, beside the `reserved` bytes.
    The others are found again when they are needed.
    """

    def __init__(self, graph: Graph, vertices: Array, reserved: int) -> None:
        self._graph, self._vertices, self._reserved = graph, vertices, reserved
        self._width = max(float(graph.lengths.mean()) / _BUCKETS_PER_ARC, 1e-300)
        self._held = np.empty((0, graph.size))

    @staticmethod
    def lane_memory(n: int, n_components: int) -> int:
        return n * (24 + 8 * n_components)

    def triangle(self, team: Team, n_components: int, report: Report) -> Triangle:
        """The distances between landmarks."""
        count, n = len(self._vertices), self._graph.size
        between, lanes = np.empty((count, count)), self._lanes(count, n_components)
        held = np.empty((self._affordable_rows(n_components), n))

        def lane(searcher: Searcher, landmarks: Iterator[int]) -> None:
            for i in landmarks:
                row = self._row(searcher, i, held[i] if i < len(held) else None)
                between[i] = row[self._vertices]
                report(1 / count)

        self._share(team, lanes, range(count), lane)
        self._held, distances = held, Triangle(count)
        panels.pack_rows(between, 0, distances.entries)
        return distances

    def weighted_squares(
        self, team: Team, seeds: Array, gaps: Array, weights: Array, report: Report = silent
    ) -> Array:
        """`distances**2 @ weights.T` for points that lie `gaps` from the vertices `seeds`."""
        count, k = len(self._vertices), len(weights)
        if not len(self._held) and self._affordable_rows(k) == count:
            self._held = self.matrix(team, slice(None))
        held, by_landmark = self._held, np.ascontiguousarray(weights.T)
        if len(seeds) < count - len(held):
            return self._from_each_point(team, seeds, gaps, by_landmark)
        sums = np.zeros((len(seeds), k))
        step = max(min(_CALL_LOOKUPS // (max(len(held), 1) * (seeds.shape[1] + k)), 2**14), 1)

        def look_up(start: int) -> None:
            part = slice(start, start + step)
            dijkstra.add_squares(held, by_landmark, seeds[part], gaps[part], sums[part])

        def lane(searcher: Searcher, landmarks: Iterator[int]) -> Array:
            total = np.zeros(sums.shape)
            for i in landmarks:
                row = self._row(searcher, i)[None]
                dijkstra.add_squares(row, by_landmark[i:], seeds, gaps, total)
                report(1 / count)
            return total

        team.map(look_up, range(0, len(seeds), step))
        report(len(held) / count)
        if rest := range(len(held), count):
            for total in self._share(team, self._lanes(len(rest), k), rest, lane):
                sums += total
        return sums

    def drop_partial_table(self) -> None:
        """Rows that spare only some searches are not worth their memory after a fit."""
        if len(self._held) < len(self._vertices):
            self._held = np.empty((0, self._graph.size))

    def matrix(self, team: Team, vertices: Array | slice) -> Array:
        """Each landmark's distances from all vertices, in this order."""
        table = np.empty((len(self._vertices), self._graph.size))

        def lane(searcher: Searcher, landmarks: Iterator[int]) -> None:
            for i in landmarks:
                table[i] = self._row(searcher, i)[vertices]

        self._share(team, self._lanes(len(table), 0), range(len(table)), lane)
        return table

    def _from_each_point(self, team: Team, seeds: Array, gaps: Array, weights: Array) -> Array:
        sums = np.empty((len(seeds), weights.shape[1]))

        def lane(searcher: Searcher, points: Iterator[int]) -> None:
            for i in points:
                sums[i] = searcher.search(seeds[i], gaps[i])[self._vertices] ** 2 @ weights

        self._share(team, self._lanes(len(sums), 0), range(len(sums)), lane)
        return sums

    def _row(self, searcher: Searcher, landmark: int, out: Array | None = None) -> Array:
        return searcher.search(self._vertices[landmark : landmark + 1], np.zeros(1), out)

    def _affordable_rows(self, n_components: int) -> int:
        count, n, budget = len(self._vertices), self._graph.size, settings().memory
        used = self._reserved + self._lanes(count, n_components) * self.lane_memory(n, n_components)
        return min(max(budget - budget // BLOCK_SHARE - used, 0) // (8 * n), count)

    def _lanes(self, searches: int, n_components: int) -> int:
        spare = settings().memory - self._reserved
        affordable = spare // self.lane_memory(self._graph.size, n_components)
        worthwhile = int(searches * len(self._graph.heads) / _THREAD_ARCS)
        return max(min(searches, worthwhile, affordable, settings().thread_count()), 1)

    def _share(
        self, team: Team, lanes: int, items: range, work: Callable[[Searcher, Iterator[int]], T]
    ) -> list[T]:
        return team.deal(lanes, items, lambda mine: work(Searcher(self._graph, self._width), mine))
