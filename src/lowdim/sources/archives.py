"""`.npz` files as archives, with their claims of size checked before anything is read."""

import contextlib
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lowdim.sources.npy import read_npy_header
from lowdim.sources.shard import Array

_ZIP_ERRORS = (
    zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError,
    UnicodeError, struct.error, OverflowError,
)  # fmt: skip


@contextlib.contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            size = file.seek(0, os.SEEK_END)
            for member in archive.infolist():
                if not 0 <= member.header_offset <= size - member.compress_size:
                    raise zipfile.BadZipFile(f"{member.filename} lies outside the file")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise zipfile.BadZipFile(f"{member.filename} is not packed as NumPy packs")
                # Deflate shrinks nothing to less than a 1,032nd.
                if member.file_size > member.compress_size * (1032 if member.compress_type else 1):
                    raise zipfile.BadZipFile(f"{member.filename} claims more bytes than it has")
            yield archive
    except _ZIP_ERRORS as error:
        raise ValueError(f"{path} is damaged or is not an .npz file: {error}") from None


def read_arrays(path: Path) -> dict[str, Array]:
    """Every array of an `.npz` that we wrote. They take no more memory than the file's size."""
    size = path.stat().st_size
    with open_zip(path) as archive:
        if (claimed := sum(member.file_size for member in archive.infolist())) > size:
            raise ValueError(
                f"{path} is damaged or was compressed: its {size:,} bytes claim to hold {claimed:,}"
            )
        names = archive.namelist()
        return {name.removesuffix(".npy"): read_member(archive, name, path) for name in names}


def read_member(archive: zipfile.ZipFile, member: str, path: Path) -> Array:
    with archive.open(member) as file:
        read_npy_header(file, archive.getinfo(member).file_size, f"{path}[{member}]")
        file.seek(0)
        try:
            return np.lib.format.read_array(file)
        except ValueError as error:
            raise ValueError(f"{path}[{member}] is damaged: {error}") from None
