"""Trios: a series' three metrics in one register, so that a kernel treats them at once.

Trios of float32 have arithmetic, with each other and with numbers, and comparisons, which combine
with `&`. Kernels expand all of this in place: after editing this file, delete their cache.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Trio = Any
Emitter = Callable[..., Any]

# A register has a fourth place, which is never read: LLVM takes a vector of three apart.
_FOUR, _THREE = ir.VectorType(ir.FloatType(), 4), ir.VectorType(ir.FloatType(), 3)
_PLACE = ir.IntType(32)


class _Trio(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, register: Any) -> None:
        self.element, self.register = element, register
        super().__init__(f"Trio({element})")


_NUMBERS = _Trio(types.float32, _FOUR)
_TRUTHS = _Trio(types.boolean, ir.VectorType(ir.IntType(1), 4))
register_model(_Trio)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.register))


def _shuffled(builder: Any, vector: Any, *places: int) -> Any:
    mask = ir.VectorType(_PLACE, len(places))(places)
    return builder.shuffle_vector(vector, vector.type(None), mask)


def _operands(context: Any, builder: Any, values: Any, kinds: Any, wanted: Any) -> list[Any]:
    """A plain value where a trio is wanted stands for three of itself."""
    operands = []
    for value, kind, own in zip(values, kinds, wanted, strict=True):
        if kind != own and isinstance(own, _Trio):
            value = context.cast(builder, value, kind, own.element)
            first = builder.insert_element(own.register(None), value, _PLACE(0))
            operands.append(_shuffled(builder, first, 0, 0, 0, 0))
        else:
            operands.append(context.cast(builder, value, kind, own))
    return operands


def _operator(function: Any, takes: _Trio, gives: _Trio, emit: Emitter) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, values, signature.args, (takes, takes)))

    type_callable(function)(lambda _: lambda a, b: gives if takes in (a, b) else None)
    plain = types.Number if takes == _NUMBERS else types.Boolean
    for kinds in ((_Trio, _Trio), (_Trio, plain), (plain, _Trio)):
        lower_builtin(function, *kinds)(lower)


def _comparison(sign: str) -> Emitter:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


def _extreme(sign: str) -> Emitter:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(getattr(operator, _name), _NUMBERS, _NUMBERS, getattr(ir.IRBuilder, _code))
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _operator(getattr(operator, _name), _NUMBERS, _TRUTHS, _comparison(_code))
_operator(operator.iadd, _NUMBERS, _NUMBERS, ir.IRBuilder.fadd)
_operator(operator.and_, _TRUTHS, _TRUTHS, ir.IRBuilder.and_)


def _function(gives: Any, takes: tuple[Any, ...], emit: Emitter) -> Callable[..., Any]:
    def define(*kinds: Any) -> Any:
        def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return emit(builder, *_operands(context, builder, values, kinds, takes))

        return gives(*kinds), lower

    # Numba reads the number of arguments from the signature.
    typers = (
        lambda _, a: define(a),
        lambda _, a, b: define(a, b),
        lambda _, a, b, c: define(a, b, c),
    )
    return intrinsic(typers[len(takes) - 1])  # type: ignore[no-any-return]


def _trio(builder: Any, *values: Any) -> Any:
    register = _FOUR(None)
    for place, value in enumerate(values):
        register = builder.insert_element(register, value, _PLACE(place))
    return register


def _root(builder: Any, values: Any) -> Any:
    kind = ir.FunctionType(_FOUR, [_FOUR])
    sqrt = cgutils.get_or_insert_function(builder.module, kind, "llvm.sqrt.v4f32")
    return builder.call(sqrt, [values])


def _any(builder: Any, truths: Any) -> Any:
    bits = builder.bitcast(truths, nibble := ir.IntType(4))
    return builder.icmp_unsigned("!=", builder.and_(bits, nibble(7)), nibble(0))


trio = _function(_NUMBERS, (types.float32,) * 3, _trio)
item = _function(types.float32, (_NUMBERS, types.int64), ir.IRBuilder.extract_element)
where = _function(_NUMBERS, (_TRUTHS, _NUMBERS, _NUMBERS), ir.IRBuilder.select)
larger = _function(_NUMBERS, (_NUMBERS, _NUMBERS), _extreme(">"))
smaller = _function(_NUMBERS, (_NUMBERS, _NUMBERS), _extreme("<"))
root = _function(_NUMBERS, (_NUMBERS,), _root)
some = _function(types.boolean, (_TRUTHS,), _any)


def _address(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    assert kind.dtype == types.float32 and kind.layout == "C"
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(data, _THREE.as_pointer())


def _load(_: Any, array: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        three = builder.load(_address(context, builder, array, values[0]), align=4)
        return _shuffled(builder, three, 0, 1, 2, 3)

    return _NUMBERS(array), lower


def _store(_: Any, array: Any, numbers: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        three = _shuffled(builder, values[1], 0, 1, 2)
        builder.store(three, _address(context, builder, array, values[0]), align=4)

    return types.void(array, _NUMBERS), lower


load: Callable[[Any], Trio] = intrinsic(_load)
store: Callable[[Any, Trio], None] = intrinsic(_store)
"""These two take the first three values of a contiguous array of float32."""
