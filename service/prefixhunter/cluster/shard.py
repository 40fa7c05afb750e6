"""One engine of the cluster: parcels in, reports out. It has no clock and no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from ipaddress import ip_network

import numpy as np

from prefixhunter.cluster import pooling
from prefixhunter.cluster.faults import Faults
from prefixhunter.cluster.layout import TOP, Layout, named
from prefixhunter.cluster.messages import News, Report
from prefixhunter.cluster.packing import as_array
from prefixhunter.cluster.parcels import NOTHING, Parcel
from prefixhunter.cluster.watermark import Watermark
from prefixhunter.detect.calibration import BLOCK
from prefixhunter.detect.detection import Event, History
from prefixhunter.detect.expectations import Expectation
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.engine import Engine
from prefixhunter.flows.batch import Table, take
from prefixhunter.flows.reduce import step_microseconds
from prefixhunter.flows.summary import STEPS_PER_TICK, Summary
from prefixhunter.model import Network

ROUND_STEPS = BLOCK * STEPS_PER_TICK
"""Alarm levels are pooled this often."""


class Shard:
    def __init__(
        self, name: str, settings: DetectionSettings, layout: Layout, patience: float, *, wall: bool
    ) -> None:
        self.name, self._patience, self._wall = name, patience, wall
        self._step_seconds = step_microseconds(settings.tick) / 1e6
        if name == TOP:
            self.engine = Engine(settings)
            self.engine.focus = lambda slots: layout.exact_at_top(self.engine.traffic.tree, slots)
        else:
            blocks = tuple(block.prefix for block in layout.blocks[name])
            self.engine = Engine(settings.model_copy(update={"networks": blocks}))
        self.faults = Faults(named(name))
        self.step = 0
        self.round_over = False
        """Whether `advance` stopped at the end of a round, and new levels are due."""
        self.levels: pooling.Levels | None = None
        self._watermark = Watermark()
        self._uncounted: list[tuple[int, Summary]] = []
        """What the engine holds but would not export, each with its last step."""
        self._events: list[Event] = []
        self._open: dict[str, Event] = {}
        """The last report of each open incident, with its last history."""
        self._replaying_until = 0
        self._expectations: Sequence[Expectation] = ()

    @property
    def is_behind(self) -> bool:
        return self.step < self._watermark.step

    @property
    def is_replaying(self) -> bool:
        return self._replaying_until > 0

    def take(self, parcel: Parcel, at: float) -> None:
        """`at` is when the broker took it."""
        if not self._watermark.admits(parcel, at):
            return
        self._ingest(self._brought_forward(parcel.summary))
        for prefix in parcel.relearn:
            self._relearn(ip_network(prefix))
        if self._wall and parcel.until and self.name == TOP and not self.is_replaying:
            self._check_clock(parcel.sender, at - parcel.until * self._step_seconds)
        self._watermark.move(at, self._patience, self._step_seconds if self._wall else None)

    def advance(self, *, one_tick: bool = False) -> Report:
        """As far as the senders allow, but no further than the end of a round."""
        engine, traffic, target = self.engine, self.engine.traffic, self._watermark.step
        self.round_over = False
        while self.step < target and not self.round_over:
            end = (self.step // STEPS_PER_TICK + 1) * STEPS_PER_TICK
            if not traffic.feeds.alive:
                end = max(end, self._next_heard(target) // STEPS_PER_TICK * STEPS_PER_TICK)
            if self.step < self._replaying_until:
                end = min(end, self._replaying_until)
                with self.faults:
                    self._adopt()
            tick, self.step = traffic.tree.tick, min(end, target)
            with self.faults:
                self._keep(engine.advance((self.step + 0.5) * self._step_seconds))
            if self.step == self._replaying_until:
                self._end_replay()
            if traffic.tree.tick > tick:
                if self.levels:  # in place of those that the engine may just have fitted
                    pooling.hand_down(self.levels, traffic)
                self.round_over = self.step % ROUND_STEPS == 0
            if one_tick and self.step % STEPS_PER_TICK == 0:
                break
        tick_began = self.step - self.step % STEPS_PER_TICK
        self._uncounted = [held for held in self._uncounted if held[0] >= tick_began]
        events, self._events = self._events, []
        self._follow(events)
        pooled = self.round_over and self.name != TOP
        histograms = pooling.contribution(traffic) if pooled else None
        return Report(source=self.name, step=self.step, told=News.of(events), histograms=histograms)

    def set_levels(self, levels: pooling.Levels) -> None:
        self.levels = levels
        pooling.hand_down(levels, self.engine.traffic)

    def set_orders(self, expectations: Sequence[Expectation], hidden: Iterable[Network]) -> None:
        self._expectations = expectations
        self._keep(self.engine.set_expectations(expectations))
        self.engine.set_hidden(hidden)

    def history(self, prefix: Network, direction: str, kind: str) -> History | None:
        for id, event in self._open.items():
            own = event.detection
            if (own.prefix, own.direction, own.kind) == (prefix, direction, kind):
                return self.engine.history(id)
        return None

    def export(self) -> dict[str, Table]:
        """Only at the end of a tick, and once what `advance` returned has been delivered."""
        held = Summary.join([NOTHING, *(summary for _, summary in self._uncounted)])
        return {
            **self.engine.export(),
            "cluster.cells": take(held.cells, held.cells["step"] >= self.step),
            "cluster.heard": take(held.heard, held.heard["step"] >= self.step),
            "cluster.exporters": np.array(held.exporters, np.str_),
            "cluster.watermark": as_array(self._watermark.model_dump_json()),
            "cluster.open": as_array(News(told=News.of([*self._open.values()])).model_dump_json()),
        }

    def restore(self, arrays: Mapping[str, Table]) -> None:
        self.engine.restore(arrays)
        self.step = int(arrays["step"])
        self._watermark = Watermark.model_validate_json(arrays["cluster.watermark"].tobytes())
        self._follow(News.model_validate_json(arrays["cluster.open"].tobytes()).events)
        exporters = tuple(arrays["cluster.exporters"].tolist())
        self._ingest(Summary(arrays["cluster.cells"], arrays["cluster.heard"], exporters))
        self.levels = pooling.levels_of(self.engine.traffic)

    def resume(self, events: Iterable[Event], step: int) -> None:
        """The last owner reported these events since the snapshot, and had come to `step`.

        Up to there the replay is silent, and its incidents are those that were reported open.
        """
        self._follow(events)
        self._replaying_until = step
        if self.step >= step:
            self._end_replay()

    def _check_clock(self, sender: str, lag: float) -> None:
        if not -self._patience <= lag <= self._patience + self._step_seconds:
            what = f"gets records from {sender} that are {lag:+.0f} s old by the broker's clock"
            self.faults.note(f"{what}: if that lasts, set the clocks right", 2 * self._patience)

    def _ingest(self, summary: Summary) -> None:
        steps = [table["step"].max() for table in (summary.cells, summary.heard) if len(table)]
        if steps:
            self._uncounted.append((max(steps), summary))
            self.engine.ingest(summary)

    def _brought_forward(self, summary: Summary) -> Summary:
        """A backlog counts as a rate over the time that it was held up, not as a spike."""
        step = self._watermark.step
        oldest = min(t["step"].min(initial=step) for t in (summary.cells, summary.heard))
        if oldest == step:
            return summary
        cells, heard = summary.cells.copy(), summary.heard.copy()
        late = cells["step"] < step
        cells["seconds"][late] = cells["seconds"][late].clip((step - oldest) * self._step_seconds)
        cells["step"], heard["step"] = cells["step"].clip(step), heard["step"].clip(step)
        return replace(summary, cells=cells, heard=heard)

    def _next_heard(self, limit: int) -> int:
        for _, summary in self._uncounted:
            steps = summary.heard["step"]
            limit = int(steps.min(initial=limit, where=steps >= self.step))
        return limit

    def _relearn(self, prefix: Network) -> None:
        if self.engine.describe(prefix):
            self._keep(self.engine.relearn(prefix))

    def _keep(self, events: list[Event]) -> None:
        if not self._replaying_until:
            self._events += events

    def _follow(self, events: Iterable[Event]) -> None:
        for event in events:
            before = self._open.pop(event.detection.id, None)
            if not event.detection.ended_at:
                history = event.history or (before.history if before else None)
                self._open[event.detection.id] = event.model_copy(update={"history": history})

    def _adopt(self, *, every: bool = False) -> None:
        """Just before each began, so that the replay finds it open and does not open another."""
        now = self.step * self._step_seconds
        soon = now + 2 * STEPS_PER_TICK * self._step_seconds
        for id, event in self._open.items():
            if every or event.detection.started_at.timestamp() <= soon:
                history = event.history or History()
                series = tuple(point for point in history.series if point.at.timestamp() <= now)
                histories = {id: history.model_copy(update={"series": series})}
                self.engine.adopt([event.detection], 0, histories)

    def _end_replay(self) -> None:
        self._replaying_until = 0
        self._adopt(every=True)
        self._keep(self.engine.set_expectations(self._expectations))
