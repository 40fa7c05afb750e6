"""The declared formats and the user's own columns, compiled to the tables that kernels read."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from prefixhunter.flows.batch import UnreadableInput
from prefixhunter.flows.text.columns import COLUMNS, INDEX
from prefixhunter.flows.text.formats import FORMATS, NATIVE, WRAPPERS, Format
from prefixhunter.flows.text.settings import InputSettings

_IGNORED = b"_- "
_DEAD, _ROOT = 0, 1


class Vocabulary:
    """Every field name that means something. Each has a slot: its place in a table of cells."""

    def __init__(self, own: Mapping[str, str]) -> None:
        formats = [*FORMATS]
        if addresses := [own[c] for c in ("src_addr", "dst_addr") if c in own]:
            marks = " ".join(name.replace(" ", "") for name in addresses)
            formats.append(Format("configured", marks, collector=False))
        self._slots: dict[bytes, int] = {}
        self.names: list[str] = []
        steps = [
            (self._add(name), INDEX[column], COLUMNS[INDEX[column]].syntax, number)
            for number, format_ in enumerate(formats)
            for column, name in dict.fromkeys(_fields(format_, own))
        ]
        marked = {self._add(m): n for n, each in enumerate(formats) for m in each.marks.split()}
        wrappers = [self._add(name) for name in WRAPPERS]

        self.steps = np.array(steps, np.int32)
        """Slot, column, syntax and format of each thing to read, in order of preference."""
        self.collectors = np.array([each.collector for each in formats])
        self.marks = np.array([marked.get(slot, 0) for slot in range(len(self.names))], np.int32)
        """For each slot, the format that its presence shows."""
        self.wrappers = np.isin(np.arange(len(self.names)), wrappers)
        self.moves, self.slot_of_state = _trie(self._slots)

    def _add(self, name: str) -> int:
        slot = self._slots.setdefault(_fold(name), len(self._slots))
        if slot == len(self.names):
            self.names.append(name)
        return slot

    def slots(self, header: Iterable[str]) -> list[int]:
        """The slot of each name, or -1."""
        return [self._slots.get(_fold(name), -1) for name in header]

    def recognise(self, header: Sequence[str]) -> int:
        """The format of a table with these columns. Raises UnreadableInput if it has none."""
        slots = self.slots(header)
        number = max((int(self.marks[slot]) for slot in slots if slot >= 0), default=0)
        steps = self.steps[(self.steps[:, 3] == number) & np.isin(self.steps[:, 0], slots)]
        found = {COLUMNS[column].name for column in steps[:, 1]}
        for wanted in (("src_addr", "dst_addr"), ("packets", "bytes", "total_bytes")):
            if found.isdisjoint(wanted):
                raise UnreadableInput(
                    f"no {wanted[0]} or {wanted[1]} column among {', '.join(header)[:200]!r}: "
                    "rename one, or map it under [input.columns] in the config"
                )
        for slot in steps[:, 0]:
            if slots.count(slot) > 1:
                raise UnreadableInput(f"two columns are named {self.names[slot]}: remove one")
        return number


def vocabulary_for(settings: InputSettings) -> Vocabulary:
    """The vocabulary with this user's columns, built once."""
    return _cached(tuple(settings.columns.items()))


@lru_cache(maxsize=8)
def _cached(own: tuple[tuple[str, str], ...]) -> Vocabulary:
    return Vocabulary(dict(own))


def _fields(format_: Format, own: Mapping[str, str]) -> Iterable[tuple[str, str]]:
    if not format_.collector:
        yield from own.items()
    for columns in (NATIVE.columns, format_.columns):
        for column, names in columns.items():
            if format_.collector or column not in own:
                yield from ((column, name) for name in names.split())


def _fold(name: str) -> bytes:
    return name.strip().encode(errors="replace").lower().translate(None, _IGNORED)


def _trie(slots: Mapping[bytes, int]) -> tuple[np.ndarray, np.ndarray]:
    """A state machine that folds a name as `_fold` does, and ends in a state that has its slot."""
    states = {b"": _ROOT}
    for name in slots:
        for length in range(1, len(name) + 1):
            states.setdefault(name[:length], len(states) + 1)
    moves = np.full((len(states) + 1, 256), _DEAD, np.uint16)
    slot_of_state = np.full(len(moves), -1, np.int32)
    for name, state in states.items():
        slot_of_state[state] = slots.get(name, -1)
        if name:
            parent = states[name[:-1]]
            moves[parent, name[-1]] = moves[parent, name.upper()[-1]] = state
    moves[:, list(_IGNORED)] = np.arange(len(moves))[:, None]
    return moves, slot_of_state
