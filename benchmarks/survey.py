"""Time every feature through every interface, on seeded random shapes, dtypes and layouts.

Each case prints our median time, the fastest peer's, and how far the two results are apart.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numba
import numpy as np
import scipy.sparse.linalg
from sklearn import decomposition, linear_model, manifold, pipeline

import lowdim
from lowdim import kernels, linalg

from .surfaces import swiss_roll
from .workloads import factor_data, symmetric_batch, with_eigenvalues

SCRIPT = """
import sys, numpy, sklearn.decomposition as d
numpy.save(sys.argv[3], d.PCA(int(sys.argv[2])).fit_transform(numpy.load(sys.argv[1])))
"""


# With --large, a table has this many times the most cells that it would otherwise have.
LARGE = 4, 6
is_large = False


def log_uniform(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def table(rng, folder, form, cells=6e7, widest=1500, shortest=4):
    """Rows as we get them, a function that gives a peer the same, a target, and a description."""
    p = log_uniform(rng, 4, widest)
    n = log_uniform(rng, max(100, shortest * p), cells / p)
    n = log_uniform(rng, *(times * cells / p for times in LARGE)) if is_large else n
    dtype, order = rng.choice(["f8", "f8", "f4", "f4", "f2", "i2", "u1"]), rng.choice(["C", "F"])
    X = factor_data(n, p, dtype, order)
    y = X[:, :: max(p // 5, 1)].sum(axis=1, dtype=float)
    y += y.std() / 3 * rng.standard_normal(n)
    name = f"{n} x {p} {X.dtype} {order}"
    if form == "frame":
        import pandas as pd

        X = pd.DataFrame(X.astype("f4") if dtype == "f2" else X).add_prefix("x")
    elif form == "file":
        np.save(path := folder / "rows.npy", X)
        return path, lambda: np.load(path, mmap_mode="r"), y, name
    elif form == "Dask":
        import dask.array as da

        X = da.from_array(X, (-(-n // 8), p)).persist()
        return X, X.compute, y, name
    return X, lambda: X, y, name


def pca(rng, folder, form):
    ours, theirs, _, name = table(rng, folder, form, widest=5000, shortest=0.1)
    k = log_uniform(rng, 1, min(*theirs().shape, 100) / 2 + 1)
    solvers = ["auto"] if theirs().shape[1] <= 500 else ["arpack", "covariance_eigh"]
    peers = [lambda s=s: decomposition.PCA(k, svd_solver=s).fit(theirs()) for s in solvers]
    fits = [lambda: lowdim.PCA(k).fit(ours), *peers]
    return f"{name}, k={k}", [lambda fit=fit: fit().explained_variance_ for fit in fits]


def transform(rng, folder, form):
    ours, theirs, _, name = table(rng, folder, form)
    k = log_uniform(rng, 1, min(theirs().shape[1], 200) / 2 + 1)
    a, b = lowdim.PCA(k).fit(ours), decomposition.PCA(k, svd_solver="full").fit(theirs()[:2000])
    b.mean_[:], b.components_[:] = a.mean_, a.components_
    return f"{name}, k={k}", [lambda: np.asarray(a.transform(ours)), lambda: b.transform(theirs())]


def covariance(rng, folder, form):
    ours, theirs, _, name = table(rng, folder, form)
    stream = lowdim.StreamingCovariance()
    return name, [lambda: stream.fit(ours).covariance_, lambda: np.cov(theirs(), rowvar=False)]


def correlation_filter(rng, folder, form):
    ours, theirs, _, name = table(rng, folder, form)

    def by_numpy():
        return np.triu(abs(np.corrcoef(theirs(), rowvar=False)) > 0.999, 1).any(axis=0).sum() + 1.0

    return name, [
        lambda: (~lowdim.CorrelationFilter(0.999).fit(ours).get_support()).sum() + 1.0,
        by_numpy,
    ]


def regression(make, cells=6e7, shortest=4):
    def case(rng, folder, form):
        ours, theirs, y, name = table(rng, folder, form, cells, shortest=shortest)
        a, *peers = make(0.02 * y.var() ** 0.5 * np.asarray(theirs()[:100], float).std())
        fits = [lambda: a.fit(ours, y)] + [lambda b=b: b.fit(theirs(), y) for b in peers]
        rows = theirs()[:50]
        return name, [lambda fit=fit: (fit(), rows) for fit in fits]

    return case


def _pcr(_):
    peer = pipeline.make_pipeline(decomposition.PCA(3), linear_model.LinearRegression())
    return lowdim.PCR(3), peer


def _lassos(alpha):
    peers = (linear_model.Lasso(alpha, tol=1e-7, precompute=gram) for gram in (False, True))
    return lowdim.Lasso(alpha), *peers


def _lasso_cvs(_):
    how = {"eps": 1e-2, "alphas": 30, "cv": 5}
    return lowdim.LassoCV(**how), linear_model.LassoCV(tol=1e-6, **how)


def subsets(rng, folder, form):
    import abess

    ours, theirs, y, name = table(rng, folder, form, 5e6, shortest=0.3)
    rows, a = theirs()[:50], lowdim.SubsetSelector(n_features=3)
    b = abess.LinearRegression(support_size=range(4))
    return name, [lambda: (a.fit(ours, y), rows), lambda: (b.fit(theirs(), y), np.asarray(rows))]


def isomap(rng, folder, form):
    n, k = log_uniform(rng, 100, 2500), log_uniform(rng, 8, 30)
    X = swiss_roll(n)[0] @ np.linalg.qr(rng.standard_normal((log_uniform(rng, 3, 200), 3)))[0].T
    models = lowdim.Isomap(k), manifold.Isomap(n_neighbors=k, n_jobs=-1)
    return f"{X.shape[0]} x {X.shape[1]}, {k} neighbours", [
        lambda model=model: abs(model.fit_transform(X)) for model in models
    ]


def jacobi(rng, folder, form):
    d, dtype = log_uniform(rng, 2, 48), rng.choice(["f4", "f8"])
    A = symmetric_batch(log_uniform(rng, 100, 2e6 / d**2), d, dtype)
    solvers = (_ours_in_a_loop, _numpys_in_a_loop)
    if form != "njit":
        solvers = (lambda A: linalg.jacobi_eigh(A)[0]), (lambda A: np.linalg.eigh(A)[0])
    return f"{len(A)} of {d} x {d} {A.dtype}", [lambda solve=solve: solve(A) for solve in solvers]


@numba.njit
def _ours_in_a_loop(A):
    return sum([kernels.jacobi_eigh(matrix).eigenvalues[-1] for matrix in A])


@numba.njit
def _numpys_in_a_loop(A):
    return sum([np.linalg.eigh(matrix)[0][-1] for matrix in A])


def lasso_kernel(rng, folder, form):
    X, _, y, name = table(rng, folder, "array", 1e6, 300, 0.3)
    X = np.asfortranarray(X - X.mean(axis=0, dtype=float))
    y = y - y.mean()
    alpha = 0.05 * abs(X.T @ y).max() / len(y)
    peer = linear_model.Lasso(alpha, fit_intercept=False, tol=1e-7)
    solvers = (lambda: kernels.elastic_net(X, y, alpha).coef), (lambda: peer.fit(X, y).coef_)
    return name.rsplit(" ", 2)[0], solvers


def top(rng, folder, form):
    n, k = log_uniform(rng, 100, 3000), log_uniform(rng, 1, 30)
    A = with_eigenvalues(np.arange(1, n + 1) ** -rng.uniform(0.3, 1))
    return f"{n} x {n}, k={k}", [
        lambda: linalg.top_eigh(A, k).eigenvalues,
        lambda: scipy.sparse.linalg.eigsh(A, k, which="LA", tol=1e-10)[0][::-1],
        lambda: scipy.linalg.eigh(A, subset_by_index=(n - k, n - 1))[0][::-1],
    ]


def project(rng, folder, form):
    ours, theirs, _, name = table(rng, folder, form)
    basis = rng.standard_normal((log_uniform(rng, 1, 4), theirs().shape[1]))

    def by_numpy():
        axes = np.linalg.qr(basis.T)[0].astype(np.result_type(theirs().dtype, "f4"))
        return theirs() @ axes @ axes.T

    return name, [lambda: linalg.project(ours, basis), by_numpy]


def command(rng, folder, form):
    path, theirs, _, name = table(rng, folder, "file", widest=500)
    k, out = str(max(theirs().shape[1] // 8, 1)), folder / "scores.npy"

    def run(*arguments):
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return abs(np.load(out, mmap_mode="r")[:50, 0])

    return name, [
        lambda: run("-m", "lowdim", "pca", path, "-k", k, "--scores", out, "--force"),
        lambda: run("-c", SCRIPT, path, k, out),
    ]


TABLES = ["array", "frame", "file"]
FEATURES = {
    "PCA": (pca, ["array", *TABLES, "Dask"]),
    "transform": (transform, TABLES),
    "covariance": (covariance, [*TABLES, "Dask"]),
    "correlation filter": (correlation_filter, TABLES),
    "least squares": (
        regression(
            lambda _: (lowdim.LinearRegression(), linear_model.LinearRegression()), 2e7, 0.2
        ),
        TABLES,
    ),
    "Ridge": (
        regression(lambda _: (lowdim.Ridge(), linear_model.Ridge()), shortest=0.2),
        [*TABLES, "Dask"],
    ),
    "RidgeCV": (regression(lambda _: (lowdim.RidgeCV(), linear_model.RidgeCV()), 1e7, 0.2), TABLES),
    "PCR": (regression(_pcr), ["array", "file"]),
    "Lasso": (regression(_lassos, 2e7, 0.2), TABLES),
    "LassoCV": (regression(_lasso_cvs, 4e6, 0.2), TABLES),
    "subsets": (subsets, ["array", "frame"]),
    "Isomap": (isomap, ["array"]),
    "jacobi_eigh": (jacobi, ["array", "njit"]),
    "elastic_net": (lasso_kernel, ["njit"]),
    "top_eigh": (top, ["array"]),
    "project": (project, ["array"]),
    "lowdim pca": (command, ["command line"]),
}


def measure(run):
    """The median time after a warm-up, and the result as numbers."""
    time.sleep(0.05)  # lets the last contender's thread pool stop spinning
    times = []
    while len(times) < 2 or (len(times) < 8 and sum(times[1:]) < 0.15):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    result = result[0].predict(result[1]) if isinstance(result, tuple) else result
    return statistics.median(times[1:]), np.asarray(result, float).ravel()[:10_000]


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for features")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=2, help="for each feature and interface")
    parser.add_argument("--large", action="store_true", help="tables of up to 3 GB")
    args, ratios = parser.parse_args(argv), []
    global is_large
    is_large = args.large
    warnings.filterwarnings("ignore", module="sklearn|scipy|numpy")
    for number, (feature, (case, forms)) in enumerate(FEATURES.items()):
        rng = np.random.default_rng([args.seed, number])
        for form in forms * args.draws * bool(re.search(args.pattern, feature)):
            with tempfile.TemporaryDirectory() as folder:
                name, runs = case(rng, Path(folder), form)
                (ours, result), *peers = map(measure, runs)
            theirs, expected = min(peers, key=lambda peer: peer[0])
            apart = abs(result - expected).max() / abs(expected).max()
            ratios.append(theirs / ours)
            times = f"{1e3 * ours:9.3f} ms{1e3 * theirs:10.3f} ms{ratios[-1]:7.1f}x"
            print(f"{feature:19}{form:13}{name:34}{times}  apart {apart:.0e}", flush=True)
    mean, slower = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
    print(
        f"{len(ratios)} cases: geometric mean {mean:.2f}, {slower} slower, worst {min(ratios):.2f}"
    )


if __name__ == "__main__":
    main()
