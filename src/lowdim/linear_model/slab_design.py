"""A wide file that stores whole columns, such as a PLINK `.bed`, as working-set methods see it.

Products with all columns go a slab at a time, and a working set is read without the others.
"""

from collections.abc import Callable, Iterator

import numpy as np

from lowdim._config import settings
from lowdim.linear_model.designs import DenseDesign, Restriction
from lowdim.passes.slabs import blame_slab, plan_slabs
from lowdim.passes.sweep import Blocks, Cost, sweep
from lowdim.sources.shard import Array

_CHUNK_ROWS = 512


class SlabDesign(DenseDesign):
    def _over_slabs(self, products: int, work: Callable[[slice, Array], None]) -> None:
        """Call `work(columns, slab)`, on threads. Rows of weight 0 come as zeros."""
        X, kept = self.data.X, self._kept[:, None]
        copied = len(X) * X.dtype.itemsize * (not kept.all())
        held = settings().memory * 3 // 4
        cost = Cost(2 * products * len(X), 0, copied + 16 * (_CHUNK_ROWS + products), held)
        turned, plan = plan_slabs(X, cost, f"A column of {len(X):,} rows")

        def lane(blocks: Blocks) -> None:
            for first, rows in blocks:
                slab = np.where(kept, rows.T, 0) if copied else rows.T
                with np.errstate(all="ignore"):
                    work(slice(first, first + len(rows)), slab)

        self.data.n_passes += 1
        sweep(turned, plan, lane, "pass")

    def _chunks(self, across: slice, slab: Array) -> Iterator[tuple[slice, Array]]:
        shift = self._shift[across] if self._needs_shift else None
        for top in range(0, len(slab), _CHUNK_ROWS):
            chunk = slab[top : top + _CHUNK_ROWS].astype(np.float64)
            if shift is not None:
                chunk -= shift
            yield slice(top, top + _CHUNK_ROWS), chunk

    def _shifted_sums(self, weights: Array, count: int) -> tuple[Array, Array]:
        p, typical = self.data.p, self._typical_rows()
        linear, squares = np.zeros((len(weights), p)), np.zeros((count, p))
        self._shift, self._needs_shift = np.zeros(p), True

        def work(across: slice, slab: Array) -> None:
            self._shift[across] = np.median(slab[typical].astype(np.float64), axis=0)
            for down, chunk in self._chunks(across, slab):
                linear[:, across] += weights[:, down] @ chunk
                squares[:, across] += weights[:count, down] @ np.square(chunk, out=chunk)
            if not np.isfinite(squares[:, across].sum() + linear[-1, across].sum()):
                blame_slab(self.data.X, across.start, slab)

        self._over_slabs(len(weights) + count, work)
        return linear, squares

    def _blocks_with(
        self, wanted: list[Restriction], gathered: int
    ) -> Iterator[tuple[slice, Array]]:
        self._read = np.unique(np.concatenate([[0], *(c for _, c in wanted)])).astype(np.intp)
        X = self.data.X.select(self._read)
        row_bytes = 2 * X.row_bytes() + 8 * (gathered + len(self._read))
        for first, rows in X.blocks(max(settings().memory // 8 // row_bytes, 1)):
            span = slice(first, first + len(rows))
            yield span, rows if self._kept.all() else np.where(self._kept[span, None], rows, 0)

    def _pick(self, rows: Array, chosen: Array) -> Array:
        return rows[:, np.searchsorted(self._read, chosen)]

    def gradients(self, wanted: list[Restriction], coefs: list[Array]) -> tuple[Array, Array]:
        total = sum(map(len, coefs))
        weighted, squares = np.empty((total, self.data.n)), np.zeros(total)
        for span, _, part in self._residuals(wanted, coefs, squares):
            weighted[:, span] = part
        gradients = np.empty((total, self.data.p))

        def work(across: slice, slab: Array) -> None:
            chunks = self._chunks(across, slab)
            gradients[:, across] = sum(weighted[:, down] @ chunk for down, chunk in chunks)

        self._over_slabs(total, work)
        return gradients, squares
