"""Turns what the watch, the patrol and the ceilings found into leads, unless a feed explains it."""

from collections.abc import Iterator

import numpy as np

from prefixhunter.detect import readings
from prefixhunter.detect.baselines import MEAN
from prefixhunter.detect.calibration import BLOCK
from prefixhunter.detect.detection import Kind
from prefixhunter.detect.drop_walk import is_down
from prefixhunter.detect.node_tests import Lead
from prefixhunter.detect.settings import DIRECTIONS
from prefixhunter.detect.traffic import LEARNING_TICKS, LiveTraffic
from prefixhunter.detect.watch import Findings
from prefixhunter.flows.batch import Table, take
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.tree.layout import BYTES, FLOWS, PACKETS, RECENT, SCALED_FLOWS, lanes_of
from prefixhunter.tree.series import Slots

SOLE_CARGO = 0.7
"""A new exporter with this share of its records in one rise brings that rise, not a network."""


def surges(traffic: LiveTraffic, findings: Findings, trigger: str = "watch") -> Iterator[Lead]:
    """Strongest first. Lazy, since an incident that one lead opens may explain the next."""
    feeds, tree, table = traffic.feeds, traffic.tree, traffic.baselines.table
    calibrated = findings.calibrated[findings.calibrated["ratio"] >= 1]
    if traffic.is_learning:
        calibrated = calibrated[:0]
    elif feeds.new or traffic.fresh:
        calibrated = _without_newcomers(traffic, calibrated)
    for found, cause in ((calibrated, trigger), (findings.blatant, "blatant")):
        for slot, ratio, metric, window, level in _strongest_first(found):
            base = table[slot]
            if base["held_until"] > tree.tick:
                continue
            fed_by = int(tree.counters["exporters"][slot])
            if backlog := feeds.backlog(fed_by, tree.tick - min(window, RECENT)):
                packets = readings.observed(_read(traffic, slot), window)[PACKETS]
                if cause != "blatant" or packets < 4 * (backlog + 1) * base["mean"][PACKETS]:
                    continue
            lead = _lead(traffic, slot, "surge", cause, ratio, metric, window, level)
            shade = base["shade"][metric] if base["shaded_until"] > tree.tick else 0
            if not shade or readings.excess(_read(traffic, slot)[metric], window) > 1.5 * shade:
                yield lead


def drops(traffic: LiveTraffic, found: Table) -> Iterator[Lead]:
    for lead in _patrolled(traffic, found, "drop"):
        lanes = lanes_of(lead.direction)
        flows = traffic.baselines.at(lead.node, lanes)[FLOWS]
        own = traffic.baselines.at(lead.node, lead.lanes)[FLOWS]
        if is_down(flows, lead.window):
            yield lead._replace(lanes=tuple(lanes))
        elif (
            readings.excess(flows, lead.window)
            < min(readings.excess(own, lead.window), -flows[MEAN] / 2) / 2
        ):
            yield lead  # one vector is lost, rather than counted as another


def shapes(traffic: LiveTraffic, found: Table) -> Iterator[Lead]:
    """Their level needs a full ring, and then some blocks."""
    for lead in _patrolled(traffic, found, "shape"):
        if traffic.tree.tick >= LEARNING_TICKS + 8 * BLOCK:
            yield lead._replace(lanes=tuple(lanes_of(lead.direction)))


def over_ceilings(traffic: LiveTraffic, sampled: Slots) -> Iterator[Lead]:
    """The hosts whose last sample passed a fixed ceiling."""
    tree, tick = traffic.tree, traffic.settings.tick
    hosts = sampled[tree.counters["height"][sampled] == 0]
    leaves, directions = tree.counters["first"][hosts], tree.counters["lane"][hosts] // len(VECTORS)
    for ceiling in traffic.settings.ceilings:
        node, direction = Node.of(ceiling.prefix), DIRECTIONS.index(ceiling.direction)
        inside = (leaves >= node.first) & (leaves <= node.last) & (directions == direction)
        keys, groups = np.unique(leaves[inside], return_inverse=True)
        counts = tree.samples[hosts[inside], (tree.tick - 1) % RECENT]
        limits = (PACKETS, ceiling.packets_per_second, 1), (BYTES, ceiling.bits_per_second, 8)
        for metric, limit, unit in limits:
            ratios = np.bincount(groups, counts[:, metric]) * unit / tick / (limit or np.inf)
            for at in np.flatnonzero(ratios > 1).tolist():
                yield Lead(
                    Node(int(keys[at]), 0), direction, tuple(lanes_of(direction)), "surge",
                    "ceiling", float(ratios[at]), metric, 1, 1.0, alone=True,
                )  # fmt: skip


def _strongest_first(found: Table) -> list[tuple[int, float, int, int, float]]:
    return found[np.argsort(-found["ratio"], kind="stable")].tolist()  # type: ignore[no-any-return]


def _read(traffic: LiveTraffic, slot: int) -> readings.Values:
    return traffic.baselines.read(np.array([slot], np.int32))


def _lead(
    traffic: LiveTraffic,
    slot: int,
    kind: Kind,
    trigger: str,
    ratio: float,
    metric: int,
    window: int,
    level: float,
) -> Lead:
    tree = traffic.tree
    lane, sums = int(tree.counters["lane"][slot]), tree.counters["sums"][slot]
    rate = tree.sampling[slot] if window else sums[-1] / sums[FLOWS]
    direction = lane // len(VECTORS)
    return Lead(
        tree.node(slot),
        direction,
        (lane,),
        kind,
        trigger,
        ratio,
        metric,
        window,
        float(rate),
        level,
    )


def _patrolled(traffic: LiveTraffic, found: Table, kind: Kind) -> Iterator[Lead]:
    pool, tree = traffic.pool, traffic.tree
    for slot, ratio, metric, window, level in _strongest_first(found):
        member, usual = pool.members[pool.rows[slot] - 1], traffic.baselines.table["mean"][slot]
        resampled = (
            not 0.6 * usual[SCALED_FLOWS]
            <= tree.sampling[slot] * usual[FLOWS]
            <= 1.6 * usual[SCALED_FLOWS]
        )
        if (
            ratio >= 1
            and not resampled
            and not traffic.is_learning
            and max(member["steady_from"], member["plain_from"] * (kind == "shape")) < tree.tick
            and not int(tree.counters["exporters"][slot])
            & (traffic.feeds.silent | traffic.feeds.new)
            and not traffic.is_fresh(tree.node(slot))
        ):
            yield _lead(traffic, slot, kind, "patrol", ratio, metric, window, level)


def _without_newcomers(traffic: LiveTraffic, found: Table) -> Table:
    """Learn at once the rises that a new exporter or a new prefix accounts for."""
    slots, counters = np.ascontiguousarray(found["slot"]), traffic.tree.counters
    reading = traffic.baselines.read_groups(slots, np.arange(len(slots)), len(slots))[:, FLOWS]
    rise = np.maximum(readings.excess(reading, 0), readings.excess(reading, 1))
    brought = traffic.feeds.new_records(traffic.tree.tick)
    bulk = np.array([vector.bulk for vector in VECTORS])[counters["lane"][slots] % len(VECTORS)]
    excused = (counters["exporters"][slots] & np.uint64(traffic.feeds.new) > 0) & (
        rise < np.where(bulk, 2, SOLE_CARGO) * brought
    )
    for node in traffic.fresh:
        within = (counters["first"][slots] >= node.first) & (counters["first"][slots] <= node.last)
        excused |= within & (counters["height"][slots] <= node.height)
    # The open tick's count is too low to learn from, and a blatant flood is never learnt.
    learnt = excused & (found["window"] > 0) & ~traffic.watch.is_blatant(slots)
    traffic.baselines.rebase(slots[learnt], 2)
    return take(found, ~excused)
