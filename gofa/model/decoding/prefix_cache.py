"""A cache of the keys and values of prompt prefixes that questions share."""

import numpy as np
import torch
from torch import Tensor

from gofa.kernels.attention import TokenTree, TreeAttention
from gofa.kernels.devices import upload
from gofa.model.backbone.layers import Backbone
from gofa.model.batching.tokenized import Tokens
from gofa.model.encoders.cache import StateCache, TextState

MAX_BYTES = 1 << 28


class PrefixCache:
    def __init__(self, backbone: Backbone, adapter: str | None) -> None:
        self.backbone, self.adapter = backbone, adapter
        self._lora: list[Tensor] = list(backbone.adapters.parameters(adapter).values()) if adapter else []
        self.cache = StateCache(MAX_BYTES, 0)
        self._signature: object = None

    def get(self, prefix: Tokens) -> Tensor | None:
        """Return the `kv` [layers, T, 2 * Hkv, d] of `prefix`, or None if the adapter needs its gradient."""
        if not prefix or (self._lora and torch.is_grad_enabled()):
            return None
        # Optimizers may write to the adapter in ways that torch does not count, so its values are read.
        norms = torch.stack(torch._foreach_norm(self._lora, dtype=torch.float32)).tolist() if self._lora else None
        signature = self.backbone.get_weight_versions(), [weight._version for weight in self._lora], norms
        if signature != self._signature:
            self.cache.clear()
            self._signature = signature
        if not (state := self.cache.get(prefix, self.backbone.device)):
            self.cache.put(prefix, state := self._compute_kv(prefix))
        return state[0]

    @torch.no_grad()
    def _compute_kv(self, prefix: Tokens) -> TextState:
        backbone, positions = self.backbone, np.arange(len(prefix))
        embeddings = backbone.embeddings(upload(np.array(prefix), backbone.device))
        hidden, calls = backbone.prepare_layer_calls(embeddings, upload(positions, backbone.device), self.adapter)
        attention = TreeAttention(backbone.device, TokenTree(positions, np.full_like(positions, len(prefix))))
        return (torch.stack(backbone.prefill(calls, hidden, lambda _, *inputs: attention(*inputs))),)
