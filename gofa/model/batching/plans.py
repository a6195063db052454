"""Index plans for packed batches. They hold NumPy arrays only, so loader workers can build them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gofa.kernels.indexing import Edges
from gofa.model.batching.decoder_plan import DecoderPlan, plan_decoder
from gofa.model.batching.tokenized import NUM_SUBJECT_MARKS, Summary, TokenizedSample, TokenizedTarget, Tokens


@dataclass(frozen=True)
class GraphPlan:
    """The disjoint union of the samples' graphs, with nodes sorted by distance to a NOG and edge texts by first use.

    Each layer therefore works on a prefix of the nodes, of the edges and of the edge texts.
    `marks` [nodes, 2] is 1 where a node is the first, or the second, subject of a question.
    """

    nodes: list[Tokens]
    distances: np.ndarray
    edges: Edges
    edge_texts: list[Tokens]
    marks: np.ndarray

    def count_nodes_within(self, distance: int) -> int:
        return int(np.searchsorted(self.distances, distance, side="right"))


@dataclass(frozen=True)
class Batch:
    """The encoder's output has a row for each NOG of `graph`, or for each summary. `target_rows` has each target's."""

    samples: Sequence[TokenizedSample]
    graph: GraphPlan
    summaries: list[Summary]
    target_rows: np.ndarray
    decoder: DecoderPlan

    @property
    def num_tokens(self) -> int:
        return sum(sample.num_tokens for sample in self.samples)

    @classmethod
    def from_samples(cls, samples: Sequence[TokenizedSample]) -> "Batch":
        summaries: list[Summary] = []
        targets: list[TokenizedTarget] = []
        offset = 0
        for sample in samples:
            summaries += [
                replace(summary, children=tuple(offset + child for child in summary.children))
                for summary in sample.summaries
            ]
            targets += [
                replace(target, memories=tuple(offset + row for row in target.memories)) for target in sample.targets
            ]
            offset += len(sample.summaries) + sample.distances.count(0)  # a sample lists its NOGs first
        target_rows = np.array([row for target in targets for row in target.memories[-1:]])
        return cls(samples, plan_graph(samples), summaries, target_rows, plan_decoder(targets))


def plan_graph(samples: Sequence[TokenizedSample]) -> GraphPlan:
    nodes = [text for sample in samples for text in sample.nodes]
    distances = np.array([distance for sample in samples for distance in sample.distances], np.int64)
    order = np.argsort(distances, kind="stable")
    new_indices = np.argsort(order)
    edge_texts: list[Tokens] = []
    tables, offset, marks = [], 0, np.zeros((len(nodes), NUM_SUBJECT_MARKS), np.float32)
    for sample in samples:
        tables.append(sample.edges + np.array([offset, offset, len(edge_texts)]))
        edge_texts += sample.edge_texts
        for node, mark in sample.marks:
            marks[offset + node, mark] = 1
        offset += len(sample.nodes)
    table = np.concatenate(tables)
    source, target, text = table[np.argsort(new_indices[table[:, 1]], kind="stable")].T
    text_indices: dict[Tokens, int] = {}
    text = np.array(
        [text_indices.setdefault(edge_texts[index], len(text_indices)) for index in text.tolist()], np.int64
    )
    edges = Edges(new_indices[source], new_indices[target], text)
    return GraphPlan([nodes[node] for node in order], distances[order], edges, list(text_indices), marks[order])


def split_by_budget(costs: Iterable[int], budget: int) -> Iterator[slice]:
    """Split a sequence into consecutive slices whose `costs` sum to at most `budget`, or that hold a single item."""
    start = total = end = 0
    for end, cost in enumerate(costs, 1):
        if total + cost > budget and end - 1 > start:
            yield slice(start, end - 1)
            start, total = end - 1, 0
        total += cost
    if end > start:
        yield slice(start, end)
