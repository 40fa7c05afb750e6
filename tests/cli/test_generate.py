import json
import socket
import time

import polars as pl
import pytest

from prefixhunter.cli.main import main
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

START = 1_767_272_400
SMALL = ["--hosts", "100", "--records-per-second", "50"]
NETWORKS = ["198.18.0.0/16", "2001:db8:100::/40"]


def generate(*words):
    return main(["generate", *SMALL, *map(str, words)])


def everyday(start, end):
    return Traffic(TrafficSettings(hosts=100, records_per_second=50)).flows(start, end)


@pytest.mark.parametrize(
    ("suffix", "read"),
    [("csv", pl.read_csv), ("jsonl", pl.read_ndjson), ("parquet", pl.read_parquet)],
)
def test_a_file_holds_the_past_and_the_duration(tmp_path, suffix, read):
    file = tmp_path / f"flows.{suffix}"
    span = ["--start", "2026-01-01T13:00:00Z", "--past", 15, "--duration", 20]
    assert generate("--to", file, *span) == 0
    frame, rows = read(file), everyday(START - 15, START + 20).rows
    assert frame["end"].to_list() == rows["end"].tolist()
    assert frame["bytes"].sum() == rows["bytes"].sum()


def test_scenarios_run_in_turn_and_their_truth_is_written(tmp_path):
    file, truth = tmp_path / "flows.parquet", tmp_path / "truth.jsonl"
    span = ["--start", START, "--past", 0, "--duration", 100]
    programme = ["--scenario", "ntp_reflection,outage", "--every", 40, "--strength", 0.1]
    assert generate("--to", file, "--truth", truth, *span, *programme) == 0
    runs = [json.loads(line) for line in truth.read_text().splitlines()]
    assert [run["scenario"] for run in runs] == ["ntp_reflection", "outage", "ntp_reflection"]
    assert runs[0]["started_at"] == "2026-01-01T13:00:10+00:00"
    flood = pl.read_parquet(file).filter(pl.col("bytes") == 468, src_port=123)
    assert {f"{host}/32" for host in flood["dst_addr"]} == {runs[0]["prefix"], runs[2]["prefix"]}


def test_live_records_are_not_sent_before_their_time(capfdbinary):
    assert generate("--live", "--duration", 0.5) == 0
    ends = [json.loads(line)["end"] for line in capfdbinary.readouterr().out.splitlines()]
    assert ends
    assert max(ends) <= time.time()


@pytest.mark.parametrize("medium", ["http", "netflow9", "ipfix"])
def test_a_service_counts_every_record(serve, until, medium):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    live = serve(networks=NETWORKS, clock="event", udp=[address])
    to = [live.url] if medium == "http" else [f"udp://{address}", "--format", medium]
    assert generate("--to", *to, "--no-live", "--start", START, "--past", 0, "--duration", 20) == 0
    expected = len(everyday(START, START + 20))
    until(lambda: live.http.get("/v1/status").json()["records_accepted"] == expected)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--to", "flows.txt"], "jsonl, csv, parquet"),
        (["--format", "sflow"], "--format must be"),
        (["--scenario", "carpets"], "no scenario 'carpets'"),
        (["--target", "10.0.0.1"], "not inside"),
        (["--sampling-rate", "0"], "--sampling-rate"),
        (["--live", "--start", START], "starts now"),
    ],
)
def test_a_bad_option_is_named(capsys, words, cause):
    assert generate(*words) == 2
    assert cause in capsys.readouterr().err
