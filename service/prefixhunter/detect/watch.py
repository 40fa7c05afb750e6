"""The watch: a pass over the series that changed, which says where a walk should start."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.baselines import PACKET_BYTES, SLOW, Baselines
from prefixhunter.detect.calibration import Calibration, Tail
from prefixhunter.flows.batch import Table
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.kernel import approximate, inlined
from prefixhunter.simd import Trio, item, larger, load, root, smaller, some, trio, where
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


NEAR, UNUSUAL = 0.7, 0.2
"""From these shares of the level a series is a suspect, and is coloured on the map."""


class Watch:
    def __init__(self, baselines: Baselines) -> None:
        self.baselines, self.tree = baselines, baselines.tree
        shape = (LANES, 2 * (len(TIERS) + 1), len(WINDOWS), METRICS)
        self.calibration = Calibration(shape, SURGE_TAIL)
        transfer = np.array([v.bulk or v.name == "tcp_small" for v in VECTORS] * 2)
        factor = np.where(transfer, BLATANT_TRANSFER_FACTOR, 1)
        factor[[vector.protos == (0,) for vector in VECTORS] * 2] = BLATANT_UNCLASSIFIED_FACTOR
        self._blatant = factor * float(BLATANT_PACKETS_PER_SECOND * self.tree.tick_seconds)
        seconds = self.tree.tick_seconds
        bars = [
            [(1, margin, margin), (0, packets * seconds, bit_rate * seconds / 8)]
            for margin, packets, bit_rate in (TRANSFERS.get(v.name, (1, 0, 0)) for v in VECTORS)
        ]
        self._bars = np.array(bars * 2, np.float32)
        self._found = np.zeros((2, 1 << 16), FINDING)
        self._counts = (0, 0)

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
            *before, TIERS, NEAR, HABIT_MARGIN, PACKET_BYTES,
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
        packets = tree.samples[slots, (tree.tick - 1) % RECENT, PACKETS]
        usual = self.baselines.table["mean"][slots, PACKETS]
        return packets >= np.maximum(self._blatant[tree.counters["lane"][slots]], 8 * usual)  # type: ignore[no-any-return]


@inlined
def _window_means(ring: NDArray[np.float32], tick: int, slow: Trio) -> tuple[Trio, ...]:
    """For each of WINDOWS."""
    one, second = _total(ring, tick + 1, 1), _total(ring, tick, 1)
    third, fourth, fifth = _total(ring, tick, 2), _total(ring, tick, 4), _total(ring, tick, 8)
    two = one + second
    four = two + third
    eight = four + fourth
    return (
        one, smaller(one, second), smaller(two, third) / 2, smaller(four, fourth) / 4,
        smaller(eight, fifth) / 8, smaller(slow, (eight + fifth) / 16),
    )  # fmt: skip


@inlined
def _total(ring: NDArray[np.float32], tick: int, count: int) -> Trio:
    """Of the `count` samples before the latest `count`."""
    total = load(ring[np.uint32((tick - count) & 15)])
    for age in range(count + 1, 2 * count):
        total += load(ring[np.uint32((tick - age) & 15)])
    return total


@approximate
def _scan(
    slots: Slots, tick: int, closed: bool, unsettled: np.uint64, counters: Table,
    samples: NDArray[np.float32], sampling: NDArray[np.float32], table: Table,
    levels: NDArray[np.float32], peaks: NDArray[np.float32], peak_slots: Slots,
    blatant: NDArray[np.float64], bars: NDArray[np.float32], many_flows: float, found: Table,
    nears: int, blatants: int, tiers: tuple[float, ...], near: float,
    habit_margin: float, packet_bytes: float,
) -> tuple[int, int]:  # fmt: skip
    """A score is (window's mean - expected) / the standard deviation of such a mean."""
    for i in range(len(slots)):
        slot = np.uint32(slots[i])
        base, counter = table[slot], counters[slot]
        if base.held_until > tick:
            counter.trigger[0] = counter.trigger[1] = np.inf
            continue
        if closed:
            means, rate = _window_means(samples[slot], tick, load(base.slow)), sampling[slot]
        else:
            sums = counter.sums
            sample, rate = trio(sums[0], sums[1], sums[2]), np.float32(sums[3] / sums[0])
            means = sample, sample, sample, sample, sample, sample
        sample = means[0]
        lane, shaded = counter.lane, base.shaded_until > tick

        flood, flows, packets, k = blatant[lane], item(sample, 0), item(sample, 1), 1
        if counter.height > 0:
            # With no past to go by, only a subnet is judged, and in a common vector warily.
            warily = 10.0 if bars[lane, 0, 1] > 1 else 2.5
            flood *= 2.5 if base.weight >= 8 else warily if counter.height <= 8 else np.inf
        if packets == 0:  # a feed that counts only bytes
            k, packets = 2, item(sample, 2) / packet_bytes
        usual = 8 * base.mean[k] * base.season + 3 * shaded * base.shade[k]
        flood = max(flood, usual if k == 1 else usual / packet_bytes)
        if packets >= flood and (flows >= many_flows or packets >= 5 * flood):
            entry = found[1, min(blatants, found.shape[1] - 1)]
            entry.slot, entry.ratio, entry.metric = slot, packets / flood, k
            entry.window, entry.level = int(closed), 0
            blatants = min(blatants + 1, found.shape[1])

        # A rise must show in sampled and in scaled counts, or it is a change of sampling rate.
        coarser = rate * base.mean[0] / base.mean[3] if base.mean[3] > 0 else np.float32(1)
        gain = larger(trio(np.float32(1) / coarser, coarser, coarser), 1)
        unit = trio(1, rate, rate * packet_bytes)
        expected = load(base.mean) * base.season * gain
        variance = load(base.variance) * gain * gain
        drift = smaller(larger(load(base.drift) * gain * gain, 0), variance)
        noise = variance - drift
        if shaded:
            shade = load(base.shade)
            expected += shade * 1.2 + smaller(expected / 2, shade * 4)
            drift += (shade * 0.05) * (shade * 0.05)
        noise += unit * expected
        habit = load(base.habit) * gain * habit_margin
        margin, least = load(bars[lane, 0]), load(bars[lane, 1])
        tier = np.uint32(counter.height > 0)
        for bound in tiers:
            tier += np.uint32(2 * (base.mean[0] * base.season > bound))

        # Within a tick, a wider prefix's rise may be one host's.
        first = larger(load(levels[lane, tier]), load(levels[lane, tier & ~1]))
        reach = expected + larger(margin * first * root(drift + noise + unit * unit), least * 2)
        reach = larger(reach, larger(habit, expected * MULTIPLES[0]))
        counter.trigger[0], counter.trigger[1] = item(reach, 0), min(item(reach, 1), flood)

        # One host's rise is judged at that host.
        latest = sample - expected
        loudest = where(closed & (base.loudest_at == tick), load(base.loudest), 0)
        latest = where(loudest <= latest * 0.6, latest, 0)
        counts = closed & (not shaded) & (counter.exporters & unsettled == 0)
        ratios = best_windows = trio(0, 0, 0)
        for window in range(len(WINDOWS)):
            if window and not closed:
                break
            mean, shrink = means[window], np.float32(1 / WINDOWS[window])
            rise = mean - expected
            score = rise / root(drift + (noise + unit * unit * np.sqrt(shrink)) * shrink)
            stands = (score > SLIGHT) & (mean > larger(habit, expected * MULTIPLES[window]))
            score = where(stands & (latest >= rise / 4), score, 0)
            if counts & some(score > load(peaks[lane, tier, window])):
                for k in range(3):
                    if item(score, k) > peaks[lane, tier, window, k]:
                        peaks[lane, tier, window, k] = item(score, k)
                        peak_slots[lane, tier, window, k] = slot
            ratio = score / (where(closed, load(levels[lane, tier, window]), first) * margin)
            # Two records of one long flow may overlap by a tick.
            better = (ratio > ratios) & (rise > least * (1 + (window == 0)))
            ratios, best_windows = where(better, ratio, ratios), where(better, window, best_windows)
        if not some(ratios > UNUSUAL):
            continue
        best = max(item(ratios, 0), item(ratios, 1), item(ratios, 2))
        if best >= near and nears < found.shape[1]:
            k = 0 if item(ratios, 0) == best else 1 if item(ratios, 1) == best else 2
            entry, window = found[0, nears], int(item(best_windows, k))
            entry.slot, entry.ratio, entry.metric = slot, best, k
            entry.window = WINDOWS[window] * closed
            entry.level = levels[lane, tier, window, k] if closed else item(first, k)
            nears += 1
        up = np.int64(slot)
        while closed and up >= 0 and (table[up].unusual_at != tick or table[up].unusual < best):
            table[up].unusual, table[up].unusual_at = best, tick
            up = np.int64(counters[up].parent)
    return nears, blatants
