"""`prefixhunter serve`: the service, until it is told to stop."""

import argparse

from prefixhunter.cli.options import add_detection_arguments, add_service_arguments, settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_detection_arguments(parser)
    add_service_arguments(parser)


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    from prefixhunter.cli.service import Service

    service = Service(settings)
    service.catch_signals()
    with service:
        service.wait(reread=lambda: settings_from(args))
    return 0
