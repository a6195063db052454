"""The decoder's input for a batch, as one prefix tree of tokens.

Targets share the common prefixes of their openings, and a target's answers share its context and their common
prefixes. Sorted sequences are a tree's branches in depth-first order, so each is joined to the previous one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gofa.kernels.attention import TokenTree
from gofa.model.batching.tokenized import MEMORY, TokenizedTarget, Tokens


@dataclass(frozen=True)
class DecoderPlan:
    """`shared_prefix` is the common prefix of all openings, and so the first rows of `tokens`.

    `memory_rows` index the encoder's flattened output, one for each MEMORY in `tokens`. `context_ends` has the last
    row of each target's context. `labels` are the targets' answers, concatenated; `label_rows` has the row that
    predicts each, and `label_targets` its target.
    """

    tokens: np.ndarray
    tree: TokenTree
    shared_prefix: Tokens
    memory_rows: np.ndarray
    context_ends: np.ndarray
    labels: np.ndarray
    label_rows: np.ndarray
    label_targets: np.ndarray


def _count_shared_prefix(first: Tokens, second: Tokens) -> int:
    if first == second:
        return len(first)
    differences = (index for index, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(first), len(second)))


class _TreeBuilder:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.subtree_ends: list[int] = []
        self.path: list[int] = []

    def add_branch(self, depth: int, tokens: Tokens) -> None:
        """Truncate the current path to `depth` rows, and append `tokens` to it as new rows."""
        first = len(self.tokens)
        for row in self.path[depth:]:
            self.subtree_ends[row] = first
        self.path[depth:] = range(first, first + len(tokens))
        self.tokens += tokens
        self.positions += range(depth, depth + len(tokens))
        self.subtree_ends += [0] * len(tokens)

    def add_sequence(self, depth: int, previous: Tokens, tokens: Tokens) -> None:
        """Replace `previous`, the path from `depth` on, with `tokens`, reusing the rows of their common prefix."""
        num_shared = _count_shared_prefix(previous, tokens)
        self.add_branch(depth + num_shared, tokens[num_shared:])


def plan_decoder(targets: Sequence[TokenizedTarget]) -> DecoderPlan:
    builder = _TreeBuilder()
    memory_rows: list[int] = []
    context_ends = np.empty(len(targets), np.int64)
    predictors: list[list[list[int]]] = [[[] for _ in target.answers] for target in targets]
    opening: Tokens = ()
    for target_index in sorted(range(len(targets)), key=lambda target_index: targets[target_index].opening):
        target = targets[target_index]
        builder.add_sequence(0, opening, target.opening)
        opening = target.opening
        builder.add_branch(len(opening), target.context)
        num_slots = target.context.count(MEMORY) // max(1, len(target.memories))
        memory_rows += [row * num_slots + slot for row in target.memories for slot in range(num_slots)]
        context_ends[target_index], depth = builder.path[-1], len(builder.path)
        previous_answer: Tokens = ()
        for answer, choice in sorted((answer[:-1], choice) for choice, answer in enumerate(target.answers)):
            builder.add_sequence(depth, previous_answer, answer)
            previous_answer, predictors[target_index][choice] = answer, builder.path[depth - 1 :]
    builder.add_branch(0, ())
    return DecoderPlan(
        np.array(builder.tokens),
        TokenTree(np.array(builder.positions), np.array(builder.subtree_ends)),
        opening[: _count_shared_prefix(min(target.opening for target in targets), opening)],
        np.array(memory_rows),
        context_ends,
        np.array([token for target in targets for answer in target.answers for token in answer]),
        np.array([row for answers in predictors for answer in answers for row in answer]),
        np.repeat(np.arange(len(targets)), [sum(map(len, target.answers)) for target in targets]),
    )
