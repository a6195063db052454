"""A sample's target as the graph that copy attention reads. This runs in loader workers."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from gofa.data.sample import Sample, Target
from gofa.model.batching.receptive_field import compute_target_distances
from gofa.model.batching.roles import Roles, apply_roles, select_marked_nodes, split_id_sentence
from gofa.model.config import GofaConfig
from gofa.model.copying.alignment import align_answer
from gofa.model.copying.plan import CopyGraph, Tokens

QUESTION_LENGTH_FACTOR = 2  # copy attention reads this many times max_length tokens of a question


def build_copy_graph(
    sample: Sample,
    target: Target,
    roles: Roles,
    config: GofaConfig,
    tokenize: Callable[[Iterable[str]], list[Tokens]],
    is_aligned: bool,
) -> CopyGraph:
    """Build the copy graph of `target`. Its answer is read only if `is_aligned`, for the training loss."""
    marked_nodes = select_marked_nodes(sample, target, roles)
    # A path through another question's prompt node would look like a path of the graph.
    excluded = {other.node for other in sample.targets if sample.nodes[other.node] == other.prompt} - {target.node}
    edges = [] if sample.blocks_copying else [edge for edge in sample.edges if excluded.isdisjoint(edge[:2])]
    sample, depth = apply_roles(replace(sample, edges=edges, targets=[target]), [roles]), config.num_graph_layers
    distances = compute_target_distances(sample, depth)
    indices = {node: index for index, node in enumerate(distances)}
    edge_texts: dict[str, int] = {}
    rows = [
        (indices[source], indices[end], edge_texts.setdefault(text, len(edge_texts)))
        for source, end, text in sample.edges
        if source != end and distances.get(end, depth) < depth
    ]
    tags, texts = zip(*(split_id_sentence(sample.nodes[node]) for node in distances), strict=True)
    (question,) = tokenize([f"\n{roles.question or texts[0]}"])
    ranks = {tag: rank for rank, tag in enumerate(sorted(tags, key=lambda tag: (len(tag), tag)))}
    return CopyGraph(
        question=question[: QUESTION_LENGTH_FACTOR * config.max_length],
        is_completion=not target.prompt,
        nodes=list(distances),
        ids=tokenize(tag and f" {tag}" for tag in tags),
        id_ranks=[ranks[tag] for tag in tags],
        texts=[(), *(text[: config.max_length] for text in tokenize(texts[1:]))],
        edges=np.array(rows, np.int64).reshape(-1, 3),
        edge_texts=[text[: config.max_length] for text in tokenize(edge_texts)],
        roles=[0, *(indices[node] for node in marked_nodes if node in indices)],
        alignment=align_answer(target.prompt, target.answer, tags, texts, config.num_copy_heads)
        if is_aligned
        else None,
    )
