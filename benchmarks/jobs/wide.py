"""PCA of wide, sparse and incomplete data."""

from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

import lowdim

from ..workloads import (
    centred_operator,
    factor_data,
    genotypes,
    leading_variances,
    random_sparse,
    relative_error,
)
from . import Job, Race


def _race(X, k, peers):
    import sklearn.decomposition

    def theirs(**how):
        return sklearn.decomposition.PCA(k, random_state=0, **how).fit(X).explained_variance_

    def propack():
        how = {"solver": "propack", "tol": 1e-3, "maxiter": 100 * k, "rng": 0}
        singular = scipy.sparse.linalg.svds(centred_operator(X), k, **how)[1]
        return np.sort(singular)[::-1] ** 2 / (X.shape[0] - 1)

    def svd():
        return scipy.linalg.svd(X - X.mean(axis=0), full_matrices=False)[1] ** 2 / (len(X) - 1)

    known = {
        "scikit-learn": theirs,
        "ARPACK": partial(theirs, svd_solver="arpack"),
        "ARPACK, loose": partial(theirs, svd_solver="arpack", tol=0.03),
        "randomized": partial(theirs, svd_solver="randomized"),
        "PROPACK": propack,
        "SciPy's SVD": svd,
    }
    contenders = {"lowdim": lambda: lowdim.PCA(k).fit(X).explained_variance_}
    reference = leading_variances(X, k or len(X) - 1)
    return Race(
        contenders | {name: known[name] for name in peers},
        lambda values: relative_error(values[: len(reference)], reference),
    )


def dense(n, p, dtype, order, k, peers, size, folder):
    n, p = (max(int(length * size**0.5), 150) for length in (n, p))
    return _race(factor_data(n, p, dtype, order), k, peers)


def sparse(n, p, density, decay, k, size, folder):
    n, p = (max(int(length * size**0.5), 500) for length in (n, p))
    X = random_sparse(n, p, max(density, 10 / p), decay)
    return _race(X, k, ["ARPACK", "ARPACK, loose", "PROPACK"])


def _filled_variances(X, k):
    """By subspace iteration in float64 NumPy, which the gap after the populations makes quick."""
    basis = np.random.default_rng(0).standard_normal((len(X), k + 22))
    for _ in range(5):
        basis, product = np.linalg.qr(basis)[0], 0
        for start in range(0, X.shape[1], 500):
            slab = np.array(X[:, start : start + 500])
            present = slab >= 0
            slab = (slab - (slab * present).sum(axis=0) / present.sum(axis=0)) * present
            product += slab @ (slab.T @ basis)
        values, basis = np.linalg.eigvalsh(basis.T @ product), product
    return values[::-1][:k] / (len(X) - 1)


def genotype_file(size, folder):
    n, p = int(20_000 * size**0.5), int(200_000 * size**0.5)
    path = folder / "genotypes.npy"
    X = genotypes(
        n, p, fst=0.01 / size**0.5, out=np.lib.format.open_memmap(path, "w+", "i1", (n, p))
    )
    reference = _filled_variances(X, 10)

    def ours():
        pca = lowdim.PCA(10, missing="mean", missing_value=-1).fit(path)
        return pca.explained_variance_, pca.n_passes_

    def read():
        with open(path, "rb", buffering=0) as file:
            buffer = bytearray(2**20)
            while file.readinto(buffer):
                pass
        return reference, 1

    def error(result):
        print(f"  passes: {result[1]}")
        return relative_error(result[0], reference)

    return Race({"lowdim": ours, "one plain read": read}, error)


_ITERATIVE = ["ARPACK", "ARPACK, loose", "randomized"]
JOBS = [
    Job(f"wide {n:,} x {p:,} {dtype} {order}, k={k}", partial(dense, n, p, dtype, order, k, peers))
    for n, p, dtype, order, k, peers in [
        (10_000, 20_000, "float32", "C", 20, _ITERATIVE),
        (400_000, 768, "float32", "C", 10, ["scikit-learn"]),
        (500, 50_000, "float64", "C", None, ["scikit-learn", "SciPy's SVD"]),
        (3001, 30_011, "float64", "F", 7, _ITERATIVE),
        (7000, 5003, "float32", "F", 60, _ITERATIVE),
    ]
]
JOBS += [
    Job(f"sparse PCA {n:,} x {p:,}, k={k}", partial(sparse, n, p, density, decay, k))
    for n, p, density, decay, k in [
        (200_000, 2000, 0.03, 0.3, 50),
        (100_000, 100_000, 0.001, 0.0, 20),
        (30_000, 50_000, 0.004, 0.5, 100),
    ]
]
JOBS += [Job("genotype file, 20,000 x 200,000, k=10", genotype_file)]
