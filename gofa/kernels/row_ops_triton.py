"""Triton kernels for row_ops.py. A program holds one whole row in registers, so it reads the row once."""

# mypy: disable-error-code="no-untyped-def"
# ruff: noqa: ANN001, ANN202

import torch
import triton
import triton.language as tl
from torch import Tensor

from gofa.kernels import row_ops
from gofa.kernels.row_ops import NumberFormat, QuantizedRows

BLOCK, MIN_MAGNITUDE = tl.constexpr(row_ops.BLOCK), tl.constexpr(row_ops.MIN_MAGNITUDE)
BLOCKS_PER_WARP = 32


@triton.jit
def _load(pointers, mask):
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def _rotate_tile(tile, hadamard):
    """Return the rotated tile and its largest magnitude. `tl.max` skips NaN, so that is made infinite."""
    rotation = tl.load(hadamard + tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :])
    rotated = tl.dot(tile.to(rotation.dtype), rotation, input_precision="ieee")
    return rotated, tl.max(tl.where(rotated == rotated, tl.abs(rotated), float("inf")))


@triton.jit
def _store_rounded(pointers, scaled, mask):
    if pointers.dtype.element_ty == tl.int8:
        # Adding 1.5 * 2**23 leaves the nearest integer in the low bits, faster than a conversion instruction.
        tl.store(pointers, (scaled + 12582912.0).to(tl.int32, bitcast=True).to(tl.int8), mask=mask)
    else:
        tl.store(pointers, scaled.to(tl.float8e4nv).to(tl.uint8, bitcast=True), mask=mask)


@triton.jit
def _quantize(
    rows, operand, hadamard, values, scales, max_value, eps,
    OPERATION: tl.constexpr, WIDTH: tl.constexpr, BLOCKS: tl.constexpr,
):  # fmt: skip
    """`operand` is the norm's weight or SwiGLU's upstream gradient. For SwiGLU, WIDTH is half that of `rows`."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCKS)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    mask = columns < WIDTH
    if OPERATION == "swiglu" or OPERATION == "swiglu_gradient":
        gate = _load(rows + 2 * row * WIDTH + columns, mask)
        up = _load(rows + (2 * row + 1) * WIDTH + columns, mask)
        sigmoid = tl.sigmoid(gate)
        if OPERATION == "swiglu":
            tile = gate * sigmoid * up
        else:
            upstream = _load(operand + row * WIDTH + columns, mask) * sigmoid
            tile = upstream * up * (1 + gate * (1 - sigmoid))
    else:
        tile = _load(rows + row * WIDTH + columns, mask)
        if OPERATION == "norm":
            tile = tile * tl.rsqrt(tl.sum(tile * tile) / WIDTH + eps) * _load(operand + columns, mask)
    rotated, magnitude = _rotate_tile(tile, hadamard)
    if OPERATION == "swiglu_gradient":
        up_rotated, up_magnitude = _rotate_tile(upstream * gate, hadamard)
        magnitude = tl.maximum(magnitude, up_magnitude)
    scale = tl.maximum(magnitude, MIN_MAGNITUDE) / max_value
    if OPERATION == "swiglu_gradient":
        _store_rounded(values + 2 * row * WIDTH + columns, rotated * (1 / scale), mask)
        _store_rounded(values + (2 * row + 1) * WIDTH + columns, up_rotated * (1 / scale), mask)
    else:
        _store_rounded(values + row * WIDTH + columns, rotated * (1 / scale), mask)
    tl.store(scales + row, scale + 0.0 * scale)  # an infinite scale becomes NaN


def _launch_quantize(
    operation: str, rows: Tensor, operand: Tensor, number_format: NumberFormat, eps: float = 0.0
) -> QuantizedRows:
    width = rows.shape[1] // (2 if operation.startswith("swiglu") else 1)
    values = rows.new_empty(len(rows), width if operation == "swiglu" else rows.shape[1], dtype=number_format.dtype)
    scales = rows.new_empty(len(rows), dtype=torch.float32)
    blocks = max(16, triton.next_power_of_2(width // row_ops.BLOCK))
    hadamard = row_ops.get_hadamard(rows.dtype, rows.device)
    with torch.cuda.device_of(rows):
        _quantize[(len(rows),)](
            rows, operand, hadamard, values, scales, float(number_format.max_value), eps, operation, width, blocks,
            num_warps=min(16, max(1, blocks // BLOCKS_PER_WARP)),
        )  # fmt: skip
    return values, scales


def quantize_rows(rows: Tensor, number_format: NumberFormat) -> QuantizedRows:
    return _launch_quantize("none", rows, rows, number_format)


def quantize_normalized(rows: Tensor, weight: Tensor, eps: float, number_format: NumberFormat) -> QuantizedRows:
    return _launch_quantize("norm", rows, weight, number_format, eps)


def quantize_swiglu(gate_up: Tensor, number_format: NumberFormat) -> QuantizedRows:
    return _launch_quantize("swiglu", gate_up, gate_up, number_format)


def quantize_swiglu_gradient(gate_up: Tensor, upstream: Tensor, number_format: NumberFormat) -> QuantizedRows:
    return _launch_quantize("swiglu_gradient", gate_up, upstream, number_format)


@triton.jit
def _add_norm_gradient(residual, rows, upstream, weight, output, eps, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    columns = tl.arange(0, PADDED)
    mask, offsets = columns < WIDTH, tl.program_id(0).to(tl.int64) * WIDTH + columns
    row = _load(rows + offsets, mask)
    weighted = _load(upstream + offsets, mask) * _load(weight + columns, mask)
    gradient = _load(residual + offsets, mask)
    inverse_rms = tl.rsqrt(tl.sum(row * row) / WIDTH + eps)
    projection = tl.sum(weighted * row) / WIDTH * inverse_rms * inverse_rms
    tl.store(output + offsets, gradient + inverse_rms * (weighted - row * projection), mask=mask)


def add_norm_gradient(residual: Tensor, rows: Tensor, upstream: Tensor, weight: Tensor, eps: float) -> Tensor:
    output, width = torch.empty_like(residual), rows.shape[1]
    with torch.cuda.device_of(rows):
        _add_norm_gradient[(len(rows),)](
            residual, rows, upstream, weight, output, eps, width, triton.next_power_of_2(width), num_warps=8
        )
    return output


@triton.jit
def _rotate_heads(
    qkv, query, kv, cos, sin, IS_GRADIENT: tl.constexpr, HEADS: tl.constexpr, KV_HEADS: tl.constexpr,
    HALF: tl.constexpr, PADDED_HEADS: tl.constexpr, PADDED_HALF: tl.constexpr,
):  # fmt: skip
    """Rotate `qkv` into `query` and `kv`, or for the gradient those back into `qkv`. Value heads are copied."""
    row = tl.program_id(0).to(tl.int64)
    heads, columns = tl.arange(0, PADDED_HEADS)[:, None], tl.arange(0, PADDED_HALF)[None, :]
    for part in tl.static_range(2):
        if part == 0:
            mask, is_rotated = (heads < HEADS) & (columns < HALF), heads < HEADS
            packed = qkv + (row * (HEADS + 2 * KV_HEADS) + heads) * 2 * HALF + columns
            split = query + (row * HEADS + heads) * 2 * HALF + columns
        else:
            mask, is_rotated = (heads < 2 * KV_HEADS) & (columns < HALF), heads < KV_HEADS
            packed = qkv + (row * (HEADS + 2 * KV_HEADS) + HEADS + heads) * 2 * HALF + columns
            split = kv + (row * 2 * KV_HEADS + heads) * 2 * HALF + columns
        cosine = tl.where(is_rotated, _load(cos + row * 2 * HALF + columns, columns < HALF), 1.0)
        sine = tl.where(is_rotated, _load(sin + row * 2 * HALF + columns, columns < HALF), 0.0)
        if IS_GRADIENT:
            source, target, sine = split, packed, -sine
        else:
            source, target = packed, split
        first, second = _load(source, mask), _load(source + HALF, mask)
        tl.store(target, first * cosine - second * sine, mask=mask)
        tl.store(target + HALF, second * cosine + first * sine, mask=mask)


def _launch_rotary(qkv: Tensor, query: Tensor, kv: Tensor, cos: Tensor, sin: Tensor, is_gradient: bool) -> None:
    num_heads, half = query.shape[1], query.shape[2] // 2
    padded = triton.next_power_of_2(max(num_heads, kv.shape[1])), triton.next_power_of_2(half)
    with torch.cuda.device_of(qkv):
        _rotate_heads[(len(qkv),)](qkv, query, kv, cos, sin, is_gradient, num_heads, kv.shape[1] // 2, half, *padded)


def apply_rotary(qkv: Tensor, cos: Tensor, sin: Tensor, num_heads: int) -> tuple[Tensor, Tensor]:
    query, kv = (qkv.new_empty(len(qkv), count, qkv.shape[2]) for count in (num_heads, qkv.shape[1] - num_heads))
    _launch_rotary(qkv, query, kv, cos, sin, is_gradient=False)
    return query, kv


def compute_rotary_gradient(query_gradient: Tensor, kv_gradient: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    num_rows, num_heads, head_size = query_gradient.shape
    qkv_gradient = query_gradient.new_empty(num_rows, num_heads + kv_gradient.shape[1], head_size)
    _launch_rotary(qkv_gradient, query_gradient, kv_gradient, cos, sin, is_gradient=True)
    return qkv_gradient
