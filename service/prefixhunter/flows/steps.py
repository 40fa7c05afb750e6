"""Holds summaries by step until the engine's clock has passed them."""

import heapq
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table, stack, take
from prefixhunter.flows.summary import Summary


class StepQueue:
    def __init__(self) -> None:
        self._by_step: dict[int, tuple[list[Table], list[Table]]] = {}
        self._steps: list[int] = []

    @property
    def first(self) -> int | None:
        return self._steps[0] if self._steps else None

    def put(self, summary: Summary, numbers: NDArray[np.uint16] | None) -> None:
        """`numbers` replaces those of the summary's exporters."""
        steps = summary.heard["step"]
        only = int(steps[0]) if len(steps) and (steps == steps[0]).all() else None
        for part, table in enumerate((summary.cells, summary.heard)):
            if numbers is not None:
                table = stack([table])
                table["exporter"] = numbers[table["exporter"]]
            for step, rows in [(only, table)] if only and len(table) else _by_step(table):
                if step not in self._by_step:
                    self._by_step[step] = ([], [])
                    heapq.heappush(self._steps, step)
                self._by_step[step][part].append(rows)

    def pop(self, step: int) -> tuple[list[Table], list[Table]]:
        """The cells, and who was heard, up to and including a step."""
        cells: list[Table] = []
        heard: list[Table] = []
        while self._steps and self._steps[0] <= step:
            more = self._by_step.pop(heapq.heappop(self._steps))
            cells += more[0]
            heard += more[1]
        return cells, heard


def _by_step(table: Table) -> Iterator[tuple[int, Table]]:
    if not len(table):
        return
    steps = table["step"]
    cuts = (steps[1:] != steps[:-1]).nonzero()[0] + 1
    if len(cuts) > 1 and (steps[cuts] < steps[cuts - 1]).any():
        yield from _by_step(take(table, np.argsort(steps, kind="stable")))
        return
    edges = [0, *cuts.tolist(), len(table)]
    for at, step in enumerate(steps[edges[:-1]].tolist()):
        yield step, table[edges[at] : edges[at + 1]]
