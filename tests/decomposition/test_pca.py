import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from benchmarks.workloads import factor_data
from lowdim import PCA
from lowdim.kernels._cpu import INTEGER_PRODUCTS
from tests.reference import (
    DATA,
    DTYPES,
    layouts,
    needs_data,
    published,
    sample,
    svd_pca,
    with_singular_values,
)


def check(pca, X, tol, vectors=True):
    variances, components = svd_pca(X, pca.standardize)
    k = pca.n_components_
    assert_allclose(pca.explained_variance_, variances[:k], tol)
    assert_allclose(pca.explained_variance_ratio_, variances[:k] / variances.sum(), tol)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(k), atol=1e-12)
    if vectors:
        assert_allclose(pca.components_, components[:k], atol=100 * tol)


def test_the_worked_example():
    points = [(1, 1), (2.5, 2), (3, 3.3), (4.2, 4.3), (5.5, 6)]
    pca = PCA(1)
    scores = [-3.22076872, -1.4811973, -0.17282188, 1.36956317, 3.50522473]
    assert_allclose(pca.fit_transform(points)[:, 0], scores, atol=1e-8)
    assert_allclose(pca.explained_variance_ratio_, [0.99403669], atol=1e-8)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_layout(dtype):
    X = sample(700, 19, dtype)
    for view in layouts(X).values():
        pca = PCA(6).fit(view)
        check(pca, X, 1e-9)
        expected = (X - pca.mean_) @ pca.components_.T
        assert_allclose(pca.transform(view), expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("offset", [0, 1000])
def test_float32_products_meet_the_guarantee_in_one_pass(offset):
    X = factor_data(60_000, 50, "float32") + np.float32(offset)
    pca = PCA(10).fit(X)
    check(pca, X, 1e-6)
    assert pca.n_passes_ == 1


@pytest.mark.parametrize("n", [3000, 70_000])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("dtype", "decades", "tol"), [("f4", 3, 1e-5), ("f8", 5, 1e-9)])
def test_ill_conditioned_data(n, standardize, dtype, decades, tol):
    X = (with_singular_values(n, np.logspace(0, -decades, 60)) + 2).astype(dtype)
    for k in (29, None):
        pca = PCA(k, standardize=standardize).fit(X)
        check(pca, X, tol, vectors=False)
        assert pca.n_passes_ <= (1 if n > 3000 else 2)


@pytest.mark.parametrize("n", [500, 60_000])
def test_tiny_components_are_as_accurate_as_an_svd(n):
    X = with_singular_values(n, np.logspace(0, -15, 16))
    assert_allclose(np.sqrt(PCA().fit(X).explained_variance_), np.sqrt(svd_pca(X)[0]), 1e-9, 5e-15)


@pytest.mark.parametrize(("dtype", "spike", "tol"), [("f4", 3e4, 1e-5), ("f8", 1e6, 1e-9)])
def test_a_sample_that_misleads_costs_a_pass_and_no_accuracy(dtype, spike, tol):
    X = sample(64_000, 20, dtype)
    X[1234] += spike
    pca = PCA(5).fit(X)
    check(pca, X, tol)
    assert pca.n_passes_ == 2


@pytest.mark.skipif(not INTEGER_PRODUCTS, reason="needs a CPU with VNNI")
def test_16_bit_products_serve_only_components_that_stand_out():
    X = np.random.default_rng(0).standard_normal((160_000, 96), "f4")
    X[:, :48] += X[:, :1] + 1000
    exact = np.linalg.eigvalsh(np.cov(X.T))[::-1]

    def fit(k):
        pca = PCA(k, solver="covariance").fit(X)
        assert_allclose(pca.explained_variance_, exact[:k], 1e-6)
        return pca.n_passes_, pca.residuals_[0] > 1e-5

    assert [fit(1), fit(2)] == [(1, True), (1, False)]
    sampled = np.arange(len(X)) % 5000 < 32
    X[~sampled, :48] = np.random.default_rng(1).normal(1000, 1.4, ((~sampled).sum(), 48))
    exact = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    assert fit(1) == (2, False)  # the sample was misled, and the pass noticed


@pytest.mark.skipif(not INTEGER_PRODUCTS, reason="needs a CPU with VNNI")
def test_16_bit_products_add_nothing_to_the_noise():
    rng = np.random.default_rng(0)
    X = 0.01 * rng.standard_normal((160_000, 96), "f4") + rng.standard_normal((160_000, 1), "f4")
    exact = np.linalg.eigvalsh(np.cov(X.T))
    pca = PCA(1).fit(X)
    assert pca.residuals_[0] > 1e-5  # which shows that it was rounded
    assert_allclose(pca.noise_variance_, exact[:-1].mean(), 4e-5)
    faint = X * np.float32(2.0**-140)
    assert_allclose(PCA(1).fit(faint).explained_variance_, exact[-1] * 2.0**-280, 1e-5)


def test_a_signal_that_settles_early_errs_no_more_than_is_reported():
    """Few tiles hold its variance, so their rounding must cancel across the columns."""
    rng = np.random.default_rng(0)
    signal = np.r_[rng.standard_normal(3840), np.ones(156_160)]
    X = np.outer(signal.astype("f4"), rng.uniform(1, 2, 96).astype("f4"))
    with lowdim.config(threads=1):
        pca = PCA(1).fit(X)
    exact = X.var(axis=0, ddof=1, dtype=float).sum()
    assert abs(pca.explained_variance_[0] - exact) < min(pca.residuals_[0], 1e-6 * exact)


@pytest.mark.parametrize("standardize", [False, True])
def test_columns_whose_squares_underflow_float32_are_not_constant(standardize):
    X = sample(20_000, 40, "f4")
    X[:, : 20 if standardize else 40] *= np.float32(1e-30)
    exact = np.linalg.eigvalsh((np.corrcoef if standardize else np.cov)(X.T))[::-1]
    assert_allclose(PCA(2, standardize=standardize).fit(X).explained_variance_, exact[:2], 1e-5)


def test_few_distinct_values_whose_rounding_errors_do_not_average_out():
    rng = np.random.default_rng(0)
    flips = rng.random((200_000, 24)) < 2e-4
    X = np.where((np.arange(200_000) % 2 == 0)[:, None] ^ flips, 0.1, 0.7).astype("f4")
    check(PCA(12).fit(X), X, 1e-5, vectors=False)


@pytest.mark.parametrize("p", [32, 80])
def test_a_cross_product_that_rounds_the_same_way_in_every_tile(p):
    i, X = np.arange(240_000), np.zeros((240_000, p), "f4")
    X[:, 0], X[:, 1] = 1.15 * (-1) ** i, (-1) ** i * np.where(i // 2 % 60, 1, -1)
    assert_allclose(PCA(2).fit(X).explained_variance_, svd_pca(X[:, :2])[0], 1e-5)


def test_precision_follows_the_data_and_the_output():
    X = sample(100, 3) + 1.7e9
    pca = PCA().fit(X)
    assert_allclose(pca.inverse_transform(pca.transform(X, dtype="f4")), X, 0, 1e-5)
    X = with_singular_values(500, np.logspace(0, -4, 5)).astype("f4")
    scores = PCA(whiten=True).fit_transform(X, dtype="f8")
    assert_allclose(np.cov(scores.T), np.eye(5), atol=1e-6)
    tiny = PCA(whiten=True).fit_transform(sample(100, 3, "f4") * np.float32(1e-41))
    assert tiny.dtype == np.float32
    assert_allclose(np.cov(tiny.T), np.eye(3), atol=1e-5)


def test_a_coarse_column_is_no_null_component():
    X = sample(1000, 3, "f2")
    X[:, 0] = 2020 + (np.arange(1000) % 9 == 0)
    assert_allclose(PCA(whiten=True).fit_transform(X).std(axis=0, ddof=1), 1, 1e-4)


def test_attributes_cannot_be_edited_behind_the_models_back():
    with pytest.raises(ValueError, match="read-only"):
        PCA().fit(sample(9, 2)).components_[0] *= -1


def test_asking_a_float32_fit_for_finer_components_warns():
    X = with_singular_values(60_000, np.logspace(0, -2.9, 20)).astype("f4")
    pca = PCA(2).fit(X).set_params(n_components=20).partial_fit(X[0])
    with pytest.warns(lowdim.ConvergenceWarning, match="fit again"):
        _ = pca.components_


@pytest.mark.parametrize("solver", ["auto", "jacobi", "power"])
@pytest.mark.parametrize("k", [1, 5, 0.6, None])
def test_every_solver_gives_the_same_components(solver, k):
    X = factor_data(1000, 40 if k is None else 400 if solver != "jacobi" else 170)
    pca = PCA(k, solver=solver).fit(X)
    check(pca, X, 1e-10)
    assert pca.solver_ == solver.replace("auto", "covariance")


@pytest.mark.parametrize("scale", [1e-30, 1e25])
@pytest.mark.parametrize("p", [20, 70])
def test_float32_data_whose_squares_float32_cannot_hold(scale, p):
    X = (sample(52_000, p) * scale).astype("f4")
    check(PCA(3).fit(X), X, 1e-5)


def test_columns_of_very_different_scales_whiten():
    X = sample(400, 6) * np.logspace(-4, 4, 6)
    pca = PCA(whiten=True).fit(X)
    check(pca, X, 1e-7)
    assert pca.n_passes_ == 1
    assert_allclose(np.cov(pca.transform(X).T), np.eye(6), atol=1e-6)


def test_a_constant_beside_tiny_noise_standardises():
    X = np.column_stack([np.full(999, 0.1), np.random.default_rng(0).normal(size=999) * 1e-18])
    for pca in (PCA(standardize=True).fit(X), PCA(standardize=True).partial_fit(X)):
        assert_allclose(pca.explained_variance_, [1, 0], 1e-14)
        assert_array_equal(pca.components_, [[0, 1], [1, 0]])
        assert not pca.transform(X)[:, 1].any()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("offset", [0, 200])
def test_null_components_whiten_to_zero(dtype, method, offset):
    a, b = (np.random.default_rng(0).normal(size=(2, 500)) * 30 + offset).astype(dtype)
    X = np.column_stack([a, b, a + b, a - b])
    pca = getattr(PCA(4, whiten=True), method)(X)
    scores = pca.transform(X)
    assert (pca.explained_variance_ >= 0).all()
    assert not scores[:, 2:].any()
    assert_allclose(scores[:, :2].var(axis=0, ddof=1), 1, 1e-5)


def test_all_constant_and_wide_data():
    pca = PCA(whiten=True).fit(np.full((5, 3), 0.1))
    assert not pca.explained_variance_ratio_.any()
    assert not pca.transform(np.ones((2, 3))).any()
    X = sample(7, 40)
    pca = PCA().fit(X)
    assert (pca.n_components_, pca.explained_variance_[-1], pca.n_passes_) == (7, 0, 1)
    assert_allclose(pca.inverse_transform(pca.transform(X)), X, atol=1e-12)


@pytest.mark.parametrize("solver", ["auto", "jacobi", "power"])
@pytest.mark.parametrize("k", [2, 10])
def test_a_flat_spectrum(k, solver):
    X = with_singular_values(400, np.sqrt(np.linspace(1, 0.94, 80)))
    check(PCA(k, solver=solver).fit(X), X, 1e-10)


def test_a_repeated_eigenvalue():
    assert_allclose(PCA(3).fit(np.eye(200)).explained_variance_, [1 / 199] * 3)


def test_the_first_loading_wins_a_tie():
    for seed in range(20):
        X = sample(50, 2, seed=seed) * [1, -1]
        assert (PCA(standardize=True).fit(X).components_[:, 0] > 0).all()


@pytest.mark.parametrize("chunk", [25, 1])
def test_partial_fit_equals_fit(chunk):
    X, streamed = sample(53, 8), PCA(5)
    for start in range(0, len(X), chunk):
        streamed.partial_fit(X[start : start + chunk]).partial_fit(X[:0])
    check(streamed, X, 1e-12)
    check(PCA(5).fit(X[:20]).partial_fit(X[20:]), X, 1e-12)


def test_partial_fit_continues_a_fit_made_in_another_basis():
    X = with_singular_values(300, np.logspace(0, -6, 5)) + 1e3
    more = sample(100, 5) + 1e3
    check(PCA().fit(X).partial_fit(more), np.vstack([X, more]), 1e-11)


def test_from_covariance_takes_a_snapshot():
    X, weights = sample(60, 5), np.arange(60) % 3
    stream = lowdim.StreamingCovariance().fit(X, sample_weight=weights)
    pca = PCA.from_covariance(stream, 3, standardize=True)
    stream.partial_fit(X[0] + 50)
    check(pca, np.repeat(X, weights, axis=0), 1e-12)


@given(st.floats(0.01, 0.999))
def test_a_fraction_keeps_the_fewest_components_that_pass_it(fraction):
    kept = PCA(fraction).fit(sample(100, 12)).explained_variance_ratio_
    assert kept[:-1].sum() <= fraction < kept.sum()


@given(st.integers(2, 200), st.integers(1, 30), st.booleans(), st.booleans(), st.data())
def test_rebuilding_rows(n, p, standardize, whiten, data):
    X, k = sample(n, p) * np.arange(1, p + 1), data.draw(st.integers(1, min(n - 1, p)))
    pca = PCA(k, standardize=standardize, whiten=whiten).fit(X)
    projector = pca.components_.T @ pca.components_
    expected = (X - pca.mean_) / pca.scale_ @ projector * pca.scale_ + pca.mean_
    assert_allclose(pca.inverse_transform(pca.transform(X)), expected, atol=1e-9)
    assert_allclose(pca.reconstruction_error(X), ((X - expected) ** 2).sum(axis=1), 1e-9, 1e-16)


def test_results_repeat_to_the_bit(tmp_path):
    X = sample(90_000, 40, "f4")
    np.save(tmp_path / "X.npy", X)
    with lowdim.config(threads=3, memory="8MiB"):
        fits = [PCA(5).fit(tmp_path / "X.npy").components_.tobytes() for _ in range(3)]
    assert len(set(fits)) == 1


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({"n_components": 0}, None, "positive integer"),
        ({"n_components": 1.0}, None, "fraction between"),
        ({"n_components": "mle"}, None, "'mle'"),
        ({"n_components": 5}, None, "more than the 4 feature"),
        ({"n_components": 4}, np.eye(3, 4), "at least 4 rows"),
        ({"solver": "magic"}, None, "solver must be"),
        ({"tol": -1}, None, "tol must be"),
        ({"whiten": "no"}, None, "whiten must be"),
        ({}, np.ones(4), "must be 2-D"),
        ({}, np.array([[1, 2], [3, np.nan]]), "NaN in X, row 1, column 1"),
        ({}, np.array([[1, 2], [3, 1e200]]), "overflows"),
        ({}, np.ma.masked_equal(np.eye(3), 1), "masked"),
        ({}, list(np.ma.masked_equal(np.eye(3), 1)), "masked"),
    ],
)
def test_bad_input_leaves_the_fit_as_it_was(params, X, message):
    good = sample(30, 4)
    pca = PCA().fit(good)
    with pytest.raises(ValueError, match=message):
        pca.set_params(**params).fit(good + 1 if X is None else X)
    assert_allclose(pca.mean_, good.mean(axis=0))


def test_a_job_that_cannot_fit_is_refused_before_reading():
    X = np.broadcast_to(np.nan, (10**6, 150_000))
    with pytest.raises(MemoryError, match=r"150,000 columns needs [\d.]+[GT]iB"):
        PCA().fit(X)


@needs_data
def test_usarrests():
    X = np.loadtxt(DATA / "usarrests.csv", delimiter=",", skiprows=1, usecols=range(1, 5))
    answer, pca = published("usarrests")["prcomp"]["values"], PCA(standardize=True).fit(X)
    assert_allclose(np.sqrt(pca.explained_variance_), answer["sdev"], atol=1e-7)
    assert_allclose(abs(pca.components_ @ answer["rotation"]), np.eye(4), atol=1e-6)
    assert_allclose(pca.scale_**2, answer["column_variance"], atol=1e-5)


@needs_data
@pytest.mark.parametrize("standardize", [False, True])
def test_mnist(standardize):
    pca = PCA(0.95, standardize=standardize).fit(DATA / "mnist5k.npz")
    check(pca, np.load(DATA / "mnist5k.npz")["X"], 1e-9, vectors=False)
