"""Seeded inputs, and reference answers that use nothing from lowdim."""

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg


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


def _response(X, true, rng):
    signal = X[:, rng.choice(X.shape[1], true, replace=False)] @ rng.standard_normal(true)
    y = signal + signal.std() / 3 * rng.standard_normal(len(signal))
    return y - y.mean()


def ar_regression(n, p, rho, true):
    """Centred, Fortran-ordered AR(1) columns, and a response whose noise is 1/3 of its signal."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((p, n)).T
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    X -= X.mean(axis=0)
    return X, _response(X, true, rng)


def text_regression(n, p, density):
    """TF-IDF rows of unit length over Zipf-distributed words. 200 of the common words matter."""
    rng, words = np.random.default_rng(0), int(1.1 * density * n * p)
    frequencies = 1 / (np.arange(p) + 10)
    places = rng.integers(n, size=words), rng.choice(p, words, p=frequencies / frequencies.sum())
    X = scipy.sparse.csc_array((np.ones(words), np.array(places, np.int32)), shape=(n, p))
    counts = np.diff(X.indptr)
    X.data = (1 + np.log(X.data)) * np.repeat(1 + np.log(n / np.maximum(counts, 1)), counts)
    X.data /= np.sqrt(np.bincount(X.indices, X.data**2, n))[X.indices]
    return X, _response(X[:, : p // 40], min(200, p // 40), rng)


def largest_gap(X, y, alphas, coefs, l1_ratio=1.0):
    """The largest duality gap on a path, over y'y / n. The ridge term counts as extra rows."""
    n, l1, l2 = len(y), alphas * l1_ratio, alphas * (1 - l1_ratio)
    residuals = y[:, None] - X @ coefs
    squares = (residuals**2).sum(axis=0) / n + l2 * (coefs**2).sum(axis=0)
    shrink = np.minimum(1, l1 / abs(X.T @ residuals / n - l2 * coefs).max(axis=0))
    duals = shrink * (y @ residuals) / n - shrink**2 * squares / 2
    return float((squares / 2 + l1 * abs(coefs).sum(axis=0) - duals).max() / (y @ y / n))


def symmetric_batch(count, d, dtype="float64"):
    matrices = np.random.default_rng(0).standard_normal((count, d, d), dtype)
    return matrices + matrices.transpose(0, 2, 1)


def with_eigenvalues(values):
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((len(values), len(values))))[0]
    matrix = (axes * values) @ axes.T
    return (matrix + matrix.T) / 2


def graph(n, kind):
    """An adjacency matrix of mean degree 10: with power-law degrees, or with 12 communities."""
    rng, edges = np.random.default_rng(0), 5 * n
    if kind == "power-law":
        ends = rng.permutation(n)[(n * rng.random((2, edges)) ** 2).astype(int)]
    else:
        ends = rng.integers(n, size=(2, edges))
        inside = rng.random(edges) < 0.8
        ends[1] = np.where(inside, (ends[1] // 12 * 12 + ends[0] % 12) % n, ends[1])
    half = scipy.sparse.csr_array((np.ones(edges), ends.astype(np.int32)), shape=(n, n))
    return half + half.T


def eigen_error(A, values, vectors):
    """The largest residual relative to its eigenvalue."""
    residuals = np.linalg.norm(A @ vectors - vectors * values, axis=0)
    return float((residuals / abs(values)).max())


def batch_error(A, values, vectors):
    """The largest entry of A V - V diag(w) relative to A's norm, or of V'V - I."""
    A, values, vectors = (a[:2000].astype(np.float64) for a in (A, values, vectors))
    residual = abs(A @ vectors - vectors * values[:, None]).max(axis=(1, 2)) / abs(values).max(
        axis=1
    )
    skew = abs(vectors.transpose(0, 2, 1) @ vectors - np.eye(A.shape[1]))
    return float(max(residual.max(), skew.max()))


def relative_error(values, reference):
    """The largest relative error among the leading values."""
    return float(np.max(np.abs(np.asarray(values, np.float64) / reference[: len(values)] - 1)))


def array_error(values, reference):
    """The largest error of an entry, relative to the largest entry."""
    return float(abs(values - reference).max() / abs(reference).max())


def genotypes(n, p, populations=12, fst=0.01, missing=0.02, out=None, seed=0):
    """Allele counts under the Balding-Nichols model, sorted by population, with -1 for missing."""
    rng, odds = np.random.default_rng(seed), (1 - fst) / fst
    ancestral = rng.uniform(0.1, 0.9, p)
    frequencies = rng.beta(ancestral * odds, (1 - ancestral) * odds, (populations, p))
    frequencies = frequencies.astype(np.float32)
    X = np.empty((n, p), np.int8) if out is None else out
    for i, row in enumerate(X):
        share, draw = frequencies[i * populations // n], rng.random(p, np.float32)
        draw = (draw - np.float32(missing)) / np.float32(1 - missing)
        row[:] = (draw < share * (2 - share)).view(np.int8) + (draw < share**2) - 3 * (draw < 0)
    return X


def random_sparse(n, p, density, decay=0.0, seed=0):
    """CSR with uniform entries at random places, and column j scaled by j^-decay."""
    X = scipy.sparse.random_array((n, p), density=density, format="csr", rng=seed)
    X.data *= (X.indices + 1.0) ** -decay
    return X


def centred_operator(X):
    mean = np.asarray(X.mean(axis=0)).ravel()
    return scipy.sparse.linalg.LinearOperator(
        X.shape,
        lambda v: X @ v - mean @ v,
        lambda u: X.T @ u - np.multiply.outer(mean, u.sum(axis=0)),
        dtype=X.dtype,
    )


def leading_variances(X, k):
    """In float64: by LAPACK on the smaller Gram matrix, or by ARPACK at full precision."""
    if scipy.sparse.issparse(X):
        operator = centred_operator(X.astype(np.float64))
    else:
        operator = X - X.mean(axis=0, dtype=np.float64)
        if min(X.shape) <= 3000:
            gram = operator @ operator.T if len(X) < X.shape[1] else operator.T @ operator
            return scipy.linalg.eigvalsh(gram)[::-1][:k] / (len(X) - 1)
    singular = scipy.sparse.linalg.svds(operator, k, return_singular_vectors=False, rng=0)
    return np.sort(singular)[::-1] ** 2 / (X.shape[0] - 1)
