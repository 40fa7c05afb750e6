"""The cluster as `/v1/status` shows it."""

from datetime import datetime

from prefixhunter.cluster.settings import Role
from prefixhunter.model import Frozen


class NodeStatus(Frozen):
    id: str
    """The host's name, and a suffix that is new for each run."""
    role: Role
    duties: tuple[str, ...] = ()
    """Shards by number, `top` and `head`."""
    records_accepted: int = 0
    problems: tuple[str, ...] = ()


class ShardStatus(Frozen):
    name: str
    node: str | None
    clock: datetime | None
    waiting_messages: int


class ClusterStatus(Frozen):
    node: str
    """The one that answered."""
    nodes: tuple[NodeStatus, ...]
    shards: tuple[ShardStatus, ...]
