"""An external merge sort of records by `end`."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from prefixhunter.flows.batch import RECORD, FlowBatch, Table, UnreadableInput, stack, take

RUN_ROWS = 1 << 19  # 46 MB are sorted in memory at a time
BLOCK_ROWS = 1 << 12  # the merge holds one block of each run: under 1% of the input
BLOCKS_A_ROUND = 16
MAX_EXPORTERS = 1 << 16  # what the `exporter` column can number


def in_time_order(batches: Iterable[FlowBatch], run_rows: int = RUN_ROWS) -> Iterator[FlowBatch]:
    """The same records by `end`, ties in their first order. All input is read before any output.

    A record with no `end` takes its `start`, or else the time of the record before it.
    """
    exporters = {"": 0}
    blocks: list[tuple[float, int, int, int]] = []  # first end, run, offset in the file, rows
    with tempfile.TemporaryFile(prefix="prefixhunter-") as spill:
        for number, run in enumerate(_runs(batches, run_rows, exporters)):
            for first in range(0, len(run), BLOCK_ROWS):
                block = run[first : first + BLOCK_ROWS]
                blocks.append((float(block["end"][0]), number, spill.tell(), len(block)))
                spill.write(block.view(np.uint8).data)
        names = tuple(exporters)
        for rows in _merge(spill, sorted(blocks)):
            yield FlowBatch(rows, names)


def _runs(batches: Iterable[FlowBatch], size: int, exporters: dict[str, int]) -> Iterator[Table]:
    """Sorted stretches of the input, with exporters numbered as in `exporters`, which grows."""
    latest = np.nan
    for group in _groups(batches, size):
        rows = stack([batch.rows for batch in group])
        first = 0
        for batch in group:
            numbers = [exporters.setdefault(name, len(exporters)) for name in batch.exporters]
            if len(exporters) > MAX_EXPORTERS:
                raise UnreadableInput(f"the input names more than {MAX_EXPORTERS} exporters")
            if numbers != list(range(len(numbers))):
                column = rows["exporter"][first : first + len(batch)]
                column[:] = np.array(numbers)[column]
            first += len(batch)
        latest = _fill_times(rows, latest)
        yield _sorted(rows)


def _groups(batches: Iterable[FlowBatch], size: int) -> Iterator[list[FlowBatch]]:
    group: list[FlowBatch] = []
    held = 0
    for batch in filter(len, batches):
        group.append(batch)
        held += len(batch)
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group


def _fill_times(rows: Table, latest: float) -> float:
    """Give every row an `end`, and return the last. `latest` is that of the row before these."""
    if np.isnan(rows["end"]).any():
        ends = np.append(latest, np.where(np.isnan(rows["end"]), rows["start"], rows["end"]))
        known = ~np.isnan(ends)
        if not known.any():
            raise UnreadableInput(
                "the records have no times, which a replay needs: add an `end` column, "
                "or give them to a running service with `prefixhunter send`"
            )
        nearest = np.maximum.accumulate(np.where(known, np.arange(len(ends)), known.argmax()))
        rows["end"] = ends[nearest][1:]
    return float(rows["end"][-1])


def _sorted(rows: Table) -> Table:
    ends = np.ascontiguousarray(rows["end"])
    return rows if (ends[1:] >= ends[:-1]).all() else take(rows, np.argsort(ends, kind="stable"))


def _merge(spill: BinaryIO, blocks: list[tuple[float, int, int, int]]) -> Iterator[Table]:
    """Load blocks in the order of their first rows; whatever precedes the next block is final."""
    loaded: dict[int, list[Table]] = {}
    for first in range(0, len(blocks), BLOCKS_A_ROUND):
        after = first + BLOCKS_A_ROUND
        for _, run, offset, size in blocks[first:after]:
            spill.seek(offset)
            block = np.frombuffer(spill.read(size * RECORD.itemsize), RECORD)
            loaded.setdefault(run, []).append(block)
        bound, bound_run = blocks[after][:2] if after < len(blocks) else (np.inf, 0)
        ready = []
        for run in sorted(loaded):
            for rows in loaded.pop(run):
                cut = np.searchsorted(rows["end"], bound, "right" if run <= bound_run else "left")
                ready.append(rows[:cut])
                if cut < len(rows):
                    loaded.setdefault(run, []).append(rows[cut:])
        yield _sorted(stack(ready))
