"""Whole nodes, on real NATS servers."""

import json
import signal
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from ipaddress import ip_network
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

from benchmarks.served import Served
from prefixhunter.cli.node import Node
from prefixhunter.flows.text.packed import to_arrow
from prefixhunter.settings import load
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic
from tests.api.test_sessions import search
from tests.cluster.rigs import Nats
from tests.outputs.rigs import Inbox, recording_script

START = 1_767_225_600
FLOOD = START + 330
NETWORK, TARGET = ip_network("198.18.0.0/19"), ip_network("198.18.20.9/32")


def start_node(running, folder, name, **settings):
    settings |= {"listen": "127.0.0.1:0", "state": folder / name}
    stack = running.enter_context(ExitStack())
    node = stack.enter_context(Node(load(None, settings)))
    http = stack.enter_context(httpx.Client(base_url=node.url, timeout=90, trust_env=False))
    return SimpleNamespace(http=http, stop=stack.close, node=node, settings=settings)


def test_one_attack_stays_one_alert_through_every_failure(tmp_path, until):
    traffic = Traffic(TrafficSettings(networks=(NETWORK,), hosts=100, records_per_second=50))
    flood = traffic.launch("udp_flood", FLOOD, 30, TARGET, strength=0.08)  # too faint for rules
    script, _ = recording_script(tmp_path)
    with ExitStack() as running:
        nats, inbox = running.enter_context(Nats(tmp_path)), running.enter_context(Inbox())
        shared = {"networks": str(NETWORK), "clock": "event", "nats": nats.urls}
        shared["cluster"] = {"shards": 2, "lease_seconds": 3, "patience_seconds": 1}
        detector = {**shared, "role": "detect", "webhooks": [inbox.url], "snapshot_seconds": 1}
        detector["mitigation"] = {"script": str(script)}

        start = partial(start_node, running, tmp_path)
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
        assert west.http.get("/v1/bursts").json()["sources"]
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


def test_the_operator_works_through_any_node_and_loses_nothing_with_all_of_them(tmp_path, until):
    script, calls = recording_script(tmp_path)
    with ExitStack() as running:
        nats = running.enter_context(Nats(tmp_path, size=1))
        shared = {"networks": str(NETWORK), "nats": nats.urls, "cluster": {"shards": 2}}
        mitigation = {"mode": "manual", "script": str(script)}
        start = partial(start_node, running, tmp_path, **shared)
        detector, site = start("a", role="detect", mitigation=mitigation), start("b", role="ingest")
        http = site.http

        def flood(host):
            row = {"dst_addr": host, "proto": 17, "src_port": 123, "packets": 20_000}
            rows = [{**row, "src_addr": f"192.0.2.{n}", "bytes": 9e6} for n in range(100)]
            assert http.post("/v1/flows", json=rows).json()["accepted"] == 100
            return until(lambda: http.get(f"/v1/detections?prefix={host}").json()["detections"])[0]

        def end_reason(id):
            return until(lambda: http.get(f"/v1/detections/{id}").json()["end_reason"])

        until(lambda: http.get("/healthz").is_success)
        with connect(site.node.url.replace("http", "ws") + "/v1/events", proxy=None) as events:
            banned, usual = flood("198.18.1.1")["id"], flood("198.18.17.1")["id"]
            assert json.loads(events.recv(60))["detection"]["id"] == banned
        assert http.get(f"/v1/detections/{banned}/history").json()["flows"]
        until(lambda: http.post("/v1/mitigations", json={"id": banned}).is_success)
        until(lambda: http.post("/v1/mitigations", json={"id": banned}).status_code == 409)
        until(calls)
        assert http.post(f"/v1/detections/{usual}/expect").status_code == 201
        assert end_reason(usual) == "expected"
        assert http.post(f"/v1/detections/{usual}/acknowledge").json()["acknowledged"]
        relearnt = flood("198.18.18.1")["id"]
        assert http.post("/v1/relearn", json={"prefix": "198.18.18.0/24"}).is_success
        assert end_reason(relearnt) == "accepted"
        [found] = search(http, "198.18.4.77/32")["detections"]
        until(lambda: detector.http.get(f"/v1/detections/{found}").is_success)

        wider = {"networks": f"{NETWORK},203.0.113.0/24"}
        detector.node.reload(load(None, detector.settings | wider))
        until(lambda: any("differ in `networks`" in p for p in site.node.problems()))
        site.node.reload(load(None, site.settings | wider))
        until(lambda: http.get("/healthz").is_success)
        assert flood("203.0.113.5")["network"] == "203.0.113.0/24"

        detector.stop()
        until(lambda: "no detector runs" in http.get("/healthz").text)
        assert http.get(f"/v1/prefixes/{NETWORK}").status_code == 503
        assert http.get("/metrics").is_success
        site.stop()
        http = start("c", role="detect", mitigation=mitigation, **wider).http
        until(lambda: http.get("/healthz").is_success)
        assert http.get(f"/v1/detections/{usual}").json()["acknowledged"]
        assert http.get(f"/v1/detections/{banned}").json()["ended_at"] is None
        assert len(http.get("/v1/expectations").json()["expectations"]) == 1
        [rule] = http.get("/v1/mitigations?state=active").json()["mitigations"]
        assert (rule["detection_id"], len(calls())) == (banned, 1)
