import subprocess
import sys

import pytest

from prefixhunter.cli.main import main
from prefixhunter.flows.text.native import to_frame
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

START = 1_767_225_600


def test_a_table_and_a_report_name_the_flood(tmp_path, capsys):
    traffic = Traffic(TrafficSettings(hosts=300, records_per_second=100))
    target = str(traffic.launch("syn_flood", START + 400, 60).prefix)
    flows, page = tmp_path / "flows.csv", tmp_path / "report.html"
    shuffled = to_frame(traffic.flows(START, START + 410)).sample(fraction=1, shuffle=True, seed=1)
    flows.write_text(shuffled.write_csv() + "198.18.0.300\n")
    assert main(["replay", str(flows), "--networks", "198.18.0.0/16", "--report", str(page)]) == 0
    out, err = capsys.readouterr()
    assert any(target in line and " open " in line for line in out.splitlines())
    assert ", 1 rejected" in err
    assert target in page.read_text(encoding="utf-8")


def test_it_says_why_nothing_was_found(tmp_path, capsys):
    flows = tmp_path / "flows.csv"
    flows.write_text(f"dst_addr,packets,end\n10.0.0.1,1,{START}\n10.0.0.1,1,{START + 1}\n")
    assert main(["replay", str(flows), "--networks", "192.0.2.0/24"]) == 0
    out, err = capsys.readouterr()
    assert not out
    assert "check --networks" in err
    assert "before learning would" in err
    assert main(["replay", str(flows), "--networks", "10.0.0.0/8", "--report", str(flows)]) == 2
    assert main(["replay", str(tmp_path / "absent"), "--networks", "10.0.0.0/8"]) == 1
    assert capsys.readouterr().err.endswith("absent: No such file or directory\n")


@pytest.mark.parametrize("command", ["--help", "serve --help", "replay --help", "check --help"])
def test_help_imports_no_library(command):
    words = [sys.executable, "-X", "importtime", "-m", "prefixhunter", *command.split()]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "usage: prefixhunter" in result.stdout
    assert not [name for name in ("numpy", "pydantic") if name in result.stderr]
