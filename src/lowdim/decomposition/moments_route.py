"""PCA through the scatter matrix, in the cheapest arithmetic that meets the accuracy guarantee.

A scatter matrix squares the condition number, so there are four levels: 16-bit integer products,
float32 products, float64 products, and float64 products of rows turned into an approximate
eigenbasis, where the matrix is nearly diagonal and its rounding errors are relative to each
variance. A sample chooses the level. The full pass then checks its own error, and is redone a level
higher if need be.
"""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.linalg

from lowdim.decomposition.request import EPSILON, Request
from lowdim.decomposition.spectrum import (
    Rotated,
    Spectrum,
    cholesky_factor,
    factor_eigenpairs,
    solve,
)
from lowdim.kernels._cpu import INTEGER_PRODUCTS
from lowdim.kernels.moments import ROUNDING, uncentre
from lowdim.kernels.spectrum import are_within
from lowdim.kernels.tile_sweeps import rounded_error, single_error
from lowdim.linalg import ConvergenceWarning
from lowdim.passes.affine import FLOAT32, FLOAT64, AffineMap, working_dtype
from lowdim.passes.moments import (
    NARROW_COLUMNS,
    Method,
    fold_blocks,
    gather_moments,
    instant_moments,
    is_thinly_filled,
    moments_bytes,
    plan_moments,
)
from lowdim.passes.summary import Moments
from lowdim.passes.sweep import NotRepresentable, Plan
from lowdim.passes.threads import solver_threads
from lowdim.passes.weights import ONES, Weights
from lowdim.sources import Source
from lowdim.sources.shard import Array

_ROUNDED, _SINGLE, _DOUBLE = range(3)
_MOST_PASSES = 4
_SAMPLE_PIECES = 32
# Measured peaks of the costliest solves, in p x p matrices: an SVD, and one after a rotated pass.
_SOLVE_MATRICES, _ROTATED_SOLVE_MATRICES = 7, 11
_BLAS_BYTES_A_COLUMN = 10_000


class Fit(NamedTuple):
    moments: Moments
    spectrum: Spectrum
    n_passes: int


class Rows(NamedTuple):
    source: Source
    weights: Weights = ONES
    centred: bool = True  # False for the scatter about the origin


class _Basis(NamedTuple):
    centre: Array
    inverse: Array
    rotation: AffineMap


def solve_memory(n_features: int, may_rotate: bool) -> int:
    matrices = _ROTATED_SOLVE_MATRICES if may_rotate else _SOLVE_MATRICES
    return matrices * moments_bytes(n_features) + _BLAS_BYTES_A_COLUMN * n_features


def _may_rotate(request: Request) -> bool:
    return not request.narrow or request.tol < 1e-5


def plan_fit(
    rows: Rows, request: Request, level: int = _DOUBLE, basis: _Basis | None = None
) -> Plan:
    """Leave room for the solve, since it can reuse only what the calling thread frees."""
    p = rows.source.shape[1]
    solve_bytes = solve_memory(p, _may_rotate(request))
    method = _method(rows, level, basis)
    return plan_moments(rows.source, method, solve_bytes - 2 * moments_bytes(p))


def _method(rows: Rows, level: int, basis: _Basis | None) -> Method:
    return Method(
        single=level < _DOUBLE,
        rounded=level == _ROUNDED,
        rotation=basis and basis.rotation,
        weighted=rows.weights.given,
        sparse=not basis and is_thinly_filled(rows.source),
    )


def fit_moments(rows: Rows, request: Request) -> Fit:
    plan_fit(rows, request)
    with solver_threads(rows.source.shape[1]):
        level, basis = _choose_level(rows, request)
        n_passes, most_passes = 0, _MOST_PASSES + (level == _ROUNDED)
        while True:
            n_passes += 1
            try:
                moments, rotated = _gather(rows, request, level, basis)
            except NotRepresentable:
                if level == _DOUBLE:
                    raise
                level = _DOUBLE
                continue
            basis = None
            fit = Fit(moments, solve(moments, request, rotated), n_passes)
            if is_accurate(fit.spectrum, request, strict=level < _DOUBLE):
                return fit
            if n_passes == most_passes:
                worst = fit.spectrum.errors.max()
                message = f"PCA missed tol={request.tol:g}: variances may be off by {worst:.1e}"
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
                return fit
            del fit  # the budget has no room for two passes' matrices
            if level < _DOUBLE:
                level += 1
            else:
                basis = _eigenbasis(moments, rotated)
            del moments, rotated


def is_accurate(spectrum: Spectrum, request: Request, strict: bool) -> bool:
    """Whether each variance is within `tol` or, unless `strict`, as good as an SVD makes it."""
    variances, slack = spectrum.variances, max(8, len(spectrum.mean) ** 0.5)
    if are_within(spectrum.errors, variances, request.tol):
        return True
    allowed = request.allowed_errors(variances, variances[0], slack)
    return not strict and bool((spectrum.errors <= allowed).all())


def fit_instantly(X: Array, request: Request) -> Fit | None:
    """For an array that `is_instant`. None if it needs the checks or the passes of a full fit."""
    if (moments := instant_moments(X)) is None:
        return None
    with solver_threads(X.shape[1]):
        spectrum = solve(moments, request)
    return Fit(moments, spectrum, 1) if is_accurate(spectrum, request, strict=False) else None


def _choose_level(rows: Rows, request: Request) -> tuple[int, _Basis | None]:
    """The arithmetic of the products, and the basis to turn the rows into, if any."""
    source = rows.source
    n, p = source.shape
    is_exact = source.dtype.itemsize == 1 and not rows.weights.given and not _may_rotate(request)
    if is_exact or is_thinly_filled(source):
        return _DOUBLE, None
    # Narrow data is bound by memory, and small jobs are instant, in either precision.
    is_large = p > (NARROW_COLUMNS if source.by_columns else 16) and n * p * p > 2e7
    single = working_dtype(source.dtype) == FLOAT32 and request.tol > 1e-8 and is_large
    if not single and not _may_rotate(request):
        return _DOUBLE, None
    may_round = single and _may_round(rows, request)
    if n < max((100 if may_round else 1000) * p, 50_000) or not rows.centred:
        # A sample would cost too much beside the pass. Few leading components are rarely small.
        asked = request.n_components or p
        is_few = isinstance(asked, float) or asked <= p // 2
        return _SINGLE if single and is_few else _DOUBLE, None

    method, piece = Method(single=may_round), max(4 * p, 1024) // _SAMPLE_PIECES
    piece = min(piece, plan_moments(source, method).block_rows)
    try:
        blocks = source.sample(piece, _SAMPLE_PIECES)
        sample = fold_blocks(source, blocks, method, piece, rows.weights)
    except NotRepresentable:
        return _DOUBLE, None
    if sample.count <= p or not sample.weight:
        return _DOUBLE, None
    spectrum = solve(sample, request._replace(ddof=0))
    if single:
        typical = spectrum.components**2 @ (sample.diagonal() / spectrum.scale**2) / sample.weight
        spread, allowed = _margin(p) * typical, request.tol * spectrum.variances
        if may_round and (spread * rounded_error(n) <= allowed).all():
            return _ROUNDED, None
        return _SINGLE if (spread * single_error(n) <= allowed).all() else _DOUBLE, None
    if is_accurate(spectrum._replace(errors=2 * spectrum.errors), request, strict=False):
        return _DOUBLE, None
    return _DOUBLE, _eigenbasis(sample, None)


def _margin(n_features: int) -> float:
    """Twice what `solve` will make of an entry's usual error, for a sample is a rough guide."""
    return 2 * 3 * n_features**0.5


def _may_round(rows: Rows, request: Request) -> bool:
    """Whether 16-bit products would be faster, and enough if the components stood well out."""
    (n, p), asked = rows.source.shape, request.n_components
    if not INTEGER_PRODUCTS or rows.weights.given or rows.source.dtype.itemsize == 1 or p < 96:
        return False
    # The last of k variances is at most 1/k of the total, and seldom over a quarter of that.
    return isinstance(asked, int) and _margin(p) * rounded_error(n) < request.tol * p / asked / 4


def _eigenbasis(moments: Moments, rotated: Rotated | None) -> _Basis:
    """The eigenbasis of the correlation matrix. Constant columns keep their own axes."""
    p = moments.n_features
    deviations = np.sqrt(moments.diagonal() / moments.weight)
    varying = deviations > 0
    deviations[~varying] = 1
    if rotated:
        vectors = factor_eigenpairs((rotated.factor / deviations)[:, varying])[1].T
    else:
        matrix = moments.scatter() / deviations / deviations[:, None]
        vectors = scipy.linalg.eigh(matrix[np.ix_(varying, varying)].T, driver="evd")[1]
    turn = np.eye(p)
    turn[np.ix_(varying, varying)] = vectors
    centre = moments.mean()
    rotation = AffineMap(centre, turn / deviations[:, None], np.zeros(p), FLOAT64)
    return _Basis(centre, turn.T * deviations, rotation)


def _gather(
    rows: Rows, request: Request, level: int, basis: _Basis | None
) -> tuple[Moments, Rotated | None]:
    plan = plan_fit(rows, request, level, basis)
    moments = gather_moments(rows.source, _method(rows, level, basis), plan, rows.weights)
    if level < _DOUBLE:
        moments.check_underflow()
    if not rows.centred:
        uncentre(moments.array)
        # What that adds is exact only until the matrix is read out in float64.
        moments.array[ROUNDING, : moments.n_features] += EPSILON * moments.diagonal()
    if not basis:
        return moments, None
    factor = cholesky_factor(moments.scatter()) @ basis.inverse
    offset = moments.mean() @ basis.inverse
    original = Moments.from_scatter(moments, basis.centre, offset, factor.T @ factor)
    return original, Rotated(factor, basis.inverse, moments.rounding())
