"""The shards, the top and the merger together, on synthetic traffic and with no broker."""

from ipaddress import ip_network

import numpy as np
import pytest

from prefixhunter.cluster import layout
from prefixhunter.cluster.merger import Merger, MergerState
from prefixhunter.cluster.packing import pack_arrays, unpack_arrays
from prefixhunter.cluster.pooling import levels_of
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.playback import Playback
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic
from tests.cluster.rigs import Lockstep

START = 1_767_225_600
LEARNT = START + 336
NETWORK = ip_network("198.18.0.0/17")
SETTINGS = DetectionSettings(networks=(NETWORK,), max_series=100_000)
WIDE, HOPPING = ip_network("198.18.0.0/18"), ip_network("198.18.64.0/19")
INSIDE, FAINT = ip_network("198.18.33.7/32"), ip_network("198.18.100.9/32")


def everyday():
    return Traffic(TrafficSettings(networks=(NETWORK,), hosts=300, records_per_second=200))


@pytest.fixture(scope="module")
def learnt():
    """Snapshots of the engines after learning, and one process that saw the same."""
    cluster, alone = Lockstep(SETTINGS, shards=4), Playback(SETTINGS, WireSettings())
    for _, batch in everyday().batches(START, LEARNT + 0.05, 112.05):
        alone.feed(batch.select(np.arange(len(batch))))
        cluster.feed(batch)
    return {name: pack_arrays(shard.export()) for name, shard in cluster.shards.items()}, alone


@pytest.fixture
def cluster(learnt):
    cluster = Lockstep(SETTINGS, shards=4)
    for name, shard in cluster.shards.items():
        shard.restore(unpack_arrays(learnt[0][name]))
    return cluster


def play(cluster, traffic, first, last):
    for _, batch in traffic.batches(LEARNT + first, LEARNT + last, 1):
        cluster.feed(batch)


def test_pooled_levels_are_near_those_of_one_process(learnt, cluster):
    alone, pooled = (levels_of(x.engine.traffic) for x in (learnt[1], cluster.shards["0"]))
    learnt_from = alone["surges"] > alone["surges"].min()
    assert np.count_nonzero(learnt_from) > 20
    assert np.median(abs(np.log(pooled["surges"] / alone["surges"]))[learnt_from]) < 0.15


@pytest.mark.parametrize(("strength", "top_cells"), [(0.05, 1024), (1, 1024), (1, 16)])
def test_a_carpet_over_every_shard_is_one_alarm(cluster, monkeypatch, strength, top_cells):
    monkeypatch.setattr(layout, "TOP_CELLS_PER_STEP", top_cells)
    traffic = everyday()
    flood = traffic.launch("carpet", LEARNT + 5, 12, WIDE, strength)
    play(cluster, traffic, 0.05, 60)
    [alarm] = cluster.alarms()
    assert (alarm.prefix, alarm.network, alarm.end_reason) == (WIDE, NETWORK, "subsided")
    assert 0 < alarm.detected_at.timestamp() - flood.start < 3
    assert 0.5 < alarm.observed.packets_per_second / flood.packets_per_second < 2
    assert sum(report.source != "top" for report in cluster.reports if report.told) >= 4


def test_a_carpet_that_hops_between_shards_is_one_alarm(cluster):
    traffic = everyday()
    traffic.launch("carpet", LEARNT + 5, 10, ip_network("198.18.79.0/24"))
    traffic.launch("carpet", LEARNT + 15, 10, ip_network("198.18.80.0/24"))
    play(cluster, traffic, 0.05, 30)
    assert [alarm.prefix for alarm in cluster.alarms()] == [HOPPING]


def test_a_wide_carpet_hides_no_other_attack(cluster):
    traffic = everyday()
    traffic.launch("carpet", LEARNT + 2, 20, WIDE)
    traffic.launch("syn_flood", LEARNT + 10, 10, INSIDE)
    traffic.launch("ntp_reflection", LEARNT + 10, 10, FAINT)
    play(cluster, traffic, 0.05, 20)
    assert {alarm.prefix for alarm in cluster.alarms()} == {WIDE, INSIDE, FAINT}


def test_a_new_head_announces_what_the_last_would_have(cluster):
    traffic = everyday()
    traffic.launch("carpet", LEARNT + 2, 10, WIDE)
    play(cluster, traffic, 0.05, 5)
    saved, reports, events = (
        cluster.merger.state.model_dump_json(),
        len(cluster.reports),
        len(cluster.events),
    )
    play(cluster, traffic, 5, 55)
    head = Merger(SETTINGS, cluster.layout, MergerState.model_validate_json(saved))
    again = [event for report in cluster.reports[reports:] for event in head.take(report, 0)]
    assert [(e.type, e.detection) for e in again] == [
        (e.type, e.detection) for e in cluster.events[events:]
    ]
    assert again[-1].type == "ended"


def test_a_new_owner_carries_an_incident_on_and_counts_nothing_twice(learnt, cluster):
    traffic, [name] = everyday(), cluster.layout.shards_of([Node.of(FAINT)])
    flood = traffic.launch("udp_flood", LEARNT + 5, 30, FAINT, strength=0.08)
    play(cluster, traffic, 0.05, 15)
    [alarm], old = cluster.alarms(), cluster.shards[name]

    new = cluster.shards[name] = cluster.blank(name)
    new.restore(unpack_arrays(learnt[0][name]))
    new.resume([e for r in cluster.reports if r.source == name for e in r.events], old.step)
    for parcel in cluster.parcels[name]:
        new.take(parcel, at=0)
        new.take(parcel, at=0)
    while new.is_behind:
        assert not new.advance().told
    totals = [s.engine.describe(NETWORK).traffic["in"].packets_total for s in (old, new)]
    assert totals[1] == pytest.approx(totals[0])

    play(cluster, traffic, 15, 80)
    [ended] = cluster.alarms()
    assert (ended.id, ended.detected_at) == (alarm.id, alarm.detected_at)
    assert 0 <= ended.ended_at.timestamp() - flood.end < 10
    assert [e.type for e in cluster.events if e.detection.id == alarm.id].count("opened") == 1


def test_a_top_that_lags_changes_no_alarm_s_time(cluster):
    traffic = everyday()
    traffic.launch("udp_flood", LEARNT + 2, 20, FAINT)
    play(cluster, traffic, 0.05, 16)
    head = Merger(SETTINGS, cluster.layout, MergerState())
    top_last = sorted(cluster.reports, key=lambda report: report.source == "top")
    [event] = [event for report in top_last for event in head.take(report, 0)]
    assert [event.detection.detected_at] == [alarm.detected_at for alarm in cluster.alarms()]
