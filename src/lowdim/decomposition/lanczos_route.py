"""PCA by block Lanczos on products with the data, which forms no matrix. Each step is one pass.

A Ritz value is accepted when its error, which is of second order in the residuals, is within the
tolerance. Products are in float32 while their measured rounding allows it. Where even float64
cannot resolve the small variances beside the large ones, those are locked and projected out.
"""

import bisect
import math
import warnings

import numpy as np

from lowdim.decomposition.lanczos_plan import Sizes, block_width, first_count, plan_lanczos
from lowdim.decomposition.orthonormal import orthonormalize
from lowdim.decomposition.request import Request
from lowdim.decomposition.sides import ByColumns, Side
from lowdim.decomposition.spectrum import Spectrum, count_above, kept_count
from lowdim.decomposition.wide import Pairs, TooMany, finish, fits
from lowdim.linalg import ConvergenceWarning
from lowdim.linalg.lanczos import Krylov
from lowdim.linalg.operators import Product
from lowdim.linalg.top import lapack_eigenpairs
from lowdim.passes.affine import FLOAT64
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

_MOST_PASSES = 5000
_MARGIN = 0.5  # the share of the allowed error at which iteration stops
_FLOOR = 5e-14  # of the largest value: what the basis's own rounding hides
_START_NOISE = 1e-3
_CERTAINTY = 20
# A leading Ritz value with a residual below this share of it rises by less than this factor.
_SETTLED, _MOST_RISE = 0.2, 1.5


class TooSlow(Exception):
    """The passes that are still needed would cost more than another route."""

    def __init__(self, n_passes: int) -> None:
        self.n_passes = n_passes


class _TooCoarse(Exception):
    """float32 products cannot give these variances."""


class _Deflated(Product):
    def __init__(self, side: Side, team: Team, locked: Array) -> None:
        self.size, self.team, self._side, self._locked = side.size, team, side, locked

    def multiply(self, x: Array, out: Array) -> None:
        locked = self._locked
        self._side.multiply(x - x @ locked.T @ locked if len(locked) else x, out)
        if self._side.dtype != FLOAT64 and not np.isfinite(out.sum()):
            raise _TooCoarse
        if len(locked):
            out -= out @ locked.T @ locked


def fit_lanczos(
    side: Side, request: Request, reading_is_dear: bool, patience: float = math.inf
) -> tuple[Spectrum, int]:
    """The spectrum and the number of passes. Gives up where more than `patience` would remain."""
    search = _Search(side, request, reading_is_dear, patience)
    with search.team:
        pairs = search.run()
        total, largest = side.total, min(side.data.rows - 1, side.size)
        count = min(kept_count(request, pairs.values[:largest], 1.0), len(pairs.values))
        values, vectors, residuals, rounding = (part[:count] for part in pairs)
        pairs = Pairs(values * total, side.components(vectors), residuals * total, rounding * total)
    # Vectors from the other side are orthogonal only to second order.
    is_rough = isinstance(side, ByColumns)
    dtype = side.dtype if is_rough else FLOAT64
    spectrum = finish(pairs, side.columns, side.data.divisor, request, dtype, is_rough)
    return spectrum, side.n_passes


class _Search:
    def __init__(
        self, side: Side, request: Request, reading_is_dear: bool, patience: float
    ) -> None:
        self.side, self.request, self.team = side, request, Team()
        self._reading_is_dear, self._patience = reading_is_dear, patience
        self._random = np.random.default_rng(request.seed)
        self._start = np.empty((0, side.size))
        self._most = max(min(side.data.rows - 1, side.data.source.shape[1]), 1)

    def run(self) -> Pairs:
        side, fraction, most = self.side, self.request.n_components, self._most
        k = min(first_count(self.request), most)
        width = plan_lanczos(side, k, block_width(side, k, self._reading_is_dear)).width
        side.held_bytes = 3 * 8 * side.size * width
        self._start = side.survey(self._noise(width))
        if side.total == 0:
            return Pairs(np.zeros(1), np.eye(1, side.size), np.zeros(1), np.zeros(1))
        while True:
            pairs = self._leading(k)
            if not isinstance(fraction, float) or k == most or pairs.values.sum() > fraction:
                return pairs
            fewest = self._fewest(pairs.values, fraction)
            if self._is_too_many(min(int(fraction * most) + 1, most)):  # the most that it can take
                fewest = self._fewest(pairs.values, fraction, self._norm_of_rest(pairs))
            counts = range(fewest, min(max(2 * fewest - k, 2 * k), most) + 1)
            before, k = k, counts[bisect.bisect(counts, False, key=self._is_too_many) - 1]
            self._patience /= max(k, 32) / max(before, 32)
            if self._patience < 6:
                raise TooSlow(side.n_passes)
            del pairs

    def _fewest(self, leading: Array, fraction: float, rest: float = math.inf) -> int:
        """The fewest components that can pass `fraction`. Gives up if there is no room for them."""
        # No later variance is above the last, and m of them add up to at most sqrt(m) * rest.
        lacking = fraction - leading.sum()
        more = max(lacking / max(leading[-1], 1e-16), (lacking / max(rest, 1e-16)) ** 2)
        count = min(len(leading) + max(int(more), 1), self._most)
        if self._is_too_many(count):
            raise TooMany(count, self.side.n_passes)
        return count

    def _norm_of_rest(self, found: Pairs) -> float:
        """A bound on the Frobenius norm of what is not found, from one product with noise.

        By the lower tail of a sum of squared normals, its chance to fail is below exp(-_CERTAINTY).
        """
        side, k = self.side, len(found.values)
        width = plan_lanczos(side, k, block_width(side, k, self._reading_is_dear)).width
        noise = self._random.normal(0, side.size**-0.5, (width, side.size))
        _Deflated(side, self.team, found.vectors).multiply(noise, product := np.empty_like(noise))
        doubt = abs(found.values[-1]) * math.sqrt(_CERTAINTY / width)
        return doubt + math.sqrt(doubt**2 + np.vdot(product, product) * side.size / width)

    def _is_too_many(self, k: int) -> bool:
        return not fits(
            plan_lanczos, self.side, k, block_width(self.side, k, self._reading_is_dear)
        )

    def _foresee(self, values: Array, residuals: Array) -> None:
        """Rough values may show that there is no room for a fraction, long before they converge.

        They must be fewer than the block is wide: later ones may lie near any eigenvalue.
        """
        fraction, highest = self.request.n_components, _MOST_RISE * values
        is_settled = (residuals <= _SETTLED * values).all()
        if isinstance(fraction, float) and is_settled and highest.sum() < fraction:
            self._fewest(highest, fraction)

    def _noise(self, count: int) -> Array:
        return self._random.uniform(-1, 1, (count, self.side.size))

    def _block(self, width: int) -> Array:
        """The survey's product, with a trace of every direction in case it lost one."""
        rows, guesses = self._noise(width), self._start[:width]
        for row, guess in zip(rows, guesses, strict=False):
            if 0 < (size := abs(guess).max()) < math.inf:
                row *= _START_NOISE * (guess / size).std()
                row += guess / size
        rows *= self.side.varying()
        return rows

    def _leading(self, k: int) -> Pairs:
        side, found = self.side, Pairs(*(np.empty(0),) * 4)._replace(vectors=self._start[:0].copy())
        width = block_width(side, k, self._reading_is_dear)
        while (left := k - len(found.values)) > 0:
            sizes = plan_lanczos(side, k, width)
            side.held_bytes = sizes.held_bytes
            try:
                pairs = self._round(found, left, sizes)
            except _TooCoarse:
                side.dtype, self._patience = FLOAT64, self._patience / 2
                continue
            if _may_lack_copies(pairs, sizes.width, self.request.tol) and sizes.width < left:
                if width < left:
                    width = min(4 * width, left)
                    continue
                # The budget allows no wider block, so lock these and look again.
                pairs = Pairs(*(part[: sizes.width] for part in pairs))
            found = Pairs(*map(np.concatenate, zip(found, pairs, strict=True)))
            # Small values' vectors stray into what is locked, which would spoil its projection.
            if len(pairs.values) < len(found.values) < k:
                found = found._replace(vectors=np.ascontiguousarray(found.vectors))
                orthonormalize(found.vectors)
        order = np.argsort(-found.values, kind="stable")
        return Pairs(*(part[order] for part in found)) if (np.diff(order) < 0).any() else found

    def _round(self, found: Pairs, k: int, sizes: Sizes) -> Pairs:
        """The next pairs after those found: all `k`, or as many as this precision resolves."""
        side, operator = self.side, _Deflated(self.side, self.team, found.vectors)
        if sizes.capacity < k + 2 * sizes.width:  # a matrix hardly larger than the block
            matrix = operator.to_array()
            values, vectors = (part[:k] for part in lapack_eigenpairs(matrix, k))
            rounding = self._rounding(values, abs(matrix - matrix.T).max())
            k = self._resolved(found, values, rounding)
            return self._pairs(found, values[:k], vectors[:k], np.zeros(k), rounding)
        krylov = Krylov(operator, self._block(sizes.width), sizes.capacity, self._random)
        work = 2 * side.data.source.entries() / side.size
        history: list[tuple[int, float]] = []
        steps = krylov.steps(k + 1, lambda values: np.argsort(-values), _MOST_PASSES, work)
        for values, coordinates, residuals in steps:
            rounding = self._rounding(values, krylov.asymmetry)
            allowed = self._allowed(found, values[:k])
            excess = (_errors(values, residuals, k, sizes.width) / (_MARGIN * allowed)).max()
            count = k
            if excess <= 1 or krylov.count >= k + sizes.width:
                hope = 0 if excess <= 1 else residuals[:k].max()
                count = self._resolved(found, values[:k] + hope, rounding)
            if count < k:  # to be locked, they must be as exact as can be
                excess = residuals[:count].max() / (0.02 * rounding)
            if excess > 1 and krylov.n_iter >= _MOST_PASSES:
                worst = residuals[:k].max() * side.total
                message = f"PCA stopped after {side.n_passes} passes at a residual of {worst:.1e}"
                warnings.warn(message, ConvergenceWarning, stacklevel=8)
                count, excess = k, 0
            if excess <= 1:
                vectors = krylov.restart(values[:count], coordinates[:count]).copy()
                break
            if not len(found.values) and krylov.n_iter >= 3:
                self._foresee(values[: sizes.width // 2], residuals[: sizes.width // 2])
            history.append((krylov.n_iter, math.log(excess)))
            if _steps_left(history, is_flat=values[0] < 1.5 * values[k - 1]) > self._patience:
                raise TooSlow(side.n_passes)
        return self._pairs(found, values[:count], vectors, residuals[:count], rounding)

    def _allowed(self, found: Pairs, values: Array) -> Array:
        largest = found.values[0] if len(found.values) else values[0]
        return self.request.allowed_errors(values.clip(0), largest, 2) + 1e-300

    def _rounding(self, values: Array, asymmetry: float) -> float:
        floor = _FLOOR * abs(values[0])
        return floor if self.side.dtype == FLOAT64 else max(2 * asymmetry, floor)

    def _resolved(self, found: Pairs, values: Array, rounding: float) -> int:
        count = count_above(self._allowed(found, values), rounding)
        if count < len(values) and self.side.dtype != FLOAT64:
            raise _TooCoarse
        return max(count, 1) if self.request.tol > 2 * _FLOOR else len(values)

    def _pairs(
        self, found: Pairs, values: Array, vectors: Array, residuals: Array, rounding: float
    ) -> Pairs:
        # What is locked leaks in at second order.
        leak = (found.rounding**2 / np.maximum(found.values, found.rounding + 1e-300)).sum()
        floors = np.full(len(values), rounding + leak)
        return Pairs(values, vectors, np.maximum(residuals, floors), floors)


def _errors(values: Array, residuals: Array, k: int, width: int) -> Array:
    """Bound the errors of the first k Ritz values.

    Each is at most its residual, or the summed squared residuals of a group that starts with it
    over its gap to what follows the group (Mathias, "Quadratic residual bounds for the Hermitian
    eigenvalue problem", 1998). A group as wide as the block could hide further members.
    """
    errors, squares = residuals[:k].copy(), np.zeros(k)
    for size in range(1, width):
        count = min(k, len(values) - size)
        if count <= 0:
            break
        squares[:count] += residuals[size - 1 : size - 1 + count] ** 2
        gaps = values[:count] - (values + residuals)[size : size + count]
        with np.errstate(divide="ignore", invalid="ignore"):
            bounds = np.where(gaps > 0, squares[:count] / gaps, np.inf)
        errors[:count] = np.minimum(errors[:count], bounds)
    return errors


def _may_lack_copies(pairs: Pairs, width: int, tol: float) -> bool:
    """Whether a value before the last fills the block, and so may be repeated more often."""
    values = pairs.values
    first, last = values[: len(values) - width + 1], values[width - 1 :]
    if len(values) <= width:
        return False
    blur = 4 * tol * first + pairs.rounding[0]
    return bool(((first - last <= blur) & (first - values[-1] > blur / 4)).any())


def _steps_left(history: list[tuple[int, float]], is_flat: bool) -> float:
    """From the latest rate of convergence, which tends to rise unless the spectrum is flat."""
    if len(history) < (2 if is_flat else 3):
        return 0.0
    (then, before), (now, excess) = history[-3:][0], history[-1]
    rate = (before - excess) / (now - then)
    return excess / (max(rate, 0.3) if is_flat else max(2.5 * rate, 0.6))
