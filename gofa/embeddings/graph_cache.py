"""An in-memory cache of objects derived from a graph and an encoder, with the lifetime of the graph."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from gofa.embeddings.encoders import SentenceEncoder
from gofa.graphs.graph import Graph

Value = TypeVar("Value")
_CACHE: WeakKeyDictionary[Graph, dict[tuple[Any, str], Any]] = WeakKeyDictionary()
_LOCK = threading.RLock()  # reentrant: one factory may call another


def get_or_create(graph: Graph, encoder: SentenceEncoder, factory: Callable[[Graph, SentenceEncoder], Value]) -> Value:
    """Return `factory(graph, encoder)`, calling it once per graph and encoder."""
    with _LOCK:
        values = _CACHE.setdefault(graph, {})
        if (factory, encoder.fingerprint) not in values:
            values[factory, encoder.fingerprint] = factory(graph, encoder)
        return values[factory, encoder.fingerprint]
