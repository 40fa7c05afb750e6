"""What is normal for each series, and how that is learnt."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.kernel import approximate, borrowing, prefetch
from prefixhunter.simd import item, larger, load, root, smaller, some, store, trio, where
from prefixhunter.tree.layout import METRICS, RECENT, reserve
from prefixhunter.tree.series import PrefixTree, Slots

MEMORY = 2048
"""Ticks that a baseline averages over: at 1 s short enough to follow a first day's cycle."""
SLOW = 32
"""The time constant, in ticks, of the running mean that stands in for a 64-tick window."""
CLIP = 5.0
"""Standard deviations past which a sample teaches nothing more."""
WARY, WARY_SHARE, WARY_RATE = 1.7, 0.4, 0.1
"""Against ramps: while the slow mean is up by this many deviations, and by this share, which a
morning's rise is not, the mean is learnt at this rate and the variance at its square."""
PACKET_BYTES = 1000.0
"""What one sampled packet weighs in the noise of a byte count."""

BASELINE = np.dtype(
    [
        ("mean", "f4", 4),  # per tick, before the season
        ("variance", "f4", METRICS),
        ("drift", "f4", METRICS),  # the covariance two ticks apart, which averaging does not cut
        ("slow", "f4", METRICS),
        ("habit", "f4", METRICS),  # the peak that this hour brings on other days too
        ("shade", "f4", METRICS),  # what the incidents below add
        ("loudest", "f4", METRICS),  # the largest rise of any one host below, in one tick
        ("loudest_at", "i4"),
        ("season", "f4"),  # 0 until the series is first seen
        ("weight", "f4"),  # samples behind the mean
        ("learnt_at", "i4"),
        ("held_until", "i4"),  # inside an incident: neither judged nor learnt
        ("shaded_until", "i4"),  # above one: not learnt, if that matters to it
        ("unusual", "f4"),  # the largest deviation at or below, as a share of the alarm level
        ("unusual_at", "i4"),
        ("spare", "i8"),  # makes it two cache lines
    ],
    align=True,
)

OPEN, MEAN, VARIANCE, DRIFT, SLOW_MEAN = range(RECENT, RECENT + 5)
Reading = NDArray[np.float64]
"""A row for each metric: the RECENT samples, oldest first, then the columns above. Readings add."""


class Baselines:
    def __init__(self, tree: PrefixTree) -> None:
        self.tree = tree
        self.table = reserve(tree.capacity, BASELINE)
        self._fade = np.power(1 - 1 / SLOW, np.arange(8 * SLOW)).astype(np.float64)
        self._fade[-1] = 0

    def catch_up(self, slots: Slots, absent: int) -> None:
        """Learn the zeros since each series was last seen, unless an `absent` exporter feeds it."""
        tree = self.tree
        _catch_up(
            slots, tree.tick - 1, np.uint64(absent), tree.counters, tree.samples, tree.sampling,
            self.table, self._fade, MEMORY, PACKET_BYTES,
        )  # fmt: skip

    def learn(self, slots: Slots, silent: int, *, wary: bool) -> None:
        """Learn the tick just closed, except where a `silent` exporter leaves a gap."""
        tree = self.tree
        _learn(
            slots, tree.tick - 1, np.uint64(silent), tree.counters, tree.samples,
            tree.sampling, self.table, MEMORY, CLIP, WARY if wary else np.inf, WARY_RATE,
            PACKET_BYTES,
        )  # fmt: skip

    def read(self, slots: Slots) -> Reading:
        """The sum of some series."""
        return self.read_groups(slots, np.zeros(len(slots), np.int64), 1)[0]  # type: ignore[no-any-return]

    def at(self, node: Node, lanes: Collection[int]) -> Reading:
        """The sum of a prefix's series in some lanes."""
        return self.read(self.tree.cover(node, lanes))

    def by_host(self, slots: Slots) -> tuple[Table, Reading]:
        """The leaves of some hosts' series, and a reading for each."""
        leaves, groups = np.unique(self.tree.counters["first"][slots], return_inverse=True)
        return leaves, self.read_groups(slots, groups, len(leaves))

    def read_groups(self, slots: Slots, groups: NDArray[np.int64], count: int) -> Reading:
        """A reading for each of `count` groups of series."""
        tree = self.tree
        readings = np.zeros((count, METRICS, SLOW_MEAN + 1))
        _read(
            slots, groups, readings, tree.tick - 1, tree.counters, tree.spread, tree.samples,
            self.table, self._fade,
        )  # fmt: skip
        return readings

    def hold(self, inside: Slots, above: Slots, until: int) -> None:
        for slots, column in ((inside, "held_until"), (above, "shaded_until")):
            stamps = self.table[column]
            stamps[slots] = np.maximum(stamps[slots], until)

    def rebase(self, slots: Slots, ticks: int) -> None:
        """Take the last `ticks` samples as the new normal, and learn fast from there."""
        table = self.table
        readings = self.read_groups(slots, np.arange(len(slots)), len(slots))
        recent = readings[:, :, RECENT - ticks : RECENT]
        level = np.maximum(recent.mean(axis=2), readings[:, :, OPEN])
        shift = level - readings[:, :, MEAN]
        table["season"][slots] = season = np.where(
            table["season"][slots], table["season"][slots], 1
        )
        table["mean"][slots, :METRICS] = level / season[:, None]
        table["mean"][slots, METRICS] = level[:, 0] / season * self.tree.sampling[slots]
        # The new level is known roughly: allow for half the shift again, until samples say more.
        table["variance"][slots] += recent.var(axis=2) + shift**2 / 4
        table["drift"][slots] += shift**2 / 4
        table["slow"][slots] = level
        table["weight"][slots] = np.minimum(table["weight"][slots], 2 * RECENT)
        table["learnt_at"][slots] = self.tree.tick - 1
        table["held_until"][slots] = table["shaded_until"][slots] = 0


@approximate
def _catch_up(
    slots: Slots, tick: int, absent: np.uint64, counters: Table, samples: NDArray[np.float32],
    sampling: NDArray[np.float32], table: Table, fade: NDArray[np.float64], memory: int,
    packet_bytes: float,
) -> None:  # fmt: skip
    now = np.uint32(tick & (samples.shape[1] - 1))
    for i in range(len(slots)):
        ahead, slot = slots[min(i + 12, len(slots) - 1)], np.uint32(slots[i])
        prefetch(table, ahead, 0)
        prefetch(table, ahead, 64)
        prefetch(table, counters[np.uint32(ahead)].parent, 64)
        base = table[slot]
        if base.season == 0:
            # A new series has been zero all along, under its parent's season and sampling rate.
            base.season, base.weight, base.learnt_at = 1, min(tick, memory), tick - 1
            if counters[slot].parent >= 0 and table[counters[slot].parent].mean[0] > 0:
                parent = table[counters[slot].parent]
                base.season, base.mean[0] = parent.season, 1e-4
                base.mean[3] = 1e-4 * parent.mean[3] / parent.mean[0]
            up = counters[slot].parent
            while up >= 0:
                base.held_until = max(base.held_until, table[up].held_until)
                up = counters[up].parent if table[up].season == 0 else np.int32(-1)
        gap = max(tick - 1 - base.learnt_at, 0)
        base.learnt_at = tick
        zeros = gap * (base.held_until <= tick - gap)
        zeros *= counters[slot].exporters & absent == 0
        share = zeros / max(base.weight + zeros, 1)
        base.weight, keep = min(base.weight + zeros, memory), 1 - share
        mean = load(base.mean) * base.season
        variance = (load(base.variance) + mean * mean * share) * keep
        store(base.variance, variance)
        store(base.drift, load(base.drift) * keep)
        store(base.mean, load(base.mean) * keep)
        base.mean[3] *= keep

        mean, sample = mean * keep, load(samples[slot, now])
        before = load(base.slow) * fade[np.uint32(min(gap + 1, len(fade) - 1))]
        if 0 < max(base.held_until, base.shaded_until) <= tick:
            base.held_until = base.shaded_until = 0
            before = mean * fade[1]
        store(base.slow, before + sample * (1 - fade[1]))
        if counters[slot].height or base.held_until:
            continue
        rise, unit = sample - mean, trio(1, sampling[slot], sampling[slot] * packet_bytes)
        loud = where((rise >= unit * 2.5) & (rise * rise >= variance * 16), rise, 0)
        up = counters[slot].parent
        while up >= 0:
            above = table[np.uint32(up)]
            loudest = where(above.loudest_at == tick, load(above.loudest), 0)
            if not some(loud > loudest):
                break
            store(above.loudest, larger(loud, loudest))
            above.loudest_at, up = tick, counters[np.uint32(up)].parent


@approximate
def _learn(
    slots: Slots, tick: int, silent: np.uint64, counters: Table,
    samples: NDArray[np.float32], sampling: NDArray[np.float32], table: Table, memory: int,
    clip: float, wary: float, wary_rate: float, packet_bytes: float,
) -> None:  # fmt: skip
    last = samples.shape[1] - 1
    now, earlier = np.uint32(tick & last), np.uint32((tick - 2) & last)
    for i in range(len(slots)):
        slot = np.uint32(slots[i])
        base = table[slot]
        shaded = base.shaded_until > tick and (
            base.shade[0] ** 2 > base.variance[0] or base.shade[2] ** 2 > base.variance[2]
        )
        if base.held_until > tick or shaded or (silent and counters[slot].exporters & silent):
            continue
        base.weight = min(base.weight + 1, memory)
        rate, ratio = sampling[slot], sampling[slot] * base.mean[0]
        resampled = (ratio > 1.5 * base.mean[3]) | (1.5 * ratio < base.mean[3])
        unit, mean = trio(1, rate, rate * packet_bytes), load(base.mean) * base.season
        variance, drift = load(base.variance), load(base.drift)
        limit = root(variance + unit * (mean + unit)) * (clip if base.weight > 8 else np.inf)
        error = smaller(load(samples[slot, now]) - mean, limit)
        rise, calm = load(base.slow) - mean, variance + unit * (mean + unit / 8)
        strays = rise * rise > (larger(drift, 0) + calm / 16) * (wary * wary)
        settled = (base.weight > 256) & (not resampled)
        trust = where(strays & (rise > mean * WARY_SHARE) & settled, wary_rate, 1)
        step = trust / base.weight
        store(base.mean, load(base.mean) + step * error)
        base.mean[3] += item(step, 0) * (rate * item(mean + error, 0) - base.mean[3] * base.season)
        echo, step = smaller(load(samples[slot, earlier]) - mean, limit), step * trust
        store(base.variance, variance + step * ((1 - step) * error * error - variance))
        store(base.drift, drift + step * ((1 - step) * error * echo - drift))


@borrowing
def _read(
    slots: Slots, groups: NDArray[np.int64], readings: Reading, tick: int, counters: Table,
    spread: Table, samples: NDArray[np.float32], table: Table, fade: NDArray[np.float64],
) -> None:  # fmt: skip
    recent = samples.shape[1]
    for i in range(len(slots)):
        slot, group = slots[i], groups[i]
        base, idle = table[slot], tick - spread[slot].sampled_at
        keep = base.weight / (base.weight + idle) if idle and not base.held_until else 1.0
        for k in range(3):
            for column in range(recent - idle):
                readings[group, k, column] += samples[slot, (tick + 1 + column) & (recent - 1), k]
            readings[group, k, recent] += counters[slot].sums[k]
            readings[group, k, recent + 1] += base.mean[k] * base.season * keep
            readings[group, k, recent + 2] += base.variance[k]
            readings[group, k, recent + 3] += min(max(base.drift[k], 0), base.variance[k])
            readings[group, k, recent + 4] += base.slow[k] * fade[min(idle, len(fade) - 1)]
