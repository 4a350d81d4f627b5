"""Elastic-net paths on wide data.

Each round solves a stretch of penalties on a small working set of columns, and then takes the
duality gaps of them all, and of all problems, from one product with X. Those that fail are solved
again in the next round, whose working set has the columns that the product found wanting.
"""

import math

import numpy as np

from lowdim._config import settings
from lowdim.kernels.penalty import L1_FACTOR, NORM, duality_gap, raise_scores
from lowdim.linear_model.design import Design, Problem
from lowdim.linear_model.subproblem import (
    OVERWHELMING,
    OnColumns,
    OnGram,
    Options,
    Path,
    Subproblem,
)
from lowdim.passes.sweep import require_memory
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

# New penalties in a round. A file's passes cost more, so it takes longer strides.
_STRIDE, _FILE_STRIDE = 12, 34
# Coordinate descent that needs more sweeps than this gives way to a Gram matrix.
_PATIENCE = 300
# Penalties are approached by steps no longer than this, which keeps working sets small.
_LONGEST_STEP = 0.4


class _Walk:
    """One problem's way down its penalties."""

    def __init__(
        self,
        problem: Problem,
        options: Options,
        alphas: Array,
        l1_ratio: float,
        start: Array | None,
    ) -> None:
        self.problem, self._options = problem, options
        p, columns = len(problem.gradient), problem.columns
        top = options.largest_l1(problem.gradient, columns) / (l1_ratio or np.inf)
        is_tall = len(problem.y) > 4 * p  # then any working set gives a sensible model
        alphas, self._asked = _with_stepping_stones(
            alphas, 0 if is_tall or start is not None else top
        )
        self._penalties = [options.penalty(alpha, l1_ratio) for alpha in alphas]
        first = np.zeros(p) if start is None else options.feasible(start, columns)
        self._start = np.flatnonzero(first), first[first != 0]
        self._solutions: list[tuple[Array, Array]] = []
        self._gaps, self._n_iter = np.full(len(alphas), np.inf), np.zeros(len(alphas), int)
        self._allowed = options.tol * problem.y_squared
        self.pending = list(range(len(alphas)))
        self._scores = np.full(p, -np.inf)
        raise_scores(
            self._scores, problem.gradient, columns, options.penalty(min(top, alphas[0]), l1_ratio)
        )
        self._always = np.flatnonzero((columns[L1_FACTOR] * l1_ratio == 0) & (columns[NORM] > 0))
        self.working_set, self.needs_gram = np.empty(0, int), False
        self._stalls, self._first = 0, -1

    def choose(self, stride: int, extra: int, most: int) -> None:
        """Pick the penalties of the next round, and its working set."""
        again = [k for k in self.pending if k < len(self._solutions)]
        fresh = self.pending[len(again) :][: max(stride - len(again) * 3 // 4, 0)]
        if fresh and not self._asked[fresh].all():  # long steps, so few at a time
            fresh = fresh[: max(stride // 12, 1)]
        self.batch = again + fresh
        supports = [self._latest()[0], *(self._solutions[k][0] for k in again)]
        if self._stalls:  # a set that only grows must end in success
            supports.append(self.working_set)
        held = np.unique(np.concatenate([self._always, *supports]))
        extra = max(extra, len(held) * 3 // 4) << min(self._stalls, 20)
        extra = min(max(min(extra, most - len(held)), 16), len(self._scores))
        self._scores[held] = -np.inf
        best = np.argpartition(self._scores, -extra)[-extra:]
        self.working_set = np.union1d(held, best[self._scores[best] > -np.inf])

    def _latest(self) -> tuple[Array, Array]:
        return self._solutions[-1] if self._solutions else self._start

    def stored_bytes(self) -> int:
        return 16 * sum(len(support) for support, _ in self._solutions)

    def solve_by_halves(self, subproblem: OnGram, team: Team) -> Array:
        """With a ridge term each penalty needs a new factor, so starting midway costs little."""
        middle = len(self.batch) * 3 // 5
        halves = (subproblem, self.batch[:middle]), (subproblem.twin(), self.batch[middle:])
        return np.vstack(team.map(lambda half: self.solve(*half), halves))

    def solve(self, subproblem: Subproblem, batch: list[int]) -> Array:
        """The coefficients, on the working set, for the batch or a part of it."""
        coefs = np.zeros((len(batch), len(self.working_set)))
        is_descent = isinstance(subproblem, OnColumns)
        impatient = is_descent and not self.needs_gram
        for row, k in enumerate(batch):
            if k < len(self._solutions) or row == 0 or batch[row - 1] != k - 1:
                support, values = self._solutions[k] if k < len(self._solutions) else self._latest()
                coefs[row, np.searchsorted(self.working_set, support)] = values
            elif is_descent and row > 1 and batch[row - 2] == k - 2:
                coefs[row] = self._extrapolated(coefs[row - 2], coefs[row - 1], k)
            else:
                coefs[row] = coefs[row - 1]
            steps = max(self._options.max_iter - self._n_iter[k], 1)
            steps = min(steps, _PATIENCE) if impatient else steps
            target = 0.9 * self._allowed * (1 if self._asked[k] else 1000)
            self._gaps[k], spent = subproblem.solve(self._penalties[k], coefs[row], target, steps)
            self._n_iter[k] += spent
            if impatient and self._gaps[k] > target:
                self.needs_gram, self.batch = True, batch[: row + 1]
                self._gaps[k] = 0  # not stuck: it has yet to try the other solver
                return coefs[: row + 1]
        return coefs

    def _extrapolated(self, before: Array, last: Array, k: int) -> Array:
        """A lasso path is piecewise linear in its penalty."""
        a, b, c = (penalty.l1 + penalty.l2 for penalty in self._penalties[k - 2 : k + 1])
        guess = last + (last - before) * min((b - c) / (a - b), 1.0) if a > b else last
        return np.where(guess * last > 0, guess, 0.0)

    def check(self, coefs: Array, gradients: Array, squares: Array) -> None:
        """Take the batch's gaps over all columns, and score the columns for the next round."""
        problem, whole, first = self.problem, np.zeros(len(self._scores)), self.pending[0]
        self._scores.fill(-np.inf)
        for k, coef, gradient, square in zip(self.batch, coefs, gradients, squares, strict=True):
            whole[self.working_set], penalty = coef, self._penalties[k]
            gap = duality_gap(whole, gradient, problem.columns, penalty, square, problem.y_squared)
            # If the other columns add nothing to the gap, another round would not help.
            is_stuck = gap <= 1.01 * self._gaps[k] or self._n_iter[k] >= self._options.max_iter
            self._solutions[k : k + 1] = [(self.working_set[coef != 0], coef[coef != 0])]
            self._gaps[k] = gap
            if gap <= self._allowed or is_stuck or not self._asked[k]:
                self.pending.remove(k)
            if k in self.pending or k == self.batch[-1]:
                raise_scores(self._scores, gradient, problem.columns, penalty)
        tried_twice = first in self.pending and first == self._first
        self._stalls, self._first = self._stalls + 1 if tried_twice else 0, first

    def path(self) -> Path:
        solutions = [self._solutions[k] for k in np.flatnonzero(self._asked)]
        used = np.unique(np.concatenate([support for support, _ in solutions]))
        coefs = np.zeros((len(solutions), len(used)))
        for row, (support, values) in zip(coefs, solutions, strict=True):
            row[np.searchsorted(used, support)] = values
        intercepts = self.problem.y_mean - coefs @ self.problem.x_mean[used]
        return Path(
            used,
            coefs,
            intercepts,
            self._gaps[self._asked],
            self._n_iter[self._asked],
            self._allowed,
        )


def _with_stepping_stones(alphas: Array, top: float) -> tuple[Array, Array]:
    """Descending penalties with others put into long steps, and a mask of the given ones."""
    steps, asked, last = [], [], top
    for alpha in alphas:
        if 1e-4 * top < last and max(alpha, 1e-4 * top) < _LONGEST_STEP * last:
            low = max(alpha, 1e-4 * top)
            count = math.ceil(math.log(low / last) / math.log(_LONGEST_STEP))
            steps += list(np.geomspace(last, low, count + 1)[1:-1])
        asked.append(len(steps))
        steps.append(alpha)
        last = min(alpha, top)
    return np.array(steps), np.isin(np.arange(len(steps)), asked)


def solve_paths(
    design: Design,
    problems: list[Problem],
    alphas: Array,
    l1_ratio: float,
    starts: Array | None = None,
) -> list[Path]:
    """Each problem's solutions for the descending `alphas`."""
    options, p, budget = design.options, design.data.p, settings().memory
    walks = [
        _Walk(problem, options, alphas, l1_ratio, None if starts is None else starts[k])
        for k, problem in enumerate(problems)
    ]
    require_memory(problem_bytes(design) * len(walks), f"A path over {p:,} columns")
    if not design.data.X.in_memory:
        budget //= 2  # the rest is for blocks, stored solutions and what the allocator keeps
    stride = _STRIDE if design.data.X.in_memory else _FILE_STRIDE
    stride = max(min(stride, budget // 4 // (16 * max(p, design.data.n) * len(walks))), 1)
    memory = budget // 3 // len(walks)
    # The Gram matrix of this many columns costs about as much as the product that checks it.
    extra = int(
        math.sqrt(design.row_cost * min(stride, len(alphas) + 2))
        * (0.7 if design.data.X.in_memory else 2)
    )
    extra = max(extra, min(design.data.n // 4, 200))
    most = math.isqrt(memory // 16) if design.needs_gram_room else p
    while unfinished := [walk for walk in walks if walk.pending]:
        for walk in unfinished:
            walk.choose(stride, extra, most)
        wanted = [(walk.problem, walk.working_set) for walk in unfinished]
        subproblems = design.restrict(wanted, [walk.needs_gram for walk in unfinished], memory)
        coefs = _solve_round(unfinished, subproblems, design.team, memory if l1_ratio < 1 else 0)
        del subproblems
        gradients, squares = design.gradients(wanted, coefs)
        edges = np.cumsum([0, *map(len, coefs)])
        for walk, coef, start, stop in zip(unfinished, coefs, edges, edges[1:], strict=False):
            walk.check(coef, gradients[start:stop], squares[start:stop])
        del gradients
        if not design.data.X.in_memory:
            stored = sum(walk.stored_bytes() for walk in walks)
            require_memory(8 * stored, "This path", "Fewer or larger penalties need less. ")
    return [walk.path() for walk in walks]


def _solve_round(
    walks: list[_Walk], subproblems: list[Subproblem], team: Team, room: int
) -> list[Array]:
    """A lone problem shares its penalties between two threads, if two factors fit the `room`."""
    walk, first, size = walks[0], subproblems[0], len(walks[0].working_set)
    is_long = len(walks) == 1 and len(walk.batch) > 5 and size > 300 and 24 * size**2 <= room
    if is_long and isinstance(first, OnGram) and settings().thread_count() > 1:
        return [walk.solve_by_halves(first, team)]
    pairs = list(zip(walks, subproblems, strict=True))
    return team.map(lambda pair: pair[0].solve(pair[1], pair[0].batch), pairs, size > 100)


def solve_one(
    design: Design, problem: Problem, alpha: float, l1_ratio: float, start: Array | None
) -> Path:
    """One penalty. A small, easy problem ends before working sets would have begun."""
    options, p = design.options, design.data.p
    if (whole := design.on_all_columns(problem)) is not None:
        coef = np.zeros(p) if start is None else options.feasible(start, problem.columns)
        allowed, penalty = options.tol * problem.y_squared, options.penalty(alpha, l1_ratio)
        gap, spent = whole.solve(penalty, coef, allowed, min(options.max_iter, _PATIENCE // 2))
        is_sparse = np.count_nonzero(coef) <= len(problem.y)
        if gap <= allowed and is_sparse:
            whole.polish(penalty, coef, 2)
            gap = whole.solve(penalty, coef, allowed, 1)[0]
        if gap > allowed:
            start = coef
        elif is_sparse or l1_ratio < 1:  # a lasso needs no more columns than rows
            intercepts = np.array([problem.y_mean - coef @ problem.x_mean])
            return Path(
                np.arange(p), coef[None], intercepts, np.array([gap]), np.array([spent]), allowed
            )
    starts = None if start is None else start[None]
    return solve_paths(design, [problem], np.array([alpha]), l1_ratio, starts)[0]


def problem_bytes(design: Design) -> int:
    """The least budget for one problem: its vectors, and their share of the whole."""
    return 3 * 8 * (10 * design.data.p + 6 * design.data.n)


def largest_l1(design: Design, problem: Problem) -> float:
    """The least l1 penalty at which only the unpenalised columns are in the model."""
    gradient = problem.gradient
    free = np.flatnonzero((problem.columns[L1_FACTOR] == 0) & (problem.columns[NORM] > 0))
    if len(free):
        wanted, coefs, options = [(problem, free)], np.zeros((1, len(free))), design.options
        (subproblem,) = design.restrict(wanted, [True], settings().memory // 3)
        subproblem.solve(options.penalty(OVERWHELMING, 1), coefs[0], 0.0, options.max_iter)
        gradient = design.gradients(wanted, [coefs])[0][0]
    return design.options.largest_l1(gradient, problem.columns)
