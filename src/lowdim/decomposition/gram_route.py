"""PCA of data with few rows, through the matrix MM' of the products of its centred rows.

That is the scatter about the origin of the transposed data, so the moments route finds its
eigenvectors u, in whatever arithmetic they need. One more pass turns them into components M'u.
"""

from typing import Any

import numpy as np

from lowdim.decomposition.moments_route import Rows, fit_moments, plan_fit
from lowdim.decomposition.request import Request
from lowdim.decomposition.sides import ByColumns, Data, Slabs
from lowdim.decomposition.spectrum import Spectrum
from lowdim.decomposition.wide import Pairs, TooMany, finish, first_precision, fits
from lowdim.passes.affine import FLOAT64
from lowdim.passes.slabs import spilled_if_reread
from lowdim.passes.sweep import NotRepresentable, Plan
from lowdim.passes.threads import blas_threads
from lowdim.sources import Source
from lowdim.sources.shard import Array
from lowdim.sources.spilled import Spilled
from lowdim.sources.transposed import Transposed


def plan_gram(data: Data, request: Request) -> None:
    """Refuse the route if it cannot fit the budget."""
    plan_fit(_transposed(data, FLOAT64), request)
    _components_plan(data, request)


def fit_gram(data: Data, request: Request) -> tuple[Spectrum, int]:
    """Returns the spectrum and the number of passes."""
    plan_gram(data, request)
    dtype = first_precision(data, request)
    if not data.source.slices_columns:
        reads = _reads(data.source, plan_fit(_transposed(data, dtype), request))
        reads += _reads(data.source, _components_plan(data, request))
        data = data._replace(source=spilled_if_reread(data.source, reads))
    try:
        return _fit(data, request, dtype)
    except NotRepresentable:
        if dtype == FLOAT64:
            raise
        return _fit(data, request, FLOAT64)


def _components_plan(data: Data, request: Request) -> Plan:
    count = request.fewest if isinstance(request.n_components, float) else request.limit
    return ByColumns(data, FLOAT64).components_plan(count)


def _reads(source: Source, plan: Plan) -> int:
    """How often a pass over slabs reads `source`. Some give their columns only in whole rows."""
    if source.slices_columns or isinstance(source, Spilled):
        return 1
    return -(-source.shape[1] // plan.block_rows)


def _transposed(data: Data, dtype: np.dtype[Any]) -> Rows:
    slabs = Slabs(data)

    def prepare(first: int, slab: Array) -> Array:
        return slabs.centred(slab, slabs.columns(first, slab), dtype)

    return Rows(Source([Transposed(data.source, prepare, dtype)]), centred=False)


def _fit(data: Data, request: Request, dtype: np.dtype[Any]) -> tuple[Spectrum, int]:
    side, rows, p = ByColumns(data, dtype), _transposed(data, dtype), data.source.shape[1]
    rank = max(min(data.rows - 1, p), 1)
    asked = request.n_components
    asked = asked if isinstance(asked, float) else min(request.limit, rank)
    inner = request._replace(
        n_components=asked, standardize=False, rows=rank + 1, most=rank, ddof=0
    )
    found, n_passes = fit_moments(rows, inner)[1:]
    n_passes = n_passes * _reads(data.source, plan_fit(rows, inner))
    n_passes += isinstance(data.source, Spilled)
    unit = p * side.mean_weight / data.divisor
    errors = found.errors * unit
    vectors = found.components
    if not isinstance(asked, float):  # room for the null components, to spare a copy
        vectors = np.pad(vectors, ((0, request.limit - asked), (0, 0)))
    elif not fits(side.components_plan, len(vectors)):
        raise TooMany(len(vectors), n_passes)
    n_passes += _reads(data.source, side.components_plan(len(vectors)))
    with blas_threads(1):
        components = side.components(vectors)
    pairs = Pairs(found.variances * unit, components, errors, errors)
    return finish(pairs, side.columns, data.divisor, request, dtype), n_passes
