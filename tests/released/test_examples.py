"""The examples of release 0.1.0's manual run as written, with tiny models in place of the shipped and the 7B one."""

import math
import shutil
from pathlib import Path

import networkx
import pytest
import torch
from torch_geometric.data import Data

import gofa
from gofa.checkpoints import hub, published
from gofa.data.source import Source
from gofa.tasks.mixture import Mixture
from tests.manual import ROOT, read_sections, run_examples

PAGES = read_sections(Path(__file__).with_name("examples.md"))


@pytest.fixture
def run_page(expected, gofa_command):
    """Run a page's examples with the files and variables that they assume."""
    shutil.copytree("model", "tuned")
    defaults = {"gofa": gofa, "model": gofa.Gofa.from_pretrained("model"), "graph": gofa.Graph.load("papers")}

    def run(name, **overrides):
        variables = defaults | overrides
        run_examples(PAGES[name], gofa_command, variables)
        return variables

    return run


@pytest.mark.slow
def test_tutorial_example_predicts_labels(gofa_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = run_examples(PAGES["tutorial"], gofa_command, variables := {})
    assert all(f" {system} " in outputs["eval"] for system in ("gofa", "gofa-sn", "llm", "llm-n"))
    assert outputs["ask"].strip() == variables["answer"] == "life"
    answers = variables["model"].ask(variables["graph"], about=[[f"paper-{number}"] for number in range(1, 11)])
    assert answers == ["space"] * 5 + ["life"] * 5


def test_asking_example_returns_probabilities(run_page):
    variables = run_page("asking")
    assert (sorted(variables["answer"].probabilities), len(variables["answers"])) == (["biology", "geology"], 2)


@pytest.mark.slow
def test_checkpoints_example_copies_model(run_page, monkeypatch):
    parity = ROOT / "tests/parity"
    files = {published.REPO: "instruct.pth", published.COMPRESSOR_REPO: published.COMPRESSOR_FILE}
    monkeypatch.setattr(hub, "get_mini_model_path", lambda: Path("model"))
    monkeypatch.setattr(hub, "_download_file", lambda repository, names, revision: parity / files[repository])
    monkeypatch.setattr(published, "BACKBONE", str(parity / "backbone"))
    for _ in range(2):  # a script that saves may be run again
        assert run_page("checkpoints")["model"].config.num_memory_tokens == 128
    assert gofa.Gofa.from_pretrained("checkpoints/copy").fingerprint == gofa.Gofa.from_pretrained("model").fingerprint


def test_evaluation_example_scores_test_split(run_page):
    shutil.rmtree("scores")
    samples = {row["system"]: row["samples"] for row in run_page("evaluation")["report"]["results"]}
    assert [samples[system] for system in ("gofa", "gofa-sn", "llm", "llm-n")] == [6] * 4


def test_graphs_example_converts_and_samples(run_page):
    Path("papers.csv").write_text("id,title,abstract\na,Comets,They melt\nb,Moons,They orbit\n")
    Path("citations.csv").write_text("source,target\na,b\n")
    nx_graph = networkx.Graph([("a", "b")])
    networkx.set_node_attributes(nx_graph, {"a": "Comets", "b": "Moons"}, "title")
    data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), y=torch.tensor([0, 1]), num_nodes=2)
    reading, sampling = PAGES["graphs"].split("```python\nimport numpy")
    variables = {"nx_graph": nx_graph, "data": data, "abstracts": ["One", "Two"]}
    run_examples(reading, None, variables)
    assert gofa.Graph.load("data/papers").node_texts([0, 1]) == ["Comets. They melt", "Moons. They orbit"]
    assert (variables["nx_graph"].number_of_edges(), variables["data"].y.tolist()) == (1, [0, 1])
    variables["graph"] = gofa.Graph.load("papers")
    run_examples(f"```python\nimport numpy{sampling}", None, variables)
    assert "paper-17" in variables["graph"].node_ids(variables["subgraph"].nodes)


@pytest.mark.slow
def test_inspect_example_writes_report(run_page):
    assert run_page("inspect")["figures"]["data"]["samples"] == 6
    assert "my model" in Path("report.html").read_text()


def test_model_example_computes_gradients(run_page):
    assert run_page("model")["model"].get_gofa_parameters()["graph_layers.0.up.weight"].grad is not None


def test_retrieval_example_reads_named_nodes(run_page):
    graph = gofa.Graph.from_records(
        [{"id": name, "text": name} for name in ("cat", "poodle", "dog")],
        [{"source": "poodle", "target": "dog", "text": "is a kind of"}],
    )
    assert {"poodle", "dog"} <= set(run_page("retrieval", graph=graph)["answer"].nodes)


def test_tasks_example_builds_sample(run_page):
    sample = Mixture([Source("papers", run_page("tasks")["degree"], hops=0)]).get_sample(0)
    assert [(t.prompt, t.answer) for t in sample.targets] == [(f"How many neighbours does {sample.tags[0]} have?", "0")]


@pytest.mark.slow
def test_training_example_saves_model(run_page, capsys):
    shutil.copytree(ROOT / "configs", "configs")
    run_page("training")
    assert float(capsys.readouterr().out) == pytest.approx(math.log(258), abs=1)  # the tiny vocabulary's size
    assert gofa.Gofa.from_pretrained("checkpoints/from-python").stage == "pretrain"
