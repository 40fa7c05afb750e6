"""The prefix tree: live counters and recent samples for every active prefix."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.tree import counting
from prefixhunter.tree.counting import Slots
from prefixhunter.tree.layout import (
    COUNTER,
    FREE,
    LANES,
    METRICS,
    PACKETS,
    RECENT,
    RUNNING,
    SPREAD,
    STRIDE,
    reserve,
)

__all__ = ["PrefixTree", "Slots"]

LONGEST_SPREAD = 4096
"""Ticks. A longer record keeps its true rate, and counts for this long."""
MOST_RUNNING = 1 << 17
"""Blocks of long records under way at once, 8 million in all; more are booked on arrival."""
CHUNK = 2048
"""Series that are closed at a time, so that they stay in the cache for every pass."""
RESERVE_SHARE = 0.1
"""The last part of the cap is kept for prefixes that recur, so that a flood finds room."""
MOST_HOSTS = 1 << 15
"""Reading this many takes about 20 ms."""
SCAN_SHARE = 0.005
"""Finding the children of this share of the series costs as much as reading through them all."""
AGES = np.repeat((np.arange(RECENT)[:, None] - range(RECENT)) % RECENT, METRICS, 1).astype("f4")
"""By tick modulo RECENT, how old each of a series' sample values is."""

STATE = np.dtype(
    [
        (name, "i8")
        for name in (
            "tick", "used", "free", "open_below", "coarsened", "running_used",
            "running_free",
        )
    ] + [("found", "i8", 64)]
)  # fmt: skip


class PrefixTree:
    """Counts cells into the open tick, and turns each tick's counts into a sample.

    `tick` counts the ticks that were closed, so time in which nothing was heard is no part of it.
    """

    def __init__(self, roots: Sequence[Node], capacity: int, tick_seconds: float) -> None:
        self.capacity, self.tick_seconds = capacity, tick_seconds
        self.counters = reserve(capacity, COUNTER)
        self.spread = reserve(capacity, SPREAD)
        self.samples = reserve(capacity, np.dtype(("f4", (RECENT, METRICS))))
        """By tick modulo RECENT."""
        self.sampling = np.zeros(capacity, np.float32)
        """The mean sampling rate of each series' last sample."""
        self._touched = np.zeros(capacity, np.uint8)
        """One more than the height of each series with traffic in the open tick."""
        self._flagged = np.zeros(capacity, np.int32)
        self._free = np.zeros(capacity, np.int32)
        self._missed = np.zeros(1 << 16, np.uint64)
        self._running = reserve(MOST_RUNNING, RUNNING)
        self._due = np.full(LONGEST_SPREAD, -1, np.int32)
        self._state = np.zeros(1, STATE)
        self._state["running_free"] = -1
        self._state["open_below"] = int(capacity * (1 - RESERVE_SHARE))
        self.tick = 0
        self._reindex(1 << 12)
        self.plant(roots)

    def plant(self, roots: Sequence[Node]) -> None:
        """Set the disjoint, ordered prefixes that cells fall in."""
        self.roots = list(roots)
        self._roots = np.array(roots, np.uint64).reshape(-1, 2).T.copy()

    @property
    def used(self) -> int:
        """Every series has a slot below this."""
        return int(self._state["used"][0])

    @property
    def size(self) -> int:
        return self.used - int(self._state["free"][0])

    @property
    def is_crowded(self) -> bool:
        return self.size >= int(self._state["open_below"][0])

    @property
    def coarsened(self) -> int:
        return int(self._state["coarsened"][0])

    def node(self, slot: int) -> Node:
        counter = self.counters[slot]
        return Node(int(counter["first"]), int(counter["height"]))

    def root_of(self, node: Node) -> Node | None:
        """The root that holds a node."""
        at = int(self._roots[0].searchsorted(np.uint64(node.first), "right")) - 1
        return self.roots[at] if at >= 0 and self.roots[at].holds(node) else None

    def add(self, tables: Sequence[Table], exporter_bits: NDArray[np.uint64]) -> Slots:
        """Count cells; return the series that thereby passed their trigger."""
        flagged = 0
        for cells in tables:
            done = 0
            while done < len(cells):
                done, flagged = counting.add(
                    cells, done, flagged, exporter_bits, self._state,
                    self._index, self.counters, self.spread, self._touched, self._flagged,
                    self._free, self._missed, self._roots, self._running, self._due,
                    self.tick_seconds, LANES // 2, STRIDE,
                )  # fmt: skip
                if done < len(cells):
                    self._reindex(2 * len(self._index))
        return self._flagged[:flagged]

    def tops(self) -> Slots:
        """The series of the roots."""
        firsts, heights = self._roots
        return counting.find(self._index, self.counters, firsts, heights, 0, np.arange(LANES))

    def close_tick(self, then: Callable[[Slots], None]) -> Slots:
        """Take a sample of every series with traffic, hosts first, and return those series.

        `then` is called with some of them at a time, and may read only their samples.
        """
        touched = self._touched[: self.used]
        kinds = [kind.nonzero()[0].astype(np.int32) for kind in (touched == 1, touched > 1)]
        ages = AGES[self.tick % RECENT]
        self.tick += 1
        for slots in kinds:
            for at in range(0, len(slots), CHUNK):
                chunk = slots[at : at + CHUNK]
                counting.sample(
                    chunk, self.tick - 1, self.counters, self.spread, self.samples, self.sampling,
                    self._touched, ages,
                )  # fmt: skip
                then(chunk)
        counting.expire(
            self._state, self.counters, self.spread, self._touched, self._running, self._due
        )
        return np.concatenate(kinds)

    def cover(self, node: Node, lanes: Collection[int], height: int | None = None) -> Slots:
        """The series that add up to a node: the widest stored, or those at a stored `height`."""
        root = self.root_of(node)
        if root is None:
            inside = [self.cover(r, lanes, height) for r in self.roots if node.holds(r)]
            return np.concatenate([np.empty(0, np.int32), *inside])
        top = root.height if node == root else node.height - node.height % STRIDE
        found = self._find(node, top, lanes)
        while height is not None and top > height and len(found):
            if self._are_many(found):
                return self._scan(node, lanes, height, height)
            above, top = top, (top - 1) // STRIDE * STRIDE
            found = counting.children(self._index, self.counters, found, above, top)
        return found

    def hosts(self, node: Node, lanes: Collection[int]) -> Slots:
        """A node's leaves; of very many, an even sample and those with most recent packets."""
        found = self.cover(node, lanes, 0)
        if len(found) <= MOST_HOSTS:
            return found
        packets = self.counters["sums"][found, PACKETS] + self.samples[found, :, PACKETS].sum(1)
        busiest = found[np.argpartition(packets, -MOST_HOSTS // 64)[-MOST_HOSTS // 64 :]]
        return np.union1d(busiest, found[:: len(found) // MOST_HOSTS + 1])

    def below(self, node: Node, lanes: Collection[int]) -> Slots:
        """Every series at or inside a node."""
        levels = [self.cover(node, lanes)]
        while len(found := levels[-1][self.counters["height"][levels[-1]] > 0]):
            if self._are_many(found):
                return self._scan(node, lanes, 0, node.height)
            heights = self.counters["height"][found]
            levels.append(
                np.concatenate(
                    [
                        counting.children(
                            self._index, self.counters, found[heights == h], h,
                            (h - 1) // STRIDE * STRIDE,
                        )
                        for h in np.unique(heights).tolist()
                    ]
                )
            )  # fmt: skip
        return np.concatenate(levels)

    def above(self, node: Node, lanes: Collection[int]) -> Slots:
        """Every series that holds a node and is wider."""
        found = [self.cover(node, lanes)]
        while len(found[-1]):
            parents = np.unique(self.counters["parent"][found[-1]])
            found.append(parents[parents >= 0])
        return np.concatenate([found[0][:0], *found[1:]])

    def remove(self, slots: Slots) -> None:
        """Forget series that have no long record running, and whose children go too."""
        for table in (self.counters, self.spread, self.samples, self.sampling, self._touched):
            table[slots] = 0
        self.counters["height"][slots] = FREE
        free = np.flatnonzero(self.counters["height"][: self.used] == FREE)[::-1]
        self._free[: len(free)], self._state["free"] = free, len(free)
        self._reindex(len(self._index))

    def resume(self, tick: int) -> None:
        """Set the tick of a new tree."""
        self._state["tick"] = self.tick = tick

    def make(self, first: Table, height: Table, lane: Table) -> Slots:
        """Find or make series; -1 for one outside the roots, or that there is no place for."""
        if (size := 1 << (3 * (self.used + len(first))).bit_length()) > len(self._index):
            self._reindex(size)
        return counting.ensure(
            first, height, lane, self._state, self._index, self.counters, self.spread, self._free,
            self._missed, self._roots, STRIDE,
        )  # fmt: skip

    def _find(self, node: Node, height: int, lanes: Iterable[int]) -> Slots:
        wanted = np.fromiter(lanes, np.int64)
        first, heights = np.array([[node.first], [node.height]], np.uint64)
        return counting.find(
            self._index, self.counters, first, heights, node.height - height, wanted
        )

    def _are_many(self, slots: Slots) -> bool:
        return len(slots) > max(SCAN_SHARE * self.used, 256)

    def _scan(self, node: Node, lanes: Iterable[int], lowest: int, highest: int) -> Slots:
        counters, wanted = self.counters[: self.used], np.zeros(LANES, np.bool_)
        wanted[list(lanes)] = True
        heights = counters["height"].copy()
        found = (heights >= lowest) & (heights <= highest) & wanted[counters["lane"]]
        found &= counters["first"] - np.uint64(node.first) <= np.uint64(node.last - node.first)
        return np.flatnonzero(found).astype(np.int32)

    def _reindex(self, size: int) -> None:
        self._index = reserve(size, np.dtype(np.int32))
        self._index.fill(-1)
        counting.reindex(self._index, self.counters[: self.used], FREE)
