import os
import re
import subprocess
import sys
from pathlib import Path

import httpx

from prefixhunter.cli.main import main


def test_the_demo_starts_learnt_finds_its_attack_and_leaves_nothing(tmp_path, until):
    output, temporary = tmp_path / "output", tmp_path / "temporary"
    temporary.mkdir()
    command = [Path(sys.executable).with_name("prefixhunter"), "demo", "--listen", "127.0.0.1:0"]
    with output.open("w") as file:
        demo = subprocess.Popen(command, stdout=file, env=os.environ | {"TMPDIR": str(temporary)})

    def printed(pattern):
        assert demo.poll() is None
        return re.findall(pattern, output.read_text())

    try:
        (url,) = until(lambda: printed(r"page is at (\S+)"), seconds=240)
        with httpx.Client(base_url=url, timeout=60) as http:
            assert http.get("/v1/status").json()["learning_progress"] == 1
            (carpet,) = until(lambda: printed(r"Carpet attack at (\S+),"))
            until(lambda: printed(rf"(?:opened|changed) +\w+ {carpet}"))

            run = http.post("/v1/demo/syn_flood").json()
            assert run in http.get("/v1/demo").json()["running"]
            until(lambda: printed(rf"(?:opened|changed) +\w+ {run['prefix']}"))

            assert http.post("/v1/demo/nothing").status_code == 404
            assert 409 in [http.post("/v1/demo/speed_test").status_code for _ in range(9)]
        demo.terminate()
        assert demo.wait(60) == 0
    finally:
        demo.kill()
    assert not list(temporary.iterdir())


def test_the_demo_refuses_a_real_services_state(tmp_path, capsys):
    (tmp_path / "incidents.db").write_text("real")
    assert main(["demo", "--state", str(tmp_path)]) == 2
    assert "real service" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["incidents.db"]
