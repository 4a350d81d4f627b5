"""What all the linear models share."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

import lowdim
from lowdim import PCR, ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from tests.reference import ROOT, regression

MODELS = [
    Lasso(0.1),
    ElasticNet(0.1),
    LassoCV(alphas=9),
    ElasticNetCV(alphas=9),
    LinearRegression(),
]
MODELS += [Ridge(), RidgeCV(cv=5), PCR(max_components=4)]
models = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
shapes = pytest.mark.parametrize("shape", [(70, 6), (20, 220)], ids=["tall", "wide"])


@models
@shapes
def test_every_way_to_give_x_and_y(tmp_path, model, shape):
    X, y = regression(*shape)
    expected, both = clone(model).fit(X, y), np.insert(X, 2, y, axis=1)
    frame = pd.DataFrame(both).add_prefix("c")
    for name, values in [
        ("X1", X[:9]),
        ("X2", X[9:]),
        ("y1", y[:4]),
        ("y2", y[4:]),
        ("both", both),
    ]:
        np.save(tmp_path / name, values)
    for given, target in [
        (tmp_path / "X*.npy", tmp_path / "y*.npy"),
        (tmp_path / "both.npy", 2),
        (frame, "c2"),
        (frame.drop(columns="c2"), frame["c2"]),
    ]:
        fitted = clone(model).fit(given, target)
        assert_allclose(fitted.coef_, expected.coef_, atol=1e-9)
        assert_allclose(fitted.predict(given), X @ fitted.coef_ + fitted.intercept_)
        assert_allclose(fitted.score(given, target), r2_score(y, fitted.predict(X)))
    assert_allclose(
        fitted.predict(X, out=tmp_path / "out.npy"), fitted.predict(scipy.sparse.csr_array(X))
    )


@models
def test_partial_fit_equals_fit_and_survives_saving(tmp_path, model):
    (X, y), weights, streamed = regression(70, 6), np.arange(70) % 3 + 0.5, clone(model)
    for part in np.split(np.arange(70), [1, 1, 12, 50]):
        streamed.partial_fit(X[part], y[part], weights[part]).save(tmp_path / "m.npz")
        streamed = lowdim.load(tmp_path / "m.npz")
    folds = {"cv": np.arange(70) % 5} if "cv" in model.get_params() else {}
    expected = clone(model).set_params(**folds).fit(X, y, weights)
    assert_allclose(streamed.predict(X), expected.predict(X), 1e-10)


@models
@shapes
def test_saving_keeps_every_attribute(tmp_path, model, shape):
    X, y = regression(*shape)
    folds = {"cv": KFold(3)} if "cv" in model.get_params() else {}
    fitted = clone(model).set_params(**folds).fit(X, y)
    fitted.save(tmp_path / "m.npz")
    loaded = lowdim.load(tmp_path / "m.npz")
    for name in vars(fitted):
        if name.endswith("_"):
            assert_array_equal(getattr(loaded, name), getattr(fitted, name))
    assert_array_equal(loaded.predict(X), fitted.predict(X))


@models
def test_files_in_format_1_still_open(model):
    X = np.arange(60.0).reshape(15, 4) ** 2 % 11
    y = X @ [1, -2, 0, 0.5] + np.arange(15) % 3
    loaded = lowdim.load(ROOT / "tests" / "saved" / f"{type(model).__name__}-1.npz")
    assert_allclose(loaded.predict(X), clone(model).fit(X, y).predict(X))
    assert loaded.partial_fit(X, y).score(X, y) > 0.9


@models
@shapes
def test_bad_data_is_placed_and_changes_nothing(model, shape):
    X, y = regression(*shape)
    fitted, bad_X, bad_y = clone(model).fit(X, y), X.copy(), y.copy()
    before, bad_X[17, 3], bad_y[5] = fitted.coef_.copy(), np.nan, np.inf
    for args, message in [
        ((bad_X, y), "NaN in X, row 17, column 3"),
        ((scipy.sparse.csr_array(bad_X), y), "NaN in X, row 17, column 3"),
        ((X, bad_y), "infinity in y, row 5"),
        ((X, y[1:]), "inconsistent numbers of samples"),
        ((X, y, -np.ones(len(X))), "not negative"),
        ((X, y, np.zeros(len(X))), "zero|positive weight"),
        ((X, "price"), "neither a column"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.fit(*args)
    assert_array_equal(fitted.coef_, before)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Lasso(-1), "alpha must"),
        (Ridge(np.nan), "alpha must"),
        (RidgeCV([1, -1]), "entry 1 is -1"),
        (ElasticNet(l1_ratio=2), "l1_ratio must"),
        (ElasticNetCV(l1_ratio=0), "give the alphas"),
        (Lasso(penalty_factor=[1, 1]), "2 entries for 6"),
        (Lasso(penalty_factor=[-1] * 6), "not negative"),
        (LassoCV(cv=1), "at least 2"),
        (LassoCV(cv=99), "needs 99 rows"),
        (LassoCV(cv=[0, 1]), "label each"),
        (LassoCV(rule="best"), "rule must"),
        (PCR(7), "more than the 6"),
    ],
    ids=str,
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*regression(70, 6))
