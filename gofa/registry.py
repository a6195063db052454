"""Implementations of the `Graph` methods that live in higher packages, such as the readers behind `Graph.load`.

`gofa/__init__.py` registers them by dotted name, so `graphs` imports none of them and each is imported on first use.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

_DOTTED_NAMES: dict[str, str] = {}


def register_graph_methods(**dotted_names: str) -> None:
    """Bind each keyword, the name of a `Graph` method, to the dotted name of the function that implements it."""
    _DOTTED_NAMES.update(dotted_names)


def resolve_graph_method(name: str) -> Callable[..., Any]:
    """Import and return the function registered for the `Graph` method `name`."""
    return resolve_name(_DOTTED_NAMES[name])
