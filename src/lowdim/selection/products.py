"""Correlations of a few columns with all the others, for data too wide for a p x p matrix."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from lowdim.passes.sweep import Blocks, Cost, Plan, blame_block, fold, plan_sweep
from lowdim.passes.threads import blas_threads
from lowdim.sources import Source
from lowdim.sources.shard import Array, Columns, pick

_TILE = 256
# Two tiles, and what BLAS packs for a product.
_LANE_BYTES = 16 * _TILE**2 + 2**20
_VECTORS = 16  # of p numbers, that describe the columns
# A shift this many deviations from the mean costs two digits of a product, or four of a square.
_FAR = 100


def plan_products(source: Source, count: int, held_bytes: int) -> Plan:
    """Plan a pass for the correlations of `count` columns, or refuse it."""
    n, p = source.shape
    if source.is_sparse:
        entries = int(source.entries() / max(n, 1)) + 1
        lane_bytes, row_bytes = 32 * count * p, 3 * source.row_bytes(sparse=True)
        cost = Cost(16 * entries * min(count, entries), lane_bytes, row_bytes, sparse=True)
    else:
        cost = Cost(count * p, 16 * count * p + _LANE_BYTES, row_bytes=24 * count + 4 * p + 32)
    # Each block ends with a visit to all the sums.
    cost = cost._replace(shared_bytes=held_bytes + 8 * _VECTORS * p, block_rows=2 * _TILE)
    return plan_sweep(source, cost, f"A pass over the correlations of {p:,} columns")


class Products:
    """The columns of a source, centred and scaled to unit length. Creating it reads the source.

    The caller may hold `held_bytes` meanwhile.

    Attributes
    ----------
    mean, norms : ndarray
        `norms` are the roots of the centred sums of squares, and 0 for constant columns.
    with_target : ndarray
        Each column's product with `target`, which must be centred.
    """

    def __init__(
        self,
        source: Source,
        held_bytes: int,
        weights: Array | None = None,
        target: Array | None = None,
    ) -> None:
        self._source, self._held_bytes, self._weights = source, held_bytes, weights
        self._total = len(source) if weights is None else weights.sum()
        self._has_gaps = weights is not None and not weights.all()
        self._shift, self.n_passes = self._first_shift(), 0
        while True:
            sums, squares, products = self._sums(target)
            self._offset = sums / self._total
            self.mean, spread = self._shift + self._offset, squares - sums * self._offset
            cancels = spread * _FAR**2 < squares
            if self.n_passes == 2 or not cancels.any():
                break
            self._shift[cancels] = self.mean[cancels]
        self.norms = np.sqrt(np.where(spread > 1e-13 * squares, spread, 0))
        self._scales = np.divide(1, self.norms, out=np.zeros(len(sums)), where=self.norms > 0)
        self.with_target = products * self._scales
        self._is_far = (abs(self.mean) * self._scales).max() * np.sqrt(self._total) > _FAR

    def correlations(self, chosen: Array, others: Columns = slice(None)) -> Array:
        """Of the `chosen` columns, as rows, with the `others`. One pass."""
        if not isinstance(others, slice) and 4 * len(others) > len(self.mean):
            return self.correlations(chosen)[:, others]  # cheaper than gathering them
        shape = len(chosen), len(self.mean[others])
        add = self._add_sparse if self._source.is_sparse else self._add_dense

        def lane(blocks: Blocks) -> Array:
            total = np.zeros(shape)
            for first, rows in blocks:
                add(total, rows, self._shares(first, rows.shape[0]), chosen, others)
            return total

        result = self._sweep(lane, len(chosen), "correlations")
        if self._source.is_sparse:
            result -= np.outer(self._total * self._offset[chosen], self._offset[others])
        result *= self._scales[chosen, None]
        result *= self._scales[others]
        return result

    def _sweep(self, lane: Callable[[Blocks], Array], count: int, label: str) -> Array:
        self.n_passes += 1
        plan = plan_products(self._source, count, self._held_bytes)
        with blas_threads(1):
            return fold(self._source, plan, lane, operator.iadd, label)

    def _first_shift(self) -> Array:
        """The median of three rows is near the mean, though one of them may be an outlier."""
        kept: Any = (
            range(len(self._source)) if self._weights is None else self._weights.nonzero()[0]
        )
        rows = np.sort([self._source.read(kept[i], 1)[0] for i in (0, len(kept) // 2, -1)], axis=0)
        if self._source.is_sparse:  # a shift fills its column in
            rows[1] *= rows.all(axis=0)
        return np.nan_to_num(rows[1], posinf=0, neginf=0)

    def _shares(self, first: int, count: int) -> Array:
        return np.ones(count) if self._weights is None else self._weights[first : first + count]

    def _sums(self, target: Array | None) -> Array:
        """The weighted sums of x - shift, of its square, and of its product with the target."""

        def lane(blocks: Blocks) -> Array:
            sums = np.zeros((3, len(self._shift)))
            for first, rows in blocks:
                shares = self._shares(first, rows.shape[0])
                values = 0 if target is None else target[first : first + len(shares)]
                factors = np.array([shares, shares * values])
                with np.errstate(all="ignore"):
                    for down, across, tile in self._tiles(rows, shares, self._shift):
                        sums[::2, across] += factors[:, down] @ tile
                        tile *= tile
                        sums[1, across] += shares[down] @ tile
                if not np.isfinite(sums).all():
                    blame_block(self._source, first, rows, shares)
            return sums

        return self._sweep(lane, 3, "variances")

    def _tiles(self, rows: Any, shares: Array, shift: Array) -> Iterator[tuple[slice, slice, Any]]:
        """`rows - shift` in pieces that fit the cache, with zeros in rows of no weight."""
        if self._source.is_sparse:
            yield slice(None), slice(None), self._shifted_sparse(rows, shares)
            return
        width = _TILE**2 // min(len(rows), _TILE)
        for left in range(0, rows.shape[1], width):
            for top in range(0, len(rows), _TILE):
                down, across = slice(top, top + _TILE), slice(left, left + width)
                tile = rows[down, across] - shift[across]
                if self._has_gaps:
                    tile[shares[down] == 0] = 0
                yield down, across, tile

    def _shifted_sparse(self, rows: Any, shares: Array) -> Any:
        shifted = rows.astype(np.float64)
        if self._has_gaps:
            shifted.data[np.repeat(shares == 0, np.diff(shifted.indptr))] = 0
        if self._shift.any():
            ones = scipy.sparse.csr_array(np.ones((len(shares), 1)))
            shifted = shifted - ones @ scipy.sparse.csr_array(self._shift[None])
        return shifted

    def _add_sparse(
        self, total: Array, rows: Any, shares: Array, chosen: Array, others: Columns
    ) -> None:
        shifted = self._shifted_sparse(rows, shares)
        few = (shifted[:, chosen] * shares[:, None]).T.tocsr()
        total += (few @ shifted)[:, others].toarray()

    def _add_dense(
        self, total: Array, block: Array, shares: Array, chosen: Array, others: Columns
    ) -> None:
        """One side is centred exactly, so the other need only be near its mean."""
        rows, centred = pick(block, others), pick(block, chosen) - self._shift[chosen]
        centred -= self._offset[chosen]
        if self._weights is not None:
            centred[shares == 0] = 0
            centred *= shares[:, None]
        suits_blas = rows.dtype == np.float64 and rows.itemsize in rows.strides
        if suits_blas and not (self._has_gaps or self._is_far):
            for left in range(0, rows.shape[1], 4 * _TILE):
                across = slice(left, left + 4 * _TILE)
                total[:, across] += centred.T @ rows[:, across]
        else:
            for down, across, tile in self._tiles(rows, shares, self._shift[others]):
                total[:, across] += centred[down].T @ tile
