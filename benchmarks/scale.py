"""asv benchmarks of Dask workers, checkpoints and memory maps."""

import glob
import os
import tracemalloc

import numpy as np

import lowdim

from .clusters import spread, two_workers, write_shards
from .measures import error, memory_of, scaled, unit
from .workloads import reference_variances, relative_error


class Shards:
    def setup_cache(self):
        return write_shards(os.getcwd(), scaled(2_000_000, 2000), 128)[1]

    def setup(self, pattern):
        self.mapped = np.load(pattern.replace("*", "0"), mmap_mode="r")
        lowdim.PCA(16).fit(self.mapped)

    def time_fit_with_checkpoint(self, pattern):
        lowdim.PCA(16).fit(pattern, checkpoint="progress")

    def time_fit_memory_map(self, pattern):
        lowdim.PCA(16).fit(self.mapped)

    track_memory = memory_of(time_fit_with_checkpoint)

    @error
    def track_variance_error(self, pattern):
        pca = lowdim.PCA(16).fit(pattern, checkpoint="progress")
        X = np.concatenate([np.load(path) for path in sorted(glob.glob(pattern))])
        return relative_error(pca.explained_variance_, reference_variances(X))


class Cluster:
    def setup(self):
        self.X, self.pattern = write_shards(os.getcwd(), scaled(2_000_000, 2000), 128)
        self.client = two_workers()
        self.array = spread(self.client, self.X)
        lowdim.set_config(client=self.client)
        self.pca = lowdim.PCA(16).fit(self.pattern)
        self.time_transform_array()

    def teardown(self):
        lowdim.set_config(client=False)
        self.client.shutdown()

    def time_fit_shards(self):
        lowdim.PCA(16).fit(self.pattern)

    def time_fit_array(self):
        lowdim.PCA(16).fit(self.array)

    def time_transform_array(self):
        self.pca.transform(self.array).sum().compute(scheduler=self.client)

    @unit("bytes")
    def track_worker_memory(self):
        self.client.run(tracemalloc.start)
        self.time_fit_shards()
        figures = self.client.run(tracemalloc.get_traced_memory)
        self.client.run(tracemalloc.stop)
        return max(peak for _, peak in figures.values())

    @error
    def track_variance_error(self):
        return relative_error(self.pca.explained_variance_, reference_variances(self.X))

    @unit("bytes")
    def track_bytes_between_workers(self):
        def sent():
            totals = self.client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
            return sum(totals.values())

        before = sent()
        self.time_fit_shards()
        return sent() - before
