"""The 8-bit fast path of a Llama-style layer: four products, with the operations between them fused.

Q, K and V are one product, and so are gate and up. The tests compare each architecture here with its stock layer.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from gofa.kernels import products, row_ops
from gofa.kernels.attention import ScoreRule
from gofa.kernels.row_ops import FORMATS, Norm, QuantizedRows
from gofa.model.backbone.adapters import Projection
from gofa.model.backbone.quantized import EightBitLinear

FUSED_ARCHITECTURES = {"llama", "mistral", "qwen2", "qwen3", "smollm3"}


class _AttentionInput(torch.autograd.Function):
    """The input norm and the QKV product. `hidden` is returned too, so that its two gradients add in one kernel."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, norm: Norm, matrix: QuantizedRows) -> tuple[Tensor, Tensor]:
        if ctx:
            ctx.save_for_backward(hidden)
            ctx.norm, ctx.matrix = norm, matrix
        return products.project(hidden, matrix, norm), hidden

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, residual: Tensor) -> tuple[Tensor, None, None]:
        (hidden,), norm = ctx.saved_tensors, ctx.norm
        gradient = products.multiply_gradient(upstream, ctx.matrix)
        gradient = row_ops.add_norm_gradient(residual.contiguous(), hidden, gradient, *norm)
        return gradient, None, None


class _Rotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, cos: Tensor, sin: Tensor, num_heads: int) -> tuple[Tensor, Tensor]:
        if ctx:
            ctx.save_for_backward(cos, sin)
        return row_ops.apply_rotary(qkv, cos, sin, num_heads)

    @staticmethod
    def backward(ctx: Any, query_gradient: Tensor, kv_gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradients = query_gradient.contiguous(), kv_gradient.contiguous()
        return row_ops.compute_rotary_gradient(*gradients, *ctx.saved_tensors), None, None, None


class _AttentionOutput(torch.autograd.Function):
    """The rest of the layer: the output projection and the feed-forward network, each with its residual."""

    @staticmethod
    def forward(ctx: Any, attended: Tensor, hidden: Tensor, norm: Norm, matrices: Sequence[QuantizedRows]) -> Tensor:
        output_matrix, gate_up_matrix, down_matrix = matrices
        hidden = products.project(attended, output_matrix, residual=hidden)
        gate_up = products.project(hidden, gate_up_matrix, norm)
        if ctx:
            ctx.save_for_backward(hidden, gate_up)
            ctx.norm, ctx.matrices = norm, matrices
        return products.project(gate_up, down_matrix, is_swiglu=True, residual=hidden)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (hidden, gate_up), norm, upstream = ctx.saved_tensors, ctx.norm, upstream.contiguous()
        output_matrix, gate_up_matrix, down_matrix = ctx.matrices
        gradient = products.multiply_gradient(upstream, down_matrix)
        rows = row_ops.quantize_swiglu_gradient(gate_up, gradient, FORMATS[down_matrix[0].dtype])
        gradient = products.multiply(rows, gate_up_matrix, upstream.dtype, is_gradient=True)
        gradient = row_ops.add_norm_gradient(upstream, hidden, gradient, *norm)
        return products.multiply_gradient(gradient, output_matrix), gradient, None, None


def _apply(function: Any, *inputs: Any) -> Any:
    """Without gradients, skip autograd's dispatch, which costs as much as a one-token kernel. `ctx` is then None."""
    return function.apply(*inputs) if torch.is_grad_enabled() else function.forward(None, *inputs)


def _concatenate_matrices(linears: Sequence[Any]) -> QuantizedRows:
    """Concatenate the weights of `linears`, and make each a view of the result so that none is stored twice."""
    with torch.inference_mode(False):
        values = torch.cat([linear.weight for linear in linears])
        for linear, view in zip(linears, values.split([linear.out_features for linear in linears]), strict=True):
            linear.weight = view
        return values, torch.cat([linear.scales.float() for linear in linears])


def is_fusable(layer: Any, config: Any) -> bool:
    """Return whether FusedLayer computes `layer`: all projections in 8 bits, with LoRA and biases on Q, K, V only."""
    if config.model_type not in FUSED_ARCHITECTURES or config.hidden_act != "silu":
        return False
    attention, mlp = layer.self_attn, layer.mlp
    inputs = attention.q_proj, attention.k_proj, attention.v_proj
    others = attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj
    return all(isinstance(_get_linear(module, None), EightBitLinear) for module in inputs) and all(
        isinstance(module, EightBitLinear) and module.bias is None for module in others
    )


def _get_linear(module: nn.Module, adapter: str | None) -> Any:
    return module.get_frozen_linear(adapter) if isinstance(module, Projection) else module


class FusedLayer:
    """Computes a stock `layer` from that layer's modules. It must be rebuilt when they are replaced or moved."""

    def __init__(self, layer: Any, config: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._projections = attention.q_proj, attention.k_proj, attention.v_proj
        self._input_norm = layer.input_layernorm
        self._norms = [
            Norm(norm.weight, norm.variance_epsilon) for norm in (self._input_norm, layer.post_attention_layernorm)
        ]
        self._head_norms = (attention.q_norm, attention.k_norm) if config.model_type == "qwen3" else None
        self._head_counts = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        self._head_size, self._has_rotary = attention.head_dim, getattr(attention, "use_rope", True)
        window = config.sliding_window if config.model_type == "mistral" else getattr(attention, "sliding_window", None)
        self._rule = ScoreRule(attention.scaling, window, None)
        self._other_linears = attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj
        self._qkv_linears: dict[bool, list[Any]] = {}
        self._qkv_weights: dict[bool, tuple[QuantizedRows, Tensor | None]] = {}

    @cached_property
    def _output_matrices(self) -> tuple[QuantizedRows, QuantizedRows, QuantizedRows]:
        output, gate, up, down = self._other_linears
        return (output.weight, output.scales), _concatenate_matrices((gate, up)), (down.weight, down.scales)

    def _get_qkv_weights(self, adapter: str | None) -> tuple[QuantizedRows, Tensor | None]:
        """Return the QKV matrix and bias. There are two versions: the backbone's, and that with a merged LoRA."""
        linears = [_get_linear(module, adapter) for module in self._projections]
        is_merged = any(isinstance(module, Projection) and adapter in module.merged for module in self._projections)
        if self._qkv_linears.get(is_merged) != linears:
            bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
            self._qkv_linears[is_merged], self._qkv_weights[is_merged] = linears, (_concatenate_matrices(linears), bias)
        return self._qkv_weights[is_merged]

    def _add_lora_updates(self, qkv: Tensor, hidden: Tensor, adapter: str | None) -> Tensor:
        if adapter is None:
            return qkv
        updates = [
            module.get_unmerged_update(adapter) if isinstance(module, Projection) else None
            for module in self._projections
        ]
        if not any(updates):
            return qkv
        normed = self._input_norm(hidden)
        parts = zip(qkv.split([count * self._head_size for count in self._head_counts], -1), updates, strict=True)
        return torch.cat([part + update(normed) if update else part for part, update in parts], -1)

    def run(
        self, hidden: Tensor, rotary: tuple[Tensor, Tensor], adapter: str | None, attend: Callable[..., Tensor]
    ) -> Tensor:
        """Apply the layer to `hidden` [T, D]. `rotary` has the backbone's cosine and sine tables, each [1, T, d]."""
        matrix, bias = self._get_qkv_weights(adapter)
        qkv, hidden = _apply(_AttentionInput, hidden.contiguous(), self._norms[0], matrix)
        qkv = self._add_lora_updates(qkv if bias is None else qkv + bias, hidden, adapter)
        qkv, num_heads = qkv.view(qkv.shape[0], -1, self._head_size), self._head_counts[0]
        if self._head_norms:
            query, key, value = qkv.split(self._head_counts, 1)
            qkv = torch.cat((self._head_norms[0](query), self._head_norms[1](key), value), 1)
        if self._has_rotary:
            query, kv = _apply(_Rotary, qkv, rotary[0][0].contiguous(), rotary[1][0].contiguous(), num_heads)
        else:
            query, kv = qkv[:, :num_heads], qkv[:, num_heads:].contiguous()
        attended = attend(query, kv, self._rule).flatten(1).contiguous()
        return _apply(_AttentionOutput, attended, hidden, self._norms[1], self._output_matrices)
