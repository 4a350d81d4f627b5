"""PCA on a Dask cluster of two one-thread workers."""

import importlib.util
import weakref
from functools import partial

import numpy as np

import lowdim

from ..clusters import spread, two_workers, write_shards
from ..workloads import factor_data, reference_variances, relative_error
from . import Job, Race

COLUMNS, COMPONENTS = 128, 16


def _fit(data, **settings):
    with lowdim.config(**settings):
        return lowdim.PCA(COMPONENTS).fit(data).explained_variance_


def _race(client, contenders, X):
    """The cluster ends with the race, so that it does not disturb later jobs."""
    error = partial(relative_error, reference=reference_variances(X))
    weakref.finalize(error, client.shutdown)
    return Race(contenders, error)


def dask_array(size, folder):
    import dask
    import dask.array as da

    X, client = factor_data(int(2e6 * size), COLUMNS, "float32"), two_workers()
    array = spread(client, X)

    def by_covariance():
        matrix = da.cov(array, rowvar=False).compute(scheduler=client)
        return np.linalg.eigh(matrix)[0][::-1][:COMPONENTS]

    def by_dask_ml():
        from dask_ml.decomposition import PCA

        with dask.config.set(scheduler=client):
            return PCA(COMPONENTS, random_state=0).fit(array).explained_variance_

    contenders = {"lowdim": partial(_fit, array, client=client), "dask.array.cov": by_covariance}
    if importlib.util.find_spec("dask_ml"):
        contenders["dask-ml"] = by_dask_ml
    return _race(client, contenders, X)


def shards(size, folder):
    (X, pattern), client = write_shards(folder, int(8e6 * size), COLUMNS), two_workers()
    contenders = {
        "lowdim": partial(_fit, pattern, client=client),
        "2 local threads": partial(_fit, pattern, threads=2),
    }
    return _race(client, contenders, X)


JOBS = [
    Job("Dask array 2,000,000 x 128 float32, two workers", dask_array),
    Job("Dask shards 4 GB, warm, two workers", shards),
]
