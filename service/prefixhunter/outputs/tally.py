"""Logs each change of an alarm, and counts how many detections have reached each severity."""

import logging
from collections.abc import Iterable
from typing import get_args

from prefixhunter.detect.detection import SEVERITY_RANK, Detection, Event, Kind, Severity

log = logging.getLogger(__name__)


class Tally:
    def __init__(self, still_open: Iterable[Detection]) -> None:
        self._counted = {detection.id: detection.severity for detection in still_open}
        self.reached: dict[Kind, dict[Severity, int]] = {
            kind: dict.fromkeys(SEVERITY_RANK, 0) for kind in get_args(Kind)
        }

    def count(self, events: Iterable[Event]) -> None:
        for event in events:
            detection = event.detection
            if self._counted.get(detection.id) != detection.severity:
                self._counted[detection.id] = detection.severity
                self.reached[detection.kind][detection.severity] += 1
            if event.type == "ended":
                del self._counted[detection.id]
            if detection.is_alarm and event.type != "updated":
                words = (detection.severity, detection.id, event.type, detection.summary)
                log.info("%s alarm %s %s: %s", *words)
