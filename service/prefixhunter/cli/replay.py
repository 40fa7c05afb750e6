"""`prefixhunter replay`: the detections in files of flows, by the records' own clock."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from prefixhunter.cli.options import add_detection_arguments, settings_from
from prefixhunter.cli.reading import Tally, add_reading_arguments

if TYPE_CHECKING:
    from prefixhunter.detect.detection import Detection
    from prefixhunter.flows.batch import FlowBatch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reading_arguments(parser)
    add_detection_arguments(parser)
    parser.add_argument("--format", choices=("table", "jsonl"), default="table")
    parser.add_argument("--report", metavar="FILE.html", type=Path, help="write a page too")


def run(args: argparse.Namespace) -> int:
    settings, files = settings_from(args), [*map(Path, args.files)]
    if args.report and not args.report.parent.is_dir():
        raise ValueError(f"cannot write {args.report}: there is no such folder")
    if args.report and args.report.resolve() in map(Path.resolve, files):
        raise ValueError(f"{args.report} is an input: give the report another name")

    from tqdm import tqdm

    from prefixhunter.flows.files import read_batches
    from prefixhunter.flows.ordering import in_time_order
    from prefixhunter.playback import Playback

    def read() -> Iterator["FlowBatch"]:
        for parsed in read_batches(args.files, settings.input, bar.update, settings.wire):
            tally.add(len(parsed.batch), parsed.rejected, parsed.errors)
            yield parsed.batch
        bar.desc, bar.unit = "detecting", " records"
        bar.reset(tally.accepted)

    playback = Playback(settings.detection, settings.wire, keep_histories=bool(args.report))
    tally = Tally()
    size = sum(path.stat().st_size for path in files if path.is_file())
    bar = tqdm(desc="reading", total=size, unit="B", unit_scale=True, leave=False, disable=None)
    with bar:
        for batch in in_time_order(read()):
            playback.feed(batch)
            bar.update(len(batch))
    detections = playback.finish()

    if args.format == "jsonl":
        sys.stdout.writelines(detection.model_dump_json() + "\n" for detection in detections)
    elif detections:
        print(_table(detections))
    span = playback.span()
    if args.report:
        from prefixhunter.web.report import render

        names = ", ".join(path.name for path in files[:5]) + ", ..." * (len(files) > 5)
        facts = {"Input": str(tally), **span}
        page = render(detections, playback.histories, title=names, facts=facts)
        args.report.write_text(page, encoding="utf-8")
    alarms = sum(detection.is_alarm for detection in detections)
    times = "".join(f" {word.lower()} {at}" for word, at in span.items())
    totals = (
        f"{tally},{times}".rstrip(",") + f"; alarms: {alarms}, info: {len(detections) - alarms}"
    )
    print(totals, *playback.remarks(), sep="\n", file=sys.stderr)
    return 0


def _table(detections: Iterable["Detection"]) -> str:
    rows = [["DETECTED (UTC)", "LASTED", "SEVERITY", "PREFIX", "DIR", "KIND", "SUMMARY"]]
    for d in detections:
        lasted = str(d.ended_at - d.started_at).partition(".")[0] if d.ended_at else "open"
        at = f"{d.detected_at:%Y-%m-%d %H:%M:%S}"
        rows.append([at, lasted, d.severity, str(d.prefix), d.direction, d.kind, d.summary])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
