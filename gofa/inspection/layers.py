"""Each graph layer's gates, and the similarity of node memories after it (over-smoothing)."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gofa.api.gofa import Gofa
from gofa.data.graph_sample import GraphSample, GraphTarget
from gofa.inspection import variants
from gofa.inspection.ablations import Metrics, restrict_to_receptive_field
from gofa.model.encoders.graph_layer import GraphLayer

# These bound the memories that are held at once: 64 MB a layer for a backbone of width 4096.
MAX_SAMPLES, MAX_COMPARED_NODES, MAX_SLOTS = 16, 32, 8


def get_gates(model: Gofa) -> list[Metrics]:
    return [
        {
            "layer": number,
            "attention": layer.attention_gate.float().tanh().item(),
            "feed_forward": layer.feed_forward_gate.float().tanh().item(),
        }
        for number, layer in enumerate(cast(Sequence[GraphLayer], model.graph_layers), 1)
    ]


def collect_layer_memories(model: Gofa, sample: GraphSample, nodes: Sequence[int]) -> list[Tensor]:
    """The memories [nodes, slots, D] that enter the first graph layer, and those that leave each."""
    memories: list[Tensor] = []

    def record_memory(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        for memory in (output,) if memories else (inputs[0], output):
            memories.append(memory[: len(nodes), :: -(-memory.shape[1] // MAX_SLOTS)].float().cpu().clone())

    with ExitStack() as hooks:
        for layer in model.graph_layers:
            hooks.enter_context(layer.register_forward_hook(record_memory))
        # No layer prunes a node that has a target, and such nodes come first, in the order of their targets.
        model.memory([replace(sample, targets=[GraphTarget(node, "") for node in nodes])])
    return memories


def compute_similarities(model: Gofa, samples: Sequence[GraphSample]) -> list[Metrics]:
    """The mean cosine between two nodes' memories, slot by slot, for each kind of pair that the samples have.

    `centred` first takes the mean memory away, which in a pretrained backbone is most of each memory.
    """
    samples = [sample for sample in samples if variants.get_subjects(sample)]
    if not samples or not model.graph_layers:
        return []
    memories, ids, sample_indices, links = [], list[str](), list[int](), []
    for sample_index, full_sample in enumerate(samples[:: -(-len(samples) // MAX_SAMPLES)]):
        nodes = list(variants.compute_hop_distances(restrict_to_receptive_field(model, full_sample)))[
            :MAX_COMPARED_NODES
        ]
        sample, rows = (
            variants.restrict_to_nodes(full_sample, nodes),
            {node: len(ids) + row for row, node in enumerate(nodes)},
        )
        memories.append(collect_layer_memories(model, sample, nodes))
        links += [(rows[source], rows[end]) for source, end, _ in variants.get_graph_edges(sample)]
        ids += [sample.node_ids[node] for node in nodes]
        sample_indices += [sample_index] * len(nodes)
    linked = np.zeros((len(ids), len(ids)), bool)
    for source, end in links:
        linked[source, end] = linked[end, source] = True
    together, distinct = np.equal.outer(sample_indices, sample_indices), np.array(ids)[:, None] != np.array(ids)
    kinds = {"linked": linked, "same_subgraph": together & ~linked, "different_subgraphs": ~together}
    pairs = {kind: mask & distinct for kind, mask in kinds.items() if (mask & distinct).any()}

    def compute_mean_cosines(memory: Tensor) -> dict[str, float]:
        units = normalize(memory, dim=-1).flatten(1)
        cosines = (units @ units.T).numpy() / memory.shape[1]
        return {kind: float(cosines[mask].mean()) for kind, mask in pairs.items()}

    layers = (normalize(torch.cat(parts), dim=-1) for parts in zip(*memories, strict=True))
    return [
        {"layer": number, "raw": compute_mean_cosines(memory), "centred": compute_mean_cosines(memory - memory.mean(0))}
        for number, memory in enumerate(layers)
    ]
