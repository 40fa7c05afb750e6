"""Who is being heard: tells a silent, new or returning exporter from a change in the traffic."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.views import ExporterActivity
from prefixhunter.flows.batch import Table
from prefixhunter.kernel import kernel
from prefixhunter.model import moment

MOST = 4096
"""Exporters that are told apart. Further ones share the last entry."""
SETTLING = 300
"""Ticks for which an exporter is new."""
FORGOTTEN_SECONDS = 3600
"""After this much silence, and at least 36 ticks, its traffic is no longer expected."""
REPORTED_SECONDS = 10
"""A shorter silence pauses judgement, but is not worth reporting."""

FEED = np.dtype(
    [
        ("first_step", "i8"),  # since when it has been heard; moved up when it was forgotten
        ("last_step", "i8"),
        ("records", "i8"),
        ("tick_records", "f8"),
        ("tick_outside", "f8"),
        ("rate", "f8"),  # records a tick
        ("outside_rate", "f8"),
        ("usual_gap", "f8"),  # the longest recent run of ticks without a record
        ("gap", "i8"),
        ("new_until", "i8"),
        ("back_until", "i8"),
        ("rush_until", "i8"),  # a backlog may be arriving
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
        self._numbered: tuple[tuple[str, ...], NDArray[np.uint16]] = ((), np.zeros(0, np.uint16))
        self.names: tuple[str, ...] = ()
        self.table = np.zeros(MOST, FEED)
        self.bits = np.uint64(1) << (np.arange(MOST, dtype=np.uint64) & np.uint64(63))
        self.silent = self.absent = self.new = self.forgotten = 0
        """Silent now; silent now or lately; new; given up on in the last tick."""
        self.rushing = 0
        """Just back from a silence, perhaps with a backlog."""
        self.alive = False
        """Whether any exporter is sending."""

    def numbers(self, names: tuple[str, ...]) -> NDArray[np.uint16]:
        """Our number for each of a summary's exporters."""
        if names != self._numbered[0]:
            for name in names:
                if name not in self._index and len(self._index) < MOST:
                    self._index[name] = len(self._index)
            self.names = tuple(self._index)
            numbers = [self._index.get(name, MOST - 1) for name in names]
            self._numbered = (names, np.array(numbers, np.uint16))
        return self._numbered[1]

    def hear(self, heard: Table, step: int, tick: int) -> None:
        new, back = _hear(heard, self.table, step, tick, SETTLING)
        self.new, self.rushing, self.alive = self.new | new, self.rushing | back, True

    def close_tick(self, tick: int) -> None:
        masks = np.zeros(5, np.uint64)
        feeds = self.table[: len(self.names)]
        self.alive = _close_tick(feeds, tick, self._forgotten_ticks, SETTLING, masks)
        self.silent, self.absent, self.new, self.forgotten, self.rushing = masks.tolist()

    def pause(self) -> None:
        """Nobody was heard for a while: the gap counts against no exporter."""
        self.table["gap"] = 0
        self.alive = False

    def is_new(self, exporters: NDArray[np.uint16], tick: int) -> NDArray[np.bool_]:
        return self.table["new_until"][exporters] > tick  # type: ignore[no-any-return]

    def activity(self, step: int, tick: int) -> tuple[ExporterActivity, ...]:
        views = []
        columns = ["last_step", "records", "rate", "outside_rate", "usual_gap", "new_until"]
        for name, row in zip(self.names, self.table[columns][: len(self.names)].tolist(), strict=True):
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
        return {"names": np.array(self.names, np.str_), "table": self.table[: len(self.names)].copy()}

    def restore(self, arrays: Mapping[str, Table]) -> None:
        self.numbers(tuple(arrays["names"].tolist()))
        self.table[: len(self.names)] = arrays["table"]
        self.pause()


@kernel
def _hear(heard: Table, feeds: Table, step: int, tick: int, settling: int) -> tuple[Any, Any]:
    new = back = np.uint64(0)
    for entry in heard:
        feed = feeds[entry.exporter]
        if not feed.expected:
            feed.expected, feed.first_step, feed.new_until = True, step, tick + settling
            feed.gap = feed.rate = feed.outside_rate = 0
            new |= np.uint64(1) << np.uint64(entry.exporter & 63)
        elif feed.silent and feed.gap > 1:
            back |= np.uint64(1) << np.uint64(entry.exporter & 63)
        feed.last_step = step
        feed.records += entry.records
        feed.tick_records += entry.records
        feed.tick_outside += entry.outside
    return new, back


@kernel
def _close_tick(
    feeds: Table, tick: int, forgotten: int, settling: int, masks: NDArray[np.uint64]
) -> bool:
    alive = False
    for number in range(len(feeds)):
        feed, bit = feeds[number], np.uint64(1) << np.uint64(number & 63)
        if not feed.expected:
            continue
        if feed.tick_records > 0:
            # A gap becomes usual by recurring: one long silence only doubles the patience.
            young = tick < feed.new_until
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
    return alive
