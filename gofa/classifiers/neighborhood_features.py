"""The neighborhoods of a batch of queries, by role and distance: nodes, their vectors, edges and known labels."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import TypeVar
from weakref import WeakKeyDictionary, proxy

import numpy as np
from scipy.sparse import csr_array

from gofa.classifiers.known_labels import LeaveOneOutRidge, select_labeled_nodes, sum_label_weights
from gofa.classifiers.queries import NODE, QUESTION, RELATION, WALK_LENGTHS, Query
from gofa.classifiers.walks import BatchWalker, drop_empty_columns, keep_top_k
from gofa.embeddings.encoders import SentenceEncoder, normalize_rows
from gofa.embeddings.vectors import GraphVectors, humanize_relation
from gofa.graphs import Graph

Value = TypeVar("Value")

_BATCH_SIZE = 512
NUM_EMBEDDED = 33  # texts per role: the subject and its most probable neighbors
_NUM_LANDMARKS, _NUM_APPROXIMATE_MEAN_NODES = 1024, 64
_NUM_SIMILAR, _SIMILARITY_SCALE = 16, 10.0
_NUM_COUNTED_NODES, _NUM_COUNTED_EDGES = 50_000, 512
_RIDGE_FRACTION = 0.05
_MAX_CACHED_NAMES = 1 << 14


class GraphStatistics:
    """Statistics of a graph's texts, labels and relations, computed lazily from fixed samples of its nodes."""

    def __init__(self, graph: Graph, encoder: SentenceEncoder) -> None:
        self._graph, self.encoder, self.vectors = proxy(graph), encoder, GraphVectors.from_graph(graph, encoder)
        self._name_vectors: dict[str, np.ndarray] = {}
        self._relation_counts: dict[frozenset[str], np.ndarray] = {}

    @staticmethod
    def from_graph(graph: Graph, encoder: SentenceEncoder) -> "GraphStatistics":
        cache = _STATISTICS_CACHE.setdefault(graph, {})
        return cache.get(encoder) or cache.setdefault(encoder, GraphStatistics(graph, encoder))

    def _sample_nodes(self, count: int) -> np.ndarray:
        """Sample `count` distinct nodes. A smaller sample is a prefix of a larger one."""
        num_nodes = self._graph.num_nodes
        # RandomState's stream is frozen, so scores outlive library upgrades.
        nodes = np.random.RandomState(0).randint(num_nodes, size=8 * count, dtype=np.int64)
        nodes = np.concatenate([nodes, np.arange(min(num_nodes, count))])
        return nodes[np.sort(np.unique(nodes, return_index=True)[1])[:count]]

    @cached_property
    def landmarks(self) -> np.ndarray:
        """A fixed node sample, used for the mean vector, for similarity search and to fit regressions."""
        return self._sample_nodes(_NUM_LANDMARKS)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.vectors.embed_nodes(self.landmarks).mean(axis=0)

    @cached_property
    def approximate_mean(self) -> np.ndarray:
        """The mean of fewer vectors, so that a free-form question need not embed all landmarks."""
        return self.vectors.embed_nodes(self._sample_nodes(_NUM_APPROXIMATE_MEAN_NODES)).mean(axis=0)

    @cached_property
    def landmark_vectors(self) -> np.ndarray:
        return self.vectors.embed_nodes(self.landmarks) - self.mean

    @cached_property
    def landmark_regression(self) -> np.ndarray:
        """`[landmarks, width]`: `targets @ landmark_regression` are a ridge regression's weights."""
        texts = self.landmark_vectors
        ridge = (_RIDGE_FRACTION * np.square(texts).sum() + 1e-6) * np.eye(texts.shape[1], dtype=np.float32)
        return np.linalg.solve(texts.T @ texts + ridge, texts.T).T

    @cached_property
    def median_text_length(self) -> float:
        return float(np.median([len(text) for text in self._graph.node_texts(self.landmarks)]))

    @cached_property
    def label_regression(self) -> LeaveOneOutRidge:
        nodes = select_labeled_nodes(self._graph, self.landmarks)
        return LeaveOneOutRidge(self._graph, nodes, self.vectors.embed_nodes(nodes) - self.mean)

    def embed_names(self, names: Sequence[str]) -> np.ndarray:
        cache = self._name_vectors = self._name_vectors if len(self._name_vectors) < _MAX_CACHED_NAMES else {}
        missing = [name for name in dict.fromkeys(names) if name not in cache]
        cache.update(zip(missing, self.encoder.encode([humanize_relation(name) for name in missing]), strict=True))
        return np.array([cache[name] for name in names], np.float32).reshape(len(names), self.encoder.width)

    def count_relations(self, hidden_splits: Collection[str]) -> np.ndarray:
        key = frozenset(hidden_splits)
        if key not in self._relation_counts:
            ends = self._graph.get_incident_edges(
                self._sample_nodes(_NUM_COUNTED_NODES), hidden_splits, _NUM_COUNTED_EDGES
            )
            self._relation_counts[key] = np.bincount(ends.relations, minlength=self._graph.num_relations)
        return self._relation_counts[key]


_STATISTICS_CACHE: WeakKeyDictionary[Graph, dict[SentenceEncoder, GraphStatistics]] = WeakKeyDictionary()


def group_queries(queries: Sequence[Query]) -> Iterator[list[int]]:
    """Yield batches of indices into `queries` that share a graph, a kind and hidden splits."""
    groups = defaultdict(list)
    for index, query in enumerate(queries):
        groups[query.graph, query.kind, frozenset(query.hidden.splits)].append(index)
    for indices in groups.values():
        yield from (indices[start : start + _BATCH_SIZE] for start in range(0, len(indices), _BATCH_SIZE))


def map_query_batches(
    compute_batch: Callable[["NeighborhoodFeatures"], Iterable[Value]],
    encoder: SentenceEncoder,
    queries: Sequence[Query],
    num_embedded: int = NUM_EMBEDDED,
) -> list[Value]:
    """Apply `compute_batch` to the features of each batch, and return one value per query, in the original order."""
    values: dict[int, Value] = {}
    for batch in group_queries(queries):
        neighborhood = NeighborhoodFeatures(encoder, [queries[index] for index in batch], num_embedded)
        values.update(zip(batch, compute_batch(neighborhood), strict=True))
    return [values[index] for index in range(len(queries))]


def rank_context_nodes(neighborhood: "NeighborhoodFeatures") -> list[list[int]]:
    """Return each query's subjects, followed by its neighbors in order of decreasing weight."""
    weights = csr_array(sum(2 * role.rings[0].sign() + role.neighbor_weights for role in neighborhood.roles)).tolil()
    return [
        [node for _, node in sorted(zip(np.negative(row), nodes, strict=True))]
        for nodes, row in zip(weights.rows, weights.data, strict=True)
    ]


class NeighborhoodFeatures:
    """The lazily computed features of one batch from `group_queries`. Each role embeds up to `num_embedded` texts."""

    def __init__(self, encoder: SentenceEncoder, queries: Sequence[Query], num_embedded: int = NUM_EMBEDDED) -> None:
        self.graph, self.encoder, self.queries, self.kind = queries[0].graph, encoder, queries, queries[0].kind
        walker = BatchWalker(queries)
        self.roles = [
            RoleFeatures(walker, role_index, encoder, num_embedded) for role_index in range(len(queries[0].roles))
        ]

    def split_by_query(self, choice_values: np.ndarray) -> list[np.ndarray]:
        return np.split(choice_values, np.cumsum([len(query.choices) for query in self.queries])[:-1])

    @property
    def statistics(self) -> GraphStatistics:
        return GraphStatistics.from_graph(self.graph, self.encoder)


class RoleFeatures:
    """`rings[d]`, `[queries, nodes]`, is the walk's distribution after `d` steps, and `edges[d]` its edges."""

    def __init__(self, walker: BatchWalker, role_index: int, encoder: SentenceEncoder, num_embedded: int) -> None:
        self._walker, self._encoder, self._num_embedded = walker, encoder, num_embedded
        self._graph, self._kind = walker.graph, walker.queries[0].kind
        self.rings, self.edges = walker.run_walks(role_index, WALK_LENGTHS[self._kind])
        self.degrees = np.bincount(self.edges[0].rows, minlength=len(walker.queries))

    @cached_property
    def neighbor_weights(self) -> csr_array:
        """`[queries, nodes]`: the most visited nodes around the subject, weighted by visit probability."""
        return keep_top_k(sum(self.rings[2:], self.rings[1]), NUM_EMBEDDED - 1)

    @cached_property
    def subject_vectors(self) -> np.ndarray:
        return self._average_vectors(keep_top_k(self.rings[0], self._num_embedded))

    @cached_property
    def neighbor_vectors(self) -> np.ndarray:
        return self._average_vectors(keep_top_k(self.neighbor_weights, self._num_embedded - 1))

    def _average_vectors(self, ring: csr_array) -> np.ndarray:
        """Return the `ring`-weighted mean of centered node vectors, `[queries, width]`; zero for an empty row."""
        statistics, (weights, nodes) = GraphStatistics.from_graph(self._graph, self._encoder), drop_empty_columns(ring)
        if not len(nodes):
            return np.zeros((ring.shape[0], self._encoder.width), np.float32)
        mean = statistics.approximate_mean if self._kind == QUESTION else statistics.mean
        return (weights @ (statistics.vectors.embed_nodes(nodes) - mean)).astype(np.float32)

    @cached_property
    def similar_nodes(self) -> csr_array:
        """A ring of the landmarks most similar to the subject's text (plus its neighbors', in a node query)."""
        if not self._num_embedded:
            return csr_array(self._walker.shape)
        statistics = GraphStatistics.from_graph(self._graph, self._encoder)
        query_vectors = self.subject_vectors + self.neighbor_vectors if self._kind == NODE else self.subject_vectors
        cosines = normalize_rows(query_vectors) @ normalize_rows(statistics.landmark_vectors).T
        top = np.argsort(-cosines, axis=1, kind="stable")[:, :_NUM_SIMILAR]
        weights = np.exp(_SIMILARITY_SCALE * np.take_along_axis(cosines, top, axis=1), dtype=np.float64)
        return self._walker.build_ring(
            np.indices(top.shape)[0].ravel(), statistics.landmarks[top].ravel(), weights.ravel()
        )

    @cached_property
    def relation_shares(self) -> dict[tuple[str, bool], csr_array]:
        """`[queries, relations]` edge shares by (distance, is incoming). An undirected edge counts both ways."""
        edges_by_distance = {str(distance): edges for distance, edges in enumerate(self.edges)}
        if self._kind == RELATION:
            edges_by_distance["similar"] = self._walker.find_edges(self.similar_nodes)
        shares, shape = {}, (self._walker.shape[0], self._graph.num_relations)
        for (distance, edges), incoming in product(edges_by_distance.items(), (False, True)):
            is_selected = (edges.incoming == incoming) | (not self._graph.directed)
            shares[distance, incoming] = csr_array(
                (edges.shares[is_selected], (edges.rows[is_selected], edges.relations[is_selected])), shape
            )
        return shares

    @cached_property
    def label_shares(self) -> dict[str, csr_array]:
        """`[queries, labels]` by distance: the probability mass on nodes that are known to have each label."""
        rings = {str(distance): ring for distance, ring in enumerate(self.rings) if distance}
        if self._kind == NODE:
            rings["similar"] = self.similar_nodes
        return {distance: sum_label_weights(self._graph, ring) for distance, ring in rings.items()}
