"""SciPy's BLAS and LAPACK from kernels, called by symbol name so that callers can be cached."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from lowdim.kernels._simd import call


def blas(name: str, library: str = "blas") -> Any:
    """Make an intrinsic that calls a real routine with a tuple of its Fortran arguments.

    Arrays pass their first element's address, and the first one's dtype picks the precision.
    Characters pass as `ord("U")`, and floats take the arrays' precision.
    """
    for prefix in "sd":
        pointer = get_cython_function_address(f"scipy.linalg.cython_{library}", prefix + name)
        binding.add_symbol(f"lowdim_{prefix}{name}", pointer)

    @intrinsic
    def routine(_: Any, arguments: Any) -> Any:
        real = next(kind.dtype for kind in arguments if isinstance(kind, types.Array))

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
            pointers = []
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, args[0]), strict=True):
                if isinstance(kind, types.Array):
                    pointer = context.make_array(kind)(context, builder, value).data
                else:
                    target = real if isinstance(kind, types.Float) else types.int32
                    value = context.cast(builder, value, kind, target)
                    pointer = cgutils.alloca_once_value(builder, value)
                pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
            prefix = "s" if real == types.float32 else "d"
            call(builder, f"lowdim_{prefix}{name}", ir.VoidType(), *pointers)

        return types.void(arguments), codegen

    return routine
