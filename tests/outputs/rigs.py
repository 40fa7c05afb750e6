"""Detections made to order, and the programs that outputs talk to, all on loopback."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from prefixhunter.detect.detection import Detection, Event, Evidence, Rates, Share, VectorRates
from prefixhunter.model import moment

T0 = 1_767_225_600.0


def surge(id="d1", prefix="10.0.1.5/32", attack=None, normal=None, at=T0, evidence=(), **fields):
    """`attack` and `normal` are packets per second by vector; a dict in `evidence` is shares."""
    attack = {"ntp_reflection": 1e5} if attack is None else attack
    normal = normal or {}
    by_vector = [
        VectorRates(
            vector=name,
            observed=Rates(packets_per_second=attack.get(name, 0) + normal.get(name, 0)),
            expected=Rates(packets_per_second=normal.get(name, 0)),
        )
        for name in attack | normal
    ]
    given = {"trusted_share": 1, "by_vector": by_vector} | {
        key: [Share(name=str(n), share=s) for n, s in of.items()] if isinstance(of, dict) else of
        for key, of in dict(evidence).items()
    }
    usual = {
        "network": "10.0.0.0/16",
        "direction": "in",
        "kind": "surge",
        "severity": "critical",
        "vectors": list(attack),
        "started_at": moment(at),
        "detected_at": moment(at),
        "observed": Rates(packets_per_second=sum(attack.values()) + sum(normal.values())),
        "expected": Rates(packets_per_second=sum(normal.values())),
        "summary": f"A flood on {prefix}.",
    }
    return Detection(id=id, prefix=prefix, evidence=Evidence(**given), **usual | fields)


def ended(detection, after=60, **fields):
    at = moment(detection.started_at.timestamp() + after)
    return detection.model_copy(update={"ended_at": at, "end_reason": "subsided"} | fields)


def emit(store, type, *detections, history=None):
    """Record one event for each detection, in one transaction."""
    store.record(
        [
            Event(number=number, type=type, at=d.detected_at, detection=d, history=history)
            for number, d in enumerate(detections, store.last_event + 1)
        ]
    )


@contextmanager
def full_disk():
    """Every write to a file fails, in this process."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Inbox(ThreadingHTTPServer):
    """Keeps each POST's headers and body, in `taken` or `refused` as `status(body)` says."""

    def __init__(self):
        inbox = self
        self.taken, self.refused, self.status = [], [], lambda body: 200

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = inbox.status(body)
                (inbox.taken if status == 200 else inbox.refused).append((self.headers, body))
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def bodies(self):
        return [json.loads(body) for _, body in self.taken]


class Program:
    """An outside program that can be stopped and started again. Without it the test is skipped."""

    def __init__(self, folder, name, *arguments, env=None):
        if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
            pytest.skip(f"{name} is not installed")
        self._command, self._log = [path, *map(str, arguments)], folder / f"{name}.log"
        self._env, self._process = os.environ | (env or {}), None

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._env, start_new_session=True
            )

    def stop(self, how=signal.SIGKILL):
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, how)
            self._process.wait()
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class RealAlertmanager(Program):
    """Pages an inbox once for each alert."""

    def __init__(self, folder, inbox, group_wait="200ms"):
        route = {"receiver": "inbox", "group_by": ["..."], "group_interval": "300ms"}
        config = {
            "route": route | {"group_wait": group_wait},
            "receivers": [{"name": "inbox", "webhook_configs": [{"url": inbox.url}]}],
        }
        (folder / "alertmanager.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        self.url, self._inbox = f"http://{address}", inbox
        super().__init__(
            folder,
            "prometheus-alertmanager",
            f"--config.file={folder}/alertmanager.yml",
            f"--storage.path={folder}/alertmanager",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
        )

    def firing(self):
        """None while it is down."""
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/api/v2/alerts", verify=False).json()

    def pages(self):
        alerts = [alert for body in self._inbox.bodies for alert in body["alerts"]]
        return [(alert["status"], alert["labels"]["prefix"]) for alert in alerts]


FAMILIES = ("ipv4-unicast", "ipv6-unicast", "ipv4-flowspec", "ipv6-flowspec")


class GoBgp(Program):
    def __init__(self, folder):
        self.port, self._api = free_port(), free_port()
        neighbor = {
            "config": {"neighbor-address": "127.0.0.2", "peer-as": 64512},
            "transport": {"config": {"passive-mode": True}},
            "timers": {"config": {"idle-hold-time-after-reset": 1}},
            "afi-safis": [{"config": {"afi-safi-name": name}} for name in FAMILIES],
        }
        own = {"as": 64512, "router-id": "192.0.2.254", "port": self.port}
        config = {"global": {"config": own | {"local-address-list": ["127.0.0.1"]}}}
        (folder / "gobgp.json").write_text(json.dumps(config | {"neighbors": [neighbor]}))
        arguments = ["-t", "json", "-f", folder / "gobgp.json", "--pprof-disable"]
        super().__init__(folder, "gobgpd", *arguments, f"--api-hosts=127.0.0.1:{self._api}")

    def routes(self, family):
        """The attributes of each route in its table. None while it is down."""
        command = ["gobgp", "-u", "127.0.0.1", "-p", str(self._api), "-j", "global", "rib", "-a"]
        answer = subprocess.run([*command, family], capture_output=True)
        if answer.returncode == 0:
            return {name: paths[0]["attrs"] for name, paths in json.loads(answer.stdout).items()}
        return None


class ExaBgp(Program):
    def __init__(self, folder, peer):
        (folder / "run").mkdir()
        name = f"test{peer.port}"  # ExaBGP would prefer pipes of the usual name under /run
        self.pipe = folder / "run" / f"{name}.in"
        os.mkfifo(self.pipe)
        os.mkfifo(self.pipe.with_suffix(".out"))
        (folder / "exabgp.conf").write_text(
            f"""neighbor 127.0.0.1 {{
                router-id 192.0.2.253; local-address 127.0.0.2; connect {peer.port};
                local-as 64512; peer-as 64512;
                family {{ ipv4 unicast; ipv6 unicast; ipv4 flow; ipv6 flow; }}
            }}"""
        )
        env = {"exabgp_api_pipename": name, "exabgp_daemon_drop": "false"}
        super().__init__(folder, "exabgp", "--root", folder, folder / "exabgp.conf", env=env)


def recording_script(folder, then=""):
    """A ban script, and a function that lists its calls so far."""
    script, calls = folder / "notify; me.sh", folder / "calls"
    script.write_text(f'#!/bin/sh\necho "$@" >> "{calls}"\n{then}\n')
    script.chmod(0o700)
    calls.touch()
    return script, lambda: calls.read_text().splitlines()
