"""The packed hierarchical encoder against a plain recursive one."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from gofa import Gofa, GofaConfig, GofaError, Sample, Target
from gofa.data.formats import FROM_PROMPT, TO_PROMPT
from gofa.model.batching.trees import sample_tree
from tests.oracle import Oracle
from tests.tiny import build_tiny_model, compute_gradients, perturb_weights, samples

MODELS = {
    read_all: build_tiny_model(encoder="hierarchy", fan_outs=[3, 2, 2], read_all_summaries=read_all)
    for read_all in (False, True)
}


def compute_recursive_losses(model, sample):
    oracle, limit = Oracle(model), model.config.max_length
    names_edges = len({text for _, _, text in sample.edges}) > 1
    losses = []
    for target in sample.targets:
        tree, summaries = sample_tree(sample, target, model.config.fan_outs), {}
        memories = []

        def summarize(node, tree=tree, summaries=summaries, memories=memories):
            lower = [summarize(child) for child, _ in tree[node] if child in tree]
            texts = [(f"{edge}: " if names_edges and edge else "") + sample.nodes[child] for child, edge in tree[node]]
            tokens = [
                token for text in texts for token in oracle.encode_text(text)[:limit] + oracle.encode_text("\n\n")
            ]
            memory = oracle.compress(torch.cat((oracle.embed_tokens([0]), *lower, oracle.embed_tokens(tokens))))
            memories.append(memory)
            summaries[node] = oracle.map_to_decoder_input(memory, [-1] * sum(map(len, lower)) + tokens)
            return summaries[node]

        root_summary, text, answer = summarize(target.node), sample.nodes[target.node], target.answer
        read = [summaries[node] for node in reversed(tree)] if model.config.read_all_summaries else [root_summary]
        if target.prompt:
            subject_tokens = (
                [] if text == target.prompt else oracle.encode_text(text)[:limit] + oracle.encode_text("\n\n")
            )
            context = oracle.embed_question(torch.cat(read), target.prompt, subject_tokens)
        else:
            context = oracle.embed_completion(
                torch.cat((*read, oracle.embed_tokens(oracle.encode_text(text)[-limit:])))
            )
            answer = " " + answer.removeprefix(" ") if text[-1:].strip() else answer
        labels = oracle.encode_labels(target.prompt, answer)
        with oracle.use_decoder([oracle.compute_readout(memories[-1])]) as language_model:
            logits = language_model(inputs_embeds=torch.cat((context, oracle.embed_tokens(labels[:-1])))[None]).logits[
                0
            ]
        losses.append(cross_entropy(logits[-len(labels) :], torch.tensor(labels), reduction="none"))
    return torch.cat(losses)


@given(st.lists(samples(), min_size=1, max_size=2), st.booleans())
@pytest.mark.slow
def test_hierarchy_loss_and_gradients_equal_recursive_reference(batch, read_all):
    model = MODELS[read_all]
    model.set_trainable({"decoder", "compressor"})
    actual, expected = (
        model.loss(batch),
        torch.cat([compute_recursive_losses(model, sample) for sample in batch]).mean(),
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        compute_gradients(model, actual), compute_gradients(model, expected), atol=1e-4, rtol=1e-3
    )


@given(samples(), st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_sample_tree_respects_edges_and_fan_outs_without_repeats(sample, fan_outs):
    root = sample.targets[0].node
    depths = {root: 0}
    for parent, children in sample_tree(sample, sample.targets[0], fan_outs).items():
        free = {source for source, end, _ in sample.edges if end == parent} - set(depths)
        assert {child for child, _ in children} <= free
        assert len(children) == min(len(free), fan_outs[depths[parent]])
        depths |= {child: depths[parent] + 1 for child, _ in children}


def test_sample_tree_with_two_subjects_roots_at_prompt_node():
    edges = [(2, 0, "cites"), (0, 3, TO_PROMPT), (1, 3, TO_PROMPT), (3, 0, FROM_PROMPT), (3, 1, FROM_PROMPT)]
    sample = Sample(["a", "b", "c", "Linked?"], edges, [Target(3, "Linked?")])
    assert sample_tree(sample, sample.targets[0], [2]) == {3: [(0, ""), (1, "")], 0: [(2, "cites")]}


def test_hierarchy_round_trips_and_rejects_oversized_level(tmp_path):
    config = GofaConfig("random:tiny", encoder="hierarchy", fan_outs=[400])
    model = perturb_weights(Gofa.create(config, dtype="float32"))
    model.save_pretrained(tmp_path)
    sample = Sample(["a", "b"], [(1, 0, "")], [Target(0, "?", "c")])
    loaded = Gofa.from_pretrained(tmp_path, dtype="float32")
    np.testing.assert_array_equal(loaded.memory([sample])[0][0], model.memory([sample])[0][0])
    star = Sample(["x" * 200] * 400, [(node, 0, "") for node in range(400)], sample.targets)
    with pytest.raises(GofaError, match="399 neighbours take"):
        model.token_losses([star])
