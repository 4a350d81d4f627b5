"""asv benchmarks of the selectors: time, memory and accuracy."""

import numpy as np

import lowdim

from .measures import error, memory_of, scaled, scaled_shape, unit
from .subsets import correlation_sizes, cv_error, filter_faults, rss
from .workloads import ar_regression

# Rows, columns, true columns, and the selector's parameters.
SEARCHES = {
    "best of 40": (1000, 40, 10, {"method": "best"}),
    "best of 50": (1000, 50, 10, {"method": "best"}),
    "best 4 of 150": (1000, 150, 10, {"method": "best", "n_features": 4}),
    "backward": (20_000, 300, 30, {"method": "backward"}),
    "stepwise, tall": (20_000, 300, 30, {"criterion": "cv"}),
    "stepwise, wide": (1000, 5000, 20, {"max_features": 40}),
}


class Subsets:
    params = (list(SEARCHES),)
    param_names = ("search",)

    def setup(self, search):
        n, p, true, options = SEARCHES[search]
        n, p = scaled_shape(n, least=200)[0], scaled_shape(p, least=true + 10)[0]
        self.X, self.y = ar_regression(n, p, 0.6, true)
        self.model = lowdim.SubsetSelector(**options).fit(self.X, self.y)

    def time_fit(self, search):
        self.model.fit(self.X, self.y)

    track_memory = memory_of(time_fit)

    @unit("share of the squares")
    def track_rss(self, search):
        """Of the chosen subset, so it rises if the search gets worse."""
        return rss(self.X, self.y, self.model.get_support(indices=True)) / (self.y @ self.y)

    @unit("passes")
    def track_passes(self, search):
        return self.model.n_passes_


class ForwardByTestError:
    def setup(self):
        self.X, self.y = ar_regression(scaled(2000), 60, 0.6, 10)
        self.model = lowdim.SubsetSelector("forward", criterion="cv", n_features=10)
        self.model.fit(self.X, self.y)

    def time_fit(self):
        self.model.fit(self.X, self.y)

    track_memory = memory_of(time_fit)

    @error
    def track_error(self):
        refitted = cv_error(self.X, self.y, self.model.get_support(indices=True))
        return abs(self.model.path_["cv"][-1] / refitted - 1)


class Filter:
    params = (["512MiB", "32MiB"],)  # the smaller cannot hold the matrix, so it works by panels
    param_names = ("budget",)

    def setup(self, budget):
        lowdim.set_config(memory=budget)
        self.X = np.ascontiguousarray(ar_regression(*scaled_shape(10_000, 1000), 0.97, 1)[0])
        self.model = lowdim.CorrelationFilter().fit(self.X)
        self.time_transform(budget)

    def time_fit(self, budget):
        self.model.fit(self.X)

    def time_transform(self, budget):
        self.model.transform(self.X)

    track_memory = memory_of(time_fit)

    @unit("wrong decisions")
    def track_faults(self, budget):
        return filter_faults(correlation_sizes(self.X), self.model.support_, self.model.threshold)
