"""The size of the asv suite, and what it records beside times."""

import functools
import os
import tracemalloc

SIZE = float(os.environ.get("LOWDIM_BENCH_SIZE", 1))

# asv compares by ratio, so it would flag a change from 1e-16 to 3e-16.
_ROUNDING = 1e-13


def scaled(length, least=200):
    """One side of a workload whose other side is fixed."""
    return max(int(length * SIZE), least)


def scaled_shape(*lengths, least=100):
    """Both sides of a workload."""
    return [max(int(length * SIZE**0.5), least) for length in lengths]


def unit(name):
    def label(track):
        track.unit = name
        return track

    return label


def error(track):
    @unit("relative error")
    @functools.wraps(track)
    def floored(*args):
        return max(float(track(*args)), _ROUNDING)

    return floored


def memory_of(job):
    """A benchmark of the most that Python, NumPy and Numba hold at once for a job.

    asv's `peakmem` is that of the whole process, where making the input would hide the job.
    """

    @unit("bytes")
    def track(*args):
        tracemalloc.start()
        try:
            job(*args)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return track
