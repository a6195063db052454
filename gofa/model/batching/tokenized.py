"""Samples as token ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gofa.model.copying.plan import CopyGraph

# Placeholder ids in the decoder's tokens, for embeddings that are not in the backbone's vocabulary.
MEMORY, QUESTION_MARKER, TEXT_MARKER = -1, -2, -3
COPY = -4  # reserves a position for a token that copy attention may select
NUM_SUBJECT_MARKS = 2

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class TokenizedTarget:
    """The decoder reads `opening`, which targets share, then `context`, then any one of `answers`.

    `memories` index the nodes, or summaries, that replace the context's MEMORY tokens. The last is the target's.
    The tokens that copy attention selects in `copy_graph` replace the context's COPY tokens.
    """

    task: str
    memories: tuple[int, ...]
    opening: Tokens
    context: Tokens
    answers: list[Tokens]
    uses_direct_readout: bool = True
    copy_graph: CopyGraph | None = None


@dataclass(frozen=True)
class Summary:
    """The hierarchical encoder's input for one node. The summaries of `children` replace MEMORY tokens in `text`."""

    height: int
    children: tuple[int, ...]
    text: Tokens


@dataclass(frozen=True)
class TokenizedSample:
    """A sample has `nodes` (graph encoder), `summaries` (hierarchical encoder), or neither (plain backbone).

    `distances` count the edges to the nearest NOG. A row of `edges` is source, target, index in `edge_texts`.
    `num_cut_texts` counts the node texts, edge texts and completions that were truncated to `max_length`.
    `marks` pair a node with its index, 0 or 1, among the subjects of a question.
    """

    targets: list[TokenizedTarget]
    num_encoder_tokens: int = 0
    nodes: Sequence[Tokens] = ()
    distances: Sequence[int] = ()
    edges: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.int64))
    edge_texts: Sequence[Tokens] = ()
    summaries: Sequence[Summary] = ()
    num_cut_texts: int = 0
    marks: Sequence[tuple[int, int]] = ()

    @property
    def num_answer_tokens(self) -> int:
        return sum(len(answer) for target in self.targets for answer in target.answers)

    @property
    def num_decoder_tokens(self) -> int:
        openings = {target.opening for target in self.targets}
        return self.num_answer_tokens + sum(len(target.context) for target in self.targets) + sum(map(len, openings))

    @property
    def num_tokens(self) -> int:
        return self.num_encoder_tokens + self.num_decoder_tokens
