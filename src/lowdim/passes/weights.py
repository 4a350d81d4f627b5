"""Row weights, which may be a memory map too large to hold."""

from typing import Any

import numpy as np

from lowdim.sources.arrays import find_mapping
from lowdim.sources.shard import Array

NO_WEIGHTS = np.empty(0)


class Weights:
    """A `sample_weight` argument, checked as it is read. None stands for ones."""

    def __init__(self, sample_weight: Any = None, rows: int = 0) -> None:
        self.given = sample_weight is not None
        if not self.given:
            return
        values = np.asarray(sample_weight)
        if values.dtype.kind not in "fiub" or values.shape not in [(), (rows,)]:
            raise ValueError(
                f"sample_weight must be {rows} numbers, one for each row, but has shape "
                f"{values.shape} and dtype {values.dtype}"
            )
        self._mapping = find_mapping(values)[1]
        self._values = values if values.ndim else np.broadcast_to(values, rows)

    def block(self, first: int, count: int) -> Array:
        """The weights of some rows as a new float64 array, or an empty one for ones."""
        if not self.given or not count:
            return NO_WEIGHTS
        stored = self._values[first : first + count]
        block = stored.astype(np.float64)
        if self._mapping:
            self._mapping.release(stored)
        if not 0 <= block.min() <= block.max() < np.inf:
            row = int(np.argmin((block >= 0) & (block < np.inf)))
            raise ValueError(
                f"sample_weight must be finite and not negative; row {first + row} has {block[row]}"
            )
        return block


ONES = Weights()
