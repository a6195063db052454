"""Random walks from the nodes of many queries at once, as sparse `[queries, nodes]` probability matrices.

A ring is such a matrix for one walk length. A walk never re-enters its query's subjects, so their labels cannot leak.
The work per query is bounded for any graph size and degree, and its result is independent of the other queries.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gofa.classifiers.queries import Query

_MAX_FIRST_STEP_EDGES, _MAX_LATER_STEP_EDGES = 512, 32  # per node
_BEAM_WIDTH = 32  # nodes expanded per step


class WalkEdges(NamedTuple):
    """The edges at a ring's nodes, each `[edges]`: `rows` are query indices, `shares` transition probabilities."""

    rows: np.ndarray
    neighbors: np.ndarray
    relations: np.ndarray
    incoming: np.ndarray
    shares: np.ndarray


class BatchWalker:
    """Walks for `queries` that share one graph and one set of hidden splits."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self.graph, self.queries = queries[0].graph, queries
        self.shape = (len(queries), self.graph.num_nodes)
        self._subjects = self._encode_pairs([query.subjects or query.members for query in queries])
        self._isolated = np.array([query.isolated for query in queries])
        self._hidden_pairs = np.full((max(len(query.hidden.pairs) for query in queries), 2, len(queries)), -1)
        for row, query in enumerate(queries):
            for index, pair in enumerate(query.hidden.pairs):
                self._hidden_pairs[index, :, row] = sorted(pair)

    def _encode_pairs(self, nodes: Sequence[Sequence[int]]) -> np.ndarray:
        return np.array([row * self.shape[1] + node for row, group in enumerate(nodes) for node in group], np.int64)

    def build_start_ring(self, role: int) -> csr_array:
        rows, nodes = np.divmod(self._encode_pairs([query.roles[role] for query in self.queries]), self.shape[1])
        return normalize_row_sums(csr_array((np.ones(len(rows)), (rows, nodes)), self.shape))

    def build_ring(self, rows: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> csr_array:
        """Build a ring from COO entries: drop each query's subjects, and scale non-empty rows to sum to 1."""
        is_other = ~np.isin(rows.astype(np.int64) * self.shape[1] + nodes, self._subjects)
        return normalize_row_sums(csr_array((weights[is_other], (rows[is_other], nodes[is_other])), self.shape))

    def find_edges(self, ring: csr_array, limit: int = _MAX_LATER_STEP_EDGES) -> WalkEdges:
        entries = ring.tocoo()
        ends = self.graph.get_incident_edges(entries.col, self.queries[0].hidden.splits, limit)
        rows, nodes = entries.row[ends.owners], entries.col[ends.owners]
        lower, higher = np.minimum(nodes, ends.neighbors), np.maximum(nodes, ends.neighbors)
        visible = ~self._isolated[rows]
        for hidden_lower, hidden_higher in self._hidden_pairs:
            visible &= (lower != hidden_lower[rows]) | (higher != hidden_higher[rows])
        owners, neighbors, relations, incoming = (column[visible] for column in ends)
        return WalkEdges(
            rows[visible], neighbors, relations, incoming, entries.data[owners] / np.bincount(owners)[owners]
        )

    def run_walks(self, role: int, num_steps: int) -> tuple[list[csr_array], list[WalkEdges]]:
        """Return the rings after 0 to `num_steps` steps from `role`, and the edges available at each step."""
        rings, step_edges = [self.build_start_ring(role)], list[WalkEdges]()
        for _ in range(num_steps):
            steps = (
                self.find_edges(keep_top_k(rings[-1], _BEAM_WIDTH))
                if step_edges
                else self.find_edges(rings[0], _MAX_FIRST_STEP_EDGES)
            )
            rings.append(self.build_ring(steps.rows, steps.neighbors, steps.shares))
            step_edges.append(steps)
        return rings, step_edges


def normalize_row_sums(weights: csr_array) -> csr_array:
    totals = np.repeat(weights.sum(axis=1), np.diff(weights.indptr))
    return csr_array((weights.data / np.maximum(totals, 1e-30), weights.indices, weights.indptr), weights.shape)


def keep_top_k(weights: csr_array, count: int) -> csr_array:
    """Keep the `count` largest entries of each row of `weights`, scaled to sum to 1."""
    entries = weights.tocoo()
    order = np.lexsort((entries.col, -entries.data, entries.row))
    top_entries = order[np.arange(len(order)) - weights.indptr[entries.row] < count]
    return normalize_row_sums(
        csr_array((entries.data[top_entries], (entries.row[top_entries], entries.col[top_entries])), weights.shape)
    )


def drop_empty_columns(weights: csr_array) -> tuple[csr_array, np.ndarray]:
    """Return the non-empty columns of `weights` and their original indices."""
    used_columns, columns = np.unique(weights.indices, return_inverse=True)
    return csr_array((weights.data, columns, weights.indptr), (weights.shape[0], len(used_columns))), used_columns


def find_common_neighbors(query: Query) -> np.ndarray:
    """Return all common neighbors of the two subjects. A walk would only sample those of a hub."""
    source_neighbors, target_neighbors = (query.graph.get_neighbors(node, query.hidden) for node in query.subjects)
    common = np.intersect1d(source_neighbors, target_neighbors)
    return common[:0] if query.isolated else np.setdiff1d(common, query.subjects)
