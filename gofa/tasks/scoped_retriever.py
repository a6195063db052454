"""The retriever, restricted to the part of a graph that a question may be answered from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from gofa.graphs import Graph, Hidden
from gofa.graphs.steps import RelationWalker
from gofa.graphs.text import extract_name
from gofa.retrieval.index import GraphIndex
from gofa.retrieval.names import MAX_NAME_CHARACTERS, normalize_name
from gofa.retrieval.result import NOT_IN_GRAPH, RetrievalResult, RetrieverExample

if TYPE_CHECKING:
    from gofa.retrieval.retriever import Retriever


class ScopedRetriever:
    """Searches the whole `graph`, or only `part` of a collection, without the `hidden` edges."""

    def __init__(self, retriever: "Retriever", graph: Graph, part: int | None, hidden: Hidden) -> None:
        self.retriever, self.graph, self.hidden = retriever, graph, hidden
        self._members: list[int] | None = None
        if part is not None:
            self.graph, self.hidden = _build_part_graph(graph, part, tuple(hidden.splits)), Hidden()
            self._members = graph.get_part_nodes(part).tolist()

    def _to_local_indices(self, nodes: Sequence[int]) -> list[int]:
        members = self._members
        return list(nodes) if members is None else [members.index(node) for node in nodes if node in members]

    def retrieve(self, question: str, about: Sequence[int], max_nodes: int) -> RetrievalResult:
        result = self.retriever.find(self.graph, question, self._to_local_indices(about), self.hidden, max_nodes)
        if (members := self._members) is None:
            return result
        return replace(result, nodes=tuple(members[node] for node in result.nodes))

    def build_retriever_example(self, question: str, about: Sequence[int], answers: Sequence[str]) -> RetrieverExample:
        """Resolve `answers` to nodes by id or name. If none matches, the example is labeled as free text."""
        nodes: list[int] | None = []
        if [*map(normalize_name, answers)] != [normalize_name(NOT_IN_GRAPH)]:
            names = [answer if len(answer) <= MAX_NAME_CHARACTERS else extract_name(answer) for answer in answers]
            nodes_by_name = GraphIndex.from_graph(self.graph, self.retriever.encoder).names.find(names)
            nodes_by_id = self.graph.find_nodes(answers).tolist()
            nodes = [
                match
                for index, node in enumerate(nodes_by_id)
                for match in ([node] if node >= 0 else nodes_by_name.get(index, ()))
            ] or None
        return RetrieverExample(self.graph, question, nodes, self._to_local_indices(about), self.hidden)


@lru_cache(256)
def _build_part_graph(graph: Graph, part: int, hidden_splits: tuple[str, ...]) -> Graph:
    members, walker = graph.get_part_nodes(part), _get_walker(graph, hidden_splits)
    ids = dict(zip(members.tolist(), graph.node_ids(members), strict=True))
    edges = [
        {"source": ids[node], "target": ids[end], "text": graph.get_relation(step >> 1).name}
        for node in ids
        for step, pieces in walker.get_steps(np.array([node])).items()
        for end in (pieces[0].tolist() if step % 2 == 0 else ())
        if end in ids
    ]
    nodes = [{"id": name, "text": text} for name, text in zip(ids.values(), graph.node_texts(members), strict=True)]
    return Graph.from_records(nodes, edges, directed=walker.is_directed)


@lru_cache(4)
def _get_walker(graph: Graph, hidden_splits: tuple[str, ...]) -> RelationWalker:
    return RelationWalker(graph, Hidden(hidden_splits))
