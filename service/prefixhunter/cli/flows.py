"""`prefixhunter flows`: the records of files, as they are understood."""

import argparse
import sys
from typing import TYPE_CHECKING

from prefixhunter.cli.reading import Tally, add_reading_arguments, reading_settings

if TYPE_CHECKING:
    import polars as pl


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reading_arguments(parser)
    parser.add_argument("--format", choices=("table", "jsonl"), default="table")


def run(args: argparse.Namespace) -> int:
    from prefixhunter.flows.exporters import ExporterStage
    from prefixhunter.flows.files import read_batches
    from prefixhunter.flows.text.native import to_frame

    settings, tally = reading_settings(args), Tally()
    stage = ExporterStage(settings.wire)
    widths: dict[str, int] = {}
    for parsed in read_batches(args.files, settings.input, wire=settings.wire):
        batch = stage.apply(parsed.batch, 0) if len(parsed.batch) else parsed.batch
        tally.add(len(batch), parsed.rejected, parsed.errors)
        if len(batch):
            frame = to_frame(batch)
            text = frame.write_ndjson() if args.format == "jsonl" else _table(frame, widths)
            print(text, end="", flush=True)
    print(tally, file=sys.stderr)
    return 0


def _table(frame: "pl.DataFrame", widths: dict[str, int]) -> str:
    """Aligned lines, under a header if `widths` is still empty. Columns only ever widen."""
    import polars as pl

    times = (pl.col("start", "end") * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms"))
    frame = frame.with_columns(times.dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"))
    cells = frame.cast(pl.String).fill_null("-")
    if not widths:
        cells = pl.concat([pl.DataFrame({name: [name] for name in cells.columns}), cells])
    for name, width in cells.select(pl.all().str.len_chars().max()).row(0, named=True).items():
        widths[name] = max(width, widths.get(name, 0))
    padded = [
        (pl.col(name).str.pad_start if kind.is_numeric() else pl.col(name).str.pad_end)(
            widths[name]
        )
        for name, kind in frame.schema.items()
    ]
    lines = cells.select(pl.concat_str(padded, separator="  ").str.strip_chars_end())
    return lines.write_csv(include_header=False, quote_style="never")
