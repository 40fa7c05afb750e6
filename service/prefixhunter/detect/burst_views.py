"""The bursts caught and the sources watched for them, as they are published."""

from datetime import datetime
from typing import Literal

from prefixhunter.detect.detection import Flow, Severity
from prefixhunter.detect.settings import Direction
from prefixhunter.model import Frozen

SourceKind = Literal["exporter", "interface", "prefix"]


class BurstSource(Frozen):
    """A place that may be watched closely. Its figures rest on its own watches alone."""

    name: str
    """An exporter, an ingress interface as `exporter#index`, or a prefix."""
    kind: SourceKind
    direction: Direction
    watched: bool
    """Whether it is being watched now."""
    watches: int
    watch_share: float
    """Its share of the recent watches of its kind and direction."""
    resolution_seconds: float | None
    """The span over which its records give a rate."""
    tail_index: float | None
    """The lower, the heavier the tail of its peaks; below 2 their variance is infinite."""
    usual_bits_per_second: float | None
    """The median of its peaks."""
    expected_peak_bits_per_second: float | None
    """The peak that it is expected to pass once an hour."""
    largest_bits_per_second: float
    """The largest of its recent peaks."""
    bursts: int


class Burst(Frozen):
    """A peak far above a source's usual one, and above all that it has lately shown."""

    id: int
    at: datetime
    source: str
    kind: SourceKind
    direction: Direction
    bits_per_second: float
    usual_bits_per_second: float
    resolution_seconds: float
    severity: Severity = "info"
    """That of the alarm that confirms it, if any."""
    detection: str | None = None
    """That alarm's id."""
    flows: tuple[Flow, ...] = ()
    """The fastest flows behind it."""


class BurstsView(Frozen):
    hunter: Literal["tail", "extreme"] = "tail"
    sources: tuple[BurstSource, ...] = ()
    """The most watched first."""
    bursts: tuple[Burst, ...] = ()
    """The latest, newest first."""
    bursts_total: int = 0
    watches_total: int = 0
