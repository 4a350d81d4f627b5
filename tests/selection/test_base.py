"""What both selectors do: scikit-learn's protocol, outputs, saving and the memory budget."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils import estimator_checks

import lowdim
from lowdim import CorrelationFilter, SubsetSelector
from tests.reference import ROOT, regression, sample

X, y = regression(60, 6, 0.9)
FRAME = pd.DataFrame(X, columns=list("abcdeé"))
BOTH = [SubsetSelector(n_features=2), CorrelationFilter(0.8)]
# The rows that the files in `saved` were fitted to. The last column is the subset's target.
ROWS = np.array([[1, 1, 4], [2.5, 2, 0], [3, 3.3, 7], [4.2, 4.3, 1], [5.5, 6, 2]])


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
@pytest.mark.parametrize(
    "model", [SubsetSelector(), SubsetSelector("best", n_features=1), CorrelationFilter()], ids=repr
)
def test_check_estimator(model):
    results = estimator_checks.check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("model", BOTH, ids=repr)
def test_columns_are_matched_by_name(model):
    model = clone(model).set_output(transform="pandas").fit(FRAME, y)
    shuffled = FRAME.assign(note="text").iloc[:, ::-1]
    pd.testing.assert_frame_equal(model.transform(shuffled), FRAME.loc[:, model.support_])
    with pytest.raises(ValueError, match="yet now missing:\n- b"):
        model.transform(FRAME.drop(columns="b"))


def test_columns_that_share_a_name_are_told_by_position(capsys):
    frame = FRAME.set_axis(list("aaabbc"), axis=1)
    duplicates = CorrelationFilter(0.8).fit(frame)
    assert duplicates.dropped_for_ == CorrelationFilter(0.8).fit(X).dropped_for_
    duplicates.summary()
    assert capsys.readouterr().out.split("duplicates")[1].split() == [
        frame.columns[j] for pair in duplicates.dropped_for_.items() for j in pair
    ]
    named, bare = SubsetSelector(keep="c").fit(frame, y), SubsetSelector(keep=5).fit(X, y)
    assert named.path_["columns"] == bare.path_["columns"]
    with pytest.raises(ValueError, match="'a', which names several columns"):
        SubsetSelector(keep="a").fit(frame, y)


@pytest.mark.parametrize("dtype", ["f8", "i8"])
@pytest.mark.parametrize(("ending", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_tables_are_written_with_the_kept_names(tmp_path, dtype, ending, read):
    frame, out = (1000 * FRAME).astype(dtype), tmp_path / f"kept.{ending}"
    model = CorrelationFilter(0.8)
    model.fit_transform(frame, out=out)
    pd.testing.assert_frame_equal(read(out), frame.loc[:, model.support_])
    with pytest.raises(ValueError, match="no columns were kept"):
        SubsetSelector().fit_transform(frame, np.ones(60), out=out)


@pytest.mark.parametrize("model", BOTH, ids=repr)
def test_summaries_name_the_kept_columns(capsys, model):
    model = clone(model).fit(FRAME, y)
    model.summary()
    report, kept = capsys.readouterr().out, model.get_feature_names_out()
    assert f"kept {len(kept)} of 6 columns" in report
    assert all(re.search(rf"\b{name}\b", report) for name in kept)


def test_the_pictures_show_the_path_and_the_coefficients():
    model = SubsetSelector("best", criterion="cv").fit(FRAME, y)
    for key in (None, "cp"):
        curve, *_, mark = lowdim.plot.subset_criteria(model, key, ax=Figure().subplots()).lines
        assert_array_equal(curve.get_ydata(), model.path_[key or "cv"])
        assert mark.get_xdata() == [model.n_features_]
    ax = lowdim.plot.coefficients(model, ax=Figure().subplots())
    assert {name.get_text() for name in ax.get_yticklabels()} == {*model.get_feature_names_out()}


@pytest.mark.parametrize("dtype", ["f2", "f4", "i8", "u1", "?"])
def test_values_and_dtypes_are_kept(tmp_path, dtype):
    model, rows = CorrelationFilter(0.8).fit(X), sample(50, 6, dtype)
    rows[0] = 2**62 + 1 if dtype == "i8" else 1
    expected = rows[:, model.support_]
    np.save(tmp_path / "rows.npy", rows)
    for out in (None, tmp_path / "out.npy", np.empty_like(expected)):
        assert_array_equal(model.transform(tmp_path / "rows.npy", out=out), expected, strict=True)


def test_frames_and_sparse_matrices_keep_their_form():
    model, frame = CorrelationFilter(0.8, keep="a"), FRAME.assign(a=np.arange(60) + 2**62 + 1)[::-1]
    kept = model.set_output(transform="pandas").fit_transform(frame)
    pd.testing.assert_frame_equal(kept, frame.loc[:, model.support_])
    sparse = model.set_output(transform="default").transform(scipy.sparse.csr_array(X))
    assert_array_equal(sparse.toarray(), X[:, model.support_])


@pytest.mark.parametrize("model", BOTH, ids=repr)
def test_outputs_lose_nothing(tmp_path, model):
    np.save(path := tmp_path / "X.npy", X)
    model = clone(model)
    with pytest.raises(ValueError, match="also an input"):
        model.fit_transform(path, y, out=path)
    assert not hasattr(model, "support_")
    kept = model.fit_transform(path, y, out=tmp_path / "kept.npy")
    assert_array_equal(kept, X[:, model.support_])
    with pytest.raises(ValueError, match="cannot hold float64"):
        model.transform(X, out=np.empty(kept.shape, "f4"))
    with pytest.raises(ValueError, match="also an input"):
        model.save(path)


@pytest.mark.parametrize("data", [X, FRAME], ids=["array", "frame"])
def test_models_come_back_whole(tmp_path, data):
    def reloaded(model):
        model.fit(data, y).save(tmp_path / "model.npz")
        loaded = lowdim.load(tmp_path / "model.npz")
        assert_array_equal(loaded.transform(data), model.transform(data))
        assert_array_equal(loaded.get_feature_names_out(), model.get_feature_names_out())
        return model, loaded

    model, loaded = reloaded(SubsetSelector("best", criterion="cv", keep=(1,)))
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.path_), pd.DataFrame(model.path_))
    assert_array_equal(loaded.predict(data), model.predict(data))
    assert (loaded.optimal_, loaded.criterion_) == (True, "cv")
    model, loaded = reloaded(CorrelationFilter(0.8, keep=np.array([1])))
    assert loaded.dropped_for_ == model.dropped_for_ != {}


def test_files_in_format_1_still_open():
    subset = lowdim.load(ROOT / "tests/saved/SubsetSelector-1.npz")
    fresh = SubsetSelector("best", n_features=1, max_features=2).fit(ROWS, -1)
    assert subset.get_params() == fresh.get_params()
    pd.testing.assert_frame_equal(pd.DataFrame(subset.path_), pd.DataFrame(fresh.path_))
    assert_allclose(subset.predict(ROWS), fresh.predict(ROWS))
    duplicates = lowdim.load(ROOT / "tests/saved/CorrelationFilter-1.npz")
    assert duplicates.dropped_for_ == {0: 1}
    assert_array_equal(duplicates.transform(ROWS), ROWS[:, 1:])


MEMORY_SCRIPT = """
    import lowdim
    from tests.peaks import resident_mib

    def job(name):
        with lowdim.config(memory="24MiB", threads=4):
            lowdim.CorrelationFilter(0.4).fit_transform(name, out="filtered.npy")
            model = lowdim.SubsetSelector(criterion="cv", cv=2, max_features=8)
            model.fit_transform(name, 0, out="chosen.npy")

    job("small.npy")
    print(resident_mib(job, "large.npy"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(("repeats", "p"), [(400, 60), (10, 1200)], ids=["tall", "wide"])
def test_files_stay_within_the_budget(python, tmp_path, repeats, p):
    rows = sample(500, p, "f4")
    np.save(tmp_path / "small.npy", np.tile(rows[:, :800], (repeats // 4, 1)))
    np.save(tmp_path / "large.npy", np.tile(rows, (repeats, 1)))
    assert float(python(MEMORY_SCRIPT)) <= 24
