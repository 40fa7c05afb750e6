import pytest

from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.flows.wire.settings import WireSettings
from tests.flows.wire import crafted as c
from tests.flows.wire.crafted import FLOW, feed


def options(*records, version=9, domain=0, scope=(1, 4, 0)):
    records = [[scope, *record] for record in records]
    return c.described(version, *records, number=400, scopes=1, domain=domain)


def rate(decoder, *extra, version=9, domain=0):
    (row,) = feed(decoder, c.described(version, [*FLOW, *extra], domain=domain))
    return row["sampling_rate"], decoder.health().exporters[0].sampling_origin


@pytest.mark.parametrize("version", [9, 10])
@pytest.mark.parametrize(
    "fields",
    [[(34, 4, 100)], [(50, 2, 100)], [(305, 4, 2), (306, 4, 198)], [(309, 4, 1), (310, 4, 100)]],
)
def test_each_way_to_announce_a_rate(decoder, version, fields):
    assert rate(decoder, version=version) == (1, "unknown")
    feed(decoder, options(fields, version=version))
    assert rate(decoder, version=version) == (100, "domain")


def test_precedence(decoder):
    feed(decoder, options([(48, 1, 1), (50, 4, 10)], [(48, 1, 2), (50, 4, 20)]))
    assert rate(decoder, (48, 1, 2)) == (20, "sampler")
    assert rate(decoder, (48, 1, 1), domain=7) == (10, "sampler")
    assert rate(decoder, (48, 1, 2), (34, 4, 5)) == (5, "record")
    assert rate(decoder, (48, 1, 3)) == (1, "unknown")
    feed(decoder, options([(34, 4, 30)]))
    assert rate(decoder, (48, 1, 3)) == (30, "domain")


def test_the_exporters_sole_rate_serves_its_other_domains(decoder):
    feed(decoder, options([(34, 4, 64)], domain=1))
    assert rate(decoder, domain=2) == (64, "exporter")


def test_rates_by_interface(decoder):
    for interface in (1, 2):
        feed(decoder, options([(34, 4, 100 * interface)], scope=(2, 4, interface)))
    assert [rate(decoder, (10, 4, interface))[0] for interface in (1, 2)] == [100, 200]


def test_a_scope_is_not_read_as_a_field(decoder):
    feed(decoder, options([(34, 4, 8)], scope=(34, 2, 69)))
    assert rate(decoder)[0] == 8


def test_zero_and_absurd_rates_replace_nothing(decoder):
    feed(decoder, options([(34, 4, 50)]), options([(34, 4, 0)]), options([(34, 4, 1 << 24)]))
    assert rate(decoder, (34, 4, 0))[0] == 50


def test_an_absurd_rate_is_named(decoder):
    assert rate(decoder, (34, 4, 1 << 24)) == (1, "unknown")
    assert "16777216" in decoder.health().exporters[0].advice[0]


def test_defaults():
    decoder = Decoder(WireSettings(default_sampling_rate=7))
    assert rate(decoder) == (7, "default")
    decoder.reconfigure(WireSettings(exporters={"192.0.2.0/24": {"default_sampling_rate": 9}}))
    assert rate(decoder) == (9, "default")
    assert rate(decoder, (34, 4, 5)) == (5, "record")
