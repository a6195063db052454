from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gofa import Gofa, GofaConfig, Sample, Target
from gofa.data import formats
from gofa.model.copying.alignment import Alignment, CopyMode, align_answer
from gofa.model.copying.plan import CopyLabels, CopyPlan
from gofa.model.copying.selection import HeadSelection, format_selections
from tests import tiny
from tests.copy_oracle import compute_copy_distribution
from tests.oracle import Oracle

TAGS = ["[NODEID.A]", "[NODEID.BA]", "[NODEID.C]", "[NODEID.D]"]
TEXTS = ["Lyon", "The Rhone", "France", "Geneva"]
LINKS = [(0, 1), (0, 2), (1, 3), (2, 3)]


def build_sample(*questions):
    """A square graph, with a prompt node for each `(question, answer, subjects)`."""
    nodes = [formats.NODE_PREFIX.format(tag) + text for tag, text in zip(TAGS, TEXTS, strict=True)]
    edges, targets = [(*pair, "near") for link in LINKS for pair in (link, link[::-1])], []
    for question, answer, subjects in questions:
        edges += [(node, len(nodes), formats.TO_PROMPT) for node in subjects]
        edges += [(len(nodes), node, formats.FROM_PROMPT) for node in subjects]
        targets.append(Target(len(nodes), question, answer))
        nodes.append(question)
    return Sample(nodes, edges, targets)


def get_graphs(model, *samples):
    return [graph for sample in samples for _, graph in model.sample_tokenizer.tokenize_for_copy_loss(sample)]


def build_copying_model(mode=CopyMode.TEXT, **settings):
    """A tiny model whose first head always copies in `mode`, and whose second copies nothing."""
    model = tiny.build_tiny_model(num_copy_heads=2, copy_tokens=60, **settings)
    for index in (mode, len(CopyMode)):
        model.copy_attention.mode_output.bias.data[int(index)].fill_(50)
    return model


@pytest.fixture(scope="module")
def model():
    return build_copying_model()


@given(samples=st.lists(tiny.samples(), min_size=1, max_size=2))
def test_copy_attention_batched_matches_oracle(model, samples):
    graphs = get_graphs(model, *samples, build_sample((f"Join {TAGS[0]} and {TAGS[3]}", "", [0, 3])))
    with torch.no_grad():
        actual = model.copy_attention(model.backbone.embeddings.weight, CopyPlan.from_graphs(graphs))
        nodes, mode_logits = zip(*(compute_copy_distribution(model, graph) for graph in graphs), strict=True)
    torch.testing.assert_close(actual.nodes, torch.cat(nodes), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(actual.mode_logits, torch.stack(mode_logits), atol=1e-4, rtol=1e-3)


def test_copy_loss_and_gradients_match_oracle():
    model = tiny.build_tiny_model(num_copy_heads=2)
    model.copy_attention.requires_grad_()
    (graph,) = get_graphs(model, build_sample((f"Join {TAGS[0]} and {TAGS[3]}", f"{TAGS[1]}; {TAGS[2]}", [0, 3])))
    distribution = model.copy_attention(model.backbone.embeddings.weight, CopyPlan.from_graphs([graph]))
    (actual,) = distribution.compute_losses(CopyLabels.from_graphs([graph], 2))
    nodes, mode_logits = compute_copy_distribution(model, graph)
    modes = mode_logits.log_softmax(1)
    listed_nodes = [graph.nodes.index(1), graph.nodes.index(2)]
    expected = -nodes[listed_nodes, 0].log().mean() - modes[0, CopyMode.ID] - modes[1, CopyMode.NOTHING]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [tiny.compute_gradients(model, loss) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_decoder_reads_copied_text_after_memory(model):
    sample = Sample(["Lyon", "The Rhone"], [(1, 0, "flows through")], [Target(0, "Which river?", "Rhone")])
    oracle = Oracle(model)
    embed_question = oracle.embed_question
    oracle.embed_question = lambda slots, prompt: embed_question(slots, prompt, oracle.encode_text("1:\nThe Rhone\n"))
    with torch.no_grad():
        expected = oracle.token_losses(sample)
        assert model.loss([sample]).item() == pytest.approx(expected.mean().item(), abs=1e-4)
    assert model.token_losses([sample])[0][0].token_nll == pytest.approx(expected.numpy(), abs=1e-4)
    assert model.generate_tokens([sample], 4) == [oracle.generate(sample, 4)]
    assert list(model.find_attended_nodes([sample])[0][0]) == [1]


def test_copied_tokens_do_not_depend_on_answer_or_other_targets(model):
    question = (f"Join {TAGS[0]} and {TAGS[3]}", TAGS[1], [0, 3])
    ((expected,),) = model.find_attended_nodes([build_sample(question)])
    sample = build_sample(("Which city?", "Lyon", [0, 1, 2, 3]), (question[0], "Geneva", question[2]))
    assert expected and model.find_attended_nodes([sample])[0][1] == pytest.approx(expected, abs=1e-5)


def test_blocks_copying_selects_nothing_and_blocks_messages_keeps_selection(model):
    sample = build_sample(("Which city?", "", [0, 1]))
    assert model.find_attended_nodes([replace(sample, blocks_copying=True)]) == [[{}]]
    assert model.find_attended_nodes([replace(sample, blocks_messages=True)]) == model.find_attended_nodes([sample])


def test_untrained_copy_attention_selects_nothing():
    model = Gofa.create(GofaConfig("random:tiny", num_copy_heads=2))
    assert model.find_attended_nodes([tiny.CITIES]) == [[{}, {}]]


def test_copy_attention_survives_save_and_load(tmp_path):
    model = tiny.perturb_weights(Gofa.create(GofaConfig("random:tiny", num_copy_heads=2), dtype="float32"))
    model.copy_attention.mode_output.bias.data[CopyMode.TEXT] = 50
    model.save_pretrained(tmp_path / "model")
    expected = model.find_attended_nodes([tiny.CITIES])
    assert all(expected[0])
    assert Gofa.from_pretrained(tmp_path / "model", dtype="float32").find_attended_nodes([tiny.CITIES]) == expected


@pytest.mark.parametrize(
    ("question", "answer", "mode", "spans"),
    [
        (TAGS[0] + TAGS[3], "{0} -> {1} -> {3}; {0} -> {2} -> {3}", CopyMode.ID, [(0, [2]), (0, [3])]),
        (TAGS[0], "{0} -> {1} -> {3}", CopyMode.ID, [(0, [2]), (1, [4])]),
        (TAGS[0] + TAGS[1], "{0} -> {1}", CopyMode.NOTHING, []),
        ("Which?", "the rhone; Geneva.", CopyMode.TEXT, [(0, [2]), (0, [4])]),
        ("Which?", "It lies in the south of France.", CopyMode.TEXT, [(0, [3])]),
        ("Which?", "There is no such thing in the graph.", CopyMode.NOTHING, []),
        ("", "A canal along the upper valley", CopyMode.TEXT, [(0, [2])]),
    ],
)
def test_align_answer_assigns_mentions_to_heads(question, answer, mode, spans):
    assert align_answer(question, answer.format(*TAGS), ["", *TAGS], [question, *TEXTS], 2) == Alignment(mode, spans)


@pytest.mark.parametrize(
    ("mode", "max_tokens", "text", "nodes"),
    [
        (CopyMode.ID, 60, "2: [NODEID.C] [NODEID.BA]\n", [1, 2]),
        (CopyMode.TEXT, 60, "2:\nThe Rhone\nFrance\n", [1, 2]),
        (CopyMode.TEXT, 14, "2:\nThe Rhone\n", [1]),
        (CopyMode.TEXT, 5, "0:\n", []),
    ],
)
def test_format_selections_orders_nodes_within_budget(model, mode, max_tokens, text, nodes):
    (graph,) = get_graphs(model, build_sample(("Which?", "", [0])))
    selection = HeadSelection(mode, {graph.nodes.index(1): 0.6, graph.nodes.index(2): 0.4})
    copied = format_selections(graph, [selection], model.sample_tokenizer.encode_texts, max_tokens)
    assert (model.sample_tokenizer.decode_tokens(copied.tokens), list(copied.nodes)) == (text, nodes)
