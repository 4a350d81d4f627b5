"""asv benchmarks of Isomap and classical scaling: time, memory and accuracy."""

from scipy.spatial.distance import cdist

import lowdim

from .surfaces import embedding_error, reference_isomap, sheet_error, swiss_roll
from .workloads import factor_data


class Exact:
    params = (["swiss roll", "200 columns"],)
    param_names = ("data",)

    def setup(self, data):
        X = swiss_roll(5000)[0] if data == "swiss roll" else factor_data(5000, 200)
        self.X, self.new = X[:4000], X[4000:]
        self.model = lowdim.Isomap().fit(self.X)

    def time_fit(self, data):
        lowdim.Isomap().fit(self.X)

    def time_transform(self, data):
        self.model.transform(self.new)

    def peakmem_fit(self, data):
        lowdim.Isomap().fit(self.X)

    def track_error(self, data):
        return embedding_error(reference_isomap(self.X, 10), self.model.embedding_)

    track_error.unit = "relative error"


class Landmarks:
    params = (["512MiB", "64MiB"],)  # the smaller cannot hold the distances, so it searches twice
    param_names = ("budget",)

    def setup(self, budget):
        lowdim.set_config(memory=budget)
        (self.X, self.sheet), self.new = swiss_roll(100_000), swiss_roll(10_000, seed=1)[0]
        self.model = lowdim.Isomap(n_landmarks=100).fit(self.X)

    def time_fit(self, budget):
        self.model.fit(self.X)

    def time_transform(self, budget):
        self.model.transform(self.new)

    def peakmem_fit(self, budget):
        self.model.fit(self.X)

    def track_error(self, budget):
        return sheet_error(self.sheet, self.model.embedding_)

    track_error.unit = "relative error"


class ClassicalScaling:
    def setup(self):
        self.X = factor_data(3000, 20)
        self.D = cdist(self.X, self.X)
        self.Y = lowdim.classical_mds(self.D, 5)

    def time_scale(self):
        lowdim.classical_mds(self.D, 5)

    def peakmem_scale(self):
        lowdim.classical_mds(self.D, 5)

    def track_error(self):
        return embedding_error(lowdim.PCA(5).fit_transform(self.X), self.Y)

    track_error.unit = "relative error"
