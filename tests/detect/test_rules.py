import pytest

from prefixhunter.detect.rules import blackhole, flowspec, suggest
from tests.outputs.rigs import surge


def test_reflection_is_filtered_by_source_port_and_spares_the_rest():
    rule = suggest(surge(prefix="10.0.4.0/22", normal={"tcp_large": 990, "dns_reflection": 10}))
    assert rule.text == (
        "flow route { match { destination 10.0.4.0/22; protocol =17; source-port =123; } "
        "then { discard; } }"
    )
    assert (rule.attack_share, rule.normal_share) == (1, 0.01)


def test_dropping_syns_costs_all_tcp_however_few_they_are():
    normal = {"syn": 1, "tcp_large": 799, "quic": 200}
    assert suggest(surge(attack={"syn": 1e5}, normal=normal)).normal_share == 0.8


def test_each_vector_has_its_route_and_what_cannot_be_matched_lowers_the_share():
    attack = {"dns_reflection": 500, "fragments": 300, "unspecified": 200}
    rule = flowspec(surge(attack=attack))
    assert len(rule.text.splitlines()) == 2
    assert rule.attack_share == pytest.approx(0.8)
    assert suggest(surge(attack=attack)).type == "blackhole"
    assert suggest(surge(prefix="10.0.1.0/24", attack=attack)).type == "flowspec"


def test_a_dominant_port_narrows_the_rule():
    ports = {"top_local_ports": {27015: 0.95, 80: 0.05}}
    rule = suggest(surge(attack={"udp_small": 1e5}, evidence=ports))
    assert "destination-port =27015" in rule.text
    assert rule.attack_share == pytest.approx(0.95)


def test_an_outbound_flood_is_matched_by_its_source():
    rule = suggest(surge(direction="out", evidence={"top_local_ports": {123: 1}}))
    assert "source 10.0.1.5/32; protocol =17; source-port =123" in rule.text
    assert suggest(surge(direction="out", attack={"unspecified": 1e5})) is None


def test_a_blackhole_is_for_one_address():
    assert blackhole(surge(normal={"quic": 5})).normal_share == 1
    assert blackhole(surge(prefix="10.0.1.4/31", evidence={"top_hosts": {"10.0.1.5": 1}})) is None
    one = surge(prefix="2001:db8::/64", evidence={"top_hosts": {"2001:db8::7": 0.99}})
    assert blackhole(one).text == "route 2001:db8::7/128 next-hop 100::1 community [65535:666]"
    spread = surge(prefix="2001:db8::/64", evidence={"top_hosts": {"2001:db8::7": 0.2}})
    assert blackhole(spread) is None


def test_without_a_baseline_no_rule_is_called_harmless():
    assert suggest(surge(evidence={"trigger": "blatant"})).normal_share == 1
    assert suggest(surge(attack={}, evidence={"origin": "session"})).normal_share == 1


@pytest.mark.parametrize("kind", ["drop", "shape", "burst"])
def test_only_surges_have_a_rule(kind):
    assert suggest(surge(kind=kind)) is None
