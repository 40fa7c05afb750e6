"""The tree's kernels: a hash index of series, and the loops that count into them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table
from prefixhunter.kernel import add_to, borrowing, inlined, kernel, prefetch
from prefixhunter.simd import store, trio
from prefixhunter.tree.layout import METRICS, RECENT

Slots = NDArray[np.int32]

AHEAD = 12
"""A large tree does not fit a cache, so loops ask for the rows that they need this far ahead."""


@inlined
def _hash(first: Any, height: Any, lane: Any) -> Any:
    mixed = (first + np.uint64(height * 32 + lane) * np.uint64(0xC2B2AE3D27D4EB4F)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    return (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)


@inlined
def _home(index: Slots, first: Any, height: Any, lane: Any) -> Any:
    return np.int64(_hash(first, height, lane) >> np.uint64(33)) & (len(index) - 1)


@inlined
def _probe(index: Slots, counters: Table, home: Any, first: Any, height: Any, lane: Any) -> Any:
    at = np.uint64(home)
    while index[at] >= 0:
        counter = counters[np.uint32(index[at])]
        if counter.first == first and counter.height == height and counter.lane == lane:
            break
        at = (at + np.uint64(1)) & np.uint64(len(index) - 1)
    return at


@inlined
def _place(index: Slots, counters: Table, first: Any, height: Any, lane: Any) -> Any:
    """Where in the index a series is, or would be."""
    return _probe(index, counters, _home(index, first, height, lane), first, height, lane)


@borrowing
def reindex(index: Slots, counters: Table, free: int) -> None:
    for slot in range(len(counters)):
        counter = counters[slot]
        if counter.height != free:
            at = _home(index, counter.first, np.int64(counter.height), np.int64(counter.lane))
            while index[at] >= 0:
                at = (at + 1) & (len(index) - 1)
            index[at] = slot


@kernel
def find(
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
def children(index: Slots, counters: Table, parents: Slots, height: int, stored: int) -> Slots:
    found = np.empty(len(parents) << (height - stored), np.int32)
    count = 0
    for slot in parents:
        for part in range(1 << (height - stored)):
            key = counters[slot].first + (np.uint64(part) << np.uint64(stored))
            found[count] = index[
                _place(index, counters, key, stored, np.int64(counters[slot].lane))
            ]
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
def ensure(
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


@inlined
def _keep_running(
    slot: Any, rate: Any, ticks: int, state: Any, running: Table, due: Slots
) -> bool:  # fmt: skip
    """File a long record under its last tick, given room."""
    last = (state.tick + min(ticks, len(due)) - 1) & (len(due) - 1)
    at = due[last]
    if at < 0 or running[at].count == len(running[at].slot):
        at = state.running_free
        if at >= 0:
            state.running_free = running[at].next
        elif state.running_used < len(running):
            at = state.running_used
            state.running_used += 1
        else:
            return False
        running[at].count, running[at].next, due[last] = 0, due[last], at
    block = running[at]
    block.slot[block.count] = slot
    for k in range(4):
        block.rate[block.count, k] = rate[k]
    block.count += 1
    return True


@inlined
def _fetch_parent(slot: Any, is_long: Any, counters: Table, spread: Table) -> None:
    if slot >= 0:
        parent = np.int64(counters[np.uint64(slot)].parent)
        prefetch(counters, parent, 0)
        prefetch(spread, parent * is_long, 0)


@borrowing
def add(
    cells: Table, begin: int, count: int, exporter_bits: NDArray[np.uint64],
    states: Table, index: Slots, counters: Table, spread: Table, touched: NDArray[np.uint8],
    flagged: Slots, free: Slots, missed: NDArray[np.uint64], roots: NDArray[np.uint64],
    running: Table, due: Slots, tick_seconds: float, vectors: int, stride: int,
) -> tuple[int, int]:  # fmt: skip
    """Stops early when the index is a third full. Returns the next cell and the count flagged."""
    state, host, long = states[0], np.int64(0), np.float32(1.5 * tick_seconds)
    found, ring = state.found, np.uint64(len(state.found) - 1)
    # Each cell passes five stages, AHEAD cells apart. Each asks for the rows that the next needs.
    for lead in range(begin, len(cells) + 4 * AHEAD):
        if lead < len(cells):
            at = np.uint64(lead)
            cell = cells[at]
            lane = np.int64(cell.direction) * vectors + np.int64(cell.vector)
            found[at & ring] = _home(index, cell.leaf, host, lane)
            prefetch(index, found[at & ring], 0)
            prefetch(cells, lead + 2 * AHEAD, 0)
            prefetch(cells, lead + 2 * AHEAD, 64)
        if begin <= lead - AHEAD < len(cells):
            home = np.uint64(found[np.uint64(lead - AHEAD) & ring])
            prefetch(counters, index[home], 0)
            prefetch(counters, index[(home + np.uint64(1)) & np.uint64(len(index) - 1)], 0)
        if begin <= lead - 2 * AHEAD < len(cells):
            at = np.uint64(lead - 2 * AHEAD)
            cell = cells[at]
            lane = np.int64(cell.direction) * vectors + np.int64(cell.vector)
            slot = np.int64(index[_probe(index, counters, found[at & ring], cell.leaf, host, lane)])
            if slot < 0:
                if 3 * (state.used - state.free) > len(index):
                    return max(begin, lead - 4 * AHEAD), count
                slot = _grow(
                    cell.leaf, host, lane, states, index, counters, spread, free, missed, roots,
                    stride,
                )  # fmt: skip
            found[at & ring] = slot
            prefetch(spread, slot * (cell.seconds >= long), 0)
            _fetch_parent(slot, cell.seconds >= long, counters, spread)
        if begin <= lead - 3 * AHEAD < len(cells):
            at = np.uint64(lead - 3 * AHEAD)
            if found[at & ring] >= 0:
                parent = counters[np.uint64(found[at & ring])].parent
                _fetch_parent(parent, cells[at].seconds >= long, counters, spread)
        if lead - 4 * AHEAD < begin:
            continue
        at = np.uint64(lead - 4 * AHEAD)
        cell, slot = cells[at], found[at & ring]
        sums = (np.float64(cell.flows), cell.packets, cell.bytes, np.float64(cell.scaled_flows))
        if cell.seconds >= long and slot >= 0:
            ticks = int(min(cell.seconds / tick_seconds + 0.5, 1e9))
            rate = (
                np.float64(np.float32(sums[0] / ticks)), np.float64(np.float32(sums[1] / ticks)),
                np.float64(np.float32(sums[2] / ticks)), np.float64(np.float32(sums[3] / ticks)),
            )  # fmt: skip
            if _keep_running(slot, rate, ticks, state, running, due):
                up = slot
                while up >= 0:
                    lasting = spread[np.uint64(up)]
                    lasting.running += 1
                    add_to(lasting.rate, rate)
                    add_to(lasting.totals, sums[:3])
                    up = counters[np.uint64(up)].parent
                sums = rate
        bit = exporter_bits[cell.exporter]
        while slot >= 0:
            counter = counters[np.uint64(slot)]
            add_to(counter.sums, sums)
            if (counter.sums[0] > counter.trigger[0]) | (counter.sums[1] > counter.trigger[1]):
                counter.trigger[0] = counter.trigger[1] = np.inf  # until the watch has looked
                flagged[np.uint64(count)] = slot
                count += 1
            counter.exporters |= bit
            touched[np.uint64(slot)] = counter.height + 1
            slot = np.int64(counter.parent)
    return len(cells), count


@borrowing
def sample(
    slots: Slots, tick: int, counters: Table, spread: Table, samples: NDArray[np.float32],
    sampling: NDArray[np.float32], touched: NDArray[np.uint8], ages: NDArray[np.float32],
) -> None:  # fmt: skip
    now = np.uint32(tick & (samples.shape[1] - 1))
    for i in range(len(slots)):
        ahead = slots[min(i + AHEAD, len(slots) - 1)]
        prefetch(counters, ahead, 0)
        prefetch(spread, ahead, 0)
        for k in range(3):
            prefetch(samples, ahead, 64 * k)
        slot = np.uint32(slots[i])
        sums, long = counters[slot].sums, spread[slot]
        ring, idle = samples[slot].flat, np.float32(tick - long.sampled_at)
        for at in range(RECENT * METRICS):  # a loop of a fixed length costs no wrong guess
            ring[at] *= np.float32(ages[at] >= idle)
        store(samples[slot, now], trio(sums[0], sums[1], sums[2]))
        long.sampled_at = tick
        for k in range(3):
            long.totals[k] += sums[k] - long.rate[k]
        sampling[slot] = sums[3] / sums[0] if sums[0] > 0 else 1.0
        for k in range(4):
            sums[k] = long.rate[k]
        touched[slot] *= long.running > 0


@borrowing
def expire(
    states: Table, counters: Table, spread: Table, touched: NDArray[np.uint8], running: Table,
    due: Slots,
) -> None:  # fmt: skip
    """Take the long records that have run out off their series, and open the next tick."""
    state = states[0]
    now = state.tick & (len(due) - 1)
    while due[now] >= 0:
        at = due[now]
        block = running[at]
        for byte in range(0, running.itemsize, 64):
            prefetch(running, block.next, byte)
        for i in range(block.count):
            prefetch(counters, block.slot[i], 0)
            prefetch(spread, block.slot[i], 0)
        for i in range(block.count):
            _fetch_parent(block.slot[i], True, counters, spread)
        for i in range(block.count):
            _fetch_parent(counters[block.slot[i]].parent, True, counters, spread)
        for i in range(block.count):
            slot = block.slot[i]
            while slot >= 0:
                own = np.uint32(slot)
                long, counter = spread[own], counters[own]
                long.running -= 1
                still = long.running > 0
                for k in range(4):
                    left = max(long.rate[k] - block.rate[i, k], 0.0) * still
                    long.rate[k] = counter.sums[k] = left
                touched[own] *= still
                slot = counter.parent
        due[now], block.next, state.running_free = block.next, state.running_free, at
    state.tick += 1
