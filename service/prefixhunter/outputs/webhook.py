"""Posts a detection when it opens, changes and ends: in order, at least once, and signed.

The headers and the signature are those of Standard Webhooks, so its libraries can verify them.
"""

import base64
import hmac
import secrets
import time
from contextlib import suppress
from pathlib import Path

from prefixhunter.detect.detection import Event
from prefixhunter.outputs.follower import Follower, Position, Unacceptable
from prefixhunter.outputs.options import WebhookSettings, signing_key
from prefixhunter.outputs.worker import Undelivered
from prefixhunter.store.documents import Documents
from prefixhunter.store.errors import StateError
from prefixhunter.store.folder import kept_secret
from prefixhunter.store.incidents import IncidentStore

RETRIED_AT_ONCE = 5


def generated_secret(folder: Path | None) -> str:
    fresh = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    return kept_secret(folder / "webhook-secret", fresh) if folder else fresh


class Webhook(Follower):
    def __init__(
        self, name: str, settings: WebhookSettings, store: IncidentStore, secret: str
    ) -> None:
        super().__init__(name, settings, store)
        self._key = signing_key(secret)
        self._saved = Documents(store.database, f"refused {self.key}", Position)
        self._refused: dict[str, Position] = {}
        """By detection, the event whose body the receiver would not take. It is set aside so as
        to hold up no other alarm, and retried until it or a later one of its detection is taken."""

    def start(self) -> None:
        self._refused = self._saved.all()
        super().start()

    def pending(self) -> int:
        return super().pending() + len(self._refused)

    def step(self) -> None:
        again = list(self._refused)[:RETRIED_AT_ONCE]
        while events := self.store.events_since(self.position, limit=20):
            for event in events:
                if wanted := event.type != "updated" and self.wants(event.detection):
                    self._offer(event.detection.id, event)
                self.position = event.number
                if wanted or event is events[-1]:
                    self.keep_position()
        for id in filter(self._refused.__contains__, again):
            kept = self.store.events_since(self._refused[id].event - 1, limit=1)
            self._offer(id, next((event for event in kept if event.detection.id == id), None))
        if self._refused:
            raise Undelivered("the receiver refuses a notification as a bad request")

    def _offer(self, id: str, event: Event | None) -> None:
        """Without an event, which retention has taken, there is nothing left to deliver."""
        with suppress(StateError):
            try:
                if event:
                    self._deliver(event)
            except Unacceptable:
                assert event
                known = self._refused.pop(id, None)
                self._refused[id] = Position(event=event.number)  # to the back of the line
                if known != self._refused[id]:
                    self._saved.put(id, self._refused[id])
            else:
                if self._refused.pop(id, None):
                    self._saved.remove(id)

    def _deliver(self, event: Event) -> None:
        id, now = f"{event.detection.id}_{event.number}", str(int(time.time()))
        body = event.detection.model_dump_json().encode()
        signature = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
        headers = {
            "Content-Type": "application/json",
            "Webhook-Id": id,
            "Webhook-Timestamp": now,
            "Webhook-Signature": "v1," + base64.b64encode(signature).decode(),
            "Prefixhunter-Event": event.type,
        }
        self.request("POST", self.url, content=body, headers=headers)
        self.delivered += 1
