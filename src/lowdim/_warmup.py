"""Compile ahead, by running each feature on made-up data."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from lowdim import linalg
from lowdim._config import config
from lowdim.covariance import StreamingCovariance
from lowdim.decomposition import PCA
from lowdim.kernels._cache import saved_folder
from lowdim.linear_model import LinearRegression, Ridge, lasso_path
from lowdim.manifold import Isomap, classical_mds
from lowdim.passes.moments import Method, find_moments
from lowdim.selection import CorrelationFilter, SubsetSelector
from lowdim.sources import as_source
from lowdim.sources.shard import Array, check_dtype, working_dtype


def warm_up(dtypes: Iterable[str]) -> str:
    """Fill the kernel cache for input of these dtypes, and return its folder."""
    kinds = [np.dtype(name) for name in dtypes]
    for kind in kinds:
        check_dtype(kind, "the data")
    folder = saved_folder()
    random = np.random.default_rng(0)
    with config(memory="512MiB", threads=2, progress=False):
        for kind in kinds:
            X = random.uniform(-1, 100, (40_000, 40)).clip(0).astype(kind)
            _reduce(X)
            _reduce(X[:99, :3])  # narrow rows have kernels of their own
            _reduce_long(X)
            _reduce_wide(X[:600].repeat(10, axis=1))
            _solve(np.maximum(X[:40], X[:40].T))
        PCA(1).fit(random.normal(size=(400, 400)))
        linalg.jacobi_eigh(np.eye(200))
        _regress()
        _select()
        _unroll()
    return str(folder)


def _reduce(X: Array) -> None:
    pca = PCA(2).fit(X)
    for dtype in (None, np.float64):
        for rows in X, X[:1], np.asfortranarray(X):
            pca.inverse_transform(pca.transform(rows, dtype=dtype))
    pca.reconstruction_error(X)
    Ridge().fit(X, np.arange(len(X)))
    CorrelationFilter().fit(np.tile(X, 2))
    StreamingCovariance(halflife=1000).fit(X)
    StreamingCovariance().fit(X[:3]).partial_fit(X[3]).remove(X[0]).covariance_  # noqa: B018


def _reduce_long(X: Array) -> None:
    """The 16-bit products, which only long input would reach."""
    if working_dtype(X.dtype) == np.float32 and X.itemsize > 1:
        find_moments(as_source(X), Method(single=True, rounded=True), 0)


def _reduce_wide(X: Array) -> None:
    sparse = scipy.sparse.csr_array(np.where(X > 95, X, 0).astype(working_dtype(X.dtype)))
    for matrix in (X, X.T, X[:20], X[:20].T, sparse, _with_long_indices(sparse)):
        for solver in ("covariance", "gram", "lanczos"):
            PCA(2, solver=solver, tol=0.5, missing="mean", missing_value=1).fit_transform(matrix)


def _with_long_indices(sparse: Any) -> Any:
    long = sparse.copy()
    long.indices, long.indptr = long.indices.astype(np.int64), long.indptr.astype(np.int64)
    return long


def _solve(A: Array) -> None:
    linalg.jacobi_eigh(A)
    linalg.jacobi_eigh(np.broadcast_to(A[:3, :3], (100, 3, 3)))
    sparse = scipy.sparse.csr_array(A.astype(np.promote_types(A.dtype, np.float32)))
    for matrix in (A, sparse, _with_long_indices(sparse)):
        linalg.power_iteration(matrix, tol=0.5)
        linalg.top_eigh(matrix, 3, method="lanczos")


def _regress() -> None:
    """These work in float64 whatever the input."""
    X = np.random.default_rng(0).normal(size=(40, 300))
    LinearRegression(fit_intercept=False).fit(X.T, X[0] + X[1]).score(X.T, X[0])
    for matrix in (X, scipy.sparse.csr_array(X)):
        lasso_path(matrix, X[:, 0], alphas=5, eps=0.5)


def _select() -> None:
    X = np.random.default_rng(0).normal(size=(40, 12))
    for method in ("best", "backward"):
        SubsetSelector(method).fit(X, -1)


def _unroll() -> None:
    """Few and many columns take different searches, for neighbours and for paths."""
    random = np.random.default_rng(0)
    for X in (random.random((1000, 2)), random.random((1000, 60), np.float32)):
        for landmarks in (None, 20):
            Isomap(n_landmarks=landmarks).fit(X).transform(X[:9])
    classical_mds(1 - np.eye(4), 2)
