"""Sends a service that is under a memory cap what it must refuse, and more than it can track.

    python -m benchmarks.limits

The cap is Linux's RLIMIT_DATA, which counts memory when it is reserved, used or not.
"""

import argparse
import gzip
import io
import lzma
import resource
import time
from ipaddress import ip_network

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.served import Served
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.vectors import UDP
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

START = 1_767_225_600
LEARNING_SECONDS, SPRAY_SECONDS, PARTS = 600, 200, 10
IN_USE = (ip_network("198.18.0.0/16"), ip_network("3fff:100::/40"))
SPRAYED = ip_network("2001:db8::/32")
FLOODS = ("syn_flood", "ipv6_flood")
MIB = 1 << 20


def bad_bodies():
    """Each with its name."""
    line = b'{"dst_addr": "198.18.0.1", "packets": 1}\n'
    lines = line * (MIB // len(line))
    yield "100 MiB", lines * 100
    yield "100 MiB, chunked", lines * 100
    yield "5 million short rows", b"dst_addr,packets\n" + b"::1,1\n" * 5_000_000
    yield "arrays nested 60 million deep", b"[" * 60_000_000
    yield "objects nested 10 million deep", b'{"a":' * 10_000_000
    yield "10 GiB as gzip", gzip.compress(lines) * 10_240
    yield "10 GiB as xz", lzma.compress(lines) * 10_240
    yield "10 GiB as zstd", pa.compress(lines, "zstd", asbytes=True) * 10_240
    rows = pa.table({"dst_addr": ["198.18.0.1"] * 1_000_000, "packets": np.ones(1_000_000, int)})
    with pq.ParquetWriter(file := io.BytesIO(), rows.schema) as writer:
        for _ in range(50):
            writer.write_table(rows)
    yield "50 million rows as Parquet", file.getvalue()
    wide = pa.record_batch({"dst_addr": ["1" * MIB] * 16, "packets": [1] * 16})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(file := io.BytesIO(), wide.schema, options=options) as writer:
        for _ in range(64):
            writer.write_batch(wide)
    yield "1 GiB as compressed Arrow", file.getvalue()


def refusals(served):
    print("| Body | Sent, MB | Status | Seconds | CPU s |\n|---|---|---|---|---|")
    for name, body in bad_bodies():
        # httpx takes seconds to send a large body in one piece.
        size, pieces = len(body), [body[at : at + MIB] for at in range(0, len(body), MIB)]
        headers = {} if "chunked" in name else {"Content-Length": str(size)}
        began, cpu_seconds = time.monotonic(), served.cpu_seconds()
        answer = served.http.post("/v1/flows", content=pieces, headers=headers)
        seconds, cpu_seconds = time.monotonic() - began, served.cpu_seconds() - cpu_seconds
        print(
            f"| {name} | {size / 1e6:.1f} | {answer.status_code} | {seconds:.2f} "
            f"| {cpu_seconds:.2f} |",
            flush=True,
        )
    assert served.settled_status()["records_accepted"] == 0


def spray(first, count, start, end, exporters, rng):
    """One packet to each of `count` /64s that no other call names, each from a new source."""
    batch = FlowBatch.blank(count, exporters)
    rows = batch.rows
    # An odd multiplier permutes 32-bit numbers, so none repeats.
    subnets = np.arange(first, first + count, dtype=np.uint32) * np.uint32(2_654_435_761)
    rows["dst_hi"] = np.uint64(int(SPRAYED.network_address) >> 64) + subnets
    rows["src_hi"] = rng.integers(0x2400 << 48, 0x2C00 << 48, count)
    rows["dst_lo"] = rows["src_lo"] = rows["packets"] = 1
    rows["src_port"], rows["dst_port"] = rng.integers(1024, 65536, (2, count))
    rows["start"] = rows["end"] = np.linspace(start, end, count, endpoint=False)
    rows["proto"], rows["bytes"] = UDP, 100
    return batch


def sprawl(served, subnets, seed):
    """Floods begin once most of the spray has been sent, when the tree has long been full."""
    traffic, rng = Traffic(TrafficSettings(networks=IN_USE, seed=seed)), np.random.default_rng(seed)
    began, each = START + LEARNING_SECONDS, subnets // SPRAY_SECONDS
    for _, batch in traffic.batches(START, began, 60):
        served.send(batch)
    for name in FLOODS:
        traffic.launch(name, began + 0.8 * SPRAY_SECONDS, 30)
    inside = ip_network((int(SPRAYED.network_address) + (0xBEEF_CAFE << 64), 64))
    traffic.launch("ntp_reflection", began + 0.8 * SPRAY_SECONDS, 30, inside)
    print("\n| /64s sent | Series | Resident MB | CPU s |\n|---|---|---|---|")
    for second in range(SPRAY_SECONDS + 1):
        status = served.settled_status()
        assert status["healthy"], status["problems"]
        if second % (SPRAY_SECONDS // PARTS) == 0:
            print(
                f"| {second * each:,} | {status['series']:,} | {served.megabytes():.0f} "
                f"| {served.cpu_seconds():.0f} |",
                flush=True,
            )
        if second < SPRAY_SECONDS:
            span = began + second, began + second + 1
            noise = spray(second * each, each, *span, traffic.exporters, rng)
            both = FlowBatch.join([traffic.flows(*span), noise])
            served.send(both.select(np.argsort(both.rows["end"])))
    alarms = served.get("/v1/detections?min_severity=warning&limit=1000").json()["detections"]
    print(f"\nAlarms: {', '.join(alarm['prefix'] for alarm in alarms[:20])}; {len(alarms)} in all")
    for episode in traffic.episodes:
        named = [alarm["detected_at"] for alarm in alarms if alarm["prefix"] == str(episode.prefix)]
        print(episode, f"was named at {min(named)}" if named else "was MISSED")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cap-megabytes", type=int, default=4000)
    parser.add_argument("--subnets", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with Served(networks=[*map(str, (*IN_USE, SPRAYED))], clock="event") as served:
        served.start()
        resource.prlimit(served.process.pid, resource.RLIMIT_DATA, [args.cap_megabytes * 10**6] * 2)
        served.wait_until_ready()
        refusals(served)
        print(f"\nHighest resident memory so far: {served.megabytes('VmHWM'):.0f} MB")
        sprawl(served, args.subnets, args.seed)
        highest, reserved = served.megabytes("VmHWM"), served.megabytes("VmData")
        print(f"Highest resident memory: {highest:.0f} MB; reserved: {reserved:.0f} MB")


if __name__ == "__main__":
    main()
