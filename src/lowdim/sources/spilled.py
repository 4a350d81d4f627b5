"""A source whose slabs of columns come from a temporary copy, so that it is read only once."""

import shutil
import tempfile
from collections.abc import Generator
from typing import IO

import numpy as np

from lowdim.sources.scan import scan
from lowdim.sources.scratch import Unpacked
from lowdim.sources.shard import Array
from lowdim.sources.source import SLAB_READ_BYTES, Source


class Spilled(Source):
    """It looks like the original to those who plan passes, so results keep their bits."""

    def __init__(self, original: Source) -> None:
        vars(self).update(vars(original))
        self._copy = Unpacked()

    def slab(self, start: int, stop: int) -> Array:
        copy = scan(self._copy.path(self._write), dtype=self.dtype, shape=self.shape)
        return np.asarray(copy.slab(start, stop), order="F" if self.by_columns else "C")

    def _write(self, file: IO[bytes]) -> Generator[None, None, None]:
        for _, rows in self.blocks(max(SLAB_READ_BYTES // (self.row_bytes() + 1), 1)):
            for row in rows:
                file.write(row.tobytes())
            yield


def can_spill(source: Source) -> bool:
    """Whether it is dense, and its copy would take under half of the free temporary space."""
    size = len(source) * source.shape[1] * source.dtype.itemsize
    return not source.is_sparse and 2 * size < shutil.disk_usage(tempfile.gettempdir()).free
