"""Finds the header and the cells of CSV, and of text with other delimiters."""

# ruff: noqa: SIM109 (Numba compiles `in` to a loop over a tuple)

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy import uint64 as at

from prefixhunter.flows.batch import UnreadableInput
from prefixhunter.flows.text.cells import Array
from prefixhunter.flows.text.formats import AWS_VPC_FIELDS
from prefixhunter.flows.text.vocabulary import Vocabulary
from prefixhunter.kernel import borrowing, inlined

MAX_TITLE_LINES = 50
MAX_HEADER_BYTES = 1 << 14
_MAX_QUOTED_LINES = 4096  # in bytes: past it, a line break in quotes means an unclosed quote
_DELIMITERS = ",;\t| "
_LINE = re.compile(rb"([^\r\n]{0,%d})(\r\n?|\n|\Z)" % MAX_HEADER_BYTES)
_AWS_VPC_ROW = re.compile(rb"2 \w+ eni-\w+( \S+){11}")
_JSON = re.compile(rb'\s*(\[\s*$|\[?\s*\{\s*("|$))')
_QUOTE, _HASH, _NEWLINE, _RETURN, _BANG, _QUESTION, _SLASH = b'"#\n\r!?/'


@dataclass(frozen=True)
class Header:
    """What a header line says of the rows below it."""

    line: bytes
    delimiter: int
    slots: Array
    """For each column, its slot or -1."""
    format: int


def find_header(text: bytes, final: bool, words: Vocabulary) -> tuple[Header | None, int] | None:
    """The header, below any titles, and where its rows start. None if more text is needed.

    There is no header if JSON turns up instead, after a stray line such as a collector's greeting.
    """
    position, problem, likeliest = 0, "", (-1, 0)
    for _ in range(MAX_TITLE_LINES):
        if not (line := _LINE.match(text, position)):
            break
        if _JSON.match(line[1]) and (line[2] or final or b'"' in line[1]):
            return None, 0
        if not line[2] and not final:
            return None
        if _AWS_VPC_ROW.fullmatch(line[1]):  # CloudWatch delivers these with no header
            found, likeness = _read_header(AWS_VPC_FIELDS.encode(), words)
        else:
            found, likeness = _read_header(line[1], words)
            position = line.end()
        if isinstance(found, Header):
            return found, position
        if likeness > likeliest and line[1].strip():
            problem, likeliest = found, likeness
        if not line[2]:
            break
    if b"\0" in text[:MAX_HEADER_BYTES]:
        raise UnreadableInput("this is not UTF-8 text, Parquet or Arrow: save it as CSV in UTF-8")
    raise UnreadableInput(problem or "found no header row, and no JSON")


@lru_cache(maxsize=256)
def _read_header(line: bytes, words: Vocabulary) -> tuple[Header | str, tuple[int, int]]:
    """The line as a header or why it is not one, and how many names it has: known, and all."""
    text = line.decode(errors="replace").removeprefix("#fields\t").removeprefix("#")
    likeness, delimiter, names = (0, 0), ",", [text]
    for tried in _DELIMITERS:
        with suppress(csv.Error):
            split = next(csv.reader([text], delimiter=tried, skipinitialspace=True))
            if (score := (sum(slot >= 0 for slot in words.slots(split)), len(split))) > likeness:
                likeness, delimiter, names = score, tried, split
    while names and not names[-1].strip():
        names.pop()
    try:
        format_ = words.recognise(names)
    except UnreadableInput as error:
        return str(error), likeness
    return Header(line, ord(delimiter), np.array(words.slots(names), np.int32), format_), likeness


@inlined
def _is_error_cell(data: Array, i: int) -> bool:
    """Whether a `#` starts a spreadsheet's #N/A, #REF! or #DIV/0!, which is not a comment."""
    for k in range(i + 1, min(i + 8, len(data))):
        c = data[at(k)]
        if c == _BANG or c == _QUESTION or (c == _SLASH and k == i + 2):
            return k > i + 1
        if not 47 <= c <= 90:  # the slash, digits and capitals
            break
    return False


@borrowing
def scan_lines(
    data: Array,
    i: int,
    final: bool,
    delimiter: int,
    slots: Array,
    spans: Array,
    rows: Array,
    malformed: int,
    ragged: int,
) -> tuple[int, int]:
    """Note the cells of lines from `i` on, and in `rows` each one's fault and offset.

    Stops when `rows` is full or, unless `final`, before a line that is not yet whole. Returns
    the number of rows and where to go on. Comments and rows of empty cells are passed over.
    """
    size, count = len(data), 0
    while count < rows.shape[1] and i < size:
        begin, column, fault, filled = i, 0, 0, False
        comment = data[at(i)] == _HASH and not _is_error_cell(data, i)
        while not comment:
            while i < size and data[at(i)] == 32:
                i += 1
            first = stop = i
            if i < size and data[at(i)] == _QUOTE:
                first = stop = i + 1
                limit = size
                while stop < limit:
                    if data[at(stop)] == _QUOTE:
                        if stop + 1 == size or data[at(stop + 1)] != _QUOTE:
                            break
                        stop += 1
                    elif data[at(stop)] == _NEWLINE:
                        limit = min(size, first + _MAX_QUOTED_LINES)
                    stop += 1
                if stop >= size and not final:
                    return count, begin
                i = stop + 1
                while i < size and data[at(i)] == 32 and delimiter != 32:
                    i += 1
                c = data[at(i)] if i < size else _NEWLINE
                if stop >= limit or (c != delimiter and c != _NEWLINE and c != _RETURN):
                    i, fault, filled = first, malformed, True
                    break
            else:
                while i < size:
                    c = data[at(i)]
                    if c == delimiter or c == _NEWLINE or c == _RETURN:
                        break
                    i += 1
                stop = i
            filled |= stop > first
            if column >= len(slots):
                fault = ragged if stop > first else fault
            elif slots[at(column)] >= 0:
                slot = at(slots[at(column)])
                spans[slot, at(count), 0], spans[slot, at(count), 1] = first, stop
            column += 1
            if i == size or data[at(i)] != delimiter:
                break
            i += 1
        while i < size and data[at(i)] != _NEWLINE and data[at(i)] != _RETURN:
            i += 1
        if i == size and not final:
            return count, begin
        while i < size and (data[at(i)] == _NEWLINE or data[at(i)] == _RETURN):
            i += 1
        if filled:
            for missing in range(column, len(slots)):
                fault = fault or ragged
                if slots[missing] >= 0:
                    spans[slots[missing], count, 0] = spans[slots[missing], count, 1] = 0
            rows[1, count], rows[2, count] = fault, begin
            count += 1
    return count, i
