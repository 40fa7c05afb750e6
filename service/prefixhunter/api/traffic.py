"""What the detector sees now: the suspect, prefixes, walks and bursts."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path

from prefixhunter.api.access import READ
from prefixhunter.api.backend import Backend, Monitored
from prefixhunter.api.models import errors
from prefixhunter.detect.burst_views import BurstsView
from prefixhunter.detect.views import PrefixReport, Suspect, Walk
from prefixhunter.model import Frozen
from prefixhunter.networks import parse_prefix


class MonitoredList(Frozen):
    prefixes: tuple[Monitored, ...]


class WalkList(Frozen):
    walks: tuple[Walk, ...]


def router(backend: Backend) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["traffic"], dependencies=[READ])

    @routes.get("/suspect")
    async def suspect() -> Suspect:
        """The gravest open alarm; else, as `searching`, a prefix with unconfirmed evidence."""
        return backend.view().suspect

    @routes.get("/prefixes")
    async def monitored_prefixes() -> MonitoredList:
        return MonitoredList(prefixes=await backend.monitored())

    @routes.get("/prefixes/{prefix:path}", responses=errors(404))
    async def prefix_traffic(
        prefix: Annotated[str, Path(examples=["198.18.4.0/22", "198.18.4.7"])],
    ) -> PrefixReport:
        """Live counters, recent samples, the expected range and the children of a prefix."""
        try:
            wanted = parse_prefix(prefix)
        except ValueError as error:
            raise HTTPException(422, str(error)) from None
        if report := await backend.describe(wanted):
            return report
        raise HTTPException(404, f"{wanted} is outside the monitored prefixes")

    @routes.get("/walks")
    async def walks() -> WalkList:
        """The latest TASKS walks, newest last, routine patrols included."""
        return WalkList(walks=backend.view().walks)

    @routes.get("/bursts")
    async def bursts() -> BurstsView:
        """Each source's tail index and expected peak, and the bursts that were caught."""
        return await backend.bursts()

    return routes
