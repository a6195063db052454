"""Hierarchical compression (HiCom, arXiv:2406.11884), the encoder for dense neighborhoods.

From the leaves of a tree up, the compressor reads the summaries of a node's children, then the children's texts, and
outputs that node's summary of K vectors. One level of all of a batch's trees is one packed pass.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gofa.kernels.devices import upload
from gofa.kernels.indexing import compute_offsets
from gofa.model.batching.tokenized import Summary, Tokens
from gofa.model.encoders.compressor import Compressor


def summarize_trees(
    compressor: Compressor, to_embeddings: Callable[[Tensor, list[Tokens]], Tensor], summaries: Sequence[Summary]
) -> Tensor:
    """Return all summaries [summaries, K, D]. `to_embeddings` maps summaries and their texts to input embeddings."""
    device = compressor.backbone.device
    heights = np.array([summary.height for summary in summaries])
    order = np.argsort(heights, kind="stable")
    row_indices = np.argsort(order)
    outputs = compressor.memory.new_empty(0, *compressor.memory.shape)
    for level_indices in np.split(order, compute_offsets(np.bincount(heights))[1:-1]):
        level = [summaries[index] for index in level_indices]
        children = [child for summary in level for child in summary.children]
        child_outputs = outputs.index_select(0, upload(row_indices[children], device))
        child_outputs = to_embeddings(child_outputs, [summaries[child].text for child in children]).flatten(0, 1)
        outputs = torch.cat((outputs, compressor.compress([summary.text for summary in level], child_outputs)))
    return outputs.index_select(0, upload(row_indices, device))
