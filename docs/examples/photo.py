"""Reduce every 12 x 12 patch of a photograph, from a 450 MB file, in 32 MiB of memory.

The photograph is china.jpg from scikit-learn, by danielbuechele on Flickr (CC BY 2.0).
"""

import argparse
import contextlib
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import scipy.linalg
from PIL import Image
from sklearn.datasets import load_sample_image

import lowdim

SIDE, COMPONENTS, BUDGET = 12, 32, "32MiB"
WIDTH = SIDE * SIDE * 3


def write_patches(photo, path):
    """Write one row for each position of the patch. Returns the grid of positions."""
    patches = np.lib.stride_tricks.sliding_window_view(photo, (SIDE, SIDE, 3))[:, :, 0]
    with open(path, "wb") as file:
        for line in patches:
            line.astype(np.float32).tofile(file)
    return patches.shape[:2]


def reduce(data, out):
    with lowdim.config(memory=BUDGET):
        start = time.perf_counter()
        pca = lowdim.PCA(COMPONENTS).fit(data)
        fitted = time.perf_counter()
        scores = pca.transform(data, out=out)
    return pca, scores, fitted - start, time.perf_counter() - fitted


def rebuild(pca, scores, grid):
    """Tile the picture from the scores of the patches that do not overlap."""
    tiles = scores.reshape(*grid, COMPONENTS)[::SIDE, ::SIDE]
    down, across = tiles.shape[:2]
    patches = pca.inverse_transform(tiles.reshape(-1, COMPONENTS))
    picture = patches.reshape(down, across, SIDE, SIDE, 3).transpose(0, 2, 1, 3, 4)
    return picture.reshape(down * SIDE, across * SIDE, 3).clip(0, 255).round().astype(np.uint8)


def scipy_variances(data):
    mean = sum(rows.sum(axis=0, dtype=np.float64) for _, rows in data.blocks(4096)) / len(data)
    centred = (rows - mean for _, rows in data.blocks(4096))
    return scipy.linalg.eigvalsh(sum(c.T @ c for c in centred) / (len(data) - 1))[::-1]


@contextlib.contextmanager
def memory_growth():
    """Sample resident memory, as growth since the start."""
    process, done = psutil.Process(), threading.Event()
    start, samples = process.memory_info().rss, [0]

    def watch():
        while not done.wait(0.002):
            samples.append(process.memory_info().rss - start)

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        done.set()


def run(folder, picture_path):
    photo = load_sample_image("china.jpg")
    grid = write_patches(photo, folder / "patches.bin")
    data = lowdim.scan(folder / "patches.bin", dtype="float32", shape=(-1, WIDTH))
    size = (folder / "patches.bin").stat().st_size
    print(f"patches:       {len(data):,} x {WIDTH} float32, {size / 1e6:.0f} MB")

    # The first run compiles the kernels, or loads them from the cache.
    write_patches(photo[: 2 * SIDE], folder / "few.bin")
    reduce(lowdim.scan(folder / "few.bin", dtype="float32", shape=(-1, WIDTH)), folder / "few.npy")
    with memory_growth() as growth:
        pca, scores, fit_seconds, transform_seconds = reduce(data, folder / "reduced.npy")

    print(f"reduced file:  {len(scores):,} x {COMPONENTS}, {scores.nbytes / 1e6:.0f} MB")
    print(f"variance kept: {pca.explained_variance_ratio_.sum():.2%}")
    speed = size / fit_seconds / 1e9
    print(f"fit:           {fit_seconds:.2f} s, {speed:.1f} GB/s, {pca.n_passes_} pass(es)")
    print(f"transform:     {transform_seconds:.2f} s")
    print(f"peak memory:   {max(growth) / 2**20:.0f} MiB above the idle process; budget {BUDGET}")
    error = abs(pca.explained_variance_ / scipy_variances(data)[:COMPONENTS] - 1).max()
    print(f"against SciPy: variances agree to {error:.0e}")

    rebuilt = rebuild(pca, scores, grid)
    original = photo[: rebuilt.shape[0], : rebuilt.shape[1]]
    Image.fromarray(np.hstack([original, rebuilt])).save(picture_path)
    print(f"picture:       {picture_path} (original on the left, rebuilt on the right)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="rebuilt.png")
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch), parser.parse_args().picture)
