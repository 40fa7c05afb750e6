from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from prefixhunter.detect.detection import Detection, History, Point, Rates
from prefixhunter.web.report import render

MARKUP = '</script><!--<img src=x onerror="alert(1)"> & Zoë'
START = datetime(2026, 1, 1, 11, 20, 45, tzinfo=UTC)
USUAL = Rates(bits_per_second=8e7, packets_per_second=1e4)
FLOOD = Rates(bits_per_second=9.1e9, packets_per_second=999_900)


def detection(id, **fields):
    plain = {
        "prefix": "198.18.4.0/22",
        "direction": "in",
        "kind": "surge",
        "severity": "critical",
        "vectors": ["ntp_reflection"],
        "started_at": START,
        "detected_at": START,
        "observed": FLOOD,
        "expected": USUAL,
        "summary": "A flood.",
    }
    return Detection(id=id, **plain | fields)


def show(tab, tmp_path, *arguments, **options):
    path = tmp_path / "report.html"
    path.write_text(render(*arguments, **options), encoding="utf-8")
    tab.goto(path.as_uri())
    return path


def test_a_report_needs_nothing_else_and_keeps_text_as_text(tab, tmp_path):
    requested = []
    tab.on("request", lambda request: requested.append(request.url))
    series = [
        Point(
            at=START + timedelta(seconds=second),
            observed=FLOOD if second >= 0 else USUAL,
            expected=USUAL,
            low_packets_per_second=5e3,
            high_packets_per_second=2e4,
        )
        for second in range(-5, 5)
    ]
    found = detection("a", name=MARKUP, summary=MARKUP)
    path = show(tab, tmp_path, [found], {"a": History(series=series)}, title=MARKUP)

    banner = tab.locator(".banner")
    for fact in ("198.18.4.0/22", MARKUP, "9.1 Gb/s 1 Mpps", "110× the usual", "NTP reflection"):  # noqa: RUF001
        expect(banner).to_contain_text(fact)
    expect(tab.get_by_role("img", name="peaking at 1 Mpps")).to_be_visible()
    assert tab.title() == MARKUP
    assert tab.locator("img").count() == 0
    assert requested == [path.as_uri()]


def test_alarms_are_listed_first_and_each_opens(tab, tmp_path):
    outage = detection(
        "b/1 ?",
        prefix="2001:db8::/48",
        kind="drop",
        observed=Rates(),
        vectors=[],
        severity="warning",
    )
    detections = [detection("a"), outage, detection("c", severity="info")]
    show(tab, tmp_path, detections, {}, title="flows.csv", facts={"Records": "1,200"})

    expect(tab.locator("tbody tr")).to_have_count(2)
    tab.get_by_role("button", name="All 3").click()
    expect(tab.locator("tbody tr")).to_have_count(3)
    tab.get_by_role("link", name="2001:db8::/48").click()
    expect(tab.locator(".banner")).to_contain_text("0% of the usual 80 Mb/s")
    expect(tab.locator(".banner")).to_contain_text("Check links and hosts")
    tab.go_back()
    expect(tab.get_by_text("1,200")).to_be_visible()


def test_an_empty_report_says_so(tab, tmp_path):
    show(tab, tmp_path, [], {}, title="quiet.csv")
    expect(tab.get_by_text("Nothing unusual was found.")).to_be_visible()


def test_a_long_report_keeps_the_charts_of_the_gravest(tab, tmp_path, monkeypatch):
    monkeypatch.setattr("prefixhunter.web.report.MAX_HISTORIES", 1)
    detections = [detection("a", severity="info"), detection("b", vectors=list("xyz"))]
    path = show(tab, tmp_path, detections, {"a": History(), "b": History()}, title="flows.csv")

    expect(tab.get_by_text("For the 1 gravest")).to_be_visible()
    expect(tab.get_by_text("X and 2 more")).to_be_visible()
    assert '"histories":{"b":' in (text := path.read_text())
    assert '"a":{' not in text
