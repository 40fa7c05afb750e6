"""Traffic that the operator has declared to be expected."""

from pydantic import AwareDatetime

from prefixhunter.detect.detection import Rates
from prefixhunter.detect.settings import Direction, Rate
from prefixhunter.flows.leaves import Node
from prefixhunter.model import Frozen, Network


class Expectation(Frozen):
    """Until it expires, a change that it covers stays at severity `info`."""

    id: str
    prefix: Network
    direction: Direction | None = None
    """None covers both."""
    vector: str | None = None
    """None covers every vector, and drops and changes of shape too."""
    max_bits_per_second: Rate | None = None
    max_packets_per_second: Rate | None = None
    expires_at: AwareDatetime
    who: str
    why: str = ""

    def covers(
        self, node: Node, direction: Direction, vectors: tuple[str, ...], rates: Rates, now: float
    ) -> bool:
        named = (v == self.vector or v.endswith(f"_{self.vector}") for v in vectors)
        return (
            now < self.expires_at.timestamp()
            and Node.of(self.prefix).holds(node)
            and self.direction in (None, direction)
            and (self.vector is None or (bool(vectors) and all(named)))
            and rates.bits_per_second <= (self.max_bits_per_second or float("inf"))
            and rates.packets_per_second <= (self.max_packets_per_second or float("inf"))
        )
