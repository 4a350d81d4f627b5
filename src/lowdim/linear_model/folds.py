"""Cross-validation splits, and the choice that their errors lead to."""

import abc
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowdim.linear_model.dataset import Dataset
from lowdim.sources.shard import Array

RULES = ("min", "1se")


class Folds(abc.ABC):
    """Splits, in terms of groups of rows whose moments are gathered apart."""

    n_splits: int
    n_groups: int
    is_partition = True  # then group k is split k's test set, and the rest its training set

    @abc.abstractmethod
    def members(self, first: int, count: int) -> Iterator[tuple[int, Any, Array | None]]:
        """For a block: each group, the index of its rows, and how often each counts if not once."""

    def counts(self, split: int, n: int) -> tuple[Array, Array]:
        """How often each row counts in a split's training set, and in its test set."""
        test = np.zeros(n)
        for group, rows, _ in self.members(0, n):
            test[rows] = group == split
        return 1 - test, test


class Stretches(Folds):
    """Consecutive rows, as scikit-learn's KFold makes them. One stretch is no split at all."""

    def __init__(self, n: int, count: int) -> None:
        self.n_splits, self.n_groups = count * (count > 1), count
        self._edges = [k * (n // count) + min(k, n % count) for k in range(count + 1)]

    def members(self, first: int, count: int) -> Iterator[tuple[int, Any, None]]:
        for k in range(self.n_groups):
            low, high = max(self._edges[k] - first, 0), min(self._edges[k + 1] - first, count)
            if low < high:
                yield k, slice(low, high), None


class InTurn(Folds):
    """Rows dealt out one by one, after `seen` earlier rows of a stream."""

    def __init__(self, count: int, seen: int) -> None:
        self.n_splits, self.n_groups, self._seen = count * (count > 1), count, seen

    def members(self, first: int, count: int) -> Iterator[tuple[int, Any, None]]:
        for row in range(min(count, self.n_groups)):
            yield (self._seen + first + row) % self.n_groups, slice(row, None, self.n_groups), None


class Labels(Folds):
    def __init__(self, labels: Array) -> None:
        self._labels, self._names = labels, np.unique(labels)
        self.n_splits = self.n_groups = len(self._names)

    def members(self, first: int, count: int) -> Iterator[tuple[int, Any, None]]:
        labels = np.searchsorted(self._names, self._labels[first : first + count])
        for group in np.unique(labels):
            yield int(group), np.flatnonzero(labels == group), None


class AnySplits(Folds):
    """Splits that may overlap or leave rows out. Group 0 is all rows; then each split has two."""

    is_partition = False

    def __init__(self, counts: list[Array]) -> None:
        self._counts = counts
        self.n_splits, self.n_groups = len(counts) // 2, len(counts) + 1

    def members(self, first: int, count: int) -> Iterator[tuple[int, Any, Array | None]]:
        yield 0, slice(None), None
        for group, counts in enumerate(self._counts, start=1):
            rows = np.flatnonzero(counts[first : first + count])
            repeats = counts[first + rows]
            if len(rows):
                yield group, rows, repeats if repeats.max() > 1 else None

    def counts(self, split: int, n: int) -> tuple[Array, Array]:
        return self._counts[2 * split], self._counts[2 * split + 1]


def fold_count(cv: Any) -> int | None:
    if not isinstance(cv, numbers.Integral):
        return None
    if int(cv) < 2:
        raise ValueError(f"cv must be at least 2 folds, not {cv}")
    return int(cv)


def make_folds(cv: Any, data: Dataset, groups: Any) -> Folds:
    """From a count, a label for each row, a scikit-learn splitter, or (train, test) pairs."""
    n = data.n
    if count := fold_count(cv):
        if count > n:
            raise ValueError(f"cv={count} needs {count} rows, but there are only {n} sample(s)")
        return Stretches(n, count)
    if hasattr(cv, "split") and not isinstance(cv, str):
        y = data.targets[:, 0] if data.n_targets == 1 else data.targets
        return _from_pairs(cv.split(np.broadcast_to(0.0, (n, 1)), y, groups), n)
    if not hasattr(cv, "__iter__") or isinstance(cv, str):
        raise ValueError(f"cv must be a count, fold labels, a splitter or splits, not {cv!r}")
    if not hasattr(cv, "__len__") or not np.isscalar(next(iter(cv), 0)):
        return _from_pairs(cv, n)
    labels = np.asarray(cv)
    if labels.shape != (n,) or (labels != labels).any() or (labels == labels[0]).all():
        raise ValueError(f"cv must label each of the {n:,} rows with one of at least 2 folds")
    return Labels(labels)


def _from_pairs(pairs: Any, n: int) -> Folds:
    counts: list[Array] = []
    for train, test in pairs:
        for rows in (train, test):
            try:
                count = np.bincount(np.arange(n)[rows], minlength=n)
            except IndexError as error:
                raise ValueError(
                    f"split {len(counts) // 2} of cv does not fit {n} rows: {error}"
                ) from None
            counts.append(count.astype(np.min_scalar_type(count.max())))
    if not counts:
        raise ValueError("cv gave no splits; a generator is used up by one fit, so pass a list")
    trains, tests = counts[::2], counts[1::2]
    complete = all((a + b.astype(int) == 1).all() for a, b in zip(trains, tests, strict=True))
    if (
        complete
        and len(tests) > 1
        and all(map(np.any, tests))
        and (np.sum(tests, axis=0) == 1).all()
    ):
        return Labels(np.argmax(tests, axis=0))
    return AnySplits(counts)


def check_split_weights(split: int, train: float, test: float) -> None:
    if not (train > 0 and test > 0):
        side = "test" if train > 0 else "training"
        raise ValueError(f"split {split} of cv has no {side} rows of positive weight")


def summarise(errors: Array) -> tuple[Array, Array]:
    """The mean over the last axis, the splits, and its standard error."""
    splits = errors.shape[-1]
    with np.errstate(invalid="ignore"):
        mean = errors.mean(axis=-1)
        # The errors are squares already, so squaring them again could overflow or vanish.
        spread = np.hypot.reduce(errors - mean[..., None], axis=-1, initial=0)
    return mean, spread / np.sqrt(splits * max(splits - 1, 1))


def choose(mean: Array, standard_error: Array, simplicity: Array, rule: str) -> int:
    """The best candidate, or the simplest within one standard error of it. A NaN never wins."""
    mean = np.where(np.isnan(mean), np.inf, mean)
    best = np.argmin(mean)
    if mean[best] == np.inf:
        raise ValueError("no candidate has a finite cross-validation error; try larger penalties")
    eligible = np.flatnonzero(mean <= mean[best] + (standard_error[best] if rule == "1se" else 0))
    return int(eligible[np.argmax(simplicity[eligible])])
