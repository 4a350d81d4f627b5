"""The CorrelationFilter estimator."""

import functools
import operator
from typing import Any, Self

import numpy as np

from lowdim._config import settings
from lowdim.linear_model.params import check, is_number
from lowdim.passes.sweep import Blocks, Cost, fold, plan_sweep
from lowdim.selection.base import Selector, column_labels, kept_columns, support_mask
from lowdim.selection.pairs import Correlations, correlations_of
from lowdim.sources import Source, as_source
from lowdim.sources.outputs import StrPath
from lowdim.sources.shard import Array

# A correlation that equals the threshold does not pass it, whichever way it was rounded.
_ROUNDING = 1e-13
_HEAD_ROWS = 64
_VARIANCE_STEP = 1e-3


class CorrelationFilter(Selector):
    """Drop columns until no two have a correlation, of either sign, above a threshold.

    Columns are taken in turn, and one stays unless it passes the threshold with one that stayed.
    The turn goes first to `keep`, then to those with the fewest such partners, then to the larger
    variance. Ties are settled by the values, so the order of the columns does not matter.

    Parameters
    ----------
    threshold : float
        From 0 to 1. A constant column is correlated with nothing, and stays.
    keep : list of str or int, or a mask, optional
        Columns that stay, even if they pass the threshold with each other.

    Attributes
    ----------
    support_ : ndarray of bool
    dropped_for_ : dict
        For each dropped column, the kept one that it is most correlated with. Both are names, or
        positions if the columns have no distinct names.
    n_passes_ : int
    """

    def __init__(self, threshold: float = 0.95, *, keep: Any = None) -> None:
        self.threshold = threshold
        self.keep = keep

    def fit(self, X: Any, y: Any = None, *, checkpoint: StrPath | None = None) -> Self:
        """Choose among the columns of `X`: an array, sparse matrix, frame, path or `Source`."""
        if checkpoint is not None:
            with self._checkpointing(checkpoint):
                return self.fit(X)
        check("threshold", self.threshold, is_number(self.threshold, 0, 1), "from 0 to 1")
        source = as_source(X)
        n, p = source.shape
        forced = support_mask(kept_columns(self.keep, source.column_names, p), p)
        if n < 2:
            raise ValueError(f"a correlation needs 2 rows, but {source.name} has {n} sample(s)")
        limit = self.threshold + _ROUNDING
        correlations = correlations_of(source, limit)
        partners = correlations.count_partners(limit)
        turns, n_passes = _turns(source, forced, partners, correlations.norms)
        dropped, kept = _take_turns(correlations, limit, turns, forced)
        self._set_features(p, source.column_names)
        self._inputs = frozenset(source.paths)
        self._adopt(dropped.tolist(), kept.tolist(), correlations.n_passes + n_passes)
        return self

    def _adopt(self, dropped: list[int], kept: list[int], n_passes: int) -> None:
        self._pairs, self.n_passes_ = sorted(zip(dropped, kept, strict=True)), n_passes
        self.support_ = ~support_mask(dropped, self.n_features_in_)
        labels = column_labels(getattr(self, "feature_names_in_", None), self.n_features_in_)
        self.dropped_for_ = {labels[i]: labels[j] for i, j in self._pairs}

    def _state(self) -> dict[str, Any]:
        dropped, kept = ([pair[side] for pair in self._pairs] for side in (0, 1))
        return {"dropped": dropped, "kept": kept, "n_passes": self.n_passes_}

    def _restore(self, state: dict[str, Any]) -> None:
        support_mask(state["kept"], self.n_features_in_)
        self._adopt(state["dropped"], state["kept"], int(state["n_passes"]))


def _turns(source: Source, forced: Array, partners: Array, norms: Array) -> tuple[Array, int]:
    """The columns that have partners, in the order of their turns; and the passes that took."""
    columns = np.flatnonzero(partners)
    if not len(columns):
        return columns, 0
    # The steps avoid round numbers, on which standardised columns would lie.
    spread = np.floor(np.log(norms[columns] ** 2 / len(source)) / _VARIANCE_STEP + np.pi)
    blocks = source.select(columns).blocks(max(2**16 // source.shape[1], 1), stop=_HEAD_ROWS)
    head = _fingerprints(blocks, len(columns))
    keys = [~forced[columns], partners[columns], -spread, head.view(np.int64)]
    keys = [key.astype(np.int64) for key in keys]
    _, groups, counts = np.unique(keys, axis=1, return_inverse=True, return_counts=True)
    tied = (counts[groups.ravel()] > 1) & (len(source) > _HEAD_ROWS)
    whole = np.zeros(len(columns), np.uint64)
    if tied.any():
        whole[tied] = _whole_fingerprints(source.select(columns[tied]))
    names = np.array(source.column_names)[columns] if source.column_names else columns
    return columns[np.lexsort([names, whole, *keys[::-1]])], int(tied.any())


def _fingerprints(blocks: Blocks, width: int) -> Array:
    """A hash of each column. Those of stretches of rows add up, in integers, to that of all."""
    total = np.zeros(width, np.uint64)
    for first, rows in blocks:
        bits = np.add(rows, 0.0, dtype=np.float64).view(np.uint64)  # -0.0 becomes 0.0
        bits += np.arange(first, first + len(rows), dtype=np.uint64)[:, None] * 0x9E3779B97F4A7C15
        for _ in range(2):
            bits ^= bits >> 32
            bits *= 0xD6E8FEB86659FD93
        total += (bits ^ bits >> 32).sum(axis=0)
    return total


def _whole_fingerprints(source: Source) -> Array:
    p = source.shape[1]
    cost = Cost(64 * p, row_bytes=24 * p + 16, shared_bytes=settings().memory // 2)
    plan = plan_sweep(source, cost, f"A comparison of {p:,} columns")
    return fold(source, plan, functools.partial(_fingerprints, width=p), operator.iadd, "ties")


def _take_turns(
    correlations: Correlations, limit: float, turns: Array, forced: Array
) -> tuple[Array, Array]:
    """The dropped columns, and for each the kept column that is most like it."""
    if not len(turns):
        return turns, turns
    columns = np.sort(turns)
    waiting, forced = columns.searchsorted(turns), forced[columns]
    closest, likeness = np.full(len(columns), -1), np.full(len(columns), limit)
    while len(waiting):
        panel, waiting = waiting[: correlations.panel], waiting[correlations.panel :]
        for i, sizes in zip(panel, correlations.sizes(columns[panel], columns), strict=True):
            if closest[i] < 0:
                forced[i] = True
                closer = (sizes > likeness) & ~forced
                closest[closer], likeness[closer] = i, sizes[closer] + _ROUNDING
        waiting = waiting[closest[waiting] < 0]
    return columns[closest >= 0], columns[closest[closest >= 0]]
