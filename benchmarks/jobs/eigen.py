"""Eigensolvers: batches, single matrices in compiled loops, top k, and start-up."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numba
import numpy as np
import scipy.sparse.linalg

import lowdim
from lowdim import kernels, linalg

from ..workloads import batch_error, eigen_error, graph, symmetric_batch, with_eigenvalues
from . import Job, Race

TOL = 1e-10


def batch(count, d, dtype, threads, size, folder):
    A = symmetric_batch(max(int(count * size), 1), d, dtype)

    def ours():
        with lowdim.config(threads=threads):
            return linalg.jacobi_eigh(A)

    contenders = {"lowdim": ours, "numpy": lambda: np.linalg.eigh(A)}
    return Race(contenders, lambda result: batch_error(A, *result), calls=len(A))


@numba.njit
def _loop_ours(A):
    for matrix in A:
        result = kernels.jacobi_eigh(matrix)
    return result[0], result[1]


@numba.njit
def _loop_lapack(A):
    for matrix in A:
        result = np.linalg.eigh(matrix)
    return result


def compiled(d, size, folder):
    A = symmetric_batch(max(int(100_000 * size) // d, 1), d)
    contenders = {"lowdim": partial(_loop_ours, A), "numba eigh": partial(_loop_lapack, A)}
    return Race(contenders, lambda r: batch_error(A[-1:], r[0][None], r[1][None]), calls=len(A))


def _lobpcg(A, k):
    start = np.random.default_rng(0).standard_normal((A.shape[0], k))
    with warnings.catch_warnings(action="ignore"):  # its error is reported beside its time
        return scipy.sparse.linalg.lobpcg(A, start, tol=10 * TOL, maxiter=100)


def _top_race(A, k, **more):
    contenders = {
        "lowdim": lambda: linalg.top_eigh(A, k, tol=TOL)[:2],
        "eigsh": lambda: scipy.sparse.linalg.eigsh(A, k, which="LA", tol=TOL),
    }
    if importlib.util.find_spec("primme"):
        import primme

        for name, method in [
            ("PRIMME", "PRIMME_DYNAMIC"),
            ("PRIMME GD+k", "PRIMME_DEFAULT_MIN_MATVECS"),
        ]:
            contenders[name] = partial(primme.eigsh, A, k, which="LA", tol=TOL, method=method)
    return Race(contenders | more, lambda result: eigen_error(A, *result))


def dense(n, k, dtype, size, folder):
    A = with_eigenvalues(np.arange(1, max(int(n * size), 300) + 1) ** -0.5)
    return _top_race(A.astype(dtype), k)


def sparse(kind, size, folder):
    A = graph(max(int(1e6 * size), 2000), kind)
    return _top_race(A, 10, lobpcg=partial(_lobpcg, A, 10))


def start_up(cached, size, folder):
    script = (
        "import numpy as np; from {} import PCA; X = np.arange(600.).reshape(150, 4) ** 2 % 7; "
    )
    script += "print(PCA(2).fit(X).explained_variance_[0])"

    def run(module):
        cache = folder if cached else tempfile.mkdtemp(dir=folder)
        env = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        return float(
            subprocess.check_output([sys.executable, "-c", script.format(module)], env=env)
        )

    exact = np.linalg.eigvalsh(np.cov((np.arange(600.0).reshape(150, 4) ** 2 % 7).T))[-1]
    contenders = {
        "lowdim": partial(run, "lowdim"),
        "scikit-learn": partial(run, "sklearn.decomposition"),
    }
    return Race(contenders, lambda value: abs(value / exact - 1))


BATCHES = [(1_000_000, 3), (100_000, 8), (30_000, 16), (10_000, 32), (1_000, 64), (200, 128)]

JOBS = [
    *(
        Job(
            f"eigh batch {count:,} of {d} x {d}{', one thread' * (threads == 1)}",
            partial(batch, count, d, "float64", threads),
        )
        for count, d in BATCHES
        for threads in (None, 1)
    ),
    Job("eigh batch 200,003 of 5 x 5 float32", partial(batch, 200_003, 5, "float32", None)),
    *(Job(f"eigh in njit {d} x {d}", partial(compiled, d)) for d in (3, 6, 12, 24)),
    Job("top 10 of dense 4000", partial(dense, 4000, 10, "float64")),
    Job("top 1 of dense 4000", partial(dense, 4000, 1, "float64")),
    Job("top 25 of dense 1501", partial(dense, 1501, 25, "float64")),
    *(
        Job(f"top 10 of sparse 1M, {kind}", partial(sparse, kind))
        for kind in ("power-law", "communities")
    ),
    Job("start-up, cached", partial(start_up, True)),
    Job("start-up, first ever", partial(start_up, False)),
]
