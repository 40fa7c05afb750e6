"""A client of POST /v1/flows that outlasts a busy or restarting service."""

import logging
import time
from typing import Any

import httpx

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 5.0
TIMEOUT = httpx.Timeout(120, connect=5)  # long, since a body that is sent again may count twice


class Sender:
    """`patience_seconds` is how long a service may be unreachable; a busy one is waited for."""

    def __init__(self, url: str, token: str | None = None, patience_seconds: float = 30) -> None:
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise ValueError("the service's URL must be like http://127.0.0.1:8080")
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("the token has characters that no token has")
        self._url = base.copy_with(
            path=base.path.rstrip("/").removesuffix("/v1/flows") + "/v1/flows"
        )
        self._name = f"{base.scheme}://{base.netloc.decode()}"  # without any password
        self._patience = patience_seconds
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._client = httpx.Client(headers=headers, timeout=TIMEOUT)

    def post(self, body: bytes) -> dict[str, Any]:
        """The service's receipt, which has a `status` if it refused the body.

        Raises OSError if the service stays unreachable, or will take nothing from this sender.
        """
        pause, heard_at, warned = FIRST_PAUSE_SECONDS, time.monotonic(), False
        while True:
            try:
                response = self._client.post(self._url, content=body)
            except httpx.TransportError as error:
                trouble = f"cannot reach {self._name}: {error or type(error).__name__}"
            else:
                status = response.status_code
                if status not in (408, 429) and status < 500:
                    return self._receipt(response)
                trouble = f"{self._name} answered {status} {response.reason_phrase}"
                if status == 429:
                    heard_at, asked = time.monotonic(), response.headers.get("Retry-After", "")
                    pause = min(int(asked), 60) if asked.isdecimal() else pause
            if time.monotonic() - heard_at > self._patience:
                raise ConnectionError(trouble)
            if not warned:
                log.warning("%s; trying again", trouble)
            time.sleep(pause)
            pause, warned = min(2 * pause + 0.01, LONGEST_PAUSE_SECONDS), True

    def close(self) -> None:
        self._client.close()

    def _receipt(self, response: httpx.Response) -> dict[str, Any]:
        status = response.status_code
        if status in (401, 403):
            raise PermissionError(
                f"{self._name} answered {status}: give its ingest token with --token-file "
                "or PREFIXHUNTER_TOKEN"
            )
        if status == 413:  # perhaps from a proxy, in its own words
            return {
                "accepted": 0,
                "rejected": 0,
                "errors": ["the body is too large"],
                "status": 413,
            }
        try:
            receipt = dict(response.json())
        except (ValueError, TypeError):
            receipt = {}
        if "accepted" not in receipt:
            raise ConnectionError(f"{self._name} answered {status}, and not as prefixhunter does")
        return receipt
