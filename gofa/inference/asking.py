"""The implementations of `Gofa.ask`, `Gofa.complete` and `Gofa.embed`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from gofa.data.source import open_graph
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.inference.answers import BATCH_SIZE, answer_requests, build_answers
from gofa.inference.node_vectors import compute_node_memories, resolve_node_config
from gofa.inference.prediction import PredictionConfig
from gofa.inference.requests import (
    PreparedRequest,
    RequestBuilder,
    ResolvedTaskConfig,
    is_flat,
    is_scalar,
    start_request_draft,
    to_list,
)
from gofa.inference.trained_model import TrainedModel
from gofa.progress import show_progress, track_progress
from gofa.tasks.roots import Root

Ids = str | int | Sequence[str | int]


def ask(
    model: TrainedModel,
    graph: Graph | str | Path,
    question: str | Sequence[str] | None = None,
    about: Ids | Sequence[Ids | None] | None = None,
    choices: Sequence[str] | Sequence[Sequence[str] | None] | None = None,
    *,
    part: str | None = None,
    hops: int | None = None,
    nodes_per_hop: int | None = None,
    max_nodes: int | None = None,
    wording: str | Path | None = None,
    instruction: bool | None = None,
    evidence: bool | None = None,
    method: str = "auto",
    query_model: str | None = None,
    max_new_tokens: int = 128,
    seed: int = 0,
) -> Any:
    """Return an `Answer` for one `question`, or a list of them for a list or for the graph's stored questions.

    For a list of questions, `about` and `choices` are shared if they are lists of strings, and are per question if
    they are lists of lists. With `about` and no `question`, the model's training task is asked. `part` is the id of
    one graph of a collection. Sampling and prompt settings that are None take their values from the model's training.
    `query_model` names a model or an endpoint that writes SQL for the factual questions that the retriever declines.
    With `method="decoder"` the network answers alone. Raises `GofaError` for an unknown id or invalid choices.
    """
    config = PredictionConfig.from_options(model, query_model, max_new_tokens=max_new_tokens, method=method)
    settings = {"hops": hops, "nodes_per_hop": nodes_per_hop, "max_nodes": max_nodes, "wording": wording}
    overrides = settings | {
        "instruction": instruction,
        "evidence": evidence,
        "retriever": config.select_retriever(model),
    }
    builder = RequestBuilder(open_graph(graph), overrides, model.record)
    questions = builder.build_questions(question, about, choices, part)
    requests = [*map(builder.build_request, track_progress(questions, "Finding the nodes", "questions"))]
    answers = list(answer_requests(model, requests, config, seed))
    is_single = isinstance(question, str) or (question is None and about is not None and is_flat(about))
    return answers[0] if is_single else answers


def complete(
    model: TrainedModel,
    graph: Graph | str | Path,
    nodes: Ids,
    *,
    keep_words: int | None = None,
    hops: int | None = None,
    nodes_per_hop: int | None = None,
    max_new_tokens: int = 128,
    seed: int = 0,
) -> Any:
    """Continue a node's text, or its first `keep_words` words. Returns an `Answer` for an id, a list for a list."""
    if keep_words is not None and keep_words < 0:
        raise GofaError(f"keep_words must not be negative, but is {keep_words}")
    config = resolve_node_config(model, graph, hops, nodes_per_hop)
    answers = []
    for batch in _iterate_node_batches(config.source.graph, nodes):
        requests = [_prepare_completion(config, node, keep_words, seed) for node in batch]
        answers += build_answers(model, requests, PredictionConfig(max_new_tokens=max_new_tokens))
    return answers[0] if is_scalar(nodes) else answers


def embed(
    model: TrainedModel,
    graph: Graph | str | Path,
    nodes: Ids | None = None,
    *,
    pooled: bool = True,
    hops: int | None = None,
    nodes_per_hop: int | None = None,
    seed: int = 0,
) -> torch.Tensor:
    """Return the memory of `nodes` (by default all) after the graph layers, in float32 on the CPU.

    The shape is `[num_nodes, D]`, the mean over the K memory slots, or `[num_nodes, K, D]` if not `pooled`. A single
    id gives no first axis.
    """
    config = resolve_node_config(model, graph, hops, nodes_per_hop)
    rows = []
    for batch in _iterate_node_batches(config.source.graph, nodes):
        memory = compute_node_memories(model, config, batch, seed)
        rows.append((memory.mean(1) if pooled else memory).cpu())
    if not rows:
        raise GofaError("there is no node to embed")
    return rows[0][0] if is_scalar(nodes) else torch.cat(rows)


def _prepare_completion(config: ResolvedTaskConfig, node: int, keep_words: int | None, seed: int) -> PreparedRequest:
    draft = start_request_draft(config.source, Root((node,)), seed)
    (position,) = draft.roots
    draft.texts[position] = " ".join(draft.texts[position].split(" ")[:keep_words])
    draft.ask_at_node(position, "", "", keep_end=True)
    if config.source.evidence:
        draft.show_surroundings([position])
    return PreparedRequest.from_draft(config, draft)


def _iterate_node_batches(graph: Graph, ids: Ids | None) -> Iterator[Sequence[int]]:
    nodes = range(graph.num_nodes) if ids is None else graph.node_indices(to_list(ids)).tolist()
    with show_progress("Reading", len(nodes), "nodes") as meter:
        for start in range(0, len(nodes), BATCH_SIZE):
            yield (batch := nodes[start : start + BATCH_SIZE])
            meter.update(len(batch))
