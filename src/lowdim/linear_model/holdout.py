"""Test errors straight from the rows, for data too wide for moments."""

from typing import Any

import numpy as np

from lowdim._config import settings
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.folds import Folds, check_split_weights
from lowdim.passes.slabs import reads_best_in_slabs
from lowdim.passes.sweep import Blocks, fold, plan_one_lane
from lowdim.sources.shard import Array


def split_weights(data: Dataset, folds: Folds, split: int) -> tuple[Array, Array]:
    """Each row's weight in a split's training set and in its test set."""
    train, test = (counts * data.row_weights for counts in folds.counts(split, data.n))
    check_split_weights(split, train.sum(), test.sum())
    return train, test


def holdout_errors(data: Dataset, tests: list[tuple[Array, Any, Array, Array]]) -> list[Array]:
    """In one pass, the mean squared error of each model of each test.

    A test is the rows' weights, the columns used, their coefficients (models, targets, columns)
    and the intercepts (models, targets).
    """
    matrix, X, targets = data.sparse, data.X, data.targets
    if reads_best_in_slabs(X) and not any(isinstance(test[1], slice) for test in tests):
        read = np.unique(np.concatenate([[0], *(test[1] for test in tests)])).astype(np.intp)
        X, tests = X.select(read), [(w, np.searchsorted(read, u), c, i) for w, u, c, i in tests]
    row_bytes = X.row_bytes() + 8 * max(2 * c.shape[2] + 3 * i.size for _, _, c, i in tests)

    def lane(blocks: Blocks) -> list[Array]:
        sums = [np.zeros(len(coefs)) for _, _, coefs, _ in tests]
        for first, rows in blocks:
            for total, (weights, used, coefs, intercepts) in zip(sums, tests, strict=True):
                chosen = np.flatnonzero(weights[first : first + rows.shape[0]])
                features = (
                    rows[:, used][chosen]
                    if matrix is not None or isinstance(used, slice)
                    else rows[np.ix_(chosen, used)]
                )
                predicted = features @ coefs.reshape(intercepts.size, coefs.shape[2]).T
                errors = (
                    predicted.reshape(len(chosen), *intercepts.shape)
                    + intercepts
                    - targets[first + chosen, None]
                )
                total += weights[first + chosen] @ (errors**2).mean(axis=2)
        return sums

    if matrix is None:
        plan = plan_one_lane(X, max(settings().memory // 8 // row_bytes, 1))
        sums = fold(X, plan, lane, lambda a, b: list(map(np.add, a, b)), "errors")
    else:
        sums = lane(iter([(0, matrix)]))
    data.n_passes += 1
    return [total / weights.sum() for total, (weights, *_) in zip(sums, tests, strict=True)]
