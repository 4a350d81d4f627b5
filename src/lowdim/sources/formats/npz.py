"""NumPy's `.npz`, and the sparse matrices that `scipy.sparse.save_npz` keeps in one."""

from pathlib import Path

from lowdim.sources.files import npz_shard
from lowdim.sources.formats import Options
from lowdim.sources.shard import Shard


def open_shard(path: Path, options: Options) -> Shard:
    return npz_shard(path, options.key, options.shape)
