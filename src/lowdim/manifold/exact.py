"""Geodesics between all points, by vertex elimination and sweeps over many sources at once."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from lowdim._config import settings
from lowdim.kernels import contraction, panels
from lowdim.kernels.panels import WIDTH
from lowdim.kernels.tiles import aligned_zeros
from lowdim.manifold.graph import Graph
from lowdim.manifold.stages import Report
from lowdim.manifold.triangle import Triangle
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

_MOST_GROWTH = 3  # elimination is given up once the remaining arcs have grown by this factor
_MOST_SHORTCUTS = 2**22
_POOL_ARCS = 48  # space for lists to grow and move, for each arc of the graph
_STEPS = 64  # vertices removed in one call
_THREAD_ARCS = 1e5  # following fewer does not repay a thread


class Elimination:
    """A graph from which vertices of least degree are removed."""

    def __init__(self, graph: Graph) -> None:
        n, arcs = graph.size, len(graph.heads)
        # Sized to fit where the triangle of distances will be.
        space = arcs + max(min(_POOL_ARCS * arcs, n * n // 4), 2**16)
        self.heads, self.lengths = np.empty(space, np.uint32), np.empty(space)
        self.heads[:arcs], self.lengths[:arcs] = graph.heads, graph.lengths
        self.starts, self.stops = graph.offsets[:-1].copy(), graph.offsets[1:].copy()
        self._lists, self._used = (self.starts, self.stops, self.stops.copy()), arcs
        self._degrees = np.diff(graph.offsets).astype(np.int32)
        self._scratch = np.full(n, np.inf), np.empty(n, np.int64)
        self._removed, self._growth = np.empty(n, np.int64), np.empty(n, np.int64)
        self.count = 0

    @property
    def removed(self) -> Array:
        return self._removed[: self.count]

    @property
    def growth(self) -> Array:
        """The change in the number of remaining arcs, after each count of vertices from 0."""
        return np.r_[0, self._growth[: self.count].cumsum()]

    def advance(self, stop: int) -> bool:
        """Remove some more vertices, up to `stop` in all. False if there was no space."""
        part = slice(self.count, min(self.count + _STEPS, stop))
        state = self._lists, self.heads, self.lengths, self._used, self._degrees
        count, self._used = contraction.eliminate(
            *state, self._removed[part], self._growth[part], *self._scratch
        )
        self.count += count
        return self.count == part.stop


def _eliminate(graph: Graph) -> Elimination:
    """Remove every vertex if that stays cheap, as on a surface, and else those that save arcs."""
    n, arcs, trial = graph.size, len(graph.heads), Elimination(graph)
    while trial.advance(n):
        if trial.count == n:
            return trial
        degrees = (trial.stops - trial.starts)[trial.removed]
        if (
            trial.growth[-1] > (_MOST_GROWTH - 1) * arcs
            or degrees.sum() > arcs + _MOST_SHORTCUTS
            or degrees @ degrees > n * arcs / 4  # about the cost of doing without
        ):
            break
    best = int(trial.growth.argmin())
    del trial
    shorter = Elimination(graph)
    while shorter.count < best:
        shorter.advance(best)
    return shorter


class Hierarchy:
    """A graph contracted for `panels.spread`. Vertex v of the original is `numbers[v]` here."""

    def __init__(self, graph: Graph) -> None:
        n, state = graph.size, _eliminate(graph)
        self.core, degrees = n - state.count, state.stops - state.starts
        offsets = np.r_[0, degrees.cumsum()]
        arcs = np.repeat(state.starts - offsets[:-1], degrees) + np.arange(offsets[-1])
        matrix = Graph(offsets, state.heads[arcs], state.lengths[arcs]).as_matrix()
        self.numbers = _sweep_numbers(matrix, state.removed[::-1])
        del state, arcs
        matrix = matrix[np.argsort(self.numbers)]
        heads = self.numbers[matrix.indices]
        self._arrays = matrix.indptr.astype(np.int64), heads, matrix.data
        self._size = n

    @staticmethod
    def memory(n: int, n_neighbors: int) -> int:
        """The most bytes that it keeps, with each thread's panel."""
        arcs = min(4 * n * n_neighbors + _MOST_SHORTCUTS, n * n)
        return 12 * arcs + min(settings().thread_count(), n // WIDTH + 1) * n * (8 * WIDTH + 1)

    def triangle(self, team: Team, report: Report) -> Triangle:
        """All distances, between vertices as they are numbered here."""
        distances = Triangle(self._size)

        def fill(first: int) -> None:
            panel = distances.panel(first)
            sources = np.arange(first, len(panel), dtype=np.uint32)[:, None]
            if len(panel) >= self.core:
                self._spread(sources, np.zeros(sources.shape), panel)
            else:
                whole = self._spread(sources, np.zeros(sources.shape), _new_panel(self.core))
                panel[...] = whole[: len(panel)]
            report(panel.size / distances.entries.size)

        team.map(fill, distances.firsts[::-1], self._is_worth_threads(self._size))
        return distances

    def weighted_squares(self, team: Team, seeds: Array, gaps: Array, weights: Array) -> Array:
        """`distances**2 @ weights.T` for points that lie `gaps` from the vertices `seeds`."""
        sums, renumbered = np.empty((len(seeds), len(weights))), np.empty_like(weights)
        renumbered[:, self.numbers] = weights

        def use(part: slice, panel: Array) -> None:
            sums[part] = (renumbered @ np.square(panel, out=panel)).T[: part.stop - part.start]

        self._each_panel(team, seeds, gaps, use)
        return sums

    def matrix(self, team: Team, vertices: Array) -> Array:
        """The distances between these original vertices."""
        n, numbers = len(vertices), self.numbers[vertices]
        distances = np.empty((n, n))

        def use(part: slice, panel: Array) -> None:
            distances[part] = panel[numbers, : part.stop - part.start].T

        self._each_panel(team, vertices[:, None], np.zeros((n, 1)), use)
        return distances

    def _each_panel(
        self, team: Team, seeds: Array, gaps: Array, use: Callable[[slice, Array], None]
    ) -> None:
        def task(first: int) -> None:
            part = slice(first, min(first + WIDTH, len(seeds)))
            use(part, self._spread(self.numbers[seeds[part]], gaps[part], _new_panel(self._size)))

        team.map(task, range(0, len(seeds), WIDTH), self._is_worth_threads(len(seeds)))

    def _spread(self, seeds: Array, gaps: Array, panel: Array) -> Array:
        panels.spread(self._arrays, self.core, seeds, gaps, panel, np.empty(len(panel), bool))
        return panel

    def _is_worth_threads(self, sources: int) -> bool:
        return sources / WIDTH * len(self._arrays[1]) > _THREAD_ARCS


def _new_panel(rows: int) -> Array:
    return aligned_zeros(rows * WIDTH, np.float64).reshape(rows, WIDTH)


def _sweep_numbers(matrix: scipy.sparse.csr_array, latest_first: Array) -> Array:
    """Number the core breadth first, so that few sweeps cross it, and then the removed vertices.

    Those go depth first down the elimination tree. A vertex's arcs all lead to its ancestors, whose
    rows are then still in cache.
    """
    n, count = matrix.shape[0], len(latest_first)
    ranks = np.full(n, -1)
    ranks[latest_first] = np.arange(count)
    numbers, core = np.empty(n, np.uint32), np.flatnonzero(ranks < 0)
    if len(core):
        order = csgraph.reverse_cuthill_mckee(matrix[core][:, core], symmetric_mode=True)
        numbers[core[order]] = np.arange(len(core))
    has_arcs, parents = np.diff(matrix.indptr) > 0, np.full(n, -1)
    parents[has_arcs] = np.maximum.reduceat(ranks[matrix.indices], matrix.indptr[:-1][has_arcs])
    below = np.empty(count, np.int64)
    contraction.number_depth_first(parents[latest_first], len(core), np.ones_like(below), below)
    numbers[latest_first] = below
    return numbers
