"""Files behind fsspec URLs, with as much of `pathlib.Path` as the readers use."""

import contextlib
import errno
import hashlib
import io
import posixpath
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from lowdim.sources.extras import require
from lowdim.sources.scratch import Unpacked

# A request takes as long as reading megabytes does.
REQUEST_BYTES = 2**23
_BUFFER_BYTES = 2**16
# What stores call the version of an object, the surest first.
_VERSION_FIELDS = "ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created"


def is_url(name: Any) -> bool:
    return isinstance(name, str) and bool(re.match(r"[a-z][a-z0-9+]+(::[a-z0-9+]+)*://", name))


def without_secrets(url: str) -> str:
    """For messages: no password, and no signature in a web address's query."""
    url = re.sub(r"://[^/]*@", "://", url)
    return url.partition("?")[0] if re.search(r"https?://", url) else url


@contextlib.contextmanager
def _asking_for(url: str) -> Iterator[None]:
    """Web libraries' errors quote the whole address, so only their kind and status are kept."""
    try:
        yield
    except Exception as error:
        if (shown := without_secrets(url)) == url:
            raise
        kind = type(error) if type(error) in (FileNotFoundError, PermissionError) else OSError
        reason = f"{type(error).__name__} {getattr(error, 'status', '')}".strip()
        raise kind(f"cannot read {shown}: {reason}") from None


def find_files(url: str, storage_options: dict[str, Any] | None = None) -> list[Any]:
    """What a URL names, or else matches. A `file://` URL gives plain paths."""
    require("fsspec", "remote", f"Reading {without_secrets(url)}")
    from fsspec.core import url_to_fs
    from fsspec.implementations.local import LocalFileSystem

    system, name = url_to_fs(url, **storage_options or {})
    system.invalidate_cache()
    is_glob = re.search(r"[*?[]", without_secrets(url))
    with _asking_for(url):
        try:
            found = {name: system.info(name)}
        except FileNotFoundError:
            found = system.glob(name, detail=True) if is_glob else {}
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No file matches", without_secrets(url))
    if isinstance(system, LocalFileSystem):
        return list(map(Path, found))
    return [RemotePath(system, key, details) for key, details in found.items()]


class Status(NamedTuple):
    st_size: int
    st_mtime_ns: str  # the store's version, which is only ever compared
    st_ino: None = None

    @classmethod
    def of(cls, details: dict[str, Any]) -> Self:
        version = next((details[field] for field in _VERSION_FIELDS if details.get(field)), "")
        return cls(details.get("size") or 0, str(version))


class RemotePath:
    """Reads fetch ranges of bytes. A library that needs a real path gets a temporary copy."""

    def __init__(self, system: Any, key: str, details: dict[str, Any] | None = None) -> None:
        self.system, self.key, self._details = system, key, details
        self._copy = Unpacked()

    def __str__(self) -> str:
        return without_secrets(self.system.unstrip_protocol(self.key))

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.system, posixpath.join(self.key, name))

    @property
    def name(self) -> str:
        return posixpath.basename(str(self).rstrip("/"))

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    def with_suffix(self, suffix: str) -> "RemotePath":
        return RemotePath(self.system, posixpath.splitext(self.key)[0] + suffix)

    def absolute(self) -> Self:
        return self

    def resolve(self) -> str:
        return str(self)

    def samefile(self, opened_as: str) -> bool:
        return str(self) in opened_as

    def ask(self, method: str, **options: Any) -> Any:
        """Call a method of the file system on this path."""
        with _asking_for(self.system.unstrip_protocol(self.key)):
            return getattr(self.system, method)(self.key, **options)

    def _known(self) -> dict[str, Any]:
        if self._details is None:
            self._details = self.ask("info")
        return self._details

    def exists(self) -> bool:
        return bool(self.ask("exists"))

    def is_dir(self) -> bool:
        return bool(self._known()["type"] == "directory")

    def is_file(self) -> bool:
        return not self.is_dir()

    def stat(self) -> Status:
        """Asks the store each time."""
        if self._details and self.is_dir():
            return Status(0, "")
        self.system.invalidate_cache(self.key)
        return Status.of(self.ask("info"))

    def version_of_folder(self) -> str:
        self.system.invalidate_cache()
        files = self.ask("find", detail=True)
        listing = sorted((key, Status.of(details)) for key, details in files.items())
        return hashlib.sha256(repr(listing).encode()).hexdigest()

    def open(self, mode: str = "r", **text_options: Any) -> IO[Any]:
        if (size := self._known().get("size")) is None:
            raise OSError(f"the server does not tell the size of {self}; download it first")
        file = io.BufferedReader(_Ranges(self, size), _BUFFER_BYTES)
        return file if "b" in mode else io.TextIOWrapper(file, **text_options)

    def __fspath__(self) -> str:
        return str(self._copy.path(self._download))

    def _download(self, copy: IO[bytes]) -> Generator[None, None, None]:
        with self.open("rb") as file:
            while piece := file.read(REQUEST_BYTES):
                copy.write(piece)
                yield


class _Ranges(io.RawIOBase):
    """fsspec's own files keep caches outside our budget, and some share one position."""

    def __init__(self, path: RemotePath, size: int) -> None:
        self._path, self._size, self._position, self.name = path, size, 0, str(path)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Cannot seek before the start", self.name)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start = self._position
        count = min(len(buffer), self._size - start, 4 * REQUEST_BYTES)
        if count <= 0:
            return 0
        content = self._path.ask("cat_file", start=start, end=start + count)
        if len(content) != count:
            raise OSError(
                f"{self.name} gave {len(content):,} bytes where {count:,} were asked for: it "
                "changed while it was read, or its server does not send ranges"
            )
        memoryview(buffer).cast("B")[:count] = content
        self._position += count
        return count
