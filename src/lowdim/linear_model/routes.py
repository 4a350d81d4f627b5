"""The two routes to elastic-net paths, behind one face: moments if tall, working sets if wide."""

import abc
import itertools
import warnings
from collections.abc import Iterator

import numpy as np

from lowdim._config import settings
from lowdim.kernels.penalty import L1_FACTOR
from lowdim.linalg import ConvergenceWarning
from lowdim.linear_model import working_set
from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.dense_design import DenseDesign
from lowdim.linear_model.design import Problem
from lowdim.linear_model.folds import Folds
from lowdim.linear_model.holdout import holdout_errors, split_weights
from lowdim.linear_model.params import checked_vector, is_count
from lowdim.linear_model.slab_design import SlabDesign
from lowdim.linear_model.sparse_design import SparseDesign
from lowdim.linear_model.subproblem import OVERWHELMING, OnGram, Options, Path
from lowdim.linear_model.tall import Sample, Statistics, statistics_bytes
from lowdim.passes.slabs import reads_best_in_slabs
from lowdim.passes.sweep import require_memory
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

_MOST_PROBLEMS = 11  # that share passes


def suits_moments(data: Dataset, folds: Folds, is_path: bool) -> bool:
    """Whether the p x p moments are cheaper than working sets, and fit."""
    if data.p <= 200:
        return True
    if 2 * statistics_bytes(data, folds) > settings().memory + 2**24:
        return False
    if data.sparse is not None or data.n < data.p:
        return False
    return not data.X.in_memory or data.p <= (2000 if is_path else 800)


class Route(abc.ABC):
    options: Options
    n_targets: int

    @abc.abstractmethod
    def largest_l1(self) -> float:
        """Where the first target's path starts."""

    @abc.abstractmethod
    def paths(self, alphas: Array, l1_ratio: float, starts: Array | None = None) -> list[Path]:
        """For each target, on all rows."""

    @abc.abstractmethod
    def errors(self, alphas: Array, l1_ratio: float) -> Iterator[tuple[Path, Array]]:
        """For each split, its path and that path's test errors."""

    def grid(self, alphas: object, eps: float, l1_ratio: float) -> Array:
        """The descending penalties that the `alphas` argument asks for."""
        if not is_count(alphas):
            return np.sort(checked_vector("alphas", alphas))[::-1]
        top = self.largest_l1() / l1_ratio or 1e-15  # y is constant
        return np.geomspace(top, top * eps, alphas)  # type: ignore[call-overload]


def warn_if_unconverged(paths: list[Path], stacklevel: int = 6) -> None:
    """The default `stacklevel` reaches the caller of `fit`."""
    if all(max(path.gaps.tolist()) <= path.allowed_gap for path in paths):
        return
    shares = np.concatenate([path.gaps / (path.allowed_gap or 1e-300) for path in paths])
    if missed := int((shares > 1).sum()):
        message = (
            f"{missed} of {len(shares)} fits stopped with a duality gap up to {shares.max():.2g} "
            "times what tol allows. Raise max_iter; or, if columns are all but dependent, raise "
            "the penalty or use LinearRegression."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)


class TallRoute(Route):
    def __init__(self, statistics: Statistics, options: Options, team: Team) -> None:
        self._statistics, self.options, self._team = statistics, options, team
        self._whole = statistics.whole(options.fit_intercept)
        self.n_targets = len(self._whole.mean) - statistics.p

    def _subproblem(self, sample: Sample, target: int) -> OnGram:
        p, scatter = sample.p, sample.scatter
        gram, linear = scatter[:p, :p] / sample.weight, scatter[p + target, :p] / sample.weight
        columns = self.options.columns(
            np.sqrt(gram.diagonal()), sample.scale(self.options.standardize)
        )
        return OnGram(gram, linear, scatter[p + target, p + target] / sample.weight, columns)

    def largest_l1(self) -> float:
        subproblem, options = self._subproblem(self._whole, 0), self.options
        steps = options.max_iter if (subproblem.columns[L1_FACTOR] == 0).any() else 1
        subproblem.solve(options.penalty(OVERWHELMING, 1), np.zeros(self._whole.p), 0.0, steps)
        return options.largest_l1(subproblem.gradient, subproblem.columns)

    def _path(
        self, sample: Sample, target: int, alphas: Array, l1_ratio: float, start: Array | None
    ) -> Path:
        subproblem, options = self._subproblem(sample, target), self.options
        coef = np.zeros(sample.p) if start is None else options.feasible(start, subproblem.columns)
        allowed, count = options.tol * subproblem.y_squared, len(alphas)
        coefs, gaps, n_iter = np.empty((count, sample.p)), np.empty(count), np.empty(count, int)
        for k, alpha in enumerate(alphas.tolist()):
            penalty = options.penalty(alpha, l1_ratio)
            gaps[k], n_iter[k] = subproblem.solve(penalty, coef, allowed, options.max_iter)
            coefs[k] = coef
        intercepts = sample.mean[sample.p + target] - coefs.dot(sample.mean[: sample.p])
        return Path(np.arange(sample.p), coefs, intercepts, gaps, n_iter, allowed)

    def paths(self, alphas: Array, l1_ratio: float, starts: Array | None = None) -> list[Path]:
        targets = range(self.n_targets)
        return [
            self._path(self._whole, t, alphas, l1_ratio, None if starts is None else starts[t])
            for t in targets
        ]

    def errors(self, alphas: Array, l1_ratio: float) -> Iterator[tuple[Path, Array]]:
        def one(split: tuple[Sample, Sample]) -> tuple[Path, Array]:
            path = self._path(split[0], 0, alphas, l1_ratio, None)
            return path, split[1].mean_squared_errors(path.coefs[:, None], path.intercepts[:, None])

        p, splits = self._whole.p, self._statistics.splits(self.options.fit_intercept)
        at_once = max(min(settings().thread_count(), settings().memory // (128 * p * p)), 1)
        while batch := list(itertools.islice(splits, at_once)):
            yield from self._team.map(one, batch, p > 100)


class WideRoute(Route):
    def __init__(self, data: Dataset, folds: Folds, options: Options, team: Team) -> None:
        self._data, self._folds, self.options = data, folds, options
        self.n_targets = data.n_targets
        dense = SlabDesign if reads_best_in_slabs(data.X) else DenseDesign
        self._design = (dense if data.sparse is None else SparseDesign)(data, options, team)
        if not data.X.in_memory:
            require_memory(24 * data.p * data.n_targets, f"{data.n_targets} models of this width")
        room = settings().memory // working_set.problem_bytes(self._design) // 2
        self._at_once = max(min(room, _MOST_PROBLEMS), 1)
        self._first_targets = self._targets(0)

    def _targets(self, first: int) -> list[Problem]:
        """As many targets, from `first` on, as can share passes."""
        data, intercept = self._data, self.options.fit_intercept
        targets = data.targets.T[first : first + self._at_once]
        problems = [Problem(data.row_weights, y, intercept) for y in targets]
        self._design.describe(problems)
        return problems

    def largest_l1(self) -> float:
        return working_set.largest_l1(self._design, self._first_targets[0])

    def paths(self, alphas: Array, l1_ratio: float, starts: Array | None = None) -> list[Path]:
        if len(alphas) == self.n_targets == 1:
            problem, start = self._first_targets[0], None if starts is None else starts[0]
            return [working_set.solve_one(self._design, problem, alphas[0], l1_ratio, start)]
        paths = []
        for first in range(0, self.n_targets, self._at_once):
            problems = self._targets(first) if first else self._first_targets
            warm = None if starts is None else starts[first:]
            paths += working_set.solve_paths(self._design, problems, alphas, l1_ratio, warm)
        return paths

    def errors(self, alphas: Array, l1_ratio: float) -> Iterator[tuple[Path, Array]]:
        data, splits = self._data, range(self._folds.n_splits)
        for first in splits[:: self._at_once]:
            weights = [
                split_weights(data, self._folds, k) for k in splits[first : first + self._at_once]
            ]
            problems = [
                Problem(train, data.targets[:, 0], self.options.fit_intercept)
                for train, _ in weights
            ]
            self._design.describe(problems)
            paths = working_set.solve_paths(self._design, problems, alphas, l1_ratio)
            tests = [
                (test, path.used, path.coefs[:, None], path.intercepts[:, None])
                for (_, test), path in zip(weights, paths, strict=True)
            ]
            yield from zip(paths, holdout_errors(data, tests), strict=True)
