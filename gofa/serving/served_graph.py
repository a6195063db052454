"""One version of the served graph, with all that the server derives from it."""

import logging
import threading
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.api.gofa import Gofa
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.graphs.search import TextIndex
from gofa.graphs.summary import summarize_graph
from gofa.graphs.text import truncate_text
from gofa.inference.requests import RequestBuilder
from gofa.serving.conversation import ConversationResolver
from gofa.serving.examples import build_examples
from gofa.serving.subgraphs import format_nodes

logger = logging.getLogger(__name__)

MAX_LISTED_NAMES, MAX_SEARCH_RESULTS = 50, 10
_MAX_SUBSTRING_NODES = 100_000  # beyond these, nodes are found by whole words only


class ServedGraph:
    """`settings` are keywords of `Gofa.ask`, such as `hops`."""

    def __init__(self, model: Gofa, graph: Graph, settings: dict[str, Any]) -> None:
        self.model, self.graph, self.settings = model, graph, settings
        self.request_builder = RequestBuilder(graph, settings | {"retriever": model.retriever}, model.record)
        self.conversations = ConversationResolver(self.request_builder, model.retriever)
        self.hidden = self.request_builder.get_config("questions").hidden

    @cached_property
    def overview(self) -> dict[str, Any]:
        """The graph's size, its most frequent node types, relations and classes with counts, and example questions."""
        graph, summary = self.graph, summarize_graph(self.graph)
        counts = np.bincount(graph.edge_relations, minlength=graph.num_relations)
        relations = [index for index in np.argsort(-counts, kind="stable")[:MAX_LISTED_NAMES].tolist() if counts[index]]
        classes = {} if graph.label_kind == "number" else summary["labels"]
        return {
            **{key: summary[key] for key in ("kind", "directed", "fingerprint")},
            "num_nodes": graph.num_nodes,
            "num_edges": graph.num_edges,
            "num_parts": graph.num_parts,
            "node_types": _list_counts([*summary.get("node_types", {}).items()]),
            "relations": _list_counts([(graph.get_relation(index).name, int(counts[index])) for index in relations])
            | {"total": int(np.count_nonzero(counts))},
            "classes": _list_counts([*classes.items()]),
            "examples": build_examples(self.model, self.request_builder, relations),
        }

    def search_nodes(self, text: str) -> list[dict[str, Any]]:
        """Return the node with the id `text`, then those whose names contain it, then matches of its words."""
        graph, index = self.graph, TextIndex.from_graph(self.graph)
        positions = pc.find_substring(self._names, text.casefold()).to_numpy()
        matches = np.flatnonzero(positions >= 0)
        lengths = pc.utf8_length(self._names.take(matches)).to_numpy()
        nodes = [
            *(node for node in graph.find_nodes([text]).tolist() if node >= 0),
            *matches[np.lexsort((lengths, positions[matches] > 0))][:MAX_SEARCH_RESULTS].tolist(),
            *index.search(text, MAX_SEARCH_RESULTS),
        ] or index.search_fuzzy(text.split(), MAX_SEARCH_RESULTS)
        return format_nodes(graph, [*dict.fromkeys(nodes)][:MAX_SEARCH_RESULTS])

    @cached_property
    def _names(self) -> pa.Array:
        names = self.graph.node_names(range(min(self.graph.num_nodes, _MAX_SUBSTRING_NODES)))
        return pa.array([name.casefold() for name in names], pa.string())


def _list_counts(counts: list[tuple[str, int]]) -> dict[str, Any]:
    frequent = sorted(counts, key=lambda item: -item[1])[:MAX_LISTED_NAMES]
    return {
        "items": [{"name": truncate_text(name, 80), "count": count} for name, count in frequent],
        "total": len(counts),
    }


class GraphVersions:
    """Follows the updates of a prepared graph. A request keeps the version that it started with. Thread-safe."""

    def __init__(self, served_graph: ServedGraph) -> None:
        self._current, self._lock, self._last_error = served_graph, threading.Lock(), ""

    def get_latest(self) -> ServedGraph:
        """Return the directory's current version, or the previous one if that cannot be opened."""
        with self._lock:
            current = self._current
            try:
                if (graph := current.graph.open_latest()) is not current.graph:
                    self._current = ServedGraph(current.model, graph, current.settings)
                    logger.info("Serving the updated graph: %d nodes and %d edges", graph.num_nodes, graph.num_edges)
                self._last_error = ""
            except (GofaError, OSError) as error:
                if str(error) != self._last_error:
                    logger.warning("Still serving the previous version of the graph: %s", error)
                self._last_error = str(error)
            return self._current
