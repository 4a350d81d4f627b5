"""Neighbours and shortest paths, against SciPy."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from benchmarks.surfaces import swiss_roll
from lowdim import Isomap
from lowdim.manifold import exact, neighbours
from lowdim.manifold.graph import Graph
from lowdim.manifold.landmarks import Searcher
from lowdim.manifold.stages import silent
from lowdim.passes.threads import Team
from tests.manifold.shapes import cloud, geodesics

SEEDS = st.integers(0, 2**32 - 1)


@st.composite
def graphs(draw):
    """Connected, with lengths that may tie, be zero, or span many orders of magnitude."""
    n, rng = draw(st.integers(2, 120)), np.random.default_rng(draw(SEEDS))
    edges = rng.random((n, n)) < draw(st.sampled_from([0, 0.02, 0.1, 0.9]))
    edges[np.arange(1, n), (np.arange(1, n) * rng.random(n - 1) ** 0.1).astype(int)] = True
    kinds = [rng.random((n, n)), rng.integers(3, size=(n, n)), 10 ** rng.uniform(-9, 9, (n, n))]
    lengths = np.where(np.tril(edges, -1), kinds[draw(st.integers(0, 2))], np.inf)
    matrix = csgraph.csgraph_from_dense(np.minimum(lengths, lengths.T), null_value=np.inf)
    graph = Graph(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)
    return graph, csgraph.dijkstra(matrix)


@given(graphs(), st.sampled_from([0, 0.3, 0.8, 1]))
def test_sweeps_are_right_wherever_elimination_stops(case, share):
    (graph, expected), state = case, exact.Elimination(case[0])
    while state.count < int(share * graph.size) and state.advance(int(share * graph.size)):
        pass
    with pytest.MonkeyPatch.context() as patch, Team() as team:
        patch.setattr(exact, "_eliminate", lambda _: state)
        hierarchy = exact.Hierarchy(graph)
        assert_allclose(hierarchy.matrix(team, np.arange(graph.size)), expected, 1e-13)
        triangle, order = hierarchy.triangle(team, silent), np.argsort(hierarchy.numbers)
        squares = triangle.squared_product(team, np.eye(graph.size))
    assert_allclose(squares, expected[order][:, order] ** 2, 1e-13)


@given(graphs(), st.sampled_from([1e-300, 1e-3, 0.1, 1, 1e12]))
def test_a_search_is_right_for_any_bucket_width(case, width):
    graph, expected = case
    searcher, seeds = Searcher(graph, width), np.array([0, graph.size - 1], np.uint32)
    assert_allclose(searcher.search(seeds, np.array([np.inf, 0])), expected[-1], 1e-13)
    both = np.minimum(expected[0] + 0.5, expected[-1] + 0.25)
    assert_allclose(searcher.search(seeds, np.array([0.5, 0.25])), both, 1e-13)


@given(st.integers(4, 150), st.integers(1, 20), st.integers(1, 12), st.booleans(), SEEDS)
def test_geodesics_equal_csgraphs(n, p, n_neighbors, by_landmarks, seed):
    X, n_landmarks = cloud(n, p, seed), 3 if by_landmarks else None
    model = Isomap(n_neighbors, n_landmarks=n_landmarks, disconnected="bridge").fit(X)
    expected = geodesics(X, n_neighbors)
    assert_allclose(
        model.dist_matrix_, expected[model.landmarks_] if by_landmarks else expected, 1e-12
    )


def test_a_surface_is_eliminated_whole_and_a_cloud_is_not():
    surface, ball = (Isomap().fit(X) for X in (swiss_roll(1000)[0], cloud(1000, 30)))
    assert surface._chart.geodesics.core == 0
    assert ball._chart.geodesics.core > 900


def test_elimination_that_runs_out_of_space_keeps_the_distances():
    pattern = scipy.sparse.random_array((400, 400), density=0.05, rng=0)
    matrix = (pattern + pattern.T).tolil()
    matrix.setdiag(0)
    matrix = matrix.tocsr()
    graph = Graph(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)
    assert not exact.Elimination(graph).advance(400)
    with Team() as team:
        found = exact.Hierarchy(graph).matrix(team, np.arange(400))
    assert_allclose(found, csgraph.dijkstra(matrix), 1e-13)


@given(st.integers(1, 90), st.integers(1, 40), st.sampled_from([1, 1e-4, 1e-9, 1e-40]), SEEDS)
def test_products_find_neighbours_that_float32_cannot_tell_apart(n, p, spread, seed):
    points = cloud(n, p, seed) * spread
    points[::3] += 1
    queries = np.vstack([points[:9] + cloud(min(n, 9), p) * spread, np.full((1, p), 1e50)])
    with pytest.MonkeyPatch.context() as patch, Team() as team:
        patch.setattr(neighbours, "_TILE_POINTS", 37)
        nearest, distances = neighbours.ProductIndex(points).query(team, queries, min(n, 5))
    direct = cdist(queries, points)
    assert_allclose(distances, np.sort(direct)[:, :5], 1e-13)
    assert_allclose(np.take_along_axis(direct, nearest.astype(int), 1), distances, 1e-13)


def test_ties_go_to_the_first_points():
    with Team() as team:
        nearest = neighbours.ProductIndex(np.eye(40)).query(team, np.eye(40)[20:21], 4)[0]
    assert_array_equal(nearest, [[20, 0, 1, 2]])


def test_a_tree_serves_many_columns_only_if_the_points_lie_on_few_dimensions():
    sheet = cloud(20_000, 2) @ cloud(2, 16)
    with Team() as team:
        assert isinstance(neighbours.build_index(team, sheet), neighbours.TreeIndex)
        assert isinstance(neighbours.build_index(team, cloud(20_000, 16)), neighbours.ProductIndex)
