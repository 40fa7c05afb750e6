"""Collectors' sessions, against a real service."""

import json
import random
import runpy
from ipaddress import ip_network
from pathlib import Path

import pytest
from websockets.sync.client import connect

from prefixhunter.detect.sessions import MAX_SESSIONS

EXAMPLES = Path(__file__).parents[2] / "examples"
SEARCH = {"prefix": "198.18.4.0/24", "baseline": None, "seed": 1}


def search(http, target, **opening):
    """Search with values that are their own quantiles, posting each answer twice."""
    rng, target = random.Random(1), ip_network(target)
    state = http.post("/v1/searches", json=SEARCH | opening).json()
    while probe := state["probe"]:
        low = 0.99 * target.subnet_of(ip_network(probe["prefix"]))
        body = {
            "step": state["step"],
            "values": [rng.uniform(low, 1) for _ in range(probe["count"])],
        }
        before, state = state, http.post(f"/v1/searches/{state['id']}/samples", json=body).json()
        assert http.post(f"/v1/searches/{state['id']}/samples", json=body).json() == state
        assert state["samples"] == before["samples"] + probe["count"]
    return state


def detection(http, id):
    return http.get(f"/v1/detections/{id}").json()


@pytest.mark.parametrize(
    ("target", "opening"),
    [
        ("198.18.4.77/32", {}),
        ("198.18.4.64/28", {"algorithm": "tasks", "leaf_length": 28}),
        ("2001:db8:0:beef::/64", {"prefix": "2001:db8::/48"}),
    ],
)
def test_a_finding_is_an_alarm_until_its_session_closes(serve, until, target, opening):
    http = serve().http
    state = search(http, target, **opening)
    assert state["found"] == [target]
    until(lambda: http.get("/v1/suspect").json()["prefix"] == target)
    (id,) = state["detections"]
    evidence = until(lambda: detection(http, id).get("evidence"))
    assert (evidence["origin"], evidence["walk"][-1]["prefix"]) == ("session", target)
    assert http.delete(f"/v1/searches/{state['id']}").status_code == 204
    until(lambda: detection(http, id)["ended_at"])
    assert http.get(f"/v1/searches/{state['id']}").status_code == 404


def test_an_idle_session_expires_and_none_outlives_the_service(serve, until):
    live = serve()
    idle = live.http.post("/v1/searches", json=SEARCH | {"idle_seconds": 1}).json()
    busy = search(live.http, "198.18.4.2/32")
    for _ in range(MAX_SESSIONS - 2):
        live.http.post("/v1/searches", json=SEARCH).raise_for_status()
    until(lambda: live.http.post("/v1/searches", json=SEARCH).status_code == 201)
    assert live.http.get(f"/v1/searches/{idle['id']}").status_code == 404
    assert live.http.post("/v1/searches", json=SEARCH).status_code == 429
    live.stop()
    assert detection(serve().http, busy["detections"][0])["end_reason"] == "unmonitored"


def test_refusals_say_why_and_change_nothing(serve):
    http, past = serve().http, list(range(20))
    for change, cause in [
        ({"prefix": "198.18.4.1/32"}, "no parts"),
        ({"baseline": {"/25": past}}, '"/26"'),
        ({"baseline": {"*": past, "10.0.0.0/8": past}}, "not in 198.18.4.0/24"),
        ({"baseline": {"all": past}}, "not a prefix"),
        ({"budget": 10**9}, "budget"),
    ]:
        refusal = http.post("/v1/searches", json=SEARCH | change)
        assert refusal.status_code == 422
        assert cause in refusal.json()["detail"]
    state = http.post("/v1/searches", json=SEARCH).json()
    path = f"/v1/searches/{state['id']}"
    for step, values, status in [(1, [0.5], 409), (0, [0.5, 0.5], 422), (0, [7], 422)]:
        answer = http.post(f"{path}/samples", json={"step": step, "values": values})
        assert answer.status_code == status
    assert http.get(path).json() == state


def test_a_hunt_by_websocket_resumes_and_its_sources_come_and_go(serve, until):
    live = serve()
    url = live.url.replace("http", "ws") + "/v1/hunts"

    def exchange(socket, message):
        socket.send(json.dumps(message))
        return json.loads(socket.recv(60))

    with connect(url, proxy=None) as socket:
        assert exchange(socket, {"sources": []})["status"] == 422
        state = exchange(socket, {"sources": ["198.18.4.0/24", "gone"], "at_once": 2})
        last = {"step": 0, "values": [5], "remove": ["gone"], "add": ["port"]}
        state = exchange(socket, last)
    with connect(f"{url}?id={state['id']}", proxy=None) as socket:
        assert exchange(socket, last) == state
        assert sorted(state["probe"]) == ["198.18.4.0/24", "port"]
        for step in range(1, 21):
            values = [500 if step == 20 and name != "port" else 5 for name in state["probe"]]
            state = exchange(socket, {"step": step, "values": values})
    (id,) = state["detections"]
    until(lambda: "prefix" in detection(live.http, id))
    burst = detection(live.http, id)
    assert (burst["prefix"], burst["kind"], burst["severity"]) == ("198.18.4.0/24", "burst", "info")
    leader = live.http.get(f"/v1/hunts/{state['id']}/sources").json()["leaders"][0]
    assert (leader["source"], leader["samples"], leader["largest"]) == ("198.18.4.0/24", 21, 500)


@pytest.mark.parametrize(
    ("example", "result"),
    [("search_collector", "found 198.18.6.77/32"), ("hunt_collector", "switch1:eth7 was watched")],
)
def test_the_examples_run_with_the_ingest_token(serve, monkeypatch, capsys, example, result):
    live = serve(ingest_token="i" * 20)
    main = runpy.run_path(EXAMPLES / f"{example}.py")["main"]
    assert live.http.post("/v1/searches", json=SEARCH).status_code == 401
    monkeypatch.setenv("PREFIXHUNTER_INGEST_TOKEN", "i" * 20)
    monkeypatch.setenv("no_proxy", "*")
    random.seed(1)
    main(live.url)
    assert capsys.readouterr().out.startswith(result)
