"""WebSocket /v1/events. Each reader keeps its own place, so a slow one holds up no other."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect

from prefixhunter.api.access import READ
from prefixhunter.api.backend import Backend
from prefixhunter.detect.detection import SEVERITY_RANK, Severity


def router(backend: Backend) -> APIRouter:
    routes = APIRouter()

    async def forward(socket: WebSocket, last: int, least: int) -> None:
        while True:
            for event in await backend.events_after(last):
                last = event.number
                if SEVERITY_RANK[event.detection.severity] >= least:
                    await socket.send_text(event.model_dump_json())
            await asyncio.sleep(0)  # a reader that catches up must not monopolise the loop

    @routes.websocket("/v1/events", dependencies=[READ])
    async def events(
        socket: WebSocket,
        after: Annotated[int | None, Query(ge=0)] = None,
        min_severity: Severity = "info",
    ) -> None:
        newest = backend.view().last_event
        # A place beyond the newest event was kept from another state folder.
        last = newest if after is None else min(after, newest)
        await socket.accept()
        try:
            async with asyncio.TaskGroup() as tasks:
                sender = tasks.create_task(forward(socket, last, SEVERITY_RANK[min_severity]))
                while (await socket.receive())["type"] == "websocket.receive":
                    pass
                sender.cancel()
        except* WebSocketDisconnect:
            pass

    return routes
