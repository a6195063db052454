"""Align a reference answer with the nodes whose tokens contain it. Only the training loss uses the alignment.

An answer is a list of items separated by ";". Head h must copy the h-th node that each item mentions, so one head
lists a set of nodes, and several heads list paths.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from gofa.data.node_ids import TAG

MIN_COVERAGE = 0.5  # the fraction of an item's words that a node must contain, unless the item contains the node's text
MAX_ALIGNED_CHARACTERS = 400


class CopyMode(IntEnum):
    """What a head passes to the decoder for each node that it selects."""

    NOTHING = 0
    ID = 1
    TEXT = 2


@dataclass(frozen=True)
class Alignment:
    """`spans` has a `(head, nodes)` pair for each copied part of the answer; any one of `nodes` supplies that part."""

    mode: CopyMode
    spans: list[tuple[int, list[int]]]


def align_answer(question: str, answer: str, tags: Sequence[str], texts: Sequence[str], num_heads: int) -> Alignment:
    """Align `answer` with the nodes that have these `tags` and `texts`. Node 0 is the NOG, which is never copied.

    The IDs that `question` contains need no copying. An empty `question` is a completion: its answer is one item,
    which is aligned with the node that shares the most words with it.
    """
    if TAG.search(answer):
        nodes = {tag: node for node, tag in enumerate(tags) if node and tag and tag not in question}
        mentions = ([nodes[tag] for tag in TAG.findall(item) if tag in nodes] for item in answer.split(";"))
        spans = [(head, [node]) for item in mentions for head, node in enumerate(item[:num_heads])]
        return Alignment(CopyMode.ID if spans else CopyMode.NOTHING, spans)
    node_words = [frozenset(), *map(_extract_words, texts[1:])]
    items = answer[:MAX_ALIGNED_CHARACTERS].split(";") if question else [answer]
    matches = (_match_nodes(_extract_words(item), node_words, MIN_COVERAGE if question else 0) for item in items)
    spans = [(0, match) for match in matches if match]
    return Alignment(CopyMode.TEXT if spans else CopyMode.NOTHING, spans)


@lru_cache(maxsize=1 << 15)
def _extract_words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text[:MAX_ALIGNED_CHARACTERS].lower()))


def _match_nodes(words: frozenset[str], node_words: Sequence[frozenset[str]], min_coverage: float) -> list[int]:
    """Return the nodes that share the most with `words`. A word weighs less the more nodes contain it."""
    overlaps = [words & text for text in node_words]
    frequencies = Counter(word for overlap in overlaps for word in overlap)
    scores = {
        node: (sum(len(word) / frequencies[word] for word in sorted(overlap)), -len(node_words[node]))
        for node, overlap in enumerate(overlaps)
        if overlap and (len(overlap) >= min_coverage * len(words) or overlap == node_words[node])
    }
    best_score = max(scores.values(), default=None)
    return [node for node, score in scores.items() if score == best_score]
