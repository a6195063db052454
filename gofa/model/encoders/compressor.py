"""The ICAE compressor (arXiv:2307.06945): all computation on a text that does not depend on the graph.

Text tokens precede the memory tokens under a causal mask, so no message reaches them. With G graph layers:
- a node's state is its memory [K, D] entering the first graph layer, and its text's `kv` [T, G, 2 * Hkv, d] in the
  last G backbone layers;
- an edge text's state is its memory [G, K, D] entering each of those layers.

States are computed without padding, so that on a CPU a state does not depend on the other cache misses.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gofa.kernels.attention import Segments
from gofa.kernels.devices import upload
from gofa.kernels.indexing import compute_offsets, concatenate_ranges, interleave_rows
from gofa.model.backbone.layers import Backbone
from gofa.model.batching.plans import split_by_budget
from gofa.model.batching.tokenized import MEMORY, Tokens
from gofa.model.config import COMPRESSOR
from gofa.model.encoders.cache import StateCache, TextState

# Enough rows to fill a GPU; on a CPU, few enough for the activations to stay in its cache.
CHUNK_TOKENS = {"cuda": 16384, "cpu": 1024}
NODE, EDGE = "node", "edge"


class MemoryStage:
    """Runs the memory tokens of some texts through the last G backbone layers, attending to the texts' states."""

    def __init__(self, backbone: Backbone, states: Sequence[TextState]) -> None:
        self.backbone = backbone
        self.lengths = np.array([len(kv) for _, kv in states])
        self.states = states
        self.kv = torch.cat([kv for _, kv in states])

    def run_without_messages(self, num_stages: int) -> list[Tensor]:
        """Return the memories [texts, K, D] before and after each of the first `num_stages` backbone layers."""
        memories = [torch.stack([memory for memory, _ in self.states])]
        for stage in range(num_stages):
            memories.append(self.run(stage, memories[-1], may_pad=False))
        return memories

    def run(self, stage: int, memory: Tensor, may_pad: bool = True) -> Tensor:
        """Apply backbone layer `stage` of the last G to `memory` [N, K, D], which belongs to the first N texts."""
        device, lengths = self.backbone.device, self.lengths[: len(memory)]
        slots = np.full_like(lengths, memory.shape[1])
        call = self.backbone.get_layer_calls(upload(concatenate_ranges(lengths, slots), device), COMPRESSOR)[
            stage - self.kv.shape[1]
        ]
        segments = Segments(device, slots, lengths + slots, interleave_rows(lengths, slots), may_pad)
        text_kv = self.kv[: lengths.sum(), stage]
        return self.backbone.run(
            call, memory.flatten(0, 1), lambda query, kv, rule: segments(query, torch.cat((text_kv, kv)), rule)
        ).view_as(memory)


class Compressor:
    """Computes text states: with gradients while its weights train, through the cache while they are frozen."""

    def __init__(self, backbone: Backbone, memory: nn.Parameter, num_graph_layers: int) -> None:
        self.backbone = backbone
        self.memory = memory
        self.num_graph_layers = num_graph_layers
        self.cache = StateCache()
        self._weights = [memory, *backbone.adapters.parameters(COMPRESSOR).values()]
        self._signature: object = None

    @property
    def is_frozen(self) -> bool:
        return not any(weight.requires_grad for weight in self._weights)

    def compute_states(
        self, node_texts: Sequence[Tokens], edge_texts: Sequence[Tokens]
    ) -> tuple[list[TextState], list[TextState]]:
        """Return the states of `node_texts` and of `edge_texts`, as the module docstring defines them."""
        self._invalidate_if_changed()
        device, is_frozen = self.backbone.device, self.is_frozen
        nodes, edges = [(NODE, text) for text in node_texts], [(EDGE, text) for text in edge_texts]
        distinct = dict.fromkeys(nodes + edges)
        states = {key: state for key in distinct if is_frozen and (state := self.cache.get(key, device))}
        missing = sorted((key for key in distinct if key not in states), key=lambda key: len(key[1]))
        costs = (len(text) + len(self.memory) for _, text in missing)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not is_frozen):
            for chunk in split_by_budget(costs, CHUNK_TOKENS.get(device.type, CHUNK_TOKENS["cpu"])):
                states.update(
                    zip(missing[chunk], self._compute_node_states([text for _, text in missing[chunk]]), strict=True)
                )
                if new_edges := [key for key in missing[chunk] if key[0] == EDGE]:
                    states.update(
                        zip(new_edges, self._compute_edge_states([states[key] for key in new_edges]), strict=True)
                    )
        for key in missing if is_frozen else ():
            self.cache.put(key, states[key])
        return [states[key] for key in nodes], [states[key] for key in edges]

    def _invalidate_if_changed(self) -> None:
        """Clear the cache and redo the LoRA merge if a weight was modified, cast, moved or unfrozen."""
        signature = self.is_frozen and (
            self.backbone.get_weight_versions(),
            self.memory._version,
            self.memory.data_ptr(),
        )
        if signature != self._signature:
            self.cache.clear()
            self.backbone.adapters.set_merged(COMPRESSOR, self.is_frozen)
            self._signature = signature

    def compress(self, texts: Sequence[Tokens], inserted: Tensor) -> Tensor:
        """Return the plain compressor's output [texts, K, D]. `inserted` [rows, D] replaces the MEMORY tokens."""
        self._invalidate_if_changed()
        _, memory = self._run_layers(texts, self.backbone.num_layers, inserted)
        return self.backbone.final_norm(memory)

    def _run_layers(
        self, texts: Sequence[Tokens], num_layers: int, inserted: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run each text and its memory tokens through `num_layers` layers. Return all rows [T, D] and the memories."""
        backbone, device = self.backbone, self.backbone.device
        lengths = np.array([len(text) for text in texts])
        slots = np.full_like(lengths, len(self.memory))
        tokens = np.array([token for text in texts for token in text], np.int64)
        embeddings = backbone.embeddings(upload(np.maximum(tokens, 0), device))
        if inserted is not None:
            embeddings = embeddings.index_copy(0, upload(np.flatnonzero(tokens == MEMORY), device), inserted)
        unpacked = torch.cat((embeddings, self.memory.repeat(len(texts), 1)))
        packed = unpacked.index_select(0, upload(interleave_rows(lengths, slots), device))
        hidden, calls = backbone.prepare_layer_calls(
            packed, upload(concatenate_ranges(0, lengths + slots), device), COMPRESSOR
        )
        segments = Segments(device, lengths + slots, may_pad=False)
        for call in calls[:num_layers]:
            hidden = backbone.run(call, hidden, segments)
        memory_rows = concatenate_ranges(compute_offsets(lengths + slots)[:-1] + lengths, slots)
        return hidden, hidden.index_select(0, upload(memory_rows, device)).unflatten(0, (len(texts), -1))

    def _compute_node_states(self, texts: Sequence[Tokens]) -> list[TextState]:
        backbone, device = self.backbone, self.backbone.device
        hidden, memory = self._run_layers(texts, backbone.num_layers - self.num_graph_layers)
        lengths = np.array([len(text) for text in texts])
        if not self.num_graph_layers:
            return [(slots, slots.new_empty(0)) for slots in memory]
        # A layer needs at least one row, so an empty text runs one, which is dropped afterwards.
        run_lengths = np.maximum(lengths, 1)
        hidden = hidden.index_select(
            0, upload(concatenate_ranges(compute_offsets(lengths + len(self.memory))[:-1], run_lengths), device)
        )
        calls = backbone.get_layer_calls(upload(concatenate_ranges(0, run_lengths), device), COMPRESSOR)[
            -self.num_graph_layers :
        ]
        segments = Segments(device, run_lengths, may_pad=False)
        kvs = torch.stack(backbone.prefill(calls, hidden, lambda _, *inputs: segments(*inputs)), 1).split(
            run_lengths.tolist()
        )
        return [(slots, kv[: len(text)]) for slots, kv, text in zip(memory, kvs, texts, strict=True)]

    def _compute_edge_states(self, node_states: Sequence[TextState]) -> list[TextState]:
        memories = MemoryStage(self.backbone, node_states).run_without_messages(self.num_graph_layers - 1)
        return [(memory,) for memory in torch.stack(memories, dim=1)]
