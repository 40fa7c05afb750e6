"""The columns of a sheet: how each is written, and what it may hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import isfinite, nan
from zoneinfo import ZoneInfo

from prefixhunter.flows.text import words
from prefixhunter.flows.text.cells import (
    ADDRESS,
    COUNT,
    MAX_CELL_BYTES,
    NUMBER,
    PRESENCE,
    TIME,
    WORD,
)

BAD = -1.0
"""The value of a cell that cannot be read. An absent cell is NaN."""


@dataclass(frozen=True)
class Column:
    """Every value is a number from 0 to `most`; an address is 1, with its bits held apart."""

    name: str
    syntax: int
    most: float
    expected: str
    """Ends the sentence `name "value" is not ...`."""
    word: Callable[[str], float] | None = None


def _count(name: str, bits: int) -> Column:
    most = 2**bits - 1
    return Column(name, COUNT, most, f"a whole number from 0 to {most}, written without marks")


_TIME = "a time that can be read in one way: use epoch seconds or 2026-01-31T23:59:00Z"
_YEAR_2200_NS = 7.258e18

COLUMNS = (  # in the order that sheet.py unpacks
    Column("src_addr", ADDRESS, 1, "an address"),
    Column("dst_addr", ADDRESS, 1, "an address"),
    Column("start", TIME, _YEAR_2200_NS, _TIME),
    Column("end", TIME, _YEAR_2200_NS, _TIME),
    _count("packets", 53),  # a float holds no more exactly
    _count("bytes", 53),
    _count("src_port", 16),
    _count("dst_port", 16),
    Column("proto", COUNT, words.NOT_IP, "a protocol's number or name", words.protocol),
    Column("tcp_flags", COUNT, 0xFFFF, "TCP flags, as a number or as letters", words.flags),
    _count("sampling_rate", 32),
    _count("flows", 32),
    Column("exporter", WORD, 0xFFFF, f"up to {words.MAX_EXPORTER_LENGTH} printable characters"),
    _count("in_if", 32),
    _count("out_if", 32),
    Column("fragment", COUNT, 0xFFFF, "true or false", words.truth),
    Column("duration", NUMBER, 1e9, "a number of seconds"),
    _count("reverse_packets", 53),
    _count("reverse_bytes", 53),
    _count("total_packets", 53),
    _count("total_bytes", 53),
    Column("hex_flags", WORD, 0xFF, "TCP flags in hex", words.hex_flags),
    Column("reverse_hex_flags", WORD, 0xFF, "TCP flags in hex", words.hex_flags),
    Column("history", WORD, 0xFFFF, "a Zeek history", words.history),
    Column("state", WORD, 0xFFFF, "an Argus state", words.state),
    Column("event", WORD, 1, "a kind of event", words.event),
    Column("message", PRESENCE, 1, "text"),
)
INDEX = {column.name: index for index, column in enumerate(COLUMNS)}


@lru_cache(maxsize=1 << 14)
def meaning(index: int, cell: bytes, decimal_comma: bool, zone: str) -> float | str:
    """The value of a cell that the kernel left alone; for `exporter`, its name."""
    column, text = COLUMNS[index], cell.decode(errors="replace").strip()
    if len(cell) > MAX_CELL_BYTES:
        return BAD
    if text.lower() in words.ABSENT:
        return nan
    try:
        if column.name == "exporter":
            return words.exporter(text)
        if column.word:
            return column.word(text)
        if column.syntax == TIME:
            return words.time(text, decimal_comma, ZoneInfo(zone))
        if column.syntax == ADDRESS:
            return BAD
        value = (words.count if column.syntax == COUNT else words.number)(text, decimal_comma)
    except (ValueError, OverflowError):
        return BAD
    return value if isfinite(value) else BAD
