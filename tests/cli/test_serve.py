"""The service as a process: TLS, SIGHUP and SIGTERM."""

import re
import shutil
import signal
import ssl
import subprocess
import sys

import httpx
import pytest

from prefixhunter.cli.main import main
from prefixhunter.store import database, snapshots
from prefixhunter.store.errors import StateError
from prefixhunter.store.snapshots import Snapshots

TOKEN = "0123456789abcdef-admin"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_it_serves_tls_reloads_and_saves_on_the_way_out(tmp_path, until, serve):
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem",
        shell=True, cwd=tmp_path, check=True, capture_output=True,
    )  # fmt: skip
    config, networks, log = (tmp_path / name for name in ("a.toml", "networks_list", "log"))
    networks.write_text("198.18.0.0/16\n")
    config.write_text(
        'networks = "networks_list"\nlisten = "127.0.0.1:0"\nstate = "state"\nclock = "event"\n'
        f'tls_certificate = "cert.pem"\ntls_key = "key.pem"\nadmin_token = "{TOKEN}"\n'
    )
    words = [sys.executable, "-m", "prefixhunter", "serve", "--config", config]
    with log.open("w") as errors:
        process = subprocess.Popen(words, stderr=errors)
    try:
        url = until(lambda: re.search(r"ready at (https://[\d.:]+)", log.read_text()), 240)[1]
        trusted = ssl.create_default_context(cafile=tmp_path / "cert.pem")
        headers = {"Authorization": f"Bearer {TOKEN}"}
        http = httpx.Client(base_url=url, verify=trusted, headers=headers, trust_env=False)

        def status():
            return http.get("/v1/status", timeout=60).json()

        networks.write_text("198.18.0.0/16\n192.0.2.0/24\n")
        process.send_signal(signal.SIGHUP)
        until(lambda: status()["networks"] == 2)
        networks.write_text("198.18.0.0/16\n192.0.2.0/42\n")
        process.send_signal(signal.SIGHUP)
        assert "line 2" in until(lambda: status()["notices"])[0]
        assert status()["networks"] == 2

        rows = [{"dst_addr": "192.0.2.1", "packets": 1, "end": 1.7e9 + n} for n in range(10)]
        assert http.post("/v1/flows", json=rows, timeout=60).is_success
        process.terminate()
        assert process.wait(120) == 0
    finally:
        process.kill()
    assert TOKEN not in log.read_text()
    assert "Traceback" not in log.read_text()
    resumed = serve(networks="192.0.2.0/24", clock="event").http
    assert resumed.get("/v1/prefixes/192.0.2.1").json()["traffic"]["in"]["packets_total"] >= 9


def test_a_busy_port_or_state_folder_is_named(serve, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    live = serve()
    words = ["serve", "--networks", "10.0.0.0/8", "--listen", live.url.removeprefix("http://")]
    assert main([*words, "--state", str(tmp_path / "state")]) == 1
    assert "another prefixhunter is using it" in capsys.readouterr().err
    assert main([*words, "--state", str(tmp_path / "other")]) == 1
    assert "choose another with --listen" in capsys.readouterr().err


def test_a_reload_that_needs_a_restart_changes_nothing(serve):
    service = serve().service
    before = service.settings
    with pytest.raises(ValueError, match="changing tick needs a restart"):
        service.reload(before.model_copy(update={"tick": 2, "false_alarms_per_day": 5}))
    assert service.settings is before


def test_a_failing_disk_is_reported_while_flows_are_still_taken(serve, until, tmp_path):
    blocker = Snapshots(tmp_path / "state", "engine").latest.with_suffix(".partial")
    blocker.mkdir(parents=True)
    http = serve(snapshot_seconds=0.1).http
    record = {"dst_addr": "198.18.0.1", "packets": 1}
    assert http.post("/v1/flows", json=record).is_success
    until(lambda: http.head("/healthz").status_code == 503)
    assert "cannot write" in http.get("/healthz").json()["problems"][0]
    assert http.post("/v1/flows", json=record).is_success
    blocker.rmdir()
    until(lambda: http.get("/healthz").is_success)


def test_damaged_state_falls_back_and_newer_state_is_left_untouched(serve, tmp_path, monkeypatch):
    state = tmp_path / "state"
    for second in (0, 10):
        live = serve(clock="event")
        rows = [{"dst_addr": "198.18.0.1", "packets": 1, "end": 1e9 + second + n} for n in range(5)]
        live.http.post("/v1/flows", json=rows)
        live.stop()
    (state / "engine.npz").write_bytes((state / "engine.npz").read_bytes()[:-100])
    live = serve(clock="event")
    status = live.http.get("/v1/status").json()
    assert "engine.npz is damaged" in status["notices"][0]
    assert status["clock"] == "2001-09-09T01:46:44Z"
    live.stop()

    before = {path: path.read_bytes() for path in state.iterdir()}
    for part in (snapshots, database):
        with monkeypatch.context() as older, pytest.raises(StateError, match="newer prefixhunter"):
            older.setattr(part, "FORMAT", 0)
            serve(clock="event")
        assert {path: path.read_bytes() for path in state.iterdir()} == before
