"""A fitted model's row-by-row methods, as lazy maps over the chunks of a Dask collection."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from lowdim._config import on_one_thread, settings
from lowdim.passes.cluster import Parcel
from lowdim.sources.dask_shards import in_bands
from lowdim.sources.shard import RESHAPE, check_matrix


def lazily(method: Callable[..., Any], X: Any, **options: Any) -> Any:
    """`method(X, **options)` as a Dask array, or as a Dask frame where it makes pandas frames.

    Nothing is computed, and later changes to the model do not reach the result.
    """
    import dask

    frozen = copy.deepcopy(method), options, settings().memory
    model = dask.delayed(Parcel(frozen), traverse=False)
    if hasattr(X, "columns"):
        meta = method(X._meta_nonempty.iloc[:1], **options)[:0]  # the second row has gaps
        return X.map_partitions(_apply, model, meta=meta, enforce_metadata=False)
    check_matrix(X.shape, "X", RESHAPE)
    if math.isnan(X.shape[1]):
        X = X.copy().compute_chunk_sizes()
    X, row = in_bands(X), np.zeros((1, X.shape[1]), X.dtype)
    meta = method(scipy.sparse.csr_array(row) if scipy.sparse.issparse(X._meta) else row, **options)
    meta = meta.to_numpy() if hasattr(meta, "columns") else meta
    chunks = X.chunks[0], *((size,) for size in meta.shape[1:])
    dropped = [] if meta.ndim == 2 else [1]
    return X.map_blocks(_apply_to_array, model, chunks=chunks, drop_axis=dropped, meta=meta[:0])


def _apply(rows: Any, model: Parcel) -> Any:
    method, options, memory = model.content
    with on_one_thread(memory):
        return method(rows, **options)


def _apply_to_array(rows: Any, model: Parcel, block_id: tuple[int, ...] = (0,)) -> Any:
    try:
        result = _apply(rows, model)
    except ValueError as error:
        raise ValueError(f"in chunk {block_id[0]} of the rows: {error}") from None
    return result.to_numpy() if hasattr(result, "columns") else result
