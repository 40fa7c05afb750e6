import shutil
import struct
import subprocess
from ipaddress import IPv4Address, IPv6Address

import numpy as np
import pytest

from prefixhunter.simulate.datagrams import MAX_DATAGRAM_BYTES, PROTOCOLS, Encoder
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

NOW = 1_767_261_600
needs_tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")


@pytest.fixture(scope="module")
def batch():
    return Traffic(TrafficSettings(records_per_second=200, seed=3)).flows(NOW - 2, NOW)


def tshark(tmp_path, datagrams, dissector, fields):
    """Every value of each field, and whether any datagram was malformed or out of sequence."""
    capture = tmp_path / "datagrams.pcap"
    with capture.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101))
        for payload in datagrams:
            size = len(payload) + 28
            file.write(struct.pack("<IIII", NOW, 0, size, size))
            file.write(struct.pack(">HHIBBHII", 0x4500, size, 0, 64, 17, 0, 0, 0))
            file.write(struct.pack(">HHHH", 9, 9, size - 20, 0) + payload)
    command = ["tshark", "-n", "-r", capture, "-d", f"udp.port==9,{dissector}", "-T", "fields"]
    command += [f"-e{field}" for field in fields]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    columns = zip(*(line.split("\t") for line in lines), strict=True)
    return [[value for cell in column if cell for value in cell.split(",")] for column in columns]


def destinations(rows):
    return sorted(
        str(IPv6Address(int(hi) << 64 | int(lo)) if hi else IPv4Address(int(lo) & 0xFFFFFFFF))
        for hi, lo in zip(rows["dst_hi"], rows["dst_lo"], strict=True)
    )


@needs_tshark
@pytest.mark.parametrize("protocol", ["netflow5", "netflow9", "ipfix"])
def test_tshark_reads_the_same_flows(tmp_path, batch, protocol):
    names = "dstaddr dstaddrv6 packets octets srcport timedelta unexpected_sequence_number"
    v4, v6, packets, octets, ports, seconds, gaps = tshark(
        tmp_path,
        Encoder(protocol).encode(batch, NOW),
        "cflow",
        [f"cflow.{name}" for name in names.split()],
    )
    rows = batch.rows[batch.rows["dst_hi"] == 0] if protocol == "netflow5" else batch.rows
    assert sorted(v4 + v6) == destinations(rows)
    for values, column in ((packets, "packets"), (octets, "bytes"), (ports, "src_port")):
        assert sorted(map(int, values)) == sorted(rows[column])
    assert sum(map(float, seconds)) == pytest.approx((rows["end"] - rows["start"]).sum(), abs=0.01)
    assert not gaps


@needs_tshark
def test_tshark_reads_one_sflow_sample_for_each_packet(tmp_path, batch):
    fields = ["ip.dst", "ipv6.dst", "sflow_245.header.frame_length", "sflow_245.agent"]
    v4, v6, lengths, agents = tshark(tmp_path, Encoder("sflow").encode(batch, NOW), "sflow", fields)
    rows = batch.rows
    inner = [address for address in v4 + v6 if address != "0.0.0.0"]
    assert sorted(inner) == destinations(np.repeat(rows, rows["packets"].astype(int)))
    assert sum(int(length) - 18 for length in lengths) == rows["bytes"].sum()
    assert set(agents) == set(batch.exporters)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_datagrams_fit_an_ethernet_frame(batch, protocol):
    encoder = Encoder(protocol)
    assert max(map(len, encoder.encode(batch, NOW))) <= MAX_DATAGRAM_BYTES
    assert encoder.encode(batch.select(np.zeros(0, int)), NOW) == []


def test_templates_are_sent_again_in_time(batch):
    encoder = Encoder("ipfix")
    first, soon, later = (len(encoder.encode(batch, NOW + wait)) for wait in (0, 1, 11))
    assert first == later == soon + len(batch.exporters)
