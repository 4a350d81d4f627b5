"""Row weights, which may be a memory map or a Dask array too large to hold."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from lowdim.passes.cluster import runs_on_dask
from lowdim.passes.sweep import Blocks, Plan, fold
from lowdim.sources import Source, as_source
from lowdim.sources.arrays import find_mapping
from lowdim.sources.dask_shards import dask_shard, is_dask
from lowdim.sources.shard import Array

NO_WEIGHTS = np.empty(0)
_PIECE = 2**16


class Weights:
    """A `sample_weight` argument, checked as it is read. None stands for ones."""

    def __init__(self, sample_weight: Any = None, rows: int = 0) -> None:
        self.given = sample_weight is not None
        if not self.given:
            return
        values: Any
        if is_dask(sample_weight) and sample_weight.ndim == 1:
            values = Source([dask_shard(sample_weight, "sample_weight", is_beside=True)])
            shape = values.shape[:1]
        else:
            values = np.asarray(sample_weight)
            shape = values.shape
        if values.dtype.kind not in "fiub" or shape not in [(), (rows,)]:
            raise ValueError(
                f"sample_weight must be {rows} numbers, one for each row, but has shape "
                f"{shape} and dtype {values.dtype}"
            )
        is_mapped = shape and find_mapping(values)[1]
        self._values = as_source(values[:, None]) if is_mapped else values

    @np.errstate(over="ignore")
    def totals(self, rows: int) -> tuple[int, float]:
        """How many rows have a positive weight, and their total weight."""
        if not self.given:
            return rows, float(rows)

        def totals_of(spans: Iterable[tuple[int, int]]) -> Array:
            blocks = (self.block(first, count) for first, count in spans)
            return sum((np.array([np.count_nonzero(b), b.sum()]) for b in blocks), np.zeros(2))

        def lane(blocks: Blocks) -> Array:
            return totals_of((first, len(block)) for first, block in blocks)

        if isinstance(self._values, Source) and runs_on_dask(self._values):
            found = fold(self._values, Plan(1, _PIECE), lane, operator.add, "weights")
        else:
            found = totals_of(
                (first, min(_PIECE, rows - first)) for first in range(0, rows, _PIECE)
            )
        if found[1] == np.inf:
            raise ValueError("the sum of sample_weight overflows float64; rescale the weights")
        return int(found[0]), float(found[1])

    def block(self, first: int, count: int) -> Array:
        """The weights of some rows as a new float64 array, or an empty one for ones."""
        if not self.given or not count:
            return NO_WEIGHTS
        if isinstance(self._values, Source):
            block = self._values.read(first, count).ravel()
        elif self._values.ndim:
            block = self._values[first : first + count].astype(np.float64)
        else:
            block = np.full(count, float(self._values))
        if not 0 <= block.min() <= block.max() < np.inf:
            row = int(np.argmin((block >= 0) & (block < np.inf)))
            raise ValueError(
                f"sample_weight must be finite and not negative; row {first + row} has {block[row]}"
            )
        return block


ONES = Weights()
