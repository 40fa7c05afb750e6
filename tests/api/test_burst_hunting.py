"""Both hunters at work in the running service."""

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

START, SECONDS, BIGGEST, WILDEST = 1_700_000_000, 1200, 0, 7


def traffic():
    """20 exporters, each with a record a second."""
    rng = np.random.default_rng(2)
    sizes = rng.normal(1e5, 5e3, (SECONDS, 20))
    sizes[:, BIGGEST] *= 10
    sizes[:, WILDEST] = 4e4 * (1 + rng.pareto(1.2, SECONDS))
    assert sizes.sum(axis=0).argmax() == BIGGEST
    columns = {
        "end": START + 0.5 + np.arange(SECONDS).repeat(20),
        "exporter": [f"router{number}" for number in range(20)] * SECONDS,
        "dst_addr": [f"198.18.{number}.1" for number in range(20)] * SECONDS,
        "bytes": sizes.ravel().astype(int),
        "packets": sizes.ravel().astype(int) // 1000,
    }
    return pl.DataFrame(columns).write_csv()


@pytest.mark.parametrize("hunter", ["tail", "extreme"])
def test_the_hunter_settles_on_the_heavy_tail_and_its_bursts_are_published(serve, until, hunter):
    http = serve(clock="event", hunter=hunter).http
    assert http.post("/v1/flows", content=traffic()).json()["accepted"] == 20 * SECONDS

    def exporters():
        return [s for s in http.get("/v1/bursts").json()["sources"] if s["kind"] == "exporter"]

    until(lambda: sum(source["watches"] for source in exporters()) > SECONDS - 10)
    favourite, *others = exporters()
    assert (favourite["name"], len(others)) == ("router7", 19)
    assert favourite["watch_share"] > 0.5
    assert 0.9 < favourite["tail_index"] < 1.6

    bursts = [b for b in http.get("/v1/bursts").json()["bursts"] if b["kind"] == "exporter"]
    assert {burst["source"] for burst in bursts} == {"router7"}
    assert bursts[0]["flows"][0]["local_addr"] == "198.18.7.1"
    metrics = {
        sample.name.removeprefix("prefixhunter_"): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
        if sample.labels.get("source", "router7") == "router7"
    }
    assert metrics["bursts_total"] >= len(bursts)
    assert 8 * metrics["burst_peak_bytes_per_second"] == pytest.approx(bursts[0]["bits_per_second"])
    assert metrics["burst_source_tail_index"] == pytest.approx(favourite["tail_index"], rel=0.1)
