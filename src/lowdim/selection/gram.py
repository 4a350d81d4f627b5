"""The correlation matrix of [X y] as a search sees it: one row at a time. The target is last."""

import abc
from collections.abc import Callable, Collection

import numpy as np

from lowdim.linear_model.dataset import Dataset
from lowdim.linear_model.tall import Sample, input_epsilon
from lowdim.passes.sweep import require_memory
from lowdim.selection.products import Products, held_bytes
from lowdim.sources.shard import Array

# The share of a column's sum of squares that float64 products can tell from nothing.
RESOLUTION = 1e-13
# Sums of squares tie if they differ by less than this: relative to them, and to the target's.
TIE = 1e-11, 2e-15
# Rows of the matrix that one pass finds: about as many as cost what the reading does.
_BATCH_IN_MEMORY, _BATCH_ON_DISK = 32, 96


def tie(rss: float) -> float:
    return TIE[0] * abs(rss) + TIE[1]


class Gram(abc.ABC):
    """Constant columns have rows of zeros."""

    target: Array  # the last row

    def __init__(self, weight: float, mean: Array, norms: Array, epsilon: float) -> None:
        self.weight, self.mean, self.norms, self.p = weight, mean, norms, len(mean) - 1
        self.scales = np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 0)
        # What rounding the input to its dtype could have added to a dependent column.
        stored = epsilon**2 * (1 + weight * (mean * self.scales) ** 2)
        self.floors = RESOLUTION + np.minimum(stored, 1e-3)

    @abc.abstractmethod
    def row(self, column: int, promise: Callable[[], Array], in_use: Collection[int]) -> Array:
        """`promise()` scores the columns whose rows may be wanted next."""

    def check_room(self, size: int) -> None:
        """Refuse a model of so many columns if it cannot fit the budget."""

    def in_data_units(self, columns: Array, slopes: Array) -> tuple[Array, float]:
        """A model's coefficients and intercept."""
        coef = slopes * self.scales[columns] * self.norms[-1]
        return coef, self.mean[-1] - coef @ self.mean[columns]


class WholeGram(Gram):
    def __init__(self, sample: Sample, epsilon: float) -> None:
        super().__init__(sample.weight, sample.mean, np.sqrt(sample.scatter.diagonal()), epsilon)
        self.matrix = sample.scatter * self.scales
        self.matrix *= self.scales[:, None]
        np.fill_diagonal(self.matrix, self.norms > 0)
        self.target = self.matrix[-1]

    def row(self, column: int, promise: Callable[[], Array], in_use: Collection[int]) -> Array:
        return self.matrix[column]


class LazyGram(Gram):
    """Finds rows when they are wanted, with those of other promising columns in the same pass."""

    def __init__(self, data: Dataset, weights: Array) -> None:
        if not weights.any():
            raise ValueError("the sample weights must not all be zero")
        self._data, self._row_bytes = data, 8 * (data.p + 1)
        self.check_room(1)
        y, weight = data.targets[:, 0], float(weights.sum())
        origin = y[weights.argmax()]
        offset = weights @ (y - origin) / weight
        y = y - origin - offset
        norm = np.sqrt(weights @ y**2)
        self._products = Products(
            data.X, None if (weights == 1).all() else weights, y / (norm or 1)
        )
        data.n_passes += self._products.n_passes
        mean = np.append(self._products.mean, origin + offset)
        super().__init__(weight, mean, np.append(self._products.norms, norm), input_epsilon(data))
        self.target = np.append(self._products.with_target, float(norm > 0))
        self._rows: dict[int, Array] = {}

    def forget_rows(self) -> None:
        self._rows.clear()

    def check_room(self, size: int) -> None:
        # Half of what may be held is for the search's table, and half for rows.
        job = f"A model of {size} from {self._data.p:,} columns"
        require_memory(4 * (size + 24) * self._row_bytes + 32 * size**2, job)

    def row(self, column: int, promise: Callable[[], Array], in_use: Collection[int]) -> Array:
        if column not in self._rows:
            room = held_bytes() // 2 // self._row_bytes
            batch = _BATCH_IN_MEMORY if self._data.X.in_memory else _BATCH_ON_DISK
            batch = max(min(batch, room // 4, room - len(in_use), self.p), 1)
            spare = [j for j in self._rows if j not in in_use]
            for j in spare[: max(len(self._rows) + batch - room, 0)]:
                del self._rows[j]
            scores = promise()
            scores[list(self._rows)], scores[column] = -1, np.inf
            chosen = np.sort(np.argpartition(-scores, batch - 1)[:batch])
            self._data.n_passes += 1
            for j, row in zip(chosen.tolist(), self._products.correlations(chosen), strict=True):
                self._rows.setdefault(j, np.append(row, self.target[j]))
        return self._rows[column]
