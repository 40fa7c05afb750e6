"""What was learnt, as named arrays. Series are keyed by prefix, so they fit other networks."""

from collections.abc import Mapping, Sequence

import numpy as np

from prefixhunter.detect.calibration import Calibration
from prefixhunter.detect.traffic import LEARNING_TICKS, LiveTraffic
from prefixhunter.flows.batch import Table, take
from prefixhunter.flows.leaves import Node
from prefixhunter.tree.layout import FREE
from prefixhunter.tree.series import Slots

Arrays = Mapping[str, Table]

REFILL_SECONDS = 180
"""Long records under way are not saved. Until their successors have come, a dip is no drop."""


def export(traffic: LiveTraffic) -> dict[str, Table]:
    tree, pool = traffic.tree, traffic.pool
    slots = np.flatnonzero(tree.counters["height"][: tree.used] != FREE)
    rows = np.flatnonzero(pool.members["slot"][: pool.used] >= 0)
    members = pool.members[rows]
    members["slot"] = slots.searchsorted(members["slot"])
    fresh = [(*node, until) for node, until in traffic.fresh.items()]
    return {
        "tick_seconds": np.array(traffic.settings.tick),
        "tick": np.array(tree.tick),
        "hour": np.array(traffic.hour),
        "sampling_rate": np.array(traffic.sampling_rate),
        "tick_ends": traffic.inspector.tick_ends.copy(),
        "roots": np.array(tree.roots, np.uint64),
        "fresh": np.array(fresh, np.uint64).reshape(-1, 3),
        **{f"series.{name}": column[slots] for name, column in _columns(traffic).items()},
        **{f"series.{key}": tree.counters[key][slots] for key in ("first", "height", "lane")},
        "series.baseline": take(traffic.baselines.table, slots),
        "pool.members": members,
        "pool.rings": pool.rings[rows],
        "pool.hours": pool.hours[:, rows],
        **{f"feeds.{name}": array for name, array in traffic.feeds.export().items()},
        **{f"{name}.histogram": c.histogram.copy() for name, c in calibrations(traffic).items()},
        **{f"{name}.blocks": c.blocks.copy() for name, c in calibrations(traffic).items()},
        **{f"{name}.levels": c.levels.copy() for name, c in calibrations(traffic).items()},
    }


def restore(traffic: LiveTraffic, arrays: Arrays) -> None:
    """Into a LiveTraffic that has seen nothing."""
    if (saved := float(arrays["tick_seconds"])) != traffic.settings.tick:
        raise ValueError(f"it was learnt with a tick of {saved:g} s")
    tree, pool, tick = traffic.tree, traffic.pool, int(arrays["tick"])
    slots = tree.resume(tick, *(arrays[f"series.{key}"] for key in ("first", "height", "lane")))
    kept = slots >= 0
    for name, column in _columns(traffic).items():
        column[slots[kept]] = arrays[f"series.{name}"][kept]
    traffic.baselines.table[slots[kept]] = take(arrays["series.baseline"], kept)
    _sum_new_ancestors(traffic, slots[kept])

    members = arrays["pool.members"].copy()
    members["slot"] = slots[members["slot"]]
    rows = np.flatnonzero(members["slot"] >= 0)
    pool.used, pool.changes = len(rows), 1
    pool.members[: pool.used] = members[rows]
    pool.rows[members["slot"][rows]] = np.arange(1, pool.used + 1)
    pool.rings[: pool.used] = arrays["pool.rings"][rows]
    pool.hours[:, : pool.used] = arrays["pool.hours"][:, rows]
    refilled = tick + traffic.ticks(REFILL_SECONDS)
    pool.postpone(members["slot"][rows], "steady_from", refilled)
    pool.postpone(members["slot"][rows], "plain_from", tick)

    traffic.hour, traffic.sampling_rate = int(arrays["hour"]), float(arrays["sampling_rate"])
    traffic.inspector.tick_ends[:] = arrays["tick_ends"]
    traffic.feeds.restore({name: arrays[f"feeds.{name}"] for name in ("names", "table")})
    for name, calibration in calibrations(traffic).items():
        for part in ("histogram", "blocks", "levels"):
            getattr(calibration, part)[:] = arrays[f"{name}.{part}"]
    traffic.fresh = {
        Node(first, height): until for first, height, until in arrays["fresh"].tolist()
    }
    known = [Node(*root) for root in arrays["roots"].tolist()]
    for root in sorted(set(tree.roots) - set(known)):
        traffic.fresh |= dict.fromkeys(_outside(root, known), tick + LEARNING_TICKS)


def _columns(traffic: LiveTraffic) -> dict[str, Table]:
    tree = traffic.tree
    return {
        "exporters": tree.counters["exporters"],
        "totals": tree.spread["totals"],
        "sampled_at": tree.spread["sampled_at"],
        "sampling": tree.sampling,
    }


def calibrations(traffic: LiveTraffic) -> dict[str, Calibration]:
    patrol = traffic.patrol
    return {"surges": traffic.watch.calibration, "drops": patrol.drops, "shapes": patrol.shapes}


def _outside(node: Node, others: Sequence[Node]) -> list[Node]:
    """The parts of a node that none of some others holds."""
    others = [other for other in others if other.overlaps(node)]
    if not others or others[0].holds(node):
        return [] if others else [node]
    height = node.height - 1
    halves = Node(node.first, height), Node(node.first + (1 << height), height)
    return [part for half in halves for part in _outside(half, others)]


def _sum_new_ancestors(traffic: LiveTraffic, restored: Slots) -> None:
    """A changed list of networks has series that were not stored: each is its children's sum."""
    tree, table = traffic.tree, traffic.baselines.table
    counters = tree.counters[: tree.used]
    new = np.ones(tree.used, bool)
    new[restored] = False
    parents = counters["parent"]
    for height in np.unique(counters["height"][new]):
        due = new & (counters["height"] == height)
        children = np.flatnonzero((parents >= 0) & due[parents])
        up = parents[children]
        np.add.at(table["mean"], up, table["mean"][children] * table["season"][children, None])
        for column in (table["variance"], table["drift"], table["slow"], tree.spread["totals"]):
            np.add.at(column, up, column[children])
        np.bitwise_or.at(counters["exporters"], up, counters["exporters"][children])
        tree.sampling[up] = tree.sampling[children]
        table["season"][up], table["weight"][up], table["learnt_at"][up] = 1, 64, tree.tick - 1
