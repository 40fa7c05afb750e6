"""Lists of prefixes as people write them: on a command line, or in a file with one a line."""

import re
from ipaddress import ip_network
from pathlib import Path

from prefixhunter.model import Network

COMMENT = re.compile(r"#.*|(?:^|\s)//.*")
WORD = re.compile(r"""[^\s,;"'\ufeff\u200b]+""")
LOOSE_MASK = re.compile(r"[\s,;]((?:255\.\d+|0\.\d+)\.\d+\.\d+)(?![/\d])")
"""A router's `192.0.2.0 255.255.255.0` or `192.0.2.0 0.0.0.255` would read as two hosts."""


def parse_prefix(text: str) -> Network:
    """An address stands for itself, and host bits are cleared, as FastNetMon does."""
    try:
        return ip_network(text.strip(), strict=False)
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not a prefix such as 192.0.2.0/24") from None


def _prefixes(text: str) -> list[Network]:
    if mask := LOOSE_MASK.search(text):
        raise ValueError(f"{mask[1]} is a mask, not a prefix such as 192.0.2.0/24")
    return [parse_prefix(word) for word in WORD.findall(text)]


def read_networks(path: Path) -> list[Network]:
    """A bad line is an error: skipping it would leave a prefix unwatched."""
    found: list[Network] = []
    text = path.read_text(encoding="utf-8", errors="replace")  # a comment may be in any encoding
    for number, line in enumerate(text.split("\n"), 1):
        try:
            found += _prefixes(COMMENT.sub("", line))
        except ValueError as error:
            advice = "write prefixes and # comments only, saved as UTF-8"
            raise ValueError(f"{path}, line {number}: {error}: {advice}") from None
    return found


def networks_in(text: str, folder: Path, *, may_be_empty: bool = False) -> list[Network]:
    """The prefixes in `text`, or else in the file that it names, relative to `folder`."""
    try:
        return _prefixes(text)
    except ValueError as error:
        path = folder / Path(text).expanduser()
        try:
            found = read_networks(path)
        except OSError as reason:
            raise ValueError(f"{error}, nor a file to read ({reason.strerror})") from None
    if not (found or may_be_empty):
        raise ValueError(f"{path} holds no prefix")
    return found
