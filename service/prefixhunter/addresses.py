"""The HOST:PORT notation of listeners and of the Host header."""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit


def split_address(text: str) -> tuple[str, int]:
    """The host and port of `127.0.0.1:8080` or `[::1]:8080`. `:8080` is every IPv4 address."""
    try:
        parts = urlsplit(f"//{text.strip()}")
        if parts.port is not None and not parts.path:
            return parts.hostname or "0.0.0.0", parts.port
    except ValueError:
        pass
    raise ValueError(f'"{text}" is not HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080')


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@lru_cache(maxsize=64)
def is_loopback(address: str) -> bool:
    """Whether HOST or HOST:PORT can only mean this machine, whatever DNS says."""
    try:
        host = urlsplit(f"//{address}").hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
