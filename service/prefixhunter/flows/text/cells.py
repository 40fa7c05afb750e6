"""Addresses, numbers and ISO times, read straight from the bytes that hold them."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy import uint64 as at  # an unsigned index spares Numba the test for a negative one
from numpy.typing import NDArray

from prefixhunter.flows.batch import V4_MAPPED
from prefixhunter.kernel import borrowing, inlined, kernel

Array = NDArray[Any]
_int: Any = np.int64  # `int` would leave a byte unsigned

ADDRESS, COUNT, NUMBER, TIME, WORD, PRESENCE = range(6)
MAX_CELL_BYTES = 256  # a longer cell is bad, and is read no further
_TABLE_SIZE = 2048  # of the words met in one call
_POWERS = 10.0 ** np.arange(19)
_HEX = np.array([int(chr(c), 16) if chr(c) in "0123456789abcdefABCDEF" else -1 for c in range(256)])
_DAYS_BEFORE = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])


@dataclass(slots=True)
class Cells:
    """Where the known fields of some rows lie in `text`."""

    text: Any
    """Bytes, or a buffer of them."""
    spans: Array
    """By slot and row, a start and a stop. They are equal for an empty cell."""
    seen: Array
    """Whether any row has each slot. The spans of the others are not set."""
    decimal_comma: bool = False

    def cell(self, slot: int, row: int) -> str:
        """The text of one cell, for a message."""
        start, stop = self.spans[slot, row].tolist() if self.seen[slot] else (0, 0)
        return str(self.text[start : min(stop, start + MAX_CELL_BYTES)], errors="replace").strip()


@lru_cache(maxsize=8)
def zone_table(name: str) -> Array:
    """Local times (row 0) from which each offset from UTC (row 1) applies, from 1970 to 2100."""
    zone = ZoneInfo(name)

    def offset(epoch: int) -> float:
        shift = datetime.fromtimestamp(epoch, zone).utcoffset()
        return shift.total_seconds() if shift else 0.0

    changes, week = [(-np.inf, offset(0))], 7 * 86400
    for high in range(week, 0 if name == "UTC" else 130 * 53 * week, week):
        before, low = changes[-1][1], high - week
        if (after := offset(high)) != before:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == before else (low, middle)
            changes.append((high + max(before, after), after))  # a repeated hour is the first
    return np.array(changes).T.copy()


@borrowing
def place_views(views: Array, starts: Array, spans: Array) -> None:
    """Where Arrow's string views point, in a text made of them and then of their buffers.

    A view is a length, then either 12 bytes of text, or a prefix, a buffer and an offset.
    """
    for row in range(len(views)):
        length, buffer, offset = views[at(row), 0], views[at(row), 2], views[at(row), 3]
        outside = starts[min(at(buffer), at(len(starts) - 1))] + offset
        spans[at(row), 0] = first = 16 * row + 4 + (outside - 16 * row - 4) * (length > 12)
        spans[at(row), 1] = first + length


@inlined
def _digit(data: Array, i: int, stop: int) -> Any:
    """The value of a character. Past the end there are dots, which are -2."""
    value = _int(data[at(min(i, stop - 1))]) - 48
    return value if i < stop else -2


@inlined
def _dotted(data: Array, i: int, stop: int) -> int:
    """An IPv4 address, or -1. No branch depends on the digits, which cannot be predicted."""
    dotted = 0
    bad: Any = False
    for _ in range(4):
        a, b, c = _digit(data, i, stop), _digit(data, i + 1, stop), _digit(data, i + 2, stop)
        two = _int(at(b) <= at(9))
        three = two & _int(at(c) <= at(9))
        octet = a + (-two & 9 * a + b)
        octet += -three & 9 * octet + c
        i += 2 + two + three
        bad |= (at(a) > at(9)) | (a < two) | (octet > 255) | (_digit(data, i - 1, stop) != -2)
        dotted = dotted << 8 | octet
    return -1 if bad | (i != stop + 1) else dotted


@inlined
def _address(data: Array, i: int, stop: int) -> tuple[bool, int, int]:
    """Whether the text is an address (RFC 4291 2.2, or dotted IPv4), and its two halves."""
    plain = _dotted(data, i, stop)
    if plain >= 0:
        return True, 0, V4_MAPPED | plain
    high = low = head_high = head_low = groups = 0
    gap = False
    bad: Any = data[at(i)] == 58 and (i + 1 == stop or data[at(i + 1)] != 58)
    while i < stop and not bad:
        first, group = i, 0
        while i < stop and _HEX[data[at(i)]] >= 0:
            group = group << 4 | _HEX[data[at(i)]]
            i += 1
        if i < stop and data[at(i)] == 46:
            i = first
            break
        if i > first:
            high, low, groups = high << 16 | (low >> 48) & 0xFFFF, low << 16 | group, groups + 1
        bad = i - first > 4 or (i < stop and (data[at(i)] != 58 or i + 1 == stop))
        i += 1
        if i < stop and data[at(i)] == 58:
            bad |= gap or (i + 1 < stop and data[at(i + 1)] == 58)
            for _ in range(8 - groups):
                high, low = high << 16 | (low >> 48) & 0xFFFF, low << 16
            gap, head_high, head_low, high, low = True, high, low, 0, 0
            i += 1
    if i < stop:
        dotted = _dotted(data, i, stop)
        bad |= dotted < 0
        high, low = high << 32 | (low >> 32) & 0xFFFFFFFF, low << 32 | dotted
        groups += 2
    return not bad and (groups < 8 if gap else groups == 8), high | head_high, low | head_low


@inlined
def _digits(data: Array, i: int, stop: int) -> tuple[int, int]:
    """The number that the digits from `i` make, and where they end."""
    value = 0
    while i < stop and at(_int(data[at(i)]) - 48) <= at(9):
        value = value * 10 + _int(data[at(i)]) - 48
        i += 1
    return value, i


@inlined
def _date(data: Array, year: int, i: int, stop: int) -> tuple[int, int]:
    """`-MM-DD HH:MM:SS` from `i`, as seconds since 1970, and where it ends; or -1."""
    packed = 0
    good: Any = 1970 <= year < 2100
    for k in range(i, i + 15, 3):
        tens, units = _int(data[at(k + 1)]) - 48, _int(data[at(k + 2)]) - 48
        good &= (at(tens) <= at(9)) & (at(units) <= at(9))
        packed = packed << 8 | tens * 10 + units
    month, day, hour = packed >> 32, packed >> 24 & 255, packed >> 16 & 255
    minute, second = packed >> 8 & 255, packed & 255
    mark, gap = data[at(i)], data[at(i + 6)]
    good &= ((mark == 45) | (mark == 47)) & (data[at(i + 3)] == mark) & ((gap == 84) | (gap == 32))
    good &= (data[at(i + 9)] == 58) & (data[at(i + 12)] == 58)
    if not (good & (month >= 1) & (month <= 12) & (hour < 24) & (minute < 60) & (second <= 60)):
        return -1, i
    leap = year % 4 == 0
    if not 1 <= day <= _DAYS_BEFORE[month] - _DAYS_BEFORE[month - 1] + (leap & (month == 2)):
        return -1, i
    days = (year - 1970) * 365 + (year - 1969) // 4 + _DAYS_BEFORE[month - 1] + day - 1
    return (days + (leap & (month > 2))) * 86400 + hour * 3600 + minute * 60 + second, i + 15


@inlined
def _number(data: Array, first: int, stop: int, syntax: int, point: int, zone: Array) -> float:
    """A plain decimal or, for TIME, an ISO date too. Negative for anything else."""
    whole, i = _digits(data, first, stop)
    if i == first or i - first > 19:
        return -1.0
    if i == stop:
        return float(whole)
    is_date = syntax == TIME and i - first == 4 and stop - i >= 15
    if is_date:
        whole, i = _date(data, whole, i, stop)
    value = float(whole)
    if i < stop and (data[at(i)] == 46 or data[at(i)] == point) and whole >= 0:
        fraction, after = _digits(data, i + 1, stop)
        places = after - i - 1
        if places > 18 or (places == 3 and syntax == COUNT):  # 1.000 may be a thousand
            return -1.0
        value, i = value + fraction / _POWERS[places], after
    if not is_date or whole < 0:
        return value if i == stop else -1.0
    if i == stop:
        change = zone.shape[1] - 1
        while zone[0, change] > value:
            change -= 8 if change > 8 and zone[0, change - 8] > value else 1
        return value - float(zone[1, change])
    sign, length = data[at(i)], stop - i
    if sign == 90 and length == 1:
        return value
    if (sign != 43 and sign != 45) or not (length == 5 or (length == 6 and data[at(i + 3)] == 58)):
        return -1.0
    hours, hours_end = _digits(data, i + 1, i + 3)
    minutes, minutes_end = _digits(data, stop - 2, stop)
    if hours_end != i + 3 or minutes_end != stop or hours > 23 or minutes > 59:
        return -1.0
    return value + (hours * 3600 + minutes * 60) * (1 if sign == 45 else -1)


@kernel
def read_cells(
    data: Array,
    spans: Array,
    seen: Array,
    formats: Array,
    steps: Array,
    point: int,
    zone: Array,
    values: Array,
    addresses: Array,
) -> tuple[Array, Array]:
    """Fill in `values` and `addresses`, by column and row, where they are still absent or 0.

    Returns the cells that it could not read: the distinct words (column, start, stop), and for
    each cell its place in `values`, flattened, and its word.
    """
    size, present, room = values.shape[1], 0, 0
    for row in range(size):
        present |= 1 << formats[row]
    for step in range(len(steps)):
        room += size * (seen[steps[step, 0]] & (present >> steps[step, 3]) & 1)
    words, uses = np.empty((room, 3), np.int64), np.empty((room, 2), np.int64)
    hashes, word_of = np.zeros(_TABLE_SIZE, np.int64), np.empty(_TABLE_SIZE, np.int64)
    word_count = use_count = 0
    for step in range(len(steps)):
        slot, column, syntax = at(steps[step, 0]), at(steps[step, 1]), steps[step, 2]
        format_ = steps[step, 3]
        if not (seen[slot] and present >> format_ & 1):
            continue
        for row in range(size):
            first, stop = _int(spans[slot, at(row), 0]), _int(spans[slot, at(row), 1])
            if first == stop or formats[at(row)] != format_ or abs(values[column, at(row)]) > 0:
                continue
            first, stop = max(first, 0), min(stop, first + MAX_CELL_BYTES + 1, len(data))
            while 0 < stop - first <= MAX_CELL_BYTES and data[at(first)] <= 32:
                first += 1
            while 0 < stop - first <= MAX_CELL_BYTES and data[at(stop - 1)] <= 32:
                stop -= 1
            if first >= stop:
                continue
            value = 1.0 if syntax == PRESENCE else -1.0
            if syntax == ADDRESS:
                good, high, low = _address(data, first, stop)
                if good:
                    addresses[column, at(row), 0], addresses[column, at(row), 1] = high, low
                    value = 1.0
            elif syntax <= TIME:
                value = _number(data, first, stop, syntax, point, zone)
            values[column, at(row)] = value
            if value >= 0:
                continue
            key = _int(column) + 1
            for k in range(first, stop):
                key = (key * 0x100000001B3) ^ _int(data[at(k)])  # FNV-1
            key = key * 0x2545F4914F6CDD1D + 1
            place = key >> 40 & _TABLE_SIZE - 1
            while hashes[place] != 0 and hashes[place] != key:
                place = place + 1 & _TABLE_SIZE - 1
            if hashes[place] == 0:
                word_of[place] = word_count
                hashes[place] = key if word_count < _TABLE_SIZE // 2 else 0
                words[word_count, 0], words[word_count, 1] = column, first
                words[word_count, 2] = stop
                word_count += 1
            uses[use_count, 0], uses[use_count, 1] = _int(column) * size + row, word_of[place]
            use_count += 1
    return words[:word_count], uses[:use_count]
