"""Runs a cluster on loopback: three NATS servers, two ingest nodes and some detectors.

python -m benchmarks.cluster compare FILE --networks N    # its detections beside one process's
python -m benchmarks.cluster failures                     # kill detectors, then a NATS server
python -m benchmarks.cluster cost --detectors 1 2 4       # CPU time and bytes for a record
"""

import argparse
import os
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from ipaddress import ip_network
from pathlib import Path

import numpy as np

from benchmarks.served import Served, wait_for
from prefixhunter.cluster.layout import Layout
from prefixhunter.cluster.settings import ClusterSettings
from prefixhunter.detect.detection import Detection
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.files import read_batches
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.ordering import in_time_order
from prefixhunter.playback import Playback
from prefixhunter.settings import load
from prefixhunter.simulate.settings import DEFAULT_NETWORKS, TrafficSettings
from prefixhunter.simulate.traffic import Traffic
from tests.cluster.rigs import Nats
from tests.outputs.rigs import Inbox

NETWORKS = ",".join(map(str, DEFAULT_NETWORKS))
POSTED_RECORDS = 10_000
EPOCH = 1.8e9
UNHURRIED = {"clock": "event", "cluster": {"patience_seconds": 30, "lease_seconds": 30}}
"""On a busy machine a slow node must not be taken for a stalled one."""


class Cluster:
    def __init__(self, running, detectors, **settings):
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        self.nats = running.enter_context(Nats(folder))
        self.ingests, self.detectors = (
            [
                running.enter_context(Served(nats=self.nats.urls, role=role, **settings))
                for _ in range(count)
            ]
            for role, count in (("ingest", 2), ("detect", detectors))
        )
        self.sites = 2
        """With 1, the second site's records are lost, as they are when its node takes no UDP."""
        self._senders = running.enter_context(ThreadPoolExecutor(2))
        self.start(*self.ingests, *self.detectors)

    def start(self, *nodes):
        for node in nodes:
            node.start()
        for node in nodes:
            node.wait_until_ready()
        wait_for(self.is_settled)

    def is_settled(self):
        status = self.status()
        shards = Counter(shard["node"] for shard in status["cluster"]["shards"])
        spread = len(shards) == len(self.detectors)
        return status["healthy"] and spread and max(shards.values()) - min(shards.values()) <= 1

    def status(self):
        return self.ingests[0].get("/v1/status").json()

    def clock(self):
        return (at := self.status()["clock"]) and datetime.fromisoformat(at).timestamp()

    def wait_for_clock(self, at):
        """For as long as it keeps moving."""
        while (now := self.clock() or 0) < at:
            wait_for(lambda: time.sleep(0.5) or (self.clock() or 0) > now)

    def owner(self, duty):
        nodes = self.status()["cluster"]["nodes"]
        [id] = [node["id"] for node in nodes if duty in node["duties"]]
        return next(
            d for d in self.detectors if d.get("/v1/status").json()["cluster"]["node"] == id
        )

    def send(self, batch):
        """Every other record to each ingest node, so that every attack enters at both."""
        halves = [batch.select(np.arange(first, len(batch), 2)) for first in (0, 1)]
        if any(batch.exporters):  # each site has routers of its own
            halves = [
                FlowBatch(half.rows, tuple(f"{site}-{name}" for name in half.exporters))
                for site, half in zip("ab", halves, strict=True)
            ]
        halves = halves[: self.sites]
        list(self._senders.map(Served.send, self.ingests, halves))
        return sum(map(len, halves))

    def alarms(self):
        page = self.ingests[0].get("/v1/detections?min_severity=warning&limit=1000").json()
        return [Detection(**detection) for detection in reversed(page["detections"])]


@contextmanager
def cluster_of(detectors, **settings):
    with ExitStack() as running:
        yield Cluster(running, detectors, **settings)


@contextmanager
def streaming(cluster, batches):
    """Post batches while the block lasts. Yields a list of the numbers acknowledged."""
    stop, sizes = threading.Event(), []

    def post():
        for batch in batches:
            if stop.is_set():
                return
            sizes.append(cluster.send(batch))

    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(post)
        try:
            yield sizes
        finally:
            stop.set()
        posting.result()


def live(traffic):
    since = time.time()
    while True:
        time.sleep(max(0, since + 0.1 - time.time()))
        before, since = since, time.time()
        if len(batch := traffic.flows(before, since)) > 1:
            yield batch


def same_event(one, other):
    ends = [d.ended_at for d in (one, other) if d.ended_at]
    together = not ends or max(one.started_at, other.started_at) <= min(ends)
    return one.direction == other.direction and one.prefix.overlaps(other.prefix) and together


def line(d):
    at = f"{d.detected_at:%H:%M:%S.%f}"[:-5]
    return f"{at} {d.prefix} {d.direction} {d.kind} {d.severity} {'+'.join(d.vectors[:3])}"


def print_differences(alone, clustered):
    def traits(d):
        return d.prefix, d.kind, d.severity

    left, delays, unlike = list(clustered), [], []
    for one in alone:
        near = [d for d in left if same_event(one, d)]
        twin = min(
            near,
            key=lambda d: (traits(d) != traits(one), abs(d.detected_at - one.detected_at)),
            default=None,
        )
        if twin:
            left.remove(twin)
        if twin and traits(twin) == traits(one):
            delays.append((twin.detected_at - one.detected_at).total_seconds())
        if not twin or traits(twin) != traits(one) or abs(delays[-1]) > 1:
            unlike.append(f"  alone: {line(one)}\n    cluster: {line(twin) if twin else 'none'}")
    print(f"alarms: {len(alone)} from one process, {len(clustered)} from the cluster")
    print(f"the same prefix, direction, kind and severity: {len(delays)}; of these")
    print(
        f"  at the same instant: {delays.count(0)}, within 1 s: {sum(abs(d) <= 1 for d in delays)}"
    )
    print(f"  the cluster's lag: {min([0, *delays]):+.1f} s to {max([0, *delays]):+.1f} s")
    print(*unlike, *(f"  cluster only: {line(d)}" for d in left), sep="\n")


def compare(args):
    settings = load(None, {"networks": args.networks})
    parsed = read_batches([args.file], settings.input, lambda _: None, settings.wire)
    playback = Playback(settings.detection, settings.wire)
    with cluster_of(2, networks=args.networks, **UNHURRIED) as cluster:
        for n, batch in enumerate(in_time_order(each.batch for each in parsed)):
            last = batch.rows["end"][-1]
            # A few records first, by which the engines come to know of both nodes.
            cuts = [8] * (n == 0) + [*range(POSTED_RECORDS, len(batch) - 8, POSTED_RECORDS)]
            for rows in np.split(batch.rows, cuts):
                cluster.send(FlowBatch(rows, batch.exporters))
            playback.feed(batch)
        cluster.wait_for_clock(last - 1)
        time.sleep(2)
        print_differences([d for d in playback.finish() if d.is_alarm], cluster.alarms())
        print("problems:", cluster.status()["problems"] or "none")


def kill_mid_attack(cluster, traffic, inbox, duty, target):
    """The flood is too faint for the fixed rules, so only what was learnt can follow it."""
    flood = traffic.launch("udp_flood", time.time() + 1, 50, target, strength=0.08)
    [alarm] = wait_for(lambda: [d for d in cluster.alarms() if d.prefix.overlaps(target)])
    time.sleep(3)
    victim = cluster.owner(duty)
    gone = victim.get("/v1/status").json()["cluster"]
    [duties] = [node["duties"] for node in gone["nodes"] if node["id"] == gone["node"]]
    victim.kill()
    killed, least_learnt = time.time(), 1.0

    def is_whole():
        nonlocal least_learnt
        status = cluster.status()
        least_learnt = min(least_learnt, status["learning_progress"])
        nodes = [node for node in status["cluster"]["nodes"] if node["id"] != gone["node"]]
        taken = {duty for node in nodes for duty in node["duties"]}.issuperset(duties)
        return taken and cluster.clock() > time.time() - 3

    wait_for(is_whole)
    took = time.time() - killed
    ended = wait_for(
        lambda: next((d for d in cluster.alarms() if d.id == alarm.id and d.ended_at), None)
    )
    ids = {d.id for d in cluster.alarms() if d.prefix.overlaps(target)}
    own = [h for (h, _), b in zip(inbox.taken, inbox.bodies, strict=False) if b["id"] in ids]
    opened = sum(headers["Prefixhunter-Event"] == "opened" for headers in own)
    print(
        f"killed the owner of {', '.join(duties)}: caught up after {took:.1f} s, learning never "
        f"below {least_learnt:.0%}; {len(ids)} alarm, {opened} opening webhook; detected "
        f"{alarm.detected_at.timestamp() - flood.start:.1f} s after the start, and ended "
        f"{ended.ended_at.timestamp() - flood.end:+.1f} s from the flood's end",
        flush=True,
    )
    cluster.start(victim)


def counted(cluster):
    """Records that the top has heard of, and flows in the shards' counters."""
    reports = [cluster.ingests[0].get(f"/v1/prefixes/{n}").json() for n in DEFAULT_NETWORKS]
    flows = sum(side["flows_total"] for r in reports for side in r.get("traffic", {}).values())
    return sum(exporter["records"] for exporter in cluster.status()["exporters"]), round(flows)


def greatest_lag(cluster, seconds):
    end, lags = time.time() + seconds, []
    while time.time() < end:
        lags.append(time.time() - cluster.clock())
        time.sleep(0.1)
    return max(lags)


def stall_a_site(cluster, traffic, target):
    before, frozen = {d.id for d in cluster.alarms()}, cluster.ingests[1].process
    cluster.sites = 1
    time.sleep(0.2)
    frozen.send_signal(signal.SIGSTOP)
    flood = traffic.launch("udp_flood", time.time() + 0.1, 20, target)
    wait_for(lambda: [d for d in cluster.alarms() if d.prefix.overlaps(target)])
    delay, lag = time.time() - flood.start, greatest_lag(cluster, 20)
    frozen.send_signal(signal.SIGCONT)
    cluster.sites = 2
    time.sleep(15)
    others = [d for d in cluster.alarms() if d.id not in before and not d.prefix.overlaps(target)]
    print(
        f"froze an ingest node: a flood that began then showed after {delay:.1f} s; the clock then "
        f"lagged by up to {lag:.1f} s; {len(others)} other alarms",
        flush=True,
    )


def kill_the_broker(cluster, traffic, target):
    before, servers = {d.id for d in cluster.alarms()}, cluster.nats.servers.values()
    for server in servers:
        server.stop()
    flood = traffic.launch("udp_flood", time.time() + 5, 40, target)
    time.sleep(20)
    for server in servers:
        server.start()
    back = time.time()
    wait_for(lambda: [d for d in cluster.alarms() if d.prefix.overlaps(target)])
    delay = time.time() - back
    wait_for(lambda: all(d.ended_at for d in cluster.alarms() if d.prefix.overlaps(target)))
    new = [d for d in cluster.alarms() if d.id not in before]
    rates = [d.observed.packets_per_second for d in new if d.prefix.overlaps(target)]
    print(
        f"killed every NATS server for 20 s: a flood that began then showed {delay:.1f} s after "
        f"their return, in {len(rates)} alarm, at {max(rates) / flood.packets_per_second:.1f} "
        f"times its rate; {len(new) - len(rates)} other alarms",
        flush=True,
    )


def failures(args):
    traffic = Traffic(TrafficSettings(seed=args.seed))
    layout = Layout(DEFAULT_NETWORKS, ClusterSettings().shards)
    targets = (ip_network(f"198.18.{n}.77/32") for n in range(7, 256, 20))
    with (
        Inbox() as inbox,
        cluster_of(2, networks=NETWORKS, tick=args.tick, webhooks=[inbox.url]) as cluster,
    ):
        with streaming(cluster, live(traffic)) as sizes:
            while cluster.status()["learning_progress"] < 1:
                time.sleep(1)
            for n in range(args.rounds):
                target = next(targets)
                duty = "head" if n % 2 else layout.shards_of([Node.of(target)])[0]
                kill_mid_attack(cluster, traffic, inbox, duty, target)
            stall_a_site(cluster, traffic, next(targets))
            kill_the_broker(cluster, traffic, next(targets))
            before = len(cluster.alarms())
            cluster.nats.servers[cluster.nats.busiest()].stop()
            lag = greatest_lag(cluster, 30)
        time.sleep(15)
        heard, in_shards = counted(cluster)
        print(
            f"killed the NATS server that led most streams: the clock lagged by up to {lag:.1f} s; "
            f"{len(cluster.alarms()) - before} new alarms\nin all: {sum(sizes):,} records "
            f"acknowledged, {heard:,} heard by the top, {in_shards:,} in the shards' counters"
        )
        print("all alarms:", *map(line, cluster.alarms()), sep="\n  ")


def post_over_and_over(cluster, second, start, seconds):
    """One second's records as each of so many, a tenth at a time. Returns when all are judged."""
    for n in range(seconds):
        for rows in np.array_split(second.rows.copy(), 10):
            rows["start"] += start + n - EPOCH
            rows["end"] += start + n - EPOCH
            cluster.send(FlowBatch(rows, second.exporters))
    cluster.wait_for_clock(start + seconds - 0.5)


def usage(cluster):
    def cpu(pid):
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    clients = [c for a in cluster.nats.monitor("/connz").values() for c in a["connections"]]
    routes = [r for a in cluster.nats.monitor("/routez").values() for r in a["routes"]]
    return np.array(
        [
            sum(node.cpu_seconds() for node in cluster.ingests),
            sum(node.cpu_seconds() for node in cluster.detectors),
            sum(cpu(server._process.pid) for server in cluster.nats.servers.values()),
            sum(client["in_bytes"] for client in clients),
            sum(client["out_bytes"] for client in clients),
            sum(route["in_bytes"] for route in routes),
        ]
    )


def cost(args):
    """Under the event clock, so that every record's work is counted however busy the machine is."""
    samples = [
        Traffic(TrafficSettings(hosts=args.hosts, records_per_second=rate)).flows(EPOCH, EPOCH + 1)
        for rate in args.rates
    ]
    print(
        "| Detectors | Records/s | µs a record: ingest | detect | broker | "
        "Bytes a record: in | out | between servers |"
    )
    for detectors in args.detectors:
        with cluster_of(detectors, networks=NETWORKS, **UNHURRIED) as cluster:
            for n, second in enumerate(samples):
                start = EPOCH + n * (2 + args.seconds)
                post_over_and_over(cluster, second, start, 2)
                before = usage(cluster)
                post_over_and_over(cluster, second, start + 2, args.seconds)
                each = (usage(cluster) - before) / (args.seconds * len(second))
                figures = [f"{1e6 * cpu:.2f}" for cpu in each[:3]] + [f"{n:.0f}" for n in each[3:]]
                print(f"| {detectors} | {len(second):,} |", " | ".join(figures), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    adders = {}
    for run in (compare, failures, cost):
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        adders[run] = command.add_argument
    adders[compare]("file")
    adders[compare]("--networks", required=True)
    adders[failures]("--rounds", type=int, default=2)
    adders[failures]("--seed", type=int, default=1)
    adders[failures]("--tick", type=float, default=1, help="learning takes 300 of them")
    adders[cost]("--detectors", type=int, nargs="+", default=[1, 2, 4])
    adders[cost]("--rates", type=float, nargs="+", default=[500_000])
    adders[cost]("--hosts", type=int, default=20_000)
    adders[cost]("--seconds", type=int, default=10)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
