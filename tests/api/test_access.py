import re
import stat
from urllib.parse import quote

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from prefixhunter.api.tokens import policy_of
from prefixhunter.settings import load

TOKENS = {role: f"{role}/0123456789abcdef==" for role in ("ingest", "read", "admin")}
SETTINGS = {f"{role}_token": token for role, token in TOKENS.items()}
PUBLIC = {"/healthz", "/readyz", "/v1/access"}
SOCKETS = {
    "/v1/flows": "ingest",
    "/v1/events": "read",
    "/v1/searches": "ingest",
    "/v1/hunts": "ingest",
}


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def handshake(live, path, **options):
    try:
        with connect(live.url.replace("http", "ws") + path, proxy=None, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def role_for(method, path):
    if path.startswith(("/v1/flows", "/v1/searches", "/v1/hunts")):
        return "ingest"
    return "read" if method == "get" else "admin"


def test_every_route_refuses_no_token_and_the_wrong_role(serve):
    live = serve(**SETTINGS)
    paths = live.http.get("/openapi.json").json()["paths"]
    guarded = [(method, path) for path in paths.keys() - PUBLIC for method in paths[path]]
    assert len(guarded) > 20
    for method, path in guarded:
        url = re.sub(r"\{\w+\}", "x", path)

        def status(token, method=method, url=url):
            return live.http.request(method, url, headers=bearer(token), json={}).status_code

        assert status(None) == status("x" * 20) == 401, (method, path)
        for role, token in TOKENS.items():
            if role in ("admin", role_for(method, path)):
                assert status(token) in (200, 201, 400, 404, 422), (method, path, role)
            else:
                assert status(token) == 403, (method, path, role)
    for path, needed in SOCKETS.items():
        assert handshake(live, path) == 401, path
        for role, token in TOKENS.items():
            refused = handshake(live, path, additional_headers=bearer(token)) == 403
            assert refused == (role not in ("admin", needed)), (path, role)
    for path in (*PUBLIC, "/", "/docs"):
        assert live.http.get(path).status_code == 200


def test_a_browser_signs_in_with_a_subprotocol(serve):
    live = serve(**SETTINGS)
    offered = ["prefixhunter", "token." + quote(TOKENS["read"], safe="")]
    url = live.url.replace("http", "ws") + "/v1/events"
    with connect(url, subprotocols=offered, origin=live.url, proxy=None) as socket:
        assert socket.subprotocol == "prefixhunter"
    assert live.http.get("/v1/access").json() == {"tokens_required": True, "roles": []}
    assert live.http.get("/v1/access", headers=bearer(TOKENS["read"])).json()["roles"] == ["read"]


def test_on_loopback_programs_get_in_and_foreign_pages_do_not(serve):
    live = serve()
    record = {"dst_addr": "198.18.0.1", "packets": 1}
    assert live.http.post("/v1/flows", json=record, headers={"Origin": live.url}).is_success
    assert live.http.get("/v1/status", headers={"Host": "localhost:1"}).is_success
    for origin in ("https://elsewhere.example", "null", "http://127.0.0.1:1"):
        headers = {"Origin": origin}
        assert live.http.post("/v1/flows", json=record, headers=headers).status_code == 403
        assert live.http.get("/v1/status", headers=headers).status_code == 403
        assert {handshake(live, path, origin=origin) for path in SOCKETS} == {403}
    for host in ("rebound.example", "127.0.0.1.rebound.example", "localhost.rebound.example:80"):
        rebound = {"Host": host, "Origin": f"http://{host}"}
        assert live.http.get("/v1/status", headers=rebound).status_code == 403
    assert live.http.get("/v1/status").json()["records_accepted"] == 1


@pytest.mark.parametrize(
    "exposed", [{"listen": "0.0.0.0:8080"}, {"public_url": "https://a.example"}]
)
def test_tokens_are_generated_once_wherever_others_can_connect(tmp_path, caplog, exposed):
    caplog.set_level("INFO")
    settings = load(None, {"networks": "10.0.0.0/8", "state": tmp_path, **exposed})
    policy = policy_of(settings)
    assert policy.caller("").roles == ()
    assert policy_of(settings) == policy
    for role, token in policy.tokens.items():
        path = tmp_path / "tokens" / role
        assert path.read_text() == token
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert token not in caplog.text
    (tmp_path / "tokens/admin").write_text("")
    with pytest.raises(ValueError, match="does not hold a token"):
        policy_of(settings)


def test_behind_a_proxy_the_public_origin_is_let_in(serve):
    live = serve(public_url="https://noc.example/", **SETTINGS)
    headers = bearer(TOKENS["read"]) | {"Origin": "https://noc.example"}
    assert live.http.get("/v1/status", headers=headers).is_success
