"""Takes flows from Kafka topics, in any format that a POST may have."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from prefixhunter.flows.batch import FlowBatch, Parsed, UnreadableInput
from prefixhunter.flows.text.parse import parse_body
from prefixhunter.flows.text.reader import read_text
from prefixhunter.flows.text.settings import InputSettings
from prefixhunter.runner import Overloaded
from prefixhunter.sources.kafka_settings import KafkaSettings

log = logging.getLogger(__name__)

ROUND_MESSAGES = 5000
ROUND_SECONDS = 0.1  # a step of the default tick, so waiting adds little to detection
SMALL_MESSAGE_BYTES = 4096  # collectors send a record a message; those are parsed together
LOG_SECONDS = 10
PROBLEM_SECONDS = 60  # librdkafka repeats an error that lasts more often than this


class KafkaSource:
    """A consumer on its own thread. An offset is committed only after the sink has taken it."""

    def __init__(
        self,
        settings: KafkaSettings,
        input_settings: InputSettings,
        sink: Callable[[FlowBatch], None],
    ) -> None:
        self._settings, self._input, self._sink = settings, input_settings, sink
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._logged_at = self._failed_at = float("-inf")
        self._failure = ""
        self.accepted = 0
        self.rejected = 0
        """Bad rows, and messages that could not be read at all."""

    def start(self) -> None:
        """Raises ValueError if the extra is missing or an option is wrong."""
        try:
            from confluent_kafka import Consumer, KafkaException
        except ImportError:
            raise ValueError(
                "Kafka needs an extra: in the source folder, pip install '.[kafka]'"
            ) from None
        settings = self._settings
        properties: dict[str, Any] = {
            "bootstrap.servers": ",".join(settings.brokers),
            "group.id": settings.group,
            "auto.commit.interval.ms": 1000,
            "log_level": 2,  # errors come through the callback, at a limited rate
            **{name: value.get_secret_value() for name, value in settings.options.items()},
            "enable.auto.commit": True,
            "enable.auto.offset.store": False,
            "error_cb": self._failed,
        }
        try:
            consumer = Consumer(properties)
            consumer.subscribe(list(settings.topics))
        except KafkaException as error:
            raise ValueError(f"kafka: {error.args[0].str()}") from None
        self._thread = threading.Thread(target=self._run, args=[consumer], name="kafka")
        self._thread.start()

    def stop(self) -> None:
        """Commit what was taken, and leave the group."""
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def problems(self) -> list[str]:
        """What is wrong now, for the health check."""
        if self._thread and not self._thread.is_alive() and not self._stopping.is_set():
            return ["the Kafka consumer has stopped: see the log"]
        recent = time.monotonic() - self._failed_at < PROBLEM_SECONDS
        return [f"Kafka: {self._failure}"] if recent else []

    def _run(self, consumer: Any) -> None:
        from confluent_kafka import KafkaException

        try:
            while not self._stopping.is_set():
                messages = []
                for message in consumer.consume(ROUND_MESSAGES, ROUND_SECONDS):
                    if error := message.error():
                        self._failed(error)
                    else:
                        messages.append(message)
                for parsed, covered in self._parse(messages):
                    if not self._deliver(parsed):
                        return
                    self._failed_at = float("-inf")
                    for last in {(m.topic(), m.partition()): m for m in covered}.values():
                        with suppress(KafkaException):  # the partition has gone to another
                            consumer.store_offsets(last)
        finally:
            consumer.close()

    def _parse(self, messages: Sequence[Any]) -> Iterator[tuple[Parsed, Sequence[Any]]]:
        """Records, each lot with the messages that it completes."""
        for small, group in groupby(messages, _is_small_json):
            run = list(group)
            if small:
                lines = b"\n".join(message.value() for message in run)
                yield from ((parsed, ()) for parsed in read_text([lines + b"\n"], self._input))
                yield Parsed(FlowBatch.blank(0)), run
                continue
            for message in run:
                try:
                    yield parse_body(message.value() or b"[]", self._input), [message]
                except UnreadableInput as error:
                    place = f"{message.topic()}/{message.partition()} at {message.offset()}"
                    yield Parsed(FlowBatch.blank(0), 1, [f"{place}: {error}"]), [message]

    def _deliver(self, parsed: Parsed) -> bool:
        """Wait until the sink takes the records. False if told to stop first."""
        parsed.batch.rows["trusted"] = self._settings.trusted
        while len(parsed.batch):
            try:
                self._sink(parsed.batch)
                break
            except Overloaded:
                if self._stopping.wait(ROUND_SECONDS):
                    return False
        self.accepted += len(parsed.batch)
        self.rejected += parsed.rejected
        if parsed.errors:
            self._warn(f"{self.rejected} rejected so far; {parsed.errors[0]}")
        return True

    def _failed(self, error: Any) -> None:
        self._failure, self._failed_at = error.str(), time.monotonic()
        self._warn(self._failure)

    def _warn(self, message: str) -> None:
        if time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            log.warning("Kafka: %s", message)


def _is_small_json(message: Any) -> bool:
    value = message.value() or b""
    return len(value) <= SMALL_MESSAGE_BYTES and value.startswith(b"{")
