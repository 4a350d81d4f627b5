import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lowdim
from lowdim.linear_model.inference import infer
from tests.reference import DATA, needs_data, published


def problem(n, p, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p)) + 3
    return X, X[:, 0] + random.normal(size=n)


def standard_errors(X, y):
    rss = np.linalg.lstsq(X, y)[1]
    return np.sqrt(rss / (len(X) - X.shape[1])) * np.linalg.norm(np.linalg.pinv(X), axis=1)


@given(st.sampled_from([(9, 1), (20, 5), (3000, 40)]), st.booleans(), st.integers(0, 9))
def test_against_the_pseudoinverse(shape, intercept, seed):
    X, y = problem(*shape, seed)
    fit = infer(model := lowdim.LinearRegression(fit_intercept=intercept).fit(X, y))
    design = np.column_stack([X, np.ones(len(X))]) if intercept else X
    errors = [*fit.coef_se, fit.intercept_se][: design.shape[1]]
    assert_allclose(errors, standard_errors(design, y), rtol=1e-8)
    if intercept:
        assert_allclose(fit.r2, model.score(X, y))


def test_one_column_against_scipy():
    X, y = problem(12, 1)
    fit, line = infer(lowdim.LinearRegression().fit(X, y)), scipy.stats.linregress(X[:, 0], y)
    assert_allclose([fit.coef_p[0], fit.f_p], line.pvalue)
    assert_allclose(fit.adjusted_r2, 1 - (1 - line.rvalue**2) * 11 / 10)


def test_weights_count_as_repeats_for_each_target():
    (X, y), weights = problem(20, 3), np.arange(20) % 3
    both = infer(lowdim.LinearRegression().fit(X, np.column_stack([y**2, y]), weights))
    alone = infer(lowdim.LinearRegression().fit(X.repeat(weights, 0), y.repeat(weights)))
    assert_allclose([*both.coef_p[1], both.f[1]], [*alone.coef_p, alone.f])


def test_only_determined_coefficients_are_tested():
    X, y = problem(30, 3)
    fit = infer(lowdim.LinearRegression().fit(np.column_stack([X, X[:, 0], np.ones(30)]), y))
    expected = infer(lowdim.LinearRegression().fit(X, y))
    assert_allclose(fit.coef_t, [np.nan, *expected.coef_t[1:], np.nan, np.nan])
    assert_allclose(fit.f, expected.f)


def test_other_fits_have_no_tests():
    X, y = problem(30, 3)
    assert infer(lowdim.Ridge().fit(X, y)) is None
    assert infer(lowdim.RidgeCV([0]).fit(X, y)) is None
    assert infer(lowdim.LinearRegression().fit(X[:3], y[:3])) is None
    assert np.isnan(infer(lowdim.LinearRegression().partial_fit(X[:4], y[:4])).sigma)


@needs_data
@pytest.mark.parametrize(("name", "degree"), [("Longley", 1), ("Filip", 10), ("Wampler3", 5)])
def test_certified_answers(name, degree):
    table = np.loadtxt(DATA / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    X = table[:, 1:] ** np.arange(1, degree + 1)
    fit = infer(lowdim.LinearRegression().fit(X, table[:, 0]))
    certified = published(f"nist_{name}")["certified"]["values"]
    assert_allclose([fit.intercept_se, *fit.coef_se], certified["coef_sd"], rtol=1e-6)
    assert_allclose([fit.sigma, fit.r2], [certified["residual_sd"], certified["r2"]], rtol=1e-7)
