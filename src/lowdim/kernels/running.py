"""Running moments for users' compiled loops: the checked face of `moments.py`.

Each function takes the array that `moments_create` returns. Bad arguments leave it as it was.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lowdim.kernels import moments as layout
from lowdim.kernels._compile import allocating_kernel, inner, kernel
from lowdim.kernels._simd import address
from lowdim.kernels.jacobi import jacobi_eigh_into, work_entries
from lowdim.kernels.moments import COUNT, MEAN, TOTALS, WEIGHT, Floats, feature_count
from lowdim.kernels.projection import require_floats
from lowdim.kernels.tile_sweeps import Workspace, new_workspace
from lowdim.kernels.tiled_moments import add_rows
from lowdim.kernels.tiles import Array


class Components(NamedTuple):
    variances: Floats
    components: Floats
    converged: bool


@inner
def _width(moments: Floats) -> int:
    p = feature_count(moments)
    is_float64 = moments.itemsize == 8 and moments.strides[1] == 8
    if p < 1 or moments.shape != layout.moments_shape(p) or not is_float64:
        raise ValueError("moments must be an array from moments_create")
    return p


@inner
def _check_rows(moments: Floats, X: Array, weight: float) -> None:
    if X.shape[-1] != _width(moments):
        raise ValueError("X and moments have different numbers of columns")
    if not 0 <= weight < 1e100:
        raise ValueError("weight must be finite and not negative")
    moderate = True
    for value in X.flat:
        moderate &= abs(value) < 1e100
    if weight > 0 and not moderate:
        raise ValueError("X holds a NaN, an infinity or a value past 1e100")


@inner
def _pool_rows(moments: Floats, X: Array, weight: float, sign: float) -> None:
    for row in np.ndindex(X.shape[:-1]):
        layout.pool_row(moments, X[row], sign * weight)
        moments[TOTALS, COUNT] += sign


@allocating_kernel
def moments_create(n_features: int) -> Floats:
    """Empty moments. Any float64 zeros of shape `moments_shape(n_features)` serve as well."""
    if n_features < 1:
        raise ValueError("n_features must be positive")
    return np.zeros(layout.moments_shape(n_features))


@kernel
def moments_update(moments: Floats, X: Array, weight: float = 1.0) -> None:
    """Add one row, or each row of a matrix, in double-double arithmetic."""
    _check_rows(moments, X, weight)
    _pool_rows(moments, X, weight, 1.0)


@kernel
def moments_remove(moments: Floats, X: Array, weight: float = 1.0) -> None:
    """Take back rows that `moments_update` added with this weight.

    Raises, and leaves `moments` unusable, if a variance comes out negative or lost in rounding:
    after rows that were never added, or a spike of more than about 1e12 deviations.
    """
    _check_rows(moments, X, weight)
    rows = X.size // X.shape[-1]
    if rows > moments[TOTALS, COUNT] or rows * weight > moments[TOTALS, WEIGHT] * (1 + 1e-9):
        raise ValueError("cannot remove more rows or weight than were added")
    _pool_rows(moments, X, weight, -1.0)
    if layout.settle(moments) >= 0:
        raise ValueError("the removal left no reliable variance; sum the remaining rows afresh")


@allocating_kernel
def moments_workspace(n_features: int) -> Workspace:
    """Scratch for `moments_update_block`. Each thread needs its own."""
    return new_workspace(n_features, np.float64)


@kernel
def moments_update_block(moments: Floats, X: Array, work: Any) -> None:
    """Add the rows of a matrix at the speed of a matrix product, in float64."""
    _check_rows(moments, X, 1.0)
    if work.n_features != X.shape[1]:
        raise ValueError("work must come from moments_workspace, for the same number of columns")
    nothing = work.sums[:0]
    add_rows(moments, X, work.gram[:0], nothing, work, np.bool_(False), nothing, None)


@kernel
def moments_merge(moments: Floats, other: Floats) -> None:
    """Add the rows that `other`, a different array, summarises."""
    if _width(moments) != _width(other):
        raise ValueError("cannot merge moments with different numbers of columns")
    if address(moments) == address(other):
        raise ValueError("cannot merge moments into themselves; merge a copy")
    layout.pool_moments(moments, other)


@kernel
def moments_fade(moments: Floats, factor: float) -> None:
    """Multiply all weights so far by `factor`, such as 0.5 ** (1 / halflife) before each row."""
    _width(moments)
    if not 0 <= factor <= 1:
        raise ValueError("factor must be between 0 and 1")
    layout.fade(moments, factor)


@kernel
def moments_count(moments: Floats) -> int:
    """The number of rows added and not removed."""
    _width(moments)
    return int(moments[TOTALS, COUNT])


@kernel
def moments_mean_into(moments: Floats, out: Array) -> None:
    """`moments_mean` into `out`."""
    if len(out) != _width(moments):
        raise ValueError("out must have one entry for each column")
    require_floats(out)
    for j in range(len(out)):
        out[j] = moments[MEAN, j] if moments[TOTALS, WEIGHT] > 0 else np.nan


@allocating_kernel
def moments_mean(moments: Floats) -> Floats:
    """The mean, or NaN if there are no rows."""
    out = np.empty(_width(moments))
    moments_mean_into(moments, out)
    return out


@kernel
def moments_covariance_into(moments: Floats, out: Array, ddof: float = 1.0) -> None:
    """`moments_covariance` into `out`."""
    p = _width(moments)
    if out.shape != (p, p):
        raise ValueError("out must have a row and a column for each column of the data")
    require_floats(out)
    divisor = layout.divisor(moments, ddof)
    if divisor > 0:
        layout.read_scatter(moments, divisor, out)
    else:
        out.fill(np.nan)


@allocating_kernel
def moments_covariance(moments: Floats, ddof: float = 1.0) -> Floats:
    """The covariance matrix, or NaN if the total weight does not pass `ddof`."""
    out = np.empty((_width(moments), _width(moments)))
    moments_covariance_into(moments, out, ddof)
    return out


@kernel
def pca_work_size(n_features: int) -> int:
    """The length of the float64 `work` array that `pca_from_moments_into` needs."""
    return (n_features + 1) * n_features + work_entries(n_features)


@kernel
def pca_from_moments_into(
    moments: Floats, variances: Array, components: Array, work: Floats, standardize: bool = False
) -> bool:
    """`pca_from_moments` into arrays of shapes (k,) and (k, p). Returns `converged`."""
    p, k = _width(moments), len(variances)
    if k > p or components.shape != (k, p):
        raise ValueError("pca_from_moments: needs k <= p variances, and components of shape (k, p)")
    if len(work) < pca_work_size(p):
        raise ValueError("pca_from_moments: work must be pca_work_size(p) long")
    require_floats(variances)
    require_floats(components)
    values, matrix = work[:p], work[p : p + p * p].reshape(p, p)
    moments_covariance_into(moments, matrix, 1.0)
    if standardize:
        for i in range(p):
            values[i] = math.sqrt(matrix[i, i]) if matrix[i, i] > 0 else 1.0
        for i in range(p):
            for j in range(p):
                matrix[i, j] /= values[i] * values[j]
    converged = jacobi_eigh_into(matrix, values, matrix, work[p + p * p :])
    for i in range(k):
        variances[i] = 0.0 if values[p - 1 - i] < 0 else values[p - 1 - i]
        for j in range(p):
            components[i, j] = matrix[j, p - 1 - i]
    return converged


@allocating_kernel
def pca_from_moments(moments: Floats, k: int, standardize: bool = False) -> Components:
    """The k largest variances (ddof=1) and their components as rows, by Jacobi rotations.

    With fewer than two rows, they are NaN and `converged` is False.
    """
    p = _width(moments)
    variances, components = np.empty(k), np.empty((k, p))
    work = np.empty(pca_work_size(p))
    converged = pca_from_moments_into(moments, variances, components, work, standardize)
    return Components(variances, components, converged)
