"""All that a regression needs from tall data: the moments of [X y], for each group of rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lowdim.kernels import elimination
from lowdim.kernels.moments import MEAN_LOW, SCATTER, uncentre
from lowdim.linear_model.dataset import NO_WEIGHT, Dataset
from lowdim.linear_model.folds import Folds, check_split_weights
from lowdim.passes.affine import FLOAT64
from lowdim.passes.moments import (
    Method,
    add_row_by_row,
    instant_moments,
    merge_moments,
    moments_bytes,
    new_adder,
    plan_moments,
    tile_adder,
)
from lowdim.passes.summary import Moments
from lowdim.passes.sweep import Blocks, blame_block, fold
from lowdim.passes.threads import stop_if_cancelled
from lowdim.passes.weights import NO_WEIGHTS
from lowdim.sources.shard import Array, epsilon_of

# Besides the groups: training sets in the making, a table for elimination, and an SVD.
_SOLVE_MATRICES = 9
# The rounding of float64 moments, relative to the sizes of the terms.
ROUNDING = 2e-15
_CALL_WORK = 2**25  # short enough for Ctrl-C


class NeedsExactMoments(Exception):
    """The problem is too ill-conditioned for float64 sums."""


class Sample:
    """The moments of one set of rows. Without an intercept, they are taken about the origin."""

    def __init__(self, moments: Moments, stats: "Statistics", fit_intercept: bool) -> None:
        self.p, self.weight, self.count = stats.p, moments.weight, moments.count
        self._stats, self.has_intercept = stats, fit_intercept
        self._centred = moments
        if not fit_intercept:
            moments = moments.copy()
            uncentre(moments.array)
            moments.check_finite()
        self._moments, self.mean = moments, moments.mean()
        self._scatter: Array | None = None

    @property
    def scatter(self) -> Array:
        if self._scatter is None:
            self._scatter = self._moments.scatter()
        return self._scatter

    @property
    def deviations(self) -> Array:
        """Of the columns of X, with 1 for a constant one."""
        deviations = np.sqrt(self._centred.diagonal()[: self.p] / self.weight)
        return np.where(deviations > 0, deviations, 1.0)

    @property
    def mean_low(self) -> Array:
        """What rounding `mean` to float64 left out."""
        return self._moments.array[MEAN_LOW, : len(self.mean)]

    def scale(self, standardize: bool) -> Array:
        return self.deviations if standardize else np.ones(self.p)

    def intercepts(self, coefs: Array) -> Array:
        """For coefficients of shape (..., targets, p)."""
        return self.mean[self.p :] - coefs @ self.mean[: self.p]

    def require_exact(self) -> None:
        if self._stats.can_be_redone:
            raise NeedsExactMoments

    @property
    def is_exact(self) -> bool:
        return self._stats.exact

    def floors(self, of_input: bool = True) -> Array:
        """For each column, the sum of squares that is only rounding, of the sums or the input."""
        floor, rounding = np.empty(len(self.mean)), 1e-30 if self.is_exact else ROUNDING
        elimination.set_floors(self._moments.array, rounding, self._stats.epsilon * of_input, floor)
        return floor

    def table(self, ridge: Array) -> Array:
        """The moments as `kernels.elimination` takes them."""
        table = np.empty((2, len(self.mean) + 1, len(self.mean)))
        elimination.fill_table(self._moments.array, ridge, table)
        return table

    def last_pivot_share(self, reduced: "Elimination") -> float:
        """How much of its sum of squares the most dependent pivot had left."""
        if not len(reduced.pivots):
            return 1.0
        j = reduced.pivots.item(-1)
        return float(reduced.factor.item(-1, j) ** 2 / self._moments.array.item(SCATTER + j, j))

    def eliminated(self, ridge: Array, with_targets: bool = False) -> "Elimination":
        """Eliminate every column of X that is not, within rounding, in the span of the others.

        `with_targets` eliminates all columns as far as the arithmetic allows instead.
        """
        self.require_exact()
        q = len(self.mean)
        table = self.table(ridge)
        floor, order = self.floors(not with_targets), np.arange(q if with_targets else self.p)
        factor, rank, most = np.empty((len(order), q)), 0, 0
        while rank == most < len(order):
            stop_if_cancelled()
            most = min(rank + _CALL_WORK // q**2 + 1, len(order))
            rank = elimination.eliminate_some(table, floor, order, factor, rank, most)
        return Elimination(order[:rank], factor[:rank], table[0], floor)

    def mean_squared_errors(self, coefs: Array, intercepts: Array) -> Array:
        """On these rows, for each of the models (models, targets, p), averaged over its targets."""
        models, targets, _ = coefs.shape
        signs = np.broadcast_to(-np.eye(targets), (models, targets, targets))
        weights = np.concatenate([coefs, signs], axis=2).reshape(models * targets, -1)
        squares = ((weights @ self.scatter) * weights).sum(axis=1)
        reach = (abs(weights) @ np.sqrt(self.scatter.diagonal())) ** 2
        offsets = self.weight * (weights @ self.mean + intercepts.ravel()) ** 2
        if (squares + offsets < 1e7 * ROUNDING * reach).any():  # a near-perfect fit cancels
            factor = self.eliminated(np.empty(0), with_targets=True).factor
            squares = ((weights @ factor.T) ** 2).sum(axis=1)
        return (squares.clip(0) + offsets).reshape(models, targets).mean(axis=1) / self.weight


class Elimination(NamedTuple):
    pivots: Array
    factor: Array  # a Cholesky factor of the scatter, with one row for each pivot
    table: Array  # as `kernels.elimination` leaves it
    floor: Array  # for each column, the sum of squares that is only rounding


class Statistics(NamedTuple):
    groups: list[Moments]
    is_partition: bool
    p: int
    epsilon: float  # the relative precision of X
    exact: bool  # whether the sums are double-double
    can_be_redone: bool = False

    def whole(self, fit_intercept: bool) -> Sample:
        moments = _pooled(self.groups if self.is_partition else self.groups[:1])
        if not moments.weight > 0:
            raise ValueError(NO_WEIGHT)
        return Sample(moments, self, fit_intercept)

    def splits(self, fit_intercept: bool) -> Iterator[tuple[Sample, Sample]]:
        """Each split's training and test set."""
        if self.is_partition:
            pairs = _leave_each_out(self.groups, [])
        else:
            pairs = zip(self.groups[1::2], self.groups[2::2], strict=True)
        for split, (train, test) in enumerate(pairs):
            check_split_weights(split, train.weight, test.weight)
            yield Sample(train, self, fit_intercept), Sample(test, self, True)

    def plus(self, later: "Statistics") -> "Statistics":
        groups = [_pooled(list(pair)) for pair in zip(self.groups, later.groups, strict=True)]
        epsilon, exact = min(self.epsilon, later.epsilon), self.exact and later.exact
        return self._replace(groups=groups, epsilon=epsilon, exact=exact)


def _pooled(parts: list[Moments]) -> Moments:
    total = parts[0].copy() if len(parts) > 1 else parts[0]
    for part in parts[1:]:
        total.append(part)
    total.check_finite()
    return total


def _leave_each_out(
    groups: list[Moments], others: list[Moments]
) -> Iterator[tuple[Moments, Moments]]:
    """By halving, in K log K merges. Subtracting a group from the whole could cancel."""
    if len(groups) == 1:
        yield others[0], groups[0]
        return
    left, right = groups[: len(groups) // 2], groups[len(groups) // 2 :]
    yield from _leave_each_out(left, [_pooled(others + right)])
    yield from _leave_each_out(right, [_pooled(others + left)])


def statistics_bytes(data: Dataset, folds: Folds) -> int:
    return (_SOLVE_MATRICES + 2 * folds.n_groups) * moments_bytes(data.p + data.n_targets)


def _instant_moments(X: Array, y: Array, exact: bool) -> Moments | None:
    if not exact:
        return instant_moments(X, y)
    moments = Moments.empty(X.shape[1] + y.shape[1])
    return moments if add_row_by_row(moments, np.concatenate((X, y), axis=1), NO_WEIGHTS) else None


def gather_statistics(data: Dataset, folds: Folds, exact: bool) -> Statistics:
    """Read the data once."""
    if data.arrays and folds.n_groups == 1 and (moments := _instant_moments(*data.arrays, exact)):
        data.n_passes += 1
        return Statistics([moments], True, data.p, epsilon_of(data.dtype), exact)
    source, q = data.joined, data.joined.shape[1]
    weighted = data.weights.given or not folds.is_partition
    method = Method(row_by_row=exact, weighted=weighted, groups=folds.n_groups)
    plan = plan_moments(source, method, (_SOLVE_MATRICES + folds.n_groups - 3) * moments_bytes(q))

    # The kernel takes a separate y beside X, which spares a copy of X.
    is_apart = not (exact or data.target_columns)

    def lane(blocks: Blocks) -> tuple[Array, ...]:
        groups = [Moments.empty(q) for _ in range(folds.n_groups)]
        add: Callable[..., bool] = (
            tile_adder(q, data.X.dtype, FLOAT64)
            if is_apart
            else new_adder(source, method, plan.block_rows, weighted)
        )
        for first, rows in blocks:
            weights = data.weights.block(first, len(rows))
            beside = [data.y.read(first, len(rows))] if is_apart else []
            for group, index, repeats in folds.members(first, len(rows)):
                shares = weights[index] if len(weights) else weights
                if repeats is not None:
                    shares = repeats * (shares if len(shares) else 1.0)
                if not add(groups[group], rows[index], shares, *(y[index] for y in beside)):
                    blame_block(source, first, np.hstack([rows, *beside]), weights)
        return tuple(group.array for group in groups)

    def merge(earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(map(merge_moments, earlier, later))

    arrays = fold(data.X if is_apart else source, plan, lane, merge, "moments")
    data.n_passes += 1
    groups = [_pooled([Moments(array)]) for array in arrays]
    return Statistics(groups, folds.is_partition, data.p, epsilon_of(data.dtype), exact)
