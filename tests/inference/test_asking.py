import json
import pickle
import time

import pytest
import torch

from gofa import Gofa, GofaConfig, GofaError, Graph, progress
from gofa.cli.main import main
from gofa.data.source import Source, open_graph
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.tasks.mixture import Mixture
from tests.model.test_copy_attention import build_copying_model

PAPERS = "generated:citations"


@pytest.fixture(scope="module")
def model():
    """Without a retriever, like the published checkpoints. tests/retrieval has the other kind."""
    return Gofa.create(GofaConfig("random:tiny", max_length=64, sentence_encoder=None), dtype="float32", device="cpu")


@pytest.fixture
def decoded_samples(model, monkeypatch):
    """Record the samples passed to `generate`, which answers with the last node's tag."""
    samples = []

    def generate(batch, max_new_tokens):
        samples.extend(batch)
        return [[f"See {sample.tags[-1]}, not [NODEID.ZZZZ]."] for sample in batch]

    monkeypatch.setattr(model, "generate", generate)
    return samples


def test_ask_node_ids_round_trip_through_tags(model, decoded_samples):
    answer = model.ask(PAPERS, "Does paper-1 cite [paper-150]?", about="paper-1", hops=0)
    (sample,) = decoded_samples
    assert sample.targets[0].prompt == "Does {} cite {}?".format(*sample.tags)
    assert f"{answer}" == "See paper-150, not [NODEID.ZZZZ]."
    assert answer.about == answer.nodes == ["paper-1", "paper-150"]
    assert pickle.loads(pickle.dumps(answer)).to_dict() == answer.to_dict()


def test_ask_without_about_reads_small_graph_or_requires_keyword_match(model, decoded_samples):
    answer = model.ask(PAPERS, "What is here?", max_nodes=200)
    assert len(answer.nodes) == len(decoded_samples[0].get_subjects(decoded_samples[0].targets[0])) == 200
    with pytest.raises(GofaError, match=r"no node's text has a keyword of .* max_nodes to 200"):
        model.ask(PAPERS, "What is here?")
    assert model.ask(PAPERS, "What is paper-3?", max_nodes=50).about == ["paper-3"]


def test_ask_with_part_reads_whole_part(model, decoded_samples):
    assert model.ask("generated:chat", "Who?", part="chat-7").nodes == [f"chat-7/{turn}" for turn in range(6)]
    with pytest.raises(GofaError, match="has the id 'chat-x'"):
        model.ask("generated:chat", "Who?", part="chat-x")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "012"), ({"num_graph_layers": 2}, "01"), ({"encoder": "hierarchy", "fan_outs": [2, 2, 2]}, "0123")],
)
def test_answer_nodes_equal_receptive_field(settings, expected):
    model = Gofa.create(
        GofaConfig(backbone="random:tiny", sentence_encoder=None, **settings), dtype="float32", device="cpu"
    )
    edges = [{"source": source, "target": target} for source, target in ("10", "21", "32", "43", "05")]

    def ask_edited_graph(changed=None):
        nodes = [{"id": name, "text": "edited" if name == changed else "plain"} for name in "012345"]
        graph = Graph.from_records(nodes, edges, directed=True, inverse=False)
        return model.ask(graph, "Which?", "0", ["x", "y"], hops=5, nodes_per_hop=9)

    baseline_answer = ask_edited_graph()
    assert baseline_answer.nodes == [*expected]
    assert [
        name
        for name in "012345"
        if abs(ask_edited_graph(name).probabilities["x"] - baseline_answer.probabilities["x"]) > 0
    ] == [*expected]


def test_ask_and_evaluate_slow_batches_log_progress(model, caplog, monkeypatch, tmp_path):
    def score_after_progress_is_logged(samples):
        deadline = time.monotonic() + 20
        while expected not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
        return score(samples)

    score = model.score_choices
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(model, "score_choices", score_after_progress_is_logged)
    caplog.set_level("INFO", "gofa")
    expected = "Answering: 0% 0/2"
    model.ask(PAPERS, ["Which?"] * 2, "paper-1", ["x", "y"])
    assert expected in caplog.text
    expected = "Scoring: 0% 0/3"
    evaluate(model, EvalRecipe([EvalSource(PAPERS, limit=3)], baselines=[]), tmp_path / "out")
    assert expected in caplog.text


def test_ask_long_question_keeps_its_end(model, decoded_samples):
    question = "Well, " * 50 + "which field?"
    model.ask(PAPERS, question, about=["paper-1"])
    tokenized = model.tokenize(decoded_samples[0], "nothing")
    decode = model.backbone.tokenizer.decode
    assert sum(decode(tokens).endswith("which field?") for tokens in tokenized.nodes) == 1
    assert question in decode(tokenized.targets[0].opening)


def test_ask_batch_equals_single_questions(model):
    questions, about, choices = ["Which field?", "Why?"], [["paper-1"], ["paper-2", "paper-9"]], [["x", "yy"], None]
    answers = model.ask(PAPERS, questions, about, choices, max_new_tokens=4)
    singles = [
        model.ask(PAPERS, *arguments, max_new_tokens=4) for arguments in zip(questions, about, choices, strict=True)
    ]
    assert answers == singles and [answer.nodes for answer in answers] == [answer.nodes for answer in singles]
    assert answers[0].probabilities == pytest.approx(singles[0].probabilities)
    assert answers[0].probabilities[answers[0]] > 0.5 and sum(answers[0].probabilities.values()) == pytest.approx(1)


def test_ask_sample_equals_training_sample(model, decoded_samples, tmp_path):
    (tmp_path / "q.csv").write_text("question,answer,about,split\nWhat is paper-1 on?,Cells,paper-1,train\n")
    trained = Mixture([Source(PAPERS, questions=str(tmp_path / "q.csv"), hops=0)]).get_sample(0)
    model.ask(PAPERS, "What is paper-1 on?", about=["paper-1"], hops=0)
    assert (decoded_samples[0].nodes, decoded_samples[0].edges) == (trained.nodes, trained.edges)


def test_complete_sample_has_no_prompt_node(model, decoded_samples):
    model.complete(PAPERS, "paper-0", keep_words=2, hops=0)
    assert (
        decoded_samples[0].nodes == [f"This is node {decoded_samples[0].tags[0]}.Some further"]
        and decoded_samples[0].targets[0].prompt == ""
    )


def test_ask_without_question_answers_stored_questions(model, decoded_samples, tmp_path):
    edges = [{"source": "0", "target": "1", "relation": {"content": "asks"}}]
    stored = {"node": {"0": "Lyon is", "1": "Which city?"}, "edge": edges, "question": ["1"], "complete": ["0"]}
    (tmp_path / "g.json").write_text(json.dumps(stored))
    assert [answer.question for answer in model.ask(tmp_path / "g.json")] == ["Which city?", ""]
    assert [(s.nodes[t.node], t.prompt) for s in decoded_samples for t in s.targets] == [
        ("Which city?", "Which city?"),
        (f"This is node {decoded_samples[1].tags[0]}.Lyon is", ""),
    ]


def test_embed_depends_on_neighbors_but_not_on_batch(model):
    def build_graph(neighbour):
        return Graph.from_records([{"id": "a"}, {"id": "b", "text": neighbour}], [{"source": "a", "target": "b"}])

    vectors = model.embed(build_graph("rocks"))
    assert vectors.shape == (2, model.backbone.width)
    torch.testing.assert_close(model.embed(build_graph("rocks"), "b", pooled=False).mean(0), vectors[1])
    assert not torch.allclose(model.embed(build_graph("cells"), "a"), vectors[0])
    torch.testing.assert_close(*(model.embed(build_graph(text), "a", hops=0) for text in ("rocks", "cells")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "some text"),
        ([], "no question"),
        (["Why?", ["nobody"]], "no node 'nobody'"),
        (["Why?", ["paper-1"], "yes,no"], "two or more"),
        ([["Why?", "How?"], [["paper-1"]]], "1 lists for 2 questions"),
    ],
)
def test_ask_invalid_arguments_raise(model, arguments, message):
    with pytest.raises(GofaError, match=message):
        model.ask(PAPERS, *arguments)


def test_ask_command_equals_python_call(model, gofa_command, tmp_path):
    model.save_pretrained(tmp_path / "m")
    open_graph(PAPERS).save(tmp_path / "g")
    expected = model.ask(PAPERS, "Which?", ["paper-1", "paper-2"], ["a b", "-1"])
    command = ["ask", tmp_path / "m", tmp_path / "g", "Which?", "--dtype", "float32"]
    assert gofa_command(*command, "--about", "paper-1", "paper-2", "--choices", "a b", "-1") == f"{expected}\n"
    printed = json.loads(
        gofa_command(*command, "--about", "paper-1", "--about=paper-2", "--choices", "a b", "-1", "--json")
    )
    assert printed["probabilities"] == pytest.approx(expected.probabilities) and printed["nodes"] == expected.nodes


def test_ask_without_named_node_reads_keyword_matches(model, decoded_samples):
    answer = model.ask("generated:facts", "Where does Ada Birch live?", max_nodes=12)
    facts, (sample,) = open_graph("generated:facts"), decoded_samples
    assert answer.nodes[0] == "Ada Birch" and len(answer.nodes) == 12 and answer.about == []
    assert (
        {*facts.node_ids(facts.get_neighbors(*facts.node_indices("Ada Birch")))} < {*answer.nodes} == {*sample.node_ids}
    )
    assert len(sample.get_subjects(sample.targets[0])) == 12


def test_retrieval_in_training_and_ask_ignores_answer_and_held_out_links(model, decoded_samples, tmp_path):
    nodes = [{"id": word, "text": word} for word in ("comet", "tail", "ice", "secret", "glacier")]
    links = [("comet", "tail", "train"), ("tail", "ice", "train"), ("comet", "secret", "test")]
    graph = Graph.from_records(nodes, [dict(zip(("source", "target", "split"), link, strict=True)) for link in links])
    (tmp_path / "q.csv").write_text("question,answer,split\nWhat is a comet?,glacier,train\n")
    mixture = Mixture([Source(graph, questions=str(tmp_path / "q.csv"), max_nodes=4)])
    trained = mixture.get_sample(0)
    assert model.ask(graph, "What is a comet?", max_nodes=4).nodes == ["comet", "tail", "ice"]
    assert (decoded_samples[0].nodes, decoded_samples[0].edges) == (trained.nodes, trained.edges)
    assert pickle.loads(pickle.dumps(mixture)).get_sample(0) == trained


@pytest.mark.slow
def test_ask_and_eval_commands_list_retrieved_nodes(model, gofa_command, tmp_path, capsys):
    model.save_pretrained(tmp_path / "m")
    open_graph("generated:facts").save(tmp_path / "g")
    question, paths = "Where does Ada Birch live?", [str(tmp_path / "m"), str(tmp_path / "g")]
    expected = model.ask(tmp_path / "g", question, choices=["Lyon", "Bern"], max_nodes=4)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["ask", *paths, question, "--max-nodes", "4", "--dtype", "float32", "--choices", "Lyon", "Bern"])
    printed = capsys.readouterr()
    assert printed.out == f"{expected}\n"
    assert f"Nodes read ({len(expected.nodes)}): {', '.join(expected.nodes)}\n" in printed.err
    with pytest.raises(SystemExit, match="no node's text has a keyword"):
        gofa_command("ask", *paths, "What is xyzzy?", "--backbone", "none-is-loaded")

    (tmp_path / "q.csv").write_text(f"question,answer,split\n{question},Lyon,test\nWhat is xyzzy?,Bern,test\n")
    options = ["--questions", tmp_path / "q.csv", "--max-nodes", 4, "--max-new-tokens", 2, "--out", tmp_path / "e"]
    report = json.loads(gofa_command("eval", *paths, *options, "--json"))
    assert [(result["samples"], result["skipped"]) for result in report["results"]] == [(2, 0)] * 4
    rows = map(json.loads, (tmp_path / "e" / "predictions.jsonl").read_text().splitlines())
    read = {row["name"]: {*row["about"]} for row in rows if row["system"] == "gofa"}
    assert read == {"question 1": {*expected.nodes[:4]}, "question 2": set()}


def test_ask_plain_chat_model_scores_many_choices_without_listing_them():
    model = Gofa.from_pretrained("random:tiny", dtype="float32", device="cpu")
    model.choice_scorer = model.retriever = None
    choices = [f"class {number}" for number in range(1500)]
    answer = model.ask(PAPERS, "Which?", "paper-1", choices, hops=0, instruction=True)
    assert [*answer.probabilities] == choices and sum(answer.probabilities.values()) == pytest.approx(1)


def test_ask_copying_model_lists_attended_nodes_first(monkeypatch):
    model = build_copying_model()
    monkeypatch.setattr(model, "find_attended_nodes", lambda samples: [[{0: 0.25, 1: 0.75}] for _ in samples])
    graph = Graph.from_records(
        [{"id": "a", "text": "one"}, {"id": "b", "text": "two"}], [{"source": "a", "target": "b"}]
    )
    answer = model.ask(graph, "Which?", "a", method="decoder", max_new_tokens=1)
    assert answer.attention == {"b": 0.75, "a": 0.25} and answer.nodes == ["b", "a"]
