"""CSR blocks as the kernels take them."""

from typing import Any

import numpy as np
import scipy.sparse
from numba import from_dtype, types

from lowdim.sources.shard import Array, working_dtype


def csr_arrays(block: Any) -> tuple[Array, ...]:
    """`(indptr, indices, data)`, with few enough types that little has to be compiled."""
    data = np.ascontiguousarray(block.data, working_dtype(block.dtype))
    return block.indptr.astype(np.int64), np.ascontiguousarray(block.indices), data


def csr_type(arrays: tuple[Array, ...]) -> Any:
    return types.Tuple([types.Array(from_dtype(a.dtype), 1, "C", readonly=True) for a in arrays])


def minus_row(block: Any, row: Array) -> Any:
    """`block - row` as a canonical CSR array, for a `row` that is mostly zeros."""
    if not row.any():
        return block
    return block - scipy.sparse.csr_array(row[None])[np.zeros(block.shape[0], np.intp)]
