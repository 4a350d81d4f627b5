"""The one place that holds the compile options."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from lowdim.kernels._cache import KernelCache

# No fastmath: it would delete the NaN checks and the compensated sums.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python may call. It cannot allocate, and counts no references."""
    return _compiled(function, _nrt=False)


def allocating_kernel(function: Callable[..., Any]) -> Any:
    return _compiled(function, _nrt=True)


def inner(function: Callable[..., Any]) -> Any:
    """As `kernel`, for a function that only kernels call."""
    return _compiled(function, _nrt=False, no_cpython_wrapper=True)


def strided(dtype: Any, ndim: int = 2) -> Any:
    """The Numba type that accepts every layout, read-only or not."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "A", readonly=True)


def compile_for(function: Any, *signature: Any) -> Any:
    """Compile a kernel for one signature.

    Calls convert to that signature, where a plain kernel would compile anew for each layout.
    """
    dispatcher = kernel(function.py_func)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher
