from datetime import UTC, datetime

FUTURE = "2999-01-01T00:00:00Z"


def test_open_and_ended_detections_are_acknowledged_for_good(serve, announce):
    live = serve()
    ids = [announce(live, id=id).detection.id for id in ("open", "over")]
    announce(live, id=ids[1], ended_at=datetime.now(UTC))
    for id in ids:
        answer = live.http.post(f"/v1/detections/{id}/acknowledge", json={"who": "a", "why": "b"})
        assert answer.json()["acknowledged"]
    assert live.http.post("/v1/detections/absent/acknowledge").status_code == 404
    live.stop()
    listed = serve().http.get("/v1/detections?acknowledged=true").json()["detections"]
    assert [[(a["who"], a["why"]) for a in d["actions"]] for d in listed] == [[("a", "b")]] * 2


def test_expectations_are_declared_listed_kept_and_revoked(serve, announce):
    live = serve()
    terms = {"prefix": "198.18.4.0/24", "vector": "quic", "expires_at": FUTURE}
    declared = live.http.post("/v1/expectations", json=terms | {"why": "backup"}).json()
    id = announce(live).detection.id
    derived = live.http.post(f"/v1/detections/{id}/expect").json()
    assert (derived["prefix"], derived["vector"]) == ("198.18.4.0/22", "ntp_reflection")
    assert derived["max_packets_per_second"] == 2e6
    for change, status in (
        ({"prefix": "192.0.2.0/24"}, 409),
        ({"expires_at": "2001-01-01T00:00:00Z"}, 409),
        ({"vector": "quick"}, 422),
        ({"prefix": "198.18.4.1/24"}, 422),
    ):
        assert live.http.post("/v1/expectations", json=terms | change).status_code == status
    live.stop()

    http = serve().http
    assert http.get("/v1/expectations").json()["expectations"] == [declared, derived]
    assert http.delete(f"/v1/expectations/{declared['id']}?who=noc").status_code == 204
    assert http.delete(f"/v1/expectations/{declared['id']}").status_code == 404
    assert http.get("/v1/expectations").json()["expectations"] == [derived]
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    body = '{"prefix": "198.18.4.0/24"}'
    assert http.post("/v1/relearn", content=body, headers=as_curl).status_code == 204
    assert [
        (a["action"], a["who"], a["why"]) for a in http.get("/v1/actions").json()["actions"]
    ] == [
        ("relearn", "local", ""),
        ("revoke", "noc", ""),
        ("declare", "local", ""),
        ("declare", "local", "backup"),
    ]
