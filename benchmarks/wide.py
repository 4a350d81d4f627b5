"""asv benchmarks of PCA of wide, sparse and incomplete data, and of the sketch."""

import numpy as np

import lowdim

from .measures import error, memory_of, scaled_shape, unit
from .workloads import (
    array_error,
    factor_data,
    genotypes,
    leading_variances,
    random_sparse,
    relative_error,
)

_MISSING = {"missing": "mean", "missing_value": -1}

# Rows, columns, what makes the matrix, and the parameters of PCA.
PROBLEMS = {
    "few rows": (500, 30_000, factor_data, {}),
    "large": (3000, 10_000, lambda n, p: factor_data(n, p, "float32"), {"solver": "lanczos"}),
    "sparse, tall": (100_000, 1000, lambda n, p: random_sparse(n, p, 0.03, 0.3), {}),
    "sparse, wide": (20_000, 50_000, lambda n, p: random_sparse(n, p, 100 / p, 0.5), {}),
    "missing, tall": (20_000, 500, genotypes, _MISSING),
    "missing, wide": (2000, 20_000, genotypes, _MISSING),
    "sketch": (2000, 10_000, factor_data, {"solver": "sketch", "sketch_size": 40}),
}


def _with_gaps(X):
    return np.where(X < 0, np.nan, X)


class Routes:
    params = (list(PROBLEMS),)
    param_names = ("problem",)

    def setup(self, problem):
        n, p, make, self.options = PROBLEMS[problem]
        self.X = make(*scaled_shape(n, p))
        self.pca = lowdim.PCA(10, **self.options).fit(self.X)
        self.time_transform(problem)

    def time_fit(self, problem):
        lowdim.PCA(10, **self.options).fit(self.X)

    def time_transform(self, problem):
        self.pca.transform(self.X)

    track_memory = memory_of(time_fit)

    @unit("passes")
    def track_passes(self, problem):
        return self.pca.n_passes_

    @error
    def track_variance_error(self, problem):
        X = self.X
        if self.options is _MISSING:
            X = np.where(X < 0, np.nanmean(_with_gaps(X), axis=0), X)
        return relative_error(self.pca.explained_variance_, leading_variances(X, 10))


class ColumnStats:
    def setup(self):
        self.X = genotypes(*scaled_shape(2000, 20_000))
        self.stats = lowdim.column_stats(self.X, missing_value=-1)

    def time_stats(self):
        lowdim.column_stats(self.X, missing_value=-1)

    track_memory = memory_of(time_stats)

    @error
    def track_error(self):
        return array_error(self.stats.variance, np.nanvar(_with_gaps(self.X), axis=0, ddof=1))
