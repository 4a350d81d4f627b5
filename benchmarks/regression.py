"""asv benchmarks of the linear models."""

import numpy as np

import lowdim

from .measures import error, memory_of, scaled_shape, unit
from .workloads import ar_regression, array_error, largest_gap, text_regression

PROBLEMS = {
    "wide": lambda: ar_regression(*scaled_shape(300, 10_000, least=50), 0.6, 30),
    "correlated": lambda: ar_regression(*scaled_shape(400, 1200, least=50), 0.97, 40),
    "tall": lambda: ar_regression(*scaled_shape(30_000, 300, least=50), 0.6, 30),
    "sparse": lambda: text_regression(*scaled_shape(5000, 50_000), 2e-3),
}
MODELS = {
    "Lasso": {"alpha": 0.05},
    "LassoCV": {"eps": 1e-2},
    "ElasticNet": {"alpha": 0.05},
    "ElasticNetCV": {"eps": 1e-2},
    "LinearRegression": {},
    "Ridge": {},
    "RidgeCV": {"alphas": np.logspace(-2, 5, 50)},
    "PCR": {"n_components": 20},
}


def _by_svd(X, y, alpha, rank):
    """Ridge on the leading components of centred data."""
    U, s, Vt = np.linalg.svd(X, full_matrices=False)
    kept = np.flatnonzero(s > 1e-10 * s[0])[:rank]
    return (y @ U[:, kept] * s[kept] / (s[kept] ** 2 + alpha)) @ Vt[kept]


class Paths:
    params = (list(PROBLEMS), [1.0, 0.5])
    param_names = ("problem", "l1_ratio")

    def setup(self, problem, l1_ratio):
        self.X, self.y = PROBLEMS[problem]()
        self.path = lowdim.enet_path(self.X, self.y, l1_ratio=l1_ratio, eps=1e-2)

    def time_path(self, problem, l1_ratio):
        lowdim.enet_path(self.X, self.y, l1_ratio=l1_ratio, eps=1e-2)

    track_memory = memory_of(time_path)

    @error
    def track_gap(self, problem, l1_ratio):
        return largest_gap(self.X, self.y, *self.path[:2], l1_ratio)


class Estimators:
    params = (["wide", "tall"], list(MODELS))
    param_names = ("problem", "model")

    def setup(self, problem, model):
        self.X, self.y = PROBLEMS[problem]()
        self.model = getattr(lowdim, model)(**MODELS[model]).fit(self.X, self.y)
        self.time_predict(problem, model)

    def time_fit(self, problem, model):
        self.model.fit(self.X, self.y)

    def time_predict(self, problem, model):
        self.model.predict(self.X)

    track_memory = memory_of(time_fit)

    @unit("passes")
    def track_passes(self, problem, model):
        return self.model.n_passes_

    @error
    def track_error(self, problem, model):
        """The duality gap where there is an L1 penalty, and else the error of the coefficients."""
        coef = self.model.coef_
        alpha = getattr(self.model, "alpha_", getattr(self.model, "alpha", 0.0))
        if model.startswith(("Lasso", "ElasticNet")):
            l1_ratio = getattr(self.model, "l1_ratio", 1.0)
            return largest_gap(self.X, self.y, np.array([alpha]), coef[:, None], l1_ratio)
        return array_error(coef, _by_svd(self.X, self.y, alpha, MODELS[model].get("n_components")))


class Descent:
    params = (["wide", "correlated", "tall", "sparse"],)
    param_names = ("problem",)

    @unit("iterations")
    def track_iterations(self, problem):
        X, y = PROBLEMS[problem]()
        return lowdim.Lasso(abs(X.T @ y).max() / len(y) / 100).fit(X, y).n_iter_
