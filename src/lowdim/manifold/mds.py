"""Classical multidimensional scaling."""

from typing import Any

import numpy as np

from lowdim.kernels import panels
from lowdim.manifold.inputs import checked_count, finite_blocks, unit_for
from lowdim.manifold.triangle import Triangle
from lowdim.passes.sweep import require_memory
from lowdim.passes.threads import Team
from lowdim.sources import Source, as_source
from lowdim.sources.shard import Array, working_dtype

_BLOCK_ROWS = 32
# Distances that were found from inner products keep only half their digits near zero.
_ROUNDING = {"d": 1e-6, "f": 1e-3, "e": 2e-3}


def classical_mds(D: Any, n_components: int = 2) -> Array:
    """Coordinates whose inner products best match those that the distances `D` imply.

    For Euclidean distances these are the points' principal component scores. Each column's largest
    entry is positive. A column is zero if its eigenvalue is not positive, as happens when `D` has
    fewer dimensions or is not Euclidean.

    Parameters
    ----------
    D : array, data frame, path or Source of shape (n, n)
        Distances, not squared: symmetric, not negative, and zero on the diagonal.
    n_components : int

    Returns
    -------
    ndarray of shape (n, n_components)
        float32 where that holds the input exactly, and otherwise float64.
    """
    if isinstance(D, np.ndarray) and D.ndim == 1:
        raise ValueError(
            f"D must be a square matrix of distances, but has shape {D.shape}. If it comes from "
            "pdist, pass scipy.spatial.distance.squareform(D)."
        )
    count, source = checked_count("n_components", n_components), as_source(D, "D")
    n = len(source)
    if source.shape != (n, n):
        raise ValueError(
            f"{source.name} must be a square matrix of distances, but has shape {source.shape}. "
            "To reduce points, use PCA or Isomap."
        )
    if source.is_sparse:
        raise ValueError(
            "D is sparse, so its missing entries could be zero or unknown. Pass D.toarray() for "
            "zeros, or scipy.sparse.csgraph.shortest_path(D, directed=False) for a graph."
        )
    if count > n:
        raise ValueError(f"n_components={count} is more than the {n} point(s) of {source.name}")
    reading = _BLOCK_ROWS * (16 * n + source.row_bytes())
    require_memory(Triangle.memory(n, count) + reading, f"Classical scaling of {n:,} points")
    distances, unit = _read_distances(source)
    with Team() as team:
        coordinates = distances.scale(team, count).coordinates
    return np.ascontiguousarray(coordinates.T * unit, working_dtype(source.dtype))


def _read_distances(source: Source) -> tuple[Triangle, float]:
    """The checked distances, in the unit that is returned with them."""
    n, distances = len(source), Triangle(len(source))
    largest, asymmetry, diagonal = 0.0, (0.0, 0, 0), np.empty(n)
    for first, rows in finite_blocks(source, _BLOCK_ROWS):
        if rows.min() < 0:
            i, j = map(int, np.argwhere(rows < 0)[0])
            place = source.describe(first + i, j)
            raise ValueError(f"found the negative distance {rows[i, j]:g} in {place}")
        largest = max(largest, rows.max())
        diagonal[first : first + len(rows)] = rows.diagonal(first)
        np.fill_diagonal(rows[:, first:], 0)
        asymmetry = max(asymmetry, panels.pack_rows(rows, first, distances.entries))

    rounding = largest * _ROUNDING.get(source.dtype.char, 0)
    if diagonal.max() > rounding:
        i = int(diagonal.argmax())
        raise ValueError(
            f"a point's distance from itself must be 0, but found {diagonal[i]:g} in "
            f"{source.describe(i, i)}. If these are similarities, convert them to distances."
        )
    if asymmetry[0] > rounding:
        raise ValueError(
            f"distances must be symmetric, but {source.describe(*asymmetry[1:])} differs from its "
            f"mirror image by {asymmetry[0]:g}"
        )
    if 1e-30 < largest < 1e30:
        return distances, 1.0
    distances.entries /= unit_for(largest)
    return distances, unit_for(largest)
