"""Named vector operations, so that kernels use explicit vectors and still read as algorithms.

A vector holds consecutive elements of an array. Wherever an operation takes `like`, that is a
vector, a tuple or an array whose element type and lane count the result takes; an array stands for
one full register of its dtype. Vectors support `+ - * /`, with each other and with scalars, and
`abs`. Comparing with `>` gives a mask for `where` and `any_lane`.
Every memory access honours `NUMBA_BOUNDSCHECK`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lowdim.kernels._cpu import AVX512, HALF_CONVERSION, VECTOR_BYTES

# Numba has no float16 on the CPU. Kernels see it as this record, and `load` widens it.
HALF = np.dtype([("float16_bits", np.uint16)])
# NumPy takes any byte but zero as True, and so does `load` with this record.
FLAG = np.dtype([("bool_byte", np.uint8)])
_HALF, _FLAG = numba.from_dtype(HALF), numba.from_dtype(FLAG)
_RECORD_BITS = {_HALF: 16, _FLAG: 8}
I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def vector_like(like: Any) -> Vector:
    if isinstance(like, Vector):
        return like
    if isinstance(like, types.UniTuple):
        return Vector(like.dtype, like.count)
    return Vector(like.dtype, 8 * VECTOR_BYTES // like.dtype.bitwidth)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def suffix(llvm_type: Any) -> str:
    """The type's part of an overloaded LLVM intrinsic's name."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return llvm_type.intrinsic_name


def broadcast(builder: Any, value: Any, count: int) -> Any:
    empty = ir.VectorType(value.type, count)(None)
    first = builder.insert_element(empty, value, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, count)(None))


def locate(context: Any, builder: Any, array_type: Any, array: Any, index: list[Any]) -> Any:
    """The address of `array[index]`, without negative indices."""
    fields = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(
        context, builder, array_type, fields, index, boundscheck=context.enable_boundscheck
    )


def _index(context: Any, builder: Any, index_type: Any, index: Any) -> list[Any]:
    if not isinstance(index_type, types.BaseTuple):
        return [context.cast(builder, index, index_type, types.intp)]
    parts = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    return [context.cast(builder, part, kind, types.intp) for part, kind in parts]


def _widen_half(builder: Any, bits: Any) -> Any:
    count = bits.type.count
    floats, words = ir.VectorType(ir.FloatType(), count), ir.VectorType(I32, count)
    if HALF_CONVERSION:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), count)), floats)
    # Moved into a float32's fields, the bits are the value times 2^-112, subnormals included.
    wide = builder.zext(bits, words)
    size = builder.shl(builder.and_(wide, words(0x7FFF)), words(13))
    finite = builder.bitcast(builder.fmul(builder.bitcast(size, floats), floats(2.0**112)), words)
    is_finite = builder.icmp_unsigned("<", size, words(0x7C00 << 13))
    size = builder.select(is_finite, finite, builder.or_(size, words(0x7F800000)))
    sign = builder.shl(builder.and_(wide, words(0x8000)), words(16))
    return builder.bitcast(builder.or_(size, sign), floats)


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Convert each lane of `value` between two element types."""
    if source == _HALF:
        value, source = _widen_half(builder, value), types.float32
    elif source == _FLAG:
        value = builder.icmp_unsigned("!=", value, value.type(None))
    result = ir.VectorType(context.get_value_type(target), value.type.count)
    if source == target:
        return value
    if isinstance(source, types.Float):
        wider = target.bitwidth > source.bitwidth
        return (builder.fpext if wider else builder.fptrunc)(value, result)
    signed = getattr(source, "signed", False)
    if isinstance(target, types.Float):
        return (builder.sitofp if signed else builder.uitofp)(value, result)
    return (builder.sext if signed else builder.zext)(value, result)


def _access(
    context: Any, builder: Any, signature: Any, args: Any, lanes: int
) -> tuple[Any, Any | None]:
    """The vector pointer for a load or store, and the lane count if the call gives one."""
    array = signature.args[0]
    index = _index(context, builder, signature.args[1], args[1])
    count = None
    if len(args) == 4:
        count = context.cast(builder, args[3], signature.args[3], types.intp)
        count = builder.select(builder.icmp_signed("<", count, I64(lanes)), count, I64(lanes))
    first = locate(context, builder, array, args[0], index)
    if context.enable_boundscheck:
        # The lanes run along whichever axis is contiguous, which only the strides can tell.
        fields = context.make_array(array)(context, builder, args[0])
        reach = builder.sub(count or I64(lanes), I64(1))
        fits = builder.icmp_signed("<=", reach, I64(0))
        shape, strides = (cgutils.unpack_tuple(builder, t) for t in (fields.shape, fields.strides))
        for start, size, stride in zip(index, shape, strides, strict=True):
            inside = builder.icmp_signed("<", builder.add(start, reach), size)
            contiguous = builder.icmp_signed("==", stride, fields.itemsize)
            fits = builder.or_(fits, builder.and_(inside, contiguous))
        with builder.if_then(builder.not_(fits), likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("vector out of bounds",))
    bits = _RECORD_BITS.get(array.dtype)
    element = ir.IntType(bits) if bits else context.get_data_type(array.dtype)
    return builder.bitcast(first, ir.VectorType(element, lanes).as_pointer()), count


def _masked(builder: Any, count: Any, lanes: int, whole: Any, partial: Any) -> None:
    """Emit `partial(mask)`, behind a test for a whole vector where masks are slow."""
    numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
    mask = builder.icmp_signed("<", numbers, broadcast(builder, builder.trunc(count, I32), lanes))
    if AVX512:
        partial(mask)
        return
    with builder.if_else(builder.icmp_signed("==", count, I64(lanes)), likely=True) as (yes, no):
        with yes:
            whole()
        with no:
            partial(mask)


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    result = signature.return_type
    pointer, count = _access(context, builder, signature, args, result.lanes)
    stored = pointer.type.pointee
    slot = cgutils.alloca_once(builder, stored)

    def whole() -> None:
        builder.store(builder.load(pointer, align=1), slot)

    def partial(mask: Any) -> None:
        name = f"llvm.masked.load.{suffix(stored)}.p0"
        builder.store(call(builder, name, stored, pointer, I32(1), mask, stored(None)), slot)

    whole() if count is None else _masked(builder, count, result.lanes, whole, partial)
    return convert(context, builder, builder.load(slot), signature.args[0].dtype, result.dtype)


def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    array, _, vector = signature.args[:3]
    pointer, count = _access(context, builder, signature, args, vector.lanes)
    value = convert(context, builder, args[2], vector.dtype, array.dtype)

    def whole() -> None:
        builder.store(value, pointer, align=1)

    def partial(mask: Any) -> None:
        name = f"llvm.masked.store.{suffix(value.type)}.p0"
        call(builder, name, ir.VoidType(), value, pointer, I32(1), mask)

    whole() if count is None else _masked(builder, count, vector.lanes, whole, partial)


@intrinsic
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """The elements that start at `array[index]`, converted."""
    return vector_like(like)(array, index, like), _load


@intrinsic
def load_first(_: Any, array: Any, index: Any, like: Any, count: Any) -> Any:
    """As `load`, but reads at most `count` elements. The other lanes are zero."""
    return vector_like(like)(array, index, like, count), _load


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes, converted, from `array[index]` on."""
    return types.void(array, index, vector), _store


@intrinsic
def store_first(_: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """As `store`, but writes at most `count` elements."""
    return types.void(array, index, vector, count), _store


@intrinsic
def element(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` as a float64, for every dtype that `load` reads."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _load(context, builder, Vector(types.float64, 1)(array, index), args)
        return builder.extract_element(vector, I32(0))

    return types.float64(array, index), codegen


@intrinsic
def address(_: Any, array: Any) -> Any:
    """The address of the first element, for `prefetch`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, I64)

    return types.intp(array), codegen


def emit_prefetch(builder: Any, pointer: Any) -> None:
    pointer = builder.bitcast(pointer, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


@intrinsic
def prefetch(_: Any, location: Any) -> Any:
    """Ask for an address to be brought into the second-level cache. Any address is safe."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(args[0], cgutils.voidptr_t))

    return types.void(types.intp), codegen


@intrinsic
def lanes(_: Any, like: Any) -> Any:
    return types.intp(like), lambda *_: I64(vector_like(like).lanes)


def _operands(context: Any, builder: Any, signature: Any, args: Any, like: Any) -> list[Any]:
    """The arguments as values of the type `like`, with scalars converted and broadcast."""
    if not isinstance(like, Vector):
        return [context.cast(builder, *p, like) for p in zip(args, signature.args, strict=True)]
    return [
        arg
        if isinstance(kind, Vector)
        else broadcast(builder, context.cast(builder, arg, kind, like.dtype), like.lanes)
        for arg, kind in zip(args, signature.args, strict=True)
    ]


def _common(*kinds: Any) -> Any:
    """The type of an operation's result: its first vector's, or else its first argument's."""
    return next((kind for kind in kinds if isinstance(kind, Vector)), kinds[0])


@intrinsic
def splat(_: Any, value: Any, like: Any) -> Any:
    """A vector with `value` in every lane."""
    result = vector_like(like)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _operands(context, builder, result(value), args[:1], result)[0]

    return result(value, like), codegen


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """The same lanes as float64, in as many registers as that takes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return convert(context, builder, args[0], vector.dtype, types.float64)

    return Vector(types.float64, vector.lanes)(vector), codegen


def _elementwise(name: str) -> Callable[..., Any]:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _operands(context, builder, signature, args, signature.return_type)
        return call(builder, f"llvm.{name}.{suffix(values[0].type)}", values[0].type, *values)

    return codegen


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with one rounding on every CPU, for scalars or vectors."""
    return _common(a, b, c)(a, b, c), _elementwise("fma")


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where that is faster, for scalars or vectors."""
    return _common(a, b, c)(a, b, c), _elementwise("fmuladd")


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda _, builder, __, args: builder.extract_element(
        *args
    )


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) > 0:
            low, high = (
                builder.shuffle_vector(value, value, _lane_numbers(range(start, start + half)))
                for start in (0, half)
            )
            value = builder.fadd(low, high)
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), codegen


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    return vector(vector), _elementwise("sqrt")


@intrinsic
def with_sign(_: Any, size: Any, sign: Any) -> Any:
    return _common(size, sign)(size, sign), _elementwise("copysign")


@intrinsic
def binade(_: Any, vector: Any) -> Any:
    """The power of two at or below each lane's size: 0 for subnormals, infinity if not finite."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)
        exponent = builder.bitcast(args[0].type(float("inf")), words)
        return builder.bitcast(
            builder.and_(builder.bitcast(args[0], words), exponent), args[0].type
        )

    return vector(vector), codegen


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """Choose by lane. At least one of `yes` and `no` is a vector."""
    result = _common(yes, no)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(
            args[0], *_operands(context, builder, result(yes, no), args[1:], result)
        )

    return result(mask, yes, no), codegen


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(mask.lanes)
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], bits), bits(0))

    return types.boolean(mask), codegen


@intrinsic
def pack_words(_: Any, low: Any, high: Any) -> Any:
    """Each lane's two floats, rounded to 16-bit integers, side by side in a lane of that size."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, words = args[0].type, ir.VectorType(ir.IntType(low.dtype.bitwidth), low.lanes)
        # In a sum of this size, a float32's lowest bits count ones.
        a, b = (builder.bitcast(builder.fadd(x, floats(1.5 * 2**23)), words) for x in args)
        both = builder.or_(builder.and_(a, words(0xFFFF)), builder.shl(b, words(16)))
        return builder.bitcast(both, floats)

    return low(low, low), codegen


def _lane_numbers(numbers: Any) -> Any:
    return ir.VectorType(I32, len(numbers))(list(numbers))


@intrinsic
def transpose_square(_: Any, array: Any, index: Any, step: Any) -> Any:
    """Transpose in place the vector at `index` and those `step` apart on the first axis."""
    count = vector_like(array).lanes

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = context.get_value_type(vector_like(array)).as_pointer()
        top, *rest = _index(context, builder, index, args[1])
        indices = [[builder.add(top, builder.mul(args[2], I64(r))), *rest] for r in range(count)]
        pointers = [
            builder.bitcast(locate(context, builder, array, args[0], i), vector) for i in indices
        ]
        rows = [builder.load(pointer, align=1) for pointer in pointers]
        half = count // 2
        zipped = [k // 2 + count * (k % 2) for k in range(2 * count)]
        masks = _lane_numbers(zipped[:count]), _lane_numbers(zipped[count:])
        # log2(lanes) perfect shuffles swap the row's and the lane's index bits.
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        for value, pointer in zip(rows, pointers, strict=True):
            builder.store(value, pointer, align=1)

    return types.void(array, index, types.intp), codegen


def _define_operator(symbol: Any, on_floats: str, on_integers: str) -> None:
    @type_callable(symbol)
    def _typer(_: Any) -> Any:
        return lambda a, b: _common(a, b) if isinstance(_common(a, b), Vector) else None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = signature.return_type
        method = on_floats if isinstance(result.dtype, types.Float) else on_integers
        return getattr(builder, method)(*_operands(context, builder, signature, args, result))

    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *operands)(codegen)


@type_callable(operator.gt)
def _type_greater(_: Any) -> Any:
    return lambda a, b: Vector(types.boolean, a.lanes) if isinstance(a, Vector) else None


@lower_builtin(operator.gt, Vector, types.Any)
def _greater(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.fcmp_ordered(
        ">", *_operands(context, builder, signature, args, signature.args[0])
    )


@type_callable(abs)
def _type_abs(_: Any) -> Any:
    return lambda a: a if isinstance(a, Vector) else None


lower_builtin(abs, Vector)(_elementwise("fabs"))
_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")
