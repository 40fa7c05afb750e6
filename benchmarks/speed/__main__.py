"""Measures prefixhunter beside FastNetMon and plain FastAPI, on loopback. Needs 64-bit Linux.

All rows take about 20 minutes and 10 GiB of memory, and want a quiet machine.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks import formats
from benchmarks.speed import commands, floods, footprint, posting, report, udp
from benchmarks.speed.contenders import NotMeasured, Prefixhunter
from benchmarks.speed.report import Result
from benchmarks.speed.udp import Case
from benchmarks.speed.workloads import WORKLOADS, network
from prefixhunter.simulate.datagrams import PROTOCOLS

Row = Callable[[], Iterator[Result]]

MIXES = [(16, "uniform", 1), (16, "realistic", 200), (12, "uniform", 200), (12, "realistic", 1)]
"""For each protocol, these pair every size, workload and number of exporters with every other."""
LOSSLESS = [Case("netflow9", 16, "uniform", 1), Case("netflow9", 12, "realistic", 200)]


def collector_formats() -> Iterator[Result]:
    for name, theirs, native in formats.measure():
        yield Result(
            f"Reading {name}", "MB per CPU-second", theirs / 1e6, native / 1e6, "native", 0.5
        )


def rows(args: argparse.Namespace) -> tuple[dict[str, Row], dict[str, Row]]:
    """The rows of a full run, and those that run only when they are named."""
    usual: dict[str, Row] = {}
    extra: dict[str, Row] = {}
    cases = [Case(p, *mix) for *mix, p in product((16, 12), WORKLOADS, (1, 200), PROTOCOLS)]
    for case in cases:
        (usual if case[1:] in MIXES else extra)[f"cpu/{case.key}"] = partial(udp.cpu, case)
    usual["cpu/learnt"] = udp.after_learning
    for case in cases:
        (usual if case in LOSSLESS else extra)[f"lossless/{case.key}"] = partial(udp.lossless, case)
    usual |= {
        "notify/40000": partial(floods.notification, 40_000),
        "notify/200000": partial(floods.notification, 200_000),
        "memory/sparse": footprint.sparse,
        "memory/dense": footprint.dense,
        "http/post": partial(posting.batches, "POST"),
        "http/websocket": partial(posting.batches, "WebSocket"),
        "http/single": posting.single,
        "formats": collector_formats,
        "latency/1": partial(udp.api_latency, 1),
        "latency/200": partial(udp.api_latency, 200),
        "replay": partial(commands.replay, args.replay, args.networks),
        "start": commands.start_and_idle,
        "help": commands.help_text,
        "growth/records": footprint.more_records,
        "growth/hosts": footprint.more_hosts,
        "growth/prefixes": footprint.more_prefixes,
        "growth/incidents": floods.more_incidents,
    }
    return usual, extra


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("rows", metavar="ROW", nargs="*", help="names or patterns, such as http or 'cpu/sflow/*'")
    add("--list", action="store_true", help="show the rows' names")
    add("--out", metavar="DIR", type=Path, help="write speed.json, speed.md and speed.png here")
    add("--replay", metavar="FILE", type=Path, help="replay this file, not a generated one")
    add("--networks", metavar="N", help="the prefixes to monitor in that file")
    args = parser.parse_args()
    if bool(args.replay) != bool(args.networks):
        parser.error("--replay and --networks go together")
    usual, extra = rows(args)
    if args.list:
        print(*usual, *(f"{name} (only when named)" for name in extra), sep="\n")
        return 0
    chosen = {} if args.rows else usual
    for pattern in args.rows:
        known = (usual | extra).items()
        found = {n: row for n, row in known if fnmatch(n, pattern) or fnmatch(n, f"{pattern}/*")}
        if not found:
            parser.error(f"no row matches {pattern}: see --list")
        chosen |= found

    with Prefixhunter([network(16)]):  # a first run compiles, which no row should pay for
        pass
    results, missing = [], {}
    print(report.HEADING)
    for name, row in chosen.items():
        began = time.monotonic()
        try:
            for result in row():
                results.append(result)
                print(report.line(result), flush=True)
        except NotMeasured as reason:
            missing[name] = str(reason)
        outcome = f"not measured: {missing[name]}" if name in missing else "done"
        print(f"{name}: {outcome} ({time.monotonic() - began:.0f} s)", file=sys.stderr)
        if args.out:
            report.write(args.out, results, missing)
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
