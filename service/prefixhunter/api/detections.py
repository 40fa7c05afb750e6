"""Detections, open and past, and acknowledging them."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from prefixhunter.api.access import READ, Admin
from prefixhunter.api.backend import Backend
from prefixhunter.api.models import NO_REASON, Reason, errors
from prefixhunter.detect.detection import Detection, History
from prefixhunter.store.incidents import DetectionFilter, DetectionPage


async def find(backend: Backend, id: str) -> Detection:
    if detection := await backend.detection(id):
        return detection
    raise HTTPException(404, "there is no detection with this id")


def router(backend: Backend) -> APIRouter:
    routes = APIRouter(prefix="/v1/detections", tags=["detections"])
    missing = errors(404)

    @routes.get("", dependencies=[READ])
    async def detections(wanted: Annotated[DetectionFilter, Query()]) -> DetectionPage:
        """Newest first. For the next page, give `next` as `cursor`."""
        return await backend.detections(wanted)

    @routes.get("/{id}", dependencies=[READ], responses=missing)
    async def detection(id: str) -> Detection:
        return await find(backend, id)

    @routes.get("/{id}/history", dependencies=[READ], responses=missing)
    async def history(id: str) -> History:
        """Its traffic from the lead-in on, and a sample of its flows."""
        await find(backend, id)
        return await backend.history(id)

    @routes.post("/{id}/acknowledge", responses=errors(404, 507))
    async def acknowledge(id: str, caller: Admin, reason: Reason = NO_REASON) -> Detection:
        """Tell colleagues that someone is on it. The alarm stays open while its cause lasts."""
        await find(backend, id)
        await backend.act(id, reason.action("acknowledge", caller))
        return await find(backend, id)

    return routes
