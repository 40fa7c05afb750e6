import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefixhunter.flows.wire.arrivals import Arrivals
from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.flows.wire.streams import STREAMS_PER_EXPORTER
from tests.flows.wire import crafted as c
from tests.flows.wire.crafted import FLOW, NOW, columns, feed

OTHER = FLOW[::-1]
SFLOW = c.sflow(c.sample(c.raw_header(c.ethernet(c.ipv4(c.tcp())))))


def only(decoder):
    (exporter,) = decoder.health().exporters
    return exporter


def bare(record, version=9, **header):
    return c.message(version, c.data(256, record), **header)


def test_a_template_serves_any_port_but_no_other_exporter_version_or_domain(decoder):
    feed(decoder, c.described(9, FLOW))
    assert len(feed(decoder, bare(FLOW), port=6000)) == 1
    assert not feed(decoder, bare(FLOW, 10), bare(FLOW, domain=1))
    assert not feed(decoder, bare(FLOW), source="192.0.2.2")


def test_two_exporters_behind_one_address_keep_their_own_templates(decoder):
    feed(decoder, c.described(9, FLOW), port=1)
    feed(decoder, c.described(9, OTHER), port=2)
    rows = feed(decoder, bare(FLOW), port=1) + feed(decoder, bare(OTHER), port=2)
    assert columns(rows, "dst bytes") == [("198.18.0.9", 1500)] * 2


def test_redefinition_takes_effect_within_a_batch(decoder):
    rows = feed(decoder, *[c.described(9, record) for record in (FLOW, OTHER, FLOW, FLOW, OTHER)])
    assert columns(rows, "dst bytes") == [("198.18.0.9", 1500)] * 5


@pytest.mark.parametrize("version", [9, 10])
def test_data_waits_for_its_template(decoder, version):
    assert not feed(decoder, bare(FLOW, version), bare(FLOW, version))
    assert only(decoder).missing_templates == (256,)
    late = c.message(version, c.template(version, 256, FLOW), exported=NOW + 9)
    assert columns(feed(decoder, late, at=NOW + 9), "bytes end") == [(1500, NOW)] * 2
    assert (only(decoder).missing_templates, only(decoder).malformed_datagrams) == ((), 0)


def test_waiting_is_bounded_in_time_and_size(decoder):
    feed(decoder, *[bare(FLOW)] * 2000)
    assert 900 < only(decoder).undecodable_sets < 1100
    assert len(feed(decoder, c.described(9, FLOW), at=NOW + 61)) == 1
    assert only(decoder).undecodable_sets == 2000


def test_an_unknown_set_costs_no_other(decoder):
    sets = c.template(9, 256, FLOW), c.data(999, FLOW), c.flow_set(77, b"1234"), c.data(256, FLOW)
    assert len(feed(decoder, c.message(9, *sets))) == 1


def test_templates_and_rates_survive_a_restart(decoder):
    feed(decoder, c.described(9, [(1, 4, 0), (34, 4, 50)], number=400, scopes=1))
    feed(decoder, c.described(9, FLOW), port=1)
    feed(decoder, c.described(9, OTHER), port=2)
    restarted = Decoder(WireSettings())
    restarted.restore(decoder.export())
    assert restarted.health().exporters == ()
    assert columns(feed(restarted, bare(FLOW), port=1), "bytes sampling_rate") == [(1500, 50)]
    with pytest.raises(ValueError, match="another version"):
        restarted.restore(decoder.export() | {"version": decoder.export()["version"] + 1})


def test_the_allow_list_goes_by_the_source_and_grants_trust():
    decoder = Decoder(WireSettings(allow=["192.0.2.0/30", "fd00::/64"]))
    for source in ("192.0.2.1", "fd00::1"):
        rows = feed(decoder, c.netflow5(), SFLOW, source=source)
        assert [row["trusted"] for row in rows] == [True, True]
    for source in ("192.0.2.50", "fd00:0:0:1::1"):
        assert not feed(decoder, c.netflow5(), SFLOW, source=source)
    assert decoder.health().denied_datagrams == 4
    decoder.reconfigure(WireSettings(allow=["10.0.0.0/8"]))
    assert not feed(decoder, c.netflow5())


def test_exporters_are_capped_and_silent_ones_make_room():
    decoder = Decoder(WireSettings(max_exporters=2))
    counts = [len(feed(decoder, c.described(9, FLOW), source=f"10.0.0.{n}")) for n in range(4)]
    assert (counts, decoder.health().over_limit_datagrams) == ([1, 1, 0, 0], 2)
    feed(decoder, bare(FLOW), source="10.0.0.1", at=NOW + 4000)
    assert not feed(decoder, bare(FLOW), source="10.0.0.9", at=NOW + 4000)
    health = decoder.health().exporters
    assert [(e.exporter, e.templates) for e in health] == [("10.0.0.9", 0), ("10.0.0.1", 1)]


def test_domains_are_capped(decoder):
    rows = feed(decoder, *[c.described(9, FLOW, domain=n) for n in range(300)], bare(FLOW))
    assert len(rows) == STREAMS_PER_EXPORTER + 1


def test_at_the_cap_on_templates_the_greediest_exporter_pays():
    decoder = Decoder(WireSettings(max_templates=10))
    feed(decoder, c.described(9, FLOW))
    feed(decoder, *[c.described(9, OTHER, number=300 + n) for n in range(50)], source="10.0.0.1")
    assert [exporter.templates for exporter in decoder.health().exporters] == [1, 9]
    assert columns(feed(decoder, bare(FLOW)), "bytes") == [(1500,)]


@pytest.mark.parametrize(
    "datagram",
    [
        lambda n: c.netflow5(2, sequence=2 * n),
        lambda n: c.described(9, FLOW, FLOW, sequence=n),
        lambda n: c.described(10, FLOW, FLOW, sequence=2 * n),
        lambda n: c.sflow(sequence=n),
    ],
)
def test_sequence_gaps(decoder, datagram):
    feed(decoder, *map(datagram, [50, 51, 52, 54, 55, 0, 1]))
    assert only(decoder).sequence_gaps == 1


def test_a_wrong_clock_is_corrected_but_a_backlog_stays_old(decoder):
    def end(exported, at):
        return feed(decoder, c.netflow5(exported=NOW - 7200 + exported), at=NOW + at)[0]["end"] + 1

    assert end(0, 0) == NOW
    assert only(decoder).clock_offset_seconds == 7200
    assert [end(1, 600), end(300, 601), end(602, 602)] == [NOW + 1, NOW + 300, NOW + 602]
    assert [end(10**8, 603), end(604, 604), end(-500, 605)] == [NOW + 603, NOW + 604, NOW + 605]


def test_bad_datagrams_are_counted(decoder):
    cut = c.netflow5(3)[:-1], c.described(9, FLOW)[:-1], c.described(10, FLOW)[:-1], SFLOW[:-1]
    assert len(feed(decoder, b"", b"GET / HTTP/1.1\r\n\r\n", *cut)) == 2
    health = decoder.health()
    assert health.unrecognised_datagrams == 2
    assert sum(exporter.malformed_datagrams for exporter in health.exporters) == 4


VALID = [
    c.netflow5(),
    c.described(9, FLOW),
    c.described(10, [(82, c.VARIABLE, b"eth0"), *FLOW]),
    c.described(10, [(315, c.VARIABLE, c.ethernet(c.ipv4(c.tcp())))]),
    SFLOW,
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(VALID),
    st.lists(st.tuples(st.integers(0, 150), st.integers(0, 255)), max_size=4),
    st.integers(0, 200),
)
def test_a_damaged_datagram_costs_no_other(datagram, changes, length):
    damaged = bytearray(datagram)
    for at, value in changes:
        damaged[at % len(damaged)] = value
    good = c.described(9, FLOW), "10.0.0.1", 1, NOW
    arrivals = Arrivals.pack([good, (bytes(damaged[:length]), c.ROUTER, 1, NOW), good])
    rows = c.as_dicts(Decoder(WireSettings(max_exporters=4)).decode(arrivals))
    assert columns(rows, "exporter bytes").count(("10.0.0.1", 1500)) == 2
