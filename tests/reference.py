"""Slow, obvious versions of what lowdim computes, and inputs with known spectra."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not present")

DTYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]


def published(case):
    return json.loads((DATA / "answers.json").read_text())[case]["answers"]


def centred(X, weights=None):
    """Centred twice, since the first mean is rounded to the size of the offset."""
    X = np.asarray(X, np.float64)
    X = X - np.average(X, axis=0, weights=weights)
    return X - np.average(X, axis=0, weights=weights)


def covariance(X, weights=None, ddof=1):
    weights = np.ones(len(X)) if weights is None else weights
    X = centred(X, weights)
    return (X.T * weights) @ X / (weights.sum() - ddof)


def svd_pca(X, standardize=False):
    """Variances and components by SciPy's float64 SVD, with the largest loading positive."""
    X = centred(X)
    if standardize:
        deviations = X.std(axis=0, ddof=1)
        X = X / np.where(deviations > 0, deviations, 1)
    _, singular, components = scipy.linalg.svd(X, full_matrices=False)
    leaders = components[np.arange(len(components)), abs(components).argmax(axis=1)]
    return singular**2 / (len(X) - 1), components * np.sign(leaders)[:, None]


def assert_covariance(actual, expected, tol=1e-12):
    """Each entry's error is relative to its two columns' deviations."""
    deviations = np.sqrt(np.diag(expected))
    np.testing.assert_array_less(
        abs(actual - expected), tol * np.outer(deviations, deviations) + 1e-300
    )


def sample(n, p, dtype="f8", seed=0):
    """Correlated columns that use the dtype's whole range, where it is small."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    X = rng.standard_normal((n, p)) * np.linspace(2, 1, p) + rng.standard_normal((n, 1))
    if dtype.kind == "b":
        return X > 0.3
    if dtype.kind == "f":
        return (X + 3).astype(dtype)
    low, high = max(np.iinfo(dtype).min, -(2**52)), min(np.iinfo(dtype).max, 2**52)
    return np.clip((low + high) / 2 + X * (high - low) / 9, low, high).astype(dtype)


def with_singular_values(n, singular, seed=0):
    """Centred data whose standard deviations along random axes are `singular`."""
    rng, p = np.random.default_rng(seed), len(singular)
    left = np.linalg.qr(centred(rng.standard_normal((n, p))))[0] * np.sqrt(n - 1)
    return (left * singular) @ np.linalg.qr(rng.standard_normal((p, p)))[0]


SPECTRA = {
    "random": lambda rng, d: rng.standard_normal(d),
    "repeated": lambda rng, d: rng.choice([-1.0, 0.5, 2.0], d),
    "clustered": lambda rng, d: 1 + rng.standard_normal(d) * 10.0 ** rng.integers(-15, -3),
    "graded": lambda rng, d: np.logspace(0, -14, d) * rng.choice([-1, 1], d),
    "low rank": lambda rng, d: np.where(np.arange(d) < 2, 3.0, 0.0),
    "negative": lambda rng, d: -np.arange(d, dtype=float),
    "zero": lambda rng, d: np.zeros(d),
}


def with_spectrum(kind, d, seed=0):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((d, d)))[0]
    matrix = (axes * SPECTRA[kind](rng, d)) @ axes.T
    return (matrix + matrix.T) / 2


def second_difference(d):
    """The matrix with 2 on the diagonal and -1 beside it, and its ascending eigenvalues."""
    matrix = 2 * np.eye(d) - np.eye(d, k=1) - np.eye(d, k=-1)
    return matrix, 4 * np.sin(np.arange(1, d + 1) * np.pi / (2 * d + 2)) ** 2


def stcollection():
    return sorted(path.name for path in DATA.glob("stcollection/*.csv")) or ["absent"]


def tridiagonal(name):
    diagonal, beside, values = np.loadtxt(DATA / "stcollection" / name, delimiter=",", skiprows=1).T
    return np.diag(diagonal) + np.diag(beside[:-1], 1) + np.diag(beside[:-1], -1), values


def regression(n, p, rho=0.5, seed=0, noise=0.5):
    """Correlated columns of unlike means and sizes, and a sparse truth."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    y = X[:, :8] @ rng.standard_normal(min(p, 8)) + noise * rng.standard_normal(n) + 2
    return X * rng.uniform(0.5, 3, p) + rng.uniform(-1, 1, p), y


def duality_gap(X, y, coef, alpha, l1_ratio=1.0):
    """Primal minus dual, over y'y / n, with the ridge term as extra rows of a lasso."""
    n, l1, l2 = len(y), alpha * l1_ratio, alpha * (1 - l1_ratio)
    residual = y - X @ coef
    squares = residual @ residual / n + l2 * coef @ coef
    shrink = min(1, l1 / (abs(X.T @ residual / n - l2 * coef).max() or 1e-300))
    dual = shrink * (residual @ y) / n - shrink**2 * squares / 2
    return (squares / 2 + l1 * abs(coef).sum() - dual) / (y @ y / n)


def ridge(X, y, alpha, weights=None, intercept=True, standardize=False):
    """By least squares on stacked rows. Returns the coefficients and the intercept."""
    weights = np.ones(len(X)) if weights is None else weights
    x_mean, y_mean = (np.average(a, axis=0, weights=weights) * intercept for a in (X, y))
    scale = np.sqrt(covariance(X, weights, 0).diagonal()) ** standardize
    roots, p = np.sqrt(weights), X.shape[1]
    rows = np.vstack([(X - x_mean) / scale * roots[:, None], np.sqrt(alpha) * np.eye(p)])
    targets = np.concatenate([((y - y_mean).T * roots).T, np.zeros((p, *y.shape[1:]))])
    coef = scipy.linalg.lstsq(rows, targets, cond=1e-13)[0].T / scale
    return coef, y_mean - coef @ x_mean


def table(name):
    return np.genfromtxt(DATA / name, delimiter=",", names=True, deletechars="")


def layouts(X):
    """The same values in every memory layout."""
    spread = np.zeros((2 * len(X), 3 * X.shape[1]), X.dtype)
    spread[::2, ::3] = X
    frozen = X.copy()
    frozen.flags.writeable = False
    return {
        "C": X,
        "Fortran": np.asfortranarray(X),
        "strided": spread[::2, ::3],
        "reversed": X[::-1].copy()[::-1],
        "swapped": X.astype(X.dtype.newbyteorder()),
        "read-only": frozen,
        "unaligned": np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
    }
