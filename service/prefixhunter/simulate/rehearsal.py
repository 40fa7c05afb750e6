"""The shortest traffic that takes a spare engine through every one of its kernels."""

from prefixhunter.detect.calibration import BLOCK
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.engine import Engine
from prefixhunter.flows.clocks import EventClock, WallClock
from prefixhunter.flows.exporters import ExporterStage
from prefixhunter.flows.reduce import Reducer
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

START = 1.8e9
TICKS = BLOCK + 2
"""Alarm levels are first fitted after one block."""


def warm_up() -> None:
    """A few quiet ticks, then a flood that is blatant enough to need no learning."""
    traffic = Traffic(TrafficSettings(hosts=8, records_per_second=20, exporters=2))
    flood = traffic.launch("carpet", START + TICKS - 1, seconds=1)
    settings = DetectionSettings(networks=traffic.settings.networks, max_series=10_000)
    batch = ExporterStage(WireSettings()).apply(traffic.flows(START, flood.end), flood.end)
    engine = Engine(settings)
    engine.ingest(Reducer(settings).reduce(EventClock().align(batch)[0]))
    engine.advance(flood.end)
    engine.describe(flood.prefix)
    Engine(settings).restore(engine.export())
    WallClock().align(batch, flood.end)
