"""Compiled kernels, callable from Python and from users' `@njit`, `prange` and `cfunc` code.

They are serial, release the GIL and do no I/O. Those named `_into`, and those that update moments,
allocate nothing. Only the names listed here are public.
"""

from lowdim.kernels.jacobi import jacobi_eigh, jacobi_eigh_into, jacobi_work_size
from lowdim.kernels.moments import moments_shape
from lowdim.kernels.power import power_iteration, power_iteration_into
from lowdim.kernels.projection import project_rows, project_rows_into
from lowdim.kernels.regression import (
    elastic_net,
    elastic_net_gram,
    elastic_net_gram_into,
    elastic_net_gram_workspace,
    elastic_net_into,
    elastic_net_workspace,
)
from lowdim.kernels.running import (
    moments_count,
    moments_covariance,
    moments_covariance_into,
    moments_create,
    moments_fade,
    moments_mean,
    moments_mean_into,
    moments_merge,
    moments_remove,
    moments_update,
    moments_update_block,
    moments_workspace,
    pca_from_moments,
    pca_from_moments_into,
    pca_work_size,
)

__all__ = [
    "elastic_net",
    "elastic_net_gram",
    "elastic_net_gram_into",
    "elastic_net_gram_workspace",
    "elastic_net_into",
    "elastic_net_workspace",
    "jacobi_eigh",
    "jacobi_eigh_into",
    "jacobi_work_size",
    "moments_count",
    "moments_covariance",
    "moments_covariance_into",
    "moments_create",
    "moments_fade",
    "moments_mean",
    "moments_mean_into",
    "moments_merge",
    "moments_remove",
    "moments_shape",
    "moments_update",
    "moments_update_block",
    "moments_workspace",
    "pca_from_moments",
    "pca_from_moments_into",
    "pca_work_size",
    "power_iteration",
    "power_iteration_into",
    "project_rows",
    "project_rows_into",
]
