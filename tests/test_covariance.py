import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lowdim
from lowdim import StreamingCovariance
from tests.reference import DATA, assert_covariance, covariance, needs_data, published, sample

CORNERS = np.array([[2, 1], [2, -1], [-2, 1], [-2, -1]])


@pytest.mark.parametrize("X", [CORNERS.astype("f4") + 50_000, CORNERS + 1e9])
def test_offsets_do_not_cancel(X):
    np.testing.assert_allclose(StreamingCovariance().fit(X).variance_, [16 / 3, 4 / 3], 1e-15)
    np.testing.assert_allclose(lowdim.PCA().fit(X).explained_variance_, [16 / 3, 4 / 3], 1e-15)


def test_a_long_constant_column():
    stream = StreamingCovariance().fit(np.broadcast_to(np.float32(1), (2**25, 1)))
    assert (stream.mean_[0], stream.covariance_[0, 0], stream.n_samples_seen_) == (1, 0, 2**25)


@given(
    st.lists(st.sampled_from([0, 1, 1, 2, 59, 61, 300, 2000]), min_size=1, max_size=12),
    st.sampled_from([1, 5, 40]),
    st.sampled_from([None, 0.7, 300]),
    st.booleans(),
)
def test_any_split_and_merge_equals_one_fit(sizes, p, halflife, weighted):
    n = sum(sizes) + 3
    X, weights = sample(n, p) + 1e8, np.random.default_rng(0).uniform(1, 3, n) ** weighted
    fed, merged = StreamingCovariance(halflife=halflife), StreamingCovariance(halflife=halflife)
    for part in np.split(np.arange(n), np.cumsum(sizes)):
        options = {"sample_weight": weights[part]} if weighted else {}
        fed.partial_fit(X[part], **options)
        merged.merge(StreamingCovariance(halflife=halflife).fit(X[part], **options))
    ages = 0.5 ** (np.arange(n)[::-1] / (halflife or np.inf))
    expected = covariance(X, weights * ages, ddof=weights @ ages**2 / (weights @ ages))
    for stream in (fed, merged):
        assert stream.n_samples_seen_ == n
        assert_covariance(stream.covariance_, expected, 1e-11)


def test_halflife_matches_pandas_on_threads():
    X = sample(60_000, 12)
    with lowdim.config(threads=3):
        stream = StreamingCovariance(halflife=9000).fit(X)
    window = pd.DataFrame(X[:, :2]).ewm(halflife=9000)
    np.testing.assert_allclose(stream.covariance_[:2, :2], window.cov().to_numpy()[-2:], 1e-10)
    np.testing.assert_allclose(stream.mean_[:2], window.mean().to_numpy()[-1], 1e-10)


def test_many_single_rows():
    X, stream = sample(1000, 40), StreamingCovariance()
    for i, row in enumerate(X):
        stream.partial_fit(row)
        if i == 700:
            assert_covariance(stream.covariance_, covariance(X[:701]))
    assert_covariance(stream.covariance_, covariance(X))


def test_integer_weights_repeat_rows_and_zero_leaves_them_out():
    X, weights = sample(9000, 9), np.arange(9000) % 4
    expected = covariance(np.repeat(X, weights, axis=0))
    X[weights == 0] = np.nan
    assert_covariance(StreamingCovariance().fit(X, sample_weight=weights).covariance_, expected)


def test_merging_billions_of_rows():
    left, right = (StreamingCovariance().fit(CORNERS + shift) for shift in (0.0, 10.0))
    for _ in range(30):
        left.merge(left), right.merge(right)
    assert left.merge(right).n_samples_seen_ == 2**33
    np.testing.assert_allclose(
        left.covariance_, np.array([[29, 25], [25, 26]]) / (1 - 2.0**-33), 1e-14
    )


@pytest.mark.parametrize("step", [1, 25])
def test_a_sliding_window_forgets_a_spike_and_sees_a_constant(step):
    X, window = sample(1500, 4) + 1e6, 100
    X[[30, 400], 0], X[700:, 1] = 1e11, 0.1
    stream = StreamingCovariance().fit(X[:window])
    for start in range(0, len(X) - window, step):
        stream.partial_fit(X[start + window :][:step]).remove(X[start:][:step])
    assert_covariance(stream.covariance_[::2, ::2], covariance(X[-window:, ::2]), 1e-7)
    assert_covariance(stream.covariance_[2:, 2:], covariance(X[-window:, 2:]))
    assert not stream.covariance_[1].any()


@pytest.mark.parametrize("step", [1, 100, 1000])
def test_rows_first_summed_in_tiles_are_removed_exactly(step):
    X, stream = sample(1000, 40), StreamingCovariance()
    X[:, 0], X[0, :2] = 0, (1, 1e9)
    for start in range(0, len(X), step):
        stream.partial_fit(X[start : start + step])
    assert_covariance(stream.remove(X[0]).covariance_, covariance(X[1:]))


@pytest.mark.parametrize("row", [0, 50])
@pytest.mark.parametrize("spike", [1e15, 1e20, 9.97e36])
def test_a_spike_too_large_to_undo_is_refused(row, spike):
    X = sample(100, 2)
    X[row, 0] = spike
    with pytest.raises(ValueError, match="no reliable variance in column 0"):
        StreamingCovariance().fit(X).remove(X[row])


def test_removing_part_of_each_weight_is_right_or_refused():
    X = sample(3, 2)
    stream = StreamingCovariance().fit(X, sample_weight=3).remove(X[:2], sample_weight=1)
    assert_covariance(stream.covariance_, covariance(X, np.array([2, 2, 3])))
    with pytest.raises(ValueError, match="weight that it was added with"):
        stream.remove(X[2], sample_weight=1)


def test_weights_that_have_faded_away_are_an_error():
    stream = StreamingCovariance(halflife=5).fit(
        sample(8000, 1), sample_weight=np.arange(8000) < 99
    )
    with pytest.raises(ValueError, match="faded"):
        _ = stream.mean_


def test_removing_weighted_rows_down_to_none():
    X, weights = sample(9000, 9), np.random.default_rng(0).uniform(size=9000)
    stream = StreamingCovariance().fit(X, sample_weight=weights)
    stream.remove(X[:6000], sample_weight=weights[:6000])
    assert_covariance(stream.covariance_, covariance(X[6000:], weights[6000:]))
    assert stream.remove(X[6000:], sample_weight=weights[6000:]).n_samples_seen_ == 0
    assert_covariance(stream.partial_fit(X[:9]).covariance_, covariance(X[:9]))


def test_a_removal_that_would_be_wrong_is_refused():
    X = sample(200_000, 9)
    X[0, 4] = 1e12
    stream = StreamingCovariance().fit(X)
    with pytest.raises(ValueError, match="no reliable variance in column 4"):
        stream.remove(X[0])
    with pytest.raises(ValueError, match="never added"):
        StreamingCovariance().fit(X[1:9]).remove(X[0])
    with pytest.raises(ValueError, match="cannot remove 9 rows"):
        StreamingCovariance().fit(X[1:9]).remove(X[:9])
    with pytest.raises(ValueError, match="halflife"):
        StreamingCovariance(halflife=5).fit(X).remove(X[0])
    assert_covariance(stream.covariance_, covariance(X))


@pytest.mark.parametrize("rows", [1, 10, 100_000])
def test_a_failed_update_changes_nothing(rows):
    stream = StreamingCovariance().fit(sample(50, 6)).partial_fit(np.ones(6))
    before, bad = copy.copy(stream), sample(rows, 6)
    for value, message in [(np.nan, f"NaN in X, row {rows - 1}, column 5"), (1e200, "overflow")]:
        bad[-1, 5] = value
        with pytest.raises(ValueError, match=message):
            stream.partial_fit(bad)
    with pytest.raises(ValueError, match="X has 5 features"):
        stream.partial_fit(bad[:, :5])
    with pytest.raises(ValueError, match="not negative"):
        stream.partial_fit(sample(rows, 6), sample_weight=-np.ones(rows))
    with pytest.raises(ValueError, match="one for each row"):
        stream.partial_fit(sample(rows, 6), sample_weight=np.ones(rows + 1))
    assert stream.n_samples_seen_ == 51
    np.testing.assert_array_equal(stream.covariance_, before.covariance_)


def test_copies_are_independent():
    X = sample(20, 3)
    stream = StreamingCovariance().fit(X[:10]).partial_fit(X[10])
    copies = [copy.copy(stream), pickle.loads(pickle.dumps(stream))]
    for twin in copies:
        twin.partial_fit(X[11])
    stream.partial_fit(X[19])
    for twin in copies:
        assert_covariance(twin.covariance_, covariance(X[:12]))


def test_correlation():
    X = np.column_stack([sample(99, 3), np.full(99, 0.1)])
    expected = np.eye(4)
    expected[:3, :3] = np.corrcoef(X[:, :3].T)
    np.testing.assert_allclose(StreamingCovariance().fit(X).correlation_, expected, atol=1e-14)


def test_too_little_data_says_so():
    with pytest.raises(ValueError, match="not fitted"):
        _ = StreamingCovariance().mean_
    with pytest.raises(ValueError, match="ddof=0"):
        _ = StreamingCovariance().fit(CORNERS, sample_weight=0.25).covariance_


@needs_data
@pytest.mark.parametrize("name", ["NumAcc1", "NumAcc2", "NumAcc3", "NumAcc4", "Mavro", "Michelso"])
def test_nist_univariate(name):
    y = np.loadtxt(DATA / "nist" / f"{name}.csv", skiprows=1, ndmin=2)
    certified = published(f"nist_{name}")["certified"]
    # Decimal input loses digits on its way to float64, for NumPy as for us.
    tol = 10 ** (0.1 - certified["check"]["digits_numpy_sd"])
    stream, pca = StreamingCovariance().fit(y), lowdim.PCA().fit(y)
    for mean, variance in [(stream.mean_, stream.variance_), (pca.mean_, pca.explained_variance_)]:
        np.testing.assert_allclose(mean, certified["values"]["mean"], 1e-15)
        np.testing.assert_allclose(np.sqrt(variance), certified["values"]["sd"], tol)
