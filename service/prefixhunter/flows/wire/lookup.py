"""A dictionary of integers that Python writes and kernels read.

The decoders' kernels compile `find` in: after editing this file, delete their cache.
"""

import numpy as np
from numpy.typing import NDArray

from prefixhunter.kernel import borrowing, inlined

Cells = NDArray[np.int64]
Key = tuple[int, int, int]

ABSENT = -1
UNUSED = -2
MASK = 2**63 - 1


@inlined
def mix(state: int, value: int) -> int:
    """One round of a hash. Masking makes it the same compiled and interpreted."""
    state = ((int(state) * 0x2545F4914F6CDD1D ^ int(value)) * 0x5851F42D4C957F2D) & MASK
    return state ^ state >> 29


@borrowing
def _cell(cells: Cells, a: int, b: int, c: int) -> int:
    last = len(cells) - 1
    at = mix(mix(a, b), c) & last
    while cells[at, 3] != UNUSED and (cells[at, 0] != a or cells[at, 1] != b or cells[at, 2] != c):
        at = (at + 1) & last
    return at


@inlined
def find(cells: Cells, a: int, b: int, c: int) -> int:
    """The value under a key, or a negative number."""
    # Without the sums, Numba would compile `_cell` again for each constant that a caller passes.
    return int(cells[_cell(cells, a, b + 0, c + 0), 3])


class Lookup:
    """Values from 0 up, under keys of three integers. Kernels take `cells`."""

    def __init__(self) -> None:
        self.entries: dict[Key, int] = {}
        self._rebuild()

    def put(self, key: Key, value: int) -> None:
        self.entries[key] = value
        if 2 * self._used >= len(self.cells):
            self._rebuild()
        self._write(key, value)

    def remove(self, key: Key) -> None:
        del self.entries[key]
        self._write(key, ABSENT)

    def _write(self, key: Key, value: int) -> None:
        at = _cell(self.cells, *key)
        self._used += int(self.cells[at, 3] == UNUSED)
        self.cells[at] = *key, value

    def _rebuild(self) -> None:
        self.cells: Cells = np.full((16 << (len(self.entries) // 4).bit_length(), 4), UNUSED)
        self._used = 0
        for key, value in self.entries.items():
            self._write(key, value)
