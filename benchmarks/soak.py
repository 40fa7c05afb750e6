"""Fast-forwards days of synthetic traffic through the engine, the store and snapshots.

    python -m benchmarks.soak --days 7

Retention is shortened, so that the store reaches its steady state within the run.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.engine import Engine
from prefixhunter.flows.reduce import Reducer
from prefixhunter.simulate.scenarios import SCENARIOS
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic
from prefixhunter.store.incidents import IncidentStore
from prefixhunter.store.retention import RetentionSettings
from prefixhunter.store.snapshots import Snapshots

START = 1_767_225_600
HOUR, DAY = 3600, 86400


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def soak(folder, args):
    network = TrafficSettings(hosts=args.hosts, records_per_second=args.records_per_second)
    settings = DetectionSettings(networks=network.networks, tick=args.tick)
    traffic, engine, reducer = Traffic(network), Engine(settings), Reducer(settings)
    store = IncidentStore(folder / "incidents.db", RetentionSettings(days=args.retention_days))
    snapshots, choose = Snapshots(folder, "engine"), random.Random(0).choice
    store.open()
    print("| Day | Resident MB | Database MB | Snapshots MB | Series | Events so far | CPU s |")
    print("|---|---|---|---|---|---|---|")
    for hour in range(START, START + args.days * DAY, HOUR):
        traffic.launch(choose(list(SCENARIOS)), hour + HOUR / 2, seconds=600)
        for until, batch in traffic.batches(hour, hour + HOUR, 60):
            engine.ingest(reducer.reduce(batch))
            store.record(engine.advance(until))
        store.maintain(until)
        assert snapshots.save(engine.export()) and not store.problem
        if (until - START) % DAY == 0:
            sizes = [
                sum(path.stat().st_size for path in folder.glob(pattern)) / 1e6
                for pattern in ("incidents.*", "engine.*")
            ]
            print(
                f"| {(until - START) / DAY:.0f} | {resident_megabytes():.0f} | {sizes[0]:.1f} "
                f"| {sizes[1]:.1f} | {engine.view().series} | {store.last_event} "
                f"| {time.process_time():.0f} |",
                flush=True,
            )
    store.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--tick", type=float, default=10)
    parser.add_argument("--hosts", type=int, default=2000)
    parser.add_argument("--records-per-second", type=float, default=50)
    parser.add_argument("--retention-days", type=float, default=2)
    with tempfile.TemporaryDirectory() as folder:
        soak(Path(folder), parser.parse_args())


if __name__ == "__main__":
    main()
