"""Dask arrays and frames, on Dask's own threads."""

import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.sources.dask_shards import DaskShard
from tests.reference import assert_covariance, covariance, sample
from tests.scale.models import TALL, WEIGHTS, WIDE, WIDE_X, WIDE_Y, X, Y, answer, name

UNEVEN = da.from_array(X, ((1, 2999, 0, 3000), (5, 7)))


def counted(array, calls):
    def note(chunk):
        calls.append(threading.get_ident())
        return chunk

    return array.map_blocks(note, meta=array._meta, name=f"counted-{id(calls)}")


def frame_of(rows):
    frame = pd.DataFrame(rows, columns=list("abcdefghijkl"), index=np.arange(len(rows)) + 10)
    return frame.assign(b=frame.b.astype("f4"), c=frame.c.round().astype("Int64"))


def test_a_small_array_is_fetched_once(monkeypatch):
    monkeypatch.undo()
    calls, expected = [], lowdim.Ridge().fit(X, Y).coef_
    for array in UNEVEN, UNEVEN.persist(), counted(UNEVEN, calls):
        model = lowdim.RidgeCV([1.0]).fit(array, da.from_array(Y, 700))
        assert model.n_passes_ > 1
        assert_allclose(model.coef_, expected)
    assert len(calls) == UNEVEN.npartitions


def test_a_small_array_must_be_what_it_claims(monkeypatch):
    monkeypatch.undo()
    for change, meta, message in [
        (lambda chunk: chunk[1:], X[:0], "should have shape"),
        (lambda chunk: chunk[:, 1:], X[:0], "should have shape"),
        (np.abs, np.empty((0, 0), "i8"), "claims to hold int64"),
    ]:
        lazy = da.from_array(X[:60], (30, -1)).map_blocks(change, meta=meta)
        for array in lazy, lazy.persist():
            with pytest.raises(ValueError, match=message):
                lowdim.PCA().fit(array)


@pytest.mark.parametrize("case", TALL, ids=name)
def test_tall_fits_equal_those_of_arrays(case):
    assert_allclose(answer(case, UNEVEN, da.from_array(Y, 700)), answer(case, X, Y), atol=1e-10)


@pytest.mark.parametrize("case", WIDE, ids=name)
def test_wide_fits_equal_those_of_arrays(case):
    lazy = da.from_array(WIDE_X, (25, 150)), da.from_array(WIDE_Y, 40)
    assert_allclose(answer(case, *lazy), answer(case, WIDE_X, WIDE_Y), atol=1e-8)


@pytest.mark.parametrize("model", [lowdim.Ridge(), lowdim.LinearRegression(), lowdim.PCR(3)])
def test_wide_least_squares_fetches_no_rows(monkeypatch, model):
    rows = WIDE_X.copy()
    rows[1] = rows[2]  # which takes a QR factorisation, unless there is a penalty
    monkeypatch.delattr("lowdim.sources.dask_shards.DaskShard._fetch")
    found = answer(
        (model, "coef_"), da.from_array(rows, (25, 150)), WIDE_Y, sample_weight=WEIGHTS[:60]
    )
    assert_allclose(found, model.fit(rows, WIDE_Y, WEIGHTS[:60]).coef_, atol=1e-10)


def test_a_wide_filter_fetches_only_a_few_rows(monkeypatch):
    fetched, fetch = [], DaskShard._fetch
    monkeypatch.setattr(DaskShard, "_fetch", lambda *a: fetched.extend(a[1]) or fetch(*a))
    rows = sample(100, 1600)
    rows[:, 5] = rows[:, 1500]
    model = lowdim.CorrelationFilter().fit(da.from_array(rows, (50, 800)))
    assert model.dropped_for_ == {1500: 5}
    assert sum(map(len, fetched)) <= 67


def test_working_sets_that_are_kept_as_columns(monkeypatch):
    monkeypatch.setattr("lowdim.linear_model.dense_design.gram_bytes", lambda size: 2**20 * size)
    case = lowdim.ElasticNet(0.05, l1_ratio=0.02, tol=1e-10), "coef_"
    found = answer(case, da.from_array(WIDE_X, (25, 400)), WIDE_Y)
    assert_allclose(found, answer(case, WIDE_X, WIDE_Y), atol=1e-5)


@pytest.mark.parametrize("solver", ["covariance", "gram", "lanczos", "sketch"])
def test_some_columns_with_gaps_and_weights(solver):
    rows, weights = WIDE_X.copy(), WEIGHTS[:60]
    rows[::7, ::5] = np.nan
    pca = lowdim.PCA(2, solver=solver, missing="mean", standardize=solver != "sketch")
    for columns in (np.arange(3, 400, 2), np.arange(399, 0, -2)):
        lazy = lowdim.scan(da.from_array(rows, (25, 150)), columns=columns)
        found = pca.fit(lazy, sample_weight=da.from_array(weights, 40)).explained_variance_
        assert_allclose(found, pca.fit(rows[:, columns], sample_weight=weights).explained_variance_)


def cuts(total):
    edges = st.lists(st.integers(0, total), max_size=4)
    return edges.map(lambda e: tuple(np.diff([0, *sorted(e), total]).tolist()))


@settings(max_examples=15)
@given(cuts(50), cuts(6), cuts(50), st.sampled_from([None, [4, 1], slice(1, 5)]))
def test_any_chunks(rows, columns, weight_chunks, chosen):
    values, weights = sample(50, 6), np.arange(50) % 3
    source = lowdim.scan(da.from_array(values, (rows, columns)), columns=chosen)
    values = values[:, chosen or slice(None)]
    lazy_weights = da.from_array(weights, (weight_chunks,))
    found = lowdim.StreamingCovariance().fit(source, sample_weight=lazy_weights)
    assert_covariance(found.covariance_, covariance(values, weights))
    assert_array_equal(source.read(3, 40), values[3:43])
    assert_array_equal(np.vstack([rows for _, rows in source.blocks(1, every=9)]), values[::9])


def test_chunks_of_unknown_length():
    kept = X[:, 0] > 0
    lazy = UNEVEN[UNEVEN[:, 0] > 0]
    pca = lowdim.PCA(3).fit(lazy)
    assert np.isnan(lazy.shape[0])
    assert_allclose(pca.components_, lowdim.PCA(3).fit(X[kept]).components_, atol=1e-12)
    assert_allclose(pca.transform(lazy).compute(), pca.transform(X[kept]), atol=1e-12)


def test_lists_of_arrays_mapped_functions_and_sparse_chunks():
    parts = [da.from_array(X[:1000], 300), da.from_array(X[1000:], 2000)]
    for source, expected in [
        (lowdim.scan(parts).map(np.tanh), np.tanh(X)),
        (lowdim.scan([parts[0], X[1000:]]), X),
        (UNEVEN.rechunk((2000, -1)).map_blocks(scipy.sparse.csr_array), X),
    ]:
        found = lowdim.StreamingCovariance().fit(source).covariance_
        assert_covariance(found, covariance(expected))


def test_lazy_targets_and_weights_beside_an_array():
    lazy = lowdim.Ridge().fit(X, da.from_array(Y, 900), da.from_array(WEIGHTS, 2500))
    assert_array_equal(lazy.coef_, lowdim.Ridge().fit(X, Y, WEIGHTS).coef_)
    assert lazy.score(UNEVEN, da.from_array(Y, 900)) == pytest.approx(lazy.score(X, Y), abs=1e-12)


def test_a_fit_computes_each_chunk_once_and_keeps_to_the_threads():
    calls = []
    with lowdim.config(threads=1):
        lowdim.StreamingCovariance().fit(counted(da.from_array(X, (100, 12)), calls))
    assert len(calls) == 60
    assert len(set(calls)) == 1


def test_frames(tmp_path):
    frame = frame_of(X).assign(y=Y, tag="t")
    lazy, numbers = dd.from_pandas(frame, 4), list(frame.columns[:12])
    expected = lowdim.Ridge().fit(frame[numbers], Y)
    for model in (
        lowdim.Ridge().fit(lazy.drop(columns="tag"), "y"),
        lowdim.Ridge().fit(lazy[numbers], lazy.y),
    ):
        assert list(model.feature_names_in_) == numbers
        assert_allclose(model.coef_, expected.coef_, atol=1e-11)
    assert_allclose(model.predict(lazy).compute(), expected.predict(frame), atol=1e-11)
    model.predict(lazy, out=tmp_path / "out.parquet")
    assert list(pd.read_parquet(tmp_path / "out.parquet").tag) == ["t"] * len(X)
    with pytest.raises(ValueError, match="column 'tag' of X is not numeric"):
        lowdim.PCA().fit(lazy)


def test_frames_come_back_where_they_are_asked_for():
    frame = frame_of(X)
    for model in (lowdim.PCA(2), lowdim.CorrelationFilter()):
        result = model.set_output(transform="pandas").fit_transform(dd.from_pandas(frame, 3))
        pd.testing.assert_frame_equal(result.compute(), model.transform(frame))


def test_maps_are_lazy_and_keep_the_model_as_it_was():
    pca, ridge = lowdim.PCA(3).fit(X), lowdim.Ridge().fit(X, Y)
    methods = [
        (pca.transform, X),
        (pca.reconstruction_error, X),
        (pca.inverse_transform, X[:, :3]),
        (ridge.predict, X),
        (lowdim.CorrelationFilter().fit(X).transform, X),
    ]
    calls, expected = [], [method(rows) for method, rows in methods]
    results = [method(counted(UNEVEN, calls)[:, : rows.shape[1]]) for method, rows in methods]
    assert not calls
    pca.partial_fit(X + 5)
    for result, found, right in zip(results, dask.compute(*results), expected, strict=True):
        assert (result.shape, result.dtype) == (right.shape, right.dtype)
        assert_allclose(found, right, atol=1e-11)


def test_bad_input():
    spoilt = X.copy()
    spoilt[4321, 9] = np.nan
    lazy, pca = da.from_array(spoilt, (1000, 5)), lowdim.PCA(2).fit(X)
    with pytest.raises(ValueError, match="NaN in X, row 4321, column 9"):
        lowdim.PCA().fit(lazy)
    with pytest.raises(ValueError, match=r"chunk 4.*NaN in X, row 321, column 9"):
        pca.transform(lazy).compute()
    with pytest.raises(ValueError, match="has 11 features"):
        pca.transform(lazy[:, 1:])
    with pytest.raises(ValueError, match="must be 2-D"):
        lowdim.PCA().fit(lazy[:, 0])
    for change, message in [
        (lambda chunk: chunk[1:], "should have shape"),
        (lambda chunk: np.ma.masked_less(chunk, 0), "masked"),
    ]:
        with pytest.raises(ValueError, match=message):
            lowdim.PCA().fit(da.from_array(X, 3000).map_blocks(change, meta=X[:0]))
    with pytest.raises(ValueError, match="claims to hold int64"):
        lowdim.PCA().fit(da.from_array(X, 3000).map_blocks(np.abs, meta=np.empty((0, 0), "i8")))
