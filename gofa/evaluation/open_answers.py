"""Marking an answer to a question that may have several right ones."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal

from gofa.evaluation import parsing
from gofa.retrieval.names import MAX_NAME_CHARACTERS, compute_name_keys, normalize_name
from gofa.retrieval.result import NOT_IN_GRAPH, Candidate, Status


def mark_nodes(candidate: Candidate, answers: Sequence[str]) -> tuple[bool, float]:
    """Return hits@1 and F1. An entry of `answers` may be a node's id, name or text; spelling is normalized."""
    if candidate.status is Status.ANSWERED:
        nodes = zip(candidate.ids, candidate.texts, strict=True)
        predicted = [compute_name_keys(*node) | {*map(_normalize_item, node)} for node in nodes]
        predicted = predicted or [{_normalize_item(value)} for value in candidate.values]
    else:
        predicted = [{normalize_name(NOT_IN_GRAPH)} if candidate.status is Status.NOT_IN_GRAPH else set()]
    expected = [
        compute_name_keys("", answer) if len(answer) > MAX_NAME_CHARACTERS else {_normalize_item(answer)}
        for answer in answers
    ]
    return _compute_hit_and_f1(predicted, expected, candidate.num_more)


def mark_text(text: str, answers: Sequence[str], lenient: bool = False) -> tuple[bool, float]:
    """Return hits@1 and F1 of a `text` that lists answers. If `lenient`, containing a correct one is a hit."""
    expected = [{_normalize_item(answer)} for answer in answers]
    items = [text] if {_normalize_item(text)} in expected else re.split(r"[;|\n]", text.strip())
    is_hit, f1 = _compute_hit_and_f1([{_normalize_item(item)} for item in items], expected)
    if lenient and not is_hit and (count := sum(parsing.contains_label(text, answer, True) for answer in answers)):
        return True, 2 * count / (count + len(answers))
    return is_hit, f1


def _normalize_item(text: str) -> str:
    """Keep punctuation only in a text without letters, such as a date. Equal numbers get one spelling."""
    text = text.strip().removesuffix(".")
    if re.fullmatch(r"-?(\d{1,3}(,\d{3})+|\d{1,15})(\.\d{1,15})?", text) and not re.match(r"0\d", text):
        return f"{Decimal(text.replace(',', '')).normalize():f}"
    return text if re.fullmatch(r"[\W\d]*", text) else normalize_name(text)


def _compute_hit_and_f1(
    predicted: Sequence[Collection[str]], expected: Sequence[set[str]], num_more: int = 0
) -> tuple[bool, float]:
    """Each item is the collection of its spellings."""
    are_correct = [any(not right.isdisjoint(item) for right in expected) for item in predicted]
    precision = sum(are_correct) / (len(predicted) + num_more)
    recall = sum(any(not right.isdisjoint(item) for item in predicted) for right in expected) / len(expected)
    return are_correct[0], 2 * precision * recall / (precision + recall) if recall else 0.0
