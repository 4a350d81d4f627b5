"""Seeded inputs, and reference answers that use nothing from lowdim."""

import numpy as np
import scipy.linalg


def factor_blocks(n, p, dtype="float64", seed=0):
    """Yield `n` rows of factor data in blocks.

    There are min(100, p) standard normal factors. Factor i has loadings N(0, 1/p) times 10/sqrt(i).
    The noise has deviation 0.3 and the mean is 1. 8-bit data is 16 times that, about mid-range.
    """
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    real = "float64" if dtype.itemsize == 8 else "float32"
    rank = min(100, p)
    strengths = 10 / np.sqrt(np.arange(1, rank + 1) * p)
    loadings = (rng.standard_normal((rank, p)) * strengths[:, None]).astype(real)
    step = max(2**22 // p, 1)
    for start in range(0, n, step):
        rows = min(step, n - start)
        block = rng.standard_normal((rows, rank), real) @ loadings
        block += 1 + 0.3 * rng.standard_normal((rows, p), real)
        if dtype.kind in "iu":
            block = np.clip(np.rint(16 * block + 112), 0, 255) - 128 * (dtype == np.int8)
        yield block.astype(dtype, copy=False)


def factor_data(n, p, dtype="float64", order="C"):
    X, start = np.empty((n, p), dtype, order), 0
    for block in factor_blocks(n, p, dtype):
        X[start : start + len(block)] = block
        start += len(block)
    return X


def write_factor_file(path, n, p, dtype):
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (n, p)}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in factor_blocks(n, p, dtype):
            file.write(block.data)


def reference_variances(X):
    """Descending eigenvalues of the two-pass float64 covariance, for well-conditioned data."""
    step = max(2**22 // X.shape[1], 1)
    blocks = [X[start : start + step] for start in range(0, len(X), step)]
    mean = sum(block.sum(axis=0, dtype=np.float64) for block in blocks) / len(X)
    scatter = sum(centred.T @ centred for centred in (block - mean for block in blocks))
    return scipy.linalg.eigvalsh(scatter / (len(X) - 1))[::-1]


def relative_error(values, reference):
    """The largest relative error among the leading values."""
    return float(np.max(np.abs(np.asarray(values, np.float64) / reference[: len(values)] - 1)))
