"""The programs that are measured, each in a process of its own, on loopback."""

import ctypes
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx

from prefixhunter.cli.service import Service
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.playback import Playback
from prefixhunter.settings import Settings

HOST = "127.0.0.1"
PREFIXHUNTER = Path(sys.executable).with_name("prefixhunter")
ROOT = Path(__file__).parents[2]
START_SECONDS = 180
"""Enough for a first run, which compiles."""
RECEIVE_BUFFER_BYTES = 4 << 20
"""Asked for on both sides' sockets. Linux grants twice this, or twice net.core.rmem_max."""
PIDFD_GETFD = 438
LIBC = ctypes.CDLL(None, use_errno=True)

FASTNETMON_SETTINGS = {
    # It reports to no one, and opens nothing beyond loopback.
    "disable_usage_report": "on", "enable_api": "off", "monitor_local_ip_addresses": "off",
    "netflow": "on", "netflow_host": HOST, "netflow_sampling_ratio": 1,
    "sflow": "on", "sflow_host": HOST, "prometheus": "on", "prometheus_host": HOST,
    # Its fastest mode. The rule for detection is the one that it ships with.
    "enable_connection_tracking": "off",
    "process_incoming_traffic": "on", "process_outgoing_traffic": "on", "enable_ban": "on",
    "ban_for_pps": "on", "threshold_pps": 20_000, "ban_for_bandwidth": "on", "threshold_mbps": 1000,
    "average_calculation_time": 5, "ban_time": 1900,
}  # fmt: skip


class NotMeasured(Exception):
    """A row cannot be given. The message says why."""


def free_port(kind: int = socket.SOCK_STREAM) -> int:
    with socket.socket(type=kind) as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.01)
    return met


class Process:
    """A server that runs inside a `with` block, in a temporary folder."""

    name = ""
    ready_path = ""

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="speed-")
        self.folder = Path(self._temporary.name)
        self.port = free_port()
        self.http = httpx.Client(base_url=f"http://{HOST}:{self.port}", timeout=60, trust_env=False)

    def command(self) -> list[object]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        command, log = [str(word) for word in self.command()], self.folder / "output"
        began = time.monotonic()
        with log.open("w") as output:
            # Variables would override the defaults that are being measured.
            variables = {k: v for k, v in os.environ.items() if not k.startswith("PREFIXHUNTER_")}
            variables["PREFIXHUNTER_WIRE__RECEIVE_BUFFER_BYTES"] = str(RECEIVE_BUFFER_BYTES)
            self._process = subprocess.Popen(
                command, cwd=ROOT, env=variables, stdout=output, stderr=output
            )
        try:
            wait_for(lambda: self._process.poll() is not None or self._ready(), START_SECONDS)
            self.start_seconds = time.monotonic() - began
            if not self._ready():
                raise NotMeasured(f"{self.name} did not start: {log.read_text()[-500:]}")
            self._prepare()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self.http.close()
        self._temporary.cleanup()

    def _ready(self) -> bool:
        try:
            return self.http.get(self.ready_path).is_success
        except httpx.TransportError:
            return False

    def _prepare(self) -> None:
        """Whatever must follow the start."""

    def cpu_seconds(self) -> float:
        """User and system time of all its threads."""
        clock = ctypes.c_int()
        LIBC.clock_getcpuclockid(self._process.pid, ctypes.byref(clock))
        return time.clock_gettime(clock.value)

    def mebibytes(self, figure: str = "VmRSS") -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(rf"{figure}:\s*(\d+)", status)[0]) / 1024

    def peak_mebibytes(self) -> float:
        return self.mebibytes("VmHWM")


class Detector(Process):
    """One of the two rivals."""

    def __init__(self, networks: Iterable[str]) -> None:
        super().__init__()
        self.networks = list(networks)
        self.networks_file = self.folder / "networks_list"
        self.networks_file.write_text("".join(f"{network}\n" for network in self.networks))
        self.netflow_port = self.sflow_port = free_port(socket.SOCK_DGRAM)

    def udp_port(self, protocol: str) -> int:
        return self.sflow_port if protocol == "sflow" else self.netflow_port

    def counted(self) -> int:
        """The records that it has wholly dealt with, by its own counters."""
        raise NotImplementedError

    def is_behind(self) -> bool:
        """Whether it says that records still wait."""
        return False

    def _udp_sockets(self) -> list[socket.socket]:
        """Copies of the child's own UDP sockets."""
        pid, found = self._process.pid, []
        handle = os.pidfd_open(pid)
        for entry in Path(f"/proc/{pid}/fd").iterdir():
            if entry.is_socket():
                copy = LIBC.syscall(PIDFD_GETFD, handle, int(entry.name), 0)
                if copy >= 0:
                    found.append(socket.socket(fileno=copy))
        os.close(handle)
        return [each for each in found if each.type == socket.SOCK_DGRAM]

    def _prepare(self) -> None:
        # FastNetMon asks for no buffer, and would lose records for that reason alone.
        def resized() -> bool:
            ports = {self.netflow_port, self.sflow_port}
            for each in self._udp_sockets():
                with each:
                    each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
                    ports -= set(each.getsockname()[1:2])
            return not ports

        if not wait_for(resized, 10):
            raise NotMeasured(f"cannot set {self.name}'s socket buffer: pidfd_getfd is needed")


class Prefixhunter(Detector):
    name = "prefixhunter"
    ready_path = "/readyz"

    def __init__(self, networks: Iterable[str], *flags: str) -> None:
        super().__init__(networks)
        self._flags = flags

    def learn(self, past: Iterable[FlowBatch]) -> Self:
        """Before the start: leave the state of a service that has seen this traffic."""
        settings = Settings(networks=self.networks, state=self.folder / "state", listen=f"{HOST}:0")
        playback = Playback(settings.detection, settings.wire)
        for batch in past:
            playback.feed(batch)
        if playback.engine.view().learning_progress < 1:
            raise NotMeasured("the past was too short to finish learning")
        with Service(settings, engine=playback.engine):
            return self

    def command(self) -> list[object]:
        return [
            PREFIXHUNTER, "serve", "--networks", self.networks_file,
            "--state", self.folder / "state",
            "--listen", f"{HOST}:{self.port}", "--udp", f"{HOST}:{self.netflow_port}", *self._flags,
        ]  # fmt: skip

    def counted(self) -> int:
        status = self.status()
        return status["records_accepted"] - status["records_waiting"] - status["records_late"]

    def is_behind(self) -> bool:
        return self.status()["records_waiting"] > 0

    def status(self) -> dict:
        return self.http.get("/v1/status").json()

    def stop(self) -> float:
        """Returns its peak memory, which then includes a snapshot such as it takes each minute."""
        peak = self.peak_mebibytes()
        self._process.terminate()
        while self._process.poll() is None:
            with suppress(IndexError, OSError):  # it has just ended
                peak = self.peak_mebibytes()
            time.sleep(0.005)
        return peak


class FastNetMon(Detector):
    name = "FastNetMon"
    ready_path = "/metrics"

    def __init__(self, networks: Iterable[str]) -> None:
        if not shutil.which("fastnetmon"):
            raise NotMeasured("fastnetmon is not installed")
        super().__init__(networks)
        while self.sflow_port == self.netflow_port:
            self.sflow_port = free_port(socket.SOCK_DGRAM)

    def command(self) -> list[object]:
        folder = self.folder
        script = folder / "notify"
        script.write_text('#!/bin/sh\necho "$1 $(date +%s.%N)" >> "$0.log"\ncat > /dev/null\n')
        script.chmod(0o700)
        settings = FASTNETMON_SETTINGS | {
            "networks_list_path": self.networks_file,
            "notify_script_path": script,
            "cli_stats_file_path": folder / "ipv4.dat",
            "cli_stats_ipv6_file_path": folder / "ipv6.dat",
            "netflow_port": self.netflow_port,
            "sflow_port": self.sflow_port,
            "prometheus_port": self.port,
        }
        config = folder / "fastnetmon.conf"
        config.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        flags = [
            "--configuration_file",
            config,
            "--log_file",
            folder / "log",
            "--disable_pid_logic",
        ]
        return ["fastnetmon", *flags]

    def counted(self) -> int:
        metrics = self.http.get("/metrics").text
        return int(
            re.findall(r"^fastnetmon_total_simple_packets_processed (\d+)", metrics, re.M)[0]
        )

    def notifications(self) -> list[tuple[str, float]]:
        """The address and time of each call of its script."""
        log = self.folder / "notify.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [(address, float(at)) for address, at in map(str.split, lines)]


class PlainFastApi(Process):
    name = "FastAPI"
    ready_path = "/accepted"

    def command(self) -> list[object]:
        flags = ["--host", HOST, "--port", self.port, "--no-access-log"]
        return [sys.executable, "-m", "uvicorn", "benchmarks.speed.plain_app:app", *flags]

    def counted(self) -> int:
        return self.http.get("/accepted").json()
