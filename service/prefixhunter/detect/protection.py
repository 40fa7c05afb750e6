"""Keeps what is abnormal out of the baselines, the alarm levels and the patrol's references."""

from collections.abc import Iterable, Sequence

import numpy as np

from prefixhunter.detect.incident import Incident
from prefixhunter.detect.traffic import EVERY_LANE, HOLD_TICKS, LiveTraffic
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.tree.layout import FLOWS, lanes_of
from prefixhunter.tree.pool import HOURS

PINNED_SERIES = 32
"""Of an incident's series, this many keep hourly records, so that a habit can be recognised."""


def protect(traffic: LiveTraffic, incident: Incident, ticks: int) -> None:
    """For so many ticks, and until the windows have then forgotten the incident."""
    lead, pool, tick = incident.lead, traffic.pool, traffic.tree.tick
    until = tick + ticks + 1 if incident.active_tick < tick - HOLD_TICKS else tick + HOLD_TICKS
    lanes = lead.lanes if lead.kind == "surge" else lanes_of(lead.direction)
    inside, above = traffic.around(incident.parts, lanes)
    both = np.concatenate([inside, above])
    if lead.kind != "shape":
        own = traffic.around(incident.parts, lead.lanes) if lanes != lead.lanes else (inside, above)
        incident.above = own[1] if lead.kind == "surge" else above[:0]
        traffic.baselines.hold(own[0], incident.above, until)
    pool.postpone(both, "plain_from", until)
    pool.postpone(inside if lead.kind == "surge" else both, "steady_from", until)

    guilty = np.zeros(traffic.tree.used + 1, bool)
    guilty[np.concatenate(traffic.around(incident.parts, EVERY_LANE))] = True
    # Without its false alarms a level would never rise to meet them.
    surely = lead.kind == "surge" and (
        incident.severity == "critical" or not incident.change.looks_ordinary
    )
    for calibration in traffic.calibrations.values():
        calibration.strike(guilty, surely=surely)

    if lead.kind == "surge" and (incident.severity != "critical" or incident.change.looks_ordinary):
        if not incident.pinned:
            incident.pinned = True
            busiest = inside[np.argsort(-traffic.baselines.table["slow"][inside, FLOWS])]
            pinned = np.concatenate([above, busiest[:PINNED_SERIES]])
            pool.pin(pinned, traffic.baselines.table["mean"][:, FLOWS], traffic.ticks(HOURS * 3600))
    elif lead.kind == "surge":
        pool.postpone(both, "peaks_from", until)
        pool.members["hour_peak"][pool.rows_of(both)] = 0


def cast_shade(
    traffic: LiveTraffic, incidents: Iterable[Incident], *, at_least: bool = False
) -> None:
    """Let the series above incidents expect their traffic: `at_least` keeps that of others."""
    shade, lanes = traffic.baselines.table["shade"], traffic.tree.counters["lane"]
    if shading := [incident for incident in incidents if len(incident.above)]:
        above = np.concatenate([incident.above for incident in shading])
        rises = np.concatenate([i.change.rise[lanes[i.above] % len(VECTORS)] for i in shading])
        before, shade[above] = shade[above] * at_least, 0
        np.add.at(shade, above, rises.astype(np.float32))
        shade[above] = np.maximum(shade[above], before)


def shield(traffic: LiveTraffic, hidden: Sequence[Node], ticks: int) -> None:
    """Learn nothing from the silence of prefixes that a mitigation hides."""
    if hidden:
        until = traffic.tree.tick + ticks + HOLD_TICKS
        inside, above = traffic.around(hidden, EVERY_LANE)
        traffic.baselines.hold(inside, above[:0], until)
        traffic.pool.postpone(inside, "whole_from", until)
        traffic.pool.postpone(np.concatenate([inside, above]), "plain_from", until)
