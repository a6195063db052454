"""The retriever's per-graph indexes and caches, each built on first use."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import ref

import numpy as np

from gofa.embeddings.encoders import SentenceEncoder
from gofa.embeddings.graph_cache import get_or_create
from gofa.embeddings.vectors import GraphVectors
from gofa.graphs.adjacency import Hidden
from gofa.graphs.graph import NOTHING_HIDDEN, Graph
from gofa.graphs.steps import RelationWalker
from gofa.retrieval.names import NameIndex
from gofa.retrieval.relations import EncodedRelation, center_vectors, encode_relations
from gofa.retrieval.schema import GraphSchema

if TYPE_CHECKING:
    from gofa.graphs.search import TextIndex

_MAX_CACHED_RELATIONS = 20_000


class GraphIndex:
    def __init__(self, graph: Graph, encoder: SentenceEncoder) -> None:
        self._graph, self.encoder = ref(graph), encoder
        self.vectors = GraphVectors.from_graph(graph, encoder)
        self._walkers: dict[frozenset[str], RelationWalker] = {}
        self._relations: dict[int, EncodedRelation] = {}

    @staticmethod
    def from_graph(graph: Graph, encoder: SentenceEncoder) -> "GraphIndex":
        """Return the cached index of `graph` and `encoder`, which lives as long as the graph."""
        return get_or_create(graph, encoder, GraphIndex)

    @property
    def graph(self) -> Graph:
        graph = self._graph()
        assert graph is not None
        return graph

    @cached_property
    def names(self) -> NameIndex:
        return NameIndex(self.graph)

    @property
    def texts(self) -> "TextIndex":
        from gofa.graphs.search import TextIndex

        return TextIndex.from_graph(self.graph)

    @cached_property
    def schema(self) -> GraphSchema:
        return GraphSchema(self.graph, self.get_walker(NOTHING_HIDDEN))

    @cached_property
    def type_vectors(self) -> np.ndarray:
        """`[len(schema.type_names), D]`, centered."""
        return center_vectors(self.encoder.encode(self.schema.type_names), self.encoder)

    def get_walker(self, hidden: Hidden) -> RelationWalker:
        if hidden.pairs:
            return RelationWalker(self.graph, hidden)
        splits = frozenset(hidden.splits)
        if splits not in self._walkers:
            self._walkers[splits] = RelationWalker(self.graph, hidden)
        return self._walkers[splits]

    def get_relations(self, indices: Sequence[int]) -> list[EncodedRelation]:
        """`indices` are those of relations or attributes."""
        if len(self._relations) > _MAX_CACHED_RELATIONS:
            self._relations = {}
        cache, schema = self._relations, self.schema
        if uncached := sorted(index for index in indices if index not in cache):
            names = [schema.get_relation_name(index) for index in uncached]
            relations = [index for index in uncached if not schema.is_attribute(index)]
            vectors = [self.vectors.embed_relations(relations), self.encoder.encode(names[len(relations) :])]
            cache.update(zip(uncached, encode_relations(names, np.concatenate(vectors), self.encoder), strict=True))
        return [cache[index] for index in indices]
