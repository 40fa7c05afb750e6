"""Decides, at each step and tick, which walks to run, and hands what they find to the incidents."""

from collections.abc import Iterable, Sequence
from itertools import chain

from prefixhunter.detect import following, leads, relations
from prefixhunter.detect.incident import Incident
from prefixhunter.detect.incidents import Incidents
from prefixhunter.detect.locator import Locator
from prefixhunter.detect.node_tests import Lead
from prefixhunter.detect.patrol import SHAPE_REFERENCE
from prefixhunter.detect.traffic import LiveTraffic
from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.reduce import disjoint
from prefixhunter.tree.layout import PACKETS
from prefixhunter.tree.pool import LONG
from prefixhunter.tree.series import Slots

WALKS_PER_STEP, WALKS_PER_TICK = 4, 16
"""Budgets, for new leads and again for open incidents. A lead that waits is found again."""
YOUNG_TICKS = 4
"""For so long an incident's prefix is in doubt: it is walked in every tick, and not masked."""
SUSPECT_TICKS = 2
SHAPE_MASKS = 16
"""Each costs a sum of rings at every step of a walk, and only near ones mislead it."""


class Scheduler:
    def __init__(self, traffic: LiveTraffic, incidents: Incidents) -> None:
        self._traffic, self._incidents = traffic, incidents
        self.locator = Locator(traffic.patrol, traffic.settings.seed)
        self._suspect: Node | None = None
        self._suspect_until = 0

    @property
    def suspect(self) -> Node | None:
        """A prefix that lately came near its alarm level."""
        return self._suspect if self._suspect_until > self._traffic.tree.tick else None

    def watched(self, slots: Slots) -> Slots:
        """Those that are tested for a surge. Without the watch, walks start at the roots alone."""
        if self._traffic.settings.watch:
            return slots
        return slots[self._traffic.tree.counters["parent"][slots] < 0]

    def within_tick(self, flagged: Slots) -> None:
        traffic = self._traffic
        if self._incidents.open:
            self._incidents.follow(closed=False)
        if len(flagged) and traffic.settings.watch:
            traffic.watch.scan(flagged, 0, closed=False)
            if findings := traffic.watch.findings():
                self._pursue(leads.surges(traffic, findings), WALKS_PER_STEP)
                self._incidents.settle()

    def after_tick(self, sampled: Slots) -> None:
        traffic, settings = self._traffic, self._traffic.settings
        self._incidents.follow(closed=True)
        carpets = [i for i in self._incidents.open if i.lead.node.height > 2]
        due = [i for i in carpets if i.searched_tick <= traffic.tree.tick]
        for incident in sorted(due, key=lambda i: i.searched_tick)[:WALKS_PER_TICK]:
            self._look_inside(incident)
        self._walk_again()
        found: list[Iterable[Lead]] = []
        if settings.ceilings:
            found.append(leads.over_ceilings(traffic, sampled))
        if findings := traffic.watch.findings():
            self._note(findings.calibrated)
            found.append(leads.surges(traffic, findings, "watch" if settings.watch else "patrol"))
        if settings.patrol:
            if self._note(drops := traffic.patrol.scan_drops()):
                found.append(leads.drops(traffic, drops))
            if self._note(shapes := traffic.patrol.scan_shapes()):
                found.append(leads.shapes(traffic, shapes))
        if found:
            self._pursue(chain(*found), WALKS_PER_TICK)
        self._incidents.settle()

    def _note(self, findings: Table) -> bool:
        if len(findings) and not self._traffic.is_learning:
            tree = self._traffic.tree
            self._suspect = tree.node(findings["slot"][findings["ratio"].argmax()])
            self._suspect_until = tree.tick + SUSPECT_TICKS
        return bool(len(findings))

    def _pursue(self, found: Iterable[Lead], budget: int) -> None:
        incidents, tick = self._incidents, self._traffic.tree.tick
        for lead in found:
            near = incidents.near(lead.node, lead.direction)
            around = [i for i in near if i.lead.kind == lead.kind and i.lead.node.holds(lead.node)]
            if lead.trigger == "ceiling" and around:
                around[0].over_ceiling_tick = tick
                continue
            if any(set(lead.lanes) <= set(i.lead.lanes) for i in around):
                continue
            if (budget := budget - 1) < 0:
                return
            placing = following.sharpest(self._traffic, lead) if lead.kind == "surge" else lead
            located = self.locator.locate(placing, incidents.now, self._masks(lead))
            if located and self._stands(lead, located.node):
                incidents.take(lead, located)

    def _stands(self, lead: Lead, found: Node) -> bool:
        if lead.kind != "surge":
            return not self._incidents.is_hidden(found)
        if found.height or not lead.node.height or self._incidents.near(found, lead.direction):
            return True
        # Two downloads at once are unusual for their subnet, yet neither is for its host.
        slots = self._traffic.tree.cover(found, lead.lanes)
        return self._traffic.watch.suspects(slots, closed=lead.window > 0)

    def _masks(self, lead: Lead, own: Incident | None = None) -> list[tuple[Node, Sequence[int]]]:
        """The incidents that would draw a walk away: settled surges or, for a shape, any recent."""
        root, tick = self._traffic.tree.root_of(lead.node), self._traffic.tree.tick
        if lead.kind == "shape":
            others = [i for i in self._incidents.recent if i.lead.direction == lead.direction]
            apart = [p for i in others for p in i.parts if not p.overlaps(lead.node)]
            nearest = sorted(apart, key=lambda part: part.joined(lead.node).height)[:SHAPE_MASKS]
            return [(part, lead.lanes) for part in disjoint(part.prefix for part in nearest)]
        if lead.kind != "surge" or root is None:
            return []
        masks: list[tuple[Node, Sequence[int]]] = []
        for other in self._incidents.near(root, lead.direction):
            lanes = [lane for lane in other.lead.lanes if lane in lead.lanes]
            settled = tick - other.first_tick >= YOUNG_TICKS or other.lead.alone
            if other is not own and other.lead.kind == "surge" and lanes and settled:
                masks += [(part, lanes) for part in other.parts if not part.holds(lead.node)]
        if own:
            masks += [(part, lead.lanes) for part in own.parts[1:]]
        return masks

    def _walk_again(self) -> None:
        """An incident's prefix changes when two walks in a row agree, or one while it is young."""
        traffic, incidents, tick = self._traffic, self._incidents, self._traffic.tree.tick
        due = [i for i in incidents.open if i.walk_tick <= tick == i.active_tick]
        for incident in sorted(due, key=lambda i: i.walk_tick)[:WALKS_PER_TICK]:
            if incident not in incidents.open or not following.is_strong(traffic, incident):
                continue
            age, lead = tick - incident.placed_tick, incident.lead
            incident.walk_tick = tick + (1 if age < YOUNG_TICKS else min(age // 2, 64))
            if incidents.is_hidden(lead.node) or lead.trigger == "ceiling":
                continue
            if lead.kind == "surge":
                lead = lead._replace(
                    window=following.window_of(incident, tick), level=min(lead.level, 6.0)
                )
                lead = following.sharpest(traffic, lead)
            elif lead.kind == "drop" and not incident.returns:
                lead = lead._replace(window=following.window_of(incident, tick))
            elif lead.kind == "shape":
                lead = lead._replace(window=age + lead.window)
                if lead.window > LONG - SHAPE_REFERENCE:
                    continue  # the ring's reference is no longer clean
            located = self.locator.locate(lead, incidents.now, self._masks(lead, incident))
            if located is None or located.node == lead.node or not located.node.overlaps(lead.node):
                incident.proposed = None
            elif age > YOUNG_TICKS and relations.goes_on_around(traffic, lead, located.node):
                incident.proposed, incident.searched_tick = None, tick
            elif located.node == incident.proposed or age <= YOUNG_TICKS:
                incidents.move(incident, located)
            else:
                incident.proposed, incident.walk_tick = located.node, tick + 2
                incident.searched_tick = tick + 2

    def _look_inside(self, carpet: Incident) -> None:
        """The watch does not see inside an incident, where a host may be under its own attack."""
        tick, lead = self._traffic.tree.tick, carpet.lead._replace(window=YOUNG_TICKS)
        carpet.searched_tick = tick + min(max(YOUNG_TICKS, lead.node.height - 8), 12)
        if lead.kind != "surge" or tick < carpet.placed_tick + 2:
            return
        for host in following.standing_out(self._traffic, lead, lead.window):
            if all(i.lead.node != host for i in self._incidents.near(host, lead.direction)):
                inner = lead._replace(node=host, metric=PACKETS, alone=True)
                if located := self.locator.locate(inner, self._incidents.now):
                    self._incidents.take(inner, located)
