"""The ways in which loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use, cache on disk, and release the GIL while running."""
    return cast(F, njit(cache=True, nogil=True, error_model="numpy")(function))


def borrowing(function: F) -> F:
    """A kernel that makes and returns no array, and so need count no references to its arguments.

    In a loop with many branches Numba cannot prune that counting, which triples the cost.
    """
    return cast(F, njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


def inlined(function: F) -> F:
    """A piece of a kernel of the same file, expanded in place. It too only borrows arrays."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, njit(_nrt=False, error_model="numpy", **options)(function))
