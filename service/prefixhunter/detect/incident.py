"""One event in the traffic, as it is followed, and its published form."""

import hashlib
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect import readings
from prefixhunter.detect.detection import (
    Detection,
    Evidence,
    Flow,
    PrefixChange,
    Severity,
    WalkStep,
)
from prefixhunter.detect.evidence import SAMPLE, shares_of
from prefixhunter.detect.inspector import Inspector
from prefixhunter.detect.node_tests import Lead
from prefixhunter.detect.readings import Values
from prefixhunter.detect.rules import suggest
from prefixhunter.detect.settings import DIRECTIONS
from prefixhunter.detect.severity import Change, sentence
from prefixhunter.flows.batch import Table, stack, take
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import CELL, IN
from prefixhunter.flows.vectors import REFLECTORS, VECTOR_INDEX, VECTORS
from prefixhunter.model import moment
from prefixhunter.tree.layout import BYTES, METRICS, PACKETS

MOST_POINTS = 600
MOST_PARTS = 256
MOST_CHANGES = 50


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
    """A like incident of which this may be the next hop; it is not announced until that is known."""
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
    reopens_until: float = 0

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
        if self.lead.kind == "drop":
            indexes = [v for v in indexes if size[v] >= 0.1 * size.sum()]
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
                "times_alarm_level": round(lead.ratio, 2),
                "by_vector": inspector.vector_rates(self.change.observed, self.change.expected),
                "walk": self.walk,
                "prefix_changes": moves[:1] + moves[1:][-MOST_CHANGES:],
                **self.shares,
            }
        )
        identity = f"{node} {lead.direction} {lead.kind} {lead.lanes} {now}"
        networks = inspector.networks.around(node)
        detection = Detection(
            id=before.id if before else hashlib.sha256(identity.encode()).hexdigest()[:16],
            prefix=node.prefix,
            network=(networks[-1] if networks else node).prefix,
            name=inspector.names.of(node),
            direction=DIRECTIONS[lead.direction],
            kind=lead.kind,
            severity=self.severity,
            vectors=self.vectors(),
            started_at=moment(round(self.started, 3)),
            detected_at=moment(math.ceil(round((self.detected or now) * 1000, 3)) / 1000),
            observed=readings.rates(self.change.observed.sum(axis=0), tick),
            expected=readings.rates(self.change.expected.sum(axis=0), tick),
            summary="",
            evidence=evidence,
            acknowledged=before.acknowledged if before else False,
            actions=before.actions if before else (),
            **changes,
        )
        return detection.model_copy(
            update={"summary": sentence(detection), "rule": suggest(detection)}
        )
