"""The patrol: tests of busy series against their own past samples, for what the watch cannot see.

Every pooled series is tested for a drop in each tick, and a budget of them in turn for a change of
distribution. Where a test fails, a walk starts.
"""

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.baselines import Baselines
from prefixhunter.detect.calibration import Calibration, Tail
from prefixhunter.detect.watch import FINDING, NEAR
from prefixhunter.flows.batch import Table
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.kernel import borrowing, inlined, kernel
from prefixhunter.tree.layout import FLOWS, LANES
from prefixhunter.tree.pool import Pool
from prefixhunter.tree.series import Slots

DROP_WINDOWS = (2, 4, 8, 16)
DROP_TAIL = Tail(floor=4.0, least=0, scale=3.0, slope=0.1, bend=3.0, shares=4.0)
DROP_DEPTH = 0.5
"""A drop counts from this share of the least that the series did lately."""

SHAPE_WINDOWS, SHAPE_REFERENCE = (32, 96), 128
"""The latest samples are held against the oldest of the ring."""
SHAPE_TAIL = Tail(floor=2.5, least=0, scale=2.0, slope=0.1, bend=3.0, shares=16.0)
LONGEST_SHAPE_TICK = 60
"""With longer ticks a ring spans much of a day, whose cycle would pass for a change of shape."""
SWINGS = 2
SHAPE_MARGINS = (1.4, 3.0, 1.15)
"""For each view: flows; packets, whose distribution one download can change; and swings."""
BUDGET = 16
"""Prefixes whose distribution is tested in a tick."""


class Patrol:
    def __init__(self, pool: Pool, baselines: Baselines) -> None:
        self.pool, self.baselines = pool, baselines
        self.drops = Calibration((LANES, len(DROP_WINDOWS)), DROP_TAIL)
        self.shapes = Calibration((2, len(SHAPE_MARGINS), len(SHAPE_WINDOWS)), SHAPE_TAIL)
        self.budget = BUDGET if pool.tree.tick_seconds <= LONGEST_SHAPE_TICK else 0
        self._found = np.zeros(len(pool.members), FINDING)
        self._windows = np.array(DROP_WINDOWS)
        self._next = self.probes = 0
        self._list_prefixes()

    def scan_drops(self) -> Table:
        pool, tree, drops = self.pool, self.pool.tree, self.drops
        count = _scan_drops(
            pool.members[: pool.used], pool.rings, tree.tick - 1, tree.counters,
            self.baselines.table, drops.levels, drops.peaks, drops.peak_slots, self._found,
            self._windows, DROP_DEPTH, NEAR,
        )  # fmt: skip
        return self._found[:count].copy()

    def scan_shapes(self) -> Table:
        pool, tree, shapes = self.pool, self.pool.tree, self.shapes
        if self._listed != pool.changes:
            self._list_prefixes()
        count, self._next, left = _scan_shapes(
            pool.members, self._rows, self._edges, self._next, self.budget, pool.rings,
            tree.tick - 1, tree.counters, tree.sampling, shapes.levels, shapes.peaks,
            shapes.peak_slots, self._found, SHAPE_WINDOWS, SHAPE_MARGINS, SHAPE_REFERENCE, NEAR,
            len(VECTORS),
        )  # fmt: skip
        self.probes += self.budget - left
        return self._found[:count].copy()

    def _list_prefixes(self) -> None:
        """Group the pool's rows by prefix and direction: their sum shows a change best."""
        rows = np.flatnonzero(self.pool.members["slot"] >= 0)
        slots = self.pool.members["slot"][rows]
        counters = self.pool.tree.counters[slots]
        keys = np.stack([counters["lane"] // len(VECTORS), counters["height"], counters["first"]])
        order = np.lexsort([-self.baselines.table["mean"][slots, FLOWS], *keys])
        firsts = np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1
        self._rows, self._edges = rows[order], np.unique([0, *firsts, len(rows)])
        self._listed = self.pool.changes


@kernel
def _ordered(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """A Shell sort: quick at these sizes, and it compiles in a tenth of the time of NumPy's."""
    result = values.copy()
    for gap in (57, 23, 10, 4, 1):
        for i in range(gap, len(result)):
            value, at = result[i], i
            while at >= gap and result[at - gap] > value:
                result[at] = result[at - gap]
                at -= gap
            result[at] = value
    return result


@inlined
def _mean(values: NDArray[np.float32]) -> float:
    total = 0.0
    for value in values:
        total += value
    return total / len(values)


@kernel
def viewed(ring: NDArray[np.float32], view: int) -> Table:
    """A ring's flows, its packets, or its swings: how far the root of its flows ranges within
    four ticks. The root evens out the noise of counting, and a drift of level hardly shows."""
    values = np.empty(ring.shape[1], np.float32)
    for age in range(len(values)):
        values[age] = ring[view & 1, age]
        if view == SWINGS:
            at = max(age, 3)
            a, b, c, d = ring[0, at - 3], ring[0, at - 2], ring[0, at - 1], ring[0, at]
            values[age] = np.sqrt(max(a, b, c, d) + 0.375) - np.sqrt(min(a, b, c, d) + 0.375)
    return values


@kernel
def shape_change(
    latest: Table, reference: Table, view: int, sampling_rate: float
) -> tuple[float, float]:
    """A two-sample Kolmogorov-Smirnov test that counts size too: (distance, score).

    Levels drift all day, so counts are first moved to one mean. The score is the distance, in
    standard errors, times the area between the two CDFs over the narrower one's spread.
    """
    new, old = _ordered(latest), _ordered(reference)
    new_mean, old_mean, new_spread, old_spread = _mean(new), _mean(old), 0.0, 0.0
    for value in new:
        new_spread += abs(value - new_mean) / len(new)
    for value in old:
        old_spread += abs(value - old_mean) / len(old)
    # The grain of the counts, below which nothing is a change.
    unit = sampling_rate if view == 1 else 1.0
    grain = 0.3 * np.sqrt(unit * (old_mean + unit))
    if view == SWINGS:
        if new_mean < old_mean:
            return 0.0, 0.0
        new_mean, grain = old_mean, 0.1
    i = j = 0
    distance = area = 0.0
    at = min(new[0] - new_mean, old[0] - old_mean)
    while i < len(new) or j < len(old):
        a = new[i] - new_mean if i < len(new) else np.inf
        b = old[j] - old_mean if j < len(old) else np.inf
        gap, width = abs(i / len(new) - j / len(old)), min(a, b) - at
        area += gap * width
        if width > 0:  # tied values are passed together
            distance = max(distance, gap)
        at = min(a, b)
        i, j = i + (a <= b), j + (b < a)
    if distance < 0.3:
        return distance, 0.0  # a few outliers
    # A change of level brings a change of spread with it, which is not one of shape.
    moved = abs(new_mean - old_mean)
    spread = min(new_spread, old_spread) + moved + grain
    errors = np.sqrt(len(new) * len(old) / (len(new) + len(old)))
    return distance, distance * errors * area / spread


@kernel
def _scan_shapes(
    members: Table, rows: Table, edges: Table, prefix: int, budget: int,
    rings: NDArray[np.float32], tick: int, counters: Table, sampling: NDArray[np.float32],
    levels: NDArray[np.float32], peaks: NDArray[np.float32], peak_slots: Slots, found: Table,
    windows: tuple[int, ...], margins: tuple[float, ...], reference: int, near: float, vectors: int,
) -> tuple[int, int, int]:  # fmt: skip
    count, size = 0, rings.shape[1]
    series = np.empty((2, size), np.float32)
    for _ in range(len(edges) - 1):
        if budget == 0:
            break
        prefix = (prefix + 1) % (len(edges) - 1)
        slot = members[rows[edges[prefix]]].slot
        series[:] = 0
        for row in rows[edges[prefix] : edges[prefix + 1]]:
            if tick + 1 - max(members[row].whole_from, members[row].plain_from) >= size:
                for age in range(size):
                    for k in range(2):
                        series[k, age] += rings[row, (tick + 1 + age) & (size - 1), k]
            elif members[row].slot == slot:
                break
        if _mean(series[0, :reference]) < 1.5:
            continue
        budget -= 1
        side, entry = counters[slot].lane // vectors, found[count]
        entry.ratio = 0
        for k in range(len(margins)):
            values, rate = viewed(series, k), np.float64(sampling[slot])
            for w in range(len(windows)):
                # With its level, the shape of ordinary traffic changes too.
                change = _mean(series[k & 1, size - windows[w] :]) / _mean(
                    series[k & 1, :reference]
                )
                if not 0.6 < change < 1.6:
                    continue
                score = shape_change(values[size - windows[w] :], values[:reference], k, rate)[1]
                if score > peaks[side, k, w]:
                    peaks[side, k, w], peak_slots[side, k, w] = score, slot
                level = levels[side, k, w] * margins[k]
                if score > entry.ratio * level:
                    entry.slot, entry.ratio, entry.level = slot, score / level, level
                    entry.metric, entry.window = k, windows[w]
        count += entry.ratio >= near
    return count, prefix, budget


@borrowing
def _scan_drops(
    members: Table, rings: NDArray[np.float32], tick: int, counters: Table, table: Table,
    levels: NDArray[np.float32], peaks: NDArray[np.float32], peak_slots: NDArray[np.int32],
    found: Table, windows: NDArray[np.int64], depth: float, near: float,
) -> int:  # fmt: skip
    """A score is the root of the Poisson deviance of the flows from `depth` times their least."""
    count, last = 0, rings.shape[1] - 1
    for row in range(len(members)):
        member = members[row]
        slot = member.slot
        if slot < 0:
            continue
        base, known = table[slot], min(tick + 1 - member.whole_from, rings.shape[1])
        mean = base.mean[0] * base.season
        if rings[row, tick & last, 0] > depth * mean or known < 64 or member.steady_from > tick:
            continue
        if depth * mean * windows[-1] < 4:
            continue
        usual = mean - np.sqrt(max(base.drift[0], 0))
        if member.usual_low > 0:
            usual = min(usual, member.usual_low - 1)
        lane, best, best_window = counters[slot].lane, 0.0, 0
        for w in range(len(windows)):
            length, flows, packets = windows[w], 0.0, 0.0
            for age in range(length):
                flows += rings[row, (tick - age) & last, 0]
                packets += rings[row, (tick - age) & last, 1]
            least = usual * length
            # Fewer flows with as many packets is a coarser sampling rate.
            if flows + 2 >= depth * least or packets > depth * base.mean[1] * base.season * length:
                continue
            moving = 0.0
            for age in range(2 * length, known):
                moving += rings[row, (tick - age) & last, 0]
                if age >= 3 * length - 1:
                    least = min(least, moving)
                    if flows >= depth * least:
                        break
                    moving -= rings[row, (tick - age + length - 1) & last, 0]
            bar = depth * least
            if flows >= bar:
                continue
            score = np.sqrt(2 * (bar - flows + (flows * np.log(flows / bar) if flows > 0 else 0)))
            if score > peaks[lane, w]:
                peaks[lane, w], peak_slots[lane, w] = score, slot
            if score > best * levels[lane, w]:
                best, best_window = score / levels[lane, w], length
        if best >= near:
            entry = found[count]
            entry.slot, entry.ratio, entry.metric, entry.window = slot, best, 0, best_window
            count += 1
    return count
