"""asv benchmarks of the pictures that read every row."""

import numpy as np
from matplotlib.figure import Figure

import lowdim

from .measures import memory_of, scaled
from .workloads import factor_data


class Density:
    params = ([False, True],)
    param_names = ("coloured",)

    def setup(self, coloured):
        self.X = factor_data(scaled(1_000_000, 30_000), 32)
        self.pca = lowdim.PCA(2).fit(self.X)
        self.color = np.arange(len(self.X)) % 5 if coloured else None
        self.time_scores(coloured)

    def time_scores(self, coloured):
        lowdim.plot.scores(self.pca, self.X, color=self.color, ax=Figure().subplots())

    track_memory = memory_of(time_scores)
