"""The flags that several commands share, and the settings that they lead to."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefixhunter.settings import Settings


def add_detection_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--networks",
        metavar="N",
        action="append",
        help="the prefixes to monitor: comma-separated, or a file with one a line",
    )
    parser.add_argument("--tick", metavar="SECONDS", help="the length of a sample (default: 1)")


def add_service_arguments(
    parser: argparse.ArgumentParser, state: str = "~/.local/state/prefixhunter"
) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", type=Path, help="a TOML file of settings")
    add("--listen", metavar="HOST:PORT", help="for HTTP (default: 127.0.0.1:8080)")
    add("--udp", metavar="HOST:PORT", action="append", help="for NetFlow, IPFIX and sFlow")
    add("--state", metavar="DIR", help=f"for what is learnt (default: {state})")
    add("--clock", choices=("wall", "event"), help="this machine's time (default), or the records'")
    add("--alertmanager", metavar="URL", action="append", help="send alarms to this Alertmanager")
    add("--webhook", metavar="URL", action="append", help="post alarms to this URL, signed")


def settings_from(args: argparse.Namespace, **defaults: Any) -> "Settings":
    """From the flags that name a setting, then variables, then the file, then `defaults`."""
    from prefixhunter.settings import FLAG_NAMES, Settings, load

    names = {*Settings.model_fields, *FLAG_NAMES}
    flags = {key: value for key, value in vars(args).items() if key in names and value is not None}
    if zone := getattr(args, "time_zone", None):
        flags["input"] = {"time_zone": zone}
    return load(getattr(args, "config", None), flags, defaults)
