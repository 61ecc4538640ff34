"""All that reaches into private parts of Numba and llvmlite: the cache's place, and intrinsics.

tests/compiled/test_numba_adapter.py says which part a new release has changed.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import InTreeCacheLocator
from numba.core.extending import _Intrinsic
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic

LANES = 4

_FOUR = UniTuple(types.float32, LANES)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Locator(InTreeCacheLocator):  # type: ignore[misc]
    """Numba makes one by its name, when it is asked to cache a function."""

    next_folder: ClassVar[Path]

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        self._folder = self.next_folder

    def get_cache_path(self) -> str:
        return str(self._folder)


def compiled(function: Callable[..., Any], cache: Path, is_inner: bool) -> Any:
    """Compile a function when it is first called, and keep the result in this folder.

    An inner function is inlined, counts no references, and so cannot allocate.
    """
    if numba.config.BOUNDSCHECK:  # Numba's cache would take either build for the other
        cache /= "bounds-checked"
    options = {"_nrt": False, "forceinline": True} if is_inner else {"nogil": True}
    usual, _Locator.next_folder = numba.config.CACHE_LOCATOR_CLASSES, cache
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}._Locator"
    try:
        return numba.njit(cache=True, **options)(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual


def is_compiled(value: object) -> bool:
    return numba.extending.is_jitted(value) or isinstance(value, _Intrinsic)


def _check_span(context: Any, builder: Any, array: Any, axis: int, start: Any, count: Any) -> None:
    """Under NUMBA_BOUNDSCHECK, raise IndexError unless so many places lie within the array."""
    if context.enable_boundscheck:
        size = builder.extract_value(array.shape, axis)
        starts_outside = builder.icmp_unsigned(">", start, size)
        ends_outside = builder.icmp_unsigned(">", count, builder.sub(size, start))
        with cgutils.if_unlikely(builder, builder.or_(starts_outside, ends_outside)):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))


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


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(_: Any, target: Any, at: Any, source: Any, start: Any, length: Any) -> Any:
    """Copy `length` bytes. A slice assignment takes many times as long for a short string."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def address(kind: Any, value: Any, offset: Any) -> Any:
            array = context.make_array(kind)(context, builder, value)
            _check_span(context, builder, array, 0, offset, arguments[4])
            return builder.gep(array.data, [offset])

        to, origin = address(target, *arguments[:2]), address(source, *arguments[2:4])
        cgutils.raw_memcpy(builder, to, origin, arguments[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


# Four float32 numbers at once, since Numba does not vectorise so short a loop. Tables are
# two-dimensional and contiguous. The results are those of plain arithmetic, to the bit.


def _address(context: Any, builder: Any, kind: Any, table: Any, *place: Any) -> Any:
    array = context.make_array(kind)(context, builder, table)
    for axis, count in enumerate((1, LANES)):
        _check_span(context, builder, array, axis, place[axis], cgutils.intp_t(count))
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
