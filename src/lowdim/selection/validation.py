"""Cross-validation of subsets."""

import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.tall import Sample, Statistics
from lowdim.passes.sweep import Blocks, Cost, fold, plan_sweep
from lowdim.passes.threads import blas_threads
from lowdim.selection.gram import Gram, WholeGram, held_bytes, tie
from lowdim.selection.stepwise import Subset
from lowdim.sources.shard import Array


class Models(NamedTuple):
    """A path in the data's units."""

    used: Array
    coefs: Array  # models by used columns
    intercepts: Array

    @classmethod
    def of(cls, gram: Gram, path: list[Subset]) -> "Models":
        used = np.unique(np.concatenate([subset.columns for subset in path]))
        coefs, intercepts = np.zeros((len(path), len(used))), np.zeros(len(path))
        for i, (columns, slopes, _) in enumerate(path):
            coefs[i, used.searchsorted(columns)], intercepts[i] = gram.in_data_units(
                columns, slopes
            )
        return cls(used, coefs, intercepts)

    def errors_on_moments(self, test: Sample) -> Array:
        coefs = np.zeros((len(self.coefs), 1, test.p))
        coefs[:, 0, self.used] = self.coefs
        return test.mean_squared_errors(coefs, self.intercepts[:, None])

    def errors_on_rows(self, data: Dataset, weights: Array) -> Array:
        y = data.targets[:, 0]
        if not len(self.used):
            return weights @ (y[:, None] - self.intercepts) ** 2 / weights.sum()

        def lane(blocks: Blocks) -> Array:
            total = np.zeros(len(self.coefs))
            for first, rows in blocks:
                tested = np.flatnonzero(weights[first : first + len(rows)])
                errors = rows[tested] @ self.coefs.T + self.intercepts - y[first + tested, None]
                total += weights[first + tested] @ errors**2
            return total

        source = data.X.select(self.used)
        row_bytes = 16 * len(self.used) + 32 * len(self.coefs)
        cost = Cost(self.coefs.size, row_bytes=row_bytes, shared_bytes=held_bytes(data))
        plan = plan_sweep(source, cost, "A test error")
        data.n_passes += 1
        with blas_threads(1):
            return fold(source, plan, lane, operator.iadd, "errors") / weights.sum()


class Trials:
    """The test error that each column would give if it joined the model, on every split at once.

    Adding a column takes its regression, on the training rows, out of every other column. Both
    sides' products follow that change of basis.
    """

    def __init__(self, statistics: Statistics) -> None:
        trains, tests, floors, units = [], [], [], []
        for train, test in statistics.splits(fit_intercept=True):
            gram = WholeGram(train, statistics.epsilon)
            offset = (test.mean - train.mean) * np.sqrt(test.weight)
            scales = np.append(gram.scales[:-1], gram.scales[-1] or 1.0)
            trains.append(gram.with_target())
            tests.append((test.scatter + np.outer(offset, offset)) * scales * scales[:, None])
            floors.append(gram.floors)
            units.append(scales[-1] ** -2 / test.weight)
        self._trains, self._tests = trains, tests
        self._floors, self._units = np.array(floors), np.array(units)

    def errors(self) -> Array:
        """Each split's mean squared error for the model as it is."""
        return np.array([max(test[-1, -1], 0) for test in self._tests]) * self._units

    def ranking(self) -> Iterator[int]:
        """The columns from the least mean error to the most. The first wins a tie."""
        left, shared = _diagonals_and_targets(self._trains)
        squares, overlaps = _diagonals_and_targets(self._tests)
        slopes = shared / np.where(left > self._floors, left, np.inf)
        errors = self._units @ (squares[:, -1:] - slopes * (2 * overlaps - slopes * squares))
        errors = errors[:-1] / self._units.sum()
        for _ in errors:
            column = int(np.argmax(errors <= errors.min() + tie(errors.min())))
            errors[column] = np.inf
            yield column

    def add(self, column: int) -> None:
        for train, test, floors in zip(self._trains, self._tests, self._floors, strict=True):
            if train[column, column] > floors[column]:
                slopes = train[column] / train[column, column]
                train -= np.outer(slopes, train[column])
                test -= np.outer(slopes, test[column])
                test -= np.outer(test[:, column], slopes)


def _diagonals_and_targets(matrices: list[Array]) -> tuple[Array, Array]:
    return np.array([a.diagonal() for a in matrices]), np.array([a[-1] for a in matrices])
