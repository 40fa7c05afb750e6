"""Exporters as the running service sees them."""

import socket
import time
from contextlib import ExitStack

import pytest

from prefixhunter.addresses import split_address
from prefixhunter.cli.main import main
from tests.flows.text.collectors import COLLECTORS, written_by
from tests.flows.text.reading import FLOWS
from tests.flows.wire import crafted as c


@pytest.fixture
def listen(serve):
    """A service with `status()`, and with `send(datagram)` from one exporter."""

    def start(**settings):
        live = serve(udp=["127.0.0.1:0"], **settings)
        live.status = lambda: live.http.get("/v1/status").json()
        sender = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        sender.connect(split_address(live.status()["udp"][0]))
        live.send = sender.send
        return live

    with ExitStack() as sockets:
        yield start


def test_status_and_metrics_say_why_nothing_is_seen(listen, until):
    live, behind = listen(networks="10.0.0.0/8"), int(time.time()) - 3600
    assert "No datagram has arrived" in live.status()["sockets"][0]["advice"][0]
    live.send(c.message(9, c.data(300, c.FLOW), exported=behind))
    live.send(c.described(9, c.FLOW, exported=behind, sequence=5))
    live.send(b"not a flow")

    def exporter():
        return next((e for e in live.status()["exporters"] if e["outside_share"]), None)

    advice = " ".join(until(exporter)["advice"])
    for cause in ("Template 300", "no sampling rate", "gaps", "s behind", "touch no prefix"):
        assert cause in advice
    until(lambda: live.status()["refused_datagrams"]["unrecognised"] == 1)
    metrics = live.http.get("/metrics").text
    for name in ("missing_templates", "sequence_gaps_total", "outside_ratio"):
        assert f'prefixhunter_exporter_{name}{{exporter="127.0.0.1"}} 1' in metrics


def test_templates_survive_a_restart_of_the_service(listen, until):
    live = listen()
    live.send(c.message(10, c.template(10, 256, c.FLOW)))
    until(lambda: live.status()["exporters"])
    live.stop()
    live = listen()
    live.send(c.message(10, c.data(256, c.FLOW)))
    until(lambda: live.status()["records_accepted"] == 1)


def test_every_format_is_taken_by_post_send_flows_and_replay(serve, tmp_path, capsys):
    live, paths = serve(), []
    for number, name in enumerate(COLLECTORS):
        paths.append(path := tmp_path / str(number))
        path.write_bytes(written_by(name, FLOWS))
        receipt = live.http.post("/v1/flows", content=path.read_bytes()).json()
        assert receipt == {"accepted": len(FLOWS), "rejected": 0, "errors": []}, name
    for command in (["send", "--to", live.url], ["flows"], ["replay", "--networks", "10.0.0.0/8"]):
        assert main([*command, *map(str, paths)]) == 0
        assert f"{len(FLOWS) * len(paths)} records, 0 rejected" in capsys.readouterr().err
