"""Gaussian elimination of a graph's vertices in (min, +) arithmetic.

Removing v joins each two of its neighbours a and b by a shortcut of length |av| + |vb|, unless
they have a shorter arc. Distances among the vertices that remain do not change. See Carre, "An
algebra for network routing problems" (1971).

The arcs of v are `heads` and `lengths` from `starts[v]` to `stops[v]`, with room up to `ends[v]`.
"""

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels.tiles import Array

REMOVED = 2**31 - 1  # in place of a degree


@inner
def _least(degrees: Array) -> int:
    least = np.int32(REMOVED)
    for v in range(len(degrees)):
        least = min(least, degrees[v])
    v = 0
    while degrees[v] != least:
        v += 1
    return v


@kernel
def eliminate(
    lists: tuple[Array, Array, Array],
    heads: Array,
    lengths: Array,
    used: int,
    degrees: Array,
    removed: Array,
    growth: Array,
    through: Array,
    seen: Array,
) -> tuple[int, int]:
    """Remove vertices of least degree, to fill `removed`, or until the lists run out of space.

    A removed vertex keeps the arcs that it had then, and `growth` gets the change in the number of
    other arcs. Lists that outgrow their room move behind the `used` part of `heads`. `through`
    must be all infinity, and is left so. Returns the count removed and the new `used`.
    """
    starts, stops, ends = lists
    for v in range(len(seen)):
        seen[v] = -1
    visit = 0
    for step in range(len(removed)):
        v = _least(degrees)
        degree, space = stops[v] - starts[v], 0
        own = range(np.uintp(starts[v]), np.uintp(stops[v]))
        for arc in own:
            space += 2 * (degrees[heads[arc]] + degree)
        if used + space > len(heads):
            return step, used
        for arc in own:
            through[heads[arc]] = lengths[arc]
        removed[step], growth[step], degrees[v] = v, -degree, REMOVED
        for arc in own:
            a, to_v, visit = heads[arc], lengths[arc], visit + 1
            start, stop, back = starts[a], stops[a] - 1, np.uintp(0)
            for other in range(np.uintp(start), np.uintp(stop + 1)):
                b = heads[other]
                lengths[other], seen[b] = min(lengths[other], to_v + through[b]), visit
                back = np.uintp(other) if b == v else back
            heads[back], lengths[back], seen[a] = heads[stop], lengths[stop], visit
            if stop + degree > ends[a]:
                for j in range(stop - start):
                    heads[used + j], lengths[used + j] = heads[start + j], lengths[start + j]
                start, stop = used, used + stop - start
                used += 2 * (stop - start + degree)
                starts[a], ends[a] = start, used
            for other in own:  # writes each, and keeps those that are new, to spare a branch
                b = heads[other]
                heads[np.uintp(stop)], lengths[np.uintp(stop)] = b, to_v + lengths[other]
                stop += seen[b] != visit
            growth[step] += stop - start - degrees[a]
            stops[a], degrees[a] = stop, stop - start
        for arc in own:
            through[heads[arc]] = np.inf
    return len(removed), used


@kernel
def number_depth_first(parents: Array, first: int, sizes: Array, numbers: Array) -> None:
    """Number a forest from `first` on, so that each subtree is one run that starts at its root.

    A parent comes before its children, and a root's is negative. `sizes` must be all ones.
    """
    for v in range(len(parents) - 1, -1, -1):
        if parents[v] >= 0:
            sizes[parents[v]] += sizes[v]
    for v in range(len(parents)):  # a numbered vertex's size becomes its next child's number
        if parents[v] < 0:
            numbers[v] = first
            first += sizes[v]
        else:
            numbers[v] = sizes[parents[v]]
            sizes[parents[v]] += sizes[v]
        sizes[v] = numbers[v] + 1
