from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gofa import Gofa, GofaConfig
from gofa.serving.sampling import SamplingConfig, TokenSampler


@pytest.mark.parametrize(
    ("temperature", "top_p", "weights"),
    [(1, 1, [2, 5, 3]), (0.5, 1, [4, 25, 9]), (1, 0.7, [0, 5, 3]), (1, 0, [0, 1, 0]), (1e-300, 1, [0, 1, 0])],
)
def test_token_sampler_frequencies_match_distribution(temperature, top_p, weights):
    sampler, logits = TokenSampler(SamplingConfig(temperature, top_p, seed=-1)), torch.tensor([2.0, 5, 3]).log()
    counts = Counter(sampler(logits) for _ in range(1000))
    assert [counts[token] / 1000 for token in range(3)] == pytest.approx([w / sum(weights) for w in weights], abs=0.05)
    assert all(weights[token] for token in counts)


def test_ask_with_temperature_samples_reproducibly_in_any_batch(serving):
    model = Gofa.create(GofaConfig("random:tiny", max_length=16, sentence_encoder=None), dtype="float32", device="cpu")
    with serving(model=model) as client, ThreadPoolExecutor(4) as threads:

        def generate(options):
            return client.ask(question="Describe Lola.", max_new_tokens=8, **options)["answer"]

        requests = [{}, {"temperature": 0.8, "seed": 1}, {"temperature": 0.8, "seed": 2}, {"top_p": 0.9, "seed": 3}]
        answers = [*map(generate, requests)]
        assert len(set(answers)) == 4
        assert [*threads.map(generate, requests)] == answers
        assert generate({"temperature": 0.8}) != generate({"temperature": 0.8})
        assert generate({"temperature": 0}) == generate({"temperature": 1, "top_p": 0}) == answers[0]
