"""What the routes that form no covariance matrix share: how they begin, and how they end."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lowdim._config import settings
from lowdim.decomposition.orthonormal import complete, orthonormalize
from lowdim.decomposition.request import Request
from lowdim.decomposition.sides import Data
from lowdim.decomposition.spectrum import Spectrum, assemble, count_above
from lowdim.passes.affine import FLOAT64, working_dtype
from lowdim.passes.columns import Columns
from lowdim.passes.threads import blas_threads
from lowdim.sources.shard import Array


class Pairs(NamedTuple):
    values: Array
    vectors: Array  # rows
    residuals: Array
    rounding: Array  # the likely rounding error in each value


class TooMany(Exception):
    """A fraction of the variance needs at least `count` components, for which there is no room."""

    def __init__(self, count: int, n_passes: int) -> None:
        self.count, self.n_passes = count, n_passes


def fits(plan: Callable[..., object], *arguments: Any) -> bool:
    """Whether `plan` finds room in the budget."""
    try:
        plan(*arguments)
    except MemoryError:
        return False
    return True


def first_precision(data: Data, request: Request) -> np.dtype[Any]:
    """The precision to try first. Small jobs are instant in either."""
    n, p = data.source.shape
    is_worth_it = request.tol >= 1e-5 and n * p > 2e5 and min(n, p) >= 32
    return working_dtype(data.source.dtype) if is_worth_it else FLOAT64


def finish(
    pairs: Pairs,
    columns: Columns,
    divisor: float,
    request: Request,
    dtype: np.dtype[Any] = FLOAT64,
    is_rough: bool = False,
) -> Spectrum:
    """Make the vectors orthonormal, and make up their number with directions of no variance.

    They came from products in `dtype`, and are orthogonal to its precision unless `is_rough`.
    """
    count = len(pairs.values) if isinstance(request.n_components, float) else request.limit
    values, components, residuals, rounding = (_padded(part, count) for part in pairs)
    known = count_above(values, rounding + (16 * np.finfo(dtype).eps) ** 2 * abs(values[0]))
    known = min(known, request.rows - 1)
    for row in components[:known]:
        row *= 1 / max(row.max(), -row.min(), 1e-300)  # so that squares stay in range
        row *= 1 / max(np.sqrt(np.einsum("i,i", row, row)), 1e-300)
    with blas_threads(settings().thread_count() if components.size > 1e6 else 1):
        if known and (is_rough or dtype != FLOAT64 or values[known - 1] < 1e-4 * values[0]):
            known = orthonormalize(components[:known])
        complete(components, known)
    values[known:] = 0
    how = request.standardize, divisor
    variances = columns.scaled_variances(*how)
    table = np.array([columns.mean, columns.scale(*how), variances, variances])
    spectrum = assemble(components, values, rounding, table, float(variances.sum()), request)
    return spectrum._replace(errors=residuals)


def _padded(rows: Array, count: int) -> Array:
    if len(rows) == count:
        return np.ascontiguousarray(rows)
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]))])
