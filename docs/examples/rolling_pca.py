"""The leading component of a sliding window of returns, at every step of one compiled loop."""

import time

import numba
import numpy as np

import lowdim
from lowdim import kernels

WINDOW = 250


@numba.njit
def rolling_pca(returns, window):
    """For each window, the leading component of the correlation matrix and its variance share."""
    steps, assets = len(returns) - window + 1, returns.shape[1]
    variances, components = np.empty((steps, 1)), np.empty((steps, 1, assets))
    moments, work = kernels.moments_create(assets), np.empty(kernels.pca_work_size(assets))
    kernels.moments_update(moments, returns[: window - 1])
    for t in range(steps):
        kernels.moments_update(moments, returns[t + window - 1])
        kernels.pca_from_moments_into(moments, variances[t], components[t], work, True)
        kernels.moments_remove(moments, returns[t])
    return variances[:, 0] / assets, components[:, 0]


def main():
    # Eight assets, whose common factor triples in strength halfway through.
    rng = np.random.default_rng(0)
    market = rng.normal(size=(100_000, 1)) * np.repeat([0.5, 1.5], 50_000)[:, None]
    returns = 0.01 * (market + rng.normal(size=(100_000, 8)))

    rolling_pca(returns[:WINDOW], WINDOW)  # compiles
    start = time.perf_counter()
    shares, components = rolling_pca(returns, WINDOW)
    seconds = time.perf_counter() - start

    last = lowdim.PCA(1, standardize=True).fit(returns[-WINDOW:])
    print(f"{len(shares):,} windows, {seconds / len(shares) * 1e6:.1f} microseconds each")
    print(f"share of the first component: {shares[0]:.0%} at first, {shares[-1]:.0%} at last")
    print(f"last window against a fresh fit: {abs(components[-1] - last.components_).max():.0e}")


if __name__ == "__main__":
    main()
