"""Isomap, exact and by landmarks."""

import time
from functools import cache, partial

import numpy as np
import scipy.sparse
import sklearn.manifold
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

import lowdim

from ..surfaces import embedding_error, reference_isomap, sheet_error, swiss_roll
from . import Job, Race, Timed
from .regression import DATA

NEIGHBOURS, LANDMARKS = 10, 200


def _exact_race(X):
    contenders = {
        "lowdim": lambda: lowdim.Isomap(NEIGHBOURS).fit_transform(X),
        "scikit-learn": lambda: sklearn.manifold.Isomap(
            n_neighbors=NEIGHBOURS, n_jobs=-1
        ).fit_transform(X),
    }
    return Race(contenders, partial(embedding_error, reference_isomap(X, NEIGHBOURS)))


def roll(size, folder):
    return _exact_race(swiss_roll(max(int(8000 * size), 300))[0])


def digits(size, folder):
    return _exact_race(np.load(DATA / "mnist5k.npz")["X"][:: min(max(round(1 / size), 1), 20)])


def _landmarks_by_scipy(X):
    """What a user could write, since scikit-learn has no landmarks."""
    n = len(X)
    lengths, nearest = cKDTree(X).query(X, range(2, NEIGHBOURS + 2), workers=-1)
    offsets = np.arange(n + 1) * NEIGHBOURS
    graph = scipy.sparse.csr_array((lengths.ravel(), nearest.ravel(), offsets), (n, n))
    landmarks = np.random.default_rng(0).choice(n, LANDMARKS, replace=False)
    squares = dijkstra(graph.maximum(graph.T), indices=landmarks)
    squares **= 2
    centring = np.eye(LANDMARKS) - 1 / LANDMARKS
    values, vectors = np.linalg.eigh(centring @ squares[:, landmarks] @ centring / -2)
    return squares.T @ (vectors[:, -2:] / np.sqrt(values[-2:]) / -2)


def landmarks(size, folder):
    """The error is the distance from the true, unrolled sheet."""
    X, sheet = swiss_roll(max(int(1e6 * size), 1000))

    @cache  # so slow that it runs once
    def by_scipy():
        start = time.perf_counter()
        Y = _landmarks_by_scipy(X)
        return Timed(time.perf_counter() - start, Y)

    def ours():
        return lowdim.Isomap(NEIGHBOURS, n_landmarks=LANDMARKS).fit_transform(X)

    return Race({"lowdim": ours, "SciPy script": by_scipy}, partial(sheet_error, sheet))


JOBS = [
    Job("Isomap swiss roll 8,000", roll),
    *[Job("Isomap mnist5k", digits)] * DATA.is_dir(),
    Job(f"Isomap swiss roll 1M, {LANDMARKS} landmarks", landmarks),
]
