"""Checks of parameters and values, and the unit that keeps squared distances in range."""

import math
import numbers
from typing import Any

import numpy as np

from lowdim.passes.sweep import blame_block
from lowdim.sources import Source
from lowdim.sources.shard import Array


def checked_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def read_finite(source: Source, first: int, count: int) -> Array:
    """Some rows, as a new float64 array."""
    rows = source.read(first, count)
    if not (np.isfinite(rows.min()) and np.isfinite(rows.max())):
        blame_block(source, first, rows)
    return rows


def unit_for(size: float) -> float:
    """A power of two near `size`. Dividing by it is exact."""
    return math.ldexp(1.0, math.frexp(size)[1] - 1) if size else 1.0
