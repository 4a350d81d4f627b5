"""Least squares on the chosen columns, as accurately as `LinearRegression` does it."""

import numpy as np

from lowdim._config import config, settings
from lowdim.kernels.moments import MEAN, SCATTER, TOTALS
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.folds import Stretches
from lowdim.linear_model.least_squares import solve_ridge
from lowdim.linear_model.tall import (
    NeedsExactMoments,
    Sample,
    Statistics,
    gather_statistics,
    statistics_bytes,
)
from lowdim.passes.summary import Moments
from lowdim.sources.shard import Array


def refit(
    columns: Array, statistics: Statistics | None, data: Dataset | None
) -> tuple[Array, float]:
    """The coefficients of ascending `columns` and the intercept; from the moments if they serve."""
    if statistics:
        groups = statistics.groups if statistics.is_partition else statistics.groups[:1]
        groups = [_of_columns(group, np.append(columns, statistics.p)) for group in groups]
        try:
            return _solve(statistics._replace(groups=groups, p=len(columns)).whole(True))
        except NeedsExactMoments:
            pass
    assert data
    few = Dataset(data.X.select(columns), data.y, None)
    few.weights = data.weights
    data.n_passes += 1
    folds, budget = Stretches(few.n, 1), settings().memory
    # The search's results are still held, and blocks of whole rows could fill any budget.
    with config(memory=min(budget // 2 + statistics_bytes(few, folds), budget)):
        return _solve(gather_statistics(few, folds, exact=True).whole(True))


def _solve(sample: Sample) -> tuple[Array, float]:
    results = solve_ridge(sample, 0.0, standardize=False)
    return results["coef_"][0], float(results["intercept_"][0])


def _of_columns(moments: Moments, columns: Array) -> Moments:
    p, k, whole = moments.n_features, len(columns), moments.array
    part = Moments.empty(k)
    part.array[TOTALS] = whole[TOTALS, : part.array.shape[1]]
    part.array[MEAN:SCATTER, :k] = whole[MEAN:SCATTER, columns]
    j, i = np.tri(k, dtype=bool).nonzero()
    top, right = columns[i], columns[j]
    part.array[SCATTER + i, j] = whole[SCATTER + top, right]
    part.array[SCATTER + k - i, j - i] = whole[SCATTER + p - top, right - top]
    return part
