"""The ways in which loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use, cache on disk, and release the GIL while running."""
    return cast(F, njit(cache=True, nogil=True, error_model="numpy")(function))


def borrowing(function: F) -> F:
    """A kernel that makes and returns no array, and so need count no references to its arguments.

    In a loop with many branches Numba cannot prune that counting, which triples the cost.
    """
    return cast(F, njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


def approximate(function: F) -> F:
    """A borrowing kernel of statistics, whose sums may be reordered."""
    liberties = {"reassoc", "contract", "arcp", "nsz"}
    options = {"error_model": "numpy", "fastmath": liberties, "_nrt": False}
    return cast(F, njit(cache=True, nogil=True, **options)(function))


def inlined(function: F) -> F:
    """A piece of a kernel of the same file, expanded in place. It too only borrows arrays."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, njit(_nrt=False, error_model="numpy", **options)(function))


def _prefetch(_: Any, array: Any, row: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table = context.make_array(array)(context, builder, arguments[0])
        stride, byte, flag = builder.extract_value(table.strides, 0), ir.IntType(8), ir.IntType(32)
        if array.ndim == 1 and array.layout == "C":
            stride = stride.type(context.get_abi_sizeof(table.data.type.pointee))
        skip = builder.add(builder.mul(arguments[1], stride), arguments[2])
        address = builder.gep(builder.bitcast(table.data, byte.as_pointer()), [skip])
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        call = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(call, [address, flag(1), flag(3), flag(1)])  # to write, to keep, data

    return types.void(array, types.int64, types.int64), emit


prefetch: Callable[[Any, Any, int], None] = intrinsic(_prefetch)
"""In a kernel, `prefetch(array, row, byte)` starts to load a cache line. Any row is safe."""


def _choose(typing: Any, _: Any, yes: Any, no: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    kind = typing.unify_types(yes, no)
    return kind(types.boolean, kind, kind), emit


choose: Callable[[Any, Any, Any], Any] = intrinsic(_choose)
"""In a kernel, `choose(condition, yes, no)` never branches: for what the CPU cannot predict."""


def _add_to(_: Any, array: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.VectorType(ir.DoubleType(), len(values))
        data = context.make_array(array)(context, builder, arguments[0]).data
        address, vector = builder.bitcast(data, kind.as_pointer()), kind(ir.Undefined)
        for k in range(len(values)):
            value = builder.extract_value(arguments[1], k)
            vector = builder.insert_element(vector, value, ir.IntType(32)(k))
        builder.store(builder.fadd(builder.load(address, align=8), vector), address, align=8)

    return types.void(array, values), emit


add_to: Callable[[Any, tuple[Any, ...]], None] = intrinsic(_add_to)
"""In a kernel, adds a tuple of float64 to as many adjacent ones, in one instruction."""
