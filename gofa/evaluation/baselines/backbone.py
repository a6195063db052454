"""The inputs of the ablations and of the plain-backbone baselines. All systems get the same samples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gofa.api.gofa import Gofa
from gofa.data.graph_sample import remove_evidence, remove_neighbors
from gofa.data.sample import Sample, Target
from gofa.data.structure import build_adjacency, compute_distances
from gofa.evaluation.recipe_keys import NO_EVIDENCE, NO_GRAPH_LAYERS
from gofa.model.base import BaseDecoder

_MIN_TEXT_TOKENS = 16
_SEPARATOR_TOKENS = 4


def build_baseline_inputs(
    system: str, model: Gofa, samples: Sequence[Sample], max_context_tokens: int | None = None
) -> tuple[BaseDecoder, list[Sample], list[bool]]:
    """Return the model of `system`, `samples` in its input form, and whether each was truncated to fit its prompt."""
    inputs: list[Sample]
    if system in ("gofa", "gofa-sn"):
        inputs = [remove_neighbors(sample) if system == "gofa-sn" else sample for sample in samples]
        return model, inputs, [False] * len(samples)
    if system == NO_GRAPH_LAYERS:
        return model, [replace(sample, blocks_messages=True) for sample in samples], [False] * len(samples)
    plain_samples: list[Sample] = [*map(remove_evidence, samples)]
    if system == NO_EVIDENCE:
        return model, plain_samples, [False] * len(samples)
    inputs, is_truncated = [], []
    for sample in plain_samples:
        targets = [
            _add_context(model, sample, target, system == "llm-n", max_context_tokens) for target in sample.targets
        ]
        inputs.append(replace(sample, targets=[target for target, _ in targets]))
        is_truncated.append(any(was_truncated for _, was_truncated in targets))
    return model.get_plain_backbone(), inputs, is_truncated


def _add_context(
    model: Gofa, sample: Sample, target: Target, with_graph: bool, max_tokens: int | None
) -> tuple[Target, bool]:
    token_limit = model.max_prompt_tokens - model.count_tokens([target.prompt])[0] - _SEPARATOR_TOKENS
    token_limit = min(token_limit, max_tokens or token_limit)
    for attempt, context in enumerate(_iterate_contexts(model, sample, target, with_graph)):  # noqa: B007
        if model.count_tokens([context])[0] <= token_limit:
            break
    return replace(target, context=context), attempt > 0


def _iterate_contexts(model: Gofa, sample: Sample, target: Target, with_graph: bool) -> Iterator[str]:
    """Yield ever shorter contexts: whole texts, then shorter neighbors, fewer neighbors, and shorter subjects."""
    num_nodes = len(sample.tags)
    subjects = [node for node in sample.get_subjects(target) if node < num_nodes]
    edges = [edge for edge in sample.edges if with_graph and max(edge[:2]) < num_nodes]
    distances = compute_distances(build_adjacency(num_nodes, edges), subjects)
    nodes = [*distances, *(node for node in range(num_nodes) if with_graph and node not in distances)]
    lengths = dict(zip(nodes, model.count_tokens(sample.nodes[node] for node in nodes), strict=True))
    subject_limit = limit = model.config.max_length

    def truncate_text(node: int, num_tokens: int) -> str:
        return sample.nodes[node][: len(sample.nodes[node]) * num_tokens // max(1, lengths[node])]

    # A node that is being completed comes last, so that the backbone continues its text.
    ending = [] if target.prompt else [truncate_text(target.node, subject_limit)]
    while nodes:
        listed = [node for node in nodes if node != target.node or target.prompt not in ("", sample.nodes[node])]
        lines = [truncate_text(node, subject_limit if distances.get(node) == 0 else limit) for node in listed]
        lines += _format_edges(sample, edges, {*nodes})
        if target.prompt and target.node >= num_nodes and len(nodes) > len(subjects):
            lines.append(f"The target {'nodes are' if subjects[1:] else 'node is'} {_join_tags(sample, subjects)}.")
        yield "\n".join(lines + ending)
        if len(nodes) > len(subjects) and limit > _MIN_TEXT_TOKENS:
            limit = limit * 3 // 4
        elif len(nodes) <= len(subjects) and subject_limit > _MIN_TEXT_TOKENS:
            subject_limit = subject_limit * 3 // 4
        else:
            nodes = nodes[: max(len(nodes) * 3 // 4, len(subjects) if len(nodes) > len(subjects) else 0)]
    yield "".join(ending)


def _join_tags(sample: Sample, nodes: Sequence[int]) -> str:
    return " and ".join(sample.tags[node] for node in nodes)


def _format_edges(sample: Sample, edges: Sequence[tuple[int, int, str]], nodes: set[int]) -> list[str]:
    """One line for each edge text, with an edge that runs both ways written once."""
    edge_set, pairs = set(edges), dict[str, list[str]]()
    for source, end, text in edges:
        is_bidirectional = (end, source, text) in edge_set
        if source in nodes and end in nodes and not (is_bidirectional and source > end):
            pairs.setdefault(text, []).append(
                f"{sample.tags[source]} {'<->' if is_bidirectional else '->'} {sample.tags[end]}"
            )
    return [f'Edges that read "{text}": {"; ".join(listed)}' for text, listed in pairs.items()]
