import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from tests.reference import covariance, sample, svd_pca

X = pd.DataFrame(sample(80, 5), columns=list("abcdé"))
SAVED = Path(__file__).parent / "saved"
# The rows that the files in `saved` were fitted to.
ROWS = np.array([[1, 1, 4], [2.5, 2, 0], [3, 3.3, 7], [4.2, 4.3, 1], [5.5, 6, 2]])


def test_a_pca_comes_back_whole_and_can_go_on(tmp_path):
    pca = lowdim.PCA(np.int64(3), standardize=True, whiten=True).fit(X[:50])
    pca.save(tmp_path / "model")
    loaded = lowdim.load(tmp_path / "model")
    assert loaded.get_params() == pca.get_params()
    assert list(loaded.feature_names_in_) == list(X.columns)
    assert_array_equal(loaded.transform(X), pca.transform(X))
    assert_array_equal(loaded.partial_fit(X[50:]).components_, pca.partial_fit(X[50:]).components_)


@pytest.mark.parametrize("model", [lowdim.StreamingCovariance(halflife=9, ddof=0), lowdim.PCA(4)])
def test_buffered_rows_are_saved(tmp_path, model):
    rows = X.to_numpy()
    model.partial_fit(rows[0]).partial_fit(rows[1]).save(tmp_path / "m.npz")
    loaded = lowdim.load(tmp_path / "m.npz")
    assert_array_equal(loaded.partial_fit(rows[2:]).mean_, model.partial_fit(rows[2:]).mean_)


def test_files_in_format_1_still_open():
    pca, stream = (lowdim.load(SAVED / f"{name}-1.npz") for name in ("pca", "covariance"))
    assert_allclose(pca.explained_variance_, svd_pca(ROWS, standardize=True)[0][:2])
    assert_allclose(np.cov(pca.transform(ROWS).T), np.eye(2), atol=1e-14)
    assert_allclose(pca.partial_fit(ROWS[0]).mean_, ROWS[[0, 0, 1, 2, 3, 4]].mean(axis=0))
    assert_allclose(stream.covariance_, covariance(ROWS))
    assert_allclose(stream.remove(ROWS[0]).covariance_, covariance(ROWS[1:]))


def test_files_that_are_not_whole_models_are_refused(tmp_path):
    arrays = dict(np.load(SAVED / "pca-1.npz"))
    newer = json.dumps(json.loads(str(arrays["lowdim"])) | {"format": 99})
    for content, message in [
        ({"X": ROWS}, "not a lowdim model"),
        (arrays | {"lowdim": newer}, "format 99.*upgrade"),
        (arrays | {"moments": ROWS}, "damaged.*moments"),
        (arrays | {"mean": np.array([{}])}, "pickled"),
    ]:
        np.savez(tmp_path / "m.npz", **content)
        with pytest.raises(ValueError, match=message):
            lowdim.load(tmp_path / "m.npz")
    (tmp_path / "m.npz").write_bytes((SAVED / "pca-1.npz").read_bytes()[:900])
    with pytest.raises(ValueError, match="damaged"):
        lowdim.load(tmp_path / "m.npz")
    with pytest.raises(ValueError, match="not fitted"):
        lowdim.PCA().save(tmp_path / "m.npz")


@pytest.mark.parametrize("kind", ["gram", "sketch", "incomplete"])
def test_each_kind_of_sums_in_format_1_still_opens(kind):
    pca = lowdim.load(SAVED / f"pca_{kind}-1.npz")
    assert_allclose(pca.explained_variance_, svd_pca(ROWS)[0][:2])
    if kind != "gram":
        assert pca.partial_fit(ROWS).n_samples_ == 10
        assert_allclose(pca.explained_variance_, svd_pca(np.tile(ROWS, (2, 1)))[0][:2])
