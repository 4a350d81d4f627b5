"""SciPy sparse matrices as shards, and the checks that let kernels trust their indices."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from lowdim.sources.shard import (
    RESHAPE,
    Columns,
    Spans,
    SparseRowsShard,
    check_dtype,
    check_matrix,
)


class SparseShard(SparseRowsShard):
    in_memory = True

    def __init__(self, matrix: Any, name: str) -> None:
        check_dtype(matrix.dtype, name)
        check_matrix(matrix.shape, name, RESHAPE)
        self.name, self.shape, self.dtype = name, matrix.shape, matrix.dtype
        self.matrix = checked_sparse(matrix, name)

    @functools.cached_property
    def _by_rows(self) -> Any:
        return canonical_rows(self.matrix)

    def sparse_blocks(self, spans: Spans, columns: Columns) -> Iterator[Any]:
        for span in spans:
            yield pick_sparse(row_view(self._by_rows, span.start, span.stop), columns)

    @functools.cached_property
    def _row_entries(self) -> int:
        return int(np.diff(self._by_rows.indptr).max(initial=0))

    def row_entries(self) -> int:
        return self._row_entries

    def entries(self) -> int:
        return self.matrix.nnz


def checked_sparse(matrix: Any, name: str) -> Any:
    """`matrix` as CSR or CSC, with every index known to lie inside it."""
    try:
        if matrix.format == "coo":  # its constructor checks the indices, and its converters do not
            matrix = type(matrix)((matrix.data, matrix.coords), matrix.shape)
        if matrix.format in ("csr", "csc", "bsr"):
            # On a shallow copy, since the check may recast the index arrays.
            matrix = copy.copy(matrix)
            # SciPy's own check skips this where the last pointer is 0, and lets differences wrap.
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("indptr must not decrease")
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}") from None
    return matrix if matrix.format in ("csr", "csc") else checked_sparse(matrix.tocsr(), name)


def canonical_rows(matrix: Any) -> Any:
    """A checked matrix as a CSR array with sorted indices and no duplicates. It is not changed."""
    rows = scipy.sparse.csr_array(matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def row_view(matrix: Any, start: int, stop: int) -> Any:
    """Some rows of a canonical CSR array. Slicing, or the constructor, would copy their entries."""
    low, high = matrix.indptr[start], matrix.indptr[stop]
    rows = scipy.sparse.csr_array((stop - start, matrix.shape[1]), dtype=matrix.dtype)
    rows.data, rows.indices = matrix.data[low:high], matrix.indices[low:high]
    rows.indptr = matrix.indptr[start : stop + 1] - low
    rows.has_canonical_format = True
    return rows


def pick_sparse(rows: Any, columns: Columns) -> Any:
    """Some columns of a canonical CSR array, in the same form."""
    if isinstance(columns, slice) and len(range(rows.shape[1])[columns]) == rows.shape[1]:
        return rows
    picked = rows[:, columns]
    picked.sort_indices()
    return picked
