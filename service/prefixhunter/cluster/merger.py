"""Makes one detection of what several engines see of one event.

Each engine's incident is a part. A shard's part is published as it is, unless the top has a wider
one around it: then the wide one takes over the id that was published first, and hides the rest.
The result depends only on the reports and their order, so a new head can replay them.
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from prefixhunter.cluster.layout import TOP, Layout
from prefixhunter.cluster.messages import Report
from prefixhunter.detect.announcer import Announcer
from prefixhunter.detect.detection import (
    SEVERITY_RANK,
    Action,
    Detection,
    Event,
    History,
    PrefixChange,
)
from prefixhunter.detect.incident import MOST_CHANGES
from prefixhunter.detect.incidents import HOP_TICKS, MOST_OPEN
from prefixhunter.detect.inspector import Names
from prefixhunter.detect.scheduler import YOUNG_TICKS
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.reduce import step_microseconds
from prefixhunter.flows.vectors import vector_of
from prefixhunter.model import moment

SIBLING_TICKS = 2
"""A part that begins together with a like one in another shard waits this long for the top."""
LONGEST_WAIT_SECONDS = 20
"""For a top that is stuck. It is longer than a takeover."""
OWN_TARGET_SHARE, OWN_TARGET_FLOWS = 0.05, 50
"""A host with this share of a wide carpet, on the word of so many flows, is a target of its own."""


class Part(BaseModel):
    source: str
    detection: Detection
    """As its engine last reported it."""
    history: History | None = None
    """Until it has been published."""
    first_at: float
    last_at: float
    """The stream times of its first and latest event."""
    waiting_since: float | None = None
    """By the broker's clock, while it is neither published nor hidden."""
    waiting_from: float = 0
    """The same moment in stream time."""
    published: Detection | None = None
    inherited: bool = False
    """Whether it took over another part's id."""

    @property
    def node(self) -> Node:
        return Node.of(self.detection.prefix)

    @property
    def is_shown(self) -> bool:
        return self.published is not None and not self.published.ended_at


class MergerState(BaseModel):
    parts: dict[str, Part] = {}
    """The open ones, and the last to end, which may come back. The least recent first."""
    top_clock: float = 0
    clock: float = 0


class Merger:
    def __init__(self, settings: DetectionSettings, layout: Layout, state: MergerState) -> None:
        self.state, self._layout, self._tick = state, layout, settings.tick
        self._names = Names(settings.names.items())
        self._networks = Names((network, "") for network in settings.networks)
        self.announcer = Announcer()
        shown = (part.published for part in state.parts.values() if part.is_shown)
        self.announcer.open = {detection.id: detection for detection in shown if detection}

    def take(self, report: Report, at: float) -> list[Event]:
        """`at` is when the broker took the report."""
        state, clock = self.state, report.step * step_microseconds(self._tick) / 1e6
        state.clock = max(state.clock, clock)
        if report.source == TOP:
            state.top_clock = max(state.top_clock, clock)
        for event in report.events:
            self._update(report.source, event.detection, event.history, event.at.timestamp(), at)
        for found in report.findings:
            now = (found.ended_at or found.detected_at).timestamp()
            self._update(report.source, found, None, now, at)
        for id, action in report.actions:
            self._act(id, action)
        waiting = [part for part in state.parts.values() if part.waiting_since is not None]
        for part in sorted(waiting, key=lambda part: (part.first_at, part.source)):
            self._consider(part, at)
        return self.announcer.drain()

    def orphans(self, sources: Iterable[str]) -> Iterable[Report]:
        """Reports that end what was left open by a source that is not among these."""
        known = set(sources)
        for part in self.state.parts.values():
            if part.source not in known and not part.detection.ended_at:
                now = moment(max(self.state.clock, part.last_at))
                ending = {"ended_at": now, "end_reason": "unmonitored"}
                yield Report(source=part.source, findings=(_with(part.detection, **ending),))

    def _update(
        self, source: str, detection: Detection, history: History | None, now: float, at: float
    ) -> None:
        parts, key = self.state.parts, f"{source} {detection.id}"
        part = parts.pop(key, None)
        if part is None and detection.ended_at and detection.evidence.origin == "traffic":
            return  # a replay's second sight of something that is over
        if part is None or (part.detection.ended_at and part.waiting_since is None):
            published = part.published if part else None
            part = Part(
                source=source, detection=detection, first_at=now, last_at=now, published=published,
                inherited=bool(part and part.inherited),
            )  # fmt: skip
        parts[key] = part
        part.detection, part.last_at, part.history = detection, now, history or part.history
        if part.is_shown or (source == TOP and self._layout.is_wide(part.node)):
            if part.is_shown or not detection.ended_at:
                self._publish(part, now)
        elif source != TOP and part.waiting_since is None and not self._is_spent(part):
            part.waiting_since, part.waiting_from = at, now
        if detection.ended_at:
            over = [key for key, p in parts.items() if p.detection.ended_at and not p.waiting_since]
            for key in over[:-MOST_OPEN]:
                del parts[key]

    def _is_spent(self, part: Part) -> bool:
        """Whether this is the end of a part that was hidden, which nobody need hear of."""
        return bool(part.detection.ended_at and part.detection.evidence.origin == "traffic")

    def _consider(self, part: Part, at: float) -> None:
        """Hide a shard's part, publish it, or leave it waiting for the top."""
        state, now = self.state, part.waiting_from
        if self._layout.cut_root(part.node) and part.detection.evidence.origin == "traffic":
            if any(self._hides(wide, part) for wide in state.parts.values()):
                part.waiting_since, part.history = None, None
                return
            due = self._due(part)
            if state.top_clock < due - 1e-3 and at < (part.waiting_since or 0) + self._patience:
                return
            now = max(now, due)
        part.waiting_since = None
        self._publish(part, now)

    @property
    def _patience(self) -> float:
        return LONGEST_WAIT_SECONDS + (HOP_TICKS + 1) * self._tick

    def _due(self, part: Part) -> float:
        """When the top can tell whether this is more of another shard's event."""
        parts, own, due = self.state.parts.values(), part.detection, part.first_at
        root, node = self._layout.cut_root(part.node), part.node
        alike = [p for p in parts if not p.detection.ended_at and _alike(p.detection, own)]
        # The top keeps quiet about a carpet that may be another's next hop.
        no_hop = [p.first_at for p in alike if p.source == TOP and p.node.overlaps(node)]
        for other in alike:
            if other.source in (part.source, TOP) or not (other.is_shown and root):
                continue
            if root.holds(other.node):
                if abs(part.first_at - other.first_at) <= YOUNG_TICKS * self._tick:
                    due = max(due, part.first_at + SIBLING_TICKS * self._tick)
                if own.kind == "surge" and min(node.height, other.node.height) >= 4:
                    due = max(due, min([part.first_at + (HOP_TICKS + 1) * self._tick, *no_hop]))
        return due

    def _hides(self, wide: Part, part: Part) -> bool:
        whole, own = wide.detection, part.detection
        if wide.source != TOP or not wide.published or not wide.node.overlaps(part.node):
            return False
        # An engine reports an incident's last sign of life up to a tenth of its age later.
        if whole.ended_at and (whole.ended_at - whole.started_at) / 10 < timedelta(
            seconds=part.last_at - wide.last_at
        ):
            return False
        if own.ended_at and own.ended_at < whole.started_at:
            return False
        if own.kind == "surge" and part.node.height == 0 and self._layout.is_wide(wide.node):
            sure = own.evidence.sampled_flows >= OWN_TARGET_FLOWS or own.severity == "critical"
            if sure and _rise(own) >= OWN_TARGET_SHARE * _rise(whole):
                return False
        return _alike(whole, own) or (own.kind == "shape" and own.direction == whole.direction)

    def _publish(self, part: Part, now: float) -> None:
        inside = [
            other
            for other in (self.state.parts.values() if part.source == TOP else ())
            if other.is_shown and other.source != TOP
        ]
        before, part.published = part.published, part.published or part.detection
        inside = sorted((other for other in inside if self._hides(part, other)), key=_seniority)
        if inside and not (before and not before.ended_at):
            before, inside[0].published, part.inherited = inside[0].published, None, True
            del inside[0]
        shown = self._shown(part, before, now)
        if shown.ended_at and shown.id not in self.announcer.open:
            self.announcer.announce(_with(shown, ended_at=None, end_reason=None), now)
        self.announcer.announce(shown, now, part.history)
        part.published, part.history = shown, None
        for other in inside:
            if merged := other.published:
                ending = {"ended_at": max(moment(now), merged.detected_at), "end_reason": "merged"}
                self.announcer.announce(_with(merged, **ending, merged_into=shown.id), now)
                other.published = None

    def _shown(self, part: Part, before: Detection | None, now: float) -> Detection:
        """A part's detection under its public identity, and in the terms of the whole network."""
        own, node = part.detection, part.node
        around = self._networks.around(node)
        shown = _with(own, network=around[-1].prefix if around else own.prefix)
        shown = _with(shown, name=self._names.of(node))
        if target := self.state.parts.get(f"{part.source} {own.merged_into}"):
            shown = _with(shown, merged_into=target.published.id if target.published else None)
        if before is None:
            waited = now > part.first_at and own.evidence.origin == "traffic" and not own.ended_at
            decided = max(own.detected_at, moment(round(now, 3)))
            return _with(shown, detected_at=decided) if waited else shown
        shown = _with(shown, id=before.id, acknowledged=before.acknowledged, actions=before.actions)
        if before.is_alarm:
            severity = max(before.severity, own.severity, key=SEVERITY_RANK.__getitem__)
            shown = _with(shown, detected_at=before.detected_at, severity=severity)
        if shown.ended_at:
            shown = _with(shown, ended_at=max(shown.ended_at, shown.detected_at))
        if part.inherited:
            moves = before.evidence.prefix_changes
            if before.prefix != own.prefix:
                moves = (*moves, PrefixChange(at=moment(now), prefix=own.prefix))
            kept = {"prefix_changes": moves[:1] + moves[1:][-MOST_CHANGES:]}
            started = min(before.started_at, own.started_at)
            shown = _with(shown, started_at=started, evidence=own.evidence.model_copy(update=kept))
        return shown

    def _act(self, id: str, action: Action) -> None:
        for part in self.state.parts.values():
            before = part.published
            if before and part.is_shown and before.id == id and action not in before.actions:
                seen = before.acknowledged or action.action == "acknowledge"
                part.published = _with(before, acknowledged=seen, actions=(*before.actions, action))
                self.announcer.announce(part.published, max(self.state.clock, part.last_at))


def _with(detection: Detection, **changes: Any) -> Detection:
    return detection.model_copy(update=changes)


def _rise(detection: Detection) -> float:
    now, usual = detection.observed, detection.expected
    packets = now.packets_per_second - usual.packets_per_second
    return packets or now.bits_per_second - usual.bits_per_second


def _alike(one: Detection, other: Detection) -> bool:
    """Whether two detections could be of one event."""
    if one.direction != other.direction or (one.kind == "surge") != (other.kind == "surge"):
        return False
    shared = {*map(vector_of, one.vectors)} & {*map(vector_of, other.vectors)}
    return one.kind != "surge" or bool(shared)


def _seniority(part: Part) -> tuple[bool, float]:
    """The first alarm keeps its id."""
    shown = part.published or part.detection
    return not shown.is_alarm, shown.detected_at.timestamp()
