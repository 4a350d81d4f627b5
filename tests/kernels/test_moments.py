"""The moments kernels, through the thinnest layer above them. CI repeats these for other CPUs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowdim.kernels.tile_sweeps import rounded_error
from lowdim.passes.moments import Method, gather_moments, plan_moments
from lowdim.passes.weights import Weights
from lowdim.sources import scan
from tests.reference import DTYPES, assert_covariance, covariance, layouts, sample


def moments_of(X, weights=None, **method):
    source, method = scan(X), Method(**method)
    return gather_moments(source, method, plan_moments(source, method), Weights(weights, len(X)))


def check(X, tol=1e-12, weights=None, **method):
    moments = moments_of(X, weights, **method)
    expected = covariance(X, weights)
    assert moments.count == len(X)
    assert_covariance(moments.scatter(moments.divisor(1)), expected, tol)
    mean = np.average(X.astype(float), axis=0, weights=weights)
    assert (abs(moments.mean() - mean) <= tol * (np.sqrt(expected.diagonal()) + abs(mean))).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_layout(dtype):
    for X in layouts(sample(1003, 71, dtype)).values():
        check(X)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i2"])
def test_float32_products(dtype):
    for X in layouts(sample(1003, 71, dtype)).values():
        check(X, 1e-6, single=True)


@pytest.mark.parametrize(("dtype", "tol"), [("f8", 1e-12), ("f4", 2e-6), ("u1", 1e-12)])
def test_widths_and_lengths_that_fit_no_vector(dtype, tol):
    for p in [*range(1, 36), 47, 48, 49, 63, 65, 97, 131]:
        for n in (2, 17, 239, 241, 962):
            X = sample(n, p, dtype, seed=p)
            check(X, tol, single=dtype == "f4")
            check(np.asfortranarray(X), tol, single=dtype == "f4")


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_bytes_are_exact_at_their_extremes(dtype):
    n, limits = 150_001, np.iinfo(dtype)
    X = np.full((n, 5), limits.max, dtype)
    X[:, 1], X[::2, 2], X[7, 3] = limits.min, limits.min, limits.max - 1
    wide = X.astype(object)
    exact = (n * (wide.T @ wide) - np.outer(wide.sum(axis=0), wide.sum(axis=0))) / n
    assert_covariance(moments_of(X).scatter(), exact.astype(float), 1e-15)


def test_any_byte_but_zero_is_true():
    flags = sample(999, 70, "u1") * (sample(999, 70) > 3)
    check(flags.view(bool))


def test_every_finite_float16_widens_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for row in values[np.isfinite(values)].reshape(-1, 1, 128):
        np.testing.assert_array_equal(moments_of(row).mean(), row[0])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("p", [3, 70])
def test_values_that_are_not_finite_are_found(dtype, value, p):
    for row in (0, 4999):
        X = sample(5000, p, dtype)
        X[row, 2] = value
        for method in ({}, {"single": dtype != "f8"}, {"row_by_row": True}):
            with pytest.raises(ValueError, match=f"row {row}, column 2"):
                moments_of(X, **method)


@pytest.mark.parametrize("p", [5, 70])
def test_outliers_drift_and_column_scales(p):
    X = sample(30_000, p) * np.logspace(-12, 12, p)
    X[0, 0] *= 1e6
    X[9000:9002, 1] *= 1e8
    X[:, 2] *= 1 + np.arange(len(X))
    X[:, 3] += 1e9 * X[:, 3].std()
    check(X)
    check(X.astype("f4"), 1e-5, single=True)


def test_float32_rounding_is_measured():
    X = sample(20_000, 70, "f4")
    moments = moments_of(X, single=True)
    error = abs(moments.diagonal() - covariance(X).diagonal() * (len(X) - 1))
    assert (error < moments.rounding()).all()
    assert (moments.rounding() < 1e-6 * moments.diagonal()).all()


@pytest.mark.parametrize("kind", ["normal", "two values", "heavy tails", "a spike", "scales"])
def test_16_bit_products_are_as_good_as_their_model(kind):
    X = np.random.default_rng(0).normal(size=(20_001, 70))
    X[:, 3] = 7
    X = {
        "two values": X > 1,
        "heavy tails": np.exp(2 * X),
        "a spike": X + 1e4 * (np.arange(len(X)) == 15_000)[:, None] * (np.arange(70) < 2),
        "scales": X * np.logspace(-15, 15, 70),
    }.get(kind, X).astype("f4")
    check(X, 5 * rounded_error(len(X)), single=True, rounded=True)
    X[-1, 5] = np.nan
    with pytest.raises(ValueError, match="row 20000, column 5"):
        moments_of(X, single=True, rounded=True)


@given(st.integers(3, 600), st.integers(1, 70), st.integers(0, 99), st.booleans())
def test_weights(n, p, seed, row_by_row):
    weights = np.random.default_rng(seed).exponential(size=n) ** 4 + 1
    weights[2::3] = 0
    check(sample(n, p, seed=seed) + 1e6, weights=weights, row_by_row=row_by_row)
