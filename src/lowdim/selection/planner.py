"""From a selector's parameters to its path: which search runs, how far, and which size wins."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from lowdim.linear_model.tall import Statistics
from lowdim.selection.best import best_subsets
from lowdim.selection.criteria import best_row, criteria, most_among_many
from lowdim.selection.gram import RESOLUTION, Gram, WholeGram
from lowdim.selection.stepwise import Subset, Walk
from lowdim.selection.validation import Models, Trials
from lowdim.sources.shard import Array

_WHOLE_PATH = 100  # with more columns than this, a path stops once it no longer improves
_PATIENCE = 20  # for this many sizes, or a quarter of the best size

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


class Outcome(NamedTuple):
    subsets: list[Array]  # ascending columns, for each row of the table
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
        self._rows_left = gram.weight - self._walk.n_forced
        self._is_wide = self._candidates >= self._rows_left - 1
        self._noise = _noise(gram) if isinstance(gram, WholeGram) else math.nan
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
            path = self._search(self._walk, self._length())
            if self._criterion == "cv":
                errors = self._test_errors(splits, len(path) - 1)
        table, kept = self._table(path), len(request.keep)
        if errors is not None:
            table["cv"] = errors.mean(axis=0)
            spread = errors.std(axis=0, ddof=1) if len(errors) > 1 else 0 * errors[0]
            table["cv_se"] = spread / math.sqrt(len(errors))
        if request.n_features is not None:
            chosen = request.n_features - kept
            if chosen >= len(path):
                raise ValueError(
                    f"n_features={request.n_features}, but no more than {len(path) - 1 + kept} "
                    f"can be chosen from {self._gram.weight:g} sample(s): the other columns are "
                    "constant, or depend on those"
                )
        elif errors is not None:
            # Errors within rounding of zero tie.
            least = RESOLUTION * self._gram.norms[-1] ** 2 / self._gram.weight
            chosen = best_row({"cv": np.maximum(table["cv"], least)}, "cv")
        else:
            chosen = best_row(table, self._criterion)
        keep = np.array(request.keep, np.intp)
        subsets = [np.union1d(subset.columns, keep) for subset in path]
        return Outcome(subsets, table, self._criterion, chosen, self._is_proved)

    def _table(self, path: list[Subset]) -> dict[str, Array]:
        shares = np.array([subset.rss for subset in path])
        terms = np.array([len(subset.columns) + 1 for subset in path])
        total, n = self._gram.norms[-1] ** 2, self._gram.weight
        return criteria(shares, terms, total, n, self._candidates, self._noise)

    def _length(self) -> int:
        """The largest size to search for. Finding it may take the walk that far."""
        request = self._request
        if asked := request.max_features or request.n_features:
            return min(asked - len(request.keep), self._candidates)
        most = self._candidates
        if self._is_wide and request.method != "backward":
            most = min(most_among_many(self._rows_left, most), most)
        if self._candidates <= _WHOLE_PATH or request.method in ("best", "backward"):
            return most
        # Cross-validation seldom takes more columns than AIC does.
        guide = {"cv": "ebic" if self._is_wide else "aic"}.get(self._criterion, self._criterion)
        length = 0
        while True:
            best = best_row(self._table(self._walk.best), guide)
            wanted = min(best + max(_PATIENCE, best // 4), most)
            if wanted <= length:
                return length
            length = wanted
            self._walk.forward(length, swaps=request.method == "stepwise")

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
        walk.forward(length, swaps=method != "forward")
        if method != "best":
            return walk.best
        path, is_proved = best_subsets(walk, self._deadline)
        self._is_proved &= is_proved
        return path

    def _test_errors(self, splits: Splits, length: int) -> Array:
        """Splits by sizes. Each split searches anew, so that its test rows choose nothing."""
        errors = []
        for gram, test in splits():
            found = test(Models.of(gram, self._search(Walk(gram, self._request.keep), length)))
            errors.append(np.pad(found, (0, length + 1 - len(found)), mode="edge"))
            del gram, test  # before the next split's are made
        return np.array(errors)

    def _forward_by_test_error(self, trials: Trials) -> tuple[list[Subset], Array]:
        walk = self._walk
        for column in self._request.keep:
            trials.add(column)
        path, errors = [walk.current()], [trials.errors()]
        for _ in range(self._length()):
            entrant = next(filter(walk.add, trials.ranking()), None)
            if entrant is None:
                break
            trials.add(entrant)
            path.append(walk.current())
            errors.append(trials.errors())
        return path, np.array(errors).T


def _noise(gram: WholeGram) -> float:
    """The residual variance of the model of all columns, as a share of the total squares."""
    tolerance = max(float(np.median(gram.floors)), gram.p * 1e-15)
    factor, pivots, rank, _ = lapack.dpstrf(gram.matrix[:-1, :-1], tol=tolerance)
    if gram.weight <= rank + 1:
        return math.nan
    explained = 0.0
    if rank:
        target = gram.target[pivots[:rank] - 1]
        explained = (lapack.dtrtrs(factor[:rank, :rank], target, trans=1)[0] ** 2).sum()
    return max(gram.target[-1] - explained, RESOLUTION) / (gram.weight - rank - 1)
