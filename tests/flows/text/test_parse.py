import bz2
import gzip
import io
import json
import lzma

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefixhunter.flows.batch import InputTooLarge, UnreadableInput
from prefixhunter.flows.text import sheet
from prefixhunter.flows.text.columns import COLUMNS
from prefixhunter.flows.text.reader import join, read_text
from prefixhunter.flows.text.settings import InputSettings
from tests.flows.text.reading import FLOWS, dicts, parse, read

NAMES = list(FLOWS[0])
CSV = pl.DataFrame(FLOWS).write_csv()
LINES = [json.dumps(flow) for flow in FLOWS]
WRITERS = ["csv", "json", "ndjson", "parquet", "ipc", "ipc_stream"]


def written(flows, writer):
    getattr(pl.DataFrame(flows), f"write_{writer}")(file := io.BytesIO())
    return file.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_container_gives_the_same_records(writer, compress):
    assert read(compress(written(FLOWS, writer)), *NAMES) == FLOWS


def test_defaults():
    (record,) = read('{"dst_addr": "10.0.0.1", "bytes": 60}')
    absent = dict.fromkeys(["start", "end", "src_addr", "exporter"])
    given_ = {"dst_addr": "10.0.0.1", "bytes": 60, "sampling_rate": 1, "flows": 1}
    assert record == dict.fromkeys(record, 0) | absent | given_


@pytest.mark.parametrize(
    ("writer", "place"),
    list(zip(WRITERS, ["line 6002", "record 6001", "line 6001", *["row 6001"] * 3], strict=True)),
)
def test_a_bad_row_is_rejected_with_its_place_and_costs_no_other(writer, place):
    flows = FLOWS * 2000
    parsed = parse(written([*flows, {**FLOWS[0], "dst_addr": "10.0.0.300"}, *FLOWS], writer))
    assert parsed.errors == [f'{place}: dst_addr "10.0.0.300" is not an address']
    assert parsed.rejected == 1
    assert dicts(parsed.batch, *NAMES) == flows + FLOWS


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"src_addr": None, "dst_addr": ""}, "has no src_addr or dst_addr"),
        ({"packets": None, "bytes": None}, "has neither packets nor bytes"),
        ({"end": 1600000000}, "ends before it starts"),
        ({"bytes": 10**9}, "impossible"),
        ({"packets": 10**9}, "impossible"),
        ({"packets": 10**6, "bytes": 10**9, "sampling_rate": 2**24}, "impossible"),
    ],
)
def test_causes(change, cause):
    parsed = parse(json.dumps([FLOWS[0], FLOWS[0] | change, FLOWS[1]]))
    assert dicts(parsed.batch, *NAMES) == FLOWS[:2]
    assert parsed.errors[0].startswith("record 2: ")
    assert cause in parsed.errors[0]


def test_a_terabit_flood_is_plausible():
    assert read('{"dst_addr": "10.0.0.1", "packets": 100000000, "bytes": 125000000000}')


def test_a_line_cut_anywhere_costs_no_other():
    line = json.dumps(FLOWS[1] | {"more": {"a": [1, {"b": 'x"}\\'}]}})
    for cut in range(1, len(line)):
        parsed = parse(f"{LINES[0]}\n{line[:cut]}\n{LINES[2]}\n")
        assert dicts(parsed.batch, *NAMES) == [FLOWS[0], FLOWS[2]], line[:cut]
        assert parsed.errors == ["line 2: the record is malformed or cut short"]


@pytest.mark.parametrize("bad", ["1,2", '"unclosed,' + "1," * 8 + "1", "1," * 10 + "1"])
def test_a_broken_csv_line_costs_no_other(bad):
    header, *rows = CSV.splitlines()
    parsed = parse("\n".join([header, bad, *rows]))
    assert dicts(parsed.batch, *NAMES) == FLOWS
    assert [error[:7] for error in parsed.errors] == ["line 2:"]


def test_errors_are_few_and_all_are_counted():
    parsed = parse("\n".join([LINES[0], *["not json"] * 9000]))
    assert (len(parsed.batch), parsed.rejected, len(parsed.errors)) == (1, 9000, 10)


def with_header(change):
    header, rows = CSV.split("\n", 1)
    return f"{change(header)}\n{rows}"


AS_SAVED = {
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".0;", ",0;"),
    "tabs": CSV.replace(",", "\t"),
    "padding": CSV.replace(",", " , "),
    "byte order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "quotes": pl.DataFrame(FLOWS).write_csv(quote_style="always"),
    "a note of two lines": pl.DataFrame([{"note": 'a,\n"b"'} | f for f in FLOWS]).write_csv(),
    "upper case": with_header(str.upper),
    "spaces in names": with_header(lambda header: header.replace("_", " ").title()),
    "titles": f"sep=,\nFlows, packets and bytes\n,,,\n\n{CSV}",
    "blank rows": CSV.replace("\n", "\n\n,,,,,,,,,\n"),
    "comments": CSV.replace("\n", "\n# a, b!\n#Note\n#NOTE: c\n"),
    "trailing commas": CSV.replace("\n", ",,\n"),
    "header again": CSV + CSV.splitlines()[0],
    "indented JSON": "\ufeff" + json.dumps(FLOWS, indent=2).replace("\n", "\r\n"),
    "JSON with no indent": json.dumps(FLOWS, indent=0),
    "objects end to end": "".join(json.dumps(flow, indent=1) for flow in FLOWS),
    "wrapped": json.dumps({"site": "a", "flows": FLOWS}),
    "quoted numbers": json.dumps([{k.upper(): str(v) for k, v in f.items()} for f in FLOWS]),
    "names deeper down": json.dumps([f | {"x": {"bytes": 1}, "y": [{"end": 1}]} for f in FLOWS]),
}  # fmt: skip


@pytest.mark.parametrize("name", AS_SAVED)
def test_as_people_save_it(name):
    assert read(AS_SAVED[name], *NAMES) == FLOWS


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.sampled_from([*AS_SAVED.values(), "\n".join(LINES)]), st.booleans(), st.integers(1, 90))
def test_the_size_of_the_pieces_changes_nothing(text, spoil, size):
    data = (text.replace("3fff", "zzzz") if spoil else text).encode()
    pieces = [data[i : i + size] for i in range(0, len(data), size)]
    whole, pieced = parse(data), join(list(read_text(pieces, InputSettings())))
    assert (dicts(pieced.batch), pieced.errors) == (dicts(whole.batch), whole.errors)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (" \n", "empty"),
        ("from,to,octets\n10.0.0.1,10.0.0.2,5", "no src_addr or dst_addr column among 'from, to"),
        ("Flows\nsrc_addr,octets\n10.0.0.1,5", "no packets or bytes column"),
        ("src_addr,bytes,Bytes\n10.0.0.1,5,6", "two columns are named bytes"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CSV.encode())[:-20], "damaged or cut short"),
        (written(FLOWS, "parquet")[:-20], "damaged or cut short"),
        (written(FLOWS, "ipc_stream")[:-200], "damaged or cut short"),
        ("dst_addr,bytes,end\n10.0.0.1,5,46095.43", "46095.43000, looks like a spreadsheet's day"),
        ("bytes,dst_addr\n#DIV/0!,10.0.0.1", 'line 2: bytes "#DIV/0!" is not'),
        ("[1, 2]", "record 1: the record is malformed"),
    ],
    ids=range(11),
)
def test_nothing_usable_names_the_cause(body, cause):
    with pytest.raises(UnreadableInput, match=cause):
        parse(body)


def test_a_title_above_json_is_rejected_alone():
    parsed = parse("// exported today\n" + json.dumps(FLOWS, indent=1))
    assert dicts(parsed.batch, *NAMES) == FLOWS
    assert parsed.errors == ["line 1: the record is malformed or cut short"]


def test_an_empty_batch_is_no_error():
    assert read("[]") == read("dst_addr,packets\n") == []


def test_own_columns():
    columns = {"dst_addr": "destination.ip", "bytes": "Total Octets", "end": "ts"}
    record = {
        "destination": {"ip": "10.0.0.1"},
        "Total Octets": 60,
        "bytes": 1,
        "ts": 5,
        "proto": 6,
    }
    expected = [{"dst_addr": "10.0.0.1", "bytes": 60, "end": 5, "proto": 6}]
    for body in (json.dumps(record), "destination.ip,total octets,ts,proto\n10.0.0.1,60,5,6"):
        assert read(body, *expected[0], columns=columns) == expected


def test_thousands_of_exporters_keep_their_names():
    flows = [FLOWS[0] | {"exporter": f"r{i * 7 % 3001}"} for i in range(8000)]
    assert read(json.dumps(flows), *flows[0]) == flows


@pytest.mark.parametrize(
    "body", ["[" * 10**5, '{"a":' * 10**5, '{"a":' + "[" * 10**5], ids=range(3)
)
def test_deep_nesting_is_refused(body):
    with pytest.raises(InputTooLarge, match="nested too deeply"):
        parse(body)


@pytest.mark.parametrize("writer", WRITERS)
def test_limits(writer):
    body = written(FLOWS * 100, writer)
    assert len(parse(body, max_records=300).batch) == 300
    with pytest.raises(InputTooLarge, match="over 299 rows"):
        parse(body, max_records=299)
    with pytest.raises(InputTooLarge, match="over 100 bytes once decompressed"):
        parse(gzip.compress(body), max_decompressed_bytes=100)


def test_the_kernel_numbers_the_columns_as_they_are_declared():
    short = {"src_addr": "src", "dst_addr": "dst", "tcp_flags": "flags", "sampling_rate": "rate"}
    numbers = [getattr(sheet, short.get(c.name, c.name).upper()) for c in COLUMNS]
    assert numbers == list(range(len(COLUMNS)))
