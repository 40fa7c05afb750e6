"""What went wrong lately in one part of a node."""

import logging
import time
from types import TracebackType

from prefixhunter.runner import FAULT_SECONDS

log = logging.getLogger(__name__)


class Faults:
    """`with faults:` carries on after an error. A replay would only meet the same one again."""

    def __init__(self, part: str) -> None:
        self._part = part
        self._logged_at = self._until = -float("inf")
        self._latest = ""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        if isinstance(error, Exception):
            self.note("failed, and carries on: see the log", error=error)
        return isinstance(error, Exception)

    def note(
        self, what: str, seconds: float = 2 * FAULT_SECONDS, error: Exception | None = None
    ) -> None:
        """Count against health for so many seconds."""
        now = time.monotonic()
        self._latest, self._until = f"{self._part} {what}", now + seconds
        if now - self._logged_at > FAULT_SECONDS:
            self._logged_at = now
            log.warning("%s", self._latest, exc_info=error)

    def problems(self) -> list[str]:
        return [self._latest] if time.monotonic() < self._until else []
