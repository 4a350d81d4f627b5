"""The graph that joins each point to its nearest neighbours."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from lowdim.kernels.neighbours import measure_arcs
from lowdim.manifold.neighbours import Index
from lowdim.manifold.stages import Report
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

_BLOCK_NEIGHBOURS = 2**18
_CALL_ENTRIES = 2**22


class Graph(NamedTuple):
    """The arcs that leave vertex v run from `offsets[v]` to `offsets[v + 1]`."""

    offsets: Array  # int64
    heads: Array  # uint32, since unsigned indices spare kernels a test for negative ones
    lengths: Array

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def as_matrix(self) -> Any:
        """For `csgraph`, which takes a stored zero for an arc. Shares the heads and lengths."""
        arrays = self.lengths, self.heads.view(np.int32), self.offsets.astype(np.int32)
        return scipy.sparse.csr_array(arrays, shape=(self.size, self.size))

    def pieces(self) -> Array:
        """Each vertex's connected piece."""
        # Arcs run both ways, so strong pieces are the same, and need no transposed copy.
        return csgraph.connected_components(self.as_matrix(), connection="strong")[1]

    def edges(self) -> Array:
        """Each edge once, as a column of two vertices."""
        tails = np.repeat(np.arange(self.size, dtype=np.int32), np.diff(self.offsets))
        heads = self.heads.view(np.int32)
        rising = tails < heads
        tails = tails[rising]
        return np.array([tails, heads[rising]])


def graph_memory(n: int, n_neighbors: int) -> int:
    """The most bytes that a graph takes while it is built. It has at most 2nk arcs."""
    return n * (28 * n_neighbors + 32)


def _neighbour_graph(team: Team, index: Index, n_neighbors: int, report: Report) -> Graph:
    """Join two points if either is among the other's nearest."""
    arcs = _both_ways(_nearest_others(team, index, n_neighbors, report))
    return _measured(team, index.points, *arcs)


def graph_from_edges(team: Team, points: Array, edges: Array) -> Graph:
    shape = len(points), len(points)
    pattern = scipy.sparse.csr_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=shape)
    return _measured(team, points, *_both_ways(pattern))


def _nearest_others(team: Team, index: Index, count: int, report: Report) -> Any:
    n, step = len(index.points), max(_BLOCK_NEIGHBOURS // count, 1)
    heads = np.empty((n, count), np.int32)
    for start in range(0, n, step):
        nearest = index.query(team, index.points[start : start + step], count + 1)[0]
        is_self = nearest == np.arange(start, start + len(nearest))[:, None]
        is_self[:, -1] |= ~is_self.any(axis=1)  # its copies crowded it out
        heads[start : start + step] = np.sort(nearest[~is_self].reshape(-1, count))
        report(len(nearest) / n)
    offsets = np.arange(0, heads.size + 1, count, dtype=np.int32)
    return scipy.sparse.csr_array((np.ones(heads.size, bool), heads.ravel(), offsets), (n, n))


def _both_ways(pattern: Any) -> tuple[Array, Array]:
    pattern = pattern + pattern.T
    return pattern.indptr.astype(np.int64), pattern.indices.astype(np.uint32)


def _measured(team: Team, points: Array, offsets: Array, heads: Array) -> Graph:
    n, arrays = len(points), (offsets, heads, np.empty(len(heads)))
    step = max(_CALL_ENTRIES * n // (len(heads) * (points.shape[1] + 16) + 1), 1)
    team.map(lambda v: measure_arcs(points, v, min(v + step, n), arrays), range(0, n, step))
    return Graph(*arrays)


def first_copies(graph: Graph) -> Array:
    """For each vertex, the first of those that lie at the same place."""
    arcs = np.flatnonzero(graph.lengths == 0)
    if not len(arcs):
        return np.arange(graph.size)
    ends = np.searchsorted(graph.offsets, arcs, side="right") - 1, graph.heads[arcs]
    links = scipy.sparse.coo_array((np.ones(len(arcs)), ends), shape=(graph.size, graph.size))
    places = csgraph.connected_components(links, directed=False)[1]
    return np.unique(places, return_index=True)[1][places]


def connected_graph(
    team: Team, index: Index, n_neighbors: int, may_bridge: bool, report: Report
) -> Graph:
    """The neighbour graph, its pieces joined by the shortest edges that can, in Boruvka's rounds.

    Unless `may_bridge`, only a repeated point is joined on, whose copies took up all its edges.
    """
    graph = _neighbour_graph(team, index, n_neighbors, report)
    while (pieces := graph.pieces()).any():
        sizes = np.bincount(pieces)
        if may_bridge:
            seeking = np.arange(len(sizes)) != sizes.argmax()
        else:
            seeking = np.bincount(pieces, np.add.reduceat(graph.lengths, graph.offsets[:-1])) == 0
        if not seeking.any():
            raise ValueError(_describe_pieces(graph, sizes))
        edges = graph.edges()
        del graph
        edges = np.hstack([edges, _shortest_exits(team, index, pieces, seeking)])
        graph = graph_from_edges(team, index.points, edges)
    return graph


def _shortest_exits(team: Team, index: Index, pieces: Array, seeking: Array) -> Array:
    """The shortest edge out of each piece that is `seeking` one."""
    n, points = len(pieces), index.points
    gaps, partners = np.full(n, np.inf), np.zeros(n, np.intp)
    # Two pieces differ in some bit of their numbers, so a few searches cover every pair.
    for bit in range(int(pieces.max()).bit_length()):
        is_set = pieces >> bit & 1 == 1
        for side in is_set, ~is_set:
            asking, others = np.flatnonzero(side & seeking[pieces]), np.flatnonzero(~side)
            if len(asking):
                nearest, distances = type(index)(points[others]).query(team, points[asking], 1)
                closer = distances[:, 0] < gaps[asking]
                gaps[asking[closer]] = distances[closer, 0]
                partners[asking[closer]] = others[nearest[closer, 0]]
    ranked = np.lexsort((gaps, pieces))
    exits = ranked[np.searchsorted(pieces[ranked], np.flatnonzero(seeking))]
    return np.array([exits, partners[exits]], np.int32)


def _describe_pieces(graph: Graph, sizes: Array) -> str:
    shown = [f"{size:,}" for size in np.sort(sizes)[::-1][:8]]
    last = "fewer" if len(sizes) > len(shown) else shown.pop()
    copies = np.count_nonzero(first_copies(graph) != np.arange(graph.size))
    cause = f" Repeats of other rows, {copies:,} in all, count as neighbours." if copies else ""
    return (
        f"the neighbour graph falls into {len(sizes):,} pieces, of {', '.join(shown)} and {last} "
        f"points, with no path between them.{cause} Raise n_neighbors, fit each piece alone, or "
        "pass disconnected='bridge' to join the pieces where they are closest."
    )
