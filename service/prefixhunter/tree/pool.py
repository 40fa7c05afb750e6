"""A capped pool of long sample rings and hourly records, for the busy and the suspect."""

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table
from prefixhunter.kernel import borrowing
from prefixhunter.tree.layout import METRICS, RECENT
from prefixhunter.tree.series import PrefixTree, Slots

ROWS = 8192
LONG = 256
"""Samples in a ring."""
HOURS = 15 * 24
"""Two weeks and a day, so that a weekday can be compared with the last two of its kind."""

MEMBER = np.dtype(
    [
        ("slot", "i4"),  # -1 when free
        ("whole_from", "i4"),  # the first tick from which the ring has no gap
        ("plain_from", "i4"),  # and from which it holds no incident
        ("peaks_from", "i4"),  # a flood's peaks must not become a habit
        ("pinned_until", "i4"),  # a suspect keeps its place, however idle
        ("steady_from", "i4"),  # the first tick at which a drop would be news
        ("usual_low", "f4"),  # the flows a tick to which this hour sinks on other days too
        ("hour_flows", "f4"),
        ("hour_ticks", "f4"),
        ("hour_peak", "f4", METRICS),
    ],
    align=True,
)


class Pool:
    def __init__(self, tree: PrefixTree) -> None:
        self.tree = tree
        self.members = np.zeros(ROWS, MEMBER)
        self.members["slot"] = -1
        self.used = self.changes = 0
        self.rows = np.zeros(tree.capacity, np.int16)
        """For each slot its row plus one, or 0."""
        self.rings = np.zeros((ROWS, LONG, METRICS), np.float32)
        """By tick modulo LONG."""
        self.hours = np.zeros((HOURS, ROWS, 1 + METRICS), np.float32)
        """By hour modulo HOURS: mean flows plus one (so 0 is unknown), then each metric's peak."""

    def rows_of(self, slots: Slots) -> NDArray[np.int16]:
        """The rows of those series that have one."""
        rows = self.rows[slots]
        return rows[rows > 0] - 1

    def admit(self, slots: Slots, worth: NDArray[np.float32], *, urgent: bool = False) -> None:
        """Give rows to series, best first. A full pool yields those that are worth half as much.

        `worth` is by slot.
        """
        slots = slots[self.rows[slots] == 0]
        if not len(slots):
            return
        if len(slots) > ROWS:
            slots = slots[np.argpartition(-worth[slots], ROWS)[:ROWS]]
        slots = np.unique(slots)
        slots = slots[np.argsort(-worth[slots], kind="stable")]
        held = self.members["slot"]
        value = np.where(held < 0, -1, worth[held])
        value[self.members["pinned_until"] > self.tree.tick] = np.inf
        rows = np.argsort(value, kind="stable")[: len(slots)]
        better = value[rows] < (np.inf if urgent else worth[slots] / 2)
        slots, rows = slots[better], rows[better]
        reused = rows[rows < self.used]
        self.release(held[reused][held[reused] >= 0])
        self.rings[reused] = self.hours[:, reused] = 0
        self.members["slot"][rows], self.rows[slots] = slots, rows + 1
        self.used = max(self.used, int(rows.max(initial=-1)) + 1)
        tick = self.tree.tick
        self.members["whole_from"][rows] = max(0, tick - RECENT)
        ticks = np.arange(max(0, tick - RECENT), tick)
        taken = ticks[:, None] <= self.tree.spread["sampled_at"][slots]
        recent = self.tree.samples[slots, ticks[:, None] % RECENT]
        self.rings[rows, ticks[:, None] % LONG] = recent * taken[:, :, None]

    def pin(self, slots: Slots, worth: NDArray[np.float32], ticks: int) -> None:
        """Keep some series, however idle, unless half the pool is kept in this way already."""
        if np.count_nonzero(self.members["pinned_until"] > self.tree.tick) < ROWS // 2:
            self.admit(slots, worth, urgent=True)
            self.postpone(slots, "pinned_until", self.tree.tick + ticks)

    def postpone(self, slots: Slots, column: str, tick: int) -> None:
        rows, ticks = self.rows_of(slots), self.members[column]
        ticks[rows] = np.maximum(ticks[rows], min(tick, 2**31 - 1))

    def release(self, slots: Slots) -> None:
        rows = self.rows_of(slots)
        self.changes += 1
        self.members[rows] = 0
        self.members["slot"][rows], self.rows[slots] = -1, 0

    def record(self, baselines: Table, silent: int) -> None:
        """Add the tick just closed. Hourly means leave out incidents and `silent` exporters."""
        tree = self.tree
        _record(
            self.members[: self.used], self.rings[:, (tree.tick - 1) % LONG], tree.tick - 1,
            np.uint64(silent), tree.counters, tree.spread, tree.samples, baselines,
        )  # fmt: skip

    def recent(self, slots: Slots) -> NDArray[np.float32]:
        """The summed rings of the pooled ones among some series, oldest first, by metric."""
        summed: NDArray[np.float32] = self.rings[self.rows_of(slots)].sum(axis=0)
        return np.roll(summed, -(self.tree.tick % LONG), axis=0).T.copy()

    def close_hour(self, hour: int, next_hour: int) -> None:
        """File the hour's means and peaks, and mark the hours until the next one as unknown."""
        members = self.members[: self.used]
        ticks = members["hour_ticks"]
        mean = np.where(ticks > 0, 1 + members["hour_flows"] / np.maximum(ticks, 1), 0)
        self.hours[hour % HOURS, : self.used] = np.column_stack([mean, members["hour_peak"]])
        skipped = np.arange(hour + 1, min(next_hour, hour + HOURS) + 1)
        self.hours[skipped % HOURS, : self.used] = 0
        members["hour_flows"] = members["hour_ticks"] = members["hour_peak"] = 0


@borrowing
def _record(
    members: Table, now: NDArray[np.float32], tick: int, silent: np.uint64, counters: Table,
    spread: Table, samples: NDArray[np.float32], baselines: Table,
) -> None:  # fmt: skip
    for row in range(len(members)):
        member = members[row]
        slot = member.slot
        if slot < 0:
            continue
        fresh = spread[slot].sampled_at == tick
        for k in range(3):
            now[row, k] = samples[slot, tick & (samples.shape[1] - 1), k] if fresh else 0
            if member.peaks_from <= tick:
                member.hour_peak[k] = max(member.hour_peak[k], now[row, k])
        if silent and counters[slot].exporters & silent:
            member.whole_from = tick + 1
        elif max(baselines[slot].held_until, baselines[slot].shaded_until) <= tick:
            member.hour_flows += now[row, 0]
            member.hour_ticks += 1
