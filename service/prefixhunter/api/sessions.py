"""/v1/searches and /v1/hunts: the same conversation by REST or over a WebSocket."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, cast

from fastapi import APIRouter, FastAPI, HTTPException, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from prefixhunter.api.access import INGEST
from prefixhunter.api.backend import Backend
from prefixhunter.api.models import errors
from prefixhunter.detect.sessions import Opening, Refused, Samples, Session, Sessions, SessionState
from prefixhunter.detect.sessions_hunt import (
    HuntOpening,
    HuntReport,
    HuntSamples,
    HuntSession,
    HuntState,
)
from prefixhunter.detect.sessions_search import SearchOpening, SearchSession, SearchState
from prefixhunter.runner import Overloaded
from prefixhunter.store.errors import StateError

SWEEP_SECONDS = 1
MAX_MESSAGE_BYTES = 1 << 20


def router(backend: Backend) -> APIRouter:
    hunts = Sessions()
    routes = APIRouter(prefix="/v1", dependencies=[INGEST], tags=["sessions"])
    routes.include_router(
        _routes(backend, "searches", Sessions(), SearchSession, SearchOpening, Samples, SearchState)
    )
    routes.include_router(
        _routes(backend, "hunts", hunts, HuntSession, HuntOpening, HuntSamples, HuntState)
    )

    @routes.get("/hunts/{id}/sources", responses=errors(404))
    async def hunt_sources(id: str) -> HuntReport:
        """The tail index and expected peak of the sources that the hunt favours."""
        with _as_http():
            return cast(HuntSession, hunts.get(id)).report()

    return routes


def _routes(
    backend: Backend,
    name: str,
    sessions: Sessions,
    start: Callable[[Any], Session[Any]],
    opening_type: type[Opening],
    answer_type: type[Samples],
    state_type: type[SessionState],
) -> APIRouter:
    in_order = asyncio.Lock()

    async def announce() -> None:
        """What the detector cannot take now waits for the next sweep."""
        async with in_order:
            with suppress(Overloaded, StateError):
                while sessions.news:
                    await backend.report(sessions.news[0])
                    sessions.news.popleft()

    async def tell(id: str, answer: Samples) -> SessionState:
        state = sessions.tell(id, answer).state()
        await announce()
        return state

    async def sweep() -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            sessions.expire()
            await announce()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(sweep())
        yield
        sweeper.cancel()
        sessions.expire(everything=True)
        await announce()

    routes = APIRouter(prefix=f"/{name}", lifespan=lifespan)
    answers: dict[str, Any] = {"response_model": state_type}

    @routes.post("", status_code=201, name=f"open_{name}", responses=errors(429), **answers)
    async def open_session(opening: opening_type) -> SessionState:  # type: ignore[valid-type]
        """Open a session. Its state says what to probe first."""
        with _as_http():
            return sessions.add(start(opening)).state()

    @routes.get("/{id}", name=f"read_{name}", responses=errors(404), **answers)
    async def read(id: str) -> SessionState:
        """The state of a session. Reading it puts off its expiry."""
        with _as_http():
            return sessions.get(id).state()

    @routes.post("/{id}/samples", name=f"tell_{name}", responses=errors(404, 409), **answers)
    async def post_samples(id: str, answer: answer_type) -> SessionState:  # type: ignore[valid-type]
        """Answer the probe that is due. To repeat the last post changes nothing."""
        with _as_http():
            return await tell(id, answer)

    @routes.delete("/{id}", status_code=204, name=f"close_{name}", responses=errors(404))
    async def close(id: str) -> None:
        """Close a session, and end its open detections."""
        with _as_http():
            sessions.close(id)
        await announce()

    async def reply(id: str | None, text: str | bytes) -> SessionState:
        if len(text) > MAX_MESSAGE_BYTES:
            raise Refused(413, f"a message is at most {MAX_MESSAGE_BYTES:,} bytes")
        try:
            if id is None:
                return sessions.add(start(opening_type.model_validate_json(text))).state()
            return await tell(id, answer_type.model_validate_json(text))
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(str(part)[:60] for part in ("message", *fault["loc"]))
            raise Refused(422, f"{where}: {fault['msg']}") from None

    @routes.websocket("")
    async def converse(socket: WebSocket, id: str | None = None) -> None:
        """The first message opens a session, unless `id` resumes one; the rest are samples."""
        await socket.accept()
        with suppress(WebSocketDisconnect):
            while (message := await socket.receive())["type"] == "websocket.receive":
                try:
                    state = await reply(id, message.get("text") or message.get("bytes") or "")
                except Refused as refusal:
                    await socket.send_json({"status": refusal.status, "detail": str(refusal)})
                else:
                    id = state.id
                    await socket.send_text(state.model_dump_json())

    return routes


@contextmanager
def _as_http() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        wait = {"Retry-After": "10"} if refusal.status == 429 else None
        raise HTTPException(refusal.status, str(refusal), wait) from None
