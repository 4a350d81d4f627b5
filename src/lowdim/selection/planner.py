"""From a selector's parameters to its path: which search runs, how far, and which size wins."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from lowdim.linear_model.folds import summarise
from lowdim.linear_model.tall import Statistics
from lowdim.selection.best import best_subsets
from lowdim.selection.criteria import best_row, criteria, most_among_many
from lowdim.selection.gram import RESOLUTION, Gram, WholeGram
from lowdim.selection.stepwise import Subset, Walk
from lowdim.selection.validation import Models, Trials
from lowdim.sources.shard import Array

_WHOLE_PATH = 100  # with more columns than this, a path stops once it no longer improves
_PATIENCE = 20  # for this many sizes, or a quarter of the best size
_NEAR_PERFECT = 1e-8  # a smaller share of the squares has lost half its digits

# Each split's training set, and the function that gives the test errors of models.
Splits = Callable[[], Iterator[tuple[Gram, Callable[[Models], Array]]]]


class Request(NamedTuple):
    method: str
    criterion: str
    keep: list[int]
    n_features: int | None
    max_features: int | None
    time_limit: float | None

    @property
    def ranks_by_test_error(self) -> bool:
        return self.method == "forward" and self.criterion == "cv" and self.n_features is not None


class Path(NamedTuple):
    subsets: list[Subset]
    finest: Gram  # the one that the smallest RSS came from


class Outcome(NamedTuple):
    subsets: list[list[int]]  # ascending columns, for each row of the table
    table: dict[str, Array]
    criterion: str
    chosen: int  # the row
    is_proved: bool


class Planner:
    """Sizes here count the columns that are chosen beside the kept ones."""

    def __init__(self, request: Request, gram: Gram) -> None:
        self._request, self._gram = request, gram
        self._deadline = time.monotonic() + (request.time_limit or math.inf)
        self._is_proved = request.method == "best"
        self._walk = Walk(gram, request.keep)
        self._candidates = int(np.count_nonzero(np.delete(gram.norms[:-1], request.keep)))
        self._n_forced = self._walk.n_forced
        self._rows_left = gram.weight - self._n_forced
        self._is_wide = self._candidates >= self._rows_left - 1
        self._noise = _noise(gram)
        is_extended = request.criterion == "bic" and self._is_wide
        self._criterion = "ebic" if is_extended else request.criterion
        if request.n_features is None and self._criterion == "cp" and math.isnan(self._noise):
            raise ValueError(
                f"Cp needs the model of all {gram.p:,} columns to leave a residual, but there are "
                f"only {gram.weight:g} sample(s); choose by 'bic' or 'cv'"
            )

    def run(self, splits: Splits, statistics: Statistics | None) -> Outcome:
        request, errors = self._request, None
        if request.ranks_by_test_error:
            assert statistics
            path, errors = self._forward_by_test_error(Trials(statistics))
        else:
            path = self._whole_path()
            del self._walk  # each split's search needs the room
            if self._criterion == "cv":
                errors = self._test_errors(splits, len(path.subsets) - 1)
        table, kept, sizes = self._table(path), len(request.keep), len(path.subsets)
        if errors is not None:
            table["cv"], table["cv_se"] = summarise(errors.T)
        if request.n_features is not None:
            chosen = request.n_features - kept
            if chosen >= sizes:
                raise ValueError(
                    f"n_features={request.n_features}, but no more than {sizes - 1 + kept} "
                    f"can be chosen from {self._gram.weight:g} sample(s): the other columns are "
                    "constant, or depend on those"
                )
        elif errors is not None:
            # Errors within rounding of zero tie.
            least = path.finest.resolution * self._gram.norms[-1] ** 2 / self._gram.weight
            chosen = best_row({"cv": np.maximum(table["cv"], least)}, "cv")
        else:
            # A path that was asked to go further ends in sizes that noise fits.
            rows = slice(self._longest_trusted() + 1)
            chosen = best_row({key: table[key][rows] for key in table}, self._criterion)
        subsets = [sorted({*subset.columns.tolist(), *request.keep}) for subset in path.subsets]
        return Outcome(subsets, table, self._criterion, chosen, self._is_proved)

    def _table(self, path: Path) -> dict[str, Array]:
        shares = np.array([subset.rss for subset in path.subsets])
        terms = np.array([len(subset.columns) + 1 for subset in path.subsets])
        total, n, finest = self._gram.norms[-1] ** 2, self._gram.weight, path.finest
        noise = self._noise if finest is self._gram else _noise(finest)
        return criteria(shares, terms, total, n, self._candidates, noise, finest.resolution)

    def _longest(self) -> int:
        request = self._request
        if asked := request.max_features or request.n_features:
            return min(asked - len(request.keep), self._candidates)
        return self._longest_trusted()

    def _longest_trusted(self) -> int:
        if self._is_wide and self._request.method != "backward":
            return min(most_among_many(self._rows_left, self._candidates), self._candidates)
        return self._candidates

    def _whole_path(self) -> Path:
        request, longest = self._request, self._longest()
        is_open = not (request.max_features or request.n_features)
        if not is_open or self._candidates <= _WHOLE_PATH or request.method in ("best", "backward"):
            return self._path(self._walk, longest)
        # Cross-validation seldom takes more columns than AIC does.
        guide = {"cv": "ebic" if self._is_wide else "aic"}.get(self._criterion, self._criterion)
        length = min(_PATIENCE, longest)
        while True:
            path = self._path(self._walk, length)
            best = best_row(self._table(path), guide)
            wanted = min(best + max(_PATIENCE, best // 4), longest)
            if wanted <= length:
                return path
            length = wanted

    def _path(self, walk: Walk, length: int) -> Path:
        """Search; and from a near-perfect model on, search again on what that model leaves."""
        gram, subsets = walk.gram, self._search(walk, length)
        start = next((i for i, subset in enumerate(subsets) if subset.rss < _NEAR_PERFECT), None)
        if start is None or not gram.norms[-1] or len(subsets[start].columns) >= gram.weight - 1:
            return Path(subsets, gram)
        anchor = self._essential(walk, subsets[start])
        finer = gram.sharpened(anchor.columns, anchor.slopes) if len(anchor.columns) else None
        if finer is None:
            return Path(subsets, gram)
        skipped, subsets = len(anchor.columns) - walk.n_forced, list(subsets)
        found = self._search(Walk(finer, anchor.columns.tolist()), length - skipped)
        is_nested = self._request.method in ("forward", "backward")
        for size in range(start, min(len(subsets), skipped + len(found))):
            columns, slopes, rss = found[size - skipped]
            if is_nested or finer.unit * rss <= subsets[size].rss + RESOLUTION:
                slopes = slopes * math.sqrt(finer.unit)
                slopes[: len(anchor.slopes)] += anchor.slopes
                subsets[size] = Subset(columns, slopes, finer.unit * rss)
        return Path(subsets, finer)

    def _essential(self, walk: Walk, subset: Subset) -> Subset:
        """The part of a near-perfect model that larger models cannot do without."""
        if self._request.method == "forward":
            return subset
        forced = walk.best[0].columns.tolist()
        trimmed = Walk(walk.gram, forced)
        trimmed.reserve(len(subset.columns))
        for column in subset.columns[len(forced) :]:
            trimmed.add(column)
        trimmed.backward()
        return next((s for s in trimmed.best if s.rss < 100 * _NEAR_PERFECT), subset)

    def _search(self, walk: Walk, length: int) -> list[Subset]:
        method = self._request.method
        if method == "backward":
            walk.fill()
            if walk.size + walk.n_forced >= walk.gram.weight - 1 and walk.size > 1:
                raise ValueError(
                    f"backward selection starts from all {walk.gram.p:,} columns, which fit "
                    f"{walk.gram.weight:g} sample(s) exactly; use method='stepwise'"
                )
            walk.backward()
            return walk.best[: length + 1]
        if method != "forward":
            self._work_on_asked_size(walk, length)
        walk.forward(length, swaps=method != "forward")
        if method != "best":
            return walk.best
        subsets, is_proved = best_subsets(walk, self._deadline)
        self._is_proved &= is_proved
        return subsets

    def _work_on_asked_size(self, walk: Walk, length: int) -> None:
        """A size gains from the drops of larger ones. The last has none, and needs more search."""
        request = self._request
        if not (asked := request.n_features or request.max_features):
            return
        size = asked - len(request.keep) - (walk.n_forced - self._n_forced)
        walk.forward(min(size, length), swaps=True)
        if walk.size < 2:
            return
        # Under `max_features`, only a last column that earns its place makes this size matter.
        n, (before, last) = walk.gram.weight, walk.best[-2:]
        penalty = math.log(n) + 2 * math.log(self._candidates) * self._is_wide
        if request.n_features or last.rss < before.rss * math.exp(-max(penalty, 0) / n):
            walk.escape()

    def _test_errors(self, splits: Splits, length: int) -> Array:
        """Splits by sizes. Each split searches anew, so that its test rows choose nothing."""
        errors = []
        for gram, test in splits():
            found = test(
                Models.of(gram, self._path(Walk(gram, self._request.keep), length).subsets)
            )
            errors.append(np.pad(found, (0, length + 1 - len(found)), mode="edge"))
            del gram, test  # before the next split's are made
        return np.array(errors)

    def _forward_by_test_error(self, trials: Trials) -> tuple[Path, Array]:
        walk = self._walk
        walk.reserve(walk.n_forced + self._longest())
        for column in self._request.keep:
            trials.add(column)
        path, errors = [walk.current()], [trials.errors()]
        for _ in range(self._longest()):
            entrant = next(filter(walk.add, trials.ranking()), None)
            if entrant is None:
                break
            trials.add(entrant)
            path.append(walk.current())
            errors.append(trials.errors())
        return Path(path, self._gram), np.array(errors).T


def _noise(gram: Gram) -> float:
    """The residual variance of the model of all columns, as a share of the total squares."""
    if not isinstance(gram, WholeGram):
        return math.nan
    tolerance = max(float(np.sort(gram.floors)[gram.p // 2]), gram.p * 1e-15)
    (factor, failed), pivots, rank = lapack.dpotrf(gram.matrix.T), np.arange(gram.p) + 1, gram.p
    if failed or not factor.diagonal().min() ** 2 > tolerance**0.25:  # it may need pivoting
        factor, pivots, rank, _ = lapack.dpstrf(gram.matrix.T, tol=tolerance)
    if gram.weight <= rank + 1:
        return math.nan
    left = gram.target[-1]
    if rank:
        target = gram.target[pivots[:rank] - 1]
        left -= (lapack.dtrtrs(factor[:rank, :rank], target, trans=1)[0] ** 2).sum()
    return max(gram.unit * left, gram.resolution) / (gram.weight - rank - 1)
