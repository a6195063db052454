import math
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logit

from gofa import GofaError, Graph, Sample, Target
from gofa.data.formats import FROM_PROMPT, TO_PROMPT
from gofa.data.graph_sample import GraphSample, GraphTarget
from gofa.data.source import open_graph
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.evaluation.scorer import ScoringConfig
from gofa.inference.choice_ranking import compute_choice_probabilities
from gofa.inspection import ablations, compression, influence, layers, variants
from gofa.inspection.measuring import measure
from gofa.inspection.questions import open_questions
from tests.tiny import build_tiny_model

TEXTS = ["alpha", "bravo bravo", "charlie", "delta", "echo"]


def build_sample(texts, links, **target):
    """A question about node 0, with each link in both directions."""
    prompt, ids = len(texts), tuple(f"n{node}" for node in range(len(texts)))
    edges = [(a, b, "cites") for pair in links for a, b in (pair, pair[::-1])]
    edges += [(0, prompt, TO_PROMPT), (prompt, 0, FROM_PROMPT)]
    return GraphSample(
        [*texts, "Which?"], edges, [GraphTarget(prompt, "Which?", "a.", **target)], node_ids=ids, tags=ids
    )


PATH = build_sample(TEXTS, [(0, 1), (1, 2), (2, 3), (0, 4)], choices=("a.", "b."))
links = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=8, unique=True)


@pytest.fixture(scope="module")
def model():
    return build_tiny_model(num_graph_layers=3, max_length=48, sentence_encoder=None)


def build_recipe(**settings):
    return EvalRecipe([EvalSource("generated:citations", instruction=False, **settings)], baselines=["gofa-sn"])


@pytest.fixture(scope="module")
def metrics(model):
    return measure(model, open_questions(build_recipe(limit=10)))


def test_measure_at_zero_and_all_hops_matches_eval(model, metrics, tmp_path):
    assert [row["variant"] for row in metrics["structure"]] == [
        "0 hops", "1 hop", "2 hops", "edges shuffled", "random neighbours"
    ]  # fmt: skip
    whole, alone = evaluate(model, build_recipe(limit=10), tmp_path / "scores")["results"]
    rows = metrics["score"], metrics["structure"][2], metrics["components"][0]["without"], metrics["structure"][0]
    for row, expected in zip(rows, (whole, whole, alone, alone), strict=True):
        for key in ("accuracy", "accuracy_low", "loss"):
            assert row[key] == pytest.approx(expected[key], abs=1e-5)
    assert len({round(row["answer_loss"], 4) for row in metrics["structure"]}) == 5


def test_measure_groups_partition_questions(metrics):
    graph, samples = open_graph("generated:citations"), open_questions(build_recipe(limit=10)).samples
    degrees = [graph.get_degree(graph.node_indices(variants.get_subject_ids(sample))[0]) for sample in samples]
    for row in metrics["degrees"]:
        assert row["with_graph"]["questions"] == sum(row["lowest"] <= degree <= row["highest"] for degree in degrees)
    assert sum(row["alone"]["questions"] for row in metrics["degrees"]) == 10
    truths, cells = Counter(sample.targets[0].label for sample in samples), metrics["classes"]["confusion"]
    assert {row["class"]: row["alone"]["questions"] for row in metrics["classes"]["results"]} == truths
    assert Counter(cell["truth"] for cell in cells for _ in range(cell["count"])) == truths
    right = sum(cell["count"] for cell in cells if cell["truth"] == cell["predicted"])
    assert right / 10 == metrics["structure"][2]["accuracy"]


@pytest.mark.parametrize("settings", [{}, {"encoder": "hierarchy", "fan_outs": [2, 2]}])
def test_receptive_hops_for_each_encoder_match_model(settings):
    model = build_tiny_model(num_graph_layers=3, **settings)
    assert ablations.get_receptive_hops(model, PATH) == 2
    whole, two, one = (m for (m,) in model.memory([PATH, *(variants.restrict_to_hops(PATH, hops) for hops in (2, 1))]))
    assert torch.allclose(whole, two, atol=1e-5)
    assert not torch.allclose(whole, one, atol=1e-4)


@given(links, st.integers(0, 9))
def test_shuffle_edges_keeps_shape_and_question(pairs, seed):
    sample = build_sample(TEXTS, pairs)
    shuffled = variants.shuffle_edges(sample, random.Random(seed))
    shapes = [sorted(Counter(edge[0] for edge in variants.get_graph_edges(s)).values()) for s in (sample, shuffled)]
    assert shapes[0] == shapes[1]
    assert (shuffled.nodes, shuffled.edges[-2:]) == (sample.nodes, sample.edges[-2:])
    assert set(variants.compute_hop_distances(shuffled)) == set(variants.compute_hop_distances(sample))


@given(links, st.integers(1, 4))
def test_restrict_to_hops_keeps_nearer_nodes(pairs, hops):
    sample = build_sample(TEXTS, pairs)
    nearer = {node: distance for node, distance in variants.compute_hop_distances(sample).items() if distance <= hops}
    assert variants.compute_hop_distances(variants.restrict_to_hops(sample, hops)) == nearer


def test_replace_neighbors_uses_nodes_outside_sample():
    sample_nodes, other = variants.collect_random_nodes([PATH]), variants.RandomNode("far", "[far]", "zulu")
    assert variants.replace_neighbors(PATH, sample_nodes, random.Random(0)) is None
    mixed = variants.replace_neighbors(PATH, [*sample_nodes, other], random.Random(0))
    assert (mixed.nodes, mixed.edges) == (["alpha", *["zulu"] * 4, "Which?"], PATH.edges)


def test_paired_change_matches_t_test():
    values, references = [1.0, 2.5, 0.5, 4.0], [0.5, 2.0, 1.0, 2.0]
    change = ablations.compute_paired_change(values, references)
    assert (change["low"], change["high"]) == pytest.approx(stats.ttest_rel(values, references).confidence_interval())
    assert ablations.compute_paired_change([1.0], [2.0]) is None


def test_explain_sample_with_choices_reports_log_odds_change(model):
    rebuilt = build_sample([*TEXTS[:4]], [(0, 1), (1, 2), (2, 3)], choices=("a.", "b."))
    before, after = (compute_choice_probabilities(losses) for (losses,) in model.score_choices([PATH, rebuilt]))
    explained = influence.explain_sample(model, PATH, ScoringConfig())
    nodes, best_index = {node["id"]: node for node in explained["nodes"]}, int(np.argmax(before))
    assert (explained["answer"], explained["probability"]) == (
        "ab"[best_index],
        pytest.approx(before[best_index], abs=1e-5),
    )
    assert nodes["n4"]["probability_without"] == pytest.approx(after[best_index], abs=1e-5)
    assert nodes["n4"]["effect"] == pytest.approx(logit(before[best_index]) - logit(after[best_index]), abs=1e-4)
    assert abs(nodes["n4"]["effect"]) > 1e-4
    assert [(nodes[name]["effect"], nodes[name]["is_read"]) for name in ("n0", "n3")] == [(None, True), (None, False)]


def test_explain_sample_with_open_answer_reports_likelihood_change(model):
    sample, rebuilt = build_sample(TEXTS[:2], [(0, 1)]), build_sample(TEXTS[:1], [])
    explained = influence.explain_sample(model, sample, ScoringConfig(max_new_tokens=3))
    assert [[explained["answer"]]] == model.generate([sample], 3)
    said = [replace(s, targets=[replace(s.targets[0], answer=explained["answer"])]) for s in (sample, rebuilt)]
    before, after = (loss.token_nll.sum() for (loss,) in model.token_losses(said))
    assert explained["nodes"][1]["effect"] == pytest.approx(after - before, abs=1e-4)


def test_layer_memories_follow_node_order(model):
    memories = layers.collect_layer_memories(model, PATH, [4, 0, 2, 1, 3])
    states, _ = model.compressor.compute_states(
        model.sample_tokenizer.encode_truncated([TEXTS[node] for node in (4, 0, 2, 1, 3)]), []
    )
    assert [memory.shape for memory in memories] == [(5, 3, 32)] * 4
    assert torch.allclose(memories[0], torch.stack([memory for memory, _ in states]))
    assert not any(layer._forward_hooks for layer in model.graph_layers)


def test_similarities_of_pair_equal_cosine(model):
    pair = build_sample(TEXTS[:2], [(0, 1)])
    for row, memory in zip(
        layers.compute_similarities(model, [pair]), layers.collect_layer_memories(model, pair, [0, 1]), strict=True
    ):
        assert row["raw"] == {"linked": pytest.approx(torch.cosine_similarity(*memory, dim=-1).mean().item(), abs=1e-5)}
        assert row["centred"] == {"linked": pytest.approx(-1, abs=1e-3)}
    opened = pytest.approx(math.tanh(0.5))
    assert layers.get_gates(model)[2] == {"layer": 3, "attention": opened, "feed_forward": opened}


def test_compression_losses_match_token_losses(model):
    texts = ["The quick brown fox", "A lazy dog sleeps here"]
    rows = compression.compute_losses_by_length(model, [*texts, texts[0], " "], seed=0)
    assert [(row["tokens"], row["texts"]) for row in rows] == [(4, 2), (9, 2), (19, 2)]
    cut = [text[:9] for text in texts]

    def loss(reader, seen, context=""):
        samples = [
            Sample([node], [], [Target(0, "", text, "autoencoding", context=context.format(text))])
            for node, text in zip(seen, cut, strict=True)
        ]
        return pytest.approx(np.mean([loss.token_nll[:9] for (loss,) in reader.token_losses(samples)]), abs=1e-5)

    assert rows[1]["own_memory"] == loss(model, cut)
    assert rows[1]["other_memory"] == loss(model, cut[::-1])
    assert rows[1]["backbone_without_text"] == loss(model.get_plain_backbone(), cut)
    assert rows[1]["backbone_with_text"] == loss(model.get_plain_backbone(), cut, "{}\n")
    assert compression.compute_losses_by_length(model, texts[:1], seed=0) == []


def test_compression_losses_of_hierarchy_depend_on_text():
    losses = compression.compute_text_losses(build_tiny_model(encoder="hierarchy"), ["one text", "another"])
    assert abs(losses["own_memory"] - losses["other_memory"]) > 1e-4


def test_open_questions_with_about_searches_all_splits():
    graph = open_graph("generated:citations")
    ids = [graph.node_ids(graph.get_split_nodes(split))[-1] for split in ("train", "test")]
    requested_samples = open_questions(build_recipe(limit=1), ids).requested_samples
    assert [(variants.get_subject_ids(s), split) for s, split in requested_samples] == [
        ([ids[0]], "train"),
        ([ids[1]], "test"),
    ]
    ((sample, _),) = open_questions(EvalRecipe([EvalSource("generated:chat", limit=1)]), ["chat-7"]).requested_samples
    assert sample.name == "chat-7"
    nodes = [
        {"id": name, "text": name, "label": label, "split": "test"} for name, label in zip("abc", "xy ", strict=True)
    ]
    graph = Graph.from_records([*nodes[:2], nodes[2] | {"label": None}], [{"source": "a", "target": "c"}])
    with pytest.raises(GofaError, match="no question that starts at 'c'"):
        open_questions(EvalRecipe([EvalSource(graph)]), ["c"])
