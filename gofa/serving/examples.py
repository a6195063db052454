"""Example questions, written from the edges or labels of a graph and checked on the served model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.inference.prediction import Method, Predictor, select_method
from gofa.inference.requests import PreparedRequest, RequestBuilder
from gofa.retrieval.english import PhraseKind, parse_phrase
from gofa.retrieval.result import Status
from gofa.serving import limits

MAX_EXAMPLES = 6
_MAX_RELATIONS, _EDGES_PER_RELATION = 8, 3
_NUM_CANDIDATES, _MAX_NAME_CHARACTERS = 64, 48
_LABEL_QUESTION = "Which category is it in?"

Example = dict[str, Any]  # `text` to display, and the `request` body for `/ask`


def build_examples(model: Predictor, builder: RequestBuilder, relations: Sequence[int]) -> list[Example]:
    """Return up to `MAX_EXAMPLES` questions that need no generation. `relations` are indices, most frequent first."""
    graph = builder.graph
    if graph.kind != "graph":
        return []
    examples = list(islice(_iterate_label_examples(model, builder), 1))
    for rank, relation in enumerate(relations[:_MAX_RELATIONS]):
        if len(examples) < MAX_EXAMPLES:
            count = max(1, (MAX_EXAMPLES - 2) // len(relations))
            examples += islice(_iterate_edge_examples(builder, relation, rank), count)
    return examples[:MAX_EXAMPLES]


def _iterate_label_examples(model: Predictor, builder: RequestBuilder) -> Iterator[Example]:
    """Ask for the label of an unlabeled or test node: by the trained task, or else with the classes listed."""
    graph = builder.graph
    if not graph.is_labelled.any():
        return
    is_candidate = ~graph.is_labelled if len(graph.type_names) < 2 else np.zeros(0, bool)  # a type may have no labels
    pools = np.flatnonzero(is_candidate), graph.get_split_nodes("test"), np.flatnonzero(graph.is_labelled)
    nodes = next(filter(len, pools))[:_NUM_CANDIDATES]
    node = int(nodes[np.argmin([*map(len, graph.node_names(nodes))])])
    requests: list[dict[str, Any]] = [{"about": graph.node_ids([node])}]
    if graph.label_kind == "class" and len(graph.label_names) <= limits.MAX_CHOICES:
        requests.append(requests[0] | {"question": _LABEL_QUESTION, "choices": graph.label_names})
    for request in requests:
        prepared = _prepare_request(builder, request)
        if prepared and select_method(model, prepared.target) is Method.CLASSIFIER:
            yield {"text": f"Predict the label of {_get_name(graph, node)}", "request": request}


def _iterate_edge_examples(builder: RequestBuilder, relation: int, rank: int) -> Iterator[Example]:
    """Yield the questions about edges of `relation` whose answer includes the edge's other end."""
    graph = builder.graph
    edges = np.flatnonzero(graph.edge_relations == relation)
    edges = edges[:: max(1, len(edges) // _NUM_CANDIDATES)]
    # Short names read best. Rotating by `rank` varies the subject between relations.
    has_long_name = [len(name) > _MAX_NAME_CHARACTERS for name in graph.node_names(graph.edge_sources[edges])]
    texts = set()
    for edge in np.roll(edges[np.argsort(has_long_name, kind="stable")][:_EDGES_PER_RELATION], -rank):
        for text, answer_node in _write_questions(graph, int(edge)):
            prepared = None if text in texts else _prepare_request(builder, {"question": text})
            texts.add(text)
            candidate = next(iter(prepared.target.candidates), None) if prepared else None
            if candidate and candidate.status is Status.ANSWERED and graph.node_ids([answer_node])[0] in candidate.ids:
                yield {"text": text, "request": {"question": text}}
                break


def _write_questions(graph: Graph, edge: int) -> Iterator[tuple[str, int]]:
    """Yield English questions about one edge, each with the node that answers it."""
    head, tail, relation = graph.get_edge(edge)
    phrase = parse_phrase(graph.get_relation(relation).name)
    if phrase is None:
        yield f"What is linked to {_get_name(graph, head)}?", tail
        return
    if phrase.is_reversed:
        head, tail = tail, head
    subject, tail_word = _get_name(graph, head), _select_question_word(graph, tail)
    if phrase.kind is PhraseKind.NOUN:
        yield f"{tail_word} is the {phrase.text} of {subject}?", tail
        return
    is_state = phrase.kind is PhraseKind.STATE
    auxiliary = (("does", "did"), ("is", "was"))[is_state][phrase.is_past]
    predicate = phrase.words if is_state else phrase.infinitive
    if phrase.preposition in ("in", "at") and not phrase.text.startswith(("star", "act", "appear", "interest")):
        yield f"Where {auxiliary} {subject} {' '.join(predicate[:-1])}?", tail
    yield f"{tail_word} {auxiliary} {subject} {' '.join(predicate)}?", tail
    verb = f"{auxiliary} {phrase.text}" if is_state else phrase.text
    yield f"{_select_question_word(graph, head)} {verb} {_get_name(graph, tail)}?", head


def _select_question_word(graph: Graph, node: int) -> str:
    words = _get_name(graph, node).split()
    return "Who" if len(words) == 2 and all(word.istitle() and word.isalpha() for word in words) else "What"


def _get_name(graph: Graph, node: int) -> str:
    """Return the node's name, or a reference by id if the name is long."""
    (name,) = graph.node_names([node])
    return name if len(name) <= _MAX_NAME_CHARACTERS else f"[{graph.node_ids([node])[0]}]"


def _prepare_request(builder: RequestBuilder, request: dict[str, Any]) -> PreparedRequest | None:
    with suppress(GofaError):
        (question,) = builder.build_questions(
            request.get("question"), request.get("about"), request.get("choices"), None
        )
        return builder.build_request(question).prepare(seed=0)
    return None
