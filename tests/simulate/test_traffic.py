from ipaddress import ip_network

import numpy as np
import pytest

from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.leaves import Node
from prefixhunter.simulate.population import within
from prefixhunter.simulate.scenarios import SCENARIOS
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

THURSDAY = 1_767_225_600
NOON = THURSDAY + 12 * 3600


def small(**settings):
    return Traffic(TrafficSettings(**{"hosts": 400, "records_per_second": 200, **settings}))


def at(rows, prefix, direction):
    side = "dst" if direction == "in" else "src"
    leaves = np.where(rows[f"{side}_hi"] > 0, rows[f"{side}_hi"], rows[f"{side}_lo"])
    return rows[within(leaves, Node.of(prefix))]


def packets(rows):
    return int((rows["packets"] * rows["sampling_rate"]).sum())


def test_a_span_is_the_same_however_it_is_sliced():
    whole, sliced = small(), small()
    for traffic in (whole, sliced):
        traffic.launch("icmp_flood", NOON + 3.3)
        traffic.launch("shape_change", NOON + 7)
    expected = whole.flows(NOON + 0.5, NOON + 33).rows
    parts = [batch for _, batch in sliced.batches(NOON + 0.5, NOON + 33, 0.75)]
    assert np.array_equal(FlowBatch.join(parts).rows, expected)
    assert (np.diff(expected["end"]) >= 0).all()
    assert NOON + 0.5 <= expected["end"][0] < expected["end"][-1] < NOON + 33
    assert len(small(seed=1).flows(NOON, NOON + 30)) != len(small().flows(NOON, NOON + 30))


@pytest.mark.parametrize(
    "networks",
    [
        ["10.1.2.3/32"],
        ["2001:db8::/64"],
        ["2001:db8::/32"],
        ["10.0.0.0/8", "10.1.0.0/16", "203.0.113.0/28"],
        ["64.0.0.0/3", "3fff::/20"],
    ],
)
def test_every_record_has_exactly_one_inside_address(networks):
    traffic = small(networks=networks)
    for name in SCENARIOS:
        traffic.launch(name, NOON, strength=0.05)
    rows = traffic.flows(NOON, NOON + 10).rows
    prefixes = [ip_network(network) for network in networks if network != "10.1.0.0/16"]
    inside = [sum(len(at(rows, prefix, way)) for prefix in prefixes) for way in ("in", "out")]
    assert min(inside) > 0
    assert sum(inside) == len(rows)


def test_load_follows_the_day_and_the_week():
    traffic = small(hosts=5000, exporters=1)

    def records(start):
        return sum(len(traffic.flows(start + i * 600, start + i * 600 + 10)) for i in range(4))

    evening, morning = records(THURSDAY + 19 * 3600), records(THURSDAY + 7 * 3600)
    assert evening > 2 * morning
    assert records(THURSDAY + (48 + 19) * 3600) < 0.9 * evening


def test_hosts_differ_widely_and_records_keep_to_the_timeout():
    rows = small(active_timeout=2).flows(NOON, NOON + 120).rows
    _, counts = np.unique(
        at(rows, ip_network("198.18.0.0/16"), "out")["src_lo"], return_counts=True
    )
    assert counts.max() > 50 * np.median(counts)
    assert (rows["end"] - rows["start"]).max() == pytest.approx(2, abs=0.002)


def test_the_last_exporter_has_the_peaks_and_the_first_the_volume():
    rows = small(records_per_second=1000).flows(NOON, NOON + 120).rows
    assert np.bincount(rows["exporter"]).argmax() == 0
    brief = rows[rows["end"] - rows["start"] < 0.1]
    assert (brief["exporter"][np.argsort(brief["bytes"])[-5:]] == 3).all()


@pytest.mark.parametrize("sampling_rate", [1, 1000])
@pytest.mark.parametrize(
    "name", [n for n, s in SCENARIOS.items() if s.pattern in ("steady", "streams", "hopping")]
)
def test_a_flood_adds_its_stated_rate_to_its_prefix_alone(name, sampling_rate):
    traffic = small(sampling_rate=sampling_rate)
    before = traffic.flows(NOON, NOON + 50).rows
    episode = traffic.launch(name, NOON + 5, seconds=40)
    after = traffic.flows(NOON, NOON + 50).rows
    direction = episode.scenario.directions[0]
    added = packets(at(after, episode.prefix, direction))
    added -= packets(at(before, episode.prefix, direction))
    assert added == packets(after) - packets(before)
    assert added == pytest.approx(episode.packets_per_second * 40, rel=0.15)


def test_a_hopping_carpet_hits_one_subnet_at_a_time():
    traffic = small()
    episode = traffic.launch("hopping_carpet", NOON)
    hit = []
    for _, batch in traffic.batches(NOON, NOON + 80):
        (subnet,) = set(batch.rows["dst_lo"][batch.rows["src_port"] == 389] >> 8)
        hit.append(subnet)
    assert len(set(hit)) == 8
    assert episode.prefix.prefixlen == 21


def test_an_outage_is_silent_and_a_change_of_shape_keeps_the_mean():
    traffic = small()
    before = traffic.flows(NOON, NOON + 60).rows
    outage, shape = traffic.launch("outage", NOON), traffic.launch("shape_change", NOON)
    after = traffic.flows(NOON, NOON + 60).rows
    assert len(at(before, outage.prefix, "in")) > 100
    assert len(at(after, outage.prefix, "in")) == 0
    was, now = at(before, shape.prefix, "in"), at(after, shape.prefix, "in")
    assert packets(was) == packets(now)
    assert (was["end"] % 10 < 5).any()
    assert not (now["end"] % 10 < 5).any()
