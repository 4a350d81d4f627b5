"""Column tiles: the transposes of tiles, for rows too narrow to fill a vector register.

They are indexed `[column, strip, lane]`, with `lanes` rows in each strip. They also suit data that
is stored by columns, which they spare a transposition. Products go in blocks of 4 x 4 registers.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from lowdim.kernels._compile import inner
from lowdim.kernels._simd import (
    address,
    element,
    lane,
    lane_sum,
    lanes,
    load,
    load_first,
    multiply_add,
    prefetch,
    splat,
    square_root,
    store,
    store_first,
    transpose_square,
    where,
)
from lowdim.kernels.tiles import CACHE_LINE, Array, has_contiguous_columns, new_tile, write_in_order

DEPTH = 512  # rows
_SIDE = 4
_LANE_NUMBERS = np.arange(16, dtype=np.int32)


@register_jitable
def new_column_tile(columns: int, dtype: Any) -> Array:
    return new_tile(-(-columns // 16) * 16, DEPTH, dtype, False)


@inner
def _only_first(values: Any, count: int, like: Array) -> Any:
    return where(splat(count, like) > load(_LANE_NUMBERS, 0, like), values, 0)


@inner
def fill_columns(
    rows: Array, start: int, count: int, left: int, right: int, shift: Array, tile: Array, top: int
) -> None:
    """Set `tile[top + j]` to `count` rows of column `left + j`, less `shift[top + left + j]`.

    The last strip is padded with zeros. If `top` is 0, columns past those may be overwritten.
    """
    width = lanes(tile)
    strips, whole = -(-count // width), count // width
    if has_contiguous_columns(rows):
        for j in range(left, right):
            origin, place = shift[top + j], top + j - left
            # What is read next: the following column, or the first one's following rows.
            ahead = address(rows) + start * rows.itemsize + (j + 1) * rows.strides[1]
            if j + 1 == rows.shape[1]:
                ahead = address(rows) + (start + count) * rows.itemsize
            for s in range(whole):
                prefetch(ahead + s * width * rows.itemsize)
                store(tile, (place, s, 0), load(rows, (start + s * width, j), tile) - origin)
            if whole < strips:
                rest = load_first(rows, (start + whole * width, j), tile, count % width)
                store(tile, (place, whole, 0), _only_first(rest - origin, count % width, tile))
        return
    done = 0
    if rows.strides[1] == rows.itemsize and top == 0:
        done = whole * width
        for s in range(whole):
            first = start + s * width
            ahead = address(rows) + (first + 8 * width) * rows.strides[0]
            for line in range(0, min(width * rows.strides[0], 64 * CACHE_LINE), CACHE_LINE):
                prefetch(ahead + line)
            for j in range(left, right, width):
                origins = load(shift, j, tile)
                for k in range(width):
                    values = load_first(rows, (first + k, j), tile, right - j)
                    store(tile, (j - left + k, s, 0), values - origins)
                transpose_square(tile, (j - left, s, 0), 1)
    for j in range(left, right):
        for r in range(done, strips * width):
            value = element(rows, (start + r, j)) - shift[top + j] if r < count else 0.0
            tile[top + j - left, r // width, r % width] = value


@inner
def weigh_and_sum_columns(
    tile: Array, columns: int, count: int, weights: Array, start: int, sums: Array
) -> None:
    """Scale the rows by their weights' roots, if there are any, and add the columns to `sums`."""
    width, zero = lanes(tile), splat(0, tile)
    strips, roots = -(-count // width), len(tile) - 1
    for s in range(strips if len(weights) else 0):
        for k in range(width):
            r = s * width + k
            tile[roots, s, k] = weights[start + r] if r < count else 0.0
        store(tile, (roots, s, 0), square_root(load(tile, (roots, s, 0), tile)))
    for j in range(columns):
        total = other = zero
        if len(weights):
            for s in range(strips):
                root = load(tile, (roots, s, 0), tile)
                values = where(root > 0, load(tile, (j, s, 0), tile) * root, 0)
                store(tile, (j, s, 0), values)
                total = multiply_add(values, root, total)
        else:
            for s in range(0, strips, 2):  # two chains, to hide the additions' latency
                total = total + load(tile, (j, s, 0), tile)
                other = other + (load(tile, (j, s + 1, 0), tile) if s + 1 < strips else zero)
        sums[j] += lane_sum(total + other)


@inner
def _add_multiples(a: Any, b: Any, sums: Any) -> Any:
    return (
        multiply_add(b[0], a, sums[0]),
        multiply_add(b[1], a, sums[1]),
        multiply_add(b[2], a, sums[2]),
        multiply_add(b[3], a, sums[3]),
    )


@inner
def _add_outer(a: Any, b: Any, sums: Any) -> Any:
    return (
        _add_multiples(a[0], b, sums[0]),
        _add_multiples(a[1], b, sums[1]),
        _add_multiples(a[2], b, sums[2]),
        _add_multiples(a[3], b, sums[3]),
    )


@inner
def _four(tile: Array, j: int, s: int, down: int, across: int) -> Any:
    return (
        load(tile, (j, s, 0), tile),
        load(tile, (j + down, s + across, 0), tile),
        load(tile, (j + 2 * down, s + 2 * across, 0), tile),
        load(tile, (j + 3 * down, s + 3 * across, 0), tile),
    )


@inner
def add_column_gram(tile: Array, columns: int, count: int, gram: Array, ahead: Any) -> None:
    """Add the upper triangle of the columns' products to `gram`, and more near the diagonal.

    `ahead` is what to prefetch meanwhile: `(address, pieces, bytes between them, bytes of each)`.
    """
    zero = splat(0, tile)
    zeros = zero, zero, zero, zero
    location, pieces, stride, piece = ahead
    sides = -(-columns // _SIDE)
    share, step = -(-pieces // (sides * (sides + 1) // 2)), -(-piece * lanes(tile) // count)
    for i in range(0, columns, _SIDE):
        for j in range(i, columns, _SIDE):
            sums, now = (zeros, zeros, zeros, zeros), min(share, pieces)
            for s in range(-(-count // lanes(tile))):
                for k in range(now):
                    prefetch(location + k * stride + s * step)
                sums = _add_outer(_four(tile, i, s, 1, 0), _four(tile, j, s, 1, 0), sums)
            location, pieces = location + now * stride, pieces - now
            for a, row in enumerate(sums):
                for b, total in enumerate(row):
                    gram[i + a, j + b] += lane_sum(total)


@inner
def add_column_product(
    tile: Array, count: int, factor: Array, left: int, right: int, outputs: int, result: Array
) -> None:
    """Add the product of the tile and `factor[left:right]` to the column tile `result`."""
    one = factor[0, 0, 0]
    like = one, one, one, one
    for c in range(0, outputs, _SIDE):
        strip, first = divmod(c, lanes(factor))
        for s in range(0, -(-count // lanes(tile)), _SIDE):
            sums = (
                _four(result, c, s, 0, 1),
                _four(result, c + 1, s, 0, 1),
                _four(result, c + 2, s, 0, 1),
                _four(result, c + 3, s, 0, 1),
            )
            for j in range(left, right):
                weights = load(factor, (j, strip, first), like)
                four = lane(weights, 0), lane(weights, 1), lane(weights, 2), lane(weights, 3)
                sums = _add_outer(four, _four(tile, j - left, s, 0, 1), sums)
            for a, row in enumerate(sums):
                for b, total in enumerate(row):
                    store(result, (c + a, s + b, 0), total)


@inner
def write_columns(result: Array, count: int, bias: Array, out: Array, start: int) -> bool:
    """Copy `result + bias` out to contiguous rows, and tell whether it is finite."""
    width, outputs, probe = lanes(result), out.shape[1], splat(0, result)
    flat = out.reshape(out.size)
    for s in range(-(-count // width)):
        first, height, strip_probe = start + s * width, count - s * width, splat(0, result)
        for c in range(outputs):
            values = load(result, (c, s, 0), result) + bias[c]
            store(result, (c, s, 0), values)
            strip_probe = multiply_add(values, 0, strip_probe)
        probe = probe + strip_probe
        if outputs == 1:
            store_first(out, (first, 0), load(result, (0, s, 0), result), height)
        elif outputs <= _SIDE and height >= width:
            for c in range(outputs):
                for k in range(width):
                    out[np.uintp(first + k), np.uintp(c)] = result[np.uintp(c), np.uintp(s), k]
        else:
            for c in range(0, outputs, width):
                transpose_square(result, (c, s, 0), 1)
            for k in range(min(width, height)):
                for c in range(0, outputs, width):
                    write_in_order(
                        flat, (first + k) * outputs + c, load(result, (c + k, s, 0), result)
                    )
    return lane_sum(probe) == 0
