"""From moments to principal components, with an estimate of each variance's error."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from lowdim.decomposition.orthonormal import complete
from lowdim.decomposition.request import Request
from lowdim.kernels import spectrum as kernels
from lowdim.kernels.spectrum import EPSILON
from lowdim.linalg import ConvergenceWarning, jacobi_eigh
from lowdim.linalg.top import find_top, leading_eigenpairs
from lowdim.passes.summary import Moments
from lowdim.sources.shard import Array


class Spectrum(NamedTuple):
    components: Array  # orthonormal rows
    variances: Array
    total_variance: float
    mean: Array
    scale: Array  # what each centred column was divided by
    errors: Array  # in each variance: the likely rounding error, or an iteration's residual
    noise: Array  # a variance at or below this cannot be told from zero


class Rotated(NamedTuple):
    """What a pass in another basis knows of the scatter matrix, beyond its rounded entries."""

    factor: Array  # the scatter is factor.T @ factor
    inverse: Array  # centred rows are rotated rows times this
    rounding: Array  # as `Moments.rounding`, for the rotated columns


def solve(moments: Moments, request: Request, rotated: Rotated | None = None) -> Spectrum:
    """Find the leading eigenpairs of the covariance or correlation matrix."""
    p, divisor = moments.n_features, moments.divisor(request.ddof)
    columns = np.empty((kernels.ERROR + 1, p))
    total, size = kernels.describe_columns(moments.array, divisor, request.standardize, columns)
    scale, count = columns[kernels.SCALE], request.limit
    varying = slice(None) if size == p else columns[kernels.VARIANCE] > 0
    # Constant columns and centring leave directions whose variance is exactly zero.
    rank = min(request.rows - 1, size)

    def wanted(values: Array) -> int:
        return kept_count(request, values[:rank], total)

    if rank == 0:
        values, vectors = np.zeros(size), np.eye(size)
    elif rotated:
        values, vectors = factor_eigenpairs((rotated.factor / (scale * divisor**0.5))[:, varying])
    else:
        matrix = moments.scatter(divisor)
        if request.standardize:
            matrix /= scale
            matrix /= scale[:, None]
        matrix = matrix if size == p else matrix[np.ix_(varying, varying)]  # type: ignore[arg-type]
        values, vectors = _from_matrix(matrix, min(count, size), wanted, request)
        smallest = values[min(wanted(values), rank) - 1]
        if (4 + p**0.5) * EPSILON * values[0] > request.tol * smallest:
            del vectors
            matrix = cholesky_factor(matrix)
            values, vectors = factor_eigenpairs(matrix)
        del matrix

    count = wanted(values)
    variances, errors, known = np.zeros(count), np.zeros(count), min(count, rank)
    variances[:known] = values[:known]
    components = _with_constant_columns(vectors[:count], varying, count)
    del vectors

    # Independent errors in p^2 entries can move a cluster of eigenvalues by sqrt(p) times one.
    if rotated:
        turned = (components[:known] / scale) @ rotated.inverse.T
        kernels.mix(turned, rotated.rounding / divisor, p**0.5, errors)
    else:
        if moments.has_single_products:
            columns[kernels.ERROR] = moments.rounding() / scale**2 / divisor
        kernels.mix(components[:known], columns[kernels.ERROR], p**0.5, errors)
    if request.rows <= p:
        complete(components, count_above(variances, errors + (8 * EPSILON) ** 2 * variances[0]))
    return assemble(components, variances, errors, columns, total, request)


def kept_count(request: Request, values: Array, total: float) -> int:
    """How many components to keep, if these leading variances are all that there are."""
    if not isinstance(request.n_components, float):
        return request.limit
    passed = np.searchsorted(np.cumsum(values), request.n_components * total, "right")
    return max(min(int(passed) + 1, len(values)), 1)


def count_above(values: Array, floors: Array | float) -> int:
    """How many leading values are above their floors."""
    above = values > floors
    return len(values) if above.all() else int(above.argmin())


def assemble(
    components: Array,
    variances: Array,
    errors: Array,
    columns: Array,
    total: float,
    request: Request,
) -> Spectrum:
    """Finish the components. `columns` is as `kernels.spectrum` has it."""
    noise = np.empty(len(errors))
    kernels.find_noise(components, columns, errors, variances[0], request.epsilon, noise)
    mean, scale = columns[kernels.CENTRE], columns[kernels.SCALE]
    return Spectrum(components, variances, total, mean, scale, errors, noise)


def _from_matrix(
    matrix: Array, count: int, wanted: Callable[[Array], int], request: Request
) -> tuple[Array, Array]:
    """At least the wanted eigenvalues, descending, and their vectors as rows."""
    size = len(matrix)
    if request.solver == "jacobi":
        values, columns = jacobi_eigh(matrix)
        return values[::-1], columns.T[::-1]
    if request.solver == "power":
        k = min(8, size) if isinstance(request.n_components, float) else count
        while True:
            top = find_top(matrix, k, "largest", "power", 1e-12, None, 10_000, request.seed)
            if not top.converged:
                message = f"power iteration stopped at a residual of {top.residuals.max():.1e}"
                warnings.warn(f"{message}; use solver='auto'", ConvergenceWarning, stacklevel=5)
            if k >= count or wanted(top.eigenvalues) <= k:
                return top.eigenvalues, top.eigenvectors.T
            k = min(2 * k, count)
    return leading_eigenpairs(matrix, count, request.seed)


def factor_eigenpairs(factor: Array) -> tuple[Array, Array]:
    """The eigenpairs of `factor.T @ factor`, without forming it. `factor` is overwritten."""
    if factor.flags.f_contiguous:
        singular, vectors = scipy.linalg.svd(factor, overwrite_a=True, check_finite=False)[1:]
    else:
        vectors, singular = scipy.linalg.svd(factor.T, overwrite_a=True, check_finite=False)[:2]
        vectors = vectors.T
    values = np.zeros(len(vectors))
    values[: len(singular)] = singular**2
    return values, vectors


def cholesky_factor(matrix: Array) -> Array:
    """A factor F with `F.T @ F = matrix`, which is positive semidefinite and is overwritten.

    Each column of F is accurate relative to its own size, however the sizes differ.
    """
    sizes = np.sqrt(matrix.diagonal())
    divisors = np.where(sizes > 0, sizes, 1.0)
    matrix /= divisors
    matrix /= divisors[:, None]
    triangle, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=4 * EPSILON, overwrite_a=True)
    factor = np.triu(triangle[:rank])[:, np.argsort(pivots)]
    factor *= sizes
    return factor


def _with_constant_columns(vectors: Array, varying: Any, count: int) -> Array:
    """Widen the vectors to all columns, and make up `count` with constant columns' axes."""
    if isinstance(varying, slice):
        return vectors.copy()
    components = np.zeros((count, len(varying)))
    components[: len(vectors), varying] = vectors
    missing = count - len(vectors)
    components[np.arange(len(vectors), count), np.flatnonzero(~varying)[:missing]] = 1
    return components
