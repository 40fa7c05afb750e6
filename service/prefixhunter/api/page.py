"""The live page, and a detection as a page to keep."""

from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from prefixhunter.api.access import READ
from prefixhunter.api.backend import Backend
from prefixhunter.api.detections import find
from prefixhunter.api.models import errors
from prefixhunter.web import assets, report

MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def router(backend: Backend) -> APIRouter:
    routes = APIRouter()

    @routes.get("/", include_in_schema=False)
    def page() -> Response:
        return page_file("index.html")

    @routes.get("/static/{name}", include_in_schema=False)
    def page_file(name: str) -> Response:
        """The page's files hold no data, so they need no token."""
        try:
            text, media_type = assets.read(name), MEDIA_TYPES[PurePath(name).suffix]
        except KeyError:
            raise HTTPException(404, "the page has no such file") from None
        return Response(text, media_type=media_type, headers=HEADERS)

    @routes.get(
        "/v1/detections/{id}/report",
        tags=["detections"],
        dependencies=[READ],
        response_class=Response,
        responses={200: {"content": {"text/html": {}}}, **errors(404)},
    )
    async def detection_report(id: str) -> HTMLResponse:
        """The detection and its evidence as one HTML file, which needs no service to be read."""
        detection, history = await find(backend, id), await backend.history(id)
        title = f"Detection at {detection.prefix}"
        return HTMLResponse(report.render([detection], {id: history}, title=title))

    return routes
