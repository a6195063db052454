"""Equalities that the fast path must keep, on random graphs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gofa import Gofa, GofaConfig, GofaError, Sample, Target
from gofa.data.formats import TO_PROMPT
from gofa.kernels import aggregation
from gofa.model import base, calibration
from gofa.model.calibration import calibrate_standardizers
from gofa.model.compilation import compile_model
from gofa.model.decoding import decoder
from gofa.model.encoders.cache import StateCache
from tests.oracle import Oracle, use_stock_model
from tests.tiny import CITIES, build_tiny_model, compute_gradients, samples

TOLERANCE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(scope="module")
def model():
    return build_tiny_model(num_graph_layers=3)


def compute_losses(model, batch):
    return np.concatenate([answer.token_nll for answers in model.token_losses(batch) for answer in answers])


def assert_equals_oracle(model, sample):
    expected = Oracle(model).token_losses(sample)
    np.testing.assert_allclose(compute_losses(model, [sample]), expected.detach(), **TOLERANCE)
    torch.testing.assert_close(
        compute_gradients(model, model.loss([sample])), compute_gradients(model, expected.mean()), **TOLERANCE
    )


@given(samples())
def test_loss_and_gradients_on_random_graphs_equal_oracle(model, sample):
    assert_equals_oracle(model, sample)


@pytest.mark.parametrize("recompute", [False, True])
def test_compressor_when_trainable_has_exact_gradients_and_no_cache(recompute):
    model = build_tiny_model()
    model.set_trainable({"graph", "decoder", "compressor"})
    model.backbone.recompute = recompute
    assert_equals_oracle(model, CITIES)
    assert model.cache.num_bytes == 0


@pytest.mark.parametrize("settings", [{"num_memory_tokens": 1}, {"num_graph_layers": 4}, {"num_graph_layers": 1}])
def test_network_with_extreme_sizes_equals_oracle(settings):
    model = build_tiny_model(**settings)
    assert_equals_oracle(model, CITIES)
    assert model.generate_tokens([CITIES], 3) == [Oracle(model).generate(CITIES, 3)]


def test_network_with_empty_texts_and_no_bos_equals_oracle():
    model = build_tiny_model()
    model.prompt_format.text_start = []
    assert_equals_oracle(model, Sample(["", ""], [(1, 0, "")], [Target(0, "", "a")]))


@pytest.mark.parametrize("gate_init", [0.0, 0.5])
def test_graph_layer_at_initialization_has_gradient_in_each_branch(gate_init):
    model = Gofa.create(GofaConfig("random:tiny", gate_init=gate_init), dtype="float32")
    actual = compute_gradients(model, model.loss([CITIES]))
    for branch in (("attention_gate", "output.weight"), ("feed_forward_gate", "down.weight")):
        assert any(actual[f"graph_layers.0.{name}"].any() for name in branch)


@pytest.mark.parametrize("num_summing_heads", [0, 1])
def test_graph_layer_counts_equal_neighbors_only_with_summing_heads(num_summing_heads):
    stars = [Sample(["hub", *["leaf"] * n], [(1 + k, 0, "to") for k in range(n)], [Target(0, "")]) for n in (2, 5)]
    (two,), (five,) = build_tiny_model(num_summing_heads=num_summing_heads).memory(stars)
    assert torch.allclose(two, five, **TOLERANCE) == (num_summing_heads == 0)


def test_calibration_centers_and_scales_memories():
    model = Gofa.create(GofaConfig("random:tiny"), dtype="float32")
    batch = [Sample([f"text number {n}" * (n % 3 + 1)], [], [Target(0, "")]) for n in range(20)]
    calibrate_standardizers(model, batch)
    standardized = model.output_map.standardizer(torch.stack([memory for (memory,) in model.memory(batch)]))
    assert standardized.mean(0).abs().max() < 1e-3
    assert 0.5 < standardized.var(0).mean() < 1


def test_read_targets_adds_subject_text_but_no_answer():
    model = build_tiny_model(read_targets=True)
    edges = [(0, 2, TO_PROMPT), (1, 0, "cites")]
    targets = [Target(2, "Why?"), Target(1, "", "more"), Target(0, "", "own", "autoencoding")]
    tokenized = model.tokenize(Sample(["own", "other", "Why?"], edges, targets)).targets
    decode = model.backbone.tokenizer.decode
    assert [decode([t for t in item.context if t >= 0]) for item in tokenized] == ["own\n\n\nAnswer:", "other", ""]
    assert decode(tokenized[1].answers[0]) == " more</s>"


def test_chunked_aggregation_and_logits_equal_oracle(model, monkeypatch):
    monkeypatch.setattr(aggregation, "MAX_CHUNK_ELEMENTS", 1)
    monkeypatch.setitem(decoder.MAX_LOGITS, "cpu", 1000)
    assert_equals_oracle(model, CITIES)


@given(st.lists(samples(), min_size=2, max_size=4))
def test_losses_batched_equal_unbatched(model, batch):
    np.testing.assert_allclose(
        compute_losses(model, batch), np.concatenate([compute_losses(model, [s]) for s in batch]), **TOLERANCE
    )


@given(samples(), st.sampled_from([(1 << 30, 0), (9000, 0), (1, 1 << 30), (9000, 9000)]))
def test_losses_cached_equal_uncached(model, sample, budgets):
    model.compressor.cache = StateCache(0, 0)
    uncached = compute_losses(model, [sample])
    cache = model.compressor.cache = StateCache(*budgets)
    for _ in range(2):
        np.testing.assert_allclose(compute_losses(model, [sample]), uncached, **TOLERANCE)
    assert cache.num_bytes <= sum(budgets)
    assert cache.hit_rate == 0.5 or sum(budgets) < 1 << 30


@pytest.mark.parametrize("changed", ["embeddings.memory", "compressor_lora.0.self_attn.v_proj.B", "backbone"])
def test_state_cache_after_weight_change_is_invalidated(changed):
    models = [build_tiny_model(), build_tiny_model()]
    before = compute_losses(models[0], [CITIES])
    for model in models:
        weight = model.get_gofa_parameters().get(changed, model.backbone.layers[0].mlp.up_proj.weight)
        with torch.no_grad():
            weight.mul_(2)
    used, fresh = (compute_losses(model, [CITIES]) for model in models)
    np.testing.assert_array_equal(used, fresh)
    assert not np.allclose(used, before)


def test_state_cache_after_cast_is_invalidated():
    used = build_tiny_model()
    compute_losses(used, [CITIES])
    np.testing.assert_array_equal(
        compute_losses(used.bfloat16(), [CITIES]), compute_losses(build_tiny_model().bfloat16(), [CITIES])
    )


@given(samples(), st.randoms(use_true_random=False))
def test_losses_with_permuted_nodes_and_edges_are_equal(model, sample, random):
    order = random.sample(range(len(sample.nodes)), len(sample.nodes))
    edges = [(order.index(source), order.index(target), text) for source, target, text in sample.edges]
    targets = [replace(target, node=order.index(target.node)) for target in sample.targets]
    shuffled = Sample([sample.nodes[node] for node in order], random.sample(edges, len(edges)), targets)
    np.testing.assert_allclose(compute_losses(model, [shuffled]), compute_losses(model, [sample]), **TOLERANCE)


@given(samples())
def test_encoder_with_zero_gates_equals_plain_compressor(sample):
    model = build_tiny_model(gate_init=0.0)
    expected = Oracle(model).memory(sample, with_graph_layers=False)
    torch.testing.assert_close(torch.stack(model.memory([sample])[0]), expected, **TOLERANCE)


@given(samples(), st.lists(st.text("ab ", max_size=8), min_size=1, max_size=3))
def test_score_choices_equals_token_losses(model, sample, choices):
    offered = replace(sample, targets=[replace(target, choices=tuple(choices)) for target in sample.targets])
    scores = model.score_choices([offered])[0]
    for index, choice in enumerate(choices):
        answered = replace(sample, targets=[replace(target, answer=choice) for target in sample.targets])
        actual = np.concatenate([target[index].token_nll for target in scores])
        np.testing.assert_allclose(actual, compute_losses(model, [answered]), **TOLERANCE)


def test_generation_with_refilled_rows_equals_oracle(monkeypatch):
    model = build_tiny_model()
    batch = [replace(CITIES, targets=[Target(node, "Why" * node), Target(node, "")]) for node in range(5)]
    # A token that comes early in some rows stands in for EOS, so rows finish at different steps.
    model.prompt_format.eos = model.generate_tokens(batch, 3)[1][0][2]
    model.backbone.language_model.generation_config.eos_token_id = None
    monkeypatch.setattr(base, "MAX_KV_CACHE_ROWS", 3)
    actual = model.generate_tokens(batch, 9)
    assert actual == [Oracle(model).generate(sample, 9) for sample in batch]
    assert len({len(tokens) for targets in actual for tokens in targets}) > 1


def test_plain_backbone_equals_stock_model(model):
    target = Target(0, "Why?", "So.", context="Facts")
    text = model.backbone.tokenizer("Question:Facts\n\nWhy?\nAnswer:So.</s>", return_tensors="pt")["input_ids"]
    with use_stock_model(model, None, "eager") as language_model:
        expected = torch.nn.functional.cross_entropy(
            language_model(text).logits[0, -5:-1], text[0, -4:], reduction="none"
        )
    np.testing.assert_allclose(
        compute_losses(model.get_plain_backbone(), [Sample(["x"], [], [target])]), expected, **TOLERANCE
    )


def test_tokenize_literal_special_tokens_stay_text(model):
    tokenized = model.tokenize(Sample(["</s>"], [(0, 0, "<s>")], [Target(0, "</s>", "</s>")]))
    assert [len(tokenized.nodes[0]), len(tokenized.edge_texts[0]), len(tokenized.targets[0].answers[0])] == [5, 4, 5]
    assert model.prompt_format.eos not in tokenized.targets[0].context


def test_tokenize_keep_end_truncates_left(model):
    sample = Sample(["x" * 99 + "end"], [], [Target(0, "?")])
    assert model.backbone.tokenizer.decode(model.tokenize(sample).nodes[0]) == "<s>" + "x" * 23
    assert model.backbone.tokenizer.decode(model.tokenize(replace(sample, keep_end=(0,))).nodes[0]).endswith("xend")


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (Sample(["a"] * 10_001, [], [Target(0, "")]), "10,001 nodes; the limit is 10,000"),
        (Sample(["a" * 1_000_001], [], [Target(0, "")]), "1,000,001 characters"),
        (Sample(["a"], [(0, -1, "")], [Target(0, "")]), "at node -1"),
        (Sample(["a"], [], []), "no targets"),
        (Sample(["\ud800"], [], [Target(0, "")]), "not valid Unicode"),
        (Sample(["a"], [], [Target(0, "?" * 3000)]), "the backbone reads at most 2048"),
    ],
)
def test_tokenize_invalid_sample_raises(model, sample, message):
    with pytest.raises(GofaError, match=message):
        model.token_losses([sample])


@pytest.mark.slow
def test_compile_model_with_new_lengths_does_not_recompile():
    graphs = []

    def record(graph, inputs):
        graphs.append(graph)
        return graph

    model = build_tiny_model()
    expected = compute_losses(model, [CITIES])
    compile_model(model, backend=record)
    model.cache.clear()
    np.testing.assert_allclose(compute_losses(model, [CITIES]), expected, **TOLERANCE)
    num_graphs = len(graphs)
    for length in (2, 7, 19):
        compute_losses(model, [replace(CITIES, nodes=[text + "x" * length for text in CITIES.nodes])] * length)
    assert len(graphs) == num_graphs > 0


def test_calibration_over_token_budget_reads_few_nodes_of_each_sample(monkeypatch):
    monkeypatch.setattr(calibration, "MAX_CPU_COST", 1)
    model = Gofa.create(GofaConfig("random:tiny"), dtype="float32", device="cpu")
    edges = [(leaf, 0, "to") for leaf in range(1, 9)]
    stars = [Sample([f"{star} {node}" for node in range(9)], edges, [Target(0, "")]) for star in range(32)]
    calibrate_standardizers(model, stars)
    assert model.cache.num_misses == calibration.MIN_SAMPLES * calibration.MAX_NODES + 1
    assert model.graph_layers[0].standardizer.mean.any()
