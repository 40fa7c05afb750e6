"""The Grafana dashboards. After a change, run `python -m docker.grafana.write_dashboards`."""

from pathlib import Path

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.builders.dashboard import Dashboard, TextBoxVariable
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from docker.grafana.panels import board, figure, graph, listing, variable

FOLDER = Path(__file__).with_name("dashboards")
STATES = {
    "quiet": "green",
    "learning": "blue",
    "searching": "blue",
    "blind": "orange",
    "detected": "red",
}
BURST_SOURCE = "{{source}} {{direction}}"


def metric(name: str, *matchers: str) -> str:
    """One of the service's metrics, at the chosen instance."""
    family = name if name.startswith("process_") else f"prefixhunter_{name}"
    selector = ", ".join(['instance="$instance"', *matchers])
    return f"{family}{{{selector}}}"


def bits(expression: str) -> str:
    """The metrics are in bytes, and operators think in bits."""
    return f"8 * {expression}"


def rate(name: str) -> str:
    return f"rate({metric(name)}[$__rate_interval])"


def alarms(title: str, *matchers: str, span: str = "") -> table.Panel:
    """Alarms with their bit rates: those open now, or all within a span."""
    labels = metric("alarm", *matchers)
    size = metric("alarm_observed_bytes_per_second", *matchers)
    if span:
        labels, size = (f"max_over_time({series}[{span}])" for series in (labels, size))
    return listing(
        title,
        bits(f"{labels} * on (id, prefix) group_left () {size}"),
        ["severity", "prefix", "name", "direction", "kind", "vector", "id"],
        "at its height",
        "bps",
        links={
            "prefix": "/d/prefixhunter-prefix?var-prefix=${__value.raw:percentencode}"
            "&${instance:queryparam}&${__url_time_range}",
            "id": "${page:raw}/#/detections/${__value.raw}",
        },
    )


def page_address() -> TextBoxVariable:
    return TextBoxVariable("page").label("Live page").default_value("http://localhost:8080")


def overview() -> Dashboard:
    # The state is one series for each value; this turns it into the number of a word.
    state = " or ".join(
        f"({metric('state', f'state={name!r}')} == 1) * {number}"
        for number, name in enumerate(STATES)
    )
    words = dict(enumerate((name.capitalize(), colour) for name, colour in STATES.items()))
    traffic = "traffic_bytes_per_second"
    return board(
        "overview",
        "overview",
        figure("State", state, words=words),
        figure("Critical alarms", metric("open_alarms", 'severity="critical"'), above_zero="red"),
        figure("Warnings", metric("open_alarms", 'severity="warning"'), above_zero="orange"),
        figure("Inbound", bits(metric(traffic, 'direction="in"')), "bps"),
        figure("Outbound", bits(metric(traffic, 'direction="out"')), "bps"),
        figure("Silent exporters", f"sum(1 - {metric('exporter_up')})", above_zero="orange"),
        alarms("Open alarms"),
        graph("Bits", "bps", {"{{direction}}": bits(metric(traffic))}),
        graph("Packets", "pps", {"{{direction}}": metric("traffic_packets_per_second")}),
        alarms("Alarms in this time range", span="$__range"),
    ).with_variable(page_address())


def prefix() -> Dashboard:
    chosen = 'prefix="$prefix"'
    graphs = [
        graph(
            f"{heading} {title}",
            unit,
            {
                line: scaled(
                    metric(f"prefix_{line}_{measure}_per_second", chosen, f'direction="{way}"')
                )
                for line in ("observed", "expected")
            },
            "A prefix has metrics if it is among the first monitored ones, or during an alarm.",
        )
        for way, heading in (("in", "Inbound"), ("out", "Outbound"))
        for title, measure, scaled, unit in (
            ("bits", "bytes", bits, "bps"),
            ("packets", "packets", str, "pps"),
        )
    ]
    return (
        board("prefix", "prefix", *graphs, alarms("Alarms at $prefix", chosen, span="$__range"))
        .with_variable(variable("prefix", metric("prefix_observed_bytes_per_second")))
        .with_variable(page_address())
    )


def bursts() -> Dashboard:
    tail_index = metric("burst_source_tail_index")
    hourly_peak = bits(metric("burst_source_expected_peak_bytes_per_second"))
    return board(
        "bursts",
        "bursts",
        figure("Bursts caught", f"round(increase({metric('bursts_total')}[$__range]))", width=8),
        figure("Lowest tail index", f"min({tail_index})", width=8),
        figure("Highest peak expected in an hour", f"max({hourly_peak})", "bps", width=8),
        graph(
            "Tail index",
            "short",
            {BURST_SOURCE: f"bottomk(8, {tail_index})"},
            "The lower, the wilder a source's peaks. Below 2 their variance is infinite.",
        ),
        graph(
            "Where the hunter looks",
            "ops",
            {BURST_SOURCE: f"topk(8, {rate('burst_source_watched_total')})"},
            "Watches a second. They go to the sources likeliest to peak.",
        ),
        listing(
            "Peak expected once an hour",
            hourly_peak,
            ["source", "kind", "direction"],
            "peak",
            "bps",
            width=12,
        ),
        listing(
            "Largest bursts in this time range",
            bits(f"max_over_time({metric('burst_peak_bytes_per_second')}[$__range])"),
            ["source", "kind", "direction"],
            "peak",
            "bps",
            width=12,
        ),
    )


def health() -> Dashboard:
    fates = ("accepted", "rejected", "late", "refused", "coarsened")
    heard = metric("exporter_last_heard_timestamp_seconds")
    by_exporter = {
        "Records by exporter": ("rps", rate("exporter_records_total")),
        "Time since last heard": (
            "s",
            f"{metric('stream_clock_seconds')} - on () group_right () {heard}",
        ),
        "Records outside the monitored prefixes": ("percentunit", metric("exporter_outside_ratio")),
    }
    return board(
        "health",
        "service health",
        figure("Health", metric("healthy"), words={0: ("Unhealthy", "red"), 1: ("Good", "green")}),
        figure("Running for", f"time() - {metric('process_start_time_seconds')}", "s"),
        figure("Learnt", metric("learning_progress_ratio"), "percentunit"),
        figure(
            "Clock behind by",
            f"timestamp({metric('stream_clock_seconds')}) - {metric('stream_clock_seconds')}",
            "s",
        ),
        figure("Active hosts", metric("active_hosts")),
        figure("Tracked series", metric("series")),
        graph("Records", "rps", {fate: rate(f"records_{fate}_total") for fate in fates}),
        graph("TASKS", "ops", {"walks": rate("walks_total"), "probes": rate("probes_total")}),
        *(
            graph(title, unit, {"{{exporter}}": f"topk(20, {expression})"}, width=8)
            for title, (unit, expression) in by_exporter.items()
        ),
        graph(
            "CPU",
            "percentunit",
            {
                "process": rate("process_cpu_seconds_total"),
                "engine": rate("engine_busy_seconds_total"),
            },
            "Shares of one core. The engine is one thread, so it cannot pass 100%.",
            width=8,
        ),
        graph("Memory", "bytes", {"resident": metric("process_resident_memory_bytes")}, width=8),
        graph(
            "Outputs",
            "short",
            {
                "{{output}} pending": metric("output_pending"),
                "{{output}} failures a second": rate("output_failures_total"),
            },
            width=8,
        ),
    )


def files() -> dict[Path, str]:
    """Each dashboard's file, and what it should hold."""
    encoder = JSONEncoder(sort_keys=True, indent=1)
    return {
        FOLDER / f"{build.__name__}.json": encoder.encode(build().build()) + "\n"
        for build in (overview, prefix, bursts, health)
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
