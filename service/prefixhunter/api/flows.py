"""POST and WebSocket /v1/flows."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect
from pydantic import Field
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from prefixhunter.api.access import INGEST
from prefixhunter.api.backend import Backend
from prefixhunter.api.models import MEANINGS
from prefixhunter.flows.batch import FlowBatch, InputTooLarge, Parsed, UnreadableInput
from prefixhunter.model import Frozen
from prefixhunter.runner import Overloaded

PATH = "/v1/flows"
INLINE_BYTES = 2048
"""Plain JSON up to this size is parsed sooner than it could be handed to a thread."""
BODIES_IN_MEMORY = 4
"""All bodies being read or parsed may together be this many times the largest one."""
BODY_SECONDS = 120
"""For a body to arrive, so that a stalled sender cannot keep its share of that memory."""

EXAMPLE = {
    "src_addr": "192.0.2.9", "dst_addr": "198.18.4.7", "proto": "udp", "src_port": 123,
    "dst_port": 40000, "packets": 12, "bytes": 5616, "sampling_rate": 1000,
}  # fmt: skip
BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"type": ["array", "object"]}, "example": [EXAMPLE]},
        "text/csv": {"schema": {"type": "string"}, "example": "dst_addr,packets\n198.18.4.7,12\n"},
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    },
}

Answer = tuple[int, dict[str, Any]]


class Receipt(Frozen):
    accepted: int = Field(examples=[9999])
    rejected: int = Field(examples=[1])
    errors: list[str] = Field(examples=[['line 12: dst_addr "10.0.0.300" is not an address']])
    """The first few causes."""


class Refusal(Receipt):
    detail: str
    status: int


def _refusal(status: int, cause: str, rejected: int = 0) -> Answer:
    receipt = {"accepted": 0, "rejected": rejected, "errors": [cause]}
    return status, {**receipt, "detail": cause, "status": status}


class Intake:
    """Turns bodies into records for the backend, within a bound on memory."""

    def __init__(
        self,
        backend: Backend,
        parse: Callable[[bytes], Parsed],
        *,
        max_body_bytes: int,
        name_senders: bool,
    ) -> None:
        """With `name_senders`, records that name no exporter take the sender's address."""
        self._backend = backend
        self.parse = parse
        self._max_bytes = max_body_bytes
        self._name_senders = name_senders
        self._parsers = ThreadPoolExecutor(2, "parser")
        self._held_bytes = 0

    async def post(self, request: Request) -> Response:
        """Send flow records.

        The format is told from the content, whatever the Content-Type: JSON (object, array or
        lines), CSV, Parquet or Arrow, compressed or not, in native columns or a known collector's.
        Good rows are kept and bad ones are counted, with the first few causes.
        """
        try:
            status, answer = await self._take(await self._read(request), request.scope)
        except InputTooLarge as error:
            status, answer = _refusal(413, str(error))
        except Overloaded as error:
            status, answer = _refusal(429, f"{error}: send this again")
        except (ClientDisconnect, TimeoutError):
            status, answer = _refusal(400, f"the body did not arrive within {BODY_SECONDS} s")
        headers = {"Retry-After": "1"} if status == 429 else None
        return Response(orjson.dumps(answer), status, headers, "application/json")

    async def stream(self, socket: WebSocket) -> None:
        try:
            await socket.accept()
            while (message := await socket.receive())["type"] == "websocket.receive":
                body = message.get("bytes") or (message.get("text") or "").encode()
                _, answer = await self._take(body, socket.scope)
                await socket.send_text(orjson.dumps(answer).decode())
        except WebSocketDisconnect:
            pass

    async def _read(self, request: Request) -> bytes:
        declared = int(request.headers.get("content-length", 0))
        if 0 < declared <= INLINE_BYTES:
            return await request.body()
        self._check(declared)
        chunks: list[bytes] = []
        size = 0
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._held_bytes += len(chunk)
                    self._check(size)
        finally:
            self._held_bytes -= size
        return b"".join(chunks)

    def _check(self, size: int) -> None:
        if size > self._max_bytes:
            raise InputTooLarge(f"the body is above {self._max_bytes:,} bytes: send it in parts")
        if self._held_bytes > BODIES_IN_MEMORY * self._max_bytes:
            raise Overloaded("too many bodies are waiting")

    async def _parsed(self, body: bytes) -> Parsed:
        # Anything else may be compressed, and far larger than it looks.
        if len(body) <= INLINE_BYTES and body.startswith((b"{", b"[")):
            return self.parse(body)
        self._held_bytes += len(body)
        try:
            self._check(len(body))
            return await asyncio.wrap_future(self._parsers.submit(self.parse, body))
        finally:
            self._held_bytes -= len(body)

    async def _take(self, body: bytes, scope: Scope) -> Answer:
        try:
            try:
                parsed = await self._parsed(body)
            except UnreadableInput as error:
                await self._backend.accept(Parsed(FlowBatch.blank(0), error.rejected))
                status = 413 if isinstance(error, InputTooLarge) else 400
                return _refusal(status, str(error), error.rejected)
            if len(parsed.batch):
                parsed = replace(parsed, batch=self._stamped(parsed.batch, scope))
            await self._backend.accept(parsed)
        except Overloaded as error:
            return _refusal(429, f"{error}: send this again")
        accepted, rejected = len(parsed.batch), parsed.rejected
        return 200, {"accepted": accepted, "rejected": rejected, "errors": parsed.errors}

    def _stamped(self, batch: FlowBatch, scope: Scope) -> FlowBatch:
        """Each sender has its own clock and its own silences, so each must be an exporter."""
        if scope["caller"].authenticated:
            batch.rows["trusted"] = True
        if not (self._name_senders and scope.get("client")):
            return batch
        return FlowBatch(batch.rows, tuple(name or scope["client"][0] for name in batch.exporters))


class Shortcut:
    """ASGI middleware that skips FastAPI's routing, which costs more than reading one record."""

    def __init__(self, app: ASGIApp, intake: Intake) -> None:
        self.app = app
        self.intake = intake

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        posts_flows = scope.get("method") == "POST" and scope["path"] == PATH
        if posts_flows and "ingest" in scope["caller"].roles:
            response = await self.intake.post(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await self.app(scope, receive, send)


def router(intake: Intake) -> APIRouter:
    routes = APIRouter(tags=["flows"], dependencies=[INGEST])
    routes.post(
        PATH,
        name="send_flows",
        response_model=Receipt,
        responses={s: {"model": Refusal, "description": MEANINGS[s]} for s in (400, 413, 429)},
        openapi_extra={"requestBody": BODY},
    )(intake.post)
    routes.websocket(PATH)(intake.stream)
    return routes
