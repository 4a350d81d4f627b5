"""A cloud of points, and Isomap's steps done slowly."""

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist


def cloud(n, p, seed=0):
    return np.random.default_rng(seed).standard_normal((n, p)) * np.linspace(2, 1, p)


def geodesics(X, n_neighbors):
    """By `csgraph`. Pieces are joined one at a time, by the shortest edge between any two."""
    direct = cdist(X, X)
    nearest = np.argsort(direct + np.diag([np.inf] * len(X)), axis=1)[:, :n_neighbors]
    joined = np.zeros(direct.shape, bool)
    np.put_along_axis(joined, nearest, True, axis=1)
    while (pieces := csgraph.connected_components(joined, directed=False)[1]).any():
        joined.flat[np.where(pieces != pieces[:, None], direct, np.inf).argmin()] = True
    graph = csgraph.csgraph_from_dense(np.where(joined, direct, np.inf), null_value=np.inf)
    return csgraph.shortest_path(graph, directed=False)


def inner_products(D):
    centring = np.eye(len(D)) - 1 / len(D)
    return centring @ D**2 @ centring / -2


def scaling(D, k):
    values, vectors = np.linalg.eigh(inner_products(D))
    return with_sign_rule(vectors[:, ::-1][:, :k] * np.sqrt(values[::-1][:k]))


def with_sign_rule(Y):
    return Y * np.sign(Y[abs(Y).argmax(axis=0), np.arange(Y.shape[1])])


def assert_close(actual, expected, tol=1e-8):
    """Relative to the largest entry."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * abs(expected).max())
