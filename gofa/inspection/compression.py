"""The reconstruction loss of texts from their memory tokens, by text length."""

import random
from collections.abc import Sequence

import numpy as np

from gofa.api.gofa import Gofa
from gofa.data.sample import Sample, Target
from gofa.evaluation.memory_quality import compute_memory_losses, compute_token_nll
from gofa.inspection.ablations import Metrics
from gofa.model.batching.tokenizing import AUTOENCODING

NUM_TEXTS, MAX_CANDIDATES = 8, 256
MAX_LENGTHS, MIN_TOKENS = 5, 4


def compute_losses_by_length(model: Gofa, texts: Sequence[str], seed: int) -> list[Metrics]:
    """Truncate up to `NUM_TEXTS` texts to several lengths, and return the losses at each."""
    distinct = [text for text in dict.fromkeys(texts) if text.strip()]
    candidates = model.sample_tokenizer.encode_texts(
        random.Random(seed).sample(distinct, min(len(distinct), MAX_CANDIDATES))
    )
    if not candidates:
        return []
    max_tokens = model.config.max_length - len(model.prompt_format.text_start)
    longest = min(max_tokens, sorted(map(len, candidates))[-NUM_TEXTS:][0])
    selected_tokens = [tokens for tokens in candidates if len(tokens) >= longest][:NUM_TEXTS]
    shorter = [longest >> halvings for halvings in range(1, MAX_LENGTHS) if longest >> halvings >= MIN_TOKENS]
    rows = []
    for length in [*reversed(shorter), longest]:
        decoded = (
            model.backbone.tokenizer.decode(tokens[:length], clean_up_tokenization_spaces=False)
            for tokens in selected_tokens
        )
        # A cut inside a character decodes to U+FFFD. Duplicates would make "another text's memory" the same.
        prefixes = list(dict.fromkeys(filter(None, (text.rstrip("\ufffd") for text in decoded))))
        if len(prefixes) > 1:
            rows.append({"tokens": length, "texts": len(prefixes), **compute_text_losses(model, prefixes)})
    return rows


def compute_text_losses(model: Gofa, texts: list[str]) -> dict[str, float]:
    """Return the loss in nats per token, without the end token, under four kinds of conditioning."""
    samples = [Sample([text], [], [Target(0, "", text, AUTOENCODING)]) for text in texts]
    losses = compute_memory_losses(model, samples)
    return {
        "own_memory": losses["loss_with_right_memory"],
        "other_memory": losses["loss_with_other_memory"],
        "backbone_with_text": losses["loss_with_full_text"],
        "backbone_without_text": float(np.concatenate(compute_token_nll(model.get_plain_backbone(), samples)).mean()),
    }
