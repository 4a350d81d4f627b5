"""Narrow and column-major rows, which go through column tiles and scratch that is kept."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.passes import moments
from tests.reference import assert_covariance, covariance, layouts, sample


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("p", "k"), [(1, 1), (3, 3), (7, 4), (15, 1), (20, 5), (37, 12)])
def test_scores_fill_their_output_and_nothing_beside_it(dtype, p, k):
    for n in 64, 515:
        X = sample(n, p, dtype)
        pca = lowdim.PCA(k).fit(X)
        expected = (X - pca.mean_) @ pca.components_.T
        for rows in layouts(X).values():
            spoilt = rows.copy(order="K")
            spoilt[-1, -1] = np.nan
            with pytest.raises(ValueError, match=f"row {n - 1}, column {p - 1}"):
                pca.transform(spoilt)
            padded = np.full((n + 32, k), 7, dtype)
            pca.transform(rows, out=padded[16:-16])
            assert_allclose(padded[16:-16], expected, atol=1e-5 * abs(expected).max())
            assert_array_equal(padded[np.r_[:16, -16:0]], 7)


@pytest.mark.parametrize("p", [1, 5, 15, 16, 35])
def test_a_weight_of_zero_hides_a_nan(p):
    X, weights = sample(1027, p), np.arange(1027) % 3 * 0.7
    expected = covariance(X, weights)
    X[weights == 0] = np.nan
    for rows in layouts(X).values():
        found = lowdim.StreamingCovariance().fit(rows, sample_weight=weights).covariance_
        assert_covariance(found, expected, 1e-12)


def outcome(seed):
    rng = np.random.default_rng(seed)
    X = sample(rng.integers(200, 1200), [3, 15, 40][seed % 3], seed=seed)
    X = np.asarray(X * 10.0 ** rng.integers(-99, 99), order=rng.choice(["C", "F"]))
    X[-1, -1] = rng.choice([0, 0, 0, np.nan, 1e300])
    weights = rng.random(len(X)) if seed % 2 else None
    try:
        return lowdim.StreamingCovariance().fit(X, sample_weight=weights).covariance_.tobytes()
    except ValueError as error:
        return str(error)


def test_no_result_depends_on_an_earlier_or_a_concurrent_one():
    expected = []
    for seed in range(90):
        moments._idle_scratch.clear()
        expected.append(outcome(seed))
    assert list(map(outcome, range(90))) == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, range(90))) == expected
