"""PCA by moments: arrays, files and single rows."""

import importlib.util
import os
from functools import partial

import numpy as np

import lowdim

from ..workloads import factor_data, reference_variances, relative_error, write_factor_file
from . import Job, Race


def _peer_classes():
    from sklearn.decomposition import PCA

    classes = {"scikit-learn": PCA}
    if importlib.util.find_spec("sklearnex"):
        from sklearnex.decomposition import PCA

        classes["intelex"] = PCA
    return classes


def _fit_faiss(X, k):
    import faiss

    model = faiss.PCAMatrix(X.shape[1], k)
    model.max_points_per_d = len(X)  # otherwise it takes a sample
    model.train(X)
    return model


def _faiss_variances(X, k):
    import faiss

    model = _fit_faiss(X, k)
    return faiss.vector_to_array(model.eigenvalues)[:k].astype(np.float64) / (len(X) - 1)


def _fit_race(X, k):
    def variances(cls):
        return cls(k).fit(X).explained_variance_

    classes = {"lowdim": lowdim.PCA} | _peer_classes()
    contenders = {name: partial(variances, cls) for name, cls in classes.items()}
    if importlib.util.find_spec("faiss"):
        contenders["faiss"] = partial(_faiss_variances, X, k)
    return Race(contenders, partial(relative_error, reference=reference_variances(X)))


def fit(n, p, dtype, k, order, size, folder):
    return _fit_race(factor_data(max(int(n * size), 10 * p), p, dtype, order), k)


def fit_file(cold, size, folder):
    from sklearn.decomposition import IncrementalPCA

    path, k = folder / "factor.npy", 16
    if not path.exists():
        write_factor_file(path, int(8e6 * size), 128, "float32")

    def mapped(fit):
        return lambda: fit(np.load(path, mmap_mode="r")).explained_variance_

    def drop_from_cache():
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    contenders = {"lowdim": lambda: lowdim.PCA(k).fit(path).explained_variance_}
    contenders |= {name: mapped(lambda X, c=c: c(k).fit(X)) for name, c in _peer_classes().items()}
    if not cold:
        contenders["IncrementalPCA"] = mapped(lambda X: IncrementalPCA(k, copy=True).fit(X))
    error = partial(relative_error, reference=reference_variances(np.load(path, mmap_mode="r")))
    return Race(contenders, error, drop_from_cache) if cold else Race(contenders, error)


def _score_error(rows, model, scores):
    """The error of scores against the model's own map in float64, relative to their size."""
    if hasattr(model, "components_"):
        exact = (rows - model.mean_.astype(np.float64)) @ model.components_.astype(np.float64).T
    else:
        import faiss

        matrix = faiss.vector_to_array(model.A).reshape(-1, rows.shape[1]).astype(np.float64)
        exact = (rows - faiss.vector_to_array(model.mean).astype(np.float64)) @ matrix.T
    return float(abs(scores[: len(rows)] - exact).max() / abs(exact).max())


def _transformers(X, k):
    models = {
        name: cls(k).fit(X) for name, cls in ({"lowdim": lowdim.PCA} | _peer_classes()).items()
    }
    calls = {name: (model, model.transform) for name, model in models.items()}
    if importlib.util.find_spec("faiss"):
        model = _fit_faiss(X, k)
        calls["faiss"] = model, model.apply
    return calls


def transform(n, p, dtype, k, order, size, folder):
    X = factor_data(max(int(n * size), 10 * p), p, dtype, order)
    contenders = {
        name: lambda model=model, call=call: (model, call(X))
        for name, (model, call) in _transformers(X[: 20 * p], k).items()
    }
    return Race(contenders, lambda result: _score_error(X[:1000], *result))


def transform_row(size, folder):
    X = factor_data(2000, 64)
    rows = [X[i : i + 1] for i in range(len(X))]
    contenders = {
        name: lambda model=model, call=call: (model, [call(row) for row in rows][-1])
        for name, (model, call) in _transformers(X, 8).items()
    }
    return Race(contenders, lambda result: _score_error(rows[-1], *result), calls=len(rows))


def partial_fit_row(size, folder):
    from sklearn.decomposition import IncrementalPCA

    X = factor_data(64 + max(int(5000 * size), 100), 32)
    rows = [X[i : i + 1] for i in range(64, len(X))]

    def stream(cls):
        model = cls(4).partial_fit(X[:64])
        for row in rows:
            model.partial_fit(row)
        return model.explained_variance_

    contenders = {
        "lowdim": partial(stream, lowdim.PCA),
        "IncrementalPCA": partial(stream, IncrementalPCA),
    }
    error = partial(relative_error, reference=reference_variances(X))
    return Race(contenders, error, calls=len(rows))


SHAPES = [
    (4_000_000, 16, "float64", 4, "C"),
    (2_000_000, 128, "float32", 16, "C"),
    (400_000, 768, "float32", 64, "C"),
    (400_000, 768, "uint8", 64, "C"),
    (400_000, 768, "float16", 64, "C"),
    # Nothing was tuned to these.
    (1_000_003, 101, "float32", 7, "F"),
    (300_007, 333, "float64", 20, "C"),
    (3_000_001, 37, "int16", 5, "C"),
    (5_000, 50, "float64", 5, "C"),
]

JOBS = [
    Job(
        f"{step.__name__} {n:,} x {p} {dtype}{', Fortran' * (order == 'F')}, k={k}",
        partial(step, n, p, dtype, k, order),
    )
    for step in (fit, transform)
    for n, p, dtype, k, order in SHAPES
] + [
    Job("fit 4 GB file, warm", partial(fit_file, False)),
    *[Job("fit 4 GB file, cold", partial(fit_file, True))] * hasattr(os, "posix_fadvise"),
    Job("partial_fit one row of 32", partial_fit_row),
    Job("transform one row of 64", transform_row),
]
