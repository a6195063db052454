"""How the retriever's and the query model's statuses reach Python, the commands, the files and the metrics."""

import csv
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gofa import Gofa, GofaConfig, GofaError, Graph
from gofa.cli.main import main
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.evaluation.table import format_report
from gofa.inference import prediction
from gofa.retrieval.result import Candidate, RetrievalResult, Status
from gofa.retrieval.retriever import Retriever

NAMESAKES = (("a", "Ann"), ("b", "Ann"))
CANDIDATES = {
    "Where?": Candidate(("c",), ("Oslo",), 0.9),
    "How many?": Candidate.from_values(["1200"], 0.8),
    "When?": Candidate.from_refusal(Status.NOT_IN_GRAPH, "no dates", 0.7),
    "Which Ann?": Candidate((), (), 0.6, status=Status.AMBIGUOUS, hint="2 nodes", suggestions=NAMESAKES),
    "Who is oldest?": Candidate.from_refusal(Status.UNSUPPORTED, "no rankings", 0.5),
}
NODES = [{"id": "a", "text": "Ann"}, {"id": "b", "text": "Ann"}, {"id": "c", "text": "Oslo"}]
GRAPH = Graph.from_records(NODES, [{"source": "a", "target": "c"}])


@pytest.fixture(scope="module")
def tiny_model():
    return Gofa.create(GofaConfig("random:tiny", max_length=16), dtype="float32", device="cpu")


@pytest.fixture
def model(tiny_model, monkeypatch):
    """The retriever returns `CANDIDATES`, and the decoder fails if it generates."""
    monkeypatch.setattr(Retriever, "find", lambda _, graph, text, *__: RetrievalResult((0, 2), (), (CANDIDATES[text],)))
    monkeypatch.setattr(tiny_model, "generate", lambda *_: pytest.fail("the decoder answered a factual question"))
    return tiny_model


@pytest.fixture
def query_model(monkeypatch):
    """It answers "Who is oldest?", and its queries for other questions fail."""

    def answer(requests):
        success = {"candidate": Candidate(("a",), ("Ann",), 0.75), "sql": "SELECT 1", "rows": [("Ann",)], "num_rows": 1}
        failure = {"candidate": Candidate.from_refusal(Status.UNSUPPORTED, "failed"), "sql": None}
        return [SimpleNamespace(columns=["name"], **success if "oldest" in r.question else failure) for r in requests]

    scripted = SimpleNamespace(answer=answer, can_answer=lambda request: True, fingerprint="scripted")
    monkeypatch.setattr(prediction, "load_query_model", lambda model, name: scripted if name else None)
    return "scripted"


def test_ask_reports_status_probability_and_threshold(model):
    answers = model.ask(GRAPH, [*CANDIDATES])
    assert answers == ["Oslo", "1200", "not in the graph", "ambiguous: 2 nodes", "unsupported: no rankings"]
    assert [answer.status for answer in answers] == ["answered", "answered", "not_in_graph", "ambiguous", "unsupported"]
    assert [answer.probability for answer in answers] == [0.9, 0.8, 0.7, 0.6, 0.5]
    assert {(a.method, a.threshold, a.query) for a in answers} == {
        ("retriever", model.retriever.config.answer_threshold, None)
    }
    assert answers[3].suggestions == [{"id": "a", "name": "Ann"}, {"id": "b", "name": "Ann"}]


def test_ask_query_model_gets_only_declined_questions(model, query_model):
    answers = model.ask(GRAPH, [*CANDIDATES], query_model=query_model)
    assert [answer.method for answer in answers] == ["retriever"] * 4 + ["query"]
    assert (answers[2].status, answers[4].status, answers[4], answers[4].ids) == (
        "not_in_graph",
        "answered",
        "Ann",
        ["a"],
    )
    assert (answers[4].query, answers[4].result) == (
        "SELECT 1",
        {"columns": ["name"], "rows": [["Ann"]], "num_rows": 1},
    )
    with pytest.raises(GofaError, match="no retriever runs"):
        model.ask(GRAPH, "Where?", method="decoder", query_model=query_model)


def test_commands_print_and_write_status(model, query_model, gofa_command, tmp_path, capsys):
    model.save_pretrained(tmp_path / "model")
    GRAPH.save(tmp_path / "graph")
    paths = [str(tmp_path / "model"), str(tmp_path / "graph")]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["ask", *paths, "Which Ann?", "When?", "Who is oldest?", "--query-model", query_model])
    printed, threshold = capsys.readouterr(), model.retriever.config.answer_threshold
    assert printed.out == "ambiguous: 2 nodes\nnot in the graph\nAnn\n"
    assert (
        f"Candidates: Ann [a]; Ann [b]\nStatus: ambiguous, by retriever, probability 0.60 (threshold {threshold:.2f})"
        in printed.err
    )
    assert "Hint: no dates\n" in printed.err and "Query: SELECT 1\n" in printed.err
    assert json.loads(gofa_command("ask", *paths, "When?", "--json")) == model.ask(GRAPH, "When?").to_dict()

    (tmp_path / "q.csv").write_text("\n".join(["question", *CANDIDATES]))
    options = ["--questions", tmp_path / "q.csv", "--query-model", query_model, "--out", tmp_path / "p.csv", "--json"]
    summary = json.loads(gofa_command("predict", *paths, *options))
    assert (summary["rows"], summary["not_in_graph"], summary["ambiguous"]) == (5, 1, 1)
    rows = [*csv.DictReader((tmp_path / "p.csv").read_text().splitlines())]
    for row, answer in zip(rows, model.ask(GRAPH, [*CANDIDATES], query_model=query_model), strict=True):
        assert (row["prediction"], row["status"], row["method"]) == (answer, answer.status, answer.method)
        assert (row["query"], float(row["probability"])) == (answer.query or "", answer.probability)


@pytest.mark.slow
def test_ask_command_by_retriever_imports_no_transformers(tiny_model, tmp_path):
    tiny_model.save_pretrained(tmp_path)
    code = "import sys; from gofa.cli.main import app; app(standalone_mode=False); print(*sys.modules)"
    arguments = ["ask", tmp_path, "gofa-films", "Who directed Paper Moons?", "--json"]
    output = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True)
    answer, modules = output.stdout.splitlines()
    assert json.loads(answer)["method"] == "retriever"
    assert {"transformers", "peft", "accelerate", "sklearn", "torch_geometric"}.isdisjoint(modules.split())


def test_evaluate_reports_right_wrong_and_declined(model, query_model, tmp_path):
    answers = ["Bergen", '"1,200.0"', "not in the graph", "Ann", "Ann"]
    lines = [f"{question},{answer}" for question, answer in zip(CANDIDATES, answers, strict=True)]
    (tmp_path / "q.csv").write_text("\n".join(["question,answer", *lines]))
    for name, expected in ((None, [0.4, 0.2, 0.4]), (query_model, [0.6, 0.2, 0.2])):
        recipe = EvalRecipe([EvalSource(GRAPH, questions=str(tmp_path / "q.csv"))], baselines=[], query_model=name)
        report = evaluate(model, recipe, tmp_path / str(name))
        assert [report["results"][0][key] for key in ("right", "wrong", "declined")] == pytest.approx(expected)
        assert "right %  wrong %  declined %" in format_report(report)


def test_evaluate_method_decoder_scores_network_alone(model, monkeypatch, tmp_path):
    samples = []
    monkeypatch.setattr(model, "generate", lambda batch, _: samples.extend(batch) or [["Oslo"]] * len(batch))
    (tmp_path / "q.csv").write_text("question,answers,about\nWhen?,Bergen|Oslo,a\n")
    recipe = EvalRecipe(
        [EvalSource(GRAPH, questions=str(tmp_path / "q.csv"), evidence=True)], baselines=[], method="decoder"
    )
    assert evaluate(model, recipe, tmp_path / "out")["results"][0]["hits_at_1"] == 1
    assert [(sample.node_ids, sample.targets[0].evidence) for sample in samples] == [(("a", "c"), ())]


def paste_answer(draft, count):
    draft.ask("Which colour?", "Teal.", draft.roots, choices=["Teal.", "Red."], evidence=["It is teal."])


def paste_other_text(draft, count):
    draft.ask("Which colour?", "Teal.", draft.roots, choices=["Teal.", "Red."], evidence=["It is a paper."])


@pytest.mark.parametrize(
    ("source", "method", "is_reported"),
    [
        ({"task": "retrieve_id", "evidence": True}, "auto", True),
        ({"task": "retrieve_id", "evidence": True}, "decoder", False),
        ({"task": "retrieve_id", "evidence": False}, "auto", False),
        ({"task": paste_answer}, "auto", True),
        ({"task": paste_other_text}, "auto", False),
    ],
)
def test_evaluate_reports_answer_in_prompt(tiny_model, tmp_path, source, method, is_reported):
    data = [EvalSource("generated:citations", limit=1, hops=1, **source)]
    report = evaluate(tiny_model, EvalRecipe(data, baselines=[], max_new_tokens=1, method=method), tmp_path / "out")
    assert ("the prompt holds the answer" in format_report(report)) == is_reported
