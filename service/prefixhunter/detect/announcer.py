"""Numbers the events, and remembers which detections are open."""

from typing import Literal

from prefixhunter.detect.detection import SEVERITY_RANK, Detection, Event, History
from prefixhunter.model import moment

EventType = Literal["opened", "changed", "updated", "ended"]


class Announcer:
    def __init__(self) -> None:
        self.number = 0
        self.open: dict[str, Detection] = {}
        self._events: list[Event] = []

    def type_of(self, detection: Detection) -> EventType:
        """What a detection's new state is, to someone who knows its last."""
        before = self.open.get(detection.id)
        if detection.ended_at or before is None:
            return "ended" if detection.ended_at else "opened"
        news = ("prefix", "kind", "severity", "name", "actions")
        same = all(getattr(before, field) == getattr(detection, field) for field in news)
        return "updated" if same and set(before.vectors) == set(detection.vectors) else "changed"

    def announce(self, detection: Detection, now: float, history: History | None = None) -> None:
        self.number += 1
        type = self.type_of(detection)
        self._events.append(
            Event(
                number=self.number, type=type, at=moment(now), detection=detection, history=history
            )
        )
        if detection.ended_at:
            self.open.pop(detection.id, None)
        else:
            self.open[detection.id] = detection

    def drain(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def gravest_first(self) -> tuple[Detection, ...]:
        def gravity(d: Detection) -> tuple[int, float, float]:
            packets = abs(d.observed.packets_per_second - d.expected.packets_per_second)
            bits = abs(d.observed.bits_per_second - d.expected.bits_per_second)
            return SEVERITY_RANK[d.severity], packets + bits / 8000, d.detected_at.timestamp()

        return tuple(sorted(self.open.values(), key=gravity, reverse=True))
