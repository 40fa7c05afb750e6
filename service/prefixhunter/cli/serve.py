"""`prefixhunter serve`: the service, until it is told to stop."""

import argparse
from importlib.util import find_spec
from typing import TYPE_CHECKING

from prefixhunter.cli.options import add_detection_arguments, add_service_arguments, settings_from

if TYPE_CHECKING:
    from prefixhunter.cli.service import Service
    from prefixhunter.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_detection_arguments(parser)
    add_service_arguments(parser)
    add = parser.add_argument
    add("--nats", metavar="URL", help="join a cluster through these servers, comma-separated")
    add("--role", choices=("ingest", "detect"), help="in the cluster")


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    from prefixhunter.cli.service import Service

    service = _node(settings) if settings.nats else Service(settings)
    service.catch_signals()
    with service:
        service.wait(reread=lambda: settings_from(args))
    return 0


def _node(settings: "Settings") -> "Service":
    if not find_spec("nats"):
        raise ValueError("a cluster needs an extra: in the source folder, pip install '.[cluster]'")
    from prefixhunter.cli.node import Node

    return Node(settings)
