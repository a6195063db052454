"""Questions for a set-valued or numeric label of a node or a whole graph."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from gofa.classifiers.label_regressor import MAX_CLASSES
from gofa.classifiers.queries import NODE, NUMBER, QUESTION, SET, LabelQuery
from gofa.data.wording import Wording, load_wording
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.tasks.draft import Draft

_MAX_LISTED_CLASSES = 50
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?([eE][-+]?\d{1,2})?")
_QUESTIONS = {SET: "Which categories does {} belong to?", NUMBER: "What is the value of {}? Answer with a number."}


def get_node_labels(graph: Graph, nodes: Sequence[int] | np.ndarray) -> list[list[str]]:
    """Return the class names of each of `nodes`, or its number as a single string. Unlabeled nodes get []."""
    if graph.label_kind == NUMBER:
        return [[] if np.isnan(number) else [repr(number)] for number in graph.label_numbers(nodes).tolist()]
    return [[graph.label_names[index] for index in classes] for classes in graph.label_sets(nodes)]


def format_label(label: Sequence[str] | float) -> str:
    return f"{label:.6g}" if isinstance(label, float) else "; ".join(label)


def parse_label(text: str, query: LabelQuery) -> list[str] | float | None:
    """Return the classes named in generated `text`, or its first number, as `query.kind` requires; else None."""
    if query.kind == NUMBER:
        return float(match[0]) if (match := _NUMBER.search(text)) else None
    matches = (name for name in query.classes if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE))
    return [*matches] or None


def ask_for_label(
    draft: Draft, truth: Sequence[str], wording: Wording, instruction: bool, kind: str, classes: Sequence[str]
) -> None:
    """Ask for the label of the root, or of the subgraph if there is no root. `truth` is as from `get_node_labels`."""
    if len(classes) > MAX_CLASSES:
        raise GofaError(f"the sets have {len(classes):,} different classes; the limit is {MAX_CLASSES:,}")
    task, subject = ("node", "the target node") if draft.roots else ("questions", "this graph")
    is_reworded = getattr(wording, task).question != _get_default_question(task)
    options = [(name, "") for name in classes] if len(classes) <= _MAX_LISTED_CLASSES else []
    tags = {"node": draft.tags[draft.roots[0]]} if draft.roots else {}
    prompt = wording.build_prompt(
        task, tags, options, None if is_reworded else _QUESTIONS[kind].format(subject), instruction
    )
    label_text = format_label(float(truth[0]) if truth and kind == NUMBER else truth)
    draft.ask(prompt, label_text and f"{label_text}.", draft.roots or range(len(draft.nodes)), label=label_text)
    query = LabelQuery(kind, tuple(classes), draft.build_query(NODE if draft.roots else QUESTION, ()))
    draft.update_target(label_query=query, answers=tuple(truth))


@cache
def _get_default_question(task: str) -> str:
    return getattr(load_wording(None, None), task).question
