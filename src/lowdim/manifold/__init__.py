"""Coordinates from distances: classical scaling, and Isomap."""

from lowdim.manifold.isomap import Isomap
from lowdim.manifold.mds import classical_mds

__all__ = ["Isomap", "classical_mds"]
