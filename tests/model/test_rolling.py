import pytest
import torch

from gofa import Gofa, GofaConfig, Sample, Target
from gofa.model.backbone.random_tiny import SHAPE
from gofa.model.base import BaseDecoder
from gofa.model.decoding import continuous_batching
from gofa.model.decoding.continuous_batching import ContinuousBatcher


@pytest.mark.parametrize("is_plain", [False, True])
def test_continuous_batcher_staggered_requests_match_single_requests(monkeypatch, is_plain):
    monkeypatch.setattr(continuous_batching, "HEADROOM", 4)
    monkeypatch.setattr(BaseDecoder, "stop_tokens", set())
    model = Gofa.create(GofaConfig(backbone="random:tiny", max_length=32), dtype="float32", device="cpu")
    reader = model.get_plain_backbone() if is_plain else model
    samples = [Sample([f"node {n}"], [], [Target(0, "What is it? " * (1 + n * 3 % 5) + str(n))]) for n in range(6)]
    starts, counts = [0, 2, 2, 3, 5, 24], [30, 6, 9, 3, 12, 4]
    pool, outputs_by_key = ContinuousBatcher(reader.backbone, reader.prefix_cache.adapter), [[] for _ in samples]
    for step in range(30):
        for key in (key for key, start in enumerate(starts) if start == step):
            with reader.inference_mode():
                pool.add(key, *reader.prefill_prompts([reader.tokenize(samples[key], "nothing")]))
        for key, token in pool.step().items():
            outputs_by_key[key].append(token)
            if len(outputs_by_key[key]) == counts[key]:
                pool.remove(key)
    assert outputs_by_key == [
        reader.generate_tokens([item], count)[0][0] for item, count in zip(samples, counts, strict=True)
    ]
    assert len({token for tokens in outputs_by_key for token in tokens}) > 6


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_continuous_batcher_in_int8_is_batch_invariant(monkeypatch, dtype):
    monkeypatch.setitem(SHAPE, "num_key_value_heads", 2)  # so that every projection is wide enough for int8
    model = Gofa.create(GofaConfig(backbone="random:tiny", max_length=32), dtype=dtype, quantize="int8", device="cpu")
    torch.manual_seed(0)
    for weight in model.get_part_parameters({"decoder"}).values():
        weight.data.add_(torch.randn_like(weight) / 20)
    samples = [Sample([f"node {n}"], [], [Target(0, "What is it? " * (1 + n * n))]) for n in range(7)]
    with model.inference_mode():
        prefixes = [next(model.prefill_prompts([model.tokenize(sample, "nothing")])) for sample in samples]
    captured, logits = [], model.backbone.logits
    monkeypatch.setattr(model.backbone, "logits", lambda normed: captured.append(normed) or logits(normed))

    def outputs(prefixes):
        pool = ContinuousBatcher(model.backbone, model.prefix_cache.adapter)
        for key, prefix in enumerate(prefixes):
            pool.add(key, prefix)
        for _ in range(3):
            pool.step()
        return torch.stack(captured[-3:], dim=1).flip(0)[: len(prefixes)]  # rows are filled from the last

    alone = torch.cat([outputs([prefix]) for prefix in prefixes])
    torch.testing.assert_close(outputs(prefixes), alone, atol=0, rtol=0)


def test_continuous_batcher_with_token_selector_continues_from_selected_token():
    model = Gofa.create(GofaConfig("random:tiny"), dtype="float32", device="cpu").get_plain_backbone()
    batcher, logits = ContinuousBatcher(model.backbone, None), []
    (token,) = model.sample_tokenizer.encode_texts(["c"])[0]
    with model.inference_mode():
        for text in ("ab", "abc"):
            sample = model.tokenize(Sample([""], [], [Target(0, "", context=text)]), "nothing")
            batcher.add(text, *model.prefill_prompts([sample]), lambda row: logits.append(row.clone()) or token)
    assert [batcher.step(), batcher.step()] == [{"ab": token, "abc": token}] * 2
    torch.testing.assert_close(logits[2], logits[1], atol=1e-4, rtol=1e-4)
