"""Reads Parquet and Arrow."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from prefixhunter.flows.batch import Parsed, UnreadableInput
from prefixhunter.flows.text.cells import ADDRESS, WORD, Array, Cells
from prefixhunter.flows.text.settings import InputSettings
from prefixhunter.flows.text.sheet import Sheet
from prefixhunter.flows.text.vocabulary import Vocabulary, vocabulary_for

ARROW_STREAM = b"\xff\xff\xff\xff"
SLICE_ROWS = 1 << 14
_SEEN = np.ones(1, np.bool_)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_table(file: Any, head: bytes, settings: InputSettings) -> Iterator[Parsed]:
    """The records of a file that starts with `head`. Only an Arrow stream need not be seekable."""
    words, before = vocabulary_for(settings), 0
    try:
        for batch in _batches(file, head, words):
            batch.validate(full=True)
            format_ = words.recognise(batch.schema.names)
            for first in range(0, batch.num_rows, SLICE_ROWS):
                part = batch.slice(first, SLICE_ROWS)
                yield _convert(part, format_, before + first, words, settings.time_zone)
            before += batch.num_rows
    except (pa.ArrowException, OSError, UnicodeError) as error:
        kind = "Parquet" if head.startswith(b"PAR1") else "Arrow"
        raise UnreadableInput(f"the {kind} data cannot be read: {error}"[:300].strip()) from None


def _batches(file: Any, head: bytes, words: Vocabulary) -> Iterable[Any]:
    if head.startswith(b"PAR1"):
        from pyarrow.parquet import ParquetFile

        parquet = ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        names = parquet.schema_arrow.names
        words.recognise(names)
        known = [name for name, slot in zip(names, words.slots(names), strict=True) if slot >= 0]
        yield from parquet.iter_batches(4 * SLICE_ROWS, columns=known, use_threads=False)
    elif head.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pa.ipc.open_stream(file)


def _convert(batch: Any, format_: int, before: int, words: Vocabulary, zone: str) -> Parsed:
    size = batch.num_rows
    sheet = Sheet(np.full(size, format_, np.int32), np.zeros(size, np.int32), words, zone)
    columns = dict(zip(words.slots(batch.schema.names), batch.columns, strict=True))
    filled = set()
    for slot, column, syntax, _ in words.steps[words.steps[:, 3] == format_].tolist():
        if (array := columns.get(slot)) is None or array.null_count == size:
            continue
        if syntax == ADDRESS and array.type == pa.binary(16):
            packed = np.frombuffer(array.buffers()[1], np.uint8, 16 * size, 16 * array.offset)
            sheet.read_packed(column, packed, array.is_valid().to_numpy(False))
            continue
        numbers = None if syntax in (ADDRESS, WORD) else _numbers(array, zone)
        if numbers is None:
            sheet.read(_cells(array), np.array([[0, column, syntax, format_]], np.int32))
        elif column in filled:
            np.copyto(sheet.values[column], numbers, where=~(abs(sheet.values[column]) > 0))
        else:
            sheet.values[column] = numbers
        filled.add(column)

    def cell(slot: int, row: int) -> str:
        value = columns[slot][row].cast(pa.string()).as_py() if slot in columns else None
        return value or ""

    return sheet.report(sheet.records(), lambda row: f"row {before + row + 1}", cell)


def _numbers(array: Any, zone: str) -> Array | None:
    """A column's numbers, NaN for null; or None if it has to be read as text."""
    kind = array.type
    if pa.types.is_timestamp(kind) and (kind.tz or zone == "UTC"):
        whole, part = np.divmod(array.view(pa.int64()).to_numpy(False), _PER_SECOND[kind.unit])
        return np.asarray(whole + part / _PER_SECOND[kind.unit])
    if pa.types.is_boolean(kind):
        array = array.cast(pa.uint8())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return None
    return np.asarray(array.to_numpy(False))


def _cells(array: Any) -> Cells:
    """A column as text, in its own buffer where it has one."""
    strings = array.dictionary if pa.types.is_dictionary(array.type) else array
    strings = strings.cast(pa.string())
    _, offsets, text = strings.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
    spans = np.empty((len(strings), 2), np.int32)
    spans[:, 0], spans[:, 1] = offsets[:-1], offsets[1:]
    if strings.null_count:
        spans[strings.is_null().to_numpy(False)] = 0
    if pa.types.is_dictionary(array.type):
        spans = spans[array.indices.fill_null(0).to_numpy()]
        spans[array.is_null().to_numpy(False)] = 0
    return Cells(memoryview(text or b"").toreadonly(), spans[None], _SEEN)
