"""Drives an engine through recorded flows, and keeps each detection in its latest state."""

import math
from collections.abc import Iterable

from prefixhunter.detect.detection import Detection, Event, History
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.engine import Engine
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.clocks import EventClock
from prefixhunter.flows.exporters import ExporterStage
from prefixhunter.flows.reduce import Reducer
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.model import moment


class Playback:
    def __init__(
        self, settings: DetectionSettings, wire: WireSettings, *, keep_histories: bool = False
    ) -> None:
        self.engine = Engine(settings)
        self.histories: dict[str, History] = {}
        self._keep_histories = keep_histories
        self._tick = settings.tick
        self._reducer = Reducer(settings)
        self._stage = ExporterStage(wire)
        self._clock = EventClock()
        self._detections: dict[str, Detection] = {}
        self._first = math.inf
        self._late = self._counted = self._outside = 0

    def feed(self, batch: FlowBatch) -> None:
        """The next records, in order of their `end`."""
        self._book(*self._clock.align(self._stage.apply(batch, 0)))

    def finish(self) -> list[Detection]:
        """Close the last tick. Returns every detection in its final state, oldest first."""
        self._book(*self._clock.flush())
        self._keep(self.engine.finish())
        for detection in self.engine.view().open_detections:
            self._detections[detection.id] = detection
            if self._keep_histories and (history := self.engine.history(detection.id)):
                self.histories[detection.id] = history
        return sorted(self._detections.values(), key=lambda detection: detection.detected_at)

    def span(self) -> dict[str, str]:
        ends = {"From": self._first, "To": self._clock.now} if self._counted else {}
        return {name: f"{moment(at):%Y-%m-%d %H:%M:%S} UTC" for name, at in ends.items()}

    def remarks(self) -> list[str]:
        """Why the input may hold more than was found."""
        found = []
        if self._late:
            found.append(f"left out {self._late:,} whose times are far from all the others")
        if self._outside > self._counted / 2:
            share = self._outside / self._counted
            found.append(f"{share:.0%} of the records touch no monitored prefix: check --networks")
        if self._counted and (left := self.engine.view().learning_seconds_left):
            found.append(
                f"the input ends {left:,.0f} s before learning would, at a tick of "
                f"{self._tick:g} s: only blatant floods could be found"
            )
        return found

    def _book(self, batch: FlowBatch, late: int) -> None:
        self._late += late
        if len(batch):
            self._first = min(self._first, float(batch.rows["end"][0]))
            summary = self._reducer.reduce(batch)
            self._counted += len(batch)
            self._outside += int(summary.heard["outside"].sum())
            self.engine.ingest(summary)
            self._keep(self.engine.advance(self._clock.now))

    def _keep(self, events: Iterable[Event]) -> None:
        for event in events:
            self._detections[event.detection.id] = event.detection
            if self._keep_histories and event.history:
                self.histories[event.detection.id] = event.history
