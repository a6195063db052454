"""Numba kernels for row_ops.py, and the int8 product for a few rows. They compute in float32 on a CPU.

Each is compiled on first use and cached on disk. A row's result never depends on the other rows.
"""

# mypy: disable-error-code="no-untyped-def"
# ruff: noqa: ANN001, ANN202

import threading
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import float32, int32, prange
from numba.extending import intrinsic
from torch import Tensor

from gofa.kernels.row_ops import BLOCK, INT8, MIN_MAGNITUDE, Norm, NumberFormat, QuantizedRows

# Reassociation lets LLVM vectorize sums. The flags that assume finite values stay off, so that NaN propagates.
OPTIONS = {"cache": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
COPY, NORM, SWIGLU, SWIGLU_GRADIENT = range(4)
MAX_INT8 = INT8.max_value
UNUSED = np.empty((1, 1), np.float32)

_lock = threading.Lock()  # Numba's fallback thread pool aborts the process on concurrent launches
_thread_state = threading.local()


def _launch(kernel: Any, *arguments: Any) -> None:
    """Run `kernel` on as many threads as torch uses."""
    with _lock:
        if getattr(_thread_state, "num_threads", None) != (num_threads := torch.get_num_threads()):
            numba.set_num_threads(min(num_threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            torch.set_num_threads(num_threads)  # starting Numba's pool resets the OpenMP setting that both share
            _thread_state.num_threads = num_threads
        kernel(*arguments)


def _to_array(tensor: Tensor) -> np.ndarray:
    return (tensor if tensor.dtype == torch.float32 else tensor.float()).numpy(force=tensor.requires_grad)


def _to_tensor(array: np.ndarray, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(array) if dtype == torch.float32 else torch.from_numpy(array).to(dtype)


@intrinsic
def _rotate_block(typing_context, row, start):
    """The fast Walsh-Hadamard transform of `row[start : start + BLOCK]`, in place, as five LLVM vector shuffles.

    The same butterflies as Python loops are not vectorized, and take four times as long.
    """

    def generate(context, builder, signature, arguments):
        floats, indices = ir.VectorType(ir.FloatType(), BLOCK), ir.VectorType(ir.IntType(32), BLOCK)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), floats.as_pointer())
        block = builder.load(pointer, align=4)
        for stride in (1 << stage for stage in range(BLOCK.bit_length() - 1)):
            partners = builder.shuffle_vector(block, block, indices([lane ^ stride for lane in range(BLOCK)]))
            signs = floats([-1.0 if lane & stride else 1.0 for lane in range(BLOCK)])
            block = builder.fadd(partners, builder.fmul(block, signs, flags=["contract"]), flags=["contract"])
        builder.store(block, pointer, align=4)

    return numba.void(row, start), generate


@numba.njit(**OPTIONS)
def _quantize_row(row, values, max_value):
    """Rotate `row` in place, round it into `values`, and return the scale."""
    for start in range(0, len(row), BLOCK):
        _rotate_block(row, start)
    # Magnitudes are ordered like their bit patterns, with NaN highest, and an integer maximum vectorizes.
    bits, max_bits = row.view(np.int32), int32(0)
    for column in range(len(row)):
        max_bits = max(max_bits, int32(bits[column] & 0x7FFFFFFF))
    magnitude = np.int32(max_bits).view(np.float32)
    scale = (float32(MIN_MAGNITUDE) if magnitude < MIN_MAGNITUDE else magnitude) / max_value
    reciprocal = float32(1) / scale
    for column in range(len(row)):
        values[column] = int32(np.rint(row[column] * reciprocal))
    return scale


@numba.njit(**OPTIONS)
def _compute_inverse_rms(row, eps):
    total = float32(0)
    for column in range(len(row)):
        total += row[column] * row[column]
    return float32(1) / np.sqrt(total / float32(len(row)) + eps)


@numba.njit(**OPTIONS)
def _compute_row(operation, index, rows, operand, sigmoids, eps, width):
    """`operand` is the norm's weight [1, D] or SwiGLU's upstream gradient; `sigmoids` are those of SwiGLU's gate."""
    row, output = rows[index], np.empty(width, np.float32)
    if operation == COPY:
        for column in range(width):
            output[column] = row[column]
    elif operation == NORM:
        inverse_rms, weight = _compute_inverse_rms(row, eps), operand[0]
        for column in range(width):
            output[column] = row[column] * inverse_rms * weight[column]
    elif operation == SWIGLU:
        sigmoid, up = sigmoids[index], row[width:]
        for column in range(width):
            output[column] = row[column] * sigmoid[column] * up[column]
    else:
        sigmoid, upstream, up, up_output = sigmoids[index], operand[index], row[width // 2 :], output[width // 2 :]
        for column in range(width // 2):
            gated = upstream[column] * sigmoid[column]
            output[column] = gated * up[column] * (float32(1) + row[column] * (float32(1) - sigmoid[column]))
            up_output[column] = gated * row[column]
    return output


@numba.njit(parallel=True, **OPTIONS)
def _quantize(operation, rows, operand, sigmoids, eps, max_value, values, scales):
    for index in prange(len(rows)):
        row = _compute_row(operation, int32(index), rows, operand, sigmoids, float32(eps), values.shape[1])
        scales[index] = _quantize_row(row, values[index], float32(max_value))


def _launch_quantize(
    operation: int, rows: Tensor, number_format: NumberFormat, operand: np.ndarray = UNUSED, eps: float = 0.0
) -> QuantizedRows:
    (num_rows, width), array = rows.shape, _to_array(rows)
    sigmoids = UNUSED
    if operation in (SWIGLU, SWIGLU_GRADIENT):
        sigmoids = torch.from_numpy(array[:, : width // 2]).sigmoid().numpy()  # Numba does not vectorize exp
    values = np.empty((num_rows, width // 2 if operation == SWIGLU else width), np.int8)
    scales = np.empty(num_rows, np.float32)
    _launch(_quantize, operation, array, operand, sigmoids, float(eps), number_format.max_value, values, scales)
    return torch.from_numpy(values), torch.from_numpy(scales)


def quantize_rows(rows: Tensor, number_format: NumberFormat) -> QuantizedRows:
    return _launch_quantize(COPY, rows, number_format)


def quantize_normalized(rows: Tensor, weight: Tensor, eps: float, number_format: NumberFormat) -> QuantizedRows:
    return _launch_quantize(NORM, rows, number_format, _to_array(weight)[None], eps)


def quantize_swiglu(gate_up: Tensor, number_format: NumberFormat) -> QuantizedRows:
    return _launch_quantize(SWIGLU, gate_up, number_format)


def quantize_swiglu_gradient(gate_up: Tensor, upstream: Tensor, number_format: NumberFormat) -> QuantizedRows:
    return _launch_quantize(SWIGLU_GRADIENT, gate_up, number_format, _to_array(upstream))


@numba.njit(parallel=True, **OPTIONS)
def _add_norm_gradient(residual, rows, upstream, weight, eps, output):
    for index in prange(len(rows)):
        inverse_rms, total = _compute_inverse_rms(rows[index], float32(eps)), float32(0)
        for column in range(len(weight)):
            total += upstream[index, column] * weight[column] * rows[index, column]
        projection = total / float32(len(weight)) * inverse_rms * inverse_rms
        for column in range(len(weight)):
            centered = upstream[index, column] * weight[column] - rows[index, column] * projection
            output[index, column] = residual[index, column] + inverse_rms * centered


def add_norm_gradient(residual: Tensor, rows: Tensor, upstream: Tensor, weight: Tensor, eps: float) -> Tensor:
    output = rows.new_empty(rows.shape, dtype=torch.float32)
    _launch(_add_norm_gradient, *map(_to_array, (residual, rows, upstream, weight)), float(eps), output.numpy())
    return output.to(rows.dtype)


@numba.njit(**OPTIONS)
def _rotate_row(qkv, query, kv, cos, sin, is_gradient):
    num_heads, half = len(query), query.shape[1] // 2
    for head in range(len(qkv)):
        split = query[head] if head < num_heads else kv[head - num_heads]
        source, target, sign = (split, qkv[head], float32(-1)) if is_gradient else (qkv[head], split, float32(1))
        if head >= num_heads + len(kv) // 2:
            for column in range(2 * half):
                target[column] = source[column]
            continue
        second, second_target = source[half:], target[half:]
        for column in range(half):
            target[column] = source[column] * cos[column] - sign * second[column] * sin[column]
            second_target[column] = second[column] * cos[column] + sign * source[column] * sin[column]


@numba.njit(parallel=True, **OPTIONS)
def _rotate_heads(qkv, query, kv, cos, sin, is_gradient):
    """Rotate `qkv` into `query` and `kv`, or for the gradient those back into `qkv`. Value heads are copied."""
    for index in prange(len(qkv)):
        _rotate_row(qkv[index], query[index], kv[index], cos[index], sin[index], is_gradient)


def apply_rotary(qkv: Tensor, cos: Tensor, sin: Tensor, num_heads: int) -> tuple[Tensor, Tensor]:
    num_rows, num_packed_heads, head_size = qkv.shape
    query = np.empty((num_rows, num_heads, head_size), np.float32)
    kv = np.empty((num_rows, num_packed_heads - num_heads, head_size), np.float32)
    _launch(_rotate_heads, _to_array(qkv), query, kv, _to_array(cos), _to_array(sin), False)
    return _to_tensor(query, qkv.dtype), _to_tensor(kv, qkv.dtype)


def compute_rotary_gradient(query_gradient: Tensor, kv_gradient: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    num_rows, num_heads, head_size = query_gradient.shape
    gradient = np.empty((num_rows, num_heads + kv_gradient.shape[1], head_size), np.float32)
    _launch(_rotate_heads, gradient, *map(_to_array, (query_gradient, kv_gradient, cos, sin)), True)
    return _to_tensor(gradient, query_gradient.dtype)


@numba.njit(**OPTIONS)
def _quantize_few_rows(operation, rows, operand, eps, width):
    values, scales = np.empty((len(rows), width), np.int8), np.empty(len(rows), np.float32)
    sigmoids = np.empty((len(rows), width), np.float32)
    for index in range(len(rows)):
        for column in range(width if operation == SWIGLU else 0):
            sigmoids[index, column] = float32(1) / (float32(1) + np.exp(-rows[index, column]))
        row = _compute_row(operation, int32(index), rows, operand, sigmoids, float32(eps), width)
        scales[index] = _quantize_row(row, values[index], float32(MAX_INT8))
    return values.astype(np.int16), scales


@numba.njit(parallel=True, cache=True)
def _project(operation, inputs, operand, eps, matrix, scales, output):
    """Read four distant channels at once: one core needs several streams to reach the memory's bandwidth.

    The casts keep Numba from widening to 64 bits, so that LLVM emits 16-bit multiply-add instructions.
    """
    rows, row_scales = _quantize_few_rows(operation, inputs, operand, eps, matrix.shape[1])
    quarter, last = (len(matrix) + 3) // 4, len(matrix) - 1
    for step in prange(quarter):
        c0 = np.int64(step)
        c1, c2, c3 = min(c0 + quarter, last), min(c0 + 2 * quarter, last), min(c0 + 3 * quarter, last)
        w0, w1, w2, w3 = matrix[c0], matrix[c1], matrix[c2], matrix[c3]
        for index in range(len(rows)):
            t0 = t1 = t2 = t3 = int32(0)
            for column in range(rows.shape[1]):
                x = int32(rows[index, column])
                t0, t1 = int32(t0 + x * int32(w0[column])), int32(t1 + x * int32(w1[column]))
                t2, t3 = int32(t2 + x * int32(w2[column])), int32(t3 + x * int32(w3[column]))
            for channel, total in ((c0, t0), (c1, t1), (c2, t2), (c3, t3)):
                output[index, channel] = float32(total) * scales[channel] * row_scales[index]


def project(rows: Tensor, matrix: QuantizedRows, norm: Norm | None, is_swiglu: bool, residual: Tensor | None) -> Tensor:
    """`products.project` in one launch, reading the matrix once. oneDNN's set-up alone takes longer for a few rows."""
    operation, operand, eps = (SWIGLU if is_swiglu else COPY), UNUSED, 0.0
    if norm:
        operation, operand, eps = NORM, _to_array(norm.weight)[None], norm.eps
    inputs, values = _to_array(rows), matrix[0].numpy()
    output = np.empty((len(inputs), len(values)), np.float32)
    _launch(_project, operation, inputs, operand, eps, values, _to_array(matrix[1]), output)
    if residual is not None:
        output += _to_array(residual)
    return _to_tensor(output, rows.dtype)
