"""Keeps an Alertmanager in step with the open alarms, through its v2 API.

To Alertmanager the labels are the alert. So they are fixed when an alarm is first sent, and hold
the prefix as it was then: an id or a time would differ between two instances, the present prefix
or severity would page again as an attack grows, and the monitored network alone would let one
attack hide the next. Two instances may still first see one attack at different prefixes. They
settle that through Alertmanager itself: a new alert takes the labels of a matching one that the
other has sent, and if both were sent at once, the narrower yields.
"""

import time
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, TypeAdapter

from prefixhunter.detect.detection import Detection
from prefixhunter.model import Frozen, Network, moment
from prefixhunter.outputs.follower import Follower
from prefixhunter.outputs.options import AlertmanagerSettings
from prefixhunter.outputs.worker import Undelivered
from prefixhunter.store.documents import Documents
from prefixhunter.store.errors import StateError
from prefixhunter.store.incidents import IncidentStore

ALERT_NAME = "PrefixhunterAlarm"
LEASE_SECONDS = 300
"""An alert that is not renewed resolves after this long. It outlasts a restart or an upgrade."""
GROUP_WAIT_SECONDS = 35
"""Just over Alertmanager's default: it pages for no alert that resolves sooner after its start."""
SETTLE_SECONDS = 5
"""How long a new alert looks out, every second, for its twin from another instance."""

Labels = dict[str, str]


class Alert(Frozen):
    labels: Labels
    sent_at: float
    """When Alertmanager first took it."""
    fire_until: float = 0
    """For an incident that was over by then, so that someone still hears of it."""


class _Seen(BaseModel):
    prefix: Network | None = None
    vectors: str = ""


class _Listed(BaseModel):
    """An alert as Alertmanager lists it."""

    labels: Labels
    annotations: _Seen

    def matches(self, detection: Detection, labels: Labels) -> bool:
        """Whether it is the event that we would send with these labels."""
        prefix, vectors = self.annotations.prefix, set(self.annotations.vectors.split())
        return (
            self.labels | {"prefix": labels["prefix"], "kind": labels["kind"]} == labels
            and (self.labels["kind"] == "drop") == (detection.kind == "drop")
            and prefix is not None
            and prefix.overlaps(detection.prefix)
            and not (vectors and detection.vectors and vectors.isdisjoint(detection.vectors))
        )


_LISTING = TypeAdapter(list[_Listed])


class Alertmanager(Follower):
    def __init__(self, name: str, settings: AlertmanagerSettings, store: IncidentStore) -> None:
        super().__init__(name, settings, store)
        self._settings = settings
        self._api = self.url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
        self._saved = Documents(store.database, f"alert {self.key}", Alert)
        self._alerts: dict[str, Alert] = {}
        self._due: dict[str, float] = {}
        """When each detection is to be sent next."""

    def start(self) -> None:
        self._alerts = self._saved.all()
        opened = [d.id for d in self.store.open_detections() if self.wants(d)]
        self._due = dict.fromkeys([*self._alerts, *opened], 0)
        super().start()

    def pending(self) -> int:
        return sum(not due for due in list(self._due.values()))

    def step(self) -> float | None:
        now = time.time()
        while events := self.store.events_since(self.position):
            self.position = events[-1].number
            for event in events:
                if event.type != "updated" and self.wants(event.detection):
                    self._due[event.detection.id] = 0
        # Renewals that are nearly due go along, so that many alarms make few requests.
        if any(at <= now for at in self._due.values()):
            soon = now + self._settings.resend_seconds / 2
            self._send([id for id, at in self._due.items() if at <= soon], now)
        self.keep_position()
        return max(min(self._due.values()) - now, 0) if self._due else None

    def _send(self, ids: list[str], now: float) -> None:
        detections = [detection for id in ids if (detection := self.store.get(id))]
        alerts, yielded = self._label(detections, now)
        over = {d.id for d in detections if d.ended_at and alerts[d.id].fire_until <= now}
        firing = {_key(a.labels) for id, a in (self._alerts | alerts).items() if id not in over}
        body = [self._render(d, labels, now, now) for d, labels in yielded]
        for detection in detections:
            labels = alerts[detection.id].labels
            if detection.id not in over:
                body.append(self._render(detection, labels, now, now + LEASE_SECONDS))
            elif _key(labels) not in firing:  # else another incident has taken them over
                body.append(self._render(detection, labels, now, now))
        if body:
            self.request("POST", self._api, json=body)
            self.delivered += len(body)
        for id in ids:
            self._remember(id, None if id in over else alerts.get(id), now)

    def _remember(self, id: str, alert: Alert | None, now: float) -> None:
        known = self._alerts.pop(id, None)
        del self._due[id]
        if alert:
            self._alerts[id] = alert
            hurry = now < max(alert.sent_at + SETTLE_SECONDS, alert.fire_until)
            resend = self._settings.resend_seconds
            self._due[id] = now + (min(1, resend) if hurry else resend)
        with suppress(StateError):
            if alert and alert != known:
                self._saved.put(id, alert)
            elif known and not alert:
                self._saved.remove(id)

    def _label(
        self, detections: list[Detection], now: float
    ) -> tuple[dict[str, Alert], list[tuple[Detection, Labels]]]:
        """Each detection's alert, and the labels given up in favour of another instance's."""
        alerts, yielded = dict(self._alerts), []
        unsettled = [
            d
            for d in detections
            if d.id not in alerts or now < alerts[d.id].sent_at + SETTLE_SECONDS
        ]
        heirs = {d.merged_into: alerts[d.id] for d in detections if d.id in alerts}
        ours = {_key(alert.labels) for alert in alerts.values()}
        others = [a for a in self._listed() if _key(a.labels) not in ours] if unsettled else []
        for detection in unsettled:
            labels = self._labels(detection)
            twins = [other.labels for other in others if other.matches(detection, labels)]
            twin = min(twins, key=_precedence, default=None)
            if alert := alerts.get(detection.id) or heirs.get(detection.id):
                if twin and _precedence(twin) < _precedence(alert.labels):
                    yielded.append((detection, alert.labels))
                    alert = alert.model_copy(update={"labels": twin})
            else:
                late = detection.ended_at and not detection.merged_into
                started = min(detection.started_at.timestamp(), now)
                until = max(started + GROUP_WAIT_SECONDS, now + SETTLE_SECONDS) if late else 0
                alert = Alert(labels=twin or labels, sent_at=now, fire_until=until)
            alerts[detection.id] = alert
            others = [other for other in others if other.labels != alert.labels]
        return {d.id: alerts[d.id] for d in detections}, yielded

    def _listed(self) -> list[_Listed]:
        """The alerts like ours that fire now. An alarm goes out whether or not this works."""
        try:
            query = {"filter": f'alertname="{ALERT_NAME}"'}
            answer = self.request("GET", self._api, params=query, timeout=1)
            listed = _LISTING.validate_json(answer.content)
        except (Undelivered, ValueError):
            return []
        return [alert for alert in listed if alert.labels.keys() >= {"prefix", "kind"}]

    def _labels(self, detection: Detection) -> Labels:
        return self._settings.labels | {
            "alertname": ALERT_NAME,
            "network": str(detection.network or detection.prefix),
            "prefix": str(detection.prefix),
            "direction": detection.direction,
            "kind": detection.kind,
        }

    def _render(
        self, detection: Detection, labels: Labels, now: float, until: float
    ) -> dict[str, Any]:
        annotations = {
            "summary": detection.summary,
            "severity": detection.severity,
            "prefix": str(detection.prefix),
            "name": detection.name,
            "vectors": " ".join(detection.vectors),
            "rule": detection.rule and detection.rule.text,
            "detection_id": detection.id,
        }
        for side, rates in (("observed", detection.observed), ("expected", detection.expected)):
            annotations |= {f"{side}_{unit}": f"{rate:.0f}" for unit, rate in rates}
        alert = {
            "labels": labels,
            "annotations": {name: text for name, text in annotations.items() if text},
            # Under the event clock, stream time may be ahead of Alertmanager's.
            "startsAt": min(detection.started_at, moment(now)).isoformat(),
            "endsAt": moment(until).isoformat(),
        }
        if link := self._settings.link:
            alert["generatorURL"] = f"{str(link).rstrip('/')}/#/detections/{detection.id}"
        return alert


def _key(labels: Labels) -> frozenset[tuple[str, str]]:
    return frozenset(labels.items())


def _precedence(labels: Labels) -> tuple[int, str, str]:
    """An order on which two instances agree without talking: the wider prefix first."""
    length = labels["prefix"].partition("/")[2]
    return int(length) if length.isdecimal() else 128, labels["prefix"], labels["kind"]
