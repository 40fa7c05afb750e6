import json
from datetime import UTC, datetime, timedelta, timezone
from ipaddress import ip_address
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefixhunter.flows.batch import V4_MAPPED, UnreadableInput
from tests.flows.text.reading import parse, read

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)
moments = st.datetimes(datetime(1971, 1, 1), datetime(2099, 12, 1))  # noqa: DTZ001


def value(column, cell, **options):
    record = {"dst_addr": "10.0.0.1", "packets": 1000, column: cell}
    return read(json.dumps(record, ensure_ascii=False), column, **options)[0][column]


pieces = st.sampled_from(
    [":", "::", ".", "0", "1", "00", "ff", "255", "256", "AbCd", "1.2.3.4", "g"]
)
groups = st.lists(st.sampled_from(["", "0", "a1", "ffff", "12345", "1.2.3.4"]), max_size=10)


@settings(seeded, max_examples=1500)
@given(
    st.ip_addresses().map(str)
    | st.ip_addresses().map(lambda address: address.exploded)
    | st.lists(pieces, min_size=1, max_size=16).map("".join)
    | groups.map(":".join).filter(bool)
)
def test_addresses_are_read_as_the_standard_library_reads_them(text):
    body = f"dst_addr,packets\n{text},1"
    try:
        address = ip_address(text)
    except ValueError:
        with pytest.raises(UnreadableInput, match="is not an address"):
            parse(body)
    else:
        (row,) = parse(body).batch.rows
        expected = int(address) + V4_MAPPED * (address.version == 4)
        assert int(row["dst_hi"]) << 64 | int(row["dst_lo"]) == expected


@seeded
@given(st.floats(1e9, 4e9))
def test_epoch_seconds_come_back_exactly(seconds):
    assert value("end", seconds) == seconds


@seeded
@given(moments, st.integers(-14 * 60, 14 * 60))
def test_rfc_3339(moment, minutes):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    assert value("end", moment.isoformat()) == pytest.approx(moment.timestamp(), abs=1e-6, rel=0)


@pytest.mark.parametrize("zone", ["Europe/Prague", "Australia/Lord_Howe"])
def test_times_without_a_zone_follow_its_changes_of_offset(zone):
    local = [datetime(2023, 1, 1) + timedelta(minutes=25 * i) for i in range(21_000)]  # noqa: DTZ001
    body = "dst_addr,packets,end\n" + "".join(f"10.0.0.1,1,{moment}\n" for moment in local)
    expected = [moment.replace(tzinfo=ZoneInfo(zone)).timestamp() for moment in local]
    assert parse(body, time_zone=zone).batch.rows["end"].tolist() == expected


@pytest.mark.parametrize(
    "cell",
    [
        *(1700000040, 1700000040000, 1700000040000000, 1700000040000000000, "1.70000004e9"),
        *("2023-11-14T22:14:00Z", "2023/11/14 22:14:00", "2023-11-14 22:14", "14.11.2023 22:14:00"),
        *("11/14/2023 10:14:00 PM", "14/11/2023 22:14", "14 Nov 2023 22:14:00 UTC"),
        *("Nov 14, 2023 10:14 pm", "2023-11-15T00:14:00+02", "2023-11-14t22:14:00z"),
        "1.700000040E+09",
    ],
)
def test_spellings_of_one_time(cell):
    assert value("end", cell) == datetime(2023, 11, 14, 22, 14, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("bytes", "1,234,567", 1234567), ("bytes", "1,234", 1234), ("bytes", "1 234", 1234),
        ("bytes", "1.234.567", 1234567), ("bytes", 1500.0, 1500), ("bytes", "1.5e3", 1500),
        ("dst_port", "0x50", 80), ("dst_port", " 80 ", 80), ("dst_port", "N/A", 0),
        ("proto", "UDP", 17), ("proto", "IPv6-ICMP", 58), ("proto", "gre", 47), ("proto", "006", 6),
        ("tcp_flags", "...AP..F", 25), ("tcp_flags", ["SYN", "ACK"], 18), ("tcp_flags", "0x12", 18),
        ("fragment", True, True), ("fragment", "no", False), ("fragment", 1, True),
        ("exporter", "edge\xa0one", "edge one"), ("exporter", 'Zürich "1"', 'Zürich "1"'),
        ("sampling_rate", 0, 1), ("sampling_rate", None, 1),
    ],
)  # fmt: skip
def test_values(column, cell, expected):
    assert value(column, cell) == expected


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("end", "01/02/2024 10:00"), ("end", "2023-02-29 10:00:00"), ("end", "1.7E+09"),
        ("end", "2023-11-14 22:14:00 EST"), ("end", -5), ("end", 9e10), ("end", "soon"),
        ("bytes", "1.000"), ("bytes", -1), ("bytes", 1.5), ("bytes", 2**64), ("bytes", "inf"),
        ("bytes", "12 KB"), ("bytes", True), ("dst_port", 65536), ("proto", 256), ("proto", "tpc"),
        ("tcp_flags", "XYZ"), ("fragment", "maybe"), ("exporter", "x" * 65), ("exporter", "a\x1b"),
        ("src_addr", "010.0.0.1"), ("src_addr", "10.0.0.0/8"), ("src_addr", 167772161),
        ("src_addr", "1.2.3.4" + " " * 300 + "5"),
    ],
)  # fmt: skip
def test_what_is_wrong_or_ambiguous_is_refused_by_name(column, cell):
    with pytest.raises(UnreadableInput, match=f'line 1: {column} ".*" is not '):
        value(column, cell)
