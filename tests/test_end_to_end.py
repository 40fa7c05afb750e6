"""Traffic in over real sockets, and detections out through every interface."""

import json
import shutil
import subprocess
import time
from ipaddress import ip_network

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from prefixhunter.cli.main import main
from prefixhunter.engine import Engine
from prefixhunter.flows.text.native import to_frame
from prefixhunter.flows.text.packed import to_arrow
from prefixhunter.playback import Playback
from prefixhunter.settings import load
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

START = 1_767_225_600
FLOOD = START + 400
NETWORKS = "198.18.0.0/16,2001:db8:100::/40"
CARPET = ip_network("198.18.4.0/22")


def everyday(**changes):
    return Traffic(TrafficSettings(**{"hosts": 300, "records_per_second": 200, **changes}))


def post(live, batch):
    assert live.http.post("/v1/flows", content=to_arrow(batch)).json()["accepted"] == len(batch)


def play(live, traffic, start, end):
    post(live, traffic.flows(start, end))
    settle(live)


def settle(live):
    live.service.runner.command(lambda _: []).result()


def socket_to(live, path):
    return connect(live.url.replace("http", "ws") + path, proxy=None, max_queue=None)


def alarms(live):
    return live.http.get("/v1/detections?min_severity=warning").json()["detections"]


def samples(live, name):
    families = text_string_to_metric_families(live.http.get("/metrics").text)
    return [s for family in families for s in family.samples if s.name == f"prefixhunter_{name}"]


@pytest.mark.parametrize("way", ["post", "websocket"])
def test_a_carpet_is_named_everywhere_and_ends_with_the_flood(serve, way):
    live, traffic = serve(networks=NETWORKS, clock="event"), everyday()
    traffic.launch("carpet", FLOOD, 20, CARPET)
    assert live.http.get("/v1/suspect").json() == {
        "state": "blind",
        "prefix": None,
        "detection": None,
    }
    with socket_to(live, "/v1/flows") as flows, socket_to(live, "/v1/events") as events:

        def send(start, end):
            for _, batch in traffic.batches(start, end, 50):
                if way == "post":
                    post(live, batch)
                else:
                    flows.send(to_frame(batch).write_ndjson())
                    assert json.loads(flows.recv())["accepted"] == len(batch)
            settle(live)

        def next_alarm(type):
            while True:
                event = json.loads(events.recv(60))
                if event["detection"]["severity"] != "info" and type in (None, event["type"]):
                    return event["detection"]

        send(START, FLOOD)
        assert live.http.get("/v1/suspect").json()["state"] in ("quiet", "searching")
        assert alarms(live) == []

        send(FLOOD, FLOOD + 15)
        suspect = live.http.get("/v1/suspect").json()
        assert (suspect["state"], suspect["prefix"]) == ("detected", str(CARPET))
        assert suspect["detection"]["evidence"]["walk"][-1]["prefix"] == str(CARPET)
        assert next_alarm(None)["id"] == suspect["detection"]["id"]
        assert [s.labels["prefix"] for s in samples(live, "alarm")] == [str(CARPET)]
        seen = live.http.get(f"/v1/prefixes/{CARPET}").json()["traffic"]["in"]
        assert seen["observed"]["packets_per_second"] > 2 * seen["expected"]["packets_per_second"]

        send(FLOOD + 15, FLOOD + 200)
        ended = next_alarm("ended")
    assert (ended["prefix"], ended["end_reason"]) == (str(CARPET), "subsided")
    assert alarms(live) == [ended]
    assert samples(live, "alarm") == []
    history = live.http.get(f"/v1/detections/{ended['id']}/history").json()
    assert history["series"][0]["at"] < ended["started_at"]
    assert history["flows"]


def test_everyday_traffic_raises_no_alarm(serve):
    live = serve(networks=NETWORKS, clock="event")
    play(live, everyday(seed=5), START, START + 900)
    assert live.http.get("/v1/status").json()["learning_progress"] == 1
    assert alarms(live) == []


def test_a_flood_is_found_by_the_wall_clock(serve, until):
    traffic, settings = everyday(), load(None, {"networks": NETWORKS})
    past = Playback(settings.detection, settings.wire)
    past.feed(traffic.flows(time.time() - 400, time.time()))
    live = serve(networks=NETWORKS, engine=past.engine)
    sent = time.time()
    target = traffic.launch("syn_flood", sent, 90).prefix

    def found():
        nonlocal sent
        start, sent = sent, time.time()
        if len(batch := traffic.flows(start, sent)):
            post(live, batch)
        return live.http.get("/v1/suspect").json()["prefix"] == str(target) and alarms(live)

    assert str(target) in [alarm["prefix"] for alarm in until(found)]


def test_tasks_alone_finds_a_change_of_shape(serve):
    live, traffic = serve(networks=NETWORKS, clock="event", watch=False), everyday()
    episode = traffic.launch("shape_change", FLOOD + 200, 240)
    play(live, traffic, START, episode.end)
    found = {(d["prefix"], d["kind"], d["evidence"]["trigger"]) for d in alarms(live)}
    assert found == {(str(episode.prefix), "shape", "patrol")}


def test_the_service_agrees_with_replay_however_records_are_batched(serve, tmp_path, capsys):
    traffic = everyday(seed=3)
    traffic.launch("carpet", FLOOD, 10, CARPET)
    traffic.launch("syn_flood", FLOOD + 5, 10)
    records = traffic.flows(START, FLOOD + 150)
    path = tmp_path / "flows.parquet"
    to_frame(records).write_parquet(path)
    assert main(["replay", str(path), "--networks", NETWORKS, "--format", "jsonl"]) == 0
    replayed = {d["id"]: d for d in map(json.loads, capsys.readouterr().out.splitlines())}
    assert sum(d["severity"] != "info" for d in replayed.values()) >= 2

    for pieces in (1, 150):
        live = serve(networks=NETWORKS, clock="event", state=tmp_path / str(pieces))
        cuts = np.random.default_rng(0).choice(len(records) - 1, pieces - 1, replace=False)
        for rows in np.split(np.arange(len(records)), np.sort(cuts) + 1):
            post(live, records.select(rows))
            settle(live)
        live.service.runner.command(Engine.finish).result()  # as a replay does at its end
        assert {
            d["id"]: d for d in live.http.get("/v1/detections").json()["detections"]
        } == replayed


def test_a_restart_neither_learns_nor_alarms_again(serve):
    live, traffic = serve(networks=NETWORKS, clock="event"), everyday()
    traffic.launch("carpet", FLOOD, 60, CARPET)
    play(live, traffic, START, FLOOD + 10)
    (before,) = alarms(live)
    live.stop()

    live = serve(networks=f"{NETWORKS},192.0.2.0/24", clock="event")
    assert live.http.get("/v1/status").json()["learning_progress"] == 1
    play(live, traffic, START, START + 100)
    assert live.http.get("/v1/status").json()["records_late"] > 10_000
    play(live, traffic, FLOOD + 30, FLOOD + 40)
    assert [(d["id"], d["ended_at"]) for d in alarms(live)] == [(before["id"], None)]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_metrics_pass_promtool(serve):
    names = {str(CARPET): 'a "name"\\\nof two lines'}
    live = serve(networks=NETWORKS, clock="event", names=names, udp="127.0.0.1:0")
    traffic = everyday()
    traffic.launch("carpet", FLOOD, 20, CARPET)
    play(live, traffic, START, FLOOD + 10)
    assert [s.labels["name"] for s in samples(live, "alarm")] == [*names.values()]
    assert samples(live, "burst_source_watched_total")
    text = live.http.get("/metrics").text
    check = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (check.returncode, check.stdout + check.stderr) == (0, "")
