"""Peak rates of the few sources that are being watched closely."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table, take
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import STEPS_PER_TICK
from prefixhunter.kernel import kernel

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

WATCH = np.dtype(
    [
        ("first", "u8"),
        ("span", "u8"),  # the last leaf less the first
        ("mask", "i8"),  # the bits of a cell's link that must match
        ("link", "i8"),  # -1 in a free slot, which then matches nothing
        ("began", "i8"),  # the first step with any traffic anywhere
        ("bytes", "f8"),
        ("byte_steps", "f8"),  # bytes times the steps that they are spread over
        ("arrived", "f8"),  # bytes a step that the current step added
        ("steepest", "f8"),  # the most that any step added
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

    def __init__(self, slots: int, step_seconds: float) -> None:
        self._step_seconds = step_seconds
        self._watches = np.zeros(slots, WATCH)
        self._watches["link"] = -1
        self._changes = np.zeros((slots, LONGEST_WATCH_STEPS + 1))
        self._steepest: list[tuple[Table, tuple[str, ...], int] | None] = [None] * slots
        self._links = np.zeros(LINK_SLOTS, np.int64)
        self._heard = np.zeros(MAX_EXPORTERS, np.int64)
        self._cadence = np.zeros(MAX_EXPORTERS)
        self._numbers: dict[str, int] = {}
        self._free = list(range(1, MAX_EXPORTERS))  # 0 stands for all exporters past the cap
        self._exporters: tuple[str, ...] = ()
        self._renumber = np.zeros(0, np.int64)

    def watch(self, slot: int, source: Source) -> None:
        """Start afresh in a free slot: an even one for direction 0, an odd one for 1."""
        direction, exporter, interface, node = source
        first, height = node or (0, 64)
        mask = 1 | (0 if exporter is None else EXPORTER_BITS) | (INTERFACE_BITS if interface else 0)
        link = self._numbers.get(exporter or "", MAX_EXPORTERS) << 33 | (interface or 0) << 1
        watch = first, (1 << height) - 1, mask, (link | direction) & mask, NOT_YET, 0, 0, 0, 0
        self._watches[slot] = watch
        self._changes[slot] = 0

    def free(self, slot: int) -> None:
        self._watches["link"][slot] = -1
        self._steepest[slot] = None

    def has_begun(self, slot: int) -> bool:
        return bool(self._watches["began"][slot] != NOT_YET)

    def observe(self, cells: Table, exporters: tuple[str, ...], step: int) -> None:
        if exporters != self._exporters:
            for name in exporters:
                if name not in self._numbers and self._free:
                    self._numbers[name] = self._free.pop()
            self._exporters = exporters
            self._renumber = np.array([self._numbers.get(name, 0) for name in exporters], np.int64)
        steeper = _measure(
            cells, step, self._step_seconds, self._renumber, self._watches, self._changes,
            self._links, self._heard, self._cadence, CADENCE_GROWTH,
        )  # fmt: skip
        while steeper:
            slot = steeper.bit_length() - 1
            self._steepest[slot] = cells, exporters, step
            steeper ^= 1 << slot

    def peak(self, slot: int, step: int, patience_steps: float) -> Peak | None:
        """The peak before `step`, or None until the watch has lasted as long as its records.

        A watch that has seen nothing waits for `patience_steps`.
        """
        *_, began, size, byte_steps, _, _ = self._watches[slot].item()
        elapsed = min(step - began, LONGEST_WATCH_STEPS)
        resolution = byte_steps / size if size else patience_steps
        if began == NOT_YET or elapsed < min(round(resolution), LONGEST_WATCH_STEPS):
            return None
        if not size:
            return Peak(0.0, resolution)
        highest = float(self._changes[slot, :elapsed].cumsum().max())
        # Records that arrived before the watch are missing from the sum, but not from the mean.
        return Peak(max(highest, size / max(elapsed, resolution)), resolution)

    def fastest(self, slot: int, count: int) -> tuple[Table, tuple[str, ...], int]:
        """The fastest matching cells of the step that added the most, and that step."""
        steepest = self._steepest[slot]
        assert steepest is not None
        cells, exporters, step = steepest
        first, span, mask, link, *_ = self._watches[slot].item()
        numbers = np.array([self._numbers.get(name, 0) for name in exporters], np.int64)
        links = numbers[cells["exporter"]] << 33 | cells["interface"].astype(np.int64) << 1
        on_link = (links | cells["direction"]) & mask == link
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
        return list(found)


@kernel
def _measure(
    cells: Table,
    step: int,
    step_seconds: float,
    renumber: NDArray[np.int64],
    watches: Table,
    changes: NDArray[np.float64],
    links: NDArray[np.int64],
    heard: NDArray[np.int64],
    cadence: NDArray[np.float64],
    growth: float,
) -> int:
    """Add one step's cells to the watches. Returns a bit for each whose steepest step this is."""
    longest = changes.shape[1] - 1
    for watch in watches:
        watch["arrived"] = 0
        if watch["began"] < 0:
            watch["began"] = step
    for cell in cells:
        exporter = renumber[cell["exporter"]]
        link = exporter << 33 | np.int64(cell["interface"]) << 1 | np.int64(cell["direction"])
        links[np.uint64(link * 0x1E3779B97F4A7C15) >> np.uint64(52)] = link  # 12 bits of a hash
        if heard[exporter] < step:
            if heard[exporter]:
                gap = min(step - heard[exporter], longest)
                known = cadence[exporter]
                cadence[exporter] = min(gap, known * growth) if known else gap
            heard[exporter] = step
        for slot in range(cell["direction"], len(watches), 2):
            watch = watches[slot]
            inside = cell["leaf"] - watch["first"] <= watch["span"]
            if inside & (link & watch["mask"] == watch["link"]):
                offset = step - watch["began"]
                if not 0 <= offset < longest:
                    continue
                steps = max(cell["seconds"] / step_seconds, cadence[exporter], 1.0)
                rate = cell["bytes"] / steps
                changes[slot, offset] += rate
                changes[slot, int(min(offset + steps + 0.5, longest))] -= rate
                watch["arrived"] += rate
                watch["bytes"] += cell["bytes"]
                watch["byte_steps"] += cell["bytes"] * steps
    steeper = 0
    for slot in range(len(watches)):
        if watches[slot]["arrived"] > watches[slot]["steepest"]:
            watches[slot]["steepest"] = watches[slot]["arrived"]
            steeper |= 1 << slot
    return steeper
