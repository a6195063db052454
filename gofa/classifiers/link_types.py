"""Which types of nodes a graph links, so that no link of another kind is proposed."""

from collections.abc import Collection, Iterator
from weakref import WeakKeyDictionary

import numpy as np

from gofa.graphs import SPLITS, Graph

_UNKNOWN = -1
_MIN_EDGES_TO_INFER = 32
_CHUNK_SIZE = 1 << 22


class LinkTypes:
    """The unordered pairs of node types among the edges outside `hidden_splits`.

    A graph without node types has two if no node is both a source and a target, as with users and items.
    """

    def __init__(self, graph: Graph, hidden_splits: Collection[str]) -> None:
        if graph.type_names:
            self._types = graph.node_types(np.arange(graph.num_nodes)).astype(np.int64)
        else:
            self._types = _infer_sides(graph, hidden_splits)
        self._num_types = self._types.max(initial=0) + 1
        codes = [np.unique(self._encode_pairs(*ends)) for ends in _iter_edge_chunks(graph, hidden_splits)]
        self._linked_codes = np.concatenate([np.zeros(0, np.int64), *codes])

    @staticmethod
    def from_graph(graph: Graph, hidden_splits: Collection[str]) -> "LinkTypes":
        cache, key = _CACHE.setdefault(graph, {}), frozenset(hidden_splits)
        return cache.get(key) or cache.setdefault(key, LinkTypes(graph, hidden_splits))

    def _encode_pairs(self, nodes: np.ndarray | int, others: np.ndarray) -> np.ndarray:
        """Return a code for each pair's types, which is negative if either type is unknown."""
        types, other_types = self._types[nodes], self._types[others]
        return np.minimum(types, other_types) * self._num_types + np.maximum(types, other_types)

    def is_linkable(self, nodes: np.ndarray | int, others: np.ndarray) -> np.ndarray:
        """Return, for each pair, whether the graph links such types. True if a type is unknown or there is no edge."""
        codes = self._encode_pairs(nodes, others)
        return np.isin(codes, self._linked_codes) | (codes < 0) | (not len(self._linked_codes))


_CACHE: WeakKeyDictionary[Graph, dict[frozenset[str], LinkTypes]] = WeakKeyDictionary()


def _iter_edge_chunks(graph: Graph, hidden_splits: Collection[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    hidden_indices = [SPLITS.index(split) for split in hidden_splits]
    for start in range(0, graph.num_edges, _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        is_visible = ~np.isin(graph.edge_splits[chunk], hidden_indices)
        yield graph.edge_sources[chunk][is_visible], graph.edge_targets[chunk][is_visible]


def _infer_sides(graph: Graph, hidden_splits: Collection[str]) -> np.ndarray:
    """Return 0 for sources and 1 for targets if the two are disjoint, and `_UNKNOWN` for all other nodes."""
    (is_source, is_target), num_edges = np.zeros((2, graph.num_nodes), bool), 0
    for sources, targets in _iter_edge_chunks(graph, hidden_splits):
        is_source[sources], is_target[targets], num_edges = True, True, num_edges + len(sources)
    sides = np.full(graph.num_nodes, _UNKNOWN, np.int64)
    if num_edges >= _MIN_EDGES_TO_INFER and not (is_source & is_target).any():
        sides[is_source], sides[is_target] = 0, 1
    return sides
