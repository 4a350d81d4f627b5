"""Block power iteration, with Rayleigh-Ritz projection and Chebyshev acceleration.

Between projections, the block is multiplied by a polynomial in A that is small over the unwanted
part of the spectrum. See Rutishauser, "Simultaneous iteration method for symmetric matrices"
(1970).
"""

import math

import numpy as np

from lowdim.linalg.basis import combine, inner_products, orthonormalize_last
from lowdim.linalg.lanczos import Goal, Krylov, Ritz
from lowdim.linalg.operators import Operator
from lowdim.sources.shard import Array

BOUND_STEPS = 12
_MOST_DEGREE = 100
# The largest eigenvalue may outgrow the least wanted one by this much before it swamps it.
_MOST_GROWTH = math.log(1e6)


def block_power(
    operator: Operator, goal: Goal, start: Array, most_rows: int, random: np.random.Generator
) -> Ritz:
    """The wanted Ritz pairs. `start` has some rows more than are wanted, and is overwritten.

    A cluster wider than the block stalls it, so it may grow to `most_rows`.
    """
    team, k, block, product = operator.team, goal.k, start, np.empty_like(start)
    lowest, highest = _spectrum_bounds(operator, random)
    n_iter, degree, norm, last_worst = BOUND_STEPS, 4, 0.0, np.inf
    while True:
        orthonormalize_last(team, block, len(block), random)
        operator.multiply(block, product)
        n_iter += 1
        values, columns = np.linalg.eigh(inner_products(team, block, product))
        order = goal.order(values)
        values = values[order]
        for rows in (block, product):
            combine(team, columns.T[order], rows, rows)
        residuals = np.array(
            [np.linalg.norm(y - v * x) for v, x, y in zip(values, block, product, strict=True)]
        )
        # A value past a bound shows that the bound was wrong.
        lowest = (values - residuals)[values < lowest].min(initial=lowest)
        highest = (values + residuals)[values > highest].max(initial=highest)
        norm = max(norm, -lowest, highest)
        settled = residuals <= 0.9 * goal.allowed(values, norm)
        if settled[:k].all() or n_iter >= goal.max_iter:
            return Ritz(values[:k], block[:k].copy(), norm, n_iter)

        # Converged vectors are set aside, lest their eigenvalues limit the degree for the rest.
        locked = int(np.argmin(settled))
        degree = min(degree * 3 // 2, _MOST_DEGREE, goal.max_iter - n_iter)
        low, high = _unwanted_interval(values, goal, lowest, highest, degree)
        centre, radius = (high + low) / 2, max((high - low) / 2, goal.floor * norm)
        fastest, slowest = (
            math.acosh(max(abs(v - centre) / radius, 1)) for v in (values[locked], values[k - 1])
        )
        steps = max(min(degree, int(_MOST_GROWTH / max(fastest - slowest, fastest / 2, 1e-9))), 1)
        block[locked:] = _chebyshev(
            operator, block[:locked], block[locked:], product[locked:], centre, radius, steps
        )
        n_iter += steps - 1
        worst = residuals[:k].max()
        if degree == _MOST_DEGREE and worst > last_worst / 3 and len(block) < most_rows:
            extra = min(len(block), most_rows - len(block))
            block = np.vstack([block, random.standard_normal((extra, operator.size))])
            product, worst = np.empty_like(block), np.inf
        last_worst = worst


def _spectrum_bounds(operator: Operator, random: np.random.Generator) -> tuple[float, float]:
    krylov = Krylov(operator, random.standard_normal((1, operator.size)), BOUND_STEPS, random)
    for _ in range(BOUND_STEPS):
        krylov.grow()
    values, _, residuals = krylov.ritz()
    return values[0] - residuals[0], values[-1] + residuals[-1]


def _unwanted_interval(
    values: Array, goal: Goal, lowest: float, highest: float, degree: int
) -> tuple[float, float]:
    """Up to the block's last value, but far enough from the wanted ones for them to grow."""
    share = 1 / (degree + 1) ** 2
    if goal.by_magnitude:
        edge = min(abs(values[-1]), abs(values[goal.k - 1]) * (1 - share))
        return min(max(lowest, -edge), 0), max(min(highest, edge), 0)
    least = values[goal.k - 1]
    return lowest, min(values[-1], least - share * (least - lowest))


def _chebyshev(
    operator: Operator,
    locked: Array,
    block: Array,
    product: Array,
    centre: float,
    radius: float,
    degree: int,
) -> Array:
    """T_degree((A - centre) / radius) times the block, given its `product`, away from `locked`."""
    previous, current = block, (product - centre * block) / radius
    for _ in range(degree - 1):
        operator.multiply(current, product)
        for before, now, image in zip(previous, current, product, strict=True):
            before[...] = (image - centre * now) * (2 / radius) - before
        if len(locked):
            previous -= inner_products(operator.team, locked, previous).T @ locked
        previous, current = current, previous
    return current
