from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prefixhunter.flows.batch import InputTooLarge, UnreadableInput
from prefixhunter.flows.text.packed import to_arrow
from tests.flows.text.reading import FLOWS, dicts, parse, read

MIB = 1 << 20


def arrow(columns, new=pa.ipc.new_stream, **options):
    table, file = pa.table(columns), pa.BufferOutputStream()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return file.getvalue().to_pybytes()


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := pa.BufferOutputStream(), **options)
    return file.getvalue().to_pybytes()


@pytest.mark.parametrize("write", [arrow, parquet])
@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
)
def test_every_kind_of_string_with_nulls_and_beyond_one_slice(write, kind):
    texts = ["10.0.0.1", None, "2001:db8:1:2::3", "198.51.100.200"] * 5000
    columns = {"src_addr": pa.array(texts, kind), "dst_addr": ["::1"] * 20000, "bytes": [9] * 20000}
    assert [row["src_addr"] for row in read(write(columns), "src_addr")] == texts


def test_typed_columns():
    noon = datetime(2023, 7, 1, 12, 0, 0, 250000)  # noqa: DTZ001
    columns = {
        "dst_addr": ["10.0.0.1"] * 2,
        "start": pa.array([noon, None], pa.timestamp("us")),
        "end": pa.array([noon, None], pa.timestamp("ns", "UTC")),
        "bytes": [Decimal("60.00"), Decimal(61)],
        "packets": pa.array([1, None], pa.uint64()),
        "proto": ["udp", "6"],
        "fragment": [True, None],
        "unrelated": [[1], [2]],
    }
    first, second = read(arrow(columns), *list(columns)[1:-1], time_zone="Europe/Prague")
    assert list(first.values()) == [1688205600.25, 1688212800.25, 60, 1, 17, True]
    assert list(second.values()) == [None, None, 61, 0, 6, False]


def test_a_bad_number_or_type_is_named():
    parsed = parse(arrow({"dst_addr": ["10.0.0.1"] * 2, "bytes": [60, -4]}))
    assert parsed.errors[0].startswith('row 2: bytes "-4" is not a whole number')
    with pytest.raises(UnreadableInput, match="column bytes must hold plain"):
        parse(parquet({"dst_addr": ["10.0.0.1"], "bytes": [[60]]}))


def test_packed_records_come_back_the_same():
    flows = [FLOWS[0] | {"exporter": "edge"}, FLOWS[1], {"src_addr": "10.0.0.1", "packets": 1}]
    batch = parse(str(flows).replace("'", '"')).batch
    assert read(to_arrow(batch)) == dicts(batch)


def test_offsets_that_point_outside_their_buffer_are_not_followed():
    body = arrow({"dst_addr": ["10.0.0.1"] * 4, "bytes": [60] * 4})
    sound, wild = (np.array([0, 8, middle, 24, 32], "i4").tobytes() for middle in (16, 2**31 - 1))
    parsed = parse(body.replace(sound, wild))
    assert (len(parsed.batch), parsed.rejected) == (2, 2)


@pytest.mark.parametrize(
    "write",
    [
        lambda columns: arrow(columns, compression="zstd"),
        lambda columns: arrow(columns, pa.ipc.new_file, compression="lz4"),
        lambda columns: parquet(columns, compression="zstd", write_statistics=False),
    ],
)
@pytest.mark.parametrize("coded", [False, True])
def test_a_bomb_is_refused_before_pyarrow_allocates(write, coded):
    texts = pa.array(["1" * 4 * MIB])
    body = write({"dst_addr": texts.dictionary_encode() if coded else texts, "bytes": [1]})
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pool := pa.proxy_memory_pool(usual))
    try:
        with pytest.raises(InputTooLarge, match="once decompressed"):
            parse(body, max_decompressed_bytes=MIB)
    finally:
        pa.set_memory_pool(usual)
    assert pool.max_memory() < MIB


@pytest.mark.parametrize("write", [arrow, lambda columns: parquet(columns, store_schema=False)])
def test_a_long_string_that_many_rows_share_is_not_expanded(write):
    texts = pa.DictionaryArray.from_arrays(np.arange(50_000) // 49_999, ["x" * MIB, "10.0.0.1"])
    parsed = parse(write({"dst_addr": texts, "bytes": np.ones(50_000)}))
    assert (len(parsed.batch), parsed.rejected) == (1, 49_999)


def test_prefix_coded_strings_are_read_and_bounded():
    options = {"use_dictionary": False, "column_encoding": {"dst_addr": "DELTA_BYTE_ARRAY"}}
    assert len(read(parquet({"dst_addr": ["10.0.0.1"] * 9, "bytes": [1] * 9}, **options))) == 9
    body = parquet({"dst_addr": ["x" * 10_000] * 1000, "bytes": [1] * 1000}, **options)
    with pytest.raises(InputTooLarge):
        parse(body, max_decompressed_bytes=MIB)
