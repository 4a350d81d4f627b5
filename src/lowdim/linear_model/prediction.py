"""Passes that apply fitted coefficients to rows."""

from typing import Any

import numpy as np

from lowdim.linear_model.dataset import Dataset
from lowdim.passes.affine import FLOAT64, map_source
from lowdim.passes.moments import add_row_by_row, merge_moments
from lowdim.passes.slabs import reads_best_in_slabs, slab_product, write_beside
from lowdim.passes.summary import Moments
from lowdim.passes.sweep import Blocks, Cost, blame_block, fold, plan_sweep
from lowdim.passes.threads import blas_threads
from lowdim.sources import Source
from lowdim.sources.shard import Array
from lowdim.sources.source import sparse_matrix


def predictions(source: Source, coef: Array, intercept: Any, out: Any, dtype: Any) -> Any:
    """`coef` is (p,) or (targets, p), and the result has an axis for targets if it has."""
    shape = (len(source), *np.shape(coef)[:-1])
    coef = np.atleast_2d(coef).T
    if out is None and dtype is None and (matrix := sparse_matrix(source)) is not None:
        result = (matrix @ coef + intercept).reshape(shape)
        if np.isfinite(result).all():
            return result

    def apply(rows: Array, result: Array) -> bool:
        with np.errstate(all="ignore"):
            np.matmul(rows.astype(np.float64, copy=False), coef, out=result)
            result += intercept
        return bool(np.isfinite(result).all())

    cost = Cost(coef.size, row_bytes=8 * len(coef) * (source.dtype != FLOAT64))
    names = [f"prediction{j}" for j in range(shape[1])] if shape[1:] else ["prediction"]
    if reads_best_in_slabs(source, 3 * coef.shape[1]):
        used = coef.any(axis=1) | (np.arange(len(coef)) == 0)
        result = slab_product(source.select(used), np.zeros(used.sum()), coef[used], FLOAT64)
        return write_beside(source, (result + intercept).reshape(shape), out, dtype, names)
    with blas_threads(1):
        return map_source(source, apply, FLOAT64, shape, cost, out, dtype, "predict", names)


def r_squared(data: Dataset, coef: Array, intercept: Any) -> float:
    """Averaged over the targets, which are the rows of `coef`."""
    p, t = data.p, len(coef)
    plan = plan_sweep(data.joined, Cost(coef.size, row_bytes=8 * (p + 6 * t + 2)), "A score")

    def lane(blocks: Blocks) -> Array:
        moments = Moments.empty(2 * t)
        for first, rows in blocks:
            weights = data.weights.block(first, len(rows))
            with np.errstate(all="ignore"):
                errors = rows[:, p:] - rows[:, :p] @ coef.T - intercept
            if not add_row_by_row(moments, np.hstack([rows[:, p:], errors]), weights):
                blame_block(data.joined, first, rows, weights)
        return moments.array

    with blas_threads(1):
        total = Moments(fold(data.joined, plan, lane, merge_moments, "score"))
    spread, squares = total.diagonal().reshape(2, t)
    squares = squares + total.weight * total.mean()[t:] ** 2
    unexplained = np.divide(squares, spread, out=(squares > 0) * 1.0, where=spread > 0)
    return float(1 - unexplained.mean())
