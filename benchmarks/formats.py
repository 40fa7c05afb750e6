"""CPU time of `parse_body` for each container and collector format, on synthetic records.

python -m benchmarks.formats
"""

import io
import json
import time
from ipaddress import IPv4Address, IPv6Address

import numpy as np
import polars as pl
from pydantic import BaseModel, IPvAnyAddress, TypeAdapter

from prefixhunter.flows.text.parse import parse_body
from prefixhunter.flows.text.settings import InputSettings
from tests.flows.text.collectors import COLLECTORS, written_by

RECORDS = 10_000
SETTINGS = InputSettings()
WRITERS = {
    "JSON array": "write_json",
    "JSON Lines": "write_ndjson",
    "CSV": "write_csv",
    "Arrow": "write_ipc_stream",
    "Parquet": "write_parquet",
}


class Record(BaseModel):
    """What an endpoint that validates a model for each record would declare."""

    src_addr: IPvAnyAddress
    dst_addr: IPvAnyAddress
    start: float
    end: float
    packets: int
    bytes: int
    src_port: int = 0
    dst_port: int = 0
    proto: int = 0
    tcp_flags: int = 0
    sampling_rate: int = 1


def flows(seed=1):
    """Random addresses, a tenth of them IPv6, so that no branch predictor learns them."""
    random = np.random.default_rng(seed)
    for i in range(RECORDS):
        remote, local = int(random.integers(1 << 32)), int(random.integers(1 << 16))
        if random.random() < 0.1:
            pair = IPv6Address(0x3FFF << 112 | remote << 64 | 1), f"2001:db8:1:{local:x}::1"
        else:
            pair = IPv4Address(remote), IPv4Address("198.18.0.0") + local
        packets, end = int(random.pareto(1.2)) + 1, round(1.7e9 + i / 1000, 3)
        yield {
            "start": round(end - random.random(), 3), "end": end,
            "src_addr": str(pair[0]), "dst_addr": str(pair[1]),
            "src_port": int(random.integers(1 << 16)), "dst_port": int(random.choice([53, 443])),
            "proto": int(random.choice([6, 17])), "tcp_flags": int(random.choice([2, 24])),
            "packets": packets, "bytes": packets * int(random.integers(40, 1500)),
            "sampling_rate": 1000,
        }  # fmt: skip


def seconds(function, repeats=5, rounds=5):
    """The median CPU time of a call, over some rounds."""
    function()
    times = []
    for _ in range(rounds):
        begun = time.process_time()
        for _ in range(repeats):
            function()
        times.append((time.process_time() - begun) / repeats)
    return float(np.median(times))


def parse_seconds(body, records=RECORDS, repeats=5):
    assert len(parse_body(body, SETTINGS).batch) == records
    return seconds(lambda: parse_body(body, SETTINGS), repeats)


def native_bodies(records):
    frame, bodies = pl.DataFrame(records), {}
    for name, writer in WRITERS.items():
        getattr(frame, writer)(file := io.BytesIO())
        bodies[name] = file.getvalue()
    return bodies


def measure():
    """For each collector: its bytes per CPU-second, and native records' in the same container."""
    records = list(flows())
    native = {name: len(b) / parse_seconds(b) for name, b in native_bodies(records).items()}
    bodies = {name: written_by(name, records) for name in COLLECTORS}
    return [(n, len(b) / parse_seconds(b), native[COLLECTORS[n][0]]) for n, b in bodies.items()]


def main():
    records = list(flows())
    bodies, models = native_bodies(records), TypeAdapter(list[Record])
    plain = seconds(lambda: models.validate_python(json.loads(bodies["JSON array"])), 1)
    print(f"{'a pydantic model per record':28}{plain / RECORDS * 1e9:8.0f} ns a record")
    for name, body in bodies.items():
        taken = parse_seconds(body)
        print(
            f"{name:28}{taken / RECORDS * 1e9:8.0f} ns a record{plain / taken:8.1f} times as fast"
        )
    one = parse_seconds(json.dumps(records[0]).encode(), 1, 2000)
    print(f"{'one JSON record':28}{one * 1e6:8.1f} us\n")
    for name, speed, native in measure():
        print(f"{name:28}{speed / 1e6:8.0f} MB/s{speed / native:8.2f} of native")


if __name__ == "__main__":
    main()
