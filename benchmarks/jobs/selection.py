"""Subset selection and the correlation filter.

A search's error is the most by which its RSS, refitted here, exceeds that of any contender's subset
of the same size. Forward selection's is in its test error, against explicit refits. The filter's is
a count of wrong decisions. The best-subset rows need `Rscript` on the path, with leaps.
"""

import functools
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import lowdim

from ..subsets import correlation_sizes, cv_error, excess_rss, filter_faults, forward_by_cv
from ..workloads import ar_regression
from . import Job, Race, Timed

LEAPS = Path(__file__).parents[1] / "peers" / "leaps.R"


def _path(X, y, method, largest=None):
    return lowdim.SubsetSelector(method, max_features=largest).fit(X, y).path_["columns"][1:]


def best(p, size, scratch):
    X, y = ar_regression(1000, max(int(p * size), 12), 0.6, 10)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    X.T.tofile(folder / "X")
    y.tofile(folder / "y")

    @functools.cache  # it takes up to a minute, and its first answer is also the reference
    def leaps():
        seconds = float(subprocess.check_output(["Rscript", LEAPS, folder]))
        masks = np.fromfile(folder / "result").reshape(-1, X.shape[1])
        return Timed(seconds, [np.flatnonzero(mask) for mask in masks])

    ours = partial(_path, X, y, "best")
    rivals = [*ours(), *leaps().result]
    return Race({"lowdim": ours, "leaps": leaps}, partial(excess_rss, X, y, rivals=rivals))


def stepwise(order, size, folder):
    import abess

    X, y = ar_regression(max(int(1000 * size), 200), max(int(5000 * size), 400), 0.6, 20)
    X, sizes = np.asarray(X, order=order), list(range(1, 41))

    def splice(sizes, thread=1):
        """abess searches all the sizes, but tells only the subset that it chose."""
        model = abess.LinearRegression(support_size=sizes, thread=thread).fit(X, y)
        return [np.flatnonzero(model.coef_)]

    ours = partial(_path, X, y, "stepwise", sizes[-1])
    contenders = {"lowdim": ours, "abess": partial(splice, sizes)}
    contenders["abess, threads"] = partial(splice, sizes, thread=0)
    rivals = [*ours(), *splice(sizes), *(splice([k])[0] for k in sizes)]
    return Race(contenders, partial(excess_rss, X, y, rivals=rivals))


def forward(size, folder):
    from sklearn.feature_selection import SequentialFeatureSelector
    from sklearn.linear_model import LinearRegression

    X, y = ar_regression(max(int(2000 * size), 100), max(int(60 * size), 12), 0.6, 10)
    models = {
        "lowdim": lowdim.SubsetSelector("forward", criterion="cv", n_features=10),
        "scikit-learn": SequentialFeatureSelector(
            LinearRegression(), n_features_to_select=10, scoring="neg_mean_squared_error"
        ),
    }
    least = cv_error(X, y, sorted(forward_by_cv(X, y, 10)))
    return Race(
        {name: partial(model.fit, X, y) for name, model in models.items()},
        lambda model: abs(cv_error(X, y, model.get_support(indices=True)) / least - 1),
    )


def correlation(dtype, size, folder):
    X = ar_regression(max(int(100_000 * size), 200), max(int(2000 * size), 40), 0.97, 1)[0]
    X, model = np.ascontiguousarray(X, dtype), lowdim.CorrelationFilter()
    sizes = correlation_sizes(X)

    def error(result):
        if result is model:
            return filter_faults(sizes, model.support_, model.threshold)
        return np.triu((abs(result) > model.threshold) != (sizes > model.threshold), 1).sum()

    peer = partial(np.corrcoef, X, rowvar=False)
    contenders = {"lowdim": partial(model.fit, X), "numpy.corrcoef": peer}
    if dtype == "float32":
        contenders["in float32"] = partial(peer, dtype=dtype)
    return Race(contenders, error)


JOBS = [
    *(Job(f"best subset of {p}", partial(best, p)) for p in (40, 45) if shutil.which("Rscript")),
    *(Job(f"stepwise 1,000 x 5,000, {order} order", partial(stepwise, order)) for order in "FC"),
    Job("forward by 5-fold CV, 10 of 60", forward),
    *(
        Job(f"correlation filter 100,000 x 2,000 {dtype}", partial(correlation, dtype))
        for dtype in ("float64", "float32")
    ),
]
