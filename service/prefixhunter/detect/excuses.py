"""Rises that come from how the traffic is reported, by the flows behind them."""

import numpy as np

from prefixhunter.detect import following, readings
from prefixhunter.detect.incident import Incident
from prefixhunter.detect.leads import SOLE_CARGO
from prefixhunter.detect.traffic import LiveTraffic
from prefixhunter.flows.summary import IN
from prefixhunter.tree.layout import FLOWS, RECENT


def is_no_news(traffic: LiveTraffic, incident: Incident, step: int) -> bool:
    """Whether it is traffic that was there all along, and is only now being reported."""
    lead = incident.lead
    if lead.kind != "surge" or lead.trigger == "ceiling":
        return False
    following.gather(traffic, incident, step)
    ordinary = incident.change.looks_ordinary
    if lead.trigger == "blatant" and not ordinary:
        return False
    if traffic.tree.tick < 8:
        return not _is_no_server(traffic, incident)
    if traffic.is_fresh(lead.node):
        return True
    return traffic.feeds.share_unheard_of(incident.cells, traffic.tree.tick, ordinary) > 0.5


def _is_no_server(traffic: LiveTraffic, incident: Incident) -> bool:
    """With no past to go by: whether it is critical, or one host gets nearly all there is."""
    lead = incident.lead
    flows = readings.observed(traffic.baselines.read(traffic.tree.tops())[FLOWS], lead.window)
    alone = lead.direction == IN and incident.change.rise[:, FLOWS].sum() > SOLE_CARGO * flows
    return bool(alone and lead.node.height == 0) or incident.gravity(traffic.settings) == "critical"


def is_backlog(traffic: LiveTraffic, incident: Incident) -> bool:
    """Long records in a backlog count for as long as they lasted."""
    feeds, cells = traffic.feeds, incident.cells
    fed_by = int(np.bitwise_or.reduce(feeds.bits[cells["exporter"]]))
    longest = float(cells["seconds"].max(initial=0))
    ticks = traffic.ticks(longest) + min(incident.lead.window, RECENT)
    return incident.lead.level > 0 and feeds.backlog(fed_by, traffic.tree.tick - ticks) > 0
