"""`prefixhunter check`: validate the settings, and print them as TOML without their secrets."""

import argparse

from prefixhunter.cli.options import settings_from
from prefixhunter.cli.serve import add_arguments

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    import tomli_w

    from prefixhunter.api.server import tls_context

    settings = settings_from(args)
    tls_context(settings.tls_certificate, settings.tls_key)
    print(tomli_w.dumps(settings.model_dump(mode="json", exclude_none=True)), end="")
    return 0
