"""Who is being heard: tells a silent, new or returning exporter from a change in the traffic."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.evidence import weights
from prefixhunter.detect.views import ExporterActivity
from prefixhunter.flows.batch import Table
from prefixhunter.kernel import borrowing
from prefixhunter.model import moment

MOST = 4096
"""Exporters that are told apart. Further ones share the last entry."""
SETTLING = 300
"""Ticks for which an exporter is new."""
FORGOTTEN_SECONDS = 3600
"""After this much silence, and at least 36 ticks, its traffic is no longer expected."""
BATCHING_SECONDS = 330
"""An exporter may send this seldom by habit: a collector's files rotate every five minutes."""
REPORTED_SECONDS = 10
"""A shorter silence pauses judgement, but is not worth reporting."""

FEED = np.dtype(
    [
        ("first_step", "i8"),  # since when it has been heard; moved up when it was forgotten
        ("last_step", "i8"),
        ("records", "i8"),
        ("tick_records", "f8"),
        ("last_records", "f8"),
        ("tick_outside", "f8"),
        ("rate", "f8"),  # records a tick
        ("outside_rate", "f8"),
        ("usual_gap", "f8"),  # the longest recent run of ticks without a record
        ("gap", "i8"),
        ("new_until", "i8"),
        ("back_until", "i8"),
        ("rush_until", "i8"),  # a backlog may be arriving
        ("rushed_at", "i8"),
        ("backlog", "i8"),  # of so many ticks
        ("expected", "?"),
        ("silent", "?"),
    ],
    align=True,
)


class Feeds:
    """The masks have a bit for each exporter, as the tree's series do."""

    def __init__(self, tick_seconds: float, step_seconds: float) -> None:
        self._tick_seconds, self._step_seconds = tick_seconds, step_seconds
        self._forgotten_ticks = max(36, round(FORGOTTEN_SECONDS / tick_seconds))
        self._index: dict[str, int] = {}
        self._numbered: tuple[tuple[str, ...], NDArray[np.uint16] | None] = ((), None)
        self._longest_batching = BATCHING_SECONDS / tick_seconds
        self._last_step, self._rushed_at = 0, -1
        self.names: tuple[str, ...] = ()
        self.table = np.zeros(MOST, FEED)
        self.bits = np.uint64(1) << (np.arange(MOST, dtype=np.uint64) & np.uint64(63))
        self.silent = self.absent = self.new = self.forgotten = 0
        """Silent now; silent now or lately; new; given up on in the last tick."""
        self.rushing = 0
        """Just back from a silence, perhaps with a backlog."""
        self.alive = False
        """Whether any exporter is sending."""

    def numbers(self, names: tuple[str, ...]) -> NDArray[np.uint16] | None:
        """Our number for each of a summary's exporters, or None if they are the summary's own."""
        if names != self._numbered[0]:
            for name in names:
                if name not in self._index and len(self._index) < MOST:
                    self._index[name] = len(self._index)
            self.names = tuple(self._index)
            numbers = [self._index.get(name, MOST - 1) for name in names]
            same = numbers == list(range(len(names)))
            self._numbered = (names, None if same else np.array(numbers, np.uint16))
        return self._numbered[1]

    def hear(self, heard: Table, step: int, tick: int) -> None:
        new, back = _hear(heard, self.table, step, tick, SETTLING)
        self.new, self.rushing, self.alive = self.new | new, self.rushing | back, True
        self._last_step = step
        if back:
            self._rushed_at = tick

    def close_tick(self, tick: int) -> None:
        masks = np.zeros(5, np.uint64)
        feeds = self.table[: len(self.names)]
        self.alive = _close_tick(
            feeds, tick, self._forgotten_ticks, self._longest_batching, SETTLING, masks
        )
        self.silent, self.absent, self.new, self.forgotten, self.rushing = masks.tolist()
        if self.rushing:
            self._rushed_at = tick

    def skip(self, ticks: int) -> None:
        """Nobody was heard. The fault may be ours, so no exporter is given up for it."""
        if ticks and self.names:
            feeds = self.table[: len(self.names)]
            feeds["gap"] = np.maximum(
                feeds["gap"], np.minimum(feeds["gap"] + ticks, self._forgotten_ticks // 2)
            )
            feeds["silent"] = feeds["expected"]

    def is_heard(self, step: int) -> bool:
        recently = (step - self._last_step) * self._step_seconds <= REPORTED_SECONDS
        return self.alive or (self._last_step > 0 and recently)

    def backlog(self, bits: int, since_tick: int) -> int:
        """How many ticks' records one of some exporters may have sent in bulk since a tick."""
        if self._rushed_at < since_tick:
            return 0
        feeds = self.table[: len(self.names)]
        among = (self.bits[: len(feeds)] & np.uint64(bits) > 0) & (feeds["rushed_at"] >= since_tick)
        return int(feeds["backlog"][among].max(initial=0))

    def new_records(self, tick: int) -> float:
        """About how many records a tick the new exporters bring."""
        feeds = self.table[: len(self.names)]
        most = np.maximum(np.maximum(feeds["rate"], feeds["tick_records"]), feeds["last_records"])
        return float(most[feeds["new_until"] >= tick].sum())

    def share_unheard_of(self, cells: Table, tick: int, ordinary: bool) -> float:
        """The share of some flows that began before their exporter was first heard or, if they
        are `ordinary`, that come from an exporter that is newer than the rest."""
        feeds = self.table[cells["exporter"]]
        began = cells["step"] - cells["seconds"].astype(np.float64) / self._step_seconds
        unheard = began < feeds["first_step"] - 1
        if ordinary:
            unheard |= feeds["new_until"] > max(tick, SETTLING + 8)
        return float(weights(cells) @ unheard)

    def activity(self, step: int, tick: int) -> tuple[ExporterActivity, ...]:
        views = []
        columns = ["last_step", "records", "rate", "outside_rate", "usual_gap", "new_until"]
        for name, row in zip(
            self.names, self.table[columns][: len(self.names)].tolist(), strict=True
        ):
            last_step, records, rate, outside, usual_gap, new_until = row
            if records:
                patience = max(REPORTED_SECONDS, (2 * usual_gap + 2) * self._tick_seconds)
                silent = (step - last_step) * self._step_seconds > patience
                views.append(
                    ExporterActivity(
                        name=name,
                        state="silent" if silent else "new" if tick < new_until else "active",
                        last_heard=moment(last_step * self._step_seconds),
                        records=records,
                        records_per_second=0 if silent else rate / self._tick_seconds,
                        outside_share=outside / rate if rate else 0,
                    )
                )
        return tuple(views)

    def export(self) -> dict[str, Table]:
        return {
            "names": np.array(self.names, np.str_),
            "table": self.table[: len(self.names)].copy(),
        }

    def restore(self, arrays: Mapping[str, Table]) -> None:
        self.numbers(tuple(arrays["names"].tolist()))
        self.table[: len(self.names)] = arrays["table"]
        self.table["silent"] = self.table["expected"]


@borrowing
def _hear(heard: Table, feeds: Table, step: int, tick: int, settling: int) -> tuple[Any, Any]:
    new = back = np.uint64(0)
    for entry in heard:
        feed = feeds[entry.exporter]
        if not feed.expected:
            feed.expected, feed.first_step, feed.new_until = True, step, tick + settling
            feed.gap = feed.rate = feed.outside_rate = 0
            new |= np.uint64(1) << np.uint64(entry.exporter & 63)
        elif feed.silent and feed.gap > 1:
            feed.rushed_at, feed.backlog = tick, feed.gap
            back |= np.uint64(1) << np.uint64(entry.exporter & 63)
        feed.last_step = step
        feed.records += entry.records
        feed.tick_records += entry.records
        feed.tick_outside += entry.outside
    return new, back


@borrowing
def _close_tick(
    feeds: Table,
    tick: int,
    forgotten: int,
    batching: float,
    settling: int,
    masks: NDArray[np.uint64],
) -> bool:
    alive = False
    for number in range(len(feeds)):
        feed, bit = feeds[number], np.uint64(1) << np.uint64(number & 63)
        if not feed.expected:
            continue
        if feed.tick_records > 0:
            # A gap becomes usual by recurring: one long silence only doubles the patience.
            young = tick < feed.new_until and feed.gap <= batching
            seen = feed.gap if young else min(feed.gap, 2 * feed.usual_gap + 1)
            feed.usual_gap = max(seen, feed.usual_gap * 0.995)
            if feed.silent:
                feed.back_until = tick + settling
                feed.rush_until = tick + min(feed.gap - 1, 16)
            if feed.tick_records < 1.5 * feed.rate:
                feed.rush_until = 0
            feed.gap = 0
        else:
            feed.gap += 1
        feed.silent = feed.gap > 1.5 * feed.usual_gap + 0.9
        if not feed.silent and tick >= feed.rush_until:
            share = max(0.1, 1 / (tick - feed.new_until + settling + 1)) / (1 + feed.usual_gap)
            feed.rate += share * (feed.tick_records - feed.rate)
            feed.outside_rate += share * (feed.tick_outside - feed.outside_rate)
        feed.last_records = feed.tick_records
        feed.tick_records = feed.tick_outside = 0
        alive |= not feed.silent
        if feed.gap >= forgotten:
            feed.expected = feed.silent = False
            masks[3] |= bit
        if feed.silent:
            masks[0] |= bit
        if feed.silent or tick < feed.back_until:
            masks[1] |= bit
        if tick < feed.new_until:
            masks[2] |= bit
        if tick < feed.rush_until:
            masks[4] |= bit
            feed.rushed_at = tick
    return alive
