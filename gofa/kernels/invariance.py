"""Batch-invariant CPU operations, whose rounding does not depend on the other rows of a batch.

A BLAS selects its kernel by CPU and shape, and its kernels differ in their last bits. int8 quantization amplifies
that until generated tokens change. So a decoding step that several requests share either accumulates in float64,
whose error vanishes when the sum is rounded, or makes for each row the same call that it would make alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from gofa.kernels.attention import ScoreRule, compute_padded_attention

_is_enabled = ContextVar("is_row_by_row", default=False)


@contextmanager
def enable_batch_invariance() -> Iterator[None]:
    """Only for inference, without dropout."""
    token = _is_enabled.set(True)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def is_batch_invariant(rows: Tensor) -> bool:
    return not torch.compiler.is_compiling() and rows.is_cpu and _is_enabled.get()


def compute_invariant_linear(hidden: Tensor, weight: Tensor) -> Tensor:
    return (hidden.double() @ weight.double().T).to(hidden.dtype)


def compute_invariant_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, ends: Tensor, rule: ScoreRule
) -> Tensor:
    """Like `compute_padded_attention`, but row r reads only its first `ends[r]` keys, not the padding."""
    rows = zip(query.split(1), key.split(1), value.split(1), mask.split(1), ends.tolist(), strict=True)
    return torch.cat(
        [compute_padded_attention(q, k[:, :, :n], v[:, :, :n], m[..., :n], rule) for q, k, v, m, n in rows]
    )
