"""A wide array or file as working-set methods see it, read in blocks of rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lowdim._config import settings
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.design import THREAD_ENTRIES, Design, Problem, Restriction, gram_bytes
from lowdim.linear_model.subproblem import OnDenseColumns, OnGram, Options, Subproblem
from lowdim.passes.slabs import add_to, side_by_side
from lowdim.passes.sweep import Blocks, blame_block, fold, plan_one_lane, require_memory
from lowdim.passes.threads import Team
from lowdim.sources import Source
from lowdim.sources.shard import Array, pick

Rows = Iterator[tuple[slice, Array]]
Arrays = tuple[Array, ...]
Merge = Callable[[Arrays, Arrays], Arrays]

_CHUNK_ENTRIES = 2**16
_CACHED_ENTRIES = 2**21


def _added(earlier: Arrays, later: Arrays) -> Arrays:
    return tuple(map(add_to, earlier, later))


class DenseDesign(Design):
    """An array, or a file that is read once for each call."""

    def __init__(self, data: Dataset, options: Options, team: Team) -> None:
        super().__init__(data, options, team)
        self._kept = data.row_weights > 0
        self._needs_shift, self.row_cost = True, data.p

    def _fold(self, gathered: int, lane: Callable[[Rows], Arrays], merge: Merge) -> Arrays:
        """Over blocks whose rows, with `gathered` float64 values each, fit part of the budget."""
        X, copied = self.data.X, 8 * self.data.p * (not self._kept.all())
        row_bytes = X.row_bytes() + copied + 8 * gathered + 1
        require_memory(8 * row_bytes, f"A row of {self.data.p:,} columns")
        block_rows = min(settings().memory // 8 // row_bytes, max(2**27 // self.data.p, 1))
        self.data.n_passes += 1
        return self._fold_over(X, block_rows, self._shift, lane, merge)

    def _fold_over(
        self, X: Source, block_rows: int, filler: Any, lane: Callable[[Rows], Arrays], merge: Merge
    ) -> Arrays:
        """`filler` takes the place of rows of weight 0."""
        kept, is_whole = self._kept, self._kept.all()

        def filled(blocks: Blocks) -> Rows:
            for first, rows in blocks:
                span = slice(first, first + len(rows))
                yield span, rows if is_whole else np.where(kept[span, None], rows, filler)

        plan = plan_one_lane(X, block_rows)
        return fold(X, plan, lambda blocks: lane(filled(blocks)), merge, "pass")

    def _over_chunks(self, rows: Array, work: Callable[[slice, slice, Array], None]) -> None:
        """Call `work(rows, columns, shifted values)` on pieces that fit the cache."""
        n, p = rows.shape
        if not self._needs_shift and rows.dtype == np.float64 and rows.itemsize in rows.strides:
            height, width = n, min(-(-p // settings().thread_count()), 4096)
        else:
            height = min(n, 2048 if rows.strides[0] < rows.strides[1] else 128)
            width = min(max(_CHUNK_ENTRIES // height, 1), -(-p // settings().thread_count()))

        def panel(left: int) -> None:
            across = slice(left, left + width)
            for top in range(0, n, height):
                chunk = rows[top : top + height, across]
                chunk = (
                    chunk - self._shift[across]
                    if self._needs_shift
                    else chunk.astype(float, copy=False)
                )
                work(slice(top, top + height), across, chunk)

        self.team.map(panel, range(0, p, width), rows.size > THREAD_ENTRIES)

    def _typical_rows(self) -> Array:
        """The median of these three is near the mean, though one of them may be an outlier."""
        kept = np.flatnonzero(self._kept)
        return kept[[0, len(kept) // 2, -1]]

    def _shifted_sums(self, weights: Array, count: int) -> Arrays:
        """Choose the shift. Returns `weights @ x` and `weights[:count] @ x**2` about it."""
        X = self.data.X
        self._shift = np.median([X.read(i, 1)[0] for i in self._typical_rows()], axis=0)
        self._shift[~np.isfinite(self._shift)], self._needs_shift = 0, True

        def lane(blocks: Rows) -> Arrays:
            linear, squares = np.zeros((len(weights), self.data.p)), np.zeros((count, self.data.p))
            for span, block in blocks:
                shares = weights[:, span]

                def work(down: slice, across: slice, chunk: Array, shares: Array = shares) -> None:
                    linear[:, across] += shares[:, down] @ chunk
                    squares[:, across] += shares[:count, down] @ np.square(chunk, out=chunk)

                with np.errstate(all="ignore"):
                    self._over_chunks(block, work)
                    if not np.isfinite(squares.sum() + linear[-1].sum()):
                        blame_block(X, span.start, block)
            return linear, squares

        return self._fold(0, lane, _added)

    def describe(self, problems: list[Problem]) -> None:
        count, even = len(problems), self._kept / self._kept.sum()
        weights = [q.weights for q in problems] + [q.roots * q.y for q in problems] + [even]
        linear, squares = self._shifted_sums(np.array(weights), count)
        for k, problem in enumerate(problems):
            self._fill_in(problem, self._shift, linear[k], squares[k], linear[count + k])
        norms = np.array([problem.columns[0] for problem in problems])
        self._needs_shift = self.options.fit_intercept and bool(
            (abs(self._shift) * (norms > 0) > 100 * norms).any()
        )

    def _fold_with(
        self, wanted: list[Restriction], gathered: int, lane: Callable[[Rows], Arrays], merge: Merge
    ) -> Arrays:
        """As `_fold`, but the blocks need hold only the working sets, for `_pick`."""
        return self._fold(gathered, lane, merge)

    def _pick(self, rows: Array, chosen: Array) -> Array:
        return pick(rows, chosen)

    def _gather(self, rows: Array, span: slice, problem: Problem, chosen: Array) -> Array:
        """The weighted and centred columns of a block."""
        out, roots = np.empty((len(rows), len(chosen))), problem.roots[span]
        shift = self._shift[chosen] if self._needs_shift else problem.x_mean[chosen]
        step = max(_CHUNK_ENTRIES // (len(chosen) + 1), 64)

        def piece(top: int) -> None:
            down = slice(top, top + step)
            np.subtract(self._pick(rows[down], chosen), shift, out=out[down])
            if self._needs_shift:
                out[down] -= problem.x_offset[chosen]
            out[down] *= roots[down, None]

        self.team.map(piece, range(0, len(rows), step), out.size > THREAD_ENTRIES // 4)
        return out

    def restrict(
        self, wanted: list[Restriction], exact: list[bool], memory: int
    ) -> list[Subproblem]:
        n = self.data.n
        on_grams = []
        for (_, chosen), insist in zip(wanted, exact, strict=True):
            size = len(chosen)
            on_gram = gram_bytes(size) <= memory and (insist or size <= max(4 * n, 2500))
            if not on_gram and 8 * n * size > memory:
                needed = min(gram_bytes(size), 8 * n * size) * settings().memory // memory
                require_memory(
                    needed, f"A model on {size:,} columns", "Larger penalties need less. "
                )
            on_grams.append(on_gram)

        def lane(blocks: Rows) -> Arrays:
            """Each problem's Gram matrix or columns; then its values, if one block had them all."""
            sizes = [len(chosen) for _, chosen in wanted]
            stores = [np.empty((k, k if on else n)) for k, on in zip(sizes, on_grams, strict=True)]
            whole, spans = [], []
            for span, rows in blocks:
                spans.append(span)
                for (problem, chosen), on_gram, store in zip(wanted, on_grams, stores, strict=True):
                    values = self._gather(rows, span, problem, chosen)
                    if on_gram:
                        self._add_gram(store, values, len(spans) == 1)
                    else:
                        store[:, span] = values.T
                    if len(rows) == n:
                        whole.append(values)
            seen = slice(spans[0].start, spans[-1].stop)
            return *(
                s if on else s[:, seen] for s, on in zip(stores, on_grams, strict=True)
            ), *whole

        def merge(earlier: Arrays, later: Arrays) -> Arrays:
            pairs = zip(on_grams, earlier, later, strict=True)
            return tuple((add_to if on_gram else side_by_side)(a, b) for on_gram, a, b in pairs)

        self._gathered: Arrays = ()
        found = self._fold_with(wanted, sum(len(chosen) for _, chosen in wanted), lane, merge)
        stores, self._gathered = found[: len(wanted)], found[len(wanted) :]
        subproblems: list[Subproblem] = []
        for (problem, chosen), on_gram, store in zip(wanted, on_grams, stores, strict=True):
            columns = problem.columns.take(chosen, axis=1)
            if on_gram:
                subproblems.append(
                    OnGram(store, problem.gradient[chosen], problem.y_squared, columns)
                )
            else:
                subproblems.append(OnDenseColumns(np.ascontiguousarray(store), problem.y, columns))
        return subproblems

    def on_all_columns(self, problem: Problem) -> OnDenseColumns | None:
        array, most = self.data.X.array, min(_CACHED_ENTRIES, settings().memory // 32)
        if array is None or array.size > most or self._needs_shift or not self._kept.all():
            return None
        self.data.n_passes += 1
        values = np.array(array.T, np.float64, order="C")
        values -= problem.x_mean[:, None]
        values *= problem.roots
        return OnDenseColumns(values, problem.y, problem.columns)

    def _residual_values(self, wanted: list[Restriction], total: int) -> int:
        """How many numbers `_residuals` holds for each row."""
        return 2 * total + (not self._gathered) * max(len(chosen) for _, chosen in wanted)

    def _residuals(
        self, blocks: Rows, wanted: list[Restriction], coefs: list[Array], squares: Array
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each block with its weighted residuals, and add their squares to `squares`."""
        for span, rows in blocks:
            parts = []
            for k, ((problem, chosen), coef) in enumerate(zip(wanted, coefs, strict=True)):
                if self._gathered:
                    residual = problem.y[span] - coef @ self._gathered[k][span].T
                else:
                    used = coef.any(axis=0)
                    residual = (
                        problem.y[span]
                        - coef[:, used] @ self._gather(rows, span, problem, chosen[used]).T
                    )
                parts.append(
                    (np.einsum("ij,ij->i", residual, residual), residual * problem.roots[span])
                )
            squares += np.concatenate([square for square, _ in parts])
            yield span, rows, np.vstack([residual for _, residual in parts])

    def gradients(self, wanted: list[Restriction], coefs: list[Array]) -> tuple[Array, Array]:
        total = sum(map(len, coefs))

        def lane(blocks: Rows) -> Arrays:
            gradients, squares = np.zeros((total, self.data.p)), np.zeros(total)
            for _, rows, weighted in self._residuals(blocks, wanted, coefs, squares):

                def work(down: slice, across: slice, chunk: Array, left: Array = weighted) -> None:
                    gradients[:, across] += left[:, down] @ chunk

                self._over_chunks(rows, work)
            return gradients, squares

        gradients, squares = self._fold(self._residual_values(wanted, total), lane, _added)
        return gradients, squares
