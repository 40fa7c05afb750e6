"""What the HTTP outputs share: a place in the event log that survives restarts, and a client."""

import hashlib
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import httpx

from prefixhunter.detect.detection import SEVERITY_RANK, Detection
from prefixhunter.model import Frozen
from prefixhunter.outputs.options import Receiver
from prefixhunter.outputs.worker import Undelivered, Worker
from prefixhunter.store.documents import Documents
from prefixhunter.store.errors import StateError
from prefixhunter.store.incidents import IncidentStore

logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs whole URLs, which hold secrets

TIMEOUT_SECONDS = 5.0
UNACCEPTABLE = (400, 413, 422)
"""Statuses that blame this one body, where others blame the receiver or the settings."""


class Unacceptable(Undelivered):
    """Sending the same body again is unlikely to help."""


class Position(Frozen):
    event: int


class Follower(Worker):
    """Every stored event after `position` is a pending notification."""

    def __init__(self, name: str, receiver: Receiver, store: IncidentStore) -> None:
        super().__init__(f"{name} {receiver.url}")
        self.receiver, self.store = receiver, store
        self.url = str(receiver.url.get_secret_value())
        self.key = hashlib.sha256(f"{name.split()[0]} {receiver.identity}".encode()).hexdigest()
        self.position = 0
        self._positions = _positions(store)

    def start(self) -> None:
        """A receiver that is new is told what happens from now on."""
        known = self._positions.get(self.key)
        self.position = min(known.event, self.store.last_event) if known else self.store.last_event
        self.keep_position()
        super().start()

    def stop(self, seconds: float) -> None:
        super().stop(seconds)
        if "client" in vars(self):
            self.client.close()

    def pending(self) -> int:
        return self.store.last_event - self.position

    def keep_position(self) -> None:
        """Write down that everything up to `position` has been dealt with."""
        if self._positions.get(self.key) != (position := Position(event=self.position)):
            with suppress(StateError):  # at worst, a restart repeats some
                self._positions.put(self.key, position)

    def wants(self, detection: Detection) -> bool:
        return SEVERITY_RANK[detection.severity] >= SEVERITY_RANK[self.receiver.min_severity]

    @cached_property
    def client(self) -> httpx.Client:
        return httpx.Client(timeout=TIMEOUT_SECONDS, headers={"User-Agent": "prefixhunter"})

    def _run(self) -> None:
        with suppress(Exception):  # the first request would meet it again, and report it
            _ = self.client  # loading certificates takes longer than the first alarm should wait
        super()._run()

    def request(self, method: str, url: str, **options: Any) -> httpx.Response:
        try:
            response = self.client.request(method, url, **options)
        except httpx.HTTPError as error:
            raise Undelivered(f"no answer ({str(error) or type(error).__name__})") from None
        if not response.is_success:
            kind = Unacceptable if response.status_code in UNACCEPTABLE else Undelivered
            raise kind(f"answered HTTP {response.status_code}")
        return response


def forget_all_but(followers: Iterable[Follower], store: IncidentStore) -> None:
    """A receiver that comes back after months must not be sent all that it missed."""
    positions = _positions(store)
    with suppress(StateError):
        for key in positions.all().keys() - {follower.key for follower in followers}:
            positions.remove(key)


def _positions(store: IncidentStore) -> Documents[Position]:
    return Documents(store.database, "position", Position)
