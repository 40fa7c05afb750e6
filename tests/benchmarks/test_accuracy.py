from ipaddress import ip_network

from benchmarks.accuracy import Alarm, StaticThresholds, score
from prefixhunter.simulate.scenarios import Episode
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

NOON = 1_767_268_800


def test_each_kind_of_fault_is_counted():
    def episode(name, prefix):
        return Episode(name, ip_network(prefix), 100, 160, 1)

    episodes = [
        episode("syn_flood", "10.0.0.1/32"),
        episode("carpet", "10.0.4.0/22"),
        episode("udp_flood", "10.1.0.1/32"),
        episode("speed_test", "10.2.0.1/32"),
    ]
    alarms = [
        (99, "10.1.0.1/32", "in"),  # too early
        (101, "10.0.0.1/32", "in"),
        (103, "10.0.4.0/23", "in"),
        (104, "10.0.6.0/23", "in"),  # a repeat
        (105, "10.1.0.0/24", "in"),  # too wide
        (106, "10.1.0.1/32", "out"),  # the wrong way
        (107, "10.2.0.1/32", "in"),  # harmless
    ]
    result = score(episodes, [Alarm(at, ip_network(p), way) for at, p, way in alarms], 15)
    assert (result.scenarios, result.delays, result.exact) == (3, [1, 3], 1)
    assert (result.repeats, result.false) == (1, 4)


def test_static_thresholds_see_a_host_flood_and_not_a_carpet():
    traffic = Traffic(TrafficSettings(records_per_second=20, exporters=1))
    flood = traffic.launch("syn_flood", NOON, strength=0.5)
    traffic.launch("carpet", NOON)
    rival = StaticThresholds(traffic.settings.networks)
    for _, batch in traffic.batches(NOON, NOON + 20):
        rival.feed(batch)
    # A 5 s moving average of 40,000 packets/s passes 20,000 after 5 ln 2 = 3.5 s.
    assert rival.alarms() == [Alarm(NOON + 4, flood.prefix, "in")]
