"""Whole nodes on a three-server JetStream cluster: one attack, followed through every failure."""

import signal
from contextlib import ExitStack
from datetime import datetime
from ipaddress import ip_network
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from benchmarks.served import Served
from prefixhunter.cli.node import Node
from prefixhunter.flows.text.packed import to_arrow
from prefixhunter.settings import load
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic
from tests.cluster.rigs import Nats
from tests.outputs.rigs import Inbox, recording_script

START = 1_767_225_600
FLOOD = START + 330
NETWORK, TARGET = ip_network("198.18.0.0/19"), ip_network("198.18.20.9/32")


def test_one_attack_stays_one_alert(tmp_path, until):
    traffic = Traffic(TrafficSettings(networks=(NETWORK,), hosts=100, records_per_second=50))
    flood = traffic.launch("udp_flood", FLOOD, 30, TARGET, strength=0.08)  # too faint for rules
    script, _ = recording_script(tmp_path)
    with ExitStack() as running:
        nats, inbox = running.enter_context(Nats(tmp_path)), running.enter_context(Inbox())
        shared = {"networks": str(NETWORK), "clock": "event", "nats": nats.urls}
        shared["cluster"] = {"shards": 2, "lease_seconds": 3, "patience_seconds": 1}
        detector = {**shared, "role": "detect", "webhooks": [inbox.url], "snapshot_seconds": 1}
        detector["mitigation"] = {"script": str(script)}

        def start(name, **settings):
            own = {"listen": "127.0.0.1:0", "state": tmp_path / name}
            stack = running.enter_context(ExitStack())
            node = stack.enter_context(Node(load(None, settings | own)))
            http = httpx.Client(base_url=node.url, timeout=90, trust_env=False)
            return SimpleNamespace(http=stack.enter_context(http), stop=stack.close, node=node)

        first = running.enter_context(Served(**detector))
        first.start()
        east, west = (start(name, **shared, role="ingest") for name in ("east", "west"))
        sent = SimpleNamespace(until=START, records=0)

        def status(node=east):
            return node.http.get("/v1/status").json()

        def play(end, *sites):
            batch = traffic.flows(sent.until, end)
            for n, site in enumerate(sites):
                body = to_arrow(batch.select(np.arange(n, len(batch), len(sites))))
                until(lambda: site.http.post("/v1/flows", content=body).status_code == 200)  # noqa: B023
            sent.until, sent.records = end, sent.records + len(batch)

        def catch_up():
            until(lambda: status()["healthy"] and status()["clock"])
            until(lambda: datetime.fromisoformat(status()["clock"]).timestamp() > sent.until - 1)

        def alarms(node):
            return node.http.get("/v1/detections?min_severity=warning").json()["detections"]

        # A flood that enters at two sites adds up, and any node shows it and acts on it.
        until(lambda: status()["healthy"], 240)
        play(FLOOD - 2, east)
        for second in range(-1, 11):
            play(FLOOD + second, west, east)
        catch_up()
        [alarm] = until(lambda: alarms(west))
        assert alarm["prefix"] == str(TARGET)
        path = f"/v1/detections/{alarm['id']}"
        assert east.http.post(f"{path}/acknowledge", json={"who": "noc"}).json()["acknowledged"]
        assert until(lambda: west.http.get("/v1/mitigations").json()["mitigations"])
        assert str(TARGET) in west.http.get("/metrics").text
        whole = west.http.get(f"/v1/prefixes/{NETWORK}").json()["traffic"]["in"]
        assert whole["observed"]["packets_per_second"] > 0.8 * flood.packets_per_second
        until(lambda: inbox.taken)

        # Its detector freezes, and one that has never seen any traffic takes over.
        first.process.send_signal(signal.SIGSTOP)
        second = start("second", **detector)
        until(lambda: len(status()["cluster"]["nodes"]) == 3 and status()["healthy"])
        # One site stalls, which is no outage and does not stop the clock.
        play(FLOOD + 20, east)
        catch_up()
        assert status(second)["learning_progress"] == 1
        assert second.http.get("/v1/suspect").json()["detection"]["id"] == alarm["id"]

        # The deposed one wakes and gets its share again. Then a server of the broker dies.
        first.process.send_signal(signal.SIGCONT)
        until(lambda: len({shard["node"] for shard in status()["cluster"]["shards"]} - {None}) == 2)
        nats.servers[nats.busiest()].stop()
        play(FLOOD + 80, east)
        catch_up()
        until(lambda: west.http.get(path).json()["ended_at"])
        [ended] = alarms(west)
        assert (ended["id"], ended["acknowledged"]) == (alarm["id"], True)
        assert abs(datetime.fromisoformat(ended["ended_at"]).timestamp() - flood.end) < 10
        until(lambda: inbox.bodies[-1]["ended_at"])
        told = [(h["Prefixhunter-Event"], h["Webhook-Id"]) for h, _ in inbox.taken]
        assert [type for type, _ in told].count("opened") == 1
        assert {body["id"] for body in inbox.bodies} == {alarm["id"]}
        whole = west.http.get(f"/v1/prefixes/{NETWORK}").json()["traffic"]
        counted = whole["in"]["flows_total"] + whole["out"]["flows_total"]
        unclosed = len(traffic.flows(sent.until - 1, sent.until))
        assert sent.records - unclosed <= counted <= sent.records

        with pytest.raises(ValueError, match=r"made with tick = 1\.0"):
            start("odd", **shared, role="ingest", tick=2)
