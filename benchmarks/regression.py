"""asv benchmarks of the linear models."""

import numpy as np

import lowdim

from .workloads import ar_regression, largest_gap, text_regression

PROBLEMS = {
    "wide": lambda: ar_regression(300, 10_000, 0.6, 30),
    "correlated": lambda: ar_regression(400, 1200, 0.97, 40),
    "tall": lambda: ar_regression(30_000, 300, 0.6, 30),
    "sparse": lambda: text_regression(5000, 50_000, 2e-3),
}


class Paths:
    params = (list(PROBLEMS), [1.0, 0.5])
    param_names = ("problem", "l1_ratio")

    def setup(self, problem, l1_ratio):
        self.X, self.y = PROBLEMS[problem]()
        self.path = lowdim.enet_path(self.X, self.y, l1_ratio=l1_ratio, eps=1e-2)

    def time_path(self, problem, l1_ratio):
        lowdim.enet_path(self.X, self.y, l1_ratio=l1_ratio, eps=1e-2)

    def track_gap(self, problem, l1_ratio):
        return largest_gap(self.X, self.y, *self.path[:2], l1_ratio)


class Estimators:
    params = (["wide", "tall"], ["Lasso", "LassoCV", "LinearRegression", "Ridge", "RidgeCV", "PCR"])
    param_names = ("problem", "model")

    def setup(self, problem, model):
        options = {
            "Lasso": {"alpha": 0.05},
            "LassoCV": {"eps": 1e-2},
            "RidgeCV": {"alphas": np.logspace(-2, 5, 50)},
            "PCR": {"n_components": 20},
        }
        self.X, self.y = PROBLEMS[problem]()
        self.model = getattr(lowdim, model)(**options.get(model, {})).fit(self.X, self.y)

    def time_fit(self, problem, model):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, problem, model):
        self.model.fit(self.X, self.y)

    def track_passes(self, problem, model):
        return self.model.n_passes_
