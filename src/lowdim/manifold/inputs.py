"""Checks of parameters and values, and the unit that keeps squared distances in range."""

import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowdim.passes.sweep import blame_block
from lowdim.sources import Source
from lowdim.sources.shard import Array

_READ_BYTES = 2**20


def checked_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def finite_blocks(source: Source, count: int) -> Iterator[tuple[int, Array]]:
    """Yield `(first_row, rows)` for new float64 blocks of `count` rows, whatever the shards."""
    block, start, filled = np.empty((0, 0)), 0, 0
    for _, piece in source.blocks(max(_READ_BYTES // (source.row_bytes() + 1), 1)):
        while len(piece):
            if not filled:
                block = np.empty((min(count, len(source) - start), source.shape[1]))
            taken = min(len(piece), len(block) - filled)
            block[filled : filled + taken], piece = piece[:taken], piece[taken:]
            filled += taken
            if filled == len(block):
                if not (np.isfinite(block.min()) and np.isfinite(block.max())):
                    blame_block(source, start, block)
                yield start, block
                start, filled = start + filled, 0


def unit_for(size: float) -> float:
    """A power of two near `size`. Dividing by it is exact."""
    return math.ldexp(1.0, math.frexp(size)[1] - 1) if size else 1.0
