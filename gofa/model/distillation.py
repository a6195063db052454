"""Distillation for the compressor: the teacher is the same backbone, which reads each text in place of its memory."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import kl_div
from torch.utils.checkpoint import checkpoint

from gofa.kernels.devices import upload
from gofa.model.backbone.layers import Backbone
from gofa.model.base import BaseDecoder
from gofa.model.batching.plans import Batch
from gofa.model.batching.tokenized import MEMORY, QUESTION_MARKER, TEXT_MARKER, TokenizedSample, TokenizedTarget, Tokens
from gofa.model.decoding import decoder
from gofa.model.network import Network


def compute_distillation_losses(model: Network, batch: Batch) -> Tensor:
    """Return KL(teacher || model) [answer tokens] at every answer token of `batch`, whose encoder is `graph`."""
    (newline,) = model.sample_tokenizer.encode_texts(["\n"])
    teacher_samples = [
        TokenizedSample(
            [_replace_memory(target, sample.nodes[target.memories[-1]], newline) for target in sample.targets]
        )
        for sample in batch.samples
    ]
    with model.inference_mode():
        teacher_states = _compute_label_states(model.get_plain_backbone(), Batch.from_samples(teacher_samples))
    with model.backbone.lock:
        states = _compute_label_states(model, batch)
    chunk_size = decoder.get_logit_chunk_size(model.backbone)
    chunks = zip(states.split(chunk_size), teacher_states.split(chunk_size), strict=True)
    return torch.cat([checkpoint(_compute_divergence, model.backbone, *chunk, use_reentrant=False) for chunk in chunks])


def _replace_memory(target: TokenizedTarget, text: Tokens, newline: Tokens) -> TokenizedTarget:
    start = target.context.index(MEMORY)
    replacements = {MEMORY: (), TEXT_MARKER: newline, QUESTION_MARKER: newline}
    suffix = tuple(new for token in target.context[start:] for new in replacements.get(token, (token,)))
    return replace(target, memories=(), context=target.context[:start] + text + suffix)


def _compute_label_states(model: BaseDecoder, batch: Batch) -> Tensor:
    hidden, predictors = decoder.compute_head_inputs(
        model.prefix_cache, batch.decoder, model.build_decoder_input(batch)
    )
    return hidden.index_select(0, upload(predictors, hidden.device))


def _compute_divergence(backbone: Backbone, states: Tensor, teacher_states: Tensor) -> Tensor:
    student, teacher = (backbone.logits(hidden).log_softmax(-1) for hidden in (states, teacher_states))
    return kl_div(student, teacher, reduction="none", log_target=True).sum(-1)
