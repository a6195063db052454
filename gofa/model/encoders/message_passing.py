"""The graph stage of the encoder: graph layers interleaved with the backbone's last layers."""

from typing import cast

import torch
from torch import Tensor, nn

from gofa.model.batching.plans import GraphPlan
from gofa.model.encoders.compressor import Compressor, MemoryStage
from gofa.model.encoders.graph_layer import GraphLayer


def pass_messages(compressor: Compressor, layers: nn.ModuleList, graph: GraphPlan) -> Tensor:
    """Return the NOGs' memories [NOGs, K, D]. Each layer runs only on the nodes that can still reach a NOG."""
    backbone, depth = compressor.backbone, len(layers)
    node_states, edge_states = compressor.compute_states(graph.nodes, graph.edge_texts)
    memory = torch.stack([memory for memory, _ in node_states])
    if not depth:
        return backbone.final_norm(memory)
    memory = cast(GraphLayer, layers[0]).add_subject_marks(memory, graph.marks)
    stages = MemoryStage(backbone, node_states[: graph.count_nodes_within(depth - 1)])
    for stage, layer in enumerate(layers):
        num_targets = graph.count_nodes_within(depth - 1 - stage)
        edges = graph.edges.select_by_target(num_targets)
        used_states = edge_states[: edges.text.max(initial=-1) + 1]
        edge_memory = torch.stack([memories[stage] for (memories,) in used_states]) if used_states else None
        memory = stages.run(stage, backbone.run_checkpointed(layer, memory, edge_memory, edges, num_targets))
    return backbone.final_norm(memory)
