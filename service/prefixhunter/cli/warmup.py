"""Compiles or loads the kernels before they are needed, so that no attack waits for a compiler.

`python -m prefixhunter.cli.warmup` fills Numba's cache for every way of running the service.
"""

import logging
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from numba.core import event

log = logging.getLogger(__name__)

PARTS = {
    "engine": "prefixhunter.simulate.rehearsal:rehearse",
    "text": "prefixhunter.flows.text.parse:warm_up",
    "udp": "prefixhunter.sources.udp:warm_up",
    "cluster": "prefixhunter.cluster.layout:warm_up",
    "ticks": "prefixhunter.simulate.rehearsal:rehearse_backwards",
}
"""Functions that each use a set of kernels. Those of `ticks` are the later half of `engine`'s."""


class _Compilers(event.Listener):  # type: ignore[misc]
    """Starts a process for each job when Numba first has to compile: its cache is then cold."""

    def __init__(self, jobs: Sequence[Sequence[str]]) -> None:
        self._waiting = list(jobs)
        self.processes: list[subprocess.Popen[bytes]] = []

    def on_start(self, _: Any) -> None:
        if self._waiting:
            log.info("compiling, which only the first start needs")
        while self._waiting:
            # Whatever fails there fails again here, where it is reported. -P keeps a module in
            # the working folder from being imported in place of a library.
            command = [sys.executable, "-P", "-m", __spec__.name, *self._waiting.pop()]
            self.processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def compiling_aside(*jobs: Sequence[str]) -> Iterator[list[subprocess.Popen[bytes]]]:
    """If this block has to compile, so does a process for each list of parts, until it ends."""
    compilers = _Compilers(jobs)
    try:
        with event.install_listener("numba:compile", compilers):
            yield compilers.processes
    finally:
        for process in compilers.processes:
            process.kill()
            process.wait()


def warm_up(first: str, *others: str) -> None:
    """On return, this process has every kernel of these parts."""
    with compiling_aside(*([part] for part in others)) as processes:
        _use(first)
        for process in processes:
            process.wait()
    _use(*others)


def _use(*parts: str) -> None:
    for part in parts:
        resolve_name(PARTS[part])()


if __name__ == "__main__":
    if sys.argv[1:]:
        _use(*sys.argv[1:])
    else:
        warm_up(*(part for part in PARTS if part != "ticks"))
