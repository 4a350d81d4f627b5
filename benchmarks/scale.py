"""asv benchmarks of Dask workers, checkpoints and memory maps."""

import os

import numpy as np

import lowdim

from .clusters import spread, two_workers, write_shards


class Shards:
    def setup_cache(self):
        return write_shards(os.getcwd(), 2_000_000, 128)[1]

    def setup(self, pattern):
        self.mapped = np.load(pattern.replace("*", "0"), mmap_mode="r")
        lowdim.PCA(16).fit(self.mapped)

    def time_fit_with_checkpoint(self, pattern):
        lowdim.PCA(16).fit(pattern, checkpoint="progress")

    def time_fit_memory_map(self, pattern):
        lowdim.PCA(16).fit(self.mapped)


class Cluster:
    params, param_names, timeout = ([200_000, 2_000_000],), ("rows",), 300

    def setup(self, rows):
        X, self.pattern = write_shards(os.getcwd(), rows, 128)
        self.client = two_workers()
        self.array = spread(self.client, X)
        lowdim.set_config(client=self.client)
        self.pca = lowdim.PCA(16).fit(self.pattern)
        self.time_transform_array(rows)

    def teardown(self, rows):
        lowdim.set_config(client=False)
        self.client.shutdown()

    def time_fit_shards(self, rows):
        lowdim.PCA(16).fit(self.pattern)

    def time_fit_array(self, rows):
        lowdim.PCA(16).fit(self.array)

    def time_transform_array(self, rows):
        self.pca.transform(self.array).sum().compute(scheduler=self.client)

    def track_bytes_between_workers(self, rows):
        def sent():
            totals = self.client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
            return sum(totals.values())

        before = sent()
        lowdim.PCA(16).fit(self.pattern)
        return sent() - before

    track_bytes_between_workers.unit = "bytes"
