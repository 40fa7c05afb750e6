"""The random walk on a binary tree that TASKS makes, whatever tests its nodes."""

from collections.abc import Generator
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

Move = Literal["left", "right", "up", "stop", "abandon"]
Samples = TypeVar("Samples")
Seen_contra = TypeVar("Seen_contra", contravariant=True)


class Probe(NamedTuple):
    """A request for `count` samples of a node. Leaves are at level 0."""

    level: int
    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]


class Rule(Protocol[Seen_contra]):
    """A node test and a stop rule."""

    def count(self, level: int) -> int:
        """How many samples to take from each child of a node at `level`."""

    def decide(self, level: int, index: int, left: Seen_contra, right: Seen_contra) -> Move:
        """Where to go from a node, given its children's samples."""


class Walk(Generic[Samples]):
    """Probe both children, then step to one, back up, or stop. Reaching a leaf stops too.

    The root, at level `depth`, is its own parent. `budget` counts samples: a walk that would
    overrun it ends with nothing found.
    """

    def __init__(
        self,
        depth: int,
        rule: Rule[Samples],
        *,
        start: tuple[int, int] | None = None,
        budget: float = float("inf"),
    ) -> None:
        self.path = [start or (depth, 0)]
        """The (level, index) of every node visited."""
        self.found: tuple[int, int] | None = None
        self.samples = 0
        self._steps = self._run(depth, rule, budget)
        self._probe = next(self._steps, None)

    def ask(self) -> Probe | None:
        """The probe that is due, or None once the walk has ended."""
        return self._probe

    def tell(self, samples: Samples) -> None:
        """Answer the probe that is due."""
        if self._probe is None:
            raise RuntimeError("the walk has ended: ask() returns None")
        self.samples += self._probe.count
        try:
            self._probe = self._steps.send(samples)
        except StopIteration:
            self._probe = None

    def _run(
        self, depth: int, rule: Rule[Samples], budget: float
    ) -> Generator[Probe, Samples, None]:
        level, index = self.path[0]
        while level > 0:
            count = rule.count(level)
            if self.samples + 2 * count > budget:
                return
            left = yield Probe(level - 1, 2 * index, count)
            right = yield Probe(level - 1, 2 * index + 1, count)
            move = rule.decide(level, index, left, right)
            if move == "abandon":
                return
            if move == "stop":
                break
            if move != "up":
                level, index = level - 1, 2 * index + (move == "right")
            elif level < depth:
                level, index = level + 1, index // 2
            self.path.append((level, index))
        self.found = (level, index)
