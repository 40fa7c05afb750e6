"""Compiles or loads the kernels before they are needed, so that no attack waits for a compiler.

`python -m prefixhunter.cli.warmup` fills Numba's cache for every way of running the service.
"""

import logging
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from numba.core import event

log = logging.getLogger(__name__)

PARTS = {
    "engine": "prefixhunter.simulate.rehearsal",
    "text": "prefixhunter.flows.text.parse",
    "udp": "prefixhunter.sources.udp",
    "cluster": "prefixhunter.cluster.layout",
}
"""Modules with a `warm_up()`, the slowest to compile first."""


class _Compilers(event.Listener):  # type: ignore[misc]
    """Starts a process for each part when Numba first has to compile: its cache is then cold."""

    def __init__(self, parts: Sequence[str]) -> None:
        self._waiting = list(parts)
        self.processes: list[subprocess.Popen[bytes]] = []

    def on_start(self, _: Any) -> None:
        if self._waiting:
            log.info("compiling, which only the first start needs")
        while self._waiting:
            # Whatever fails there fails again here, where it is reported. -P keeps a module in
            # the working folder from being imported in place of a library.
            command = [sys.executable, "-P", "-m", __spec__.name, self._waiting.pop()]
            self.processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def compiling_aside(*parts: str) -> Iterator[list[subprocess.Popen[bytes]]]:
    """If this block has to compile, other cores compile these parts. None outlives the block."""
    compilers = _Compilers(parts)
    try:
        with event.install_listener("numba:compile", compilers):
            yield compilers.processes
    finally:
        for process in compilers.processes:
            process.kill()
            process.wait()


def warm_up(first: str, *others: str) -> None:
    """On return, this process has every kernel of these parts."""
    with compiling_aside(*others) as processes:
        import_module(PARTS[first]).warm_up()
        for process in processes:
            process.wait()
    if others:
        warm_up(*others)


if __name__ == "__main__":
    warm_up(*(sys.argv[1:] or PARTS))
