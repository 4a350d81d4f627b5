"""The files that a path, a glob or a URL names."""

import errno
import glob
import os
import re
from pathlib import Path
from typing import Any, cast

from lowdim.sources.remote import RemotePath, find_files, is_url


def matching_paths(pattern: Any, storage_options: Any = None) -> list[Path]:
    """For a URL they are `RemotePath`s, which readers can use in the same way."""
    if isinstance(pattern, RemotePath):
        return [cast(Path, pattern)]
    if is_url(pattern):
        return sorted(find_files(pattern, storage_options), key=lambda p: natural_order(str(p)))
    name = os.path.expanduser(pattern)
    if os.path.exists(name):
        return [Path(name)]
    if matches := glob.glob(name, recursive=True):
        return [Path(match) for match in sorted(matches, key=natural_order)]
    raise FileNotFoundError(errno.ENOENT, "No file matches", name)


def natural_order(name: str) -> tuple[list[Any], str]:
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name
