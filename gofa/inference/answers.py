"""Turning the outputs of `predict_batch` into `Answer`s, in the user's ids and spelling."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gofa.classifiers.neighborhood_features import map_query_batches, rank_context_nodes
from gofa.inference.open_answers import find_named_node
from gofa.inference.prediction import (
    DEFAULT_CONFIG,
    Method,
    PredictionConfig,
    TargetOutput,
    predict_batch,
)
from gofa.inference.protocols import InferenceModel
from gofa.inference.requests import PreparedRequest, Request
from gofa.inference.target_batches import TargetIndex
from gofa.model.batching.receptive_field import compute_receptive_field
from gofa.progress import show_progress
from gofa.tasks.labels import format_label
from gofa.tasks.question_answering import Question

BATCH_SIZE = 64


class Answer(str):
    """The answer's text, with attributes that say how it was produced. docs/asking.md describes each.

    `status` is "answered", "not_in_graph", "ambiguous" or "unsupported"; `hint` and `suggestions` explain the last
    three. `method` is "classifier", "retriever", "query" or "decoder".
    """

    question: str
    status: str
    method: str
    probability: float | None
    threshold: float | None
    probabilities: dict[str, float]
    query: str | None
    result: dict[str, Any] | None
    hint: str
    suggestions: list[dict[str, str]]
    is_quotation: bool
    about: list[str]
    ids: list[str]
    nodes: list[str]
    evidence: list[str]
    attention: dict[str, float]
    settings: dict[str, Any]
    value: list[str] | float | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"question": self.question, "answer": str(self), **vars(self)}


def answer_requests(
    model: InferenceModel, requests: Sequence[Request], config: PredictionConfig, seed: int
) -> Iterator[Answer]:
    """Answer `requests` in batches, in order, with a progress meter."""
    with show_progress("Answering", len(requests), "questions") as meter:
        for start in range(0, len(requests), BATCH_SIZE):
            batch = [request.prepare(seed) for request in requests[start : start + BATCH_SIZE]]
            yield from build_answers(model, batch, config)
            meter.update(len(batch))


def build_answers(
    model: InferenceModel,
    requests: Sequence[PreparedRequest],
    config: PredictionConfig = DEFAULT_CONFIG,
    generated: Mapping[TargetIndex, str] | None = None,
) -> list[Answer]:
    """Answer one batch. `generated` is passed on to `predict_batch`."""
    samples = [request.sample for request in requests]
    outputs = [output for (output,) in predict_batch(model, samples, config, generated=generated)]
    classifier_nodes = _find_classifier_nodes(model, requests, outputs)
    attention = _find_attended_nodes(model, requests, outputs)
    answers = []
    for row, (request, output) in enumerate(zip(requests, outputs, strict=True)):
        answer, draft, target = _format_output(request, output), request.draft, request.target
        answer.threshold = None
        if output.method is Method.RETRIEVER and model.retriever:
            answer.threshold = model.retriever.config.answer_threshold
        attended = attention.get(row, {})
        answer.attention = dict(zip(draft.graph.node_ids([*attended]), attended.values(), strict=True))
        answer.evidence, nodes = [], [*attended]
        if _has_decoder_output(output):
            decoder = model.active_decoder
            nodes += [*(output.quotations.nodes if output.quotations else ()), *_find_decoder_nodes(model, request)]
            if config.method != Method.DECODER:
                answer.evidence = [*decoder.sample_tokenizer.select_evidence(target.evidence)]
        elif target.question and output.method is not Method.QUERY:
            answer.evidence = [*target.evidence]
            nodes = [*target.question.retrieved_nodes, *target.question.subjects]
        answer.nodes = draft.graph.node_ids(dict.fromkeys(nodes + classifier_nodes.get(row, [])))
        answers.append(answer)
    return answers


def get_final_prefix(request: PreparedRequest, text: str) -> str:
    """Return the prefix of the partly generated `text` that the final answer is certain to start with."""
    if request.target.label_query:
        return ""
    return request.checker.find_supported_prefix(text, is_complete=False)[0] if request.checker else text


def _format_output(request: PreparedRequest, output: TargetOutput) -> Answer:
    """Return an `Answer` with every attribute that does not depend on which nodes were read."""
    draft, question = request.draft, request.draft.root.truth or Question("")
    candidate, probabilities, probability, value = output.candidate, {}, None, None
    if output.ranking:
        probabilities = dict(zip(question.choices, output.ranking.probabilities, strict=True))
        text = max(probabilities, key=probabilities.__getitem__)
        probability = probabilities[text]
        candidate = find_named_node(text, request.target.question) if request.target.question else None
    elif output.estimate:
        value, probabilities = output.estimate
        text = format_label(value)
    else:
        text = candidate.text if candidate else output.text or ""
        probability = candidate.probability if candidate and output.method in (Method.RETRIEVER, Method.QUERY) else None
    answer = Answer(text)
    answer.question, answer.status, answer.method = question.question, output.status.value, output.method.value
    answer.probability, answer.probabilities = probability, probabilities
    answer.query = answer.result = None
    if (query := output.query) and query.sql:
        answer.query = query.sql
        answer.result = {"columns": [*query.columns], "rows": [*map(list, query.rows)], "num_rows": query.num_rows}
    answer.hint, answer.ids = (candidate.hint, [*candidate.ids]) if candidate else ("", [])
    suggestions = candidate.suggestions if candidate else ()
    answer.suggestions = [{"id": node_id, "name": name} for node_id, name in suggestions]
    answer.is_quotation = output.quotations is not None
    answer.about, answer.settings = [draft.ids[node] for node in draft.roots], request.config.settings
    if value is not None:
        answer.value = value
    return answer


def _has_decoder_output(output: TargetOutput) -> bool:
    return output.generated is not None or bool(output.ranking and output.ranking.losses)


def _find_attended_nodes(
    model: InferenceModel, requests: Sequence[PreparedRequest], outputs: Sequence[TargetOutput]
) -> dict[int, dict[int, float]]:
    """Map the row of each decoded answer to its copy attention over the graph's nodes, most probable first."""
    rows = [row for row, output in enumerate(outputs) if _has_decoder_output(output)]
    if not rows or not model.config.has_copy_attention:
        return {}
    attention = {}
    for row, (weights,) in zip(
        rows, model.load_network().find_attended_nodes([requests[r].sample for r in rows]), strict=True
    ):
        nodes, ranked = requests[row].draft.nodes, sorted(weights, key=weights.__getitem__, reverse=True)
        attention[row] = {nodes[position]: weights[position] for position in ranked if position < len(nodes)}
    return attention


def _find_decoder_nodes(model: InferenceModel, request: PreparedRequest) -> list[int]:
    """Return the graph's nodes in the receptive field of the request's NOG, and those of its evidence."""
    draft, question = request.draft, request.target.question
    positions = compute_receptive_field(request.sample, model.load_network().config)
    reached = {draft.nodes[position] for position in positions if position < len(draft.nodes)}
    ordered_nodes = draft.nodes if draft.root.members is None else draft.root.members.tolist()
    return [*(node for node in ordered_nodes if node in reached), *(question.retrieved_nodes if question else ())]


def _find_classifier_nodes(
    model: InferenceModel, requests: Sequence[PreparedRequest], outputs: Sequence[TargetOutput]
) -> dict[int, list[int]]:
    """Map the row of each classifier answer to the nodes that weigh most in its features."""
    queries = {
        row: query
        for row, (target, output) in enumerate(zip((request.target for request in requests), outputs, strict=True))
        if output.method is Method.CLASSIFIER
        and not output.candidate
        and (query := target.label_query.base_query if target.label_query else target.query)
    }
    if model.choice_scorer is None:
        return {}
    nodes = map_query_batches(rank_context_nodes, model.choice_scorer.encoder, [*queries.values()])
    return dict(zip(queries, nodes, strict=True))
