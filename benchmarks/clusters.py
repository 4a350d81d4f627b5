"""A cluster of two one-thread worker processes on loopback, and data for it."""

import logging

import numpy as np

from .workloads import factor_data


def two_workers():
    from distributed import Client

    return Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        set_as_default=False,
        silence_logs=logging.CRITICAL,
    )


def spread(client, X, count=8):
    """`X` as a Dask array whose chunks are already on the workers."""
    import dask.array as da

    parts, workers = np.array_split(X, count), list(client.nthreads())
    chunks = []
    for i, part in enumerate(parts):
        future = client.scatter(part, workers=workers[i % len(workers)], hash=False)
        chunks.append(da.from_delayed(future, part.shape, part.dtype))
    return da.concatenate(chunks)


def write_shards(folder, n, p, count=8):
    """Returns the rows, and the pattern of their files."""
    X = factor_data(n, p, "float32")
    for i, part in enumerate(np.array_split(X, count)):
        np.save(f"{folder}/shard{i}.npy", part)
    return X, f"{folder}/shard*.npy"
