"""The backbone as a decoder of packed token trees."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gofa.kernels.attention import ScoreRule, TreeAttention
from gofa.kernels.devices import upload
from gofa.model.backbone.layers import Backbone
from gofa.model.batching.decoder_plan import DecoderPlan
from gofa.model.batching.tokenized import MEMORY, QUESTION_MARKER, TEXT_MARKER
from gofa.model.decoding.prefix_cache import PrefixCache

MAX_LOGITS = {"cuda": 1 << 26, "cpu": 1 << 23}


@dataclass(frozen=True)
class DecoderInput:
    """`readout` [targets, D] is added to the output head's input wherever a target's answer is predicted."""

    embeddings: Tensor
    readout: Tensor | None = None


def embed_plan(backbone: Backbone, plan: DecoderPlan, memory: Tensor | None, markers: Tensor | None) -> Tensor:
    """Return the input embeddings [T, D], with `memory` [rows, K, D] and `markers` [3, D] at their placeholders."""
    device = backbone.device
    embeddings = backbone.embeddings(upload(np.maximum(plan.tokens, 0), device))
    if memory is None or markers is None:
        return embeddings
    rows = np.arange(len(plan.tokens))
    rows[plan.tokens == TEXT_MARKER] = len(rows)
    rows[plan.tokens == QUESTION_MARKER] = len(rows) + len(markers) - 1
    rows[plan.tokens == MEMORY] = len(rows) + len(markers) + plan.memory_rows
    return torch.cat((embeddings, markers, memory.flatten(0, 1))).index_select(0, upload(rows, device))


class TreePass:
    """The decoder's layer calls and attention for a plan. The shared prefix does not run if its `kv` is cached."""

    def __init__(self, prefix_cache: PrefixCache, plan: DecoderPlan, embeddings: Tensor) -> None:
        backbone, self.prefix_kv = prefix_cache.backbone, prefix_cache.get(plan.shared_prefix)
        self.first = first = 0 if self.prefix_kv is None else len(plan.shared_prefix)
        positions = upload(plan.tree.positions[first:], backbone.device)
        self.hidden, self.calls = backbone.prepare_layer_calls(embeddings[first:], positions, prefix_cache.adapter)
        self.attention = TreeAttention(backbone.device, plan.tree, first)

    def prepend_prefix(self, layer: int, kv: Tensor) -> Tensor:
        return kv if self.prefix_kv is None else torch.cat((self.prefix_kv[layer], kv))

    def attend(self, layer: int, query: Tensor, kv: Tensor, rule: ScoreRule) -> Tensor:
        return self.attention(query, self.prepend_prefix(layer, kv), rule)


def compute_label_losses(prefix_cache: PrefixCache, plan: DecoderPlan, inputs: DecoderInput) -> Tensor:
    """Return the negative log-likelihood of each of `plan.labels`."""
    return _compute_head_losses(prefix_cache.backbone, *compute_head_inputs(prefix_cache, plan, inputs), plan.labels)


def compute_head_inputs(
    prefix_cache: PrefixCache, plan: DecoderPlan, inputs: DecoderInput
) -> tuple[Tensor, np.ndarray]:
    """Return the output head's input [rows, D] and each label's row. The last layer runs on those rows only."""
    backbone, device = prefix_cache.backbone, prefix_cache.backbone.device
    tree = TreePass(prefix_cache, plan, inputs.embeddings)
    hidden, (*calls, last) = tree.hidden, tree.calls
    for call in calls:
        hidden = backbone.run(call, hidden, partial(tree.attend, call.index))
    rows, first_labels, predictors = np.unique(plan.label_rows, return_index=True, return_inverse=True)
    kv, query_rows = backbone.compute_kv(last, hidden), upload(rows - tree.first, device)

    def attend(query: Tensor, _: Tensor, rule: ScoreRule) -> Tensor:
        full_query = query.new_zeros(len(kv), *query.shape[1:]).index_copy(0, query_rows, query)
        return tree.attend(last.index, full_query, kv, rule).index_select(0, query_rows)

    call = backbone.get_layer_calls(upload(plan.tree.positions[rows], device), prefix_cache.adapter)[-1]
    hidden = backbone.final_norm(backbone.run(call, hidden.index_select(0, query_rows), attend))
    if inputs.readout is not None:
        hidden = hidden + inputs.readout.index_select(0, upload(plan.label_targets[first_labels], device))
    return hidden, predictors


def get_logit_chunk_size(backbone: Backbone) -> int:
    """Return the number of rows whose logits are computed at once."""
    return max(1, MAX_LOGITS.get(backbone.device.type, MAX_LOGITS["cpu"]) // backbone.embeddings.num_embeddings)


def _compute_head_losses(backbone: Backbone, hidden: Tensor, predictors: np.ndarray, labels: np.ndarray) -> Tensor:
    """`predictors` has each label's row of `hidden`. Where choices branch, one row predicts several labels."""
    device, order = backbone.device, np.argsort(predictors, kind="stable")
    chunk_size = get_logit_chunk_size(backbone)
    pairs = upload(np.stack((predictors % chunk_size, labels))[:, order].copy(), device)
    chunks = zip(
        hidden.split(chunk_size), pairs.split(np.bincount(predictors // chunk_size).tolist(), dim=1), strict=True
    )
    losses = torch.cat([_compute_cross_entropy(backbone, rows, *pair) for rows, pair in chunks])
    return losses.index_select(0, upload(np.argsort(order), device))


def _compute_cross_entropy(backbone: Backbone, hidden: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy that neither saves nor recomputes its logits.

    The head is frozen and a token's loss depends on its row alone, so that row's gradient is computed here and is all
    that the backward pass needs.
    """
    leaf = hidden.detach().requires_grad_(hidden.requires_grad)
    logits = backbone.logits(leaf)
    # One buffer turns from logits into their gradient, times each row's total.
    scores = logits.detach()
    label_scores = scores.sub_(scores.amax(-1, keepdim=True))[rows, labels]
    totals = scores.exp_().sum(-1, keepdim=True)
    losses = totals.log()[rows, 0] - label_scores
    if not logits.requires_grad:
        return losses
    assert len(rows) == len(hidden), "only single answers are trained on"
    (gradient,) = torch.autograd.grad(logits, leaf, scores.scatter_add_(-1, labels[:, None], -totals))
    return losses + ((hidden - hidden.detach()) * (gradient / totals)).sum(-1)
