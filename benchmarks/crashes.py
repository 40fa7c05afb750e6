"""Kills a service under load, again and again, and fills its disk.

python -m benchmarks.crashes --rounds 50
python -m benchmarks.crashes --small-disk /mnt/small    # such as a tmpfs of 256 MB
"""

import argparse
import json
import random
import shutil
import signal
import sqlite3
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from ipaddress import ip_network
from pathlib import Path

import httpx

from benchmarks.served import Served, wait_for
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows.text.packed import to_arrow
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.playback import Playback
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic
from prefixhunter.store.snapshots import Snapshots
from tests.outputs.rigs import Inbox

NETWORK = ip_network("198.18.0.0/16")
FLOODS = ("syn_flood", "ntp_reflection", "udp_flood", "icmp_flood")
FLOOD_SECONDS = 15
PAST_SECONDS = 1200


class Trial(Served):
    """A service that has learnt, live traffic for it, and an inbox for its webhook."""

    def __init__(self, state, records_per_second, seed):
        self.inbox, self.random = Inbox(), random.Random(seed)
        super().__init__(
            networks=[str(NETWORK)],
            state=str(state.absolute()),
            webhooks=[self.inbox.url],
            snapshot_seconds=0.5,  # so that kills land in snapshots
        )
        self.traffic = Traffic(
            TrafficSettings(networks=[NETWORK], records_per_second=records_per_second, seed=seed)
        )
        self._lock, self._over = threading.Lock(), threading.Event()
        # Each flood has a /24 to itself, so that a second incident there is a doubled one.
        self._blocks = self.random.sample(range(256), 256)

    def __enter__(self):
        playback = Playback(DetectionSettings(networks=[NETWORK]), WireSettings())
        now = time.time()
        for _, batch in self.traffic.batches(now - PAST_SECONDS, now):
            playback.feed(batch)
        assert playback.engine.view().learning_progress == 1
        self.state.mkdir()
        Snapshots(self.state, "engine").save(playback.engine.export_parts())
        self._stack = ExitStack()
        self._stack.enter_context(self.inbox)
        self._stack.push(super().__exit__)
        feeder = threading.Thread(target=self._feed)
        feeder.start()
        for undo in (feeder.join, self._over.set, self.kill):
            self._stack.callback(undo)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def flood(self):
        """Start one now. Returns a function that says whether the webhook has named it."""
        with self._lock:
            host = ip_network(f"198.18.{self._blocks.pop()}.{self.random.randrange(1, 255)}")
            self.traffic.launch(self.random.choice(FLOODS), time.time(), FLOOD_SECONDS, host)
        return lambda: any(f'"prefix":"{host}"'.encode() in body for _, body in self.inbox.taken)

    def restart(self):
        """Seconds from the start of the process to the alarm for a flood that began once it
        was ready, and the CPU seconds that it had used by then."""
        began = time.monotonic()
        self.start()
        self.wait_until_ready()
        wait_for(self.flood())
        return time.monotonic() - began, self.cpu_seconds()

    def audit(self):
        """Once every flood is over: what the webhook was told against what is stored."""
        wait_for(lambda: time.time() > self.traffic.episodes[-1].end)
        wait_for(lambda: not self.get("/v1/status").json()["outputs"][0]["pending"])
        self.kill(signal.SIGTERM)
        with closing(sqlite3.connect(self.state / "incidents.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            rows = database.execute("SELECT body FROM detections WHERE severity > 0").fetchall()
        stored = {d["id"]: ip_network(d["prefix"]) for d in (json.loads(row) for (row,) in rows)}
        told, bodies = {body["id"]: body for body in self.inbox.bodies}, defaultdict(set)
        for headers, body in self.inbox.taken:
            bodies[headers["Webhook-Id"]].add(body)
        counts = [sum(map(e.prefix.overlaps, stored.values())) for e in self.traffic.episodes]
        return {
            "floods": len(counts),
            "alarms": len(stored),
            "floods_without_alarm": counts.count(0),
            "floods_with_several_alarms": sum(count > 1 for count in counts),
            "drops_and_shape_changes": sum(body["kind"] != "surge" for body in told.values()),
            "announced_but_not_stored": len(told.keys() - stored.keys()),
            "stored_but_not_announced": len(stored.keys() - told.keys()),
            "ids_with_two_bodies": sum(len(seen) > 1 for seen in bodies.values()),
            "deliveries": len(self.inbox.taken),
            "redeliveries": len(self.inbox.taken) - len(bodies),
        }

    def _feed(self):
        """Like a router, it does not keep what it could not send."""
        sent = time.time()
        while not self._over.wait(0.1):
            with self._lock:
                now = time.time()
                batch, sent = self.traffic.flows(max(sent, now - 1), now), now
            with suppress(httpx.TransportError):
                if len(batch):
                    self.http.post("/v1/flows", content=to_arrow(batch))


def kill_rounds(trial, rounds):
    timings = [trial.restart()]
    for _ in range(rounds):
        trial.flood()  # its first alarm and the kill race each other
        time.sleep(trial.random.uniform(0, 2))
        trial.kill()
        if trial.random.random() < 0.2:  # and again, while it is starting
            trial.start()
            time.sleep(trial.random.uniform(0, timings[-1][0]))
            trial.kill()
        timings.append(trial.restart())
    seconds, cpu_seconds = zip(*timings[1:], strict=True)
    return trial.audit() | {
        "median_seconds_to_detecting": round(statistics.median(seconds), 1),
        "worst_seconds_to_detecting": round(max(seconds), 1),
        "worst_cpu_seconds_to_detecting": max(cpu_seconds),
    }


@contextmanager
def filled(disk):
    with tempfile.TemporaryFile(dir=disk, buffering=0) as filler:

        def fill():
            with suppress(OSError):
                while filler.write(bytes(4096)):
                    pass

        fill()
        yield fill


def full_disk_round(trial, disk):
    def health(status):
        return (answer := trial.get("/healthz")).status_code == status and answer

    trial.restart()
    trial.kill(signal.SIGTERM)
    with filled(disk) as fill:
        trial.restart()
        for _ in range(3):
            fill()
            wait_for(trial.flood())
        said = wait_for(lambda: health(503)).json()
    wait_for(lambda: health(200))
    return trial.audit() | {"health_while_full": said}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=50, choices=range(1, 121), metavar="N")
    parser.add_argument("--records-per-second", type=float, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--small-disk", type=Path, help="fill this file system instead of killing")
    args = parser.parse_args()
    if args.small_disk and shutil.disk_usage(args.small_disk).total > 1e9:
        parser.error("--small-disk is going to be filled: give a file system of under 1 GB")
    with (
        tempfile.TemporaryDirectory(dir=args.small_disk) as folder,
        Trial(Path(folder) / "state", args.records_per_second, args.seed) as trial,
    ):
        if args.small_disk:
            print(json.dumps(full_disk_round(trial, folder), indent=2))
        else:
            print(json.dumps(kill_rounds(trial, args.rounds), indent=2))


if __name__ == "__main__":
    main()
