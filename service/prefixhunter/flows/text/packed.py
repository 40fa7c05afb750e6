"""Records as an Arrow stream with 16-byte addresses: the cheapest body to write and to read."""

import numpy as np
import pyarrow as pa

from prefixhunter.flows.batch import FlowBatch

_AS_THEY_ARE = (
    *("start", "end", "packets", "bytes", "src_port", "dst_port", "proto", "tcp_flags"),
    *("sampling_rate", "flows", "in_if", "out_if", "fragment"),
)


def to_arrow(batch: FlowBatch) -> bytes:
    """A body that gives the same records back."""
    rows = batch.rows
    columns = {name: pa.array(np.ascontiguousarray(rows[name])) for name in _AS_THEY_ARE}
    for side in ("src", "dst"):
        packed = np.column_stack([rows[f"{side}_hi"], rows[f"{side}_lo"]]).astype(">u8")
        buffers = [None, pa.py_buffer(packed)]
        columns[f"{side}_addr"] = pa.Array.from_buffers(pa.binary(16), len(rows), buffers)
    if any(batch.exporters):
        numbers = rows["exporter"].astype(np.int32)
        columns["exporter"] = pa.DictionaryArray.from_arrays(numbers, list(batch.exporters))
    table, body = pa.record_batch(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(body, table.schema) as writer:
        writer.write_batch(table)
    return bytes(body.getvalue())
