"""A frozen backbone's projections in 8 bits, for speed, or in 4 bits, for memory. Both accept LoRA adapters."""

import importlib
import logging
import math
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from gofa.errors import GofaError
from gofa.kernels import products
from gofa.kernels.devices import page_out
from gofa.kernels.row_ops import BLOCK, FORMATS, FP8, INT8, NumberFormat

QUANTIZATION_MODES = ("none", "int8", "fp8", "4bit")
EIGHT_BIT_FORMATS = {"int8": INT8, "fp8": FP8}
NF4_BLOCK, NF4_PIECE = 64, 1 << 18
# In narrower backbones, quantizing the inputs takes as long as the faster products save.
MIN_WIDTH_FOR_8_BITS = {"cpu": 512, "cuda": 2048}


def select_quantization(requested: str, width: int, dtype: torch.dtype, device: torch.device) -> str:
    """Validate `requested`, and resolve `auto` to int8 where that is faster on `device` and passes its check."""
    if requested == "4bit" and not find_spec("bitsandbytes"):
        raise GofaError("quantize: 4bit needs bitsandbytes, which the extra `4bit` installs")
    if requested in QUANTIZATION_MODES:
        return requested
    if requested != "auto":
        raise GofaError(f"quantize must be auto, none, int8, fp8 or 4bit, not {requested!r}")
    if width < MIN_WIDTH_FOR_8_BITS.get(device.type, math.inf):
        return "none"
    if device.type == "cpu":
        has_avx = torch.backends.cpu.get_cpu_capability().startswith("AVX")
        is_tuned = has_avx and products.select_kernel(device, dtype, INT8.dtype) is not products.multiply_portable
        return "int8" if is_tuned else "none"
    if torch.cuda.get_device_capability(device)[0] < 8:
        return "none"
    # FP8 is not a candidate: it has three times int8's rounding error, and no loss curve shows that it trains as well.
    return "int8" if products.measure_speedup(device, dtype, INT8) > 1 else "none"


@cache
def import_bitsandbytes() -> Any:
    """Import it with the `kernels` package hidden: on some CPUs it would download a kernel that gofa never calls."""
    logger, kernels = logging.getLogger("bitsandbytes.backends.cpu.ops"), sys.modules.get("kernels")
    logger.disabled, sys.modules["kernels"] = True, None  # type: ignore[assignment]
    try:
        return importlib.import_module("bitsandbytes")
    finally:
        logger.disabled = False
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels


class QuantizedLinear(nn.Linear):
    """`weight` and `scales` are buffers. It subclasses `Linear` to count as a projection."""

    scales: Tensor

    def __init__(self, shape: torch.Size, values: Tensor, scales: Tensor, bias: nn.Parameter | None) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = shape
        self.register_parameter("bias", bias)
        self.register_buffer("weight", values, persistent=False)
        self.register_buffer("scales", scales, persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        product = self.multiply(hidden.reshape(-1, self.in_features)).view(*hidden.shape[:-1], self.out_features)
        return product if self.bias is None else product + self.bias

    def multiply(self, rows: Tensor) -> Tensor:
        raise NotImplementedError


class EightBitLinear(QuantizedLinear):
    def __init__(self, matrix: Tensor, bias: nn.Parameter | None, number_format: NumberFormat = INT8) -> None:
        super().__init__(matrix.shape, *products.quantize_matrix(matrix, number_format), bias)

    def multiply(self, rows: Tensor) -> Tensor:
        return products.QuantizedProduct.apply(rows, self.weight, self.scales, None)

    def add_update(self, update: Tensor) -> "EightBitLinear":
        """Return a new projection whose matrix is this one's plus `update` [outputs, inputs]."""
        matrix = products.dequantize_matrix(self.weight, self.scales) + update
        return EightBitLinear(matrix, self.bias, FORMATS[self.weight.dtype])


class Int8Head(EightBitLinear):
    """Its gradient stays in floating point: most of a softmax's entries would round to zero."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__(head.weight, head.bias)
        self.exact = head.weight

    def multiply(self, rows: Tensor) -> Tensor:
        return products.QuantizedProduct.apply(rows, self.weight, self.scales, self.exact)


class FourBitLinear(QuantizedLinear):
    """NF4 (arXiv:2305.14314), dequantized for each product and never stored in floating point."""

    def __init__(self, matrix: Tensor, bias: nn.Parameter | None) -> None:
        quantize_4bit = import_bitsandbytes().functional.quantize_4bit
        # In pieces, since the CPU's version needs many times its input for a moment.
        pieces = matrix.flatten().split(NF4_PIECE if matrix.is_cpu else matrix.numel())
        packed, states = zip(*(quantize_4bit(p, blocksize=NF4_BLOCK, quant_type="nf4") for p in pieces), strict=True)
        super().__init__(matrix.shape, torch.cat(packed), torch.cat([state.absmax for state in states]), bias)

    def multiply(self, rows: Tensor) -> Tensor:
        return _FourBitProduct.apply(rows, self.weight, self.scales, (self.out_features, self.in_features))


def _dequantize_4bit(packed: Tensor, scales: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    return torch.ops.bitsandbytes.dequantize_4bit(packed, scales.float(), NF4_BLOCK, "nf4", shape, dtype)


class _FourBitProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, packed: Tensor, scales: Tensor, shape: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(packed, scales)
        ctx.shape = shape
        return hidden @ _dequantize_4bit(packed, scales, shape, hidden.dtype).T

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        packed, scales = ctx.saved_tensors
        return upstream @ _dequantize_4bit(packed, scales, ctx.shape, upstream.dtype), None, None, None


def is_projection(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear | Conv1D)


def _is_prequantized(module: nn.Module) -> bool:
    return type(module).__module__.startswith("bitsandbytes.")


def _read_matrix(module: Any) -> Tensor:
    """Return a projection's weight as floating-point [outputs, inputs]."""
    if _is_prequantized(module):
        from transformers.integrations.bitsandbytes import dequantize_bnb_weight

        return dequantize_bnb_weight(module.weight, getattr(module, "state", None))
    return module.weight.T if isinstance(module, Conv1D) else module.weight


@torch.no_grad()
def quantize_projections(parent: nn.Module, mode: str, device: torch.device) -> None:
    """Replace the projections in `parent`. Those whose sizes are not multiples of 32, such as a router's, are skipped.

    Projections that were loaded from bitsandbytes files are dequantized first, also if `mode` is `none`.
    """
    for path, module in list(parent.named_modules()):
        if not is_projection(module) or (mode == "none" and not _is_prequantized(module)):
            continue
        matrix = _read_matrix(module)
        if mode != "none" and not any(size % BLOCK for size in matrix.shape):
            if mode == "4bit":
                parent.set_submodule(path, FourBitLinear(matrix.to(device), module.bias))
                page_out(module.weight)
            else:
                parent.set_submodule(path, EightBitLinear(matrix.to(device), module.bias, EIGHT_BIT_FORMATS[mode]))
        elif _is_prequantized(module):
            dequantized = nn.Linear(matrix.shape[1], matrix.shape[0], bias=False, device="meta")
            dequantized.weight, dequantized.bias = nn.Parameter(matrix, requires_grad=False), module.bias
            parent.set_submodule(path, dequantized)
