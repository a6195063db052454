"""`gofa fit`, with mocked speeds and clock, so that no test depends on the machine."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gofa import Gofa, GofaConfig, Graph
from gofa.checkpoints import hub
from gofa.data.source import Source, open_graph
from gofa.embeddings import encoders
from gofa.fitting import budget
from gofa.fitting.plan import build_data_entries, select_initial_model
from gofa.provenance.record import append_run
from gofa.tasks.mixture import Mixture
from tests.retrieval.office import FACTS, build_office_graph
from tests.shops import build_shop_rows, save_shop_graph, write_csv


@pytest.fixture
def fit(gofa_command, tmp_path, monkeypatch):
    """With a clock that stands still, and a forward pass of `seconds`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(budget.TimeBudget, "seconds_spent", 0.0)

    def run(graph, *options, seconds=100.0, start="random:tiny", minutes=10):
        monkeypatch.setattr(budget, "measure_seconds_per_item", lambda work, items: seconds)
        arguments = ("--out", "fitted", "--model", start, "--minutes", minutes, "--json", *options)
        return json.loads(gofa_command("fit", graph, *arguments))

    return run


def read_recipe():
    return yaml.safe_load(Path("fitted/recipe.yaml").read_text())


@pytest.mark.slow
def test_fit_with_little_time_fits_only_classifier_reproducibly(fit, gofa_command):
    nodes, edges, _ = build_shop_rows()
    Path("tables").mkdir()
    write_csv(Path("tables/nodes.csv"), nodes), write_csv(Path("tables/edges.csv"), edges)
    report = fit("tables")
    rows = {row["system"]: row for row in report["results"]}
    assert report["steps"] == 0 and rows["gofa"]["accuracy"] == 1 > rows["tfidf"]["accuracy"] and "llm" not in rows
    assert Path(report["graph"]).samefile("fitted/graph")
    model = Gofa.from_pretrained("fitted")
    assert model.active_decoder is model.get_plain_backbone()
    gofa_command("finetune", "fitted/recipe.yaml", "output_dir=again")
    assert Gofa.from_pretrained("again").fingerprint == model.fingerprint
    assert fit("tables") == report
    write_csv(Path("tables/edges.csv"), edges[1:])
    with pytest.raises(SystemExit, match="holds another graph"):
        fit("tables")


@pytest.mark.slow
def test_fit_with_enough_time_tunes_decoder_and_keeps_best(fit, monkeypatch):
    monkeypatch.setattr(budget, "MAX_EPOCHS", 0.125)
    monkeypatch.setattr(budget, "MIN_VALIDATED", 8)
    save_shop_graph(Path("graph"), count=96)
    report = fit("graph", seconds=0.01, minutes=60)
    assert (
        report["steps"] == read_recipe()["max_steps"] == 1
        and read_recipe()["keep_best"]
        and read_recipe()["max_minutes"] == 45
    )
    assert {"llm", "llm-n"} <= {row["system"] for row in report["results"]}
    model = Gofa.from_pretrained("fitted")
    assert model.active_decoder is model and model.fingerprint == report["protocol"]["model"]
    fit("graph", minutes=64)
    assert read_recipe()["max_minutes"] == 48


@pytest.mark.slow
def test_fit_adds_classifier_and_retriever_to_model_without_encoder(fit):
    Gofa.create(GofaConfig("random:tiny", sentence_encoder=None, evidence_tokens=0)).save_pretrained("old")
    save_shop_graph(Path("graph"), "number")
    assert fit("graph", start="old")["results"][0]["rmse"] < 1
    model = Gofa.from_pretrained("fitted")
    assert model.choice_scorer.regressors and model.retriever and model.config.evidence_tokens == 256


@pytest.mark.slow
def test_fit_with_questions_trains_retriever(fit, monkeypatch):
    monkeypatch.setattr("gofa.training.retriever_stage.MAX_STEPS", 2)
    build_office_graph().save("graph")
    rows = [
        {"question": f"What is the {relation} of {head}?", "answer": tail, "split": ("train", "train", "test")[n % 3]}
        for n, (head, relation, tail) in enumerate(FACTS)
    ]
    report = fit("graph", "--questions", write_csv(Path("asked.csv"), rows))
    assert (report["results"][0]["task"], report["results"][0]["samples"]) == ("questions", 4)
    assert (
        Gofa.from_pretrained("fitted").retriever.fingerprint
        != Gofa.from_pretrained("random:tiny").retriever.fingerprint
    )


def test_build_data_entries_infers_task_from_graph(tmp_path):
    nodes, edges, _ = build_shop_rows()
    graphs = {"node": Graph.from_records(nodes, edges), "relation": build_office_graph()}
    graphs["link"] = Graph.from_records([{"id": node["id"], "text": node["text"]} for node in nodes], edges)
    for task, graph in graphs.items():
        graph.save(tmp_path / task)
        assert [entry["task"] for entry in build_data_entries(Graph.open(tmp_path / task), None, [], False)] == [task]


def test_fit_without_held_out_labels_saves_model_and_reports_no_score(fit):
    nodes, edges, _ = build_shop_rows(count=36)
    Graph.from_records([node | {"split": "train"} for node in nodes], edges).save("graph")
    assert fit("graph")["results"] == []
    assert len(Gofa.from_pretrained("fitted").predict("graph")) == 6


def test_fit_refuses_to_replace_user_recipe(fit):
    save_shop_graph(Path("graph"))
    Path("fitted").mkdir()
    Path("fitted/recipe.yaml").write_text("mine")
    with pytest.raises(SystemExit, match="did not make"):
        fit("graph")
    with pytest.raises(SystemExit, match="minutes must be above 0"):
        fit("graph", minutes=0)
    assert Path("fitted/recipe.yaml").read_text() == "mine"


@pytest.mark.parametrize(("minutes", "name"), [(4, "slow"), (2, "slow@128"), (1, "slow@64"), (0.01, "slow@16")])
def test_select_encoder_truncation_fits_time_budget(monkeypatch, minutes, name):
    monkeypatch.setattr(budget.TimeBudget, "seconds_spent", 0.0)
    monkeypatch.setattr(budget, "get_sentence_encoder", lambda _: encoders.get_sentence_encoder("random:tiny"))
    monkeypatch.setattr(budget, "measure_seconds_per_item", lambda work, items: 1.2)
    graph = Graph.from_records([{"id": str(n), "text": "word " * 400} for n in range(100)])
    assert budget.select_encoder_truncation(graph, "slow", budget.TimeBudget(minutes))[0] == name


@given(st.floats(1, 1e5), st.floats(1e-3, 10), st.integers(1, 10**6), st.integers(0, 10**4))
def test_plan_decoder_training_leaves_time_to_train_and_validate(seconds, sample_seconds, num_train, num_val):
    if settings := budget.plan_decoder_training(seconds, sample_seconds, num_train, num_val):
        least = 2.5 * min(512, 8 * num_train) + 6 * settings["validation_samples"]
        assert least * sample_seconds < seconds and settings.get("keep_best", False) == bool(num_val)
        assert settings["validation_samples"] <= num_val and settings["save_every"] <= settings["max_steps"]


@pytest.mark.parametrize(("split", "start"), [("train", "gofa-mini"), ("all", "random:tiny")])
def test_select_initial_model_avoids_model_trained_on_held_out_data(tmp_path, monkeypatch, split, start):
    graph, model = open_graph("generated:citations"), Gofa.create(GofaConfig("random:tiny"))
    model.record = append_run([], Mixture([Source(graph, "completion", split=split)]), "pretrain")
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(hub, "get_mini_model_path", lambda: tmp_path)
    assert select_initial_model(graph, [{"graph": "", "task": "node"}]) == start
