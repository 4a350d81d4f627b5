"""Each column's mean and variance, for data too wide for a covariance matrix."""

from typing import Any, NamedTuple

import numpy as np

from lowdim.passes.missing import missing_code
from lowdim.passes.slabs import find_columns
from lowdim.passes.weights import Weights
from lowdim.sources import as_source
from lowdim.sources.shard import Array


class ColumnStats(NamedTuple):
    mean: Array
    variance: Array
    weight: Array


def column_stats(
    X: Any, *, sample_weight: Any = None, missing_value: float | None = None
) -> ColumnStats:
    """The mean and the variance (ddof=1) of each column of `X`, in one pass.

    Missing values are left out: NaN, a file's own code, and `missing_value`.

    Returns
    -------
    mean, variance : ndarray of shape (n_features,)
        NaN where a column has too few values.
    weight : ndarray of shape (n_features,)
        How many values each column has, or their total weight.
    """
    source = as_source(X)
    if not len(source):
        raise ValueError(f"{source.name} has no rows")
    weights, code = Weights(sample_weight, len(source)), missing_code("mean", missing_value, source)
    columns = find_columns(source.admitting_missing(), weights, code)
    total = columns.weights
    mean = np.where(total > 0, columns.mean, np.nan)
    return ColumnStats(mean, columns.squares / np.where(total > 1, total - 1, np.nan), total)
