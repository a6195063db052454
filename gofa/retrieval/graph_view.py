"""A graph as one question sees it: without hidden edges, and with each attribute value as a leaf node."""

from collections.abc import Sequence

import numpy as np

from gofa.graphs.adjacency import Hidden
from gofa.graphs.steps import StepGroups, sort_unique
from gofa.graphs.text import truncate_text
from gofa.retrieval.index import GraphIndex

_SEARCHED_OWNERS = 8
_VALUE_CHARACTERS = 48


class GraphView:
    """Value nodes are numbered from `graph.num_nodes` upward, in the order in which they are first reached."""

    def __init__(self, index: GraphIndex, hidden: Hidden) -> None:
        self.index, self.graph, self.schema, self.hidden = index, index.graph, index.schema, hidden
        self._walker = index.get_walker(hidden)
        self.is_directed = self._walker.is_directed
        self._value_nodes: dict[tuple[int, int], int] = {}
        self._values: list[tuple[int, str]] = []  # the owner and the text of each value node

    def is_value(self, node: int) -> bool:
        return node >= self.graph.num_nodes

    def get_names(self, nodes: Sequence[int]) -> list[str]:
        names = iter(self.graph.node_names([node for node in nodes if not self.is_value(node)]))
        return [self._values[node - self.graph.num_nodes][1] if self.is_value(node) else next(names) for node in nodes]

    def embed_names(self, nodes: Sequence[int]) -> np.ndarray:
        """Return `[len(nodes), D]` unit vectors of the names or values."""
        is_value, array = np.array([self.is_value(node) for node in nodes], bool), np.array(nodes, np.int64)
        vectors = np.empty((len(nodes), self.index.encoder.width), np.float32)
        vectors[~is_value] = self.index.vectors.embed_names(array[~is_value])
        values = [truncate_text(value, _VALUE_CHARACTERS) for value in self.get_names(array[is_value].tolist())]
        vectors[is_value] = self.index.encoder.encode(values)
        return vectors

    def get_step_groups(self, nodes: np.ndarray, max_hubs: int | None = None) -> list[StepGroups]:
        """Return the ends of each step from the sorted `nodes`. Attributes are read from the first few nodes only."""
        if self.is_value(nodes[0]):
            return []
        groups = self._walker.get_step_groups(nodes, max_hubs)
        if not self.schema.attribute_names:
            return groups
        values: dict[int, list[int]] = {}
        for node in nodes[:_SEARCHED_OWNERS].tolist():
            for attribute in self.schema.get_attributes(node):
                values.setdefault(2 * attribute, []).append(self._get_value_node(node, attribute))
        return [*groups, {code: np.array(sorted(ends), np.int32) for code, ends in values.items()}]

    def get_edge_codes(self, nodes: np.ndarray) -> set[int]:
        """Return the codes of the edges at `nodes`, without attributes."""
        return {
            code for group in self._walker.get_step_groups(nodes[nodes < self.graph.num_nodes], 4) for code in group
        }

    def get_edge_steps(self, node: int) -> StepGroups:
        """Return the sorted neighbors of `node` by step code, without attributes."""
        return {code: chunks[0] for code, chunks in self._walker.get_steps(np.array([node], np.int32)).items()}

    def get_neighbors(self, nodes: np.ndarray, direction: int | None = None) -> np.ndarray:
        """Return the sorted neighbors of `nodes`: by any edge, or forward (`direction` 0) or backward (1)."""
        steps = self._walker.get_steps(nodes).items()
        chunks = [chunk for code, group in steps if direction in (None, code & 1) for chunk in group]
        return sort_unique(np.concatenate([np.zeros(0, np.int32), *chunks]))

    def follow_steps(self, nodes: np.ndarray, codes: tuple[int, ...]) -> np.ndarray:
        """Return the sorted distinct ends of any of `codes`, which belong to one relation, from `nodes`."""
        relation, count = codes[0] >> 1, self.graph.num_nodes
        if not self.schema.is_attribute(relation):
            return self._walker.follow_steps(nodes[nodes < count], codes)
        if codes[0] & 1:
            ends = [self._values[node - count][0] for node in nodes.tolist()]
        else:
            owners = [node for node in nodes.tolist() if relation in self.schema.get_attributes(node)]
            ends = [self._get_value_node(owner, relation) for owner in owners]
        return sort_unique(np.array(ends, np.int32))

    def _get_value_node(self, owner: int, attribute: int) -> int:
        if (owner, attribute) not in self._value_nodes:
            self._value_nodes[owner, attribute] = self.graph.num_nodes + len(self._values)
            self._values.append((owner, self.schema.get_attributes(owner)[attribute]))
        return self._value_nodes[owner, attribute]
