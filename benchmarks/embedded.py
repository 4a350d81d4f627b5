"""asv benchmarks of `lowdim.kernels`, called from compiled loops.

The loops are not cached, since Numba would keep the kernels of an earlier commit inside them.
Their memory is what one call allocates, so a kernel that fills buffers should show next to none.
"""

import numba
import numpy as np

from lowdim import kernels

from .measures import error, memory_of, scaled, unit
from .workloads import (
    ar_regression,
    array_error,
    batch_error,
    eigen_error,
    factor_data,
    largest_gap,
    reference_variances,
    relative_error,
    symmetric_batch,
    with_eigenvalues,
)


@numba.njit
def _solve_each(A, values, vectors, work):
    for i in range(len(A)):
        kernels.jacobi_eigh_into(A[i], values[i], vectors[i], work)


@numba.njit
def _slide(X, window, moments, variances, components, work, scores, mean):
    kernels.moments_update(moments, X[:window])
    for t in range(window, len(X)):
        kernels.moments_update(moments, X[t])
        kernels.moments_remove(moments, X[t - window])
        kernels.pca_from_moments_into(moments, variances, components, work, False)
        kernels.moments_mean_into(moments, mean)
        kernels.project_rows_into(X[t], mean, components, scores)


class Jacobi:
    params = ([3, 8],)
    param_names = ("d",)

    def setup(self, d):
        self.A = symmetric_batch(scaled(500_000 // d**2), d)
        self.out = np.empty(self.A.shape[:2]), np.empty_like(self.A)
        self.work = np.empty(kernels.jacobi_work_size(d))
        self.time_loop(d)

    def time_loop(self, d):
        _solve_each(self.A, *self.out, self.work)

    track_memory = memory_of(time_loop)

    @error
    def track_error(self, d):
        return batch_error(self.A, *self.out)


class RollingPCA:
    def setup(self):
        self.X, self.window = factor_data(scaled(20_000), 8), 100
        self.moments, self.work = kernels.moments_create(8), np.empty(kernels.pca_work_size(8))
        self.variances, self.components = np.empty(2), np.empty((2, 8))
        self.scores, self.mean = np.empty(2), np.empty(8)
        self.time_loop()

    def time_loop(self):
        self.moments.fill(0.0)
        buffers = self.variances, self.components, self.work, self.scores, self.mean
        _slide(self.X, self.window, self.moments, *buffers)

    track_memory = memory_of(time_loop)

    @error
    def track_error(self):
        last = self.X[-self.window :]
        return max(
            relative_error(self.variances, reference_variances(last)),
            array_error(self.scores, self.components @ (last[-1] - last.mean(axis=0))),
        )


class MomentsOfBlock:
    def setup(self):
        self.X = factor_data(scaled(200_000), 16)
        self.moments, self.workspace = kernels.moments_create(16), kernels.moments_workspace(16)
        self.time_update()

    def time_update(self):
        self.moments.fill(0.0)
        kernels.moments_update_block(self.moments, self.X, self.workspace)

    track_memory = memory_of(time_update)

    @error
    def track_error(self):
        return array_error(kernels.moments_covariance(self.moments), np.cov(self.X.T))


class PowerIteration:
    def setup(self):
        self.A = with_eigenvalues(0.95 ** np.arange(64))
        self.value, self.vector, _, self.n_iter, _ = kernels.power_iteration(self.A)

    def time_pair(self):
        kernels.power_iteration(self.A)

    track_memory = memory_of(time_pair)

    @unit("iterations")
    def track_iterations(self):
        return self.n_iter

    @error
    def track_residual(self):
        return eigen_error(self.A, self.value, self.vector[:, None])


class ElasticNet:
    params = (["rows", "gram"],)
    param_names = ("input",)
    alpha = 0.02

    def setup(self, source):
        X, y = self.X, self.y = ar_regression(scaled(2000), 100, 0.6, 10)
        if source == "rows":
            self.solve, self.data = kernels.elastic_net, (X, y)
        else:
            self.solve = kernels.elastic_net_gram
            self.data = X.T @ X / len(y), X.T @ y / len(y), y @ y / len(y)
        self.coef, _, self.n_iter, _ = self.solve(*self.data, self.alpha)

    def time_fit(self, source):
        self.solve(*self.data, self.alpha)

    track_memory = memory_of(time_fit)

    @unit("iterations")
    def track_iterations(self, source):
        return self.n_iter

    @error
    def track_gap(self, source):
        return largest_gap(self.X, self.y, np.array([self.alpha]), self.coef[:, None])
