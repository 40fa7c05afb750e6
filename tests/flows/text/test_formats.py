import csv
import json
import lzma
from pathlib import Path

import pytest

from tests.flows.text import collectors
from tests.flows.text.collectors import ARGUS_FIELDS, COLLECTORS, written_by
from tests.flows.text.reading import FLOWS, parse, read

DATA = Path(__file__).parents[4] / "shared" / "data"
SIDES = ("src_addr", "src_port", "packets", "bytes", "tcp_flags")
A, B = "192.0.2.9", "198.18.4.7"


def sides(body):
    return [tuple(record.values()) for record in read(body, *SIDES)]


@pytest.mark.parametrize("name", COLLECTORS)
def test_each_collector_gives_the_native_records(name):
    names = [n for n in FLOWS[0] if n != "tcp_flags" or name not in ("AWS VPC", "nfdump CSV")]
    records = read(written_by(name, FLOWS), *names, "flows", "sampling_rate")
    assert records == [{n: f[n] for n in names} | {"flows": 1, "sampling_rate": 1} for f in FLOWS]


def test_formats_may_be_mixed_line_by_line():
    spellings = [collectors.goflow1, collectors.zeek_json, json.dumps]
    body = "\n".join(spell(flow) for spell, flow in zip(spellings, FLOWS, strict=True))
    assert read(body, *FLOWS[0]) == FLOWS
    assert [r["exporter"] for r in read(body)] == ["192.0.2.1", None, None]


def test_zeek_gives_each_side_its_own_counts_and_flags():
    record = json.loads(collectors.zeek_json(FLOWS[0]))
    record |= {"history": "Sr", "resp_pkts": 1, "resp_ip_bytes": 40}
    assert sides(json.dumps(record)) == [(A, 50000, 3, 1800, 2), (B, 443, 1, 40, 4)]
    record |= {"orig_pkts": 0, "orig_ip_bytes": 0, "proto": "icmp"}
    assert sides(json.dumps(record)) == [(B, 0, 1, 40, 0)]


def test_suricata_counts_flow_events_only():
    flow = collectors.suricata(FLOWS[0]).replace('"pkts_toclient":0', '"pkts_toclient":2')
    flow = flow.replace('"bytes_toclient":0', '"bytes_toclient":80').replace('tc":"00', 'tc":"14')
    others = [flow.replace('type":"flow"', f'type":"{kind}"') for kind in ("alert", "netflow")]
    others.append('{"event_type":"stats","stats":{"uptime":8}}')
    assert read("\n".join(others)) == []
    assert sides("\n".join([*others, flow])) == [(A, 50000, 3, 1800, 18), (B, 443, 2, 80, 20)]


def test_argus_shares_packets_out_by_bytes_and_skips_what_is_not_ip():
    rows = [
        f"tcp,{A},1025,   ->,{B},80,S_RA,0,0,10,1000,300",
        f"icmp,{A},0x0008,   ->,{B},0x4fa8,ECO,0,,1,98,98",
        f"esp,{A},,   ->,{B},0xc0ffee00,INT,0,,2,200,200",
        f"arp,{A},,  who,{B},,CON,,,2,120,60",
        "ipx/spx,00:00:5e:00:53:01,0x453,   ->,ff:ff:ff:ff:ff:ff,0x453,INT,,,1,60,60",
    ]
    body = ARGUS_FIELDS + "".join(f"\n2011/08/18 15:40:53.5,0.25,{row},label" for row in rows)
    assert sides(body) == [
        (A, 1025, 3, 300, 2), (B, 80, 7, 700, 20), (A, 0, 1, 98, 0), (A, 0, 2, 200, 0),
    ]  # fmt: skip
    assert read(body, "end", time_zone="Europe/Prague")[0] == {"end": 1313674853.75}


def test_goflow2_keeps_the_rate_and_falls_back_on_the_time_received():
    record = json.loads(collectors.goflow2(FLOWS[0]))
    record |= {"time_flow_start_ns": 0, "time_flow_end_ns": 0, "sampling_rate": 512}
    record |= {"time_received_ns": "2023-11-14T22:13:20.5Z", "proto": "unassigned"}
    body = json.dumps(record) + json.dumps(record | {"src_addr": "", "dst_addr": ""})
    assert read(body, "start", "end", "sampling_rate", "packets", "proto") == [
        {"start": None, "end": 1700000000.5, "sampling_rate": 512, "packets": 3, "proto": 255}
    ]


@pytest.mark.parametrize(
    "body",
    [
        "No matching flows\n",
        "2 123456789012 eni-0a1b2c3d - - - - - - - 1700000000 1700000060 - NODATA\n",
        '{"event_type": "purge_init", "writer_id": "default_kafka/1"}',
        '{"metrics":[{"fields":{"in_bytes":59347538341644123456},"tags":{"source":"192.0.2.1"}}]}',
    ],
)
def test_rows_that_are_not_flows_are_passed_over(body):
    assert read(body) == []


def test_a_message_that_holds_no_flow_is_rejected():
    body = f'[{collectors.vector_raw(FLOWS[0])},{{"message": "link down"}}]'
    assert (len(parse(body).batch), parse(body).rejected) == (1, 1)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def zeek_rows(text):
    rows = [line.removeprefix("#fields\t") for line in text.splitlines()]
    return csv.DictReader([row for row in rows if row[0] != "#"], delimiter="\t")


def suricata_rows(text):
    return [event["flow"] for event in lines(text) if event["event_type"] == "flow"]


def nfdump_rows(text):
    return csv.DictReader(text.split("Summary")[0].splitlines())


def argus_rows(text):
    rows = csv.DictReader(text.splitlines())
    return [row for row in rows if row["Proto"] not in ("arp", "rarp", "ipx/spx")]


@pytest.mark.skipif(not DATA.exists(), reason="the real samples are not beside the checkout")
@pytest.mark.parametrize(
    ("name", "rows", "packets", "octets"),
    [
        ("goflow-v1.jsonl", lines, "Packets", "Bytes"),
        ("pmacct.jsonl", lines, "packets", "bytes"),
        ("nfdump-1.7.1.json", json.loads, "in_packets out_packets", "in_bytes out_bytes"),
        ("nfdump-1.7.1.csv", nfdump_rows, "ipkt opkt", "ibyt obyt"),
        ("zeek-conn.jsonl", lines, "orig_pkts resp_pkts", "orig_ip_bytes resp_ip_bytes"),
        ("zeek-conn.log", zeek_rows, "orig_pkts resp_pkts", "orig_ip_bytes resp_ip_bytes"),
        ("suricata-eve.jsonl", suricata_rows, "pkts_toserver pkts_toclient",
         "bytes_toserver bytes_toclient"),
        ("../ctu13/capture20110818-2.binetflow.xz", argus_rows, "TotPkts", "TotBytes"),
    ],
)  # fmt: skip
def test_real_output_sums_as_the_standard_library_sums_it(name, rows, packets, octets):
    data = (DATA / "collectors" / name).read_bytes()
    expected = list(rows((lzma.decompress(data) if name.endswith(".xz") else data).decode()))
    parsed = parse(data)
    assert parsed.errors == []
    for column, fields in (("packets", packets), ("bytes", octets)):
        total = sum(int(row.get(field, 0)) for row in expected for field in fields.split())
        assert parsed.batch.rows[column].sum() == total > 0
