"""The retriever in a model: asking, training, evaluating and inspecting."""

import json
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from gofa import Gofa, GofaConfig, Graph
from gofa.checkpoints.format import WEIGHTS_FILE, read_tensors, write_tensors
from gofa.cli.main import app
from gofa.data.graph_sample import remove_neighbors
from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.evaluation.open_answers import mark_nodes, mark_text
from gofa.ingestion.readers.chats import Conversation
from gofa.retrieval.result import NOT_IN_GRAPH, Candidate
from gofa.retrieval.retriever import Retriever
from gofa.tasks.mixture import Mixture
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe, RetrieverSettings
from tests.retrieval.office import build_graph, build_office_graph

TWO_HOPS = "Where is the company that Carla Diaz works at based?"
PATH = "Carla Diaz works at Helix Bio. Helix Bio is based in Oslo."
TINY = {"backbone": "random:tiny", "num_graph_layers": 1, "max_length": 32}


@pytest.fixture(scope="module")
def model():
    return Gofa.create(GofaConfig(**TINY))


def run_cli(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_ask_node_answer_has_ids_texts_and_evidence(model):
    one, two, none = model.ask(
        build_office_graph(), [TWO_HOPS, "Who works at Nimbus Labs?", "What is Bob Okafor's birthplace?"]
    )
    assert (one, one.ids, one.evidence[0]) == ("Oslo", ["e:Oslo"], PATH)
    assert one.nodes[:3] == ["e:Carla Diaz", "e:Helix Bio", "e:Oslo"]
    assert (two, two.ids) == ("Alice Chen; Bob Okafor", ["e:Alice Chen", "e:Bob Okafor"])
    assert (none, none.ids) == (NOT_IN_GRAPH, [])


def test_ask_with_choices_follows_path(model, monkeypatch):
    monkeypatch.setattr(model, "choice_scorer", None)
    monkeypatch.setattr(
        "gofa.inference.choice_ranking._compute_log_probabilities", lambda losses, _: torch.zeros(len(losses)).numpy()
    )
    answer = model.ask(build_office_graph(), TWO_HOPS, choices=["Lisbon", "Rome", "Oslo"])
    assert (answer, answer.ids) == ("Oslo", ["e:Oslo"])


def test_ask_decoded_name_resolves_to_node(model, monkeypatch):
    monkeypatch.setattr(model, "generate", lambda samples, _: [["nimbus labs."]] * len(samples))
    answer = model.ask(build_office_graph(), "Why is Alice Chen famous?")
    assert (answer, answer.ids) == ("Nimbus Labs", ["e:Nimbus Labs"])
    assert "Alice Chen works at Nimbus Labs." in answer.evidence


def test_ask_without_sentence_encoder_has_no_evidence():
    answer = Gofa.create(GofaConfig(**TINY, sentence_encoder=None)).ask(
        build_office_graph(), TWO_HOPS, max_new_tokens=2
    )
    assert (answer.evidence, answer.ids, len(answer.nodes)) == ([], [], build_office_graph().num_nodes)


def test_cli_ask_plain_chat_model_uses_shipped_retriever(tmp_path):
    build_office_graph().save(tmp_path / "office")
    result = run_cli("ask", "random:tiny", tmp_path / "office", TWO_HOPS)
    assert result.stdout == "Oslo\n"
    assert f"Evidence: {PATH}\n" in result.stderr
    plain = Gofa.from_pretrained("random:tiny")
    assert plain.active_decoder is plain.get_plain_backbone()


def test_ask_graph_collection_answers_per_part(model):
    cities = {"a": "Oslo", "b": "Lima"}
    nodes = [{"id": f"{part}/{text}", "text": text, "part": part} for part in cities for text in ("Acme", cities[part])]
    edges = [{"source": f"{part}/Acme", "target": f"{part}/{cities[part]}", "text": "based in"} for part in cities]
    graph = Graph.from_records(nodes, edges, directed=True)
    assert [model.ask(graph, "Where is Acme based?", part=part).ids for part in cities] == [["a/Oslo"], ["b/Lima"]]


def test_checkpoint_round_trip_keeps_retriever_weights(model, tmp_path):
    model.save_pretrained(tmp_path)
    weights = {name: weight.clone() for name, weight in read_tensors(tmp_path / WEIGHTS_FILE).items()}
    write_tensors(weights | {"retriever.cover": weights["retriever.cover"] + 1}, tmp_path / WEIGHTS_FILE)
    changed = Gofa.from_pretrained(tmp_path)
    assert torch.equal(changed.retriever.scorer.cover, model.retriever.scorer.cover + 1)
    assert changed.fingerprint != model.fingerprint
    write_tensors({name: weights[name] for name in weights if name != "retriever.cover"}, tmp_path / WEIGHTS_FILE)
    with pytest.raises(GofaError, match=r"lacks the weight retriever\.cover"):
        Gofa.from_pretrained(tmp_path)


@pytest.fixture(scope="module")
def slang(tmp_path_factory):
    """Questions in which "zorp" means the mentor and "quux" the coach, and a model that is tuned on some."""
    directory = tmp_path_factory.mktemp("slang")
    ends = {"mentor": lambda n: (n + 1) % 30, "coach": lambda n: (n + 7) % 30}
    facts = [(f"person{n}", text, f"person{end(n)}") for n in range(30) for text, end in ends.items()]
    build_graph(facts).save(directory / "graph")
    rows = [
        {"question": f"Who is the {word} of person{n}?", "answer": f"person{end(n)}", "split": split}
        for word, end in zip(("zorp", "quux"), ends.values(), strict=True)
        for n, split in enumerate(["train"] * 20 + ["val"] * 2 + ["test"] * 8)
    ]
    (directory / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    recipe = Recipe(
        data=[Source(str(directory / "graph"), questions=str(directory / "questions.jsonl"))], model=TINY, max_steps=1,
        retriever=RetrieverSettings(max_steps=20), samples_per_step=2, num_workers=0, output_dir=str(directory / "run"),
    )  # fmt: skip
    Trainer(recipe, "finetune").run()
    return directory, recipe


def evaluate_systems(directory, model, baselines):
    data = [directory / "graph", "--questions", directory / "questions.jsonl", "--max-new-tokens", 2]
    report = run_cli("eval", model, *data, "--baselines", baselines, "--out", directory / baselines, "--json").stdout
    return {row["system"]: row for row in json.loads(report)["results"]}


@pytest.mark.slow
def test_finetune_from_answers_trains_retriever(slang):
    directory, _ = slang
    assert evaluate_systems(directory, "random:tiny", "none")["gofa"]["hits_at_1"] <= 0.5
    rows = evaluate_systems(directory, directory / "run", "retriever,no-evidence")
    assert {name: (row["hits_at_1"], row["f1"]) for name, row in rows.items()} == {
        "gofa": (1, 1),
        "retriever": (1, 1),
        "no-evidence": (0, 0),
    }


@pytest.mark.slow
def test_init_from_copies_retriever_and_record(slang, tmp_path):
    directory, recipe = slang
    settings = RetrieverSettings(init_from=recipe.output_dir)
    data = [Source("generated:citations", "completion")]
    other = replace(recipe, data=data, retriever=settings, max_steps=0, validation_samples=0, output_dir=str(tmp_path))
    Trainer(other, "pretrain").run()
    initialized, source_model = Gofa.from_pretrained(tmp_path), Gofa.from_pretrained(directory / "run")
    assert initialized.retriever.fingerprint == source_model.retriever.fingerprint
    assert initialized.record[0] == source_model.record[0]
    with pytest.raises(GofaError, match="settings under retriever have no effect"):
        Trainer(replace(other, retriever=RetrieverSettings(max_steps=5), output_dir=str(tmp_path / "b")), "pretrain")


@pytest.mark.slow
def test_inspect_report_shows_evidence(slang):
    directory, _ = slang
    data = [directory / "graph", "--questions", directory / "questions.jsonl", "--limit", 2]
    run_cli("inspect", directory / "run", *data, "--out", directory / "report.html")
    page = (directory / "report.html").read_text()
    assert "<dt>Evidence</dt>" in page
    assert "The mentor of person" in page or "The coach of person" in page


def test_path_questions_held_out_edge_is_hidden(model):
    graph = build_office_graph(held_out=[("Helix Bio", "based in", "Oslo")])
    mixture = Mixture([Source(graph, "path_questions", split="all")]).with_retriever(model.retriever)
    targets = [mixture.get_sample(index).targets[0] for index in range(40)]
    assert sum(mark_nodes(target.candidates[0], target.answers)[0] for target in targets if target.candidates) >= 28
    assert "Oslo" not in str(targets)


def test_completion_evidence_excludes_hidden_words():
    mixture = Mixture([Source("generated:citations", {"completion": 3}, evidence=True)])
    for sample in map(mixture.get_sample, range(10)):
        shown = " ".join(" ".join(sample.nodes).split())
        assert any(target.evidence for target in sample.targets)
        assert all(line.removesuffix(" …") in shown for target in sample.targets for line in target.evidence)
    assert not Mixture([Source("generated:citations", "completion")]).get_sample(0).targets[0].evidence


def test_remove_neighbors_keeps_only_subject_evidence():
    nodes = [{"id": text, "text": f"All about {text}", "label": text, "split": "train"} for text in ("cats", "dogs")]
    graph = Graph.from_records(nodes, [{"source": "cats", "target": "dogs"}])
    sample = Mixture([Source(graph, "node", evidence=True)]).get_sample(0)
    (target,) = sample.targets
    assert target.evidence == (f"All about {target.label}", "All about " + ({"cats", "dogs"} - {target.label}).pop())
    assert remove_neighbors(sample).targets[0].evidence == target.evidence[:1]


def test_chat_evidence_has_last_turns(model):
    turns = [{"role": ("user", "assistant")[turn % 2], "content": f"turn {turn}"} for turn in range(4)]
    source = Source(Graph.from_conversations([Conversation("c", turns)]), "chat", split="all")
    (target,) = Mixture([source]).with_retriever(model.retriever).get_sample(0).targets
    assert target.evidence == ("The assistant said: turn 1", "Before that, the user said: turn 0")


@pytest.mark.parametrize(
    ("text", "marks"),
    [("New_York.", (True, 2 / 3)), ("Rome; new york", (False, 0.5)), ("-5; New York", (True, 1)), ("5", (False, 0))],
)
def test_mark_text_scores_first_answer_and_f1(text, marks):
    is_hit, f1 = mark_text(text, ["New York", "-5"])
    assert (is_hit, f1) == (marks[0], pytest.approx(marks[1]))


def test_mark_nodes_matches_id_name_or_text():
    paris = Candidate(("Q90",), ("Paris, a city",), 1.0)
    assert [mark_nodes(paris, [answer])[0] for answer in ("Q90", "paris", "Paris, a city", "a city")] == [1, 1, 1, 0]
    assert mark_nodes(Candidate((), (), 1.0), ["Not in the graph."]) == (True, 1)


def test_checkpoint_round_trip_keeps_retriever_config(model, tmp_path):
    retriever = Retriever.shipped(model.retriever.encoder.name)
    retriever.config = replace(retriever.config, answer_threshold=0.93)
    replace(model.to_checkpoint(), retriever=retriever).write(tmp_path)
    assert Gofa.from_pretrained(tmp_path).retriever.config == retriever.config != model.retriever.config


def test_checkpoint_without_retriever_copy_loads_shipped_retriever(model, tmp_path):
    replace(model.to_checkpoint(), retriever=None).write(tmp_path)
    assert [name for name in read_tensors(tmp_path / WEIGHTS_FILE) if name.startswith("retriever.")] == []
    assert Gofa.from_pretrained(tmp_path).retriever.fingerprint == model.retriever.fingerprint


def test_ask_existing_edge_with_low_score_is_not_reported_absent(model):
    triples = [("Lola", "directed by", "Jacques Demy"), ("Jacques Demy", "born in", "Nantes")]
    triples += [("Jacques Demy", "married to", "Anouk Aimee"), ("Anouk Aimee", "born in", "Paris")]
    nodes = [{"id": name, "text": name} for name in dict.fromkeys(name for triple in triples for name in triple[::2])]
    edges = [dict(zip(("source", "text", "target"), triple, strict=True)) for triple in triples]
    answer = model.ask(Graph.from_records(nodes, edges, directed=True), "Who is Jacques Demy married to?")
    assert (answer.status, answer.ids) in [("answered", ["Anouk Aimee"]), ("unsupported", [])]
