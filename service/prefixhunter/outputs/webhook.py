"""Posts a detection when it opens, changes and ends: in order, at least once, and signed.

The headers and the signature are those of Standard Webhooks, so its libraries can verify them.
"""

import base64
import hmac
import logging
import secrets
import time
from pathlib import Path

from prefixhunter.detect.detection import Event
from prefixhunter.outputs.follower import Follower, Unacceptable
from prefixhunter.outputs.options import WebhookSettings, signing_key
from prefixhunter.store.folder import kept_secret
from prefixhunter.store.incidents import IncidentStore

log = logging.getLogger(__name__)

MAX_REFUSALS = 6
"""After this many an unacceptable event is skipped, or it would hold up all that follow."""


def generated_secret(folder: Path | None) -> str:
    fresh = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    return kept_secret(folder / "webhook-secret", fresh) if folder else fresh


class Webhook(Follower):
    def __init__(
        self, name: str, settings: WebhookSettings, store: IncidentStore, secret: str
    ) -> None:
        super().__init__(name, settings, store)
        self._key = signing_key(secret)
        self._refusals = 0

    def step(self) -> None:
        while events := self.store.events_since(self.position, limit=20):
            for event in events:
                if event.type != "updated" and self.wants(event.detection):
                    self._deliver(event)
                    self.advance(event.number)
                self.position = event.number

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
        try:
            self.request("POST", self.url, content=body, headers=headers)
            self.delivered += 1
        except Unacceptable as error:
            self._refusals += 1
            if self._refusals < MAX_REFUSALS:
                raise
            log.error("%s: %s to event %s every time; skipping it", self.name, error, id)
        self._refusals = 0
