"""Rows that are seen once: sketches, incomplete batches and iterators."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from benchmarks.workloads import factor_data
from lowdim import PCA
from tests.reference import centred, covariance, svd_pca


def blocks(X, size=37):
    return (X[i : i + size] for i in range(0, X.shape[0], size))


def sketch(X, size, **params):
    pca = PCA(5, solver="sketch", sketch_size=30, **params)
    for block in blocks(X, size):
        pca.partial_fit(block)
    return pca


def test_a_sketch_keeps_its_bound():
    X = factor_data(500, 400) + 1e6 + np.linspace(0, 1, 500)[:, None]
    pca, exact = sketch(X, 37), svd_pca(X)[0]
    shortfall = exact[:5] - pca.explained_variance_
    assert 0 <= shortfall.min() <= shortfall.max() <= pca.error_bound_
    assert pca.error_bound_ <= min(exact[j:].sum() / (31 - j) for j in range(30))
    assert_allclose(pca.explained_variance_ / pca.explained_variance_ratio_, exact.sum(), 1e-12)
    along = (centred(X) @ pca.components_.T).var(axis=0, ddof=1)
    assert (along >= exact[:5] - pca.error_bound_).all()


def test_a_sketch_of_low_rank_is_exact():
    rng = np.random.default_rng(0)
    X, weights = rng.random((200, 12)) @ rng.random((12, 900)), rng.integers(0, 3, 200)
    pca = PCA(5, solver="sketch").fit(scipy.sparse.csr_array(X), sample_weight=weights)
    variances, components = svd_pca(np.repeat(X, weights, axis=0))
    assert_allclose(pca.explained_variance_, variances[:5], 1e-10)
    assert_allclose(pca.components_, components[:5], atol=1e-9)


def test_a_sketch_does_not_depend_on_the_batches_or_on_saving(tmp_path):
    X = factor_data(200, 300)
    half = sketch(X[:95], 1)
    assert half.n_components_ == 5
    half.save(tmp_path / "half.npz")
    resumed = lowdim.load(tmp_path / "half.npz")
    with pytest.raises(ValueError, match="found NaN"):
        resumed.partial_fit(np.vstack([X, X[:1] * np.nan]))
    assert_array_equal(resumed.partial_fit(X[95:]).components_, sketch(X, 64).components_)


def test_a_sketch_fills_missing_values():
    X = factor_data(25, 300) + 1e6
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    exact = svd_pca(np.where(np.isnan(X), np.nanmean(X, axis=0), X))[0][:5]
    assert_allclose(sketch(X, 4, missing="mean").explained_variance_, exact, 1e-8)
    fitted = PCA(5, solver="sketch", missing="mean").fit(X)
    assert_allclose(fitted.explained_variance_, exact, 1e-8)
    late = np.vstack([X, X])
    late[:40, 0] = np.nan  # a column that is first seen after the first shrink
    assert sketch(late, 4, missing="mean").explained_variance_[0] < 2 * exact[0]


def test_a_stream_too_wide_is_pointed_to_the_sketch():
    with pytest.raises(MemoryError, match="solver='sketch'"):
        PCA(2).partial_fit(np.ones((3, 20_000)))
    with pytest.raises(ValueError, match="cannot standardize"):
        PCA(2, solver="sketch", standardize=True).fit(np.eye(4))


@pytest.mark.parametrize("size", [1, 37])
def test_partial_fit_with_missing_values_equals_fit(tmp_path, size):
    rng = np.random.default_rng(0)
    X, weights = factor_data(150, 8) + 1e6, rng.integers(0, 3, 150)
    X[rng.random(X.shape) < 0.1] = np.nan
    X[:80, 2], X[:, 3] = np.nan, np.nan
    pca = PCA(4, missing="mean", standardize=True)
    for i, (block, shares) in enumerate(zip(blocks(X, size), blocks(weights, size), strict=True)):
        pca.partial_fit(block, sample_weight=shares)
        if i == 1:
            pca.save(tmp_path / "early.npz")
            pca = lowdim.load(tmp_path / "early.npz")
    whole = PCA(4, missing="mean", standardize=True).fit(X, sample_weight=weights)
    assert_allclose(pca.explained_variance_, whole.explained_variance_, 1e-9)
    assert_allclose(pca.transform(X), whole.transform(X), atol=1e-7)
    assert pca.n_samples_ == whole.n_samples_ == np.count_nonzero(weights)


def test_an_iterator_serves_jobs_of_one_pass(tmp_path):
    X, weights = factor_data(300, 12), np.arange(300) % 3
    pca = PCA(3).fit(blocks(X), sample_weight=weights)
    assert_allclose(pca.components_, PCA(3).fit(X, sample_weight=weights).components_, atol=1e-12)
    assert_allclose(pca.transform(blocks(X)), pca.transform(X), atol=1e-12)
    written = pca.transform(blocks(X.astype("f4")), out=tmp_path / "scores.npy")
    assert written.dtype == np.float32
    assert_allclose(written, pca.transform(X), atol=1e-5)
    stream = lowdim.StreamingCovariance().fit(lowdim.scan(blocks(X)).map(np.square))
    assert_allclose(stream.covariance_, covariance(X**2), 1e-11)
    assert stream.partial_fit(blocks(X)).n_samples_seen_ == 600
    with pytest.raises(ValueError, match="sample_weight must be 300 numbers"):
        PCA(3).fit(blocks(X), sample_weight=np.ones(301))


@pytest.mark.parametrize(
    "job",
    [PCA(2, solver="lanczos").fit, PCA(2).fit_transform, lambda X: lowdim.Isomap().fit(X)],
)
def test_an_iterator_is_refused_unread_where_one_pass_is_too_few(job):
    X = factor_data(100, 5)
    stream = blocks(X)
    with pytest.raises(TypeError, match="can be read only once"):
        job(stream)
    assert_array_equal(next(stream), X[:37])


def test_sparse_batches_equal_dense_ones():
    rng = np.random.default_rng(0)
    X, weights = rng.poisson(0.03, (3000, 150)).astype("f4"), rng.random(3000)
    X[:, 4] += 5e4
    stream = lowdim.StreamingCovariance().fit(
        blocks(scipy.sparse.csr_array(X), 1100), sample_weight=weights
    )
    assert_allclose(stream.covariance_, covariance(X, weights), atol=1e-14)


def test_map_transforms_rows_as_they_are_read(tmp_path):
    X = np.random.default_rng(0).integers(0, 200, (500, 20), np.uint8)
    np.save(tmp_path / "counts.npy", X)

    def prepare(rows):
        rows /= rows.sum(axis=1, keepdims=True)
        return np.log1p(rows[:, :15])

    data = lowdim.scan(tmp_path / "counts.npy").map(prepare)
    assert data.shape == (500, 15)
    assert_allclose(PCA(3).fit_transform(data), PCA(3).fit_transform(prepare(X * 1.0)), atol=1e-5)
    with pytest.raises(ValueError, match="with 8 rows"):
        lowdim.scan(X).map(lambda rows: rows[:1])
