"""The classifiers' only access to labels: those of training nodes, and never that of the queried node."""

import numpy as np
from scipy.sparse import csr_array

from gofa.graphs import SPLITS, Graph

_MIN_LABELED_NODES = 512
_RIDGE_PENALTY = 3.0


def has_known_label(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    return (graph.labels[nodes] >= 0) & (graph.node_splits[nodes] == SPLITS.index("train"))


def find_known_nodes(graph: Graph) -> np.ndarray:
    return graph.get_split_nodes("train")[has_known_label(graph, graph.get_split_nodes("train"))]


def sum_label_weights(graph: Graph, ring: csr_array) -> csr_array:
    """Return the mass of `ring` on each known label, `[queries, labels]`. Rings exclude their queries' subjects."""
    entries = ring.tocoo()
    is_known = has_known_label(graph, entries.col)
    coordinates = entries.row[is_known], graph.labels[entries.col[is_known]]
    return csr_array((entries.data[is_known], coordinates), (ring.shape[0], len(graph.label_names)))


def select_labeled_nodes(graph: Graph, landmarks: np.ndarray) -> np.ndarray:
    """Return the labeled `landmarks`, which are already embedded, and more training nodes if those are too few."""
    labeled_landmarks = np.sort(landmarks[has_known_label(graph, landmarks)])
    other_nodes = np.setdiff1d(find_known_nodes(graph), labeled_landmarks)
    count = min(max(_MIN_LABELED_NODES - len(labeled_landmarks), 0), len(other_nodes))
    return np.union1d(labeled_landmarks, other_nodes[np.arange(count) * len(other_nodes) // max(count, 1)])


class LeaveOneOutRidge:
    """Ridge regression from `vectors`, `[nodes, width]`, to the one-hot labels of the sorted `nodes`."""

    def __init__(self, graph: Graph, nodes: np.ndarray, vectors: np.ndarray) -> None:
        vectors, labels = vectors.astype(np.float64), np.zeros((len(nodes), len(graph.label_names)))
        labels[np.arange(len(nodes)), graph.labels[nodes]] = 1
        self.nodes = nodes
        self._projections = np.linalg.solve(
            vectors.T @ vectors + _RIDGE_PENALTY * np.eye(vectors.shape[1]), vectors.T
        ).T
        self._weights = self._projections.T @ labels
        self._residuals = (labels - vectors @ self._weights) / (
            1 - (vectors * self._projections).sum(axis=1, keepdims=True)
        )

    def compute_scores(self, vectors: np.ndarray, subjects: np.ndarray) -> np.ndarray:
        """Return `[queries, labels]`. Each row is exactly that of a fit without its subject (Sherman-Morrison)."""
        scores = vectors @ self._weights
        (rows,) = np.nonzero(np.isin(subjects, self.nodes))
        indices = np.searchsorted(self.nodes, subjects[rows])
        scores[rows] -= (vectors[rows] * self._projections[indices]).sum(axis=1, keepdims=True) * self._residuals[
            indices
        ]
        return scores
