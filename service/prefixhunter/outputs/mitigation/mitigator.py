"""Decides which rules are in force: proposes, applies, holds and releases them."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

from prefixhunter.detect.detection import SEVERITY_RANK, Action, Detection
from prefixhunter.model import Network, moment
from prefixhunter.outputs.mitigation.guards import Guards
from prefixhunter.outputs.mitigation.link import EngineLink, EngineThread
from prefixhunter.outputs.mitigation.reconciler import Reconciler, Route
from prefixhunter.outputs.mitigation.record import Mitigation, State, Target
from prefixhunter.outputs.mitigation.script import DIRECTION_WORDS, ban_report
from prefixhunter.outputs.options import MitigationSettings
from prefixhunter.outputs.worker import Worker
from prefixhunter.store.documents import Documents
from prefixhunter.store.errors import StateError
from prefixhunter.store.incidents import IncidentStore

log = logging.getLogger(__name__)

RECURRENCE_SECONDS = 86400
"""A flood that is back within a day of a release doubles the hold. Records are kept as long."""
RESUME_SECONDS = 120
"""After a start, the flood is out of sight until exporters report again: twice a slow timeout."""
LOOK_SECONDS = 0.5
"""How often to look for a flood's end once the hold is over, and for its return after release."""


class Conflict(Exception):
    """An operator's request that the guards or the present state do not allow."""


class Mitigator(Worker):
    def __init__(
        self,
        settings: MitigationSettings,
        networks: Sequence[Network],
        store: IncidentStore,
        engine: EngineThread,
        clock: Callable[[], float] = time.time,
    ) -> None:
        super().__init__("mitigation")
        self.guards = Guards(settings, networks)
        self.reconcilers: dict[Target, Reconciler] = {
            "exabgp": Reconciler("exabgp", settings, store.database),
            "script": Reconciler("script", settings, store.database),
        }
        self._store, self._clock, self._link = store, clock, EngineLink(engine, store)
        self._saved = Documents(store.database, "mitigation", Mitigation)
        self._lock = threading.RLock()
        self._applied: dict[str, Mitigation] = {}
        """Those that are active, or lately were."""
        self._waiting: dict[tuple[str, Target], Mitigation] = {}
        """The latest rule for each open incident and target, where it is not in force."""
        self._open: dict[str, Detection] = {}
        self._unjudged: set[str] = set()
        self._notes: list[tuple[str, Action]] = []
        self._position = 0
        self._sighted_at = 0.0

    @property
    def mode(self) -> Literal["off", "dry-run", "manual", "automatic"]:
        return self.guards.settings.mode if self.guards.targets else "off"

    def load(self) -> None:
        """Take up where the last run left off."""
        self._applied = self._saved.all()
        self._sighted_at = self._clock() + RESUME_SECONDS if self._active() else 0
        for reconciler in self.reconcilers.values():
            reconciler.load()
        self._review()
        self._enforce()

    def reconfigure(self, settings: MitigationSettings, networks: Sequence[Network]) -> None:
        with self._lock:
            self.guards = Guards(settings, networks)
            for reconciler in self.reconcilers.values():
                reconciler.settings = settings
            self._review()
        self.wake()

    def pending(self) -> int:
        return sum(waiting.state == "proposed" for waiting in list(self._waiting.values()))

    def mitigations(self) -> list[Mitigation]:
        """Newest first."""
        with self._lock:
            found = self._applied | {waiting.id: waiting for waiting in self._waiting.values()}
        taken = {target: one.confirmed() for target, one in self.reconcilers.items()}
        return [
            m.model_copy(update={"confirmed": taken[m.target].issuperset(m.routes)})
            if m.state == "active"
            else m
            for m in sorted(found.values(), key=lambda m: m.since, reverse=True)
        ]

    def approve(self, id: str, who: str, why: str, hold_seconds: float | None = None) -> Mitigation:
        """Raises KeyError, Conflict, or StateError if it could not be written down."""
        with self._lock:
            mitigation = {m.id: m for m in self.mitigations()}[id]
            if self.guards.settings.mode == "dry-run":
                raise Conflict("the mode is dry-run: set mitigation.mode to manual or automatic")
            if mitigation.state == "active":
                raise Conflict("it is active already")
            if mitigation.detection_id not in self._open:
                raise Conflict("its incident is over")
            if refusals := self._refusals(mitigation):
                raise Conflict("; ".join(refusals))
            applied = self._apply(mitigation, who, why or "approved", hold_seconds)
        self.wake()
        return applied

    def withdraw(self, id: str, who: str, why: str) -> Mitigation:
        """Remove or decline a rule. Nothing is automatic for its incident from then on."""
        with self._lock:
            mitigation = {m.id: m for m in self.mitigations()}[id]
            if mitigation.state == "withdrawn":
                raise Conflict("it is withdrawn already")
            withdrawn = self._lift(mitigation, "withdrawn", who, why or "withdrawn")
        self.wake()
        return withdrawn

    def step(self) -> float | None:
        with self._lock:
            if not (self.guards.targets or self._applied):
                return None
            try:
                reopened = self._follow()
                self._expire()
                # While a rule hid the flood its incident stayed open, so a return is no event.
                lifted = {m.detection_id for m in self._applied.values() if m.state == "released"}
                unsure = (lifted & self._open.keys()) - reopened
                self._unjudged -= unsure
                self._unjudged.update(id for id in unsure if self._link.flooded(self._open[id]))
                gravest = sorted(
                    (self._open[id] for id in self._unjudged & self._open.keys()),
                    key=lambda detection: -detection.observed.packets_per_second,
                )
                for detection in gravest:
                    for target in self.guards.targets:
                        self._judge(detection, target)
                self._unjudged.clear()
            finally:
                self._enforce()
            ends = [m.since.timestamp() + m.hold_seconds - self._clock() for m in self._active()]
            notes, self._notes = self._notes, []
        for id, action in notes:
            self._link.note(id, action)
        return LOOK_SECONDS if unsure else max(min([*ends, 60]), LOOK_SECONDS)

    def _review(self) -> None:
        """Judge every open incident afresh."""
        self._position = self._store.last_event
        self._open = {d.id: d for d in self._store.open_detections() if self._concerns(d)}
        self._unjudged, self._waiting = set(self._open), {}

    def _concerns(self, detection: Detection) -> bool:
        grave = (
            SEVERITY_RANK[detection.severity] >= SEVERITY_RANK[self.guards.settings.min_severity]
        )
        return grave and detection.kind == "surge" and not detection.ended_at

    def _follow(self) -> set[str]:
        """Catch up with the event log. Returns the incidents that opened."""
        opened = set()
        while events := self._store.events_since(self._position):
            self._position = events[-1].number
            for event in events:
                id = event.detection.id
                if self._concerns(event.detection):
                    self._open[id] = event.detection
                    self._unjudged.add(id)
                    if event.type == "opened":
                        opened.add(id)
                elif self._open.pop(id, None):
                    for target in self.reconcilers:
                        self._waiting.pop((id, target), None)
                if event.detection.end_reason == "expected":
                    for mitigation in self._active():
                        if mitigation.detection_id == id:
                            self._release(mitigation, "the traffic was declared to be expected")
        return opened

    def _expire(self) -> None:
        for mitigation in list(self._applied.values()):
            age = self._clock() - mitigation.since.timestamp()
            detection = self._open.get(mitigation.detection_id)
            if mitigation.state != "active":
                if age > RECURRENCE_SECONDS and not detection:
                    del self._applied[mitigation.id]
                    with suppress(StateError):
                        self._saved.remove(mitigation.id)
            elif self.guards.settings.mode == "dry-run":
                self._release(mitigation, "mitigation was switched off")
            elif refusals := self._refusals(mitigation):
                self._release(mitigation, "; ".join(refusals))
            elif age >= mitigation.hold_seconds and not (
                detection and (self._clock() < self._sighted_at or self._link.flooded(detection))
            ):
                self._release(mitigation, "its hold is over and no flood is to be seen")

    def _judge(self, detection: Detection, target: Target) -> None:
        """Apply the rule that suits the incident now, or say why it waits."""
        before = self._waiting.pop((detection.id, target), None)
        if not (rule := self.guards.choose(detection, target)):
            return
        mitigation = Mitigation(
            id=hashlib.sha256(f"{detection.id} {target} {rule.text}".encode()).hexdigest()[:16],
            detection_id=detection.id,
            target=target,
            direction=detection.direction,
            rule=rule,
            packets_per_second=round(detection.observed.packets_per_second),
            state="dry-run",
            since=moment(self._clock()),
        )
        own = [m for m in self._applied.values() if m.detection_id == detection.id]
        for other in own:
            if other.id == mitigation.id and other.state == "withdrawn":
                return
            if other.state == "active" and other.target == target and _covers(other, mitigation):
                return
        doubts = list(self.guards.doubts(detection, rule))
        if any(other.state == "withdrawn" for other in own):
            doubts.append("an operator has withdrawn a rule for this incident")
        refusals = self._refusals(mitigation)
        if not (refusals or doubts or self.guards.settings.mode == "dry-run"):
            self._apply(mitigation, "prefixhunter", "automatic")
            return
        state = "refused" if refusals else "proposed" if doubts else "dry-run"
        same = before and (before.id, before.state) == (mitigation.id, state)
        since = before.since if before and same else mitigation.since
        mitigation = mitigation.model_copy(
            update={"state": state, "reasons": tuple(refusals or doubts), "since": since}
        )
        self._waiting[detection.id, target] = mitigation
        said = f"mitigation {state}", _describe(mitigation)
        if not same and not any(
            (a.action, a.why[: len(said[1])]) == said for a in detection.actions
        ):
            self._note(mitigation, "prefixhunter")

    def _refusals(self, mitigation: Mitigation) -> list[str]:
        if mitigation.target not in self.guards.targets:
            return [f"{mitigation.target} is not configured"]
        others = [m for m in self._active() if m.target == mitigation.target]
        routes = {route for m in (*others, mitigation) for route in m.routes}
        return list(self.guards.refusals(mitigation.rule, len(routes)))

    def _apply(
        self, mitigation: Mitigation, who: str, why: str, hold_seconds: float | None = None
    ) -> Mitigation:
        settings, now = self.guards.settings, self._clock()
        earlier = [
            other.hold_seconds
            for other in self._applied.values()
            if other.state == "released"
            and other.target == mitigation.target
            and other.rule.prefix.overlaps(mitigation.rule.prefix)
            and now - other.since.timestamp() < RECURRENCE_SECONDS
        ]
        doubled = max(2 * max(earlier, default=0), settings.hold_seconds)
        hold = min(hold_seconds or doubled, settings.max_hold_seconds)
        mitigation = self._moved(mitigation, "active", why).model_copy(
            update={"hold_seconds": hold}
        )
        self._saved.put(mitigation.id, mitigation)  # what a restart could forget is not applied
        return self._adopt(mitigation, who)

    def _release(self, mitigation: Mitigation, why: str) -> None:
        self._lift(mitigation, "released", "prefixhunter", why)

    def _lift(self, mitigation: Mitigation, state: State, who: str, why: str) -> Mitigation:
        mitigation = self._moved(mitigation, state, why)
        with suppress(StateError):  # a full disk must not keep a route in place
            self._saved.put(mitigation.id, mitigation)
        self._unjudged.update(id for id, _ in self._waiting)  # there may be room under the cap now
        return self._adopt(mitigation, who)

    def _moved(self, mitigation: Mitigation, state: State, why: str) -> Mitigation:
        since = moment(self._clock())
        update = {"state": state, "reasons": (why,), "since": since, "confirmed": False}
        return mitigation.model_copy(update=update)

    def _adopt(self, mitigation: Mitigation, who: str) -> Mitigation:
        self._applied[mitigation.id] = mitigation
        self._waiting = {key: m for key, m in self._waiting.items() if m.id != mitigation.id}
        self._note(mitigation, who)
        return mitigation

    def _note(self, mitigation: Mitigation, who: str) -> None:
        what = f"mitigation {mitigation.state}"
        why = "; ".join([_describe(mitigation), *mitigation.reasons])
        log.info("%s for %s: %r", what, mitigation.detection_id, why)
        action = Action(at=mitigation.since, action=what, who=who, why=why)
        self._notes.append((mitigation.detection_id, action))

    def _active(self) -> list[Mitigation]:
        return [mitigation for mitigation in self._applied.values() if mitigation.state == "active"]

    def _enforce(self) -> None:
        """Hand the active rules to the engine and the targets."""
        active, settings = self._active(), self.guards.settings
        self._link.hide([mitigation.rule.prefix for mitigation in active])
        routes: dict[Target, list[Route]] = {target: [] for target in self.reconcilers}
        for m in active if settings.mode != "dry-run" else ():
            if m.target == "exabgp" and settings.exabgp:
                routes[m.target] += [Route(endpoint=settings.exabgp.pipe, text=t) for t in m.routes]
            elif m.target == "script" and settings.script:
                detection, [address] = self._open.get(m.detection_id), m.routes
                ban = Route(
                    endpoint=settings.script,
                    text=address,
                    arguments=(DIRECTION_WORDS[m.direction], str(m.packets_per_second)),
                    report=ban_report(address, detection) if detection else f"IP: {address}\n",
                )
                routes[m.target].append(ban)
        for target, reconciler in self.reconcilers.items():
            reconciler.want(routes[target])


def _covers(active: Mitigation, new: Mitigation) -> bool:
    blackholed = active.rule.type == "blackhole" and active.rule.prefix == new.rule.prefix
    return blackholed or set(active.routes) >= set(new.routes)


def _describe(mitigation: Mitigation) -> str:
    verb = "ban " if mitigation.target == "script" else ""
    return f"{verb}{' and '.join(mitigation.routes)}"
