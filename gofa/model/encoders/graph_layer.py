"""The gated token-level TransConv layer of GOFA (arXiv:2407.09709). Memories are [nodes, K, D]."""

import numpy as np
import torch
from torch import Tensor, nn

from gofa.kernels.aggregation import aggregate
from gofa.kernels.devices import upload
from gofa.kernels.indexing import Edges
from gofa.model.batching.tokenized import NUM_SUBJECT_MARKS
from gofa.model.config import GofaConfig
from gofa.model.encoders.custom_layer import build_custom_layer, import_layer_class, run_custom_layer
from gofa.model.encoders.standardizer import EPS, Standardizer

TYPICAL_DEGREE = 3  # dividing a sum by it keeps the sum near the size of a mean


class GraphLayer(nn.Module):
    """A gated graph convolution and a gated feed-forward network, each with a residual connection.

    In the stock convolution, slot k of each node attends to slot k of its in-neighbors and of the edges' texts.
    `config.graph_layer` names a class that replaces it.
    """

    def __init__(self, width: int, config: GofaConfig, is_first: bool = False) -> None:
        super().__init__()
        assert config.num_graph_heads is not None
        self.num_heads = config.num_graph_heads
        self.num_summed_channels = config.num_summing_heads * width // self.num_heads
        self.scale_updates = config.scale_updates
        self.standardizer = Standardizer(config.num_memory_tokens, width) if config.standardize else None
        self.node_norm = nn.RMSNorm(width, EPS)
        self.edge_norm = nn.RMSNorm(width, EPS)
        self.custom = build_custom_layer(width, config) if config.graph_layer else None
        if self.custom is None:
            self.query = nn.Linear(width, width, bias=False)
            self.node_kv = nn.Linear(width, 2 * width, bias=False)
            self.edge_kv = nn.Linear(width, 2 * width, bias=False)
            self.output = nn.Linear(width, width, bias=False)
        self.attention_gate = nn.Parameter(torch.full((1,), config.gate_init))
        self.feed_forward_norm = nn.RMSNorm(width, EPS)
        self.up = nn.Linear(width, 2 * width)
        self.inner_norm = nn.RMSNorm(2 * width, EPS)
        self.down = nn.Linear(2 * width, width)
        self.feed_forward_gate = nn.Parameter(torch.full((1,), config.gate_init))
        self.marks = nn.Parameter(torch.randn(NUM_SUBJECT_MARKS, width)) if is_first and config.mark_subjects else None
        if config.identity_init:
            self._initialize_as_neighbor_mean(width, config.gate_init)

    def _initialize_as_neighbor_mean(self, width: int, gate: float) -> None:
        if self.custom is None:
            nn.init.eye_(self.node_kv.weight[width:])
            nn.init.eye_(self.output.weight)
            nn.init.zeros_(self.edge_kv.weight[width:])
        # With both the gate and `down` at zero, neither would ever get a gradient.
        for weight in self.down.parameters() if gate else ():
            nn.init.zeros_(weight)

    def matches_config(self, config: GofaConfig) -> bool:
        """Return whether the convolution is of the class that `config.graph_layer` names."""
        return type(self.custom) is (import_layer_class(config.graph_layer) if config.graph_layer else type(None))

    def forward(self, memory: Tensor, edge_memory: Tensor | None, edges: Edges, num_targets: int) -> Tensor:
        """Return the new memory [num_targets, K, D] of the first nodes of `memory` [nodes, K, D].

        `edge_memory` [distinct edge texts, K, D] is None if `edges` is empty.
        """
        targets = memory[:num_targets]
        if edge_memory is None and self.custom is None:
            return self.feed_forward(targets)
        nodes = self.node_norm(self._standardize(memory))
        edge_texts = nodes[:0] if edge_memory is None else self.edge_norm(self._standardize(edge_memory))
        if self.custom is None:
            edge_kv = self.edge_kv(edge_texts)
            messages = aggregate(self.query(nodes[:num_targets]), self.node_kv(nodes), edge_kv, edges, self.num_heads)
            update = self.output(self._apply_summing_heads(messages, edges))
        else:
            update = run_custom_layer(self.custom, nodes, edge_texts, edges)[:num_targets]
        return self.feed_forward(self._add_gated(targets, self.attention_gate, update))

    def add_subject_marks(self, memory: Tensor, marks: np.ndarray) -> Tensor:
        """Add a learned vector to the memory of each question's subjects (the labeling trick, arXiv:2010.16103).

        `marks` is [nodes, 2]. Marking through the prompt node would take a layer, which leaves too few of three to
        count common neighbors.
        """
        if self.marks is None:
            return memory
        update = upload(marks, memory.device).to(memory.dtype) @ self.marks
        return memory + self._compute_update_scale(memory) * self._unstandardize(update[:, None])

    def feed_forward(self, memory: Tensor) -> Tensor:
        update = self.down(self.inner_norm(self.up(self.feed_forward_norm(self._standardize(memory)))).relu())
        return self._add_gated(memory, self.feed_forward_gate, update)

    def _apply_summing_heads(self, messages: Tensor, edges: Edges) -> Tensor:
        """Multiply the summing heads' weighted mean by the in-degree, so that they can count neighbors."""
        if not self.num_summed_channels:
            return messages
        degrees = upload(np.bincount(edges.target, minlength=len(messages)), messages.device).to(messages.dtype)
        summed, averaged = messages.tensor_split([self.num_summed_channels], dim=-1)
        return torch.cat((summed * (degrees[:, None, None] / TYPICAL_DEGREE), averaged), dim=-1)

    def _standardize(self, memory: Tensor) -> Tensor:
        return self.standardizer(memory) if self.standardizer else memory

    def _add_gated(self, memory: Tensor, gate: Tensor, update: Tensor) -> Tensor:
        return torch.addcmul(memory, gate.tanh() * self._compute_update_scale(memory), self._unstandardize(update))

    def _compute_update_scale(self, memory: Tensor) -> Tensor | float:
        if not self.scale_updates:
            return 1.0
        return torch.linalg.vector_norm(memory, dim=-1, keepdim=True) * memory.shape[-1] ** -0.5

    def _unstandardize(self, update: Tensor) -> Tensor:
        return update * self.standardizer.spread if self.standardizer else update
