"""Slow, obvious answers for the selectors, which use nothing from lowdim."""

import numpy as np


def _errors(X, y, columns, train, test):
    A = np.column_stack([np.ones(len(y)), X[:, list(columns)]])
    return y[test] - A[test] @ np.linalg.lstsq(A[train], y[train])[0]


def rss(X, y, columns):
    """Of least squares on some columns and an intercept."""
    return float((_errors(X, y, columns, slice(None), slice(None)) ** 2).sum())


def cv_error(X, y, columns, count=5):
    """The mean squared test error over consecutive folds."""
    rows = np.arange(len(y))
    splits = [(np.delete(rows, test), test) for test in np.array_split(rows, count)]
    return float(np.mean([(_errors(X, y, columns, *split) ** 2).mean() for split in splits]))


def forward_by_cv(X, y, size):
    chosen = []
    for _ in range(size):
        others = [j for j in range(X.shape[1]) if j not in chosen]
        chosen.append(min(others, key=lambda j: cv_error(X, y, [*chosen, j])))
    return chosen


def excess_rss(X, y, subsets, rivals):
    """The most by which a subset's RSS exceeds that of a rival of its size, as a share."""
    least = {}
    for columns in rivals:
        least[len(columns)] = min(least.get(len(columns), np.inf), rss(X, y, columns))
    return max(0.0, *(rss(X, y, c) / least[len(c)] - 1 for c in subsets if len(c) in least))


def correlation_sizes(X):
    """Absolute correlations in two float64 passes, with zeros on the diagonal."""
    mean = X.mean(axis=0, dtype=np.float64)
    blocks = (block - mean for block in np.array_split(X, X.size // 2**23 + 1))
    scatter = sum(block.T @ block for block in blocks)
    norms = np.sqrt(scatter.diagonal())
    return abs(scatter / norms / norms[:, None] - np.eye(len(norms)))


def filter_faults(sizes, kept, threshold):
    """The pairs of kept columns that pass the threshold, plus the columns dropped for nothing."""
    passes = sizes[:, kept] > threshold
    return int(passes[kept].sum() // 2 + (~passes[~kept].any(axis=1)).sum())
