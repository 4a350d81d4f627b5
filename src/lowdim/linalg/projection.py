"""Orthogonal projection onto a span."""

from typing import Any, cast

import numpy as np
from scipy.linalg import lapack

from lowdim.linalg.jacobi import as_real_array
from lowdim.passes.affine import FLOAT64, AffineMap, map_source, precision_for
from lowdim.passes.sweep import Cost
from lowdim.passes.threads import solver_threads
from lowdim.sources import as_source
from lowdim.sources.shard import Array, epsilon_of

_CACHED_BYTES = 2**22  # BLAS is as fast on so little, and starts sooner
_NARROW = 12  # so few columns take one product in place of two


def project(X: Any, basis: Any, *, out: Any = None, dtype: Any = None) -> Array:
    """The nearest point to each row of `X` in the span of the rows of `basis`.

    Parameters
    ----------
    X : one row, or a matrix, path or Source
    basis : array of shape (k, p) or (p,)
        Its rows need not be orthogonal, independent or of like size.
    out, dtype
        As in `PCA.transform`.
    """
    if (
        isinstance(X, np.ndarray | list | tuple)
        and len(X)
        and isinstance(X[0], np.number | np.bool_ | int | float)
    ):
        rows_out = out[None] if isinstance(out, np.ndarray) else out
        return project(np.asanyarray(X)[None], basis, out=rows_out, dtype=dtype)[0]
    source = as_source(X)
    p, real = source.shape[1], precision_for(source.dtype, out, dtype)
    axes = _orthonormal_rows(np.atleast_2d(as_real_array(basis, "basis")), p)
    k, array = len(axes), cast(Array, source.array)
    is_plain = array is not None and array.dtype == real and out is None and dtype is None
    if is_plain and array.nbytes <= _CACHED_BYTES and (result := _by_blas(array, axes)) is not None:
        return result
    if not k:
        axes, k, real = np.zeros((1, p)), 1, FLOAT64
    if p <= _NARROW:
        both = AffineMap(np.zeros(p), axes.T @ axes, np.zeros(p), real)
        return both.map(source, out, dtype, "project")
    down = AffineMap(np.zeros(p), axes.T, np.zeros(k), real)
    up = AffineMap(np.zeros(k), axes, np.zeros(p), real)

    def apply(rows: Array, result: Array) -> bool:
        coordinates = np.empty((len(rows), k), real)
        return down.apply(rows, coordinates) and up.apply(coordinates, result)

    cost = Cost(*(a + b for a, b in zip(down.cost, up.cost, strict=True)))  # type: ignore[arg-type]
    cost = cost._replace(row_bytes=k * real.itemsize)
    return map_source(source, apply, real, source.shape, cost, out, dtype, "project")


def _by_blas(rows: Array, axes: Array) -> Array | None:
    """None if a value is not finite or may overflow, for the full pass to find."""
    axes = axes.astype(rows.dtype, copy=False)
    with np.errstate(all="ignore"), solver_threads(rows.size // 4096, wakes_at=64):
        coordinates = axes @ rows.T
        is_moderate = len(axes) and np.vdot(coordinates, coordinates) < np.inf
        product = np.dot if len(axes) == 1 else np.matmul  # the faster of the two
        return product(coordinates.T, axes) if is_moderate else None


def _orthonormal_rows(basis: Array, p: int) -> Array:
    """Orthonormal rows with the same span."""
    if basis.ndim != 2 or basis.shape[1] != p:
        raise ValueError(f"basis must have shape (k, {p}), as X has {p} columns, not {basis.shape}")
    rows = basis.astype(np.float64)
    sizes = abs(rows).max(axis=1, keepdims=True)
    if not sizes.max(initial=0) < np.inf:
        i, j = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(f"basis is not finite: entry ({i}, {j}) is {basis[i, j]}")
    if not sizes.all():
        rows, sizes = rows[sizes[:, 0] > 0], sizes[sizes[:, 0] > 0]
    if not len(rows):
        return rows
    axes, singular, _, failed = lapack.dgesdd((rows / sizes).T, 1, 0)
    if failed:
        raise np.linalg.LinAlgError("the SVD of the basis did not converge")
    # What the rounding of the rows' own dtype, or of the SVD, could have made is no direction.
    epsilon = max(epsilon_of(basis.dtype), max(rows.shape) * 2.0**-52)
    return axes.T[singular > epsilon * singular.dot(singular) ** 0.5]
