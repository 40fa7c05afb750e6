"""Records as a table in the native columns, which every reader takes back."""

from socket import AF_INET6, inet_ntop

import numpy as np
import polars as pl

from prefixhunter.flows.batch import V4_MAPPED, FlowBatch, Table


def to_frame(batch: FlowBatch) -> pl.DataFrame:
    """The native columns. An absent address, time or exporter is null."""
    rows = batch.rows

    def columns(*names: str) -> list[pl.Series]:
        return [pl.Series(n, np.ascontiguousarray(rows[n]), nan_to_null=True) for n in names]

    exporters = pl.Series("exporter", [name or None for name in batch.exporters], pl.String)
    return pl.DataFrame(
        [
            *columns("start", "end"),
            _addresses(rows["src_hi"], rows["src_lo"]).alias("src_addr"),
            _addresses(rows["dst_hi"], rows["dst_lo"]).alias("dst_addr"),
            *columns("src_port", "dst_port", "proto", "tcp_flags", "packets", "bytes"),
            *columns("sampling_rate", "flows"),
            exporters.gather(rows["exporter"].astype(np.uint32)),
            *columns("in_if", "out_if", "fragment"),
        ]
    )


def _addresses(high: Table, low: Table) -> pl.Series:
    halves = pl.DataFrame({"high": np.ascontiguousarray(high), "low": np.ascontiguousarray(low)})
    is_v4 = (pl.col("high") == 0) & (pl.col("low") // (1 << 32) == V4_MAPPED >> 32)
    dotted = pl.format("{}.{}.{}.{}", *(pl.col("low") // 256**i % 256 for i in (3, 2, 1, 0)))
    v6 = halves.filter(~is_v4, (pl.col("high") | pl.col("low")) != 0).unique()
    spelt = [inet_ntop(AF_INET6, (high << 64 | low).to_bytes(16)) for high, low in v6.iter_rows()]
    v6 = v6.with_columns(text=pl.Series(spelt, dtype=pl.String))
    joined = halves.join(v6, on=["high", "low"], how="left", maintain_order="left")
    return joined.select(pl.when(is_v4).then(dotted).otherwise("text")).to_series()
