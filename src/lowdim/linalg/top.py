"""A few extreme eigenpairs of a large symmetric matrix."""

import math
import numbers
import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from lowdim._config import settings
from lowdim.kernels import power
from lowdim.kernels._signs import fix_signs
from lowdim.kernels.power import Eigenpair
from lowdim.linalg.block_power import BOUND_STEPS, block_power
from lowdim.linalg.jacobi import as_real_array
from lowdim.linalg.lanczos import Goal, Ritz, lanczos
from lowdim.linalg.operators import DenseOperator, Operator, as_operator
from lowdim.passes.sweep import require_memory
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

_WHICH = ("largest", "magnitude")
_METHODS = ("auto", "lanczos", "power")
# From this size on, Lanczos reaches rounding sooner than LAPACK.
_LANCZOS_ROWS, _LANCZOS_ROWS_A_PAIR = 300, 7


class ConvergenceWarning(UserWarning):
    """An iterative solver stopped before it met its tolerance."""


class TopEigenpairs(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array
    residuals: Array
    converged: bool
    n_iter: int


def top_eigh(
    A: Any,
    k: int,
    *,
    which: str = "largest",
    method: str = "auto",
    tol: float = 1e-10,
    start: Any = None,
    max_iter: int = 10_000,
    random_state: int | None = 0,
) -> TopEigenpairs:
    """The k largest eigenpairs of a symmetric matrix, in float64, with every repeated copy.

    Parameters
    ----------
    A : array, memmap, path, sparse matrix or LinearOperator
    k : int
    which : {"largest", "magnitude"}
        Largest by value, or by absolute value.
    method : {"auto", "lanczos", "power"}
        Restarted block Lanczos, or accelerated block power iteration. "auto" is Lanczos, or LAPACK
        where that is faster. A matrix hardly larger than the block always goes to LAPACK.
    tol : float
        Stop when each residual |A v - w v| is within `tol * |w|`, or is rounding.
    start : array of shape (n,) or (n, j), optional
        Approximate eigenvectors, such as those of a nearby matrix.
    max_iter : int
        Stop, and warn, after this many products with a block of vectors.

    Returns
    -------
    eigenvalues : ndarray of shape (k,), descending in the sense of `which`
    eigenvectors : ndarray of shape (n, k), each with its largest entry positive
    residuals : ndarray of shape (k,), measured with a fresh product
    converged : bool
    n_iter : int
    """
    result = find_top(A, k, which, method, tol, start, max_iter, random_state)
    if not result.converged:
        _warn("top_eigh", result.residuals.max(), result.n_iter, "Allow more, or loosen tol.")
    return result


def find_top(
    A: Any, k: int, which: str, method: str, tol: float, start: Any, max_iter: int, seed: Any
) -> TopEigenpairs:
    """`top_eigh` without the warning."""
    if which not in _WHICH or method not in _METHODS:
        raise ValueError(
            f"which must be in {_WHICH} and method in {_METHODS}, not {which!r} and {method!r}"
        )
    _check_stopping(tol, max_iter)
    random = np.random.default_rng(seed)
    with Team() as team:
        matrix = as_operator(A, team)
        n = matrix.size
        if isinstance(k, bool) or not isinstance(k, numbers.Integral) or not 1 <= k <= n:
            raise ValueError(f"k must be an integer from 1 to {n}, the size of A, not {k!r}")
        guesses = _checked_start(start, n)[:k]
        operator = _Scaled.if_needed(matrix, _probe(matrix, random))
        floor = 2e-13 if matrix.epsilon < 1e-10 else 20 * matrix.epsilon
        goal = Goal(int(k), which == "magnitude", tol, floor, max_iter)
        ritz = find_ritz_pairs(operator, goal, method, guesses, random)

        fix_signs(ritz.vectors, 1e-9)
        gaps = np.empty_like(ritz.vectors)
        operator.multiply(ritz.vectors, gaps)
        for value, vector, gap in zip(ritz.values.tolist(), ritz.vectors, gaps, strict=True):
            gap -= value * vector
        residuals = np.sqrt(np.einsum("ij,ij->i", gaps, gaps))
    converged = ritz.is_complete and bool((residuals <= goal.allowed(ritz.values, ritz.norm)).all())
    unit = getattr(operator, "unit", 1.0)
    if float(abs(ritz.values).max()) * unit == math.inf:
        raise ValueError("the eigenvalues of A overflow float64; scale it down")
    return TopEigenpairs(
        ritz.values * unit, ritz.vectors.T, residuals * unit, converged, ritz.n_iter
    )


def power_iteration(
    A: Any, *, tol: float = 1e-10, start: Any = None, max_iter: int = 10_000
) -> Eigenpair:
    """The eigenpair of largest magnitude, by power iteration with momentum.

    It keeps three vectors, and stops when the residual is within `tol * |eigenvalue|`, or is the
    product's rounding. It cannot converge if the two largest magnitudes tie with opposite signs;
    `top_eigh` can, and needs fewer products. The parameters are those of `top_eigh`.

    Returns
    -------
    eigenvalue, eigenvector, residual, n_iter, converged
    """
    _check_stopping(tol, max_iter)
    with Team() as team:
        operator = as_operator(A, team)
        n, guesses = operator.size, _checked_start(start, operator.size)
        if len(guesses) > 1:
            raise ValueError(f"start must be one vector, but has {len(guesses)} columns")
        _probe(operator, np.random.default_rng(0))
        tol, work = max(tol, 20 * operator.epsilon), np.empty((3, n))
        power.power_begin(guesses[0] if len(guesses) else np.zeros(n), tol, work)
        iterate, product = work[power.ITERATE][None], work[power.PRODUCT][None]
        value, residual, step, done = 0.0, 0.0, 0, False
        while not done:
            operator.multiply(iterate, product)
            value, residual, done = power.power_step(
                work, step, residual, tol, step + 1 >= max_iter
            )
            step += 1
    converged = residual <= tol * abs(value)
    if not converged:
        _warn("power_iteration", residual, step, "Try top_eigh(A, 1, which='magnitude').")
    return Eigenpair(value, iterate[0].copy(), residual, step, converged)


def _warn(solver: str, residual: float, n_iter: int, remedy: str) -> None:
    message = (
        f"{solver} stopped after {n_iter} products with a residual of {residual:.2e}. {remedy}"
    )
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _check_stopping(tol: Any, max_iter: Any) -> None:
    if not (isinstance(tol, numbers.Real) and 0 <= float(tol) < 1):
        raise ValueError(f"tol must be from 0 up to 1, not {tol!r}")
    if not (isinstance(max_iter, numbers.Integral) and int(max_iter) >= 1):
        raise ValueError(f"max_iter must be a positive integer, not {max_iter!r}")


def _checked_start(start: Any, n: int) -> Array:
    """The columns of `start` that are not zero, as unit rows."""
    if start is None:
        return np.empty((0, n))
    columns = as_real_array(start, "start")
    if columns.ndim not in (1, 2) or len(columns) != n:
        raise ValueError(f"start must have shape ({n},) or ({n}, j), not {columns.shape}")
    if not np.isfinite(columns).all():
        raise ValueError("start holds a NaN or an infinity")
    rows = np.array(np.atleast_2d(columns.T), np.float64, order="C")
    rows = rows[rows.any(axis=1)]
    rows /= abs(rows).max(axis=1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _probe(operator: Operator, random: np.random.Generator) -> float:
    """Check that the matrix is finite and symmetric, and return the rough size of its entries."""
    vectors = random.uniform(-1, 1, (2, operator.size)) / operator.size
    products = np.empty_like(vectors)
    operator.multiply_and_check(vectors, products)
    return float(abs(products).max())


class _Scaled(Operator):
    """A matrix divided by a power of two, so that squares of its products stay in range."""

    def __init__(self, matrix: Operator, unit: float) -> None:
        self._matrix, self.unit = matrix, unit
        self.size, self.team, self.in_memory = matrix.size, matrix.team, matrix.in_memory

    @classmethod
    def if_needed(cls, matrix: Operator, size: float) -> Operator:
        moderate = size == 0 or 1e-60 < size < 1e60
        return matrix if moderate else cls(matrix, 2.0 ** math.floor(math.log2(size)))

    def multiply(self, x: Array, out: Array) -> None:
        half = 2.0 ** (math.log2(self.unit) // 2)  # on both sides, so that neither leaves the range
        self._matrix.multiply(x / half, out)
        out /= self.unit / half

    def _fault(self) -> Exception:
        return self._matrix._fault()


def find_ritz_pairs(
    operator: Operator, goal: Goal, method: str, guesses: Array, random: np.random.Generator
) -> Ritz:
    n, k = operator.size, goal.k

    def block(width: int) -> Array:
        rows = random.uniform(-1, 1, (width, n))
        rows[: len(guesses)] *= power.start_noise(max(goal.tol, goal.floor), n) / math.sqrt(n)
        rows[: len(guesses)] += guesses
        return rows

    if method == "power":
        width = k + max(k // 2, 3)
        if n <= max(width, BOUND_STEPS + 1):
            return _by_lapack(operator, goal)
        _check_memory(operator, 4 * width + BOUND_STEPS)
        most = min(n, 8 * width, _affordable_vectors(operator) // 4)
        return block_power(operator, goal, block(width), most, random)

    dense = isinstance(operator, DenseOperator) and operator.in_memory
    if method == "auto" and dense and n < 150 + 10 * k:
        return _by_lapack(operator, goal)
    width = max(min(k, 2), k // 16 * 2, len(guesses), operator.free_width)
    spent, narrower = 0, None
    while True:
        fewest = k + max(k // 2, 4 * width, 8)
        if n < fewest + 2 * width:
            return _by_lapack(operator, goal)
        besides = 2 * k + (4 + 2 * settings().thread_count()) * width
        _check_memory(operator, fewest + besides)
        affordable = _affordable_vectors(operator) - besides
        capacity = min(max(2 * k + 10 * width, 30), max(affordable, fewest), n - 2 * width)
        rest = goal._replace(max_iter=goal.max_iter - spent)
        ritz = lanczos(operator, rest, block(width), capacity, random)
        spent += ritz.n_iter
        if spent >= goal.max_iter:
            return (narrower or ritz)._replace(
                n_iter=spent,
                is_complete=narrower is None and not _may_lack_copies(ritz, goal, width),
            )
        if not _may_lack_copies(ritz, goal, width):
            return ritz._replace(n_iter=spent)
        narrower, width = ritz, min(4 * width, k)


def _may_lack_copies(ritz: Ritz, goal: Goal, width: int) -> bool:
    """Whether a value before the last fills the block, and so may be repeated more often."""
    values = ritz.values
    same = abs(values - values[:, None]) <= 1000 * goal.allowed(values, ritz.norm)
    is_last = abs(values - values[-1]) <= goal.allowed(values, ritz.norm)
    return width < goal.k and bool(((same.sum(axis=1) >= width) & ~is_last).any())


def _affordable_vectors(operator: Operator) -> int:
    return settings().memory // (8 * operator.size) // (1 if operator.in_memory else 2)


def _check_memory(operator: Operator, vectors: int) -> None:
    if not operator.in_memory:  # half the budget is for reading
        require_memory(2 * 8 * operator.size * vectors, f"A basis of {vectors} vectors")


def _by_lapack(operator: Operator, goal: Goal) -> Ritz:
    _check_memory(operator, 3 * operator.size)
    matrix = operator.to_array()
    values, vectors = lapack_eigenpairs(matrix, operator.size if goal.by_magnitude else goal.k)
    chosen = goal.order(values)[: goal.k]
    norm = max(abs(values).max(), np.linalg.norm(matrix, axis=0).max())
    return Ritz(values[chosen], np.ascontiguousarray(vectors[chosen]), norm, 1)


def leading_eigenpairs(matrix: Array, count: int, seed: Any = 0) -> tuple[Array, Array]:
    """At least `count` of the largest eigenvalues, to rounding, and their vectors as rows."""
    if count and len(matrix) >= _LANCZOS_ROWS + _LANCZOS_ROWS_A_PAIR * count:
        # Eigenvalues inside a cluster converge slowly, so give up at about LAPACK's cost.
        top = find_top(matrix, count, "largest", "lanczos", 1e-12, None, len(matrix) // 8, seed)
        if top.converged:
            return top.eigenvalues, top.eigenvectors.T
    return lapack_eigenpairs(matrix, count)


def lapack_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """As `leading_eigenpairs`, from the upper triangle alone."""
    size = len(matrix)
    if 0 < size <= 32:  # SciPy's wrapper would cost more than the work
        values, vectors, failed = scipy.linalg.lapack.dsyevd(matrix.T, 1, 1)
        if not failed:
            return values[::-1], vectors.T[::-1]
    if size > 32 and 0 < count <= size // 6:
        values, vectors, found, _, failed = scipy.linalg.lapack.dsyevr(
            matrix.T, range="I", lower=1, il=size - count + 1, iu=size, lwork=64 * size
        )
        # Bisection can come back short when the last eigenvalue wanted is repeated.
        if found == count and not failed:
            return values[:count][::-1], vectors.T[::-1]
    values, vectors = scipy.linalg.eigh(matrix.T, driver="evd", check_finite=False)
    return values[::-1], vectors.T[::-1]
