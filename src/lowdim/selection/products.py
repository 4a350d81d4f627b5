"""Correlations of a few columns with all the others, for data too wide for a p x p matrix."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from lowdim._config import settings
from lowdim.passes.sweep import Blocks, Cost, blame_block, plan_sweep, sweep
from lowdim.passes.threads import blas_threads
from lowdim.sources import Source
from lowdim.sources.shard import Array, pick
from lowdim.sources.source import sparse_matrix

_TILE = 256
_TILE_BYTES = 8 * _TILE**2
# A shift this many deviations from the mean costs two digits of a product, or four of a square.
_FAR = 100


class Products:
    """The columns of a source, centred and scaled to unit length. Creating it reads the source.

    Attributes
    ----------
    mean, norms : ndarray
        `norms` are the roots of the centred sums of squares, and 0 for constant columns.
    with_target : ndarray
        Each column's product with `target`, which must be centred.
    """

    def __init__(
        self, source: Source, weights: Array | None = None, target: Array | None = None
    ) -> None:
        self._source, self._weights, self.n_passes = source, weights, 0
        self._total = len(source) if weights is None else weights.sum()
        self._has_gaps = weights is not None and not weights.all()
        self._sparse = sparse_matrix(source)
        shift = self._first_shift() if self._sparse is None else self._prepare_sparse()
        for _ in range(2):
            sums, squares, products = self._sums(shift, target)
            spread = squares - sums**2 / self._total
            self.mean = shift = shift + sums / self._total
            if (spread * _FAR**2 >= squares).all():
                break
        self.norms = np.sqrt(np.where(spread > 1e-13 * squares, spread, 0))
        self._scales = np.divide(1, self.norms, out=np.zeros(len(shift)), where=self.norms > 0)
        self.with_target = products * self._scales
        self._is_far = abs(self.mean) * self._scales * np.sqrt(self._total) > _FAR

    def correlations(self, chosen: Array, others: Array | slice = slice(None)) -> Array:
        """Of the `chosen` columns, as rows, with the `others`. One pass."""
        self.n_passes += 1
        if self._sparse is not None:
            result = self._sparse_products(chosen, others)
        else:
            result = self._dense_products(chosen, others)
        result *= self._scales[chosen, None]
        result *= self._scales[others]
        return result

    def _first_shift(self) -> Array:
        """The median of three rows is near the mean, though one of them may be an outlier."""
        kept = range(len(self._source)) if self._weights is None else self._weights.nonzero()[0]
        rows = [self._source.read(kept[i], 1)[0] for i in (0, len(kept) // 2, -1)]
        return np.nan_to_num(np.sort(rows, axis=0)[1], posinf=0, neginf=0)

    def _shares(self, first: int, count: int) -> Array:
        return np.ones(count) if self._weights is None else self._weights[first : first + count]

    def _tiles(
        self, rows: Array, shares: Array, shift: Array
    ) -> Iterator[tuple[slice, slice, Array]]:
        """`rows - shift` in pieces that fit the cache, with zeros in rows of no weight."""
        width = _TILE**2 // min(len(rows), _TILE)
        for left in range(0, rows.shape[1], width):
            for top in range(0, len(rows), _TILE):
                down, across = slice(top, top + _TILE), slice(left, left + width)
                tile = rows[down, across] - shift[across]
                if self._has_gaps:
                    tile[shares[down] == 0] = 0
                yield down, across, tile

    def _sums(self, shift: Array, target: Array | None) -> Array:
        """The weighted sums of x - shift, of its square, and of its product with the target."""
        self.n_passes += 1
        source, p = self._source, len(shift)
        if self._sparse is not None:
            return self._sparse_sums(shift, target)

        def lane(blocks: Blocks) -> Array:
            sums = np.zeros((3, p))
            for first, rows in blocks:
                shares = self._shares(first, len(rows))
                values = 0 if target is None else target[first : first + len(rows)]
                factors = np.array([shares, shares * values])
                with np.errstate(all="ignore"):
                    for down, across, tile in self._tiles(rows, shares, shift):
                        sums[::2, across] += factors[:, down] @ tile
                        sums[1, across] += shares[down] @ np.square(tile, out=tile)
                if not np.isfinite(sums).all():
                    blame_block(source, first, rows, shares)
            return sums

        cost = Cost(3 * p, 32 * p + 3 * _TILE_BYTES, row_bytes=32, shared_bytes=128 * p)
        with blas_threads(1):
            plan = plan_sweep(source, cost, f"The variances of {p:,} columns")
            return np.sum(sweep(source, plan, lane, "variances"), axis=0)

    def _dense_products(self, chosen: Array, others: Array | slice) -> Array:
        source, mean = self._source, self.mean[others]
        shape = len(chosen), len(mean)
        as_stored = source.dtype == np.float64 and not (self._has_gaps or self._is_far.any())

        def lane(blocks: Blocks) -> Array:
            total = np.zeros(shape)
            for first, block in blocks:
                shares, rows = self._shares(first, len(block)), pick(block, others)
                centred = pick(block, chosen) - self.mean[chosen]
                if self._weights is not None:
                    centred[shares == 0] = 0
                    centred *= shares[:, None]
                if as_stored and rows.itemsize in rows.strides:
                    total += centred.T @ rows
                    total -= np.outer(centred.sum(axis=0), mean)
                else:
                    for down, across, tile in self._tiles(rows, shares, mean):
                        total[:, across] += centred[down].T @ tile
            return total

        gathered = 2 * len(chosen) + (0 if isinstance(others, slice) else 2 * len(mean))
        cost = Cost(
            row_work=shape[0] * shape[1],
            lane_bytes=16 * shape[0] * shape[1] + 3 * _TILE_BYTES,
            row_bytes=8 * gathered + 16,
            shared_bytes=held_bytes(),
            block_rows=2 * _TILE,  # each block ends with a visit to all the sums
        )
        with blas_threads(1):
            plan = plan_sweep(source, cost, f"The correlations of {source.shape[1]:,} columns")
            total, *parts = sweep(source, plan, lane, "correlations")
        for part in parts:
            total += part
        return total

    def _prepare_sparse(self) -> Array:
        """Take a clean copy by columns, and return a shift that is exact for constant columns."""
        X = scipy.sparse.csc_array(self._sparse, dtype=np.float64, copy=True)
        X.sum_duplicates()
        shares = self._shares(0, X.shape[0])
        X.data[shares[X.indices] == 0] = 0
        X.eliminate_zeros()
        if not abs(X.data).max(initial=0) < 1e150:
            row = int(X.indices[np.argmax(np.nan_to_num(abs(X.data), nan=np.inf))])
            blame_block(self._source, row, X[[row]].toarray())
        self._sparse = X
        self._is_full = np.diff(X.indptr) == np.count_nonzero(shares)
        return np.where(self._is_full, X[[int(shares.argmax())]].toarray()[0], 0)

    def _sparse_sums(self, shift: Array, target: Array | None) -> Array:
        """Shifts the stored copy's full columns. In the others, zeros keep the mean small."""
        X, shares = self._sparse, self._shares(0, len(self._source))
        taken = getattr(self, "_taken", 0.0)
        self._taken = np.where(self._is_full, shift, 0)
        X.data -= np.repeat(self._taken - taken, np.diff(X.indptr))
        rest, sums = shift - self._taken, shares @ X
        squares = shares @ X.power(2) - rest * (2 * sums - rest * self._total)
        products = np.zeros(len(shift)) if target is None else (shares * target) @ X
        return np.array([sums - rest * self._total, squares, products])

    def _sparse_products(self, chosen: Array, others: Array | slice) -> Array:
        X, shares = self._sparse, self._shares(0, len(self._source))
        few, mean = X[:, chosen], (shares @ X) / self._total
        few.data *= shares[few.indices]
        result = (X.T @ few).T[:, others].toarray()
        result -= np.outer(self._total * mean[chosen], mean[others])
        return result


def held_bytes() -> int:
    """What a caller of `Products.correlations` may hold meanwhile."""
    return settings().memory // 2
