import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import lowdim
from lowdim import CorrelationFilter
from lowdim.selection import pairs
from tests.reference import centred, regression, sample


def assert_sound(model, X):
    """No two kept columns pass, and each dropped one names its closest kept one."""
    Z = centred(X)
    Z /= np.linalg.norm(Z, axis=0) + 1e-300
    sizes, kept = abs(Z.T @ Z) - np.eye(X.shape[1]), model.get_support(indices=True)
    assert sizes[np.ix_(kept, kept)].max() <= model.threshold + 1e-12
    assert list(model.dropped_for_) == list(np.flatnonzero(~model.support_))
    for dropped, partner in model.dropped_for_.items():
        assert model.support_[partner]
        assert sizes[dropped, partner] > max(model.threshold, sizes[dropped, kept].max() - 1e-4)


@given(st.integers(0, 10**6), st.sampled_from([5, 300]), st.floats(0, 1), st.booleans())
def test_the_result_is_sound_and_ignores_column_order(seed, n, threshold, standardise):
    rng, X = np.random.default_rng(seed), regression(n, 14, 0.9, seed)[0]
    X = centred(X) / X.std(axis=0) if standardise else X
    X[:, 3], X[:, 4], X[:, 5] = -X[:, 0], 0.1, X[:, 1]
    X[-2:, 5] = X[:-3:-1, 1]  # the same as column 1 until the last rows
    order = rng.permutation(14)
    model = CorrelationFilter(threshold).fit(X)
    assert_sound(model, X)
    assert_array_equal(
        CorrelationFilter(threshold).fit(X[:, order]).support_, model.support_[order]
    )


def test_a_sum_goes_and_its_terms_stay():
    u, v = np.random.default_rng(0).standard_normal((2, 500))
    frame = pd.DataFrame({"u": u, "v": v, "sum": u + v})
    for order in itertools.permutations(frame):
        model = CorrelationFilter(0.6).fit(frame[list(order)])
        assert set(model.get_feature_names_out()) == {"u", "v"}
    assert CorrelationFilter(0.6, keep="sum").fit(frame).dropped_for_ == {"u": "sum", "v": "sum"}
    assert CorrelationFilter(0.6, keep=["u", "sum"]).fit(frame).dropped_for_ == {"v": "sum"}


def test_of_twins_the_larger_variance_stays_and_then_the_first_name():
    a = np.arange(100.0)
    frame = pd.DataFrame({"metres": a, "mm": 1000 * a, "copy": 1000 * a})
    assert CorrelationFilter().fit(frame).dropped_for_ == {"metres": "copy", "mm": "copy"}


def test_a_correlation_equal_to_the_threshold_does_not_pass():
    X = np.array([[1, 1], [0, -1], [-1, 0]]) * 0.1 + 0.3
    assert CorrelationFilter(0.5).fit(X).support_.all()
    assert CorrelationFilter(0.5 - 1e-12).fit(X).support_.sum() == 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_close_calls_of_float32_products_are_settled_exactly(monkeypatch, dtype):
    monkeypatch.setattr(pairs, "_SINGLE_WORK", 0)
    X = sample(2000, 40, dtype)
    X[:, 9] = 0.1
    largest = np.sort(np.corrcoef(np.delete(X, 9, axis=1).T.astype(float)), axis=None)[-40]
    below, above = (CorrelationFilter(largest + step).fit(X) for step in (-1e-11, 1e-11))
    assert (len(below.dropped_for_), len(above.dropped_for_), below.n_passes_) == (1, 0, 2)
    assert CorrelationFilter().fit(np.delete(X, 9, axis=1)).n_passes_ == 1


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e5), (1, 1e12), (1e-30, 0), (1e30, 0)])
@pytest.mark.parametrize("quiet_rows", [0, 100])
def test_columns_that_float32_cannot_hold(monkeypatch, scale, offset, quiet_rows):
    monkeypatch.setattr(pairs, "_SINGLE_WORK", 0)
    X = regression(400, 20, 0.9)[0]
    X[:quiet_rows] = 0
    X[:, :6] = X[:, :6] * scale + offset
    assert_sound(CorrelationFilter(0.85).fit(X), X)


@pytest.mark.parametrize("form", ["file", "array", "sparse", "bytes"])
def test_panels_give_the_same_result_in_a_small_budget(tmp_path, form):
    X = regression(120, 900, 0.9)[0]
    X = (8 * X.clip(0)).astype("u1") if form == "bytes" else X * (X > 0) if form == "sparse" else X
    X[:, 1] = 7
    np.save(tmp_path / "X.npy", X)
    given = {"file": tmp_path / "X.npy", "sparse": scipy.sparse.csr_array(X)}.get(form, X)
    with lowdim.config(memory="10MiB"):
        model = CorrelationFilter(0.8, keep=[17]).fit(given)
    assert model.n_passes_ > 5
    assert model.dropped_for_ == CorrelationFilter(0.8, keep=[17]).fit(X).dropped_for_
    assert_sound(model, X)


def test_bad_input_is_refused():
    X = sample(10, 3)
    for threshold in (-0.1, 95, np.nan, "0.9"):
        with pytest.raises(ValueError, match="threshold must be from 0 to 1"):
            CorrelationFilter(threshold).fit(X)
    with pytest.raises(ValueError, match=r"keep has 'a'.*no names"):
        CorrelationFilter(keep=["a"]).fit(X)
    with pytest.raises(MemoryError, match="correlations of 100,000"), lowdim.config(memory="8MiB"):
        CorrelationFilter().fit(np.broadcast_to(1.0, (10, 100_000)))
    X[9, 2] = np.inf
    with pytest.raises(ValueError, match="infinity in X, row 9, column 2"):
        CorrelationFilter().fit(X)
