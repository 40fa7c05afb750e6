"""The thread behind each output: it sleeps until there is work, and retries what fails."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from prefixhunter.model import Frozen
from prefixhunter.store.errors import StateError

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.25, 15.0


class OutputHealth(Frozen):
    name: str
    problem: str | None = None
    """Why the last attempt failed, until one succeeds."""
    delivered: int = 0
    failures: int = 0
    pending: int = 0


class Undelivered(Exception):
    """The other side did not take something. The message holds no secret."""


class Worker(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.delivered = self.failures = 0
        self.problem: str | None = None
        self.permitted: Callable[[], bool] = lambda: True
        """False once another node of a cluster may have taken over."""
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @abstractmethod
    def step(self) -> float | None:
        """Do what is due, and say in how many seconds more will be. None waits for `wake`."""

    @abstractmethod
    def pending(self) -> int:
        """How much is waiting."""

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, seconds: float) -> None:
        """Allow one last step this long. What it leaves undone is on disk for the next start."""
        self._stopping.set()
        self._woken.set()
        if self._thread.is_alive():
            self._thread.join(seconds)

    def health(self) -> OutputHealth:
        return OutputHealth(
            name=self.name,
            problem=self.problem,
            delivered=self.delivered,
            failures=self.failures,
            pending=self.pending(),
        )

    def _run(self) -> None:
        retry, last = FIRST_RETRY_SECONDS, False
        while not last:
            self._woken.clear()
            last = self._stopping.is_set()
            try:
                wait = self.step() if self.permitted() else None
            except Exception as error:
                self._failed(error)
                wait, retry = retry, min(2 * retry, LAST_RETRY_SECONDS)
            else:
                if self.problem:
                    log.info("%s works again", self.name)
                self.problem, retry = None, FIRST_RETRY_SECONDS
            if not self._stopping.is_set():
                self._woken.wait(wait)

    def _failed(self, error: Exception) -> None:
        foreseen = isinstance(error, Undelivered | StateError)
        problem = str(error) if foreseen else type(error).__name__
        if problem != self.problem:
            log.warning("%s: %s; will retry", self.name, problem, exc_info=not foreseen)
        self.problem = problem
        self.failures += 1
