"""Moments of many rows at the speed of a matrix product.

Rows are taken in runs. Each tile of a run is shifted, multiplied by its own transpose in
registers, and flushed into a float64 Gram matrix, which then joins the moments.

The shift is the mean so far, or the run's own mean when the run outweighs all before it. Either
way the shifted sums of squares are at most twice what the run adds to the scatter, so nothing
cancels, whatever the offset, drift or outliers.
"""

from typing import Any

import numpy as np

from lowdim.kernels import _double_double as dd
from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import (
    element,
    lanes,
    load_first,
    multiply_add,
    splat,
    store_first,
)
from lowdim.kernels.moments import (
    COUNT,
    DELTA,
    DELTA_LOW,
    DRIFT,
    FADED,
    MEAN,
    ROUNDING,
    TOTALS,
    WEIGHT,
    Floats,
    add_to_scatter,
    feature_count,
    pool_means,
)
from lowdim.kernels.tile_sweeps import TILE_ROWS, Run, Workspace, sweep_columns, sweep_rows
from lowdim.kernels.tiles import Array

RUN_ROWS = 64 * 4 * TILE_ROWS
TILE_ROUNDING = 16 * 2.0**-52


@inner
def absorb(moments: Floats, work: Workspace, weight: float) -> None:
    """Move a run, given by its Gram matrix and sums about the shift, into the moments."""
    p, gram, sums = feature_count(moments), work.gram, work.sums
    for j in range(p):
        pair = dd.two_sum(np.float64(work.shift[j]), sums[j] / weight)
        moments[DELTA, j], moments[DELTA_LOW, j] = pair
    factor = pool_means(moments, (weight, 0.0))[0]
    moments[TOTALS, FADED] += weight
    zero = splat(0, moments)
    for i in range(p):
        offset, pull = sums[i] / weight, factor * moments[DELTA, i]
        moments[ROUNDING, i] += TILE_ROUNDING * (gram[i, i] + pull * moments[DELTA, i])
        if work.tile.itemsize < 8:
            moments[DRIFT, i] += gram[i, i] - work.squares[i]
        for j in range(i, p, lanes(moments)):
            centred = load_first(gram, (i, j), gram, p - j) - offset * load_first(
                sums, j, gram, p - j
            )
            term = multiply_add(load_first(moments, (DELTA, j), gram, p - j), pull, centred)
            add_to_scatter(moments, i, j, (term, zero))
            store_first(gram, (i, j), zero, p - j)


@inner
def is_finite_run(work: Workspace, p: int) -> bool:
    """Whether the run's sums are finite, which stands in for a scan of the data."""
    probe = 0.0
    for j in range(p):
        probe += 0.0 * work.gram[j, j]
    return probe == 0


@kernel
def add_rows(
    moments: Floats,
    rows: Array,
    beside: Floats,
    weights: Floats,
    scratch: Any,
    whole: bool,
    column_tile: Floats,
    earlier: Any,
) -> bool:
    """Add `rows` to `moments` through float tiles. The arguments are those of a `Run`.

    `scratch` is a Workspace or a tuple of its fields. `whole` keeps the shift a whole number, which
    makes the products of small integers exact. The last two are as the sweeps take them; a 1-D
    `column_tile` stands for none. Numba prunes by their types, so only one sweep is compiled.
    Returns False, leaving `moments` and `scratch` unusable, if a value or a product is not finite.
    """
    work = Workspace(*scratch)
    p, shift = feature_count(moments), work.shift
    seed = moments[TOTALS, COUNT] if work.tile.itemsize == 4 and not whole else -1.0
    stop, shortest = 0, TILE_ROWS * min(2 + p // 64, 16)  # each run ends with a visit to p^2 sums
    while stop < len(rows):
        # Runs double in length, so that only a short first one needs its own mean.
        start, seen = stop, int(moments[TOTALS, COUNT]) + stop
        stop = min(start + min(max(seen, shortest), RUN_ROWS), len(rows))
        weight, heaviest = float(stop - start), start
        if len(weights):
            weight = 0.0
            for r in range(start, stop):
                weight += weights[r]
                if weights[r] > weights[heaviest]:
                    heaviest = r
        if weight == 0:
            continue
        own_mean = weight > moments[TOTALS, WEIGHT]
        run = Run(rows, beside, weights, start, stop)
        for turn in range(0 if own_mean else 1, 2):  # turn 0 finds the run's mean
            for j in range(p):
                if turn == 0:
                    extra = j - rows.shape[1]
                    mean = element(rows, (heaviest, j)) if extra < 0 else beside[heaviest, extra]
                else:
                    mean = shift[j] + work.sums[j] / weight if own_mean else moments[MEAN, j]
                shift[j] = np.rint(mean) if whole else mean
            for j in range(len(work.sums)):
                work.sums[j] = work.squares[j] = 0.0
            if column_tile.ndim == 1:
                sweep_rows(run, work, turn == 1, seed, earlier)
            else:
                sweep_columns(run, work, turn == 1, column_tile)
        if not is_finite_run(work, p):
            return False
        absorb(moments, work, weight)
    moments[TOTALS, COUNT] += len(rows)
    return True
