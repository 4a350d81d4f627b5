"""Digests of sources and functions that are equal, across processes, if their results must be."""

import contextlib
import copyreg
import dis
import functools
import hashlib
import site
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from lowdim.sources.arrays import MappedShard, SliceableShard
from lowdim.sources.dask_shards import DaskShard, is_dask
from lowdim.sources.remote import RemotePath
from lowdim.sources.scratch import Unpacked
from lowdim.sources.shard import Array, Shard

_PLAIN = type(None), bool, int, float, complex, str, bytes, range, slice, PurePath, np.dtype
_WRAPPERS: Any = staticmethod, classmethod, Dispatcher, type(functools.cache(len))
_BOOKKEEPING = "_abc", "__slotnames__", "__firstlineno__"
_INSTALLED = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
    "<frozen",
)


class Fingerprints:
    """A function counts with its code and all the values that it names, unless it is a library's.

    An array counts with its content, and a file with its path, size and time of change. Shards
    do not change during a fit, so each is read once.
    """

    def __init__(self) -> None:
        self._shards = weakref.WeakKeyDictionary[Shard, bytes]()

    def of(self, value: Any) -> str:
        return self._digest(value, {}).hex()[:32]

    def _digest(self, value: Any, seen: dict[int, tuple[Any, bytes]]) -> bytes:
        if isinstance(value, _PLAIN):
            return hashlib.sha256(repr(value).encode(errors="backslashreplace")).digest()
        if id(value) in seen:
            return seen[id(value)][1]
        if isinstance(value, Shard) and value in self._shards:
            return self._shards[value]
        seen[id(value)] = value, b"cycle"  # keeping `value` keeps its id its own
        digest = hashlib.sha256(type(value).__qualname__.encode())
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            _add_array(digest, value)
        else:
            parts = [self._digest(part, seen) for part in _parts(value)]
            digest.update(b"".join(sorted(parts) if isinstance(value, set | frozenset) else parts))
        seen[id(value)] = value, digest.digest()
        if isinstance(value, Shard):
            self._shards[value] = digest.digest()
        return digest.digest()


def _add_array(digest: Any, array: Array) -> None:
    digest.update(repr((array.dtype, array.shape, array.flags.f_contiguous)).encode())
    array = np.atleast_1d(array.T if array.flags.f_contiguous else array)
    step = max(2**20 // max(array[:1].nbytes, 1), 1)
    for start in range(0, len(array), step):
        digest.update(array[start : start + step].tobytes())


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        members = {} if _is_installed(sys.modules.get(value.__module__)) else vars(value)
        kept = [item for item in members.items() if not item[0].startswith(_BOOKKEEPING)]
        return [value.__qualname__, value.__bases__, kept]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, _WRAPPERS):
        return [value.__wrapped__]
    if isinstance(value, RemotePath):  # its credentials may be renewed
        return [str(value)]
    if isinstance(value, Unpacked):
        return []
    if isinstance(value, DaskShard):
        return [value.key, value.shape, value.dtype]
    if isinstance(value, MappedShard) and (identity := value.identity()):
        return [identity]
    if isinstance(value, SliceableShard):  # it may be too large to read, and has no version
        return [type(value.array), value.shape, value.dtype]
    if is_dask(value):
        return [sys.modules["dask.base"].tokenize(value)]
    return _pickled_parts(value)


def _pickled_parts(value: Any) -> list[Any]:
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # locks, open files and the like hold nothing that can be compared
        return []
    if isinstance(recipe, str):
        return [recipe]
    maker, arguments, state, items, entries = (*recipe, None, None, None)[:5]
    if isinstance(state, dict):
        state = {
            name: part
            for name, part in state.items()
            if not isinstance(getattr(type(value), str(name), None), functools.cached_property)
        }
    return [maker, arguments, state, list(items or ()), list(entries or ())]


def _function_parts(function: types.FunctionType) -> list[Any]:
    parts: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            parts.append(cell.cell_contents)
    if _is_installed(sys.modules.get(function.__module__)):
        return [function.__module__, function.__qualname__, function.__code__, *parts]
    steps = list(_instructions(function.__code__))
    names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
    parts += [function.__globals__[name] for name in names if name in function.__globals__]
    imported = [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    parts += [module for module in imported if module and not _is_installed(module)]
    opened: list[types.ModuleType] = []
    for part in parts:  # which grows, so as to reach `package.module.name`
        if isinstance(part, types.ModuleType) and not _is_installed(part) and part not in opened:
            opened.append(part)
            parts += [vars(part)[name] for name in names if name in vars(part)]
    return [function.__code__, vars(function), *parts]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_installed(module: Any) -> bool:
    name = getattr(module, "__name__", "__main__")
    if name.partition(".")[0] in ("lowdim", *sys.builtin_module_names):
        return True
    return name != "__main__" and str(getattr(module, "__file__", "")).startswith(_INSTALLED)
