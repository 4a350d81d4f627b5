"""NumPy's `.npz`, and the sparse matrices that `scipy.sparse.save_npz` keeps in one."""

import struct
import zipfile
from collections.abc import Generator
from pathlib import Path
from typing import IO

from lowdim.sources.archives import open_zip, read_member
from lowdim.sources.files import FileShard, Layout
from lowdim.sources.formats import Options, choose_key
from lowdim.sources.formats.stored_sparse import PARTS, StoredSparseShard
from lowdim.sources.npy import parse_header, read_npy_header, reshaped
from lowdim.sources.scratch import Unpacked
from lowdim.sources.shard import Shard


class MemberShard(FileShard):
    """An array in an `.npz`. Its first use checks its CRC, and unpacks it if it is compressed."""

    unpacks = True

    def __init__(self, path: Path, name: str, layout: Layout, member: zipfile.ZipInfo) -> None:
        super().__init__(path, name, layout)
        self._member, self._unpacked = member, Unpacked()
        self._is_stored = member.compress_type == zipfile.ZIP_STORED

    def _data_path(self) -> Path:
        copy = self._unpacked.path(self._unpack)
        return self.path if self._is_stored else copy

    def _unpack(self, copy: IO[bytes]) -> Generator[None, None, None]:
        with open_zip(self.path) as archive, archive.open(self._member.filename) as member:
            while piece := member.read(2**18):
                if not self._is_stored:
                    copy.write(piece)
                yield


def open_shard(path: Path, options: Options) -> Shard:
    with open_zip(path) as archive:
        is_sparse = {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist())
        if options.key is not None or not is_sparse:
            return _member_shard(path, options.key, options.shape)
        kind, shape = (read_member(archive, f"{part}.npy", path) for part in ("format", "shape"))
    layout = kind.tobytes().replace(b"\0", b"").decode(errors="replace")
    if layout != "csr":
        raise ValueError(
            f"{path} holds a {layout.upper()} matrix, which cannot be read by rows. Pass "
            "scipy.sparse.load_npz(path), or save its .tocsr()."
        )
    if options.shape is not None:
        raise ValueError(f"{path} states its own shape; drop shape")
    vectors = [_member_shard(path, part, (-1, 1)) for part in PARTS]
    return StoredSparseShard(path, str(path), shape, vectors)


def _member_shard(path: Path, key: str | None, shape: tuple[int, int] | None) -> FileShard:
    with open_zip(path) as archive:
        members = {
            m.filename.removesuffix(".npy"): m
            for m in archive.infolist()
            if m.filename.endswith(".npy")
        }

        def shape_of(key: str) -> tuple[int, ...]:
            with archive.open(members[key]) as file:
                return parse_header(file, f"{path}[{key}]").shape

        matrices = list(members)
        if key is None and len(members) > 1:
            matrices = [name for name in members if len(shape_of(name)) > 1]
        key = choose_key(path, key, matrices, list(members))
        member, name = members[key], f"{path}[{key}]"
        with archive.open(member) as file:
            layout = read_npy_header(file, member.file_size, name)
    layout = reshaped(layout, shape, member.file_size, name)
    if member.compress_type == zipfile.ZIP_STORED:
        with path.open("rb") as file:
            # A member's 30-byte local header ends with the lengths of the two fields after it.
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        layout = layout._replace(offset=start + layout.offset)
    return MemberShard(path, name, layout, member)
