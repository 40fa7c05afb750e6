"""The two stream clocks. Each sets a record's `end` to the moment at which it is booked.

The engine spreads a record forwards from `end` over `end - start`, so both clocks move `start`
along with `end`. They rewrite the batch that they are given, and belong to one thread.
"""

import math
from collections.abc import Iterator
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import FlowBatch, Table
from prefixhunter.flows.slots import Slots, run_end
from prefixhunter.kernel import borrowing, inlined
from prefixhunter.model import Frozen, moment

JUMP_SECONDS = 5.0
"""A longer step forwards needs a second record's word. A wrong one piles up this much traffic."""
DISORDER_SECONDS = 120.0
"""How far behind the event clock a record may be: two flushes of a once-a-minute collector."""
LONE_GAP_SECONDS = 3600.0
"""A first or last record this far from the rest is wild, unless such gaps are usual."""
LONE_GAP_RATIO = 100.0
LOOKAHEAD = 64
"""How many records without times may stand between a jump and the record that confirms it."""

FRESH_SECONDS = 1.5
"""A record this young is never stretched. It allows for times cut to whole seconds."""
GRACE_SECONDS = 90.0
"""How late any sender may be: a flush each minute, and half as much again."""
MAX_LATENESS_SECONDS = 1800.0
"""The most that is learnt as usual. AWS aggregates for ten minutes and delivers in ten more."""
SAMPLE_SECONDS = 5.0
"""A sender's lag is compared at this interval: long enough for whole-second times."""
STEADY_DRIFT = 0.3
"""A lag is steady if it moves less than this a second, so a backlog that passes is no flood."""
DELIVERY_SECONDS = 15.0
"""A sender that talks for longer than this is streaming."""
MEMORY_SECONDS = 3600.0
BULK_RECORDS = 16
"""Fewer unusually old records than this are stragglers, not a backlog."""
LONG_FLOW_SECONDS = 150.0
"""Advice starts well above the one-minute timeout that most routers can be set to."""
NOTABLE_LATE_SHARE = 0.01

SENDER = np.dtype(
    [
        (name, "f8")
        for name in (
            *("records", "late", "heard", "spoke_since", "offset", "lateness", "period"),
            *("stretch", "stretch_until", "mean_duration", "longest_duration"),
            *("sampled_at", "sampled_lag", "sampled_oldest", "newest_end", "oldest_lag"),
            *("count", "unusual", "excess", "age", "durations"),  # of the batch in hand
        )
    ]
)


@inlined
def _time_of(row: Table) -> float:
    return float(row["start"] if math.isnan(row["end"]) else row["end"])


@inlined
def _duration(row: Table) -> float:
    duration = float(row["end"] - row["start"])
    return duration if duration > 0 else 0.0


@inlined
def _next_timed(rows: Table, after: int, limit: int) -> int:
    at = after + 1
    while at < limit and math.isnan(_time_of(rows[at])):
        at += 1
    return min(at, limit)


@borrowing
def _follow(
    rows: Table, state: NDArray[np.float64], keep: NDArray[np.bool_], final: bool
) -> tuple[int, int]:
    """Book records until one cannot be judged yet. Returns how many were judged, and were late."""
    now, longest_gap = state[0], state[1]
    judged, late = len(rows), 0
    for at in range(len(rows)):
        row = rows[at]
        time = _time_of(row)
        starting = now == -np.inf
        if time > now + JUMP_SECONDS:
            limit = min(len(rows), at + LOOKAHEAD)
            second = _next_timed(rows, at, limit)
            following = _time_of(rows[second]) if second < limit else np.nan
            apart = starting and abs(following - time) > JUMP_SECONDS
            witness = _next_timed(rows, second, limit) if apart else second
            if witness == limit and limit < at + LOOKAHEAD and not final:
                judged = at
                break
            if apart and witness < limit:
                third = _time_of(rows[witness])
                usual = LONE_GAP_RATIO * abs(third - following)
                too_old = min(following, third) - time > max(LONE_GAP_SECONDS, usual)
                believed = not too_old and max(following, third) >= time - JUMP_SECONDS
            elif starting:
                believed = True
            elif second < limit:
                believed = following - now >= (time - now) / 2
            else:
                believed = time - now <= max(LONE_GAP_SECONDS, LONE_GAP_RATIO * longest_gap)
            if believed:
                longest_gap = 0.0 if starting else max(longest_gap, time - now)
                now = time
        elif time > now:
            now = time
        if now == -np.inf or time < now - DISORDER_SECONDS:
            keep[at] = False
            late += 1
        elif row["end"] != now:
            row["start"] = now - _duration(row)
            row["end"] = now
    state[0], state[1] = now, longest_gap
    return judged, late


class EventClock:
    """Stream time as the records tell it, one by one, so that batching changes nothing.

    The first record, and one that jumps ahead, waits for the next to bear it out: `align` may
    return it with a later batch, and `flush` returns it when the input ends.
    """

    def __init__(self, now: float = -math.inf) -> None:
        self._state = np.array([now, 0.0])
        self._waiting = FlowBatch.blank(0)

    @property
    def now(self) -> float:
        """The latest time that was believed; minus infinity before the first."""
        return float(self._state[0])

    def align(self, batch: FlowBatch) -> tuple[FlowBatch, int]:
        """The records that can be booked, in time order, and the number that came too late."""
        joined = FlowBatch.join([self._waiting, batch]) if len(self._waiting) else batch
        return self._book(joined, final=False)

    def flush(self) -> tuple[FlowBatch, int]:
        """As `align`, for what still waits at the end of the input."""
        return self._book(self._waiting, final=True)

    def _book(self, batch: FlowBatch, final: bool) -> tuple[FlowBatch, int]:
        keep = np.ones(len(batch), np.bool_)
        judged, late = _follow(batch.rows, self._state, keep, final)
        waiting = batch.select(np.arange(judged, len(batch)))
        used, waiting.rows["exporter"] = np.unique(waiting.rows["exporter"], return_inverse=True)
        self._waiting = FlowBatch(waiting.rows, tuple(batch.exporters[at] for at in used))
        booked = FlowBatch(batch.rows[:judged], batch.exporters)
        return (booked.select(keep[:judged]) if late else booked), late


@inlined
def _learn(sender: Table, now: float) -> None:
    """Believe the lag of the newest and of the oldest records once each has held steady."""
    elapsed = now - sender["sampled_at"]
    if elapsed < SAMPLE_SECONDS:
        return
    lag = now - sender["newest_end"]
    oldest = sender["oldest_lag"]
    if sender["sampled_at"] > 0:
        fading = math.exp(-elapsed / MEMORY_SECONDS)
        sender["lateness"] *= fading
        sender["longest_duration"] *= fading
        if abs(lag - sender["sampled_lag"]) <= STEADY_DRIFT * elapsed:
            sender["offset"] = lag
        if abs(oldest - sender["sampled_oldest"]) <= STEADY_DRIFT * elapsed:
            lateness = oldest - sender["offset"]
            if sender["lateness"] < lateness <= MAX_LATENESS_SECONDS:
                sender["lateness"] = lateness
    sender["sampled_at"], sender["sampled_lag"], sender["sampled_oldest"] = now, lag, oldest
    sender["newest_end"] = sender["oldest_lag"] = -np.inf


@inlined
def _note_silence(sender: Table, now: float) -> None:
    """A sender that spoke only briefly before a silence delivers in rounds of that length."""
    silence = now - sender["heard"]
    if silence > FRESH_SECONDS:
        brief = sender["heard"] - sender["spoke_since"] < min(silence / 4, DELIVERY_SECONDS)
        sender["period"] = silence if brief and silence <= MAX_LATENESS_SECONDS else 0.0
        sender["spoke_since"] = now
    elif now - sender["spoke_since"] > sender["period"] / 4:
        sender["period"] = 0.0


@inlined
def _choose_stretch(sender: Table, now: float) -> None:
    """Stretch a delivery over the time that it covers, for as long as it may take to arrive."""
    silence = now - float(sender["heard"])
    stretch = 0.0
    if silence > FRESH_SECONDS:
        stretch = min(silence, float(sender["age"] if sender["period"] else sender["excess"]))
    if sender["unusual"] >= max(BULK_RECORDS, sender["count"] / 2):
        stretch = max(stretch, float(sender["excess"]))
    if now > sender["stretch_until"]:
        sender["stretch"] = 0.0
    if stretch > FRESH_SECONDS:
        sender["stretch"] = max(sender["stretch"], stretch)
        sender["stretch_until"] = max(sender["stretch_until"], now + stretch / 4)


@borrowing
def _arrive(
    rows: Table,
    slots: NDArray[np.int32],
    senders: Table,
    present: NDArray[np.int32],
    keep: NDArray[np.bool_],
    now: float,
) -> int:
    """Book every record at `now`. Returns how many were late. `present` is scratch space."""
    heard = late = stop = 0
    all_fresh = True
    while stop < len(rows):
        first, stop = stop, run_end(rows, stop)
        slot = slots[rows[first]["exporter"]]
        sender = senders[slot]
        if sender["count"] == 0:
            present[heard] = slot
            heard += 1
        newest, oldest = -np.inf, np.inf
        for at in range(first, stop):
            time = _time_of(rows[np.uint64(at)])
            newest, oldest = time if time > newest else newest, time if time < oldest else oldest
        sender["count"] += stop - first
        sender["newest_end"] = max(sender["newest_end"], newest)
        sender["oldest_lag"] = max(sender["oldest_lag"], now - oldest)
        all_fresh &= max(newest - now, now - oldest) <= FRESH_SECONDS
    for at in range(heard):
        _learn(senders[present[at]], now)
        _note_silence(senders[present[at]], now)

    for at in range(0 if all_fresh else len(rows)):
        row = rows[at]
        sender = senders[slots[row["exporter"]]]
        lag = now - _time_of(row)
        if not abs(lag) > FRESH_SECONDS:
            continue
        reach = GRACE_SECONDS + sender["period"]
        excess = lag - sender["offset"]
        if not -reach <= excess <= reach + sender["lateness"]:
            excess = lag  # the sender's clock was put right, or several senders share a name
            if abs(lag) > reach:
                keep[at] = False
                sender["late"] += 1
                late += 1
                continue
        sender["excess"] = max(sender["excess"], abs(excess))
        sender["age"] = max(sender["age"], abs(lag))
        sender["unusual"] += excess > sender["lateness"] + SAMPLE_SECONDS
    for at in range(heard):
        _choose_stretch(senders[present[at]], now)

    stop = 0
    while stop < len(rows):
        first, stop = stop, run_end(rows, stop)
        sender = senders[slots[rows[first]["exporter"]]]
        total, longest = sender["durations"], sender["longest_duration"]
        for at in range(first, stop):
            row = rows[np.uint64(at)]
            duration = _duration(row)
            total, longest = total + duration, max(longest, duration)
            if abs(now - _time_of(row)) > FRESH_SECONDS:
                duration = max(duration, sender["stretch"])
            row["start"] = now - duration
            row["end"] = now
        sender["durations"], sender["longest_duration"] = total, longest
    for at in range(heard):
        sender = senders[present[at]]
        sender["records"] += sender["count"]
        weight = min(1.0, sender["count"] / min(sender["records"], 10_000.0))
        mean = sender["durations"] / sender["count"]
        sender["mean_duration"] += weight * (mean - sender["mean_duration"])
        sender["heard"] = now
        sender["count"] = sender["unusual"] = sender["durations"] = 0.0
        sender["excess"] = sender["age"] = 0.0
    return late


class SenderClock(Frozen):
    """What the wall clock has learnt of one exporter's times."""

    exporter: str
    last_heard: datetime
    records: int
    late_records: int
    """Records that were not counted, because their times were far from this exporter's usual."""
    offset_seconds: float
    """How far its newest records are behind our clock; negative when they are ahead."""
    lateness_seconds: float
    """How much older than its newest records its oldest usually are."""
    mean_duration_seconds: float
    longest_duration_seconds: float
    """Recently. About the exporter's active timeout."""
    advice: tuple[str, ...] = ()


def _advise(sender: dict[str, float]) -> Iterator[str]:
    if (longest := sender["longest_duration"]) > LONG_FLOW_SECONDS:
        yield (
            f"Its records last up to {longest:.0f} s, so a flood may be reported that late. "
            "If it has an active timeout, set that to 60 s or less."
        )
    if sender["late"] > NOTABLE_LATE_SHARE * sender["records"]:
        yield (
            f"{sender['late'] / sender['records']:.0%} of its records were not counted, because "
            "their times were far from our clock. Check its clock and input.time_zone."
        )


class WallClock:
    """Stream time as it passes here. Records' own times give only durations and lateness."""

    def __init__(self) -> None:
        blank = np.zeros((), SENDER)
        blank["newest_end"] = blank["oldest_lag"] = blank["heard"] = -np.inf
        self._senders = Slots(blank)

    def align(self, batch: FlowBatch, now: float) -> tuple[FlowBatch, int]:
        """The records that count, booked at `now`, and the number that came too late."""
        keep = np.ones(len(batch), np.bool_)
        slots = self._senders.of(batch.exporters)
        late = _arrive(
            batch.rows, slots, self._senders.table, np.empty_like(slots), keep, float(now)
        )
        return (batch.select(keep) if late else batch), late

    def health(self) -> list[SenderClock]:
        """One entry for each exporter heard. Any thread may ask."""
        return [
            SenderClock(
                exporter=name,
                last_heard=moment(sender["heard"]),
                records=int(sender["records"]),
                late_records=int(sender["late"]),
                offset_seconds=round(sender["offset"], 3),
                lateness_seconds=round(sender["lateness"], 3),
                mean_duration_seconds=round(sender["mean_duration"], 3),
                longest_duration_seconds=round(sender["longest_duration"], 3),
                advice=tuple(_advise(sender)),
            )
            for name, sender in self._senders.heard()
        ]
