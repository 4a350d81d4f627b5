"""Standard errors and tests for least squares, from the moments that the fit kept."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

from lowdim.linear_model.tall import Sample
from lowdim.passes.threads import solver_threads
from lowdim.sources.shard import Array


class Inference(NamedTuple):
    """What R's `summary(lm(...))` reports. With several targets, results have an axis for them.

    Weights count as repeats. Without an intercept, R² is taken about zero. A coefficient that
    dependent columns leave undetermined has NaN, as has everything if no degree of freedom is left.
    """

    n_samples: int
    df_model: int
    df_residual: float
    coef_se: Array
    coef_t: Array
    coef_p: Array
    intercept_se: Any
    intercept_t: Any
    intercept_p: Any
    sigma: Any
    r2: Any
    adjusted_r2: Any
    f: Any
    f_p: Any


class _Factor(NamedTuple):
    pivots: Array  # a largest set of independent columns
    triangle: Array  # R, with R'R their scatter
    rss: Array
    entangled: Array  # the pivots that other columns depend on


def infer(model: Any) -> Inference | None:
    """None unless `model` is unpenalised least squares with more rows than columns."""
    if not hasattr(model, "rank_") or getattr(model, "alpha_", None) is not None:
        return None
    if model._statistics is None:
        return None
    sample = model._statistics.whole(model.fit_intercept)
    p, total = sample.p, sample.scatter.diagonal()[sample.p :]
    with solver_threads(p):
        pivots, triangle, rss, entangled = _factorise(sample, model.rank_)
        inverse = scipy.linalg.solve_triangular(triangle, np.eye(len(pivots)))
    rank, has_intercept = len(pivots), bool(model.fit_intercept)
    degrees = max(sample.weight - rank - has_intercept, 0.0)
    spread = np.full(p, np.nan)
    spread[pivots] = np.where(entangled, np.nan, np.linalg.norm(inverse, axis=1))
    leverage = 1 / sample.weight + np.sum((sample.mean[pivots] @ inverse) ** 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = rss / (degrees or np.nan)
        coef_se = np.sqrt(variance)[:, None] * spread
        intercept_se = np.sqrt(variance * (leverage if has_intercept and rank == p else np.nan))
        coef_t, intercept_t = model.coef_ / coef_se, model.intercept_ / intercept_se
        f = (total - rss).clip(0) / (rank or np.nan) / variance
        results = {
            "coef_se": coef_se,
            "coef_t": coef_t,
            "coef_p": 2 * scipy.special.stdtr(degrees, -abs(coef_t)),
            "intercept_se": intercept_se,
            "intercept_t": intercept_t,
            "intercept_p": 2 * scipy.special.stdtr(degrees, -abs(intercept_t)),
            "sigma": np.sqrt(variance),
            "r2": 1 - rss / total,
            "adjusted_r2": 1 - variance * (sample.weight - has_intercept) / total,
            "f": f,
            "f_p": scipy.special.fdtrc(rank, degrees, f),
        }
    if np.ndim(model.coef_) == 1:
        results = {name: result[0] for name, result in results.items()}
    return Inference(sample.count, rank, degrees, **results)


def _factorise(sample: Sample, rank: int) -> _Factor:
    p, squares = sample.p, sample.scatter.diagonal()
    live = np.flatnonzero(squares[:p])
    if not sample.is_exact and rank == len(live):  # elimination is far slower, and no better here
        with contextlib.suppress(np.linalg.LinAlgError):
            triangle = scipy.linalg.cholesky(sample.scatter[np.ix_(live, live)])
            explained = scipy.linalg.solve_triangular(triangle, sample.scatter[live, p:], trans="T")
            rss = squares[p:] - (explained**2).sum(axis=0)
            return _Factor(live, triangle, rss.clip(0), np.zeros(len(live), bool))
    reduced = sample.eliminated(np.zeros(p))
    pivots = reduced.pivots
    dependent = np.setdiff1d(live, pivots)
    shares = reduced.table[np.ix_(pivots, dependent)] ** 2 * squares[pivots, None]
    entangled = (shares > 100 * reduced.floor[dependent]).any(axis=1)
    return _Factor(
        pivots, reduced.factor[:, pivots], reduced.table.diagonal()[p:].clip(0), entangled
    )
