"""The retriever's result and its training example. Importing this module does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from gofa.graphs.adjacency import Hidden
from gofa.graphs.graph import NOTHING_HIDDEN, Graph

NOT_IN_GRAPH = "not in the graph"
MAX_ANSWER_NODES = 100


class Status(StrEnum):
    ANSWERED = "answered"
    NOT_IN_GRAPH = "not_in_graph"
    AMBIGUOUS = "ambiguous"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True)
class Candidate:
    """An answer or a refusal, with its probability.

    An answer is either nodes (`ids` and their display names in `texts`, best first) or computed `values`. A refusal has
    neither: its `hint` says what would help, and `suggestions` has the `(id, name)` of namesakes or similar names.
    `num_more` counts the omitted nodes, values or suggestions.
    """

    ids: tuple[str, ...]
    texts: tuple[str, ...]
    probability: float
    num_more: int = 0
    values: tuple[str, ...] = ()
    status: Status = Status.ANSWERED
    hint: str = ""
    suggestions: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if self.status is Status.ANSWERED and not (self.ids or self.values):
            object.__setattr__(self, "status", Status.NOT_IN_GRAPH)

    @staticmethod
    def from_nodes(graph: Graph, nodes: Sequence[int], probability: float, count: int = 0) -> "Candidate":
        """`nodes` are the first of `count` answer nodes."""
        ids, names = tuple(graph.node_ids(nodes)), tuple(graph.node_names(nodes))
        return Candidate(ids, names, probability, max(count - len(nodes), 0))

    @staticmethod
    def from_values(values: Sequence[str], probability: float) -> "Candidate":
        num_more = max(len(values) - MAX_ANSWER_NODES, 0)
        return Candidate((), (), probability, num_more, tuple(values[:MAX_ANSWER_NODES]))

    @staticmethod
    def from_refusal(status: Status, hint: str, probability: float = 1.0) -> "Candidate":
        return Candidate((), (), probability, status=status, hint=hint)

    @property
    def text(self) -> str:
        if self.status is Status.NOT_IN_GRAPH:
            return NOT_IN_GRAPH
        if self.status is not Status.ANSWERED:
            return f"{self.status}: {self.hint}"
        return "; ".join(self.values or self.texts) + (f"; and {self.num_more:,} more" if self.num_more else "")


@dataclass(frozen=True)
class RetrievalResult:
    """`nodes` are the node indices to read, linked entities first. `evidence` has text lines, best first.

    `candidates[0]` is the answer or the refusal, and the others are less probable answers. For an open question, which
    the decoder must answer from the evidence, `candidates` is empty and `status`, `probability` and `text` are None.
    """

    nodes: tuple[int, ...]
    evidence: tuple[str, ...]
    candidates: tuple[Candidate, ...] = ()

    @property
    def status(self) -> Status | None:
        return self.candidates[0].status if self.candidates else None

    @property
    def probability(self) -> float | None:
        return self.candidates[0].probability if self.candidates else None

    @property
    def text(self) -> str | None:
        return self.candidates[0].text if self.candidates else None


@dataclass(frozen=True)
class RetrieverExample:
    """A training question. `answers` are node indices: empty if the graph lacks the answer, None if it is not a node.

    `num_steps` is the gold path's length, which is known only for generated questions.
    """

    graph: Graph
    question: str
    answers: Sequence[int] | None
    about: Sequence[int] = ()
    hidden: Hidden = NOTHING_HIDDEN
    num_steps: int | None = None
