"""The engine: summaries and stream time in, events out. It has no clock, no I/O and no threads."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from prefixhunter.detect import saved
from prefixhunter.detect.announcer import Announcer
from prefixhunter.detect.bursts import BurstScheduler, BurstsView
from prefixhunter.detect.detection import Action, Detection, Event, History
from prefixhunter.detect.expectations import Expectation
from prefixhunter.detect.incidents import Incidents
from prefixhunter.detect.overview import Overview
from prefixhunter.detect.scheduler import Scheduler
from prefixhunter.detect.settings import DIRECTIONS, DetectionSettings, Direction
from prefixhunter.detect.traffic import LiveTraffic
from prefixhunter.detect.upkeep import busiest_prefixes, keep_up
from prefixhunter.detect.views import EngineView, PrefixReport, Tile
from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.reduce import disjoint, step_microseconds
from prefixhunter.flows.steps import StepQueue
from prefixhunter.flows.summary import STEPS_PER_TICK, Summary
from prefixhunter.model import Network, moment
from prefixhunter.tree.series import Slots

UNMONITORED_SECONDS = 600
"""With nothing heard for this long, and at least 6 ticks, open incidents are given up."""


class Engine:
    """It decides only at the end of a step, so its events do not depend on the batching.

    Ticks in which no exporter is sending are skipped: they are a gap in the data, not zeros.
    """

    def __init__(self, settings: DetectionSettings) -> None:
        self._step_us = step_microseconds(settings.tick)
        self._queue, self._announcer = StepQueue(), Announcer()
        self._step = 0
        """The open step; 0 until there is a clock."""
        self._heard_step = 0
        self.focus: Callable[[Slots], Slots] = lambda slots: slots
        """Narrows down the series that are judged, where not all are counted exactly."""
        self.traffic = LiveTraffic(settings)
        self._incidents = Incidents(self.traffic, self._announcer)
        self._wire()

    def ingest(self, summary: Summary) -> None:
        """Cells of a step that has closed count in the open one."""
        self._queue.put(summary, self.traffic.feeds.numbers(summary.exporters))

    def advance(self, now: float) -> list[Event]:
        """Close every step that ends by `now`."""
        self._advance(int(now * 1e6) // self._step_us)
        return self._announcer.drain()

    def finish(self) -> list[Event]:
        """Close the last tick that has records, and bring open detections up to date."""
        while (step := self._queue.first) is not None:
            self._advance(max(step, self._step) + 1)
        self._advance(-(-self._step // STEPS_PER_TICK) * STEPS_PER_TICK)
        for incident in self._incidents.open:
            incident.twin = None
            self._incidents.publish(incident, always=True)
        return self._announcer.drain()

    def view(self) -> EngineView:
        return self._overview.view(self._step, self._announcer, self._scheduler)

    def bursts(self) -> BurstsView:
        return self._bursts.view()

    def describe(self, prefix: Network) -> PrefixReport | None:
        """None for a prefix that overlaps no monitored one."""
        node, tree = Node.of(prefix), self.traffic.tree
        known = tree.root_of(node) or any(map(node.holds, tree.roots))
        return self.traffic.inspector.report(node) if known else None

    def tiles(self, prefixes: Sequence[Network]) -> dict[Direction, list[Tile]]:
        """The present rates of those prefixes that have had traffic."""
        nodes, inspector = [Node.of(prefix) for prefix in prefixes], self.traffic.inspector
        return {
            name: [tile for node in nodes for tile in inspector.tiles(node, direction, 0)]
            for direction, name in enumerate(DIRECTIONS)
        }

    def history(self, id: str) -> History | None:
        """Of an open incident."""
        incident = self._incidents.by_id(id)
        return incident.history(self.traffic) if incident else None

    def act(self, id: str, action: Action) -> list[Event]:
        """Record what someone did about a detection. Raises KeyError unless it is open."""
        self._incidents.act(id, action)
        return self._announcer.drain()

    def relearn(self, prefix: Network) -> list[Event]:
        """Take a prefix's present traffic as normal."""
        node = Node.of(prefix)
        for incident in [i for i in self._incidents.open if node.holds(i.node)]:
            self._incidents.end(incident, "accepted")
        self.traffic.relearn(node)
        return self._announcer.drain()

    def set_expectations(self, expectations: Iterable[Expectation]) -> list[Event]:
        self._incidents.expect(expectations)
        return self._announcer.drain()

    def set_hidden(self, prefixes: Iterable[Network]) -> None:
        """Name the prefixes whose silence is a mitigation's doing."""
        self._incidents.hide([Node.of(prefix) for prefix in prefixes])

    def report(self, detection: Detection) -> list[Event]:
        """Announce a detection that was made elsewhere, or its new state."""
        node, inspector = Node.of(detection.prefix), self.traffic.inspector
        known = {"network": inspector.network_of(node), "name": inspector.names.of(node)}
        if before := self._announcer.open.get(detection.id):
            known |= {"acknowledged": before.acknowledged, "actions": before.actions}  # type: ignore[dict-item]
        detection = detection.model_copy(update=known)
        if not before and detection.ended_at:
            still_open = detection.model_copy(update={"ended_at": None, "end_reason": None})
            self._announcer.announce(still_open, detection.detected_at.timestamp())
        self._announcer.announce(
            detection, (detection.ended_at or detection.detected_at).timestamp()
        )
        return self._announcer.drain()

    def reconfigure(self, settings: DetectionSettings) -> list[Event]:
        """Keep what was learnt, or raise ValueError and change nothing."""
        old = self.traffic.settings
        if settings.tick != old.tick:
            raise ValueError("changing tick needs a restart")
        replanted = disjoint(settings.networks) != self.traffic.tree.roots
        if replanted or (settings.max_series, settings.hunter) != (old.max_series, old.hunter):
            arrays, self.traffic = self.export(), LiveTraffic(settings)
            self._incidents.replant(self.traffic)
            self._wire()
            self.restore(arrays)
        self.traffic.settings = settings
        self.traffic.inspector.rename(settings)
        ignored = [Node.of(prefix) for prefix in settings.ignore_local]
        for prefix in set(settings.ignore_local) ^ set(old.ignore_local):
            self.traffic.relearn(Node.of(prefix))
        if settings.ignore_remote != old.ignore_remote:
            self.traffic.expect_dips()
        for incident in list(self._incidents.open):
            node = incident.node
            if self.traffic.tree.root_of(node) is None or any(n.holds(node) for n in ignored):
                self._incidents.end(incident, "unmonitored")
            else:
                self._incidents.publish(incident, always=settings.names != old.names)
        return self._announcer.drain()

    def export(self) -> dict[str, Table]:
        """What was learnt, as copies. Open incidents are not part of it: see `adopt`."""
        return {name: array for part in self.export_parts() for name, array in part.items()}

    def export_parts(self) -> Iterator[dict[str, Table]]:
        """The same arrays, a few at a time. The engine may run on between one part and the next."""
        parts = saved.export(self.traffic)
        yield {"step": np.array(self._step), **next(parts), **self._bursts.export()}
        yield from parts

    def restore(self, arrays: Mapping[str, Table]) -> None:
        """Into a new engine. Raises ValueError if the arrays were learnt with another tick."""
        saved.restore(self.traffic, arrays)
        self._bursts.restore(arrays)
        self._step = int(arrays["step"])
        self._incidents.now = self._seconds(self._step)

    def adopt(
        self, detections: Iterable[Detection], last_event: int, histories: Mapping[str, History]
    ) -> None:
        """Carry on with what an earlier run left open. The next call returns any events."""
        self._announcer.number = max(self._announcer.number, last_event)
        for detection in detections:
            now = self._incidents.now = max(self._incidents.now, detection.detected_at.timestamp())
            if detection.evidence.origin == "session":
                self._announcer.open[detection.id] = detection
                ending = {"ended_at": moment(now), "end_reason": "unmonitored"}
                self._announcer.announce(detection.model_copy(update=ending), now)
            elif detection.id not in self._announcer.open:
                self._incidents.adopt(detection, histories.get(detection.id, History()))

    def _wire(self) -> None:
        self._scheduler = Scheduler(self.traffic, self._incidents)
        self._bursts = BurstScheduler(self.traffic.settings)
        self._overview = Overview(self.traffic)

    def _seconds(self, step: int) -> float:
        return step * self._step_us / 1e6

    def _advance(self, target: int) -> None:
        feeds = self.traffic.feeds
        while self._step < target:
            due = self._queue.first
            due = target if due is None else min(max(due, self._step), target)
            if not feeds.alive:
                self._skip_to(due)
            tick_end = (self._step // STEPS_PER_TICK + 1) * STEPS_PER_TICK
            if due < min(target, tick_end):
                self._close_step(due)
            else:
                self._step = min(target, tick_end)
            if self._step == tick_end:
                self._close_tick()

    def _skip_to(self, step: int) -> None:
        traffic, incidents = self.traffic, self._incidents
        traffic.feeds.skip(step // STEPS_PER_TICK - self._step // STEPS_PER_TICK)
        # After a restart the wait begins anew.
        self._heard_step = self._heard_step or step
        limit = self._heard_step + traffic.ticks(UNMONITORED_SECONDS, 6) * STEPS_PER_TICK
        if self._step < limit <= step:
            incidents.now = self._seconds(limit)
            for incident in [i for i in incidents.open if not incidents.is_hidden(i.node)]:
                incidents.end(incident, "unmonitored")
        self._step = step
        incidents.now = max(incidents.now, self._seconds(step))

    def _close_step(self, step: int) -> None:
        cells, heard = self._queue.pop(step)
        flagged = self.traffic.count(cells, heard, step)
        self._bursts.observe(cells, self.traffic.feeds.names, step)
        self._step = self._heard_step = step + 1
        self._incidents.now = self._seconds(self._step)
        if self._step % STEPS_PER_TICK:
            self._scheduler.within_tick(self.focus(flagged))

    def _close_tick(self) -> None:
        traffic = self.traffic
        now = self._incidents.now = self._seconds(self._step)
        traffic.feeds.close_tick(traffic.tree.tick)
        if not traffic.feeds.alive:
            return
        sampled = self.focus(traffic.sample(now, lambda s: self._scheduler.watched(self.focus(s))))
        self._scheduler.after_tick(sampled)
        keep_up(traffic, sampled, now)
        self._bursts.close_tick(now, lambda: busiest_prefixes(traffic))
        if self._announcer.open:
            self._bursts.confirm(self._announcer.open.values())
