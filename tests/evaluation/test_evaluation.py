import json
import math
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gofa import Gofa, GofaConfig, GofaError, Graph
from gofa.data.source import Source, open_graph
from gofa.evaluation import run, sets
from gofa.evaluation.baselines.backbone import build_baseline_inputs
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.table import format_report
from gofa.evaluation.validation import validate
from gofa.tasks.mixture import Mixture
from tests.miniatures import write_miniatures
from tests.tasks.helpers import PACKED, get_graph_edges

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def model():
    return Gofa.create(GofaConfig(backbone="random:tiny", max_length=64), dtype="float32", device="cpu")


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "model"
    model.save_pretrained(directory)
    return directory


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_predictions(directory):
    return [json.loads(line) for line in Path(directory, "predictions.jsonl").read_text().splitlines()]


def test_validate_pools_token_losses(model):
    held_out = Mixture(
        [Source("generated:citations", PACKED), Source("generated:citations", "node")]
    ).draw_held_out_samples("val", 3)
    metrics = validate(model, held_out)
    losses = [loss for sample in model.token_losses(held_out["completion"]) for loss in sample]
    tokens = [nll for loss in losses for nll in loss.token_nll[:-1]]
    assert metrics["completion/perplexity"] == pytest.approx(math.exp(sum(tokens) / len(tokens)))
    assert metrics["completion/loss"] == pytest.approx(model.loss(held_out["completion"]).item(), rel=1e-5)
    assert metrics["shortest_path/unparsed"] == sum(len(sample.targets) for sample in held_out["shortest_path"])
    assert "node/accuracy" in metrics and "shortest_path/rmse" not in metrics


@pytest.mark.slow
def test_eval_scores_all_systems_on_same_samples(saved, gofa_command):
    command = ["eval", saved, "generated:citations", "generated:facts", "--limit", 6, "--ways", 3]
    command += ["--baselines", "gofa-sn,llm,llm-n"]
    report = json.loads(gofa_command(*command, "--json"))
    graph, rows = open_graph("generated:citations"), read_predictions(report["folder"])
    assert [(result["task"], result["system"], result["samples"]) for result in report["results"]] == [
        (task, system, 6) for task in ("node", "relation") for system in ("gofa", "gofa-sn", "llm", "llm-n")
    ]
    asked = set()
    for result in report["results"][:4]:
        system_rows = [row for row in rows if (row["task"], row["system"]) == ("node", result["system"])]
        nodes = graph.node_indices([row["about"][0] for row in system_rows])
        assert len(set(nodes)) == 6 and set(nodes) <= set(graph.get_split_nodes("test"))
        assert [row["truth"] for row in system_rows] == [graph.label_names[label] for label in graph.labels[nodes]]
        assert result["accuracy"] == pytest.approx(sum(row["predicted"] == row["truth"] for row in system_rows) / 6)
        asked.add(tuple((*row["about"], *row["probabilities"]) for row in system_rows))
    assert len(asked) == 1
    assert json.loads(Path(report["folder"], "results.json").read_text())["protocol"] == report["protocol"]
    assert "node, 3-way" in gofa_command(*command)


def test_eval_recipe_prints_published_scores_and_leak_note(saved, gofa_command):
    Path("r.yaml").write_text(
        "data: [{graph: 'generated:facts', task: link, protocol: paper, published: {Them: 85.1}}]"
    )
    table = gofa_command("eval", saved, "r.yaml", "data.0.limit=4", "--baselines", "none")
    assert "Them 85.1" in table and "AUC" in table and "For comparison only" in table and "llm" not in table


@pytest.mark.slow
def test_eval_paper_zero_shot_recipe_runs_on_miniatures(saved, gofa_command, tmp_path, monkeypatch):
    write_miniatures(tmp_path / "data")
    monkeypatch.setenv("GOFA_DATA", str(tmp_path / "data"))
    recipe = ROOT / "configs/eval/paper_zero_shot.yaml"
    report = json.loads(gofa_command("eval", saved, recipe, "baselines=[]", "max_new_tokens=2", "--limit", 1, "--json"))
    assert [result["ways"] for result in report["results"]] == [7, 2, 10, 5, 45, 10, 5, None, None, 10, None]
    assert all("accuracy" in result and len(result["published"]) == 3 for result in report["results"])
    assert report["protocol"]["max_length"] == 1024


def test_backbone_inputs_hold_target_or_whole_subgraph(model):
    sample = Mixture([Source("generated:citations", "node")]).get_sample(0)
    (root,) = sample.get_subjects(sample.targets[0])

    def get_context(system, limit=None):
        _, (shown,), (was_cut,) = build_baseline_inputs(system, model, [sample], limit)
        return shown.targets[0].context, was_cut

    assert get_context("llm") == (sample.nodes[root], False)
    written, was_cut = get_context("llm-n")
    assert not was_cut and all(text[:64] in written for text in sample.nodes[:-1])
    assert written.count("<->") == len(get_graph_edges(sample)) / 2
    for limit in (300, 80):
        short, was_cut = get_context("llm-n", limit)
        assert was_cut and model.count_tokens([short])[0] <= limit and short.startswith(sample.nodes[root])


def test_backbone_completion_input_ends_with_prefix(model):
    sample = Mixture([Source("generated:facts", "completion")]).get_sample(0)
    (target,) = sample.targets
    for system in ("llm", "llm-n"):
        assert (
            build_baseline_inputs(system, model, [sample])[1][0].targets[0].context.endswith(sample.nodes[target.node])
        )


def test_evaluate_interrupted_run_resumes(model, monkeypatch):
    monkeypatch.setattr(sets, "CHUNK_SIZE", 2)
    recipe = EvalRecipe([EvalSource("generated:citations", limit=7)], baselines=["decoder"])
    whole = run.evaluate(model, recipe, "whole")
    lines = Path("whole/journal.jsonl").read_text().splitlines(keepends=True)
    Path("whole/journal.jsonl").write_text("".join(lines[:2]) + lines[2][:40])
    calls, score = [], model.score_choices
    monkeypatch.setattr(model, "score_choices", lambda samples: calls.append(len(samples)) or score(samples))
    assert run.evaluate(model, recipe, "whole")["results"][1] == pytest.approx(whole["results"][1])
    assert calls == [2, 1] and len(read_predictions("whole")) == 14
    run.evaluate(model, recipe, "whole")
    assert calls == [2, 1]


def test_evaluate_version_1_directory_is_archived_and_recomputed(model):
    recipe = EvalRecipe([EvalSource("generated:citations", limit=3)], baselines=[])
    expected = run.evaluate(model, recipe, "out")
    Path("out/protocol.json").write_text(json.dumps({"format_version": 1, "model": "old"}))
    Path("out/journal.jsonl").write_text(stale := '{"set": 0, "chunk": 0, "predictions": []}\n')
    assert run.evaluate(model, recipe, "out") == expected
    assert Path("out/version-1/journal.jsonl").read_text() == stale and Path("out/version-1/results.json").exists()


@pytest.mark.slow
def test_eval_directory_of_other_protocol_or_model_is_refused(saved, gofa_command):
    rest = ["generated:citations", "--limit", 2, "--baselines", "none", "--out"]
    gofa_command("eval", saved, *rest, "out")
    with pytest.raises(SystemExit, match=r"sets\.0\.hops is 3 and not 1"):
        gofa_command("eval", saved, *rest, "out", "--hops", 1)
    Gofa.create(GofaConfig(backbone="random:tiny", max_length=64), seed=1).save_pretrained("other")
    with pytest.raises(SystemExit, match="whose model is"):
        gofa_command("eval", "other", *rest, "out")
    with pytest.raises(SystemExit, match="not an evaluation's"):
        gofa_command("eval", saved, *rest, "other")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--limit", 0], "limit must be"),
        (["--scoring", "best"], "scoring must be"),
        (["--baselines", "gcn"], "not 'gcn'"),
        (["--task", "link", "--ways", 3], "ways has no effect on the task link"),
        (["--task", "chat"], "needs chat logs"),
    ],
)
def test_eval_invalid_option_fails_before_model_loads(saved, gofa_command, arguments, message):
    with pytest.raises(SystemExit, match=message):
        gofa_command("eval", saved, "generated:citations", *arguments, "--backbone", "no-such-backbone")


@pytest.mark.parametrize(
    ("command", "option"), [("eval", "--nodes-per-hop"), ("ask", "--max-nodes"), ("inspect", "--max-nodes")]
)
def test_command_oversized_limit_fails_before_reading(gofa_command, command, option):
    with pytest.raises(SystemExit, match="is 20,000; the limit is 10,000"):
        gofa_command(command, "no-such-model", "no-such-graph", option, 20_000)


def test_evaluate_reports_truncated_texts(model):
    texts = {"a": "long " * 40, "b": "short", "c": "longer " * 40}
    nodes = [{"id": name, "text": text, "label": name, "split": "test"} for name, text in texts.items()]
    graph = Graph.from_records(nodes, [{"source": "a", "target": "b", "text": "cites"}])
    report = run.evaluate(model, EvalRecipe([EvalSource(graph)], baselines=["decoder"]))
    system_rows = [row for row in read_predictions(report["folder"]) if row["system"] == "gofa"]
    assert {row["about"][0]: row["cut_texts"] for row in system_rows} == dict.fromkeys("abc", 1)
    assert "3 texts in 3 samples were cut to 64 tokens" in format_report(report)


def test_evaluate_edited_task_is_rescored(model):
    def build_recipe(answer):
        def custom_task(draft, count):
            draft.ask("Which?", answer, draft.roots, choices=["x", "y"])

        return EvalRecipe([EvalSource("generated:citations", custom_task, limit=3, hops=0)], baselines=[])

    scores = [run.evaluate(model, build_recipe(answer))["results"][0]["accuracy"] for answer in "xy"]
    assert sum(scores) == pytest.approx(1)
    run.evaluate(model, build_recipe("x"), "out")
    with pytest.raises(GofaError, match=r"sets\.0\.samples"):
        run.evaluate(model, build_recipe("y"), "out")


RANKS = """
import json, sys
from gofa import Gofa, distributed
from gofa.cli.main import main
from gofa.evaluation.validation import validate
from gofa.tasks.mixture import Mixture, Source

state = distributed.initialize_ranks()
samples = Mixture([Source("generated:citations", "completion")]).draw_held_out_samples("val", 3)["completion"]
metrics = validate(Gofa.from_pretrained(sys.argv[2], dtype="float32"), {"three": samples, "one": samples[:1]})
with open(f"rank-{state.process_index}-of-{state.num_processes}.json", "w") as file:
    json.dump(metrics, file)
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_eval_and_validate_two_ranks_equal_one_rank(model, saved, gofa_command):
    """The link set has 3 chunks, and the node set one."""
    command = ["eval", str(saved), "generated:citations", "--task", "link,node", "--baselines", "llm", "--hops", "1"]
    command += ["--dtype", "float32", "--json"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANKS, *command, "--out", "two"],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        one = json.loads(gofa_command(*command, "--out", "one"))
        printed = [rank.communicate(timeout=200)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0] and not printed[1]
    for alone, together in zip(one["results"], json.loads(printed[0])["results"], strict=True):
        for nested in ("route_weights", "versus_best"):
            assert together.pop(nested, {}) == pytest.approx(alone.pop(nested, {}))
        assert together == pytest.approx(alone)
    assert [row["about"] for row in read_predictions("two")] == [row["about"] for row in read_predictions("one")]
    samples = Mixture([Source("generated:citations", "completion")]).draw_held_out_samples("val", 3)["completion"]
    expected = validate(model, {"three": samples, "one": samples[:1]})
    for rank in "01":
        assert json.loads(Path(f"rank-{rank}-of-2.json").read_text()) == pytest.approx(expected, rel=1e-5)
