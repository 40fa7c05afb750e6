import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "docker/prometheus"


def load(path):
    return yaml.safe_load(path.read_text())


def run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # the pinned Grafana reads version 1
def test_the_committed_dashboards_are_current():
    from docker.grafana import write_dashboards

    committed = {path: path.read_text() for path in write_dashboards.FOLDER.iterdir()}
    assert committed == write_dashboards.files(), "run python -m docker.grafana.write_dashboards"


def test_the_rules_pass_their_timelines():
    run("promtool", "test", "rules", PROMETHEUS / "rules-test.yml")


def test_an_attack_pages_by_one_path():
    assert "[[alertmanagers]]" in (ROOT / "docker/prefixhunter.toml").read_text()
    for name in load(PROMETHEUS / "prometheus.yml")["rule_files"]:
        for group in load(PROMETHEUS / name)["groups"]:
            for rule in group["rules"]:
                assert not any(word in rule["expr"] for word in ("alarm", "detect")), rule


def test_compose_accepts_its_file():
    run("docker-compose", "config", "--quiet")


def test_ports_are_on_loopback_and_images_are_pinned():
    for name, service in load(ROOT / "docker-compose.yml")["services"].items():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ())), name
        assert "build" in service or service["image"].rpartition(":")[2].count(".") == 2, name
