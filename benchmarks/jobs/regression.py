"""Lasso paths, cross-validation, single fits and ridge.

A path's error is its largest duality gap over y'y / n. glmnet runs if `Rscript` is on the path, and
adelie if ADELIE_PYTHON names a Python that has it.
"""

import importlib
import importlib.util
import os
import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.sparse

import lowdim

from ..workloads import ar_regression, largest_gap, relative_error, text_regression
from . import Job, Race, Timed

TOL = 1e-6
PEERS = Path(__file__).parents[1] / "peers"
DATA = Path(__file__).parents[3] / "shared" / "data"


def _quiet(function, *args, **options):
    with warnings.catch_warnings(action="ignore"):  # a peer's error is reported beside its time
        return function(*args, **options)


def _installed(*names):
    return {name: importlib.import_module(name) for name in names if importlib.util.find_spec(name)}


def _outside(X, y, alphas, l1_ratio, scratch, folds=None):
    """The peers that run in another process, and time themselves there."""
    folder, sparse = Path(tempfile.mkdtemp(dir=scratch)), scipy.sparse.issparse(X)
    arrays = {"y": y, "alphas": alphas, "l1_ratio": np.float64(l1_ratio)}
    arrays |= {"X": X.data, "indices": X.indices, "indptr": X.indptr} if sparse else {"X": X.T}
    for name, array in (arrays | ({} if folds is None else {"folds": folds})).items():
        array.tofile(folder / name)

    def run(*command):
        seconds = float(subprocess.check_output([*command, folder]))
        result = np.fromfile(folder / "result")
        return Timed(seconds, result.reshape(len(alphas), -1).T if folds is None else result)

    commands = {}
    if shutil.which("Rscript"):
        commands["glmnet"] = partial(run, "Rscript", PEERS / "glmnet.R")
    if folds is None and (python := os.environ.get("ADELIE_PYTHON")):
        commands["adelie"] = partial(run, python, PEERS / "adelie_path.py")
    return commands


def _lars(X, y, alphas):
    from sklearn.linear_model import lars_path

    gram = "auto" if len(X) > X.shape[1] else None
    knots, _, coefs = _quiet(
        lars_path, X, y, Gram=gram, method="lasso", alpha_min=alphas[-1], max_iter=10**5
    )
    right = np.searchsorted(-knots, -alphas).clip(1, len(knots) - 1)
    share = ((alphas - knots[right]) / (knots[right - 1] - knots[right])).clip(0, 1)
    return coefs[:, right - 1] * share + coefs[:, right] * (1 - share)


def _descent_peers(X, y, alphas, l1_ratio):
    from sklearn.linear_model import enet_path

    options = {"l1_ratio": l1_ratio, "alphas": alphas, "tol": TOL}
    peers = {"scikit-learn": lambda: _quiet(enet_path, X, y, max_iter=10**5, **options)[1]}
    installed = _installed("celer", "skglm")
    X = scipy.sparse.csc_matrix(X) if scipy.sparse.issparse(X) else X
    if celer := installed.get("celer"):
        peers["celer"] = lambda: _quiet(celer.celer_path, X, y, "lasso", **options)[1]
    if skglm := installed.get("skglm"):
        # Its tolerance bounds the gradient's excess, of which the gap is about |b|_1 times.
        tol = TOL * alphas[-1]
        model = skglm.ElasticNet(alphas[0], l1_ratio, fit_intercept=False, tol=tol, max_iter=200)
        _quiet(model.path, X[:, :20], y, alphas[:2])  # compiles
        peers["skglm"] = lambda: _quiet(model.path, X, y, alphas)[1]
    return peers


def _problem(name, size):
    if name == "sparse":
        return text_regression(max(int(20_000 * size), 200), max(int(200_000 * size), 8000), 1e-3)
    if name in ("khan", "gasoline"):
        if name == "khan":
            values = np.column_stack(
                [np.load(DATA / "khan.npz")[key] for key in ("X_train", "y_train")]
            )
        else:
            values = np.loadtxt(DATA / "gasoline.csv", delimiter=",", skiprows=1)
        values = values - values.mean(axis=0)
        return np.asfortranarray(values[:, :-1]), values[:, -1].copy()
    n, p, rho, true = SHAPES[name]
    return ar_regression(max(int(n * size), 60), max(int(p * size), true), rho, true)


def _grid(X, y, ratio, l1_ratio=1.0):
    return abs(X.T @ y).max() / len(y) / l1_ratio * np.geomspace(1, ratio, 100)


def _race(X, y, alphas, l1_ratio, ours, folder, descent=True):
    contenders = {"lowdim": ours}
    if l1_ratio == 1 and not scipy.sparse.issparse(X):
        contenders["lars_path"] = partial(_lars, X, y, alphas)
    if descent:
        contenders |= _descent_peers(X, y, alphas, l1_ratio) | _outside(
            X, y, alphas, l1_ratio, folder
        )
    return Race(contenders, lambda coefs: largest_gap(X, y, alphas, coefs, l1_ratio))


def path(name, ratio, l1_ratio, size, folder):
    X, y = _problem(name, size)
    alphas = _grid(X, y, ratio, l1_ratio)

    def ours():
        return lowdim.enet_path(X, y, l1_ratio=l1_ratio, alphas=alphas)[1]

    # On these, coordinate descent takes ten times as long as LARS and still misses the gap.
    return _race(X, y, alphas, l1_ratio, ours, folder, descent=name != "correlated")


def single(name, share, size, folder):
    X, y = _problem(name, size)
    alphas = _grid(X, y, share)[-1:]
    model = lowdim.Lasso(alphas[0], fit_intercept=False)
    return _race(X, y, alphas, 1.0, lambda: model.fit(X, y).coef_[:, None], folder)


def cross_validation(name, ratio, size, folder):
    from sklearn.linear_model import LassoCV, LassoLarsCV

    X, y = _problem(name, size)
    alphas, folds = _grid(X, y, ratio), (np.arange(len(y)) * 5 // len(y) + 1).astype(np.int32)

    def curve(cls, **options):
        return _quiet(cls(alphas=alphas, cv=5, **options).fit, X, y).mse_path_.mean(axis=1)

    def lars():
        model = _quiet(LassoLarsCV(cv=5, max_iter=10**5).fit, X, y)
        return np.interp(alphas, model.cv_alphas_, model.mse_path_.mean(axis=1))

    reference = np.zeros(len(alphas))
    for fold in range(1, 6):
        train, test = folds != fold, folds == fold
        mean, level = X[train].mean(axis=0), y[train].mean()
        coefs = _lars(X[train] - mean, y[train] - level, alphas)
        reference += (((X[test] - mean) @ coefs + level - y[test, None]) ** 2).mean(axis=0) / 5
    contenders = {
        "lowdim": partial(curve, lowdim.LassoCV),
        "scikit-learn": partial(curve, LassoCV, tol=TOL, max_iter=10**5),
        "LassoLarsCV": lars,
    }
    contenders |= _outside(X, y, alphas, 1.0, folder, folds)
    return Race(contenders, partial(relative_error, reference=reference))


def ridge(cls, alpha, size, folder):
    import sklearn.linear_model

    X, y = _problem("ridge", size)
    X = np.ascontiguousarray(X)

    def error(model):
        matrix = X.T @ X + getattr(model, "alpha_", alpha) * np.eye(X.shape[1])
        exact = scipy.linalg.solve(matrix, X.T @ y)
        return float(abs(model.coef_ - exact).max() / abs(exact).max())

    modules = {"lowdim": lowdim, "scikit-learn": sklearn.linear_model}
    return Race(
        {name: partial(getattr(m, cls)(alpha).fit, X, y) for name, m in modules.items()}, error
    )


SHAPES = {
    "wide": (500, 20_000, 0.6, 50),
    "correlated": (1000, 3000, 0.97, 100),
    "tall": (100_000, 500, 0.6, 50),
    "square": (1501, 1203, 0.3, 30),  # nothing was tuned to this one
    "ridge": (100_000, 300, 0.6, 50),
}
PATHS = [("wide", 1e-2), ("correlated", 1e-3), ("tall", 1e-3), ("sparse", 1e-2), ("square", 1e-2)]
PATHS += [("khan", 1e-2), ("gasoline", 1e-3)] * DATA.is_dir()

JOBS = [
    *(Job(f"lasso path, {name}", partial(path, name, ratio, 1.0)) for name, ratio in PATHS),
    Job("elastic-net path, wide", partial(path, "wide", 1e-2, 0.5)),
    Job("lasso 5-fold CV, tall", partial(cross_validation, "tall", 1e-3)),
    Job("lasso 5-fold CV, wide", partial(cross_validation, "wide", 1e-2)),
    *(
        Job(f"lasso at {share:g} of the largest penalty, {name}", partial(single, name, share))
        for name in ("wide", "tall")
        for share in (0.1, 0.01)
    ),
    Job("Ridge", partial(ridge, "Ridge", 1.0)),
    Job("RidgeCV, 50 penalties", partial(ridge, "RidgeCV", np.logspace(-2, 5, 50))),
]
