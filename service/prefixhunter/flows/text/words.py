"""Cells that are neither plain numbers, addresses nor ISO times. Each distinct one is read once.

Every reader returns a number, or raises ValueError.
"""

import re
from base64 import b64decode
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from ipaddress import ip_address
from zoneinfo import ZoneInfo

import orjson

ABSENT = frozenset({"", "-", "(empty)", "null", "none", "nan", "na", "n/a", "#n/a", "\\n", "[]"})
NOT_IP = 256
MAX_EXPORTER_LENGTH = 64

# IANA's keywords by number, which goflow2, pmacct, nfdump and /etc/protocols mostly follow.
_KEYWORDS = """hopopt icmp igmp ggp ipv4 st tcp cbt egp igp bbn-rcc-mon nvp-ii pup argus emcon xnet
chaos udp mux dcn-meas hmp prm xns-idp trunk-1 trunk-2 leaf-1 leaf-2 rdp irtp iso-tp4 netblt
mfe-nsp merit-inp dccp 3pc idpr xtp ddp idpr-cmtp tp++ il ipv6 sdrp ipv6-route ipv6-frag idrp rsvp
gre dsr bna esp ah i-nlsp swipe narp mobile tlsp skip ipv6-icmp ipv6-nonxt ipv6-opts"""
PROTOCOLS = {
    **{name: number for number, name in enumerate(_KEYWORDS.split())},
    **{"ip": 0, "ipip": 4, "ipencap": 4, "frag6": 44, "ipsec-esp": 50, "ipsec-ah": 51},
    **{"icmpv6": 58, "icmp6": 58, "eigrp": 88, "ospf": 89, "ospfigp": 89, "etherip": 97},
    **{"pim": 103, "ipcomp": 108, "vrrp": 112, "l2tp": 115, "sctp": 132, "udplite": 136},
    **{"mpls-in-ip": 137, "rtp": 17, "rtcp": 17, "udt": 17},  # Argus names these three kinds of UDP
    **dict.fromkeys(["arp", "rarp", "ipx/spx", "llc", "lldp", "man", "decr", "loop"], NOT_IP),
}
_FLAGS = {letter: 1 << bit for bit, letter in enumerate("FSRPAUEC")} | {"W": 128}
_FLAG_NAMES = re.compile(r"(FIN|SYN|RST|PSH|ACK|URG|ECE|CWR)")
_HISTORY = {"s": "S", "h": "SA", "a": "A", "d": "PA", "f": "FA", "r": "R"}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u2019\xa0\u202f])\d{3}(\1\d{3})*")
_ROUNDED = re.compile(r"\d([.,]\d{0,8})?E\+\d+")  # a spreadsheet has dropped the seconds
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y")
_NAMED_DAYS = ("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MOMENT = re.compile(r"(.+?)[ T]+(\d\d?):(\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?(.*)", re.I)


def number(text: str, decimal_comma: bool) -> float:
    """A number with a sign, in hex, or with marks between thousands.

    >>> number("1,234,567", False), number("1.234,5", True), number("0x1b", False)
    (1234567.0, 1234.5, 27.0)
    """
    if text[:2] in ("0x", "0X"):
        return float(int(text, 16))
    point = "," if decimal_comma else "."
    whole, _, fraction = text.partition(point)
    if grouped := _GROUPED.fullmatch(whole):
        whole = whole.replace(grouped[1], "")
    return float(f"{whole}.{fraction}" if fraction else whole)


def count(text: str, decimal_comma: bool) -> float:
    """A whole number. `1.000` is refused where `.` is the decimal point: it may be a thousand."""
    if (grouped := _GROUPED.fullmatch(text)) and grouped[2]:
        return float(text.replace(grouped[1], ""))
    if grouped and grouped[1] == ("," if decimal_comma else "."):
        raise ValueError(text)
    return number(text, decimal_comma)


def time(text: str, decimal_comma: bool, zone: ZoneInfo) -> float:
    """A date as people and spreadsheets write it, if it can be read in one way only."""
    if text.startswith("0000-00-00"):  # pmacct's unset time
        return float("nan")
    if not (parts := _MOMENT.fullmatch(text)):
        if _ROUNDED.fullmatch(text):
            raise ValueError(text)
        return number(text, decimal_comma)
    day, hour, rest, half, offset = parts.groups()
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    offset = "Z" if offset.upper() in ("Z", "UTC", "GMT") else offset
    moment = datetime.fromisoformat(f"{_day(day)}T{hours:02}:{rest}{offset}")
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


@lru_cache(maxsize=256)
def _day(text: str) -> date:
    days = set()
    for layout in _NAMED_DAYS if re.search("[A-Za-z]", text) else _DAYS:
        with suppress(ValueError):
            days.add(datetime.strptime(text.replace(",", ""), layout).date())  # noqa: DTZ007
    (only,) = days
    return only


def protocol(text: str) -> float:
    """A protocol's number, from its name."""
    if (found := PROTOCOLS.get(text.lower())) is None:
        raise ValueError(text)
    return found


def flags(text: str) -> float:
    """TCP flags as letters (`...A..S.`), as names (`["SYN", "ACK"]`) or in hex."""
    if text[:2] in ("0x", "0X"):
        return int(text, 16)
    letters = set(_FLAG_NAMES.sub(lambda name: name[0][0], text.upper())) - set(".[]\"', |+-*")
    if not letters <= _FLAGS.keys():
        raise ValueError(text)
    return sum({_FLAGS[letter] for letter in letters})


def hex_flags(text: str) -> float:
    """Suricata's two hex digits."""
    return int(text, 16)


def history(text: str) -> float:
    """Zeek's letters (upper case for the originator) as its flags + 256 * the responder's."""
    sent = "".join(_HISTORY.get(letter.lower(), "") for letter in text if letter.isupper())
    return flags(sent) + 256 * flags("".join(_HISTORY.get(letter, "") for letter in text))


def state(text: str) -> float:
    """Argus's `S_RA` as the source's flags + 256 * the other side's. `CON` has none."""
    sent, is_tcp, answered = re.sub("[^FSRPAUEC_]", "", text).partition("_")
    return flags(sent) + 256 * flags(answered) if is_tcp else 0


def event(text: str) -> float:
    """1 for the one kind of Suricata event that is counted."""
    return text.lower() == "flow"


def truth(text: str) -> float:
    """Yes or no."""
    return ("false", "true", "no", "yes", "f", "t", "n", "y").index(text.lower()) % 2


def exporter(text: str) -> str:
    """An exporter's name, out of JSON's escapes or goflow v1's base64."""
    with suppress(ValueError):
        text = orjson.loads(f'"{text}"')
    text = " ".join(text.split())
    if text.endswith("=="):
        with suppress(ValueError):
            text = str(ip_address(b64decode(text, validate=True)))
    if len(text) > MAX_EXPORTER_LENGTH or not text.isprintable():
        raise ValueError(text)
    return "" if text == "0.0.0.0" else text
