"""What was learnt, as named arrays. Series are keyed by prefix, so they fit other networks."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from prefixhunter.detect.traffic import LEARNING_TICKS, LiveTraffic
from prefixhunter.flows.batch import Table, take
from prefixhunter.flows.leaves import Node
from prefixhunter.tree.layout import FREE
from prefixhunter.tree.series import Slots

Arrays = Mapping[str, Table]

KEY = ("first", "height", "lane")
PART_SERIES, PART_POOLED = 1 << 14, 256
"""A part holds at most 3 MB of series, and 2 MB of the pool."""
REFILL_SECONDS = 180
"""Long records under way are not saved. Until their successors have come, a dip is no drop."""


def export(traffic: LiveTraffic) -> Iterator[dict[str, Table]]:
    """In parts of a few megabytes, between which the traffic may go on."""
    tree = traffic.tree
    fresh = [(*node, until) for node, until in traffic.fresh.items()]
    yield {
        "tick_seconds": np.array(traffic.settings.tick),
        "tick": np.array(tree.tick),
        "hour": np.array(traffic.hour),
        "sampling_rate": np.array(traffic.sampling_rate),
        "tick_ends": traffic.inspector.tick_ends.copy(),
        "roots": np.array(tree.roots, np.uint64),
        "fresh": np.array(fresh, np.uint64).reshape(-1, 3),
        **{f"feeds.{name}": array for name, array in traffic.feeds.export().items()},
        **{f"{name}.histogram": c.histogram.copy() for name, c in traffic.calibrations.items()},
        **{f"{name}.blocks": c.blocks.copy() for name, c in traffic.calibrations.items()},
        **{f"{name}.levels": c.levels.copy() for name, c in traffic.calibrations.items()},
    }
    done = number = 0
    while done < tree.used:
        slots = np.arange(done, min(done + PART_SERIES, tree.used))
        slots = slots[np.cumsum(traffic.pool.rows[slots] > 0) <= PART_POOLED]
        part = _export_series(traffic, slots[tree.counters["height"][slots] != FREE])
        yield {f"series{number}.{name}": array for name, array in part.items()}
        done, number = done + len(slots), number + 1


def _export_series(traffic: LiveTraffic, slots: Slots) -> dict[str, Table]:
    tree, pool = traffic.tree, traffic.pool
    rows = pool.rows_of(slots)
    members = pool.members[rows]
    members["slot"] = slots.searchsorted(members["slot"])
    return {
        "tick": np.array(tree.tick),
        **{key: tree.counters[key][slots] for key in KEY},
        **{name: column[slots] for name, column in _columns(traffic).items()},
        "baseline": take(traffic.baselines.table, slots),
        "members": members,
        "rings": pool.rings[rows],
        "hours": pool.hours[:, rows],
    }


def restore(traffic: LiveTraffic, arrays: Arrays) -> None:
    """Into a LiveTraffic that has seen nothing."""
    if (saved := float(arrays["tick_seconds"])) != traffic.settings.tick:
        raise ValueError(f"it was learnt with a tick of {saved:g} s")
    tree, pool, tick = traffic.tree, traffic.pool, int(arrays["tick"])
    tree.resume(tick)
    restored = [np.zeros(0, np.int32)]
    while f"{(part := f'series{len(restored) - 1}.')}tick" in arrays:
        own = {name.removeprefix(part): arrays[name] for name in arrays if name.startswith(part)}
        restored.append(_restore_series(traffic, own))
    _sum_new_ancestors(traffic, np.concatenate(restored))
    pooled = pool.members["slot"][: pool.used]
    pool.postpone(pooled, "steady_from", tick + traffic.ticks(REFILL_SECONDS))
    pool.postpone(pooled, "plain_from", tick)

    traffic.hour, traffic.sampling_rate = int(arrays["hour"]), float(arrays["sampling_rate"])
    traffic.inspector.tick_ends[:] = arrays["tick_ends"]
    traffic.feeds.restore({name: arrays[f"feeds.{name}"] for name in ("names", "table")})
    for name, calibration in traffic.calibrations.items():
        for part in ("histogram", "blocks", "levels"):
            getattr(calibration, part)[:] = arrays[f"{name}.{part}"]
    traffic.fresh = {
        Node(first, height): until for first, height, until in arrays["fresh"].tolist()
    }
    known = [Node(*root) for root in arrays["roots"].tolist()]
    for root in sorted(set(tree.roots) - set(known)):
        traffic.fresh |= dict.fromkeys(_outside(root, known), tick + LEARNING_TICKS)


def _restore_series(traffic: LiveTraffic, part: Arrays) -> Slots:
    """A part that was taken some ticks after the first is moved back by as many."""
    tree, pool = traffic.tree, traffic.pool
    slots, late = tree.make(*(part[key] for key in KEY)), int(part["tick"]) - tree.tick
    kept = slots >= 0
    for name, column in _columns(traffic).items():
        column[slots[kept]] = part[name][kept]
    tree.spread["sampled_at"][slots[kept]] -= late
    traffic.baselines.table[slots[kept]] = _earlier(take(part["baseline"], kept), late)

    members = _earlier(part["members"].copy(), late)
    members["slot"] = own = slots[members["slot"]]
    new = np.flatnonzero((own >= 0) & (pool.rows[own] == 0))[: len(pool.members) - pool.used]
    rows = pool.used + np.arange(len(new))
    pool.members[rows], pool.rows[own[new]] = members[new], rows + 1
    pool.rings[rows] = np.roll(part["rings"][new], -late, axis=1)
    pool.hours[:, rows] = part["hours"][:, new]
    pool.used, pool.changes = pool.used + len(new), pool.changes + 1
    return slots[kept]


def _earlier(table: Table, ticks: int) -> Table:
    for name in table.dtype.names or ():
        if name.endswith(("_at", "_from")):
            table[name] -= ticks
        elif name.endswith("_until"):  # 0 stands for none
            table[name] = np.maximum(table[name] - ticks, np.minimum(table[name], 1))
    return table


def _columns(traffic: LiveTraffic) -> dict[str, Table]:
    tree = traffic.tree
    return {
        "exporters": tree.counters["exporters"],
        "totals": tree.spread["totals"],
        "sampled_at": tree.spread["sampled_at"],
        "sampling": tree.sampling,
    }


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
