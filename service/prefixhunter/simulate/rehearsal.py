"""The shortest traffic that takes a spare engine through every one of its kernels."""

from prefixhunter.detect.calibration import BLOCK
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.detect.traffic import LiveTraffic
from prefixhunter.engine import Engine
from prefixhunter.flows.clocks import EventClock, WallClock
from prefixhunter.flows.exporters import ExporterStage
from prefixhunter.flows.reduce import Reducer
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.simulate.settings import DEFAULT_NETWORKS, TrafficSettings
from prefixhunter.simulate.traffic import Traffic

START = 1.8e9
TICKS = BLOCK + 2
"""Alarm levels are first fitted after one block."""
SETTINGS = DetectionSettings(networks=DEFAULT_NETWORKS, max_series=10_000)


def rehearse() -> None:
    """A few quiet ticks, then a flood that is blatant enough to need no learning."""
    traffic = Traffic(TrafficSettings(hosts=8, records_per_second=20, exporters=2))
    flood = traffic.launch("carpet", START + TICKS - 1, seconds=1)
    batch = ExporterStage(WireSettings()).apply(traffic.flows(START, flood.end), flood.end)
    engine = Engine(SETTINGS)
    engine.ingest(Reducer(SETTINGS).reduce(EventClock().align(batch)[0]))
    engine.advance(flood.end)
    engine.describe(flood.prefix)
    Engine(SETTINGS).restore(engine.export())
    WallClock().align(batch, flood.end)


def rehearse_backwards() -> None:
    """The kernels that `rehearse` needs last, so that another process can meet it halfway."""
    traffic = LiveTraffic(SETTINGS)
    traffic.patrol.scan_shapes()
    traffic.inspector.report(traffic.tree.roots[0])
    traffic.patrol.scan_drops()
    traffic.sample(START, lambda slots: slots)
