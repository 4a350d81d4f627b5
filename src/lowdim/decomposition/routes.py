"""Choose the cheapest route that fits the budget, and take it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lowdim._config import config, settings
from lowdim.decomposition.gram_route import fit_gram, plan_gram
from lowdim.decomposition.lanczos_route import (
    TooSlow,
    block_width,
    choose_side,
    first_count,
    fit_lanczos,
    plan_lanczos,
)
from lowdim.decomposition.moments_route import Rows, fit_moments, plan_fit
from lowdim.decomposition.request import Request
from lowdim.decomposition.sides import ByRows, Data
from lowdim.decomposition.spectrum import Spectrum
from lowdim.decomposition.wide import first_precision
from lowdim.passes.cluster import runs_on_dask
from lowdim.passes.missing import fill_errors, filled, has_large_offsets
from lowdim.passes.moments import is_thinly_filled
from lowdim.passes.slabs import find_columns
from lowdim.passes.summary import Moments
from lowdim.passes.sweep import Cost, plan_sweep, sweep
from lowdim.sources import Source
from lowdim.sources.held import Held, held_bytes, hold

MOMENTS_SOLVERS = ("covariance", "jacobi", "power")
_ALWAYS_COVARIANCE = 128  # columns

# Costs are in nanoseconds on one thread. Only their ratios matter.
_MULTIPLY_ADD = 0.002  # for each byte of the precision
_VISIT = 0.03  # a byte in memory
_READ = 1.5  # a byte in a file
_USUAL_PASSES = 7


class Outcome(NamedTuple):
    spectrum: Spectrum
    solver: str
    n_passes: int
    moments: Moments | None = None  # if more rows can be added to them


def fit_data(data: Data, request: Request) -> Outcome:
    solver = request.solver
    if solver == "auto" and data.source.shape[1] <= _ALWAYS_COVARIANCE:
        solver = "covariance"
    if solver in MOMENTS_SOLVERS:
        return _by_covariance(data, request, solver)
    ranked = _ranked(data, request) if solver == "auto" else [(0.0, solver)]
    may_hold = ranked[0][1] != "covariance" and _is_worth_holding(data.source)
    if may_hold and (held := _held(data, request, ranked[0][1])):
        with config(memory=settings().memory - held.size):
            return fit_data(data._replace(source=held), request)._replace(n_passes=1)
    spent = 0
    if ranked[0][1] == "lanczos":
        patience = ranked[1][0] / _pass_cost(data, request) if len(ranked) > 1 else math.inf
        try:
            side = choose_side(data, request)
            spectrum, n_passes = fit_lanczos(side, request, _is_dear(data.source), patience)
            return Outcome(spectrum, "lanczos", n_passes)
        except TooSlow as given_up:
            spent, ranked = given_up.n_passes, ranked[1:]
        del side
    if ranked[0][1] == "covariance":
        outcome = _by_covariance(data, request, "covariance")
        return outcome._replace(n_passes=outcome.n_passes + spent)
    spectrum, n_passes = fit_gram(data, request)
    return Outcome(spectrum, "gram", n_passes + spent)


def _by_covariance(data: Data, request: Request, solver: str) -> Outcome:
    rows = Rows(data.source, data.weights)
    if data.code is None:
        moments, spectrum, n_passes = fit_moments(rows, request)
        return Outcome(spectrum, solver, n_passes, moments)
    plan_fit(rows, request)
    columns = find_columns(data.source, data.weights, data.code)
    exact, n_passes = has_large_offsets(columns), 1
    while True:
        source = filled(data.source, columns.mean, data.code, exact)
        spectrum, passes = fit_moments(rows._replace(source=source), request)[1:]
        n_passes += passes
        # Means that were rounded to float32 move each deviation by at most this.
        errors = fill_errors(columns, data.weight, source.dtype) / spectrum.scale
        slips = abs(spectrum.components) @ errors / math.sqrt(data.divisor)
        if exact or (2 * slips <= request.tol * np.sqrt(spectrum.variances)).all():
            return Outcome(spectrum, solver, n_passes)
        exact = True
        del spectrum


def _is_worth_holding(source: Source) -> bool:
    is_at_hand = isinstance(source, Held) or source.in_memory
    is_small = 3 * held_bytes(source) <= settings().memory
    return is_small and not is_at_hand and not runs_on_dask(source)


def _is_dear(source: Source) -> bool:
    return not (source.in_memory or isinstance(source, Held) or _is_worth_holding(source))


def _held(data: Data, request: Request, solver: str) -> Held | None:
    """Read a small file once, if that leaves room for the route."""
    source, limit = data.source, settings().memory // 3
    with config(memory=settings().memory - limit):
        if not _fits(_PLANS[solver], data, request):
            return None
        plan = plan_sweep(source, Cost(0, sparse=source.is_sparse), "Reading the rows")
    return sweep(source, plan._replace(lanes=1), lambda rows: hold(source, rows, limit), "read")[0]


def _plan_lanczos(data: Data, request: Request) -> None:
    side, k = choose_side(data, request), first_count(request)
    plan_lanczos(side, k, block_width(side, k, _is_dear(data.source)))


_PLANS: dict[str, Callable[[Data, Request], object]] = {
    "covariance": lambda data, request: plan_fit(Rows(data.source, data.weights), request),
    "gram": plan_gram,
    "lanczos": _plan_lanczos,
}


def _fits(plan: Callable[[Data, Request], object], data: Data, request: Request) -> bool:
    try:
        plan(data, request)
    except MemoryError:
        return False
    return True


def _ranked(data: Data, request: Request) -> list[tuple[float, str]]:
    """The routes that fit with their costs, cheapest first. If none fits, the one to refuse."""
    n, p = data.source.shape
    costs = [(_covariance_cost(data, request), "covariance")]
    if n < p:
        costs.append((_gram_cost(data, request), "gram"))
    k = first_count(request)
    if 4 * k <= min(n, p):
        width = block_width(choose_side(data, request), k, _is_dear(data.source))
        passes = _USUAL_PASSES + 3 * k / width
        passes *= 3 if isinstance(request.n_components, float) else 1
        costs.append((passes * _pass_cost(data, request), "lanczos"))
    costs.sort()
    return [cost for cost in costs if _fits(_PLANS[cost[1]], data, request)] or costs[:1]


def _read_cost(source: Source) -> float:
    size = source.entries() * (source.dtype.itemsize + 4 * source.is_sparse)
    return size * (_READ if _is_dear(source) else _VISIT)


def _solve_cost(size: int, request: Request) -> float:
    """From moments to components, as if on all threads."""
    k = request.limit if isinstance(request.n_components, int) else size
    solving = min(0.09 * size, 12 + 0.9 * k if size >= 300 + 7 * k else math.inf)
    return size**2 * (20 + solving) * settings().thread_count() + 4e5


def _covariance_cost(data: Data, request: Request) -> float:
    source = data.source
    n, p = source.shape
    if is_thinly_filled(source):
        products = source.entries() * (15 + 0.55 * source.entries() / n)
    else:
        is_exact = source.dtype.itemsize == 1 and data.code is None and not data.weights.given
        size = 1.3 if is_exact else first_precision(data, request).itemsize
        products = n * p * p / 2 * _MULTIPLY_ADD * size
    passes = 1 if data.code is None else 2
    return products + passes * _read_cost(source) + _solve_cost(p, request)


def _gram_cost(data: Data, request: Request) -> float:
    source, size = data.source, first_precision(data, request).itemsize
    n, p = source.shape
    products = n * p * (_MULTIPLY_ADD * size * (n / 2 + request.limit) + 0.25 * size)
    passes = 2 if source.slices_columns else 2 + 8 * n * p * size / settings().memory
    return products + passes * _read_cost(source) + _solve_cost(n, request)


def _pass_cost(data: Data, request: Request) -> float:
    """Of one step of Lanczos."""
    source, side, k = data.source, choose_side(data, request), first_count(request)
    width = block_width(side, k, _is_dear(source))
    if source.is_sparse:
        products = source.entries() * width * (0.2 if side.size < 10_000 else 0.4)
    else:
        products = source.entries() * (2 * width * _MULTIPLY_ADD + 0.05) * side.dtype.itemsize
        products += source.entries() * 1.5 * (isinstance(side, ByRows) and source.by_columns)
    basis = side.size * width * (30 + 0.3 * (k + 4 * width)) + 1e6 + 300 * (k + 4 * width) ** 2
    return products + _read_cost(source) + basis
