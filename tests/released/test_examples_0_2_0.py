"""The examples that release 0.2.0 added to its manual run as written. tests/test_tutorial.py runs its tutorial."""

import json
import re
from pathlib import Path

import pytest

import gofa
from tests.manual import find_code_blocks, read_sections, run_examples

PAGES = read_sections(Path(__file__).with_name("examples_0_2_0.md"))
IMPORTS = {
    line
    for path in Path(__file__).parent.glob("examples*.md")
    for line in re.findall(r"^from gofa\S* import .*", path.read_text(), re.MULTILINE)
}


def build_graph(triples):
    nodes = [{"id": name, "text": name} for name in dict.fromkeys(end for triple in triples for end in triple[::2])]
    edges = [dict(zip(("source", "text", "target"), triple, strict=True)) for triple in triples]
    return gofa.Graph.from_records(nodes, edges, directed=True)


@pytest.mark.parametrize("line", sorted(IMPORTS))
def test_documented_import_of_any_release_resolves(line):
    exec(line, variables := {})
    assert all(callable(variables[name]) for name in line.partition(" import ")[2].split(", "))


def test_retrieval_example_returns_answer_nodes(expected_0_2_0, monkeypatch):
    from gofa.retrieval.retriever import Retriever

    shipped = Retriever.shipped("random:tiny")
    monkeypatch.setattr(Retriever, "shipped", lambda *_: shipped)
    graph = build_graph([
        ("Alice Chen", "studied at", "MIT"), ("Alice Chen", "works at", "Helix Bio"),
        ("Bob Ray", "studied at", "MIT"), ("Carla Diaz", "works at", "Helix Bio"),
        ("Carla Diaz", "manages", "Alice Chen"),
    ])  # fmt: skip
    run_examples(PAGES["retrieval"], None, variables := {"model": gofa.Gofa.from_pretrained("fitted"), "graph": graph})
    assert variables["answer"].ids == ["Alice Chen"]
    assert [*variables["finding"].candidates[0].ids] == ["Carla Diaz"]


def test_search_example_ranks_best_match_first():
    graph = build_graph([*((f"cat {n}", "is a kind of", "cat") for n in range(40)), ("poodle", "is a kind of", "dog")])
    ((_, code),) = find_code_blocks(PAGES["search"])
    exec(code.replace("graph.node_ids", "ids = graph.node_ids"), variables := {"graph": graph})
    assert variables["ids"][:2] == ["poodle", "dog"]


@pytest.mark.slow
def test_serving_examples_get_library_results(expected, gofa_command):
    server = "```bash\ngofa serve model papers --port 8000 --dtype float32\n```\n"
    outputs = run_examples(server + PAGES["serving"], gofa_command, variables := {})
    answer, end = json.JSONDecoder().raw_decode(outputs["curl"])
    model = gofa.Gofa.from_pretrained("model", dtype="float32")
    expected_answer = model.ask("papers", "Which field is it in?", ["paper-17"], ["biology", "geology"])
    assert answer["probabilities"] == pytest.approx(expected_answer.probabilities)
    vector = json.loads(outputs["curl"][end:])["vectors"][1]
    assert vector == pytest.approx(model.embed("papers", ["paper-8"])[0].tolist(), abs=1e-4)
    assert variables["chunk"].gofa["answer"] == model.ask("papers", "What is paper-17 about?")


def test_task_example_named_in_recipe_is_trained_on(expected, gofa_command, monkeypatch):
    (_, module), (_, data) = find_code_blocks(PAGES["tasks"])
    Path("my_tasks.py").write_text(module)
    monkeypatch.syspath_prepend(".")
    gofa.Graph.load("papers").save("data/papers")
    settings = "init_from: model\noutput_dir: run\nmax_steps: 1\nsamples_per_step: 1\nvalidation_samples: 0\n"
    Path("recipe.yaml").write_text(settings + data)
    gofa_command("finetune", "recipe.yaml", "num_workers=0")
    assert [key for key in json.loads(Path("run/metrics.jsonl").read_text()) if key.endswith("far_end")]
