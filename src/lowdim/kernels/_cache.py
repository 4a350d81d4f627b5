"""A disk cache of compiled kernels that is never stale and never in the way.

It stands in for Numba's, which misses edits to callees in other files and changes of compile
options, cannot read from a read-only folder, and shares one index between racing processes.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

_KERNELS = Path(__file__).parent


@functools.cache
def _sources() -> dict[str, str]:
    return {path.stem: path.read_text("utf-8") for path in _KERNELS.glob("*.py")}


@functools.cache
def _stamp(module: str) -> bytes:
    """Hash the module and every kernel module that it imports, directly or not."""
    sources, reached = _sources(), [module.rpartition(".")[2]]
    for name in reached:
        imports = re.findall(r"lowdim\.kernels(?:\.| import )(\([^)]*|[\w, ]+)", sources[name])
        reached += sorted(set(re.findall(r"\w+", " ".join(imports))) & sources.keys() - {*reached})
    content = numba.__version__ + "".join(sources[name] for name in reached)
    return hashlib.sha256(content.encode()).digest()


def _folders() -> list[Path]:
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "lowdim")]
    return [_KERNELS / "__pycache__", Path(user_cache_dir("lowdim", False))]


def saved_folder() -> Path:
    """Where newly compiled kernels go."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    raise PermissionError("no folder for compiled kernels is writable; set NUMBA_CACHE_DIR")


@functools.cache
def _announce_compiling() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("lowdim: compiling kernels for this CPU; later runs reuse them", file=sys.stderr)


class KernelCache(NullCache):
    """One file for each signature, CPU and set of compile options."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        # Read the sources now: by the first call, an upgrade may have replaced them.
        self._stamp = _stamp(function.__module__)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        options = numba.config.BOUNDSCHECK, repr(numba.config.OPT), numba.config.DEBUGINFO_DEFAULT
        key = repr((signature, codegen.magic_tuple(), options, sys.version, _KERNELS))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name = self._file_name(signature, context.codegen())
        for folder in _folders():
            with contextlib.suppress(OSError):
                content = (folder / name).read_bytes()
                seal, payload = content[:32], content[32:]
                if seal == self._seal(payload):
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return
        payload = dumps(result._reduce())
        with contextlib.suppress(OSError):  # without a cache we are only slower to start
            path = saved_folder() / self._file_name(signature, result.codegen)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                draft.write_bytes(self._seal(payload) + payload)
                os.replace(draft, path)
            finally:
                draft.unlink(missing_ok=True)

    def _seal(self, payload: bytes) -> bytes:
        """Tie a payload to today's sources. A stale or damaged file fails the comparison."""
        return hashlib.sha256(self._stamp + payload).digest()
