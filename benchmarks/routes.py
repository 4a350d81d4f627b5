"""Time each route of PCA on a grid of shapes, beside the one that "auto" picks."""

import statistics
import time

import numpy as np

import lowdim

from .workloads import factor_data, random_sparse

SHAPES = [(200, 20_000), (1000, 1000), (1000, 30_000), (2000, 5000), (20_000, 300), (20_000, 2000)]
SHAPES += [(200_000, 500)]


def grid():
    for n, p in SHAPES:
        yield f"{n} x {p} factor float32", factor_data(n, p, "float32")
        yield f"{n} x {p} factor float64", factor_data(n, p)
        yield f"{n} x {p} noise float32", np.random.default_rng(0).random((n, p), np.float32)
        yield f"{n} x {p} sparse", random_sparse(n, p, 0.03, 0.3)


def seconds(X, k, solver):
    times = []
    while len(times) < 7 and (len(times) < 2 or sum(times) < 1):
        start = time.perf_counter()
        try:
            pca = lowdim.PCA(k, solver=solver).fit(X)
        except MemoryError:
            return np.inf, ""
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), f"{pca.solver_} in {pca.n_passes_}"


def main():
    ratios = []
    for name, X in grid():
        for k in (5, 50):
            found = {s: seconds(X, k, s) for s in ("covariance", "gram", "lanczos", "auto")}
            auto, taken = found.pop("auto")
            ratios.append(auto / min(time for time, _ in found.values()))
            routes = "  ".join(f"{s} {1000 * time:.0f}" for s, (time, _) in found.items())
            print(f"{name}, k={k}: {routes}  auto {1000 * auto:.0f} ms, {taken}: {ratios[-1]:.2f}")
    within = sum(ratio <= 1.3 for ratio in ratios)
    print(f"{within} of {len(ratios)} are within 1.3")
    print(f"median {np.median(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
