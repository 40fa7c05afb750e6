"""How the decoders' loops are compiled."""

from typing import cast

from numba import njit

from prefixhunter.kernel import F


def uncounted_kernel(function: F) -> F:
    """A kernel that makes and returns no array, and so need count no references to its arguments.

    In a loop with many branches Numba cannot prune that counting, which triples the cost.
    """
    return cast(F, njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))
