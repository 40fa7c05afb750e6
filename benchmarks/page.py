"""What the live page costs Chromium and the service, with many hosts and a long history.

    python -m benchmarks.page

Each view is opened during a carpet attack and watched while the pointer moves over it. Browser
figures are CPU time of the page's main thread; a frame at 60 Hz has 16.7 ms.
"""

import argparse
import json
import shutil
import threading
import time
from ipaddress import ip_network

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.served import Served, wait_for
from prefixhunter.detect.detection import Detection, Event, Rates
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.model import moment
from prefixhunter.simulate.player import Player
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic
from prefixhunter.store.incidents import IncidentStore

NETWORK = ip_network("198.18.0.0/16")
SWEPT_AT_ONCE = 1024
"""Hosts that get a packet with each batch, so that all of the network is active."""


def store_history(state, count):
    state.mkdir(mode=0o700)
    store, rates = IncidentStore(state / "incidents.db"), Rates(packets_per_second=1e5)
    store.open()
    events = []
    for number in range(1, count + 1):
        at = moment(time.time() - 60 * (count + 20 - number))
        detection = Detection(
            id=f"past{number}", prefix=ip_network(NETWORK[number * 37 % 65_536]), direction="in",
            kind="surge", severity=("warning", "critical")[number % 2], vectors=["syn"],
            started_at=at, detected_at=at, ended_at=at, end_reason="subsided", observed=rates,
            expected=Rates(), summary="A past flood.",
        )  # fmt: skip
        events.append(Event(number=number, type="ended", at=at, detection=detection))
    store.record(events)
    store.close()


def feed(served, player):
    for number, batch in enumerate(player.play(np.inf, live=True)):
        sweep = FlowBatch.blank(SWEPT_AT_ONCE, ("sweep",))
        hosts = (number * SWEPT_AT_ONCE + np.arange(SWEPT_AT_ONCE)) % NETWORK.num_addresses
        sweep.rows["dst_lo"] = (0xFFFF << 32 | int(NETWORK.network_address)) + hosts
        sweep.rows["packets"], sweep.rows["bytes"] = 1, 100
        served.send(FlowBatch.join([batch, sweep]))


def service_share(served, pastime):
    """Of one core, while `pastime` runs."""
    cpu, began = served.cpu_seconds(), time.monotonic()
    pastime()
    return (served.cpu_seconds() - cpu) / (time.monotonic() - began)


def watch(browser, served, view, seconds):
    tab = browser.new_page(viewport={"width": 1360, "height": 900})
    tab.goto(f"{served.http.base_url}/#/{view}")
    tab.locator("main .card").first.wait_for()

    def hover():
        for move in range(10 * seconds):
            tab.mouse.move(100 + move * 13 % 1100, 420)
            tab.wait_for_timeout(100)

    browser.start_tracing(page=tab, categories=["disabled-by-default-devtools.timeline"])
    share = service_share(served, hover)
    events = json.loads(browser.stop_tracing())["traceEvents"]
    main = {(e["pid"], e["tid"]) for e in events if e["args"].get("name") == "CrRendererMain"}
    tasks = [e for e in events if e["name"] == "RunTask" and (e["pid"], e["tid"]) in main]
    spent = [task.get("tdur", 0) / 1000 for task in tasks]
    span = (max(task["ts"] for task in tasks) - min(task["ts"] for task in tasks)) / 1000
    elements = tab.locator("*").count()
    tab.close()
    print(
        f"| /#/{view} | {elements} | {max(spent):.0f} ms | {sum(spent) / span:.1%} | {share:.1%} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--detections", type=int, default=10_000)
    parser.add_argument("--seconds", type=int, default=8, help="for each view")
    args = parser.parse_args()
    traffic = Traffic(TrafficSettings(networks=[NETWORK]))
    with Served(networks=[str(NETWORK)]) as served, sync_playwright() as playwright:
        store_history(served.state, args.detections)
        served.start()
        served.wait_until_ready()
        player = Player(traffic, time.time(), print)
        attack = traffic.launch("carpet", time.time() + 10, seconds=3600)
        feeder = threading.Thread(target=feed, args=[served, player], daemon=True)
        feeder.start()
        wait_for(lambda: served.get("/v1/status").json()["active_hosts"] >= 65_000)
        alarm = wait_for(lambda: served.get("/v1/suspect").json()["detection"])
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        print(f"{served.get('/v1/status').json()['active_hosts']:,} active hosts\n")
        print("| View | Elements | Longest task | Page's thread | Service |\n|---|--:|--:|--:|--:|")
        print(
            f"| None open | | | | {service_share(served, lambda: time.sleep(args.seconds)):.1%} |"
        )
        for view in ("", f"prefixes/{attack.prefix}", "detections", f"detections/{alarm['id']}"):
            watch(browser, served, view, args.seconds)
        player.stop()
        feeder.join()


if __name__ == "__main__":
    main()
