"""Calls a script as FastNetMon does: address, direction, packets per second, `ban` or `unban`."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from prefixhunter.detect.detection import Detection
from prefixhunter.outputs.worker import Undelivered

DIRECTION_WORDS = {"in": "incoming", "out": "outgoing"}


def ban_report(address: str, detection: Detection) -> str:
    """What the script reads on its standard input. Like FastNetMon's, it starts with `IP:`."""
    direction = DIRECTION_WORDS[detection.direction]
    lines = {
        "IP": address,
        "Attack uuid": detection.id,
        "Attack severity": detection.severity,
        "Attack type": " ".join(detection.vectors) or "unknown",
        "Attack direction": direction,
        "Peak attack power": f"{detection.observed.packets_per_second:.0f} packets per second",
        f"Total {direction} traffic": f"{detection.observed.bits_per_second / 1e6:.0f} mbps",
        "Summary": " ".join(detection.summary.split()),
    }
    return "".join(f"{label}: {text}\n" for label, text in lines.items())


def run_script(script: Path, arguments: Sequence[str], report: str, timeout: float) -> None:
    """Returns once the script has exited with 0. It need not read the report."""
    call = " ".join([script.name, *arguments])
    try:
        with subprocess.Popen(
            [script, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={k: v for k, v in os.environ.items() if not k.upper().startswith("PREFIXHUNTER_")},
            start_new_session=True,
        ) as process:
            try:
                process.communicate(report.encode(), timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise Undelivered(f"`{call}` was killed after {timeout:g} s") from None
    except OSError as error:
        raise Undelivered(f"cannot run {script}: {error.strerror}") from None
    if process.returncode:
        raise Undelivered(f"`{call}` exited with {process.returncode}")
