"""The graph that one target's copy attention reads, and the index plan for a batch of them. NumPy only."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gofa.kernels.indexing import compute_offsets
from gofa.model.copying.alignment import Alignment, CopyMode

Tokens = tuple[int, ...]
NUM_ROLES = 3  # the NOG, and the first and second node that the question names


@dataclass(frozen=True)
class CopyGraph:
    """The nodes that can reach one NOG, which is node 0. Other targets' prompt nodes are excluded.

    `nodes` are indices in the sample. `ids` and `texts` are each node's ID tokens and text tokens, and `id_ranks` its
    position in the ascending order of IDs. A row of `edges` is source, target and index in `edge_texts`. `roles` lists
    the NOG and then the marked nodes. `alignment` is present only in training.
    """

    question: Tokens
    is_completion: bool
    nodes: list[int]
    ids: list[Tokens]
    id_ranks: list[int]
    texts: list[Tokens]
    edges: np.ndarray
    edge_texts: list[Tokens]
    roles: list[int]
    alignment: Alignment | None = None


@dataclass(frozen=True)
class CopyPlan:
    """Several copy graphs as one, with a self-loop on every node. Distinct texts and questions are stored once.

    `questions` is [Q, T], padded with -1. The distinct tokens of text i are `bag_tokens[bag_offsets[i]:...]`.
    `question_rows` and `question_texts` are [graphs]; `node_graphs` and `node_texts` are [nodes]; `roles` is
    [nodes, NUM_ROLES]; `edges` is [3, edges]: source, target and text. `node_offsets` is [graphs + 1].
    """

    questions: np.ndarray
    bag_tokens: np.ndarray
    bag_offsets: np.ndarray
    question_rows: np.ndarray
    question_texts: np.ndarray
    node_offsets: np.ndarray
    node_graphs: np.ndarray
    node_texts: np.ndarray
    roles: np.ndarray
    edges: np.ndarray

    @classmethod
    def from_graphs(cls, graphs: Sequence[CopyGraph]) -> "CopyPlan":
        text_rows: dict[Tokens, int] = {(): 0}

        def index_texts(texts: Sequence[Tokens]) -> np.ndarray:
            return np.array([text_rows.setdefault(text, len(text_rows)) for text in texts], np.int64)

        node_counts = np.array([len(graph.nodes) for graph in graphs])
        node_offsets = compute_offsets(node_counts)
        nodes = np.arange(node_offsets[-1])
        edges, roles = [np.stack((nodes, nodes, np.zeros_like(nodes)))], np.zeros((len(nodes), NUM_ROLES), np.float32)
        for graph, offset in zip(graphs, node_offsets, strict=False):
            sources, targets, texts = graph.edges.T
            edges.append(np.stack((sources + offset, targets + offset, index_texts(graph.edge_texts)[texts])))
            roles[offset + np.array(graph.roles), range(len(graph.roles))] = 1
        question_rows = {question: row for row, question in enumerate(dict.fromkeys(g.question for g in graphs))}
        questions = np.full((len(question_rows), max(map(len, question_rows))), -1)
        for question, row in question_rows.items():
            questions[row, : len(question)] = question
        question_texts = index_texts([graph.question for graph in graphs])
        node_texts = index_texts([text for graph in graphs for text in graph.texts])
        bags = [dict.fromkeys(text) for text in text_rows]
        return cls(
            questions,
            np.array([token for bag in bags for token in bag], np.int64),
            compute_offsets(np.array([len(bag) for bag in bags]))[:-1],
            np.array([question_rows[graph.question] for graph in graphs]),
            question_texts,
            node_offsets,
            np.repeat(np.arange(len(graphs)), node_counts),
            node_texts,
            roles,
            np.concatenate(edges, axis=1),
        )


@dataclass(frozen=True)
class CopyLabels:
    """The alignments of a batch. `modes` is [graphs, H], and `span_graphs` [spans].

    A column of `candidates` [3, candidates] is a span, its head, and a node of the plan that supplies it.
    """

    modes: np.ndarray
    span_graphs: np.ndarray
    candidates: np.ndarray

    @classmethod
    def from_graphs(cls, graphs: Sequence[CopyGraph], num_heads: int) -> "CopyLabels":
        modes = np.full((len(graphs), num_heads), CopyMode.NOTHING, np.int64)
        span_graphs: list[int] = []
        candidates, offset = [], 0
        for row, graph in enumerate(graphs):
            assert graph.alignment is not None
            for head, nodes in graph.alignment.spans:
                modes[row, head] = graph.alignment.mode
                candidates += [(len(span_graphs), head, offset + node) for node in nodes]
                span_graphs.append(row)
            offset += len(graph.nodes)
        return cls(modes, np.array(span_graphs, np.int64), np.array(candidates, np.int64).reshape(-1, 3).T.copy())
