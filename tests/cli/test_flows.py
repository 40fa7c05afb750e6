import json

from prefixhunter.cli.main import main
from tests.flows.text.collectors import written_by
from tests.flows.text.reading import FLOWS


def test_jsonl_is_native_records_in_the_configured_zone(tmp_path, capsys):
    (file := tmp_path / "argus.csv").write_bytes(written_by("Argus", FLOWS) + b"cut,short\n")
    (config := tmp_path / "config.toml").write_text('[input]\ntime_zone = "Asia/Tokyo"')
    assert main(["flows", str(file), "--format", "jsonl", "--config", str(config)]) == 0
    out, err = capsys.readouterr()
    earlier = [f | {"start": f["start"] - 9 * 3600, "end": f["end"] - 9 * 3600} for f in FLOWS]
    assert [
        {name: json.loads(line)[name] for name in FLOWS[0]} for line in out.splitlines()
    ] == earlier
    assert f"{file}: line 5: " in err
    assert err.endswith("3 records, 1 rejected\n")


def test_the_table_has_one_header_and_aligned_columns(tmp_path, capsys):
    (file := tmp_path / "flows.json").write_text(json.dumps(FLOWS))
    assert main(["flows", str(file), str(file)]) == 0
    header, *lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("2023-11-14T22:13:20.000Z  2023-11-14T22:13:22.000Z  192.0.2.9 ")
    column = header.index("dst_addr")
    assert [line[column:].split()[0] for line in lines] == [f["dst_addr"] for f in FLOWS] * 2


def test_an_unreadable_file_fails_with_its_cause(tmp_path, capsys):
    (file := tmp_path / "flows.csv").write_text("a,b\n1,2\n")
    assert main(["flows", str(file)]) == 2
    assert f"{file}: no src_addr or dst_addr column" in capsys.readouterr().err
