"""Incidents, their histories, and the numbered events from which notifications are sent."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from prefixhunter.detect.detection import (
    SEVERITY_RANK,
    Action,
    Detection,
    Event,
    History,
    Kind,
    Severity,
)
from prefixhunter.detect.expectations import Expectation
from prefixhunter.detect.settings import Direction
from prefixhunter.model import Frozen, Network
from prefixhunter.store.database import STAGED, Database
from prefixhunter.store.documents import Documents
from prefixhunter.store.errors import StateError
from prefixhunter.store.retention import RetentionSettings

MAX_UNSAVED_ROWS = 5000
"""Of each table, held in memory while the disk is full: about 100 MB at worst."""

PRUNED_AT_ONCE = 100
"""Incidents deleted in one transaction, during which an announcement would have to wait."""

NEWEST_EVENT = "SELECT max(number) FROM events"


class DetectionFilter(Frozen):
    """Which detections to list. Every condition that is given must hold."""

    min_severity: Severity = "info"
    state: Literal["open", "ended"] | None = None
    kind: Kind | None = None
    direction: Direction | None = None
    prefix: Network | None = None
    """Detections inside this prefix or around it."""
    vector: str | None = Field(None, pattern=r"^\w{1,40}$")
    """`reflection` covers `ntp_reflection` and its like."""
    acknowledged: bool | None = None
    since: AwareDatetime | None = None
    """Detections that had not ended before this time."""
    until: AwareDatetime | None = None
    """Detections made by this time."""
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=r"^-?[0-9]{1,12}\.[0-9]{6}_[ -~]{1,100}$")
    """The `next` of the page before."""


class DetectionPage(Frozen):
    detections: tuple[Detection, ...]
    """Newest first."""
    next: str | None = None


class _Actions(Frozen):
    """What was done while an incident was over, of which the engine knows nothing."""

    actions: tuple[Action, ...]


class IncidentStore:
    """Any thread may call it. Without a path it lives in memory."""

    def __init__(self, path: Path | None, retention: RetentionSettings | None = None) -> None:
        self.retention = retention or RetentionSettings()
        self.database = Database(path)
        self.expectations = Documents(self.database, "expectation", Expectation)
        self.last_event = 0
        self._late_actions = Documents(self.database, "actions", _Actions)
        self._rows = self.database.rows

    def open(self) -> None:
        """Raises StateError if the file is damaged or from a newer version."""
        self.database.open()
        self.last_event = self._rows(NEWEST_EVENT)[0][0] or 0

    def close(self) -> None:
        self._save()
        self.database.close()

    @property
    def problem(self) -> str | None:
        """Why the store is unhealthy, or None."""
        return self.database.problem

    def record(self, events: Sequence[Event]) -> None:
        """Write events in one transaction. If that fails they stay in memory, and readable."""
        if not events:
            return
        with self.database.lock:
            for event in events:
                self._stage(event)
            self.last_event = max(self.last_event, events[-1].number)
            self._save()

    def act(self, id: str, action: Action) -> Detection | None:
        """Record an action on an incident that has ended. Raises StateError on a full disk."""
        with self.database.lock:
            if self.get(id) is None:
                return None
            earlier = self._late_actions.get(id) or _Actions(actions=())
            self._late_actions.put(id, _Actions(actions=(*earlier.actions, action)))
            self.refresh(id)
            return self.get(id)

    def refresh(self, id: str) -> None:
        """Show in an incident what was done about it since it ended."""
        with self.database.lock:
            if detection := self.get(id):
                self._stage_detection(detection)
                self._save()

    def get(self, id: str) -> Detection | None:
        rows = self._rows("SELECT body FROM all_detections WHERE id = ?", [id])
        return Detection.model_validate_json(rows[0][0]) if rows else None

    def history(self, id: str) -> History | None:
        rows = self._rows("SELECT body FROM all_histories WHERE id = ?", [id])
        return History.model_validate_json(zlib.decompress(rows[0][0])) if rows else None

    def open_detections(self) -> list[Detection]:
        rows = self._rows("SELECT detected, body FROM all_detections WHERE ended IS NULL")
        return [Detection.model_validate_json(body) for _, body in sorted(rows)]

    def events_since(self, number: int, limit: int = 500) -> list[Event]:
        """Oldest first. Numbers have gaps: an `updated` event is dropped once it is out of date."""
        sql = "SELECT number, body FROM all_events WHERE number > ? ORDER BY number LIMIT ?"
        rows = self._rows(sql, [min(number, self.last_event), limit])
        return [Event.model_validate_json(zlib.decompress(body)) for _, body in rows]

    def page(self, wanted: DetectionFilter) -> DetectionPage:
        detected, _, id = (wanted.cursor or "").partition("_")
        conditions: dict[str, tuple[Any, ...] | None] = {
            "severity >= ?": (SEVERITY_RANK[wanted.min_severity],),
            "ended IS NULL": () if wanted.state == "open" else None,
            "+ended IS NOT NULL": () if wanted.state == "ended" else None,
            "kind = ?": (wanted.kind,),
            "direction = ?": (wanted.direction,),
            "acknowledged = ?": (wanted.acknowledged,),
            "last >= ? AND first <= ?": _bounds(wanted.prefix) if wanted.prefix else None,
            "vectors GLOB '*[ _]' || ? || ' *'": (wanted.vector,),
            "coalesce(ended, 9e99) >= ?": (_seconds(wanted.since),),
            "detected <= ?": (_seconds(wanted.until),),
            "(detected, id) < (?, ?)": (float(detected), id) if id else None,
        }
        given = {sql: of for sql, of in conditions.items() if of is not None and None not in of}
        rows = self._rows(
            f"SELECT detected, id, body FROM all_detections WHERE {' AND '.join(given)} "
            "ORDER BY detected DESC, id DESC LIMIT ?",
            [*(value for values in given.values() for value in values), wanted.limit + 1],
        )
        shown = rows[: wanted.limit]
        return DetectionPage(
            detections=tuple(Detection.model_validate_json(body) for _, _, body in shown),
            next=f"{shown[-1][0]:.6f}_{shown[-1][1]}" if len(rows) > len(shown) else None,
        )

    def maintain(self, now: float) -> None:
        """Apply retention as of stream time `now`, and retry what could not be written."""
        ended = f"SELECT id FROM detections WHERE ended < ? ORDER BY {{}} LIMIT {PRUNED_AT_ONCE}"
        with suppress(StateError):
            if self.problem:
                with self.database.writing():  # a real write, which nothing staged might not be
                    self._rows("REPLACE INTO documents VALUES ('probe', '', ?)", [str(now)])
            while old := self._rows(ended.format("ended"), [now - self.retention.days * 86400]):
                self._delete(old)
            while self.size_bytes() > self.retention.megabytes * 1e6 and (
                old := self._rows(ended.format("severity > 0, ended"), [float("inf")])
            ):
                self._delete(old)
            for id, expectation in self.expectations.all().items():
                if expectation.expires_at.timestamp() < now:
                    self.expectations.remove(id)

    def size_bytes(self) -> int:
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._rows(sql)[0][0])

    def _stage(self, event: Event) -> None:
        id = event.detection.id
        self._stage_detection(event.detection)
        self._rows("DELETE FROM unsaved_events WHERE id = ? AND type = 'updated'", [id])
        row = [event.number, id, event.type, event.at.timestamp(), _packed(event)]
        self._rows("REPLACE INTO unsaved_events VALUES (?, ?, ?, ?, ?)", row)
        if event.history:
            self._rows("REPLACE INTO unsaved_histories VALUES (?, ?)", [id, _packed(event.history)])

    def _stage_detection(self, detection: Detection) -> None:
        if late := self._late_actions.get(detection.id):
            actions = sorted({*detection.actions, *late.actions}, key=lambda action: action.at)
            seen = detection.acknowledged or any(a.action == "acknowledge" for a in late.actions)
            detection = detection.model_copy(
                update={"actions": tuple(actions), "acknowledged": seen}
            )
        row = [
            detection.id,
            _seconds(detection.detected_at),
            _seconds(detection.ended_at),
            SEVERITY_RANK[detection.severity],
            detection.kind,
            detection.direction,
            detection.acknowledged,
            f" {' '.join(detection.vectors)} ",
            *_bounds(detection.prefix),
            detection.model_dump_json(),
        ]
        self._rows(f"REPLACE INTO unsaved_detections VALUES ({', '.join('?' * len(row))})", row)

    def _save(self) -> None:
        try:
            with self.database.writing():
                pass
        except StateError:
            for table in STAGED:
                self._rows(
                    f"DELETE FROM unsaved_{table} WHERE rowid IN (SELECT rowid FROM unsaved_{table}"
                    f" ORDER BY rowid DESC LIMIT -1 OFFSET {MAX_UNSAVED_ROWS})"
                )

    def _delete(self, ids: Sequence[tuple[str]]) -> None:
        with self.database.writing():
            for id in ids:
                self._rows("DELETE FROM detections WHERE id = ?", id)
                self._rows("DELETE FROM histories WHERE id = ?", id)
                self._rows("DELETE FROM documents WHERE kind = 'actions' AND key = ?", id)
                # The newest event stays, so that numbering goes on from it after a restart.
                self._rows(f"DELETE FROM events WHERE id = ? AND number < ({NEWEST_EVENT})", id)


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _bounds(prefix: Network) -> tuple[bytes, bytes]:
    """The first and last address, as keys that sort within their family."""
    family = bytes([prefix.version])
    return family + prefix.network_address.packed, family + prefix.broadcast_address.packed


def _packed(value: Frozen) -> bytes:
    return zlib.compress(value.model_dump_json().encode(), 1)
