"""asv benchmarks of the eigensolvers and of start-up."""

import numpy as np

from lowdim import linalg

from .workloads import batch_error, eigen_error, graph, symmetric_batch, with_eigenvalues


class Jacobi:
    params = ([3, 8, 16, 32], ["float32", "float64"])
    param_names = ("d", "dtype")

    def setup(self, d, dtype):
        self.A = symmetric_batch(2_000_000 // d**2, d, dtype)
        self.out = linalg.jacobi_eigh(self.A)

    def time_batch(self, d, dtype):
        linalg.jacobi_eigh(self.A, out=self.out)

    def track_error(self, d, dtype):
        return batch_error(self.A, *self.out)


class Top:
    params = (["dense", "sparse"], ["lanczos", "power"])
    param_names = ("matrix", "method")

    def setup(self, matrix, method):
        dense = matrix == "dense"
        self.A = (
            with_eigenvalues(np.arange(1, 2001) ** -0.5) if dense else graph(50_000, "power-law")
        )
        self.result = linalg.top_eigh(self.A, 10, method=method)

    def time_top_10(self, matrix, method):
        linalg.top_eigh(self.A, 10, method=method)

    def track_products(self, matrix, method):
        return self.result.n_iter

    def track_residual(self, matrix, method):
        return eigen_error(self.A, *self.result[:2])


class StartUp:
    script = "import numpy, lowdim; lowdim.PCA(2).fit(numpy.eye(150, 4))"
    repeat = 3

    def setup(self):
        exec(self.script, {})  # fills the cache

    def timeraw_import(self):
        return "from lowdim import PCA"

    def timeraw_help(self):
        return "from lowdim.cli.parser import make_parser; make_parser().format_help()"

    def timeraw_cached_fit(self):
        return self.script

    def timeraw_first_fit(self):
        empty_cache = (
            "folder = tempfile.TemporaryDirectory(); os.environ['NUMBA_CACHE_DIR'] = folder.name"
        )
        return self.script, f"import os, tempfile; {empty_cache}"
