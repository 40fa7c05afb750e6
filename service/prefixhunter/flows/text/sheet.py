"""The one path from rows of any format to valid records."""

from collections.abc import Callable

import numpy as np
from numpy import uint64 as at

from prefixhunter.flows.batch import RECORD, FlowBatch, Parsed, Table
from prefixhunter.flows.plausible import is_implausible
from prefixhunter.flows.text.cells import COUNT, Array, Cells, read_cells, zone_table
from prefixhunter.flows.text.columns import COLUMNS, meaning
from prefixhunter.flows.text.vocabulary import Vocabulary
from prefixhunter.kernel import borrowing, inlined

MAX_ERRORS = 10

(
    SRC, DST, START, END, PACKETS, BYTES, SRC_PORT, DST_PORT, PROTO, FLAGS, RATE, FLOWS, EXPORTER,
    IN_IF, OUT_IF, FRAGMENT, DURATION, REVERSE_PACKETS, REVERSE_BYTES, TOTAL_PACKETS, TOTAL_BYTES,
    HEX_FLAGS, REVERSE_HEX_FLAGS, HISTORY, STATE, EVENT, MESSAGE,
) = range(27)  # fmt: skip

# A row's fault. 0 is none; BAD_CELL + a column is a value that the column cannot hold.
SKIPPED, WRAPPED, MALFORMED, TOO_DEEP, RAGGED = range(1, 6)
NO_ADDRESS, NO_COUNTER, BACKWARDS, IMPOSSIBLE, BAD_CELL = range(6, 11)
_CAUSES = {
    WRAPPED: "has a message that is not a flow record",
    MALFORMED: "is malformed or cut short",
    TOO_DEEP: "is nested too deeply",
    RAGGED: "does not have as many fields as the header",
    NO_ADDRESS: "has no src_addr or dst_addr (map other names under [input.columns])",
    NO_COUNTER: "has neither packets nor bytes (map other names under [input.columns])",
    BACKWARDS: "ends before it starts",
    IMPOSSIBLE: "implies an impossible rate or packet size",
}
_LIMITS = np.array([(column.most, column.syntax == COUNT) for column in COLUMNS])
_YEAR_2200 = 7.258e9


class Sheet:
    """Rows as numbers, a column for each of COLUMNS, on their way to becoming records."""

    __slots__ = ("_addresses", "_exporters", "_words", "_zone", "faults", "formats", "values")

    def __init__(self, formats: Array, faults: Array, words: Vocabulary, zone: str) -> None:
        self.formats, self.faults = formats, faults
        self._words, self._zone = words, zone
        self.values = np.empty((len(COLUMNS), len(formats)))
        self.values.fill(np.nan)
        self._addresses = np.empty((2, len(formats), 2), np.int64)
        self._exporters = {"": 0}

    def read(self, cells: Cells, steps: Array) -> None:
        """Take the values of some cells, by some of the vocabulary's steps."""
        text, comma = cells.text, cells.decimal_comma
        words, uses = read_cells(
            np.frombuffer(text, np.uint8), cells.spans, cells.seen, self.formats, steps,
            44 if comma else 46, zone_table(self._zone), self.values, self._addresses,
        )  # fmt: skip
        if len(words):
            meanings = []
            for column, start, stop in words.tolist():
                value = meaning(column, bytes(text[start:stop]), comma, self._zone)
                if isinstance(value, str):
                    value = self._exporters.setdefault(value, len(self._exporters))
                meanings.append(value)
            self.values.put(uses[:, 0], np.array(meanings, float).take(uses[:, 1]))

    def read_packed(self, column: int, halves: Array) -> None:
        """Take addresses that are already numbers. One that is all 0 is absent."""
        self._addresses[column] = halves
        self.values[column] = np.where(halves[:, 0] | halves[:, 1], 1.0, np.nan)

    def records(self) -> FlowBatch:
        """The records of the rows that are sound. The others are marked in `faults`."""
        rows = np.empty(2 * len(self.formats), RECORD)
        count = _assemble(
            self.values, self._addresses, self.formats, self._words.collectors, _LIMITS,
            self.faults, rows,
        )  # fmt: skip
        return FlowBatch(rows[:count], tuple(self._exporters))

    def report(
        self, batch: FlowBatch, place: Callable[[int], str], cell: Callable[[int, int], str]
    ) -> Parsed:
        """Add the causes of `faults`, given the place of a row and the text of a slot and row."""
        if not np.count_nonzero(self.faults):
            return Parsed(batch)
        rejected = np.flatnonzero(self.faults > SKIPPED)
        errors = [f"{place(row)}: {self._cause(row, cell)}" for row in rejected[:MAX_ERRORS]]
        return Parsed(batch, len(rejected), errors)

    def _cause(self, row: int, cell: Callable[[int, int], str]) -> str:
        if (fault := int(self.faults[row])) < BAD_CELL:
            return f"the record {_CAUSES[fault]}"
        steps, column = self._words.steps, fault - BAD_CELL
        slots = steps[(steps[:, 1] == column) & (steps[:, 3] == self.formats[row]), 0]
        slot = max(slots, key=lambda slot: cell(slot, row) not in ("", "0"))
        text = "".join(c if c.isprintable() else "?" for c in cell(slot, row)[:60])
        return f'{self._words.names[slot]} "{text}" is not {COLUMNS[column].expected}'


@inlined
def _or(value: float, default: float) -> float:
    return value if value > 0 else default


@inlined
def _seconds(time: float) -> float:
    """Epoch seconds, from seconds or from milli-, micro- or nanoseconds."""
    if time > 1e11:
        return time / (1e9 if time > 1e17 else 1e6 if time > 1e14 else 1e3)
    return time


@borrowing
def _assemble(
    values: Array,
    addresses: Array,
    formats: Array,
    collectors: Array,
    limits: Array,
    faults: Array,
    rows: Table,
) -> int:
    """Check each row, and write a record for each direction that it has. Returns how many."""
    size = len(formats)
    for row in range(size):
        i = at(row)
        if collectors[formats[i]] and faults[i] == 0:
            proto = values[PROTO, i]
            unaddressed = np.isnan(values[SRC, i]) and np.isnan(values[DST, i])
            if unaddressed or proto == 256 or values[EVENT, i] == 0:
                faults[i] = SKIPPED
            if proto == -1:
                proto = values[PROTO, i] = 255  # a name that only this collector knows
            if proto > 0 and proto != 6 and proto != 17 and proto != 33 and proto != 132:
                values[SRC_PORT, i] = values[DST_PORT, i] = 0  # ICMP's type, or ESP's SPI
    for column in range(len(values)):
        most, whole, any_bad = limits[column, 0], limits[column, 1] > 0, False
        for row in range(size):
            value = values[at(column), at(row)]
            any_bad |= (value < 0) | (value > most) | (whole & (value > np.floor(value)))
        for row in range(size if any_bad else 0):
            value = values[column, row]
            if faults[row] == 0 and (value < 0 or value > most or (whole and value % 1 > 0)):
                faults[row] = BAD_CELL + column

    count = 0
    for row in range(size):
        i = at(row)
        if faults[i]:
            continue
        collector = collectors[formats[i]]
        packets, octets = values[PACKETS, i], values[BYTES, i]
        back_packets = _or(values[REVERSE_PACKETS, i], 0.0)
        back_octets = _or(values[REVERSE_BYTES, i], 0.0)
        start, end = _seconds(values[START, i]), _seconds(values[END, i])
        proto, flags, back_flags = _or(values[PROTO, i], 0.0), int(_or(values[FLAGS, i], 0.0)), 0
        if collector:
            all_packets, all_octets = _or(values[TOTAL_PACKETS, i], 0.0), values[TOTAL_BYTES, i]
            if all_packets > 0 or all_octets > 0:
                octets = min(octets, all_octets) if octets >= 0 else all_octets
                back_octets = _or(all_octets - octets, 0.0)
                if not packets >= 0:  # Argus splits only the bytes: packets go in proportion
                    packets = all_packets
                    if back_octets > 0:
                        share = np.floor(all_packets * octets / all_octets + 0.5)
                        packets = min(max(min(share, packets - 1), min(octets, 1.0)), packets)
                back_packets = _or(all_packets - packets, 0.0)
            if proto == 6:
                both = int(_or(values[HISTORY, i], _or(values[STATE, i], 0.0)))
                flags |= both | int(_or(values[HEX_FLAGS, i], 0.0))
                back_flags = both >> 8 | int(_or(values[REVERSE_HEX_FLAGS, i], 0.0))
            start, end = _or(start, np.nan), _or(end, np.nan)
        duration = values[DURATION, i]
        if duration >= 0 and not start >= 0:
            start = end - duration
        elif (duration > 0 and not end > start) or (collector and not end >= start and start > 0):
            end = start + _or(duration, 0.0)

        has_src, has_dst = values[SRC, i] > 0, values[DST, i] > 0
        if not (has_src or has_dst):
            faults[i] = WRAPPED if values[MESSAGE, i] > 0 else NO_ADDRESS
        elif not (packets >= 0 or octets >= 0 or back_packets + back_octets > 0):
            faults[i] = SKIPPED if collector else NO_COUNTER
        elif proto > 255:
            faults[i] = BAD_CELL + PROTO
        elif start > _YEAR_2200 or end > _YEAR_2200:
            faults[i] = BAD_CELL + (START if start > _YEAR_2200 else END)
        elif end < start:
            faults[i] = BACKWARDS
        if faults[i]:
            continue

        packets, octets = _or(packets, 0.0), _or(octets, 0.0)
        answered, before = back_packets + back_octets > 0, count
        for back in range(0 if packets + octets > 0 or not collector else 1, 1 + answered):
            record, near, far = rows[at(count)], at(back), at(1 - back)
            has_near, has_far = values[near, i] > 0, values[far, i] > 0
            record["src_hi"] = addresses[near, i, 0] if has_near else 0
            record["src_lo"] = addresses[near, i, 1] if has_near else 0
            record["dst_hi"] = addresses[far, i, 0] if has_far else 0
            record["dst_lo"] = addresses[far, i, 1] if has_far else 0
            record["start"], record["end"] = start, end
            record["packets"] = int(back_packets if back else packets)
            record["bytes"] = int(back_octets if back else octets)
            record["sampling_rate"] = int(_or(values[RATE, i], 1.0))
            record["flows"] = int(_or(values[FLOWS, i], 1.0))
            record["in_if"] = int(_or(values[at(IN_IF + back), i], 0.0))
            record["out_if"] = int(_or(values[at(OUT_IF - back), i], 0.0))
            record["src_port"] = int(_or(values[at(SRC_PORT + back), i], 0.0))
            record["dst_port"] = int(_or(values[at(DST_PORT - back), i], 0.0))
            record["exporter"] = int(_or(values[EXPORTER, i], 0.0))
            record["proto"] = int(proto)
            record["tcp_flags"] = (back_flags if back else flags) & 255
            record["fragment"] = values[FRAGMENT, i] > 0
            record["trusted"] = False
            count += 1
            if is_implausible(record):
                faults[i], count = IMPOSSIBLE, before
                break
    return count
