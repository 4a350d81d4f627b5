"""asv benchmarks of a fit from each format. Its memory should not grow with the rows."""

import os

import lowdim

from .format_files import FORMATS, write_file

SIZES = {"short": 0.025, "ten times the rows": 0.25}


class Formats:
    params = (list(FORMATS), list(SIZES))
    param_names = ("format", "length")
    timeout = 600

    def setup_cache(self):
        for name in FORMATS:
            for size in 0, *SIZES.values():
                write_file(name, f"{size}-{name}", size)
        return os.getcwd()

    def setup(self, folder, name, length):
        lowdim.set_config(memory="128MiB")
        lowdim.PCA(16).fit(os.path.join(folder, f"0-{name}"))
        self.path = os.path.join(folder, f"{SIZES[length]}-{name}")

    def time_fit(self, folder, name, length):
        lowdim.PCA(16).fit(self.path)

    def peakmem_fit(self, folder, name, length):
        lowdim.PCA(16).fit(self.path)
