"""Measures an incident: whether it still shows, how large it is, and which vectors take part."""

import numpy as np

from prefixhunter.detect import readings
from prefixhunter.detect.baselines import MEAN, OPEN
from prefixhunter.detect.drop_walk import is_down
from prefixhunter.detect.incident import Incident
from prefixhunter.detect.node_tests import Lead
from prefixhunter.detect.patrol import shape_change, viewed
from prefixhunter.detect.readings import Values
from prefixhunter.detect.severity import Change
from prefixhunter.detect.traffic import LiveTraffic
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import STEPS_PER_TICK
from prefixhunter.flows.vectors import VECTOR_INDEX, VECTORS
from prefixhunter.tree.layout import FLOWS, PACKETS, RECENT, lane_of
from prefixhunter.tree.pool import LONG

SHOWING_SCORE, SHOWING_SHARE = 4.0, 0.15
"""A surge goes on while it has this score and this share of its peak, or would alarm afresh."""
FRESH_SCORE = 40.0
SHOWING_SHAPE = 0.4
"""Of the alarm level."""
JOINING_SCORE, JOINING_SHARE = 12.0, 0.05
"""Another vector takes part from this score, this share of the rise, and thrice its usual."""
NOTABLE_SCORE = 2.5
ENOUGH_FLOWS = 20
STANDS_OUT = 12
"""A host with this many times the rise of a carpet's median host is a target of its own."""


def window_of(incident: Incident, tick: int) -> int:
    """As many ticks as the incident has filled."""
    return min(max(tick - incident.placed_tick, incident.lead.window, 1), RECENT)


def measure(
    traffic: LiveTraffic, incident: Incident, now: float, *, closed: bool, resize: bool = False
) -> bool:
    """Bring its size up to date, and say whether it shows."""
    lead, inspector, tick = incident.lead, traffic.inspector, traffic.tree.tick
    both = inspector.by_lane([lead.node])
    by_vector = both[lead.direction]
    own = by_vector[incident.vector_indexes].sum(axis=0)
    window = min(lead.window, RECENT) if closed or resize else 0
    if closed or (resize and tick > incident.first_tick):
        window = max(window, 1)
    if lead.kind == "surge":
        window = _sufficient(own[FLOWS], window)
        rise, shows = _surge_shows(traffic, incident, own, window, closed=closed)
    elif lead.kind == "drop":
        rise = -float(readings.excess(own[lead.metric], window))
        shows = is_down(own[lead.metric], window)
    else:
        rise, shows = 0.0, _keeps_its_shape(traffic, incident)
        incident.lasted += traffic.settings.tick * (closed and shows)

    stale = incident.change.partial or not incident.change.notable[incident.vector_indexes].all()
    # Two records of one long flow may overlap by a tick, so a jump counts from its second.
    settled, (before, last) = tick > incident.placed_tick + 2, own[lead.metric, RECENT - 2 : RECENT]
    jumped = closed and settled and window == 1 and last > 1.7 * before
    if outgrown := closed and lead.kind == "surge" and _is_outgrown(incident, by_vector):
        incident.announced_peak = 0
        step = round(now / traffic.step_seconds)
        incident.cells, incident.sampled_step = incident.cells[:0], step - STEPS_PER_TICK
        gather(traffic, incident, step)
    if (rise > incident.peak and not jumped) or outgrown or not incident.peak or (closed and stale):
        _resize(incident, both, rise, window, tick)
    # In a carpet another vector may be one host's, which only a walk can tell.
    if lead.kind == "surge" and lead.node.height <= 2 and shows and (not closed or tick % 4 == 0):
        _gain_vectors(incident, by_vector, window_of(incident, tick) if closed else window)
    if closed:
        whole = inspector.by_lane(incident.parts)[lead.direction] if incident.left else by_vector
        whole = whole.sum(axis=0)
        incident.add_point(inspector.row(now, whole, whole[:, RECENT - 1]), tick)
    return bool(shows)


def _surge_shows(
    traffic: LiveTraffic, incident: Incident, read: Values, window: int, *, closed: bool
) -> tuple[float, bool]:
    """Its rise, and whether that is still the surge."""
    lead = incident.lead
    flows, own = read[FLOWS], read[lead.metric]
    rise = float(readings.excess(own, window))
    score = rise / float(readings.deviation(own, window, lead.unit))
    shows = rise > 0.3 * own[MEAN] and (
        score > FRESH_SCORE or (score > SHOWING_SCORE and rise > SHOWING_SHARE * incident.peak)
    )
    # One noisy host can hide a carpet's volume, but not its flows.
    shows = shows or float(readings.excess(flows, window)) > max(
        flows[MEAN], JOINING_SCORE * readings.deviation(flows, window, 1.0)
    )
    if lead.level:
        full = float(readings.score(own, max(lead.window, 1) if closed else 0, lead.unit))
        incident.ratio = max(incident.ratio, full / lead.level)
    if closed and shows and readings.excess(own, 1) > rise / 2:
        incident.lasted += traffic.settings.tick
    return rise, bool(shows)


def _resize(incident: Incident, both: Values, rise: float, window: int, tick: int) -> None:
    """Take the present readings of `both` directions as its height."""
    lead = incident.lead
    by_vector = both[lead.direction]
    answer = _answer(both[1 - lead.direction, :, PACKETS], lead, window)
    observed = readings.observed(by_vector, window)
    notable = readings.score(by_vector[:, FLOWS], window, 1.0) > NOTABLE_SCORE
    notable[incident.vector_indexes] = True
    incident.change = Change(observed, by_vector[..., MEAN], answer, notable, window == 0)
    if rise > 1.5 * incident.peak:
        incident.searched_tick = min(incident.searched_tick, tick + 1)
    incident.peak = max(rise, 0)


def is_strong(traffic: LiveTraffic, incident: Incident) -> bool:
    """Whether it is near its height, so that a walk now is as good as any before."""
    lead = incident.lead
    if lead.kind == "shape":
        return True
    recent = rise_of(traffic, lead._replace(window=max(1, min(lead.window, 4))))
    return (recent if lead.kind == "surge" else -recent) >= 0.4 * incident.peak


def rise_of(traffic: LiveTraffic, lead: Lead) -> float:
    read = traffic.baselines.at(lead.node, lead.lanes)
    return float(readings.excess(read[lead.metric], lead.window))


def is_unseen(traffic: LiveTraffic, incident: Incident) -> bool:
    """Whether the exporters that reported a surge have fallen silent."""
    if not traffic.feeds.silent or incident.lead.kind != "surge" or not len(incident.cells):
        return False
    feeds = traffic.feeds.table[incident.cells["exporter"]]
    # An exporter that carried only the flood is silent because that is over.
    return bool((feeds["silent"] & (feeds["new_until"] <= incident.first_tick)).mean() > 0.8)


def sharpest(traffic: LiveTraffic, lead: Lead) -> Lead:
    """Flows place a surge best, where they show it: one large transfer cannot skew them."""
    read = traffic.baselines.at(lead.node, lead.lanes)
    scores = readings.score(read, lead.window, readings.units(lead.sampling_rate))
    if lead.metric == FLOWS or scores[FLOWS] < max(6, scores[lead.metric] / 3):
        return lead
    return lead._replace(metric=FLOWS, level=min(lead.level, 6.0))


def onset(traffic: LiveTraffic, lead: Lead, now: float) -> float:
    """When the run of unusual samples began."""
    tick, ends = traffic.tree.tick, traffic.inspector.tick_ends
    own = traffic.baselines.at(lead.node, lead.lanes)[lead.metric]
    errors = (own[:OPEN] - own[MEAN]) * (-1 if lead.kind == "drop" else 1)
    bar = min(
        3 * float(readings.deviation(own, 1)), own[MEAN] / 2 if lead.kind == "drop" else np.inf
    )
    gains = np.cumsum(errors[::-1] - bar)
    ticks = int(gains.argmax()) + 1 if gains.max() > 0 else min(lead.window, 1)
    ticks = min(lead.window // 2 if lead.kind == "shape" else ticks, tick)
    if ticks == 0:
        return (np.ceil(round(now / traffic.settings.tick, 3)) - 1) * traffic.settings.tick  # type: ignore[no-any-return]
    return float(ends[(tick - ticks) % LONG]) - traffic.settings.tick


def gather(traffic: LiveTraffic, incident: Incident, step: int) -> None:
    """Add its latest flows to the evidence."""
    lead = incident.lead
    since = incident.sampled_step or round(incident.started / traffic.step_seconds)
    if lead.kind == "drop" and incident.sampled_step:
        return
    if lead.kind == "drop":
        since -= RECENT * STEPS_PER_TICK
    cells = traffic.log.sample(lead.node, lead.lanes, since)
    if not len(cells) and not len(incident.cells):
        cells = traffic.log.sample(lead.node, lead.lanes, 0)  # long records arrived earlier
    incident.sampled_step = step
    if len(cells):
        incident.add_cells(cells, traffic.feeds.names)


def standing_out(traffic: LiveTraffic, lead: Lead, window: int) -> list[Node]:
    """The hosts of a carpet that are hit far harder than the rest, and than they ever stray."""
    leaves, read = traffic.baselines.by_host(traffic.tree.hosts(lead.node, lead.lanes))
    read = read[:, PACKETS]
    rise: Values = readings.excess(read, window)
    if np.count_nonzero(rise > 0) < 4:
        return []
    level = traffic.watch.calibration.levels[list(lead.lanes), :, 2:, PACKETS].max()
    far = rise > STANDS_OUT * max(np.median(rise[rise > 0]), lead.sampling_rate)
    far &= readings.score(read, window, lead.sampling_rate) > (level if level < np.inf else 100)
    return [Node(leaf, 0) for leaf in leaves[far][:8].tolist()]


def _is_outgrown(incident: Incident, by_vector: Values) -> bool:
    """Whether a surge has far more of something than when its own metric was highest."""
    own = incident.vector_indexes
    rise = readings.excess(by_vector[own], 1).sum(axis=0)
    larger = rise > 3 * incident.change.rise[own].sum(axis=0)
    larger &= (
        readings.score(by_vector[own].sum(axis=0), 1, readings.units(incident.lead.sampling_rate))
        > JOINING_SCORE
    )
    larger[FLOWS] &= rise[FLOWS] >= ENOUGH_FLOWS
    larger[incident.lead.metric] = False
    return bool(larger.any())


def _answer(packets: Values, lead: Lead, window: int) -> float:
    """The rise in the other direction, but for the errors and resets that a flood draws too."""
    real = readings.score(packets, window, lead.sampling_rate) > NOTABLE_SCORE
    real[VECTOR_INDEX["icmp"]] = False
    real[VECTOR_INDEX["tcp_small"]] &= (
        lane_of(lead.direction, VECTOR_INDEX["tcp_large"]) in lead.lanes
    )
    return float(readings.excess(packets, window)[real].sum())


def _sufficient(flows: Values, longest: int) -> int:
    """The shortest window with enough flows to give a rate: a longer one only lags."""
    window = min(longest, 1)
    while window < longest and readings.excess(flows, window) * window < ENOUGH_FLOWS:
        window *= 2
    return window


def _gain_vectors(incident: Incident, by_vector: Values, window: int) -> None:
    lead = incident.lead
    rise = readings.excess(by_vector, window)
    joins = (
        (readings.score(by_vector, window, readings.units(lead.sampling_rate)) > JOINING_SCORE)
        & (rise > JOINING_SHARE * np.maximum(rise, 0).sum(axis=0))
        & (rise > 2 * by_vector[..., MEAN])
    )[:, FLOWS]
    incident.add_lanes((lead.direction * len(VECTORS) + np.flatnonzero(joins)).tolist())


def _keeps_its_shape(traffic: LiveTraffic, incident: Incident) -> bool:
    lead = incident.lead
    if incident.reference is None:
        return False
    ring = traffic.pool.recent(traffic.tree.cover(lead.node, lead.lanes))
    latest = viewed(ring, lead.metric)[-lead.window :]
    return bool(
        shape_change(latest, incident.reference, lead.metric, lead.sampling_rate)[1]
        > SHOWING_SHAPE * lead.level
    )
