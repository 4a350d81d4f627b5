"""Points on a surface, and independent measures of an embedding's error."""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import eigsh
from scipy.spatial import procrustes


def swiss_roll(n, seed=0):
    """Points as scikit-learn's `make_swiss_roll` spreads them, and their unrolled places."""
    rng = np.random.default_rng(seed)
    t, height = 1.5 * np.pi * (1 + 2 * rng.random(n)), 21 * rng.random(n)
    length = (t * np.hypot(1, t) + np.arcsinh(t)) / 2
    return np.c_[t * np.cos(t), height, t * np.sin(t)], np.c_[length, height]


def reference_isomap(X, n_neighbors):
    """Two components in float64, by SciPy, for points near the origin."""
    X, n = X.astype(np.float64), len(X)
    ranks = (X**2).sum(axis=1) - 2 * X @ X.T
    np.fill_diagonal(ranks, np.inf)
    nearest = np.argpartition(ranks, n_neighbors)[:, :n_neighbors].copy()
    del ranks
    lengths = np.column_stack([np.linalg.norm(X - X[column], axis=1) for column in nearest.T])
    arrays = lengths.ravel(), nearest.ravel(), np.arange(n + 1) * n_neighbors
    B = dijkstra(scipy.sparse.csr_array(arrays, (n, n)), directed=False)
    B *= B / -2
    B -= B.mean(axis=0)
    B -= B.mean(axis=1, keepdims=True)
    values, vectors = eigsh(B, 2, which="LA")
    return (vectors * np.sqrt(values))[:, ::-1]


def embedding_error(reference, Y):
    """The largest error of a column, whatever its sign, relative to its largest entry."""
    gaps = Y * np.sign((Y * reference).sum(axis=0)) - reference
    return float((abs(gaps).max(axis=0) / abs(reference).max(axis=0)).max())


def sheet_error(sheet, Y):
    """The relative root-mean-square error after the best shift, turn and scaling."""
    return float(np.sqrt(procrustes(sheet, Y)[2]))
