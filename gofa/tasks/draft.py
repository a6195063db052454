"""A sample under construction. A task is a function that adds questions to a `Draft`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from gofa.classifiers.queries import Query
from gofa.data import formats
from gofa.data.evidence import build_neighborhood_evidence
from gofa.data.graph_sample import GraphSample, GraphTarget
from gofa.data.node_ids import assign_numbers, format_tag
from gofa.data.sample import MAX_SAMPLE_NODES
from gofa.data.source import Source
from gofa.data.structure import build_adjacency
from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph, Hidden, Subgraph
from gofa.tasks.roots import Root

Item = TypeVar("Item")


class Draft:
    """Nodes are positions in the subgraph; `nodes[position]` is the index in `graph`.

    `texts` are without their ID sentence, and `format_tags` are the IDs (`[NODEID.AB]`) that name nodes in questions.
    `roots` are the nodes that the subgraph was drawn around. `eligible` are those of the split being drawn: a task
    must take its answers from these alone. `rng` is the only randomness that a task may use.
    """

    def __init__(self, source: Source, root: Root, subgraph: Subgraph, rng: np.random.Generator, split: str) -> None:
        self.source, self.root, self.rng, self.split = source, root, rng, split
        self.graph: Graph = source.graph
        self.nodes: list[int] = subgraph.nodes.tolist()
        self.edges = subgraph.edges
        self.roots = [self.nodes.index(node) for node in root.nodes]
        self.ids = self.graph.node_ids(subgraph.nodes)
        self.texts = self.graph.node_texts(subgraph.nodes)
        assert source.node_ids is not None
        self.numbers = assign_numbers(self.ids, source.node_ids, rng)
        self.tags = [format_tag(number) for number in self.numbers]
        self.task = ""
        self.hidden = Hidden()
        self._targets: list[GraphTarget] = []
        self._prompts: list[str] = []
        self._prompt_edges: list[tuple[int, int, str]] = []
        self._keep_end: list[int] = []
        self._bare: set[int] = set()
        self._evidence_subjects: dict[int, list[int]] = {}

    @cached_property
    def eligible(self) -> list[int]:
        if self.split == "all" or self.root.part is not None:
            return list(range(len(self.nodes)))
        split_codes = {"train": (-1, 0), "val": (1,), "test": (2,)}[self.split]
        splits = self.graph.node_splits.data
        return [position for position, node in enumerate(self.nodes) if splits[node] in split_codes]

    @cached_property
    def neighbours(self) -> list[set[int]]:
        """The neighbors of each node in either direction, excluding prompt nodes."""
        return build_adjacency(len(self.nodes), self.edges)

    def shuffled(self, items: Iterable[Item]) -> list[Item]:
        result = list(items)
        self.rng.shuffle(result)
        return result

    def build_query(self, kind: str, choices: Iterable[str], text: str = "") -> Query:
        """Build the classifier query about the roots, or else the subgraph. It ignores edits to this draft."""
        members = () if self.roots else tuple(self.nodes)
        isolated = self.source.hops == 0 and self.root.members is None
        return Query(self.graph, kind, tuple(choices), tuple(self.root.nodes), members, text, self.hidden, isolated)

    def ask(
        self,
        question: str,
        answer: str,
        about: Iterable[int],
        *,
        choices: Sequence[str] = (),
        label: str = "",
        keep_end: bool = True,
        query: Query | None = None,
        evidence: Iterable[str] = (),
    ) -> None:
        """Add a prompt node with `question`, connected in both directions to the nodes in `about`.

        A prompt node over the model's text limit keeps its end if `keep_end`, else its start. The decoder reads the
        whole question, and the lines of `evidence` that fit its budget. `label` is the short answer used for accuracy.
        Raises `GofaError` for an empty question, an `answer` outside `choices`, or a node outside the subgraph.
        """
        if not question:
            raise GofaError(f"the task {self.task} asked an empty question")
        if choices and answer and answer not in choices:
            raise GofaError(f"the task {self.task} gave the answer {answer!r}, which is not among its choices")
        prompt_node = len(self.nodes) + len(self._prompts)
        for node in dict.fromkeys(map(int, about)):
            if not 0 <= node < len(self.nodes):
                raise GofaError(f"the task {self.task} asked about node {node} of a subgraph of {len(self.nodes)}")
            self._prompt_edges += [(node, prompt_node, formats.TO_PROMPT), (prompt_node, node, formats.FROM_PROMPT)]
        self._prompts.append(question)
        self._keep_end += [prompt_node] * keep_end
        target = GraphTarget(prompt_node, question, answer, self.task, tuple(choices), label=label, query=query)
        self._targets.append(replace(target, evidence=tuple(evidence)))

    def update_target(self, **fields: Any) -> None:
        """Replace `fields` of the most recent target."""
        self._targets[-1] = replace(self._targets[-1], **fields)

    def show_surroundings(self, subjects: Iterable[int]) -> None:
        """Use the texts of `subjects` and their neighbors as evidence for the most recent target.

        The texts are read in `build_sample`, after every task has hidden its answers.
        """
        self._evidence_subjects[len(self._targets) - 1] = list(subjects)

    def ask_at_node(
        self, node: int, question: str, answer: str, *, label: str = "", keep_end: bool = False, bare: bool = False
    ) -> None:
        """Decode at a node of the graph: a completion if `question` is empty. A `bare` node gets no ID sentence."""
        if bare:
            self._bare.add(node)
        self._keep_end += [node] * keep_end
        self._targets.append(GraphTarget(node, question, answer, self.task, label=label))

    def add_link(self, node: int, other: int, text: str) -> None:
        self.edges = [*self.edges, (node, other, text), (other, node, text)]
        vars(self).pop("neighbours", None)

    def remove_links(self, node: int, other: int) -> None:
        self.edges = [edge for edge in self.edges if edge[:2] not in ((node, other), (other, node))]
        vars(self).pop("neighbours", None)

    def build_sample(self) -> GraphSample | None:
        """Return the sample, or None if no task added a question."""
        if not self._targets:
            return None
        for index, subjects in self._evidence_subjects.items():
            is_completed = not self._targets[index].prompt
            lines = build_neighborhood_evidence(self.graph, self.texts, self.edges, subjects, is_completed=is_completed)
            self._targets[index] = replace(self._targets[index], evidence=tuple(lines), reads_text=is_completed)
        texts = [formats.NODE_PREFIX.format(tag) + text for tag, text in zip(self.tags, self.texts, strict=True)]
        for node in self._bare:
            texts[node] = self.texts[node]
        return GraphSample(
            texts + self._prompts,
            self.edges + self._prompt_edges,
            self._targets,
            node_ids=tuple(self.ids),
            tags=tuple(self.tags),
            name=self.root.name,
            keep_end=tuple(self._keep_end),
        )


def create_draft(source: Source, root: Root, rng: np.random.Generator, split: str, hide_links: bool) -> Draft:
    """Sample the subgraph of `root`. `source` must have its defaults; `hide_links` hides val and test links."""
    hidden = Hidden(SPLITS[1:] if hide_links else (), root.cut)
    if root.members is not None:
        subgraph = source.graph.get_subgraph(root.members, hidden)
    else:
        subgraph = source.graph.sample_subgraph(root.nodes, rng, source.hops, source.nodes_per_hop, hidden)
        if len(subgraph.nodes) >= MAX_SAMPLE_NODES:
            raise GofaError(
                f"a subgraph has {len(subgraph.nodes):,} nodes; with its question the limit is {MAX_SAMPLE_NODES:,}. "
                "Lower hops or nodes_per_hop"
            )
    draft = Draft(source, root, subgraph, rng, split)
    draft.hidden = hidden
    return draft
