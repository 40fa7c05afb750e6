"""softflowd, nfreplay and pmacct export a capture to the running service, over loopback."""

import os
import random
import shutil
import signal
import socket
import struct
import subprocess
import time
from collections import Counter
from datetime import datetime

import pytest

from prefixhunter.cli.main import main
from prefixhunter.engine import Engine
from prefixhunter.flows.summary import IN
from prefixhunter.flows.wire.decoder import Decoder
from tests.flows.wire import crafted as c

PROGRAMS = ("tshark", "softflowd", "nfcapd", "nfdump", "nfreplay", "pmacctd")
if absent := [name for name in PROGRAMS if not shutil.which(name)]:
    pytest.skip(f"not installed: {', '.join(absent)}", allow_module_level=True)

VICTIM = "198.18.0.77"


def run(*words):
    utc = os.environ | {"TZ": "UTC"}
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, timeout=90, env=utc)
    assert done.returncode == 0, done.stderr
    return done.stdout


def frame(dice, dst, proto, src_port):
    size = dice.randrange(1200)
    ports = struct.pack("!HH", src_port, dice.randrange(1024, 65536))
    rest = c.tcp(0x18)[4:] if proto == 6 else c.udp(bytes(size))[4:8]
    src = f"203.0.{dice.randrange(256)}.{dice.randrange(1, 255)}"
    return c.ethernet(c.ipv4(ports + rest + bytes(size), proto, src=src, dst=dst))


def write_capture(path, seconds, flood_from=None):
    """Twenty short connections a second, to twenty hosts, until now."""
    dice, start, packets = random.Random(1), int(time.time()) - seconds, []
    for _ in range(20 * seconds):
        at, dst = start + dice.random() * seconds, f"198.18.0.{dice.randrange(1, 21)}"
        packets += [(at, frame(dice, dst, dice.choice((6, 17)), 443))] * dice.randrange(1, 4)
    if flood_from:
        for _ in range(4000):
            packets += [(start + flood_from + 4 * dice.random(), frame(dice, VICTIM, 17, 123))] * 5
    times, frames = zip(*sorted(packets), strict=True)
    path.write_bytes(c.pcap(frames, times=times))
    return start


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """A capture, and its packets and IP bytes by tshark."""
    write_capture(path := tmp_path_factory.mktemp("capture") / "traffic.pcap", 10)
    sizes = run("tshark", "-n", "-r", path, "-T", "fields", "-e", "ip.len").split()
    return path, {"packets": len(sizes), "bytes": sum(map(int, sizes))}


@pytest.fixture
def listening(serve, monkeypatch):
    """A service with `port`, and with `totals()`, which stops it and sums what its engine took."""
    totals, ingest = Counter(), Engine.ingest

    def counting(engine, summary):
        inbound = summary.cells[summary.cells["direction"] == IN]
        totals.update(packets=inbound["packets"].sum(), bytes=inbound["bytes"].sum())
        return ingest(engine, summary)

    def start(**settings):
        live = serve(udp=["127.0.0.1:0"], **settings)
        live.port = live.http.get("/v1/status").json()["udp"][0].rpartition(":")[2]
        live.totals = lambda: live.stop() or totals
        monkeypatch.setattr(Engine, "ingest", counting)
        return live

    return start


def softflowd(path, port, version, *more):
    run(
        "softflowd", "-d", "-c", "none", "-r", path, "-n", f"127.0.0.1:{port}", "-v", version, *more
    )


@pytest.mark.parametrize("options", ["5", "9", "10", "10 -b", "10 -A nano"])
def test_softflowd(capture, listening, options):
    live = listening()
    softflowd(capture[0], live.port, *options.split())
    assert live.totals() == capture[1]


@pytest.fixture(scope="module")
def collected(capture, until):
    """The capture's flows in nfcapd's file, and nfdump's totals of them."""
    (folder := capture[0].parent / "nfcapd").mkdir()
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["nfcapd", "-b", "127.0.0.1", "-p", str(port), "-w", folder, "-t", "2"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as nfcapd:
        try:
            until(lambda: any(folder.iterdir()))
            softflowd(capture[0], port, 10, "-A", "milli")
            until(lambda: any(folder.glob("nfcapd.2*")))
        finally:
            nfcapd.terminate()
    run("nfdump", "-R", folder, "-w", file := folder.parent / "flows.nf")
    lines = dict(line.split(": ") for line in run("nfdump", "-r", file, "-I").splitlines())
    totals = {name: int(lines[name.title()]) for name in ("packets", "bytes")}
    assert totals["packets"]
    return file, totals


@pytest.mark.parametrize("version", [5, 9])
def test_nfreplay(collected, listening, version):
    live = listening()
    run("nfreplay", "-r", collected[0], "-H", "127.0.0.1", "-p", live.port, "-v", version)
    assert live.totals() == collected[1]


@pytest.mark.parametrize("layout", ["json", "csv"])
def test_nfdumps_output_is_sent(collected, listening, tmp_path, layout):
    live = listening(clock="event")
    (path := tmp_path / "flows").write_text(run("nfdump", "-r", collected[0], "-o", layout))
    assert main(["send", str(path), "--to", live.url]) == 0
    assert live.totals() == collected[1]


def test_pmaccts_sflow_probe(capture, listening, tmp_path, monkeypatch, until):
    """The probe leaves a packet out, so tshark reads the datagrams that it sent."""
    sent, decode = [], Decoder.decode

    def copying(decoder, arrivals):
        places = arrivals.table[["at", "size"]].tolist()
        sent.extend(arrivals.data[at : at + size].tobytes() for at, size in places)
        return decode(decoder, arrivals)

    live = listening()
    monkeypatch.setattr(Decoder, "decode", copying)
    (config := tmp_path / "pmacctd.conf").write_text(
        f"pcap_savefile: {capture[0]}\nplugins: sfprobe\nsampling_rate: 1\n"
        f"sfprobe_receiver: 127.0.0.1:{live.port}\nsfprobe_agentip: 127.0.0.1\n"
        "pcap_savefile_wait: true\n"  # or it may exit before its last datagram is sent
    )
    least = 0.99 * capture[1]["packets"]
    with subprocess.Popen(["pmacctd", "-f", config], start_new_session=True) as pmacctd:
        try:
            until(lambda: live.http.get("/v1/status").json()["records_accepted"] >= least)
        finally:
            os.killpg(pmacctd.pid, signal.SIGKILL)
    totals = live.totals()
    frames = [c.ethernet(c.ipv4(c.udp(datagram), 17)) for datagram in sent]
    (path := tmp_path / "sflow.pcap").write_bytes(c.pcap(frames))
    lines = run("tshark", "-n", "-r", path, "-dudp.port==2055,sflow", "-Tfields", "-eip.len")
    sizes = [int(size) for line in lines.split() for size in line.split(",")[1:]]
    assert totals == {"packets": len(sizes), "bytes": sum(sizes)}
    assert len(sizes) >= least


def test_a_flood_that_softflowd_exports_is_detected(listening, until, tmp_path):
    start = write_capture(path := tmp_path / "flood.pcap", 420, flood_from=400)
    live = listening(clock="event")
    # From a file, softflowd exports only when its table is full: a small one keeps flows in order.
    softflowd(path, live.port, 10, "-A", "milli", "-m", 16)

    def alarms():
        return live.http.get("/v1/detections?min_severity=warning").json()["detections"]

    (alarm,) = until(alarms)
    assert (alarm["prefix"], alarm["vectors"]) == (f"{VICTIM}/32", ["ntp_reflection"])
    assert 400 <= datetime.fromisoformat(alarm["detected_at"]).timestamp() - start < 404
