import json
import socket
import struct
import sys
import time

import pytest

from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def test_the_sender_restamps_and_renumbers_each_exporters_datagrams():
    from benchmarks.speed.sender import Sender

    settings = TrafficSettings(networks=["10.0.0.0/16"], records_per_second=200, exporters=2)
    batch = Traffic(settings).flows(1.7e9, 1.7e9 + 2)
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        sender, began = Sender(batch, "netflow5", receiver.getsockname()[1]), time.time()
        sent = sender.send(3 * sender.records, 1)
        assert 0 < sent <= 3 * sender.records
        sequences = {}
        for _ in range(sent // 30):
            datagram, (source, _) = receiver.recvfrom(2000)
            _, count, uptime, seconds, _, sequence = struct.unpack_from(">HHIIII", datagram)
            (last,) = struct.unpack_from(">I", datagram, 24 + 28)
            assert began - 0.01 <= seconds + (last - uptime) / 1000 <= time.time()
            assert sequence == sequences.get(source, 0)
            sequences[source] = sequence + count
    assert set(sequences) == {"127.0.1.1", "127.0.1.2"}


def test_a_report_shows_the_rows_that_are_lost(tmp_path):
    from benchmarks.speed.report import Result, write

    won = Result("delay", "s", 1, 4, "rival", 2, less_is_better=True)
    lost = Result("speed", "records/s", 3, 2, "rival", 2)
    write(tmp_path, [won, lost], {"memory": "no rival"})
    results = json.loads((tmp_path / "speed.json").read_text())["results"]
    assert [(result["ratio"], result["met"]) for result in results] == [(4, True), (1.5, False)]
    table = (tmp_path / "speed.md").read_text()
    assert table.count("**no**") == 1
    assert "no rival" in table
