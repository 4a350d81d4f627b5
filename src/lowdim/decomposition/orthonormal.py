"""Make components orthonormal in order, so that each is changed only by those before it."""

import numpy as np
from scipy.linalg import blas, lapack

from lowdim.sources.shard import Array


def orthonormalize(rows: Array) -> int:
    """By Cholesky QR, in place. Returns how many leading rows were independent enough."""
    count = len(rows)
    while count:
        gram = blas.dsyrk(1.0, rows[:count].T, trans=1)
        triangle, failed = lapack.dpotrf(gram)
        kept = triangle.diagonal() / np.sqrt(np.maximum(gram.diagonal(), 1e-300))
        weak = np.flatnonzero(kept[: failed - 1 if failed else count] < 1e-6)
        count = int(weak[0]) if len(weak) else failed - 1 if failed else count
        if count:
            inverse = lapack.dtrtri(triangle[:count, :count])[0]
            blas.dtrmm(1.0, inverse, rows[:count].T, side=1, overwrite_b=True)
            if kept[:count].min() > 0.9:
                break
    return count


def complete(rows: Array, known: int) -> None:
    """Set the rows after the `known` orthonormal ones to a choice that depends only on their span.

    Any direction without variance would do, but then routes would disagree.
    """
    if known == len(rows):
        return
    found, rest = rows[:known], rows[known:]
    np.random.default_rng(0).standard_normal(out=rest)
    for _ in range(2):
        rest -= (rest @ found.T) @ found
        orthonormalize(rest)
