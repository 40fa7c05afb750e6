"""A bounded table with one row of state for each exporter's name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table
from prefixhunter.kernel import inlined

MAX_NAMES = 4096
OVERFLOW = "(others)"
"""The name under which exporters past the cap share a row."""
FORGET_SECONDS = 3600.0
"""In a full table, a name that is silent for this long gives up its row."""


@inlined
def run_end(rows: Table, first: int) -> int:
    """Where the rows of one exporter end. After editing this, delete its users' cache."""
    stop, exporter = first + 1, rows[first]["exporter"]
    while stop < len(rows) and rows[np.uint64(stop)]["exporter"] == exporter:
        stop += 1
    return stop


class Slots:
    """Rows start as `blank`, which has a `heard` field for the owner to keep up to date."""

    def __init__(self, blank: Table) -> None:
        self.table: Table = np.full(MAX_NAMES + 1, blank)
        self._blank = blank
        self._slots: dict[str, int] = {}
        self._free = list(reversed(range(MAX_NAMES)))
        self._last: tuple[tuple[str, ...], NDArray[np.int32]] = ((), np.zeros(0, np.int32))

    def of(self, names: tuple[str, ...]) -> NDArray[np.int32]:
        """The row of each name."""
        if names is not self._last[0] and names != self._last[0]:
            if not self._free:
                self._forget()
            self._last = names, np.array([self._slot(name) for name in names], np.int32)
        return self._last[1]

    def heard(self) -> list[tuple[str, dict[str, Any]]]:
        """A copy of each row in use, by name."""
        fields = self.table.dtype.names or ()
        slots = self._slots | {OVERFLOW: MAX_NAMES}
        rows = zip(slots, self.table[list(slots.values())].tolist(), strict=True)
        named = [(name, dict(zip(fields, row, strict=True))) for name, row in rows]
        return [(name, row) for name, row in named if row["heard"] > 0]

    def _slot(self, name: str) -> int:
        if name not in self._slots and self._free:
            self._slots[name] = self._free.pop()
        return self._slots.get(name, MAX_NAMES)

    def _forget(self) -> None:
        heard = self.table["heard"]
        stale = np.flatnonzero(heard[:MAX_NAMES] < heard.max() - FORGET_SECONDS)
        if len(stale):
            self.table[stale] = self._blank
            self._free = stale.tolist()
            freed = set(self._free)
            self._slots = {name: at for name, at in self._slots.items() if at not in freed}
