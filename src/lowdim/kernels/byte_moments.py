"""Moments of 8-bit rows by exact integer products, with four rows in each lane."""

from typing import Any

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import (
    lanes,
    load,
    load_first,
    splat,
    store,
    store_first,
    widen,
)
from lowdim.kernels.moments import (
    COUNT,
    TOTALS,
    Floats,
    feature_count,
)
from lowdim.kernels.products import (
    add_gram,
)
from lowdim.kernels.tile_sweeps import Workspace
from lowdim.kernels.tiled_moments import RUN_ROWS, absorb
from lowdim.kernels.tiles import Array, fill_tile, upcoming


@inner
def _pack_bytes(stage: Array, count: int, work: Workspace, row: int) -> None:
    """Pack four staged rows into each row of the tile from `row` on, and add up the columns."""
    tile = work.tile
    for strip in range(tile.shape[1]):
        sums = splat(0, tile)
        for quad in range(-(-count // 4)):
            packed = splat(0, tile)
            for k in range(4):
                values = load(stage, (4 * quad + k, strip, 0), tile)
                if 4 * quad + k < count:
                    packed, sums = packed * 256 + values, sums + values
            store(tile, (row + quad, strip, 0), packed)
        j, wide = strip * lanes(tile), widen(sums)
        store(work.sums, j, load(work.sums, j, wide) + wide)


@inner
def _recentre_bytes(work: Workspace, p: int, count: int) -> None:
    """Turn sums of a * (b - 128) into exact products about the whole numbers nearest the mean."""
    gram, sums, centres = work.gram, work.sums, work.squares
    for j in range(p):
        centres[j] = np.rint(sums[j] / count)
        sums[j] -= count * centres[j]
        work.shift[j] += np.int32(centres[j])
    for i in range(p):
        total = sums[i] + count * centres[i]
        for j in range(i, p, lanes(gram)):
            change = total * (128.0 - load_first(centres, j, gram, p - j))
            change = change - centres[i] * load_first(sums, j, gram, p - j)
            store_first(gram, (i, j), load_first(gram, (i, j), gram, p - j) + change, p - j)
    for j in range(p):
        work.squares[j] = gram[j, j]


@kernel
def add_byte_rows(moments: Floats, rows: Array, scratch: Any, stage: Array, lowest: int) -> None:
    """Add 8-bit `rows`, whose type starts at `lowest`, by exact integer products."""
    work = Workspace(*scratch)
    p, step = feature_count(moments), 4 * len(work.tile)
    for start in range(0, len(rows), RUN_ROWS):
        stop = min(start + RUN_ROWS, len(rows))
        for j in range(p):
            work.shift[j], work.sums[j] = lowest, 0.0
        for first in range(start, stop, step):
            count = min(step, stop - first)
            for done in range(0, count, len(stage)):
                staged = min(len(stage), count - done)
                fill_tile(rows, first + done, staged, work.shift, stage)
                _pack_bytes(stage, staged, work, done // 4)
            ahead = upcoming(rows, first + step, step)
            add_gram(work.tile, -(-count // 4), 1.0, work.gram, work.spare, ahead)
        _recentre_bytes(work, p, stop - start)
        absorb(moments, work, float(stop - start))
    moments[TOTALS, COUNT] += len(rows)
