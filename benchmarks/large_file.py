"""PCA of a file larger than memory, beside the speed of the disk and of the arithmetic. Linux."""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import lowdim
from lowdim._config import settings

from .workloads import factor_data, reference_variances, relative_error

COLUMNS, COMPONENTS = 128, 16


def write_repeated(path, rows, repeats):
    shape = repeats * len(rows), rows.shape[1]
    with open(path, "wb") as file:
        header = {"descr": rows.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(repeats):
            file.write(rows.data)
        file.flush()
        os.fsync(file.fileno())


def cold_seconds(path, job):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def read_through(path, threads):
    share = -(-path.stat().st_size // threads)

    def read(start):
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
            file.seek(start)
            buffer = bytearray(2**23)
            while file.tell() < start + share and file.readinto(buffer):
                pass

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(0, share * threads, share)))


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.large_file", description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=40)
    parser.add_argument("--folder", help="for the file; must be on a disk")
    args = parser.parse_args(argv)
    total = int(args.gigabytes * 1e9 / (4 * COLUMNS))
    rows = factor_data(min(total, 1_953_125), COLUMNS, "float32")
    repeats = round(total / len(rows))
    n, size = repeats * len(rows), repeats * rows.nbytes
    expected = reference_variances(rows) * (len(rows) - 1) * repeats / (n - 1)

    times = []
    for _ in range(4):
        start = time.perf_counter()
        lowdim.PCA(COMPONENTS).fit(rows)
        times.append(time.perf_counter() - start)
    compute = rows.nbytes / min(times)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        write_repeated(path := Path(folder, "large.npy"), rows, repeats)
        disk = max(
            size / cold_seconds(path, lambda threads=threads: read_through(path, threads))[0]
            for threads in {1, settings().thread_count()}
        )
        Path("/proc/self/clear_refs").write_text("5")
        idle = resident("VmRSS")
        seconds, pca = cold_seconds(path, lambda: lowdim.PCA(COMPONENTS).fit(path))
        peak = resident("VmHWM") - idle
    print(f"{size / 1e9:.3g} GB in {seconds:.3g} s and {pca.n_passes_} pass(es)")
    print(
        f"GB/s: fit {size / seconds / 1e9:.3g}, disk {disk / 1e9:.3g}, compute {compute / 1e9:.3g}"
    )
    print(f"share of the slower: {size / seconds / min(disk, compute):.0%}")
    print(f"peak memory: {peak / 2**20:.0f} MiB of {settings().memory / 2**20:.0f}")
    print(f"error: {relative_error(pca.explained_variance_, expected):.0e}")


if __name__ == "__main__":
    main()
