"""Four float32 numbers at once, for compiled code. Numba does not vectorise so short a loop.

Tables are two-dimensional and contiguous. The results are those of plain arithmetic, to the bit.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic

LANES = 4

_FOUR = UniTuple(types.float32, LANES)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _address(context: Any, builder: Any, kind: Any, table: Any, *place: Any) -> Any:
    array = context.make_array(kind)(context, builder, table)
    first = cgutils.get_item_pointer(context, builder, kind, array, place)
    return builder.bitcast(first, _VECTOR.as_pointer())


def _as_vector(builder: Any, four: Any) -> Any:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane, value in enumerate(cgutils.unpack_tuple(builder, four)):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector


def _as_four(builder: Any, vector: Any) -> Any:
    values = [builder.extract_element(vector, cgutils.int32_t(lane)) for lane in range(LANES)]
    return cgutils.pack_array(builder, values)


@intrinsic  # type: ignore[untyped-decorator]
def lanes_at(_: Any, table: Any, row: Any, column: Any) -> Any:
    """`table[row, column : column + 4]`"""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, table, *arguments)
        return _as_four(builder, builder.load(address, align=4))

    return _FOUR(table, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def times(_: Any, left: Any, right: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _as_four(builder, builder.fmul(*(_as_vector(builder, one) for one in arguments)))

    return _FOUR(_FOUR, _FOUR), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_lanes(_: Any, table: Any, row: Any, column: Any, values: Any) -> Any:
    """`table[row, column : column + 4] += values`"""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = _address(context, builder, table, *arguments[:3])
        total = builder.fadd(builder.load(address, align=4), _as_vector(builder, arguments[3]))
        builder.store(total, address, align=4)

    return types.void(table, types.intp, types.intp, _FOUR), generate
