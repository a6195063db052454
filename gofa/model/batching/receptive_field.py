"""The nodes of a sample from which a message can reach a target."""

from collections import defaultdict
from collections.abc import Sequence

from gofa.data.sample import Sample
from gofa.model.batching.trees import sample_tree
from gofa.model.config import GofaConfig


def compute_target_distances(sample: Sample, depth: int) -> dict[int, int]:
    """Map each node within `depth` edges of a target node to that distance, nearest first."""
    sources = defaultdict(list)
    for source, target, _ in sample.edges:
        sources[target].append(source)
    distances = {target.node: 0 for target in sample.targets}
    frontier: Sequence[int] = list(distances)
    for distance in range(1, depth + 1):
        reached = {source: distance for node in frontier for source in sources[node] if source not in distances}
        distances.update(reached)
        frontier = list(reached)
    return distances


def compute_receptive_field(sample: Sample, config: GofaConfig) -> set[int]:
    """Return the nodes that the encoder reads. The edge to a prompt node takes one graph layer; edges are directed."""
    if config.encoder == "graph":
        return set(compute_target_distances(sample, config.num_graph_layers))
    trees = [sample_tree(sample, target, config.fan_outs) for target in sample.targets]
    return {node for tree in trees for parent, children in tree.items() for node in (parent, *dict(children))}
