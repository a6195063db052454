"""Tiny models learn tasks that require message passing."""

import json
import random

import pytest

from gofa import Graph
from gofa.data.graph_sample import remove_neighbors
from gofa.data.source import Source
from gofa.evaluation.validation import validate
from gofa.tasks.mixture import Mixture
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe


def ask_neighbor_color(draft, count):
    (root,) = draft.roots
    if draft.texts[root] == "item":
        (neighbor,) = draft.neighbours[root] or [None]
        if neighbor is not None:
            draft.ask("?", draft.texts[neighbor][0], [root], choices=["r", "g", "b"])


@pytest.mark.slow
def test_trainer_learns_task_that_only_edges_solve(tmp_path):
    rng = random.Random(0)
    colors = [rng.choice(["r" * 30, "g" * 30, "b" * 30]) for _ in range(300)]
    nodes = [{"id": f"{kind}{n}", "text": text} for n in range(300) for kind, text in (("i", "item"), ("c", colors[n]))]
    graph = Graph.from_records(nodes, [{"source": f"i{n}", "target": f"c{n}", "text": "is"} for n in range(300)])
    source = Source(graph, ask_neighbor_color, hops=1)
    model = {"backbone": "random:tiny", "num_memory_tokens": 4, "num_graph_layers": 2}
    settings = {"learning_rate": 3e-3, "dtype": "float32", "validation_samples": 0, "num_workers": 0}
    run = Trainer(Recipe(str(tmp_path), data=[source], model=model, max_steps=80, **settings), "finetune")
    run.run()
    (test_samples,) = Mixture([source]).draw_held_out_samples("test", None).values()
    scores = validate(run.model, {"with": test_samples, "without": [*map(remove_neighbors, test_samples)]})
    assert scores["with/accuracy"] > 0.95
    assert scores["without/accuracy"] < 0.6


@pytest.mark.slow
def test_demo_report_equals_evaluation_of_saved_model(gofa_command, tmp_path):
    report = json.loads(gofa_command("demo", "--backbone", "random:tiny", "--steps", 2, "--out", tmp_path, "--json"))
    rows = {(row["task"], row["system"]): row for row in report["results"]}
    tasks = ("completion", "common_neighbours", "retrieve_id", "chat")
    assert [*rows] == [(task, system) for task in tasks for system in ("gofa", "no-graph-control")]
    arguments = ("--task", "completion", "--limit", 16, "--baselines", "none", "--out", tmp_path / "again", "--json")
    (again,) = json.loads(gofa_command("eval", tmp_path / "model", "generated:citations", *arguments))["results"]
    assert again["perplexity"] == pytest.approx(rows["completion", "gofa"]["perplexity"], rel=1e-3)
