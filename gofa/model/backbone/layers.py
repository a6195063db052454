"""A frozen Hugging Face decoder whose stock layers are called one by one, on packed sequences.

Hidden states are [T, D]; `kv` is [T, 2 * Hkv, d], as in gofa/kernels/attention.py.
"""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from gofa.errors import GofaError
from gofa.kernels.attention import ScoreRule
from gofa.kernels.row_ops import BLOCK
from gofa.model.backbone.adapters import Adapters
from gofa.model.backbone.fused_layer import FusedLayer, is_fusable
from gofa.model.backbone.quantized import Int8Head, quantize_projections
from gofa.model.config import DECODER, Lora
from gofa.model.locking import PicklableLock
from gofa.progress import track_progress

Attend = Callable[[Tensor, Tensor, ScoreRule], Tensor]
ATTENTION = "gofa_packed"
FINAL_NORMS = ("norm", "ln_f", "final_layer_norm", "final_layernorm")


def _dispatch_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, **options: Any
) -> tuple[Tensor, None]:
    for name in ("s_aux", "position_bias"):
        if options.get(name) is not None:
            raise NotImplementedError(f"its attention takes {name}")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    rule = ScoreRule(scale, options.get("sliding_window"), options.get("softcap"))
    # Indexing with [0] would fill and copy a whole gradient, which squeezing does not.
    query, key, value = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    return attend(query, torch.cat((key, value), dim=1), rule)[None], None


AttentionInterface.register(ATTENTION, _dispatch_attention)


def build_unsupported_error(config: Any, reason: str) -> GofaError:
    return GofaError(f"the {config.get_text_config().model_type} architecture cannot be a backbone: {reason}")


def find_layer_stack(language_model: Any) -> tuple[nn.ModuleList, nn.Module]:
    """Return the decoder's layers and its final norm."""
    decoder = language_model.get_decoder()
    stacks = [child for child in decoder.children() if isinstance(child, nn.ModuleList)]
    norms = [child for name, child in decoder.named_children() if name in FINAL_NORMS]
    if len(stacks) != 1 or len(norms) != 1:
        raise build_unsupported_error(language_model.config, "it is not one stack of layers with a final norm")
    return stacks[0], norms[0]


class _StopForward(Exception):
    """Raised to exit a stock forward pass early."""


@dataclass(frozen=True)
class LayerCall:
    """A layer's index, with the arguments, such as rotary tables, that the backbone passes it for some positions."""

    index: int
    adapter: str | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Backbone(nn.Module):
    """Calling a layer temporarily changes its state, so a thread holds `lock` for a whole pass."""

    def __init__(self, language_model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.language_model = language_model.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.config = language_model.config.get_text_config()
        self.width: int = self.config.hidden_size
        self.num_layers: int = self.config.num_hidden_layers
        self.max_positions: int = getattr(self.config, "max_position_embeddings", 1 << 20)
        self.recompute = self.is_compiled = False
        self.quantization = "none"
        self.fused_layers: dict[int, FusedLayer] = {}
        self.lock = PicklableLock()
        self.identity = self._compute_identity()
        stack, final_norm = find_layer_stack(language_model)
        # Lists keep second references out of the module tree.
        self._body, self._stack, self._final_norm = [language_model.get_decoder()], [stack], [final_norm]
        self.layers = list(stack)
        self.adapters = Adapters(stack, self.config.model_type, {}, self.dtype)

    @property
    def device(self) -> torch.device:
        return self.embeddings.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.embeddings.weight.dtype

    @property
    def embeddings(self) -> nn.Embedding:
        return self.language_model.get_input_embeddings()

    def _compute_identity(self) -> dict[str, Any]:
        """Return hashes and sizes that identify the backbone, independent of its directory, device and dtype."""
        digests = []
        for weight in self.language_model.parameters():
            middle = weight.detach().flatten()[weight.numel() // 2 :][:256]
            digests.append(hashlib.sha256(middle.bfloat16().float().cpu().numpy().tobytes()).hexdigest())
        probe = self.tokenizer("This is node [NODEID.AB].Graphs, 12 naïve 图 edges", add_special_tokens=False)
        return {
            "architecture": self.config.model_type,
            "num_layers": self.num_layers,
            "width": self.width,
            "weights": hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:16],
            "tokenizer": hashlib.sha256(str(probe["input_ids"]).encode()).hexdigest()[:16],
        }

    def quantize(self, mode: str, device: torch.device, dtype: torch.dtype) -> None:
        """Quantize and move one layer at a time, so that `device` never holds the whole unquantized backbone."""
        for layer in track_progress(self.layers, f"Quantizing the backbone to {mode}", "layers"):
            quantize_projections(layer, mode, device)
        quantize_projections(self.language_model, "none", device)  # a pre-quantized output head
        for weight in self.parameters():  # not the buffers, which keep their precision
            weight.data = weight.data.to(dtype)
        head = self.to(device).language_model.get_output_embeddings()
        if mode == "int8" and self.width % BLOCK == 0:
            self.language_model.set_output_embeddings(Int8Head(head))
        self.quantization = mode
        self._fuse_layers()

    def add_adapters(self, settings: dict[str, Lora]) -> None:
        assert not self.adapters.projections, "a backbone with adapters belongs to one model"
        self.adapters = Adapters(self._stack[0], self.config.model_type, settings, self.dtype)
        self._fuse_layers()

    def _fuse_layers(self) -> None:
        """Build the fast path of the layers that have one. Only frozen weights are folded into it."""
        layers = enumerate(self.layers)
        self.fused_layers = {i: FusedLayer(layer, self.config) for i, layer in layers if is_fusable(layer, self.config)}

    def _apply(self, *args: Any, **kwargs: Any) -> "Backbone":
        """Moving or casting a module replaces its buffers, to which the fused layers refer."""
        super()._apply(*args, **kwargs)
        self._fuse_layers()
        return self

    def get_weight_versions(self) -> list[tuple[int, int, torch.dtype]]:
        """Return a value that changes when any weight but the decoder's LoRA is modified, cast or moved."""
        return [(weight._version, weight.data_ptr(), weight.dtype) for weight in self._shared_weights]

    @cached_property
    def _shared_weights(self) -> list[Tensor]:
        return [weight for name, weight in self.named_parameters() if DECODER not in name]

    def train(self, mode: bool = True) -> "Backbone":
        self.language_model.eval()
        self.adapters.set_dropout(mode)
        return self

    def prepare_layer_calls(
        self, embeddings: Tensor, positions: Tensor, adapter: str | None
    ) -> tuple[Tensor, list[LayerCall]]:
        """Return the first layer's input [T, D] for `embeddings` [T, D] at `positions` [T], and each layer's call."""
        inputs: list[Tensor] = []
        calls: list[LayerCall] = []

        def record(hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            inputs.append(hidden)
            calls.append(LayerCall(len(calls), adapter, args, kwargs))
            if len(calls) == self.num_layers:
                raise _StopForward
            return hidden

        for layer in self.layers:
            vars(layer)["forward"] = record
        try:
            with contextlib.suppress(_StopForward):
                self._body[0](inputs_embeds=embeddings[None], position_ids=positions[None], use_cache=False)
        finally:
            for layer in self.layers:
                del vars(layer)["forward"]
        return inputs[0][0], calls

    def get_layer_calls(self, positions: Tensor, adapter: str | None) -> list[LayerCall]:
        """Return each layer's call for rows at `positions` [T] that enter at a later layer."""
        zeros = self.embeddings.weight.new_zeros(1, self.width).expand(len(positions), -1)
        return self.prepare_layer_calls(zeros, positions, adapter)[1]

    def run(self, call: LayerCall, hidden: Tensor, attend: Attend) -> Tensor:
        """Apply one layer to `hidden` [T, D]. `attend(query, kv, rule)` computes its attention."""
        return self.run_checkpointed(partial(self._run_layer, call, attend), hidden)

    def run_checkpointed(self, function: Callable[..., Tensor], *inputs: Any) -> Tensor:
        if self.recompute and torch.is_grad_enabled():
            return checkpoint(function, *inputs, use_reentrant=False)
        return function(*inputs)

    def _run_layer(self, call: LayerCall, attend: Attend, hidden: Tensor) -> Tensor:
        if fused_layer := self.fused_layers.get(call.index):
            return fused_layer.run(hidden, call.kwargs["position_embeddings"], call.adapter, attend)
        # Selected here, so that a recomputation in the backward pass gets the same adapter.
        with self.lock:
            self.adapters.select(call.index, call.adapter)
            return self.layers[call.index](hidden[None], *call.args, **call.kwargs, attend=attend).squeeze(0)

    def compute_kv(self, call: LayerCall, hidden: Tensor) -> Tensor:
        """Run a layer on `hidden` [T, D] only as far as its `kv`, and return that."""
        captured = []

        def stop(query: Tensor, kv: Tensor, rule: ScoreRule) -> Tensor:
            captured.append(kv)
            raise _StopForward

        with contextlib.suppress(_StopForward):
            self._run_layer(call, stop, hidden)
        return captured[0]

    def prefill(
        self, calls: list[LayerCall], hidden: Tensor, attend: Callable[[int, Tensor, Tensor, ScoreRule], Tensor]
    ) -> list[Tensor]:
        """Return each called layer's `kv`, for later rows to attend to. `attend` also gets the layer's index."""
        layer_kvs: dict[int, Tensor] = {}

        def keep(index: int, query: Tensor, kv: Tensor, rule: ScoreRule) -> Tensor:
            layer_kvs.setdefault(index, kv)
            return attend(index, query, kv, rule)

        for call in calls[:-1]:
            hidden = self.run(call, hidden, partial(keep, call.index))
        return [*layer_kvs.values(), self.compute_kv(calls[-1], hidden)]

    def final_norm(self, hidden: Tensor) -> Tensor:
        return self._final_norm[0](hidden)

    def logits(self, normed: Tensor) -> Tensor:
        """Return float32 logits [T, vocabulary] from the final norm's output [T, D]."""
        logits = self.language_model.get_output_embeddings()(normed).float()
        scale = (getattr(self.config, "logit_scale", None) or 1) / getattr(self.config, "logits_scaling", 1)
        if scale != 1:
            logits = logits * scale
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits
