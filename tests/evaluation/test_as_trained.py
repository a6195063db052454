"""The commands use what a checkpoint records of its training."""

import json
from pathlib import Path

import pytest

from gofa import Gofa, GofaError
from gofa.cli.main import main
from gofa.data.source import Source
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.inspection.measuring import measure
from gofa.inspection.questions import open_questions
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe

PAPERS = "generated:citations"
QUESTION = "Is ${shelf} right?"


def train_model(directory, source, stage="finetune", **settings):
    start = {} if "init_from" in settings else {"model": {"backbone": "random:tiny", "max_length": 48}}
    recipe = Recipe(str(directory), data=[source], max_steps=2, samples_per_step=2, num_workers=0, **start, **settings)
    return Trainer(recipe, stage).run()


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A model, whose wording file is gone, and its last validation. With no neighbours, no draw is left to chance."""
    directory = tmp_path_factory.mktemp("tuned")
    (directory / "w.yaml").write_text(f"graph: Mine.\nnode:\n  question: {QUESTION}")
    metrics = train_model(
        directory / "run", Source(PAPERS, "node", wording=str(directory / "w.yaml"), hops=0, instruction=False)
    )
    (directory / "w.yaml").unlink()
    return directory / "run", metrics["validation"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_eval_ask_and_inspect_defaults_reproduce_validation(tuned, gofa_command, capsys, caplog):
    directory, validation = tuned
    report = json.loads(gofa_command("eval", directory, PAPERS, "--split", "val", "--baselines", "decoder", "--json"))
    assert report["results"][1]["accuracy"] == pytest.approx(validation["node/decoder_accuracy"])
    result = report["results"][0]
    assert (result["loss"], result["accuracy"]) == pytest.approx((validation["node/loss"], validation["node/accuracy"]))
    assert "hops 0, nodes_per_hop 5, node_ids stable, wording of the training, instruction False" in caplog.text

    row = json.loads(Path(report["folder"], "predictions.jsonl").read_text().splitlines()[0])
    for question in ([], [QUESTION]):
        answer = json.loads(gofa_command("ask", directory, PAPERS, *question, "--about", *row["about"], "--json"))
        assert answer["probabilities"] == pytest.approx(row["probabilities"], rel=1e-3)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["ask", str(directory), PAPERS, "--about", "paper-1", "--hops", "1"])
    assert "Settings: hops 1, nodes_per_hop 5, wording of the training, instruction False" in capsys.readouterr().err

    metrics = json.loads(gofa_command("inspect", directory, PAPERS, "--split", "val", "--json"))
    assert metrics["structure"][0]["loss"] == pytest.approx(result["loss"])
    assert "wording of the training" in Path("report.html").read_text()


def test_python_calls_use_training_record(tuned):
    model = Gofa.from_pretrained(tuned[0])
    recipe = EvalRecipe([EvalSource(PAPERS, limit=2)], baselines=[])
    assert measure(model, open_questions(recipe))["data"]["protocol"] == evaluate(model, recipe)["protocol"]["sets"][0]
    assert model.ask(PAPERS, about="paper-1").nodes == model.complete(PAPERS, "paper-1", max_new_tokens=1).nodes
    assert [answer.nodes for answer in model.ask(PAPERS, about=[["paper-1"], ["paper-2"]])] == [
        ["paper-1"],
        ["paper-2"],
    ]


@pytest.mark.slow
def test_leak_survives_init_from_and_is_scored_only_by_paper_protocol(gofa_command):
    train_model("first", Source(PAPERS, "completion", split="all", hops=1), "pretrain")
    assert train_model("second", Source(PAPERS, "node", hops=1), init_from="first")["validation"] is None
    model = Gofa.from_pretrained("second")
    model.save_pretrained("copy")
    assert [entry["stage"] for entry in Gofa.from_pretrained("copy").record] == ["pretrain", "finetune"]
    for command in ("eval", "inspect"):
        with pytest.raises(SystemExit, match="trained on test nodes in its pretrain run"):
            gofa_command(command, "copy", PAPERS)
    with pytest.raises(GofaError, match="trained on test nodes"):
        measure(model, open_questions(EvalRecipe([EvalSource(PAPERS)])))
    table = gofa_command("eval", "copy", PAPERS, "--protocol", "paper", "--limit", 2, "--baselines", "none")
    assert "not a clean score, since the model was trained on test nodes" in table
