"""X, y and the weights of a regression, checked against each other."""

import functools
import numbers
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from lowdim.passes.checkpoint import current_checkpoint
from lowdim.passes.missing import filled, has_large_offsets
from lowdim.passes.moments import is_instant
from lowdim.passes.slabs import find_columns
from lowdim.passes.sweep import blame_block, require_memory
from lowdim.passes.weights import ONES, Weights
from lowdim.sources import Source, as_source, scan
from lowdim.sources.arrays import check_unmasked
from lowdim.sources.dask_shards import dask_shard, is_dask
from lowdim.sources.remote import without_secrets
from lowdim.sources.scan import holds_vector
from lowdim.sources.shard import Array
from lowdim.sources.source import sparse_matrix

NO_WEIGHT = "the sample weights must not all be zero"


class Dataset:
    """`y` is an array, a path or a Source; or the name or number of a column of `X`, or a list of
    names, which then are not features. `match` picks a fitted model's features from the rest."""

    arrays: tuple[Array, Array] | None = None  # X and y, if they are plain and small
    means: Array | None = None  # what stands for the missing values of X

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, match: Callable[[Any], Source] | None = None
    ) -> None:
        whole = match(X) if match and not may_name_columns(y) else as_source(X)
        self.target_columns = _target_columns(whole, y)
        if self.target_columns:
            features = np.delete(np.arange(whole.shape[1]), self.target_columns)
            if not len(features):
                raise ValueError(f"{whole.name} has no columns beside the target")
            if match:
                names, matched = whole.column_names, match(whole.select(features)).column_names
                if names and matched and matched != [names[j] for j in features]:
                    position = {names[j]: j for j in features}
                    features = np.array([position[name] for name in matched])
            self.X, self.y = whole.select(features), whole.select(self.target_columns)
            self.joined = whole.select([*features, *self.target_columns])
            self.is_flat = not isinstance(y, list | tuple)
        else:
            whole = match(whole) if match else whole
            self.X, (self.y, self.is_flat) = whole, _target_source(y)
            if len(self.y) != len(whole):
                raise ValueError(
                    f"inconsistent numbers of samples: {whole.name} has {len(whole):,} rows and "
                    f"{self.y.name} has {len(self.y):,}"
                )
            self.joined = _SideBySide(whole, self.y)
        (self.n, self.p), self.n_targets = self.X.shape, self.y.shape[1]
        self.weights = Weights(sample_weight, self.n)
        self.n_passes, self.dtype, self.names = 0, self.X.dtype, self.X.column_names
        plain: Any = self.X.array
        if sample_weight is None and is_instant(plain) and is_instant(self.y.array):
            self.arrays = plain, np.asarray(self.y.array, np.float64)

    def vouch(self, folds: Any) -> None:
        if checkpoint := current_checkpoint():
            checkpoint.vouch_for(self.X, self.y, self.weights, folds)

    def fill_with_means(self, code: float, exact: bool) -> None:
        """Find the columns' means, in a pass of their own, and fill with them.

        Unless `exact` they may be rounded to float32, which hides a dependence among columns.
        """
        columns = find_columns(self.X.admitting_missing(), self.weights, code)
        self.fill(columns.mean.copy(), code, exact or has_large_offsets(columns))
        self.n_passes += 1

    def fill(self, means: Array, code: float | None, exact: bool = True) -> None:
        """From now on `means` stand for the missing values of X. Those of y are errors."""
        self.means, self.X, self.arrays = means, filled(self.X, means, code, exact), None
        if self.target_columns:
            nothing = np.full(self.n_targets, np.nan)
            self.y = filled(self.y, nothing, code, exact)
            self.joined = filled(self.joined, np.r_[means, nothing], code, exact)
        else:
            self.joined = _SideBySide(self.X, self.y)

    @property
    def paths(self) -> frozenset[Path]:
        return frozenset(self.X.paths + self.y.paths)

    @functools.cached_property
    def sparse(self) -> Any:
        """X as a SciPy matrix, if it is one."""
        if self.means is not None and self.X.is_sparse and self.X.in_memory:
            return scipy.sparse.vstack([rows for _, rows in self.X.blocks(self.n, sparse=True)])
        return sparse_matrix(self.X)

    @functools.cached_property
    def row_weights(self) -> Array:
        """Every weight, for the routes that hold a few numbers for each row."""
        require_memory(64 * self.n * self.n_targets, f"A regression on {self.n:,} wide rows")
        return self.weights.block(0, self.n) if self.weights.given else np.ones(self.n)

    @functools.cached_property
    def targets(self) -> Array:
        """Every target, as rows by targets. Rows of weight 0 get 0."""
        kept, targets = self.row_weights > 0, self.y.read(0, self.n)
        self.n_passes += bool(self.target_columns)
        targets[~kept] = 0
        if not abs(targets).max() < 1e150:
            blame_block(self.y, 0, targets)
        return targets


class _InstantDataset(Dataset):
    """Small arrays, whose sources would cost more to make than the fit, and are made on demand."""

    paths: frozenset[Path] = frozenset()

    def __init__(self, X: Array, y: Array) -> None:
        self._given, (self.n, self.p), self.is_flat = (X, y), X.shape, True
        self.arrays = X, y.astype(np.float64, copy=False)[:, None]
        self.n_targets, self.weights, self.target_columns = 1, ONES, []
        self.n_passes, self.dtype, self.names = 0, X.dtype, None

    def __getattr__(self, name: str) -> Any:
        if name not in ("X", "y", "joined"):
            raise AttributeError(name)
        full = Dataset(*self._given, None)
        self.__dict__ = {"X": full.X, "y": full.y, "joined": full.joined} | self.__dict__
        return self.__dict__[name]


def make_dataset(X: Any, y: Any, sample_weight: Any) -> Dataset:
    is_plain = sample_weight is None and type(y) is np.ndarray and y.ndim == 1 and is_instant(X)
    if is_plain and len(y) == len(X) and is_instant(y[:, None]):
        return _InstantDataset(X, y)
    return Dataset(X, y, sample_weight)


def centre_targets(y: Array, weights: Array, fit_intercept: bool = True) -> tuple[Any, Array]:
    """The weighted mean of the rows, or 0 without an intercept, and `y` less that."""
    if not (total := weights.sum()):
        raise ValueError(NO_WEIGHT)
    if not fit_intercept:
        return np.zeros(y.shape[1:])[()], y
    origin = y[weights.argmax()]  # so that a constant's mean is exact
    shifted = y - origin
    offset = weights @ shifted / total
    shifted -= offset
    return origin + offset, shifted


def may_name_columns(y: Any) -> bool:
    first = y[0] if isinstance(y, list | tuple) and y else None
    return isinstance(y, str | numbers.Integral) or isinstance(first, str)


def with_targets(parts: Iterable[tuple[Source, Any]], y: Any) -> Iterator[tuple[Source, Any, Any]]:
    """Each block of a stream, its rows of `y` or the columns that `y` names, and its weights."""
    targets, first = None, 0
    for part, weights in parts:
        if targets is None and _target_columns(part, y):
            yield part, y, weights
            continue
        if targets is None:
            targets, is_flat = _target_source(y)
        first += len(part)
        if first > len(targets):
            break
        rows = targets.read(first - len(part), len(part))
        yield part, rows[:, 0] if is_flat else rows, weights
    if targets is not None and first != len(targets):
        count = f"at least {first:,}" if first > len(targets) else f"{first:,}"
        raise ValueError(f"inconsistent numbers of samples: X has {count} and y {len(targets):,}")


def _target_columns(X: Source, y: Any) -> list[int]:
    names = X.column_names or []
    if isinstance(y, numbers.Integral):
        if not -X.shape[1] <= int(y) < X.shape[1]:
            raise ValueError(f"y={y} names a column, but {X.name} has only {X.shape[1]}")
        return [int(y) % X.shape[1]]
    if isinstance(y, str) and y in names:
        return [names.index(y)]
    if isinstance(y, list | tuple) and y and all(isinstance(a, str) and a in names for a in y):
        return [names.index(name) for name in y]
    return []


def _target_source(y: Any) -> tuple[Source, bool]:
    """The targets as a matrix, and whether they came as a vector."""
    if y is None:
        raise ValueError("a regression requires y to be passed, but the target y is None")
    if isinstance(y, Source):
        return y, y.shape[1] == 1
    if is_dask(y):
        return Source([dask_shard(y, "y", is_beside=True)]), y.ndim == 1
    parts = y if isinstance(y, list | tuple) else [y]
    if parts and all(isinstance(part, str | os.PathLike) for part in parts):
        try:
            flat = holds_vector(parts[0])
        except FileNotFoundError:
            shown = without_secrets(os.fspath(parts[0]))
            raise ValueError(f"y={shown!r} is neither a column of X nor a file") from None
        return scan(y, shape=(-1, 1) if flat else None), flat
    if not hasattr(y, "columns"):
        check_unmasked(y, "y")
        y = np.asarray(y)
    flat = len(y.shape) == 1
    return as_source(y[:, None] if flat else y, "y"), flat


class _SideBySide(Source):
    """The columns of X and then those of y, in float64."""

    def __init__(self, X: Source, y: Source) -> None:
        self._X, self._y = X, y
        self.shards, self.dtype = X.shards, np.dtype(np.float64)
        self.shape, self.in_memory = (len(X), X.shape[1] + y.shape[1]), X.in_memory
        self.is_sparse = False

    @property
    def array(self) -> None:
        return None

    def row_bytes(self, sparse: bool = False) -> int:
        return self._X.row_bytes() + self._y.row_bytes() + 8 * self.shape[1]

    def room_wanted(self) -> int:
        """Such a reader gives short blocks, for each of which a file of targets would be opened."""
        return self._X.room_wanted() if self._y.in_memory else 0

    def blocks(
        self,
        block_rows: int,
        start: int = 0,
        stop: int | None = None,
        every: int | None = None,
        sparse: bool = False,
        roomy: bool = False,
    ) -> Iterator[tuple[int, Array]]:
        p, order = self._X.shape[1], "F" if self._X.by_columns else "C"
        buffer = np.empty((min(block_rows, len(self)), self.shape[1]), order=order)  # type: ignore[call-overload]
        for first, rows in self._X.blocks(block_rows, start, stop, every, roomy=roomy):
            block = buffer[: len(rows)]
            block[:, :p] = rows
            block[:, p:] = self._y.read(first, len(rows))
            yield first, block

    def describe(self, row: int, column: int) -> str:
        p = self._X.shape[1]
        return self._X.describe(row, column) if column < p else self._y.describe(row, column - p)
