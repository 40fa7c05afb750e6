"""One event in the traffic, as it is followed, and its published form."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect import readings
from prefixhunter.detect.detection import (
    Detection,
    Evidence,
    Flow,
    History,
    PrefixChange,
    Rates,
    Severity,
    WalkStep,
)
from prefixhunter.detect.evidence import SAMPLE, flows_of, is_few_connections, shares_of
from prefixhunter.detect.inspector import Inspector
from prefixhunter.detect.node_tests import Lead
from prefixhunter.detect.readings import Values
from prefixhunter.detect.rules import suggest
from prefixhunter.detect.settings import DIRECTIONS, DetectionSettings
from prefixhunter.detect.severity import Change, Course, sentence, severity_of
from prefixhunter.detect.traffic import LiveTraffic
from prefixhunter.flows.batch import Table, stack, take
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import CELL, IN
from prefixhunter.flows.vectors import REFLECTORS, VECTOR_INDEX, VECTORS, vector_of
from prefixhunter.model import moment
from prefixhunter.tree.layout import BYTES, FLOWS, METRICS, PACKETS, RECENT, lane_of, lanes_of
from prefixhunter.tree.series import Slots

MOST_POINTS = 600
MOST_PARTS = 256
MOST_CHANGES = 50
KEPT_FLOWS = 50
SCATTERED_SHARE = 0.5
LONGEST_HOP_TICKS = 12
"""The longest pause between the hops of one attack."""


def _no_change() -> Change:
    return Change(np.zeros((len(VECTORS), METRICS)), np.zeros((len(VECTORS), METRICS)), 0)


@dataclass(eq=False)
class Incident:
    lead: Lead
    """What it is followed by. The node is the prefix under attack now."""
    walk: tuple[WalkStep, ...]
    started: float
    first_tick: int
    active_tick: int
    """The last tick in which it showed."""
    active_at: float
    linger: int
    """Quiet ticks after which it ends."""
    left: list[Node] = field(default_factory=list)
    """Prefixes that it has hopped from."""
    severity: Severity = "info"
    detected: float = 0
    change: Change = field(default_factory=_no_change)
    """At its height."""
    peak: float = 0
    """The largest change so far, in the lead's metric."""
    proposed: Node | None = None
    """Where the last walk ended, if elsewhere."""
    twin: "Incident | None" = None
    """A like incident whose next hop this may be; it is not announced until that is known."""
    reference: NDArray[np.float32] | None = None
    """For a change of shape, the samples from before it."""
    cells: Table = field(default_factory=lambda: np.zeros(0, CELL))
    sampled_step: int = 0
    shares: dict[str, Any] = field(default_factory=dict)
    series: list[Values] = field(default_factory=list)
    stride: int = 1
    earlier_flows: tuple[Flow, ...] = ()
    """From before a restart."""
    detection: Detection | None = None
    """As last announced."""
    announced_at: float = 0
    announced_peak: float = 0
    announced: object = None
    """The state that a new event must differ from."""
    reopens_until: float = 0
    resumed_tick: int = 0
    hopped_tick: int = 0
    walk_tick: int = 0
    """When it is next due for a walk."""
    searched_tick: int = 0
    """When it is next due for a search of its hosts."""
    over_ceiling_tick: int = -2
    returns: int = 0
    """How often a drop came back after a recovery."""
    few: bool = False
    pinned: bool = False
    ratio: float = 0
    """Its highest score, over the alarm level."""
    lasted: float = 0
    """For how many seconds it has shown."""
    above: Slots = field(default_factory=lambda: np.zeros(0, np.int32))

    @classmethod
    def resumed(
        cls, detection: Detection, history: History, traffic: LiveTraffic, linger: int
    ) -> "Incident":
        """From what was stored of it."""
        seconds, tick, evidence = traffic.settings.tick, traffic.tree.tick, detection.evidence
        direction = DIRECTIONS.index(detection.direction)
        own = {lane_of(direction, VECTORS.index(vector_of(name))) for name in detection.vectors}
        change = _no_change()
        for vector in evidence.by_vector:
            change.observed[VECTOR_INDEX[vector.vector]] = readings.counts(vector.observed, seconds)
            change.expected[VECTOR_INDEX[vector.vector]] = readings.counts(vector.expected, seconds)
        surge = detection.kind == "surge"
        metric = (PACKETS if change.observed[:, PACKETS].any() else BYTES) if surge else 0
        lead = Lead(
            Node.of(detection.prefix), direction,
            tuple(sorted(own if own and surge else lanes_of(direction))), detection.kind,
            evidence.trigger, evidence.times_alarm_level, metric,
            min(max(2, round(evidence.window_seconds / seconds)), RECENT),
            max(traffic.sampling_rate, 1),
        )  # fmt: skip
        at = detection.detected_at.timestamp()
        incident = cls(
            lead, evidence.walk, detection.started_at.timestamp(), tick - RECENT, tick, at, linger,
            severity=detection.severity, detected=at if detection.is_alarm else 0, change=change,
            earlier_flows=history.flows, detection=detection, announced_at=at, pinned=True,
            series=[traffic.inspector.row_of(point) for point in history.series],
            walk_tick=tick + RECENT,
        )  # fmt: skip
        rise = (change.observed - change.expected)[incident.vector_indexes, metric].sum()
        incident.peak = incident.announced_peak = abs(rise)
        incident.announced = (lead.node, lead.lanes, lead.kind, detection.severity)
        return incident

    @property
    def placed_tick(self) -> int:
        """Since when it has been where it is."""
        return max(self.first_tick, self.resumed_tick, self.hopped_tick)

    @property
    def flaps(self) -> bool:
        return self.lead.kind == "shape" or self.returns >= 3

    @property
    def vector_indexes(self) -> list[int]:
        return [lane % len(VECTORS) for lane in self.lead.lanes]

    def overlaps(self, node: Node) -> bool:
        return self.lead.node.overlaps(node) or any(map(node.overlaps, self.left))

    def is_like(self, other: "Incident") -> bool:
        """Whether this carpet could be an older one, moved."""
        a, b = self.lead, other.lead
        if not (a.kind == b.kind == "surge" and set(a.lanes) & set(b.lanes)) or other.twin:
            return False
        if b.node.height < 4 or abs(a.node.height - b.node.height) > 1:
            return False
        own, others = (i.change.rise[i.vector_indexes].sum(axis=0) + 1e-9 for i in (self, other))
        size = own[BYTES] / own[PACKETS] / (others[BYTES] / others[PACKETS])
        return bool(
            self.first_tick - other.first_tick >= 2
            and a.node.joined(b.node).height <= b.node.height + 8
            and 0.8 < size < 1.25
            and self.first_tick - other.active_tick <= LONGEST_HOP_TICKS
            and own[PACKETS] < 2 * others[PACKETS]
            and (own[PACKETS] > others[PACKETS] / 2 or self.active_tick < self.first_tick + 2)
            and self.vectors() == other.vectors()
        )

    def hop(self, node: Node, walk: tuple[WalkStep, ...], tick: int) -> None:
        self.left = [part for part in self.parts if not part.overlaps(node)][:MOST_PARTS]
        self.lead, self.walk, self.proposed = self.lead._replace(node=node), walk, None
        self.hopped_tick = self.walk_tick = self.active_tick = tick

    def add_lanes(self, lanes: Iterable[int]) -> None:
        if self.lead.kind != "shape":
            self.lead = self.lead._replace(lanes=tuple(sorted({*self.lead.lanes, *lanes})))

    def swap_identity(self, other: "Incident") -> None:
        for name in ("detection", "detected", "severity", "started"):
            mine = getattr(self, name)
            setattr(self, name, getattr(other, name))
            setattr(other, name, mine)

    def gravity(self, settings: DetectionSettings) -> Severity:
        """The severity that it deserves now."""
        ratio = max(self.lead.ratio, self.ratio) if self.lead.level else math.inf
        tops = self.shares.get("top_local_ports"), self.shares.get("top_remote_prefixes")
        scattered = all(top and top[0].share < SCATTERED_SHARE for top in tops)
        one_host, inbound = self.node.height == 0, self.lead.direction == IN
        course = Course(self.lasted, ratio, scattered, self.few, one_host, inbound)
        return severity_of(self.lead.kind, self.change, course, settings)

    def observed(self, tick: float) -> Rates:
        return readings.rates(self.change.observed.sum(axis=0), tick)

    def history(self, traffic: LiveTraffic) -> History:
        cells = self.cells[:: len(self.cells) // KEPT_FLOWS + 1]
        flows = flows_of(cells, traffic.feeds.names, traffic.step_seconds) or self.earlier_flows
        return History(series=traffic.inspector.points(self.series), flows=flows)

    @property
    def parts(self) -> list[Node]:
        return [self.lead.node, *(part for part in self.left if not part.overlaps(self.lead.node))]

    @property
    def node(self) -> Node:
        """The narrowest prefix around all that it hit."""
        node = self.lead.node
        for part in self.left:
            node = node.joined(part)
        return node

    def add_cells(self, cells: Table, exporters: tuple[str, ...]) -> None:
        leaves = self.cells["leaf"]
        inside = (leaves >= np.uint64(self.node.first)) & (leaves <= np.uint64(self.node.last))
        self.cells = stack([take(self.cells, inside), cells])[-SAMPLE:]
        if len(self.cells):
            self.shares = shares_of(self.cells, exporters)
            self.few = is_few_connections(self.cells)

    def add_point(self, row: Values, tick: int) -> None:
        """Keep the series bounded: each point stands for `stride` ticks, by their busiest."""
        if (tick - self.first_tick) % self.stride == 0 or not self.series:
            self.series.append(row)
        elif row[1 + PACKETS] > self.series[-1][1 + PACKETS]:
            self.series[-1] = row
        if len(self.series) > MOST_POINTS:
            lead_in = sum(point[0] <= self.started for point in self.series)
            during = self.series[lead_in:]
            pairs = [during[at : at + 2] for at in range(0, len(during), 2)]
            self.series[lead_in:] = [max(pair, key=lambda p: p[1 + PACKETS]) for pair in pairs]
            self.stride *= 2

    def vectors(self) -> tuple[str, ...]:
        """The anomalous vectors, largest first, with reflection named by its service."""
        size = np.abs(self.change.observed - self.change.expected)
        size = size[:, PACKETS] + size[:, BYTES] / 1000
        indexes = sorted({lane % len(VECTORS) for lane in self.lead.lanes}, key=lambda v: -size[v])
        if self.lead.kind != "surge":
            size = self.change.expected[:, FLOWS]
            indexes = [
                v
                for v in np.argsort(-size).tolist()
                if v in indexes and size[v] > 0.1 * size[indexes].sum()
            ]
        names = [VECTORS[index].name for index in indexes]
        reflected = take(self.cells, self.cells["vector"] == VECTOR_INDEX["reflection"])
        if "reflection" in names and len(reflected):
            ports = reflected["remote_port" if self.lead.direction == IN else "local_port"]
            packets = np.bincount(ports, reflected["packets"] + 1e-9)
            heavy = np.flatnonzero(packets >= min(0.1 * packets.sum(), packets.max()))
            at = names.index("reflection")
            names[at : at + 1] = [f"{REFLECTORS[port]}_reflection" for port in heavy.tolist()]
        elif self.detection and not len(self.cells):
            return self.detection.vectors
        return tuple(names)

    def render(self, now: float, inspector: Inspector, tick: float, **changes: Any) -> Detection:
        """The incident's present state. What the operator added to the last one is kept."""
        lead, node, before = self.lead, self.node, self.detection
        moves = before.evidence.prefix_changes if before else ()
        if before is None or before.prefix != node.prefix:
            moves = (*moves, PrefixChange(at=moment(now), prefix=node.prefix))
        evidence = (before.evidence if before else Evidence()).model_copy(
            update={
                "trigger": lead.trigger,
                "window_seconds": max(lead.window, 1) * tick,
                "times_alarm_level": round(max(lead.ratio, self.ratio), 2),
                "by_vector": inspector.vector_rates(self.change.observed, self.change.expected),
                "walk": self.walk,
                "prefix_changes": moves[:1] + moves[1:][-MOST_CHANGES:],
                **self.shares,
            }
        )
        identity = f"{node} {lead.direction} {lead.kind} {lead.lanes} {now}"
        detected_at = moment(math.ceil(round((self.detected or now) * 1000, 3)) / 1000)
        if before and not self.detected:
            detected_at = before.detected_at
        detection = Detection(
            id=before.id if before else hashlib.sha256(identity.encode()).hexdigest()[:16],
            prefix=node.prefix,
            network=inspector.network_of(node) or node.prefix,
            name=inspector.names.of(node),
            direction=DIRECTIONS[lead.direction],
            kind="shape" if self.flaps else lead.kind,
            severity=self.severity,
            vectors=self.vectors(),
            started_at=moment(round(self.started, 3)),
            detected_at=detected_at,
            observed=self.observed(tick),
            expected=readings.rates(self.change.expected.sum(axis=0), tick),
            summary="",
            evidence=evidence,
            acknowledged=before.acknowledged if before else False,
            actions=before.actions if before else (),
            **changes,
        )
        return detection.model_copy(
            update={"summary": sentence(detection, self.change.partial), "rule": suggest(detection)}
        )
