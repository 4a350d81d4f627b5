"""Symmetric eigensolvers, and orthogonal projection."""

from lowdim.linalg.jacobi import jacobi_eigh
from lowdim.linalg.projection import project
from lowdim.linalg.top import ConvergenceWarning, power_iteration, top_eigh

__all__ = ["ConvergenceWarning", "jacobi_eigh", "power_iteration", "project", "top_eigh"]
