import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import lowdim


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_column_stats_leave_out_missing_values(form):
    rng = np.random.default_rng(0)
    X, weights = rng.poisson(0.5, (300, 37)).astype(float), rng.integers(0, 3, 300)
    X[:, 1] += 1e12
    X[0, 3], X[:, 2] = 1e9, 0.1
    X[rng.random(X.shape) < 0.1] = np.nan
    repeated = np.repeat(X, weights, axis=0)
    stats = lowdim.column_stats(form(X), sample_weight=weights)
    assert_allclose(stats.mean, np.nanmean(repeated, axis=0), 1e-13)
    assert_allclose(
        stats.variance, np.nanvar(repeated - np.nanmin(X, axis=0), axis=0, ddof=1), 1e-12
    )
    assert_array_equal(stats.weight, np.isfinite(repeated).sum(axis=0))


def test_a_column_with_no_values_has_no_mean():
    stats = lowdim.column_stats(np.array([[1, -1], [3, -1]]), missing_value=-1)
    assert_array_equal(stats, [[2, np.nan], [2, np.nan], [2, 0]])
