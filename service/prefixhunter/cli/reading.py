"""What `flows` and `send` share: the flags that say how files are read, and the tally."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from prefixhunter.cli.options import settings_from

if TYPE_CHECKING:
    from prefixhunter.settings import Settings

CAUSES_A_MINUTE = 20


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="flows in any format; - is stdin")
    parser.add_argument("--config", metavar="FILE", type=Path, help="a TOML file of settings")
    parser.add_argument(
        "--time-zone", metavar="ZONE", help="of times that name none (default: UTC)"
    )


def reading_settings(args: argparse.Namespace) -> "Settings":
    return settings_from(args, networks="192.0.2.0/24")  # reading needs no networks


class Tally:
    """Counts records, and says on stderr why some were rejected, at a limited rate."""

    def __init__(self) -> None:
        self.accepted = self.rejected = 0
        self._since, self._said = monotonic(), 0

    def add(self, accepted: int, rejected: int, causes: Iterable[str]) -> None:
        self.accepted += accepted
        self.rejected += rejected
        if monotonic() - self._since > 60:
            self._since, self._said = monotonic(), 0
        for cause in causes:
            self._said += 1
            if self._said <= CAUSES_A_MINUTE:
                print(f"rejected: {cause}", file=sys.stderr)

    def __str__(self) -> str:
        return f"{self.accepted:,} records, {self.rejected:,} rejected"
