"""NumPy's `.npz`, and the sparse matrices that `scipy.sparse.save_npz` keeps in one."""

from pathlib import Path

import numpy as np

from lowdim.sources.files import npz_shard, open_zip
from lowdim.sources.formats import Options
from lowdim.sources.formats.stored_sparse import PARTS, StoredSparseShard
from lowdim.sources.shard import Shard


def open_shard(path: Path, options: Options) -> Shard:
    with open_zip(path) as archive:
        is_sparse = {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist())
        if options.key is not None or not is_sparse:
            return npz_shard(path, options.key, options.shape)
        with archive.open("format.npy") as kind, archive.open("shape.npy") as sizes:
            layout, shape = np.load(kind).astype(str).item(), np.load(sizes)
    if layout != "csr":
        raise ValueError(
            f"{path} holds a {layout.upper()} matrix, which cannot be read by rows. Pass "
            "scipy.sparse.load_npz(path), or save its .tocsr()."
        )
    if options.shape is not None:
        raise ValueError(f"{path} states its own shape; drop shape")
    vectors = [npz_shard(path, part, (-1, 1)) for part in PARTS]
    return StoredSparseShard(path, str(path), shape, vectors)
