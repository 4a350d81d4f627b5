"""NumPy's `.npz`, and the sparse matrices that `scipy.sparse.save_npz` keeps in one."""

from pathlib import Path

from lowdim.sources.files import npz_shard, open_zip, read_member
from lowdim.sources.formats import Options
from lowdim.sources.formats.stored_sparse import PARTS, StoredSparseShard
from lowdim.sources.shard import Shard


def open_shard(path: Path, options: Options) -> Shard:
    with open_zip(path) as archive:
        is_sparse = {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist())
        if options.key is not None or not is_sparse:
            return npz_shard(path, options.key, options.shape)
        kind, shape = (read_member(archive, f"{part}.npy", path) for part in ("format", "shape"))
    layout = kind.tobytes().replace(b"\0", b"").decode(errors="replace")
    if layout != "csr":
        raise ValueError(
            f"{path} holds a {layout.upper()} matrix, which cannot be read by rows. Pass "
            "scipy.sparse.load_npz(path), or save its .tocsr()."
        )
    if options.shape is not None:
        raise ValueError(f"{path} states its own shape; drop shape")
    vectors = [npz_shard(path, part, (-1, 1)) for part in PARTS]
    return StoredSparseShard(path, str(path), shape, vectors)
