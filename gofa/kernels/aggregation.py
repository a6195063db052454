"""The graph layer's softmax over incoming edges, without a tensor of edges x K x D.

`query` is [targets, K, D], `node_kv` [sources, K, 2D] and `edge_kv` [distinct edge texts, K, 2D], keys first.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gofa.kernels import checks
from gofa.kernels.devices import upload
from gofa.kernels.indexing import Edges

MAX_CHUNK_ELEMENTS = 1 << 21


def aggregate(query: Tensor, node_kv: Tensor, edge_kv: Tensor, edges: Edges, num_heads: int) -> Tensor:
    """Return the messages [targets, K, D]: for each head, the softmax-weighted sum over a target's incoming `edges`."""
    function = _aggregate_fused if query.is_cuda and _can_fuse(query, num_heads) else aggregate_portable
    return function(query, node_kv, edge_kv, edges, num_heads)


def _aggregate_fused(query: Tensor, node_kv: Tensor, edge_kv: Tensor, edges: Edges, num_heads: int) -> Tensor:
    from gofa.kernels.aggregation_triton import aggregate_fused  # Triton comes only with CUDA builds of torch

    return aggregate_fused(query, node_kv, edge_kv, edges, num_heads)


def _can_fuse(query: Tensor, num_heads: int) -> bool:
    width = query.shape[-1]

    def compare() -> float:
        edges = Edges(*np.array([[1, 2, 3, 0], [0, 0, 0, 2], [0, 1, 0, 0]]))
        paths = [partial(path, edges=edges, num_heads=num_heads) for path in (_aggregate_fused, aggregate_portable)]
        inputs = checks.generate_random_tensors(query, (3, 2, width), (4, 2, 2 * width), (2, 2, 2 * width))
        return checks.compute_max_error(paths[0], paths[1], inputs)

    case = query.device, query.dtype, width, num_heads
    return checks.verify_kernel("the Triton aggregation", case, compare, checks.TOLERANCES[query.dtype])


def aggregate_portable(query: Tensor, node_kv: Tensor, edge_kv: Tensor, edges: Edges, num_heads: int) -> Tensor:
    """Process a few memory slots at a time, and recompute each chunk in the backward pass."""
    source, target, text = upload(np.stack((edges.source, edges.target, edges.text)), query.device)

    def attend(query: Tensor, node_kv: Tensor, edge_kv: Tensor) -> Tensor:
        kv = node_kv.index_select(0, source).float() + edge_kv.index_select(0, text)
        key, value = kv.unflatten(-1, (2, num_heads, -1)).unbind(2)
        scores = (query.index_select(0, target).view_as(key) * key).sum(-1) * key.shape[-1] ** -0.5
        # PyG has this softmax, but importing it takes seconds.
        zeros = scores.new_zeros(len(query), *scores.shape[1:])
        indices = target[:, None, None].expand_as(scores)
        maxima = zeros.scatter_reduce(0, indices, scores.detach(), "amax", include_self=False)
        weights = (scores - maxima.index_select(0, target)).exp()
        weights = weights / zeros.index_add(0, target, weights).index_select(0, target)
        messages = (weights[..., None] * value).flatten(2)
        return messages.new_zeros(query.shape).index_add_(0, target, messages).to(query.dtype)

    num_slots = max(1, MAX_CHUNK_ELEMENTS // (len(source) * query.shape[-1]))
    if num_slots >= query.shape[1]:
        return attend(query, node_kv, edge_kv)
    chunks = zip(*(part.split(num_slots, dim=1) for part in (query, node_kv, edge_kv)), strict=True)
    return torch.cat([checkpoint(attend, *chunk, use_reentrant=False) for chunk in chunks], dim=1)
