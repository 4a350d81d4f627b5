"""The correlation matrix of [X y] as a search sees it: one row at a time. The target is last."""

import abc
import copy
import itertools
from collections.abc import Callable
from typing import Self

import numpy as np

from lowdim._config import settings
from lowdim.kernels import elimination
from lowdim.linear_model.dataset import Dataset, centre_targets
from lowdim.linear_model.tall import Sample
from lowdim.passes.sweep import Blocks, Cost, plan_sweep, require_memory, sweep
from lowdim.selection.products import Products, plan_products
from lowdim.sources.shard import Array, epsilon_of

# The share of a column's sum of squares that float64 products can tell from nothing.
RESOLUTION = 1e-13
# Sums of squares tie if they differ by less than this: relative to them, and to the target's.
TIE = 1e-11, 2e-15
# Rows of the matrix that one pass finds: about as many as cost what the reading does.
_BATCH_IN_MEMORY, _BATCH_ON_DISK = 32, 96


def tie(rss: float) -> float:
    return TIE[0] * abs(rss) + TIE[1]


def held_bytes(data: Dataset) -> int:
    """What a search of wide data holds during a pass: see `LazyGram`, and a few numbers a row."""
    return settings().memory // 2 + 64 * data.n


class Gram(abc.ABC):
    """Constant columns have rows of zeros."""

    target: Array  # the last row
    # As shares of the squares of the user's target: those of this one, and the least to be trusted.
    unit, resolution = 1.0, RESOLUTION

    def __init__(self, weight: float, mean: Array, norms: Array, epsilon: float) -> None:
        self.weight, self.mean, self.norms, self.p = weight, mean, norms, len(mean) - 1
        self.scales = np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 0)
        # What rounding the input to its dtype could have added to a dependent column.
        self._stored = epsilon**2 * (1 + weight * (mean * self.scales) ** 2)
        self.floors = RESOLUTION + np.minimum(self._stored, 1e-3)

    @abc.abstractmethod
    def row(self, column: int, promise: Callable[[], Array], in_use: Array) -> Array:
        """`promise()` scores the columns whose rows may be wanted next."""

    @abc.abstractmethod
    def _residual(self, columns: Array, slopes: Array) -> Array | None:
        """The products of a model's residual with all columns, and with itself."""

    def check_room(self, size: int) -> None:
        """Refuse a model of so many columns if it cannot fit the budget."""
        require_memory(self._table_bytes(size), f"A model of {size} from {self.p:,} columns")

    def _table_bytes(self, size: int) -> int:
        return 8 * size * (2 * self.p + 2 + size)

    def sharpened(self, columns: Array, slopes: Array) -> Self | None:
        """A copy whose target is the residual of a near-perfect model, if that can be found.

        For models that contain this one the RSS is the same, times `unit`, but does not cancel.
        """
        if (products := self._residual(columns, slopes)) is None:
            return None
        finer = copy.copy(self)
        rounding = min(16 * (slopes**2 @ self._stored[columns] + self._stored[-1]), RESOLUTION)
        finer.unit = products[-1] if products[-1] > rounding else 0.0
        finer.resolution = max(RESOLUTION * finer.unit, rounding)
        finer.target = np.zeros(self.p + 1)
        if finer.unit:
            finer.target = np.append(products[:-1] / np.sqrt(finer.unit), 1.0)
        return finer

    def in_data_units(self, columns: Array, slopes: Array) -> tuple[Array, float]:
        """A model's coefficients and intercept."""
        coef = slopes * self.scales[columns] * self.norms[-1]
        return coef, self.mean[-1] - coef @ self.mean[columns]


class WholeGram(Gram):
    def __init__(self, sample: Sample, epsilon: float) -> None:
        super().__init__(sample.weight, sample.mean, np.sqrt(sample.scatter.diagonal()), epsilon)
        self._sample = sample
        matrix = sample.scatter * self.scales
        matrix *= self.scales[:, None]
        np.fill_diagonal(matrix, self.norms > 0)
        self.matrix, self.target = matrix[:-1, :-1], matrix[-1]

    def row(self, column: int, promise: Callable[[], Array], in_use: Array) -> Array:
        return self.matrix[column]

    def with_target(self) -> Array:
        return np.block([[self.matrix, self.target[:-1, None]], [self.target]])

    def _residual(self, columns: Array, slopes: Array) -> Array | None:
        self._sample.require_exact()
        if not self._sample.is_exact:
            return None
        table = self._sample.table(np.empty(0))
        for column in columns:
            elimination.eliminate(table, column)
        products = table[0, :-1, -1]
        products[columns] = 0
        return products * self.scales * self.scales[-1]


class LazyGram(Gram):
    """Finds rows when they are wanted, with those of other promising columns in the same pass."""

    def __init__(self, data: Dataset, weights: Array) -> None:
        self._data, self._weights, self.p = data, weights, data.p
        # A quarter of the budget is for rows, and a quarter for the search's table.
        self._room = settings().memory // 4 // (8 * data.p)
        batch = _BATCH_IN_MEMORY if data.X.in_memory else _BATCH_ON_DISK
        self._batch = max(min(batch, self._room // 8, data.p), 1)
        self._rows: dict[int, Array] = {}
        self.check_room(1)
        plan_products(data.X, self._batch, held_bytes(data))
        y_mean, y = centre_targets(data.targets[:, 0], weights)
        weight, norm = float(weights.sum()), np.sqrt(weights @ y**2)
        self._y = y / (norm or 1)
        self._products = products = self._products_with(self._y)
        mean = np.append(products.mean, y_mean)
        super().__init__(weight, mean, np.append(products.norms, norm), epsilon_of(data.dtype))
        self.target = np.append(products.with_target, float(norm > 0))

    def _products_with(self, target: Array) -> Products:
        weights = None if (self._weights == 1).all() else self._weights
        products = Products(self._data.X, held_bytes(self._data), weights, target)
        self._data.n_passes += products.n_passes
        return products

    def _table_bytes(self, size: int) -> int:
        return 4 * super()._table_bytes(size + 2)

    def forget_rows(self) -> None:
        self._rows.clear()

    def row(self, column: int, promise: Callable[[], Array], in_use: Array) -> Array:
        if column not in self._rows:
            batch = max(min(self._batch, self._room - len(in_use)), 1)
            excess = max(len(self._rows) + batch - self._room, 0)
            for j in list(itertools.islice((j for j in self._rows if j not in in_use), excess)):
                del self._rows[j]
            scores = promise()
            scores[list(self._rows)], scores[column] = -1, np.inf
            chosen = np.sort(np.argpartition(-scores, batch - 1)[:batch])
            self._data.n_passes += 1
            for j, row in zip(chosen.tolist(), self._products.correlations(chosen), strict=True):
                self._rows.setdefault(j, row.copy())
        return self._rows[column]

    def _residual(self, columns: Array, slopes: Array) -> Array:
        source, weights = self._data.X.select(columns), self._weights
        mean, coef = self.mean[columns], slopes * self.scales[columns]

        def lane(blocks: Blocks) -> Array:
            with np.errstate(all="ignore"):  # rows of no weight may hold anything
                return np.concatenate([(rows - mean) @ coef for _, rows in blocks])

        cost = Cost(len(coef), row_bytes=8 * len(coef), shared_bytes=held_bytes(self._data))
        plan = plan_sweep(source, cost, "A residual")
        self._data.n_passes += 1
        fitted = np.concatenate(sweep(source, plan, lane, "residuals"))
        residual = np.where(weights > 0, self._y - fitted, 0)
        residual -= weights @ residual / self.weight
        return np.append(self._products_with(residual).with_target, weights @ residual**2)
