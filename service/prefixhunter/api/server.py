"""uvicorn on a thread of its own, so that the main thread is left for signals."""

import asyncio
import socket
import ssl
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from prefixhunter.addresses import join_address, split_address
from prefixhunter.api.connections import LimitedProtocol

DRAIN_SECONDS = 5
"""For requests in flight at a stop. Docker kills after 10 s, and state is still to be saved."""
KEEP_ALIVE_SECONDS = 75
"""Longer than senders and proxies keep an idle connection, so that none is cut as it is reused."""


def tls_context(
    certificate: Path | None, key: Path | None, context: ssl.SSLContext | None = None
) -> ssl.SSLContext | None:
    """Load a certificate into a context, by default a new one."""
    if certificate is None:
        return None
    context = context or ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise ValueError(
            f"cannot use {certificate} with the key in {key or certificate}: {error.strerror}; "
            "both must be PEM, and the key without a passphrase"
        ) from None
    return context


def bind(address: str) -> socket.socket:
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise OSError(
            f"cannot listen on {address}: {cause}; choose another with --listen"
        ) from None


class _Server(uvicorn.Server):
    """Wakes once a second, for the Date header. uvicorn's ten cost as much as the idle engine."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._stopping: Future[None] = Future()

    async def main_loop(self) -> None:
        stopping = asyncio.wrap_future(self._stopping)
        while not await self.on_tick(0):
            await asyncio.wait([stopping], timeout=1)

    def stop(self) -> None:
        if not self.should_exit:
            self.should_exit = True
            self._stopping.set_result(None)


class HttpServer:
    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        *,
        max_connections: int,
        max_message_bytes: int,
    ) -> None:
        config = uvicorn.Config(
            app,
            http=LimitedProtocol,
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="on",
            limit_concurrency=max_connections + 1,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            ws_max_size=max_message_bytes,
            ws_per_message_deflate=False,  # it would inflate on the event loop
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )
        self._server = _Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="http", daemon=True
        )
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"{'https' if tls else 'http'}://{join_address(host, port)}"

    def start(self) -> None:
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise OSError("the HTTP server did not start: see the log")
            time.sleep(0.005)

    def stop(self) -> None:
        self._server.stop()
        self._thread.join()
