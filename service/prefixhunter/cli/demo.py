"""`prefixhunter demo`: the service on synthetic traffic, with a past that it has already learnt."""

import argparse
import logging
import math
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from prefixhunter.cli.generate import seconds
from prefixhunter.cli.options import add_detection_arguments, add_service_arguments, settings_from

if TYPE_CHECKING:
    from prefixhunter.detect.detection import Event
    from prefixhunter.settings import Settings

PAST_TICKS = 900
"""Three times what learning needs, for better alarm levels."""
FIRST_SCENARIO = "carpet"
LEAD_SECONDS = 1
MARKER = "demo"
"""A file of this name says that a state folder holds nothing real."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_detection_arguments(parser)
    add_service_arguments(parser)
    parser.epilog = "The demo needs no --networks, and without --state it uses a temporary folder."
    parser.add_argument(
        "--every",
        type=seconds,
        default=90,
        metavar="SECONDS",
        help="between scenarios (default: 90); 0 leaves them to the page's buttons",
    )


def run(args: argparse.Namespace) -> int:
    from prefixhunter.simulate.settings import DEFAULT_NETWORKS

    if 0 < args.every < 10:
        raise ValueError("--every must be at least 10 seconds, or 0")
    with tempfile.TemporaryDirectory(prefix="prefixhunter-demo-") as folder:
        settings = settings_from(args, networks=DEFAULT_NETWORKS, state=folder)
        _claim(settings.state)
        # Whatever the variables or the file say, no router hears of a made-up attack.
        dry_run = settings.mitigation.model_copy(update={"mode": "dry-run"})
        from prefixhunter.cli.warmup import compiling_aside

        # Only records that are posted to the demo need the text readers, so it does not wait.
        with compiling_aside(["ticks", "text"]):
            _demonstrate(settings.model_copy(update={"mitigation": dry_run}), args.every)
    return 0


def _claim(state: Path) -> None:
    """The demo replaces what was learnt, so it must never be given a real service's state."""
    if (state / "incidents.db").exists() and not (state / MARKER).exists():
        raise ValueError(f"{state} holds a real service's state: give the demo another --state")
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    (state / MARKER).touch()


def _demonstrate(settings: "Settings", every: float) -> None:
    print("Learning a synthetic past.", file=sys.stderr)
    from prefixhunter.api import demo
    from prefixhunter.api.server import bind
    from prefixhunter.cli.service import Service
    from prefixhunter.cli.warmup import warm_up
    from prefixhunter.playback import Playback
    from prefixhunter.runner import Overloaded
    from prefixhunter.simulate.player import Player, Programme
    from prefixhunter.simulate.scenarios import SCENARIOS
    from prefixhunter.simulate.settings import TrafficSettings
    from prefixhunter.simulate.traffic import Traffic

    bind(settings.listen).close()  # a port in use is better known before the wait than after
    warm_up("engine")
    traffic = Traffic(TrafficSettings(networks=settings.networks, seed=settings.seed))
    began = time.time() - PAST_TICKS * settings.tick
    player = Player(traffic, began, lambda episode: print(episode, flush=True))
    playback = Playback(settings.detection, settings.wire)
    for _ in range(2):  # the second round makes up for the time that the first took
        for batch in player.play(time.time()):
            playback.feed(batch)

    service = Service(settings, engine=playback.engine, demo=True)
    service.routers.append(demo.router(player))
    service.subscribers.append(_print_alarms)
    logging.getLogger("prefixhunter.outputs.tally").setLevel(logging.WARNING)  # says the same

    def feed() -> None:
        names = sorted(SCENARIOS, key=lambda name: name != FIRST_SCENARIO) if every else []
        programme = Programme(names, player.clock + LEAD_SECONDS, every)
        for batch in player.play(math.inf, programme, live=True):
            with suppress(Overloaded):
                service.submit(batch)

    service.catch_signals()
    with service:
        print(f"The page is at {service.url}/ (Ctrl-C stops the demo)", flush=True)
        player.clock = time.time()
        feeder = threading.Thread(target=feed, name="traffic", daemon=True)
        feeder.start()
        service.wait()
        player.stop()
        feeder.join()


def _print_alarms(events: list["Event"]) -> None:
    for event in events:
        if (detection := event.detection).is_alarm and event.type != "updated":
            text = detection.prefix if event.type == "ended" else detection.summary
            print(f"{event.at:%H:%M:%S} {event.type:9} {detection.severity} {text}", flush=True)
