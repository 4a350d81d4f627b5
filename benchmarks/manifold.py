"""asv benchmarks of Isomap and classical scaling: time, memory and accuracy."""

from scipy.spatial.distance import cdist

import lowdim

from .measures import error, memory_of, scaled, scaled_shape
from .surfaces import embedding_error, reference_isomap, sheet_error, swiss_roll
from .workloads import factor_data


class Exact:
    params = (["swiss roll", "200 columns"],)
    param_names = ("data",)

    def setup(self, data):
        n, new = scaled_shape(4000, 1000, least=300)
        X = swiss_roll(n + new)[0] if data == "swiss roll" else factor_data(n + new, 200)
        self.X, self.new = X[:n], X[n:]
        self.model = lowdim.Isomap().fit(self.X)
        self.time_transform(data)

    def time_fit(self, data):
        lowdim.Isomap().fit(self.X)

    def time_transform(self, data):
        self.model.transform(self.new)

    track_memory = memory_of(time_fit)

    @error
    def track_error(self, data):
        return embedding_error(reference_isomap(self.X, 10), self.model.embedding_)


class Landmarks:
    params = (["512MiB", "64MiB"],)  # the smaller cannot hold the distances, so it searches twice
    param_names = ("budget",)

    def setup(self, budget):
        lowdim.set_config(memory=budget)
        self.X, self.sheet = swiss_roll(scaled(100_000, 2000))
        self.new = swiss_roll(scaled(10_000), seed=1)[0]
        self.model = lowdim.Isomap(n_landmarks=100).fit(self.X)
        self.time_transform(budget)

    def time_fit(self, budget):
        self.model.fit(self.X)

    def time_transform(self, budget):
        self.model.transform(self.new)

    track_memory = memory_of(time_fit)

    @error
    def track_error(self, budget):
        return sheet_error(self.sheet, self.model.embedding_)


class ClassicalScaling:
    def setup(self):
        self.X = factor_data(*scaled_shape(3000), 20)
        self.D = cdist(self.X, self.X)
        self.Y = lowdim.classical_mds(self.D, 5)

    def time_scale(self):
        lowdim.classical_mds(self.D, 5)

    track_memory = memory_of(time_scale)

    @error
    def track_error(self):
        return embedding_error(lowdim.PCA(5).fit_transform(self.X), self.Y)
