"""Which nodes an open question asks about: its subjects, or the nodes linked to them."""

import re
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from gofa.data.graph_sample import GraphQuestion
from gofa.retrieval.english import extract_content_stems

_MAX_NAMED_NODES = 8  # the retriever lists the nodes that it linked to the question first
_NEIGHBOR_WORD = re.compile(
    r"\b(?:neighbou?r(?:s|ing|hood)?|cit(?:es?|ed|ing|ations?)|link(?:s|ed|ing)?|connect(?:s|ed|ions)|related|adjacent"
    r"|around|surround(?:s|ing)|referenc(?:es?|ed|ing)|refers? to|points? to)\b"
)
_COMPARISON_WORD = re.compile(
    r"\b(?:compar\w+|contrast|shares?|common|similar\w*|alike|differ\w*|between|both|versus|vs|relat(?:e|es|ed))\b"
)
_PROSE_REQUEST = re.compile(
    r"\b(?:summar\w+|describe|explain|discuss|overview|outline|tell (?:me|us) (?:more )?about)\b", re.IGNORECASE
)
_REQUEST_WORDS = (
    "summarise summarize summary describe description explain overview outline discuss write short brief briefly main "
    "simple words sentence know say graph node paper article page text topic research work"
)
_DIRECTED_VERB = re.compile(r"\b(?:cit|link|referenc|refer|point)(?:e?s?|ing|(?P<passive>(?:r?ed) (?:by|from)))\b")
_SUBJECT = "\x00"  # replaces each reference to a subject
_SUBJECT_PRONOUN = re.compile(r"\b(?:this|these|its?|them|their|they|he|she|him|his|her)\b")


class ScopeKind(Enum):
    SUBJECT = auto()  # one node, or none in particular
    COMPARISON = auto()  # several subjects
    NEIGHBORS = auto()
    SOURCES = auto()  # of the subject's incoming edges
    TARGETS = auto()  # of its outgoing edges


@dataclass(frozen=True)
class QuestionScope:
    """`nodes` are the graph indices that an answer must describe. `subjects` are those that the question names."""

    kind: ScopeKind
    subjects: list[int]
    nodes: list[int]

    @property
    def is_collective(self) -> bool:
        """Whether an answer that describes only one node's text misses the question."""
        return self.kind is not ScopeKind.SUBJECT


def resolve_scope(question: GraphQuestion) -> QuestionScope:
    graph = question.graph
    text, named_nodes = _mask_named_nodes(question)
    subjects = [*question.subjects] or named_nodes
    if len(subjects) > 1 and (question.subjects or _COMPARISON_WORD.search(text)):
        return QuestionScope(ScopeKind.COMPARISON, subjects, subjects)
    if not subjects or not _asks_for_neighbors(text, graph.node_texts(subjects[:1])[0].lower()):
        return QuestionScope(ScopeKind.SUBJECT, subjects, subjects or [*question.retrieved_nodes])
    subjects = subjects[:1]
    kind = _find_direction(text) if graph.directed and graph.num_relations == 1 else ScopeKind.NEIGHBORS
    edges = graph.get_incident_edges(np.array(subjects), question.hidden.splits)
    neighbors = edges.neighbors
    if kind is not ScopeKind.NEIGHBORS:
        neighbors = neighbors[edges.incoming == (kind is ScopeKind.SOURCES)]
    return QuestionScope(kind, subjects, np.setdiff1d(neighbors, subjects).tolist())


def is_prose_request(question: GraphQuestion) -> bool:
    """Whether `question` asks for sentences, so that a name or a keyword does not answer it."""
    return bool(_PROSE_REQUEST.search(question.last_turn))


def extract_topic_stems(question: GraphQuestion) -> set[str]:
    """Return the stems that say what `question` is about, as opposed to which kind of answer it requests."""
    text = _NEIGHBOR_WORD.sub("", _COMPARISON_WORD.sub("", question.last_turn.lower()))
    return extract_content_stems(text) - extract_content_stems(_REQUEST_WORDS)


def _mask_named_nodes(question: GraphQuestion) -> tuple[str, list[int]]:
    """Return the lower-cased question with `_SUBJECT` in place of each node's name, and those nodes, longest first."""
    graph, text, named_nodes = question.graph, question.last_turn.lower(), []
    candidates = [*dict.fromkeys([*question.subjects, *question.retrieved_nodes[:_MAX_NAMED_NODES]])]
    entries = zip(candidates, graph.node_ids(candidates), graph.node_names(candidates), strict=True)
    for node, node_id, name in sorted(entries, key=lambda entry: -len(entry[2])):
        for spelling in (name.lower(), node_id.lower() * (node in question.subjects)):
            if spelling and spelling not in _REQUEST_WORDS.split() and not _NEIGHBOR_WORD.fullmatch(spelling):
                text, count = re.subn(rf"(?<!\w){re.escape(spelling)}s?(?!\w)", _SUBJECT, text)
                named_nodes += [node] * bool(count)
    return text, [*dict.fromkeys(named_nodes)]


def _asks_for_neighbors(question: str, subject_text: str) -> bool:
    """A link word does not count where it starts a term of the subject's text, as in "link analysis"."""
    for match in _NEIGHBOR_WORD.finditer(question):
        next_word = re.match(r" \w{5,}", question[match.end() :])
        if not (next_word and match[0] + next_word[0] in subject_text):
            return True
    return False


def _find_direction(question: str) -> ScopeKind:
    """The nodes that "cite X" are the sources of its edges; those that "X cites" or "cited by X" are the targets."""
    verb = _DIRECTED_VERB.search(question)
    subject = re.search(_SUBJECT, question) or _SUBJECT_PRONOUN.search(question)
    if not verb or not subject or re.match(r"s? of\b", question[verb.end() :]):
        return ScopeKind.NEIGHBORS
    return ScopeKind.SOURCES if (subject.start() > verb.start()) != bool(verb["passive"]) else ScopeKind.TARGETS
