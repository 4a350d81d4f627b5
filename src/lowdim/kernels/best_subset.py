"""The subset of least RSS for each size, by branch and bound over columns to drop.

A node is a model and those of its columns that may still go, in ascending order of the cost
b_j^2 / A_jj of dropping each alone, for the coefficients b and the inverse Gram matrix A. Child j
drops the j-th and frees only the cheaper ones, so the largest subtrees have the worst bounds
(Furnival and Wilson, 1974; Hofmann, Gatu and Kontoghiorghes, 2007). Beyond those papers:

- A node holds only b and the diagonal of A. The one row of A that a child needs comes from the
  root's, less one term for each column dropped on the way, as in a left-looking Cholesky step.
- Each size has its own bound. Dropping d more columns costs at least the d-th least single cost.
- It also costs at least the sum of the d least w_j b_j^2, if diag(1 / w) - A is positive
  semidefinite at the root, since A only shrinks on the way down.
"""

from typing import Any, NamedTuple

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import element, lanes, load, multiply_add, splat, store
from lowdim.kernels.moments import Floats
from lowdim.kernels.tiles import aligned_zeros

# The fields of a frame. A node may still improve on the sizes from SMALLEST to LARGEST.
_FREE, _NEXT, _SMALLEST, _LARGEST, _DROPPED, _LABEL = range(6)
# Every thread walks the nodes above this depth, and takes its share of those at it.
_SHARED_DEPTH = 4
_PADDING = 16


class Tree(NamedTuple):
    """One thread's search. All but the first two have a row for each depth."""

    inverse: Floats
    weights: Floats
    factors: Floats  # the row of A that was eliminated, over the root of its pivot
    diagonals: Floats
    coefs: Floats
    costs: Floats  # ascending
    orders: Any  # the free columns, in the order of `costs`
    frames: Any
    rss: Floats
    scratch: Floats


def new_tree(inverse: Floats, weights: Floats, coef: Floats, rss: float, largest: int) -> Tree:
    """The root of a search for subsets of up to `largest` columns."""
    m = len(coef)
    width = -(-m // _PADDING) * _PADDING
    padded, factors, diagonals, coefs, costs = aligned_zeros(
        5 * (m + 1) * width, np.float64
    ).reshape(5, m + 1, width)
    padded[:m, :m], diagonals[0], coefs[0, :m] = inverse, 1.0, coef
    diagonals[0, :m] = inverse.diagonal()
    orders, frames = np.zeros((m + 1, m), np.intp), np.zeros((m + 1, 6), np.intp)
    single = coef**2 / inverse.diagonal()
    orders[0] = np.argsort(single, kind="stable")
    costs[0, :m] = single[orders[0]]
    frames[0, _FREE], frames[0, _LARGEST] = m, largest
    totals, scratch = np.full(m + 1, rss), np.zeros((3, width))
    return Tree(padded, weights, factors, diagonals, coefs, costs, orders, frames, totals, scratch)


@inner
def _eliminate(tree: Tree, depth: int, column: int) -> None:
    """Find the next depth's coefficients and diagonal, and its costs by column in the scratch."""
    inverse, factors, diagonals, coefs = tree.inverse, tree.factors, tree.diagonals, tree.coefs
    scale = 1 / np.sqrt(diagonals[depth, column])
    pull, step = coefs[depth, column] * scale, lanes(inverse)
    for start in range(0, inverse.shape[1], 2 * step):
        low = high = splat(0, inverse)
        for above in range(depth):
            factor = element(factors, (above, column))
            low = multiply_add(load(factors, (above, start), inverse), factor, low)
            high = multiply_add(load(factors, (above, start + step), inverse), factor, high)
        for j, taken in ((start, low), (start + step, high)):
            row = (load(inverse, (column, j), inverse) - taken) * scale
            diagonal = load(diagonals, (depth, j), inverse) - row * row
            coef = load(coefs, (depth, j), inverse) - row * pull
            store(factors, (depth, j), row)
            store(diagonals, (depth + 1, j), diagonal)
            store(coefs, (depth + 1, j), coef)
            store(tree.scratch, (0, j), coef * coef / diagonal)


@inner
def _order_columns(tree: Tree, depth: int, free: int) -> None:
    """Sort a new node's free columns by insertion, since its parent's order is nearly right."""
    costs, order, inherited = tree.costs[depth], tree.orders[depth], tree.orders[depth - 1]
    for i in range(free):
        column, place = inherited[i], i
        cost = tree.scratch[0, column]
        while place > 0 and costs[place - 1] > cost:
            costs[place], order[place] = costs[place - 1], order[place - 1]
            place -= 1
        costs[place], order[place] = cost, column


@inner
def _narrow_sizes(tree: Tree, depth: int, free: int, records: Floats) -> bool:
    """Find the range of sizes that a new node may improve on. False if there are none."""
    frames, terms, size = tree.frames, tree.scratch[1], len(tree.weights) - depth
    for i in range(free):
        column, place = tree.orders[depth, i], i
        term = tree.weights[column] * tree.coefs[depth, column] ** 2
        while place > 0 and terms[place - 1] > term:
            terms[place] = terms[place - 1]
            place -= 1
        terms[place] = term
    smallest, largest, total = size, -1, 0.0
    for i in range(min(free, size - frames[depth - 1, _SMALLEST])):
        total += terms[i]
        kept, bound = size - 1 - i, tree.rss[depth] + max(total, tree.costs[depth, i])
        if (kept <= frames[depth - 1, _LARGEST]) & (bound < records[kept]):
            smallest, largest = kept, max(largest, kept)
    frames[depth, _SMALLEST], frames[depth, _LARGEST] = smallest, largest
    frames[depth, _FREE], frames[depth, _NEXT] = free, size - 1 - largest
    return largest >= 0


@inner
def _set_ceilings(records: Floats, ceilings: Floats) -> None:
    """For each size, the worst record at that size or above, bar the full model's."""
    worst = -np.inf
    for size in range(len(records) - 2, -1, -1):
        worst = max(worst, records[size])
        ceilings[size] = worst


@kernel
def search(
    tree: Tree,
    depth: int,
    records: Floats,
    winners: Any,
    tie: Any,
    share: Any,
    most_nodes: int,
) -> tuple[int, int]:
    """Go on from `depth`, which is 0 at the start, for at most `most_nodes` nodes.

    A subset whose RSS is under `records[size]` is written as a mask to `winners[size]`, and the
    record falls to its RSS less a tie, given as (relative, absolute). `share` is (this thread,
    all threads). Returns the depth to go on from, or -1 at the end, and the nodes built.
    """
    frames, m, ceilings, nodes = tree.frames, len(tree.weights), tree.scratch[2], 0
    _set_ceilings(records, ceilings)
    while depth >= 0 and nodes < most_nodes:
        size, j = m - depth - 1, frames[depth, _NEXT]
        rss, smallest = 0.0, frames[depth, _SMALLEST]
        while j < frames[depth, _FREE]:
            rss = tree.rss[depth] + tree.costs[depth, j]
            if rss < ceilings[max(size - j, smallest)]:
                break
            j += 1
        if j >= frames[depth, _FREE]:
            depth -= 1
            continue
        column = tree.orders[depth, j]
        frames[depth, _NEXT], frames[depth, _DROPPED] = j + 1, column
        if rss < records[size]:
            records[size] = rss - (tie[0] * rss + tie[1])
            for c in range(m):
                winners[size, c] = True
            for above in range(depth + 1):
                winners[size, frames[above, _DROPPED]] = False
            _set_ceilings(records, ceilings)
        if j == 0 or size <= smallest:
            continue
        if depth < _SHARED_DEPTH:
            label = (frames[depth, _LABEL] + column + 1) * 48271 % 2147483647
            frames[depth + 1, _LABEL] = label
            if depth + 1 == _SHARED_DEPTH and (label >> 8) % share[1] != share[0]:
                continue
        nodes += 1
        tree.rss[depth + 1] = rss
        _eliminate(tree, depth, column)
        _order_columns(tree, depth + 1, j)
        if _narrow_sizes(tree, depth + 1, j, records):
            depth += 1
    return depth, nodes
