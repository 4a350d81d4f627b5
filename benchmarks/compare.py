"""Print our time, each peer's time, the ratio and each side's error.

Contenders take turns on the same data with the same threads. Times are medians after a warm-up.
"""

import argparse
import importlib
import pkgutil
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from . import jobs

# A peer this much slower than the fastest peer is timed only once.
_OUTCLASSED = 2


def all_jobs():
    names = [f"{jobs.__name__}.{module.name}" for module in pkgutil.iter_modules(jobs.__path__)]
    return [job for name in names for job in importlib.import_module(name).JOBS]


def run_race(race, rounds, pause):
    """Each contender's median seconds for one operation, and its error."""

    def run(name):
        race.before_each()
        time.sleep(pause)  # lets the last contender's thread pool stop spinning
        np.ones(int(pause * 3e8))  # a virtual machine's first touch of a page can be very slow
        start = time.perf_counter()
        result = race.contenders[name]()
        return (
            result
            if isinstance(result, jobs.Timed)
            else ((time.perf_counter() - start) / race.calls, result)
        )

    first, errors = {}, {}
    for name in race.contenders:
        first[name], result = run(name)
        errors[name] = race.error(result)
    best_peer = min(seconds for name, seconds in first.items() if name != "lowdim")
    times = {name: [] for name in first}
    for _ in range(rounds):
        for name, seconds in first.items():
            if name == "lowdim" or seconds * race.calls < 1 or seconds < _OUTCLASSED * best_peer:
                times[name].append(run(name)[0])
    return {name: (statistics.median(times[name] or [first[name]]), errors[name]) for name in first}


def _duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for job names")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--size", type=float, default=1.0, help="scales every workload")
    parser.add_argument("--folder", help="for the large files; must be on a disk")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        for job in all_jobs():
            if not re.search(args.pattern, job.name):
                continue
            race = job.prepare(args.size, Path(folder))
            results = run_race(race, args.rounds, pause=0.2 * min(args.size, 1))
            del race
            print(job.name)
            for name, (seconds, error) in sorted(results.items(), key=lambda item: item[1]):
                ratio = "" if name == "lowdim" else f"{seconds / results['lowdim'][0]:.2f}x"
                print(
                    f"  {name:<16}{_duration(seconds):>10}{ratio:>10}   error {error:.0e}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
