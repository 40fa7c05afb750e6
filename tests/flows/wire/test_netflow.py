import pytest

from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.flows.wire.settings import WireSettings
from tests.flows.wire import crafted as c
from tests.flows.wire.crafted import ENDS, FLOW, NOW, REVERSE, UPTIME, VARIABLE, columns, feed

MAIN = "src dst src_port dst_port proto packets bytes"
EXPECTED = ("198.51.100.7", "198.18.0.9", 123, 4000, 17, 3, 1500)
both_versions = pytest.mark.parametrize("version", [9, 10])


def test_netflow5(decoder):
    rows = feed(decoder, c.netflow5(2, sampling=0x4000 | 100))
    assert columns(rows, MAIN) == [("198.51.100.7", "198.18.0.9", 123, 4000, 6, 3, 1500)] * 2
    others = "in_if out_if tcp_flags sampling_rate flows start end exporter trusted"
    assert columns(rows, others)[0] == (3, 4, 0x12, 100, 1, NOW - 3, NOW - 1, c.ROUTER, False)


@both_versions
def test_unknown_empty_and_odd_sized_fields_and_padding(decoder, version):
    record = [(999, 11, b"x"), (6, 0, b""), *ENDS, (2, 3, 3), (1, 8, 1500), (23, 4, 1500)]
    sets = c.template(version, 300, record), c.data(300, record, record, padding=3)
    assert columns(feed(decoder, c.message(version, *sets) + bytes(40)), MAIN) == [EXPECTED] * 2
    assert decoder.health().exporters[0].malformed_datagrams == 0


def test_variable_length_and_enterprise_fields(decoder):
    def record(text):
        vendor = [(9 << 16 | 1, 4, 77), (9 << 16 | 8, VARIABLE, text)]
        return [*vendor, *FLOW[:3], (82, VARIABLE, text[:5]), *FLOW[3:]]

    rows = feed(decoder, c.described(10, record(b""), record(b"x" * 300), record(b"abc")))
    assert columns(rows, MAIN) == [EXPECTED] * 3


def test_both_families_in_one_template(decoder):
    def record(src4, src6):
        return [(8, 4, src4), (27, 16, src6), (1, 4, 40)]

    records = record("10.0.0.1", "::"), record(0, "fd00::1"), record(0, "::ffff:10.0.0.2")
    assert columns(feed(decoder, c.described(10, *records)), "src dst") == [
        ("10.0.0.1", None),
        ("fd00::1", None),
        ("10.0.0.2", None),
    ]


def test_the_shortest_records_outgrow_the_first_guess(decoder):
    assert len(feed(decoder, c.described(9, *[[(12, 4, "10.0.0.1"), (2, 1, 1)]] * 999))) == 999


def ntp(seconds):
    return int((seconds + 2_208_988_800) * 2**32)


@pytest.mark.parametrize(
    "times",
    [
        [(150, 4, NOW - 12), (151, 4, NOW - 2)],
        [(152, 8, (NOW - 12) * 1000), (153, 8, (NOW - 2) * 1000)],
        [(154, 8, ntp(NOW - 12)), (155, 8, ntp(NOW - 2))],
        [(156, 8, ntp(NOW - 12)), (157, 8, ntp(NOW - 2))],
        [(158, 4, 12_000_000), (159, 4, 2_000_000)],
        [(152, 8, (NOW - 12) * 1000), (161, 4, 10_000)],
        [(160, 8, (NOW - 100) * 1000), (22, 4, 88_000), (21, 4, 98_000)],
    ],
)
@pytest.mark.parametrize("live", [True, False])
def test_times(times, live):
    rows = feed(Decoder(WireSettings(), live=live), c.described(10, FLOW + times), at=NOW + 7200)
    end = NOW - 2 + 7200 * live
    assert columns(rows, "start end")[0] == pytest.approx((end - 10, end), abs=1e-3)


def test_uptime_without_and_with_a_boot_time(decoder):
    flow = c.described(10, [*FLOW, (22, 4, 88_000), (21, 4, 98_000)])
    boot = c.described(10, [(143, 4, 1), (160, 8, (NOW - 100) * 1000)], number=257, scopes=1)
    rows = feed(decoder, flow, boot, flow)
    assert columns(rows, "start end") == [(NOW - 10, NOW), (NOW - 12, NOW - 2)]


def test_uptime_wraps(decoder):
    rows = feed(decoder, c.netflow5(uptime=1000, first=2**32 - 4000, last=2**32 - 1000))
    assert columns(rows, "start end") == [(NOW - 5, NOW - 2)]


@pytest.mark.parametrize("last", [UPTIME + 900_000, 10_000])
def test_an_impossible_age_gives_way_to_the_export(decoder, last):
    rows = feed(decoder, c.netflow5(first=last - 2000, last=last))
    assert columns(rows, "start end") == [(NOW - 2, NOW)]


def test_a_biflow_is_two_records(decoder):
    reverse = [(REVERSE + 2, 4, 5), (REVERSE + 1, 4, 900), (6, 1, 2), (REVERSE + 6, 1, 18)]
    rows = feed(decoder, c.described(10, [*FLOW, *reverse, (10, 4, 1), (14, 4, 2)]))
    assert columns(rows, f"{MAIN} tcp_flags in_if") == [
        (*EXPECTED, 2, 1),
        ("198.18.0.9", "198.51.100.7", 4000, 123, 17, 5, 900, 18, 2),
    ]


def test_asa_counts_updates_and_only_teardowns_that_had_none(decoder):
    def event(kind, began, forward, back):
        times = [(152, 8, (NOW - began) * 1000), (323, 8, NOW * 1000)]
        return [*ENDS, (233, 1, kind), (231, 4, forward), (232, 4, back), *times]

    events = event(1, 500, 0, 0), event(5, 500, 10, 20), event(2, 500, 10, 20), event(2, 1, 7, 0)
    assert columns(feed(decoder, c.described(9, *events)), "dst bytes start") == [
        ("198.18.0.9", 10, NOW - 60),
        ("198.51.100.7", 20, NOW - 60),
        ("198.18.0.9", 7, NOW - 1),
    ]


def test_running_totals_are_differenced(decoder):
    def report(age, packets):
        return [
            *ENDS,
            (86, 8, packets),
            (85, 8, 100 * packets),
            (150, 4, NOW - 90),
            (151, 4, NOW - age),
        ]

    rows = feed(decoder, c.described(10, report(60, 10), report(30, 25), report(0, 25)))
    assert columns(rows, "packets bytes start") == [(10, 1000, NOW - 90), (15, 1500, NOW - 60)]


@pytest.mark.parametrize("size", [VARIABLE, 128])
def test_an_embedded_frame_is_one_packet(decoder, size):
    frames = c.ethernet(bytes(28), 0x0806), c.ethernet(c.ipv4(c.tcp(), length=1400))
    records = [[(10, 4, 9), (312, 2, 1418), (315, size, frame)] for frame in frames]
    assert columns(feed(decoder, c.described(10, *records)), f"{MAIN} in_if flows") == [
        ("198.51.100.7", "198.18.0.9", 1234, 443, 6, 1, 1400, 9, 1)
    ]
    assert decoder.health().exporters[0].skipped_records == 1


def test_impossible_counters_are_counted_and_dropped(decoder):
    records = [[*ENDS, (2, 8, 3), (1, 8, size)] for size in (2**64 - 1, 1500, 2**40)]
    assert columns(feed(decoder, c.described(10, *records)), MAIN) == [EXPECTED]
    health = decoder.health().exporters[0]
    assert (health.records, health.implausible_records) == (1, 2)
