from dataclasses import replace

import torch

from gofa import Sample, Target
from gofa.data.formats import FROM_PROMPT, NODE_PREFIX, TO_PROMPT
from gofa.model.batching.plans import Batch
from tests.tiny import build_tiny_model

TAGS = [f"[NODEID.{letter}]" for letter in "ABCD"]
QUESTION = f"From {TAGS[2]} to {TAGS[0]}?"
LINKS = [(a, b, "x") for pair in ((0, 1), (1, 2), (2, 3)) for a, b in (pair, pair[::-1])]
PROMPT_EDGES = [edge for node in (0, 2) for edge in ((node, 4, TO_PROMPT), (4, node, FROM_PROMPT))]
CHAIN = Sample([*map(NODE_PREFIX.format, TAGS), QUESTION], LINKS + PROMPT_EDGES, [Target(4, QUESTION, "2")])


def test_subject_marks_follow_question_order():
    model = build_tiny_model(mark_subjects=True)
    plan = Batch.from_samples([model.tokenize(CHAIN)] * 2).graph
    texts = model.sample_tokenizer.encode_truncated(CHAIN.nodes[:4])
    marked = [(texts.index(plan.nodes[node]), mark) for node, mark in zip(*plan.marks.nonzero(), strict=True)]
    assert sorted(marked) == [(0, 1), (0, 1), (2, 0), (2, 0)]


def test_subject_marks_have_gradients_and_no_effect_when_zero():
    plain, marking = build_tiny_model(), build_tiny_model(mark_subjects=True)
    with torch.no_grad():
        for name, weight in plain.get_gofa_parameters().items():
            marking.get_gofa_parameters()[name].copy_(weight)
    marks, loss = marking.graph_layers[0].marks, marking.loss([CHAIN])
    assert abs(loss - plain.loss([CHAIN])) > 1e-4
    assert torch.autograd.grad(loss, marks)[0].abs().amax(1).min() > 0
    marks.data.zero_()
    torch.testing.assert_close(marking.loss([CHAIN]), plain.loss([CHAIN]))


def test_loss_with_blocked_messages_depends_on_prompt_node_only():
    model, blocked = build_tiny_model(mark_subjects=True), replace(CHAIN, blocks_messages=True)
    other = replace(blocked, nodes=[f"{text} Else." for text in CHAIN.nodes[:4]] + [QUESTION], edges=PROMPT_EDGES)
    torch.testing.assert_close(model.loss([other]), model.loss([blocked]))
    assert model.tokenize(blocked).targets == model.tokenize(CHAIN).targets
