"""How far a shard may advance its clock, given what each ingest node has sent."""

from pydantic import BaseModel

from prefixhunter.cluster.parcels import Parcel

FORGET_SECONDS = 3600
"""A sender's last number is kept this long after its last parcel."""


class Sender(BaseModel):
    number: int = 0
    until: int | None = None
    heard_at: float = 0


class Watermark(BaseModel):
    """Follows the slowest sender that is not stalled.

    Stalls are judged by the broker's timestamps, so a replay decides as the first run did.
    """

    step: int = 0
    senders: dict[str, Sender] = {}
    moved_at: float = 0
    grace_until: float = 0
    stalled_before: float = 0

    def admits(self, parcel: Parcel, at: float) -> bool:
        """False for a parcel that has been here before."""
        if parcel.sender not in self.senders:
            recent = at - FORGET_SECONDS
            self.senders = {name: s for name, s in self.senders.items() if s.heard_at > recent}
        sender = self.senders.setdefault(parcel.sender, Sender())
        if parcel.number <= sender.number:
            return False
        sender.number, sender.heard_at = parcel.number, at
        sender.until = None if parcel.until is None else max(parcel.until, sender.until or 0)
        return True

    def move(self, at: float, patience: float, step_seconds: float | None) -> None:
        """`step_seconds` is given under the wall clock, where the broker's time bounds the step:
        no node's wrong clock can then hold detection back, or drag it into the future."""
        # When nobody at all got through, the broker stalled: all get time to send their backlog.
        if at - self.moved_at > patience:
            self.grace_until = at + patience
        self.moved_at = at
        if at >= self.grace_until:
            self.stalled_before = at - patience
        claims = [(s.until, s.heard_at) for s in self.senders.values() if s.until is not None]
        live = [until for until, heard_at in claims if heard_at >= self.stalled_before]
        step = min(live) if live else max((until for until, _ in claims), default=0)
        if step_seconds:
            least, most = (int(t / step_seconds) for t in (self.stalled_before, at + patience))
            step = min(max(step, least), most)
        self.step = max(self.step, step)
