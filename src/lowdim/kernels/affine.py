"""Affine maps of rows, `(rows - shift) @ factor + bias`, a tile at a time.

Shifting before the product keeps a large offset from cancelling.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import (
    lane_sum,
    lanes,
    load,
    multiply_add,
    splat,
    store,
    widen,
)
from lowdim.kernels.column_tiles import DEPTH, add_column_product, fill_columns, write_columns
from lowdim.kernels.products import multiply
from lowdim.kernels.tiles import Array, fill_tile, new_tile, patch, write_in_order

TILE_ROWS = 48


@register_jitable
def new_scratch(columns: int, dtype: Any) -> Array:
    return new_tile(TILE_ROWS, columns, dtype, False)


@inner
def _write_rows(product: Array, count: int, bias: Array, out: Array, start: int) -> bool:
    """Copy `product + bias` out of its tile, and tell whether it is finite."""
    probe, flat = splat(0, product), out.reshape(out.size)
    for r in range(count):
        row_probe = splat(0, product)
        for strip in range(product.shape[1]):
            j = strip * lanes(product)
            values = load(product, (r, strip, 0), product) + load(bias, j, product)
            write_in_order(flat, (start + r) * out.shape[1] + j, values)
            row_probe = multiply_add(values, 0, row_probe)
        probe = probe + row_probe
    return lane_sum(probe) == 0


@kernel
def map_rows(
    rows: Array, shift: Array, factor: Array, bias: Array, out: Array, tile: Array, product: Array
) -> bool:
    """Write the map of `rows` to `out`, whose rows are contiguous. False if any is not finite.

    `factor` is a strip-major tile, and `shift` and `bias` are padded to whole strips. `tile` and
    `product` are scratch, as wide as `rows` and `out`.
    """
    for start in range(0, len(rows), len(tile)):
        count = min(len(tile), len(rows) - start)
        fill_tile(rows, start, count, shift, tile)
        multiply(tile, count, factor, product, patch(rows, start + count, count, 0, rows.shape[1]))
        if not _write_rows(product, count, bias, out, start):
            return False
    return True


@kernel
def map_columns(
    rows: Array, shift: Array, factor: Array, bias: Array, out: Array, tile: Array, product: Array
) -> bool:
    """As `map_rows`, with column tiles as scratch. `tile` takes a panel of columns at a time."""
    p, outputs = rows.shape[1], out.shape[1]
    for start in range(0, len(rows), DEPTH):
        count = min(DEPTH, len(rows) - start)
        for c in range(outputs):
            for strip in range(-(-count // lanes(product))):
                store(product, (c, strip, 0), splat(0, product))
        for left in range(0, p, len(tile)):
            right = min(left + len(tile), p)
            fill_columns(rows, start, count, left, right, shift, tile, np.intp(0))
            add_column_product(tile, count, factor, left, right, outputs, product)
        if not write_columns(product, count, bias, out, start):
            return False
    return True


@kernel
def round_trip_errors(rows: Array, forward: Any, backward: Any, out: Array, scratch: Any) -> bool:
    """Write each row's squared distance from `map(row) @ back + back_bias + shift` to `out`."""
    (shift, factor, bias), (back, back_bias) = forward, backward
    tile, scores, rebuilt = scratch
    probe = 0.0
    for start in range(0, len(rows), len(tile)):
        count = min(len(tile), len(rows) - start)
        fill_tile(rows, start, count, shift, tile)
        multiply(tile, count, factor, scores, patch(rows, start + count, count, 0, rows.shape[1]))
        for r in range(count):
            for strip in range(scores.shape[1]):
                biased = load(scores, (r, strip, 0), tile) + load(bias, strip * lanes(tile), tile)
                store(scores, (r, strip, 0), biased)
        multiply(scores, count, back, rebuilt, patch(rows, 0, 0, 0, 0))
        for r in range(count):
            total = widen(splat(0, tile))
            for strip in range(tile.shape[1]):
                gap = load(tile, (r, strip, 0), tile) - load(rebuilt, (r, strip, 0), tile)
                wide = widen(gap - load(back_bias, strip * lanes(tile), tile))
                total = multiply_add(wide, wide, total)
            out[start + r, 0] = lane_sum(total)
            probe += 0.0 * out[start + r, 0]
    return probe == 0
