"""Missing values, files of whole columns, and one-shot streams."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import lowdim
from benchmarks.workloads import genotypes

MODELS = [
    lambda **how: lowdim.LinearRegression(**how),
    lambda **how: lowdim.RidgeCV(**how),
    lambda **how: lowdim.PCR(3, **how),
    lambda **how: lowdim.LassoCV(alphas=6, eps=0.2, cv=3, **how),
]


def problem(n, p):
    X = genotypes(n, p, 3, 0.05, missing=0.05)
    holes = np.where(X < 0, np.nan, X)
    whole = np.where(X < 0, np.nanmean(holes, axis=0), X)
    return X, holes, whole, whole[:, :4] @ [1, -2, 3, 1] + np.random.default_rng(0).normal(size=n)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("shape", [(200, 9), (60, 1100)])
def test_missing_values_stand_for_their_columns_means(tmp_path, make, shape):
    X, holes, whole, y = problem(*shape)
    np.save(tmp_path / "columns.npy", np.asfortranarray(X))
    expected = make().fit(whole, y)
    for data, code in [
        (holes, None),
        (scipy.sparse.csr_array(holes), None),
        (X, -1),
        (tmp_path / "columns.npy", -1),
    ]:
        make(missing="mean", missing_value=code).fit(data, y).save(tmp_path / "model.npz")
        model = lowdim.load(tmp_path / "model.npz")
        assert_allclose(model.coef_, expected.coef_, atol=1e-5)
        assert_allclose(model.predict(data), expected.predict(whole), atol=1e-5)
        assert model.score(data, y) == pytest.approx(expected.score(whole, y), abs=1e-6)


def test_a_missing_target_is_still_an_error():
    _, holes, whole, y = problem(200, 9)
    table = np.column_stack([holes, y])
    model = lowdim.Ridge(missing="mean").fit(table, -1)
    assert_allclose(model.coef_, lowdim.Ridge().fit(whole, y).coef_)
    assert not hasattr(model, "partial_fit")
    table[5, -1] = np.nan
    with pytest.raises(ValueError, match="NaN in X, row 5, column 9"):
        model.fit(table, -1)


def test_a_file_of_whole_columns_is_read_in_slabs(tmp_path):
    _, _, X, y = problem(90, 1500)
    X, weights = X + 1e6, np.arange(90) % 3
    model = lowdim.ElasticNetCV(alphas=8, eps=0.1, cv=3, standardize=True)
    expected = model.fit(X, y, weights).coef_, model.mse_path_
    X[0, 7] = np.nan  # in a row of weight 0
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    model.fit(tmp_path / "X.npy", y, weights)
    assert_allclose(model.coef_, expected[0], atol=1e-7)
    assert_allclose(model.mse_path_, expected[1], 1e-6)
    for job in (lambda path: model.fit(path, y), lowdim.PCA(2).fit(X[1:]).transform):
        with pytest.raises(ValueError, match=r"NaN in .*X.npy, row 0, column 7"):
            job(tmp_path / "X.npy")


def test_a_bed_files_own_code_is_filled_or_refused(tmp_path):
    bed_reader = pytest.importorskip("bed_reader")
    X, holes, whole, y = problem(70, 1200)
    bed_reader.to_bed(path := tmp_path / "X.bed", holes)
    row, column = np.argwhere(X[:, :1] < 0)[0]
    for job in (lowdim.PCA(2).fit, lambda data: lowdim.Lasso().fit(data, y)):
        with pytest.raises(ValueError, match=r"missing value in .*X.bed, row .*missing='mean'"):
            job(path)
    with pytest.raises(ValueError, match=f"row {row}, column 'sid{column + 1}'"):
        lowdim.StreamingCovariance().fit(lowdim.scan(path, columns=[0]))
    scores = lowdim.PCA(2, missing="mean").fit_transform(path)
    assert_allclose(scores, lowdim.PCA(2).fit_transform(whole), atol=1e-3)
    lasso = lowdim.Lasso(0.3, missing="mean").fit(path, y)
    assert_allclose(lasso.predict(path), lowdim.Lasso(0.3).fit(whole, y).predict(whole), atol=1e-5)


def test_an_iterator_of_blocks():
    _, _, X, y = problem(200, 9)
    expected = lowdim.Ridge().fit(X, y).coef_
    assert_allclose(lowdim.Ridge().fit(iter(np.split(X, 4)), y).coef_, expected)
    assert_allclose(lowdim.Ridge().fit(iter(np.split(np.c_[y, X], 4)), 0).coef_, expected)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        lowdim.Ridge().fit(iter(np.split(X, 4)), np.r_[y, 0])
    with pytest.raises(TypeError, match="can be read only once"):
        lowdim.Ridge(missing="mean").fit(iter([X]), y)


@pytest.mark.parametrize("shape", [(300, 3), (40, 60)])
def test_filled_indicator_columns_stay_dependent(shape):
    rng, (n, p) = np.random.default_rng(0), shape
    X, y = np.eye(p, dtype=np.int8)[rng.integers(0, p, n)], rng.standard_normal(n)
    X[:9] = -1
    model = lowdim.LinearRegression(missing="mean", missing_value=-1).fit(X, y)
    whole = np.where(X < 0, X[9:].mean(axis=0), X)
    coef, _, rank, _ = np.linalg.lstsq(whole - whole.mean(axis=0), y - y.mean(), rcond=1e-12)
    assert model.rank_ == rank
    assert_allclose(model.coef_, coef, atol=1e-10)


@pytest.mark.parametrize("weight", [1e-60, 1e30, 1e100])
def test_the_size_of_the_weights_does_not_matter(weight):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((50, 4)) + 3, rng.standard_normal(50)
    model = lowdim.LinearRegression().fit(X, y, np.full(50, weight))
    assert_allclose(model.coef_, np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0], 1e-11)


def test_an_iterator_of_blocks_with_targets_in_a_file(tmp_path):
    X = np.random.default_rng(0).standard_normal((60, 3))
    np.save(path := tmp_path / "y.npy", X @ [1, 2, 3])
    for y in (path, str(path)):
        model = lowdim.LinearRegression().fit(iter([X[:0], X[:25], X[25:]]), y)
        assert_allclose(model.coef_, [1, 2, 3])
    with pytest.raises(ValueError, match="X has at least 120 and y 60"):
        model.fit(iter([X, X, X]), path)
