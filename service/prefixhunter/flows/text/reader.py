"""Reads JSON or delimited text, in pieces of any size."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import orjson

from prefixhunter.flows.batch import FlowBatch, InputTooLarge, Parsed, UnreadableInput
from prefixhunter.flows.text import sheet
from prefixhunter.flows.text.cells import Array, Cells
from prefixhunter.flows.text.delimited import Header, find_header, scan_lines
from prefixhunter.flows.text.objects import MAX_DEPTH, scan_objects
from prefixhunter.flows.text.settings import InputSettings
from prefixhunter.flows.text.vocabulary import vocabulary_for

CHUNK_ROWS = 2500  # their text, cells and sheet stay in the CPU's cache together
MAX_RECORD_BYTES = 1 << 20  # how long a stream waits for the end of a record
MAX_EXPORTERS = 1 << 16  # what the `exporter` column can number

_FIRST = re.compile(rb"\s*(\S)")
_NOT_A_ROW = re.compile(  # what nfdump adds to its output
    rb"(Summary|No matching flows|flows,bytes,packets,avg_bps.*|\d+(,\d+){5})\s*$", re.M
)
_DAY_NUMBERS = (36_526, 73_051)  # the years 2000 to 2099, as spreadsheets count days
_MAX_EXCUSED = 64  # rows of a chunk that are looked at for being such a line, or a header


class TextReader:
    """Give `read` the pieces of one text in order. It keeps back a record that is not yet whole."""

    def __init__(self, settings: InputSettings, unwrap: bool = True) -> None:
        self._settings, self._unwrap = settings, unwrap
        self._words = vocabulary_for(settings)
        self._parents = np.empty(MAX_DEPTH + 1, np.uint16)
        self._rest = b""
        self._started = self._is_array = self._after_return = self._dated = False
        self._header: Header | None = None
        self._lines, self._counted = 1, 0  # the line that holds an offset of the text
        self.rows = 0
        """How many rows were met, whether they were good or not."""
        self.too_deep = False
        """Whether any was rejected for its nesting."""

    def read(self, piece: bytes, final: bool) -> Iterator[Parsed]:
        """The records that `piece` completes. Raises UnreadableInput if there is no header."""
        text, position = self._rest + piece, 0
        final = final or len(self._rest) > MAX_RECORD_BYTES
        if not self._started:
            self._rest = text
            text = text.removeprefix(BOM_UTF8)
            if not (first := _FIRST.match(text)):
                self._rest = b"" if final else self._rest
                return
            self._is_array = first[1] == b"["
            if first[1] not in b"[{" and not _NOT_A_ROW.match(text):
                if not (found := find_header(text, final, self._words)):
                    return
                self._header, position = found
            self._started = True
        self._counted = 0
        capacity = min(CHUNK_ROWS, len(text) // 32 + 1)
        while position < len(text):
            cells, rows, position = self._scan(text, position, final, capacity)
            if rows.shape[1]:
                yield self._convert(cells, rows)
            if rows.shape[1] < capacity:
                break
        self._rest = text[position:]
        if not final:
            self._line(text, position)

    def _scan(self, text: bytes, start: int, final: bool, size: int) -> tuple[Cells, Array, int]:
        words, header, data = self._words, self._header, np.frombuffer(text, np.uint8)
        spans, seen = np.empty((len(words.names), size, 2), np.int32), np.zeros_like(words.wrappers)
        rows = np.empty((3, size), np.int32)  # format, fault, offset
        if header:
            rows[0], seen[header.slots[header.slots >= 0]] = header.format, True
            count, stop = scan_lines(
                data, start, final, header.delimiter, header.slots, spans, rows,
                sheet.MALFORMED, sheet.RAGGED,
            )  # fmt: skip
        else:
            count, stop = scan_objects(
                data, start, final, words.moves, words.slot_of_state, words.marks, words.wrappers,
                spans, seen, rows, self._parents, sheet.MALFORMED, sheet.TOO_DEEP,
            )  # fmt: skip
        decimal_comma = header is not None and header.delimiter == ord(";")
        return Cells(text, spans, seen, decimal_comma), rows[:, :count], stop

    def _convert(self, cells: Cells, rows: Array) -> Parsed:
        faults, before = rows[1], self.rows
        self.rows += len(faults)
        table = sheet.Sheet(rows[0], faults, self._words, self._settings.time_zone)
        table.read(cells, self._words.steps)
        batch = table.records()
        if self._header and not self._dated and len(batch):
            self._dated = True
            _refuse_day_numbers(batch)
        if not np.count_nonzero(faults):
            return Parsed(batch)

        def place(row: int) -> str:
            line = self._line(cells.text, int(rows[2, row]))
            counted = self._is_array or (line == 1 and before + row > 0)
            return f"record {before + row + 1}" if counted else f"line {line}"

        self.too_deep |= bool((faults == sheet.TOO_DEEP).any())
        for row in np.flatnonzero(faults > sheet.WRAPPED)[:_MAX_EXCUSED]:
            repeated = self._header and cells.text.startswith(self._header.line, rows[2, row])
            if repeated or (
                faults[row] < sheet.BAD_CELL and _NOT_A_ROW.match(cells.text, rows[2, row])
            ):
                faults[row] = sheet.SKIPPED
        inner = self._messages(cells, faults) if self._unwrap else []
        return join([table.report(batch, place, cells.cell), *inner])

    def _messages(self, cells: Cells, faults: Array) -> list[Parsed]:
        """Vector puts each line that it has not parsed in a string, `message`."""
        wrapped, text = np.flatnonzero(faults == sheet.WRAPPED), cells.text
        (slot,) = self._words.slots(["message"])
        starts, stops = cells.spans[slot, wrapped].T.tolist()
        lines = _unescaped([text[start:stop] for start, stop in zip(starts, stops, strict=True)])
        with suppress(ValueError):
            parts = list(TextReader(self._settings, unwrap=False).read(lines, True))
            faults[wrapped] = sheet.SKIPPED
            return [
                Parsed(part.batch, part.rejected, [f"among messages, {e}" for e in part.errors])
                for part in parts
            ]
        return []

    def _line(self, text: bytes, offset: int) -> int:
        """The line that holds `offset`, which never goes back."""
        start, self._counted = self._counted, offset
        if offset > start:
            self._lines += text.count(b"\n", start, offset)
            if text.find(b"\r", start, offset) >= 0:  # which ends a line alone, or with \n
                self._lines += text.count(b"\r", start, offset) - text.count(b"\r\n", start, offset)
            self._lines -= self._after_return and text.startswith(b"\n", start)
            self._after_return = text.startswith(b"\r", offset - 1)
        return self._lines


def _unescaped(strings: list[bytes]) -> bytes:
    """The insides of JSON strings, a line each. One with a bad escape stays as it is."""
    with suppress(orjson.JSONDecodeError):
        return str.encode(orjson.loads(b'"%b"' % rb"\n".join(strings)))
    return b"\n".join(_unescaped([each]) for each in strings) if strings[1:] else strings[0]


def _refuse_day_numbers(first: FlowBatch) -> None:
    """As epoch seconds, a spreadsheet's dates would put days of traffic into a few seconds."""
    for time in first.rows[0][["start", "end"]].item():
        if _DAY_NUMBERS[0] <= time < _DAY_NUMBERS[1]:
            raise UnreadableInput(
                f"the first time, {time:.5f}, looks like a spreadsheet's day number: format "
                "the column as YYYY-MM-DD HH:MM:SS, or use epoch seconds"
            )


def read_text(pieces: Iterable[bytes], settings: InputSettings) -> Iterator[Parsed]:
    """What each piece of a text adds to the records."""
    reader = TextReader(settings)
    for piece in pieces:
        if parts := list(reader.read(piece, final=False)):
            yield join(parts)
    yield from reader.read(b"", final=True)


def join(parts: Sequence[Parsed]) -> Parsed:
    """Several results as one, in order."""
    if len(parts) == 1:
        return parts[0]
    if len({name for part in parts for name in part.batch.exporters}) > MAX_EXPORTERS:
        raise InputTooLarge(f"the input names more than {MAX_EXPORTERS} exporters")
    return Parsed(
        FlowBatch.join([part.batch for part in parts]),
        sum(part.rejected for part in parts),
        [error for part in parts for error in part.errors][: sheet.MAX_ERRORS],
    )
