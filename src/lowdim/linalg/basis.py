"""Tall, thin products and orthonormalisation. Vectors are rows, split among threads by entries."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from lowdim._config import settings
from lowdim.kernels import gram_schmidt
from lowdim.passes.threads import Team
from lowdim.sources.shard import Array

_THREAD_ENTRIES = 4e5
_CHUNK_ENTRIES = 2**16  # stays in cache between two products
_SMALL_WORK = 5e5
_CLEAN = 2e-14  # so small a departure from orthonormality is not worth a sweep


def over_chunks(team: Team, shape: tuple[int, ...], work: Callable[[slice], Any]) -> Any:
    """The sum of `work(columns)` over chunks of the columns of an array of this shape."""
    height, n = shape
    if height * n < 2 * _THREAD_ENTRIES:
        return work(slice(None))
    threads = int(min(height * n / _THREAD_ENTRIES, settings().thread_count()))
    step = max(_CHUNK_ENTRIES // height // 64, 4) * 64

    def lane(index: int, _: threading.Event) -> Any:
        start, stop = n * index // threads, n * (index + 1) // threads
        return sum(work(slice(j, min(j + step, stop))) for j in range(start, stop, step))

    return sum(team.run(threads, lane))


def inner_products(team: Team, rows: Array, others: Array) -> Array:
    """`rows @ others.T`."""
    return over_chunks(team, rows.shape, lambda part: rows[:, part] @ others[:, part].T)


def combine(team: Team, weights: Array, rows: Array, out: Array) -> None:
    """Set `out`, which may overlap `rows`, to `weights @ rows`."""

    def work(part: slice) -> int:
        out[:, part] = weights @ rows[:, part]
        return 0

    over_chunks(team, rows.shape, work)


def orthonormalize_last(
    team: Team, vectors: Array, count: int, random: np.random.Generator, recent: int = 0
) -> Array:
    """Make the last `count` rows orthonormal, and orthogonal to the orthonormal rows before them.

    Returns C such that those rows, as they came in, equal `C @ vectors`. Dependent rows give way to
    random ones. If they lie mostly along the `recent` rows before them, those go first, which
    saves a sweep over the rest.
    """
    known = len(vectors) - count
    block, coefficients = vectors[known:], np.eye(count, len(vectors), known)
    first = max(known - recent, 0) if recent else 0
    if count * vectors.size <= _SMALL_WORK:
        given, found = block.copy(), np.zeros(coefficients.shape)
        if gram_schmidt.orthonormalize_last(vectors, found, first):
            return found
        block[...] = given
    was_dependent = False
    while True:
        span = vectors[first:]
        products = inner_products(team, span, block).T
        along, before = products[:, :-count], products[:, -count:]
        sizes = np.sqrt(before.diagonal())
        if not sizes.all():
            block[sizes == 0] = random.standard_normal((np.sum(sizes == 0), vectors.shape[1]))
            coefficients[:, known:][:, sizes == 0] = 0
            first = 0
            continue
        if first == 0 and abs(products - np.eye(count, len(vectors), known)).max() < _CLEAN:
            return coefficients
        # What is left of the block's Gram matrix. Flooring its eigenvalues keeps the change of
        # basis invertible; rounding noise then fills the gap, and the next sweep cleans it.
        left, axes = np.linalg.eigh((before - along @ along.T) / np.outer(sizes, sizes))
        lengths = np.sqrt(np.maximum(left, 1e-15))
        change = axes.T / sizes / lengths[:, None]
        combine(team, np.hstack([-change @ along, change]), span, block)
        coefficients[:, first:known] += coefficients[:, known:] @ along
        coefficients[:, known:] = coefficients[:, known:] @ (axes * sizes[:, None] * lengths)
        if left[0] < 1e-13:
            if was_dependent:  # even the noise was dependent, so nothing of these rows is left
                block[left < 1e-13] = 0
            was_dependent = not was_dependent
        if first == 0 and left[0] > 0.1:
            return coefficients
        first = 0
