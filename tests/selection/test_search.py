"""Each search against a slow, obvious version of itself."""

import itertools
import signal
import threading

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from benchmarks.workloads import factor_data
from lowdim import SubsetSelector
from lowdim.selection import best
from tests.peaks import traced_bytes
from tests.reference import centred, regression

METHODS = ["best", "forward", "backward", "stepwise"]


def rss(X, y, columns):
    A, y = centred(X)[:, list(columns)], centred(y)
    sizes = np.linalg.norm(A, axis=0)
    A = A / np.where(sizes > 0, sizes, 1)
    residual = y - A @ np.linalg.lstsq(A, y, rcond=1e-9)[0]
    return residual @ residual


def least_rss(X, y, size, keep=()):
    others = [j for j in range(X.shape[1]) if j not in keep]
    return min(rss(X, y, [*keep, *c]) for c in itertools.combinations(others, size - len(keep)))


@st.composite
def problems(draw):
    """Unlike columns, some of which repeat, combine or nearly repeat others, or are constant."""
    seed, p = draw(st.integers(0, 10**6)), draw(st.integers(1, 9))
    rng = np.random.default_rng(seed)
    X, y = regression(draw(st.sampled_from([12, 40])), p, rng.choice([0, 0.6, 0.99]), seed, noise=2)
    for kind in draw(st.lists(st.sampled_from(["copy", "sum", "near", "constant"]), max_size=3)):
        a, b, c = rng.integers(p, size=3)
        noise = 1e-4 * rng.standard_normal(len(X))
        made = {"copy": -2 * X[:, b], "sum": X[:, b] + X[:, c], "near": X[:, b] + noise}
        X[:, a] = made.get(kind, 0.1)
    keep = sorted(draw(st.sets(st.integers(0, p - 1), max_size=2)))
    return X * 10.0 ** rng.integers(-6, 7, p), y, keep


def checked_path(X, y, keep, method):
    model = SubsetSelector(method, keep=keep).fit(X, y)
    path = model.path_
    assert list(path["size"]) == list(range(len(keep), len(keep) + len(path["size"])))
    assert all(set(keep) <= set(columns) for columns in path["columns"])
    assert_allclose(path["rss"], [rss(X, y, columns) for columns in path["columns"]], rtol=1e-5)
    assert_allclose(path["rss"][-1], rss(X, y, range(X.shape[1])), rtol=1e-5)
    assert_allclose(((y - model.predict(X)) ** 2).sum(), rss(X, y, model.get_support(True)))
    assert model.optimal_ == (method == "best")
    return path


@settings(max_examples=100)
@given(problems())
def test_best_subset_equals_brute_force(problem):
    X, y, keep = problem
    path = checked_path(X, y, keep, "best")
    assert_allclose(path["rss"], [least_rss(X, y, size, keep) for size in path["size"]], rtol=1e-5)


@settings(max_examples=100)
@given(problems())
def test_each_step_is_the_best_one(problem):
    X, y, keep = problem
    everything = set(range(X.shape[1]))
    for before, after in itertools.pairwise(checked_path(X, y, keep, "forward")["columns"]):
        steps = [rss(X, y, [*before, j]) for j in everything - set(before)]
        assert set(before) < set(after)
        assert rss(X, y, after) <= min(steps) * (1 + 1e-5)
    for after, before in itertools.pairwise(checked_path(X, y, keep, "backward")["columns"]):
        steps = [rss(X, y, set(before) - {j}) for j in set(before) - set(keep)]
        assert set(after) < set(before)
        assert rss(X, y, after) <= min(steps) * (1 + 1e-5)
    for columns in map(set, checked_path(X, y, keep, "stepwise")["columns"]):
        swaps = itertools.product(columns - set(keep), everything - columns)
        least = min((rss(X, y, columns - {i} | {j}) for i, j in swaps), default=np.inf)
        assert rss(X, y, columns) <= least * (1 + 1e-5)


def tangled(n, p, seed):
    """A few factors drive all columns, which misleads greedy searches."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4)) @ rng.standard_normal((4, p)) + rng.standard_normal((n, p)) / 3
    return X, X @ rng.standard_normal(p) + rng.standard_normal(n)


def all_least_rss(X, y, largest):
    """Brute force by batches of normal equations."""
    gram, target, total = centred(X).T @ centred(X), centred(X).T @ y, centred(y) @ centred(y)
    least = [total]
    for size in range(1, largest + 1):
        c = np.array(list(itertools.combinations(range(X.shape[1]), size)))
        coefs = np.linalg.solve(gram[c[:, :, None], c[:, None]], target[c, None])[..., 0]
        least.append(total - (coefs * target[c]).sum(axis=1).max())
    return least


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_and_rounds_find_what_stepwise_misses(monkeypatch, threads):
    monkeypatch.setattr(best, "_THREAD_COLUMNS", 1)
    monkeypatch.setattr(best, "_ROUND_WORK", 1e5)
    missed = 0
    for seed in range(8):
        X, y = tangled(25, 14, seed)
        expected = all_least_rss(X, y, 14)
        with lowdim.config(threads=threads):
            assert_allclose(SubsetSelector("best").fit(X, y).path_["rss"], expected, rtol=1e-8)
        missed += (SubsetSelector().fit(X, y).path_["rss"] > np.array(expected) * 1.001).sum()
    assert missed >= 5


@pytest.mark.parametrize("limit", ["n_features", "max_features"])
def test_the_last_size_looks_past_single_swaps(limit):
    X = factor_data(2000, 6, "f8", "C")
    y = X.sum(axis=1) + np.random.default_rng(0).standard_normal(len(X))
    path = SubsetSelector(**{limit: 3}).fit(X, y).path_
    assert_allclose(path["rss"], all_least_rss(X, y, 3))


def test_a_larger_subset_never_fits_worse():
    path = SubsetSelector(n_features=4, max_features=8).fit(*tangled(12, 20, 436)).path_
    assert (np.diff(path["rss"]) < 0).all()


@settings(max_examples=50)
@given(problems(), st.integers(2, 4))
def test_a_short_path_keeps_its_promises(problem, size):
    X, y, keep = problem
    path = SubsetSelector(max_features=size, keep=keep).fit(X, y).path_
    assert_allclose(path["rss"], [rss(X, y, columns) for columns in path["columns"]], rtol=1e-5)
    assert (np.diff(path["rss"]) <= 0).all()
    for columns in map(set, path["columns"]):
        assert set(keep) <= columns
        for i, j in itertools.product(columns - set(keep), set(range(X.shape[1])) - columns):
            assert rss(X, y, columns) <= rss(X, y, columns - {i} | {j}) * (1 + 1e-5)


@pytest.mark.parametrize(("n", "p", "size"), [(12, 20, 4), (100, 50, 3), (40, 24, 5), (15, 90, 2)])
def test_small_subsets_of_many_columns(n, p, size):
    for seed in range(3):
        X, y = tangled(n, p, seed)
        model = SubsetSelector("best", n_features=size).fit(X, y)
        assert_allclose(model.path_["rss"], all_least_rss(X, y, size), rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_dependent_columns_are_skipped(method, dtype):
    a, b, c, noise = np.random.default_rng(0).standard_normal((4, 50)) + 30
    X, y = np.column_stack([a, b, a, a + b, np.full(50, 0.1), c]), 2 * a - b + c + noise
    path = SubsetSelector(method, keep=[1, 5]).fit(X.astype(dtype), y).path_
    assert path["columns"] == [(1, 5), (0, 1, 5)] or dtype == "f4"
    assert_allclose(path["rss"], [least_rss(X, y, size, [1, 5]) for size in (2, 3)], rtol=1e-5)


def test_backward_keeps_three_orthogonal_columns():
    rng = np.random.default_rng(0)
    X = np.linalg.qr(centred(rng.standard_normal((30, 3))))[0]
    y = X.sum(axis=1) + 0.01 * X.sum(axis=1).std() * rng.standard_normal(30)
    assert SubsetSelector("backward").fit(X, y).get_support().all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("criterion", ["bic", "aic", "cp", "adjr2", "cv"])
def test_a_perfect_fit_takes_only_its_columns(method, criterion):
    X = regression(60, 25)[0]
    model = SubsetSelector(method, criterion=criterion).fit(X, X[:, [2, 9, 20]] @ [1, -2, 3] + 4)
    assert list(model.get_support(indices=True)) == [2, 9, 20]
    assert_allclose([*model.coef_[[2, 9, 20]], model.intercept_], [1, -2, 3, 4], rtol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("criterion", ["bic", "cv"])
@pytest.mark.parametrize(("n", "keep"), [(60, None), (60, [4]), (40_000, None)])
def test_small_effects_show_beside_a_huge_one(method, criterion, n, keep):
    X = regression(n, 12)[0]
    y = X[:, [4, 7, 9]] @ [1e9, 2, -1] + np.random.default_rng(1).standard_normal(n) / 10
    model = SubsetSelector(method, criterion=criterion, keep=keep, max_features=3).fit(X, y)
    assert list(model.get_support(indices=True)) == [4, 7, 9]
    assert_allclose(model.path_["rss"][-1], rss(X, y, [4, 7, 9]), rtol=1e-4)


def test_small_effects_show_among_more_columns_than_rows():
    X, y = wide()
    model = SubsetSelector().fit(X, y + 1e9 * X[:, 40])
    assert list(model.get_support(indices=True)) == [5, 40, 300, 699]
    assert list(SubsetSelector().fit(X, X[:, 40] - X[:, 9]).get_support(indices=True)) == [9, 40]


def noise_columns():
    rng = np.random.default_rng(0)
    return rng.standard_normal((70, 60)) + rng.standard_normal((70, 1)), rng.standard_normal(70)


def test_a_time_limit_gives_the_best_so_far():
    X, y = noise_columns()
    model = SubsetSelector("best", n_features=30, time_limit=0.05).fit(X, y)
    assert not model.optimal_
    assert model.n_features_ == 30
    assert_allclose(model.path_["rss"][30], rss(X, y, model.get_support(indices=True)))
    assert (model.path_["rss"] <= SubsetSelector(n_features=30).fit(X, y).path_["rss"]).all()


def test_a_search_too_deep_for_the_budget_is_refused():
    X, y = regression(300, 150)
    X[:, 0] = X[:, 1:].sum(axis=1)
    with lowdim.config(memory="16MiB", threads=2):
        with pytest.raises(MemoryError, match="A small max_features"):
            SubsetSelector("best", time_limit=1).fit(X, y)
        assert SubsetSelector("best", max_features=2).fit(X, y).optimal_


@pytest.mark.parametrize(("method", "criterion"), [("stepwise", "bic"), ("backward", "cv")])
def test_the_longest_paths_keep_to_the_budget(method, criterion):
    X, y = regression(600, 200, 0.9)
    model = SubsetSelector(method, criterion=criterion, max_features=200, cv=2).fit(X[:, :9], y)
    with lowdim.config(memory="8MiB", threads=1):
        assert traced_bytes(model.fit, X, y) < 6 * 2**20
        with pytest.raises(MemoryError, match="method='stepwise'"):
            SubsetSelector("backward").fit(np.tile(X, 2), y)


def test_ctrl_c_stops_the_search(monkeypatch):
    rounds, search = [], best.search

    def interrupted(*args):
        rounds.append(None)
        if len(rounds) > 2 and threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        return search(*args)

    monkeypatch.setattr(best, "search", interrupted)
    model, threads = SubsetSelector("best", n_features=30), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*noise_columns())
    assert threading.active_count() == threads
    assert not hasattr(model, "support_")


def test_the_bounds_keep_the_tree_small(monkeypatch):
    counts, search = [], best.search
    monkeypatch.setattr(best, "search", lambda *a: counts.append(search(*a)) or counts[-1])
    assert SubsetSelector("best").fit(*regression(1000, 40, 0.6)).optimal_
    assert 0 < sum(nodes for _, nodes in counts) < 200_000


def wide(seed=0):
    X, _ = regression(90, 700, seed=seed)
    noise = np.random.default_rng(seed + 1).standard_normal(90)
    return X, X[:, [5, 300, 699]] @ [3, -2, 2.5] + noise


@pytest.mark.parametrize("method", ["forward", "stepwise"])
def test_more_columns_than_rows_find_the_true_ones_by_default(method):
    for seed in range(4):
        model = SubsetSelector(method).fit(*wide(seed))
        assert list(model.get_support(indices=True)) == [5, 300, 699]
        assert model.criterion_ == "ebic"
        assert model.n_passes_ <= 12


def test_a_path_up_to_a_perfect_fit_of_noise_leaves_the_choice_alone():
    model = SubsetSelector(max_features=89).fit(*wide())
    assert model.path_["ebic"].argmin() > 45
    assert list(model.get_support(indices=True)) == [5, 300, 699]


@pytest.mark.parametrize("form", ["array", "offset", "float32", "sparse", "file", "gaps"])
@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_products_with_wide_data_agree_with_moments(monkeypatch, tmp_path, form, criterion):
    X, y = wide()
    X, weights = X[:, :320], None
    X[:, 7], X[:, 8] = 0.1, X[:, 5]
    if form == "offset":
        X += 1e7
        X[[0, -1], :20] += 2e3
    elif form == "sparse":
        X[:, 10:] *= X[:, 10:] > 0
        X[:, 5] += 1e6
    elif form == "gaps":
        weights = np.arange(90) % 3
        X[0] = np.nan
    given = {"float32": X.astype("f4"), "sparse": scipy.sparse.csr_array(X)}.get(form, X)
    if form == "file":
        np.save(given := tmp_path / "X.npy", X)
    model = SubsetSelector(criterion=criterion, max_features=6, keep=[2], cv=3)
    path, coef = model.fit(given, y, weights).path_, model.coef_
    assert model.n_passes_ > 2
    monkeypatch.setattr(SubsetSelector, "_is_tall", lambda *_: True)
    assert model.fit(given, y, weights).path_["columns"] == path["columns"]
    assert_allclose(path["rss"], model.path_["rss"], rtol=1e-8)
    assert_allclose(path[criterion], model.path_[criterion], rtol=1e-7)
    assert_allclose(coef, model.coef_, rtol=1e-9)


def test_a_long_path_stops_well_past_its_best():
    X, y = regression(400, 150)
    model, whole = SubsetSelector().fit(X, y), SubsetSelector(max_features=150).fit(X, y)
    assert len(model.path_["size"]) == model.n_features_ + 21
    assert_array_equal(model.support_, whole.support_)


def test_a_search_is_repeatable():
    X, y = tangled(60, 32, 0)
    with lowdim.config(threads=2):
        first, second = (SubsetSelector("best").fit(X, y).path_ for _ in range(2))
    with lowdim.config(threads=1):
        assert SubsetSelector("best").fit(X, y).path_["columns"] == first["columns"]
    assert_array_equal(first["rss"], second["rss"])
