"""Arrays that grow, and what compiled code needs to use them as hash tables."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from ripplekg.storage.jit import inner

Array = NDArray[Any]
Record = Any  # one row of a structured array

NONE = -1


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Start to bring `array[place]` into the cache. A large graph is mostly waiting for memory."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        options = [cgutils.int32_t(number) for number in (0, 3, 1)]  # read, keep, data
        kind = ir.FunctionType(ir.VoidType(), [one.type for one in (address, *options)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *options])

    return types.void(array, types.int64), generate


@inner
def scattered(key: int) -> int:
    return ((key ^ (key >> 29)) * 0x2545F4914F6CDD1D) >> 32


def table_for(count: int, old: Array | None = None, kind: type = np.int32) -> Array:
    """A hash table of numbers whose keys stand elsewhere: `old` if it has room, or an empty one."""
    slots = count * 3 // 2 + 16
    if old is not None and slots <= len(old):
        return old
    return np.full(1 << slots.bit_length(), NONE, kind)


def with_room(array: Array, size: int) -> Array:
    """The array itself if it holds `size` rows, or else a larger copy. Unused room is free."""
    if size <= len(array):
        return array
    larger = np.zeros(2 * size, array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)  # faster than field by field
    return larger
