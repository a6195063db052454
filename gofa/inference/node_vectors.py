"""Node embeddings: the network's memory, or the sentence encoder's vectors."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from gofa.classifiers.neighborhood_features import NeighborhoodFeatures, map_query_batches
from gofa.classifiers.queries import NODE, Query
from gofa.data.source import open_graph
from gofa.embeddings.encoders import SentenceEncoder, normalize_rows
from gofa.graphs import Graph
from gofa.inference.protocols import InferenceModel
from gofa.inference.requests import PreparedRequest, ResolvedTaskConfig, start_request_draft
from gofa.tasks.roots import Root

if TYPE_CHECKING:
    from gofa.model.network import Network


def resolve_node_config(
    model: InferenceModel, graph: Graph | str | Path, hops: int | None = None, nodes_per_hop: int | None = None
) -> ResolvedTaskConfig:
    overrides = {"hops": hops, "nodes_per_hop": nodes_per_hop, "retriever": model.retriever}
    return ResolvedTaskConfig.from_record(open_graph(graph), "completion", overrides, model.record)


def compute_node_memories(
    model: "Network", config: ResolvedTaskConfig, nodes: Sequence[int], seed: int
) -> torch.Tensor:
    """Return `[len(nodes), K, D]` in float32."""
    samples = []
    for node in nodes:
        draft = start_request_draft(config.source, Root((node,)), seed)
        draft.ask_at_node(draft.roots[0], "", "")
        samples.append(PreparedRequest.from_draft(config, draft).sample)
    return torch.stack([memory for (memory,) in model.memory(samples)]).float()


def compute_sentence_vectors(encoder: SentenceEncoder, config: ResolvedTaskConfig, nodes: Sequence[int]) -> np.ndarray:
    """Return `[len(nodes), width]` unit vectors: each text's embedding plus the mean of its neighbors'."""

    def add_neighbors(features: NeighborhoodFeatures) -> np.ndarray:
        return normalize_rows(features.roles[0].subject_vectors + features.roles[0].neighbor_vectors)

    queries = [Query(config.source.graph, NODE, (), (node,), hidden=config.hidden) for node in nodes]
    return np.stack(map_query_batches(add_neighbors, encoder, queries))
