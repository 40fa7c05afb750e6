"""Telling the detector what is normal: expectations, and relearning a prefix."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import AwareDatetime, Field

from prefixhunter.api.access import READ, Admin, Caller
from prefixhunter.api.backend import Backend, Entry
from prefixhunter.api.detections import find
from prefixhunter.api.models import NO_REASON, Reason, errors
from prefixhunter.detect.detection import Detection
from prefixhunter.detect.expectations import Expectation
from prefixhunter.detect.settings import Direction, Rate
from prefixhunter.flows.vectors import REFLECTORS, VECTOR_INDEX, vector_of
from prefixhunter.model import Frozen, Network

MAX_EXPECTATIONS = 1000
USUAL_LIFE = timedelta(days=30)
HEADROOM = 2.0
"""A false alarm's like is expected up to this many times its rates: a real flood still pages."""
VECTOR_NAMES = [*VECTOR_INDEX, *(f"{service}_reflection" for service in REFLECTORS.values())]


class Relearning(Reason):
    prefix: Network = Field(examples=["198.18.4.0/24"])


class Declaration(Relearning):
    direction: Direction | None = None
    """By default, both."""
    vector: str | None = Field(None, pattern=f"^({'|'.join(VECTOR_NAMES)})$", examples=["quic"])
    """By default every vector, and drops and changes of shape too."""
    max_bits_per_second: Rate | None = Field(None, examples=[5e9])
    max_packets_per_second: Rate | None = None
    expires_at: AwareDatetime = Field(examples=["2035-01-01T06:00:00Z"])


class FalseAlarm(Reason):
    expires_at: AwareDatetime | None = None
    """By default, in 30 days."""


class ExpectationList(Frozen):
    expectations: tuple[Expectation, ...]


class Journal(Frozen):
    actions: tuple[Entry, ...]


def _terms(detection: Detection) -> dict[str, Any]:
    """The narrowest expectation that covers a detection."""
    rows = {vector_of(name).name for name in detection.vectors}
    shared = set(detection.vectors) if len(detection.vectors) == 1 else rows
    observed, expected = detection.observed, detection.expected
    bits = max(observed.bits_per_second, expected.bits_per_second)
    packets = max(observed.packets_per_second, expected.packets_per_second)
    return {
        "prefix": detection.prefix,
        "direction": detection.direction,
        "vector": shared.pop() if len(shared) == 1 else None,
        "max_bits_per_second": HEADROOM * bits or None,
        "max_packets_per_second": HEADROOM * packets or None,
    }


def router(backend: Backend) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["expectations"])

    def now() -> datetime:
        return backend.view().clock or datetime.now(UTC)

    async def in_force() -> tuple[Expectation, ...]:
        return tuple(e for e in await backend.expectations() if e.expires_at > now())

    async def require_monitored(prefix: Network) -> None:
        if not any(prefix.overlaps(own.prefix) for own in await backend.monitored()):
            raise HTTPException(409, f"{prefix} is outside the monitored prefixes")

    async def declared(caller: Caller, reason: Reason, **terms: Any) -> Expectation:
        action = reason.action("declare", caller)
        expectation = Expectation(id=secrets.token_hex(6), who=action.who, why=action.why, **terms)
        await require_monitored(expectation.prefix)
        if expectation.expires_at <= now():
            raise HTTPException(409, f"expires_at has passed: the clock is at {now():%FT%TZ}")
        if len(await in_force()) >= MAX_EXPECTATIONS:
            raise HTTPException(409, f"there are {MAX_EXPECTATIONS} already: revoke some")
        await backend.declare(expectation, action)
        return expectation

    @routes.get("/expectations", dependencies=[READ])
    async def expectations() -> ExpectationList:
        """Those that have not expired."""
        return ExpectationList(expectations=await in_force())

    @routes.post("/expectations", status_code=201, responses=errors(409, 507))
    async def declare(body: Declaration, caller: Admin) -> Expectation:
        """Until it expires, a change that it covers stays at severity `info`."""
        return await declared(caller, body, **body.model_dump(exclude={"who", "why"}))

    @routes.post("/detections/{id}/expect", status_code=201, responses=errors(404, 409, 507))
    async def expect(id: str, caller: Admin, body: FalseAlarm | None = None) -> Expectation:
        """Mark a false alarm: expect its prefix, direction and vector, up to twice its rates."""
        detection, body = await find(backend, id), body or FalseAlarm(expires_at=None)
        until = body.expires_at or now() + USUAL_LIFE
        expectation = await declared(caller, body, expires_at=until, **_terms(detection))
        await backend.act(id, body.action("expect", caller))
        return expectation

    @routes.delete("/expectations/{id}", status_code=204, responses=errors(404, 507))
    async def revoke(
        id: str, caller: Admin, reason: Annotated[Reason, Query()] = NO_REASON
    ) -> None:
        if not await backend.revoke(id, reason.action("revoke", caller)):
            raise HTTPException(404, "there is no expectation with this id")

    @routes.post("/relearn", status_code=204, responses=errors(409, 507))
    async def relearn(body: Relearning, caller: Admin) -> None:
        """Forget what was learnt about a prefix, and take its present traffic as normal."""
        await require_monitored(body.prefix)
        await backend.relearn(body.prefix, body.action("relearn", caller))

    @routes.get("/actions", dependencies=[READ])
    async def actions() -> Journal:
        """Who declared, revoked and relearnt what, and why: the latest 1,000, newest first."""
        return Journal(actions=await backend.journal())

    return routes
