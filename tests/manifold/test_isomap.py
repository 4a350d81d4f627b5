import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.manifold
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist, squareform
from sklearn.utils import estimator_checks

import lowdim
from benchmarks.surfaces import swiss_roll
from lowdim import Isomap
from lowdim.manifold.fitting import Sizes
from tests.manifold.shapes import (
    assert_close,
    cloud,
    geodesics,
    inner_products,
    scaling,
    with_sign_rule,
)
from tests.peaks import traced_bytes

SAVED = Path(__file__).parents[1] / "saved" / "Isomap-1.npz"
ROLL, NEW = swiss_roll(500)[0], swiss_roll(70, seed=1)[0]
LINES = np.array([(x, y) for y, count in [(0, 12), (1000, 8)] for x in np.arange(count) ** 1.1])
both_methods = pytest.mark.parametrize("n_landmarks", [None, 40])


@pytest.mark.parametrize("X", [swiss_roll(570)[0], cloud(370, 30)], ids=["roll", "cloud"])
def test_it_matches_scikit_learn(X):
    ours = Isomap(8, 3).fit(X[70:])
    theirs = sklearn.manifold.Isomap(n_neighbors=8, n_components=3).fit(X[70:])
    assert_close(ours.dist_matrix_, theirs.dist_matrix_, 1e-13)
    assert_close(ours.embedding_, theirs.embedding_)
    assert_close(ours.transform(X[:70]), theirs.transform(X[:70]))
    assert_allclose(ours.reconstruction_error(), theirs.reconstruction_error(), 1e-8)


@both_methods
def test_a_swiss_roll_is_unrolled(n_landmarks):
    X, sheet = swiss_roll(1500)
    model = Isomap(10, 4, n_landmarks=n_landmarks).fit(X)
    assert procrustes(sheet, model.embedding_[:, :2])[2] < 2e-3
    assert model.residual_variance_[0] > 10 * model.residual_variance_[1:].max()
    assert_close(model.transform(X), model.embedding_)


@both_methods
def test_residual_variance_is_one_minus_the_squared_correlation(n_landmarks):
    model = Isomap(10, 3, n_landmarks=n_landmarks).fit(ROLL)
    rows = model.landmarks_ if n_landmarks else np.arange(len(ROLL))
    D = squareform(geodesics(ROLL, 10)[rows][:, rows], checks=False)
    r = np.array([np.corrcoef(D, pdist(model.embedding_[rows, :d]))[0, 1] for d in (1, 2, 3)])
    assert_allclose(model.residual_variance_, 1 - r**2, 1e-9)


def test_landmarks_triangulate_as_published():
    model = Isomap(n_landmarks=30).fit(ROLL)
    D = geodesics(ROLL, 10)[model.landmarks_]
    Y = (D**2).T @ np.linalg.pinv(scaling(D[:, model.landmarks_], 2)).T
    Y = (Y - Y.mean(axis=0)) / -2
    assert_close(model.embedding_, with_sign_rule(Y @ np.linalg.svd(Y, False)[2].T))
    other = Isomap(n_landmarks=30, random_state=1).fit(ROLL)
    assert set(other.landmarks_) != set(model.landmarks_)


def test_as_many_landmarks_as_rows_is_the_exact_method():
    model = Isomap(n_landmarks=500).fit(ROLL)
    assert model.landmarks_ is None
    assert_array_equal(model.embedding_, Isomap().fit_transform(ROLL))


@pytest.mark.parametrize(("budget", "threads"), [("6MiB", 1), ("9MiB", 3)])
def test_landmarks_whose_distances_pass_the_budget(budget, threads):
    X, new = swiss_roll(4000)[0], swiss_roll(300, seed=1)[0]
    ample = Isomap(n_landmarks=250).fit(X)
    with lowdim.config(memory=budget, threads=threads):
        tight = Isomap(n_landmarks=250).fit(X)
        assert_close(tight.embedding_, ample.embedding_)
        for rows in new, new[:3]:  # searches from the landmarks, and from the rows
            assert_close(tight.transform(rows), ample.transform(rows))
    assert tight._chart.geodesics._held.size == 0


def test_pieces_are_named_or_bridged():
    with pytest.raises(ValueError, match=r"2 pieces, of 12 and 8 points.*n_neighbors.*'bridge'"):
        Isomap(3).fit(LINES)
    with pytest.raises(ValueError, match=r"10 pieces, of (2, ){7}2 and fewer points"):
        Isomap(1).fit((np.arange(20) // 2 * 10 + np.arange(20) % 2)[:, None])
    sloped = LINES + [0, 0.1] * LINES[:, :1] * (LINES[:, 1:] > 0)  # one closest pair
    model = Isomap(3, disconnected="bridge").fit(sloped)
    assert_close(model.dist_matrix_, geodesics(sloped, 3), 1e-13)
    assert_close(model.embedding_[:, :1], scaling(geodesics(sloped, 3), 1))


@both_methods
@pytest.mark.parametrize(("n_neighbors", "p"), [(4, 2), (10, 2), (4, 12)])
@pytest.mark.parametrize("shift", [0, 30])
def test_a_repeated_point_gets_equal_coordinates(n_landmarks, n_neighbors, p, shift):
    X = cloud(60, p)
    X = np.insert(X, [3, 3, 20, 41, 41, 60], X[0] + shift, axis=0)
    copies = (X[3] == X).all(axis=1)
    Y = Isomap(n_neighbors, n_landmarks=n_landmarks).fit_transform(X)
    assert Y.shape == (66, 2)
    assert len(np.unique(Y[copies], axis=0)) == 1
    assert len(np.unique(Y, axis=0)) == len(np.unique(X, axis=0))


def test_landmarks_are_not_spent_on_copies():
    X = np.random.default_rng(0).random((40, 2)) * [3, 1]
    X = np.r_[X, np.tile(X[0], (400, 1))]
    with_copies = Isomap(len(X), n_landmarks=4).fit(X)
    assert len(np.unique(X[with_copies.landmarks_], axis=0)) == 4
    assert_allclose(pdist(with_copies.embedding_[:40]), pdist(X[:40]), atol=1e-9)
    few = X[37:80]
    assert len(np.unique(few[Isomap(n_landmarks=9).fit(few).landmarks_], axis=0)) == 4


def test_copies_that_break_the_graph_are_named():
    with pytest.raises(ValueError, match="Repeats of other rows, 120 in all"):
        Isomap(5).fit(np.repeat(cloud(40, 3), 4, axis=0))


@pytest.mark.parametrize(("n", "n_landmarks"), [(6, None), (100, None), (100, 5)])
def test_nothing_but_one_point(n, n_landmarks):
    model = Isomap(3, n_landmarks=n_landmarks).fit(np.full((n, 3), 0.1))
    assert_array_equal(model.embedding_, np.zeros((n, 2)))
    assert_array_equal(model.transform([[1, 2, 3]]), [[0, 0]])
    assert_array_equal(model.residual_variance_, [0, 0])


def test_large_negative_eigenvalues_are_passed_over():
    angles = np.arange(200) * np.pi / 100
    X = np.c_[np.cos(angles), np.sin(angles)]
    values = np.linalg.eigvalsh(inner_products(geodesics(X, 2)))
    assert -values[0] > 2 * values[-3]
    Y = Isomap(2, 4).fit_transform(X)
    assert_allclose((Y**2).sum(axis=0), values[:-5:-1], 1e-10)


@both_methods
def test_a_line_has_one_dimension(n_landmarks):
    x = np.arange(100.0) ** 1.2
    model = Isomap(4, n_landmarks=n_landmarks).fit(np.c_[x, x, x] / 3**0.5)
    assert_close(model.embedding_[:, 0], x - x.mean(), 1e-12)
    assert not model.embedding_[:, 1].any()
    assert model.residual_variance_.max() < 1e-12


@both_methods
def test_fitted_points_keep_their_place_among_tied_neighbours(n_landmarks):
    grid = np.indices((15, 9)).reshape(2, -1).T
    model = Isomap(6, n_landmarks=n_landmarks).fit(grid)
    assert_close(model.transform(grid), model.embedding_)


@pytest.mark.parametrize("p", [3, 20])
@pytest.mark.parametrize(
    ("dtype", "offset", "scale", "tol"),
    [
        ("f8", 1e9, 1, 1e-9),
        ("f4", 50_000, 1, 1e-6),
        ("f8", 0, 2.0**600, 1e-9),
        ("f8", 0, 2.0**-600, 1e-9),
    ],
)
def test_offsets_and_scales_cost_no_accuracy(p, dtype, offset, scale, tol):
    X = (cloud(120, p) * scale + offset).astype(dtype)
    model = Isomap().fit(X)
    expected = scaling(geodesics((X.astype(float) - offset) / scale, 10), 2)
    for Y in model.embedding_, model.transform(X):
        assert Y.dtype == dtype
        assert_close(Y / scale, expected, tol)


def test_bits_repeat_and_threads_change_only_rounding():
    X = swiss_roll(1300)[0]
    with lowdim.config(threads=3):
        first, second = Isomap().fit_transform(X), Isomap().fit_transform(X)
    assert_array_equal(first, second)
    with lowdim.config(threads=1):
        assert_close(Isomap().fit_transform(X), first)


def test_files_and_other_inputs(tmp_path):
    np.save(tmp_path / "X.npy", ROLL)
    model, out = Isomap(), tmp_path / "Y.npy"
    expected = Isomap().fit_transform(ROLL)
    assert_array_equal(model.fit_transform(tmp_path / "X.npy", out=out), expected)
    assert_array_equal(Isomap().fit_transform(scipy.sparse.csr_array(ROLL)), expected)
    with lowdim.config(memory="100KiB"):  # several blocks
        assert_close(model.transform(tmp_path / "X.npy", out=out), expected)
        shards = [ROLL[:7], ROLL[7:7], ROLL[7:300], ROLL[300:]]
        assert_close(model.transform(lowdim.scan(shards)), expected)
    assert_close(model.transform(iter(shards)), expected)
    array = np.empty((70, 2), np.float32)
    assert model.transform(NEW, out=array) is array
    assert_close(array, model.transform(NEW), 1e-6)
    assert model.transform(NEW[:0]).shape == (0, 2)
    for write in model.save, lambda path: model.fit_transform(path, out=path):
        with pytest.raises(ValueError, match="also an input"):
            write(tmp_path / "X.npy")


def test_bad_values_are_named_and_nothing_is_lost(tmp_path):
    model, bad = Isomap().fit(ROLL), ROLL.copy()
    before = model.transform(NEW)
    bad[499, 1] = np.nan
    for call in model.fit, lambda X: model.transform(X, out=tmp_path / "Y.npy"):
        with pytest.raises(ValueError, match="NaN in X, row 499, column 1"):
            call(bad)
    for rows, dtype in [(NEW * 1e200, None), (NEW * 1e30, "f2")]:
        with pytest.raises(ValueError, match="overflows"):
            model.transform(rows, dtype=dtype)
    with pytest.raises(ValueError, match="overflows"):
        model.fit((ROLL * 1e37).astype("f4"))
    assert not list(tmp_path.iterdir())
    assert_array_equal(model.transform(NEW), before)


@pytest.mark.parametrize(
    "params",
    [
        {"n_neighbors": 0},
        {"n_neighbors": 2.5},
        {"n_components": True},
        {"n_components": 501},
        {"n_landmarks": 2},
        {"disconnected": "ignore"},
        {"random_state": -1},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        Isomap(**params).fit(ROLL)


def test_a_job_too_large_is_refused_before_it_is_read():
    with pytest.raises(MemoryError, match=r"Exact Isomap of 100,000 points needs.*n_landmarks"):
        Isomap().fit(np.broadcast_to(np.nan, (100_000, 3)))
    with pytest.raises(MemoryError, match="PCA could reduce"):
        Isomap(n_landmarks=100).fit(np.broadcast_to(np.nan, (100_000, 1000)))
    with lowdim.config(threads=8):
        for sizes in Sizes(8000, 3, 10, 2, 0), Sizes(10**6, 3, 10, 2, 1000):
            assert sizes.memory() < 512 * 2**20


@pytest.mark.parametrize(("n", "p", "n_landmarks"), [(2000, 3, 0), (1500, 40, 0), (30_000, 3, 20)])
def test_a_fit_stays_within_the_memory_that_it_asks_for(n, p, n_landmarks):
    X = swiss_roll(n)[0] if p == 3 else cloud(n, p)
    model = Isomap(n_landmarks=n_landmarks or None).fit(X[:600])  # compiles
    needed = Sizes(n, p, 10, 2, n_landmarks).memory()
    with lowdim.config(memory=needed):
        assert traced_bytes(model.fit, X) < needed


def test_progress_is_shown_on_request(capsys):
    with lowdim.config(progress=True):
        Isomap(n_landmarks=40).fit(ROLL)
    report = capsys.readouterr().err
    assert all(f"{stage}: 100%" in report for stage in ("neighbours", "geodesics", "placing"))


@both_methods
def test_a_model_comes_back_whole_from_a_small_file(tmp_path, n_landmarks):
    frame = pd.DataFrame(np.vstack([ROLL, ROLL[:30] / 9 + 99]), columns=list("xyz"), dtype="f4")
    model = Isomap(n_landmarks=n_landmarks, disconnected="bridge").fit(frame)
    model.save(tmp_path / "m.npz")
    assert (tmp_path / "m.npz").stat().st_size < 100 * len(frame) + 5000
    for loaded in lowdim.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model)):
        assert loaded.get_params() == model.get_params()
        assert loaded.reconstruction_error() == model.reconstruction_error()
        assert_array_equal(loaded.transform(NEW), model.transform(NEW))
        for name in "embedding_", "residual_variance_", "dist_matrix_", "feature_names_in_":
            assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)
        assert_array_equal(loaded.landmarks_, model.landmarks_)


def test_a_file_in_format_1_still_opens():
    angles = np.arange(12) ** 1.1 / 4
    arc, model = np.c_[np.cos(angles), np.sin(angles)], lowdim.load(SAVED)
    assert_close(model.embedding_, scaling(geodesics(arc, 2), 1))
    assert_close(model.transform(arc), model.embedding_)


def test_a_damaged_file_is_refused(tmp_path):
    arrays = dict(np.load(SAVED))
    edges = arrays["edges"]
    for key, value in [
        ("edges", edges + 1),
        ("edges", edges[:, :3]),
        ("edges", edges[[0, 0]]),
        ("rows", arrays["rows"] // 2),
        ("landmarks", np.array([-1])),
        ("points", arrays["points"] * np.nan),
        ("weights", arrays["weights"][:, 1:]),
    ]:
        np.savez(tmp_path / "m.npz", **arrays | {key: value})
        with pytest.raises(ValueError, match=f"damaged.*{key}"):
            lowdim.load(tmp_path / "m.npz")


# scikit-learn's checks use separate clusters, which are an error unless they are bridged.
@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
@pytest.mark.parametrize("n_landmarks", [None, 8])
def test_check_estimator(n_landmarks):
    model = Isomap(n_landmarks=n_landmarks, disconnected="bridge")
    results = estimator_checks.check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
