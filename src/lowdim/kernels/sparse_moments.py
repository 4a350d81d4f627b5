"""Moments of sparse rows, in time that grows with the square of each row's entries."""

from typing import Any

import numpy as np

from lowdim.kernels._compile import kernel
from lowdim.kernels._simd import address, prefetch
from lowdim.kernels.moments import COUNT, ROUNDING, TOTALS, Floats
from lowdim.kernels.tile_sweeps import Workspace
from lowdim.kernels.tiled_moments import absorb, is_finite_run
from lowdim.kernels.tiles import Array

_LOOK_AHEAD = 6


@kernel
def add_sparse_rows(
    moments: Floats, matrix: Any, weights: Floats, scratch: Any, starts: Array, order: Array
) -> bool:
    """As `tiled_moments.add_rows`, for a canonical CSR `matrix` that is already shifted.

    The workspace holds the shift. Entries are visited column by column, so that one row of the
    Gram matrix stays in cache. `starts` has room for p + 2 numbers, and `order` has two columns
    and at least p rows; each round takes as many entries as it holds.
    """
    (indptr, indices, data), work = matrix, Workspace(*scratch)
    n, p, weight, stop = len(indptr) - 1, work.n_features, 0.0, 0
    for j in range(p):
        work.sums[j] = 0.0
    while stop < n:
        start = stop
        while stop < n and indptr[stop + 1] - indptr[start] <= len(order):
            weight += weights[stop] if len(weights) else 1.0
            stop += 1
        for j in range(p + 2):
            starts[j] = 0
        for k in range(indptr[start], indptr[stop]):
            starts[np.uintp(indices[k] + 2)] += 1
        for j in range(p):
            starts[j + 2] += starts[j + 1]
        for i in range(start, stop):
            for k in range(indptr[i], indptr[i + 1]):
                place = np.uintp(starts[np.uintp(indices[np.uintp(k)] + 1)])
                order[place, 0], order[place, 1] = k, i
                starts[np.uintp(indices[np.uintp(k)] + 1)] += 1
        for j in range(p):
            products, total = work.gram[j], 0.0
            for slot in range(starts[j], starts[j + 1]):
                ahead = order[min(slot + _LOOK_AHEAD, starts[p] - 1), 0]
                for line in range(3):
                    prefetch(address(data) + ahead * data.itemsize + 64 * line)
                for line in range(2):
                    prefetch(address(indices) + ahead * indices.itemsize + 64 * line)
                first, row = np.uintp(order[slot, 0]), np.uintp(order[slot, 1])
                share = weights[row] if len(weights) else 1.0
                if share > 0:
                    value = share * data[first]
                    total += value
                    for at in range(first, np.uintp(indptr[row + np.uintp(1)])):
                        products[np.uintp(indices[at])] += value * data[at]
            work.sums[j] += total
    if not is_finite_run(work, p):
        return False
    for j in range(p):  # these sums are longer than a tile's
        moments[ROUNDING, j] += 2.0**-52 * np.sqrt(n) * work.gram[j, j]
    if weight > 0:
        absorb(moments, work, weight)
    moments[TOTALS, COUNT] += n
    return True
