"""Greedy generation in a KV cache of fixed size. A finished row is refilled with the next waiting target."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gofa.kernels import checks
from gofa.kernels.attention import ScoreRule, build_causal_mask, compute_padded_attention
from gofa.kernels.devices import upload
from gofa.kernels.invariance import compute_invariant_attention, is_batch_invariant
from gofa.model.backbone.layers import Backbone
from gofa.model.batching.decoder_plan import DecoderPlan
from gofa.model.decoding.decoder import DecoderInput, TreePass
from gofa.model.decoding.prefix_cache import PrefixCache

STEPS_BEFORE_CAPTURE = 8


@dataclass(frozen=True)
class PromptState:
    """A target's context: its `kv` [layers, T, 2 * Hkv, d], the embedding of its last token, and its readout."""

    kv: Tensor
    last: Tensor
    readout: Tensor


def prefill_prompts(prefix_cache: PrefixCache, plan: DecoderPlan, inputs: DecoderInput) -> Iterator[PromptState]:
    backbone, tree = prefix_cache.backbone, TreePass(prefix_cache, plan, inputs.embeddings)
    layer_kvs = backbone.prefill(tree.calls, tree.hidden, tree.attend)
    kv = torch.stack([tree.prepend_prefix(layer, rows) for layer, rows in enumerate(layer_kvs)])
    lasts = inputs.embeddings.index_select(0, upload(plan.context_ends, backbone.device))
    readouts = torch.zeros_like(lasts) if inputs.readout is None else inputs.readout
    for end, last, readout in zip(plan.context_ends.tolist(), lasts, readouts, strict=True):
        rows = upload(np.append(plan.tree.find_ancestors(end), end), backbone.device)
        yield PromptState(kv.index_select(1, rows), last, readout)


class KVCache:
    """A KV cache of `num_rows` x `capacity` tokens. Every step has the same shapes, so CUDA can replay it."""

    def __init__(self, backbone: Backbone, adapter: str | None, num_rows: int, capacity: int) -> None:
        self.backbone, self.adapter = backbone, adapter
        self.num_rows, self.capacity = num_rows, capacity
        weight = backbone.embeddings.weight
        self._inputs = weight.new_zeros(num_rows, backbone.width)
        self._readouts = torch.zeros_like(self._inputs)
        self._rows = torch.arange(num_rows, device=weight.device)
        self._positions, self._tokens = torch.zeros_like(self._rows), torch.zeros_like(self._rows)
        self._kv = weight.new_empty(0)
        self.logits = weight.new_empty(0)  # [num_rows, vocabulary], from the last step
        self._num_steps = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def generate(self, prompts: Iterable[PromptState], max_new_tokens: int, stops: Collection[int]) -> list[list[int]]:
        """The tokens after each prefix, without the one that stopped it."""
        waiting = iter(prompts)
        outputs: list[list[int]] = []
        active: dict[int, tuple[list[int], int]] = {}
        while True:
            free = [row for row in range(self.num_rows) if row not in active]
            for row, prompt in zip(free, waiting, strict=False):
                self.admit(row, prompt)
                outputs.append([])
                active[row] = outputs[-1], min(max_new_tokens, self.capacity - prompt.kv.shape[1] + 1)
            if not active:
                return outputs
            tokens = self.step()
            for row, (output, limit) in list(active.items()):
                if tokens[row] not in stops:
                    output.append(tokens[row])
                if tokens[row] in stops or len(output) == limit:
                    del active[row]

    def admit(self, row: int, prompt: PromptState) -> None:
        num_layers, length, num_heads, head_size = prompt.kv.shape
        if not self._kv.numel():
            self._kv = prompt.kv.new_zeros(num_layers, self.num_rows, num_heads, self.capacity, head_size)
        self._kv[:, row, :, :length] = prompt.kv.transpose(1, 2)
        self._inputs[row], self._readouts[row] = prompt.last, prompt.readout
        self._positions[row].fill_(length - 1)

    def export_row(self, row: int, length: int) -> PromptState:
        """A row's first `length` tokens, the last of which is its next input, so that another cache can carry on."""
        return PromptState(self._kv[:, row, :, :length].transpose(1, 2), self._inputs[row], self._readouts[row])

    def replace_token(self, row: int, token: int) -> None:
        """Make `token` the next input of `row`, instead of the greedy token of the last step."""
        self._inputs[row] = self.backbone.embeddings(upload(np.array([token]), self._inputs.device))[0]

    def step(self) -> list[int]:
        """Return the greedy next token of every row."""
        self._num_steps += 1
        if self._num_steps == STEPS_BEFORE_CAPTURE and self._can_capture():
            self._capture()
        if self._graph:
            self._graph.replay()
        else:
            self._advance()
        return self._tokens.tolist()

    def _capture(self) -> None:
        """Record the step as a CUDA graph, and keep that if replaying it gives what running the step does."""
        graph, device = torch.cuda.CUDAGraph(), self._inputs.device
        inputs, positions = self._inputs.clone(), self._positions.clone()

        def run_and_rewind(advance: Callable[[], None]) -> Tensor:
            self._tokens.fill_(-1)
            advance()
            self._inputs.copy_(inputs)
            self._positions.copy_(positions)
            return self._tokens.clone()

        @torch.no_grad()
        def compare() -> float:
            # The default capture stream is on whichever GPU captured first, and would record nothing of another's.
            stream = torch.cuda.Stream(device)
            with torch.cuda.device(device), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._advance()
            return float((run_and_rewind(graph.replay) != run_and_rewind(self._advance)).float().mean())

        if checks.verify_kernel("a CUDA graph", self.backbone.identity["weights"], compare, 0, again_if_passed=True):
            self._graph = graph

    def _can_capture(self) -> bool:
        """Expert routing and length-dependent rotary tables read tensors on the host, which a capture forbids."""
        config = self.backbone.config.to_dict()
        varies = any(kind in str(config.get("rope_parameters")) for kind in ("dynamic", "longrope"))
        return self._inputs.is_cuda and not varies and not any("experts" in key for key in config)

    def _advance(self) -> None:
        hidden, calls = self.backbone.prepare_layer_calls(self._inputs, self._positions, self.adapter)
        masks: dict[int | None, Tensor] = {}
        # A GPU always reads the whole capacity, so that a step's shapes are fixed.
        num_keys = int(self._positions.max()) + 1 if self._positions.is_cpu else self.capacity
        for call, cached_kv in zip(calls, self._kv[:, :, :, :num_keys].unbind(), strict=True):
            hidden = self.backbone.run(call, hidden, partial(self._attend, cached_kv, masks))
        logits = self.backbone.logits(self.backbone.final_norm(hidden) + self._readouts)
        # A CUDA graph writes to fixed addresses, so the first step's tensor is reused.
        self.logits = self.logits.copy_(logits) if self.logits.numel() else logits
        self._tokens.copy_(logits.argmax(-1))
        self._inputs.copy_(self.backbone.embeddings(self._tokens))
        self._positions.add_(1).clamp_(max=self.capacity - 1)  # idle rows keep running

    def _attend(
        self, cached_kv: Tensor, masks: dict[int | None, Tensor], query: Tensor, kv: Tensor, rule: ScoreRule
    ) -> Tensor:
        cached_kv[self._rows, :, self._positions] = kv
        if rule.window not in masks:
            masks[rule.window] = build_causal_mask(
                self._positions[:, None], cached_kv.shape[2], rule.window, query.dtype
            )
        key, value = cached_kv.chunk(2, dim=1)
        # Query heads that share a key head stand in for query positions, so the keys need no repeating.
        grouped = query.unflatten(1, (key.shape[1], -1))
        if is_batch_invariant(query):
            return compute_invariant_attention(
                grouped, key, value, masks[rule.window], self._positions + 1, rule
            ).flatten(1, 2)
        return compute_padded_attention(grouped, key, value, masks[rule.window], rule).flatten(1, 2)
