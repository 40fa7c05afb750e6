"""`prefixhunter replay`: the detections in files of flows, by the records' own clock."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from prefixhunter.cli.options import add_detection_arguments, settings_from

if TYPE_CHECKING:
    from prefixhunter.detect.detection import Detection
    from prefixhunter.flows.batch import FlowBatch, Parsed

SHOWN_ERRORS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help="flows, in any order")
    add_detection_arguments(parser)
    parser.add_argument("--format", choices=("table", "jsonl"), default="table")
    parser.add_argument("--report", metavar="FILE.html", type=Path, help="write a page too")


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    if args.report and not args.report.parent.is_dir():
        raise ValueError(f"cannot write {args.report}: there is no such folder")
    if args.report and args.report.exists() and any(map(args.report.samefile, args.files)):
        raise ValueError(f"{args.report} is an input: give the report another name")

    from tqdm import tqdm

    from prefixhunter.flows.files import read_batches
    from prefixhunter.flows.ordering import in_time_order
    from prefixhunter.playback import Playback

    playback = Playback(settings.detection, settings.wire, keep_histories=bool(args.report))
    tally = _Tally()
    size = sum(path.stat().st_size for path in args.files)
    with tqdm(
        desc="reading", total=size, unit="B", unit_scale=True, leave=False, disable=None
    ) as bar:
        read = read_batches(args.files, settings.input, bar.update, settings.wire)
        for index, batch in enumerate(in_time_order(tally.count(read))):
            if index == 0:  # sorting has read everything by now
                bar.desc, bar.unit = "detecting", " records"
                bar.reset(tally.records)
            playback.feed(batch)
            bar.update(len(batch))
    detections = playback.finish()

    if args.format == "jsonl":
        sys.stdout.writelines(detection.model_dump_json() + "\n" for detection in detections)
    elif detections:
        print(_table(detections))
    facts = {"Records": f"{tally.records:,}", **playback.span()}
    if args.report:
        from prefixhunter.web.report import render

        names = ", ".join(path.name for path in args.files[:5]) + ", ..." * (len(args.files) > 5)
        page = render(detections, playback.histories, title=names, facts=facts)
        args.report.write_text(page, encoding="utf-8")
    alarms = sum(detection.is_alarm for detection in detections)
    facts |= {"Alarms": str(alarms), "Info": str(len(detections) - alarms)}
    totals = ", ".join(f"{name.lower()} {value}" for name, value in facts.items())
    print(totals, *tally.remarks(), *playback.remarks(), sep="\n", file=sys.stderr)
    return 0


class _Tally:
    """What the readers accepted and rejected."""

    def __init__(self) -> None:
        self.records = self.rejected = 0
        self.errors: list[str] = []

    def count(self, read: Iterable["Parsed"]) -> Iterator["FlowBatch"]:
        for parsed in read:
            self.records += len(parsed.batch)
            self.rejected += parsed.rejected
            self.errors = [*self.errors, *parsed.errors][:SHOWN_ERRORS]
            yield parsed.batch

    def remarks(self) -> list[str]:
        heading = [f"rejected {self.rejected:,}:"] if self.rejected else []
        return [*heading, *(f"  {error}" for error in self.errors)]


def _table(detections: Iterable["Detection"]) -> str:
    from datetime import timedelta

    rows = [["DETECTED (UTC)", "LASTED", "SEVERITY", "PREFIX", "DIR", "KIND", "SUMMARY"]]
    for d in detections:
        seconds = d.ended_at and round((d.ended_at - d.started_at).total_seconds())
        lasted = "open" if seconds is None else str(timedelta(seconds=seconds))
        at = f"{d.detected_at:%Y-%m-%d %H:%M:%S}"
        rows.append([at, lasted, d.severity, str(d.prefix), d.direction, d.kind, d.summary])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
