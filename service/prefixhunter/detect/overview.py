"""Builds the view that the engine publishes."""

from typing import Any

import numpy as np

from prefixhunter.detect import readings
from prefixhunter.detect.announcer import Announcer
from prefixhunter.detect.scheduler import Scheduler
from prefixhunter.detect.settings import DIRECTIONS
from prefixhunter.detect.traffic import LEARNING_TICKS, LiveTraffic
from prefixhunter.detect.views import EngineView, Suspect
from prefixhunter.flows.summary import STEPS_PER_TICK
from prefixhunter.model import moment

ACTIVE_TICKS = 300
"""A host is active for this long after its last record."""
COUNTED_PER_TICK = 10_000
"""Counting hosts takes a sort, so a larger tree is counted less often."""


class Overview:
    def __init__(self, traffic: LiveTraffic) -> None:
        self._traffic = traffic
        self._figures: dict[str, Any] = {}
        self._figures_of = (-1, -1, -1)
        self._hosts, self._count_at = 0, 0

    def view(self, step: int, announcer: Announcer, scheduler: Scheduler) -> EngineView:
        traffic, tree = self._traffic, self._traffic.tree
        if (
            key := (step // STEPS_PER_TICK, tree.tick, len(traffic.feeds.names))
        ) != self._figures_of:
            self._figures, self._figures_of = self._measure(step), key
        detections = announcer.gravest_first()
        if detections and detections[0].is_alarm:
            suspect = Suspect(
                state="detected", prefix=detections[0].prefix, detection=detections[0]
            )
        elif not traffic.feeds.is_heard(step):
            suspect = Suspect(state="blind")
        elif traffic.is_learning:
            suspect = Suspect(state="learning")
        elif node := scheduler.suspect:
            suspect = Suspect(state="searching", prefix=node.prefix)
        else:
            suspect = Suspect(state="quiet")
        return EngineView.model_construct(
            clock=moment(round(step * traffic.step_seconds, 6)) if step else None,
            suspect=suspect,
            open_detections=detections,
            walks=tuple(scheduler.locator.recent),
            walks_total=scheduler.locator.walks,
            probes_total=scheduler.locator.probes + traffic.patrol.probes,
            last_event=announcer.number,
            **self._figures,
        )

    def _measure(self, step: int) -> dict[str, Any]:
        traffic, tree, tick = self._traffic, self._traffic.tree, self._traffic.settings.tick
        if tree.tick >= self._count_at:
            recent = tree.spread["sampled_at"][: tree.used] >= tree.tick - ACTIVE_TICKS
            counters = tree.counters[: tree.used]
            leaves = np.sort(counters["first"][recent & (counters["height"] == 0)])
            self._hosts = int(np.count_nonzero(leaves[1:] != leaves[:-1])) + bool(len(leaves))
            self._count_at = tree.tick + 1 + tree.used // COUNTED_PER_TICK
        whole = traffic.inspector.lanes_of(tree.tops()).sum(axis=1)
        rates = readings.observed(whole, traffic.inspector.window) * traffic.feeds.is_heard(step)
        return {
            "learning_progress": min(1.0, tree.tick / LEARNING_TICKS),
            "learning_seconds_left": max(0, LEARNING_TICKS - tree.tick) * tick,
            "traffic": {name: readings.rates(rates[d], tick) for d, name in enumerate(DIRECTIONS)},
            "exporters": traffic.feeds.activity(step, tree.tick),
            "series": tree.size,
            "active_hosts": self._hosts,
            "coarsened_records": tree.coarsened,
        }
