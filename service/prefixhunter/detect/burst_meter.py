"""Peak rates of the few sources that are being watched closely."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table, stack, take
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import STEPS_PER_TICK
from prefixhunter.kernel import borrowing, inlined

LONGEST_WATCH_STEPS = 300 * STEPS_PER_TICK
"""Five minutes at the usual tick, which covers the active timeouts in common use."""
MAX_EXPORTERS = 1024
LINK_SLOTS = 4096
"""Links that share a slot take turns in it, which only delays their discovery."""
CADENCE_GROWTH = 1.1
"""An exporter's cadence falls at once to its shortest gap, and rises by this factor a gap."""
NOT_YET = -1

# A link is one number: an exporter's from bit 33 up, an interface's from bit 1, and a direction.
EXPORTER_BITS, INTERFACE_BITS = -1 << 33, 0xFFFFFFFF << 1

SLOTS = 6
"""One watch for each direction of an exporter, then of an interface, then of a prefix."""
MATCH_BITS = 4
"""A cell's direction, then whether it is in the watched exporter, interface and prefix."""

WATCH = np.dtype(
    [
        ("link", "i8"),
        ("first", "u8"),
        ("span", "u8"),  # the last leaf less the first
        ("began", "i8"),  # the start of the first tick with any traffic anywhere
        ("bytes", "f8"),
        ("byte_steps", "f8"),  # bytes times the steps that they are spread over
        ("highest", "f8"),  # of the levels
        ("level", "f8"),  # bytes a step, as of `offset` steps after `began`
        ("offset", "i8"),
        ("steepest", "f8"),  # the most that any step added to it
    ]
)


class Source(NamedTuple):
    """One direction of an exporter, of one of its interfaces, or of a prefix."""

    direction: int
    exporter: str | None = None
    interface: int | None = None
    node: Node | None = None


class Peak(NamedTuple):
    bytes_per_step: float
    resolution_steps: float


class BurstMeter:
    """Spreads each matching cell forwards over its duration, and finds the highest sum.

    A cell lasts at least as long as its exporter's cadence: records that come once a second say
    nothing about a tenth of one. The same pass notes which exporters and interfaces exist.
    """

    def __init__(self, step_seconds: float) -> None:
        self._step_seconds = step_seconds
        self._watches = np.zeros(SLOTS, WATCH)
        self._endings = np.zeros((SLOTS, LONGEST_WATCH_STEPS + 1))
        self._sums = np.zeros(LONGEST_WATCH_STEPS + 1 << MATCH_BITS)
        self._used = np.zeros(len(self._sums), np.uint32)
        self._steepest: list[tuple[Sequence[Table], tuple[str, ...], int] | None] = [None] * SLOTS
        self._links = np.zeros(LINK_SLOTS, np.int64)
        self._heard = np.zeros(MAX_EXPORTERS, np.int64)
        self._cadence = np.zeros(MAX_EXPORTERS)
        self._numbers: dict[str, int] = {}
        self._free = list(range(1, MAX_EXPORTERS))  # 0 stands for all exporters past the cap
        self._exporters: tuple[str, ...] = ()
        self._renumber = np.zeros(0, np.int64)

    def watch(self, slot: int, source: Source) -> None:
        """Start afresh in the slot for the source's kind and direction."""
        direction, exporter, interface, node = source
        first, height = node or (0, 64)
        link = self._numbers.get(exporter or "", MAX_EXPORTERS) << 33 | (interface or 0) << 1
        watch = link | direction, first, (1 << height) - 1, NOT_YET, 0, 0, 0, 0, 0, 0
        self._watches[slot] = watch
        self._endings[slot] = 0
        self._steepest[slot] = None

    def has_begun(self, slot: int) -> bool:
        return bool(self._watches.item(slot)[3] != NOT_YET)

    def observe(self, tables: Sequence[Table], exporters: tuple[str, ...], step: int) -> None:
        if exporters != self._exporters:
            for name in exporters:
                if name not in self._numbers and self._free:
                    self._numbers[name] = self._free.pop()
            self._exporters = exporters
            self._renumber = np.array([self._numbers.get(name, 0) for name in exporters], np.int64)
        count = 0
        for cells in tables:
            count = _sum(
                cells, step, self._step_seconds, self._renumber, self._watches,
                self._sums, self._used, count, self._links, self._heard, self._cadence,
            )  # fmt: skip
        steeper = _spread(self._watches, self._endings, step, self._sums, self._used, count)
        while steeper:
            slot = steeper.bit_length() - 1
            self._steepest[slot] = tables, exporters, step
            steeper ^= 1 << slot

    def peak(self, slot: int, step: int, patience_steps: float) -> Peak | None:
        """The peak before `step`, or None until the watch has lasted as long as its records.

        A watch that has seen nothing waits for `patience_steps`.
        """
        began, size, byte_steps, highest = self._watches.item(slot)[3:7]
        elapsed = min(step - began, LONGEST_WATCH_STEPS)
        resolution = byte_steps / size if size else patience_steps
        if began == NOT_YET or elapsed < min(round(resolution), LONGEST_WATCH_STEPS):
            return None
        if not size:
            return Peak(0.0, resolution)
        # Records that arrived before the watch are missing from the sum, but not from the mean.
        return Peak(max(highest, size / max(elapsed, resolution)), resolution)

    def fastest(self, slot: int, count: int) -> tuple[Table, tuple[str, ...], int]:
        """The fastest matching cells of the step that added the most, and that step."""
        steepest = self._steepest[slot]
        assert steepest is not None
        tables, exporters, step = steepest
        cells = stack(tables)
        link, first, span, *_ = self._watches.item(slot)
        mask = 1 | (EXPORTER_BITS, EXPORTER_BITS | INTERFACE_BITS, 0)[slot // 2]
        numbers = np.array([self._numbers.get(name, 0) for name in exporters], np.int64)
        links = numbers[cells["exporter"]] << 33 | cells["interface"].astype(np.int64) << 1
        on_link = (links | cells["direction"]) & mask == link & mask
        cells = take(cells, on_link & (cells["leaf"] - np.uint64(first) <= span))
        speed = cells["bytes"] / np.maximum(cells["seconds"], self._step_seconds)
        return take(cells, np.argsort(-speed, kind="stable")[:count]), exporters, step

    def census(self, forget_before_step: int) -> list[Source]:
        """The exporters and interfaces heard since the last census."""
        names = {number: name for name, number in self._numbers.items()}
        found: dict[Source, None] = {}
        for link in self._links[self._links != 0].tolist():
            if (name := names.get(link >> 33)) is not None:
                found[Source(link & 1, name)] = None
                if interface := (link & INTERFACE_BITS) >> 1:
                    found[Source(link & 1, name, interface)] = None
        self._links[:] = 0
        for number, name in names.items():
            if self._heard[number] < forget_before_step:
                self._heard[number] = self._cadence[number] = 0
                self._free.append(self._numbers.pop(name))
                self._exporters = ()
        # By name, for the numbers depend on how records were batched.
        return sorted(found, key=lambda s: (s.exporter, s.interface or 0, s.direction))


@borrowing
def _sum(
    cells: Table,
    step: int,
    step_seconds: float,
    renumber: NDArray[np.int64],
    watches: Table,
    sums: NDArray[np.float64],
    used: NDArray[np.uint32],
    count: int,
    links: NDArray[np.int64],
    heard: NDArray[np.int64],
    cadence: NDArray[np.float64],
) -> int:
    """Sum bytes by duration and match. Returns the new `count` of the keys listed in `used`.

    Which watches a cell matches cannot be predicted, so the loop does not branch on it.
    Indexes are unsigned to spare a test for < 0.
    """
    steps_per_second = 1 / step_seconds
    exporters, interfaces, prefixes = watches[:2], watches[2:4], watches[4:]
    for i in range(len(cells)):
        cell = cells[np.uint64(i)]
        exporter, direction = renumber[cell.exporter], np.int64(cell.direction)
        link = exporter << 33 | np.int64(cell.interface) << 1 | direction
        links[np.uint64(link * 0x1E3779B97F4A7C15) >> np.uint64(52)] = link  # 12 bits of a hash
        own = np.uint64(exporter)
        if heard[own] < step:
            if heard[own]:
                gap = min(step - heard[own], LONGEST_WATCH_STEPS)
                cadence[own] = min(gap, cadence[own] * CADENCE_GROWTH) if cadence[own] else gap
            heard[own] = step
        prefix = prefixes[cell.direction]
        match = (
            direction
            | (link & ~INTERFACE_BITS == exporters[cell.direction].link) << 1
            | (link == interfaces[cell.direction].link) << 2
            | (cell.leaf - prefix.first <= prefix.span) << 3
        )
        steps = max(cell.seconds * steps_per_second, cadence[own])
        size = cell.bytes
        if steps > LONGEST_WATCH_STEPS:  # only this much of it can fall within a watch
            size, steps = size * LONGEST_WATCH_STEPS / steps, LONGEST_WATCH_STEPS
        key = np.uint64(int(steps + 0.5) << MATCH_BITS | match)
        if sums[key] == 0 and size > 0:
            used[count] = key
            count += 1
        sums[key] += size
    return count


@borrowing
def _spread(
    watches: Table,
    endings: NDArray[np.float64],
    step: int,
    sums: NDArray[np.float64],
    used: NDArray[np.uint32],
    count: int,
) -> int:
    """Empty one step's sums into the watches. Returns a bit for each whose steepest step it is."""
    steeper = 0
    for slot in range(SLOTS):
        steeper |= _add(watches[slot], slot, endings[slot], step, sums, used[:count]) << slot
    for key in used[:count]:
        sums[key] = 0
    return steeper


@inlined
def _add(
    watch: Any,
    slot: int,
    endings: NDArray[np.float64],
    step: int,
    sums: NDArray[np.float64],
    used: NDArray[np.uint32],
) -> bool:
    """Move a watch on to `step` and add the sums that match it. True if no step added more."""
    if watch.began == NOT_YET:
        watch.began = step - step % STEPS_PER_TICK
    offset = step - watch.began
    if not 0 <= offset < LONGEST_WATCH_STEPS:
        return False
    while watch.offset < offset:
        watch.offset += 1
        watch.level -= endings[watch.offset]
    arrived = size = byte_steps = 0.0
    wanted = 2 << slot // 2
    for key in used:
        if np.int64(key) & (wanted | 1) == wanted | slot & 1:
            steps = max(np.int64(key) >> MATCH_BITS, 1)
            endings[min(offset + steps, LONGEST_WATCH_STEPS)] += sums[key] / steps
            arrived += sums[key] / steps
            size += sums[key]
            byte_steps += sums[key] * steps
    watch.bytes += size
    watch.byte_steps += byte_steps
    watch.level += arrived
    watch.highest = max(watch.highest, watch.level)
    steeper: bool = arrived > watch.steepest
    watch.steepest = max(watch.steepest, arrived)
    return steeper
