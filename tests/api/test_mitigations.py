"""Mitigation and alerts through a running service."""

from prefixhunter.settings import load
from tests.outputs.rigs import Inbox, recording_script, surge

FLOOD = surge(prefix="198.18.0.5/32", network="198.18.0.0/16", evidence={"origin": "session"})


def report(live, detection):
    live.service.runner.command(lambda engine: engine.report(detection)).result()


def test_a_rule_is_approved_and_withdrawn_with_who_and_why(serve, tmp_path, until):
    script, calls = recording_script(tmp_path)
    live = serve(mitigation={"mode": "automatic", "script": str(script)})
    report(live, FLOOD)
    [proposal] = until(
        lambda: live.http.get("/v1/mitigations?state=proposed").json()["mitigations"]
    )

    def post(**body):
        return live.http.post("/v1/mitigations", json=body)

    assert post(id="unknown").status_code == 404 and not calls()
    assert post(id=proposal["id"], who="noc", why="uplink full").status_code == 200
    assert post(id=proposal["id"]).status_code == 409
    until(lambda: live.http.get("/v1/mitigations").json()["mitigations"][0]["confirmed"])
    answer = post(id=FLOOD.id, decision="withdraw").json()
    assert [mitigation["state"] for mitigation in answer["mitigations"]] == ["withdrawn"]
    until(lambda: [call.split()[-1] for call in calls()] == ["ban", "unban"])
    until(lambda: len(live.service.store.get(FLOOD.id).actions) == 3)
    _, approval, withdrawal = live.http.get(f"/v1/detections/{FLOOD.id}").json()["actions"]
    assert approval["who"] == "noc" and approval["why"] == "ban 198.18.0.5; uplink full"
    assert withdrawal["action"] == "mitigation withdrawn"


def test_a_reload_adds_a_receiver_and_keeps_the_backlog_of_the_old_one(serve, until):
    with Inbox() as old, Inbox() as new:
        old.status = lambda _: 503
        live = serve(webhooks=[old.url])
        assert live.http.get("/v1/mitigations").json() == {"mode": "off", "mitigations": []}
        report(live, FLOOD)
        until(lambda: old.refused)
        kept = {key: getattr(live.service.settings, key) for key in ("networks", "listen", "state")}
        live.service.reload(load(None, kept | {"webhooks": [new.url, old.url]}))
        old.status = lambda _: 200
        report(live, FLOOD.model_copy(update={"id": "d2"}))
        until(lambda: len(old.taken) == 2 and new.taken)
        assert [[body["id"] for body in box.bodies] for box in (old, new)] == [["d1", "d2"], ["d2"]]
        live.stop()
