"""Files written by release 0.2.0 open whole, and give the predictions of that release."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from gofa import Gofa, Graph
from gofa.retrieval.retriever import Retriever


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def assert_same_answers(model, call):
    answers = model.ask(call["graph"], **call["arguments"])
    for answer, expected in zip(answers, call["answers"], strict=True):
        assert answer.ids == expected["ids"]
        assert answer.probabilities == pytest.approx(expected["probabilities"], abs=1e-3)
        if isinstance(expected.get("value"), float):
            assert answer.value == pytest.approx(expected["value"], rel=1e-3)
        else:
            assert (str(answer), answer.value) == (expected["answer"], expected.get("value"))


@pytest.mark.parametrize("name", ["fitted", "tuned", "stopped"])
def test_checkpoint_loaded_and_saved_again_gives_same_answers(expected_0_2_0, name):
    model = Gofa.from_pretrained(name, dtype="float32")
    model.save_pretrained("copy")
    calls = [call for call in expected_0_2_0["calls"] if call["model"] == name]
    assert calls
    for loaded_model in (model, Gofa.from_pretrained("copy", dtype="float32")):
        for call in calls:
            assert_same_answers(loaded_model, call)


def test_tuned_retriever_loaded_keeps_its_weights(expected_0_2_0):
    retriever, graph = Gofa.from_pretrained("tuned").retriever, Graph.load("films")
    assert retriever.fingerprint != Retriever.shipped("random:tiny").fingerprint
    for question, probability in expected_0_2_0["retrieved"].items():
        # The probability is calibrated since 0.3.0.
        assert retriever.find(graph, question).candidates[0].probability == pytest.approx(probability, abs=0.05)


def test_typed_graph_loaded_keeps_types_and_fingerprint(expected_0_2_0):
    fingerprints = expected_0_2_0["fingerprints"]
    assert {name: Graph.load(name).fingerprint for name in fingerprints} == fingerprints
    graph = Graph.load("films")
    nodes = graph.node_indices(["film/0", "person/6", "city/1", "ticket/19999"])
    assert graph.node_texts(nodes) == ["Amber Coast", "Olga Petrov", "Quito", "ticket"]
    assert [graph.type_names[index] for index in graph.node_types(nodes)] == ["film", "person", "city", "ticket"]
    assert (graph.num_nodes, graph.num_edges, graph.directed) == (20_021, 14, True)


def test_vector_cache_when_asking_is_reused(expected_0_2_0):
    def read_cache():
        return {path: path.read_bytes() for path in Path("shops/search").glob("vectors-*/nodes.*")}

    cached_files = read_cache()
    assert_same_answers(Gofa.from_pretrained("fitted", dtype="float32"), expected_0_2_0["calls"][0])
    assert len(cached_files) == 3 and read_cache() == cached_files


def test_evaluation_repeated_gives_same_scores(expected_0_2_0, gofa_command):
    def get_scores(report):
        return {row["system"]: (row["samples"], row["accuracy"]) for row in report["results"]}

    expected_scores = get_scores(json.loads(Path("scores/results.json").read_text()))
    options = ["--task", "node", "--out", "scores", "--dtype", "float32", "--baselines", "majority,propagation"]
    assert get_scores(json.loads(gofa_command("eval", "tuned", "shops", *options, "--json"))) == expected_scores


@pytest.mark.slow
def test_fit_plan_when_command_is_repeated_is_followed(expected_0_2_0, gofa_command):
    (results_path,) = Path("fitted/evaluations").glob("*/results.json")
    expected_row = json.loads(results_path.read_text())["results"][0]
    output = gofa_command("fit", "shops", "--minutes", 1, "--model", "random:tiny", "--out", "fitted", "--json")
    row = json.loads(output)["results"][0]
    assert (row["samples"], row["accuracy"]) == (expected_row["samples"], expected_row["accuracy"])
    assert_same_answers(Gofa.from_pretrained("fitted", dtype="float32"), expected_0_2_0["calls"][0])


@pytest.mark.slow
def test_stopped_run_resumed_gives_losses_of_uninterrupted_run(expected_0_2_0, gofa_command):
    weights_before = load_file("stopped/checkpoints/step-000002/gofa.safetensors")
    first_steps = read_json_lines("stopped/metrics.jsonl")
    gofa_command("finetune", "stopped.yaml")
    steps = read_json_lines("stopped/metrics.jsonl")
    assert steps[:2] == first_steps
    for key in ("step", "learning_rate", "loss", "grad_norm"):
        assert [step[key] for step in steps] == pytest.approx([step[key] for step in expected_0_2_0["steps"]], abs=1e-4)
    name = "graph_layers.0.up.weight"
    assert not torch.equal(load_file("stopped/gofa.safetensors")[name], weights_before[name])
