"""From records to a page and a route, through a running service and the real programs."""

from tests.outputs.rigs import RealAlertmanager
from tests.test_end_to_end import FLOOD, NETWORKS, START, everyday, play

TOKEN = "0123456789abcdef"


def test_a_flood_pages_once_and_is_filtered_until_it_is_over(
    serve, tmp_path, inbox, gobgp, exabgp, until
):
    traffic = everyday()
    target = str(traffic.launch("ntp_reflection", FLOOD, 20, strength=0.3).prefix)
    with RealAlertmanager(tmp_path, inbox) as alertmanager:
        settings = {
            "networks": NETWORKS,
            "clock": "event",
            "admin_token": TOKEN,
            "alertmanagers": [{"url": alertmanager.url, "min_severity": "critical"}],
            "mitigation": {
                "mode": "automatic",
                "exabgp": {"pipe": exabgp.pipe},
                "max_normal_share": 0.5,
                "hold_seconds": 0.1,
            },
        }
        live = serve(**settings)
        live.http.headers["Authorization"] = f"Bearer {TOKEN}"
        play(live, traffic, START, FLOOD + 10)
        rule = f"[destination: {target}][protocol: ==udp][source-port: ==123]"
        until(lambda: list(gobgp.routes("ipv4-flowspec") or ()) == [rule])
        until(alertmanager.pages)
        play(live, traffic, FLOOD + 10, FLOOD + 15)
        assert list(gobgp.routes("ipv4-flowspec")) == [rule]
        play(live, traffic, FLOOD + 15, FLOOD + 40)
        until(lambda: gobgp.routes("ipv4-flowspec") == {})
        play(live, traffic, FLOOD + 40, FLOOD + 120)
        until(lambda: len(alertmanager.pages()) > 1)
        assert alertmanager.pages() == [("firing", target), ("resolved", target)]
        [incident] = live.http.get("/v1/detections?min_severity=critical").json()["detections"]
        live.stop()
    steps = [action["action"] for action in incident["actions"]]
    assert [step for step in steps if step != "mitigation proposed"] == [
        "mitigation active",
        "mitigation released",
    ]
