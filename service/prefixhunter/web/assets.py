"""The page's files: those in static/, and one module written from the table of vectors."""

import json
from pathlib import Path

from prefixhunter.flows.vectors import REFLECTORS, VECTORS

_STATIC = Path(__file__).with_name("static")


def read(name: str) -> str:
    """One file's text. KeyError if the page has none of that name."""
    if name == "names.js":
        labels = {vector.name: vector.label for vector in VECTORS}
        labels |= {f"{s}_reflection": f"{s.upper()} reflection" for s in REFLECTORS.values()}
        return f"export const VECTOR_LABELS = {json.dumps(labels)};\n"
    return {path.name: path for path in _STATIC.iterdir()}[name].read_text(encoding="utf-8")
