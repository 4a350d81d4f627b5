"""asv benchmarks of `lowdim.linalg`."""

import numpy as np

from lowdim import linalg

from .measures import error, memory_of, scaled, scaled_shape, unit
from .workloads import (
    array_error,
    batch_error,
    eigen_error,
    factor_data,
    graph,
    symmetric_batch,
    with_eigenvalues,
)


def _matrix(kind):
    if kind == "sparse":
        return graph(scaled(50_000), "power-law")
    return with_eigenvalues(np.arange(1, scaled_shape(2000)[0] + 1) ** -0.5)


class Jacobi:
    params = ([3, 8, 16, 32], ["float32", "float64"])
    param_names = ("d", "dtype")

    def setup(self, d, dtype):
        self.A = symmetric_batch(scaled(2_000_000 // d**2, 20), d, dtype)
        self.out = linalg.jacobi_eigh(self.A)

    def time_batch(self, d, dtype):
        linalg.jacobi_eigh(self.A, out=self.out)

    track_memory = memory_of(time_batch)

    @error
    def track_error(self, d, dtype):
        return batch_error(self.A, *self.out)


class Top:
    params = (["dense", "sparse"], ["lanczos", "power"])
    param_names = ("matrix", "method")

    def setup(self, matrix, method):
        self.A = _matrix(matrix)
        self.result = linalg.top_eigh(self.A, 10, method=method)

    def time_top_10(self, matrix, method):
        linalg.top_eigh(self.A, 10, method=method)

    track_memory = memory_of(time_top_10)

    @unit("products")
    def track_products(self, matrix, method):
        return self.result.n_iter

    @error
    def track_residual(self, matrix, method):
        return eigen_error(self.A, *self.result[:2])


class Dominant:
    params = (["dense", "sparse"],)
    param_names = ("matrix",)

    def setup(self, matrix):
        self.A = _matrix(matrix)
        self.result = linalg.power_iteration(self.A)

    def time_pair(self, matrix):
        linalg.power_iteration(self.A)

    track_memory = memory_of(time_pair)

    @unit("products")
    def track_products(self, matrix):
        return self.result.n_iter

    @error
    def track_residual(self, matrix):
        return eigen_error(self.A, self.result[0], self.result[1][:, None])


class Projection:
    def setup(self):
        self.X = factor_data(scaled(200_000), 64)
        self.basis = np.random.default_rng(0).standard_normal((8, 64))
        self.nearest = linalg.project(self.X, self.basis)

    def time_project(self):
        linalg.project(self.X, self.basis)

    track_memory = memory_of(time_project)

    @error
    def track_error(self):
        return array_error(self.nearest, self.X @ np.linalg.pinv(self.basis) @ self.basis)
