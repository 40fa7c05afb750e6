"""`prefixhunter generate`: synthetic traffic, to a file, HTTP or UDP."""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, cast

from prefixhunter.cli.send import add_token_arguments, token_from

if TYPE_CHECKING:
    from prefixhunter.flows.batch import FlowBatch
    from prefixhunter.simulate.datagrams import Protocol
    from prefixhunter.simulate.player import Programme
    from prefixhunter.simulate.scenarios import Episode
    from prefixhunter.simulate.settings import TrafficSettings

FORMATS = {
    "file": ("jsonl", "csv", "parquet"),
    "udp": ("netflow9", "netflow5", "ipfix", "sflow"),
    "http": ("arrow",),
}
FILE_PAST_SECONDS, FILE_SECONDS = 900, 600
LEAD_SECONDS = 10
"""From the end of the past to the first scenario."""
SFLOW_TIMEOUT_SECONDS = 0.1
"""sFlow has no flow cache: samples leave as they are taken."""
YEAR_2100 = 4_102_444_800


def seconds(text: str) -> float:
    if not 0 <= (value := float(text)) <= 1e9:
        raise ValueError(text)
    return value


def timestamp(text: str) -> float:
    try:
        at = float(text)
    except ValueError:
        given = datetime.fromisoformat(text)
        at = given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    if not 1e9 <= at <= YEAR_2100:
        raise argparse.ArgumentTypeError(f"{text} is not between 2002 and 2100")
    return at


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--to",
        default="-",
        metavar="WHERE",
        help="a .csv, .jsonl or .parquet file, "
        "http://HOST:PORT, udp://HOST:PORT, or - for standard output (default)",
    )
    add(
        "--format",
        choices=FORMATS["file"] + FORMATS["udp"],
        help="by default the file's suffix, jsonl, or netflow9 over UDP",
    )
    add_token_arguments(parser)

    add = parser.add_argument_group("time").add_argument
    add(
        "--live",
        action=argparse.BooleanOptionalAction,
        help="in real time, or as fast as possible (default: live over HTTP and UDP)",
    )
    add(
        "--past",
        type=seconds,
        metavar="SECONDS",
        help="first this much everyday traffic, at once, "
        f"to learn from (default: {FILE_PAST_SECONDS}, or 0 live); a service needs --clock event",
    )
    add(
        "--duration",
        type=seconds,
        metavar="SECONDS",
        help=f"after the past (default: {FILE_SECONDS}, or for ever live)",
    )
    add(
        "--start",
        type=timestamp,
        metavar="TIME",
        help="when the past ends, in epoch seconds or RFC 3339 (default: the duration ago)",
    )

    add = parser.add_argument_group("scenarios").add_argument
    add("--scenario", action="append", default=[], metavar="NAMES", help="comma-separated, or all")
    add(
        "--every",
        type=seconds,
        default=0,
        metavar="SECONDS",
        help="run them in turn, round and round (default: once, together)",
    )
    add("--target", metavar="PREFIX", help="by default a prefix in use, picked for each")
    add("--strength", type=float, default=1, metavar="FACTOR", help="multiplies a flood's rate")
    add("--truth", type=Path, metavar="FILE", help="write each scenario run, as JSON Lines")
    add("--list", action="store_true", help="describe the scenarios, and exit")

    add = parser.add_argument_group("the network").add_argument
    add("--networks", metavar="N", help="as for serve (default: 198.18.0.0/16,2001:db8:100::/40)")
    add("--hosts", metavar="COUNT", help="hosts in use (default: 2000)")
    add("--records-per-second", metavar="RATE", help="of everyday traffic (default: 1000)")
    add("--sampling-rate", metavar="N", help="one packet in N (default: 100)")
    add("--active-timeout", metavar="SECONDS", help="(default: 5)")
    add("--exporters", metavar="COUNT", help="(default: 4)")
    add("--seed", metavar="N", help="(default: 0)")


def run(args: argparse.Namespace) -> int:
    from prefixhunter.simulate.player import Player
    from prefixhunter.simulate.scenarios import SCENARIOS
    from prefixhunter.simulate.traffic import Traffic

    if args.list:
        print(*(f"{name:16}{each.description}" for name, each in SCENARIOS.items()), sep="\n")
        return 0
    medium, container = _destination(args)
    live = medium != "file" if args.live is None else args.live
    past = args.past if args.past is not None else 0 if live else FILE_PAST_SECONDS
    duration = args.duration if args.duration is not None else math.inf if live else FILE_SECONDS
    if live and args.start:
        raise ValueError("live traffic starts now: leave out --start, or add --no-live")
    settings = _settings(args, container)
    traffic = Traffic(settings)
    start = args.start or (time.time() if live else int(time.time() - duration))
    programme = _programme(args, settings, start + min(LEAD_SECONDS, duration / 10))

    with args.truth.open("w") if args.truth else nullcontext() as truth:
        player = Player(traffic, start - past, lambda episode: _announce(episode, truth))
        _deliver(player.play(start + duration, programme, live=live), args, medium, container)
    return 0


def _destination(args: argparse.Namespace) -> tuple[str, str]:
    """The medium and the format."""
    scheme, is_url, _ = args.to.partition("://")
    medium = {"udp": "udp", "http": "http", "https": "http"}.get(scheme) if is_url else "file"
    if medium is None:
        raise ValueError(f"cannot send by {scheme}: use http://, https:// or udp://")
    known = FORMATS[medium]
    named = medium == "file" and args.to != "-"
    container = args.format or (Path(args.to).suffix[1:].lower() if named else known[0])
    if container not in known:
        advice = "name a file or give --format" if named else "--format must be"
        raise ValueError(f"--to {args.to}: {advice} one of {', '.join(known)}")
    return medium, container


def _settings(args: argparse.Namespace, container: str) -> "TrafficSettings":
    from pydantic import ValidationError

    from prefixhunter.networks import networks_in
    from prefixhunter.simulate.settings import TrafficSettings

    given = {key: value for key in TrafficSettings.model_fields if (value := getattr(args, key))}
    if args.networks:
        given["networks"] = networks_in(args.networks, Path())
    if container == "sflow":
        given.setdefault("active_timeout", SFLOW_TIMEOUT_SECONDS)
    try:
        return TrafficSettings(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"--{str(fault['loc'][0]).replace('_', '-')}: {fault['msg']}") from None


def _programme(args: argparse.Namespace, settings: "TrafficSettings", first: float) -> "Programme":
    from prefixhunter.flows.leaves import Node
    from prefixhunter.networks import parse_prefix
    from prefixhunter.simulate.player import Programme
    from prefixhunter.simulate.scenarios import SCENARIOS

    words = [word.strip() for names in args.scenario for word in names.split(",")]
    names = [name for word in words for name in (SCENARIOS if word == "all" else [word])]
    if unknown := [name for name in names if name not in SCENARIOS]:
        raise ValueError(f"there is no scenario {unknown[0]!r}: choose from {', '.join(SCENARIOS)}")
    target = parse_prefix(args.target) if args.target else None
    if target and not any(Node.of(own).holds(Node.of(target)) for own in settings.networks):
        raise ValueError(f"--target {target} is not inside one of --networks")
    if not 0 < args.strength <= 10_000:
        raise ValueError("--strength must be above 0, and at most 10,000")
    if 0 < args.every < 1:
        raise ValueError("--every must be at least 1 second")
    return Programme(names, first, args.every, target, args.strength)


def _announce(episode: "Episode", truth: TextIO | None) -> None:
    print(episode, file=sys.stderr)
    if truth:
        print(json.dumps(episode.truth()), file=truth, flush=True)


def _deliver(
    batches: Iterator["FlowBatch"], args: argparse.Namespace, medium: str, container: str
) -> None:
    from prefixhunter.sender import Sender
    from prefixhunter.simulate import destinations

    with ExitStack() as stack:
        if medium == "http":
            sender = stack.enter_context(closing(Sender(args.to, token_from(args))))
            destinations.to_http(batches, sender)
        elif medium == "udp":
            destinations.to_udp(
                batches, args.to.removeprefix("udp://"), cast("Protocol", container)
            )
        else:
            named = args.to != "-"
            file = stack.enter_context(Path(args.to).open("wb")) if named else sys.stdout.buffer
            destinations.to_file(batches, file, container)
