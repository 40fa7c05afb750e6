"""Streaming network anomaly detection: flows in, the anomalous prefix out."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prefixhunter.extremes.extreme_hunter import ExtremeHunter
    from prefixhunter.extremes.tail_hunter import TailHunter
    from prefixhunter.search.posterior_search import PosteriorSearch
    from prefixhunter.search.tasks import Tasks

__all__ = ["ExtremeHunter", "PosteriorSearch", "TailHunter", "Tasks"]

_MODULES = {
    "ExtremeHunter": "extremes.extreme_hunter",
    "PosteriorSearch": "search.posterior_search",
    "TailHunter": "extremes.tail_hunter",
    "Tasks": "search.tasks",
}


def __getattr__(name: str) -> object:
    """Import an algorithm on first use, so that the command line starts without NumPy."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
