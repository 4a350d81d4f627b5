import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import KFold

import lowdim
from lowdim import PCR, LinearRegression, Ridge, RidgeCV
from tests.reference import (
    DATA,
    centred,
    needs_data,
    published,
    regression,
    ridge,
    svd_pca,
    table,
    with_singular_values,
)

POLYNOMIALS = {"Filip": 10, "Pontius": 2, "Norris": 1, "NoInt1": 1, "NoInt2": 1}
POLYNOMIALS |= {f"Wampler{i}": 5 for i in range(1, 6)}


def check(model, expected, tol=1e-9):
    assert_allclose(model.coef_, expected[0], tol, tol)
    assert_allclose(model.intercept_, expected[1], tol, tol)


@settings(max_examples=200)
@given(
    st.sampled_from([(3, 1), (4, 3), (12, 40), (40, 12), (4000, 40)]),
    st.sampled_from([0, 1e-3, 10]),
    st.sets(
        st.sampled_from(["weights", "targets", "sparse", "copies", "intercept", "standardize"])
    ),
    st.integers(0, 99),
)
def test_against_lstsq(shape, alpha, extras, seed):
    (X, y), rng = regression(*shape, seed=seed), np.random.default_rng(seed)
    weights = np.r_[1, 2, rng.integers(0, 4, len(X) - 2)] * 0.7 if "weights" in extras else None
    y = np.column_stack([y, X[:, 0] ** 2]) if "targets" in extras else y
    if "copies" in extras and shape[1] > 3:
        X[:, 1], X[:, 2] = X[:, 0], X[:, 0] + X[:, 3]
    flags = "intercept" in extras, "standardize" in extras
    model = Ridge(alpha, fit_intercept=flags[0], standardize=flags[1])
    model.fit(scipy.sparse.csr_array(X) if "sparse" in extras else X, y, weights)
    check(model, ridge(X, y, alpha, weights, *flags))


@pytest.mark.parametrize(("n", "dtype"), [(5, "f8"), (50, "f8"), (50, "f4"), (200_000, "f8")])
def test_dependent_columns_give_the_least_norm_and_the_rank(n, dtype):
    a, b, c = np.random.default_rng(0).normal(3, 1, (3, n)).astype(dtype)
    X = np.column_stack([a, b, a, a + b, np.full(n, 0.1, dtype), c])
    model = LinearRegression().fit(X, 5 * a + c + 1.0)
    assert model.rank_ == 3
    tol = 100 * np.finfo(dtype).eps
    assert_allclose(model.coef_, [2, -1, 2, 1, 0, 1], tol, tol)
    assert abs(model.intercept_ - 1) <= tol * X.mean(axis=0).sum()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("n", [50, 2000])
def test_a_faint_penalty_shares_equally_between_identical_columns(n, standardize):
    X, y = regression(n, 3)
    expected = LinearRegression().fit(X, y)
    halves = expected.coef_[[0, 1, 2, 0]] / [2, 1, 1, 2]
    for weight in 10.0 ** np.arange(14, 34, 2):
        model = Ridge(standardize=standardize).fit(X[:, [0, 1, 2, 0]], y, np.full(n, weight))
        assert_allclose(model.coef_, halves, rtol=1e-11)
        assert_allclose(model.intercept_, expected.intercept_, atol=1e-11)


@pytest.mark.parametrize(("dtype", "size"), [("f8", 1e8), ("f8", 1e12), ("f4", 1e8)])
@pytest.mark.parametrize("shape", [(40, 100), (60, 30)])
def test_one_huge_column(shape, dtype, size):
    X, y = regression(*shape)
    X[:, 7] *= size
    X = X.astype(dtype)
    # So large a column is as good as unpenalised, as it is at this size already.
    tame = X.astype(float) * np.where(np.arange(shape[1]) == 7, 1e5 / size, 1)
    for model in (Ridge(), LinearRegression(), RidgeCV(), PCR(29)):
        expected = clone(model).fit(tame, y)
        assert_allclose(model.fit(X, y).predict(X), expected.predict(tame), atol=1e-6)
        assert_allclose(getattr(model, "cv_mean_", 0), getattr(expected, "cv_mean_", 0), 1e-6)
    assert_allclose(
        Ridge().fit(X, y).predict(X), tame @ ridge(tame, y, 1)[0] + ridge(tame, y, 1)[1], atol=1e-6
    )


@pytest.mark.parametrize(("dtype", "size"), [("f2", 30), ("f4", 1e5), ("f8", 1e9)])
def test_a_dependence_among_large_columns_leaves_small_ones_alone(dtype, size):
    Z = np.random.default_rng(0).normal(size=(60, 3))
    X = (Z[:, [0, 1, 2, 0]] * [size, 1 / size, 1, 3 * size]).astype(dtype)
    model = LinearRegression().fit(X, Z.sum(axis=1))
    assert model.rank_ == 3
    assert_allclose(model.coef_, [0.1 / size, size, 1, 0.3 / size], 1e-3)


def test_wide_columns_too_unlike_for_float64_are_refused():
    X, y = regression(40, 100)
    X[:, 7] *= 1e30
    with pytest.raises(ValueError, match="Rescale"):
        Ridge().fit(X, y)


def test_rows_of_weight_zero_do_not_count_in_the_standard_error():
    (X, y), kept = regression(60, 5), np.arange(60) % 2
    assert_allclose(RidgeCV().fit(X, y, kept).cv_se_, RidgeCV().fit(X[1::2], y[1::2]).cv_se_)


def test_a_long_ill_conditioned_file_takes_a_second_pass(tmp_path):
    x = np.arange(200_000) % 1000 + 1000.0
    np.save(
        tmp_path / "Xy.npy",
        np.column_stack([x, x**2, x**3, x**4, 1 + x + x**2 + x**3 + x**4, x % 7]),
    )
    model = LinearRegression().fit(tmp_path / "Xy.npy", 4)
    check(model, ([1, 1, 1, 1, 0], 1), 1e-10)
    assert model.n_passes_ == 2


@needs_data
@pytest.mark.parametrize("name", [*POLYNOMIALS, "Longley"])
@pytest.mark.parametrize("form", ["array", "file", "stream"])
def test_nist_within_a_digit_of_householder_qr(tmp_path, name, form):
    values = np.loadtxt(DATA / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    y, X = values[:, 0], values[:, 1:] ** np.arange(1, POLYNOMIALS.get(name, 1) + 1)
    model = LinearRegression(fit_intercept="NoInt" not in name)
    np.save(tmp_path / "X.npy", X), np.save(tmp_path / "y.npy", y)
    if form == "stream":
        model.partial_fit(X[:2], y[:2]).partial_fit(X[2:], y[2:])
    else:
        model.fit(*((X, y) if form == "array" else (tmp_path / "X.npy", tmp_path / "y.npy")))
    certified = published(f"nist_{name}")["certified"]
    found = [model.intercept_] * model.fit_intercept + list(model.coef_)
    assert_allclose(found, certified["values"]["coef"], 10 ** (1 - certified["check"]["digits_qr"]))


def refit_errors(X, y, splits, fit, weights):
    errors = []
    for train, test in splits:
        coef, intercept = fit(X[train], y[train], weights[train])
        squares = (X[test] @ coef.T + intercept - y[test]).reshape(len(test), -1) ** 2
        errors.append(np.average(squares.mean(axis=1), weights=weights[test]))
    return np.array(errors)


@pytest.mark.parametrize("shape", [(40, 10), (10, 40), (11, 10)])
@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("cv", [None, 3])
def test_ridge_cv_matches_explicit_refits(shape, noise, intercept, cv):
    (X, y), alphas = regression(*shape, noise=noise), [0, 1e-15, 1e-3, 1]
    y, weights = np.column_stack([y, X[:, 0]]), np.linspace(1, 1 + 2 * noise, len(X))
    model = RidgeCV(alphas, cv=cv, fit_intercept=intercept).fit(X, y, weights)
    splits = list(KFold(cv or len(X)).split(X))
    for alpha, mean in zip(alphas, model.cv_mean_, strict=True):
        errors = refit_errors(
            X, y, splits, lambda X, y, w, a=alpha: ridge(X, y, a, w, intercept), weights
        )
        assert_allclose(mean, np.average(errors, weights=None if cv else weights), 1e-6, 1e-24)
    assert model.best_score_ == -model.cv_mean_.min()
    check(model, ridge(X, y, model.alpha_, weights, intercept))


def test_a_nan_never_wins():
    X, y = regression(30, 4)
    X[:, 0] = np.arange(30) == 7  # row 7 fits itself
    model = RidgeCV([0, 1]).fit(X, y)
    assert np.isnan(model.cv_mean_[0])
    assert model.alpha_ == 1


def test_errors_of_a_long_near_perfect_fit_do_not_cancel():
    X, y = regression(50_000, 10, noise=1e-10)
    model = RidgeCV([1e-9], cv=2).fit(X, y)
    assert_allclose(model.mse_path_, 1e-20, 0.05)


def pcr(X, y, k):
    scale = X.std(axis=0)
    axes = svd_pca(X / scale)[1][:k] / scale
    coef, intercept = ridge(X @ axes.T, y, 0)
    return coef @ axes, intercept


def test_pcr_on_few_of_many_columns():
    X, y = regression(500, 340)
    X += X[:, :3] @ X[:3]  # so that Lanczos finds these at once
    check(PCR(3, standardize=True).fit(X, y), pcr(X, y, 3))


@pytest.mark.parametrize("shape", [(60, 9), (15, 50)])
def test_pcr(shape):
    X, y = regression(*shape)
    check(PCR(4, standardize=True).fit(X, y), pcr(X, y, 4))
    model = PCR(standardize=True, cv=3, max_components=6).fit(X, y)
    for k, errors in enumerate(model.mse_path_, start=1):
        expected = refit_errors(
            X, y, KFold(3).split(X), lambda X, y, _, k=k: pcr(X, y, k), np.ones(len(X))
        )
        assert_allclose(errors, expected)
    assert model.n_components_ == model.cv_mean_.argmin() + 1
    check(model, pcr(X, y, model.n_components_))


@pytest.mark.parametrize("order", "CF")
def test_a_wide_file_goes_by_slabs(tmp_path, order):
    X, y = regression(20, 9000)
    np.save(tmp_path / "X.npy", np.asarray(X, order=order))
    with lowdim.config(memory="3MiB"):
        model = RidgeCV(standardize=True).fit(tmp_path / "X.npy", y)
    expected = RidgeCV(standardize=True).fit(X, y)
    check(model, (expected.coef_, expected.intercept_))
    assert model.n_passes_ == 2


def columns(rows, *left_out):
    return np.column_stack([rows[name] for name in rows.dtype.names if name not in left_out])


@needs_data
def test_prostate():
    rows, answers = table("prostate.csv"), published("prostate")
    X, y, train = columns(rows, "lpsa", "train"), rows["lpsa"], rows["train"] == 1
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    model, answer = LinearRegression().fit(X[train], y[train]), answers["ls"]["values"]
    check(model, (answer["coef"], answer["intercept"]), 5e-4)
    assert_allclose(
        np.mean((model.predict(X[~train]) - y[~train]) ** 2), answer["test_error"], atol=5e-4
    )
    model = Ridge(answers["ridge"]["check"]["lambda_inferred"], fit_intercept=False)
    model.fit(X[train], y[train] - y[train].mean())
    assert_allclose(model.coef_, answers["ridge"]["values"]["coef"], atol=5e-4)
    assert_allclose(
        PCR(7).fit(X[train], y[train]).coef_, answers["pcr"]["values"]["coef"], atol=0.012
    )


@needs_data
def test_hitters():
    rows, answers = table("hitters.csv"), published("hitters")
    X, y, answer = columns(rows, "Salary"), rows["Salary"], answers["ridge"]["values"]
    model = Ridge(len(X) * answer["alpha"], standardize=True).fit(X, y)
    assert_allclose(model.coef_ * X.std(axis=0), answer["coef"], atol=1e-6)
    percent = answers["pcr_cumulative_percent_variance"]["values"]
    for k in (1, 5, 19):
        model = PCR(k, standardize=True).fit(X, y)
        found = model.explained_variance_ratio_.sum(), model.score(X, y)
        assert_allclose(
            np.multiply(found, 100), [percent["x"][k - 1], percent["y"][k - 1]], atol=5e-3
        )


@needs_data
def test_longley_and_gasoline():
    rows, answer = (
        table("longley_r.csv"),
        published("longley_r")["lm_ridge"]["values"]["coef_at_lambda_0"],
    )
    model = Ridge(0, standardize=True).fit(columns(rows, "GNP.deflator"), rows["GNP.deflator"])
    assert_allclose([model.intercept_, *model.coef_], list(answer.values()), 1e-11, 2e-8)
    rows, percent = (
        table("gasoline.csv"),
        published("gasoline")["pcr_cumulative_percent_variance"]["values"],
    )
    X, y = columns(rows, "octane"), rows["octane"]
    assert_allclose(
        [100 * PCR(k).fit(X, y).score(X, y) for k in range(1, 11)], percent["y"], atol=1e-4
    )


@pytest.mark.parametrize("offset", [0, 1e6])
def test_many_ill_conditioned_columns_are_refined_against_the_rows(offset):
    rng = np.random.default_rng(0)
    X = with_singular_values(900, np.logspace(0, -4, 60)) + offset
    y, weights = centred(X) @ rng.normal(size=60) + 1e-3 * rng.normal(size=900), np.arange(900) % 3
    model = lowdim.LinearRegression().fit(X, y, weights)
    rows, targets = (centred(np.repeat(part, weights, axis=0)) for part in (X, y))
    assert_allclose(model.coef_, np.linalg.lstsq(rows, targets)[0], atol=1e-10)
    assert model.n_passes_ <= 3
