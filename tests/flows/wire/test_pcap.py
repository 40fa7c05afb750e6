import io

import pytest

from prefixhunter.flows.batch import UnreadableInput
from prefixhunter.flows.wire import captures
from prefixhunter.flows.wire.pcap import is_pcap, read_pcap
from prefixhunter.flows.wire.settings import WireSettings
from tests.flows.wire import crafted as c

SFLOW = c.sflow(c.sample(c.raw_header(c.ethernet(c.ipv4(c.tcp())))))


def packet(payload):
    return c.ipv4(c.udp(payload), 17, src=c.ROUTER)


def read(capture):
    assert is_pcap(capture)
    parts = list(read_pcap(io.BytesIO(capture), WireSettings()))
    rows = [row for part in parts for row in c.as_dicts(part.batch)]
    return rows, [error for part in parts for error in part.errors]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("write", [c.pcap, c.pcapng, lambda *a: c.pcap(*a, nanoseconds=True)])
@pytest.mark.parametrize(
    ("link", "header"),
    [
        (1, c.ethernet(b"")),
        (0, b"\2\0\0\0"),
        (101, b""),
        (113, bytes(14) + b"\x08\0"),
        (276, b"\x08\0" + bytes(18)),
    ],
)
def test_formats_and_links(order, write, link, header):
    packets = packet(c.netflow5()), c.ipv4(c.tcp()), packet(b"other"), packet(SFLOW)
    rows, errors = read(write([header + p for p in packets], link, order))
    expected = [(c.ROUTER, c.NOW - 1), ("192.0.2.50", c.NOW + 0.5)]
    assert (c.columns(rows, "exporter end"), errors) == (expected, [])


def test_ipv6_transport():
    rows, _ = read(c.pcap([c.ipv6(c.udp(c.netflow5()), 17)], 101))
    assert c.columns(rows, "exporter") == [("2001:db8::1",)]


@pytest.mark.parametrize("write", [c.pcap, c.pcapng])
def test_fragments_out_of_order_and_across_chunks(monkeypatch, write):
    monkeypatch.setattr(captures, "CHUNK_BYTES", 100)
    whole = c.udp(c.netflow5(30))
    parts = [
        c.ipv4(whole[at : at + 600], 17, fragment=at // 8 | 0x2000 * (at < 1200))
        for at in (1200, 0, 600)
    ]
    assert len(read(write(parts, 101))[0]) == 30


@pytest.mark.parametrize("write", [c.pcap, c.pcapng])
def test_a_cut_capture_keeps_what_came_before(write):
    rows, errors = read(write([packet(c.netflow5())] * 3, 101)[:-10])
    assert len(rows) == 2
    assert "ends within a packet" in errors[0]


@pytest.mark.parametrize(
    ("capture", "cause"),
    [
        (c.pcap([c.ipv4(c.tcp())], 101), "softflowd"),
        (c.pcap([], 127), "link type 127"),
        (c.pcap([packet(c.message(9, c.data(300, c.FLOW)))], 101), "without their template 300"),
        (c.pcap([packet(c.netflow5())[:68]] * 2, 101), "-s 0"),
        (c.pcap([])[:10], "cut short"),
    ],
)
def test_a_useless_capture_names_the_cause(capture, cause):
    with pytest.raises(UnreadableInput, match=cause):
        read(capture)
