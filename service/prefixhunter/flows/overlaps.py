"""Finds traffic that two exporters both report, from a small sample of connections.

The sample is chosen by hashing addresses and ports, so that every exporter's is the same.
"""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table, take
from prefixhunter.kernel import borrowing

CELLS = 1 << 15
WINDOW_SECONDS = 120.0
"""Two active timeouts: both exporters have reported a connection by then."""
REST_SECONDS = 480.0
"""Topology changes slowly, so that most of the time nothing is spent on it."""
MIN_SHARED = 20
MIN_SHARE = 0.2
"""Of one interface's connections. Multipath routing and reused ports stay below it."""

SIGHTING = np.dtype([("key", "u8"), ("slot", "i4", 2), ("in_if", "u4", 2), ("count", "i8")])

Finding = tuple[int, int, float, list[int]]
"""An exporter's slot, the other's, the share of its connections, and their interfaces."""


@borrowing
def _sight(rows: Table, slots: NDArray[np.int32], cells: Table, bar: np.uint64) -> None:
    """Each cell keeps the connection with the lowest hash, and its first two exporters."""
    odd = np.uint64(0x9E3779B97F4A7C15)
    for row in rows:
        ports = np.uint64(row["src_port"]) << np.uint64(16) | np.uint64(row["dst_port"])
        key = ((row["src_lo"] ^ ports << np.uint64(32)) * odd ^ row["src_hi"]) * odd
        key = ((key ^ key >> np.uint64(32) ^ row["dst_lo"]) * odd ^ row["dst_hi"]) * odd
        if key > bar or ports == 0:
            continue
        cell, slot = cells[key >> np.uint64(24) & np.uint64(CELLS - 1)], slots[row["exporter"]]
        if cell["count"] == 0 or key < cell["key"]:
            cell["key"], cell["count"] = key, 1
            cell["slot"][0], cell["in_if"][0] = slot, row["in_if"]
        elif key == cell["key"] and cell["count"] == 1 and cell["slot"][0] != slot:
            cell["slot"][1], cell["in_if"][1], cell["count"] = slot, row["in_if"], 2


class Overlaps:
    def __init__(self) -> None:
        self._cells = np.zeros(CELLS, SIGHTING)
        self._since = -np.inf
        self._rows = 0
        self._found: tuple[float, list[Finding]] = (-np.inf, [])

    def observe(self, rows: Table, slots: NDArray[np.int32], now: float) -> None:
        if now - self._since > WINDOW_SECONDS + REST_SECONDS:
            self._cells, self._since, self._rows = np.zeros(CELLS, SIGHTING), now, 0
        if now - self._since <= WINDOW_SECONDS:
            self._rows += len(rows)
            _sight(rows, slots, self._cells, self._bar())

    def _bar(self) -> np.uint64:
        """Only keys up to this are sampled: more would not fit, and each costs a cache miss."""
        return np.uint64((2**64 - 1) // (1 + self._rows // CELLS))

    def found(self, now: float) -> list[Finding]:
        """For each pair, the exporter for which a filter would do most good. Any thread may ask."""
        judged, found = self._found
        age = now - self._since
        if judged < self._since + WINDOW_SECONDS and now - judged >= min(age / 2, 30):
            fresh = self._judge(take(self._cells, self._cells["key"] <= self._bar()))
            found = fresh if fresh or age > WINDOW_SECONDS else found
            self._found = now, found
        return found if age < 2 * (WINDOW_SECONDS + REST_SECONDS) else []

    @staticmethod
    def _judge(cells: Table) -> list[Finding]:
        places = cells["slot"].astype(np.int64) << 32 | cells["in_if"]
        twice = places[cells["count"] == 2]
        seen = Counter(places[cells["count"] == 1, 0].tolist() + twice.ravel().tolist())
        shared = Counter((a, b >> 32) for pair in twice.tolist() for a, b in (pair, pair[::-1]))
        totals: Counter[int] = Counter()
        for place, count in seen.items():
            totals[place >> 32] += count
        pairs: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for (place, other), count in shared.items():
            if count >= max(MIN_SHARED, MIN_SHARE * seen[place]):
                pairs[place >> 32, other].append(place)

        def rank(slot: int, other: int) -> tuple[int, float, int]:
            """Filter the side whose interfaces carry most that is shared, and least else."""
            own = pairs.get((slot, other), [])
            common = sum(shared[place, other] for place in own)
            return bool(own), round(common / max(1, sum(seen[place] for place in own)), 1), slot

        found = [
            (
                slot,
                other,
                sum(shared[place, other] for place in own) / totals[slot],
                sorted(place & 0xFFFFFFFF for place in own),
            )
            for (slot, other), own in pairs.items()
            if rank(slot, other) > rank(other, slot)
        ]
        return sorted(found, key=lambda finding: finding[2])
