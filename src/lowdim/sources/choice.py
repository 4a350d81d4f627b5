"""From a choice of columns, by name, number, slice or mask, to their places."""

import collections
from typing import Any

import numpy as np

from lowdim.sources.shard import Array, Columns, Shard


def column_numbers(columns: Any, shard: Shard) -> Array:
    width = shard.shape[1]
    chosen = np.arange(width)[columns] if isinstance(columns, slice) else np.atleast_1d(columns)
    if chosen.ndim != 1 or not chosen.size:
        raise ValueError(f"columns must pick at least one column from a flat list, not {columns!r}")
    if chosen.dtype.kind in "UO":
        numbers = {name: j for j, name in enumerate(shard.column_names or [])}
        if unknown := [name for name in chosen.tolist() if name not in numbers]:
            labels = [name for name in unknown if name in shard.label_names]
            note = f"; {labels} are labels, not numbers" if labels else ""
            raise ValueError(f"{shard.name} has no columns named {unknown}{note}")
        if len(numbers) < width:
            counts = collections.Counter(shard.column_names)
            if twice := [name for name in chosen.tolist() if counts[name] > 1]:
                raise ValueError(f"{shard.name} has several columns named {twice[0]!r}")
        return np.array([numbers[name] for name in chosen])
    if chosen.dtype.kind == "b":
        if len(chosen) != width:
            raise ValueError(f"the columns mask has {len(chosen)} entries for {width} columns")
        return column_numbers(np.flatnonzero(chosen), shard)
    if chosen.dtype.kind not in "iu":
        raise TypeError(f"columns must be numbers, names, a slice or a mask, not {columns!r}")
    chosen = chosen.astype(np.intp)
    if (outside := chosen[(chosen < -width) | (chosen >= width)]).size:
        raise ValueError(f"{shard.name} has {width} columns, so there is no column {outside[0]}")
    return chosen % width


def as_slice_if_possible(numbers: Array) -> Columns:
    consecutive = (np.diff(numbers) == 1).all()
    return slice(int(numbers[0]), int(numbers[-1]) + 1) if consecutive else numbers


def places_by_name(
    names: list[str] | None, wanted: list[str] | None, name: str
) -> list[int] | None:
    """Where the `wanted` columns lie, if all are among `names` and are not simply those."""
    if not names or not wanted or names == wanted or not set(names).issuperset(wanted):
        return None
    here, there = collections.Counter(names), collections.Counter(wanted)
    if twice := [column for column in wanted if here[column] > 1 or there[column] > 1]:
        raise ValueError(
            f"the columns of {name} cannot be matched by name, since several are named {twice[0]!r}"
        )
    position = {column: j for j, column in enumerate(names)}
    return [position[column] for column in wanted]
