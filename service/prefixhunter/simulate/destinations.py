"""Where generated records go. Each function takes batches until there are no more."""

import socket
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow.parquet

from prefixhunter.addresses import split_address
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.text.native import to_frame
from prefixhunter.flows.text.packed import to_arrow
from prefixhunter.sender import Sender
from prefixhunter.simulate.datagrams import Encoder, Protocol

RECORDS_AT_ONCE = 100_000
"""In one request or one row group."""
DATAGRAMS_PER_MILLISECOND = 20
"""UDP has no back-pressure, and a receiver's usual buffer holds about a hundred datagrams."""


def _joined(batches: Iterable[FlowBatch]) -> Iterator[FlowBatch]:
    waiting: list[FlowBatch] = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        if (size := size + len(batch)) >= RECORDS_AT_ONCE:
            yield FlowBatch.join(waiting)
            waiting, size = [], 0
    yield FlowBatch.join(waiting)


def to_file(batches: Iterable[FlowBatch], file: BinaryIO, container: str) -> None:
    """In native columns, as `csv`, `jsonl` or `parquet`."""
    heading = to_frame(FlowBatch.blank(0))
    if container == "parquet":
        with pyarrow.parquet.ParquetWriter(file, heading.to_arrow().schema) as writer:
            for batch in filter(len, _joined(batches)):
                writer.write_table(to_frame(batch).to_arrow())
        return
    if container == "csv":
        file.write(heading.write_csv().encode())
    for frame in map(to_frame, batches):
        text = frame.write_csv(include_header=False) if container == "csv" else frame.write_ndjson()
        file.write(text.encode())
        file.flush()


def to_http(batches: Iterable[FlowBatch], sender: Sender) -> None:
    for batch in batches:
        for first in range(0, len(batch), RECORDS_AT_ONCE):
            rows = batch.rows[first : first + RECORDS_AT_ONCE]
            receipt = sender.post(to_arrow(FlowBatch(rows, batch.exporters)))
            if receipt["errors"]:
                raise ConnectionError(f"the service refused records: {receipt['errors'][0]}")


def to_udp(batches: Iterable[FlowBatch], address: str, protocol: Protocol) -> None:
    family, _, _, _, peer = socket.getaddrinfo(*split_address(address), type=socket.SOCK_DGRAM)[0]
    encoder = Encoder(protocol)
    with socket.socket(family, socket.SOCK_DGRAM) as udp:
        for batch in filter(len, batches):
            for sent, datagram in enumerate(encoder.encode(batch, batch.rows["end"][-1]), 1):
                udp.sendto(datagram, peer)
                if sent % DATAGRAMS_PER_MILLISECOND == 0:
                    time.sleep(0.001)
