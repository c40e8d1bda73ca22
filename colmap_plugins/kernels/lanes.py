"""Vectors of sixteen uint32 or float32 lanes for Numba kernels, and the distances computed on them.

The operations are generic LLVM vector instructions, which LLVM lowers for whatever processor it finds:
one register with AVX-512, two with AVX2, four with SSE2 or NEON. Array positions are flat offsets into a
C-contiguous array, and nothing checks them.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

NUM_LANES = 16  # of 32 bits, which fill the widest registers that processors have
DISTANCE_BLOCK = 128  # bytes that `squared_distance` compares: one SIFT descriptor
#: A packed value is a Hamming distance above a feature index, so that `minimum` ranks and tracks both.
INDEX_BITS = 24
INDEX_MASK = (1 << INDEX_BITS) - 1
NOTHING = 0xFFFFFFFF  # ranks after every packed value

_BYTE, _WORD = ir.IntType(8), ir.IntType(32)
_VECTOR = ir.VectorType(_WORD, NUM_LANES)


class _LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.vector = ir.VectorType(ir.FloatType(), NUM_LANES) if dtype == types.float32 else _VECTOR
        super().__init__(f"lanes({dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


_LANES, _FLOATS = _LanesType(types.uint32), _LanesType(types.float32)
Lanes = Any  # how kernels annotate a vector
Typed = tuple[Any, Callable]  # what an intrinsic returns: its signature and its code generator


def _read(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Any) -> Any:
    return builder.load(_pointer(context, builder, array_type, array, offset, vector), align=1)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, function_type, name)
    return builder.call(function, arguments)


def _constant(value: int) -> Any:
    return ir.Constant(_VECTOR, [value] * NUM_LANES)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, NUM_LANES), None), value, _WORD(0))
    return builder.shuffle_vector(first, first, _constant(0))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Typed:
    result = _LanesType(array.dtype)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _read(context, builder, array, values[0], values[1], result.vector)

    return result(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Typed:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(
            values[2], _pointer(context, builder, array, values[0], values[1], lanes.vector), align=1
        )

    return types.void(array, types.intp, _LanesType(array.dtype)), generate


@intrinsic
def broadcast(_: Any, value: Any) -> Typed:
    result = _FLOATS if isinstance(value, types.Float) else _LANES
    return result(result.dtype), lambda context, builder, _, values: _splat(builder, values[0])


def _define_arithmetic(operation: Callable, instruction: str) -> None:
    """Let an operator combine float lanes with float lanes or a number."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vectors = (value if value.type == _FLOATS.vector else _splat(builder, value) for value in values)
        return getattr(builder, instruction)(*vectors)

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Typed:
        return _FLOATS(*(kind if kind == _FLOATS else types.float32 for kind in (a, b))), generate

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if _FLOATS in (a, b) else None)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")


def _float_function(name: str, num_arguments: int) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _call(builder, f"llvm.{name}.v{NUM_LANES}f32", _FLOATS.vector, *values)

    if num_arguments == 1:
        return intrinsic(lambda _, a: (_FLOATS(_FLOATS), generate))
    return intrinsic(lambda _, a, b: (_FLOATS(_FLOATS, _FLOATS), generate))


absolute = _float_function("fabs", 1)
floor = _float_function("floor", 1)
sqrt = _float_function("sqrt", 1)
copysign = _float_function("copysign", 2)


def _shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_WORD, len(order)), list(order)))


@intrinsic
def store_interleaved(_: Any, array: Any, offset: Any, even: Any, odd: Any) -> Typed:
    """Store the float lanes of two vectors in turn."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        both = _shuffle(
            builder, values[2], values[3], [k // 2 + k % 2 * NUM_LANES for k in range(2 * NUM_LANES)]
        )
        builder.store(both, _pointer(context, builder, array, values[0], values[1], both.type), align=1)

    return types.void(array, types.intp, _FLOATS, _FLOATS), generate


@intrinsic
def gather_runs(_: Any, array: Any, offset: Any, stride: Any, rows: Any, columns: Any) -> Typed:
    """Four vectors: the float at `offset + stride * row + column` for each lane, and the next three.

    Rows and columns are whole numbers in float lanes. Loading each run of four at once, and transposing
    them, takes a quarter of the time of four gathers.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        row, column = (builder.fptosi(each, _VECTOR) for each in values[3:])
        starts = builder.add(builder.mul(row, _splat(builder, builder.trunc(values[2], _WORD))), column)
        runs = []
        for lane in range(NUM_LANES):
            start = builder.zext(builder.extract_element(starts, _WORD(lane)), values[1].type)
            position, run = builder.add(values[1], start), ir.VectorType(ir.FloatType(), 4)
            runs.append(_read(context, builder, array, values[0], position, run))

        def join(first: Any, second: Any) -> Any:
            return _shuffle(builder, first, second, range(2 * first.type.count))

        def mix(first: Any, second: Any, *picks: int) -> Any:  # within each group of four lanes
            order = [start + k % 4 + k // 4 * NUM_LANES for start in range(0, NUM_LANES, 4) for k in picks]
            return _shuffle(builder, first, second, order)

        a, b, c, d = (join(join(runs[k], runs[k + 4]), join(runs[k + 8], runs[k + 12])) for k in range(4))
        halves = [(mix(a, b, *picks), mix(c, d, *picks)) for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
        vectors = [mix(*half, *picks) for half in halves for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, types.UniTuple(_FLOATS, 4), vectors)

    return types.UniTuple(_FLOATS, 4)(array, types.intp, types.intp, _FLOATS, _FLOATS), generate


@intrinsic
def where_positive(_: Any, condition: Any, lanes: Any) -> Typed:
    """`lanes` wherever the float `condition` is above 0, and elsewhere 0.0 or NOTHING."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        zeros = ir.Constant(_FLOATS.vector, None)
        otherwise = zeros if lanes == _FLOATS else _constant(NOTHING)
        return builder.select(builder.fcmp_ordered(">", values[0], zeros), values[1], otherwise)

    return lanes(_FLOATS, lanes), generate


@intrinsic
def positive_bits(_: Any, lanes: Any) -> Typed:
    """An integer with one bit for each float lane that is above 0."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        is_positive = builder.fcmp_ordered(">", values[0], ir.Constant(_FLOATS.vector, None))
        return builder.zext(builder.bitcast(is_positive, ir.IntType(NUM_LANES)), ir.IntType(64))

    return types.int64(_FLOATS), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Typed:
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Typed:
    """The position of an integer's lowest set bit."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(
        values[0], ir.IntType(1)(1)
    )


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Typed:
    """Start fetching a cache line. The position may lie outside the array."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = _pointer(context, builder, array, values[0], values[1], _BYTE)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _WORD(0), _WORD(3), _WORD(1))

    return types.void(array, types.intp), generate


@intrinsic
def total(_: Any, lanes: Any) -> Typed:
    """The sum of float lanes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = _call(
            builder, f"llvm.vector.reduce.fadd.v{NUM_LANES}f32", ir.FloatType(), ir.FloatType()(-0.0), *values
        )
        result.fastmath.add("reassoc")
        return result

    return types.float32(_FLOATS), generate


def _chooser(comparison: str) -> Any:
    """An operation that picks, lane by lane, the first value where the comparison holds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compare = builder.fcmp_ordered if signature.return_type == _FLOATS else builder.icmp_unsigned
        return builder.select(compare(comparison, *values), *values)

    return intrinsic(lambda _, a, b: (a(a, a), generate))


minimum = _chooser("<")
maximum = _chooser(">")


@intrinsic
def unless_equal(_: Any, lanes: Any, other: Any) -> Typed:
    """`lanes`, with NOTHING wherever `other` holds the same value."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(builder.icmp_unsigned("==", *values), _constant(NOTHING), values[0])

    return _LANES(_LANES, _LANES), generate


@intrinsic
def packed_hamming(_: Any, code1: Any, code2: Any, index: Any) -> Typed:
    """The distances between two codes, each a tuple of four vectors, packed above `index`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        # Bits are counted per byte and summed once per lane. Processors without a vector population
        # count look bytes up in a table, and would otherwise sum the bytes of every word.
        as_bytes = ir.VectorType(_BYTE, 4 * NUM_LANES)
        counts = ir.Constant(as_bytes, None)
        for word in range(len(code1)):
            words = (builder.extract_value(code, word) for code in values[:2])
            differing = builder.bitcast(builder.xor(*words), as_bytes)
            counts = builder.add(
                counts, _call(builder, f"llvm.ctpop.v{4 * NUM_LANES}i8", as_bytes, differing)
            )
        summed = builder.mul(builder.bitcast(counts, _VECTOR), _constant(0x01010101))  # in the top byte
        return builder.or_(builder.and_(summed, _constant(NOTHING - INDEX_MASK)), values[2])

    return _LANES(code1, code2, _LANES), generate


@intrinsic
def squared_distance(_: Any, array1: Any, offset1: Any, array2: Any, offset2: Any) -> Typed:
    """The squared Euclidean distance between two blocks of DISTANCE_BLOCK uint8 values."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        narrow, wide = (ir.VectorType(element, DISTANCE_BLOCK) for element in (_BYTE, _WORD))
        block1 = _read(context, builder, array1, values[0], values[1], narrow)
        block2 = _read(context, builder, array2, values[2], values[3], narrow)
        larger, smaller = (
            _call(builder, f"llvm.{n}.v{DISTANCE_BLOCK}i8", narrow, block1, block2) for n in ("umax", "umin")
        )
        difference = builder.zext(builder.sub(larger, smaller), wide)  # subtracting bytes takes fewer vectors
        squares = builder.mul(difference, difference)
        return _call(builder, f"llvm.vector.reduce.add.v{DISTANCE_BLOCK}i32", _WORD, squares)

    return types.int32(array1, types.intp, array2, types.intp), generate
