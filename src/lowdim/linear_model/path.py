"""Regularisation paths as functions."""

from typing import Any

import numpy as np

from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.folds import Stretches
from lowdim.linear_model.params import check, check_grid, check_params, is_number, make_options
from lowdim.linear_model.routes import (
    Route,
    TallRoute,
    WideRoute,
    suits_moments,
    warn_if_unconverged,
)
from lowdim.linear_model.tall import gather_statistics
from lowdim.passes.checkpoint import checkpointing
from lowdim.passes.sweep import require_memory
from lowdim.passes.threads import Team
from lowdim.sources.outputs import StrPath
from lowdim.sources.shard import Array

_NOT_PARAMS = "X", "y", "sample_weight", "checkpoint"


def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: Any = 100,
    standardize: bool = False,
    penalty_factor: Any = None,
    positive: bool = False,
    sample_weight: Any = None,
    coef_init: Any = None,
    tol: float = 1e-7,
    max_iter: int = 10_000,
    checkpoint: StrPath | None = None,
) -> tuple[Array, Array, Array]:
    """The elastic net at many penalties. Like scikit-learn's, it fits no intercept.

    Parameters
    ----------
    alphas : int or array
        The penalties, or how many to space geometrically from the least that empties the model
        down to `eps` times that.
    coef_init : array of shape (n_features,), optional
        A warm start. The other parameters are those of `ElasticNet`.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,), descending
    coefs : ndarray of shape (n_features, n_alphas)
    dual_gaps : ndarray of shape (n_alphas,)
    """
    if checkpoint is not None:
        params = {name: value for name, value in locals().items() if name not in _NOT_PARAMS}
        with checkpointing(checkpoint, "enet_path", params):
            return enet_path(X, y, sample_weight=sample_weight, **params)
    check_params(
        {"standardize": standardize, "positive": positive, "tol": tol, "max_iter": max_iter}
    )
    check("l1_ratio", l1_ratio, is_number(l1_ratio, 0, 1), "from 0 to 1")
    count = check_grid(alphas, eps, l1_ratio)
    data = Dataset(X, y, sample_weight)
    if data.n_targets != 1 or data.n == 0:
        raise ValueError(f"a path needs rows and one target, but y has shape {data.y.shape}")
    options = make_options(data.p, False, standardize, penalty_factor, positive, tol, max_iter)
    starts = None if coef_init is None else np.asarray(coef_init, float)[None]
    if starts is not None and (starts.shape != (1, data.p) or not np.isfinite(starts).all()):
        raise ValueError(f"coef_init must be {data.p} finite numbers")
    if not data.X.in_memory:
        require_memory(8 * data.p * count, f"A path of {count} models on {data.p:,} columns")
    folds = Stretches(data.n, 1)
    data.vouch(folds)
    with Team() as team:
        if suits_moments(data, folds, is_path=True):
            route: Route = TallRoute(gather_statistics(data, folds, exact=False), options, team)
        else:
            route = WideRoute(data, folds, options, team)
        grid = route.grid(alphas, eps, l1_ratio)
        (path,) = route.paths(grid, l1_ratio, starts)
    warn_if_unconverged([path], stacklevel=3)
    return grid, path.dense(data.p).T, path.gaps


def lasso_path(X: Any, y: Any, **options: Any) -> tuple[Array, Array, Array]:
    """`enet_path` with `l1_ratio=1`."""
    return enet_path(X, y, l1_ratio=1.0, **options)
