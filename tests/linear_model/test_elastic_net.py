import _thread
import itertools

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import sklearn.linear_model
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import lowdim
from lowdim import ElasticNet, ElasticNetCV, Lasso, LassoCV, enet_path, lasso_path
from lowdim.linear_model import working_set
from lowdim.linear_model.subproblem import Subproblem
from tests.reference import DATA, centred, duality_gap, needs_data, published, regression, table

SHAPES = {"tall": (90, 12), "wide": (40, 260)}
shapes = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def check_optimal(model, X, y, weights=None, tol=1e-6):
    """The conditions for a minimum, from the definition."""
    weights = np.ones(len(X)) if weights is None else weights
    coef, residual = model.coef_, y - X @ model.coef_ - model.intercept_
    deviations = np.sqrt(np.average(centred(X, weights) ** 2, axis=0, weights=weights))
    scale = np.where(deviations > 1e-12, deviations, 1.0) ** model.standardize
    factors = model.alpha * (1 if model.penalty_factor is None else model.penalty_factor)
    l1, l2 = model.l1_ratio * factors * scale, (1 - model.l1_ratio) * factors * scale**2
    gradient = X.T @ (weights * residual) / weights.sum() - l2 * coef
    excess = (gradient if model.positive else abs(gradient)) - l1
    assert np.where(coef == 0, excess, abs(gradient - l1 * np.sign(coef))).max() < tol
    assert not (model.positive and (coef < 0).any())
    assert (
        abs(np.average(residual, weights=weights)) < 1e-9
        if model.fit_intercept
        else model.intercept_ == 0
    )


@settings(max_examples=400)
@given(
    st.sampled_from([(2, 1), (5, 30), (30, 7), (60, 60), (25, 230), (300, 210)]),
    st.sampled_from([0, 1e-4, 0.02, 0.3, 50]),
    st.sampled_from([0, 0.5, 1, 1]),
    st.fixed_dictionaries(
        dict.fromkeys(["fit_intercept", "standardize", "positive"], st.booleans())
    ),
    st.sets(st.sampled_from(["weights", "factors", "sparse", "copies"])),
    st.integers(0, 99),
)
def test_optimality_with_every_option(shape, alpha, l1_ratio, flags, extras, seed):
    (X, y), rng, (n, p) = regression(*shape, rho=0.8, seed=seed), np.random.default_rng(seed), shape
    weights = np.r_[1, 2, rng.integers(0, 4, n - 2)] * 0.7 if "weights" in extras else None
    factors = rng.choice([0, 0.5, 1, 1, 1, 1, 1, 3], p) if "factors" in extras else None
    if "sparse" in extras:
        X[rng.random(X.shape) < 0.6] = 0
    if "copies" in extras and p > 5:
        X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 0.1, X[:, 0] - X[:, 4]
    model = ElasticNet(alpha, l1_ratio=l1_ratio, penalty_factor=factors, tol=1e-12, **flags)
    model.fit(scipy.sparse.csr_array(X) if "sparse" in extras else X, y, weights)
    check_optimal(model, X, y, weights, tol=2e-5)


def test_against_scipy_optimize():
    X, y = regression(50, 6)
    model = ElasticNet(0.2, l1_ratio=0.7).fit(X, y)

    def objective(z):  # the coefficients' positive and negative parts, and the intercept
        coef = z[:6] - z[6:12]
        return np.mean((y - X @ coef - z[12]) ** 2) / 2 + 0.14 * z[:12].sum() + 0.03 * coef @ coef

    z = scipy.optimize.minimize(
        objective, np.zeros(13), bounds=[(0, None)] * 12 + [(None, None)], tol=1e-14
    ).x
    assert_allclose([*model.coef_, model.intercept_], [*(z[:6] - z[6:12]), z[12]], atol=1e-5)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize(("n", "p", "rho"), [(400, 40, 0.99), (60, 2000, 0.6), (150, 500, 0.97)])
@pytest.mark.parametrize("form", ["array", "sparse", "file", "float32 Fortran"])
def test_reported_gaps_are_true_and_small(tmp_path, l1_ratio, n, p, rho, form):
    X, y = regression(n, p, rho)
    given = np.asfortranarray(X, "f4") if "32" in form else X
    X = given.astype(float)
    np.save(tmp_path / "X.npy", X)
    given = {"sparse": scipy.sparse.csc_array(X), "file": tmp_path / "X.npy"}.get(form, given)
    alphas, coefs, gaps = enet_path(given, y, l1_ratio=l1_ratio, alphas=40)
    assert_allclose(alphas, abs(X.T @ y).max() / n / l1_ratio * np.geomspace(1, 1e-3, 40))
    assert abs(coefs[:, 0]).max() < 1e-12
    true = [
        duality_gap(X, y, coef, alpha, l1_ratio)
        for alpha, coef in zip(alphas, coefs.T, strict=True)
    ]
    assert max(true) < 1e-7
    assert_allclose(gaps / (y @ y / n), true, atol=1e-11)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("free", [0, 3])
def test_a_model_too_large_for_a_gram_matrix(positive, free):
    (X, y), factors = regression(30, 9000), 1.0 * (np.arange(9000) >= free)
    model = ElasticNet(0.5, l1_ratio=0.0002, penalty_factor=factors, positive=positive).fit(X, y)
    assert np.count_nonzero(model.coef_) > 2500
    check_optimal(model, X, y)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_a_large_model_on_very_sparse_columns(l1_ratio):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((3000, 9000), density=1e-3, rng=rng, format="csr")
    y = X @ rng.normal(size=9000) + 3
    model = ElasticNet(3e-4, l1_ratio=l1_ratio).fit(X, y)
    assert np.count_nonzero(model.coef_) > 1000
    check_optimal(model, X.toarray(), y)


@pytest.mark.parametrize("offset", [1e4, 1e5, 1e6])
def test_a_lasso_within_tol_still_has_no_more_columns_than_rows(offset):
    X = np.random.default_rng(0).normal(size=(40, 260)) + offset
    model = Lasso(0.1, fit_intercept=False).fit(X, X[:, [0, 60, 70]] @ [1, -2, 3])
    assert np.count_nonzero(model.coef_) <= len(X)


def test_two_threads_share_one_path(monkeypatch):
    (X, y), calls, solve = regression(150, 500), [], working_set._Walk.solve_by_halves
    monkeypatch.setattr(
        working_set._Walk, "solve_by_halves", lambda *given: calls.append(1) or solve(*given)
    )
    with lowdim.config(threads=2):
        first, second = (enet_path(X, y, l1_ratio=0.02, alphas=30)[1] for _ in range(2))
    assert calls
    assert_array_equal(first, second)
    with lowdim.config(threads=1):
        assert_allclose(first, enet_path(X, y, l1_ratio=0.02, alphas=30)[1], atol=1e-9)


def test_no_penalty_and_a_pure_ridge():
    x = np.array([[-1.0], [0], [1]])
    assert_allclose(ElasticNet(1, l1_ratio=0).fit(x, 2 * x[:, 0]).coef_, 0.8)
    assert_allclose(Lasso(0).fit(x, 2 * x[:, 0]).coef_, 2)


def test_where_a_path_starts():
    X = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert lasso_path(X, X @ [-5, 1])[0][0] == 5
    assert lasso_path(X, X @ [-5, 1], positive=True)[0][0] == 1


@shapes
def test_a_path_starts_where_only_unpenalised_columns_are_in(shape):
    factors = np.r_[0, 0, np.full(shape[1] - 2, 2.0)]
    _, coefs, _ = lasso_path(*regression(*shape), penalty_factor=factors, eps=0.9, standardize=True)
    assert_array_equal(np.flatnonzero(abs(coefs[:, 0]) > 1e-10), [0, 1])
    assert np.count_nonzero(coefs[:, 1]) > 2


@shapes
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_weights_are_repeats_and_offsets_change_nothing(shape, form):
    (X, y), weights = regression(*shape), np.arange(shape[0]) % 3
    expected = Lasso(0.05, standardize=True, tol=1e-12).fit(X.repeat(weights, 0), y.repeat(weights))
    X = X + 1e7
    X[weights == 0], y[weights == 0] = np.nan, np.nan
    model = Lasso(0.05, standardize=True, tol=1e-12).fit(form(X), y + 1e7, weights)
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)


@shapes
def test_constant_y_and_several_targets(shape):
    X, y = regression(*shape)
    model = LassoCV().fit(X, np.full(len(X), 0.1))
    assert (model.intercept_, model.coef_.any(), model.dual_gap_) == (0.1, False, 0)
    both = Lasso(0.1).fit(X, np.column_stack([y, -y]))
    assert_allclose(both.coef_, np.outer([1, -1], Lasso(0.1).fit(X, y).coef_), atol=1e-9)


@shapes
def test_a_warm_start_is_used(shape):
    X, y = regression(*shape, rho=0.9)
    model = Lasso(0.01, warm_start=True).fit(X, y)
    cold = model.n_iter_
    assert model.fit(X, y).n_iter_ == 1 < cold
    check_optimal(model.set_params(alpha=0.2, positive=True).fit(X, y), X, y)


@shapes
def test_too_few_steps_warn(shape):
    with pytest.warns(lowdim.ConvergenceWarning, match="duality gap"):
        assert Lasso(1e-3, max_iter=1).fit(*regression(*shape)).dual_gap_ > 1e-6


@shapes
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "cv",
    [
        3,
        "labels",
        KFold(3, shuffle=True, random_state=0),
        TimeSeriesSplit(3),
        ShuffleSplit(2, random_state=0),
        GroupKFold(3),
        "bootstrap",
    ],
    ids=str,
)
def test_cross_validation_equals_explicit_refits(shape, form, cv):
    (X, y), rng, rows = regression(*shape), np.random.default_rng(0), np.arange(shape[0])
    weights, groups = rng.uniform(0.5, 2, len(X)), rows % 7 if isinstance(cv, GroupKFold) else None
    if cv == "labels":
        cv = rng.choice(["a", "b", "c"], len(X))
        splits = [(rows[cv != name], rows[cv == name]) for name in "abc"]
    elif cv == "bootstrap":
        cv = splits = [(rng.choice(rows[9:], 30), rows[:9])]
    else:
        splits = list((KFold(3) if cv == 3 else cv).split(X, y, groups))
    options = {"standardize": True, "tol": 1e-12}
    model = LassoCV(alphas=4, eps=0.02, cv=cv, **options).fit(form(X), y, weights, groups=groups)
    for alpha, errors in zip(model.alphas_, model.mse_path_, strict=True):
        for (train, test), error in zip(splits, errors, strict=True):
            refit = Lasso(alpha, **options).fit(X[train], y[train], weights[train])
            assert_allclose(
                error,
                np.average((refit.predict(X[test]) - y[test]) ** 2, weights=weights[test]),
                1e-6,
            )
    assert_allclose(model.coef_, Lasso(model.alpha_, **options).fit(X, y, weights).coef_, atol=1e-7)


@shapes
def test_choices_agree_with_scikit_learn_and_the_rule(shape):
    X, y = regression(*shape)
    options = {"l1_ratio": [0.3, 1], "alphas": 12, "eps": 0.02}
    ours = ElasticNetCV(**options).fit(X, y)
    theirs = sklearn.linear_model.ElasticNetCV(**options, tol=1e-12, max_iter=10**6).fit(X, y)
    for name in ("alphas_", "mse_path_", "alpha_", "l1_ratio_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, 1e-8)
    cautious = LassoCV(rule="1se").fit(X, y)
    errors = cautious.mse_path_
    best = errors.mean(axis=1).argmin()
    limit = errors[best].mean() + errors[best].std(ddof=1) / np.sqrt(5)
    assert (
        cautious.alpha_
        == cautious.alphas_[errors.mean(axis=1) <= limit].max()
        > cautious.alphas_[best]
    )


def test_errors_of_a_near_perfect_fit_do_not_cancel():
    X, y = regression(500, 8, noise=1e-9)
    model = LassoCV(alphas=[1e-11], cv=2).fit(X, y)
    refit = Lasso(1e-11).fit(X[250:], y[250:])
    assert_allclose(model.mse_path_[0, 0], np.mean((refit.predict(X[:250]) - y[:250]) ** 2), 1e-4)


def test_passes_over_files(tmp_path):
    for shape, most in [((3000, 300), 1), ((200, 8000), 25)]:
        X, y = regression(*shape)
        np.save(tmp_path / "X.npy", X)
        model = LassoCV(eps=0.01, cv=3).fit(tmp_path / "X.npy", y)
        assert model.n_passes_ <= most
        assert_allclose(model.mse_path_, LassoCV(eps=0.01, cv=3).fit(X, y).mse_path_, 1e-3)


def test_a_long_path_answers_ctrl_c(monkeypatch):
    solve, calls, model = Subproblem.solve, itertools.count(), LassoCV(alphas=5000)

    def interrupting(*args):
        if next(calls) == 50:
            _thread.interrupt_main()
        return solve(*args)

    monkeypatch.setattr(Subproblem, "solve", interrupting)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*regression(100, 3000))
    assert next(calls) < 200
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("shape", [(150, 260), (300, 50)])
def test_dependent_columns_that_are_unpenalised(shape):
    for seed in range(10):
        X, y = regression(*shape, seed=seed)
        X[:, :3], X[:, 3] = np.eye(3)[np.arange(len(X)) % 3], X[:, 9]
        factors = 1.0 * (np.arange(shape[1]) > 3)
        check_optimal(ElasticNet(0.003, penalty_factor=factors).fit(X, y), X, y)


@pytest.mark.parametrize("degree", [11, 12, 14])
@pytest.mark.parametrize("alpha", [0, 1e-12])
def test_a_gap_that_rounding_hides_is_not_claimed(degree, alpha):
    x = np.linspace(0, 1, 200)
    X, y = np.vander(x, degree + 1, True)[:, 1:], np.sin(20 * x)
    with pytest.warns(lowdim.ConvergenceWarning, match="dependent"):
        assert Lasso(alpha).fit(X, y).score(X, y) > 0.1


@needs_data
def test_prostate_and_hitters():
    for case, name in [("prostate", "lpsa"), ("hitters", "Salary")]:
        rows, answer = table(f"{case}.csv"), published(case)["lasso"]
        X = np.column_stack(
            [rows[column] for column in rows.dtype.names if column not in (name, "train")]
        )
        X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=case == "prostate")
        if case == "prostate":
            model = Lasso(0.209, standardize=True).fit(X, rows[name], rows["train"])
        else:
            model = Lasso(answer["values"]["alpha"]).fit(X, rows[name])
        assert_allclose(
            model.coef_, answer["values"]["coef"], atol=1.02 * answer["check"]["max_abs_err"]
        )
        assert_array_equal(model.coef_ == 0, np.equal(answer["values"]["coef"], 0))


@needs_data
def test_highly_collinear_spectra():
    values = np.loadtxt(DATA / "gasoline.csv", delimiter=",", skiprows=1)
    values -= values.mean(axis=0)
    X, y = values[:, :-1], values[:, -1]
    alphas, coefs, _ = lasso_path(X, y, eps=1e-5)
    assert (
        max(duality_gap(X, y, coef, alpha) for alpha, coef in zip(alphas, coefs.T, strict=True))
        < 1e-7
    )
