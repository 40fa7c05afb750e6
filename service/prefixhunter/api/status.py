"""The answer to "is it working, and if not, why?"."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from prefixhunter.cluster.views import ClusterStatus
from prefixhunter.detect.detection import Kind, Rates, Severity
from prefixhunter.detect.settings import Direction
from prefixhunter.detect.views import ExporterActivity, State
from prefixhunter.flows.clocks import SenderClock
from prefixhunter.flows.wire.health import IntakeHealth, SocketHealth, WireHealth
from prefixhunter.model import Frozen
from prefixhunter.outputs.worker import OutputHealth


class ExporterStatus(Frozen):
    """One exporter at each stage. The first stage that is null, or advises, is where to look."""

    name: str
    state: Literal["new", "active", "silent", "uncounted"] = "uncounted"
    """`uncounted` is heard, but none of its records reached the detector."""
    last_heard: datetime | None = None
    records: int = 0
    records_per_second: float = 0
    outside_share: float = 0
    """The share of its recent records with neither address in a monitored prefix."""
    advice: tuple[str, ...] = ()
    """That of all stages."""
    wire: WireHealth | None = None
    """Null unless it sends datagrams."""
    intake: IntakeHealth | None = None
    clock: SenderClock | None = None
    """Null under the event clock."""


class DatagramRefusals(Frozen):
    """Datagrams that belong to no exporter."""

    unrecognised: int = 0
    denied: int = 0
    """From outside the allow-list."""
    over_limit: int = 0
    """From exporters past the cap."""


class Status(Frozen):
    """Counts run from the start of the process."""

    version: str
    demo: bool = False
    state: State
    healthy: bool
    problems: tuple[str, ...]
    """Why it is unhealthy."""
    notices: tuple[str, ...]
    """What else the operator should know, such as a reload that was refused."""
    clock: datetime | None
    """The stream clock."""
    clock_source: Literal["wall", "event"]
    tick: float
    networks: int
    learning_progress: float
    learning_seconds_left: float
    records_accepted: int
    records_rejected: int
    """Bad rows in bodies."""
    records_late: int
    """Accepted but not counted: their times were far from the stream clock."""
    records_refused: int
    """Turned away because too many were waiting."""
    records_waiting: int
    busy_seconds: float
    """Time that the detector's thread has worked. At one second a second it falls behind."""
    open_alarms: int
    reached: dict[Kind, dict[Severity, int]]
    """How many detections have reached each severity."""
    last_event: int
    traffic: dict[Direction, Rates]
    active_hosts: int
    series: int
    udp: tuple[str, ...] = ()
    sockets: tuple[SocketHealth, ...] = ()
    refused_datagrams: DatagramRefusals = DatagramRefusals()
    exporters: tuple[ExporterStatus, ...] = ()
    outputs: tuple[OutputHealth, ...] = ()
    cluster: ClusterStatus | None = None
    """In a cluster the counts of records are this node's, and the rest is the whole network's."""


def exporter_statuses(
    activity: Iterable[ExporterActivity],
    wire: Iterable[WireHealth],
    intake: Iterable[IntakeHealth],
    clocks: Iterable[SenderClock],
) -> tuple[ExporterStatus, ...]:
    """What each stage knows, joined by name."""
    rows: dict[str, dict[str, Any]] = {}
    for stage, entries in (("wire", wire), ("intake", intake), ("clock", clocks)):
        for entry in entries:
            row = rows.setdefault(entry.exporter, {"name": entry.exporter, "advice": []})
            row[stage] = entry
            row["advice"] += getattr(entry, "advice", ())
            row["last_heard"] = row.get("last_heard") or getattr(entry, "last_heard", None)
    for counted in activity:
        row = rows.setdefault(counted.name, {"advice": []})
        row |= vars(counted)
        if counted.outside_share > 0.5:
            share = f"{counted.outside_share:.0%}"
            row["advice"].append(f"{share} of its records touch no prefix in `networks`.")
    return tuple(ExporterStatus(**row) for _, row in sorted(rows.items()))
