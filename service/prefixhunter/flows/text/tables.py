"""Reads Parquet and Arrow."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from prefixhunter.flows.batch import InputTooLarge, Parsed, UnreadableInput
from prefixhunter.flows.text import bombs
from prefixhunter.flows.text.cells import ADDRESS, PRESENCE, WORD, Array, Cells, place_views
from prefixhunter.flows.text.settings import InputSettings
from prefixhunter.flows.text.sheet import Sheet
from prefixhunter.flows.text.vocabulary import Vocabulary, vocabulary_for

PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
SLICE_ROWS = 1 << 14
_SEEN = np.ones(1, np.bool_)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_OFFSETS = {pa.string(): "i4", pa.binary(): "i4", pa.large_string(): "i8", pa.large_binary(): "i8"}
_VIEWS = (pa.string_view(), pa.binary_view())

Plan = tuple[int, list[tuple[str, int, int, int]]]
"""A format, and each thing to read: the field's name and slot, its column and its syntax."""


def read_table(file: Any, head: bytes, settings: InputSettings) -> Iterator[Parsed]:
    """The records of a file that starts with `head`. Only an Arrow stream need not be seekable."""
    with _damage_reported(head):
        if head.startswith(PARQUET):
            yield from _read(*_parquet(file, 4 * SLICE_ROWS, [], settings), settings)
        else:
            yield from _read(*_arrow(file, head), settings)


def parse_table(data: bytes, settings: InputSettings) -> list[Parsed]:
    """The records of a body, unless it would unpack to more than the limits allow."""
    with _damage_reported(data):
        if data.startswith(PARQUET):
            size = bombs.parquet_size(data)
            settings.check(rows=size.rows, size=size.page_bytes)
            room = settings.max_decompressed_bytes // 4 // (size.delta_row_bytes or 1)
            rows, coded = max(1, min(size.rows, room)), sorted(size.dictionary_columns)
            schema, batches = _parquet(pa.BufferReader(data), rows, coded, settings)
        else:
            settings.check(size=bombs.arrow_size(data, data.startswith(ARROW_FILE)))
            schema, batches = _arrow(pa.BufferReader(data), data)
        return list(_read(schema, _limited(batches, settings), settings))


@contextmanager
def _damage_reported(head: bytes) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        kind = "Parquet" if head.startswith(PARQUET) else "Arrow"
        cause = "".join(c for c in str(error)[:200] if c.isprintable())
        raise UnreadableInput(f"the {kind} data is damaged or cut short: {cause}") from None


def _limited(batches: Iterable[Any], settings: InputSettings) -> Iterator[Any]:
    rows = size = 0
    for number, batch in enumerate(batches):
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        settings.check(rows=rows, size=size)
        if number > bombs.MAX_PARTS:
            raise InputTooLarge(f"over {bombs.MAX_PARTS} batches: send fewer rows")
        yield batch


def _arrow(file: Any, head: bytes) -> tuple[Any, Any]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if head.startswith(ARROW_FILE):
        reader = pa.ipc.open_file(file, options=options)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    reader = pa.ipc.open_stream(file, options=options)
    return reader.schema, reader


def _parquet(file: Any, rows: int, coded: list[int], settings: InputSettings) -> tuple[Any, Any]:
    """The schema, and batches of the columns that are used. `coded` ones stay in dictionaries."""
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
    if coded := [column for column in coded if column < parquet.metadata.num_columns]:
        parquet = ParquetFile(file, metadata=parquet.metadata, read_dictionary=coded)
    schema = parquet.schema_arrow
    names = list({step[0]: None for step in _plan(schema, vocabulary_for(settings))[1]})
    return schema, parquet.iter_batches(rows, columns=names, use_threads=False)


def _plan(schema: Any, words: Vocabulary) -> Plan:
    plan = _plan_by_names(tuple(schema.names), words)
    for name, *_ in plan[1]:
        kind = schema.field(name).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        too_wide = pa.types.is_fixed_size_binary(kind) and kind.byte_width > 64
        if kind.num_fields or too_wide or isinstance(kind, pa.BaseExtensionType):
            raise UnreadableInput(f"column {name} must hold plain text or numbers")
    return plan


@lru_cache(maxsize=16)
def _plan_by_names(names: tuple[str, ...], words: Vocabulary) -> Plan:
    format_, named = words.recognise(names), dict(zip(words.slots(names), names, strict=True))
    return format_, [
        (named[slot], slot, column, syntax)
        for slot, column, syntax, owner in words.steps.tolist()
        if owner == format_ and slot in named and syntax != PRESENCE
    ]


def _read(schema: Any, batches: Iterable[Any], settings: InputSettings) -> Iterator[Parsed]:
    words, zone, before = vocabulary_for(settings), settings.time_zone, 0
    format_, steps = _plan(schema, words)
    for batch in batches:
        batch.validate()  # sizes only: the kernel keeps every offset inside its buffer
        if batch.num_rows:
            sources = {s: _source(batch[name], syntax, zone) for name, s, _, syntax in steps}
            for first in range(0, batch.num_rows, SLICE_ROWS):
                rows = slice(first, min(first + SLICE_ROWS, batch.num_rows))
                yield _convert(sources, rows, before, (format_, steps), words, zone)
        before += batch.num_rows


def _convert(
    sources: dict[int, Cells | Array],
    rows: slice,
    before: int,
    plan: Plan,
    words: Vocabulary,
    zone: str,
) -> Parsed:
    size, (format_, steps) = rows.stop - rows.start, plan
    sheet = Sheet(np.full(size, format_, np.int32), np.zeros(size, np.int32), words, zone)
    filled = set()
    for _, slot, column, syntax in steps:
        if isinstance(source := sources[slot], Cells):
            step = np.array([[0, column, syntax, format_]], np.int32)
            sheet.read(replace(source, spans=source.spans[:, rows]), step)
        elif syntax == ADDRESS:
            sheet.read_packed(column, source[rows])
        elif column in filled:
            np.copyto(sheet.values[column], source[rows], where=~(abs(sheet.values[column]) > 0))
        else:
            sheet.values[column] = source[rows]
        filled.add(column)

    def cell(slot: int, row: int) -> str:
        if isinstance(source := sources.get(slot), Cells):
            return source.cell(0, rows.start + row)
        return "" if source is None else str(source[rows.start + row])

    first = before + rows.start + 1
    return sheet.report(sheet.records(), lambda row: f"row {first + row}", cell)


def _source(array: Any, syntax: int, zone: str) -> Cells | Array:
    """A column as numbers (NaN for null), as the two halves of addresses, or else as text."""
    kind = array.type
    if syntax == ADDRESS and kind == pa.binary(16):
        halves = np.frombuffer(array.buffers()[1], ">i8", 2 * len(array), 16 * array.offset)
        return np.asarray(halves.reshape(-1, 2) * array.is_valid().to_numpy(False)[:, None])
    if syntax in (ADDRESS, WORD):
        return _cells(array)
    if pa.types.is_timestamp(kind) and (kind.tz or zone == "UTC"):
        ticks = array.view(pa.int64()).fill_null(0).to_numpy()
        whole, part = np.divmod(ticks, unit := _PER_SECOND[kind.unit])
        return np.where(array.is_valid().to_numpy(False), whole + part / unit, np.nan)
    if pa.types.is_boolean(kind):
        return np.asarray(array.cast(pa.uint8()).to_numpy(False))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return np.asarray(array.to_numpy(False))
    return _cells(array)


def _cells(array: Any) -> Cells:
    """Strings are never copied one by one: many rows may share a long one."""
    is_coded = pa.types.is_dictionary(array.type)
    strings = array.dictionary if is_coded else array
    if strings.type not in _OFFSETS and strings.type not in _VIEWS:
        strings.validate(full=True)
        strings = strings.cast(pa.string())
    size, (_, index, *texts) = len(strings), strings.buffers()
    spans = np.zeros((max(size, 1), 2), np.int32)
    text: Any = b""
    if size and strings.type in _VIEWS:
        views = np.frombuffer(index, np.int32, 4 * size, 16 * strings.offset).reshape(-1, 4)
        text = b"".join([views.data, *(part or b"" for part in texts)])
        starts = accumulate((len(part or b"") for part in texts), initial=views.nbytes)
        place_views(views, np.array([*starts]), spans)
    elif size:
        offsets = np.frombuffer(index, _OFFSETS[strings.type], strings.offset + size + 1)
        spans[:, 0], spans[:, 1] = offsets[-size - 1 : -1], offsets[-size:]
        text = memoryview(texts[0] or b"").toreadonly()
    if len(text) >= 1 << 31:
        raise InputTooLarge("a column of one Arrow batch is over 2 GiB: write smaller batches")
    if strings.null_count:
        spans[strings.is_null().to_numpy(False)] = 0
    if is_coded:
        codes = array.indices.fill_null(0).to_numpy().astype(np.int64)
        if not 0 <= codes.min() <= codes.max() < len(spans):
            raise pa.ArrowInvalid("a row refers to a string that its dictionary does not have")
        spans = spans.take(codes, axis=0)
        spans[array.indices.is_null().to_numpy(False)] = 0
    return Cells(text, spans[None], _SEEN)
