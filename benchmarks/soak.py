"""Fast-forwards days of synthetic traffic through a running service, with a scenario every hour.

    python -m benchmarks.soak --days 7

Retention is shortened, so that the store reaches its steady state within the run.
"""

import argparse
import random

from benchmarks.served import Served
from prefixhunter.simulate.scenarios import SCENARIOS
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic
from tests.outputs.rigs import Inbox

START = 1_767_225_600
HOUR, DAY = 3600, 86400
COLUMNS = ("Day", "Resident MB", "Database MB", "Snapshots MB", "Series", "Events", "CPU s")


def soak(served, traffic, days):
    """One row of COLUMNS a day."""
    choose = random.Random(0).choice
    for hour in range(START, START + days * DAY, HOUR):
        traffic.launch(choose(list(SCENARIOS)), hour + HOUR / 2, seconds=300, strength=0.1)
        for _, batch in traffic.batches(hour, hour + HOUR, 600):
            served.send(batch)
        status = served.settled_status()
        assert status["healthy"], status["problems"]
        for path in ("/metrics", "/v1/detections", "/v1/bursts"):
            served.get(path).raise_for_status()
        day, rest = divmod(hour + HOUR - START, DAY)
        if not rest:
            database, snapshots = (
                round(sum(path.stat().st_size for path in served.state.glob(pattern)) / 1e6, 1)
                for pattern in ("incidents.*", "engine*.npz")
            )
            memory, cpu_seconds = round(served.megabytes()), round(served.cpu_seconds())
            yield (
                day, memory, database, snapshots, status["series"], status["last_event"],
                cpu_seconds,
            )  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--tick", type=float, default=60)
    parser.add_argument("--hosts", type=int, default=500)
    parser.add_argument("--records-per-second", type=float, default=5)
    parser.add_argument("--retention-days", type=float, default=2)
    args = parser.parse_args()
    network = TrafficSettings(hosts=args.hosts, records_per_second=args.records_per_second)
    with (
        Inbox() as inbox,
        Served(
            networks=[*map(str, network.networks)],
            clock="event",
            tick=args.tick,
            snapshot_seconds=20,
            retention={"days": args.retention_days},
            webhooks=[inbox.url],
        ) as served,
    ):
        served.start()
        served.wait_until_ready()
        print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
        for row in soak(served, Traffic(network), args.days):
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
