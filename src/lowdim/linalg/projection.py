"""Orthogonal projection onto a span."""

from typing import Any

import numpy as np
import scipy.linalg

from lowdim.linalg.jacobi import as_real_array
from lowdim.passes.affine import FLOAT64, AffineMap, map_source, precision_for
from lowdim.passes.sweep import Cost
from lowdim.sources import as_source
from lowdim.sources.shard import Array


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
    k = len(axes)
    if not k:
        axes, k, real = np.zeros((1, p)), 1, FLOAT64
    down = AffineMap(np.zeros(p), axes.T, np.zeros(k), real)
    up = AffineMap(np.zeros(k), axes, np.zeros(p), real)

    def apply(rows: Array, result: Array) -> bool:
        coordinates = np.empty((len(rows), k), real)
        return down.apply(rows, coordinates) and up.apply(coordinates, result)

    cost = Cost(*(a + b for a, b in zip(down.cost, up.cost, strict=True)))  # type: ignore[arg-type]
    cost = cost._replace(row_bytes=k * real.itemsize)
    return map_source(source, apply, real, source.shape, cost, out, dtype, "project")


def _orthonormal_rows(basis: Array, p: int) -> Array:
    """Orthonormal rows with the same span."""
    if basis.ndim != 2 or basis.shape[1] != p:
        raise ValueError(f"basis must have shape (k, {p}), as X has {p} columns, not {basis.shape}")
    if not np.isfinite(basis).all():
        i, j = np.argwhere(~np.isfinite(basis))[0]
        raise ValueError(f"basis is not finite: entry ({i}, {j}) is {basis[i, j]}")
    epsilon = np.finfo(basis.dtype if basis.dtype.char in "ef" else np.float64).eps
    rows = basis[basis.any(axis=1)].astype(np.float64)
    if not len(rows):
        return rows
    rows /= abs(rows).max(axis=1, keepdims=True)
    # What the rounding of the rows' own dtype, or of the SVD, could have made is no direction.
    cutoff = max(float(epsilon), max(rows.shape) * 2.0**-52) * np.linalg.norm(rows)
    _, singular, axes = scipy.linalg.svd(rows, full_matrices=False)
    return axes[singular > cutoff]
