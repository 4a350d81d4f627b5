"""A disk cache of compiled kernels that is never stale and never in the way.

It stands in for Numba's, which misses edits to callees in other files and changes of compile
options, cannot read from a read-only folder, and shares one index between racing processes.
"""

import contextlib
import functools
import hashlib
import os
import pickle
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
def _stamp() -> bytes:
    """Hash everything whose change outdates every compiled kernel."""
    digest = hashlib.sha256(numba.__version__.encode())
    for path in sorted(_KERNELS.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def _folders() -> list[Path]:
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "lowdim")]
    return [_KERNELS / "__pycache__", Path(user_cache_dir("lowdim", False))]


@functools.cache
def _announce_compiling() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("lowdim: compiling kernels for this CPU; later runs reuse them", file=sys.stderr)


class KernelCache(NullCache):
    """One file for each signature, CPU and set of compile options."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        # Read the sources now: by the first call, an upgrade may have replaced them.
        self._stamp = _stamp()

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        options = numba.config.BOUNDSCHECK, repr(numba.config.OPT), numba.config.DEBUGINFO_DEFAULT
        key = repr((signature, codegen.magic_tuple(), options, sys.version, _KERNELS))
        name = f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.nbc"
        return [folder / name for folder in _folders()]

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for path in self._paths(signature, context.codegen()):
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                seal, payload = content[:32], content[32:]
                if seal == self._seal(payload):
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return
        payload = dumps(result._reduce())
        for path in self._paths(signature, result.codegen):
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._seal(payload) + payload)
                os.replace(draft, path)
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()

    def _seal(self, payload: bytes) -> bytes:
        """Tie a payload to today's sources. A stale or damaged file fails the comparison."""
        return hashlib.sha256(self._stamp + payload).digest()
