"""Files of format version 1 open whole, and give what release 0.1.0 gave."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from gofa import Gofa, Graph, Sample, Target
from gofa.graphs.retrieval import retrieve
from gofa.recipes import load_recipe
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe
from tests.training.runs import read_records


def compute_losses(model, expected):
    samples = [
        Sample(s["nodes"], [*map(tuple, s["edges"])], [Target(**t) for t in s["targets"]], keep_end=s["keep_end"])
        for s in expected["samples"]
    ]
    return [model.loss([sample]).item() for sample in samples]


def test_checkpoint_loaded_and_saved_again_gives_same_losses(expected):
    model = Gofa.from_pretrained("model", dtype="float32")
    torch.testing.assert_close(model.get_gofa_parameters(), load_file("model/gofa.safetensors"), rtol=0, atol=0)
    model.save_pretrained("again")
    for loaded in (model, Gofa.from_pretrained("again", dtype="float32")):
        assert compute_losses(loaded, expected) == pytest.approx(expected["losses"], abs=1e-5)


def test_checkpoint_loaded_gives_same_probabilities(expected):
    model = Gofa.from_pretrained("model", dtype="float32")
    answer = model.ask(Graph.load("papers"), "Which field?", about=["paper-20"], choices=["life", "space"])
    assert dict(answer.probabilities) == pytest.approx(expected["probabilities"], rel=1e-3)


def test_prepared_graph_loaded_keeps_nodes_edges_and_splits(expected):
    graph = Graph.load("papers")
    nodes = range(graph.num_nodes)
    assert graph.fingerprint == expected["fingerprint"]
    columns = graph.node_ids(nodes), graph.node_texts(nodes), [graph.label_names[label] for label in graph.labels]
    assert [*zip(*columns, strict=True)] == [(n["id"], n["text"], n["label"]) for n in expected["nodes"]]
    for split in ("train", "val", "test"):
        assert graph.node_ids(graph.get_split_nodes(split)) == [
            n["id"] for n in expected["nodes"] if n["split"] == split
        ]
    edges = [sorted(graph.node_ids(graph.get_edge(number)[:2])) for number in range(graph.num_edges)]
    assert sorted(edges) == sorted(sorted((edge["source"], edge["target"])) for edge in expected["edges"])


def test_search_index_of_same_library_version_is_reused(expected):
    header = Path("papers/search/index/search.json")
    written_by = json.loads(header.read_text())["library"]
    graph = Graph.load("papers")
    assert graph.node_ids(retrieve(graph, expected["searched"], max_nodes=5)) == expected["found"]
    is_rebuilt = header.stat().st_mtime > 0
    assert is_rebuilt == (json.loads(header.read_text())["library"] != written_by)


@pytest.mark.parametrize("is_finished", [True, False])
def test_evaluation_repeated_gives_same_scores(expected, gofa_command, is_finished):
    before = json.loads(Path("scores/results.json").read_text())["results"]
    journal = Path("scores/journal.jsonl")
    journal.write_text(journal.read_text() if is_finished else "")
    options = ["--out", "scores", "--dtype", "float32", "--baselines", "gofa-sn,llm,llm-n", "--json"]
    after = {row["system"]: row for row in json.loads(gofa_command("eval", "model", "papers", *options))["results"]}
    for row in before:
        metrics = {key: row[key] for key in ("samples", "accuracy")}
        assert {key: after[row["system"]][key] for key in metrics} == pytest.approx(metrics)


@pytest.mark.parametrize("stage", ["pretrain", "finetune"])
def test_stopped_run_resumed_restores_state_and_schedule(expected, stage):
    """Weight decay and held-out links follow today's rules, so later losses may differ from those of 0.1.0."""
    directory = Path(f"stopped-{stage}")
    run = Trainer(load_recipe(Recipe, Path(f"{stage}.yaml")), stage)
    weights, moments = run.engine.gather_state()
    stored = load_file(directory / "checkpoints/step-000002/gofa.safetensors")
    torch.testing.assert_close(weights, {name: stored[name] for name in weights}, rtol=0, atol=0)
    torch.testing.assert_close(
        moments, load_file(directory / "checkpoints/step-000002/optimizer.safetensors"), rtol=0, atol=0
    )
    assert run.progress.step == 2
    assert run.run()["step"] == 6
    steps = read_records(directory)
    for key in ("step", "learning_rate"):
        assert [step[key] for step in steps] == pytest.approx([step[key] for step in expected[stage]])
    if stage == "finetune":
        assert steps[2]["loss"] == pytest.approx(expected[stage][2]["loss"], abs=2e-5)
