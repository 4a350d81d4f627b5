import sys

import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import lowdim.linear_model
from lowdim import PCA

IRIS, SPECIES = load_iris(return_X_y=True, as_frame=True)
REGRESSORS = [name for name in lowdim.linear_model.__all__ if name[0].isupper()]
MODELS = [PCA(), PCA(0.9, standardize=True, whiten=True), lowdim.RidgeCV(cv=3)]
MODELS += [getattr(lowdim, name)() for name in REGRESSORS]
TRANSFORMERS = [
    PCA(),
    lowdim.Isomap(disconnected="bridge"),
    lowdim.SubsetSelector(n_features=2),
    lowdim.CorrelationFilter(0.8),
]


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_check_estimator(model):
    results = estimator_checks.check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("model", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_names_and_containers(model, check):
    getattr(estimator_checks, check)(type(model).__name__, model)


def test_attributes_mean_what_scikit_learns_do():
    ours, theirs = (
        PCA(2, whiten=True).fit(IRIS),
        sklearn.decomposition.PCA(2, whiten=True).fit(IRIS),
    )
    for name in vars(theirs):
        if name.endswith("_") and name != "feature_names_in_":
            assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-10, err_msg=name)
    assert_allclose(ours.transform(IRIS), theirs.transform(IRIS), atol=1e-10)


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(PCA(), LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 3]}).fit(IRIS, SPECIES)
    assert search.best_params_ == {"pca__n_components": 3}
    assert list(search.best_estimator_[-1].feature_names_in_) == ["pca0", "pca1", "pca2"]
    assert "PCA" in search._repr_html_()


def test_a_missing_value_in_a_frame_is_named():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": pd.array([1, None, 2], "Int64")})
    with pytest.raises(ValueError, match="NaN in X, row 1, column 'b'"):
        PCA().fit(frame)


def test_scikit_learn_is_not_imported(python):
    script = (
        "import sys, lowdim; lowdim.PCA().fit_transform([[1., 2], [3, 5]]); print(*sys.modules)"
    )
    assert not np.isin(["sklearn", "pandas", "tqdm"], python(script).split()).any()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_missing_frame_library_gives_its_install_command(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=r"pip install .*\[frames\]"):
        lowdim.PCA(1).set_output(transform=library).fit_transform(np.eye(3))
