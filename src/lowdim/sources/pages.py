"""Copy out of a memory map without the bus error that comes when its file has shrunk.

A fault in our own code would end the process. One in a system call is merely its error.
"""

import ctypes
import functools
import os
import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lowdim.sources.shard import Array

_MOST_RUNS = 1024  # in one call
_PAGE = 4096


@functools.cache
def _system_copy() -> Any:
    """Linux's `process_vm_readv`, unless a sandbox forbids it."""
    if sys.platform != "linux":
        return None
    call = ctypes.CDLL(None, use_errno=True).process_vm_readv
    address, count = ctypes.c_void_p, ctypes.c_ulong
    call.argtypes = [ctypes.c_int, address, count, address, count, count]
    call.restype = ctypes.c_ssize_t
    pair = np.zeros(2, np.uint8)
    return call if _copy_runs(call, np.array([pair.ctypes.data]), 1, pair.ctypes.data + 1) else None


def _copy_runs(call: Any, starts: Array, length: int, target: int) -> bool:
    for first in range(0, len(starts), _MOST_RUNS):
        runs = np.full((len(starts[first : first + _MOST_RUNS]), 2), length, np.uintp)
        runs[:, 0] = starts[first : first + _MOST_RUNS]
        whole = np.array([target + first * length, len(runs) * length], np.uintp)
        if call(os.getpid(), whole.ctypes.data, 1, runs.ctypes.data, len(runs), 0) != whole[1]:
            return False
    return True


def copy_mapped(mapped: Array, target: Array, name: str) -> None:
    """`target[...] = mapped`, for a few megabytes of a matrix whose rows are its long strides."""
    call = _system_copy()
    if not (call and mapped.size):
        target[...] = mapped
        return
    (low, high), stride = byte_bounds(mapped[:1]), mapped.strides[0]
    if abs(stride) > high - low + _PAGE:  # skip the gaps
        starts, stride = low + stride * np.arange(len(mapped)), high - low
    else:
        low, high = byte_bounds(mapped)
        starts = np.array([low])
    is_alike = mapped.flags.c_contiguous and target.flags.c_contiguous
    is_direct = is_alike and mapped.dtype == target.dtype
    copy = target if is_direct else np.empty(len(starts) * (high - low), np.uint8)
    if not _copy_runs(call, starts, high - low, copy.ctypes.data):
        raise OSError(f"{name} shrank while it was read, or its disk failed")
    if not is_direct:
        strides = stride, *mapped.strides[1:]
        target[...] = np.ndarray(
            mapped.shape, mapped.dtype, copy, mapped.ctypes.data - low, strides
        )
