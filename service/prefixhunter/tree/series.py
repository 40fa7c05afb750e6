"""The prefix tree: live counters and recent samples for every active prefix."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.kernel import borrowing, inlined, kernel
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

Slots = NDArray[np.int32]

LONGEST_SPREAD = 4096
"""Ticks. A longer record keeps its true rate, and counts for this long."""
MOST_RUNNING = 8_000_000
"""Long records under way at once; beyond that they are booked on arrival."""
RESERVE_SHARE = 0.1
"""The last part of the cap is kept for prefixes that recur, so that a flood finds room."""
MOST_HOSTS = 1 << 15
"""Reading this many takes about 20 ms."""
SCAN_SHARE = 0.005
"""Finding the children of this share of the series costs as much as reading through them all."""

STATE = np.dtype(
    [
        (name, "i8")
        for name in (
            "tick", "used", "free", "open_below", "coarsened", "running_used",
            "running_free",
        )
    ]
)  # fmt: skip


class PrefixTree:
    """Counts cells into the open tick, and turns each tick's counts into a sample.

    `tick` counts the ticks that were closed, so time in which nothing was heard is no part of it.
    """

    def __init__(self, roots: Sequence[Node], capacity: int, tick_seconds: float) -> None:
        self.capacity, self.tick_seconds = capacity, tick_seconds
        self.counters = reserve(capacity, COUNTER)
        self.spread = reserve(capacity, SPREAD)
        self.samples = np.zeros((capacity, METRICS, RECENT), np.float32)
        """By tick modulo RECENT."""
        self.sampling = np.zeros(capacity, np.float32)
        """The mean sampling rate of each series' last sample."""
        self._touched = np.zeros(capacity, np.bool_)
        self._flagged = np.zeros(capacity, np.int32)
        self._free = np.zeros(capacity, np.int32)
        self._index = np.full(1 << 12, -1, np.int32)
        self._missed = np.zeros(1 << 16, np.uint64)
        self._running = reserve(MOST_RUNNING, RUNNING)
        self._due = np.full(LONGEST_SPREAD, -1, np.int32)
        self._state = np.zeros(1, STATE)
        self._state["running_free"] = -1
        self._state["open_below"] = int(capacity * (1 - RESERVE_SHARE))
        self.tick = 0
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
                done, flagged = _add(
                    cells, done, flagged, cells is tables[-1], exporter_bits, self._state,
                    self._index, self.counters, self.spread, self._touched, self._flagged,
                    self._free, self._missed, self._roots, self._running, self._due,
                    self.tick_seconds, LANES // 2, STRIDE,
                )  # fmt: skip
                if done < len(cells):
                    self._reindex(4 * len(self._index))
        return self._flagged[:flagged]

    def tops(self) -> Slots:
        """The series of the roots."""
        return _find(self._index, self.counters, *self._roots, 0, np.arange(LANES))

    def close_tick(self) -> tuple[Slots, NDArray[np.float32]]:
        """Take a sample of every series with traffic; return them, and their scaled flows."""
        slots = np.flatnonzero(self._touched[: self.used]).astype(np.int32)
        scaled_flows = np.empty(len(slots), np.float32)
        _close(
            slots, scaled_flows, self._state, self.counters, self.spread, self.samples,
            self.sampling, self._touched, self._running, self._due,
        )  # fmt: skip
        self.tick += 1
        return slots, scaled_flows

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
            found = _children(self._index, self.counters, found, above, top)
        return found

    def hosts(self, node: Node, lanes: Collection[int]) -> Slots:
        """A node's leaves; of very many, an even sample and those with most recent packets."""
        found = self.cover(node, lanes, 0)
        if len(found) <= MOST_HOSTS:
            return found
        packets = self.counters["sums"][found, PACKETS] + self.samples[found, PACKETS].sum(axis=1)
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
                        _children(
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

    def resume(self, tick: int, first: Table, height: Table, lane: Table) -> Slots:
        """Make series in a new tree; -1 for one outside the roots, or that it has no place for."""
        self._state["tick"] = self.tick = tick
        self._reindex(max(len(self._index), 1 << (4 * len(first)).bit_length()))
        return _ensure(
            first, height, lane, self._state, self._index, self.counters, self.spread, self._free,
            self._missed, self._roots, STRIDE,
        )  # fmt: skip

    def _find(self, node: Node, height: int, lanes: Iterable[int]) -> Slots:
        wanted = np.fromiter(lanes, np.int64)
        first, heights = np.array([[node.first], [node.height]], np.uint64)
        return _find(self._index, self.counters, first, heights, node.height - height, wanted)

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
        self._index = np.full(size, -1, np.int32)
        _reindex(self._index, self.counters[: self.used], FREE)


@inlined
def _hash(first: Any, height: Any, lane: Any) -> Any:
    mixed = (first + np.uint64(height * 32 + lane) * np.uint64(0xC2B2AE3D27D4EB4F)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    return (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)


@inlined
def _place(index: Slots, counters: Table, first: Any, height: Any, lane: Any) -> Any:
    """Where in the index a series is, or would be."""
    mask = len(index) - 1
    at = np.int64(_hash(first, height, lane) >> np.uint64(33)) & mask
    while index[at] >= 0:
        counter = counters[index[at]]
        if counter.first == first and counter.height == height and counter.lane == lane:
            break
        at = (at + 1) & mask
    return at


@borrowing
def _reindex(index: Slots, counters: Table, free: int) -> None:
    for slot in range(len(counters)):
        counter = counters[slot]
        if counter.height != free:
            index[_place(index, counters, counter.first, counter.height, counter.lane)] = slot


@kernel
def _find(
    index: Slots, counters: Table, firsts: Table, heights: Table, down: int,
    lanes: NDArray[np.int64],
) -> Slots:  # fmt: skip
    """The series `down` bits below some nodes."""
    found = np.empty(len(firsts) * len(lanes) << down, np.int32)
    count = 0
    for node in range(len(firsts)):
        stored = np.int64(heights[node]) - down
        for lane in lanes:
            for part in range(1 << down):
                key = firsts[node] + (np.uint64(part) << np.uint64(stored))
                found[count] = index[_place(index, counters, key, stored, lane)]
                count += found[count] >= 0
    return found[:count]


@kernel
def _children(index: Slots, counters: Table, parents: Slots, height: int, stored: int) -> Slots:
    found = np.empty(len(parents) << (height - stored), np.int32)
    count = 0
    for slot in parents:
        for part in range(1 << (height - stored)):
            key = counters[slot].first + (np.uint64(part) << np.uint64(stored))
            found[count] = index[_place(index, counters, key, stored, counters[slot].lane)]
            count += found[count] >= 0
    return found[:count]


@borrowing
def _grow(
    leaf: Any, lowest: Any, lane: Any, states: Table, index: Slots, counters: Table, spread: Table,
    free: Slots, missed: NDArray[np.uint64], roots: NDArray[np.uint64], stride: int,
) -> Any:  # fmt: skip
    """Make the series from a leaf's root down to a height, given room; return the narrowest."""
    state = states[0]
    low, high = 0, roots.shape[1]
    while low < high:
        middle = (low + high) >> 1
        if roots[0, middle] <= leaf:
            low = middle + 1
        else:
            high = middle
    if low == 0:
        return -1
    height, parent = np.int64(roots[1, low - 1]), np.int64(-1)
    if (leaf ^ roots[0, low - 1]) >> np.uint64(height):
        return -1
    while True:
        first = leaf >> np.uint64(height) << np.uint64(height)
        at = _place(index, counters, first, height, lane)
        if index[at] < 0:
            size = state.used - state.free
            room = size < len(counters)
            if room and size >= state.open_below and parent >= 0:
                mark = _hash(first, height, lane)
                room = missed[mark >> np.uint64(48)] == mark
                missed[mark >> np.uint64(48)] = mark
            if not room:
                state.coarsened += 1
                return parent
            if state.free:
                state.free -= 1
                index[at] = free[state.free]
            else:
                index[at] = state.used
                state.used += 1
            counter = counters[index[at]]
            counter.first, counter.height, counter.lane = first, height, lane
            counter.parent = parent
            spread[index[at]].sampled_at = state.tick - 1
        parent = np.int64(index[at])
        if height <= lowest:
            return parent
        height = (height - 1) // stride * stride


@kernel
def _ensure(
    first: Table, height: Table, lane: Table, states: Table, index: Slots, counters: Table,
    spread: Table, free: Slots, missed: NDArray[np.uint64], roots: NDArray[np.uint64], stride: int,
) -> Slots:  # fmt: skip
    slots = np.full(len(first), -1, np.int32)
    for i in range(len(first)):
        if 2 * states[0].used < len(index):
            slot = _grow(
                first[i], np.int64(height[i]), np.int64(lane[i]), states, index, counters, spread,
                free, missed, roots, stride,
            )  # fmt: skip
            if slot >= 0 and counters[slot].height == height[i]:
                slots[i] = slot
    return slots


@borrowing
def _add(
    cells: Table, begin: int, count: int, last_table: bool, exporter_bits: NDArray[np.uint64],
    states: Table, index: Slots, counters: Table, spread: Table, touched: NDArray[np.bool_], flagged: Slots, free: Slots,
    missed: NDArray[np.uint64], roots: NDArray[np.uint64], running: Table, due: Slots,
    tick_seconds: float, vectors: int, stride: int,
) -> tuple[int, int]:  # fmt: skip
    """Stops early when the index is half full. Returns the next cell and the count flagged."""
    state = states[0]
    for i in range(begin, len(cells)):
        cell = cells[i]
        lane = np.int64(cell.direction) * vectors + np.int64(cell.vector)
        slot = np.int64(index[_place(index, counters, cell.leaf, 0, lane)])
        if slot < 0:
            if 2 * (state.used - state.free) > len(index):
                return i, count
            slot = _grow(
                cell.leaf, np.int64(0), lane, states, index, counters, spread, free, missed, roots,
                stride,
            )  # fmt: skip
        sums = (np.float64(cell.flows), cell.packets, cell.bytes, np.float64(cell.scaled_flows))
        if cell.seconds >= 1.5 * tick_seconds and slot >= 0:
            entry = state.running_free
            if entry >= 0:
                state.running_free = running[entry].next
            elif state.running_used < len(running):
                entry = state.running_used
                state.running_used += 1
            if entry >= 0:
                ticks = int(min(cell.seconds / tick_seconds + 0.5, 1e9))
                last = (state.tick + min(ticks, len(due)) - 1) & (len(due) - 1)
                record = running[entry]
                record.slot, record.next, due[last] = slot, due[last], entry
                for k in range(4):
                    record.rate[k] = sums[k] / ticks
                rate, up = record.rate, slot
                while up >= 0:
                    spread[up].running += 1
                    for k in range(4):
                        spread[up].rate[k] += rate[k]
                    for k in range(3):
                        spread[up].totals[k] += sums[k]
                    up = counters[up].parent
                sums = (np.float64(rate[0]), np.float64(rate[1]), np.float64(rate[2]),
                        np.float64(rate[3]))  # fmt: skip
        bit = exporter_bits[cell.exporter]
        while slot >= 0:
            counter = counters[slot]
            for k in range(4):
                counter.sums[k] += sums[k]
            counter.exporters |= bit
            touched[slot] = True
            passed = counter.sums[0] > counter.trigger[0] or counter.sums[1] > counter.trigger[1]
            if passed and not counter.flagged:
                counter.flagged = True
                flagged[count] = slot
                count += 1
            slot = counter.parent
    for i in range(count if last_table else 0):
        counters[flagged[i]].flagged = False
    return len(cells), count


@borrowing
def _close(
    slots: Slots, scaled_flows: NDArray[np.float32], states: Table, counters: Table, spread: Table,
    samples: NDArray[np.float32], sampling: NDArray[np.float32], touched: NDArray[np.bool_],
    running: Table, due: Slots,
) -> None:  # fmt: skip
    state, recent = states[0], samples.shape[2]
    tick = state.tick
    for i in range(len(slots)):
        slot = slots[i]
        sums, long = counters[slot].sums, spread[slot]
        for skipped in range(max(long.sampled_at + 1, tick - recent + 1), tick):
            for k in range(3):
                samples[slot, k, skipped & (recent - 1)] = 0
        long.sampled_at = tick
        for k in range(3):
            samples[slot, k, tick & (recent - 1)] = sums[k]
            long.totals[k] += sums[k] - long.rate[k]
        scaled_flows[i] = sums[3]
        sampling[slot] = sums[3] / sums[0] if sums[0] > 0 else 1.0
        for k in range(4):
            sums[k] = long.rate[k]
        touched[slot] = long.running > 0

    now = tick & (len(due) - 1)
    while due[now] >= 0:
        entry = due[now]
        record = running[entry]
        slot = record.slot
        while slot >= 0:
            long = spread[slot]
            long.running -= 1
            for k in range(4):
                left = max(long.rate[k] - record.rate[k], 0.0) if long.running else 0.0
                long.rate[k] = counters[slot].sums[k] = left
            touched[slot] = long.running > 0
            slot = counters[slot].parent
        due[now], record.next, state.running_free = record.next, state.running_free, entry
    state.tick += 1
