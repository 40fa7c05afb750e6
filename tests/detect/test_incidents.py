"""This traffic, then these detections."""

from ipaddress import ip_network

import numpy as np
import pytest

from prefixhunter.detect.detection import Action
from prefixhunter.detect.expectations import Expectation
from prefixhunter.flows.batch import V4_MAPPED, FlowBatch
from prefixhunter.model import moment
from tests.detect.timeline import CARPET, HOST, NETWORK, START, Timeline, generator, records

AT_HOST, AT_CARPET = (str(HOST), "in", "surge"), (str(CARPET), "in", "surge")


def test_a_flood_opens_at_once_has_evidence_and_ends():
    timeline = Timeline(names={"198.18.77.0/24": "web farm"})
    timeline.launch("ntp_reflection", 400, 30, HOST)
    (alarm,) = timeline.play(500).alarms
    assert (alarm.prefix, alarm.name, alarm.severity) == (HOST, "web farm", "critical")
    assert alarm.vectors == ("ntp_reflection",)
    assert 400 < alarm.detected_at.timestamp() - START <= 400.5
    assert alarm.started_at.timestamp() - START == 400
    assert alarm.ended_at.timestamp() - START == pytest.approx(430, abs=6)
    assert alarm.observed.packets_per_second == pytest.approx(150_000, rel=0.2)
    evidence = alarm.evidence
    assert evidence.top_remote_ports[0].name == "123"
    assert evidence.top_hosts[0].name == "198.18.77.7"
    assert evidence.peers > 500
    assert {share.name for share in evidence.exporters} <= set(timeline.traffic.exporters)
    assert [evidence.walk[0].move, evidence.walk[-1].prefix] == ["start", HOST]
    assert "198.18.77.7/32 (web farm) is receiving NTP reflection" in alarm.summary
    assert [event.number for event in timeline.events] == [*range(1, len(timeline.events) + 1)]


@pytest.mark.parametrize("at", [0, 20])
def test_a_blatant_flood_is_caught_while_learning_and_not_learnt(at):
    timeline = Timeline()
    timeline.launch("syn_flood", at, 200, HOST)
    assert timeline.play(at + 3).named == [AT_HOST]
    timeline.launch("syn_flood", 600, 20, HOST, strength=0.05)
    assert timeline.play(630).named == [AT_HOST, AT_HOST]


def test_a_busy_server_is_no_flood_at_the_start():
    busy = records(np.arange(0, 30, 0.01), packets=40, bytes=56_000)
    assert Timeline().play(30, extra=[busy]).named == []


def test_several_at_once_in_both_directions():
    timeline, sender = Timeline(), ip_network("198.18.77.9/32")
    timeline.launch("carpet", 400, 30, CARPET)
    timeline.launch("ntp_reflection", 400, 30, HOST, strength=0.05)
    timeline.launch("outbound_scan", 400, 30, sender)
    assert timeline.play(480).named == [AT_CARPET, AT_HOST, (str(sender), "out", "surge")]


@pytest.mark.parametrize(
    ("name", "strength"), [("syn_flood", 0.03), ("syn_flood", 1), ("ntp_reflection", 0.1)]
)
@pytest.mark.parametrize("after", [20, 150])
def test_a_small_attack_inside_a_large_one(name, strength, after):
    timeline, inner = Timeline(), ip_network("198.18.5.5/32")
    timeline.launch("carpet", 400, 200, CARPET, strength=0.3)
    timeline.launch(name, 400 + after, 25, inner, strength)
    assert timeline.play(440 + after).named == [AT_CARPET, (str(inner), "in", "surge")]


def test_a_carpet_around_a_host_that_is_under_attack():
    timeline, inner = Timeline(), ip_network("198.18.5.5/32")
    timeline.launch("ntp_reflection", 400, 80, inner, strength=0.2)
    timeline.launch("carpet", 440, 30, CARPET, strength=0.2)
    assert timeline.play(490).named == [AT_CARPET, (str(inner), "in", "surge")]


@pytest.mark.parametrize("name", ["hopping_carpet", "pulses", "ramp"])
def test_one_attack_is_one_incident(name):
    timeline = Timeline()
    episode = timeline.launch(name, 400, strength=0.2)
    assert timeline.play(700).named == [(str(episode.prefix), "in", "surge")]


def test_a_slow_ramp_is_not_learnt():
    times = 400 + 1500 * np.sqrt(np.random.default_rng(0).random(7500))  # up to 1,000 pps
    timeline = Timeline(generator(records_per_second=50))
    assert timeline.play(1900, extra=[records(times, proto=17)]).named == [AT_HOST]


def test_an_attack_that_gains_a_vector_stays_one():
    timeline = Timeline()
    timeline.launch("syn_flood", 400, 60, HOST, strength=0.2)
    timeline.launch("dns_reflection", 420, 40, HOST, strength=0.2)
    (alarm,) = timeline.play(470).alarms
    assert set(alarm.vectors) == {"syn", "dns_reflection"}


@pytest.mark.parametrize(("name", "kind"), [("outage", "drop"), ("shape_change", "shape")])
def test_what_adds_no_traffic(name, kind):
    timeline = Timeline()
    episode = timeline.launch(name, 600)
    prefix = str(episode.prefix)
    assert timeline.play(950).named == [(prefix, "in", kind), (prefix, "out", kind)]
    assert {alarm.end_reason for alarm in timeline.alarms} == {"subsided"}


def test_a_change_of_shape_is_not_widened_to_a_neighbour_that_was_just_down():
    neighbour = ip_network("198.18.77.6/32")
    own, other = np.sort(np.random.default_rng(0).uniform(0, 800, (2, 24_000)))
    in_fits = np.where(own < 670, own, own // 2 * 2 + own % 2 / 2)
    extra = [records(in_fits), records(other[(other < 560) | (other > 680)], neighbour)]
    expected = [(str(neighbour), "in", "drop"), (str(HOST), "in", "shape")]
    assert Timeline().play(800, extra=extra).named == expected


def test_ordinary_traffic_moving_into_an_idle_prefix_is_never_critical():
    idle = ip_network("198.18.200.0/24")
    batch = generator(networks=[idle], seed=9, records_per_second=3000, hosts=100).flows(
        START + 400, START + 430
    )
    timeline = Timeline().play(430, extra=[batch])
    assert timeline.detections
    assert all(detection.severity != "critical" for detection in timeline.detections)


def test_a_lasting_change_is_accepted_and_says_so():
    timeline = Timeline(generator(records_per_second=20), tick=10)
    steady = records(np.arange(4000, 10_000, 0.1), proto=17)
    (alarm,) = timeline.play(10_000, extra=[steady]).play(10_500).alarms
    assert alarm.end_reason == "accepted"
    assert alarm.ended_at.timestamp() - START == pytest.approx(7600, abs=30)
    assert "taken as normal" in alarm.summary


def days_of_traffic(days, flows_at):
    """Ten-minute sums for twenty hosts. `flows_at(hours, host)` is the mean count."""
    times, hosts = (grid.ravel() for grid in np.mgrid[0 : days * 86_400 : 600, 0:20])
    rng = np.random.default_rng(0)
    flows = rng.poisson(flows_at(times / 3600, hosts) * rng.lognormal(0, 0.1, len(times))) + 2
    batch = records(times + 1.0, flows=flows, packets=20 * flows, bytes=20_000 * flows)
    batch.rows["dst_lo"] = V4_MAPPED + int(HOST.network_address) + hosts
    batch.rows["sampling_rate"] = 1
    return batch


def test_a_nightly_backup_is_news_only_at_first():
    def flows_at(hours, hosts):
        day = hours // 24
        backup = (day >= 3) & (hours % 24 // 1 == 14) | (hours // 1 == 9 * 24 + 3)
        return 500 + 20_000 * (backup & (hosts == 0))

    timeline = Timeline(tick=600).feed(days_of_traffic(10, flows_at), 10 * 86_400)
    hours = [int(alarm.detected_at.timestamp() - START) // 3600 for alarm in timeline.alarms]
    assert hours == [3 * 24 + 14, 4 * 24 + 14, 9 * 24 + 3]  # the last is at another hour


def test_baselines_follow_the_day_and_the_week():
    def flows_at(hours, _):
        return 200 + 4000 * (hours % 24 >= 8) * (hours % 24 < 18) * (hours // 24 % 7 < 5)

    batch, timeline, expected = days_of_traffic(21, flows_at), Timeline(tick=600), []
    for hour in (17 * 24 + 3.5, 17 * 24 + 12.5, 20 * 24 + 12.5):
        times = batch.rows["end"] - START
        timeline.feed(batch.select((times >= timeline.now) & (times < hour * 3600)), hour * 3600)
        expected.append(timeline.engine.describe(HOST).traffic["in"].expected.flows_per_second)
    night, noon, sunday_noon = expected
    assert noon * 600 == pytest.approx(4200, rel=0.3)
    assert max(night, sunday_noon) < noon / 2
    assert [a for a in timeline.alarms if a.detected_at.timestamp() > START + 15 * 86_400] == []


@pytest.mark.parametrize(
    "settings",
    [
        {"ignore_local": ["198.18.77.0/24"]},
        {"ignore_remote": ["0.0.0.0/1"]},
        {"min_packets_per_second": 20_000},
    ],
)
def test_what_the_operator_rules_out(settings):
    flood = records(np.arange(310, 330, 0.01), proto=17)
    assert Timeline(**settings).play(330, extra=[flood]).named == []


def test_a_ceiling_holds_whatever_was_learnt():
    timeline = Timeline(ceilings=[{"prefix": "198.18.77.0/24", "packets_per_second": 500}])
    (alarm,) = timeline.play(100, extra=[records(np.arange(0, 50, 0.1))]).alarms
    assert (alarm.prefix, alarm.evidence.trigger) == (HOST, "ceiling")
    assert alarm.ended_at.timestamp() - START == pytest.approx(50, abs=6)


def test_an_expectation_covers_only_what_it_names():
    timeline = Timeline()
    covered = {"prefix": "198.18.77.0/24", "vector": "syn", "max_packets_per_second": 30_000}
    expiry = moment(START + 1000)
    timeline.engine.set_expectations([Expectation(id="1", expires_at=expiry, who="me", **covered)])
    timeline.launch("syn_flood", 320, 60, HOST, strength=0.2)
    assert [d.severity for d in timeline.play(340).detections] == ["info"]
    timeline.launch("syn_flood", 340, 40, HOST)
    (alarm,) = timeline.play(350).alarms
    assert 340 < alarm.detected_at.timestamp() - START < 344


def test_acknowledging_and_relearning():
    timeline = Timeline()
    timeline.launch("udp_flood", 320, 500, HOST, strength=0.1)
    (alarm,) = timeline.play(340).alarms
    action = Action(at=moment(START + 340), action="acknowledge", who="me")
    timeline.events += timeline.engine.act(alarm.id, action)
    timeline.play(360).events.extend(timeline.engine.relearn(HOST))
    (alarm,) = timeline.play(750).alarms
    assert (alarm.acknowledged, alarm.actions, alarm.end_reason) == (True, (action,), "accepted")
    with pytest.raises(KeyError):
        timeline.engine.act(alarm.id, action)


def test_at_the_cap_on_prefixes_a_flood_is_still_found():
    times = np.arange(0, 420, 0.01)
    scan = records(times, tcp_flags=2, bytes=44)
    scan.rows["dst_lo"] = (
        V4_MAPPED + 0xC6120000 + np.random.default_rng(1).integers(0, 65536, len(times))
    )
    timeline = Timeline(max_series=4000)
    timeline.launch("syn_flood", 400, 20, HOST)
    assert timeline.play(420, extra=[FlowBatch(scan.rows)]).named == [AT_HOST]
    view = timeline.engine.view()
    assert view.series <= 4000 and view.coarsened_records > 0


@pytest.mark.parametrize("name", ["ntp_reflection", "udp_flood"])
def test_a_flood_inside_a_spray_that_fills_the_tree(name):
    sprayed, target = ip_network("2001:db8::/32"), ip_network("2001:db8:beef:cafe::/64")
    times = np.arange(310, 390, 0.002)
    spray = records(times, proto=17, dst_port=4000, dst_lo=1, src_hi=0x3FFF << 48, sampling_rate=10)
    subnets = np.random.default_rng(1).integers(0, 2**32, len(times), np.uint64)
    spray.rows["dst_hi"] = subnets + np.uint64(0x20010DB8 << 32)
    timeline = Timeline(
        generator(records_per_second=30), networks=[NETWORK, sprayed], max_series=40_000
    )
    timeline.launch(name, 360, 30, target)
    assert [alarm.prefix for alarm in timeline.play(390, extra=[spray]).alarms] == [sprayed, target]


def test_a_carpet_that_is_there_from_the_first_record():
    timeline = Timeline()
    timeline.launch("carpet", 0, 20, CARPET)
    assert timeline.play(20).named == [AT_CARPET]


def test_a_probe_does_not_hide_a_flood_of_fewer_flows():
    udp = {"proto": 17, "dst_port": 8000, "sampling_rate": 1}
    probe = records(np.arange(310, 325, 1 / 400), bytes=1200, **udp)
    flood = records(np.arange(335, 345, 1 / 100), packets=5000, bytes=6_000_000, **udp)
    (alarm,) = Timeline().play(345, extra=[probe, flood]).alarms
    assert alarm.severity == "critical"
    assert alarm.observed.packets_per_second == pytest.approx(500_000, rel=0.1)


@pytest.mark.parametrize("pause", [10, 60])
def test_a_download_does_not_hide_a_flood_after_it(pause):
    peer = {"src_lo": V4_MAPPED + 0x14010101, "src_port": 443}
    download = records(np.arange(310, 325, 0.25), packets=400, bytes=560_000, **peer)
    flood = records(np.arange(325 + pause, 335 + pause, 0.002), packets=2, bytes=800)
    (alarm,) = Timeline().play(335 + pause, extra=[download, flood]).alarms
    assert 0 < alarm.detected_at.timestamp() - START - 325 - pause <= 4


@pytest.mark.parametrize(
    ("at", "columns", "severity"),
    [
        (0, {"proto": 0, "packets": 300, "bytes": 450_000}, "critical"),
        (20, {"proto": 0, "packets": 9, "bytes": 900}, "warning"),
        (20, {"proto": 17, "dst_port": 80, "packets": 0, "bytes": 100_000}, "critical"),
    ],
)
def test_blatant_floods_in_records_that_say_little(at, columns, severity):
    flood = records(np.arange(at, at + 5, 0.01), **columns)
    (alarm,) = Timeline().play(at + 5, extra=[flood]).alarms
    assert (alarm.prefix, alarm.severity) == (HOST, severity)
