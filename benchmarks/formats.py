"""asv benchmarks of a fit from each format. Its memory should not grow with the rows."""

import os

import numpy as np

import lowdim

from .format_files import FORMATS, write_file
from .measures import SIZE, error
from .workloads import leading_variances, relative_error

SIZES = {"short": 0.025, "ten times the rows": 0.25}


class Formats:
    params = (list(FORMATS), list(SIZES))
    param_names = ("format", "length")

    def setup_cache(self):
        for name in FORMATS:
            write_file(name, f"tiny-{name}", 0)
            lowdim.PCA(16).fit(f"tiny-{name}")  # compiles here, where the memory is not counted
            for length, size in SIZES.items():
                X = write_file(name, f"{length}-{name}", size * SIZE)
                np.save(f"{length}-{name}-variances.npy", leading_variances(X, 16))
        return os.getcwd()

    setup_cache.timeout = 1800

    def setup(self, folder, name, length):
        lowdim.set_config(memory="128MiB")
        lowdim.PCA(16).fit(os.path.join(folder, f"tiny-{name}"))
        self.path = os.path.join(folder, f"{length}-{name}")

    def time_fit(self, folder, name, length):
        lowdim.PCA(16).fit(self.path)

    def peakmem_fit(self, folder, name, length):
        lowdim.PCA(16).fit(self.path)

    @error
    def track_variance_error(self, folder, name, length):
        variances = lowdim.PCA(16).fit(self.path).explained_variance_
        return relative_error(variances, np.load(f"{self.path}-variances.npy"))
