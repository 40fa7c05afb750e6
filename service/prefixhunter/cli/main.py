"""The `prefixhunter` command: picks a subcommand, and imports no other."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper

from prefixhunter.store.errors import StateError

COMMANDS = {
    "demo": "run the service on synthetic traffic, with attacks to watch",
    "serve": "take flows over HTTP and UDP, and detect anomalies live",
    "replay": "find the anomalies in files of flows",
    "flows": "show the records of files as they are understood",
    "send": "forward a file or a pipe of flows to a service",
    "generate": "make synthetic traffic, to a file, HTTP or UDP",
    "check": "validate the settings, and print them as they take effect",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("prefixhunter", import_module("importlib.metadata").version("prefixhunter"))
        parser.exit()


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="prefixhunter",
        description="Streaming network anomaly detection: flows in, the anomalous prefix out.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if name in words[:1]:
            module = import_module(f"prefixhunter.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(words or ["--help"])


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def main(words: Sequence[str] | None = None) -> int:
    # No matrix here is large enough to pay for BLAS threads, which spin as they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    args = parse(sys.argv[1:] if words is None else words)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as JSON and TOML must be, whatever the locale
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("prefixhunter").setLevel(logging.INFO)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, StateError) as error:
        print(f"prefixhunter: {_cause(error)}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1
    return status
