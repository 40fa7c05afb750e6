import gzip
import lzma
import os
import threading

import polars as pl
import pyarrow as pa
import pytest

from prefixhunter.flows.batch import FlowBatch, UnreadableInput
from prefixhunter.flows.files import read_batches
from prefixhunter.flows.text.settings import InputSettings
from tests.flows.text.reading import FLOWS, dicts

SMALL_LIMITS = InputSettings(max_records=1, max_decompressed_bytes=1)  # which files do not have


@pytest.mark.parametrize("writer", ["csv", "json", "parquet", "ipc", "ipc_stream"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, lambda d: pa.compress(d, "zstd")])
def test_a_file_comes_in_pieces_and_progress_adds_up(tmp_path, writer, compress):
    path, frame, steps = (
        tmp_path / "flows",
        pl.concat([pl.DataFrame(FLOWS)] * 8000, rechunk=True),
        [],
    )
    getattr(frame, f"write_{writer}")(path)
    path.write_bytes(compress(path.read_bytes()))
    parts = list(read_batches([path], SMALL_LIMITS, steps.append))
    assert len(parts) > 1
    assert FlowBatch.join([p.batch for p in parts]).rows["bytes"].tolist() == list(frame["bytes"])
    assert sum(steps) == path.stat().st_size


def test_errors_name_the_file_and_a_line_far_into_it(tmp_path):
    path = tmp_path / "flows.csv"
    path.write_text("dst_addr,packets\r\n" + "10.0.0.1,1\r\n" * 200_000 + "10.0.0.1,x\r\n")
    errors = [error for part in read_batches([path], SMALL_LIMITS) for error in part.errors]
    assert [error.split(" is not")[0] for error in errors] == [f'{path}: line 200002: packets "x"']


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"dst_addr,packets\nx,1\n", "no record could be used"),
        (lzma.compress(b"a")[:30], "cut short"),
    ],
)
def test_a_useless_file_is_an_error(tmp_path, content, cause):
    (path := tmp_path / "flows").write_bytes(content)
    with pytest.raises(UnreadableInput, match=f"{path}: .*{cause}"):
        list(read_batches([path], SMALL_LIMITS))


def test_a_file_in_which_every_row_is_passed_over_says_so(tmp_path, caplog):
    (path := tmp_path / "flows").write_text('{"net_dst": "198.18.0.0", "packets": 5}')
    assert not any(len(part.batch) for part in read_batches([path], SMALL_LIMITS))
    assert "holds no flow with an IP address and a counter" in caplog.text


def test_a_pipe_gives_each_record_before_the_next_is_written(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    taken = threading.Semaphore(0)
    in_step = []

    def write():
        with path.open("w", buffering=1) as pipe:
            for line in ("dst_addr,packets\n10.0.0.1,1\n", "10.0.0.2,2\n"):
                pipe.write(line)
                in_step.append(taken.acquire(timeout=60))

    (writer := threading.Thread(target=write)).start()
    packets = []
    for part in read_batches([path], SMALL_LIMITS):
        packets += dicts(part.batch, "packets")
        taken.release()
    writer.join()
    assert (packets, in_step) == ([{"packets": 1}, {"packets": 2}], [True, True])
