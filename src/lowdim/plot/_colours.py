"""What a value for each row looks like: a colour for each group, or a scale for numbers."""

import contextlib
import datetime
import numbers
from typing import Any

import numpy as np

from lowdim.plot._axes import PLAIN, Axes, label, legend, matplotlib
from lowdim.sources.paths import natural_order
from lowdim.sources.shard import Array

_MOST_GROUPS = 20
_GREY = 0.75, 0.75, 0.75


class Colouring:
    """Text, booleans and a few whole numbers are groups. Other numbers and dates go on a scale.

    Past 20 groups, the smallest share one grey. On a scale, NaN is grey.
    """

    def __init__(self, color: Any, n: int) -> None:
        name = getattr(color, "name", None)
        self._title = label(name) if isinstance(name, str) else ""
        values = np.asarray(color)
        if values.shape not in [(n,), (n, 1)]:
            raise ValueError(f"color must have a value for each of {n:,} rows, not {values.shape}")
        values, self._are_dates = _typed(values.ravel())
        self._values = values
        self._names: list[Any] = []
        if self._are_dates or (values.dtype.kind in "fiu" and not _are_codes(values)):
            finite = values[np.isfinite(values)]
            limits = (finite.min(), finite.max()) if finite.size else (0, 1)
            self._scale = matplotlib("cm").ScalarMappable(matplotlib("colors").Normalize(*limits))
        else:
            self._group(values, getattr(getattr(color, "dtype", None), "categories", ()))

    def _group(self, values: Array, categories: Any) -> None:
        names, codes, counts = np.unique(
            values.astype(str) if values.dtype == object else values,
            return_inverse=True,
            return_counts=True,
        )
        crowded = len(names) > _MOST_GROUPS
        kept = np.sort(np.argsort(-counts, kind="stable")[: _MOST_GROUPS - crowded])
        if names.dtype.kind == "U":
            ranks = {str(category): rank for rank, category in enumerate(categories)}
            places = {j: (ranks.get(names[j], len(ranks)), natural_order(names[j])) for j in kept}
            kept = np.array(sorted(places, key=places.__getitem__))
        pairs = np.array(matplotlib("cm").tab20.colors)
        palette = np.vstack([pairs[::2], pairs[1::2]])  # the strong shades first
        if crowded:
            palette = np.delete(palette, 17, axis=0)  # the pale grey
        self._values, self._table = codes, np.tile(_GREY, (len(names), 1))
        self._table[kept] = palette[: len(kept)]
        self._names = [f"{name:.15g}" if values.dtype.kind == "f" else name for name in names[kept]]
        self._keys = list(self._table[kept])
        if crowded:
            self._names.append(f"{len(names) - len(kept):,} others")
            self._keys.append(_GREY)

    def channels(self, rows: slice) -> Array:
        """Numbers for each row, whose means over a cell `mixed` turns into its colour."""
        values = self._values[rows]
        if self._names:
            return self._table[values]
        known = np.isfinite(values)
        return np.column_stack([np.where(known, values, 0), known]).astype(np.float64)

    def mixed(self, means: Array) -> Array:
        """Red, green and blue, along the last axis."""
        if self._names:
            return means
        total, known = means[..., 0], means[..., 1]
        colours = self._scale.to_rgba((total / np.where(known, known, 1)).ravel())[:, :3]
        return np.where(known[..., None], colours.reshape(*known.shape, 3), _GREY)

    def explain(self, ax: Axes) -> None:
        if not self._names:
            bar = ax.figure.colorbar(self._scale, ax=ax)
            bar.set_label(self._title, **PLAIN)
            if self._are_dates:
                bar.locator = matplotlib("dates").AutoDateLocator()
                bar.formatter = matplotlib("dates").ConciseDateFormatter(bar.locator)
            return
        line = matplotlib("lines").Line2D
        dots = [line([], [], marker="o", linestyle="", color=colour) for colour in self._keys]
        box = legend(ax, dots, self._names, beside=True)
        box.set_title(self._title)
        box.get_title().set(**PLAIN)


def _typed(values: Array) -> tuple[Array, bool]:
    """With objects that are numbers as numbers, and dates as Matplotlib's days, if so."""
    known = (value for value in values if value is not None)
    first = next(known, None) if values.dtype == object else None
    with contextlib.suppress(TypeError, ValueError, AttributeError):  # of mixed objects: groups
        if values.dtype.kind == "M" or isinstance(first, datetime.date):
            return matplotlib("dates").date2num(values), True
        if isinstance(first, numbers.Number) and not isinstance(first, bool):
            floats = values.astype(np.float64)
            return (values if _are_codes(floats[~np.isnan(floats)]) else floats), False
    return values, False


def _are_codes(values: Array) -> bool:
    return bool((values == values.round()).all()) and len(np.unique(values)) <= _MOST_GROUPS
