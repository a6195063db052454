"""Triton kernels for aggregation.py.

A program owns one row (a node or an edge text), one memory slot and a block of heads, and loops over that row's
edges. The backward kernel runs once each by target, source and edge text, so no gradient needs an atomic add and
the result is deterministic.
"""

# mypy: disable-error-code="no-untyped-def"
# ruff: noqa: ANN001, ANN202

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from gofa.kernels.devices import upload
from gofa.kernels.indexing import Edges, compute_offsets

BLOCK_CHANNELS = 1024
MIN_PROGRAMS = 2048


@triton.jit
def _get_block_indices(
    HEADS: tl.constexpr, HEAD_SIZE: tl.constexpr, BLOCK_HEADS: tl.constexpr, BLOCK_SIZE: tl.constexpr
):
    heads = tl.program_id(2) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)
    within = tl.arange(0, BLOCK_SIZE)
    channels = heads[:, None] * HEAD_SIZE + within[None, :]
    return heads, channels, (heads[:, None] < HEADS) & (within[None, :] < HEAD_SIZE)


@triton.jit
def _get_row_offset(row, WIDTH: tl.constexpr):
    """Where this program's slot of `row` starts in a contiguous [rows, K, WIDTH] tensor."""
    return (row.to(tl.int64) * tl.num_programs(1) + tl.program_id(1)) * WIDTH


@triton.jit
def _load(pointers, mask):
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def _load_edge_kv(node_kv, edge_kv, source, text, channels, mask, WIDTH: tl.constexpr):
    node = node_kv + _get_row_offset(source, 2 * WIDTH) + channels
    edge = edge_kv + _get_row_offset(text, 2 * WIDTH) + channels
    return _load(node, mask) + _load(edge, mask), _load(node + WIDTH, mask) + _load(edge + WIDTH, mask)


@triton.jit
def _forward(
    query, node_kv, edge_kv, output, log_totals, bounds, edges, scale,
    HEADS: tl.constexpr, HEAD_SIZE: tl.constexpr, BLOCK_HEADS: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    WIDTH: tl.constexpr = HEADS * HEAD_SIZE
    heads, channels, mask = _get_block_indices(HEADS, HEAD_SIZE, BLOCK_HEADS, BLOCK_SIZE)
    row = tl.program_id(0)
    q = _load(query + _get_row_offset(row, WIDTH) + channels, mask) * scale
    max_score = tl.full([BLOCK_HEADS], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_HEADS], tl.float32)
    mixed = tl.zeros([BLOCK_HEADS, BLOCK_SIZE], tl.float32)
    edge_index = tl.load(bounds + row)
    end = tl.load(bounds + row + 1)
    while edge_index < end:
        k, v = _load_edge_kv(
            node_kv,
            edge_kv,
            tl.load(edges + 3 * edge_index),
            tl.load(edges + 3 * edge_index + 2),
            channels,
            mask,
            WIDTH,
        )
        score = tl.sum(q * k, axis=1)
        new_max_score = tl.maximum(max_score, score)
        decay = tl.exp(max_score - new_max_score)
        weight = tl.exp(score - new_max_score)
        total = total * decay + weight
        mixed = mixed * decay[:, None] + weight[:, None] * v
        max_score = new_max_score
        edge_index += 1
    total = tl.maximum(total, 1.0)  # only a node without edges has less
    tl.store(output + _get_row_offset(row, WIDTH) + channels, mixed / total[:, None], mask=mask)
    tl.store(log_totals + _get_row_offset(row, HEADS) + heads, max_score + tl.log(total), mask=heads < HEADS)


@triton.jit
def _backward(
    query, node_kv, edge_kv, output, log_totals, output_grad, result, bounds, edges, scale, OF_QUERY: tl.constexpr,
    HEADS: tl.constexpr, HEAD_SIZE: tl.constexpr, BLOCK_HEADS: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    WIDTH: tl.constexpr = HEADS * HEAD_SIZE
    heads, channels, mask = _get_block_indices(HEADS, HEAD_SIZE, BLOCK_HEADS, BLOCK_SIZE)
    row = tl.program_id(0)
    scoring_grad = tl.zeros([BLOCK_HEADS, BLOCK_SIZE], tl.float32)
    value_grad = tl.zeros([BLOCK_HEADS, BLOCK_SIZE], tl.float32)
    edge_index = tl.load(bounds + row)
    end = tl.load(bounds + row + 1)
    while edge_index < end:
        k, v = _load_edge_kv(
            node_kv,
            edge_kv,
            tl.load(edges + 3 * edge_index),
            tl.load(edges + 3 * edge_index + 2),
            channels,
            mask,
            WIDTH,
        )
        target = tl.load(edges + 3 * edge_index + 1)
        target_offsets = _get_row_offset(target, WIDTH) + channels
        q = _load(query + target_offsets, mask) * scale
        upstream = _load(output_grad + target_offsets, mask)
        weight = tl.exp(
            tl.sum(q * k, axis=1) - _load(log_totals + _get_row_offset(target, HEADS) + heads, heads < HEADS)
        )
        score_grad = weight * tl.sum(upstream * (v - _load(output + target_offsets, mask)), axis=1)
        if OF_QUERY:
            scoring_grad += score_grad[:, None] * k * scale
        else:
            scoring_grad += score_grad[:, None] * q
            value_grad += weight[:, None] * upstream
        edge_index += 1
    if OF_QUERY:
        tl.store(result + _get_row_offset(row, WIDTH) + channels, scoring_grad, mask=mask)
    else:
        tl.store(result + _get_row_offset(row, 2 * WIDTH) + channels, scoring_grad, mask=mask)
        tl.store(result + _get_row_offset(row, 2 * WIDTH) + WIDTH + channels, value_grad, mask=mask)


def select_block_sizes(width: int, num_heads: int) -> dict[str, int]:
    size = triton.next_power_of_2(width // num_heads)
    heads = min(triton.next_power_of_2(num_heads), max(1, BLOCK_CHANNELS // size))
    return {"HEADS": num_heads, "HEAD_SIZE": width // num_heads, "BLOCK_HEADS": heads, "BLOCK_SIZE": size}


def _launch(kernel: Any, tensors: list[Tensor], rows: Tensor, edges: Edges, owner: np.ndarray, **sizes: int) -> None:
    """Run one program for each slot and head block of `rows`, over the edges whose `owner` is that row."""
    table = np.stack((edges.source, edges.target, edges.text), axis=1)[np.argsort(owner, kind="stable")]
    bounds = compute_offsets(np.bincount(owner, minlength=len(rows)))
    grid = (*rows.shape[:2], triton.cdiv(sizes["HEADS"], sizes["BLOCK_HEADS"]))
    indices = (upload(array.astype(np.int32), rows.device) for array in (bounds, table))
    with torch.cuda.device_of(rows):
        kernel[grid](*tensors, *indices, sizes["HEAD_SIZE"] ** -0.5, **sizes)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, node_kv: Tensor, edge_kv: Tensor, edges: Edges, num_heads: int) -> Tensor:
        output = torch.empty_like(query)
        log_totals = query.new_empty(*query.shape[:2], num_heads, dtype=torch.float32)
        tensors = [query, node_kv, edge_kv, output, log_totals]
        ctx.edges, ctx.sizes = edges, select_block_sizes(query.shape[-1], num_heads)
        _launch(_forward, tensors, query, edges, edges.target, **ctx.sizes)
        ctx.save_for_backward(*tensors)
        return output

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = [*ctx.saved_tensors, output_grad.contiguous()]
        edges, num_texts = ctx.edges, len(tensors[2])
        # One text may be on every edge, so each text's edges are split over several programs, whose sums are added.
        num_splits = int(np.clip(MIN_PROGRAMS // (num_texts * tensors[2].shape[1]), 1, len(edges.text)))
        partial_grads = tensors[2].new_empty(num_splits, *tensors[2].shape, dtype=torch.float32)
        grads = [torch.empty_like(tensors[0]), torch.empty_like(tensors[1]), partial_grads.flatten(0, 1)]
        split_owners = np.arange(len(edges.text)) % num_splits * num_texts + edges.text
        for grad, owner in zip(grads, (edges.target, edges.source, split_owners), strict=True):
            _launch(_backward, [*tensors, grad], grad, edges, owner, OF_QUERY=grad is grads[0], **ctx.sizes)
        return grads[0], grads[1], partial_grads.sum(0).to(tensors[2].dtype), None, None


def aggregate_fused(query: Tensor, node_kv: Tensor, edge_kv: Tensor, edges: Edges, num_heads: int) -> Tensor:
    return _Aggregate.apply(query.contiguous(), node_kv.contiguous(), edge_kv.contiguous(), edges, num_heads)
