"""Real devices' datagrams, against what tshark, Logstash and Telegraf made of them."""

import json
import re
from pathlib import Path

import pytest

from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.flows.wire.settings import WireSettings
from tests.flows.wire.crafted import columns, feed

DATA = Path(__file__).parents[4] / "shared/data/exporters"
if not DATA.is_dir():
    pytest.skip("../shared/data/exporters is absent", allow_module_level=True)

CASES = json.loads((DATA / "logstash/cases.json").read_text())
NAMES = {
    "src": "srcaddr srcaddrv6 ipv4_src_addr ipv6_src_addr sourceIPv4Address sourceIPv6Address src",
    "dst": "dstaddr dstaddrv6 ipv4_dst_addr ipv6_dst_addr destinationIPv4Address "
    "destinationIPv6Address dst",
    "src_port": "srcport l4_src_port sourceTransportPort src_port",
    "dst_port": "dstport l4_dst_port destinationTransportPort dst_port",
    "proto": "protocol protocolIdentifier",
    "packets": "packets in_pkts packetDeltaCount in_packets permanent_packets packetTotalCount "
    "in_total_packets",
    "bytes": "octets in_bytes octetDeltaCount initiator_octets fwd_flow_delta_bytes "
    "permanent_octets in_permanent_bytes octetTotalCount in_total_bytes",
}
PROTOCOLS = {"tcp": 6, "udp": 17}


def expectation(event):
    """A reference's record in our columns. None if it has no address or no traffic."""
    row = {}
    for column, names in NAMES.items():
        value = next((event[name] for name in names.split() if name in event), 0)
        value = value[0] if isinstance(value, list) else value  # tshark: forward, then reverse
        row[column] = (
            value or None if column in ("src", "dst") else int(PROTOCOLS.get(value, value))
        )
    counts = (row["src"] or row["dst"]) and (row["packets"] or row["bytes"])
    return tuple(row.values()) if counts else None


def reverse_bytes(event):
    """Where tshark shows the answer: beside an ASA's or a biflow's own bytes."""
    both = event.get("permanent_octets")
    return int(both[1] if isinstance(both, list) else event.get("responder_octets", 0))


def messages(path):
    """A few files hold several datagrams, end to end."""
    data = path.read_bytes()
    while data:
        version, stated = int.from_bytes(data[:2]), int.from_bytes(data[2:4])
        size = {5: 24 + 48 * stated, 10: stated}.get(version, len(data))
        yield data[:size]
        data = data[size:]


def decode(paths):
    """The records as the references list them, and the reverse halves of biflows."""
    decoder = Decoder(WireSettings(), live=False)
    rows = feed(decoder, *(message for path in paths for message in messages(path)))
    assert not any(e.malformed_datagrams or e.missing_templates for e in decoder.health().exporters)
    return columns(rows, " ".join(NAMES))


def assert_same(ours, events):
    """Every expected record is there, and any other is the reverse half of one of them."""
    expected = [row for row in map(expectation, events) if row]
    for row in expected:
        assert row in ours
        ours.remove(row)
    for event in events:
        if (back := reverse_bytes(event)) and (row := expectation(event)):
            src, dst, sport, dport, proto, *_ = row
            assert (dst, src, dport, sport, proto, back) in [(*r[:5], r[6]) for r in ours]
    reversed_ends = {
        (dst, src, dport, sport, proto) for src, dst, sport, dport, proto, *_ in expected
    }
    assert all(row[:5] in reversed_ends for row in ours)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_logstash_case(case):
    ours = decode(DATA / "logstash" / name for name in case["files"])
    for event in case["expected_events"]:
        assert expectation(event["netflow"]) in [*ours, None]
    flows = case["tshark_flows"]
    if case["name"] == "Netflow 9 H3C":  # tshark stops after the first record
        assert len(ours) == case["record_count"]
        return
    if case["name"] == "Netflow 9 Cisco ASA #2":  # a teardown repeats its connection's update
        flows = list({flow["flow_id"]: flow for flow in flows}.values())
    assert_same(ours, flows)


@pytest.mark.parametrize("folder", sorted((DATA / "telegraf").glob("*/")), ids=lambda f: f.name)
def test_telegraf_case(folder):
    lines = (folder / "expected.out").read_text().splitlines()
    events = [dict(re.findall(r'[ ,](\w+)="?([^", ]*?)[u"](?=[, ]|$)', line)) for line in lines]
    assert_same(decode(sorted(folder.glob("*.bin"))), events)
