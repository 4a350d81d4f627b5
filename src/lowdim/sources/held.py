"""A source that is read once and then kept, for jobs that take many passes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from lowdim.sources.arrays import ArrayShard
from lowdim.sources.shard import Array
from lowdim.sources.source import Source
from lowdim.sources.sparse import SparseShard


class Held(Source):
    """Errors still name the place in the original, and it still counts against the budget."""

    def __init__(self, original: Source, matrix: Any, size: int) -> None:
        shard = (SparseShard if original.is_sparse else ArrayShard)(matrix, original.name)
        shard.in_memory, shard.missing_code = False, original.missing_code
        super().__init__([shard])
        self._admits_missing = True  # reading it made the check
        self._original, self.size = original, size

    def describe(self, row: int, column: int) -> str:
        return self._original.describe(row, column)


def held_bytes(source: Source) -> float:
    """About what `hold` needs."""
    if source.is_sparse:  # the pieces, and then the whole
        return 2 * source.entries() * (source.dtype.itemsize + 4)
    return source.shape[0] * source.shape[1] * source.dtype.itemsize


def hold(source: Source, blocks: Iterator[tuple[int, Array]], limit: int) -> Held | None:
    """Keep all the `blocks` of `source`, unless they turn out to need more than `limit` bytes."""
    if not source.is_sparse:
        matrix = np.empty(source.shape, source.dtype, "F" if source.by_columns else "C")
        for first, rows in blocks:
            matrix[first : first + len(rows)] = rows
        return Held(source, matrix, matrix.nbytes)
    pieces: list[Any] = []
    size = 0
    for _, block in blocks:
        pieces.append(block.copy())
        size += sum(a.nbytes for a in (pieces[-1].data, pieces[-1].indices, pieces[-1].indptr))
        if 2 * size > limit:
            return None
    return Held(source, scipy.sparse.vstack(pieces, format="csr"), size)
