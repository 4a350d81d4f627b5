import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lowdim
from lowdim import kernels
from tests.reference import duality_gap, regression, ridge


@given(
    st.integers(2, 60),
    st.integers(1, 70),
    st.sampled_from([0.01, 0.3]),
    st.sampled_from([0.5, 1.0]),
)
def test_both_forms_meet_the_gap(n, p, alpha, l1_ratio):
    X, y = regression(n, p)
    X.flags.writeable = False
    on_gram = kernels.elastic_net_gram(X.T @ X / n, X.T @ y / n, y @ y / n, alpha, l1_ratio)
    for coef, gap, _, converged in (kernels.elastic_net(X, y, alpha, l1_ratio), on_gram):
        assert converged
        assert gap <= 1e-7 * (y @ y / n)
        assert duality_gap(X, y, coef, alpha, l1_ratio) < 2e-7


def test_a_workspace_serves_another_matrix_and_keeps_a_warm_start():
    work, coef = kernels.elastic_net_gram_workspace(9), np.zeros(9)
    for seed in range(4):
        X, y = regression(30, 9, seed=seed)
        assert kernels.elastic_net_gram_into(
            X.T @ X / 30, X.T @ y / 30, y @ y / 30, coef, work, 0.1
        )[2]
        assert duality_gap(X, y, coef, 0.1) < 1e-12


@pytest.mark.parametrize("p", [14, 15, 16, 40])
@pytest.mark.parametrize("order", "CF")
def test_targets_beside_the_rows(p, order):
    X, _ = regression(30_000, p)
    X, y = np.asarray(X, "f4", order), X[:, :2] ** 2 + 1e6
    assert_allclose(lowdim.Ridge().fit(X, y).coef_, ridge(X.astype(float), y, 1)[0], atol=1e-10)


def test_bad_arguments():
    X, y = regression(9, 3)
    for args in [(X, y[1:], 0.1), (X, y, -0.1), (X * np.nan, y, 0.1), (X, y * np.inf, 0.1)]:
        with pytest.raises(ValueError, match="elastic_net"):
            kernels.elastic_net(*args)
    with pytest.raises(ValueError, match="p x p"):
        kernels.elastic_net_gram(X, y, 1.0, 0.1)


@pytest.mark.parametrize("p", [1, 7, 8, 19])
def test_elimination(p):
    X, y = regression(50, p)
    assert_allclose(lowdim.Ridge(0.5).fit(X, y).coef_, ridge(X, y, 0.5)[0], 1e-10)
