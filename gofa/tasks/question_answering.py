"""Free-form questions: stored in a graph, read from a user's file, or passed to `ask`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gofa.classifiers.queries import NODE, QUESTION, Query
from gofa.data.graph_sample import GraphQuestion
from gofa.data.node_references import find_referenced_nodes, replace_ids_with_tags
from gofa.data.source import Source
from gofa.data.wording import Wording
from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph, Hidden
from gofa.graphs.retrieval import retrieve
from gofa.tasks.draft import Draft
from gofa.tasks.labels import ask_for_label
from gofa.tasks.roots import Root
from gofa.tasks.scoped_retriever import ScopedRetriever

# A graph that holds its question as a node was made to be one sample, so it is read whole up to this size.
_MAX_STORED_SAMPLE_NODES = 200
_MAX_LISTED_ANSWERS = 10  # in a decoder target


@dataclass(frozen=True)
class Question:
    """The columns of `Graph.questions`, plus `choices`. With `names_nodes`, node ids in the texts become tags."""

    question: str
    answer: str = ""
    label: str = ""
    nodes: Sequence[int] = ()
    part: int | None = None
    split: str = ""
    at_node: bool = False
    choices: Sequence[str] = ()
    names_nodes: bool = False
    answers: Sequence[str] = ()  # every right answer, of which `answer` is the first


def validate_choices(choices: Sequence[str]) -> list[str]:
    if choices and (len(choices) < 2 or len({*choices}) < len(choices) or not all(map(str.strip, choices))):
        raise GofaError(f"the choices must be two or more different texts, not {list(choices)!r:.120}")
    return list(choices)


def find_part(graph: Graph, part_id: str | None) -> int | None:
    if not part_id:
        return None
    if part_id not in _index_parts(graph):
        raise GofaError(f"no graph or conversation of this collection has the id {part_id!r:.60}")
    return _index_parts(graph)[part_id]


@lru_cache(maxsize=1)
def _index_parts(graph: Graph) -> dict[str, int]:
    return {graph.get_part_id(part): part for part in range(graph.num_parts)}


def build_question_root(source: Source, question: Question, hide_links: bool, name: str = "") -> Root:
    """Select the subgraph of `question`. `source` must have its defaults.

    In order of preference: the retriever's nodes, the whole part, the neighborhood of its nodes, keyword search.
    """
    graph, max_nodes, hidden = source.graph, source.max_nodes, Hidden(SPLITS[1:] if hide_links else ())
    assert max_nodes is not None
    nodes, members, result = get_question_nodes(graph, question), None, None
    if scoped_retriever := get_scoped_retriever(source, question, hidden):
        result = scoped_retriever.retrieve(question.question, get_subject_nodes(graph, question), max_nodes)
    if result and result.candidates and not question.choices:
        members = np.array([*dict.fromkeys([*result.nodes, *nodes])], np.int64)
    elif question.part is not None:
        members = np.union1d(graph.get_part_nodes(question.part), np.array(nodes, np.int64))
    elif graph.num_nodes <= (max(max_nodes, _MAX_STORED_SAMPLE_NODES) if question.at_node else max_nodes):
        members = np.arange(graph.num_nodes) if question.at_node or not question.nodes else None
    elif not nodes:
        retrieved = [*(result.nodes if result else ()), *retrieve(graph, question.question, max_nodes, hidden)]
        members = np.array([*dict.fromkeys(retrieved)][:max_nodes], np.int64)
    return Root(tuple(dict.fromkeys(nodes)), members, question.part, truth=question, name=name, retrieval_result=result)


def get_scoped_retriever(source: Source, question: Question, hidden: Hidden) -> ScopedRetriever | None:
    """Return None if the source has no retriever, or if `question` has choices and names its subject."""
    graph = source.graph
    if source.retriever is None or question.at_node or not question.question or graph.kind == "chat":
        return None
    if question.choices and (
        question.part is not None or (get_question_nodes(graph, question) and not source.evidence)
    ):
        return None
    return ScopedRetriever(source.retriever, graph, question.part, hidden)


def get_subject_nodes(graph: Graph, question: Question) -> list[int]:
    """Return the nodes of `question`, except those referenced only by its choices."""
    return get_question_nodes(graph, replace(question, choices=()))


def build_answerable_root(source: Source, question: Question) -> Root:
    """Like `build_question_root`, but raises `NoMatchingNodesError` if no node matches `question`."""
    root = build_question_root(source, question, source.graph.has_edge_splits)
    if root.members is not None and not len(root.members) and not root.retrieval_result:
        raise build_no_match_error(source.graph, question.question)
    return root


def get_question_nodes(graph: Graph, question: Question) -> list[int]:
    if not question.names_nodes:
        return list(question.nodes)
    texts = [question.question, *question.choices]
    return [*question.nodes, *find_referenced_nodes(graph, texts, graph.node_ids(question.nodes))]


class NoMatchingNodesError(GofaError):
    pass


def build_no_match_error(graph: Graph, question: str) -> GofaError:
    return NoMatchingNodesError(
        f"no node's text has a keyword of the question {question!r:.80}: reword it, say which nodes it is about, "
        f"or raise max_nodes to {graph.num_nodes} to read the whole graph"
    )


def ask_question(draft: Draft, question: Question, wording: Wording, instruction: bool) -> None:
    if question.at_node:
        draft.ask_at_node(
            draft.roots[0],
            question.question,
            question.answer,
            label=question.label,
            keep_end=True,
            bare=bool(question.question),
        )
        return
    if not (question.question or question.choices) and (kind := draft.graph.label_kind) != "class":
        truth = question.label.split("|") if question.label else []
        ask_for_label(draft, truth, wording, instruction, kind, draft.graph.label_names)
        return
    texts = [question.question, question.answer, question.label, *question.choices]
    if question.names_nodes:
        tags, about = dict(zip(draft.ids, draft.tags, strict=True)), draft.graph.node_ids(question.nodes)
        texts = [replace_ids_with_tags(text, tags, about) for text in texts]
    text, answer, label, *choices = texts
    options = [(choice, "") for choice in choices]
    prompt = wording.build_prompt("questions", {}, options, text or None, instruction)
    label = label or answer
    if choices and answer:
        answer = f"{label}."
    elif draft.root.retrieval_result and len(question.answers) > 1:
        answer = "; ".join(question.answers[:_MAX_LISTED_ANSWERS])
    about_nodes = draft.roots or range(len(draft.nodes))
    query = _build_classifier_query(draft, question) if choices else None
    draft.ask(prompt, answer, about_nodes, choices=[f"{choice}." for choice in choices], label=label, query=query)
    if result := draft.root.retrieval_result:
        draft.update_target(evidence=result.evidence, candidates=result.candidates)
        draft.update_target(question=_build_graph_question(draft, question.question, result.nodes))
    elif draft.source.evidence:
        draft.show_surroundings(about_nodes)
    if not question.label and (len(question.answers) > 1 or (result and not choices)):
        draft.update_target(answers=tuple(question.answers))
    elif question.label and result and result.candidates and not choices:
        draft.update_target(answers=(question.label,))


def _build_graph_question(draft: Draft, text: str, retrieved_nodes: tuple[int, ...]) -> GraphQuestion:
    roots, nodes = set(draft.roots), tuple(draft.nodes)
    nearby = roots | {source for source, target, _ in draft.edges if target in roots}
    read_nodes = tuple(nodes[position] for position in sorted(nearby)) or nodes
    subjects = tuple(draft.root.nodes)
    return GraphQuestion(draft.graph, text, subjects, nodes, read_nodes, retrieved_nodes, draft.hidden, draft.root.part)


def _build_classifier_query(draft: Draft, question: Question) -> Query:
    """A direct question about one node, with class names as choices, is treated as node classification."""
    if not draft.task and len(draft.roots) == 1 and set(question.choices) <= set(draft.graph.label_names):
        return draft.build_query(NODE, question.choices)
    return draft.build_query(QUESTION, question.choices, question.question)
