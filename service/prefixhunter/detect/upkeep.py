"""Work that falls due every so many ticks: alarm levels, seasons, the pool, and forgetting."""

import numpy as np

from prefixhunter.detect.baselines import MEMORY
from prefixhunter.detect.calibration import BLOCK, PROBATION
from prefixhunter.detect.seasons import set_seasons
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.detect.traffic import LEARNING_TICKS, LiveTraffic
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.tree.layout import FLOWS, FREE, PACKETS, SCALED_FLOWS
from prefixhunter.tree.series import Slots

CALIBRATED_FROM = 3 * BLOCK
"""Earlier scores say more about young baselines than about the traffic."""
BUSY_FLOWS = 0.2
"""From this many flows a tick a series is worth a place in the pool."""
ADMIT_TICKS, SWEEP_TICKS = 64, 512
CROWDED_KEEPS = 0.75
"""The share of the cap that a crowded tree is cut back to."""


def keep_up(traffic: LiveTraffic, sampled: Slots, now: float) -> None:
    """After a tick has been judged and learnt."""
    tree, tick = traffic.tree, traffic.tree.tick
    if traffic.feeds.forgotten:
        _forget_exporters(traffic, np.uint64(traffic.feeds.forgotten))
    if (hour := int(now // 3600)) != traffic.hour:
        if traffic.hour:
            traffic.pool.close_hour(traffic.hour, hour)
            set_seasons(traffic.pool, traffic.baselines, hour)
        traffic.hour = hour
    if tick % BLOCK:
        return
    traffic.fresh = {node: until for node, until in traffic.fresh.items() if until > tick}
    _calibrate(traffic)
    if tick % ADMIT_TICKS == BLOCK:
        busy = sampled[traffic.baselines.table["mean"][sampled, FLOWS] >= BUSY_FLOWS]
        traffic.pool.admit(busy, traffic.baselines.table["mean"][:, FLOWS])
    if tick % SWEEP_TICKS == 0 or tree.is_crowded:
        _sweep(traffic)


def busiest_prefixes(traffic: LiveTraffic, most: int = 64) -> list[tuple[Node, int]]:
    """Subnets, and smaller monitored prefixes, by their usual packets; each with its direction."""
    slots = traffic.pool.members["slot"][: traffic.pool.used]
    counters = traffic.tree.counters[slots]
    heights = counters["height"]
    slots = slots[(slots >= 0) & ((heights == 8) | ((heights < 8) & (counters["parent"] < 0)))]
    slots = slots[np.argsort(-traffic.baselines.table["mean"][slots, PACKETS])[: 2 * most]]
    keys = traffic.tree.counters[["first", "height", "lane"]][slots].tolist()
    found = {(Node(first, height), lane // len(VECTORS)): None for first, height, lane in keys}
    return list(found)[:most]


def tolerated_alarms(settings: DetectionSettings) -> float:
    """False alarms in a block of ticks."""
    return settings.false_alarms_per_day * BLOCK * settings.tick / 86_400


def _calibrate(traffic: LiveTraffic) -> None:
    tick, settings = traffic.tree.tick, traffic.settings
    means = traffic.baselines.table["mean"][traffic.tree.tops()].sum(axis=0)
    rate = float(means[SCALED_FLOWS] / means[FLOWS]) if means[FLOWS] > 0 else 1.0
    resampled = not 0.5 < traffic.sampling_rate / max(rate, 1.0) < 2
    if resampled:
        traffic.sampling_rate = max(rate, 1.0)
    for calibration in traffic.calibrations.values():
        if tick <= CALIBRATED_FROM:
            calibration.peaks[:] = 0
        if resampled:
            calibration.fade_to(4 * LEARNING_TICKS / BLOCK)
        calibration.close_block(PROBATION if tick > 2 * LEARNING_TICKS else 1)
        if tick < 8 * LEARNING_TICKS or tick % (4 * BLOCK) == 0:
            calibration.fit(tolerated_alarms(settings))


def _forget_exporters(traffic: LiveTraffic, bits: np.uint64) -> None:
    fed_by = traffic.tree.counters["exporters"][: traffic.tree.used]
    slots = np.flatnonzero(fed_by & bits).astype(np.int32)
    fed_by[slots] &= ~bits
    table = traffic.baselines.table
    free = np.maximum(table["held_until"], table["shaded_until"])[slots] <= traffic.tree.tick
    slots = slots[free & (table["mean"][slots, FLOWS] >= BUSY_FLOWS)]
    traffic.baselines.rebase(slots, BLOCK)
    traffic.pool.postpone(slots, "whole_from", traffic.tree.tick)


def _sweep(traffic: LiveTraffic) -> None:
    """Forget the series that have long been idle and, in a crowded tree, the lightest."""
    tree, pool = traffic.tree, traffic.pool
    counters, spread = tree.counters[: tree.used], tree.spread[: tree.used]
    table = traffic.baselines.table[: tree.used]
    idle = tree.tick - spread["sampled_at"]
    live = counters["height"] != FREE
    keep = idle <= 2 * MEMORY
    if tree.is_crowded:
        # No series is worth more than its parent, which would have to stay with it.
        flows = np.maximum(table["mean"][:, FLOWS], table["slow"][:, FLOWS])
        worth = np.where(live, flows * (64.0 + counters["height"]) / (8 + idle), -1)
        cut = max(tree.used - int(CROWDED_KEEPS * tree.capacity), 0)
        keep[np.argpartition(worth, cut)[:cut]] = False
    keep |= spread["running"] > 0
    members = pool.members[: pool.used]
    keep[members["slot"][members["pinned_until"] > tree.tick]] = True
    parents = counters["parent"].copy()
    needed = parents[keep & live]
    while len(needed := needed[needed >= 0]):
        needed = needed[~keep[needed]]
        keep[needed] = True
        needed = parents[needed]
    if len(gone := np.flatnonzero(live & ~keep).astype(np.int32)):
        pool.release(gone)
        table.view(f"V{table.itemsize}")[gone] = bytes(table.itemsize)
        tree.remove(gone)
