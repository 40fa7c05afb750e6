"""The live page's files. They hold no data, so they need no token."""

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

from prefixhunter.web.report import STATIC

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

router = APIRouter(include_in_schema=False)


@router.get("/")
def page() -> FileResponse:
    return static_file("index.html")


@router.get("/static/{name}")
def static_file(name: str) -> FileResponse:
    for path in STATIC.iterdir():
        if path.name == name and path.suffix in MEDIA_TYPES:
            return FileResponse(path, media_type=MEDIA_TYPES[path.suffix], headers=HEADERS)
    raise HTTPException(404, "the page has no such file")
