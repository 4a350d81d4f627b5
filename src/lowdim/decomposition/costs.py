"""What each route of PCA is likely to cost. `benchmarks/routes.py` checks the ranking."""

import math
from typing import NamedTuple

from lowdim._config import settings
from lowdim.decomposition.lanczos_plan import block_width, first_count
from lowdim.decomposition.request import Request
from lowdim.decomposition.sides import ByRows, Data, Side
from lowdim.decomposition.wide import first_precision
from lowdim.passes.cluster import runs_on_dask
from lowdim.passes.moments import is_thinly_filled
from lowdim.sources import Source
from lowdim.sources.held import Held, held_bytes

# Costs are in nanoseconds on one thread. Only their ratios matter.
_MULTIPLY_ADD = 0.002  # for each byte of the precision
_VISIT = 0.03  # a byte in memory
_READ = 1.5  # a byte in a file
_USUAL_PASSES = 7


class Route(NamedTuple):
    cost: float
    solver: str
    pass_cost: float = math.inf  # of one step, if it iterates


def priced_routes(side: Side, request: Request) -> list[Route]:
    """The routes that suit the shape, cheapest first. `side` is the one for Lanczos."""
    data, k = side.data, first_count(request)
    n, p = data.source.shape
    routes = [Route(_covariance_cost(data, request), "covariance")]
    if n < p:
        routes.append(Route(_gram_cost(data, request), "gram"))
    if 4 * k <= min(n, p):
        width = block_width(side, k, is_dear(data.source))
        passes, each = _USUAL_PASSES + 3 * k / width, _pass_cost(side, k, width)
        passes *= 3 if isinstance(request.n_components, float) else 1
        routes.append(Route(passes * each, "lanczos", each))
    return sorted(routes)


def is_worth_holding(source: Source) -> bool:
    is_at_hand = isinstance(source, Held) or source.in_memory
    is_small = 3 * held_bytes(source) <= settings().memory
    return is_small and not is_at_hand and not runs_on_dask(source)


def is_dear(source: Source) -> bool:
    """Whether each pass will have to read it from storage."""
    return not (source.in_memory or isinstance(source, Held) or is_worth_holding(source))


def _read_cost(source: Source) -> float:
    size = source.entries() * (source.dtype.itemsize + 4 * source.is_sparse)
    return size * (_READ if is_dear(source) else _VISIT)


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


def _pass_cost(side: Side, k: int, width: int) -> float:
    """Of one step of Lanczos."""
    source = side.data.source
    if source.is_sparse:
        products = source.entries() * width * (0.2 if side.size < 10_000 else 0.4)
    else:
        products = source.entries() * (2 * width * _MULTIPLY_ADD + 0.05) * side.dtype.itemsize
        products += source.entries() * 1.5 * (isinstance(side, ByRows) and source.by_columns)
    basis = side.size * width * (30 + 0.3 * (k + 4 * width)) + 1e6 + 300 * (k + 4 * width) ** 2
    return products + _read_cost(source) + basis
