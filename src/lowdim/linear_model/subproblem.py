"""An elastic net small enough for one kernel: on a Gram matrix, or on its columns."""

import abc
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from lowdim.kernels.active_set import new_factor, solve_on_gram
from lowdim.kernels.coordinate_descent import new_history, set_residual, solve_on_columns
from lowdim.kernels.penalty import L1_FACTOR, L2_FACTOR, NORM, Penalty, duality_gap, pull
from lowdim.passes.threads import stop_if_cancelled
from lowdim.sources.shard import Array

# One call of a kernel does about this much work, so that Ctrl-C is heard.
_CALL_WORK = 2e8
# A penalty that no penalised column can overcome.
OVERWHELMING = 1e200


class Options(NamedTuple):
    fit_intercept: bool
    standardize: bool
    factors: Array
    positive: bool
    tol: float
    max_iter: int

    def penalty(self, alpha: float, l1_ratio: float) -> Penalty:
        return Penalty(float(alpha * l1_ratio), float(alpha * (1 - l1_ratio)), self.positive)

    def columns(self, norms: Array, deviations: Array) -> Array:
        """The kernels' description of each column. Standardising only scales its penalties."""
        if not self.standardize:
            return np.array([norms, self.factors, self.factors])
        return np.array([norms, self.factors * deviations, self.factors * deviations * deviations])

    def feasible(self, start: Array, columns: Array) -> Array:
        return np.where(columns[NORM] > 0, start.clip(0) if self.positive else start, 0.0)

    def largest_l1(self, gradient: Array, columns: Array) -> float:
        """The least l1 penalty that keeps every penalised column out, given their gradient then."""
        penalised = (columns[L1_FACTOR] > 0) & (columns[NORM] > 0)
        pulls = pull.py_func(gradient[penalised], Penalty(0, 0, self.positive))
        return float((pulls / columns[L1_FACTOR, penalised]).max(initial=0))


class Path(NamedTuple):
    used: Array  # the columns that are ever in the model
    coefs: Array  # penalties by those columns
    intercepts: Array
    gaps: Array
    n_iter: Array
    allowed_gap: float

    def dense(self, p: int) -> Array:
        if len(self.used) == p:
            return self.coefs
        coefs = np.zeros((p, len(self.coefs)))  # this way round, few pages are touched
        coefs[self.used] = self.coefs.T
        return coefs.T


class Subproblem(abc.ABC):
    columns: Array
    y_squared: float
    _steps_a_call: int

    @abc.abstractmethod
    def _improve(
        self, penalty: Penalty, coef: Array, target: float, steps: int
    ) -> tuple[float, int]:
        """The kernel. Returns the gap and the steps used."""

    def solve(
        self, penalty: Penalty, coef: Array, target: float, max_iter: int
    ) -> tuple[float, int]:
        """Improve `coef` in place. Returns the duality gap and the number of steps."""
        spent = 0
        while True:
            stop_if_cancelled()
            allowed = min(self._steps_a_call, max_iter - spent)
            gap, steps = self._improve(penalty, coef, target, allowed)
            spent += steps
            if gap <= target or steps < allowed or spent >= max_iter:
                return gap, spent


class OnGram(Subproblem):
    def __init__(self, gram: Array, linear: Array, y_squared: float, columns: Array) -> None:
        self._arguments = gram, linear, float(y_squared), columns
        self.columns, self.y_squared = columns, float(y_squared)
        self._factor = new_factor(len(linear))
        self._steps_a_call = max(int(_CALL_WORK / (len(linear) ** 2 + 1)), 3)

    def twin(self) -> "OnGram":
        """The same problem, for another thread."""
        return OnGram(*self._arguments)

    @property
    def gradient(self) -> Array:
        """At the latest solution."""
        return self._factor.gradient

    def _improve(
        self, penalty: Penalty, coef: Array, target: float, steps: int
    ) -> tuple[float, int]:
        return solve_on_gram(*self._arguments, penalty, coef, self._factor, target, steps)


class OnColumns(Subproblem):
    """`data` is as `kernels.coordinate_descent` describes it, with `entries` stored values."""

    def __init__(self, data: Any, entries: int, y: Array, columns: Array) -> None:
        self._data, self._y, self.columns, self.y_squared = data, y, columns, float(y @ y)
        self._history = new_history(len(y), columns.shape[1])
        self._steps_a_call = max(int(_CALL_WORK / (entries + len(y))), 10)

    def _improve(
        self, penalty: Penalty, coef: Array, target: float, steps: int
    ) -> tuple[float, int]:
        arguments = self._data, self._y, self.y_squared, self.columns, penalty, coef
        return solve_on_columns(*arguments, self._history, target, steps)

    def residual(self, coef: Array) -> Array:
        """With the multiple of a sparse design's `unit` as its last element."""
        residual = np.empty(len(self._y) + 1)
        set_residual(self._data, self._y, coef, residual)
        return residual


class OnDenseColumns(OnColumns):
    """With a ridge term and far more columns than rows, coordinate descent crawls.

    Newton's method on the dual then needs only n x n systems. The dual variable is the residual r,
    and each coefficient is its shrunken x_j'r over its ridge weight.
    """

    def __init__(self, data: Array, y: Array, columns: Array) -> None:
        super().__init__(data, data.size, y, columns)

    def solve(
        self, penalty: Penalty, coef: Array, target: float, max_iter: int
    ) -> tuple[float, int]:
        spent, Z, y = 0, self._data, self._y
        if penalty.l2 > 0 and 2 * len(y) < len(coef):
            gap = np.inf
            for _ in range(8):
                spent += self._newton(penalty, coef, min(50, max_iter - spent))
                residual = y - coef @ Z
                arguments = self.columns, penalty, residual @ residual, self.y_squared
                gap = duality_gap(coef, Z @ residual, *arguments)
                if gap <= target or spent >= max_iter:
                    return gap, spent
        gap, steps = super().solve(penalty, coef, target, max_iter - spent)
        return gap, spent + steps

    def polish(self, penalty: Penalty, coef: Array, steps: int) -> None:
        """Solve exactly on the columns that are in use."""
        if len(used := np.flatnonzero(coef)):
            Z, values, columns = self._data[used], coef[used], self.columns.take(used, axis=1)
            OnGram(Z @ Z.T, Z @ self._y, self.y_squared, columns).solve(penalty, values, 0.0, steps)
            coef[used] = values

    def _newton(self, penalty: Penalty, coef: Array, most_steps: int) -> int:
        """Solve with a slight pull towards `coef` on columns whose own ridge term is too weak."""
        Z, y, columns = self._data, self._y, self.columns
        l1, l2 = penalty.l1 * columns[L1_FACTOR], penalty.l2 * columns[L2_FACTOR]
        weights = np.maximum(l2, 1e-7 * columns[NORM] ** 2 + 1e-300)
        anchor = (weights - l2) * coef

        def dual(residual: Array) -> tuple[float, Array]:
            drawn = Z @ residual + anchor
            values = np.sign(drawn) * (pull.py_func(drawn, penalty) - l1).clip(0) / weights
            return residual @ (residual / 2 - y) + weights @ values**2 / 2, values

        residual = y - coef @ Z
        value, values = dual(residual)
        for steps in range(1, most_steps + 1):
            stop_if_cancelled()
            active, slope = values != 0, residual - y + values @ Z
            scaled = Z[active] / np.sqrt(weights[active, None])
            factor = scipy.linalg.cho_factor(scaled.T @ scaled + np.eye(len(y)), check_finite=False)
            step, length = scipy.linalg.cho_solve(factor, slope), 1.0
            enough = 1e-4 * (slope @ step) - 1e-14 * abs(value)
            while True:
                new_value, new_values = dual(residual - length * step)
                if not (new_value > value - length * enough and length > 1e-12):
                    break
                length /= 2
            is_same = (np.sign(new_values) == np.sign(values)).all()
            residual, value, values = residual - length * step, new_value, new_values
            if (is_same and length == 1) or steps == most_steps:
                coef[:] = values
                return steps
        return 0
