"""Real NATS servers on loopback, and a cluster without any."""

from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count

import httpx
import numpy as np

from prefixhunter.cluster.layout import Layout
from prefixhunter.cluster.merger import Merger, MergerState
from prefixhunter.cluster.packing import unpack_arrays
from prefixhunter.cluster.parcels import Parcel
from prefixhunter.cluster.pooling import Pooler
from prefixhunter.cluster.shard import Shard
from prefixhunter.flows.clocks import EventClock
from prefixhunter.flows.reduce import Reducer
from prefixhunter.flows.summary import STEPS_PER_TICK
from tests.outputs.rigs import Program, free_port

NUMBERS = count(1)


class Nats:
    """One server, or a JetStream cluster of several. `extra` goes into each one's configuration."""

    def __init__(self, folder, size=3, extra=""):
        ports = [[free_port() for _ in range(3)] for _ in range(size)]
        routes = ", ".join(f'"nats://127.0.0.1:{route}"' for _, route, _ in ports)
        self.urls = ",".join(f"nats://127.0.0.1:{client}" for client, _, _ in ports)
        self.servers, self._monitors = {}, {}
        for n, (client, route, monitor) in enumerate(ports):
            name, own = f"n{n}", folder / f"nats{n}"
            own.mkdir()
            cluster = f'cluster {{ name: test, listen: "127.0.0.1:{route}", routes: [{routes}] }}'
            (own / "nats.conf").write_text(
                f'server_name: {name}\nlisten: "127.0.0.1:{client}"\nhttp: "127.0.0.1:{monitor}"\n'
                f'jetstream {{ store_dir: "{own}", max_file_store: 100G }}\n'
                f"{cluster if size > 1 else ''}\n{extra}\n"
            )
            self.servers[name] = Program(own, "nats-server", "-c", own / "nats.conf")
            self._monitors[name] = f"http://127.0.0.1:{monitor}"

    def __enter__(self):
        with ExitStack() as started:
            for server in self.servers.values():
                started.enter_context(server)
            self._started = started.pop_all()
        return self

    def __exit__(self, *_):
        self._started.close()

    def monitor(self, path):
        """The answers of those that are up, by name."""
        answers = {}
        for name, url in self._monitors.items():
            with suppress(httpx.TransportError):
                answers[name] = httpx.get(url + path, trust_env=False, timeout=30).json()
        return answers

    def busiest(self):
        """The server that leads the most streams."""
        leaders = Counter(
            stream["cluster"].get("leader")
            for answer in self.monitor("/jsz?streams=true").values()
            for account in answer["account_details"]
            for stream in account["stream_detail"]
        )
        return max(self.servers, key=leaders.__getitem__)


class Lockstep:
    """The cluster's pure parts, wired by hand with no broker between them."""

    def __init__(self, settings, shards=8):
        self.settings, self.layout = settings, Layout(settings.networks, shards)
        self.shards = {name: self.blank(name) for name in self.layout.engines}
        self.merger = Merger(settings, self.layout, MergerState())
        self._pooler = Pooler(settings, self.layout.blocks)
        self._reducer, self._clock = Reducer(settings), EventClock()
        self.parcels = {name: [] for name in self.shards}
        self.reports, self.events = [], []

    def blank(self, name):
        return Shard(name, self.settings, self.layout, patience=2, wall=False)

    def feed(self, batch):
        summary = self._reducer.reduce(self._clock.align(batch)[0])
        until = int(self._clock.now * STEPS_PER_TICK / self.settings.tick)
        steps = len(np.unique(summary.heard["step"]))
        for name, cells in self.layout.deal(summary.cells, self.settings.tick, steps).items():
            parcels = self.parcels[name]
            parcels.append(Parcel("site", next(NUMBERS), until, replace(summary, cells=cells)))
            self.shards[name].take(parcels[-1], at=0)
        self.settle()

    def settle(self):
        while behind := [shard for shard in self.shards.values() if shard.is_behind]:
            for shard in reversed(behind):
                self.reports.append(report := shard.advance(one_tick=True))
                self.events += self.merger.take(report, at=0)
                if report.histograms:
                    self._levels = self._pooler.take(shard.name, report.step, report.histograms)
            if behind[0].round_over and self._levels:
                for shard in behind:
                    shard.set_levels(unpack_arrays(self._levels))

    def alarms(self):
        latest = {event.detection.id: event.detection for event in self.events}
        return [detection for detection in latest.values() if detection.is_alarm]
