"""The watch: a pass over the series that changed, which says where a walk should start."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.baselines import PACKET_BYTES, SLOW, Baselines
from prefixhunter.detect.calibration import Calibration, Tail
from prefixhunter.flows.batch import Table
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.kernel import kernel
from prefixhunter.tree.layout import LANES, METRICS, PACKETS, RECENT
from prefixhunter.tree.series import Slots

WINDOWS = (1, 2, 4, 8, 16, 2 * SLOW)
"""In ticks. From 2 to 16 a window scores as its lesser half, so that a rise has to last."""
TIERS = (0.1, 1.5, 20.0)
"""Flows a tick that part idle, sparse, busy and very busy series: each tier has its own levels."""
SURGE_TAIL = Tail(floor=12.0, slope=0.2, bend=3.0, shares=12.0)
MULTIPLES = (3.0, 2.0, 1.5, 1.5, 1.5, 1.5)
"""The least multiple of the expected that counts, by window: two batches may share one tick."""
HABIT_MARGIN = 1.5
"""A rise is no news up to this many times the peak that the hour usually brings."""

BLATANT_PACKETS_PER_SECOND = 20_000
"""At one host, from many flows, in a vector that ordinary transfers do not use."""
BLATANT_TRANSFER_FACTOR = 10
"""Transfers and their acknowledgements need this many times more: 2.4 Gb/s of full packets."""

FINDING = np.dtype([("slot", "i4"), ("ratio", "f4"), ("metric", "i4"), ("window", "i4")])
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
        shape = (LANES, len(TIERS) + 1, METRICS, len(WINDOWS))
        self.calibration = Calibration(shape, SURGE_TAIL)
        transfer = np.array([v.bulk or v.name == "tcp_small" for v in VECTORS] * 2)
        factor = np.where(transfer, BLATANT_TRANSFER_FACTOR, 1)
        self._blatant = factor * float(BLATANT_PACKETS_PER_SECOND * self.tree.tick_seconds)
        self._found = np.zeros((2, 1 << 16), FINDING)
        self._tiers, self._windows = np.array(TIERS), np.array([WINDOWS, MULTIPLES])

    def scan(self, slots: Slots, unsettled: int, *, closed: bool) -> Findings:
        """Score the tick just closed, or the open one, whose counts can only grow.

        Series that an `unsettled` exporter feeds do not count towards the levels.
        """
        tree, calibration = self.tree, self.calibration
        near, blatant = _scan(
            slots, tree.tick - closed, closed, np.uint64(unsettled), tree.counters, tree.samples,
            tree.sampling, self.baselines.table, calibration.levels, calibration.peaks,
            calibration.peak_slots, self._blatant, 5 * tree.tick_seconds, self._found, self._tiers,
            self._windows, NEAR, HABIT_MARGIN, PACKET_BYTES,
        )  # fmt: skip
        return Findings(self._found[0, :near].copy(), self._found[1, :blatant].copy())

    def is_blatant(self, slots: Slots) -> NDArray[np.bool_]:
        """Whether the last sample of each series had the packets of a blatant flood."""
        tree = self.tree
        packets = tree.samples[slots, PACKETS, (tree.tick - 1) % RECENT]
        usual = self.baselines.table["mean"][slots, PACKETS]
        return packets >= np.maximum(self._blatant[tree.counters["lane"][slots]], 8 * usual)  # type: ignore[no-any-return]


@kernel
def _scan(
    slots: Slots, tick: int, closed: bool, unsettled: np.uint64, counters: Table,
    samples: NDArray[np.float32], sampling: NDArray[np.float32], table: Table,
    levels: NDArray[np.float32], peaks: NDArray[np.float32], peak_slots: Slots,
    blatant: NDArray[np.float64], many_flows: float, found: Table, tiers: NDArray[np.float64],
    windows: NDArray[np.float64], near: float, habit_margin: float, packet_bytes: float,
) -> tuple[int, int]:  # fmt: skip
    """A score is (window's mean - expected) / the standard deviation of such a mean."""
    nears = blatants = 0
    lengths, multiples = windows[0], windows[1]
    means, shrink = np.empty(len(lengths)), np.empty(len(lengths))
    for window in range(len(lengths)):
        shrink[window] = 1 / lengths[window]
    for slot in slots:
        base, counter = table[slot], counters[slot]
        if closed and (tick + slot) & 63 == 0:
            counter.trigger[0] = counter.trigger[1] = 0  # to be set afresh when next passed
        if base.held_until > tick or base.shaded_until > tick:
            if not closed:
                counter.trigger[0] = counter.trigger[1] = 2 * counter.sums[1] + counter.sums[0]
            continue
        flows = samples[slot, 0, tick & 15] if closed else counter.sums[0]
        packets = samples[slot, 1, tick & 15] if closed else counter.sums[1]
        rate = sampling[slot] if closed else counter.sums[3] / counter.sums[0]
        lane, usual_flows = counter.lane, base.mean[0] * base.season

        flood = blatant[lane]
        if counter.height > 0:
            flood *= 2.5 if base.weight >= 8 else 10.0 if counter.height <= 8 else np.inf
        flood = max(flood, 8 * base.mean[1] * base.season)
        if packets >= flood * (1 if flows >= many_flows else 5) and blatants < found.shape[1]:
            entry = found[1, blatants]
            entry.slot, entry.ratio, entry.metric = slot, packets / flood, 1
            entry.window = int(closed)
            blatants += 1

        # A rise must show in sampled and in scaled counts, or it is a change of sampling rate.
        coarser = rate * base.mean[0] / base.mean[3] if base.mean[3] > 0 else 1.0
        tier = (
            int(usual_flows > tiers[0]) + int(usual_flows > tiers[1]) + int(usual_flows > tiers[2])
        )
        counts = closed and not counter.exporters & unsettled
        best, best_metric, best_window = 0.0, 0, 0
        for k in range(3):
            unit = 1.0 if k == 0 else rate * (1.0 if k == 1 else packet_bytes)
            gain = max(1.0, 1 / coarser if k == 0 else coarser)
            expected = base.mean[k] * base.season * gain
            variance = base.variance[k] * gain * gain
            drift = min(max(base.drift[k] * gain * gain, 0.0), variance)
            noise = variance - drift + unit * (expected + unit)
            habit = habit_margin * base.habit[k] * gain
            if closed:
                means[0] = total = samples[slot, k, tick & 15]
                for window in range(1, 5):
                    half, older = 1 << (window - 1), np.float32(0)
                    for age in range(half, 2 * half):
                        older += samples[slot, k, (tick - age) & 15]
                    means[window] = min(total, older) * shrink[window - 1]
                    total += older
                means[5] = min(base.slow[k], total * shrink[4])
            else:
                means[0] = counter.sums[k]
                if k < 2:
                    reach = expected + levels[lane, tier, k, 0] * np.sqrt(drift + noise)
                    reach = max(reach, habit, multiples[0] * expected)
                    counter.trigger[k] = reach if k == 0 else min(reach, flood)
            for window in range(len(lengths) if closed else 1):
                if means[window] <= max(habit, multiples[window] * expected):
                    continue
                square, spread = (means[window] - expected) ** 2, drift + noise * shrink[window]
                peak, level = peaks[lane, tier, k, window], levels[lane, tier, k, window]
                if square <= spread * min(peak, 0.2 * level) ** 2:
                    continue
                score = np.sqrt(square / spread)
                if counts and score > peak:
                    peaks[lane, tier, k, window], peak_slots[lane, tier, k, window] = score, slot
                if score > best * level:
                    best, best_metric, best_window = score / level, k, window
        if best >= near and nears < found.shape[1]:
            entry = found[0, nears]
            entry.slot, entry.ratio, entry.metric = slot, best, best_metric
            entry.window = int(lengths[best_window]) * closed
            nears += 1
        up = slot
        while closed and best > 0.2 and up >= 0:
            if table[up].unusual_at != tick or table[up].unusual < best:
                table[up].unusual, table[up].unusual_at = best, tick
            up = counters[up].parent
    return nears, blatants
