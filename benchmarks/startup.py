"""How long `demo` takes to its first detection and `serve` until it is ready, cold and warm.

    python -m benchmarks.startup

Cold is an empty Numba cache. On a busy machine the CPU seconds still hold: the processes that
compile beside the main one run on another core.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LISTEN = ["--listen", "127.0.0.1:0"]
SERVE = ["serve", "--networks", "198.18.0.0/16", "--udp", "127.0.0.1:0", *LISTEN]
RUNS = {
    "`demo`, to its attack's alarm": (["demo", *LISTEN], "is receiving NTP reflection"),
    "`serve --udp`, to ready": (SERVE, "ready at"),
}


def measure(words, sign, folder):
    """Seconds until `sign` is printed, the main process's CPU seconds by then, and everyone's."""
    variables = os.environ | {"NUMBA_CACHE_DIR": folder, "XDG_STATE_HOME": folder}
    began, before = time.monotonic(), os.times()
    with subprocess.Popen(
        [sys.executable, "-m", "prefixhunter", *words],
        env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
    ) as process:  # fmt: skip
        try:
            next(line for line in process.stdout if sign in line)
            seconds = time.monotonic() - began
            ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        finally:
            process.terminate()
        process.communicate()
    own, after = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), os.times()
    return seconds, own, sum(after[2:4]) - sum(before[2:4])


def main():
    print(
        "| | Cache | Seconds | CPU seconds | With compilers and stopping |\n|---|---|--:|--:|--:|"
    )
    for name, (words, sign) in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            for cache in ("cold", "warm"):
                figures = " | ".join(f"{value:.1f}" for value in measure(words, sign, folder))
                print(f"| {name} | {cache} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
