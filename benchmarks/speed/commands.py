"""The commands as a person waits for them, and a service with nothing to do."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from benchmarks.speed.contenders import PREFIXHUNTER, NotMeasured
from benchmarks.speed.floods import learnt
from benchmarks.speed.report import Result
from benchmarks.speed.workloads import AVERAGE_HOUR, network
from prefixhunter.simulate.settings import DEFAULT_NETWORKS


def _run(*words: object) -> tuple[float, str]:
    """How long a command took, and its log."""
    began = time.monotonic()
    done = subprocess.run([PREFIXHUNTER, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise NotMeasured(f"prefixhunter {words[0]} failed: {done.stderr[-500:]}")
    return time.monotonic() - began, done.stderr


def replay(file: Path | None, networks: str | None) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        name = file.name if file else "70 generated minutes"
        if not file:
            file, networks = Path(folder, "flows.parquet"), ",".join(map(str, DEFAULT_NETWORKS))
            span = ["--start", AVERAGE_HOUR, "--past", 1200, "--duration", 3000]
            _run("generate", "--to", file, *span, "--scenario", "all", "--every", 60)
        cpu = sum(os.times()[2:4])
        seconds, log = _run("replay", file, "--networks", networks, "--format", "jsonl")
        cpu = sum(os.times()[2:4]) - cpu
    first, last = map(datetime.fromisoformat, re.findall(r"(?:from|to) (\S+ \S+) UTC", log))
    ticks, records = (last - first).total_seconds(), re.findall(r"([\d,]+) records,", log)
    speed = ticks / seconds
    note = f"{records[0]} records in {seconds:.1f} s; {1000 * cpu / ticks:.1f} ms of CPU a tick"
    yield Result(f"Replay of {name}", "times real time", speed, 200, "target", note=note)


def help_text() -> Iterator[Result]:
    for words in (["--help"], ["serve", "--help"]):
        seconds = statistics.median(_run(*words)[0] for _ in range(5))
        what = f"prefixhunter {' '.join(words)}"
        yield Result(what, "s, median of 5", seconds, 0.3, "limit", less_is_better=True)


def start_and_idle() -> Iterator[Result]:
    seconds, (ours, _) = 5, learnt([network(16)])
    with ours:
        what = "Start to ready, with learnt state"
        yield Result(what, "s", ours.start_seconds, 3, "limit", less_is_better=True)
        time.sleep(1)
        before = ours.cpu_seconds()
        time.sleep(seconds)
        share = 100 * (ours.cpu_seconds() - before) / seconds
        yield Result("An idle service", "% of a core", share, 2, "limit", less_is_better=True)
