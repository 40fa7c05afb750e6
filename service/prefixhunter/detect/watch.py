"""The watch: a pass over the series that changed, which says where a walk should start."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.baselines import PACKET_BYTES, SLOW, Baselines
from prefixhunter.detect.calibration import Calibration, Tail
from prefixhunter.flows.batch import Table
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.kernel import approximate
from prefixhunter.tree.layout import LANES, METRICS, PACKETS, RECENT
from prefixhunter.tree.series import Slots

WINDOWS = (1, 2, 4, 8, 16, 2 * SLOW)
"""In ticks. From 2 to 16 a window scores as its lesser half, so that a rise has to last."""
TIERS = (0.1, 1.5, 20.0, 300.0)
"""Flows a tick that part idle series from busier ones. Each tier of hosts, and of wider prefixes,
has its own levels."""
SLIGHT, LOWEST_LEVEL = 1.5, 10.0
"""A slighter score is not even counted."""
SURGE_TAIL = Tail(floor=LOWEST_LEVEL, least=SLIGHT, scale=8.0, slope=0.15, bend=3.0, shares=24.0)
MULTIPLES = (3.0, 2.0, 1.5, 1.5, 1.5, 1.5)
"""The least multiple of the expected that counts, by window: two batches may share one tick."""
HABIT_MARGIN = 1.5
"""A rise is no news up to this many times the peak that the hour usually brings."""

BLATANT_PACKETS_PER_SECOND = 20_000
"""At one host, from many flows, in a vector that ordinary transfers do not use."""
BLATANT_TRANSFER_FACTOR = 10
"""Transfers and their acknowledgements need this many times more: 2.4 Gb/s of full packets."""

BLATANT_UNCLASSIFIED_FACTOR = 2

TRANSFERS = {
    "tcp_large": (3.0, 120_000, 1.3e9),
    "tcp_small": (2.0, 45_000, 50e6),
    "quic": (3.0, 40_000, 400e6),
    "unspecified": (3.0, 0, 0),
    "udp_large": (2.0, 0, 0),
    "udp_small": (2.0, 0, 0),
    "other_protocols": (2.0, 10_000, 100e6),
}
"""One download can fill a gigabit line, and the next may be ten times any seen so far. So in these
vectors a rise in volume, unlike one in flows, needs this multiple of its level, and these packets
or bits a second."""

FINDING = np.dtype(
    [("slot", "i4"), ("ratio", "f4"), ("metric", "i4"), ("window", "i4"), ("level", "f4")]
)
"""`ratio` is the score over its level. `window` is in ticks, and 0 for the open tick."""


class Findings(NamedTuple):
    calibrated: Table
    """Series past, or near, their level."""
    blatant: Table
    """Series whose packets alone, by fixed rules, show a flood."""


NEAR = 0.7
"""From this share of the level a series is a suspect."""


class Watch:
    def __init__(self, baselines: Baselines) -> None:
        self.baselines, self.tree = baselines, baselines.tree
        shape = (LANES, 2 * (len(TIERS) + 1), METRICS, len(WINDOWS))
        self.calibration = Calibration(shape, SURGE_TAIL)
        transfer = np.array([v.bulk or v.name == "tcp_small" for v in VECTORS] * 2)
        factor = np.where(transfer, BLATANT_TRANSFER_FACTOR, 1)
        factor[[vector.protos == (0,) for vector in VECTORS] * 2] = BLATANT_UNCLASSIFIED_FACTOR
        self._blatant = factor * float(BLATANT_PACKETS_PER_SECOND * self.tree.tick_seconds)
        margin, packets, bits = np.array([TRANSFERS.get(v.name, (1, 0, 0)) for v in VECTORS] * 2).T
        seconds, one = self.tree.tick_seconds, np.ones(LANES)
        self._bars = np.array(
            [[one, margin, margin], [0 * one, packets * seconds, bits * seconds / 8]]
        )
        self._found = np.zeros((2, 1 << 16), FINDING)
        self._counts = (0, 0)
        self._windows = np.array(
            [WINDOWS, MULTIPLES, 1 / np.array(WINDOWS), np.zeros(len(WINDOWS))]
        )

    def scan(self, slots: Slots, unsettled: int, *, closed: bool) -> Slots:
        """Score the tick just closed, or the open one, whose counts can only grow.

        Series that an `unsettled` exporter feeds do not count towards the levels. Returns those
        with a blatant flood; `findings` has the rest.
        """
        tree, calibration, before = self.tree, self.calibration, self._counts
        self._counts = _scan(
            slots, tree.tick - closed, closed, np.uint64(unsettled), tree.counters, tree.samples,
            tree.sampling, self.baselines.table, calibration.levels, calibration.peaks,
            calibration.peak_slots, self._blatant, self._bars, 5 * tree.tick_seconds, self._found,
            *before, TIERS, self._windows, NEAR, HABIT_MARGIN, PACKET_BYTES,
        )  # fmt: skip
        return self._found["slot"][1, before[1] : self._counts[1]]

    def findings(self) -> Findings | None:
        """Of the scans since the last call."""
        (near, blatant), self._counts = self._counts, (0, 0)
        if near or blatant:
            return Findings(self._found[0, :near].copy(), self._found[1, :blatant].copy())
        return None

    def suspects(self, slots: Slots, *, closed: bool) -> bool:
        """Whether any of some series is at least near its level. Call it between scans."""
        tree = self.tree
        sampled = tree.spread["sampled_at"][slots] == tree.tick - 1
        self.scan(
            slots[sampled if closed else tree.counters["sums"][slots, 0] > 0], 0, closed=closed
        )
        return self.findings() is not None

    def is_blatant(self, slots: Slots) -> NDArray[np.bool_]:
        """Whether the last sample of each series had the packets of a blatant flood."""
        tree = self.tree
        packets = tree.samples[slots, PACKETS, (tree.tick - 1) % RECENT]
        usual = self.baselines.table["mean"][slots, PACKETS]
        return packets >= np.maximum(self._blatant[tree.counters["lane"][slots]], 8 * usual)  # type: ignore[no-any-return]


@approximate
def _scan(
    slots: Slots, tick: int, closed: bool, unsettled: np.uint64, counters: Table,
    samples: NDArray[np.float32], sampling: NDArray[np.float32], table: Table,
    levels: NDArray[np.float32], peaks: NDArray[np.float32], peak_slots: Slots,
    blatant: NDArray[np.float64], bars: NDArray[np.float64], many_flows: float, found: Table,
    nears: int, blatants: int, tiers: tuple[float, ...], windows: NDArray[np.float64], near: float,
    habit_margin: float, packet_bytes: float,
) -> tuple[int, int]:  # fmt: skip
    """A score is (window's mean - expected) / the standard deviation of such a mean."""
    lengths, multiples, shrink, means = windows[0], windows[1], windows[2], windows[3]
    now = np.uint32(tick & 15)
    for i in range(len(slots)):
        slot = np.uint32(slots[i])
        base, counter = table[slot], counters[slot]
        if base.held_until > tick:
            counter.trigger[0] = counter.trigger[1] = np.inf
            continue
        flows = samples[slot, 0, now] if closed else counter.sums[0]
        packets = samples[slot, 1, now] if closed else counter.sums[1]
        rate = sampling[slot] if closed else counter.sums[3] / counter.sums[0]
        lane, shaded = counter.lane, base.shaded_until > tick

        flood = blatant[lane]
        if counter.height > 0:
            # With no past to go by, only a subnet is judged, and in a common vector warily.
            warily = 10.0 if bars[0, 1, lane] > 1 else 2.5
            flood *= 2.5 if base.weight >= 8 else warily if counter.height <= 8 else np.inf
        k = 1
        if packets == 0:  # a feed that counts only bytes
            k, packets = 2, (samples[slot, 2, now] if closed else counter.sums[2]) / packet_bytes
        usual = 8 * base.mean[k] * base.season + 3 * shaded * base.shade[k]
        flood = max(flood, usual if k == 1 else usual / packet_bytes)
        if packets >= flood and (flows >= many_flows or packets >= 5 * flood):
            entry = found[1, min(blatants, found.shape[1] - 1)]
            entry.slot, entry.ratio, entry.metric = slot, packets / flood, k
            entry.window, entry.level = int(closed), 0
            blatants = min(blatants + 1, found.shape[1])

        # A rise must show in sampled and in scaled counts, or it is a change of sampling rate.
        coarser = rate * base.mean[0] / base.mean[3] if base.mean[3] > 0 else 1.0
        gains = (max(1.0, 1 / coarser), max(1.0, coarser), max(1.0, coarser))
        units = (1.0, np.float64(rate), rate * packet_bytes)
        tier = np.uint32(counter.height > 0)
        for bound in tiers:
            tier += np.uint32(2 * (base.mean[0] * base.season > bound))
        best, best_metric, best_window, best_level = 0.0, 0, 0, 0.0
        for k in range(3):
            unit, gain = units[k], gains[k]
            expected = base.mean[k] * base.season * gain
            variance = base.variance[k] * gain * gain
            drift = min(max(base.drift[k] * gain * gain, 0.0), variance)
            noise = variance - drift
            if shaded:
                expected += 1.2 * base.shade[k] + min(expected / 2, 4 * base.shade[k])
                drift += (0.05 * base.shade[k]) ** 2
            noise += unit * expected
            habit = habit_margin * base.habit[k] * gain
            margin, least = bars[0, k, lane], bars[1, k, lane]
            # Within a tick, a wider prefix's rise may be one host's.
            first = max(levels[lane, tier, k, 0], levels[lane, tier & ~1, k, 0])
            if k < 2:
                reach = expected + margin * first * np.sqrt(drift + noise + unit * unit)
                reach = max(reach, habit, expected + 2 * least, multiples[0] * expected)
                counter.trigger[k] = reach if k == 0 else min(reach, flood)

            latest = (samples[slot, k, now] if closed else counter.sums[k]) - expected
            means[0] = latest + expected
            if closed:
                # By the Cauchy-Schwarz inequality, the summed squares bound every window's score.
                squares, usual = np.float32(0), np.float32(expected)
                for age in range(samples.shape[2]):
                    rise = max(samples[slot, k, age] - usual, np.float32(0))
                    squares += rise * rise
                slow = max(base.slow[k] - expected, 0.0)
                squares = max(squares, slow * slow * lengths[5])
                bar = peaks[lane, tier, k, 0]
                for window in range(1, 6):
                    bar = min(bar, peaks[lane, tier, k, window])
                bar = min(max(bar, SLIGHT), near * LOWEST_LEVEL)
                if (squares <= bar * bar * (drift + noise + unit * unit / 8)) | (latest <= 0):
                    continue
                if base.loudest_at == tick and base.loudest[k] > 0.6 * latest:
                    continue  # one host's rise is judged at that host
                total = samples[slot, k, now]
                for window in range(1, 5):
                    half, older = 1 << (window - 1), np.float32(0)
                    for age in range(half, 2 * half):
                        older += samples[slot, k, np.uint32((tick - age) & 15)]
                    means[window] = min(total, older) * shrink[window - 1]
                    total += older
                means[5] = min(base.slow[k], total * shrink[4])

            counts = closed and not shaded and not counter.exporters & unsettled
            for window in range(len(lengths) if closed else 1):
                rise = means[window] - expected
                spread = drift + (noise + unit * unit * np.sqrt(shrink[window])) * shrink[window]
                if rise * abs(rise) <= SLIGHT * SLIGHT * spread or latest < 0.25 * rise:
                    continue
                if means[window] <= max(habit, multiples[window] * expected):
                    continue
                score = rise / np.sqrt(spread)
                if counts and score > peaks[lane, tier, k, window]:
                    peaks[lane, tier, k, window], peak_slots[lane, tier, k, window] = score, slot
                level = levels[lane, tier, k, window] if closed else first
                # Two records of one long flow may overlap by a tick.
                if score > best * level * margin and rise > least * (1 + (window == 0)):
                    best, best_metric, best_window = score / (level * margin), k, window
                    best_level = level
        if best >= near and nears < found.shape[1]:
            entry = found[0, nears]
            entry.slot, entry.ratio, entry.metric = slot, best, best_metric
            entry.window, entry.level = int(lengths[best_window]) * closed, best_level
            nears += 1
        up = np.int64(slot)
        while closed and best > 0.2 and up >= 0:
            if table[up].unusual_at != tick or table[up].unusual < best:
                table[up].unusual, table[up].unusual_at = best, tick
            up = np.int64(counters[up].parent)
    return nears, blatants
