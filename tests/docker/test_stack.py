"""The compose file's own commands, variables and files, run as local processes."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

import httpx
import pytest
import yaml

ROOT = Path(__file__).parents[2]
SERVICES = {
    name: service
    for name, service in yaml.safe_load((ROOT / "docker-compose.yml").read_text())[
        "services"
    ].items()
    if "profiles" not in service
}
IMAGE_VARIABLES = dict(re.findall(r"(PREFIXHUNTER_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))
PROGRAMS = {
    "prometheus": shutil.which("prometheus"),
    "alertmanager": shutil.which("alertmanager") or shutil.which("prometheus-alertmanager"),
}
pytestmark = pytest.mark.skipif(
    not all(PROGRAMS.values()), reason="Prometheus or Alertmanager is not installed"
)


class Stack:
    """Stands in for the container engine: it maps each service's mounts and addresses, no more."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.processes = {}
        self.addresses = {}
        self.urls = {}
        with ExitStack() as held:
            for name, service in SERVICES.items():
                for published in service.get("ports", ()):
                    port = published.rpartition(":")[2]
                    free = held.enter_context(socket.create_server(("127.0.0.1", 0)))
                    local = f"127.0.0.1:{free.getsockname()[1]}"
                    self.urls[name] = f"http://{local}"
                    self.addresses |= {f"{h}:{port}": local for h in (name, "127.0.0.1", "0.0.0.0")}
        # The service asks for tokens only where it listens beyond loopback.
        self.addresses["0.0.0.0:8080"] = self.addresses["0.0.0.0:8080"].replace(
            "127.0.0.1", "0.0.0.0"
        )

    def mounts(self, name):
        for volume in SERVICES[name]["volumes"]:
            source, target = volume.split(":")[:2]
            bound = source.startswith("./")
            yield ROOT / source if bound else None, target, self.folder / source

    def local(self, name, text):
        places = self.addresses | {target: str(copy) for _, target, copy in self.mounts(name)}
        pattern = r"(?<![\w.])(" + "|".join(map(re.escape, places)) + ")"
        return re.sub(pattern, lambda found: places[found[0]], text)

    def command(self, name, words):
        variables = IMAGE_VARIABLES | SERVICES[name].get("environment", {})
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return {
            "args": [self.local(name, word.replace("$$", "$")) for word in words],
            "env": os.environ
            | {"PATH": path}
            | {k: self.local(name, v) for k, v in variables.items()},
        }

    def meets(self, name, condition):
        code = self.processes[name].poll()
        assert not code, (self.folder / f"{name}.log").read_text()
        if condition == "service_completed_successfully":
            return code == 0
        check = self.command(name, SERVICES[name]["healthcheck"]["test"][1:])
        return subprocess.run(**check, capture_output=True).returncode == 0

    def start(self, name):
        service = SERVICES[name]
        for other, need in service.get("depends_on", {}).items():
            wait_for(lambda other=other, need=need: self.meets(other, need["condition"]))
        for source, _, copy in self.mounts(name):
            if source is None:
                copy.mkdir(exist_ok=True)
                continue
            for file in source.iterdir() if source.is_dir() else [source]:
                written = copy / file.relative_to(source)
                written.parent.mkdir(parents=True, exist_ok=True)
                written.write_text(self.local(name, file.read_text()))
        words = service.get("entrypoint", [PROGRAMS.get(name, "prefixhunter")]) + service["command"]
        log = self.cleanup.enter_context((self.folder / f"{name}.log").open("w"))
        process = subprocess.Popen(**self.command(name, words), stdout=log, stderr=log)
        self.processes[name] = self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)

    def prometheus(self, path, **parameters):
        answer = httpx.get(f"{self.urls['prometheus']}/api/v1/{path}", params=parameters).json()
        assert answer["status"] == "success", (answer, parameters)
        return answer["data"]


def wait_for(condition, seconds=240):
    """A slow poll, as some conditions start a process."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(1)
    return value


def dashboard_queries():
    for path in sorted((ROOT / "docker/grafana/dashboards").iterdir()):
        dashboard = json.loads(path.read_text())
        yield from (annotation["expr"] for annotation in dashboard["annotations"]["list"])
        yield from (target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
        for variable in dashboard["templating"]["list"]:
            if listed := re.fullmatch(r"label_values\((.*), \w+\)", variable["query"]):
                yield listed[1]


def test_from_the_generator_to_an_alert_and_to_every_panel(tmp_path):
    if not shutil.which("wget"):
        pytest.skip("wget, which the health checks use, is not installed")
    with ExitStack() as cleanup:
        stack = Stack(tmp_path, cleanup)
        needs = {name: service.get("depends_on", ()) for name, service in SERVICES.items()}
        for name in TopologicalSorter(needs).static_order():
            if name != "grafana":
                stack.start(name)
        for name in PROGRAMS:
            wait_for(lambda name=name: stack.meets(name, "service_healthy"))
        assert httpx.get(f"{stack.urls['prefixhunter']}/v1/suspect").status_code == 401

        alerts = wait_for(lambda: httpx.get(f"{stack.urls['alertmanager']}/api/v2/alerts").json())
        assert {alert["labels"]["alertname"] for alert in alerts} == {"PrefixhunterAlarm"}
        assert alerts[0]["generatorURL"].startswith("http://localhost:8080/#/detections/")

        # What Grafana would fill in.
        [alarm, *_] = wait_for(
            lambda: stack.prometheus("query", query="prefixhunter_alarm")["result"]
        )
        variables = {**alarm["metric"], "__range": "30m", "__rate_interval": "20s"}
        empty = {re.sub(r"\$(\w+)", lambda v: variables[v[1]], q) for q in dashboard_queries()}
        assert len(empty) > 40

        def all_have_answered():
            empty.difference_update(
                [q for q in empty if stack.prometheus("query", query=q)["result"]]
            )
            return not empty

        try:
            wait_for(all_have_answered, 90)
        finally:
            assert not empty

        rules = [rule for group in stack.prometheus("rules")["groups"] for rule in group["rules"]]
        assert rules
        assert {rule["health"] for rule in rules} == {"ok"}
        assert stack.prometheus("alertmanagers")["activeAlertmanagers"]
        named = {name for rule in rules for name in re.findall(r"prefixhunter_\w+", rule["query"])}
        missing = named - set(stack.prometheus("label/__name__/values"))
        assert missing == {"prefixhunter_udp_kernel_drops_total"}, "this stack has no UDP socket"
