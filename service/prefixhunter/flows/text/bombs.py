"""What a Parquet or Arrow body would unpack to, read from its headers before any of it is.

pyarrow allocates whatever a page or a buffer declares, and has no setting to bound that.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from prefixhunter.flows.batch import InputTooLarge, UnreadableInput
from prefixhunter.flows.text.objects import MAX_DEPTH

MAX_PARTS = 10_000  # Arrow messages, or Parquet pages
MAX_SCHEMA_FIELDS = 1000
_MAX_HEADER_VALUES = 300_000  # in all of a Parquet body's headers: about 0.3 s of reading
_DELTA_BYTE_ARRAY = 7


@dataclass
class ParquetSize:
    """Strings that refer to a dictionary or to each other unpack to more than their pages."""

    rows: int = 0
    page_bytes: int = 0
    dictionary_columns: set[int] = field(default_factory=set)
    delta_row_bytes: int = 0
    """The most that the prefix-coded strings of one row can come to."""


def parquet_size(data: bytes) -> ParquetSize:
    """Field numbers are those of parquet.thrift. Pages are what count: the footer may lie."""
    size, thrift, pages = ParquetSize(), _Thrift(data), 0
    longest: dict[int, int] = {}
    with _damage_reported("Parquet"):
        footer = thrift.struct_at(len(data) - 8 - struct.unpack("<I", data[-8:-4])[0])
        if len(footer[2]) > MAX_SCHEMA_FIELDS:
            raise InputTooLarge(f"the schema has over {MAX_SCHEMA_FIELDS} fields")
        for group in footer[4]:
            size.rows += abs(group[3])
            for column, chunk in enumerate(group[1]):
                data_at, dictionary_at = chunk[3][9], chunk[3].get(11, 0)
                position = dictionary_at if 0 < dictionary_at < data_at or not data_at else data_at
                stop = position + chunk[3][7]
                while position < stop:
                    page = thrift.struct_at(position)
                    position = thrift.position + abs(page[3])
                    size.page_bytes += abs(page[2])
                    if 7 in page:
                        size.page_bytes += 16 * abs(page[7][1])
                        size.dictionary_columns.add(column)
                    if _DELTA_BYTE_ARRAY in (page.get(5, {}).get(2), page.get(8, {}).get(4)):
                        longest[column] = max(longest.get(column, 0), page[2])
                    if (pages := pages + 1) > MAX_PARTS:
                        raise InputTooLarge(f"over {MAX_PARTS} Parquet pages: send fewer")
    size.dictionary_columns -= longest.keys()
    size.delta_row_bytes = sum(longest.values())
    return size


def arrow_size(data: bytes, is_file: bool) -> int:
    """The bytes that the compressed buffers declare. Fields are as in Message.fbs."""
    total = buffers = 0
    with _damage_reported("Arrow"):
        messages = _indexed(data) if is_file else pa.ipc.MessageReader.open_stream(data)
        for number, message in enumerate(messages):
            if number > MAX_PARTS:
                raise InputTooLarge(f"over {MAX_PARTS} Arrow batches: send fewer")
            if message.type not in ("record batch", "dictionary"):
                continue
            header = message.metadata.to_pybytes()
            root = struct.unpack_from("<I", header)[0]
            batch = _child(header, root, 2)
            if message.type == "dictionary":
                batch = _child(header, batch, 1)
            if not (_child(header, batch, 3) or _child(header, root, 4)):  # 4: before Arrow 1.0
                continue
            body = message.body
            for offset, length in _structs(header, _child(header, batch, 2), "<qq"):
                if (buffers := buffers + 1) > _MAX_HEADER_VALUES:
                    raise InputTooLarge("too many Arrow buffers: send fewer columns or batches")
                total += max(0, struct.unpack_from("<q", body, offset)[0]) if length else 0
    return total


def _indexed(data: bytes) -> Iterator[Any]:
    """The dictionaries and batches that the footer of an Arrow file lists (File.fbs)."""
    footer = data[-10 - struct.unpack("<i", data[-10:-6])[0] : -10]
    root = struct.unpack_from("<I", footer)[0]
    for number in (2, 3):
        for offset, _, _ in _structs(footer, _child(footer, root, number), "<qqq"):
            yield pa.ipc.read_message(pa.py_buffer(data)[offset:])


def _structs(flatbuffer: bytes, vector: int, layout: str) -> Iterator[tuple[int, ...]]:
    size = vector and struct.unpack_from("<I", flatbuffer, vector)[0] * struct.calcsize(layout)
    return struct.iter_unpack(layout, flatbuffer[vector + 4 : vector + 4 + size])


def _child(flatbuffer: bytes, table: int, number: int) -> int:
    """Where the table or vector in a field of a FlatBuffers table is; 0 if it is absent."""
    layout = table - struct.unpack_from("<i", flatbuffer, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", flatbuffer, layout)[0]:
        return 0
    offset = struct.unpack_from("<H", flatbuffer, layout + 4 + 2 * number)[0]
    return int(offset and table + offset + struct.unpack_from("<I", flatbuffer, table + offset)[0])


@contextmanager
def _damage_reported(kind: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, OverflowError, EOFError, struct.error):
        raise UnreadableInput(f"the {kind} data is damaged or cut short") from None


class _Thrift:
    """Reads Thrift's compact protocol: structs as dicts by field number, and only whole numbers."""

    def __init__(self, data: bytes) -> None:
        self._data, self._values, self.position = data, 0, 0

    def struct_at(self, position: int) -> Any:
        if position < 0:
            raise IndexError(position)
        self.position = position
        return self._value(12, 0)

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise OverflowError

    def _value(self, kind: int, depth: int) -> Any:
        self._values += 1
        if self._values > _MAX_HEADER_VALUES or depth > MAX_DEPTH:
            raise InputTooLarge("the Parquet headers are too long or nested too deeply")
        if kind in (4, 5, 6):
            zigzag = self._varint()
            return zigzag >> 1 ^ -(zigzag & 1)
        if kind == 12:
            fields, number = {}, 0
            while tag := self._byte():
                number = number + (tag >> 4) if tag >> 4 else self._value(4, depth)
                if number in fields:
                    raise KeyError(number)
                fields[number] = self._value(tag & 15, depth + 1)
            return fields
        if kind in (9, 10):
            tag = self._byte()
            count = self._varint() if tag >> 4 == 15 else tag >> 4
            return [self._value(max(tag & 15, 3), depth + 1) for _ in range(count)]
        skipped = self._varint() if kind == 8 else {1: 0, 2: 0, 3: 1, 7: 8}[kind]
        self.position += skipped
        return None
