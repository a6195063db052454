"""Compressor metrics: how much of a text its memory slots retain."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev

import numpy as np

from gofa.api.gofa import Gofa
from gofa.data.sample import Sample
from gofa.model.base import BaseDecoder
from gofa.model.batching.tokenizing import AUTOENCODING, CONTINUATION


def compute_compression_metrics(model: Gofa, sets: Mapping[str, Sequence[Sample]]) -> dict[str, float]:
    """`"<name>/<metric>"` for each autoencoding or continuation set that has two samples or more."""
    metrics: dict[str, float] = {}
    for name, samples in sets.items():
        task = samples[0].targets[0].task
        if task in (AUTOENCODING, CONTINUATION) and len(samples) > 1:
            set_metrics = compute_memory_losses(model, samples) | (
                _measure_reconstruction(model, samples) if task == AUTOENCODING else {}
            )
            metrics |= {f"{name}/{metric}": value for metric, value in set_metrics.items()}
    return metrics


def compute_memory_losses(model: Gofa, samples: Sequence[Sample]) -> dict[str, float]:
    """Return losses in nats per token without EOS, and the gain over another text's memory with its 95% margin."""
    gap = "\n" * (samples[0].targets[0].task == AUTOENCODING)
    swapped = [replace(sample, nodes=samples[index - 1].nodes) for index, sample in enumerate(samples)]
    with_text = [
        replace(sample, targets=[replace(sample.targets[0], context=sample.nodes[0] + gap)]) for sample in samples
    ]
    right, other, full = (
        compute_token_nll(model, samples),
        compute_token_nll(model, swapped),
        compute_token_nll(model.get_plain_backbone(), with_text),
    )
    losses = {"right_memory": right, "other_memory": other, "full_text": full}
    metrics = {f"loss_with_{source}": float(np.concatenate(nll).mean()) for source, nll in losses.items()}
    gain = metrics["loss_with_other_memory"] - metrics["loss_with_right_memory"]
    residuals = [float((theirs - ours - gain).sum()) for ours, theirs in zip(right, other, strict=True)]
    margin = 1.96 * stdev(residuals) / len(residuals) ** 0.5 / fmean(map(len, right))
    # The fraction of the backbone's gain from reading the text that the memory achieves.
    no_context_loss = float(np.concatenate(compute_token_nll(model.get_plain_backbone(), samples)).mean())
    gap_closed = (no_context_loss - metrics["loss_with_right_memory"]) / (
        no_context_loss - metrics["loss_with_full_text"]
    )
    text_lengths = map(len, model.sample_tokenizer.encode_truncated(sample.nodes[0] for sample in samples))
    return metrics | {
        "memory_gain": gain,
        "memory_gain_margin": margin,
        "loss_without_context": no_context_loss,
        "gap_closed": gap_closed,
        "tokens_per_slot": fmean(text_lengths) / model.config.num_memory_tokens,
    }


def compute_token_nll(decoder: BaseDecoder, samples: Sequence[Sample]) -> list[np.ndarray]:
    return [loss.token_nll[: -1 if loss.has_eos else None] for (loss,) in decoder.token_losses(samples)]


def _measure_reconstruction(model: Gofa, samples: Sequence[Sample]) -> dict[str, float]:
    """Greedy decoding against the text: position-wise token accuracy and exact match."""
    texts = model.sample_tokenizer.encode_texts(sample.targets[0].answer for sample in samples)
    generated = [tuple(tokens) for (tokens,) in model.generate_tokens(samples, max(map(len, texts)) + 1)]
    pairs = list(zip(generated, texts, strict=True))
    num_right = sum(ours == theirs for pair in pairs for ours, theirs in zip(*pair, strict=False))
    return {"token_accuracy": num_right / sum(map(len, texts)), "exact_match": fmean(a == b for a, b in pairs)}
