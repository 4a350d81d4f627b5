"""From moments to principal components, with an estimate of each variance's error."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from lowdim.decomposition.orthonormal import complete
from lowdim.decomposition.request import EPSILON, SINGLE_EPSILON, Request
from lowdim.kernels._signs import fix_signs
from lowdim.linalg import ConvergenceWarning, jacobi_eigh
from lowdim.linalg.top import find_top, leading_eigenpairs
from lowdim.passes.summary import Moments
from lowdim.sources.shard import Array

# From this size on, Lanczos beats LAPACK.
_LANCZOS_COLUMNS, _LANCZOS_COLUMNS_A_COMPONENT = 300, 7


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
    column_variances = moments.diagonal() / divisor
    varying = column_variances > 0
    scale = np.sqrt(np.where(varying & request.standardize, column_variances, 1.0))
    scaled_variances = column_variances / scale**2
    total, count = float(scaled_variances.sum()), request.limit
    # Constant columns and centring leave directions whose variance is exactly zero.
    rank = min(request.rows - 1, int(varying.sum()))

    def wanted(values: Array) -> int:
        return kept_count(request, values[:rank], total)

    if rank == 0:
        values, vectors = np.zeros(varying.sum()), np.eye(varying.sum())
    elif rotated:
        values, vectors = factor_eigenpairs((rotated.factor / (scale * divisor**0.5))[:, varying])
    else:
        matrix = _scaled_covariance(moments, divisor, varying, scale)
        values, vectors = _from_matrix(matrix, min(count, len(matrix)), wanted, request)
        smallest = values[min(wanted(values), rank) - 1]
        if (4 + np.sqrt(p)) * EPSILON * values[0] > request.tol * smallest:
            del vectors
            matrix = cholesky_factor(matrix)
            values, vectors = factor_eigenpairs(matrix)
        del matrix

    count = wanted(values)
    variances = np.zeros(count)
    variances[: min(count, rank)] = values[: min(count, rank)]
    components = _with_constant_columns(vectors[:count], varying, count)
    del vectors

    if rotated:
        errors = _mixed((components / scale) @ rotated.inverse.T, rotated.rounding)
    else:
        errors = _mixed(components, moments.rounding() / scale**2)
    # Independent errors in p^2 entries can move a cluster of eigenvalues by sqrt(p) times one.
    errors *= np.sqrt(p) / divisor
    errors[rank:] = 0
    if request.rows <= p:
        complete(components, count_above(variances, errors + (8 * EPSILON) ** 2 * variances[0]))
    return assemble(components, variances, errors, moments.mean(), scale, scaled_variances, request)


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
    mean: Array,
    scale: Array,
    scaled_variances: Array,
    request: Request,
) -> Spectrum:
    """Give the components their signs, and work out which variances are only rounding."""
    fix_signs(components, 1e-5 if request.epsilon > EPSILON else 1e-9)
    # Rounding the input to its dtype adds this much variance to each column.
    graininess = (request.epsilon * mean * (scaled_variances > 0) / scale) ** 2 / 8
    graininess += scaled_variances * (
        request.epsilon**2 / 8 + (4 * min(request.epsilon, SINGLE_EPSILON)) ** 2
    )
    # It explains only a component in which the columns all but cancel.
    rounded = _mixed(components, np.array([graininess, 1e-3 * scaled_variances]).T).min(axis=1)
    noise = errors + rounded + (8 * EPSILON) ** 2 * variances[0]
    total = float(scaled_variances.sum())
    return Spectrum(components, variances, total, mean, scale, errors, noise)


def _mixed(components: Array, values: Array) -> Array:
    """`components**2 @ values`, without a second array as large as the components."""
    step = max(2**17 // components.shape[1], 1)
    if len(components) <= step:
        return components**2 @ values
    pieces = range(0, len(components), step)
    return np.concatenate([components[i : i + step] ** 2 @ values for i in pieces])


def _scaled_covariance(moments: Moments, divisor: float, varying: Array, scale: Array) -> Array:
    matrix = moments.scatter(divisor)
    if (scale != 1).any():
        matrix /= scale
        matrix /= scale[:, None]
    return matrix if varying.all() else matrix[np.ix_(varying, varying)]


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
    if size >= _LANCZOS_COLUMNS + _LANCZOS_COLUMNS_A_COMPONENT * count:
        # Eigenvalues inside a cluster converge slowly, so give up at about LAPACK's cost.
        top = find_top(matrix, count, "largest", "lanczos", 1e-12, None, size // 8, request.seed)
        if top.converged:
            return top.eigenvalues, top.eigenvectors.T
    return leading_eigenpairs(matrix, count)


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


def _with_constant_columns(vectors: Array, varying: Array, count: int) -> Array:
    """Widen the vectors to all columns, and make up `count` with constant columns' axes."""
    components = np.zeros((count, len(varying)))
    components[: len(vectors), varying] = vectors
    missing = count - len(vectors)
    components[np.arange(len(vectors), count), np.flatnonzero(~varying)[:missing]] = 1
    return components
