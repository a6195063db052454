"""Graph ablations of a sample with a single target.

Only edges are removed. The model never reads a node without a path to its target, so node indices stay the same.
"""

import random
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

from gofa.data.graph_sample import GraphSample
from gofa.data.structure import build_adjacency, compute_distances

Edge = tuple[int, int, str]


class RandomNode(NamedTuple):
    id: str
    tag: str
    text: str


def get_subjects(sample: GraphSample) -> list[int]:
    return [node for node in sample.get_subjects(sample.targets[0]) if node < len(sample.node_ids)]


def get_subject_ids(sample: GraphSample) -> list[str]:
    return [sample.node_ids[node] for node in get_subjects(sample)]


def get_graph_edges(sample: GraphSample) -> list[Edge]:
    return [edge for edge in sample.edges if not _is_prompt_edge(sample, edge)]


def _is_prompt_edge(sample: GraphSample, edge: Edge) -> bool:
    return max(edge[:2]) >= len(sample.node_ids)


def compute_hop_distances(sample: GraphSample) -> dict[int, int]:
    """Return each connected node's distance from the question's nodes, nearest first."""
    return compute_distances(build_adjacency(len(sample.node_ids), get_graph_edges(sample)), get_subjects(sample))


def get_neighbors(sample: GraphSample) -> list[int]:
    return [node for node, hops in compute_hop_distances(sample).items() if hops]


def restrict_to_nodes(sample: GraphSample, nodes: Collection[int]) -> GraphSample:
    """Keep the edges among `nodes` and the prompt nodes."""
    retained_nodes = {*nodes, *range(len(sample.node_ids), len(sample.nodes))}
    return replace(
        sample, edges=[edge for edge in sample.edges if edge[0] in retained_nodes and edge[1] in retained_nodes]
    )


def remove_node(sample: GraphSample, node: int) -> GraphSample:
    """Remove the sample's edges at `node`, for the network and for the classifier, which reads the graph itself."""
    changed = restrict_to_nodes(sample, set(range(len(sample.node_ids))) - {node})
    if not (query := sample.targets[0].query):
        return changed
    indices = query.graph.node_indices(sample.node_ids).tolist()
    pairs = {(indices[edge[0]], indices[edge[1]]) for edge in get_graph_edges(sample) if node in edge[:2]}
    query = replace(query, hidden=replace(query.hidden, pairs=(*query.hidden.pairs, *sorted(pairs))))
    return replace(changed, targets=[replace(sample.targets[0], query=query)])


def restrict_to_hops(sample: GraphSample, hops: int) -> GraphSample:
    """At 0 hops the edges between the question's own nodes go too, as in the baseline `gofa-sn`."""
    if not hops:
        return replace(sample, edges=[edge for edge in sample.edges if _is_prompt_edge(sample, edge)])
    return restrict_to_nodes(
        sample, [node for node, distance in compute_hop_distances(sample).items() if distance <= hops]
    )


def shuffle_edges(sample: GraphSample, rng: random.Random) -> GraphSample:
    """Permute the nodes' positions, keeping their texts and the subgraph's shape."""
    nodes = list(compute_hop_distances(sample))
    permutation = dict(zip(nodes, rng.sample(nodes, len(nodes)), strict=True))
    edges = [
        edge
        if _is_prompt_edge(sample, edge)
        else (permutation.get(edge[0], edge[0]), permutation.get(edge[1], edge[1]), edge[2])
        for edge in sample.edges
    ]
    return replace(sample, edges=edges)


def collect_random_nodes(samples: Sequence[GraphSample]) -> list[RandomNode]:
    """Return the samples' neighbors, whose encoder states are already cached."""
    nodes = (
        RandomNode(sample.node_ids[node], sample.tags[node], sample.nodes[node])
        for sample in samples
        for node in get_neighbors(sample)
    )
    return list({random_node.id: random_node for random_node in nodes}.values())


def replace_neighbors(
    sample: GraphSample, random_nodes: Sequence[RandomNode], rng: random.Random
) -> GraphSample | None:
    """Replace each neighbor's text by that of a node outside the sample. Returns None if there is no such node."""
    ids, tags, neighbors = set(sample.node_ids), set(sample.tags), get_neighbors(sample)
    candidates = rng.sample(random_nodes, min(len(random_nodes), 3 * len(ids)))
    texts = [
        random_node.text for random_node in candidates if random_node.id not in ids and random_node.tag not in tags
    ]
    if neighbors and not texts:
        return None
    replaced = dict(zip(neighbors, cycle(texts)))
    return replace(sample, nodes=[replaced.get(node, text) for node, text in enumerate(sample.nodes)])
