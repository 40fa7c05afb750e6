import gzip
import json
from types import SimpleNamespace

import pytest

from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.text.settings import InputSettings
from prefixhunter.runner import Overloaded
from prefixhunter.sources.kafka import KafkaSource
from prefixhunter.sources.kafka_settings import KafkaSettings
from tests.flows.text import collectors
from tests.flows.text.reading import FLOWS, dicts

kafka = pytest.importorskip("confluent_kafka", reason="the kafka extra is not installed")


@pytest.fixture
def cluster():
    """librdkafka's mock cluster, which lives on loopback as long as this producer does."""
    producer = kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = producer.list_topics(timeout=60).brokers.values()
    address = f"{broker.host}:{broker.port}"

    def produce(*values):
        for value in values:
            producer.produce("flows", value, partition=0)
        assert producer.flush(60) == 0

    def committed():
        reader = kafka.Consumer({"bootstrap.servers": address, "group.id": "prefixhunter"})
        (partition,) = reader.committed([kafka.TopicPartition("flows", 0)], timeout=60)
        reader.close()
        return partition.offset

    options = {"auto.offset.reset": "earliest", "session.timeout.ms": "4000"}
    settings = {"brokers": [address], "topics": ["flows"], "options": options}
    return SimpleNamespace(produce=produce, committed=committed, settings=settings)


def test_offsets_are_committed_only_for_what_was_taken(cluster, until):
    taken, refused, state = [], [], SimpleNamespace(full=False)

    def sink(batch):
        if state.full:
            refused.append(batch)
            raise Overloaded
        taken.append(batch)

    def running():
        source = KafkaSource(KafkaSettings(**cluster.settings), InputSettings(), sink)
        source.start()
        return source

    cut_short = json.dumps(FLOWS[0])[:40]
    cluster.produce(cut_short, collectors.goflow2(FLOWS[0]), b"\x08\x04protobuf", None)
    cluster.produce(gzip.compress(collectors.written_by("Zeek TSV", FLOWS[1:2])))
    source = running()
    try:
        until(lambda: source.accepted == 2)
        state.full = True
        cluster.produce(json.dumps(FLOWS[2]))
        until(lambda: len(refused) >= 2)
        source.stop()
        assert (source.rejected, cluster.committed()) == (2, 5)
        state.full = False
        source = running()
        until(lambda: source.accepted == 1)
    finally:
        source.stop()
    assert cluster.committed() == 6
    assert dicts(FlowBatch.join(taken), *FLOWS[0]) == FLOWS
    assert not FlowBatch.join(taken).rows["trusted"].any()


def test_the_service_counts_what_is_in_the_topic(cluster, serve, until):
    cluster.produce(*['{"dst_addr": "198.18.0.1", "packets": 1}'] * 100)
    live = serve(kafka=cluster.settings)
    until(lambda: live.http.get("/v1/status").json()["records_accepted"] == 100)


def test_a_wrong_option_fails_at_the_start(cluster):
    settings = KafkaSettings(**cluster.settings | {"options": {"no.such": "thing"}})
    with pytest.raises(ValueError, match=r"kafka: .*no\.such"):
        KafkaSource(settings, InputSettings(), print).start()
