import os
import subprocess
import sys

import pytest

from prefixhunter.cli import warmup

UNPREPARED = """
import gc, socket, sys, time
import httpx
from numba.core.dispatcher import Dispatcher
from prefixhunter.cli.main import main
from prefixhunter.cli.service import Service
from prefixhunter.cli.warmup import warm_up
from prefixhunter.playback import Playback
from prefixhunter.settings import load
from prefixhunter.simulate.scenarios import SCENARIOS
from prefixhunter.simulate.settings import DEFAULT_NETWORKS, TrafficSettings
from prefixhunter.simulate.traffic import Traffic

def kernels():
    found = [k for k in gc.get_objects() if type(k) in Dispatcher.__subclasses__()]
    return {(k.py_func.__module__, k.__name__, str(s)) for k in found for s in k.signatures}

given = {"listen": "127.0.0.1:0", "udp": ["127.0.0.1:0"], "state": sys.argv[1]}
settings = load(None, given, {"networks": DEFAULT_NETWORKS})
with Service(settings) as service:
    ready = kernels()
    [udp] = service.status().udp
    for to in ([service.url], [f"udp://{udp}"], [f"udp://{udp}", "--format", "sflow"]):
        before = service.status().records_accepted
        assert main(["generate", "--duration", "0.3", "--to", *to]) == 0
        while service.status().records_accepted == before:
            time.sleep(0.05)
    httpx.post(f"{service.url}/v1/flows", json={"dst_addr": "198.18.0.1", "bytes": 9})
    for path in ("v1/prefixes/198.18.0.0/16", "v1/bursts", "metrics"):
        httpx.get(f"{service.url}/{path}").raise_for_status()

traffic = Traffic(TrafficSettings(hosts=200, records_per_second=200))
for name in SCENARIOS:
    traffic.launch(name, 1.8e9 + 480, seconds=45, strength=0.1)
playback = Playback(settings.detection, settings.wire, keep_histories=True)
for _, batch in traffic.batches(1.8e9, 1.8e9 + 570):
    playback.feed(batch)
warm_up("ticks")
assert ready and len(playback.finish()) > 10
assert not kernels() - ready, kernels() - ready
"""


def test_a_ready_service_needs_no_further_kernel(tmp_path):
    """In a new process, which no other test has warmed."""
    command = [sys.executable, "-c", UNPREPARED, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr


def test_compilers_start_only_with_a_cold_cache_and_do_not_outlive_their_block():
    import numba

    with warmup.compiling_aside(["text"]) as processes:
        assert not processes
        numba.njit(lambda: 1)()
        [process] = processes
    with pytest.raises(ProcessLookupError):
        os.kill(process.pid, 0)
