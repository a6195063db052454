"""What the decoder reads, and what of it is shared."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gofa import Sample, Target
from gofa.data.formats import FROM_PROMPT, OPTIONS, TO_PROMPT
from gofa.kernels import attention
from gofa.model.batching.plans import Batch
from tests.oracle import Oracle
from tests.tiny import CITIES, build_tiny_model, compute_gradients


@pytest.fixture(scope="module", params=[None, 20], ids="window {}".format)
def model(request):
    return build_tiny_model("mistral", {"sliding_window": request.param}, max_length=64, evidence_tokens=12)


def decode_text(model, tokens):
    return model.backbone.tokenizer.decode([token for token in tokens if token > 1])


def build_pair_sample(first, second, **options):
    question = f"Does [NODEID.{first}] cite [NODEID.{second}]?"
    nodes = [f"This is node [NODEID.{tag}].A paper" for tag in (second, first)]
    edges = [edge for node in (0, 1) for edge in ((node, 2, TO_PROMPT), (2, node, FROM_PROMPT))]
    return Sample([*nodes, question], edges, [Target(2, question, "No.", **options)])


def test_questions_about_different_nodes_share_opening_and_prompt_node(model):
    one, other = (model.tokenize(build_pair_sample(*tags)) for tags in ("AB", "CD"))
    assert (one.nodes[0], one.targets[0].opening) == (other.nodes[0], other.targets[0].opening)
    assert decode_text(model, one.targets[0].opening) == "Question:Does #1 cite #2?"
    assert decode_text(model, one.targets[0].context) == "[#A] [#B]\nAnswer:"
    roles = {
        decode_text(model, one.nodes[s])[15]: decode_text(model, one.edge_texts[t])
        for s, end, t in one.edges
        if end == 0
    }
    assert ("first" in roles["A"], "second" in roles["B"]) == (True, True)
    assert decode_text(model, Batch.from_samples([one, other]).decoder.tokens).count("cite") == 1


@given(st.lists(st.sampled_from(["[NODEID.", "[#", "AB", "]", "1", "["]), max_size=8).map("".join))
def test_tokenizer_round_trip_preserves_id_spellings(model, text):
    assert model.decode_tokens(model.sample_tokenizer.encode_texts([text])[0]) == text


def test_tokenize_choices_without_ids_omits_id_key(model):
    (target,) = model.tokenize(build_pair_sample(*"AB", choices=("No.", "Yes."))).targets
    assert decode_text(model, target.context) == "\nAnswer:"


def test_tokenize_question_last_preserves_ids():
    model, sample = build_tiny_model(question_first=False), build_pair_sample(*"AB")
    (target,) = model.tokenize(sample).targets
    assert decode_text(model, target.context) == "Does [NODEID.A] cite [NODEID.B]?\nAnswer:"
    torch.testing.assert_close(model.loss([sample]), Oracle(model).token_losses(sample).mean())


@pytest.mark.parametrize(("lines", "read"), [(("one", "three", "four", "a"), "one\nthree\n"), (("x" * 20,), "x" * 12)])
def test_evidence_over_budget_is_truncated_by_line(model, lines, read):
    sample = Sample(["own"], [], [Target(0, "Why?", evidence=lines), Target(0, "", "more", evidence=lines)])
    assert [decode_text(model, target.context) for target in model.tokenize(sample).targets] == [
        f"{read}\nAnswer:",
        f"{read}own",
    ]


def test_long_answer_is_scored_in_full_and_truncations_are_counted(model):
    long = "word " * 200
    sample = Sample([long, "short"], [(1, 0, long)], [Target(0, "Why?", long), Target(0, "", long)])
    answer, completion = model.token_losses([sample])[0]
    assert (len(answer.token_nll), answer.has_eos, len(completion.token_nll), completion.has_eos) == (
        1001,
        True,
        64,
        False,
    )
    assert model.tokenize(sample).num_cut_texts == 3


words = st.text("ab", max_size=6)


@given(st.lists(st.tuples(words, st.lists(words, min_size=1, max_size=5)), min_size=1, max_size=4), st.integers(1, 30))
def test_prefix_tree_scores_equal_oracle(model, questions, block):
    samples = [Sample(["x"], [], [Target(0, question, choices=tuple(choices))]) for question, choices in questions]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "CPU_SIZES", replace(attention.CPU_SIZES, tree_queries=block))
        actual = [loss.token_nll for (losses,) in model.score_choices(samples) for loss in losses]
    alone = Sample(["x"], [], [Target(0, question, choice) for question, choices in questions for choice in choices])
    np.testing.assert_allclose(np.concatenate(actual), Oracle(model).token_losses(alone).detach(), atol=1e-4)


def test_attention_with_uncached_masks_has_equal_gradients(model, monkeypatch):
    expected = compute_gradients(model, model.loss([CITIES]))
    monkeypatch.setattr(attention, "MAX_CACHED_MASK_SCORES", 0)
    torch.testing.assert_close(compute_gradients(model, model.loss([CITIES])), expected)


def test_decoder_plan_with_many_choices_grows_linearly(model):
    def num_rows(count):
        labels = [f"class {number:04d}" for number in range(count)]
        target = Target(0, "Which?" + OPTIONS.format("; ".join(labels)), choices=tuple(f"{label}." for label in labels))
        return len(Batch.from_samples([model.tokenize(Sample(["x"], [], [target]), "choices")]).decoder.tokens)

    assert num_rows(1000) - num_rows(500) == 500 * 2 + 50 + 5


def test_prefix_cache_after_adapter_change_is_invalidated():
    model, sample = build_tiny_model(), Sample(["x"], [], [Target(0, "Why is that?", "So.")])
    for _ in range(3):
        model.token_losses([sample])
    assert (model.prefix_cache.cache.num_misses, model.prefix_cache.cache.num_hits) == (1, 2)
    model.get_gofa_parameters()["decoder_lora.0.self_attn.v_proj.B"].data.mul_(3)
    expected = Oracle(model).token_losses(sample).detach()
    np.testing.assert_allclose(model.token_losses([sample])[0][0].token_nll, expected, atol=1e-4)


def test_model_called_from_threads_matches_serial_results():
    model = build_tiny_model()
    samples = [replace(CITIES, targets=[Target(number % 5, "Why" * number, "So.")]) for number in range(12)]

    def work(sample):
        reader = model if len(sample.targets[0].prompt) % 2 else model.get_plain_backbone()
        return reader.generate_tokens([sample], 6), round(model.loss([sample]).item(), 3)

    expected = [*map(work, samples)]
    model.cache.clear()
    with ThreadPoolExecutor(4) as threads:
        assert [*threads.map(work, samples)] == expected


PEAK = """
import resource, gofa
from gofa import Sample, Target
labels = [f"class number {number}" for number in range(1000)]
model = gofa.Gofa.create(gofa.GofaConfig("random:tiny", question_first=False), device="cpu", dtype="float32")
before = resource.getrusage(0).ru_maxrss
model.score_choices([Sample(["a"], [], [Target(0, "; ".join(labels), choices=tuple(labels))])])
model.token_losses([Sample(["a"], [], [Target(0, "a" * 12_000, "b")])])
print((resource.getrusage(0).ru_maxrss - before) / 2**20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of ru_maxrss differs")
@pytest.mark.slow
def test_scoring_many_choices_and_long_question_has_bounded_memory():
    gib = float(subprocess.run([sys.executable, "-c", PEAK], capture_output=True, check=True).stdout)
    assert gib < 0.4


def test_direct_readout_with_evidence_and_several_subjects_is_zero():
    model, edges = build_tiny_model(), [(0, 2, TO_PROMPT), (1, 2, TO_PROMPT)]
    targets = [Target(node, "Where?", "Here.", evidence=lines) for node in (0, 2) for lines in ((), ("It is here.",))]
    readout = model.build_decoder_input(
        Batch.from_samples([model.tokenize(Sample(["a", "b", "Where?"], edges, targets))])
    ).readout
    assert readout.any(1).tolist() == [True, True, True, False]
