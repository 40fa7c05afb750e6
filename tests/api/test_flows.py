import gzip
import json
import socket
import threading
from contextlib import suppress

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from prefixhunter.api import connections

GOOD = {"dst_addr": "198.18.0.1", "packets": 1}
BAD = {"dst_addr": "198.18.0.300", "packets": 1}


def test_good_rows_are_kept_and_bad_ones_named(serve, until):
    http = (live := serve()).http
    answer = http.post("/v1/flows", json=[GOOD, BAD, GOOD]).json()
    assert (answer["accepted"], answer["rejected"]) == (2, 1)
    assert "198.18.0.300" in answer["errors"][0]
    refusal = http.post("/v1/flows", json=[BAD, BAD])
    assert (refusal.status_code, refusal.json()["rejected"]) == (400, 2)
    assert http.post("/v1/flows", content=b"").status_code == 400
    packed = gzip.compress(b"dst_addr,packets\n198.18.0.1,1\n")
    assert http.post("/v1/flows", content=packed).json()["accepted"] == 1

    with connect(live.url.replace("http", "ws") + "/v1/flows", proxy=None) as stream:
        for message, accepted in ((json.dumps(GOOD), 1), ("nonsense", 0), (packed, 1)):
            stream.send(message)
            assert json.loads(stream.recv())["accepted"] == accepted
    status = http.get("/v1/status").json()
    assert status["records_accepted"] == 5
    assert status["records_rejected"] == 5
    until(lambda: [e["records"] for e in http.get("/v1/status").json()["exporters"]] == [5])
    assert http.get("/v1/status").json()["exporters"][0]["name"] == "127.0.0.1"


def test_bodies_past_a_limit_are_refused(serve):
    http = serve(max_body_bytes=100_000, input={"max_decompressed_bytes": 200_000}).http
    line = json.dumps(GOOD).encode() + b"\n"
    for body in (line * 3000, iter([line * 1000] * 3), gzip.compress(line * 6000), b"[" * 90_000):
        assert http.post("/v1/flows", content=body).status_code in (400, 413)
    assert http.post("/v1/flows", content=line * 3000).status_code == 413
    assert http.post("/v1/relearn", content=b" " * 2_000_000).status_code == 413
    assert http.get("/v1/status").json()["records_accepted"] == 0
    assert http.post("/v1/flows", content=line * 2000).json()["accepted"] == 2000


def test_a_full_intake_takes_nothing_and_says_when_to_retry(serve, until):
    live = serve(max_waiting_records=10)
    held, release = threading.Event(), threading.Event()
    live.service.runner.query(lambda _: (held.set(), release.wait(60)))
    assert held.wait(60)
    assert live.http.post("/v1/flows", json=[GOOD] * 8).is_success
    refusal = live.http.post("/v1/flows", json=[GOOD, GOOD, GOOD, BAD])
    status = live.http.get("/v1/status").json()
    assert live.http.get("/v1/suspect").is_success
    release.set()
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    assert [status[f"records_{k}"] for k in ("accepted", "refused", "rejected")] == [8, 3, 0]
    until(lambda: live.http.post("/v1/flows", json=[GOOD] * 30).is_success)


def test_connections_are_capped(serve, until):
    live = serve(max_connections=4)
    address = ("127.0.0.1", int(live.url.rpartition(":")[2]))
    idle = [socket.create_connection(address) for _ in range(4)]
    assert live.http.get("/readyz").status_code == 503
    with pytest.raises(InvalidStatus, match="503"):
        connect(live.url.replace("http", "ws") + "/v1/events", proxy=None).__enter__()
    for connection in idle:
        connection.close()
    until(lambda: live.http.get("/readyz").is_success)


def test_endless_headers_and_stalled_requests_are_cut_off(serve, monkeypatch):
    address = ("127.0.0.1", int(serve().url.rpartition(":")[2]))
    with socket.create_connection(address, 60) as endless, pytest.raises(ConnectionError):
        endless.sendall(b"GET / HTTP/1.1\r\nX: " + b"x" * 50_000_000)
    monkeypatch.setattr(connections, "STALLED_SECONDS", 0.05)
    head = b"POST /v1/flows HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
    for start in (b"", b"GET /", head + b"{"):
        with socket.create_connection(address, 60) as stalled, suppress(ConnectionError):
            stalled.sendall(start)
            assert stalled.recv(1) == b""
