"""From rows of any number to what a picture of them needs, within the memory budget."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lowdim._config import config, settings
from lowdim._model import Model
from lowdim.passes.affine import FLOAT64, map_source
from lowdim.passes.sweep import Blocks, Cost, blame_block, plan_sweep, sweep
from lowdim.plot._axes import positions, require
from lowdim.sources import Source, as_source
from lowdim.sources.shard import Array

Limits = tuple[tuple[float, float], tuple[float, float]]


class Plane:
    """Two columns of scores: those that `model` makes of `X`, or two of the matrix `model`."""

    def __init__(self, model: Any, X: Any, components: tuple[int, int]) -> None:
        self._model = None if X is None else model
        if X is not None:
            require(model, "transform", "a model that transforms X")
            self._source = rows_for(model, X)
            self._width = len(model.get_feature_names_out())
        else:
            if isinstance(model, Model):
                require(model, "embedding_", "the rows too, as in scores(model, X), or an Isomap")
            self._source = as_source(getattr(model, "embedding_", model), "the scores")
            self._width = self._source.shape[1]
        self.n = len(self._source)
        self.components = positions(components, self._width, "component")
        if not self.n:
            raise ValueError(f"{self._source.name} has no rows to draw")

    @contextlib.contextmanager
    def pairs(self) -> Iterator[Source]:
        """Many rows' scores wait in a temporary file, so that `X` is read only once."""
        if self._model is None:
            yield self._source.select(self.components)
        elif 16 * self.n <= settings().memory // 8:
            yield as_source(self._transform(None))
        else:
            with tempfile.TemporaryDirectory(prefix="lowdim-") as folder:
                self._transform(Path(folder, "scores.npy"))
                yield as_source(Path(folder, "scores.npy"))

    def _transform(self, out: Path | None) -> Array:
        model: Any = self._model
        p, k = self._source.shape[1], self._width

        def apply(rows: Array, result: Array) -> bool:
            try:
                with config(threads=1, progress=False):
                    result[:] = np.asarray(model.transform(rows))[:, self.components]
            except ValueError:
                if np.isfinite(rows).all():
                    raise
                return False  # the sweep knows the row's place in the file
            return True

        cost = Cost(p * k, row_bytes=8 * (p + 2 * k), shared_bytes=16 * p * k, block_rows=4096)
        return map_source(self._source, apply, FLOAT64, (self.n, 2), cost, out, None, "scores")


def rows_for(model: Any, X: Any) -> Source:
    """Bare blocks do not say what a format's missing code is, so it becomes NaN."""
    source = model._match_source(X)
    if source.missing_code is not None and getattr(model, "missing", None) == "mean":
        return source.map(lambda rows: rows)
    return source


def read_rows(pca: Any, source: Source, rows: list[int]) -> tuple[Array, Array]:
    """Some rows, and their scores."""
    originals = np.vstack([source.read(row, 1) for row in rows])
    try:
        return originals, np.asarray(pca.transform(originals))
    except ValueError:
        worst = int(np.isfinite(originals).all(axis=1).argmin())
        blame_block(source, rows[worst], originals[worst : worst + 1])


def extent(pairs: Source) -> Limits:
    """The range of each column, widened if it is a single value."""

    def lane(blocks: Blocks) -> list[list[float]]:
        low, high = [np.inf] * 2, [-np.inf] * 2
        for first, rows in blocks:
            if not np.isfinite(rows).all():
                blame_block(pairs, first, rows)
            low = [min(low[j], float(rows[:, j].min())) for j in (0, 1)]
            high = [max(high[j], float(rows[:, j].max())) for j in (0, 1)]
        return [low, high]

    plan = plan_sweep(pairs, Cost(0, row_bytes=2, block_rows=4096), "A picture of scores")
    ends = np.array(sweep(pairs, plan, lane, "range"))
    low, high = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
    margin = np.where(low < high, 0.02 * (high - low), np.maximum(abs(low), 1) / 20)
    (left, bottom), (right, top) = low - margin, high + margin
    return (left, right), (bottom, top)


def count_cells(
    pairs: Source, limits: Limits, bins: int, channels: Callable[[slice], Array] | None
) -> tuple[Array, Array]:
    """The rows in each cell of a grid, indexed by y and then x, and their mean `channels`."""
    depth = channels(slice(0, 1)).shape[1] if channels else 0
    low, high = np.array(limits, float).T

    def lane(blocks: Blocks) -> Array:
        sums = np.zeros((1 + depth, bins * bins))
        for first, rows in blocks:
            x, y = ((rows[:, j].astype(np.float64) - low[j]) / (high[j] - low[j]) for j in (0, 1))
            inside = (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)
            x, y = (np.minimum((v[inside] * bins).astype(np.intp), bins - 1) for v in (x, y))
            cells = y * bins + x
            np.add.at(sums[0], cells, 1.0)
            if channels:
                values = channels(slice(first, first + len(rows)))[inside]
                for total, channel in zip(sums[1:], values.T, strict=True):
                    np.add.at(total, cells, channel)
        return sums

    grid_bytes = 8 * (1 + depth) * bins * bins
    cost = Cost(200, grid_bytes, 64 + 24 * depth, 2 * grid_bytes, block_rows=4096)
    sums, *others = sweep(pairs, plan_sweep(pairs, cost, "A density image"), lane, "density")
    for other in others:
        sums += other
    means = sums[1:] / sums[0].clip(1)
    return sums[0].reshape(bins, bins), means.T.reshape(bins, bins, depth)
