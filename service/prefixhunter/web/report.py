"""Detections as one self-contained HTML page, drawn by the live page's own components."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from html import escape

from prefixhunter.detect.detection import Detection, History
from prefixhunter.model import Frozen
from prefixhunter.web.assets import read

MAX_HISTORIES = 500
"""A history takes some 50 kB, and a browser must be able to open the file."""
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)


class _Contents(Frozen):
    title: str
    facts: dict[str, str]
    detections: Sequence[Detection]
    histories: dict[str, History]


def render(
    detections: Sequence[Detection],
    histories: Mapping[str, History],
    *,
    title: str,
    facts: Mapping[str, str] | None = None,
) -> str:
    """The page, to be saved as UTF-8. It loads nothing and runs no script but its own.

    `histories` is keyed by detection id and may have gaps. `facts` are shown under the title, as
    in `{"Records": "1,200,000"}`. A single detection is shown in full at once.
    """
    facts = dict(facts or {})
    charted = [detection for detection in detections if detection.id in histories]
    if len(charted) > MAX_HISTORIES:
        charted.sort(key=lambda d: (d.severity == "critical", d.is_alarm), reverse=True)
        facts["Charts and flows"] = f"For the {MAX_HISTORIES} gravest"
    kept = {detection.id: histories[detection.id] for detection in charted[:MAX_HISTORIES]}
    contents = _Contents(title=title, facts=facts, detections=detections, histories=kept)
    # No `<` may stand in the data, or a name such as `</script>` would end its element.
    data = contents.model_dump_json().replace("<", "\\u003c")
    script = _bundle("report.js", set())
    style = "".join(read(name) for name in ("base.css", "components.css"))
    policy = f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}; img-src data:; base-uri 'none'">
<link rel="icon" href="data:image/svg+xml;base64,{b64encode(read("icon.svg").encode()).decode()}">
<title>{escape(title)}</title>
<style>{style}</style>
<main id="view" tabindex="-1"><noscript>This report needs JavaScript.</noscript></main>
<script type="application/json" id="contents">{data}</script>
<script type="module">{script}</script>
</html>
"""


def _bundle(name: str, included: set[str]) -> str:
    """A module with each import replaced by its source, once. They then share one scope."""
    if name in included:
        return ""
    included.add(name)
    return _IMPORT.sub(lambda found: _bundle(found[1], included), read(name))


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
