"""Take the cheapest route that fits the budget."""

import math
from typing import NamedTuple

import numpy as np

from lowdim._config import config, settings
from lowdim.decomposition import costs
from lowdim.decomposition.gram_route import fit_gram, plan_gram
from lowdim.decomposition.lanczos_plan import block_width, choose_side, first_count, plan_lanczos
from lowdim.decomposition.lanczos_route import TooSlow, fit_lanczos
from lowdim.decomposition.moments_route import Rows, fit_moments, plan_fit
from lowdim.decomposition.request import Request
from lowdim.decomposition.sides import Data, Side
from lowdim.decomposition.spectrum import Spectrum
from lowdim.decomposition.wide import TooMany, fits
from lowdim.passes.missing import fill_errors, filled, has_large_offsets
from lowdim.passes.slabs import find_columns
from lowdim.passes.summary import Moments
from lowdim.passes.sweep import Cost, plan_sweep, sweep
from lowdim.sources.held import Held, hold

_MOMENTS_SOLVERS = ("covariance", "jacobi", "power")
_ALWAYS_COVARIANCE = 128  # columns


class Outcome(NamedTuple):
    spectrum: Spectrum
    solver: str
    n_passes: int
    moments: Moments | None = None  # if more rows can be added to them

    def after(self, n_passes: int) -> "Outcome":
        return self._replace(n_passes=n_passes + self.n_passes)


def fit_data(data: Data, request: Request) -> Outcome:
    """The route is chosen again whenever a fraction proves to need more components than fit."""
    spent = 0
    while True:
        try:
            return _fit(data, request).after(spent)
        except TooMany as found:
            spent, request = spent + found.n_passes, request._replace(fewest=found.count)
        except MemoryError as error:
            if not spent:
                raise
            raise MemoryError(
                f"n_components={request.n_components} takes at least {request.fewest:,} "
                f"components. {error}"
            ) from None


def _fit(data: Data, request: Request) -> Outcome:
    solver = request.solver
    if solver == "auto" and data.source.shape[1] <= _ALWAYS_COVARIANCE:
        solver = "covariance"
    if solver in _MOMENTS_SOLVERS:
        return _by_covariance(data, request, solver)
    side, spent = choose_side(data, request), 0
    best, *others = _ranked(side, request) if solver == "auto" else [costs.Route(0, solver)]
    if best.solver != "covariance" and (held := _held(data, request, best.solver)):
        return _fit_held(data, request, held)
    if best.solver == "lanczos":
        patience = others[0].cost / best.pass_cost if others else math.inf
        try:
            spectrum, n_passes = fit_lanczos(side, request, costs.is_dear(data.source), patience)
            return Outcome(spectrum, "lanczos", n_passes)
        except TooSlow as given_up:
            spent, best = given_up.n_passes, others[0]
    del side
    if best.solver == "covariance":
        return _by_covariance(data, request, "covariance").after(spent)
    spectrum, n_passes = fit_gram(data, request)
    return Outcome(spectrum, "gram", n_passes).after(spent)


def _ranked(side: Side, request: Request) -> list[costs.Route]:
    """The routes that fit, cheapest first. If none fits, the one to refuse."""
    routes = costs.priced_routes(side, request)
    return [route for route in routes if fits(_plan, route.solver, side, request)] or routes[:1]


def _plan(solver: str, side: Side, request: Request) -> None:
    data, k = side.data, first_count(request)
    if solver == "covariance":
        plan_fit(Rows(data.source, data.weights), request)
    elif solver == "gram":
        plan_gram(data, request)
    else:
        plan_lanczos(side, k, block_width(side, k, costs.is_dear(data.source)))


def _held(data: Data, request: Request, solver: str) -> Held | None:
    """Read a small file once, if that leaves room for the route."""
    source, limit = data.source, settings().memory // 3
    if not costs.is_worth_holding(source):
        return None
    with config(memory=settings().memory - limit):
        try:
            _plan(solver, choose_side(data, request), request)
            plan = plan_sweep(source, Cost(0, sparse=source.is_sparse), "Reading the rows")
        except MemoryError:
            return None
    return sweep(source, plan._replace(lanes=1), lambda rows: hold(source, rows, limit), "read")[0]


def _fit_held(data: Data, request: Request, held: Held) -> Outcome:
    with config(memory=settings().memory - held.size):
        try:
            return _fit(data._replace(source=held), request)._replace(n_passes=1)
        except TooMany as found:
            raise TooMany(found.count, n_passes=1) from None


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
