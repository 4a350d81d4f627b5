"""asv benchmarks of PCA and streaming covariance, from arrays, frames, files and the command."""

import contextlib
import io
import os

import numpy as np

import lowdim
from lowdim.cli import main

from .measures import error, memory_of, scaled, unit
from .workloads import (
    array_error,
    factor_data,
    reference_variances,
    relative_error,
    write_factor_file,
)


class Arrays:
    params = (
        [
            "1000000x16 float64 C",
            "500000x128 float32 C",
            "500000x101 float32 F",
            "500000x101 float32 frame",
            "50000x768 float32 C",
            "50000x768 float16 C",
            "50000x768 uint8 C",
            "150x4 float64 C",
        ],
    )
    param_names = ("data",)

    def setup(self, data):
        shape, dtype, layout = data.split()
        n, p = map(int, shape.split("x"))
        self.X = self.array = factor_data(scaled(n, 150), p, dtype, "F" if layout == "F" else "C")
        if layout == "frame":
            import pandas as pd

            self.X = pd.DataFrame({f"x{j}": column for j, column in enumerate(self.array.T)})
        self.k = max(p // 12, 2)
        self.pca = lowdim.PCA(self.k).fit(self.X)
        self.scores = self.pca.transform(self.X)
        self.pca.inverse_transform(self.scores[:1000])

    def time_fit(self, data):
        lowdim.PCA(self.k).fit(self.X)

    def time_transform(self, data):
        self.pca.transform(self.X)

    def time_inverse_transform(self, data):
        self.pca.inverse_transform(self.scores)

    track_memory = memory_of(time_fit)
    track_transform_memory = memory_of(time_transform)

    @error
    def track_variance_error(self, data):
        return relative_error(self.pca.explained_variance_, reference_variances(self.array))

    @error
    def track_score_error(self, data):
        centred = self.array[:1000].astype(np.float64) - self.pca.mean_
        return array_error(self.scores[:1000], centred @ self.pca.components_.T)

    @unit("passes")
    def track_passes(self, data):
        return self.pca.n_passes_


class Covariance:
    params = ([16, 256],)
    param_names = ("columns",)

    def setup(self, columns):
        self.X = factor_data(scaled(16_000_000 // columns), columns)
        self.model = lowdim.StreamingCovariance().fit(self.X)

    def time_fit(self, columns):
        lowdim.StreamingCovariance().fit(self.X)

    track_memory = memory_of(time_fit)

    @error
    def track_error(self, columns):
        return array_error(self.model.covariance_, np.cov(self.X.T))


class Files:
    def setup_cache(self):
        path = os.path.abspath("factor.npy")
        write_factor_file(path, scaled(2_000_000), 128, "float32")
        self.setup(path)  # compiles here, where the memory is not counted
        return path

    def setup(self, path):
        lowdim.set_config(memory="64MiB")
        self.pca = lowdim.PCA(16).fit(path)
        self.time_transform_to_file(path)

    def time_fit(self, path):
        lowdim.PCA(16).fit(path)

    def time_transform_to_file(self, path):
        self.pca.transform(path, out="scores.npy")

    def time_command(self, path):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            main(["pca", path, "-k", "16", "--scores", "scores.npy", "--force", "--traceback"])

    def time_save_and_load(self, path):
        self.pca.save("pca.npz")
        lowdim.load("pca.npz")

    def peakmem_fit_and_transform(self, path):
        lowdim.PCA(16).fit(path).transform(path, out="scores.npy")

    @error
    def track_variance_error(self, path):
        reference = reference_variances(np.load(path, mmap_mode="r"))
        return relative_error(self.pca.explained_variance_, reference)

    @unit("passes")
    def track_passes(self, path):
        return self.pca.n_passes_


class SingleRows:
    def setup(self):
        self.X = factor_data(1000, 32)
        self.row = self.X[:1]
        self.fitted, self.growing = lowdim.PCA(4).fit(self.X), lowdim.PCA(4).fit(self.X)
        self.window = lowdim.StreamingCovariance().fit(self.X)
        self.time_transform()
        self.time_slide_window()

    def time_partial_fit(self):
        self.growing.partial_fit(self.row)

    def time_transform(self):
        self.fitted.transform(self.row)

    def time_slide_window(self):
        self.window.partial_fit(self.row).remove(self.row)

    track_memory = memory_of(time_slide_window)

    @error
    def track_drift(self):
        for row in self.X:
            self.window.partial_fit(row[None]).remove(row[None])
        return array_error(self.window.covariance_, np.cov(self.X.T))
