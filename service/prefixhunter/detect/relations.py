"""Whether two findings are one event."""

from prefixhunter.detect import following, readings
from prefixhunter.detect.incident import Incident
from prefixhunter.detect.node_tests import Lead
from prefixhunter.detect.traffic import LiveTraffic
from prefixhunter.flows.leaves import Node
from prefixhunter.tree.layout import RECENT


def is_part(traffic: LiveTraffic, inner: Incident, lead: Lead) -> bool:
    """Whether an incident inside a lead's prefix is only the first sign of it."""
    own = inner.lead
    if (own.kind == "surge") != (lead.kind == "surge"):
        return False
    if lead.kind != "surge" or own.node.height + 2 >= lead.node.height:
        return True
    young = traffic.tree.tick - inner.first_tick <= 3
    if not (young or set(own.lanes) & set(lead.lanes)) or own.alone:
        return False
    whole = own._replace(node=lead.node, window=min(lead.window, RECENT))
    if own.node in following.standing_out(traffic, whole, whole.window):
        return False
    return rises_all_over(traffic, lead.node, whole._replace(node=own.node)) or (
        bool(set(own.lanes) & set(lead.lanes)) and own.node.height > 0
    )


def rises_all_over(traffic: LiveTraffic, carpet: Node, lead: Lead) -> bool:
    """Whether a host's rise in another vector is only its part of the same carpet."""
    inner, outer = (
        following.rise_of(traffic, lead._replace(node=node)) for node in (lead.node, carpet)
    )
    return inner < 0.3 * outer


def recurs(before: Incident, incident: Incident) -> bool:
    """Whether a new incident is one that has ended, come back."""
    old, new = before.lead, incident.lead
    same_place = old.node.overlaps(new.node) and abs(old.node.height - new.node.height) <= 4
    same_sort = (old.direction, old.kind == "surge") == (new.direction, new.kind == "surge")
    hopped = any(map(new.node.overlaps, before.left)) and set(old.lanes) & set(new.lanes)
    return same_sort and bool(same_place or hopped)


def goes_on_around(traffic: LiveTraffic, carpet: Lead, inner: Node) -> bool:
    """Whether a surge still shows beside a far narrower one, which is thus another."""
    if carpet.kind != "surge" or inner.height > 0 or carpet.node.height <= 2:
        return False
    whole, part = (
        traffic.baselines.at(node, carpet.lanes)[carpet.metric] for node in (carpet.node, inner)
    )
    return bool(readings.score(whole - part, 1, carpet.unit) > following.JOINING_SCORE)
