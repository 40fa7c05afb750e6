"""Live floods on a learnt past: the time to a notification, and the cost of open incidents."""

import json
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_network

import numpy as np

from benchmarks.speed.contenders import HOST, Detector, FastNetMon, NotMeasured, Prefixhunter
from benchmarks.speed.footprint import growth, idle_cost
from benchmarks.speed.report import Result
from benchmarks.speed.workloads import network
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.simulate.datagrams import Encoder
from prefixhunter.simulate.scenarios import SCENARIOS
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

PAST_SECONDS = 600
SEND_SECONDS = 0.02
LEAD_SECONDS = 3
FLOODS = 4
FLOOD = "syn_flood"


def learnt(
    networks: list[str], *flags: str, sampling_rate: int = 1
) -> tuple[Prefixhunter, Traffic]:
    """A service, not yet started, that knows the everyday traffic of one exporter."""
    traffic = Traffic(TrafficSettings(networks=networks, sampling_rate=sampling_rate, exporters=1))
    now = time.time()
    past = (FlowBatch(b.rows, (HOST,)) for _, b in traffic.batches(now - PAST_SECONDS, now))
    return Prefixhunter(networks, *flags).learn(past), traffic


class Exporter:
    """Sends the same NetFlow v9 datagrams to several detectors, in real time."""

    def __init__(self, traffic: Traffic, *detectors: Detector) -> None:
        self._traffic, self._detectors = traffic, detectors
        self._encoder, self._socket = Encoder("netflow9"), socket.socket(type=socket.SOCK_DGRAM)
        self.clock = time.time()

    def run(self, until: float, every: float = SEND_SECONDS) -> float:
        """Send the records up to a time. Returns when the first of them went out."""
        first = None
        for end, batch in self._traffic.batches(self.clock, until, every):
            datagrams = self._encoder.encode(batch, end)
            time.sleep(max(0, end - time.time()))
            first = first or time.time()
            for datagram in datagrams:
                for detector in self._detectors:
                    self._socket.sendto(datagram, (HOST, detector.netflow_port))
        self.clock = until
        return first


@contextmanager
def _webhook() -> Iterator[tuple[str, list[tuple[str, float]]]]:
    """A receiver's URL, and the prefix and time of each call."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            calls.append((body["prefix"], time.time()))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}/", calls
        finally:
            server.shutdown()


def notification(packets_per_second: int) -> Iterator[Result]:
    # FastNetMon looks once a second: an extra quarter starts each flood at another phase.
    seconds = (5 if packets_per_second < 100_000 else 2) + 1 / FLOODS
    strength = packets_per_second / SCENARIOS[FLOOD].packets_per_second
    with _webhook() as (url, calls):
        ours, traffic = learnt([network(16)], "--webhook", url)
        with FastNetMon([network(16)]) as theirs, ours:
            exporter = Exporter(traffic, ours, theirs)
            starts = exporter.clock + LEAD_SECONDS + seconds * np.arange(FLOODS)
            floods = [traffic.launch(FLOOD, at, seconds, strength=strength) for at in starts]
            exporter.run(starts[0])
            began = {flood.prefix: exporter.run(flood.end) for flood in floods}
            exporter.run(exporter.clock + 1)
            heard = {ours.name: calls, theirs.name: theirs.notifications()}

    delays = {}
    for name, notifications in heard.items():
        delays[name] = [
            min((at - first for p, at in notifications if ip_network(p) == victim), default=np.inf)
            for victim, first in began.items()
        ]
        if not all(0 < delay < np.inf for delay in delays[name]):
            raise NotMeasured(f"{name} did not name every victim in its flood: {delays[name]}")
    yield Result(
        f"First record to notification, {packets_per_second:,} packets/s",
        f"s, median of {FLOODS}", *map(statistics.median, delays.values()), FastNetMon.name, 2,
        less_is_better=True,
        note="; ".join(f"{name} {min(d):.2f} to {max(d):.2f}" for name, d in delays.items()),
    )  # fmt: skip


def more_incidents() -> Iterator[Result]:
    networks, seconds = [f"10.{index}.0.0/24" for index in range(200)], 3
    idle, costs, every = idle_cost(), [], 0.25  # the generator cannot make 200 floods more often
    for count in (20, 200):
        ours, traffic = learnt(networks, sampling_rate=100)
        with ours:
            exporter = Exporter(traffic, ours)
            start = exporter.clock + LEAD_SECONDS
            for victim in networks[:count]:
                host = ip_network(victim.replace(".0/24", ".9"))
                traffic.launch(FLOOD, start, 60, host, strength=0.25)
            while (opened := ours.status()["open_alarms"]) < count and exporter.clock < start + 20:
                exporter.run(exporter.clock + 1, every)
            exporter.run(exporter.clock + seconds, every)
            before = ours.cpu_seconds()
            exporter.run(exporter.clock + seconds, every)
            cores = (ours.cpu_seconds() - before) / seconds
            costs.append(np.array([cores, ours.mebibytes()]) - idle)
            if opened < 0.9 * count:
                raise NotMeasured(f"{count} floods opened only {opened} alarms")
    yield from growth("open incidents (20)", *costs)
