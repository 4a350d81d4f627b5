"""Frequent Directions: a few rows whose scatter is that of a stream, less a known bound.

See Ghashami, Liberty, Phillips and Woodruff, "Frequent Directions" (2016). Rows wait until there
are as many as the sketch holds, so the result does not depend on how they were split among calls.
Each such batch is centred on its own mean, and one more row carries the step between the means.
"""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from lowdim._model import saved_array
from lowdim.decomposition.request import Request
from lowdim.decomposition.spectrum import Spectrum, kept_count
from lowdim.decomposition.wide import Pairs, finish
from lowdim.kernels.spectrum import EPSILON
from lowdim.linalg import ConvergenceWarning
from lowdim.passes import scatter
from lowdim.passes.affine import FLOAT64
from lowdim.passes.columns import BYTES_A_COLUMN, Columns, Tally
from lowdim.passes.missing import is_missing
from lowdim.passes.sweep import Cost, blame_block, plan_sweep, progress
from lowdim.passes.threads import solver_threads
from lowdim.passes.weights import Weights
from lowdim.sources import Source
from lowdim.sources.shard import Array


def sketch_bytes(size: int, n_features: int) -> int:
    """The old sketch and the new, the waiting rows twice, the stack of both, and a block."""
    return (8 * (8 * size + 2) + 2 * BYTES_A_COLUMN) * n_features + 40 * (2 * size + 1) ** 2


class Sketch(NamedTuple):
    """It is never changed: `added` makes a new one."""

    size: int
    directions: Array  # orthogonal rows, at most `size`, the longest first
    shrinkage: float  # the most that the scatter exceeds theirs by, in any direction
    totals: Array  # as `Columns` has them, with missing values filled
    observed: Array  # the same, of the values that were there
    rows: int
    waiting: tuple[Array, ...]  # blocks of rows, each with its weights in a last column

    @classmethod
    def empty(cls, size: int, n_features: int) -> Self:
        nothing = Columns.empty(n_features).totals
        return cls(size, np.empty((0, n_features)), 0.0, nothing, nothing, 0, ())

    @property
    def weight(self) -> float:
        return float(Columns(self.totals).weights[0] + sum(w[:, -1].sum() for w in self.waiting))

    def added(self, source: Source, weights: Weights, code: float | None) -> Self:
        sketch, p = self, source.shape[1]
        cost = Cost(0, shared_bytes=sketch_bytes(self.size, p))
        step = min(plan_sweep(source, cost, f"A sketch of {p:,} columns").block_rows, self.size)
        with progress(source, "sketch", len(source) > step) as advance, solver_threads(p):
            for first, rows in source.blocks(step):
                block = _checked(source, first, rows, weights.block(first, len(rows)), code)
                while len(block):
                    room = self.size - sum(map(len, sketch.waiting))
                    piece, block = block[:room], block[room:]
                    waiting = (*sketch.waiting, piece)
                    sketch = sketch._replace(waiting=waiting, rows=sketch.rows + len(piece))
                    if len(piece) == room:
                        sketch = sketch._absorbed(self.size)
                advance(rows.nbytes)
        Columns(sketch.totals).check_finite()
        return sketch

    def _absorbed(self, size: int) -> Self:
        """With the waiting rows taken in, and shrunk to `size` directions."""
        batch, before = np.vstack(self.waiting), Columns(self.totals)
        rows, weights, p = batch[:, :-1], batch[:, -1].copy(), batch.shape[1] - 1
        observed = Columns(self.observed).pooled(own := _columns(rows, weights))
        if (holes := np.isnan(rows)).any():
            np.copyto(rows, observed.mean, where=holes)
            own = _columns(rows, weights)
        # A column's first values fill its holes in the rows before, which were all alike.
        if (unseen := Columns(self.observed).weights == 0).any():
            before = Columns(self.totals.copy())
            before.mean[unseen], before.mean_low[unseen] = own.mean[unseen], own.mean_low[unseen]
        pooled = before.pooled(own)
        step = before.gap_to(own) * np.sqrt(before.weights * (own.weights / pooled.weights))
        how = scatter.centring(own, FLOAT64, False, None, False)
        centred = scatter.centred(rows, how, np.sqrt(weights), np.ones(p))
        del batch, rows, holes
        stack = np.vstack([self.directions, centred, step])
        pooled.check_finite()
        values, vectors = np.linalg.eigh(stack @ stack.T)
        values, vectors = values[::-1], vectors.T[::-1]
        cut = max(values[size], 0.0) if len(values) > size else 0.0
        kept = int((values[:size] > cut).sum())
        directions = (vectors[:kept] * np.sqrt(1 - cut / values[:kept, None])) @ stack
        shrinkage = self.shrinkage + cut + len(values) * EPSILON * max(values[0], 0.0)
        return type(self)(
            self.size, directions, shrinkage, pooled.totals, observed.totals, self.rows, ()
        )

    def spectrum(self, request: Request) -> Spectrum:
        with solver_threads(self.totals.shape[1]):
            whole = self._absorbed(2 * self.size + 1) if self.waiting else self
        columns, directions, divisor = Columns(whole.totals), whole.directions, whole.weight - 1
        if not len(directions):
            directions = np.zeros((1, directions.shape[1]))
        values = np.einsum("ij,ij->i", directions, directions) / divisor
        total, asked = float(columns.squares.sum()) / divisor, request.n_components
        count = min(kept_count(request, values, total), request.most)
        values = values[:count]
        if isinstance(asked, float) and values.sum() < (asked - 1e-12) * total:
            message = (
                f"the sketch holds {values.sum() / total:.3g} of the variance, less than "
                f"n_components={asked}; raise sketch_size"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        bounds = np.full(len(values), whole.shrinkage / divisor)
        rounding = np.full(len(values), len(directions) * EPSILON * values[0])
        pairs = Pairs(values, directions[:count].copy(), bounds, rounding)
        spectrum = finish(pairs, columns, divisor, request)
        return spectrum._replace(errors=np.full(len(spectrum.errors), bounds[0]))

    def state(self) -> dict[str, Any]:
        waiting = np.vstack([np.empty((0, self.totals.shape[1] + 1)), *self.waiting])
        return self._asdict() | {"waiting": waiting}

    @classmethod
    def restore(cls, state: dict[str, Any], p: int) -> Self:
        size, shape = int(state["size"]), Columns.empty(p).totals.shape
        directions = saved_array(state, "directions", (len(state["directions"]), p))
        waiting = saved_array(state, "waiting", (len(state["waiting"]), p + 1))
        if not len(waiting) < size >= len(directions):
            raise ValueError(f"the sketch holds more than its {size} rows")
        totals, observed = (saved_array(state, key, shape) for key in ("totals", "observed"))
        blocks = (waiting,) if len(waiting) else ()
        shrinkage, rows = float(state["shrinkage"]), int(state["rows"])
        return cls(size, directions, shrinkage, totals, observed, rows, blocks)


def _columns(rows: Array, weights: Array) -> Columns:
    tally = Tally(rows.shape[1], np.nan)
    tally.add(rows, weights)
    return tally.result()


def _checked(source: Source, first: int, rows: Array, weights: Array, code: float | None) -> Array:
    """The rows of positive weight beside their weights, with NaN for what is missing."""
    block = np.empty((len(rows), rows.shape[1] + 1))
    block[:, :-1], block[:, -1] = rows, weights if len(weights) else 1.0
    if len(weights):
        block = block[weights > 0]
    values = block[:, :-1]
    if code is not None:
        values[is_missing(values, code)] = np.nan
    if (abs(values) > 1e150).any() or (code is None and np.isnan(values).any()):
        blame_block(source, first, rows, weights, nan_is_missing=code is not None)
    return block
