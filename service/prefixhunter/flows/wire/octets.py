"""Big-endian integers in a byte array, for Python and for kernels alike.

The decoders' kernels expand these in place: after editing this file, delete their cache.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

from prefixhunter.kernel import inlined

Octets = NDArray[np.uint8]

PADDING = 8
"""Compiled, `read` loads eight bytes whatever the size, so an array needs these at its end."""


def read(data: Octets, at: int, size: int) -> int:
    """The integer of 1 to 8 bytes at `at`. Like any int64, it is negative from 2**63 up."""
    if not (at >= 0 and 1 <= size <= 8 and at + size <= len(data)):
        raise IndexError(f"{size} bytes at {at} are outside the {len(data)} given")
    return int.from_bytes(data[at : at + size].tobytes(), signed=bool(size == 8))


def _type_read(context: Any) -> Any:
    return lambda data, at, size: types.int64


def _lower_read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """One load, one byte swap and one shift, where a loop over bytes costs several times more."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0])
    at, size = (context.cast(builder, arguments[n], signature.args[n], types.int64) for n in (1, 2))
    word = at.type
    if context.enable_boundscheck:
        for index in (at, builder.add(at, word(PADDING - 1))):
            cgutils.do_boundscheck(context, builder, index, data.nitems)
    pointer = builder.bitcast(builder.gep(data.data, [at]), word.as_pointer())
    swapped = builder.bswap(builder.load(pointer, align=1))
    return builder.lshr(swapped, builder.sub(word(64), builder.shl(size, word(3))))


type_callable(read)(_type_read)
lower_builtin(read, types.Array, types.Integer, types.Integer)(_lower_read)


@inlined
def read_half(data: Octets, at: int) -> np.uint64:
    """Half of an IPv6 address."""
    return np.uint64(read(data, at, 4)) << np.uint64(32) | np.uint64(read(data, at + 4, 4))
