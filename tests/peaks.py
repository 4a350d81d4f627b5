"""The peak memory of a job. Compiling takes more than most budgets, so it is kept out."""

import ctypes
import tracemalloc
from pathlib import Path

from numba.core import event


def resident_mib(job, *arguments):
    """Above the idle process, mapped pages included. For a fresh process on Linux."""

    def measure():
        Path("/proc/self/clear_refs").write_text("5")
        idle = _status("VmRSS")
        job(*arguments)
        return (_status("VmHWM") - idle) / 1024

    if (peak := _unless_it_compiles(measure)) is None:
        ctypes.CDLL(None).malloc_trim(0)  # or the second run would hide in the first one's pages
        return measure()
    return peak


def traced_bytes(job, *arguments):
    def measure():
        tracemalloc.start()
        try:
            job(*arguments)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return _unless_it_compiles(measure) or measure()


def _unless_it_compiles(measure):
    with event.install_recorder("numba:compile") as compiled:
        peak = measure()
    return None if compiled.buffer else peak


def _status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if field in line)
