"""Products with a frozen 8-bit matrix, forward and for the input's gradient. row_ops.py describes the quantization.

int8 runs on oneDNN and Numba on a CPU, and on Triton on CUDA. FP8 runs on torch's scaled product where the GPU has it,
and is otherwise simulated in float32.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gofa.kernels import checks, row_ops
from gofa.kernels.devices import measure_gpu_seconds
from gofa.kernels.invariance import is_batch_invariant
from gofa.kernels.row_ops import BLOCK, FORMATS, FP8, INT8, Norm, NumberFormat, QuantizedRows

INT7 = NumberFormat(torch.int8, 64)  # without VNNI, a CPU adds two products of 255 and a weight in 16 bits
MAX_ROWS_WITHOUT_PACKING = 6
MIN_FP8_CAPABILITY = (8, 9)
CHECKED_ROWS = (3, 70, 300)  # each takes another kernel
CHECKED_SHAPE = (5 * BLOCK, 8 * BLOCK)
TIMED_SIZE = 4096

# The transposed and packed copies of a matrix live as long as its storage.
_prepared_matrices = WeakIdKeyDictionary()


def _get_weight_format(number_format: NumberFormat, device: torch.device) -> NumberFormat:
    is_limited = number_format == INT8 and device.type == "cpu" and not torch.cpu._is_vnni_supported()
    return INT7 if is_limited else number_format


def quantize_matrix(matrix: Tensor, number_format: NumberFormat = INT8) -> QuantizedRows:
    """Quantize `matrix` [outputs, inputs], where `inputs` is a multiple of BLOCK."""
    quantize = row_ops.quantize_rows if matrix.is_cpu else row_ops.quantize_portable
    values, scales = quantize(matrix.detach().float().contiguous(), _get_weight_format(number_format, matrix.device))
    return values, scales / BLOCK


def dequantize_matrix(values: Tensor, scales: Tensor) -> Tensor:
    return row_ops.rotate_blocks(row_ops.decode_values(values) * scales[:, None])


def _prepare_matrix(matrix: QuantizedRows, is_gradient: bool, is_packed: bool = False) -> QuantizedRows:
    """Return `matrix`, transposed for a gradient and packed for oneDNN. Only training creates the transpose."""
    values, scales = matrix
    if not is_gradient and not is_packed:
        return values, scales.float()
    prepared = _prepared_matrices.setdefault(values.untyped_storage(), {})
    if (key := (values.storage_offset(), len(values), is_gradient, is_packed)) not in prepared:
        number_format = FORMATS[values.dtype]
        max_value = _get_weight_format(number_format, values.device).max_value
        # A matrix that was quantized on a GPU may exceed this CPU's range.
        if is_gradient or max(map(abs, map(int, values.aminmax()))) > max_value:
            restored = dequantize_matrix(values, scales)
            values, scales = quantize_matrix(restored.T if is_gradient else restored, number_format)
        prepared[key] = torch.ops.onednn.qlinear_prepack(values, None) if is_packed else values, scales.float()
    return prepared[key]


def multiply_portable(rows: QuantizedRows, matrix: QuantizedRows, is_gradient: bool, dtype: torch.dtype) -> Tensor:
    values, scales = _prepare_matrix(matrix, is_gradient)
    product = row_ops.decode_values(rows[0]) @ row_ops.decode_values(values).T
    return product.mul_(scales).mul_(rows[1][:, None]).to(dtype)


def _multiply_onednn(rows: QuantizedRows, matrix: QuantizedRows, is_gradient: bool, dtype: torch.dtype) -> Tensor:
    packed, scales = _prepare_matrix(matrix, is_gradient, is_packed=True)
    unsigned = rows[0].view(torch.uint8) ^ 128  # oneDNN's signed kernels are slow for a few rows
    zero_points = torch.zeros(1, dtype=torch.int64)
    output_dtype = dtype if torch.cpu._is_avx512_bf16_supported() else torch.float32
    product = torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, 128, packed, scales, zero_points, None, 1.0, 0, output_dtype, "none", [], ""
    )
    return product.mul_(rows[1][:, None].to(output_dtype)).to(dtype)


def _multiply_triton(rows: QuantizedRows, matrix: QuantizedRows, is_gradient: bool, dtype: torch.dtype) -> Tensor:
    return row_ops.import_kernel("products_triton", "multiply")(rows, _prepare_matrix(matrix, is_gradient), dtype)


def _multiply_fp8(rows: QuantizedRows, matrix: QuantizedRows, is_gradient: bool, dtype: torch.dtype) -> Tensor:
    values, scales = _prepare_matrix(matrix, is_gradient)
    left, right = rows[0].view(torch.float8_e4m3fn), values.view(torch.float8_e4m3fn).T
    options: dict[str, Any] = {"out_dtype": torch.bfloat16, "use_fast_accum": True}
    return torch._scaled_mm(left, right, rows[1][:, None], scales[None], **options).to(dtype)


Product = Callable[[QuantizedRows, QuantizedRows, bool, torch.dtype], Tensor]


def _compare_with_portable(kernel: Product, device: torch.device, dtype: torch.dtype, stored: torch.dtype) -> float:
    like, errors = torch.empty(0, device=device), []
    weights, inputs = checks.generate_random_tensors(like, CHECKED_SHAPE, (max(CHECKED_ROWS), CHECKED_SHAPE[1]))
    matrix = quantize_matrix(weights, FORMATS[stored])
    for num_rows in CHECKED_ROWS:
        rows = row_ops.quantize_portable(inputs[:num_rows], FORMATS[stored])
        expected = multiply_portable(rows, matrix, False, torch.float32)
        errors.append((kernel(rows, matrix, False, dtype).float() - expected).norm() / expected.norm())
    return float(torch.stack(errors).nan_to_num(torch.inf).max())


def select_kernel(device: torch.device, dtype: torch.dtype, stored: torch.dtype) -> Product:
    """Return the verified kernel for values of the dtype `stored` and outputs of `dtype`, or `multiply_portable`."""
    kernel: Product
    if stored == FP8.dtype and device.type == "cuda" and torch.cuda.get_device_capability(device) >= MIN_FP8_CAPABILITY:
        name, kernel = "torch's FP8 product", _multiply_fp8
    elif stored == INT8.dtype and device.type == "cuda":
        name, kernel = "the Triton int8 product", _multiply_triton
    elif stored == INT8.dtype and device.type == "cpu":
        name, kernel = "oneDNN's int8 product", _multiply_onednn
    else:
        return multiply_portable
    compare = partial(_compare_with_portable, kernel, device, dtype, stored)
    is_verified = checks.verify_kernel(name, (device, dtype), compare, max(checks.TOLERANCES[dtype], 5e-3))
    return kernel if is_verified else multiply_portable


def multiply(rows: QuantizedRows, matrix: QuantizedRows, dtype: torch.dtype, is_gradient: bool = False) -> Tensor:
    """Return `rows` [T, inputs] times `matrix.T` as [T, outputs] in `dtype`, or for a gradient times `matrix`."""
    return select_kernel(rows[0].device, dtype, rows[0].dtype)(rows, matrix, is_gradient, dtype)


def _compare_few_rows_kernel() -> float:
    like = torch.empty(0, device="cpu", dtype=torch.float32)
    weights, inputs, weight = checks.generate_random_tensors(like, (37, 2 * BLOCK), (2, 4 * BLOCK), (2 * BLOCK,))
    matrix, half, errors = quantize_matrix(weights), inputs[:, : 2 * BLOCK].contiguous(), []
    for rows, norm, is_swiglu in ((half, None, False), (half, Norm(weight, 0.1), False), (inputs, None, True)):
        actual = row_ops.import_kernel("row_ops_numba", "project")(rows, matrix, norm, is_swiglu, None)
        expected = multiply_portable(_quantize_inputs(rows, INT8, norm, is_swiglu), matrix, False, torch.float32)
        errors.append((actual - expected).norm() / expected.norm())
    return float(torch.stack(errors).nan_to_num(torch.inf).max())


def _quantize_inputs(rows: Tensor, number_format: NumberFormat, norm: Norm | None, is_swiglu: bool) -> QuantizedRows:
    if norm:
        return row_ops.quantize_normalized(rows, *norm, number_format)
    return (row_ops.quantize_swiglu if is_swiglu else row_ops.quantize_rows)(rows, number_format)


def project(
    rows: Tensor,
    matrix: QuantizedRows,
    norm: Norm | None = None,
    is_swiglu: bool = False,
    residual: Tensor | None = None,
) -> Tensor:
    """Return `residual` + f(`rows`) times `matrix.T` as [T, outputs], where f is `norm`, SwiGLU or the identity."""
    stored = matrix[0].dtype
    if (
        rows.is_cpu
        and stored == INT8.dtype
        and (rows.shape[0] <= MAX_ROWS_WITHOUT_PACKING or is_batch_invariant(rows))
        and checks.verify_kernel("the Numba int8 product", None, _compare_few_rows_kernel, 5e-3)
    ):
        return row_ops.import_kernel("row_ops_numba", "project")(rows, matrix, norm, is_swiglu, residual)
    output = multiply(_quantize_inputs(rows, FORMATS[stored], norm, is_swiglu), matrix, rows.dtype)
    return output if residual is None else output.add_(residual)


def multiply_gradient(upstream: Tensor, matrix: QuantizedRows) -> Tensor:
    """Return the gradient [T, inputs] of a product's input, given the gradient `upstream` [T, outputs]."""
    rows = row_ops.quantize_rows(upstream.contiguous(), FORMATS[matrix[0].dtype])
    return multiply(rows, matrix, upstream.dtype, is_gradient=True)


@cache
def measure_speedup(device: torch.device, dtype: torch.dtype, number_format: NumberFormat) -> float:
    """Return how many times faster than in `dtype` a large product is on this GPU, or 0 without a verified kernel."""
    if select_kernel(device, dtype, number_format.dtype) is multiply_portable:
        return 0.0
    (rows,) = checks.generate_random_tensors(torch.empty(0, device=device, dtype=dtype), (TIMED_SIZE, TIMED_SIZE))
    matrix = quantize_matrix(rows, number_format)
    seconds = measure_gpu_seconds(lambda: project(rows, matrix), device)
    return measure_gpu_seconds(lambda: rows @ rows.T, device) / seconds


def _compute_linear(rows: Tensor, values: Tensor, scales: Tensor, is_gradient: bool) -> Tensor:
    return (multiply_gradient if is_gradient else project)(rows.detach().contiguous(), (values, scales))


_linear_operator = torch.library.custom_op("gofa::quantized_linear", _compute_linear, mutates_args=())


@_linear_operator.register_fake
def _allocate_linear_output(rows: Tensor, values: Tensor, scales: Tensor, is_gradient: bool) -> Tensor:
    return rows.new_empty(rows.shape[0], values.shape[int(is_gradient)])


def _run_linear(rows: Tensor, values: Tensor, scales: Tensor, is_gradient: bool) -> Tensor:
    """torch.compile needs an opaque operator. Elsewhere, dispatching one would cost more than a small product."""
    return (_linear_operator if torch.compiler.is_compiling() else _compute_linear)(rows, values, scales, is_gradient)


class QuantizedProduct(torch.autograd.Function):
    """`hidden` [T, inputs] times a quantized matrix. If `exact` [outputs, inputs] is set, the gradient uses that."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, values: Tensor, scales: Tensor, exact: Tensor | None) -> Tensor:
        ctx.save_for_backward(values, scales, exact)
        return _run_linear(hidden, values, scales, False)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        values, scales, exact = ctx.saved_tensors
        return _run_linear(upstream, values, scales, True) if exact is None else upstream @ exact, None, None, None
