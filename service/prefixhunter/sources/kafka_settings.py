"""Where in Kafka the flows are."""

from typing import Self

from pydantic import Field, SecretStr, model_validator

from prefixhunter.model import Frozen


class KafkaSettings(Frozen):
    """The source is on when there are topics."""

    brokers: tuple[str, ...] = ()
    """Each as HOST:PORT."""
    topics: tuple[str, ...] = ()
    group: str = "prefixhunter"
    """Instances that must each see all the traffic need a group each."""
    trusted: bool = False
    """Whether only your own collectors can write to the topics, so that mitigation may act."""
    options: dict[str, SecretStr] = Field(default_factory=dict)
    """Further librdkafka properties, as text, such as `"security.protocol" = "SASL_SSL"`."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.topics) != bool(self.brokers):
            raise ValueError("give both brokers and topics")
        return self
