"""The service about itself: status, metrics, health checks, and what a token may do."""

from fastapi import APIRouter, Request, Response

from prefixhunter.api.access import READ, Role
from prefixhunter.api.backend import Backend
from prefixhunter.api.status import Status
from prefixhunter.model import Frozen
from prefixhunter.outputs.prometheus import CONTENT_TYPE, Metrics


class Health(Frozen):
    healthy: bool
    problems: tuple[str, ...] = ()
    """Given only to a caller that may read."""


class Access(Frozen):
    tokens_required: bool
    roles: tuple[Role, ...]


class Exposition(Response):
    media_type = CONTENT_TYPE


def router(backend: Backend) -> APIRouter:
    routes = APIRouter(tags=["service"])
    exposition = Metrics(backend)

    @routes.get("/v1/status", dependencies=[READ])
    async def status() -> Status:
        """Counts, the stream clock, learning, and the health of each exporter and output."""
        return await backend.status()

    @routes.get("/metrics", dependencies=[READ], response_class=Exposition)
    async def metrics() -> Exposition:
        """For Prometheus."""
        return Exposition(await exposition.render())

    @routes.head("/healthz", include_in_schema=False)
    @routes.get("/healthz", responses={503: {"model": Health, "description": "Unhealthy."}})
    async def health(request: Request, response: Response) -> Health:
        """Whether it needs a person, as with a full disk. It may still be detecting."""
        problems = backend.problems()
        response.status_code = 503 if problems else 200
        may_read = "read" in request.scope["caller"].roles
        return Health(healthy=not problems, problems=tuple(problems) if may_read else ())

    @routes.head("/readyz", include_in_schema=False)
    @routes.get("/readyz")
    async def ready() -> dict[str, bool]:
        """Answers from the moment that state is restored and flows are taken."""
        return {"ready": True}

    @routes.get("/v1/access")
    async def access(request: Request) -> Access:
        """What the token in this request, or the lack of one, allows."""
        caller = request.scope["caller"]
        return Access(tokens_required=caller.authenticated or not caller.roles, roles=caller.roles)

    return routes
