"""Run each asv benchmark once, all in one process, and print what the tracked ones return."""

import contextlib
import logging
import math
import os
import tempfile
from pathlib import Path
from unittest import mock

from asv_runner.discovery import disc_benchmarks

import lowdim


def _run_suite(suite, names):
    cached = [suite.setup_cache()] if hasattr(suite, "setup_cache") else []
    axes = getattr(suite, "params", ())
    for i in range(max(map(len, axes), default=1)):  # every value, but not every combination
        params = [axis[i % len(axis)] for axis in axes]
        args = [*cached, *params]
        with _settings_restored():
            if hasattr(suite, "setup"):
                suite.setup(*args)
            for name in names:
                _run(f"{type(suite).__name__}.{name}{params}", getattr(suite, name), args)
            if hasattr(suite, "teardown"):
                suite.teardown(*args)


def _run(label, benchmark, args):
    result = benchmark(*args)
    if ".timeraw_" in label:
        script, setup = result if isinstance(result, tuple) else (result, "")
        exec(f"{setup}\n{script}", {})
    elif ".track_" in label:
        if not math.isfinite(result):
            raise ValueError(f"{label} returned {result}")
        print(f"{label}: {result:.3g}")


@contextlib.contextmanager
def _settings_restored():
    with lowdim.config() as before, mock.patch.dict(os.environ):
        yield
    lowdim.set_config(memory=before.memory, client=False)


def main():
    logging.disable(logging.INFO)  # the cluster's
    suites = {}
    for benchmark in disc_benchmarks(str(Path(__file__).parent)):
        suites.setdefault(type(benchmark.func.__self__), []).append(benchmark.name.split(".")[-1])
    for cls, names in suites.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            _run_suite(cls(), names)


if __name__ == "__main__":
    main()
