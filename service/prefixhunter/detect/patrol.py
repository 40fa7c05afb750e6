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
from prefixhunter.kernel import borrowing, kernel
from prefixhunter.tree.layout import LANES
from prefixhunter.tree.pool import LONG, Pool
from prefixhunter.tree.series import Slots

DROP_WINDOWS = (2, 4, 8, 16)
DROP_TAIL = Tail(floor=4.5, slope=0.15, bend=3.0, shares=4.0)
DROP_DEPTH = 0.5
"""A drop counts from this share of the least that the series did lately."""

SHAPE_WINDOW, SHAPE_GAP = 40, 56
"""The latest samples are held against the ring's older ones, but for a gap between the two."""
SHAPE_REFERENCE = LONG - SHAPE_WINDOW - SHAPE_GAP
SHAPE_TAIL = Tail(floor=6.0, slope=0.15, bend=3.0, shares=2.0)
SHAPE_METRICS = 3
BUDGET = 48
"""Series whose distribution is tested in a tick."""


class Patrol:
    def __init__(self, pool: Pool, baselines: Baselines) -> None:
        self.pool, self.baselines = pool, baselines
        self.drops = Calibration((LANES, len(DROP_WINDOWS)), DROP_TAIL)
        self.shapes = Calibration((LANES, SHAPE_METRICS), SHAPE_TAIL)
        self.budget = BUDGET
        self._found = np.zeros(len(pool.members), FINDING)
        self._windows = np.array(DROP_WINDOWS)
        self._next = self.probes = 0

    def beat(self, sampled: Slots) -> Slots:
        """The series that are tested for a surge when there is no watch: the roots."""
        return sampled[self.pool.tree.counters["parent"][sampled] < 0]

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
        count, self._next, left = _scan_shapes(
            pool.members[: pool.used], self._next, self.budget, pool.rings, tree.tick - 1,
            tree.counters, tree.sampling, self.baselines.table, shapes.levels, shapes.peaks,
            shapes.peak_slots, self._found, SHAPE_WINDOW, SHAPE_REFERENCE, NEAR,
        )  # fmt: skip
        self.probes += self.budget - left
        return self._found[:count].copy()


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


@kernel
def shape_change(
    latest: NDArray[np.float32], reference: NDArray[np.float32], unit: float
) -> tuple[float, float]:
    """A two-sample Kolmogorov-Smirnov test that counts size too: (distance, score).

    Levels drift all day, so the samples are first moved to one mean. The score is the distance, in
    standard errors, times the area between the two CDFs over the narrower one's spread. `unit` is
    the grain of the counts, below which nothing is a change.
    """
    new, old = _ordered(latest), _ordered(reference)
    new_mean = old_mean = new_spread = old_spread = 0.0
    for value in new:
        new_mean += value / len(new)
    for value in old:
        old_mean += value / len(old)
    for value in new:
        new_spread += abs(value - new_mean) / len(new)
    for value in old:
        old_spread += abs(value - old_mean) / len(old)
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
    # A change of level brings a change of spread with it, which is not one of shape.
    moved = abs(new_mean - old_mean)
    spread = min(new_spread, old_spread) + moved + 0.3 * np.sqrt(unit * (old_mean + unit))
    errors = np.sqrt(len(new) * len(old) / (len(new) + len(old)))
    return distance, distance * errors * area / spread


@kernel
def _scan_shapes(
    members: Table, row: int, budget: int, rings: NDArray[np.float32], tick: int, counters: Table,
    sampling: NDArray[np.float32], table: Table, levels: NDArray[np.float32],
    peaks: NDArray[np.float32], peak_slots: NDArray[np.int32], found: Table, window: int,
    reference: int, near: float,
) -> tuple[int, int, int]:  # fmt: skip
    count, size = 0, len(rings)
    series = np.empty(size, np.float32)
    for _ in range(len(members)):
        if budget == 0:
            break
        row = (row + 1) % len(members)
        slot, since = members[row].slot, max(members[row].whole_from, members[row].plain_from)
        if slot < 0 or tick + 1 - since < size or table[slot].mean[0] < 2:
            continue
        budget -= 1
        lane, best, best_metric = counters[slot].lane, 0.0, 0
        for k in range(levels.shape[1]):
            for age in range(size):
                series[age] = rings[(tick + 1 + age) & (size - 1), row, k]
            unit = 1.0 if k == 0 else sampling[slot] * (1.0 if k == 1 else 1000.0)
            score = shape_change(series[size - window :], series[:reference], unit)[1]
            if score > peaks[lane, k]:
                peaks[lane, k], peak_slots[lane, k] = score, slot
            if score > best * levels[lane, k]:
                best, best_metric = score / levels[lane, k], k
        if best >= near:
            entry = found[count]
            entry.slot, entry.ratio, entry.metric, entry.window = slot, best, best_metric, window
            count += 1
    return count, row, budget


@borrowing
def _scan_drops(
    members: Table, rings: NDArray[np.float32], tick: int, counters: Table, table: Table,
    levels: NDArray[np.float32], peaks: NDArray[np.float32], peak_slots: NDArray[np.int32],
    found: Table, windows: NDArray[np.int64], depth: float, near: float,
) -> int:  # fmt: skip
    """A score is the root of the Poisson deviance of the flows from `depth` times their least."""
    count, last = 0, len(rings) - 1
    for row in range(len(members)):
        member = members[row]
        slot = member.slot
        if slot < 0:
            continue
        base, known = table[slot], min(tick + 1 - member.whole_from, len(rings))
        mean = base.mean[0] * base.season
        if rings[tick & last, row, 0] > depth * mean or known < 64 or member.steady_from > tick:
            continue
        usual = mean - np.sqrt(max(base.drift[0], 0))
        if member.usual_low > 0:
            usual = min(usual, member.usual_low - 1)
        lane, best, best_window = counters[slot].lane, 0.0, 0
        for w in range(len(windows)):
            length, flows, packets = windows[w], 0.0, 0.0
            for age in range(length):
                flows += rings[(tick - age) & last, row, 0]
                packets += rings[(tick - age) & last, row, 1]
            least = usual * length
            # Fewer flows with as many packets is a coarser sampling rate.
            if flows + 1 >= depth * least or packets > depth * base.mean[1] * base.season * length:
                continue
            moving = 0.0
            for age in range(2 * length, known):
                moving += rings[(tick - age) & last, row, 0]
                if age >= 3 * length - 1:
                    least = min(least, moving)
                    moving -= rings[(tick - age + length - 1) & last, row, 0]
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
