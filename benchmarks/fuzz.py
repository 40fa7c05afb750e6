"""Coverage-guided fuzzing of the decoders. Needs `pip install atheris`.

    python -m benchmarks.fuzz [--seconds 600] [--jobs 2] [TARGET...]

Atheris cannot see into compiled code, so it guides the kernels as plain Python, where a read of one
byte outside a datagram raises. What it found, and mutations of that, then go through the compiled
kernels with bounds checked, twice, with different bytes around each datagram.
"""

import argparse
import faulthandler
import gc
import io
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

TARGETS = ("netflow", "sflow", "capture")
"""One decoder reads NetFlow v5, v9 and IPFIX."""
NETFLOW_VERSIONS = (5, 9, 10, 10)
"""By the low two bits of a datagram's version, so that every mutation reaches the decoder."""
SEPARATOR = b"\xfe\xed\xfa\xce"
"""Between the datagrams of one input. Each starts with a byte that picks its source and time."""
HANG_SECONDS = 30


def seeds(target):
    from prefixhunter.flows.wire.elements import SOURCES
    from tests.flows.wire import crafted as c

    frames = [
        c.ethernet(b"\0\1\x88\x47\0\2\1\x40" + c.ipv4(c.tcp()), 0x8100),
        c.ethernet(c.ipv6(b"\x2c\0" + bytes(6) + b"\x11\0\0\1" + bytes(4) + c.udp(), 0), 0x86DD),
    ]
    if target == "capture":
        whole = c.udp(c.described(10, c.FLOW))
        packets = [c.ipv4(whole[:16], 17, fragment=0x2000), c.ipv4(whole[16:], 17, fragment=2)]
        packets = [*map(c.ethernet, packets), c.ethernet(c.ipv6(c.udp(c.netflow5()), 17), 0x86DD)]
        return [write(packets + frames, 1, order) for write in (c.pcap, c.pcapng) for order in "<>"]
    if target == "sflow":
        records = [*map(c.raw_header, frames), c.tagged(3, bytes(32)), c.tagged(4, bytes(56))]
        stories = [[c.sflow(c.sample(r), c.sample(r, expanded=True))] for r in records]
        stories.append([c.sflow(c.tagged(2, bytes(8)), agent="2001:db8::1")])
        return [SEPARATOR.join(story) for story in stories]
    stories = [[c.netflow5(2, 100), c.netflow5(1, sequence=9, exported=c.NOW + 1)]]
    records = [[*c.FLOW, (element, 4, 5)] for slot in SOURCES.values() for element in slot]
    records += [[(315, c.VARIABLE, frame), (82, c.VARIABLE, b"a")] for frame in frames]
    records += [[(27, 16, "fd00::1"), (85, 8, 9), (151, 4, c.NOW)], [*c.FLOW, (233, 1, 2)]]
    for version in (9, 10):
        rate = c.described(version, [(1, 4, 0), (48, 1, 1), (34, 4, 10)], number=300, scopes=1)
        stories += [
            [c.message(version, c.data(256, r)), rate, c.described(version, r, r)] for r in records
        ]
    return [
        SEPARATOR.join(bytes([0, NETFLOW_VERSIONS.index(d[1])]) + d[2:] for d in story)
        for story in stories
    ]


def check(target, case, padding=b""):
    """Decode one input and assert what must hold of any. Returns the records."""
    from prefixhunter.flows.batch import UnreadableInput
    from prefixhunter.flows.wire.arrivals import Arrivals
    from prefixhunter.flows.wire.decoder import Decoder
    from prefixhunter.flows.wire.pcap import read_pcap
    from prefixhunter.flows.wire.settings import WireSettings
    from tests.flows.wire import crafted as c

    gc.collect()  # a decoder is a cycle, and its tables are too few objects to prompt a collection
    settings, batches = WireSettings(max_exporters=3, max_templates=8), []
    if target == "capture":
        with suppress(UnreadableInput):
            batches = [part.batch for part in read_pcap(io.BytesIO(case), settings)]
    else:
        decoder, now = Decoder(settings, live=len(case) % 2 == 0), c.NOW
        for part in case.split(SEPARATOR):
            part = part.ljust(2, b"\0")
            version = NETFLOW_VERSIONS[part[1] & 3] if target == "netflow" else 0
            payload, now = bytes([0, version]) + part[2:], now + (part[0] >> 3) ** 3
            table = Arrivals.pack([(payload, f"10.0.0.{part[0] & 3}", part[0] & 4, now)]).table
            data = np.frombuffer(bytearray(payload + padding), np.uint8)
            batches.append(decoder.decode(Arrivals(data, table)))
        health = decoder.health().exporters
        assert len(health) <= 3
        assert sum(exporter.templates for exporter in health) <= 8
        Decoder(settings).restore(decoder.export())
    rows = [row for batch in batches for row in c.as_dicts(batch)]
    for row in rows:
        assert row["sampling_rate"] >= 1
        assert row["flows"] >= 1
        assert row["exporter"]
        assert -np.inf < row["start"] <= row["end"] < np.inf
    return rows


def guide(target, corpus, seconds):
    import atheris

    from prefixhunter import kernel

    kernel.prefetch = lambda *_: None  # it exists only as machine code
    with atheris.instrument_imports(include=["prefixhunter.flows"], enable_loader_override=False):
        import prefixhunter.flows.wire.pcap  # noqa: F401
    for number, seed in enumerate(seeds(target)):
        (corpus / f"seed{number}").write_bytes(seed)
    options = f"-max_total_time={seconds} -timeout={HANG_SECONDS} -max_len=2048 -seed=1".split()
    artifacts = f"-artifact_prefix={corpus.parent}/{target}-"
    atheris.Setup([sys.argv[0], str(corpus), artifacts, *options], lambda case: check(target, case))
    gc.freeze()
    atheris.Fuzz()


def confirm(target, corpus, seconds):
    found = [path.read_bytes() for path in sorted(corpus.iterdir())]
    dice, count, deadline = random.Random(1), 0, np.inf
    while count < len(found) or time.monotonic() < deadline:
        case = bytearray(found[count % len(found)])
        for _ in range(dice.randrange(1, 6) if case and count >= len(found) else 0):
            case[dice.randrange(len(case))] = dice.choice((0, 1, 255, dice.randrange(256)))
        (corpus.parent / f"{target}-latest").write_bytes(case)
        faulthandler.dump_traceback_later(HANG_SECONDS if count else 600, exit=True)
        assert check(target, bytes(case), bytes(7)) == check(target, bytes(case), b"\xff" * 7)
        if not count:
            gc.collect()
            gc.freeze()
        count += 1
        deadline = min(deadline, time.monotonic() + seconds)
    print(f"Done {count} compiled runs")


def run(target, folder, seconds):
    (folder / target).mkdir(parents=True, exist_ok=True)
    stages = {
        "guide": {"NUMBA_DISABLE_JIT": "1"},
        "confirm": {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(folder / "kernels")},
    }
    for stage, variables in stages.items():
        log = folder / f"{target}-{stage}.log"
        command = [sys.executable, "-m", "benchmarks.fuzz", target, "--stage", stage]
        command += ["--folder", folder, "--seconds", str(seconds)]
        with log.open("w") as output:
            status = subprocess.call(
                command, env=os.environ | variables, stdout=output, stderr=output
            )
        last = [line for line in log.read_text().splitlines() if line.startswith("Done")]
        print(target, stage, f"FAILED: see {log}" if status else last[-1], flush=True)
        if status:
            return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="for corpora, logs and failing inputs")
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    args = parser.parse_args()
    folder = args.folder or Path(tempfile.mkdtemp(prefix="fuzz-"))
    if args.stage == "guide":
        return guide(args.targets[0], folder / args.targets[0], args.seconds)
    if args.stage == "confirm":
        return confirm(args.targets[0], folder / args.targets[0], args.seconds / 10)
    with ThreadPoolExecutor(args.jobs) as pool:
        return not all([*pool.map(lambda target: run(target, folder, args.seconds), args.targets)])


if __name__ == "__main__":
    sys.exit(main())
