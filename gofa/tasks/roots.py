"""Sample roots: nodes, edges, node pairs, whole graphs of a collection, or turns of a conversation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.retrieval.result import RetrievalResult, RetrieverExample

_MAX_NEGATIVE_DRAWS = 400
_MIN_DONOR_EDGES = 200


@dataclass(frozen=True)
class Root:
    """The subgraph is drawn around `nodes`, unless `members` lists it. The links of the `cut` pairs are left out.

    `truth` is what the task asks for: a label, a relation, whether the pair is linked, a message or a question.
    `retrieval_result` is the retriever's result for that question.
    """

    nodes: tuple[int, ...] = ()
    members: np.ndarray | None = None
    part: int | None = None
    cut: tuple[tuple[int, int], ...] = ()
    truth: Any = None
    name: str = ""
    retrieval_result: RetrievalResult | None = None


class Roots(ABC):
    """The roots of one split of a source, numbered from 0.

    `settings` are the keys of a source that decide its subgraphs. `unit` is what is split into train, val and test.
    """

    settings: ClassVar[tuple[str, ...]] = ("hops", "nodes_per_hop", "node_ids")
    unit: ClassVar[str]
    items: np.ndarray

    def __init__(self, source: Source, split: str, hide_links: bool) -> None:
        self.source, self.split, self.hide_links = source, split, hide_links
        self.graph: Graph = source.graph

    @classmethod
    def get_class_for(cls, graph: Graph) -> type["Roots"]:
        """Return the class to use on `graph`: `PartRoots` for a collection. Raises `GofaError` if none fits."""
        return cls if graph.kind == "graph" else PartRoots

    def __len__(self) -> int:
        return len(self.items)

    @abstractmethod
    def get_root(self, number: int, rng: np.random.Generator) -> Root | None:
        """Return root `number`, or None if it is unusable."""

    def build_retriever_example(self, number: int, rng: np.random.Generator) -> RetrieverExample | None:
        """Return root `number` as a training example for the retriever, or None if it is not a question."""
        return None

    def get_anchor_nodes(self) -> np.ndarray | None:
        """Return one node per root, for locality ordering; None if roots never share nodes."""
        return None

    def get_answer_nodes(self) -> np.ndarray:
        """Return the nodes that answers are about. A part is represented by its first node."""
        return np.empty(0, np.int64)


class NodeRoots(Roots):
    unit = "nodes"

    def __init__(self, source: Source, split: str, hide_links: bool) -> None:
        super().__init__(source, split, hide_links)
        if split == "all":
            self.items = np.arange(self.graph.num_nodes, dtype=np.int32)
        elif split == "train":
            # A node in no split is not held out, so its text may be trained on.
            self.items = np.flatnonzero(self.graph.node_splits <= 0).astype(np.int32)
        else:
            self.items = self.graph.get_split_nodes(split)

    def get_root(self, number: int, rng: np.random.Generator) -> Root | None:
        node = self.items.item(number)
        return Root((node,), truth=self.graph.labels.item(node))

    def get_anchor_nodes(self) -> np.ndarray:
        return self.items

    def get_answer_nodes(self) -> np.ndarray:
        return self.items


class LabelledNodeRoots(NodeRoots):
    def __init__(self, source: Source, split: str, hide_links: bool) -> None:
        super().__init__(source, split, hide_links)
        nodes = self.graph.get_split_nodes(split) if split == "train" else self.items
        self.items = nodes[self.graph.is_labelled[nodes]]

    @classmethod
    def get_class_for(cls, graph: Graph) -> type[Roots]:
        return cls


class TextRoots(NodeRoots):
    """Single nodes without edges. Their graph can be a file of prose."""

    settings = ()

    @classmethod
    def get_class_for(cls, graph: Graph) -> type[Roots]:
        return cls

    def get_root(self, number: int, rng: np.random.Generator) -> Root:
        node = self.items.item(number)
        return Root((node,), members=np.array([node]), cut=((node, node),))


class EdgeRoots(Roots):
    """The two ends of an edge, which is cut. `truth` is its index in the graph's relations."""

    unit = "links"

    def __init__(self, source: Source, split: str, hide_links: bool) -> None:
        super().__init__(source, "train" if split == "all" and hide_links else split, hide_links)
        graph = self.graph
        self.items = (
            np.arange(graph.num_edges, dtype=np.int32) if self.split == "all" else graph.get_split_edges(self.split)
        )

    def get_root(self, number: int, rng: np.random.Generator) -> Root | None:
        source, target, relation = self.graph.get_edge(self.items.item(number))
        if source == target or (self.hide_links and not self._is_in_split(source, target)):
            return None
        return Root((source, target), cut=((source, target),), truth=relation)

    def _is_in_split(self, source: int, target: int) -> bool:
        """Splits apply to unordered pairs. A pair with edges in two splits belongs to the later one."""
        return self.split == "all" or self.graph.get_pair_split(source, target) == self.split

    def get_anchor_nodes(self) -> np.ndarray:
        return self.graph.edge_sources[self.items]


class RelationRoots(EdgeRoots):
    @classmethod
    def get_class_for(cls, graph: Graph) -> type[Roots]:
        if graph.kind != "graph":
            raise GofaError("needs one single graph")
        return cls


class PairRoots(RelationRoots):
    """Each edge yields a positive and a negative pair.

    The negative joins this edge's source to another edge's target, with both edges cut. The endpoints of both kinds
    are thus sampled by degree and lose one link, so degree does not reveal the label. The paper samples `uniform`ly.
    """

    def __init__(self, source: Source, split: str, hide_links: bool) -> None:
        super().__init__(source, split, hide_links)
        self.uniform = source.protocol == "paper"
        self.donors = max(
            self.items, self.graph.get_split_edges("train"), key=lambda edges: min(len(edges), _MIN_DONOR_EDGES)
        )

    def __len__(self) -> int:
        return 2 * len(self.items)

    def get_root(self, number: int, rng: np.random.Generator) -> Root | None:
        edge = super().get_root(number // 2, rng)
        if edge is None:
            return None
        if number % 2 == 0:
            return Root(edge.nodes, cut=edge.cut, truth=True)
        for _ in range(_MAX_NEGATIVE_DRAWS):
            cut: tuple[tuple[int, int], ...] = ()
            if self.uniform:
                source, target = rng.integers(self.graph.num_nodes, size=2).tolist()
            else:
                other, target, _ = self.graph.get_edge(self.donors.item(int(rng.random() * len(self.donors))))
                source, cut = edge.nodes[0], (*edge.cut, (other, target))
            if source != target and self._is_in_split(source, target) and not self.graph.has_edge(source, target):
                return Root((source, target), cut=cut, truth=False)
        return None

    def get_anchor_nodes(self) -> np.ndarray:
        return super().get_anchor_nodes().repeat(2)


class PartRoots(Roots):
    settings = ("node_ids",)
    unit = "parts"

    def __init__(self, source: Source, split: str, hide_links: bool) -> None:
        super().__init__(source, split, hide_links)
        self.items = np.arange(self.graph.num_parts) if split == "all" else self.graph.get_split_parts(split)

    def get_root(self, number: int, rng: np.random.Generator) -> Root:
        part = self.items.item(number)
        return Root(members=self.graph.get_part_nodes(part), part=part, name=self.graph.get_part_id(part))

    def get_answer_nodes(self) -> np.ndarray:
        return self.graph.get_first_nodes(self.items)


class ChatRoots(PartRoots):
    """A conversation of R rounds gives R - 1 roots: each later question, with the messages before it."""

    def __init__(self, source: Source, split: str, hide_links: bool) -> None:
        super().__init__(source, split, hide_links)
        rounds = self.graph.get_part_sizes()[self.items] // 2
        self.starts = np.concatenate([[0], np.cumsum(np.maximum(rounds - 1, 0))])

    @classmethod
    def get_class_for(cls, graph: Graph) -> type[Roots]:
        if graph.kind != "chat":
            raise GofaError("needs chat logs")
        return cls

    def __len__(self) -> int:
        return int(self.starts[-1])

    def get_root(self, number: int, rng: np.random.Generator) -> Root:
        position = int(self.starts.searchsorted(number, "right")) - 1
        part, length = self.items.item(position), 2 * (number - self.starts.item(position) + 1)
        messages = self.graph.get_part_nodes(part)
        question_and_reply = self.graph.node_texts(messages[length : length + 2])
        return Root(members=messages[:length], part=part, truth=question_and_reply, name=self.graph.get_part_id(part))
