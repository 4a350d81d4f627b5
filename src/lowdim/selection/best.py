"""The exact best subset of each size.

The compiled search needs a well-conditioned inverse. So columns that all but depend on the others
are first branched on here, in or out, with Cholesky steps that stay accurate. The same branching
lists small subsets of many columns faster than dropping down to them would.
"""

import math
import time

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from lowdim._config import settings
from lowdim.kernels.best_subset import new_tree, search
from lowdim.passes.sweep import require_memory
from lowdim.passes.threads import Team
from lowdim.selection.gram import RESOLUTION, TIE, WholeGram, tie
from lowdim.selection.stepwise import Subset, Walk
from lowdim.sources.shard import Array

# A column with less than this share of its square left would cost the inverse too many digits.
_WEAK = 1e-6
_THREAD_COLUMNS = 28  # fewer are searched before a thread could start
_ROUND_WORK = 2e8  # nodes times columns squared between looks at the clock and at other threads


class _OutOfTime(Exception):
    pass


def best_subsets(walk: Walk, deadline: float) -> tuple[list[Subset], bool]:
    """Improve on the path of a stepwise walk. Also tells whether the search ended in time."""
    gram, start = walk.gram, walk.best[0].columns
    assert isinstance(gram, WholeGram)
    remedy = "A small max_features, or method='stepwise', needs less. "
    job = f"The best subset of {gram.p:,} columns"
    require_memory(_search_bytes(gram, len(walk.best)), job, remedy)
    matrix, free = gram.with_target(), np.arange(gram.p)
    for column in start:
        matrix, free = _given(matrix, free, int(np.searchsorted(free, column)))
    with Team() as team:
        best = _Search(gram, walk.best, team, deadline)
        try:
            best.explore([], free, matrix)
            is_proved = True
        except _OutOfTime:
            is_proved = False
        path = list(walk.best)
        for size, chosen in best.winners.items():
            path[size] = _solve(gram, np.array([*start, *chosen], np.intp))
    return path, is_proved


def _search_bytes(gram: WholeGram, sizes: int) -> int:
    """Two matrices for each level of branching, which weak columns can carry to any size."""
    has_weak = lapack.dpstrf(gram.matrix, tol=_WEAK)[2] < np.count_nonzero(gram.norms[:-1])
    widths = gram.p - np.arange(sizes if has_weak else min(sizes, 8))
    return 8 * (2 * int(widths @ widths) + (4 + 5 * settings().thread_count()) * gram.p**2)


def _solve(gram: WholeGram, columns: Array) -> Subset:
    target = gram.target[columns]
    slopes = np.linalg.solve(gram.matrix[np.ix_(columns, columns)], target)
    return Subset(columns, slopes, float(gram.target[-1] - slopes @ target))


def _only(matrix: Array, positions: Array) -> Array:
    """The rows and columns at these positions, and the target's."""
    index = np.append(positions, len(matrix) - 1)
    return matrix.take(index, 0).take(index, 1)


def _given(matrix: Array, free: Array, position: int) -> tuple[Array, Array]:
    """The products of what is left of the other columns, once one is in the model."""
    row = matrix[position] / math.sqrt(matrix[position, position])
    others = np.delete(np.arange(len(free)), position)
    return _only(matrix - np.outer(row, row), others), free[others]


class _Search:
    def __init__(self, gram: WholeGram, path: list[Subset], team: Team, deadline: float) -> None:
        self._gram, self._team, self._deadline = gram, team, deadline
        self._forced = path[0].columns.tolist()
        self._records = np.array([self._record(subset.rss) for subset in path])
        self.winners: dict[int, list[int]] = {}

    @staticmethod
    def _record(rss: float) -> float:
        """What a subset must get under to beat this one."""
        return rss - tie(rss) if rss > RESOLUTION else -np.inf

    def _offer(self, chosen: list[int], rss: float) -> None:
        size = len(chosen)
        if size >= len(self._records) or rss >= self._records[size]:
            return
        # A column's rounding grows with its coefficients on the others, which only this shows.
        columns = np.array(self._forced + chosen)
        noise = np.diag(self._gram.floors[columns])
        if not lapack.dpotrf(self._gram.matrix[np.ix_(columns, columns)] - noise)[1]:
            self._records[size], self.winners[size] = self._record(rss), chosen

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise _OutOfTime

    def _room(self, fixed: list[int], bound: float) -> int:
        """The most columns that could be added to `fixed` to beat a record, given a bound."""
        return int(np.flatnonzero(bound < self._records[len(fixed) :]).max(initial=0))

    def explore(self, fixed: list[int], free: Array, matrix: Array) -> None:
        """Search `fixed` plus any of `free`, for the products `matrix` of their residuals."""
        room = self._room(fixed, -1.0)
        live = np.flatnonzero(matrix.diagonal()[:-1] > self._gram.floors[free])
        if not room or not len(live):
            return
        self._check_time()
        matrix, free = _only(matrix, live), free[live]
        distinct = self._add_one_or_two(fixed, free, matrix)
        if room <= 2:
            return
        matrix, free = _only(matrix, distinct), free[distinct]
        factor, pivots, rank, _ = lapack.dpstrf(matrix[:-1, :-1], tol=RESOLUTION / 10)
        pivots -= 1
        gains = lapack.dtrtrs(factor[:rank, :rank], matrix[pivots[:rank], -1], trans=1)[0] ** 2
        bounds = matrix[-1, -1] - np.cumsum(gains)
        strong = int((factor.diagonal()[:rank] ** 2 > _WEAK).sum())
        del factor
        room = self._room(fixed, bounds[-1])
        if strong > 15 * room * (room - 2):  # so few of so many are sooner listed than reached
            strong = 2
        # Each subset is found under its last pivot, whose bound is the RSS of all up to it.
        for last in range(len(free) - 1, strong - 1, -1):
            if self._room(fixed, bounds[min(last, rank - 1)]) <= 2:
                return
            positions = pivots[: last + 1]
            rest, others = _given(_only(matrix, positions), free[positions], last)
            self.explore([*fixed, int(free[pivots[last]])], others, rest)
        if strong > 2:
            positions = np.sort(pivots[:strong])
            self._drop_down(fixed, free[positions], _only(matrix, positions))

    def _add_one_or_two(self, fixed: list[int], free: Array, matrix: Array) -> Array:
        """Try all single columns and pairs. Returns the positions that repeat no earlier one."""
        left, shared, floors = matrix.diagonal()[:-1], matrix[-1, :-1], self._gram.floors[free]
        singles = matrix[-1, -1] - shared**2 / left
        self._offer([*fixed, int(free[singles.argmin()])], singles.min())
        slopes = matrix[:-1, :-1] / left[:, None]
        rest = left - slopes * matrix[:-1, :-1]
        is_repeat = rest <= floors + slopes**2 * floors[:, None]
        rest[is_repeat] = np.inf
        pairs = singles[:, None] - (shared - slopes * shared[:, None]) ** 2 / rest
        pairs[is_repeat] = np.inf
        self._offer([*fixed, *free[list(divmod(pairs.argmin(), len(free)))].tolist()], pairs.min())
        return np.flatnonzero(~np.triu(is_repeat, 1).any(axis=0))

    def _drop_down(self, fixed: list[int], free: Array, matrix: Array) -> None:
        """The compiled search. Threads share records between rounds of fixed work, not time."""
        m, first = len(free), len(fixed)
        factor = scipy.linalg.cho_factor(matrix[:-1, :-1], check_finite=False)
        solved = scipy.linalg.cho_solve(factor, np.column_stack([np.eye(m), matrix[:-1, -1]]))
        inverse, coef = solved[:, :-1], solved[:, -1]
        rss = matrix[-1, -1] - coef @ matrix[:-1, -1]
        self._offer(fixed + free.tolist(), rss)
        roots = np.sqrt(inverse.diagonal())
        weights = 1 / roots**2 / np.linalg.eigvalsh(inverse / roots / roots[:, None])[-1]
        count = settings().thread_count() if m >= _THREAD_COLUMNS else 1
        trees = [new_tree(inverse, weights, coef, rss, m - 1) for _ in range(count)]
        depths = [0] * count

        def advance(index: int, failed: object) -> tuple[Array, Array]:
            records, winners = np.full(m + 1, -np.inf), np.zeros((m + 1, m), bool)
            known = self._records[first : first + m]
            records[3 : len(known)] = known[3:]  # singles and pairs have all been tried
            most_nodes = max(int(_ROUND_WORK / max(m, 64) ** 2), 1)
            depths[index], _ = search(
                trees[index], depths[index], records, winners, TIE, (index, count), most_nodes
            )
            return records, winners

        while max(depths) >= 0:
            self._check_time()
            for records, winners in self._team.run(count, advance):
                for size in np.flatnonzero(winners.any(axis=1)):
                    found = (records[size] + TIE[1]) / (1 - TIE[0])
                    self._offer(fixed + free[winners[size]].tolist(), found)
