"""The life of incidents: one event is one incident, which opens, changes and ends."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from prefixhunter.detect import excuses, following, relations
from prefixhunter.detect.announcer import Announcer
from prefixhunter.detect.detection import SEVERITY_RANK, Action, Detection, History
from prefixhunter.detect.expectations import Expectation
from prefixhunter.detect.incident import Incident
from prefixhunter.detect.locator import Located
from prefixhunter.detect.node_tests import Lead
from prefixhunter.detect.patrol import SHAPE_REFERENCE, viewed
from prefixhunter.detect.protection import cast_shade, protect, shield
from prefixhunter.detect.settings import DIRECTIONS
from prefixhunter.detect.traffic import HOLD_TICKS, LiveTraffic
from prefixhunter.flows.leaves import Node
from prefixhunter.model import moment
from prefixhunter.tree.layout import RECENT

MOST_OPEN = 1000
LINGER_SECONDS, LONGEST_LINGER_TICKS = 30, 240
"""An incident ends after this much quiet, which doubles each time that it comes back."""
REOPEN_SECONDS, REOPEN_HIDDEN_SECONDS = 180, 1800
ACCEPT_SECONDS, ACCEPT_CRITICAL_SECONDS = 3600, 86_400
"""A change that has lasted this long, and at least 36 ticks, is the new normal."""
UPDATE_SECONDS = 10
RENEW_TICKS = 8
HOP_TICKS = 8
"""A carpet like one under way waits this long to be announced, in case the other has moved."""
HOPPED = 0.12
"""The share of its peak below which a carpet has left."""


class Incidents:
    def __init__(self, traffic: LiveTraffic, announcer: Announcer) -> None:
        self.traffic, self._announcer = traffic, announcer
        self.open: list[Incident] = []
        self._ended: list[Incident] = []
        self.expectations: Sequence[Expectation] = ()
        self.hidden: Sequence[Node] = ()
        """Prefixes whose traffic a mitigation keeps from us."""
        self.now = 0.0
        self._renewed: list[Incident] = []

    def replant(self, traffic: LiveTraffic) -> None:
        """Carry on in another tree, whose series have other slots."""
        self.traffic = traffic
        for incident in self.recent:
            incident.above = incident.above[:0]

    @property
    def recent(self) -> list[Incident]:
        """Open, or ended so lately that they may yet reopen."""
        return self.open + self._ended

    def by_id(self, id: str) -> Incident | None:
        return next((i for i in self.open if i.detection and i.detection.id == id), None)

    def near(self, node: Node, direction: int) -> list[Incident]:
        return [i for i in self.open if i.lead.direction == direction and i.overlaps(node)]

    def is_hidden(self, node: Node) -> bool:
        return any(node.overlaps(other) for other in self.hidden)

    def hide(self, nodes: Sequence[Node]) -> None:
        for incident in self.recent:
            if any(map(incident.overlaps, (*nodes, *self.hidden))):
                incident.reopens_until = self.now + REOPEN_HIDDEN_SECONDS
        self.hidden = nodes
        shield(self.traffic, nodes, RENEW_TICKS)

    def take(self, lead: Lead, located: Located) -> None:
        """What a walk found is part of an incident, or a new one."""
        lead = lead._replace(node=located.node)
        for incident in self.near(lead.node, lead.direction):
            if self._joins(incident, lead, located):
                return
        if len(self.open) < MOST_OPEN:
            self._open(lead, located)

    def move(self, incident: Incident, located: Located) -> None:
        """It is now known to be at another prefix."""
        incident.lead = incident.lead._replace(node=located.node)
        incident.walk, incident.proposed, incident.peak = located.steps, None, 0
        lead = incident.lead
        others = [i for i in self.near(lead.node, lead.direction) if i is not incident]
        for other in others:
            if lead.node.holds(other.node) and relations.is_part(self.traffic, other, lead):
                incident.add_lanes(other.lead.lanes)
                self._merge(other, incident)
        self._renew(incident)

    def follow(self, *, closed: bool) -> None:
        """At the end of a tick, all of them; within one, those that began in it."""
        tick = self.traffic.tree.tick
        if closed and tick % RENEW_TICKS == 0:
            shield(self.traffic, self.hidden, RENEW_TICKS)
            self._ended = [i for i in self._ended if i.reopens_until > self.now][-MOST_OPEN:]
        due = [i for i in self.open if closed or (i.first_tick == tick and i.lead.kind == "surge")]
        for incident in due:
            if closed:
                self._follow(incident)
            else:
                following.measure(self.traffic, incident, self.now, closed=False)
                self.publish(incident)
        if due:
            self._shade()

    def settle(self) -> None:
        """Announce what a round of walks has left, so that no part comes before its whole."""
        renewed, self._renewed = self._renewed, []
        if renewed:
            self._shade()
        for incident in renewed:
            if incident in self.open:
                self.publish(incident)

    def publish(self, incident: Incident, *, always: bool = False) -> None:
        """Announce it, if there is news."""
        if incident.twin:
            return
        self._grade(incident)
        lead, tick = incident.lead, self.traffic.settings.tick
        state = (incident.node, lead.lanes, lead.kind, incident.severity)
        age = self.now - incident.announced_at
        grown = incident.peak > 1.5 * incident.announced_peak and age >= 0.99 * tick
        stale = age >= max(UPDATE_SECONDS, (self.now - incident.started) / 10) and (
            incident.active_at > incident.announced_at
        )
        if always or state != incident.announced or grown or stale:
            incident.announced = state
            self._announce(incident)

    def end(self, incident: Incident, reason: str, **more: Any) -> None:
        self.open.remove(incident)
        for other in self.open:
            other.twin = None if other.twin is incident else other.twin
        if incident.detection is None:
            return
        at = incident.active_at if reason == "subsided" else self.now
        at = max(at, incident.detected, incident.detection.detected_at.timestamp())
        self._announce(incident, ended_at=moment(round(at, 3)), end_reason=reason, **more)
        if reason == "subsided":
            wait = max(REOPEN_SECONDS, 6 * self.traffic.settings.tick)
            incident.reopens_until = max(incident.reopens_until, self.now + wait)
            self._ended.append(incident)

    def act(self, id: str, action: Action) -> None:
        """Raises KeyError unless the detection is open."""
        before = self._announcer.open[id]
        acknowledged = before.acknowledged or action.action == "acknowledge"
        update = {"acknowledged": acknowledged, "actions": (*before.actions, action)}
        if incident := self.by_id(id):
            incident.detection = before.model_copy(update=update)
            self._announce(incident)
        else:
            self._announcer.announce(before.model_copy(update=update), action.at.timestamp())

    def expect(self, expectations: Iterable[Expectation]) -> None:
        self.expectations = tuple(expectations)
        for incident in list(self.open):
            if incident.severity != "info" and self._is_expected(incident):
                self.end(incident, "expected")
            else:
                self.publish(incident)

    def adopt(self, detection: Detection, history: History) -> None:
        """Carry on with a detection that an earlier run left open."""
        self._announcer.open[detection.id] = detection
        incident = Incident.resumed(detection, history, self.traffic, self._linger())
        self.open.append(incident)
        if self.traffic.tree.root_of(incident.node) is None:
            self.end(incident, "unmonitored")
        else:
            protect(self.traffic, incident, RENEW_TICKS)

    @property
    def _step(self) -> int:
        return round(self.now / self.traffic.step_seconds)

    def _shade(self) -> None:
        since = self.traffic.tree.tick - HOLD_TICKS
        cast_shade(self.traffic, self.open + [i for i in self._ended if i.active_tick > since])

    def _linger(self) -> int:
        return min(self.traffic.ticks(LINGER_SECONDS, 3), 60)

    def _open(self, lead: Lead, located: Located) -> None:
        traffic, tick = self.traffic, self.traffic.tree.tick
        started = following.onset(traffic, lead, self.now)
        incident = Incident(lead, located.steps, started, tick, tick, self.now, self._linger())
        incident.lasted = self.now - started if lead.kind == "surge" else 0
        if lead.trigger == "ceiling":
            incident.over_ceiling_tick = tick
        following.measure(traffic, incident, self.now, closed=False, resize=True)
        if excuses.is_no_news(traffic, incident, self._step):
            if lead.window:
                traffic.accept(np.concatenate(traffic.around([lead.node], incident.lead.lanes)), 2)
            return
        if lead.kind == "surge" and excuses.is_backlog(traffic, incident):
            return
        incident.series = traffic.inspector.past(lead.node, lead.direction)[-64:]
        if lead.kind == "shape":
            ring = traffic.pool.recent(traffic.tree.cover(lead.node, lead.lanes))
            incident.reference = viewed(ring, lead.metric)[:SHAPE_REFERENCE]
        lately = (i for i in reversed(self._ended) if i.reopens_until > self.now and i.detected)
        if before := next((i for i in lately if relations.recurs(i, incident)), None):
            self._ended.remove(before)
            measured = before.lead.metric, before.lead.kind
            before.lead = incident.lead._replace(node=before.lead.node)
            if (incident.lead.metric, incident.lead.kind) != measured:
                before.peak = 0
            before.active_tick, before.active_at, before.resumed_tick = tick, self.now, tick
            before.linger = min(2 * before.linger, LONGEST_LINGER_TICKS)
            before.reference, before.announced = incident.reference, None
            if not before.lead.node.overlaps(lead.node):
                before.hop(lead.node, located.steps, tick)
            incident = before
        else:
            incident.twin = next((i for i in self.open if incident.is_like(i)), None)
        self.open.append(incident)
        self._renew(incident)

    def _joins(self, incident: Incident, lead: Lead, located: Located) -> bool:
        old = incident.lead
        if lead.kind != old.kind:
            if (old.kind, lead.kind) == ("shape", "drop") and not incident.flaps:
                incident.lead, incident.walk, incident.peak = lead, located.steps, 0
                self._renew(incident)
            # A surge changes the shape around it, and a subnet that flaps both falls and rises.
            return (
                "surge" not in (old.kind, lead.kind)
                or lead.kind == "shape"
                or (incident.flaps and old.node.holds(lead.node) and lead.ratio < 3)
            )
        shares = bool(set(lead.lanes) & set(old.lanes)) or lead.kind != "surge"
        wider = lead.node.height - old.node.height
        if not old.node.overlaps(lead.node):
            if shares and lead.kind == "surge":
                incident.hop(lead.node, located.steps, self.traffic.tree.tick)  # it is back
                self._renew(incident)
            return shares
        if lead.alone and wider < 0:
            return False
        if wider > 2 and not relations.is_part(self.traffic, incident, lead):
            return False
        if wider < -2 and not shares and not relations.rises_all_over(self.traffic, old.node, lead):
            return False
        incident.add_lanes(lead.lanes)
        incident.active_tick, incident.active_at = self.traffic.tree.tick, self.now
        if wider > 0 and (shares or lead.kind != "surge"):
            self.move(incident, located)
        else:
            self._renew(incident)
        return True

    def _merge(self, part: Incident, whole: Incident) -> None:
        """The one that was an alarm first keeps its id."""
        if part.detection and (
            whole.detection is None or (part.detected or np.inf) < (whole.detected or np.inf)
        ):
            part.swap_identity(whole)
        whole.twin = None
        into = whole.detection.id if whole.detection else None
        self.end(part, "merged", merged_into=into)

    def _renew(self, incident: Incident) -> None:
        if incident.peak == 0:
            following.measure(self.traffic, incident, self.now, closed=False, resize=True)
        protect(self.traffic, incident, RENEW_TICKS)
        cast_shade(self.traffic, [incident], at_least=True)
        self._renewed.append(incident)

    def _follow(self, incident: Incident) -> None:
        traffic, tick, lead = self.traffic, self.traffic.tree.tick, incident.lead
        shows = following.measure(traffic, incident, self.now, closed=True)
        unseen = self.is_hidden(lead.node) or following.is_unseen(traffic, incident)
        if shows or unseen or incident.over_ceiling_tick >= tick - 1:
            if lead.kind == "drop" and tick - incident.active_tick > 1:
                incident.returns += 1
            incident.active_tick, incident.active_at = tick, self.now
        if incident.twin and self._settle_twin(incident, incident.twin):
            return
        limit = ACCEPT_CRITICAL_SECONDS if incident.severity == "critical" else ACCEPT_SECONDS
        lasted = tick - max(incident.first_tick, incident.resumed_tick) >= traffic.ticks(limit, 36)
        if tick - incident.active_tick >= incident.linger:
            self.end(incident, "subsided")
        elif lasted and shows and incident.over_ceiling_tick < tick - RECENT and not unseen:
            traffic.accept(np.concatenate(traffic.around(incident.parts, lead.lanes)))
            self.end(incident, "accepted")
        else:
            if incident.lead.lanes != lead.lanes or (tick - incident.first_tick) % RENEW_TICKS == 0:
                protect(traffic, incident, RENEW_TICKS)
            self.publish(incident)

    def _settle_twin(self, incident: Incident, twin: Incident) -> bool:
        """Whether it turned out to be the twin's next hop."""
        tick = self.traffic.tree.tick
        if tick - incident.first_tick >= HOP_TICKS or not incident.is_like(twin):
            incident.twin = None
        elif tick < incident.first_tick + 2:
            return False  # its rate is not known yet
        elif following.rise_of(self.traffic, twin.lead._replace(window=2)) < HOPPED * twin.peak:
            self.open.remove(incident)
            twin.hop(incident.lead.node, incident.walk, tick)
            twin.active_tick, twin.active_at = tick, self.now
            self._renew(twin)
            return True
        return False

    def _is_expected(self, incident: Incident) -> bool:
        if not self.expectations:
            return False
        direction = DIRECTIONS[incident.lead.direction]
        vectors = incident.vectors() if incident.lead.kind == "surge" else ()
        rates = incident.observed(self.traffic.settings.tick)
        return any(
            e.covers(incident.node, direction, vectors, rates, self.now) for e in self.expectations
        )

    def _grade(self, incident: Incident) -> None:
        if incident.severity == "critical" or self._is_expected(incident):
            return
        severity = incident.gravity(self.traffic.settings)
        if severity == "info" and incident.over_ceiling_tick >= 0:
            severity = "warning"
        if SEVERITY_RANK[severity] > SEVERITY_RANK[incident.severity]:
            incident.severity, incident.detected = severity, incident.detected or self.now

    def _announce(self, incident: Incident, **ending: Any) -> None:
        traffic = self.traffic
        if not ending:
            following.gather(traffic, incident, self._step)
        detection = incident.render(self.now, traffic.inspector, traffic.settings.tick, **ending)
        incident.detection = detection
        incident.announced_at, incident.announced_peak = self.now, incident.peak
        is_news = self._announcer.type_of(detection) != "updated"
        self._announcer.announce(
            detection, self.now, incident.history(traffic) if is_news else None
        )
