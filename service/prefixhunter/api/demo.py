"""The routes behind the page's scenario buttons. Only `prefixhunter demo` has them."""

from datetime import datetime

from fastapi import APIRouter, HTTPException
from pydantic import Field

from prefixhunter.api.access import ADMIN, READ
from prefixhunter.api.models import errors
from prefixhunter.model import Frozen, Network, moment
from prefixhunter.simulate.player import Player
from prefixhunter.simulate.scenarios import SCENARIOS, Episode

MAX_RUNNING = 8


class Offer(Frozen):
    name: str = Field(examples=["carpet"])
    title: str
    description: str
    harmless: bool
    """Whether it should pass without an alarm."""
    seconds: float


class Run(Frozen):
    scenario: str = Field(examples=["carpet"])
    prefix: Network = Field(examples=["198.18.4.0/22"])
    started_at: datetime
    ends_at: datetime


class Demo(Frozen):
    scenarios: tuple[Offer, ...]
    running: tuple[Run, ...]


def _run(episode: Episode) -> Run:
    start, end = moment(episode.start), moment(episode.end)
    return Run(scenario=episode.name, prefix=episode.prefix, started_at=start, ends_at=end)


def router(player: Player) -> APIRouter:
    routes = APIRouter(prefix="/v1/demo", tags=["demo"])
    offers = tuple(
        Offer(
            name=name,
            title=s.title,
            description=s.description,
            harmless=not s.kind,
            seconds=s.seconds,
        )
        for name, s in SCENARIOS.items()
    )

    @routes.get("", dependencies=[READ])
    async def scenarios() -> Demo:
        """The scenarios that can be started, and those that are running."""
        return Demo(scenarios=offers, running=tuple(map(_run, player.running())))

    @routes.post("/{name}", dependencies=[ADMIN], responses=errors(404, 409))
    async def start(name: str) -> Run:
        """Start a scenario now, on a prefix that the generator picks."""
        if name not in SCENARIOS:
            raise HTTPException(404, "there is no scenario of this name")
        if len(player.running()) >= MAX_RUNNING:
            raise HTTPException(409, f"{MAX_RUNNING} scenarios are running: wait for one to end")
        return _run(player.launch(name))

    return routes
