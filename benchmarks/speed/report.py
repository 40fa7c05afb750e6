"""Results, and their three forms: JSON, a Markdown table and a plot."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from pathlib import Path

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Result:
    what: str
    unit: str
    ours: float
    reference: float
    against: str
    """What `reference` is: a rival's figure, or a limit."""
    target: float = 1
    """The least `ratio` that meets the target."""
    less_is_better: bool = False
    note: str = ""

    @property
    def ratio(self) -> float:
        """How many times better than the reference ours is."""
        above, below = self.ours, self.reference
        if self.less_is_better:
            above, below = below, above
        return above / below if below else float("inf")

    @property
    def met(self) -> bool:
        return self.ratio >= self.target


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


HEADING = (
    "| What | Unit | prefixhunter | Against | Ratio | Target | Met | Note |\n"
    "|---|---|--:|--:|--:|--:|---|---|"
)


def line(result: Result) -> str:
    cells = [
        result.what, result.unit, _number(result.ours),
        f"{result.against} {_number(result.reference)}", _number(result.ratio),
        _number(result.target), "yes" if result.met else "**no**", result.note,
    ]  # fmt: skip
    return f"| {' | '.join(cells)} |"


def _machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = models[0] if models else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}"


def write(folder: Path, results: list[Result], missing: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    document = {
        "version": FORMAT_VERSION,
        "machine": _machine(),
        "results": [asdict(r) | {"ratio": r.ratio, "met": r.met} for r in results],
        "not_measured": missing,
    }
    (folder / "speed.json").write_text(json.dumps(document, indent=1) + "\n")
    gaps = [f"- Not measured: `{row}`: {why}" for row, why in missing.items()]
    text = [f"Measured on {_machine()}.", "", HEADING, *map(line, results), "", *gaps]
    (folder / "speed.md").write_text("\n".join(text).rstrip() + "\n")
    if results:
        _plot(folder / "speed.png", results)


def _plot(path: Path, results: list[Result]) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(10, 1.4 + 0.2 * len(results)), layout="constrained")
    axes, rows = figure.subplots(), range(len(results))
    ratios = [min(max(result.ratio, 0.01), 1000) for result in results]
    for met, colour, label in ((True, "#1f77b4", "target met"), (False, "#d95f02", "missed")):
        chosen = [row for row in rows if results[row].met == met]
        if chosen:
            axes.barh(
                chosen, [ratios[row] - 1 for row in chosen], left=1, color=colour, label=label
            )
    axes.plot([r.target for r in results], rows, "k|", markersize=10, label="target")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.set_yticks(rows, [result.what for result in results], fontsize=8)
    axes.set_ylim(len(results), -1)
    axes.set_xlabel("times better than the rival or the limit")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
