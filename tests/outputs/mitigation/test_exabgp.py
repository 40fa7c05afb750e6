"""A real ExaBGP, peering with a real GoBGP."""

import pytest

from prefixhunter.detect.rules import MATCHES, blackhole, flowspec
from prefixhunter.outputs.mitigation.exabgp import tell_exabgp
from prefixhunter.outputs.mitigation.reconciler import Reconciler, Route
from prefixhunter.outputs.options import MitigationSettings
from prefixhunter.outputs.worker import Undelivered
from tests.outputs.rigs import surge

EVIDENCE = {
    "top_protocols": {47: 0.5, 50: 0.5},
    "top_remote_ports": {53: 0.5, 123: 0.5},
    "top_local_ports": {80: 1},
    "top_hosts": {"2001:db8::7": 1},
}


@pytest.fixture
def announcer(store, exabgp, running):
    def start(texts):
        reconciler = Reconciler("exabgp", MitigationSettings(reconcile_seconds=0.5), store.database)
        reconciler.load()
        reconciler.want(Route(endpoint=exabgp.pipe, text=text) for text in texts)
        return running(reconciler)

    return start


def test_every_kind_of_rule_reaches_the_router_as_meant_and_leaves_it(gobgp, announcer, until):
    texts = []
    for prefix in ("10.0.1.5/32", "2001:db8::/64"):
        texts.append(blackhole(surge(prefix=prefix, evidence=EVIDENCE)).text)
        made = (surge(prefix=prefix, attack={name: 1}, evidence=EVIDENCE) for name in MATCHES)
        texts += [flowspec(detection).text for detection in made]
    texts.append(flowspec(surge(prefix="2001:db8::/48", direction="out")).text)
    reconciler = announcer(texts)
    families = ("ipv4", "ipv6", "ipv4-flowspec", "ipv6-flowspec")
    until(lambda: not reconciler.pending())
    until(lambda: sum(len(gobgp.routes(family) or ()) for family in families) == len(texts))
    [(prefix, attributes)] = gobgp.routes("ipv4").items()
    assert prefix == "10.0.1.5/32" and {"type": 8, "communities": [65535 << 16 | 666]} in attributes
    assert list(gobgp.routes("ipv6")) == ["2001:db8::7/128"]
    flows = gobgp.routes("ipv4-flowspec")
    assert flows.keys() >= {
        "[destination: 10.0.1.5/32][protocol: ==tcp][destination-port: ==80][tcp-flags: S&!A]",
        "[destination: 10.0.1.5/32][protocol: ==udp][destination-port: ==80][packet-length: <200]",
        "[destination: 10.0.1.5/32][protocol: ==udp][source-port: ==53 ==123]",
    }
    discard = {"type": 16, "value": [{"type": 128, "subtype": 6, "as": 0, "rate": 0}]}
    assert all(discard in attributes for attributes in flows.values())
    outbound = "[source: 2001:db8::/48/0][protocol: ==udp][source-port: ==123]"
    assert outbound in gobgp.routes("ipv6-flowspec")
    reconciler.want([])
    until(lambda: all(gobgp.routes(family) == {} for family in families))


def test_routes_follow_restarts_of_either_side_and_of_the_service(gobgp, exabgp, announcer, until):
    def tables():
        return [len(gobgp.routes(family) or ()) for family in ("ipv4", "ipv4-flowspec")]

    stays, goes = blackhole(surge()).text, flowspec(surge()).text
    reconciler = announcer([stays, goes])
    until(lambda: tables() == [1, 1])
    exabgp.stop()
    until(lambda: tables() == [0, 0] and reconciler.problem and not reconciler.confirmed())
    exabgp.start()
    until(lambda: tables() == [1, 1])
    gobgp.stop()
    gobgp.start()
    until(lambda: tables() == [1, 1])
    reconciler.stop(10)
    gobgp.stop()
    reconciler = announcer([stays])  # withdraws while the session is down
    until(lambda: not reconciler.pending())
    gobgp.start()
    until(lambda: tables() == [1, 0])
    with pytest.raises(Undelivered, match="refused"):
        tell_exabgp(exabgp.pipe, "announce route nonsense")
    reconciler.want([])
    until(lambda: tables() == [0, 0])


def test_an_ordinary_file_is_not_written_to(tmp_path):
    for name in ("exabgp.in", "exabgp.out"):
        (tmp_path / name).touch()
    with pytest.raises(Undelivered, match="not a named pipe"):
        tell_exabgp(tmp_path / "exabgp.in", "version")
    assert (tmp_path / "exabgp.in").read_text() == ""
