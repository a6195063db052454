"""The row-wise operations between a layer's 8-bit products, each fused with the quantization that follows it.

Each row has its own scale, so a token's result does not depend on other tokens. Before rounding, a row is rotated in
blocks by a Hadamard matrix, which spreads a backbone's few outlier channels and leaves products unchanged.

This module has the portable implementations. row_ops_triton.py (CUDA) and row_ops_numba.py (CPU) have tuned ones
under the same names. All tensors are contiguous, with one row per token.
"""

import importlib
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from gofa.kernels import checks
from gofa.kernels.devices import upload
from gofa.kernels.invariance import compute_invariant_linear, is_batch_invariant

BLOCK = 32
MIN_MAGNITUDE = 1e-30
BACKENDS = {"cuda": "Triton", "cpu": "Numba"}
TUNED_MODULES = {"Triton": "row_ops_triton", "Numba": "row_ops_numba"}
NUM_CHECKED_ROWS = 2
QUANTIZED_TOLERANCE = 5e-2  # a last-bit difference can change a value by a whole quantization step

QuantizedRows = tuple[Tensor, Tensor]  # 8-bit values [rows, channels] and float32 scales [rows]
Operation = TypeVar("Operation", bound=Callable[..., Any])


class NumberFormat(NamedTuple):
    dtype: torch.dtype
    max_value: int


class Norm(NamedTuple):
    """The parameters of an RMS norm."""

    weight: Tensor
    eps: float


INT8 = NumberFormat(torch.int8, 127)
FP8 = NumberFormat(torch.uint8, 448)  # the bits of float8_e4m3fn, since `Module.to(dtype)` would cast a float buffer
FORMATS = {number_format.dtype: number_format for number_format in (INT8, FP8)}


@cache
def get_hadamard(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the symmetric [BLOCK, BLOCK] matrix of 1 and -1. Applied twice, it multiplies by BLOCK."""
    parities = np.bitwise_count(np.arange(BLOCK)[:, None] & np.arange(BLOCK)) % 2
    with torch.inference_mode(False):
        return upload(1 - 2 * parities.astype(np.float32), device).to(dtype)


def rotate_blocks(rows: Tensor) -> Tensor:
    multiply = compute_invariant_linear if is_batch_invariant(rows) else torch.matmul
    return multiply(rows.reshape(-1, BLOCK), get_hadamard(rows.dtype, rows.device)).view(rows.shape)


def decode_values(values: Tensor) -> Tensor:
    """Return 8-bit `values` as float32, without their scales."""
    return (values.view(torch.float8_e4m3fn) if values.dtype == FP8.dtype else values).float()


def quantize_portable(rows: Tensor, number_format: NumberFormat) -> QuantizedRows:
    rotated = rotate_blocks(rows.float())
    scales = torch.maximum(rotated.amax(-1), -rotated.amin(-1)).clamp_(min=MIN_MAGNITUDE) / number_format.max_value
    scaled = rotated.mul_(scales.reciprocal()[:, None])
    if number_format.dtype == FP8.dtype:
        return scaled.to(torch.float8_e4m3fn).view(FP8.dtype), scales
    return scaled.round_().to(torch.int8), scales


@cache
def import_kernel(module: str, name: str) -> Callable[..., Any]:
    """Import on first use: Triton comes only with CUDA builds of torch, and Numba takes a second to load."""
    return getattr(importlib.import_module(f"gofa.kernels.{module}"), name)


def _compare_with_portable(backend: str, portable: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    inputs = list(arguments)
    for index, argument in enumerate(arguments):
        if isinstance(argument, Tensor):
            shape = (NUM_CHECKED_ROWS, *argument.shape[1:]) if argument.ndim > 1 else argument.shape
            (inputs[index],) = checks.generate_random_tensors(argument, shape, seed=index)

    def flatten(output: Any) -> Tensor:
        if isinstance(arguments[-1], NumberFormat):
            return decode_values(output[0]) * output[1][:, None]
        return (torch.cat(output, 1) if isinstance(output, tuple) else output).float()

    actual, expected = (
        flatten(import_kernel(TUNED_MODULES[backend], portable.__name__)(*inputs)),
        flatten(portable(*inputs)),
    )
    return float((actual - expected).norm() / expected.norm())


def _prefer_tuned(portable: Operation) -> Operation:
    """Dispatch to the device's kernel of the same name, once it has matched `portable` for these widths."""
    name = portable.__name__

    @wraps(portable)
    def run(*arguments: Any) -> Any:
        device, dtype, last = arguments[0].device, arguments[0].dtype, arguments[-1]
        backend = BACKENDS.get(device.type)
        if backend is None or (backend == "Numba" and last is FP8):
            return portable(*arguments)
        case = device, dtype, *[part.shape[1:] if isinstance(part, Tensor) else part for part in arguments]
        tolerance = QUANTIZED_TOLERANCE if isinstance(last, NumberFormat) else checks.TOLERANCES[dtype]
        compare = partial(_compare_with_portable, backend, portable, arguments)
        is_verified = checks.verify_kernel(f"the {backend} kernel {name}", case, compare, tolerance)
        return (import_kernel(TUNED_MODULES[backend], name) if is_verified else portable)(*arguments)

    return cast(Operation, run)


@_prefer_tuned
def quantize_rows(rows: Tensor, number_format: NumberFormat) -> QuantizedRows:
    """Rotate and quantize `rows` [T, C], where C is a multiple of BLOCK. A row with a NaN gets a NaN scale."""
    return quantize_portable(rows, number_format)


@_prefer_tuned
def quantize_normalized(rows: Tensor, weight: Tensor, eps: float, number_format: NumberFormat) -> QuantizedRows:
    """Quantize the RMS norm of `rows` [T, D], with the norm's `weight` [D] and `eps`."""
    rows = rows.float()
    return quantize_portable(rows * (rows.square().mean(-1, keepdim=True) + eps).rsqrt() * weight, number_format)


@_prefer_tuned
def quantize_swiglu(gate_up: Tensor, number_format: NumberFormat) -> QuantizedRows:
    """Quantize `silu(gate) * up` [T, I], where `gate_up` is [T, 2 * I]."""
    gate, up = gate_up.float().chunk(2, -1)
    return quantize_portable(silu(gate) * up, number_format)


@_prefer_tuned
def quantize_swiglu_gradient(gate_up: Tensor, upstream: Tensor, number_format: NumberFormat) -> QuantizedRows:
    """Quantize the gradient [T, 2 * I] of `gate_up`, given the gradient `upstream` [T, I] of `silu(gate) * up`."""
    gate, up = gate_up.float().chunk(2, -1)
    sigmoid = gate.sigmoid()
    halves = upstream * up * sigmoid * (1 + gate * (1 - sigmoid)), upstream * gate * sigmoid
    return quantize_portable(torch.cat(halves, -1), number_format)


@_prefer_tuned
def add_norm_gradient(residual: Tensor, rows: Tensor, upstream: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Return `residual` plus the gradient of `rows`, given the gradient `upstream` of their RMS norm; all [T, D]."""
    rows, weighted = rows.float(), upstream.float() * weight
    inverse_rms = (rows.square().mean(-1, keepdim=True) + eps).rsqrt()
    projection = (weighted * rows).mean(-1, keepdim=True) * inverse_rms.square()
    return (residual + inverse_rms * (weighted - rows * projection)).to(residual.dtype)


def _rotate_heads(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (first, second), half = heads.chunk(2, -1), heads.shape[-1] // 2
    cos, sin = cos[:, None, :half], sin[:, None, :half]
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)


@_prefer_tuned
def apply_rotary(qkv: Tensor, cos: Tensor, sin: Tensor, num_heads: int) -> tuple[Tensor, Tensor]:
    """Split `qkv` [T, H + 2 * Hkv, d] into the rotated query [T, H, d] and `kv`. `cos` and `sin` are [T, d]."""
    key, value = qkv[:, num_heads:].chunk(2, 1)
    return _rotate_heads(qkv[:, :num_heads], cos, sin), torch.cat((_rotate_heads(key, cos, sin), value), 1)


@_prefer_tuned
def compute_rotary_gradient(query_gradient: Tensor, kv_gradient: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Return the gradient of `apply_rotary`'s `qkv`, given those of its outputs."""
    key, value = kv_gradient.chunk(2, 1)
    return torch.cat((_rotate_heads(query_gradient, cos, -sin), _rotate_heads(key, cos, -sin), value), 1)
