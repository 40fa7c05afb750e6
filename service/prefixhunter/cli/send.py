"""`prefixhunter send`: forwards files, or follows a pipe, to a running service."""

import argparse
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from queue import Queue
from typing import TYPE_CHECKING

from prefixhunter.cli.reading import Tally, add_reading_arguments, reading_settings

if TYPE_CHECKING:
    from prefixhunter.flows.batch import FlowBatch, Parsed
    from prefixhunter.sender import Sender

BATCH_RECORDS = 20_000  # about 2 MB
GATHER_SECONDS = 0.05  # a pipe's lines are gathered for this long: half a step of the default tick
READ_AHEAD = 256  # pieces of a pipe, of 64 KiB at most, held while the service is away
STALE_SECONDS = 900  # a collector's files may be some minutes old, and still count


def add_token_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--token", help="the ingest token (default: $PREFIXHUNTER_TOKEN)")
    parser.add_argument("--token-file", metavar="FILE", type=Path, help="a file that holds it")


def token_from(args: argparse.Namespace) -> str | None:
    if args.token_file:
        return str(args.token_file.read_text(encoding="utf-8-sig").strip())
    variables = os.environ
    return (
        args.token
        or variables.get("PREFIXHUNTER_TOKEN")
        or variables.get("PREFIXHUNTER_INGEST_TOKEN")
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reading_arguments(parser)
    parser.add_argument("--to", metavar="URL", required=True, help="such as http://127.0.0.1:8080")
    add_token_arguments(parser)


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from prefixhunter.flows.files import read_batches
    from prefixhunter.sender import Sender

    settings, tally = reading_settings(args), Tally()
    follows = any(name == "-" or Path(name).is_fifo() for name in args.files)
    token = token_from(args) or (settings.ingest_token and settings.ingest_token.get_secret_value())
    parts = read_batches(args.files, settings.input, wire=settings.wire)
    latest = np.nan
    with closing(Sender(args.to, token or None, float("inf") if follows else 30)) as sender:
        try:
            for parsed in _gathered(parts) if follows else parts:
                tally.add(0, parsed.rejected, parsed.errors)
                _send(parsed.batch, sender, tally)
                latest = np.fmax.reduce(parsed.batch.rows["end"], initial=latest)
        finally:
            print(f"sent {tally}", file=sys.stderr)
    if not follows and latest < time.time() - STALE_SECONDS:
        print(
            "these records are old, so they count only if the service has --clock event; "
            "`prefixhunter replay` needs no service",
            file=sys.stderr,
        )
    return 1 if tally.rejected and not tally.accepted else 0


def _gathered(parts: Iterable["Parsed"]) -> Iterator["Parsed"]:
    """Reads on while a batch is being sent, so that the collector does not wait for the service."""
    from prefixhunter.flows.text.reader import join

    queue: Queue[Parsed | Exception] = Queue(READ_AHEAD)

    def read() -> None:
        try:
            for part in parts:
                queue.put(part)
            queue.put(StopIteration())
        except Exception as error:
            queue.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        items = [queue.get()]
        time.sleep(GATHER_SECONDS)
        items += [queue.get() for _ in range(queue.qsize())]
        yield join([item for item in items if not isinstance(item, Exception)])
        if isinstance(items[-1], StopIteration):
            return
        if isinstance(items[-1], Exception):
            raise items[-1]


def _send(batch: "FlowBatch", sender: "Sender", tally: Tally) -> None:
    from dataclasses import replace

    from prefixhunter.flows.text.packed import to_arrow

    first, size = 0, BATCH_RECORDS
    while len(rows := batch.rows[first : first + size]):
        receipt = sender.post(to_arrow(replace(batch, rows=rows)))
        if receipt.get("status") == 413 and len(rows) > 1:
            size = len(rows) // 2
            continue
        tally.add(receipt["accepted"], len(rows) - receipt["accepted"], receipt["errors"])
        first += len(rows)
