"""The HTTP API: every router, the errors that they share, and the schema."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp, Receive, Scope, Send

from prefixhunter.api import detections, events, expectations, flows, health, page, traffic
from prefixhunter.api.access import Gate, Policy
from prefixhunter.api.backend import Backend
from prefixhunter.api.examples import EXAMPLES
from prefixhunter.api.models import errors
from prefixhunter.runner import Overloaded
from prefixhunter.store.errors import StateError

MAX_BODY_BYTES = 1 << 20
"""Of everything but flows."""
FORM = (b"content-type", b"application/x-www-form-urlencoded")

DESCRIPTION = """
Flows in, the anomalous prefix out.

Three kinds of WebSocket are not listed below. `/v1/flows` takes a batch a message and answers each
as POST does. `/v1/events?after=N` gives detections as they open, change and end. Sessions of
`/v1/searches` and `/v1/hunts` have one each.
"""


def create_app(
    backend: Backend, intake: flows.Intake, policy: Policy, routers: Iterable[APIRouter] = ()
) -> Gate:
    app = FastAPIOffline(
        title="prefixhunter",
        version=version("prefixhunter"),
        description=DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # which would call a third party
        max_body_size=MAX_BODY_BYTES,
        strict_content_type=False,  # the Gate keeps other pages out
        separate_input_output_schemas=False,
        responses=errors(400, 401, 403, 413, 422, 503),
        exception_handlers={
            RequestValidationError: _invalid,
            Overloaded: _unavailable,
            StateError: _unwritable,
        },
    )
    own = [part.router(backend) for part in (traffic, detections, events, expectations, health)]
    for router in (flows.router(intake), *own, *routers, page.router(backend)):
        app.include_router(router)
    _add_examples(app)
    return Gate(flows.Shortcut(_forms_as_json(app), intake), policy)


def _forms_as_json(app: ASGIApp) -> ASGIApp:
    """`curl -d` calls its body a form, and no route takes one."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        if FORM in scope.get("headers", ()):
            scope["headers"] = [header for header in scope["headers"] if header != FORM]
        await app(scope, receive, send)

    return call


def _add_examples(app: FastAPI) -> None:
    generate = app.openapi

    @cache
    def with_examples() -> dict[str, Any]:
        schema = generate()
        for example in EXAMPLES:
            model = schema["components"]["schemas"][type(example).__name__]
            model["examples"] = [example.model_dump(mode="json")]
        return schema

    app.openapi = with_examples  # type: ignore[method-assign]


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    """One sentence, like every other refusal, and no echo of the input."""
    causes: dict[str, str] = {}
    for fault in error.errors()[:10]:
        where = ".".join(str(part)[:60] for part in fault["loc"] if "[" not in str(part))
        prefix = fault["type"].endswith("_network")
        causes.setdefault(where, "not a prefix with its host bits 0" if prefix else fault["msg"])
    detail = "; ".join(f"{where}: {cause}" for where, cause in causes.items())
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, 422)


async def _unavailable(_: Request, error: Overloaded) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})


async def _unwritable(_: Request, error: StateError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 507)
