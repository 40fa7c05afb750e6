"""The limits on a connection that uvicorn leaves out, and that apply before any token is seen."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 << 10
STALLED_SECONDS = 150.0
"""Longer than a body may take, and than a connection is kept alive."""


class LimitedProtocol(HttpToolsProtocol):
    _head_bytes: int | None = None
    """Of the request line and headers being read, not counting their first packet."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES:
            self._refuse("431 Request Header Fields Too Large")

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def handle_websocket_upgrade(self) -> None:
        self._timer.cancel()
        if self.limit_concurrency and len(self.connections) >= self.limit_concurrency:
            self._refuse("503 Service Unavailable")
        else:
            super().handle_websocket_upgrade()

    def _watch(self) -> None:
        """Drop the connection if it is still at the same request, or at none, after a while."""
        request = self.cycle
        self._timer = self.loop.call_later(
            STALLED_SECONDS,
            lambda: self.transport.abort() if self.cycle is request else self._watch(),
        )

    def _refuse(self, status: str) -> None:
        self.transport.write(f"HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n".encode())
        self.transport.close()
