"""Who may call what: tokens by role, and the checks that keep other web pages out."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, get_args
from urllib.parse import unquote

from fastapi import Depends, HTTPException
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from prefixhunter.addresses import is_loopback

Role = Literal["ingest", "read", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)

SUBPROTOCOL, TOKEN_SUBPROTOCOL = "prefixhunter", "token."
"""A browser cannot set a header on a WebSocket, and URLs end up in logs: it offers these."""


@dataclass(frozen=True, slots=True)
class Caller:
    """What a request has shown about itself."""

    roles: tuple[Role, ...] = ()
    authenticated: bool = False

    def name(self, claimed: str | None) -> str:
        """Whom to record for an action. Tokens are shared, so a name is the caller's own word."""
        return claimed or ("admin" if self.authenticated else "local")


@dataclass(frozen=True, slots=True)
class Policy:
    """With no tokens, any program on this machine may do anything."""

    tokens: Mapping[Role, str]
    public_origin: str | None = None

    def caller(self, token: str) -> Caller:
        if not self.tokens:
            return Caller(ROLES)
        shown = token.encode()
        own = [r for r, t in self.tokens.items() if secrets.compare_digest(t.encode(), shown)]
        return Caller(ROLES if "admin" in own else tuple(own), authenticated=bool(own))

    def objection(self, host: str, origin: str | None) -> str | None:
        """Why a request looks like the work of somebody else's web page, if it does."""
        # A page can point its own DNS name at 127.0.0.1, but it cannot know a token.
        if not self.tokens and not is_loopback(host):
            return "without tokens the Host must be localhost: set tokens to use another name"
        if origin not in (None, f"http://{host}", f"https://{host}", self.public_origin):
            return "requests from other web pages are refused: behind a proxy, set public_url"
        return None


class Gate:
    """ASGI middleware that turns away foreign pages and tells each route who is calling."""

    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self.app = app
        self.policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        headers = dict(scope["headers"])
        origin = headers[b"origin"].decode("latin-1") if b"origin" in headers else None
        host = headers.get(b"host", b"localhost").decode("latin-1")
        if objection := self.policy.objection(host, origin):
            return await JSONResponse({"detail": objection}, 403)(scope, receive, send)

        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        offered = scope.get("subprotocols", ())
        for subprotocol in offered:
            if subprotocol.startswith(TOKEN_SUBPROTOCOL):
                token = unquote(subprotocol.removeprefix(TOKEN_SUBPROTOCOL))
        scope["caller"] = self.policy.caller(token)
        await self.app(scope, receive, _agreeing(send) if SUBPROTOCOL in offered else send)
        return None


def _agreeing(send: Send) -> Send:
    """A browser drops a WebSocket unless one of the subprotocols that it offered is chosen."""

    async def agree(message: Message) -> None:
        if message["type"] == "websocket.accept":
            message = {**message, "subprotocol": SUBPROTOCOL}
        await send(message)

    return agree


def require(role: Role, scope: Scope) -> Caller:
    """The caller, if it has the role."""
    caller: Caller = scope["caller"]
    if role in caller.roles:
        return caller
    if caller.authenticated:
        raise HTTPException(403, f"this needs the {role} token")
    raise HTTPException(
        401, f"send the {role} token as Authorization: Bearer", {"WWW-Authenticate": "Bearer"}
    )


class Needs(HTTPBearer):
    """A dependency for HTTP and WebSocket routes alike, which the schema shows as bearer auth."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name=role, description="Not needed on loopback, unless one is set.")
        self.role = role

    async def __call__(self, connection: HTTPConnection) -> Caller:  # type: ignore[override]
        return require(self.role, connection.scope)


INGEST, READ, ADMIN = (Depends(Needs(role)) for role in ROLES)
Admin = Annotated[Caller, ADMIN]
