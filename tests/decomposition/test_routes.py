"""Every route, from every kind of source, against SciPy's dense SVD."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from benchmarks.workloads import factor_data, genotypes
from lowdim import PCA
from tests.reference import DATA, centred, needs_data, svd_pca, with_singular_values

ROUTES = ["covariance", "gram", "lanczos"]
routes = pytest.mark.parametrize("solver", ROUTES)


def check(pca, X, tol=1e-9, vectors=1e-5):
    variances, components = svd_pca(X, pca.standardize)
    k = pca.n_components_
    assert_allclose(pca.explained_variance_, variances[:k], tol, 1e-26 * variances[0])
    assert_allclose(pca.explained_variance_ratio_, variances[:k] / variances.sum(), tol, 1e-26)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(k), atol=1e-11)
    assert_allclose(pca.mean_, np.mean(X, axis=0, dtype=float), atol=tol / 100 * np.max(abs(X)))
    if vectors:
        assert_allclose(pca.components_, components[:k], atol=vectors)


def counts(n, p, density=0.05, seed=0):
    rng = np.random.default_rng(seed)
    rates = density * np.exp(0.7 * rng.standard_normal((n, 3)) @ rng.standard_normal((3, p)) / 2)
    return rng.poisson(rates).astype(float)


def forms(X, folder):
    np.save(folder / "rows.npy", X)
    np.save(folder / "columns.npy", np.asfortranarray(X))
    np.save(folder / "part1.npy", X[:7])
    np.save(folder / "part2.npy", np.asfortranarray(X[7:]))
    padded = np.hstack([X[:, ::-1], X[:, :3]])
    return {
        "array": X,
        "fortran": np.asfortranarray(X),
        "strided": np.repeat(X, 2, axis=1)[:, ::2],
        "csr": scipy.sparse.csr_array(X),
        "csc": scipy.sparse.csc_matrix(X),
        "file": folder / "rows.npy",
        "column-major file": folder / "columns.npy",
        "memmap": np.load(folder / "columns.npy", mmap_mode="r"),
        "shards": folder / "part*.npy",
        "chosen columns": lowdim.scan(padded, columns=np.arange(X.shape[1])[::-1]),
        "mapped": lowdim.scan(-X).map(np.negative),
    }


@routes
@pytest.mark.parametrize("standardize", [False, True])
def test_every_source(tmp_path, monkeypatch, solver, standardize):
    monkeypatch.setattr("lowdim.decomposition.costs.is_worth_holding", lambda _: False)
    X = counts(230, 410)
    for name, form in forms(X, tmp_path).items():
        pca = PCA(5, solver=solver, standardize=standardize).fit(form)
        assert pca.solver_ == solver, name
        check(pca, X)
        expected = centred(X) / pca.scale_ @ pca.components_.T
        assert_allclose(pca.transform(form), expected, atol=1e-11, err_msg=name)


@routes
@pytest.mark.parametrize("standardize", [False, True])
def test_missing_values_and_weights_from_every_source(tmp_path, monkeypatch, solver, standardize):
    monkeypatch.setattr("lowdim.decomposition.costs.is_worth_holding", lambda _: False)
    rng, X = np.random.default_rng(1), counts(230, 410)
    weights = rng.integers(0, 4, len(X))
    X[rng.random(X.shape) < 0.02] = np.nan
    repeated = np.repeat(X, weights, axis=0)
    means = np.nanmean(repeated, axis=0)
    X[weights == 0, :5] = np.inf
    for name, form in forms(X, tmp_path).items():
        pca = PCA(4, solver=solver, standardize=standardize, missing="mean")
        pca.fit(form, sample_weight=weights)
        check(pca, np.where(np.isnan(repeated), means, repeated))
        assert pca.n_samples_ == np.count_nonzero(weights), name
    X = X[weights > 0]
    expected = np.nan_to_num(X - means) / pca.scale_ @ pca.components_.T
    for name, form in forms(X, tmp_path).items():
        assert_allclose(pca.transform(form), expected, atol=1e-11, err_msg=name)


@routes
@pytest.mark.parametrize("order", "CF")
def test_genotypes_sorted_by_population_with_a_missing_code(solver, order):
    X = np.asarray(genotypes(600, 900, 6, 0.05), order=order)
    pca = PCA(4, solver=solver, missing="mean", missing_value=-1, standardize=True).fit(X)
    holes = np.where(X < 0, np.nan, X)
    whole = np.where(X < 0, np.nanmean(holes, axis=0), X)
    check(pca, whole, 1e-5, 1e-4)
    assert pca.transform(X).dtype == np.float32
    for rows in (slice(None), slice(3)):
        expected = (whole - pca.mean_)[rows] / pca.scale_ @ pca.components_.T
        assert_allclose(pca.transform(X[rows]), expected, atol=1e-4)
    assert_allclose(pca.reconstruction_error(X), pca.reconstruction_error(whole), 1e-5)


@routes
@pytest.mark.parametrize(("dtype", "tol"), [("f4", 1e-5), ("f8", 1e-9)])
@pytest.mark.parametrize("order", "CF")
class TestHardSpectra:
    def test_a_count_that_falls_inside_the_noise(self, solver, dtype, tol, order):
        rng = np.random.default_rng(0)
        X = rng.standard_normal((400, 700))
        X += 3 * rng.standard_normal((400, 3)) @ rng.standard_normal((3, 700)) + 1000
        X = X.astype(dtype, order=order)
        check(PCA(9, solver=solver).fit(X), X, tol, vectors=None)

    def test_a_steep_spectrum(self, solver, dtype, tol, order):
        decades = 3 if dtype == "f4" else 5
        singular = np.r_[np.logspace(0, -decades, 20), np.logspace(-decades - 0.1, -7, 380)]
        X = with_singular_values(600, singular).astype(dtype, order=order)
        check(PCA(20, solver=solver).fit(X), X, tol, vectors=None)

    def test_a_value_repeated_more_often_than_the_block_is_wide(self, solver, dtype, tol, order):
        singular = np.r_[np.full(45, 2.0), np.linspace(1, 0.5, 355)]
        X = with_singular_values(600, singular).astype(dtype, order=order)
        check(PCA(48, solver=solver).fit(X), X, tol, vectors=None)

    def test_more_components_than_the_rank(self, solver, dtype, tol, order):
        rng = np.random.default_rng(0)
        X = (rng.integers(-3, 4, (400, 3)) @ rng.integers(-3, 4, (3, 600))).astype(
            dtype, order=order
        )
        pca = PCA(6, solver=solver, whiten=True).fit(X)
        assert_allclose(pca.explained_variance_[:3], svd_pca(X)[0][:3], tol)
        assert_allclose(pca.components_ @ pca.components_.T, np.eye(6), atol=1e-11)
        assert_array_equal(pca.transform(X)[:, 3:], 0)


@pytest.mark.parametrize("k", [2, 10])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_flat_cluster(k, form):
    X = with_singular_values(400, np.sqrt(np.r_[np.linspace(1, 0.94, 60), np.full(200, 0.01)]))
    check(PCA(k, solver="lanczos").fit(form(X)), X, vectors=1e-4)


@routes
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e25), ("f4", 1e-25), ("f8", 1e140)])
def test_extreme_sizes(solver, dtype, scale):
    X = (factor_data(450, 500) * scale).astype(dtype)
    check(PCA(3, solver=solver).fit(X), X, 1e-5, 1e-3)


@routes
def test_a_sparse_column_with_a_large_mean(solver):
    X = counts(400, 300)
    X[:, 7] = 1e9 + np.random.default_rng(0).standard_normal(len(X))
    X[:, 8] = 0.1
    for standardize in (False, True):
        pca = PCA(4, solver=solver, standardize=standardize).fit(scipy.sparse.csr_array(X))
        check(pca, X)
        expected = (X - pca.mean_) / pca.scale_ @ pca.components_.T
        assert_allclose(pca.transform(scipy.sparse.csr_array(X)), expected, atol=1e-11)


@routes
@pytest.mark.parametrize("fraction", [0.3, 0.8])
def test_a_fraction_of_the_variance(solver, fraction):
    X = factor_data(300, 500)
    pca, variances = PCA(fraction, solver=solver).fit(X), svd_pca(X)[0]
    assert pca.n_components_ == np.argmax(np.cumsum(variances) > fraction * variances.sum()) + 1
    check(pca, X)


@routes
def test_all_components_of_few_rows(solver):
    X = factor_data(30, 200)
    pca = PCA(solver=solver).fit(X)
    check(pca, X, vectors=None)
    assert_allclose(pca.components_, PCA(solver="covariance").fit(X).components_, atol=1e-9)
    assert_allclose(pca.inverse_transform(pca.transform(X)), X, atol=1e-12)


@needs_data
@pytest.mark.parametrize("solver", ["auto", "gram", "lanczos"])
def test_khan_gene_expression(solver):
    with np.load(DATA / "khan.npz") as file:
        X = max(file.values(), key=np.size).astype(float)
    check(PCA(10, solver=solver).fit(X), X)


@given(
    st.integers(2, 40),
    st.integers(1, 40),
    st.sampled_from(ROUTES),
    st.sampled_from([np.asarray, np.asfortranarray, scipy.sparse.csr_array]),
    st.booleans(),
    st.integers(0, 2**16),
)
def test_small_random_problems(n, p, solver, form, standardize, seed):
    rng = np.random.default_rng(seed)
    X = rng.poisson(rng.choice([0.05, 0.5, 5]), (n, p)).astype(float)
    k = int(rng.integers(1, min(n, p) + 1))
    pca = PCA(k, solver=solver, standardize=standardize).fit(form(X))
    variances = svd_pca(X, standardize)[0]
    assert_allclose(pca.explained_variance_, variances[:k], 1e-9, 1e-20)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(k), atol=1e-10)
    scores = pca.transform(X)
    assert_allclose(scores.T @ scores / (n - 1), np.diag(variances[:k]), atol=1e-6)


def test_residuals_are_those_of_the_covariance_matrix():
    X = factor_data(300, 500)
    pca = PCA(5, solver="lanczos", tol=1e-4).fit(X)
    V, C = pca.components_, np.cov(X, rowvar=False)
    actual = np.linalg.norm(V @ C - pca.explained_variance_[:, None] * V, axis=1)
    assert_allclose(pca.residuals_, actual, 1e-3, 1e-10)
    assert actual.max() > 1e-9


def test_auto_picks_a_route_that_suits_the_shape():
    rng = np.random.default_rng(0)
    assert PCA(3).fit(factor_data(5000, 200)).solver_ == "covariance"
    assert PCA().fit(factor_data(40, 5000)).solver_ == "gram"
    assert PCA(3).fit(factor_data(2000, 3000, "float32")).solver_ == "lanczos"
    assert (
        PCA(3).fit(scipy.sparse.random_array((3000, 30_000), density=1e-3, rng=rng)).n_passes_ > 2
    )


def test_a_small_file_is_read_once(tmp_path):
    X = factor_data(300, 900)
    np.save(tmp_path / "wide.npy", X)
    pca = PCA(3, solver="lanczos").fit(tmp_path / "wide.npy")
    check(pca, X)
    assert pca.n_passes_ == 1


class Counted:
    """Rows that can only be read whole, and that count how often they were."""

    def __init__(self, X):
        self.shape, self.dtype, self._X, self._counts = X.shape, X.dtype, X, []

    def __getitem__(self, rows):
        self._counts.append(len(self._X[rows]))
        return self._X[rows]

    @property
    def reads(self):
        return sum(self._counts) // len(self._X)


@pytest.mark.parametrize("model", [PCA(3, solver="gram"), lowdim.Ridge()], ids=repr)
def test_a_wide_mapped_source_is_read_once_if_there_is_room_for_a_copy(
    tmp_path, monkeypatch, model
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    X = factor_data(100, 12_000)

    def fit():
        rows = Counted(-X)
        with lowdim.config(memory="12MiB"):
            model.fit(lowdim.scan(rows).map(np.negative), X[:, 0])
        return getattr(model, "components_" if isinstance(model, PCA) else "coef_"), rows.reads

    copied, reads = fit()
    assert reads == 1
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=X.nbytes))
    reread, reads = fit()
    assert reads > 6
    assert_array_equal(copied, reread)


def test_a_small_source_with_no_room_to_read_it_whole():
    X = factor_data(50, 20_000)
    with lowdim.config(memory="32MiB"):
        check(PCA(2).fit(lowdim.scan(Counted(X)).map(np.positive)), X)


@pytest.mark.parametrize(
    ("solver", "mib", "decay", "reads"),
    [("gram", 28, 0, 1), ("lanczos", 36, 0, 5), ("lanczos", 36, 0.3, 7)],
)
def test_a_fraction_with_too_many_components_is_refused_early(solver, mib, decay, reads):
    X = np.random.default_rng(0).standard_normal((300, 6000))
    X /= np.arange(1, 301)[:, None] ** decay
    rows = Counted(X)
    refusal = pytest.raises(MemoryError, match=r"n_components=0.95 takes at least \d+ comp")
    with lowdim.config(memory=mib * 2**20), refusal as caught:
        PCA(0.95, solver=solver).fit(rows)
    assert rows.reads <= reads
    shares = np.cumsum(np.linalg.eigvalsh(centred(X) @ centred(X).T)[::-1])
    assert int(str(caught.value).split()[4]) <= np.argmax(shares > 0.95 * shares[-1]) + 1


def test_a_fraction_whose_components_only_just_fit(tmp_path):
    X = factor_data(200, 6000)
    np.save(tmp_path / "x.npy", X)
    with lowdim.config(memory="30MiB"):  # enough to hold the file, or the components, but not both
        pca = PCA(0.95, solver="gram").fit(tmp_path / "x.npy")
    assert pca.explained_variance_ratio_[:-1].sum() < 0.95 < pca.explained_variance_ratio_.sum()
    variances = np.linalg.eigvalsh(centred(X) @ centred(X).T)[::-1] / 199
    assert_allclose(pca.explained_variance_, variances[: pca.n_components_], 1e-9)
    assert pca.n_passes_ == 3


@routes
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_named(tmp_path, solver, order, bad):
    X = factor_data(200, 300)
    X[171, 255] = bad
    np.save(tmp_path / "bad.npy", np.asarray(X, order=order))
    name = "NaN" if np.isnan(bad) else "infinity"
    for form in (tmp_path / "bad.npy", np.asarray(X, order=order), scipy.sparse.csr_array(X)):
        with pytest.raises(ValueError, match=f"found {name} in .*, row 171, column 255"):
            PCA(2, solver=solver, missing="error" if np.isnan(bad) else "mean").fit(form)


@routes
@pytest.mark.parametrize("fault", ["negative", "past the end", "pointers"])
def test_malformed_sparse_indices(solver, fault):
    X = scipy.sparse.csr_array(counts(50, 60))
    if fault == "pointers":
        X.indptr[5] = 10**6
    else:
        X.indices[3] = -1 if fault == "negative" else 60
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        PCA(2, solver=solver).fit(X)


@pytest.mark.parametrize("solver", ["gram", "lanczos"])
def test_a_wide_fit_is_saved_small_and_takes_no_more_rows(tmp_path, solver):
    X = factor_data(100, 2000)
    pca = PCA(3, solver=solver).fit(X)
    pca.save(tmp_path / "pca.npz")
    loaded = lowdim.load(tmp_path / "pca.npz")
    assert (tmp_path / "pca.npz").stat().st_size < 10**5
    assert_array_equal(loaded.transform(X), pca.transform(X))
    assert (loaded.solver_, loaded.n_samples_) == (solver, 100)
    assert_array_equal(loaded.singular_values_, pca.singular_values_)
    with pytest.raises(ValueError, match="rows cannot be added"):
        loaded.partial_fit(X)


def test_parameters_are_checked():
    X = counts(20, 30)
    with pytest.raises(ValueError, match="needs missing='mean'"):
        PCA(2, missing_value=-1).fit(X)
    with pytest.raises(ValueError, match="missing must be one of"):
        PCA(2, missing="median").fit(X)
    with pytest.raises(ValueError, match="every gap of a sparse"):
        PCA(2, missing="mean", missing_value=0).fit(scipy.sparse.csr_array(X))
    with pytest.raises(ValueError, match="every value of X is missing"):
        PCA(2, missing="mean").fit(X * np.nan)
    with pytest.raises(ValueError, match="add up to more than 1"):
        PCA(2).fit(X, sample_weight=np.full(20, 0.01))


@routes
def test_huge_weights(solver):
    X = factor_data(60, 40) + 5
    pca = PCA(5, solver=solver).fit(X, sample_weight=np.full(60, 1e60))
    assert_allclose(pca.explained_variance_, svd_pca(X)[0][:5] * 59 / 60, 1e-9)
    with pytest.raises(ValueError, match="sum of sample_weight overflows"):
        pca.fit(X, sample_weight=np.full(60, 1e307))


@routes
def test_a_trend_that_all_columns_share(solver):
    X = np.random.default_rng(0).standard_normal((40, 500)) + 400 * np.arange(40)[:, None]
    check(PCA(30, solver=solver).fit(X), X, vectors=None)


@routes
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_means_are_not_rounded_to_the_float32_that_they_fill(solver, form):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((12, 1)) + 0.004 * rng.standard_normal((12, 6)) + 520).astype("f4")
    X[:6] = np.nan
    whole = np.where(np.isnan(X), np.nanmean(X, axis=0, dtype=float), X)
    pca = PCA(4, solver=solver, missing="mean", tol=1e-8).fit(form(X))
    assert_allclose(pca.explained_variance_, svd_pca(whole)[0][:4], 1e-8)
    assert_allclose(pca.transform(form(X), dtype=float)[:6], 0, atol=1e-11)


def test_a_missing_code_that_shards_round_differently():
    X = counts(20, 3)
    with pytest.raises(ValueError, match=r"rounds to -999\.900.* in the float32"):
        PCA(2, missing="mean", missing_value=-999.9).fit([X, X.astype("f4")])


def test_a_sketch_too_small_for_the_fraction():
    with pytest.warns(lowdim.linalg.ConvergenceWarning, match="raise sketch_size"):
        PCA(0.9, solver="sketch", sketch_size=4).fit(counts(40, 60)).components_  # noqa: B018


def test_variances_found_after_several_rounds_of_locking():
    X = with_singular_values(200, 0.3 ** np.arange(60))
    variances = PCA(22, solver="lanczos").fit(X).explained_variance_
    assert_allclose(np.sqrt(variances), np.sqrt(svd_pca(X)[0][:22]), 0, 1e-14 * variances[0] ** 0.5)
