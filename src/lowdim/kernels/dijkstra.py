"""Shortest paths from one source in a large graph.

Dijkstra's method, with a ring of narrow buckets in front of its heap, after Dial ("Algorithm 360",
1969). A bucket's vertices are scanned in any order. The heap takes what the ring cannot: a vertex
that improves within the current bucket, lies beyond the last, or finds its own full. So most
vertices cost O(1), none is scanned more than twice, and the result is exact for any width.
"""

from typing import Any

import numpy as np

from lowdim.kernels._compile import inner, kernel
from lowdim.kernels._simd import address, prefetch
from lowdim.kernels.tiles import Array

BUCKETS = 64
_IDLE, _IN_RING = -1, -2  # otherwise a vertex's place is its index in the heap
_LOOK_AHEAD = 4


@inner
def _sift_up(heap: Array, places: Array, distances: Array, v: int, slot: int) -> None:
    while slot > 0 and distances[heap[(slot - 1) >> 1]] > distances[v]:
        parent = heap[(slot - 1) >> 1]
        heap[slot], places[parent] = parent, slot
        slot = (slot - 1) >> 1
    heap[slot], places[v] = v, slot


@inner
def _drop_top(heap: Array, places: Array, distances: Array, size: int) -> None:
    """Refill the top of a heap that is left with `size` vertices."""
    v, slot, child = heap[size], 0, 1
    while child < size:
        child += distances[heap[min(child + 1, size - 1)]] < distances[heap[child]]
        if distances[heap[child]] >= distances[v]:
            break
        heap[slot], places[heap[child]] = heap[child], slot
        slot, child = child, 2 * child + 1
    heap[slot], places[v] = v, slot


@kernel
def search(graph: Any, seeds: Array, gaps: Array, width: float, distances: Array, work: Any) -> int:
    """Fill `distances` for a source that lies `gaps` from the distinct vertices `seeds`.

    `width` is that of a bucket. Returns how many vertices went through the heap.
    """
    offsets, heads, lengths = graph
    places, heap, ring, counts = work
    for v in range(len(distances)):
        distances[v], places[v] = np.inf, _IDLE
    for bucket in range(BUCKETS):
        counts[bucket] = 0
    size = 0
    for j in range(len(seeds)):
        if gaps[j] < np.inf:
            distances[seeds[j]] = gaps[j]
            _sift_up(heap, places, distances, np.intp(seeds[j]), size)
            size += 1

    per_length, floor = 1 / width, 0.0
    bucket = taken = in_ring = popped = 0
    while in_ring or size:
        if taken < counts[bucket]:
            v = ring[bucket, taken]
            soon = offsets[ring[bucket, min(taken + _LOOK_AHEAD, counts[bucket] - 1)]]
            prefetch(address(heads) + 4 * soon)
            prefetch(address(lengths) + 8 * soon)
            prefetch(address(lengths) + 8 * soon + 64)
            taken, in_ring = taken + 1, in_ring - 1
            if places[v] != _IN_RING:
                continue
        elif size and (distances[heap[0]] - floor) * per_length < 1:
            v, size, popped = heap[0], size - 1, popped + 1
            _drop_top(heap, places, distances, size)
        else:
            counts[bucket] = taken = 0
            bucket = (bucket + 1) % BUCKETS
            floor = floor + width if in_ring else distances[heap[0]]
            continue

        places[v], here = _IDLE, distances[v]
        for arc in range(np.uintp(offsets[v]), np.uintp(offsets[v + 1])):
            head, distance = heads[arc], here + lengths[arc]
            if distance >= distances[head]:
                continue
            distances[head] = distance
            slot: Any = np.intp(places[head])
            if slot < 0:
                ahead = (distance - floor) * per_length
                if 1 <= ahead < BUCKETS:
                    later = np.uintp(bucket + int(ahead)) % np.uintp(BUCKETS)
                    if counts[later] < ring.shape[1]:
                        ring[later, np.uintp(counts[later])], places[head] = head, _IN_RING
                        counts[later] += 1
                        in_ring += 1
                        prefetch(address(offsets) + 8 * head)
                        continue
                slot, size = size, size + 1
            _sift_up(heap, places, distances, np.intp(head), slot)
    return popped


@kernel
def add_squares(table: Array, weights: Array, seeds: Array, gaps: Array, sums: Array) -> None:
    """Add `weights[l]` times each point's squared distance from landmark l to its row of `sums`.

    `table[l]` holds the landmark's distances. Point i lies `gaps[i]` from the vertices `seeds[i]`.
    """
    for landmark in range(len(table)):
        distances = table[landmark]
        for i in range(len(sums)):
            distance = np.inf
            for slot in range(seeds.shape[1]):
                distance = min(distance, distances[seeds[i, slot]] + gaps[i, slot])
            for c in range(sums.shape[1]):
                sums[i, c] += weights[landmark, c] * (distance * distance)
