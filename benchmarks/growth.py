"""Run every feature at one size and at ten times that, beside the growth that its job needs.

Each case prints the ratio of the times, and that of the most memory held beside the input.
"""

import argparse
import functools
import re
import tempfile
import timeit
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

import lowdim
from lowdim import linalg

from .measures import memory_of, scaled
from .surfaces import swiss_roll
from .workloads import ar_regression, factor_data, random_sparse, symmetric_batch

# A ratio is in excess beyond these multiples of the need. Caches favour the smaller size.
TIME_SLACK, MEMORY_SLACK = 2, 1.5
SMALL_BYTES = 2**23  # blocks and threads' scratch grow to about this, and then stop


def array(n, p, folder):
    return [factor_data(n, p, "float32")]


def file(n, p, folder):
    np.save(folder / "rows.npy", *array(n, p, folder))
    return [folder / "rows.npy"]


def sparse(n, p, folder):
    return [random_sparse(n, p, 20 / p, 0.5)]


def regression(n, p, folder):
    return ar_regression(n, p, 0.5, 5)


def surface(n, p, folder):
    return [swiss_roll(n)[0]]


def distances(n, p, folder):
    return [cdist(*surface(n, p, folder) * 2)]


def batch(n, p, folder):
    return [symmetric_batch(n, p)]


def decaying(n, p, folder):
    axes = np.linalg.qr(factor_data(n, 100))[0]
    return [(axes / np.arange(1, 101)) @ axes.T]


def with_model(make):
    def inputs(n, p, folder):
        (X,) = make(n, p, folder)
        return lowdim.PCA(5).fit(X), X, folder / "scores.npy" if make is file else None

    return inputs


def transform(pca, X, out):
    pca.transform(X, out=out)


def project(X):
    linalg.project(X, X[:3])


def pca(solver):
    return lowdim.PCA(5, solver=solver).fit


def within(memory, job):
    """The job under a budget that is too small to keep its file."""

    def run(*inputs):
        with lowdim.config(memory=memory):
            job(*inputs)

    return run


def rows(n, p, time=10, memory=1):
    n = scaled(n, 100)
    return (n, p), (10 * n, p), time, memory


def columns(n, p, time=10, memory=10):
    n = scaled(n, 100) if n > p else n
    p = scaled(p, 2 * n) if n < p else p
    return (n, p), (n, 10 * p), time, memory


def cases():
    """Yield a name, a job, what makes its input, and its growths: two shapes and two needs."""
    moments = [rows(100_000, 50), columns(20_000, 60, 100, 100)]
    for form in array, file:
        name = form.__name__
        yield f"PCA covariance {name}", pca("covariance"), form, moments
        growths = [rows(100, 20_000, 100, 100), columns(200, 20_000)]
        yield f"PCA gram {name}", pca("gram"), form, growths
        lanczos = within("64MiB", pca("lanczos")) if form is file else pca("lanczos")
        yield f"PCA lanczos {name}", lanczos, form, [rows(4000, 1500), columns(5000, 1200)]
        yield f"PCA sketch {name}", pca("sketch"), form, [rows(1000, 500), columns(500, 2000)]
        growths = [rows(100_000, 50, memory=10 if form is array else 1), columns(20_000, 60)]
        yield f"transform {name}", transform, with_model(form), growths
        yield f"covariance {name}", lowdim.StreamingCovariance().fit, form, moments
        growths = [rows(100_000, 50), columns(200, 20_000)]
        yield f"column_stats {name}", lowdim.column_stats, form, growths
    yield "PCA lanczos sparse", pca("lanczos"), sparse, [rows(20_000, 5000), columns(5000, 6000)]

    tall = [rows(50_000, 50), columns(10_000, 50, 100, 100)]
    for name in "LinearRegression", "Ridge", "RidgeCV", "PCR", "Lasso", "ElasticNet":
        first = {"PCR": [5], "Lasso": [0.1], "ElasticNet": [0.1]}.get(name, [])
        job = getattr(lowdim, name)(*first).fit
        yield f"{name} tall", job, regression, tall
        yield f"{name} wide", job, regression, [rows(100, 10_000, 100, 100), columns(200, 10_000)]
    for model in lowdim.LassoCV, lowdim.ElasticNetCV:
        job = model(alphas=20, eps=0.05).fit
        yield f"{model.__name__} tall", job, regression, tall
        yield f"{model.__name__} wide", job, regression, [columns(200, 5000)]
    for method in "forward", "backward", "stepwise", "best":
        # Backward takes p steps of p^2 each.
        growths = [rows(50_000, 30), columns(5000, 20, 1000 if method == "backward" else 100, 100)]
        job = lowdim.SubsetSelector(method, n_features=5).fit
        yield f"subsets {method}", job, regression, growths
        if method in ("forward", "stepwise"):
            yield f"subsets {method} wide", job, regression, [columns(200, 10_000)]
    growths = [*moments, columns(200, 2000, 100)]
    yield "correlation filter", lowdim.CorrelationFilter().fit, array, growths

    yield "Isomap exact", lowdim.Isomap().fit, surface, [rows(800, 3, 100, 100)]
    landmarks = lowdim.Isomap(n_landmarks=50).fit
    yield "Isomap landmarks", landmarks, surface, [rows(20_000, 3, memory=10)]
    yield "classical_mds", lowdim.classical_mds, distances, [rows(600, 3, 100, 100)]
    growths = [rows(20_000, 8, memory=10), columns(1000, 4, 1000, 100)]
    yield "jacobi_eigh", linalg.jacobi_eigh, batch, growths
    yield "top_eigh", functools.partial(linalg.top_eigh, k=5), decaying, [rows(600, 0, 100, 10)]
    yield "project", project, array, [rows(100_000, 50, memory=10), columns(20_000, 60)]


def measure(job, make, shape):
    """The best time, and the peak of memory on one thread, since small jobs start no others."""
    with tempfile.TemporaryDirectory() as folder:
        run = functools.partial(job, *make(*shape, Path(folder)))
        repeats = 5 if timeit.timeit(run, number=1) < 0.05 else 2
        seconds = min(timeit.repeat(run, number=1, repeat=repeats))
        with lowdim.config(threads=1):
            return seconds, memory_of(run)()


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for features")
    pattern, excesses = parser.parse_args(argv).pattern, []
    for name, job, make, growths in cases():
        for small, large, time_need, memory_need in growths * bool(re.search(pattern, name)):
            (time, peak), (large_time, large_peak) = (measure(job, make, s) for s in (small, large))
            is_slow = large_time > TIME_SLACK * time_need * time
            is_heavy = large_peak > max(MEMORY_SLACK * memory_need * peak, SMALL_BYTES)
            excesses.append(is_slow or is_heavy)
            print(
                f"{name:24}{small!s:14}to {large!s:15}"
                f"time {large_time / time:6.1f} of {time_need:<5}"
                f"memory {large_peak / peak:5.1f} of {memory_need:<4}{large_peak / 2**20:7.1f} MiB"
                f"{'  EXCESS TIME' * is_slow}{'  EXCESS MEMORY' * is_heavy}",
                flush=True,
            )
    print(f"{len(excesses)} cases: {sum(excesses)} grow faster than the job needs")


if __name__ == "__main__":
    main()
