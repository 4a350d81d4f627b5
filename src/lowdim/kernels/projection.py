"""Scores of a few rows, `(X - mean) @ components.T`, straight from the caller's arrays.

`affine.py` is faster for many rows, but first has to pack the components.
"""

from typing import Any

import numpy as np

from lowdim.kernels._compile import allocating_kernel, inner, kernel
from lowdim.kernels._cpu import VECTOR_BYTES
from lowdim.kernels._simd import lane_sum, load, multiply_add, splat
from lowdim.kernels.tiles import Array

_LANES = VECTOR_BYTES // 4  # two registers, to hide the additions' latency
_FLOAT64_VECTOR = (0.0,) * _LANES


@inner
def centred_dot(x: Array, mean: Any, y: Array) -> float:
    """(x - mean) . y in float64, for any strides. `mean` may be None."""
    packed = x.strides[0] == x.itemsize and y.strides[0] == y.itemsize
    if mean is not None:
        packed &= mean.strides[0] == mean.itemsize
    whole, total = len(x) // _LANES * _LANES if packed else 0, 0.0
    if whole:
        sums = splat(0, _FLOAT64_VECTOR)
        for j in range(0, whole, _LANES):
            values = load(x, j, sums)
            if mean is not None:
                values = values - load(mean, j, sums)
            sums = multiply_add(values, load(y, j, sums), sums)
        total = lane_sum(sums)
    for j in range(whole, len(x)):
        value = np.float64(x[j])
        if mean is not None:
            value -= mean[j]
        total += value * y[j]
    return total


@inner
def require_floats(out: Array) -> None:
    if out.dtype.type(0.5) != 0.5:
        raise ValueError("an array that receives results must be float32 or float64")


@kernel
def project_rows_into(X: Array, mean: Array, components: Array, out: Array) -> None:
    """`project_rows` into `out`, which must not overlap `X`."""
    if X.shape[-1] != components.shape[1] or len(mean) != components.shape[1]:
        raise ValueError("project_rows: X, mean and components must have the same columns")
    if out.shape[:-1] != X.shape[:-1] or out.shape[-1] != len(components):
        raise ValueError("project_rows: out must have X's rows and a column for each component")
    require_floats(out)
    for row in np.ndindex(X.shape[:-1]):
        for k in range(len(components)):
            out[row][k] = centred_dot(X[row], mean, components[k])


@allocating_kernel
def project_rows(X: Array, mean: Array, components: Array) -> Array:
    """The float64 scores `(X - mean) @ components.T` of one row or of a matrix of rows."""
    out = np.empty(X.shape[:-1] + (len(components),))  # noqa: RUF005  (Numba has no `*` here)
    project_rows_into(X, mean, components, out)
    return out
