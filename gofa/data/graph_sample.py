"""Samples drawn from a graph, whose targets also carry the inputs of the classifiers and the retriever's result.

Tasks produce these subclasses and `gofa.inference` consumes them. The network reads only the `Sample` fields.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gofa.classifiers.queries import LabelQuery, Query
from gofa.data.formats import FROM_PROMPT, TO_PROMPT
from gofa.data.sample import Sample, Target
from gofa.graphs import Graph, Hidden
from gofa.retrieval.result import Candidate


@dataclass(frozen=True)
class GraphQuestion:
    """A question that the retriever has read, with the user's ids in `text` and graph indices for nodes.

    `subjects` are the nodes that it names by id, `sampled_nodes` those of its sample, `read_nodes` the sampled nodes
    within one hop of its prompt node's neighbors, and `retrieved_nodes` those of the evidence.
    """

    graph: Graph = field(compare=False, repr=False)
    text: str
    subjects: tuple[int, ...]
    sampled_nodes: tuple[int, ...]
    read_nodes: tuple[int, ...]
    retrieved_nodes: tuple[int, ...]
    hidden: Hidden
    part: int | None = None

    @property
    def last_turn(self) -> str:
        """The user's last message if `text` is a transcript, or else all of `text`."""
        return self.text.rpartition("\nUser: ")[2]


@dataclass(frozen=True)
class GraphTarget(Target):
    """`query` is the classifier's input for `choices`, and `label_query` the regressor's input for a set or a number.

    `candidates` are the retriever's answers, most probable first, and `question` is what it was asked.
    """

    query: Query | None = None
    candidates: tuple[Candidate, ...] = ()
    label_query: LabelQuery | None = None
    question: GraphQuestion | None = None


@dataclass(frozen=True)
class GraphSample(Sample):
    targets: Sequence[GraphTarget]

    @classmethod
    def from_sample(cls, sample: Sample) -> "GraphSample":
        """Return `sample` if it is a `GraphSample`, or else a copy whose targets only the decoder can answer."""
        if isinstance(sample, cls):
            return sample
        return replace(cls(**vars(sample)), targets=[GraphTarget(**vars(target)) for target in sample.targets])


def remove_neighbors(sample: Sample) -> GraphSample:
    """Keep only each target's subject nodes, without the graph's edges (the paper's GOFA-SN)."""
    nodes: list[str] = []
    edges: list[tuple[int, int, str]] = []
    targets = []
    for target in GraphSample.from_sample(sample).targets:
        nog, subjects = len(nodes), sample.get_subjects(target)
        nodes.append(sample.nodes[target.node])
        subject_text = " ".join(word for subject in subjects for word in sample.nodes[subject].split())
        evidence = tuple(line for line in target.evidence if line.removesuffix(" \u2026") in subject_text)
        query = target.query and replace(target.query, isolated=True)
        label_query = target.label_query
        label_query = label_query and replace(label_query, base_query=replace(label_query.base_query, isolated=True))
        targets.append(
            replace(
                target, node=nog, query=query, label_query=label_query, evidence=evidence, candidates=(), question=None
            )
        )
        for subject in subjects:
            if subject != target.node:
                edges += [(len(nodes), nog, TO_PROMPT), (nog, len(nodes), FROM_PROMPT)]
                nodes.append(sample.nodes[subject])
    keep_end = tuple(new.node for old, new in zip(sample.targets, targets, strict=True) if old.node in sample.keep_end)
    return GraphSample(nodes, edges, targets, sample.num_skipped, name=sample.name, keep_end=keep_end)


def remove_evidence(sample: Sample) -> GraphSample:
    """Drop the evidence and the retriever's candidates, so that the decoder reads only its memory."""
    sample = GraphSample.from_sample(sample)
    targets = [
        replace(target, evidence=(), candidates=(), question=None, reads_text=False) for target in sample.targets
    ]
    return replace(sample, targets=targets)
