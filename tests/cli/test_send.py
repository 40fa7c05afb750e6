import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from prefixhunter.cli.main import main
from prefixhunter.sender import Sender
from tests.flows.text.reading import FLOWS, dicts, parse

TOKEN = "an-ingest-token-for-tests"


@pytest.fixture
def flaky():
    """A service that first gives the statuses in `refusals`; 0 hangs up. It takes up to 2 rows."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            batch = parse(self.rfile.read(int(self.headers["Content-Length"]))).batch
            status = server.refusals.pop(0) if server.refusals else 413 if len(batch) > 2 else 200
            if status:
                server.taken += dicts(batch, *FLOWS[0]) if status == 200 else []
                self.send_response(status)
                self.send_header("Retry-After", "0")
                self.end_headers()
                self.wfile.write(b'{"accepted": %d, "rejected": 0, "errors": []}' % len(batch))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.refusals, server.taken, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_each_record_arrives_once_through_refusals(flaky, tmp_path, capsys):
    flaky.refusals += [429, 0, 503]
    (file := tmp_path / "flows.json").write_text(json.dumps([*FLOWS, {"packets": 1}]))
    assert main(["send", str(file), "--to", flaky.url]) == 0
    assert flaky.taken == FLOWS
    err = capsys.readouterr().err
    assert "record 4: the record has no src_addr or dst_addr" in err
    assert "sent 3 records, 1 rejected" in err


@pytest.mark.parametrize("age", [None, 60, 7200])
def test_old_files_get_a_hint(flaky, tmp_path, capsys, age):
    record = {**FLOWS[0], "start": None, "end": age and time.time() - age}
    (file := tmp_path / "flows.json").write_text(json.dumps(record))
    assert main(["send", str(file), "--to", flaky.url]) == 0
    assert ("--clock event" in capsys.readouterr().err) == (age == 7200)


def test_patience_runs_out_and_no_password_is_shown(flaky):
    flaky.refusals += [503] * 100
    sender = Sender(flaky.url.replace("//", "//me:secret@"), patience_seconds=0.05)
    with pytest.raises(ConnectionError, match=f"^{flaky.url} answered 503"):
        sender.post(json.dumps(FLOWS).encode())


def test_a_pipe_is_followed_across_a_restart_of_the_service(
    serve, until, monkeypatch, tmp_path, capsys
):
    def accepted():
        headers = {"Authorization": f"Bearer {TOKEN}-read"}
        return live.http.get("/v1/status", headers=headers).json()["records_accepted"]

    tokens = {"ingest_token": TOKEN, "read_token": f"{TOKEN}-read"}
    live = serve(**tokens)
    (file := tmp_path / "flows.json").write_text(json.dumps(FLOWS))
    assert main(["send", str(file), "--to", live.url]) == 1
    assert "give its ingest token" in capsys.readouterr().err

    monkeypatch.setenv("PREFIXHUNTER_TOKEN", TOKEN)
    command = [sys.executable, "-m", "prefixhunter", "send", "-", "--to", live.url]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(command, **pipes, text=True, bufsize=1)
    try:
        process.stdin.write("dst_addr,packets\n198.18.0.1,1\n")
        until(lambda: accepted() == 1)
        live.stop()
        process.stdin.write("198.18.0.1,2\n198.18.0.1,3\n")
        assert "trying again" in process.stderr.readline()
        live = serve(listen=live.url.removeprefix("http://"), **tokens)
        until(lambda: accepted() == 2)
        assert "sent 3 records, 0 rejected" in process.communicate(timeout=90)[1]
        assert process.returncode == 0
    finally:
        process.kill()
