"""Templates, and the plan that each becomes: where a record keeps the fields that we read."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from prefixhunter.flows.batch import Table

# A slot is a thing that we want to know. The reverse direction's follows the forward one's.
SRC4, DST4, SRC6, DST6, SRC_PORT, DST_PORT, IN_IF, OUT_IF, PROTO, FRAGMENT, FLOWS = range(11)
PACKETS, REVERSE_PACKETS, BYTES, REVERSE_BYTES, FLAGS, REVERSE_FLAGS = range(11, 17)
START, END, DURATION, BOOT, EVENT, FRAME, FRAME_BYTES = range(17, 24)
RATE, TAKEN, PASSED, POPULATION, SAMPLER = range(24, 29)
SLOTS = 29

# What a plan has is a bit for each slot, and these.
VARIABLE_FIELDS, TWO_SIDES, TOTALS, FRAMES_ONLY, NO_FLOWS = range(SLOTS, SLOTS + 5)

# How a field is to be understood.
PLAIN, TOTAL, UPTIME, SECONDS, MILLISECONDS, MICROSECONDS, NTP, BEFORE_EXPORT, IP_ONLY = range(9)

REVERSE = 29305 << 16
"""RFC 5103's enterprise. An element's id is its enterprise, shifted, plus its number."""

SOURCES: dict[int, dict[int, int]] = {
    SRC4: {8: PLAIN, 44: PLAIN},
    DST4: {12: PLAIN, 45: PLAIN},
    SRC6: {27: PLAIN, 170: PLAIN},
    DST6: {28: PLAIN, 169: PLAIN},
    SRC_PORT: {7: PLAIN, 180: PLAIN, 182: PLAIN},
    DST_PORT: {11: PLAIN, 181: PLAIN, 183: PLAIN},
    IN_IF: {10: PLAIN, 252: PLAIN},
    OUT_IF: {14: PLAIN, 253: PLAIN},
    PROTO: {4: PLAIN},
    FRAGMENT: {88: PLAIN},
    FLOWS: {3: PLAIN},
    PACKETS: {2: PLAIN, 298: PLAIN, 24: PLAIN, 86: TOTAL},
    REVERSE_PACKETS: {REVERSE + 2: PLAIN, 299: PLAIN, REVERSE + 86: TOTAL},
    BYTES: {1: PLAIN, 231: PLAIN, 23: PLAIN, 352: PLAIN, 85: TOTAL},
    REVERSE_BYTES: {REVERSE + 1: PLAIN, 232: PLAIN, REVERSE + 85: TOTAL},
    FLAGS: {6: PLAIN},
    REVERSE_FLAGS: {REVERSE + 6: PLAIN},
    START: {152: MILLISECONDS, 154: NTP, 156: NTP, 158: BEFORE_EXPORT, 22: UPTIME, 150: SECONDS},
    END: {153: MILLISECONDS, 155: NTP, 157: NTP, 159: BEFORE_EXPORT, 21: UPTIME, 151: SECONDS}
    | {323: MILLISECONDS, 324: NTP, 325: NTP, 322: SECONDS},
    DURATION: {161: MILLISECONDS, 162: MICROSECONDS},
    BOOT: {160: PLAIN},
    EVENT: {233: PLAIN, 40005: PLAIN},
    FRAME: {315: PLAIN, 104: PLAIN, 313: IP_ONLY},
    FRAME_BYTES: {312: PLAIN},
    RATE: {34: PLAIN, 50: PLAIN},
    TAKEN: {305: PLAIN, 309: PLAIN},
    PASSED: {306: PLAIN},
    POPULATION: {310: PLAIN},
    SAMPLER: {48: PLAIN, 302: PLAIN},
}
"""For each slot, the IANA elements that can fill it, best first. Only one of them is read."""

ADDRESS_SIZES = {SRC4: 4, DST4: 4, SRC6: 16, DST6: 16}
VARIABLE = 0xFFFF
MAX_FIELDS = 512
MAX_VARIABLE_FIELDS = 127

UNUSABLE, FLOW_RECORDS, OPTIONS, IGNORED = range(4)

PLAN = np.dtype(
    [
        ("has", "i8"),
        ("use", "i4"),
        ("options", "i4"),
        ("length", "i4"),  # of a record; the least, if it has variable fields
        ("variables", "i4"),
        ("sides", "i4"),  # 2 for a biflow
        ("at", "i4", SLOTS),  # in the record; with variable fields, in the record in hand
        ("size", "i4", SLOTS),  # 0 when absent
        ("meaning", "u1", SLOTS),
        ("run", "u1", SLOTS),  # how many variable fields come before this one
        ("within", "i4", SLOTS),  # from the start of that run of fixed fields; -1 if variable
        ("runs", "u2", MAX_VARIABLE_FIELDS + 1),  # the length of each run
    ],
    align=True,
)


class Template(NamedTuple):
    options: bool
    fields: tuple[tuple[int, int], ...]
    """Each element's id and size. No fields is a withdrawal."""


NETFLOW5 = Template(
    False,
    (
        *((8, 4), (12, 4), (0, 4), (10, 2), (14, 2), (2, 4), (1, 4), (22, 4), (21, 4)),
        *((7, 2), (11, 2), (0, 1), (6, 1), (4, 1), (0, 9)),
    ),
)


def parse_templates(set_id: int, body: bytes) -> Iterator[tuple[int, Template]]:
    """The templates of a set, by id (RFC 3954, 5.2 and 6.1; RFC 7011, 3.4). Raises ValueError."""
    at, ipfix, options = 0, set_id >= 2, set_id % 2 == 1
    try:
        while len(body) - at >= 4 and body[at : at + 2] != b"\0\0":
            number, count = struct.unpack_from("!HH", body, at)
            at += 4
            scopes = 0
            if options and not ipfix:
                scopes = count // 4
                count = scopes + struct.unpack_from("!H", body, at)[0] // 4
            at += 2 if options and (count or not ipfix) else 0
            if count > MAX_FIELDS or (count and number < 256):
                raise ValueError(f"template {number} has {count} fields")
            fields = []
            for position in range(count):
                element, size = struct.unpack_from("!HH", body, at)
                at += 4
                if ipfix and element & 0x8000:
                    element = element & 0x7FFF | struct.unpack_from("!I", body, at)[0] << 16
                    at += 4
                if position < scopes:  # v9 numbers its scopes apart, and 2 is an interface
                    element = 10 if element == 2 else 0
                fields.append((element, size))
            yield number, Template(options, tuple(fields))
    except struct.error:
        raise ValueError("a template runs past its set") from None


def plan(template: Template) -> Table:
    """One row of PLAN. Its use is UNUSABLE if no record could follow the template."""
    result = np.zeros((), PLAN)
    places: dict[int, tuple[int, int, int]] = {}
    runs = [0]
    for element, size in template.fields:
        if size:
            places.setdefault(element, (len(runs) - 1, runs[-1], size))
        if size == VARIABLE:
            runs.append(0)
        else:
            runs[-1] += size
    length = sum(runs) + len(runs) - 1
    if not 0 < length < VARIABLE or len(runs) > MAX_VARIABLE_FIELDS + 1:
        return result
    result["length"], result["variables"], result["runs"][: len(runs)] = length, len(runs) - 1, runs

    sizes, meanings = result["size"], result["meaning"]
    for slot, sources in SOURCES.items():
        for element in filter(places.__contains__, sources):
            run, within, size = places[element]
            if slot == FRAME or (size == ADDRESS_SIZES[slot] if slot <= DST6 else size <= 8):
                result["at"][slot], result["run"][slot] = within, run
                result["within"][slot] = -1 if size == VARIABLE else within
                sizes[slot], meanings[slot] = size, sources[element]
                break
    counters = slice(PACKETS, REVERSE_BYTES + 1)
    totals = meanings[counters] == TOTAL
    if sizes[counters][~totals].any():  # beside a delta, a running total would need its own clock
        sizes[counters][totals] = meanings[counters][totals] = 0
    result["sides"] = 2 if sizes[REVERSE_PACKETS] or sizes[REVERSE_BYTES] else 1
    result["options"] = template.options
    counted = sizes[: DST6 + 1].any() and sizes[counters].any()
    if template.options:
        result["use"] = OPTIONS if sizes[[RATE, TAKEN, BOOT]].any() else IGNORED
    else:
        result["use"] = FLOW_RECORDS if counted or sizes[FRAME] else IGNORED
    traits = dict(enumerate(sizes)) | {
        VARIABLE_FIELDS: result["variables"],
        TWO_SIDES: result["sides"] == 2,
        TOTALS: TOTAL in meanings[[PACKETS, BYTES]],
        FRAMES_ONLY: sizes[FRAME] and not counted,
        NO_FLOWS: result["use"] != FLOW_RECORDS,
    }
    result["has"] = sum(1 << bit for bit, present in traits.items() if present)
    return result
