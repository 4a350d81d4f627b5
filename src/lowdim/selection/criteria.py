"""The figures by which a size is chosen, and how far a path is worth following."""

import math

import numpy as np
from scipy.special import gammaln

from lowdim.sources.shard import Array

CRITERIA = ("bic", "ebic", "aic", "cp", "adjr2", "cv")


def criteria(
    shares: Array,
    terms: Array,
    total: float,
    n: float,
    candidates: int,
    noise: float,
    resolution: float,
) -> dict[str, Array]:
    """The columns of a path's table, for models that leave these `shares` of the `total` squares.

    `terms` counts their coefficients with the intercept. `noise` is the full model's residual
    variance as a share of the total, or NaN. Shares under `resolution` are rounding.
    """
    shares = np.where(shares > resolution, shares, 0.0)
    resolved = np.maximum(shares, resolution)  # so that perfect fits tie, and the smallest wins
    deviance = n * (np.log(resolved) + math.log(total or 1.0) - math.log(n))
    freedom = np.where(n > terms, n - terms, np.nan)
    bic = deviance + math.log(n) * terms
    return {
        "rss": shares * total,
        "r2": 1 - shares,
        "adjr2": 1 - shares * (n - 1) / freedom,
        "cp": resolved / noise - n + 2 * terms,
        "aic": deviance + 2 * terms,
        "bic": bic,
        "ebic": bic + 2 * math.log(max(candidates, 1)) * (terms - terms[0]),
    }


def best_row(table: dict[str, Array], criterion: str) -> int:
    """The first row that is best by a criterion. A NaN never wins."""
    scores = -table[criterion] if criterion == "adjr2" else table[criterion]
    return int(np.argmin(np.where(np.isnan(scores), np.inf, scores)))


def most_among_many(n: float, candidates: int) -> int:
    """How many of more columns than rows can be chosen before noise outruns the extended BIC.

    The best k of p columns of noise lower the deviance by up to about 2 log C(p, k) n / (n - k).
    """
    k = np.arange(1, min(int(n / 2), candidates) + 1)
    subsets = gammaln(candidates + 1) - gammaln(k + 1) - gammaln(candidates - k + 1)
    is_safe = 2 * subsets * n / (n - k) <= k * math.log(max(n * candidates**2, 1))
    return max(int(np.logical_and.accumulate(is_safe).sum()), 1)
