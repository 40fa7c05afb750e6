import struct

import pytest

from tests.flows.wire import crafted as c
from tests.flows.wire.crafted import columns, feed

V4 = c.ipv4(c.tcp(0x12), length=1400)
MAIN = "src dst src_port dst_port proto tcp_flags packets bytes"
EXPECTED = ("198.51.100.7", "198.18.0.9", 1234, 443, 6, 0x12, 1, 1400)


def one(decoder, frame, names=MAIN):
    return columns(feed(decoder, c.sflow(c.sample(c.raw_header(frame)))), names)[0]


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("agent", ["192.0.2.50", "2001:db8::50"])
def test_samples_among_counters_and_other_records(decoder, expanded, agent):
    records = c.tagged(1001, bytes(16)), c.raw_header(c.ethernet(V4))
    samples = [c.sample(*records, rate=rate, expanded=expanded) for rate in (512, 1024)]
    rows = feed(decoder, c.sflow(c.tagged(2, bytes(40)), *samples, agent=agent))
    assert columns(rows, f"{MAIN} sampling_rate in_if out_if exporter end") == [
        (*EXPECTED, rate, 3, 4, agent, c.NOW) for rate in (512, 1024)
    ]


def test_an_agent_without_an_address_is_named_by_its_source(decoder):
    datagram = c.sflow(c.sample(c.raw_header(V4, protocol=11)), agent="0.0.0.0")
    assert columns(feed(decoder, datagram), "exporter bytes") == [(c.ROUTER, 1400)]


@pytest.mark.parametrize(
    "frame",
    [
        c.ethernet(b"\0\1\x08\0" + V4, 0x8100),
        c.ethernet(b"\0\1\x81\0\0\2\x08\0" + V4, 0x88A8),
        c.ethernet(b"\0\1\0\x40\0\2\1\x40" + V4, 0x8847),
        c.ethernet(b"\x11\0\0\1\5\0\0\x21" + V4, 0x8864),
        c.ethernet(b"\x46" + V4[1:20] + bytes(4) + V4[20:]),
    ],
    ids=["vlan", "qinq", "mpls", "pppoe", "ip-options"],
)
def test_encapsulations(decoder, frame):
    assert one(decoder, frame) == EXPECTED


def test_ipv6_extension_headers(decoder):
    chain = b"\x33\0" + bytes(6) + b"\x2c\1" + bytes(10) + b"\6\0\0\1" + bytes(4)
    frame = c.ethernet(c.ipv6(chain + c.tcp(), proto=0), 0x86DD)
    assert one(decoder, frame) == ("2001:db8::1", "fd00::2", 1234, 443, 6, 2, 1, 88)


@pytest.mark.parametrize(
    "frame",
    [
        c.ethernet(c.ipv4(c.udp(), 17, fragment=185)),
        c.ethernet(c.ipv6(b"\x11\0\5\xc8" + bytes(4) + c.udp(), 44), 0x86DD),
    ],
)
def test_later_fragments_have_no_ports(decoder, frame):
    assert one(decoder, frame, "proto src_port fragment") == (17, 0, True)


def test_the_frames_length_serves_where_ip_has_none(decoder):
    assert one(decoder, c.ethernet(c.ipv4(c.tcp(), length=0)), "bytes") == (1500,)


def test_an_impossible_sample_is_counted_and_dropped(decoder):
    huge = c.raw_header(c.ethernet(c.ipv4(c.tcp(), length=0)), length=1 << 30)
    usual = c.raw_header(c.ethernet(c.ipv4(c.tcp())))
    assert c.columns(c.feed(decoder, c.sflow(c.sample(huge), c.sample(usual))), "bytes") == [(40,)]
    (health,) = decoder.health().exporters
    assert (health.implausible_records, health.records) == (1, 1)


def test_a_header_that_the_agent_decoded(decoder):
    addresses = c.packed("198.51.100.7", 4) + c.packed("198.18.0.9", 4)
    body = struct.pack("!II", 1400, 6) + addresses + struct.pack("!IIII", 1234, 443, 0x12, 0)
    assert columns(feed(decoder, c.sflow(c.sample(c.tagged(3, body)))), MAIN) == [EXPECTED]
