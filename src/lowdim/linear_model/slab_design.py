"""A wide file that stores whole columns, such as a PLINK `.bed`, as working-set methods see it.

Products with all columns go a slab at a time, and a working set is read without the others.
"""

from collections.abc import Callable, Iterator

import numpy as np

from lowdim._config import settings
from lowdim.linear_model.dense_design import Arrays, DenseDesign, Merge, Rows
from lowdim.linear_model.design import Restriction
from lowdim.passes.slabs import blame_slab, plan_slabs, side_by_side
from lowdim.passes.sweep import Blocks, Cost, fold
from lowdim.sources.shard import Array

_CHUNK_ROWS = 512


class SlabDesign(DenseDesign):
    def _over_slabs(self, products: int, work: Callable[[slice, Array], Array]) -> Array:
        """The results of `work(columns, slab)`, side by side. Rows of weight 0 come as zeros."""
        X, kept = self.data.X, self._kept[:, None]
        copied = len(X) * X.dtype.itemsize * (not kept.all())
        held = settings().memory * 3 // 4
        cost = Cost(2 * products * len(X), 0, copied + 16 * (_CHUNK_ROWS + products), held)
        turned, plan = plan_slabs(X, cost, f"A column of {len(X):,} rows")

        def lane(blocks: Blocks) -> Array:
            parts = []
            for first, rows in blocks:
                slab = np.where(kept, rows.T, 0) if copied else rows.T
                with np.errstate(all="ignore"):
                    parts.append(work(slice(first, first + len(rows)), slab))
            return np.hstack(parts)

        self.data.n_passes += 1
        return fold(turned, plan, lane, side_by_side, "pass")

    def _shifted_sums(self, weights: Array, count: int) -> Arrays:
        X, typical = self.data.X, self._typical_rows()

        def work(across: slice, slab: Array) -> Array:
            sums = np.zeros((1 + len(weights) + count, slab.shape[1]))
            (shift,), linear, squares = np.split(sums, [1, 1 + len(weights)])
            shift[:] = np.median(slab[typical].astype(np.float64), axis=0)
            for down, chunk in _chunks(slab, shift):
                linear += weights[:, down] @ chunk
                squares += weights[:count, down] @ np.square(chunk, out=chunk)
            if not np.isfinite(squares.sum() + linear[-1].sum()):
                blame_slab(X, across.start, slab)
            return sums

        sums = self._over_slabs(len(weights) + count, work)
        self._shift, self._needs_shift = sums[0].copy(), True
        return sums[1 : 1 + len(weights)], sums[1 + len(weights) :]

    def _fold_with(
        self, wanted: list[Restriction], gathered: int, lane: Callable[[Rows], Arrays], merge: Merge
    ) -> Arrays:
        self._read = np.unique(np.concatenate([[0], *(c for _, c in wanted)])).astype(np.intp)
        X = self.data.X.select(self._read)
        row_bytes = 2 * X.row_bytes() + 8 * (gathered + len(self._read))
        return self._fold_over(X, max(settings().memory // 8 // row_bytes, 1), 0, lane, merge)

    def _pick(self, rows: Array, chosen: Array) -> Array:
        return rows[:, np.searchsorted(self._read, chosen)]

    def gradients(self, wanted: list[Restriction], coefs: list[Array]) -> tuple[Array, Array]:
        total = sum(map(len, coefs))

        def lane(blocks: Rows) -> Arrays:
            squares = np.zeros(total)
            parts = [part for _, _, part in self._residuals(blocks, wanted, coefs, squares)]
            return np.hstack(parts), squares

        def merge(earlier: Arrays, later: Arrays) -> Arrays:
            return side_by_side(earlier[0], later[0]), earlier[1] + later[1]

        weighted, squares = self._fold_with(
            wanted, self._residual_values(wanted, total), lane, merge
        )

        def work(across: slice, slab: Array) -> Array:
            chunks = _chunks(slab, self._shift[across] if self._needs_shift else None)
            start = np.zeros((total, slab.shape[1]))
            return sum((weighted[:, down] @ chunk for down, chunk in chunks), start)

        return self._over_slabs(total, work), squares


def _chunks(slab: Array, shift: Array | None) -> Iterator[tuple[slice, Array]]:
    for top in range(0, len(slab), _CHUNK_ROWS):
        chunk = slab[top : top + _CHUNK_ROWS].astype(np.float64)
        if shift is not None:
            chunk -= shift
        yield slice(top, top + _CHUNK_ROWS), chunk
