"""The few kinds of panel that the dashboards use, in one style."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = options.DataSourceRef(type_val="prometheus", uid="prometheus")


def _query(expression: str, number: int = 0) -> prometheus.Dataquery:
    query = prometheus.Dataquery().datasource(SOURCE).ref_id(ascii_uppercase[number])
    return query.expr(expression)


def _setting(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(id_val=name, value=value)


def figure(
    title: str,
    expression: str,
    unit: str = "short",
    *,
    above_zero: str = "text",
    words: dict[int, tuple[str, str]] | None = None,
    width: int = 4,
) -> stat.Panel:
    """One current number, coloured when it is above zero, or put as a word and a colour."""
    steps = [model.Threshold(color="text"), model.Threshold(value=1e-9, color=above_zero)]
    named = {str(value): model.ValueMappingResult(*pair) for value, pair in (words or {}).items()}
    return (
        stat.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(_query(expression).instant())
        .unit(unit)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .mappings([model.ValueMap(named)] if named else [])
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .span(width)
        .height(4)
    )


def graph(
    title: str, unit: str, lines: dict[str, str], about: str = "", *, width: int = 12
) -> timeseries.Panel:
    """`lines` maps legends to expressions. A line whose legend ends in "expected" is dashed."""
    queries = [
        _query(expression, number).legend_format(legend).range()
        for number, (legend, expression) in enumerate(lines.items())
    ]
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    dashed = {"fill": "dash", "dash": [6, 6]}
    return (
        timeseries.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .targets(queries)
        .unit(unit)
        .min(0)
        .fill_opacity(10)
        .show_points(options.VisibilityMode.NEVER)
        .legend(legend.display_mode(options.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .override_by_regexp(
            "/expected$/", [_setting("custom.lineStyle", dashed), _setting("custom.fillOpacity", 0)]
        )
        .span(width)
        .height(8)
    )


def listing(
    title: str,
    expression: str,
    labels: list[str],
    value: str,
    unit: str,
    *,
    links: dict[str, str] | None = None,
    width: int = 24,
) -> table.Panel:
    """A row for each series: these labels, then its value, largest first."""
    columns = [*labels, "Value"]
    arrangement = {
        "includeByName": dict.fromkeys(columns, True),
        "indexByName": {name: place for place, name in enumerate(columns)},
        "renameByName": {"Value": value},
    }
    panel = (
        table.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(_query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=arrangement))
        .sort_by([common.TableSortByFieldState().display_name(value).desc(True)])
        .override_by_name(value, [_setting("unit", unit)])
        .no_value("None")
        .span(width)
        .height(7)
    )
    for label, url in (links or {}).items():
        panel.override_by_name(label, [_setting("links", [{"title": "Open", "url": url}])])
    return panel


def variable(name: str, metric: str) -> dashboard.QueryVariable:
    """A choice among the values that a label had in the time shown."""
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({metric}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def board(
    name: str, title: str, *panels: stat.Panel | timeseries.Panel | table.Panel
) -> dashboard.Dashboard:
    """A dashboard of one instance, with links to the others and its alarms as annotations."""
    alarms = (
        dashboard.AnnotationQuery()
        .name("Detections")
        .datasource(SOURCE)
        .enable(True)
        .icon_color("red")
        .expr('max_over_time(prefixhunter_alarm{instance="$instance"}[$__rate_interval])')
        .step("5s")
        .title_format("{{prefix}} {{name}}")
        .text_format("{{severity}} {{kind}} ({{direction}}): {{vector}}")
        .tag_keys("severity,kind")
    )
    others = dashboard.DashboardLink("prefixhunter").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(f"prefixhunter: {title}")
        .uid(f"prefixhunter-{name}")
        .tags(["prefixhunter"])
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["prefixhunter"]).keep_time(True).include_vars(True))
        .with_variable(variable("instance", "prefixhunter_build_info"))
        .annotation(alarms)
    )
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number))
    return built
