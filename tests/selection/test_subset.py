"""Criteria, published answers, and SubsetSelector as an estimator."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score

import lowdim
from lowdim import SubsetSelector
from tests.reference import DATA, needs_data, published, regression

X, y = regression(80, 12, noise=2)
FRAME = pd.DataFrame(X, columns=list("abcdefghijkl"))


def coefficients(model):
    kept = dict(zip(model.get_feature_names_out(), model.coef_[model.support_], strict=True))
    return kept | {"intercept": model.intercept_}


@needs_data
@pytest.mark.parametrize(
    "case", ["best_6", "best_7", "best_10", "best_11", "forward_7", "backward_7"]
)
def test_hitters_coefficients(case):
    method, size = case.split("_")
    model = SubsetSelector(method, n_features=int(size))
    model.fit(pd.read_csv(DATA / "hitters.csv"), "Salary")
    assert coefficients(model) == pytest.approx(published("hitters")[case]["values"], abs=1e-7)


@needs_data
@pytest.mark.parametrize("method", ["best", "forward", "backward"])
def test_hitters_paths(method):
    path = SubsetSelector(method).fit(pd.read_csv(DATA / "hitters.csv"), "Salary").path_
    case = "path_" + method.replace("best", "exhaustive")
    for size, names in published("hitters")[case]["values"].items():
        assert set(path["columns"][int(size)]) == set(names)


@needs_data
@pytest.mark.parametrize(("criterion", "size"), [("bic", 6), ("cp", 10), ("adjr2", 11)])
def test_hitters_sizes(criterion, size):
    model = SubsetSelector("best", criterion=criterion)
    assert model.fit(pd.read_csv(DATA / "hitters.csv"), "Salary").n_features_ == size


@needs_data
def test_prostate():
    table = pd.read_csv(DATA / "prostate.csv")
    train, target = table.pop("train") == 1, table.pop("lpsa")
    Z, expected = (table - table.mean()) / table.std(), published("prostate")["best_subset"]
    model = SubsetSelector("best", n_features=2).fit(Z[train], target[train])
    error = ((model.predict(Z[~train]) - target[~train]) ** 2).mean()
    assert_allclose(model.coef_, expected["values"]["coef"], atol=5e-4)
    assert_allclose(model.intercept_, expected["values"]["intercept"], atol=5e-4)
    assert_allclose(error, expected["values"]["test_error"], atol=6e-4)


@needs_data
@pytest.mark.parametrize(("method", "sizes"), [("forward", [0, 1, 2, 3]), ("backward", [4, 3])])
def test_cement(method, sizes):
    model = SubsetSelector(method, criterion="aic").fit(pd.read_csv(DATA / "cement.csv"), "y")
    expected = published("cement")[f"step_{method}"]["values"]
    assert coefficients(model) == pytest.approx(expected["coef"], abs=5e-5)
    assert_allclose(model.path_["aic"][sizes], expected["aic_path"], atol=5e-4)


@pytest.mark.parametrize("criterion", ["bic", "ebic", "aic", "cp", "adjr2"])
def test_the_table_follows_the_definitions(criterion):
    model = SubsetSelector(criterion=criterion).fit(FRAME, y)
    table, n = pd.DataFrame(model.path_), len(y)
    rss, k = table["rss"], table["size"]
    assert_allclose(table["r2"], 1 - rss / rss[0], atol=1e-15)
    assert_allclose(table["adjr2"], 1 - rss / (n - k - 1) / y.var(ddof=1), atol=1e-15)
    assert_allclose(table["cp"], rss / (rss[12] / (n - 13)) - n + 2 * (k + 1))
    assert_allclose(table["aic"], n * np.log(rss / n) + 2 * (k + 1))
    assert_allclose(table["bic"], n * np.log(rss / n) + np.log(n) * (k + 1))
    assert_allclose(table["ebic"], table["bic"] + 2 * k * np.log(12))
    chosen = (table[criterion] * (-1 if criterion == "adjr2" else 1)).argmin()
    assert tuple(model.get_feature_names_out()) == table["columns"][chosen]
    assert model.criterion_ == criterion


@pytest.mark.parametrize("method", ["best", "forward", "backward", "stepwise"])
@pytest.mark.parametrize("cv", [KFold(4), ShuffleSplit(3, test_size=0.3, random_state=0)])
def test_cross_validation_searches_inside_each_split(method, cv):
    model = SubsetSelector(method, criterion="cv", cv=cv, max_features=5).fit(X, y)
    for size in (2, 5):
        fixed = SubsetSelector(method, n_features=size)
        errors = -cross_val_score(fixed, X, y, cv=cv, scoring="neg_mean_squared_error")
        assert_allclose(model.path_["cv"][size], errors.mean())
        assert_allclose(model.path_["cv_se"][size], errors.std(ddof=1) / np.sqrt(len(errors)))
    assert model.n_features_ == model.path_["cv"].argmin()
    assert model.n_passes_ == 1


def test_forward_by_test_error_is_scikit_learns():
    X, y = regression(30, 9, noise=3, seed=2)
    options = {"cv": 3, "scoring": "neg_mean_squared_error"}
    theirs = SequentialFeatureSelector(LinearRegression(), n_features_to_select=4, **options)
    model = SubsetSelector("forward", criterion="cv", n_features=4, cv=3).fit(X, y)
    assert_array_equal(model.support_, theirs.fit(X, y).support_)
    assert (model.support_ != SubsetSelector("forward", n_features=4).fit(X, y).support_).any()
    scores = cross_val_score(LinearRegression(), model.transform(X), y, **options)
    assert_allclose(model.path_["cv"][4], -scores.mean())


def test_weights_count_as_repeats():
    weights = np.arange(80) % 4
    weighted = SubsetSelector("best").fit(X, y, weights)
    repeated = SubsetSelector("best").fit(X.repeat(weights, axis=0), y.repeat(weights))
    pd.testing.assert_frame_equal(pd.DataFrame(weighted.path_), pd.DataFrame(repeated.path_))


def test_the_target_may_be_a_column_of_a_file(tmp_path):
    np.save(tmp_path / "table.npy", np.column_stack([y, X]))
    model = SubsetSelector(keep=[11]).fit(tmp_path / "table.npy", 0)
    assert_allclose(model.coef_, SubsetSelector(keep=[11]).fit(X, y).coef_)
    assert model.n_passes_ == 1
    kept = model.transform(tmp_path / "table.npy", out=tmp_path / "kept.npy")
    assert_array_equal(kept, X[:, model.support_])
    assert_array_equal(model.transform(X), kept)


def test_partial_fit_gives_the_model_of_all_rows():
    model = SubsetSelector(keep="l").partial_fit(FRAME[:3], y[:3]).partial_fit(FRAME[3:], y[3:])
    assert_array_equal(model.transform(FRAME), SubsetSelector(keep="l").fit_transform(FRAME, y))


@pytest.mark.parametrize("n", [50, 200_000])
def test_ill_conditioned_winners_get_accurate_coefficients(n):
    powers = np.vander(np.linspace(1, 2, n), 7, increasing=True)[:, 1:]
    target = powers.sum(axis=1) + np.random.default_rng(0).standard_normal(n)
    model = SubsetSelector(n_features=5).fit(powers, target)
    expected = lowdim.LinearRegression().fit(model.transform(powers), target)
    assert_allclose(model.coef_[model.support_], expected.coef_, rtol=1e-10)


@pytest.mark.parametrize("method", ["best", "forward", "backward", "stepwise"])
def test_nothing_is_chosen_for_a_constant_target_or_from_constant_columns(tmp_path, method):
    for columns, target in [(X, np.full(80, 0.1)), (np.ones((80, 3)), y)]:
        model = SubsetSelector(method).fit(columns, target)
        assert model.transform(columns, out=tmp_path / "none.npy").shape == (80, 0)
        assert_allclose(model.predict(columns), target.mean())


@pytest.mark.parametrize(
    ("params", "rows", "message"),
    [
        ({"method": "all"}, 80, "method must be one of"),
        ({"criterion": "r2"}, 80, "criterion must be one of"),
        ({"n_features": 0}, 80, "n_features must be a positive integer"),
        ({"n_features": 13}, 80, "more than the 12 feature"),
        ({"n_features": 4, "max_features": 3}, 80, "more than max_features"),
        ({"n_features": 1, "keep": ["a", "b"]}, 80, "counts the kept columns"),
        ({"keep": ["z"]}, 80, "keep has 'z'"),
        ({"keep": [12]}, 80, "keep has 12"),
        ({"keep": [True, False]}, 80, "mask of 2 entries"),
        ({"time_limit": 0}, 80, "time_limit must be a positive"),
        ({"n_features": 9}, 8, "no more than 7 can be chosen"),
        ({"method": "backward"}, 8, "use method='stepwise'"),
        ({"criterion": "cp"}, 8, "Cp needs"),
        ({}, 1, "1 sample"),
    ],
)
def test_bad_requests_are_refused(params, rows, message):
    with pytest.raises(ValueError, match=message):
        SubsetSelector(**params).fit(FRAME[:rows], y[:rows])


@pytest.mark.parametrize("p", [12, 400])
def test_a_missing_value_is_named(p):
    X, y = regression(30, p)
    X[29, 11] = np.nan
    with pytest.raises(ValueError, match="NaN in X, row 29, column 11"):
        SubsetSelector().fit(X, y)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_standard_error_of_cv_follows_the_targets_scale(scale):
    X, y = np.hsplit(np.random.default_rng(0).normal(size=(30, 4)), [3])
    plain, scaled = (
        SubsetSelector(criterion="cv").fit(X, y[:, 0] * s).path_["cv_se"] for s in (1, scale)
    )
    assert np.allclose(scaled / scale**2, plain, rtol=1e-9, atol=0)


@pytest.mark.parametrize("options", [{}, {"method": "forward", "criterion": "cv", "n_features": 2}])
def test_columns_whose_squares_are_barely_representable(options):
    X = np.random.default_rng(0).normal(size=(60, 6))
    model = SubsetSelector(**options).fit(X * 1e-155, 2 * X[:, 1] + X[:, 3])
    assert_allclose(model.coef_ * 1e-155, [0, 2, 0, 1, 0, 0], atol=1e-9)
