"""Ask/tell sessions, for collectors that do their own probing: what searches and hunts share."""

import secrets
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field

from prefixhunter.detect.detection import Detection
from prefixhunter.detect.settings import Direction
from prefixhunter.model import Frozen

MAX_SESSIONS = 32
"""Of each kind."""
MAX_VALUES = 10_000
Sample = Annotated[float, Field(ge=-1e100, le=1e100, allow_inf_nan=False)]
Name = Annotated[str, Field(min_length=1, max_length=200)]


class Refused(Exception):
    """A request that changed nothing, with the HTTP status that says why."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Opening(Frozen):
    collector: Name = "a collector"
    """Who is probing, for the summaries of detections."""
    direction: Direction = "in"
    idle_seconds: float = Field(600, ge=1, le=86_400)
    """The session expires after this long without a request."""
    seed: int | None = Field(None, ge=0)


class Samples(Frozen):
    step: int = Field(ge=0)
    """That of the state being answered, so that a retry is not counted twice."""
    values: tuple[Sample, ...] = Field(max_length=MAX_VALUES)


class SessionState(Frozen):
    id: str
    step: int
    detections: tuple[str, ...]
    """The ids of the latest 100."""


Answer = TypeVar("Answer", bound=Samples)


class Session(ABC, Generic[Answer]):
    def __init__(self, opening: Opening) -> None:
        self.id = secrets.token_hex(8)
        self.idle_seconds = opening.idle_seconds
        self.step = 0
        self.news: list[Detection] = []
        """Detections that are yet to be announced."""
        self._detections: deque[Detection] = deque(maxlen=100)
        self._last: Answer | None = None

    def tell(self, answer: Answer) -> None:
        if answer == self._last:
            return
        if answer.step != self.step:
            raise Refused(409, f"step {self.step} is due, not {answer.step}: read the session")
        self._learn(answer)
        self._last = answer
        self.step += 1

    def close(self) -> None:
        """End the detections that are open, since nobody is probing them any more."""
        ending = {"ended_at": datetime.now(UTC), "end_reason": "unmonitored"}
        self.news += [d.model_copy(update=ending) for d in self._detections if not d.ended_at]

    def _detect(self, **fields: Any) -> None:
        detection = Detection(id=f"{self.id}-{secrets.token_hex(4)}", **fields)
        self._detections.append(detection)
        self.news.append(detection)

    def _progress(self) -> dict[str, Any]:
        """The fields of SessionState."""
        return {"id": self.id, "step": self.step, "detections": [d.id for d in self._detections]}

    @abstractmethod
    def state(self) -> SessionState: ...

    @abstractmethod
    def _learn(self, answer: Answer) -> None:
        """Raises Refused before it changes anything."""


class Sessions:
    """The open sessions of one kind, and the detections that they have yet to announce."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.news: deque[Detection] = deque()
        self._clock = clock
        self._open: dict[str, Session[Any]] = {}
        self._deadlines: dict[str, float] = {}

    def add(self, session: Session[Any]) -> Session[Any]:
        if len(self._open) >= MAX_SESSIONS:
            raise Refused(429, f"{MAX_SESSIONS} sessions are open: close one, or let one expire")
        self._open[session.id] = session
        return self.get(session.id)

    def get(self, id: str) -> Session[Any]:
        """Any use puts off the session's expiry."""
        if id not in self._open:
            raise Refused(404, "there is no session with this id: it may have expired")
        self._deadlines[id] = self._clock() + self._open[id].idle_seconds
        return self._open[id]

    def tell(self, id: str, answer: Samples) -> Session[Any]:
        session = self.get(id)
        session.tell(answer)
        self._collect(session)
        return session

    def close(self, id: str) -> None:
        session = self.get(id)
        del self._open[id], self._deadlines[id]
        session.close()
        self._collect(session)

    def expire(self, *, everything: bool = False) -> None:
        now = self._clock()
        for id in [id for id, due in self._deadlines.items() if everything or due <= now]:
            self.close(id)

    def _collect(self, session: Session[Any]) -> None:
        self.news += session.news
        session.news.clear()
