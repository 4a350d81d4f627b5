"""A source turned on its side, so that passes can run over slabs of its columns."""

from collections.abc import Callable, Iterator

import numpy as np

from lowdim.sources.shard import Array, Columns, Shard, Spans
from lowdim.sources.source import SLAB_READ_BYTES, Source


class Transposed(Shard):
    """Its rows are the columns of `source`, after `prepare(first_column, slab)` if that is given.

    `prepare` makes a new slab of `dtype`.
    """

    def __init__(
        self,
        source: Source,
        prepare: Callable[[int, Array], Array] | None = None,
        dtype: np.dtype | None = None,
    ) -> None:
        self.source, self._prepare = source, prepare
        self.name, self.shape = source.name, source.shape[::-1]
        self.dtype, self.in_memory = dtype or source.dtype, source.in_memory
        # Unless columns are stored whole, each slab costs a read for each row, so wide ones pay.
        self.column_major = not source.slices_columns or not (source.in_memory or source.by_columns)
        self.reader_bytes = max(shard.reader_bytes for shard in source.shards)
        self.reader_bytes += SLAB_READ_BYTES + (not source.slices_columns) * source.row_bytes()

    def blocks(self, spans: Spans, columns: Columns) -> Iterator[Array]:
        for span in spans:
            slab = self.source.slab(span.start, span.stop)
            yield (self._prepare(span.start, slab) if self._prepare else slab).T

    def row_bytes(self, columns: Columns) -> int:
        # Two slabs, since the last is held while the next is made, and a copy to join or turn one.
        made = 2 * self.dtype.itemsize if self._prepare else 0
        return self.shape[1] * (3 * self.source.dtype.itemsize + made) + 128
