"""The kernel that decodes NetFlow v5, v9 and IPFIX, driven by the templates' plans.

It runs through a batch until it needs Python, leaves the reason in the cursor, and is resumed.
"""

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import V4_MAPPED, Table
from prefixhunter.flows.plausible import is_implausible
from prefixhunter.flows.wire import elements as e
from prefixhunter.flows.wire import sampling
from prefixhunter.flows.wire.frames import ETHERNET, RAW_IP, defer
from prefixhunter.flows.wire.lookup import Cells, find, mix
from prefixhunter.flows.wire.octets import Octets, read, read_half
from prefixhunter.flows.wire.settings import MAX_SAMPLING_RATE
from prefixhunter.flows.wire.streams import IPFIX, V5, V9
from prefixhunter.flows.wire.templates import ANY_PORT, NETFLOW5_PLAN
from prefixhunter.kernel import borrowing, inlined

DONE, NEW_TEMPLATES, NEW_RATES, NO_TEMPLATE, NO_ROOM = range(5)
CURSOR = np.dtype(
    [
        (name, "i8")
        for name in (
            "datagram",
            "resume",
            "rows",
            "set_at",
            "set_end",
            "digest",
            "notices",
            "framed",
        )
    ]
)

MAX_AGE_SECONDS = 1800.0
"""No cache holds a finished flow for longer: the time is wrong, and the export's is used."""
NTP_EPOCH = 2_208_988_800
TEARDOWN, UPDATE = 2, 5
UPDATE_SECONDS = 60.0
"""An ASA's update has the connection's start but only the last interval's bytes."""
HOLD_BYTES_PER_STREAM = 1 << 20
UNKNOWN_UNITS = 1 << 32
ALWAYS = sum(1 << slot for slot in (e.SRC_PORT, e.DST_PORT, e.PROTO, e.PACKETS, e.BYTES))
SELDOM = sum(
    1 << bit
    for bit in (
        *(e.DURATION, e.BOOT, e.EVENT, e.TAKEN),
        *(e.VARIABLE_FIELDS, e.TWO_SIDES, e.TOTALS, e.FRAMES_ONLY, e.NO_FLOWS),
    )
)
"""Routers' usual templates have all of ALWAYS and none of SELDOM."""


@inlined
def _has(has: int, bit: int) -> bool:
    return has >> bit & 1 != 0


@inlined
def _field(data: Octets, record: int, plan: Table, has: int, slot: int) -> int:
    if not _has(has, slot):
        return 0
    return read(data, record + int(plan["at"][slot]), int(plan["size"][slot]))


@inlined
def _signed32(value: int) -> int:
    return ((value + 0x80000000) & 0xFFFFFFFF) - 0x80000000


@borrowing
def _measure(data: Octets, record: int, end: int, plan: Table) -> int:
    """Place the fields of a record of variable length. Returns its end, or -1 if it is cut."""
    at = record
    for run in range(int(plan["variables"]) + 1):
        for slot in range(e.SLOTS):
            if plan["run"][slot] == run:
                plan["at"][slot] = at - record + int(plan["within"][slot])
        at += int(plan["runs"][run])
        if run < plan["variables"]:
            if at >= end:
                return -1
            size = read(data, at, 1)
            at += 1
            if size == 255:
                if at + 2 > end:
                    return -1
                size = read(data, at, 2)
                at += 2
            if plan["run"][e.FRAME] == run and plan["within"][e.FRAME] < 0:
                plan["at"][e.FRAME], plan["size"][e.FRAME] = at - record, size
            at += size
    return at if at <= end else -1


@inlined
def _age(value: int, meaning: int, exported: float, uptime_ms: int) -> float:
    """Seconds before the export. NaN for a time that is absent or unset."""
    if meaning == e.UPTIME:
        return _signed32(uptime_ms - value) * 1e-3  # uptime wraps after 49.7 days
    if meaning == e.BEFORE_EXPORT:
        return value * 1e-6
    if value == 0:
        return np.nan
    if meaning == e.MILLISECONDS:
        return exported - value * 1e-3
    if meaning == e.NTP:
        seconds = ((value >> 32) - NTP_EPOCH) & 0xFFFFFFFF
        return exported - seconds - (value & 0xFFFFFFFF) / 4294967296.0
    return exported - value


@inlined
def _times(
    data: Octets, record: int, plan: Table, has: int, exported: float, uptime_ms: int
) -> tuple[float, float]:
    """How long before the export a flow ended, and how long it lasted."""
    first, last = _field(data, record, plan, has, e.START), _field(data, record, plan, has, e.END)
    if _has(has, e.BOOT) and _field(data, record, plan, has, e.BOOT) > 0:
        uptime_ms = (int(exported) * 1000 - _field(data, record, plan, has, e.BOOT)) & 0xFFFFFFFF
    if uptime_ms < 0:  # MikroTik and SonicWall never say when they booted
        uptime_ms = last if _has(has, e.END) else first
    began = _age(first, plan["meaning"][e.START], exported, uptime_ms)
    age = _age(last, plan["meaning"][e.END], exported, uptime_ms)
    duration = began - age
    if _has(has, e.DURATION):
        unit = 1e-3 if plan["meaning"][e.DURATION] == e.MILLISECONDS else 1e-6
        duration = _field(data, record, plan, has, e.DURATION) * unit
    duration = duration if duration > 0 else 0.0
    if age != age:
        age = began - duration if began == began else 0.0
    return age, duration


@inlined
def _stated_rate(data: Octets, record: int, plan: Table, has: int, exporter: Table) -> int:
    """The rate in a record, or 0. Zero means unknown, and must not replace a known rate."""
    rate = _field(data, record, plan, has, e.RATE)
    taken = _field(data, record, plan, has, e.TAKEN) & 0xFFFFFFFF
    if rate == 0 and taken:
        passed = _field(data, record, plan, has, e.PASSED) & 0xFFFFFFFF
        population = _field(data, record, plan, has, e.POPULATION) & 0xFFFFFFFF
        if _has(has, e.PASSED) or population:
            rate = ((population if population else taken + passed) + taken // 2) // taken
        else:
            rate = taken
    if not 0 <= rate <= MAX_SAMPLING_RATE:
        exporter["absurd_rate"] = rate
        return 0
    return rate


@inlined
def _address(
    data: Octets, record: int, plan: Table, has: int, side: int
) -> tuple[np.uint64, np.uint64]:
    hi = lo = np.uint64(0)
    if _has(has, e.SRC6 + side):
        at = record + int(plan["at"][e.SRC6 + side])
        hi, lo = read_half(data, at), read_half(data, at + 8)
    if _has(has, e.SRC4 + side) and not (hi or lo):
        lo = np.uint64(V4_MAPPED | read(data, record + int(plan["at"][e.SRC4 + side]), 4))
    return hi, lo


@borrowing
def _unreported(
    row: Table, identity: int, event: int, total: bool, ended: float, seen: Cells
) -> bool:
    """Take out of a row what earlier records of its flow have reported. False if that is all.

    An ASA's teardown repeats the updates, but a short connection has no update. A flow that has
    fallen out of `seen` counts whole over its whole duration, which is still the right rate.
    """
    key = mix(identity, int(row["src_port"]) << 24 | int(row["dst_port"]) << 8 | int(row["proto"]))
    for half in (row["src_hi"], row["src_lo"], row["dst_hi"], row["dst_lo"]):
        key = mix(key, np.int64(half))  # type: ignore[arg-type]
    at = key & (len(seen) - 1)
    known = seen[at, 0] == key
    if not total:
        if event == UPDATE:
            seen[at, 0] = key
            row["start"] = max(row["start"], row["end"] - UPDATE_SECONDS)
        return event != TEARDOWN or not known
    packets, size, ended_ms = np.int64(row["packets"]), np.int64(row["bytes"]), int(ended * 1000)
    if known and packets >= seen[at, 1] and size >= seen[at, 2] and ended_ms > seen[at, 3]:
        row["packets"], row["bytes"] = packets - seen[at, 1], size - seen[at, 2]
        row["start"] = max(row["start"], row["end"] - (ended_ms - seen[at, 3]) * 1e-3)
    seen[at, 0], seen[at, 1], seen[at, 2], seen[at, 3] = key, packets, size, ended_ms
    return bool(row["packets"] or row["bytes"])


@inlined
def _decode_set(
    data: Octets,
    record: int,
    end: int,
    plan: Table,
    has: int,
    arrival: Table,
    stream: Table,
    exporter: Table,
    rates: Cells,
    seen: Cells,
    rows: Table,
    notices: NDArray[np.int64],
    cursor: Table,
    live: bool,
    trusted: bool,
) -> None:
    """Flow records become rows, and options that tell of a new rate become notices."""
    exported, number = float(arrival["exported"]), int(arrival["stream"])
    anchor = float(arrival["anchor"]) if live else exported
    uptime_ms = -1
    if arrival["version"] != IPFIX:
        uptime_ms = read(data, int(arrival["at"]) + 4, 4)
    elif stream["boot_ms"] > 0:
        uptime_ms = (int(exported) * 1000 - int(stream["boot_ms"])) & 0xFFFFFFFF
    usual, origin = int(exporter["default_rate"]), sampling.UNKNOWN
    if arrival["version"] == V5 and read(data, int(arrival["at"]) + 22, 2) & 0x3FFF:
        usual, origin = read(data, int(arrival["at"]) + 22, 2) & 0x3FFF, sampling.IN_HEADER
    elif stream["rate"]:
        usual, origin = int(stream["rate"]), sampling.OF_DOMAIN
    elif exporter["sole_rate"]:
        usual, origin = int(exporter["sole_rate"]), sampling.OF_EXPORTER

    length, owner = int(plan["length"]), int(stream["exporter"])
    use = int(plan["use"]) if _has(has, e.NO_FLOWS) else e.FLOW_RECORDS
    states_rate = _has(has, e.RATE) or _has(has, e.TAKEN)
    framed, total = _has(has, e.FRAMES_ONLY), _has(has, e.TOTALS)
    count, units, following = int(cursor["rows"]), 0, record
    rate, source, last_sampler, sampler_rate = usual, origin, -1, 0
    while following + length <= end:
        record, following = following, following + length
        if _has(has, e.VARIABLE_FIELDS):
            following = _measure(data, record, end, plan)
            if following < 0:
                arrival["malformed"] = 1
                break
        units += 1
        if use == e.IGNORED:
            continue
        stated = _stated_rate(data, record, plan, has, exporter) if states_rate else 0
        sampler = _field(data, record, plan, has, e.SAMPLER)
        in_if = _field(data, record, plan, has, e.IN_IF) & 0xFFFFFFFF
        if use == e.OPTIONS:
            if _has(has, e.BOOT):
                stream["boot_ms"] = _field(data, record, plan, has, e.BOOT)
            scope, which = sampling.WHOLE_STREAM, 0
            if _has(has, e.SAMPLER):
                scope, which = sampling.BY_SAMPLER, sampler
            elif in_if:
                scope, which = sampling.BY_INTERFACE, in_if
            at = cursor["notices"]
            if stated and at < len(notices) and find(rates, number, scope, which) != stated:
                notices[at, 0], notices[at, 1], notices[at, 2] = scope, which, stated
                cursor["notices"] += 1
            continue

        if _has(has, e.SAMPLER) and sampler != last_sampler:
            last_sampler, sampler_rate = sampler, find(rates, number, sampling.BY_SAMPLER, sampler)
            if sampler_rate < 0 and origin != sampling.OF_DOMAIN:
                sampler_rate = find(rates, owner, sampling.BY_EXPORTERS_SAMPLER, sampler)
        rate, source = (
            (stated, sampling.IN_RECORD) if stated else (sampler_rate, sampling.OF_SAMPLER)
        )
        if rate <= 0 and stream["by_interface"]:
            rate = find(rates, number, sampling.BY_INTERFACE, in_if)
        if rate <= 0:
            rate, source = usual, origin
        age, duration = _times(data, record, plan, has, exported, uptime_ms)
        ended = exported - age
        if not (0 <= age <= MAX_AGE_SECONDS if live else 0 <= ended < 2.0**32):
            age = 0.0
        out_if = _field(data, record, plan, has, e.OUT_IF) & 0xFFFFFFFF

        skipped = not framed
        for side in range(2 if _has(has, e.TWO_SIDES) and not framed else 1):
            packets = _field(data, record, plan, has, e.PACKETS + side)
            size = _field(data, record, plan, has, e.BYTES + side)
            if not (packets or size or framed):
                continue
            if packets < 0 or size < 0:  # 2**63 or more, which is dropped as implausible later
                packets = size = 1 << 62
            row = rows[count]
            row["start"], row["end"] = anchor - age - duration, anchor - age
            row["packets"], row["bytes"], row["sampling_rate"] = packets, size, rate
            row["in_if"], row["out_if"] = (out_if, in_if) if side else (in_if, out_if)
            row["exporter"], row["trusted"] = owner, trusted
            if framed:
                link = RAW_IP if plan["meaning"][e.FRAME] == e.IP_ONLY else ETHERNET
                frame_at, frame_size = int(plan["at"][e.FRAME]), int(plan["size"][e.FRAME])
                whole = _field(data, record, plan, has, e.FRAME_BYTES) & 0xFFFFFFFF
                defer(row, record + frame_at, frame_size, link, whole)
                count += 1
                continue
            row["src_hi"], row["src_lo"] = _address(data, record, plan, has, side)
            row["dst_hi"], row["dst_lo"] = _address(data, record, plan, has, 1 - side)
            row["src_port"] = _field(data, record, plan, has, e.SRC_PORT + side) & 0xFFFF
            row["dst_port"] = _field(data, record, plan, has, e.DST_PORT - side) & 0xFFFF
            row["proto"] = _field(data, record, plan, has, e.PROTO) & 0xFF
            row["tcp_flags"] = _field(data, record, plan, has, e.FLAGS + side) & 0xFF
            row["fragment"] = _field(data, record, plan, has, e.FRAGMENT) & 0x1FFF != 0
            row["flows"] = max(1, _field(data, record, plan, has, e.FLOWS) & 0xFFFFFFFF)
            usable = bool(row["src_hi"] or row["src_lo"] or row["dst_hi"] or row["dst_lo"])
            event = _field(data, record, plan, has, e.EVENT)
            if usable and (total or event):
                identity = mix(mix(number, in_if), _field(data, record, plan, has, e.START))
                usable = _unreported(row, identity, event, total, min(abs(ended), 1e12), seen)
            if usable:
                skipped = False
                if is_implausible(row):
                    exporter["implausible"] += 1
                else:
                    count += 1
        exporter["skipped"] += skipped

    if use == e.FLOW_RECORDS and units:
        exporter["rate"], exporter["origin"] = rate, source
    elif use == e.IGNORED and not plan["options"]:
        exporter["skipped"] += units
    exporter["records"] += count - cursor["rows"]
    cursor["rows"] = count
    cursor["framed"] |= bool(framed)
    if arrival["version"] != V9:
        arrival["units"] += units


@borrowing
def decode_netflow(
    data: Octets,
    arrivals: Table,
    streams: Table,
    exporters: Table,
    templates: Cells,
    digests: Cells,
    plans: Table,
    rates: Cells,
    seen: Cells,
    rows: Table,
    notices: NDArray[np.int64],
    cursors: Table,
    may_hold: bool,
    live: bool,
    trusted: bool,
) -> int:
    """Decode from the cursor on. Returns DONE, or what it needs for the set at the cursor."""
    cursor = cursors[0]
    for position in range(cursor["datagram"], len(arrivals)):
        arrival = arrivals[position]
        version, number = int(arrival["version"]), int(arrival["stream"])
        if version < V5:
            continue
        stream = streams[number]
        exporter = exporters[stream["exporter"]]
        start = int(arrival["at"])
        end = start + int(arrival["size"])
        if version != V9:
            stated = read(data, start + 2, 2)
            stated_end = start + (24 + 48 * stated if version == V5 else stated)
            if not arrival["body"] <= stated_end <= end:
                arrival["malformed"] = 1
            end = min(end, stated_end)
        at = max(int(arrival["body"]), int(cursor["resume"]))
        cursor["datagram"], cursor["resume"] = position, 0
        port = int(arrival["port"]) if stream["contested"] else ANY_PORT
        while at + 4 <= end:
            set_at, body, plan_row = at, at, NETFLOW5_PLAN
            if version == V5:
                at = end
            else:
                set_id, size = read(data, at, 2), read(data, at + 2, 2)
                if size < 4 or at + size > end:
                    if set_id or size:  # Palo Alto fills its datagrams up with zeros
                        arrival["malformed"] = 1
                    break
                body, at = at + 4, at + size
                cursor["set_at"], cursor["set_end"] = set_at, at
                if set_id < 256:
                    if set_id >> 1 == (version == IPFIX):
                        digest = 0
                        for word in range(set_at, at, 8):
                            digest = mix(digest, read(data, word, min(8, at - word)))
                        if find(digests, number, digest, port) != stream["generation"]:
                            cursor["digest"], cursor["resume"] = digest, at
                            return NEW_TEMPLATES
                    continue
                plan_row = find(templates, number, set_id, port)
                if plan_row < 0 and port != ANY_PORT:
                    plan_row = find(templates, number, set_id, ANY_PORT)
                if plan_row < 0:
                    if version == IPFIX:
                        arrival["units"] = UNKNOWN_UNITS
                    if may_hold and stream["held_bytes"] < HOLD_BYTES_PER_STREAM:
                        cursor["resume"] = at
                        return NO_TEMPLATE
                    exporter["undecodable"] += 1
                    continue
            plan = plans[plan_row]
            most = (at - body) // int(plan["length"]) * int(plan["sides"])
            if plan["use"] == e.FLOW_RECORDS and cursor["rows"] + most > len(rows):
                cursor["resume"] = set_at
                return NO_ROOM
            has = int(plan["has"])
            rest = arrival, stream, exporter, rates, seen, rows, notices, cursor, live, trusted
            if has & (ALWAYS | SELDOM) == ALWAYS:
                # The same value, but the compiler now knows those bits, and drops their tests.
                _decode_set(data, body, at, plan, has & ~SELDOM | ALWAYS, *rest)
            else:
                _decode_set(data, body, at, plan, has, *rest)
            if cursor["notices"]:
                cursor["resume"] = at
                return NEW_RATES
    return DONE
