"""asv benchmarks of PCA and streaming covariance: time, memory and accuracy."""

import os

import lowdim

from .workloads import factor_data, reference_variances, relative_error, write_factor_file


class Arrays:
    params = (
        [
            "1000000x16 float64 C",
            "500000x128 float32 C",
            "500000x101 float32 F",
            "50000x768 float32 C",
            "50000x768 float16 C",
            "50000x768 uint8 C",
            "150x4 float64 C",
        ],
    )
    param_names = ("data",)

    def setup(self, data):
        shape, dtype, order = data.split()
        n, p = map(int, shape.split("x"))
        self.X, self.k = factor_data(n, p, dtype, order), max(p // 12, 2)
        self.pca = lowdim.PCA(self.k).fit(self.X)
        self.pca.transform(self.X[:1])

    def time_fit(self, data):
        lowdim.PCA(self.k).fit(self.X)

    def time_transform(self, data):
        self.pca.transform(self.X)

    def time_covariance(self, data):
        lowdim.StreamingCovariance().fit(self.X)

    def track_variance_error(self, data):
        return relative_error(self.pca.explained_variance_, reference_variances(self.X))

    def track_passes(self, data):
        return self.pca.n_passes_

    track_variance_error.unit = "relative error"
    track_passes.unit = "passes"


class Files:
    def setup_cache(self):
        write_factor_file("factor.npy", 2_000_000, 128, "float32")
        return os.path.abspath("factor.npy")

    def setup(self, path):
        lowdim.set_config(memory="64MiB")
        self.pca = lowdim.PCA(16).fit(path)
        self.pca.transform(self.pca.mean_[None].astype("float32"))

    def time_fit(self, path):
        lowdim.PCA(16).fit(path)

    def time_transform_to_file(self, path):
        self.pca.transform(path, out="scores.npy")

    def peakmem_fit_and_transform(self, path):
        lowdim.PCA(16).fit(path).transform(path, out="scores.npy")


class SingleRows:
    def setup(self):
        X = factor_data(1000, 32)
        self.row = X[:1]
        self.fitted, self.growing = lowdim.PCA(4).fit(X), lowdim.PCA(4).fit(X)
        self.window = lowdim.StreamingCovariance().fit(X)
        self.time_transform()
        self.time_slide_window()

    def time_partial_fit(self):
        self.growing.partial_fit(self.row)

    def time_transform(self):
        self.fitted.transform(self.row)

    def time_slide_window(self):
        self.window.partial_fit(self.row).remove(self.row)
