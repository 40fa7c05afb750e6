"""What the engine publishes about itself. Any thread may read these."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from prefixhunter.detect.detection import Detection, Point, Rates, VectorRates, WalkStep
from prefixhunter.detect.settings import Direction
from prefixhunter.model import Frozen, Network

State = Literal["blind", "learning", "quiet", "searching", "detected"]


class Suspect(Frozen):
    """The gravest open alarm; else a prefix with real but unconfirmed evidence; else nulls."""

    state: State
    prefix: Network | None = None
    detection: Detection | None = None


class ExporterActivity(Frozen):
    """An exporter as the detector sees it."""

    name: str
    state: Literal["new", "active", "silent"]
    last_heard: datetime
    records: int
    records_per_second: float
    outside_share: float
    """The share of its recent records with neither address in a monitored prefix."""


class Walk(Frozen):
    at: datetime
    direction: Direction
    trigger: str
    steps: tuple[WalkStep, ...]
    found: Network | None


class EngineView(Frozen):
    clock: datetime | None = None
    suspect: Suspect = Suspect(state="blind")
    learning_progress: float = 0
    """From 0 to 1. Until it is 1, only blatant floods and fixed ceilings raise alarms."""
    learning_seconds_left: float = 0
    open_detections: tuple[Detection, ...] = ()
    """The gravest first."""
    traffic: dict[Direction, Rates] = Field(default_factory=dict)
    exporters: tuple[ExporterActivity, ...] = ()
    walks: tuple[Walk, ...] = ()
    """The latest few, newest last, patrols included."""
    series: int = 0
    active_hosts: int = 0
    coarsened_records: int = 0
    """Records counted at a wider prefix because the tree was at its cap."""
    walks_total: int = 0
    probes_total: int = 0
    last_event: int = 0


class Tile(Frozen):
    """One part of a prefix, for a map or a list of children."""

    prefix: Network
    name: str | None = None
    observed: Rates
    expected: Rates
    unusual: float
    """The largest deviation at or below this prefix, where 1 is the alarm level."""


class PrefixTraffic(Frozen):
    """One direction of a prefix."""

    packets_total: float
    """The totals count from when the prefix was first tracked."""
    bytes_total: float
    flows_total: float
    observed: Rates
    expected: Rates
    by_vector: tuple[VectorRates, ...]
    samples: tuple[Point, ...]
    children: tuple[Tile, ...]
    """The parts with traffic, up to 8 bits narrower."""


class PrefixReport(Frozen):
    prefix: Network
    name: str | None = None
    traffic: dict[Direction, PrefixTraffic]
