"""Generation after a shared prefix, against the stock transformers model."""

import pytest
import torch

from gofa.model.decoding.prefix_cache import PrefixCache
from gofa.model.decoding.shared_prefix import Continuation, generate_continuations
from tests.tiny import build_language_model, build_tiny_model


@pytest.mark.parametrize(
    ("family", "shape"),
    [("llama", {}), ("mistral", {"sliding_window": 6}), ("gemma2", {"attn_logit_softcapping": 2.0})],
)
def test_generate_continuations_with_two_prefixes_matches_stock_model(family, shape, monkeypatch):
    monkeypatch.setattr("gofa.model.decoding.shared_prefix.MAX_PREFILL_TOKENS", 8)
    stock, cache = (
        build_language_model(family, **shape).eval(),
        PrefixCache(build_tiny_model(family, shape).backbone, None),
    )
    stock.set_attn_implementation("eager")
    prefixes = [tuple(range(10, 19)), (40, 41, 42)]
    rows = [Continuation(prefixes[n % 2], tuple(range(60 + n, 61 + 2 * n))) for n in range(4)]
    generate_continuations(cache, rows, 7, (), lambda tokens: len(tokens) > 2 and tokens[-1] % 3 == 0)
    for row in rows:
        with torch.no_grad():
            logits = stock(torch.tensor([[*row.prefix, *row.prompt, *row.tokens[:-1]]])).logits[0, -len(row.tokens) :]
        expected = logits.log_softmax(-1).max(-1)
        assert row.tokens == expected.indices.tolist()
        assert row.log_probabilities == pytest.approx(expected.values.tolist(), abs=1e-4)
